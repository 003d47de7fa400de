// An edge detector on the low byte of each pixel.
@group(0) @binding(0) var<storage> image: array<u32>;
@group(0) @binding(1) var<storage, read_write> out: array<u32>;
@group(0) @binding(2) var<uniform> n: i32;

fn pixel(x: i32, y: i32) -> f32 {
    if x >= 0 && x < n && y >= 0 && y < n { return f32(image[y * n + x] & 255); }
    return 0.0;
}

@compute @workgroup_size(16, 16) fn main(@builtin(global_invocation_id) id: vec3u) {
    var sums = vec2f();
    for (var dy = -1; dy <= 1; dy++) {
        for (var dx = -1; dx <= 1; dx++) {
            let weights = vec2f(vec2i(-dy * (2 - abs(dx)), -dx * (2 - abs(dy))));
            sums += weights * pixel(i32(id.x) + dx, i32(id.y) + dy);
        }
    }
    if any(sums / 9.0 > vec2f(24.0)) { out[id.y * u32(n) + id.x] = 0xffffffff; }
}
