// C = 0.5 A B + 3 C. ELEMENT is a macro: vec4f for `vectors`, and otherwise f32.
const N = 4096u;
@group(0) @binding(0) var<storage> a: array<ELEMENT>;
@group(0) @binding(1) var<storage> b: array<ELEMENT>;
@group(0) @binding(2) var<storage, read_write> c: array<ELEMENT>;
var<workgroup> tile_a: array<f32, 1024>;
var<workgroup> tile_b: array<f32, 1024>;

// Adds the products of the tiles to 8 × 8 sums. The two steps are those of a row and of k in `tile_a`.
fn multiply_tiles(sums: ptr<function, array<f32, 64>>, t: u32, row_step: u32, k_step: u32) {
    for (var k = 0u; k < 8; k++) {
        for (var row = 0u; row < 8; row++) {
            let from_a = tile_a[(t / 16 * 8 + row) * row_step + k * k_step];
            for (var column = 0u; column < 8; column++) {
                sums[row * 8 + column] += from_a * tile_b[k * 128 + t % 16 * 8 + column];
            }
        }
    }
}

#ifndef VECTORS
fn one_output(row: u32, column: u32) {
    var sum = 0.0;
    for (var k = 0u; k < N; k++) { sum += a[row * N + k] * b[k * N + column]; }
    c[row * N + column] = 0.5 * sum + 3.0 * c[row * N + column];
}

@compute @workgroup_size(32, 32) fn down_columns(@builtin(global_invocation_id) id: vec3u) { one_output(id.x, id.y); }

@compute @workgroup_size(32, 32) fn along_rows(@builtin(global_invocation_id) id: vec3u) { one_output(id.y, id.x); }

@compute @workgroup_size(1024) fn flat(@builtin(workgroup_id) w: vec3u, @builtin(local_invocation_index) t: u32) {
    one_output(32 * w.x + t / 32, 32 * w.y + t % 32);
}

@compute @workgroup_size(256) fn blocks(@builtin(workgroup_id) w: vec3u, @builtin(local_invocation_index) t: u32) {
    var sums: array<f32, 64>;
    for (var k = 0u; k < N; k += 8) {
        for (var part = 0u; part < 4; part++) {
            tile_a[t + 256 * part] = a[(128 * w.y + t / 8 + 32 * part) * N + k + t % 8];
            tile_b[t + 256 * part] = b[(k + t / 128 + 2 * part) * N + 128 * w.x + t % 128];
        }
        workgroupBarrier();
        multiply_tiles(&sums, t, 8, 1);
        workgroupBarrier();
    }
    for (var i = 0u; i < 64; i++) {
        let place = (128 * w.y + t / 16 * 8 + i / 8) * N + 128 * w.x + t % 16 * 8 + i % 8;
        c[place] = 0.5 * sums[i] + 3.0 * c[place];
    }
}
#else
@compute @workgroup_size(256) fn vectors(@builtin(workgroup_id) w: vec3u, @builtin(local_invocation_index) t: u32) {
    const PITCH = N / 4;
    var sums: array<f32, 64>;
    for (var k = 0u; k < N; k += 8) {
        let from_a = a[(128 * w.y + t / 2) * PITCH + k / 4 + t % 2];
        let from_b = b[(k + t / 32) * PITCH + 32 * w.x + t % 32];
        for (var i = 0u; i < 4; i++) {
            tile_a[(t % 2 * 4 + i) * 128 + t / 2] = from_a[i];
            tile_b[4 * t + i] = from_b[i];
        }
        workgroupBarrier();
        multiply_tiles(&sums, t, 1, 128);
        workgroupBarrier();
    }
    for (var i = 0u; i < 64; i += 4) {
        let place = (128 * w.y + t / 16 * 8 + i / 8) * PITCH + 32 * w.x + t % 16 * 2 + i % 8 / 4;
        c[place] = 0.5 * vec4f(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]) + 3.0 * c[place];
    }
}
#endif
