// One invocation, whose every load gives the next index.
override STEPS: u32;
@group(0) @binding(0) var<storage> next: array<vec2u>;
@group(0) @binding(1) var<storage, read_write> out: array<vec2u>;

@compute @workgroup_size(1) fn main() {
    var link = vec2u();
    for (var step = 0u; step < STEPS; step++) { link = next[link.x]; }
    out[0] = link;
}
