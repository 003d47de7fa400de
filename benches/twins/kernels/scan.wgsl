// A prefix sum in three launches. A workgroup owns 1024 vectors, and a subgroup four runs of them.
enable subgroups;
@group(0) @binding(0) var<storage> source: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> out: array<vec4u>;
@group(0) @binding(2) var<storage, read_write> totals: array<u32>;
var<workgroup> subtotals: array<u32, 64>;

struct Ids {
    @builtin(workgroup_id) group: vec3u,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_size) lanes: u32,
}

fn place(ids: Ids, run: u32) -> u32 {
    return 1024 * ids.group.x + (4 * ids.subgroup + run) * ids.lanes + ids.lane;
}

// The sum of the subgroups before this one.
fn earlier_subgroups(ids: Ids, own: u32) -> u32 {
    if ids.lane == 0 { subtotals[ids.subgroup] = own; }
    workgroupBarrier();
    let earlier = subgroupAdd(select(0, subtotals[ids.lane], ids.lane < ids.subgroup));
    workgroupBarrier();
    return earlier;
}

@compute @workgroup_size(256) fn reduce(ids: Ids) {
    var sum = 0u;
    for (var run = 0u; run < 4; run++) { sum += dot(source[place(ids, run)], vec4u(1)); }
    sum = subgroupAdd(sum);
    sum += earlier_subgroups(ids, sum);
    if ids.subgroup * ids.lanes + ids.lane == 255 { totals[ids.group.x] = sum; }
}

@compute @workgroup_size(256) fn scan_totals(ids: Ids) {
    var carried = 0u;
    for (var tile = 0u; tile < 8192; tile += 1024) {
        var sums: array<u32, 4>;
        var running = 0u;
        for (var run = 0u; run < 4; run++) {
            sums[run] = running + subgroupInclusiveAdd(totals[tile + place(ids, run)]);
            running = subgroupShuffle(sums[run], ids.lanes - 1);
        }
        carried += earlier_subgroups(ids, running);
        for (var run = 0u; run < 4; run++) { totals[tile + place(ids, run)] = sums[run] + carried; }
    }
}

@compute @workgroup_size(256) fn scan_tiles(ids: Ids) {
    var sums: array<vec4u, 4>;
    var running = 0u;
    for (var run = 0u; run < 4; run++) {
        var v = source[place(ids, run)];
        for (var i = 1u; i < 4; i++) { v[i] += v[i - 1]; }
        sums[run] = v + running + subgroupExclusiveAdd(v.w);
        running = subgroupShuffle(sums[run].w, ids.lanes - 1);
    }
    let before = earlier_subgroups(ids, running) + totals[ids.group.x];
    for (var run = 0u; run < 4; run++) { out[place(ids, run)] = sums[run] + before; }
}
