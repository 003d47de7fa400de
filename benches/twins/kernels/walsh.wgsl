// Butterflies of four, in place.
override STRIDE = 1u;
@group(0) @binding(0) var<storage, read_write> data: array<f32>;
var<workgroup> staged: array<f32, 2048>;

fn places(position: u32, stride: u32) -> vec4u {
    return 4 * (position - position % stride) + position % stride + stride * vec4u(0, 1, 2, 3);
}

fn butterfly(v: vec4f) -> vec4f {
    let half = vec4f(v.xy + v.zw, v.xy - v.zw);
    return vec4f(half.x + half.y, half.x - half.y, half.z + half.w, half.z - half.w);
}

@compute @workgroup_size(256) fn in_global(@builtin(global_invocation_id) id: vec3u) {
    let at = places(id.x, STRIDE);
    let v = butterfly(vec4f(data[at.x], data[at.y], data[at.z], data[at.w]));
    for (var i = 0u; i < 4; i++) { data[at[i]] = v[i]; }
}

@compute @workgroup_size(512) fn in_shared(@builtin(workgroup_id) w: vec3u, @builtin(local_invocation_index) t: u32) {
    for (var i = 0u; i < 2048; i += 512) { staged[t + i] = data[2048 * w.x + t + i]; }
    for (var stride = 512u; stride > 0; stride /= 4) {
        workgroupBarrier();
        let at = places(t, stride);
        let v = butterfly(vec4f(staged[at.x], staged[at.y], staged[at.z], staged[at.w]));
        for (var i = 0u; i < 4; i++) { staged[at[i]] = v[i]; }
    }
    workgroupBarrier();
    for (var i = 0u; i < 2048; i += 1024) {
        let pair = vec2f(staged[2 * t + i], staged[2 * t + i + 1]);
        staged[2 * t + i] = pair.x + pair.y;
        staged[2 * t + i + 1] = pair.x - pair.y;
    }
    workgroupBarrier();
    for (var i = 0u; i < 2048; i += 512) { data[2048 * w.x + t + i] = staged[t + i]; }
}
