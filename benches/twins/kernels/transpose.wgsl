// A workgroup covers a tile of 32 × 32, ROWS rows at a time.
override N: u32;
override ROWS: u32;
override PITCH: u32;
@group(0) @binding(0) var<storage> source: array<f32>;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;
var<workgroup> staged: array<f32, 32 * PITCH>;

@compute @workgroup_size(32, ROWS) fn copy(@builtin(workgroup_id) w: vec3u, @builtin(local_invocation_id) t: vec3u) {
    for (var step = 0u; step < 32; step += ROWS) {
        let place = (32 * w.y + t.y + step) * N + 32 * w.x + t.x;
        out[place] = source[place];
    }
}

@compute @workgroup_size(32, ROWS) fn scatter(@builtin(workgroup_id) w: vec3u, @builtin(local_invocation_id) t: vec3u) {
    let x = 32 * w.x + t.x;
    for (var step = 0u; step < 32; step += ROWS) {
        let y = 32 * w.y + t.y + step;
        out[x * N + y] = source[y * N + x];
    }
}

@compute @workgroup_size(32, ROWS) fn tile(@builtin(workgroup_id) w: vec3u, @builtin(local_invocation_id) t: vec3u) {
    for (var step = 0u; step < 32; step += ROWS) {
        staged[(t.y + step) * PITCH + t.x] = source[(32 * w.y + t.y + step) * N + 32 * w.x + t.x];
    }
    workgroupBarrier();
    for (var step = 0u; step < 32; step += ROWS) {
        out[(32 * w.x + t.y + step) * N + 32 * w.y + t.x] = staged[t.x * PITCH + t.y + step];
    }
}
