// A stencil of seven points. An invocation takes M rows. With IS_REGRIDDED, the grid runs in y, z and x.
override N: u32;
override PLANES: u32;
override M: u32;
override WIDTH: u32;
override DEPTH: u32;
override IS_ORDERED: bool;
override IS_REGRIDDED: bool;
@group(0) @binding(0) var<storage> u: array<vec2f>;
@group(0) @binding(1) var<storage, read_write> f: array<vec2f>;

@compute @workgroup_size(WIDTH, 1, DEPTH)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_id) t: vec3u) {
    var w = group;
    if IS_REGRIDDED { w = group.zxy; }
    let x = w.x * WIDTH + t.x;
    let y = w.y * M;
    let z = w.z * DEPTH + t.z;
    if x == 0 || x >= N - 1 || z == 0 || z >= PLANES - 1 { return; }
    let first = (z * N + y) * N + x;
    var sums: array<vec2f, 8>;
    if IS_ORDERED {
        for (var row = 0u; row < M; row++) { sums[row] += u[first + row * N - N * N]; }
        if y > 0 { sums[0] += u[first - N]; }
    }
    for (var row = 0u; row < M; row++) {
        let place = first + row * N;
        let centre = u[place];
        sums[row] += u[place - 1] - 6.0 * centre + u[place + 1];
        if row > 0 { sums[row - 1] += centre; }
        if row + 1 < M { sums[row + 1] += centre; }
        if !IS_ORDERED {
            if row == 0 && y > 0 { sums[0] += u[place - N]; }
            if row + 1 == M && y + M < N { sums[row] += u[place + N]; }
            sums[row] += u[place - N * N] + u[place + N * N];
        }
    }
    if IS_ORDERED {
        if y + M < N { sums[M - 1] += u[first + M * N]; }
        for (var row = 0u; row < M; row++) { sums[row] += u[first + row * N + N * N]; }
    }
    for (var row = 0u; row < M; row++) {
        if y + row > 0 && y + row < N - 1 { f[first + row * N] = sums[row]; }
    }
}
