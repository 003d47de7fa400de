// Each invocation sums 256 elements that are in L1. ELEMENT is a macro.
override IS_LINEAR: bool;
@group(0) @binding(0) var<storage> source: array<ELEMENT>;
@group(0) @binding(1) var<storage, read_write> out: array<ELEMENT>;
@group(0) @binding(2) var<uniform> zero: u32;
var<workgroup> sums: array<ELEMENT, 256>;

@compute @workgroup_size(256) fn main(@builtin(local_invocation_index) t: u32) {
    let first = select(3 * t % 16, t, IS_LINEAR);
    var sum = ELEMENT();
    for (var i = 0u; i < 256; i++) { sum += source[(first + i) | zero]; }
    sums[t] = sum;
    workgroupBarrier();
    if zero != 0 { out[t] = sums[255 - t]; }
}
