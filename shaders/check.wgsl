// Reduces a kernel's output to one word, which the host compares with its own. The output never crosses the bus.

struct Task {
    // Where in `digests` the word goes.
    slot: u32,
    // `weighted_sum` weighs word n by `weights[n % 2] + n * weight_step`.
    weight_step: u32,
    weights: vec2<u32>,
}

@group(0) @binding(0) var<storage, read> given: Task;
@group(0) @binding(1) var<storage, read_write> digests: array<atomic<u32>>;
// The output, in one of two forms.
@group(0) @binding(2) var<storage, read> vectors: array<vec4<u32>>;
@group(0) @binding(3) var<storage, read> words: array<u32>;
// What the host expects: the words that repeat, or pairs of an index and a word.
@group(0) @binding(4) var<storage, read> period: array<u32>;
@group(0) @binding(5) var<storage, read> samples: array<vec2<u32>>;

const WORKGROUP = 64u;
// Elements an invocation.
const RUN = 128u;

@compute @workgroup_size(WORKGROUP)
fn weighted_sum(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let task = given;
    let first = group.x * WORKGROUP * RUN;
    let end = min(first + WORKGROUP * RUN, arrayLength(&vectors));
    var sum = vec4(0u);
    for (var i = first + lane; i < end; i += WORKGROUP) {
        sum += vectors[i] * (task.weights.xyxy + (4u * i + vec4(0u, 1u, 2u, 3u)) * task.weight_step);
    }
    atomicAdd(&digests[task.slot], sum.x + sum.y + sum.z + sum.w);
}

// The length of `period` is a power of two.
@compute @workgroup_size(WORKGROUP)
fn count_repeats(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let mask = arrayLength(&period) - 1u;
    let first = group.x * WORKGROUP * RUN;
    let end = min(first + WORKGROUP * RUN, arrayLength(&words));
    var right = 0u;
    for (var i = first + lane; i < end; i += WORKGROUP) {
        right += u32(words[i] == period[i & mask]);
    }
    atomicAdd(&digests[given.slot], right);
}

@compute @workgroup_size(WORKGROUP)
fn count_samples(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < arrayLength(&samples) && words[samples[id.x].x] == samples[id.x].y {
        atomicAdd(&digests[given.slot], 1u);
    }
}
