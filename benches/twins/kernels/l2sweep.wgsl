// A workgroup reads one of TILES interleaved tiles of 512 KiB.
override TILES: u32;
@group(0) @binding(0) var<storage> b: array<vec2f>;
@group(0) @binding(1) var<storage, read_write> out: array<vec2f>;

@compute @workgroup_size(1024) fn main(@builtin(workgroup_id) w: vec3u, @builtin(local_invocation_index) t: u32) {
    var sum = vec2f();
    for (var i = 0u; i < 32; i++) {
        let place = 2048 * (TILES * i + w.x % TILES) + t;
        sum += b[place] * b[place + 1024];
    }
    if sum.x + sum.y == 123.0 { out[t] = sum; }
}
