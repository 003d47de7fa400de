// Streams through storage buffers: read (`sum`), write (`fill`), copy and triad, in any shape.
// Integers keep the results exact on random bits; memory moves them as it moves floats.

alias Scalar = u32;
alias Vector = vec4<u32>;

override WORKGROUP: u32 = 256;
// Vectors that one invocation moves: 1, or a multiple of 4.
override RUN: u32 = 4;
// Neighbouring lanes touch neighbouring vectors, as GPUs want. Otherwise each has a run of its own, as CPUs want.
override COALESCED: bool = true;

override STEP: u32 = select(1u, WORKGROUP, COALESCED);

// `sum` goes round a working set of `1 << set_bits` vectors.
@group(0) @binding(0) var<uniform> set_bits: u32;
@group(0) @binding(1) var<storage, read_write> a: array<Vector>;
@group(0) @binding(2) var<storage, read> b: array<Vector>;
@group(0) @binding(3) var<storage, read> c: array<Vector>;
@group(0) @binding(4) var<storage, read_write> sums: array<Scalar>;
// Odd and random. `fill` multiplies it.
@group(0) @binding(5) var<storage, read> key: Vector;

struct Place {
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
}

fn group_of(place: Place) -> u32 {
    return place.group.y * place.groups.x + place.group.x;
}

fn first_of(place: Place) -> u32 {
    return group_of(place) * WORKGROUP * RUN + place.lane * select(RUN, 1u, COALESCED);
}

@compute @workgroup_size(WORKGROUP)
fn sum(place: Place) {
    let mask = (1u << set_bits) - 1u;
    // Each lap starts a tile and a row further on. Workgroups of different laps would otherwise read the same tile at
    // once, and serve each other from an inner cache.
    let lap = (group_of(place) * WORKGROUP * RUN) >> set_bits;
    var i = first_of(place) + lap * (RUN + 1u) * WORKGROUP;
    var sum = Vector();
    for (var done = 0u; done < RUN; done += 4u) {
        sum += (b[i & mask] + b[(i + STEP) & mask]) + (b[(i + 2u * STEP) & mask] + b[(i + 3u * STEP) & mask]);
        i += 4u * STEP;
    }
    sums[group_of(place) * WORKGROUP + place.lane] = dot(sum, Vector(1));
}

fn random(factor: Vector, i: u32) -> Vector {
    let x = (i + 1u) * 0x9e3779b1u;
    return factor * Scalar(x ^ (x >> 15u));
}

@compute @workgroup_size(WORKGROUP)
fn fill(place: Place) {
    let factor = key;
    var i = first_of(place);
    if RUN == 1u {
        a[i] = random(factor, i);
        return;
    }
    for (var done = 0u; done < RUN; done += 4u) {
        a[i] = random(factor, i);
        a[i + STEP] = random(factor, i + STEP);
        a[i + 2u * STEP] = random(factor, i + 2u * STEP);
        a[i + 3u * STEP] = random(factor, i + 3u * STEP);
        i += 4u * STEP;
    }
}

// Loads come before stores, since a compiler that fears aliasing would not overlap them.
@compute @workgroup_size(WORKGROUP)
fn copy(place: Place) {
    var i = first_of(place);
    if RUN == 1u {
        a[i] = b[i];
        return;
    }
    for (var done = 0u; done < RUN; done += 4u) {
        let v0 = b[i];
        let v1 = b[i + STEP];
        let v2 = b[i + 2u * STEP];
        let v3 = b[i + 3u * STEP];
        a[i] = v0;
        a[i + STEP] = v1;
        a[i + 2u * STEP] = v2;
        a[i + 3u * STEP] = v3;
        i += 4u * STEP;
    }
}

fn triad_at(i: u32) -> Vector {
    return b[i] + c[i] * Scalar(3);
}

@compute @workgroup_size(WORKGROUP)
fn triad(place: Place) {
    var i = first_of(place);
    if RUN == 1u {
        a[i] = triad_at(i);
        return;
    }
    for (var done = 0u; done < RUN; done += 4u) {
        let v0 = triad_at(i);
        let v1 = triad_at(i + STEP);
        let v2 = triad_at(i + 2u * STEP);
        let v3 = triad_at(i + 3u * STEP);
        a[i] = v0;
        a[i + STEP] = v1;
        a[i + 2u * STEP] = v2;
        a[i + 3u * STEP] = v3;
        i += 4u * STEP;
    }
}
