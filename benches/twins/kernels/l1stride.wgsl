// One workgroup whose loads all hit in L1. ELEMENT is a macro, and a STRIDE of 0 takes rows of WIDTH.
override STRIDE: u32;
override WIDTH: u32;
override ITERATIONS: u32;
@group(0) @binding(0) var<storage> b: array<ELEMENT>;
@group(0) @binding(1) var<storage, read_write> out: array<ELEMENT>;
@group(0) @binding(2) var<uniform> zero: u32;

@compute @workgroup_size(1024) fn main(@builtin(local_invocation_index) t: u32) {
    var base = t % 64 * STRIDE;
    if STRIDE == 0 { base = t % WIDTH % 64 + 4098 * (t / WIDTH % 32 + 1); }
    var sum = ELEMENT();
    for (var iteration = 0u; iteration < ITERATIONS; iteration++) {
        base += zero;
        for (var pair = 0u; pair < 32; pair += 8) { sum += b[base + pair] * b[base + pair + 4]; }
    }
    out[t] = sum;
}
