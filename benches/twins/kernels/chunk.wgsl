// An invocation touches 16 numbers: one in each plane, or side by side.
override THREADS: u32;
override IS_PLANAR: bool;
@group(0) @binding(0) var<storage, read_write> data: array<f32>;

fn place(thread: u32, i: u32) -> u32 {
    if IS_PLANAR { return i * THREADS + thread; }
    return 16 * thread + i;
}

@compute @workgroup_size(64) fn write(@builtin(global_invocation_id) id: vec3u) {
    for (var i = 0u; i < 16; i++) { data[place(id.x, i)] = 0.0; }
}

@compute @workgroup_size(64) fn read(@builtin(global_invocation_id) id: vec3u) {
    var sum = 0.0;
    for (var i = 0u; i < 16; i++) { sum += data[place(id.x, i)]; }
    data[id.x] = sum;
}
