// The scalar yAx. A has N places along i, and J along j.
const N = 32768u;
override J: u32;
override IS_TRANSPOSED = false;
@group(0) @binding(0) var<storage> a: array<vec2f>;
@group(0) @binding(1) var<storage> x: array<vec2f>;
@group(0) @binding(2) var<storage> y: array<vec2f>;
@group(0) @binding(3) var<storage, read_write> total: atomic<u32>;
var<workgroup> row_total: atomic<u32>;

@compute @workgroup_size(64) fn thread_per_row(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
    var sum = vec2f();
    for (var i = id.x; i < N; i += 64 * grid.x) {
        var row = vec2f();
        for (var j = 0u; j < J; j++) {
            var place = i * J + j;
            if IS_TRANSPOSED { place = j * N + i; }
            row += a[place] * x[j];
        }
        sum += row * y[i];
    }
    atomicAdd(&total, u32(sum.x + sum.y));
}

@compute @workgroup_size(64) fn group_per_row(
    @builtin(workgroup_id) w: vec3u,
    @builtin(local_invocation_index) t: u32,
    @builtin(num_workgroups) grid: vec3u,
) {
    var sum = vec2f();
    for (var i = w.x; i < N; i += grid.x) {
        var row = vec2f();
        for (var j = t; j < J; j += 64) { row += a[i * J + j] * x[j]; }
        atomicAdd(&row_total, u32(row.x + row.y));
        workgroupBarrier();
        if t == 0 { sum += y[i] * f32(atomicExchange(&row_total, 0)); }
        workgroupBarrier();
    }
    if t == 0 { atomicAdd(&total, u32(sum.x + sum.y)); }
}
