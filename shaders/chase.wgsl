// A pointer chase: each load gives the address of the next, so the time of a step is one load's latency.
// The nodes are visited in a random cycle that host and GPU can both compute.

#include "delay.wgsl"

// Lanes that warm the caches before the chase.
override WORKGROUP: u32 = 256;
// Bindings that the chain spans, and the words in each as a power of two.
override SEGMENTS: u32 = 1;
override SEGMENT_BITS: u32 = 25;
// Whether several workgroups chase at once, each perhaps in its own copy of the chain.
override COPIES: bool = false;
// A node is 1 or 2 parts of 64 bytes. A lane each follows them side by side, so with 2 every line is touched once a
// lap, whether lines are 64 or 128 bytes.
override PARTS: u32 = 2;

const PART_WORDS = 16u;

struct Chain {
    // The chain has `blocks << bits` nodes.
    blocks: u32,
    bits: u32,
    seed: u32,
    first_node: u32,
    // `link`, `lap` and the warm-up cover this many positions, from `position` on and round the cycle.
    position: u32,
    count: u32,
    // The chase makes 16 loads a turn, from word `start`.
    turns: u32,
    start: u32,
    // `PARTS`. The compiler must not know how few lanes chase, or it would use the path for uniform addresses.
    chasers: u32,
    // Words from one copy to the next.
    apart: u32,
}

@group(0) @binding(0) var<storage, read> given: Chain;
// Each lane's sum of what it loaded while warming, and of where its chase ended.
@group(0) @binding(1) var<storage, read_write> ends: array<u32>;
@group(0) @binding(2) var<storage, read> words0: array<u32>;
@group(0) @binding(3) var<storage, read> words1: array<u32>;
@group(0) @binding(4) var<storage, read> words2: array<u32>;
@group(0) @binding(5) var<storage, read> words3: array<u32>;
@group(1) @binding(0) var<storage, read_write> links0: array<u32>;
@group(1) @binding(1) var<storage, read_write> links1: array<u32>;
@group(1) @binding(2) var<storage, read_write> links2: array<u32>;
@group(1) @binding(3) var<storage, read_write> links3: array<u32>;

var<private> chain: Chain;

// The first word of the node at a position, which may be up to one cycle too far. A bijection, with no loop.
fn word_at(position: u32) -> u32 {
    let nodes = chain.blocks << chain.bits;
    let wrapped = select(position, position - nodes, position >= nodes);
    let mask = (1u << chain.bits) - 1u;
    let half = (chain.bits + 1u) / 2u;
    let block = wrapped >> chain.bits;
    var low = ((wrapped + chain.seed + block * 0x632be5abu) * 0x9e3779b1u) & mask;
    low = ((low ^ (low >> half)) * (0x85ebca6bu + 2u * block) + chain.seed) & mask;
    low = ((low ^ (low >> half)) * 0xc2b2ae35u) & mask;
    low ^= low >> half;
    let turned = block + (((((low + chain.seed) * (low | 1u) * 0x27d4eb2fu) >> 16u) * chain.blocks) >> 16u);
    let high = select(turned, turned - chain.blocks, turned >= chain.blocks);
    return (chain.first_node + ((high << chain.bits) | low)) * PARTS * PART_WORDS;
}

// The word of a part, where parts are counted from `position` on.
fn part_at(part: u32) -> u32 {
    return word_at(chain.position + part / PARTS) + part % PARTS * PART_WORDS;
}

var<private> copy_start: u32;

fn fetch(word: u32) -> u32 {
    if SEGMENTS == 1u {
        return words0[word + select(0u, copy_start, COPIES)];
    }
    let within = word & ((1u << SEGMENT_BITS) - 1u);
    switch word >> SEGMENT_BITS {
        case 0u: { return words0[within]; }
        case 1u: { return words1[within]; }
        case 2u: { return words2[within]; }
        default: { return words3[within]; }
    }
}

fn load(word: u32) -> u32 {
    return delayed(fetch(word), chain.chasers - PARTS);
}

// Grids are folded into rows, and copies lie along z.
fn part_of(id: vec3<u32>, groups: vec3<u32>) -> u32 {
    return id.y * groups.x * 64u + id.x;
}

@compute @workgroup_size(64)
fn link(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>) {
    chain = given;
    let part = part_of(id, groups);
    if part >= chain.count * PARTS {
        return;
    }
    let word = part_at(part) + id.z * chain.apart;
    let next = part_at(part + PARTS);
    let within = word & ((1u << SEGMENT_BITS) - 1u);
    switch word >> SEGMENT_BITS {
        case 0u: { links0[within] = next; }
        case 1u: { links1[within] = next; }
        case 2u: { links2[within] = next; }
        default: { links3[within] = next; }
    }
}

// The whole GPU goes round once in the chain's order, which leaves the shared caches as a chase would.
@compute @workgroup_size(64)
fn lap(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>) {
    chain = given;
    let part = part_of(id, groups);
    // No link is odd, but the compiler cannot know that, and so keeps the load.
    if part < chain.count * PARTS && fetch(part_at(part)) % 2u == 1u {
        ends[id.x % arrayLength(&ends)] = part;
    }
}

@compute @workgroup_size(WORKGROUP)
fn chase(@builtin(local_invocation_index) lane: u32, @builtin(workgroup_id) group: vec3<u32>) {
    chain = given;
    copy_start = group.x * chain.apart;
    // In the chain's own order and on the core that will chase, which leaves each cache as a whole lap would.
    var sum = 0u;
    for (var part = lane; part < chain.count * PARTS; part += WORKGROUP) {
        sum += fetch(part_at(part));
    }
    let own = group.x * WORKGROUP + lane;
    ends[own] = sum;
    // Not `storageBarrier()`: that acquires at device scope, which empties NVIDIA's L1.
    workgroupBarrier();

    if lane < chain.chasers {
        var word = chain.start + lane * PART_WORDS;
        var turn = 0u;
        for (; turn < chain.turns; turn++) {
            word = load(load(load(load(load(load(load(load(word))))))));
            word = load(load(load(load(load(load(load(load(word))))))));
        }
        // With the turns, since a chase that lost whole laps would end in the right place.
        ends[own] = sum + word + turn;
    }
}
