// Arithmetic on a chosen number of values that all stay live, each being read and replaced in every turn.
// They are members and not array elements, so that no compiler needs to unroll a loop to hold them in registers.

// 32-bit values an invocation: a multiple of 4, up to 512.
override LIVE: u32 = 64;
// Invocations that are this many apart store the same value in one place, which leaves the caches alone.
override OUTPUTS: u32 = 0x80000000u;

struct Of16 { a: vec4<u32>, b: vec4<u32>, c: vec4<u32>, d: vec4<u32> }
struct Of64 { a: Of16, b: Of16, c: Of16, d: Of16 }
struct Of256 { a: Of64, b: Of64, c: Of64, d: Of64 }

@group(0) @binding(0) var<storage, read> given: u32;
@group(0) @binding(1) var<storage, read_write> ends: array<vec4<u32>>;

// One chain runs through all values, so that their number does not change the parallelism.
var<private> carry: vec4<u32>;
var<private> turn: u32;

fn stir4(values: vec4<u32>, first: u32) -> vec4<u32> {
    if first < LIVE {
        carry += values ^ vec4(turn);
        return carry;
    }
    return vec4(0u);
}

fn stir16(v: Of16, first: u32) -> Of16 {
    return Of16(stir4(v.a, first), stir4(v.b, first + 4u), stir4(v.c, first + 8u), stir4(v.d, first + 12u));
}

fn stir64(v: Of64, first: u32) -> Of64 {
    return Of64(stir16(v.a, first), stir16(v.b, first + 16u), stir16(v.c, first + 32u), stir16(v.d, first + 48u));
}

fn stir256(v: Of256, first: u32) -> Of256 {
    return Of256(stir64(v.a, first), stir64(v.b, first + 64u), stir64(v.c, first + 128u), stir64(v.d, first + 192u));
}

// Small workgroups, as a large one would have its registers rationed.
@compute @workgroup_size(64)
fn live(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let turns = given;
    var low: Of256;
    var high: Of256;
    carry = lane * 4u + vec4(0u, 1u, 2u, 3u);
    for (turn = 0u; turn < turns; turn++) {
        low = stir256(low, 0u);
        if LIVE > 256u {
            high = stir256(high, 256u);
        }
    }
    ends[id.x % OUTPUTS] = carry;
}
