// One 8-byte element an invocation. With WRAPS, the grid is folded onto a shorter array.
override BLOCK: u32;
override WRAPS = false;
@group(0) @binding(0) var<storage, read_write> a: array<vec2f>;
@group(0) @binding(1) var<storage> b: array<vec2f>;
@group(0) @binding(2) var<storage> c: array<vec2f>;
@group(0) @binding(3) var<storage> d: array<vec2f>;
@group(0) @binding(4) var<uniform> n: u32;

fn place(thread: u32) -> u32 {
    if WRAPS { return thread % n; }
    return thread;
}

@compute @workgroup_size(BLOCK) fn init(@builtin(global_invocation_id) id: vec3u) {
    let i = place(id.x);
    if i < n { a[i] = vec2f(0.25); }
}

@compute @workgroup_size(BLOCK) fn read(@builtin(global_invocation_id) id: vec3u) {
    let i = place(id.x);
    if i >= n { return; }
    let value = b[i];
    if value.x + value.y == 123.0 { a[i] = value; }
}

@compute @workgroup_size(BLOCK) fn scale(@builtin(global_invocation_id) id: vec3u) {
    let i = place(id.x);
    if i < n { a[i] = 1.25 * b[i]; }
}

@compute @workgroup_size(BLOCK) fn triad(@builtin(global_invocation_id) id: vec3u) {
    let i = place(id.x);
    if i < n { a[i] = b[i] * d[i] + c[i]; }
}

@compute @workgroup_size(BLOCK) fn five_points(@builtin(global_invocation_id) id: vec3u) {
    let i = id.x;
    if i < 2 || i >= n - 2 { return; }
    a[i] = 0.25 * b[i - 2] + 0.5 * b[i - 1] - 1.5 * b[i] + 0.5 * b[i + 1] + 0.25 * b[i + 2];
}
