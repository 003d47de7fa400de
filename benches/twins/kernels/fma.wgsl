// Two loads, and then a chain of CHAIN multiply-adds. Two chains are in progress together.
override M: u32;
override CHAIN: u32;
@group(0) @binding(0) var<storage> first: array<f32>;
@group(0) @binding(1) var<storage> second: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

@compute @workgroup_size(256) fn main(@builtin(workgroup_id) w: vec3u, @builtin(local_invocation_index) t: u32) {
    var sum = vec2f();
    for (var i = 0u; i < M; i += 2) {
        let place = 256 * (M * w.x + i) + t;
        let a = vec2f(first[place], first[place + 256]);
        let b = vec2f(second[place], second[place + 256]);
        var v = a - b;
        for (var link = 0u; link < CHAIN; link += 4) { v = (((v * a - b) * a - b) * a - b) * a - b; }
        sum += v;
    }
    if t == 0 { out[w.x] = sum.x + sum.y; }
}
