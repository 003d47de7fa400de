// Every workgroup reads the same buffer, pass after pass.
override BLOCK: u32;
override N: u32;
override PASSES: u32;
override IS_PAIR: bool;
const UNROLLED = 32u;
@group(0) @binding(0) var<storage> b: array<f32>;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;
@group(0) @binding(2) var<uniform> zero: u32;

fn term(i: u32) -> f32 {
    if IS_PAIR { return b[i] * b[N + i]; }
    return b[i];
}

@compute @workgroup_size(BLOCK) fn main(@builtin(local_invocation_index) t: u32) {
    let steps = N / BLOCK;
    let whole = steps / UNROLLED * UNROLLED;
    var base = t;
    var sum = 0.0;
    for (var lap = 0u; lap < PASSES; lap++) {
        base += zero;
        for (var first = zero; first < whole; first += UNROLLED) {
            for (var step = 0u; step < UNROLLED; step++) { sum += term(base + (first + step) * BLOCK); }
        }
        for (var step = whole; step < steps; step++) { sum += term(base + step * BLOCK); }
        sum *= 1.3;
    }
    if sum == 123.0 { out[t] = sum; }
}
