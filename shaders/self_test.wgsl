// Finds driver behaviour that no feature flag reports.

@group(0) @binding(0) var<storage, read_write> total: atomic<u32>;
@group(0) @binding(1) var<uniform> turns: u32;

// Sums 1..=turns. A driver that ends long loops in silence gives less.
@compute @workgroup_size(1)
fn long_loop() {
    var sum = 0u;
    for (var turn = 1u; turn <= turns; turn++) {
        sum += turn;
    }
    atomicStore(&total, sum);
}

// Counts invocations. Atomics that do not work across the bus lose some.
@compute @workgroup_size(64)
fn count(@builtin(local_invocation_index) lane: u32) {
    atomicAdd(&total, 1u + lane % 2u);
}
