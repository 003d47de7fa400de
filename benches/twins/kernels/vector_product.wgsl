// An invocation makes four rows of one vector column of a 1024 × 1024 product.
const PITCH = 256u;
@group(0) @binding(0) var<storage> a: array<vec4f>;
@group(0) @binding(1) var<storage> b: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> c: array<vec4f>;

@compute @workgroup_size(2, 8) fn main(@builtin(global_invocation_id) id: vec3u) {
    var sums: array<vec4f, 4>;
    for (var k = 0u; k < PITCH; k++) {
        for (var row = 0u; row < 4; row++) {
            let from_a = a[(4 * id.x + row) * PITCH + k];
            for (var i = 0u; i < 4; i++) { sums[row] += from_a[i] * b[(4 * k + i) * PITCH + id.y]; }
        }
    }
    for (var row = 0u; row < 4; row++) { c[(4 * id.x + row) * PITCH + id.y] = sums[row]; }
}
