// Pointer chases through each kind of memory, over links that the host lays out.

#include "delay.wgsl"

alias Table = array<vec4<u32>, 1024>;

struct Work {
    turns: u32,
    start: u32,
    // 1, or for a texture 2. The compiler must not know how few lanes chase, or it would use the
    // path for uniform addresses.
    chasers: u32,
    // `with_stores` writes this many words past each node.
    aside: u32,
}

@group(0) @binding(0) var<storage, read> given: Work;
@group(0) @binding(1) var<storage, read_write> ends: array<u32>;
@group(0) @binding(2) var<storage, read> links: array<u32>;
@group(0) @binding(3) var<uniform> table: Table;
@group(0) @binding(4) var image: texture_2d<u32>;

var<private> work: Work;

var<workgroup> tile: array<u32, 256>;

fn s(at: u32) -> u32 { return tile[at]; }
fn c(at: u32) -> u32 { return table[at].x; }
fn g(at: u32) -> u32 { return delayed(links[at], work.chasers - 1u); }
fn t(at: u32) -> u32 { return textureLoad(image, vec2(at & 0xffffu, at >> 16u), 0).x; }

fn w(at: u32) -> u32 {
    let next = ends[at + 1u];
    ends[at + work.aside] = at;
    return delayed(next, work.chasers - 1u);
}

@compute @workgroup_size(8)
fn in_shared(@builtin(local_invocation_index) lane: u32) {
    work = given;
    for (var i = lane; i < 256u; i += 8u) {
        tile[i] = links[i];
    }
    workgroupBarrier();
    if lane < work.chasers {
        var at = work.start + lane;
        var turn = 0u;
        for (; turn < work.turns; turn++) {
            at = s(s(s(s(s(s(s(s(s(s(s(s(s(s(s(s(at))))))))))))))));
        }
        ends[0] = at + turn;
    }
}

// Here the addresses are uniform, as the constant cache wants them.
@compute @workgroup_size(1)
fn in_constant() {
    work = given;
    var at = work.start;
    var turn = 0u;
    for (; turn < work.turns; turn++) {
        at = c(c(c(c(c(c(c(c(c(c(c(c(c(c(c(c(at))))))))))))))));
    }
    ends[0] = at + turn;
}

@compute @workgroup_size(8)
fn in_storage(@builtin(local_invocation_index) lane: u32) {
    work = given;
    if lane < work.chasers {
        var at = work.start + lane;
        var turn = 0u;
        for (; turn < work.turns; turn++) {
            at = g(g(g(g(g(g(g(g(g(g(g(g(g(g(g(g(at))))))))))))))));
        }
        ends[0] = at + turn;
    }
}

// A second lane follows the block of 4 × 4 texels beside the first's, so that each line is touched once a lap.
@compute @workgroup_size(8)
fn in_texture(@builtin(local_invocation_index) lane: u32) {
    work = given;
    if lane < work.chasers {
        var at = work.start + lane * 4u;
        var turn = 0u;
        for (; turn < work.turns; turn++) {
            at = t(t(t(t(t(t(t(t(t(t(t(t(t(t(t(t(at))))))))))))))));
        }
        ends[lane] = at + turn;
    }
}

// Each load is followed by a store. The links lie in `ends`, one word on, since they must be writable.
@compute @workgroup_size(8)
fn with_stores(@builtin(local_invocation_index) lane: u32) {
    work = given;
    if lane < work.chasers {
        for (var i = 0u; i < arrayLength(&links); i += 16u) {
            ends[i + 1u] = links[i];
        }
        var at = work.start + lane;
        var turn = 0u;
        for (; turn < work.turns; turn++) {
            at = w(w(w(w(w(w(w(w(w(w(w(w(w(w(w(w(at))))))))))))))));
        }
        ends[0] = at + turn;
    }
}
