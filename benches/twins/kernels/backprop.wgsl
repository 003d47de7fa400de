// One layer of a perceptron, whose weights lie in rows of 17.
@group(0) @binding(0) var<storage> inputs: array<f32>;
@group(0) @binding(1) var<storage, read_write> weights: array<f32>;
@group(0) @binding(2) var<storage, read_write> partial: array<f32>;
// The source's arrays may alias, so its compiler loads them again after a store. One variable has the same effect.
@group(0) @binding(3) var<storage, read_write> arrays: array<f32>;
const OLD = 2u << 20;
const INPUTS = 4u << 20;
const DELTA = 5u << 20;
var<workgroup> row_inputs: array<f32, 16>;
var<workgroup> cells: array<array<f32, 16>, 16>;

@compute @workgroup_size(16, 16) fn forward(@builtin(workgroup_id) w: vec3u, @builtin(local_invocation_id) t: vec3u) {
    let row = 16 * w.y + t.y + 1;
    let place = 17 * row + t.x + 1;
    if t.x == 0 { row_inputs[t.y] = inputs[row]; }
    workgroupBarrier();
    cells[t.y][t.x] = weights[place] * row_inputs[t.y];
    for (var span = 2u; span <= 16; span *= 2) {
        workgroupBarrier();
        if t.y % span == 0 { cells[t.y][t.x] += cells[t.y + span / 2][t.x]; }
    }
    workgroupBarrier();
    weights[place] = cells[t.y][t.x];
    if t.x == 0 { partial[16 * w.y + t.y] = cells[0][t.y]; }
}

@compute @workgroup_size(16, 16) fn adjust(@builtin(workgroup_id) w: vec3u, @builtin(local_invocation_id) t: vec3u) {
    let row = 16 * w.y + t.y + 1;
    let place = 17 * row + t.x + 1;
    arrays[place] += 0.3 * arrays[DELTA + t.x + 1] * arrays[INPUTS + row] + 0.3 * arrays[OLD + place];
    arrays[OLD + place] = 0.3 * arrays[DELTA + t.x + 1] * arrays[INPUTS + row] + 0.3 * arrays[OLD + place];
}
