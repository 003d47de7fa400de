// A filter of 15 × 15 from a tile in shared memory. An invocation makes OUTPUTS rows.
override WIDTH: u32;
override HEIGHT: u32;
override OUTPUTS: u32;
override PITCH: u32;
const TAPS = 15u;
const N = 4096u;
@group(0) @binding(0) var<storage> source: array<f32>;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;
@group(0) @binding(2) var<uniform> weights: array<vec4f, TAPS * TAPS>;
var<workgroup> staged: array<f32, PITCH * (HEIGHT * OUTPUTS + TAPS - 1)>;

@compute @workgroup_size(WIDTH, HEIGHT) fn main(@builtin(workgroup_id) w: vec3u, @builtin(local_invocation_id) t: vec3u) {
    let corner = w.xy * vec2u(WIDTH, HEIGHT * OUTPUTS);
    for (var y = t.y; y < HEIGHT * OUTPUTS + TAPS - 1; y += HEIGHT) {
        for (var x = t.x; x < WIDTH + TAPS - 1; x += WIDTH) {
            staged[y * PITCH + x] = source[(corner.y + y) * (N + TAPS - 1) + corner.x + x];
        }
    }
    workgroupBarrier();
    var sums: array<f32, 4>;
    for (var dy = 0u; dy < TAPS; dy++) {
        for (var dx = 0u; dx < TAPS; dx++) {
            for (var i = 0u; i < OUTPUTS; i++) {
                sums[i] += weights[dy * TAPS + dx].x * staged[(t.y + i * HEIGHT + dy) * PITCH + t.x + dx];
            }
        }
    }
    for (var i = 0u; i < OUTPUTS; i++) { out[(corner.y + t.y + i * HEIGHT) * N + corner.x + t.x] = sums[i]; }
}
