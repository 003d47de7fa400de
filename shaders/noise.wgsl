// Fills an array with random words that the host can compute too.

struct Fill {
    // The index of the first word, plus what tells one array's words from another's.
    first: u32,
    // The bits that are kept.
    mask: u32,
}

@group(0) @binding(0) var<storage, read> given: Fill;
@group(0) @binding(1) var<storage, read_write> vectors: array<vec4<u32>>;

const WORKGROUP = 64u;
// Vectors an invocation.
const RUN = 16u;

// The top two bits of the exponent differ, so as a float it is a normal number, which no driver may change.
fn noise(index: vec4<u32>) -> vec4<u32> {
    var x = index * 0x9e3779b1u;
    x = (x ^ (x >> vec4(15u))) * 0x85ebca6bu;
    x ^= x >> vec4(13u);
    let top = vec4(0x40000000u);
    return (x & ~top) | (~(x << vec4(1u)) & top);
}

@compute @workgroup_size(WORKGROUP)
fn fill(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let fill = given;
    let first = group.x * WORKGROUP * RUN;
    let end = min(first + WORKGROUP * RUN, arrayLength(&vectors));
    for (var i = first + lane; i < end; i += WORKGROUP) {
        vectors[i] = noise(fill.first + 4u * i + vec4(0u, 1u, 2u, 3u)) & vec4(fill.mask);
    }
}
