use crate::support::{Folder, assert_says};

const KERNEL: &str = "enable f16;
struct Params { scale: f32, origin: vec3f }
override WIDTH: u32;
override DEPTH: u32;
override BIAS = 0.5;
@group(0) @binding(0) var<uniform> params: Params;
@group(1) @binding(2) var<storage, read_write> out: array<TYPE>;
#if defined(FAST) \\
    || defined(FASTER)
#ifdef NEVER
#endif
#endif
@compute @workgroup_size(LANES) fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = TYPE(params.scale + params.origin.x + BIAS) + TYPE(WIDTH + DEPTH + #{EXTRA});
}";
const DEFINES: &str = "--define TYPE=f16 --define LANES=64 --define EXTRA=1";

fn folder() -> Folder {
    Folder::new().with("k.wgsl", KERNEL)
}

#[test]
fn all_that_is_lacking_is_named_at_once() {
    let ran = folder().run("inspect k.wgsl");
    assert_says(&ran.out, &["tests: FAST, FASTER, NEVER.", "lacks: EXTRA, LANES, TYPE."]);
    assert_eq!(ran.code, 2);
    let profile = |more: &str| folder().run(&format!("profile k.wgsl --groups 1 {more}"));
    profile("").refused(&["`EXTRA`, `LANES`, `TYPE` are not defined"]);
    profile("--define EXTRA=1").refused(&["`LANES`, `TYPE` are not defined"]);
    profile(DEFINES).refused(&["`WIDTH`", "`DEPTH`"]);
}

#[test]
fn a_size_that_is_still_zero_is_pointed_out() {
    let variables = crate::support::arrays(&[("a", "u32")]) + "@group(0) @binding(1) var<uniform> n: u32;";
    let folder = Folder::new().with("k.wgsl", crate::support::kernel(&variables, 64, "if id.x <= n { a[id.x] = 1u; }"));
    let notes = |n: u32| folder.run(&format!("profile k.wgsl --threads 64 --bind a=zeros:64 --bind n={n}")).err;
    assert_eq!([0, 1].map(|n| notes(n).contains("`n` is zero")), [true, false]);
}

#[test]
fn a_struct_of_large_arrays_is_filled_and_saved_without_its_padding() {
    let declarations = "struct Cache { count: u32, cells: array<vec3u, 100000> }
        @group(0) @binding(0) var<storage, read_write> cache: Cache;";
    let folder = Folder::new().with("k.wgsl", crate::support::kernel(declarations, 1, "cache.count = 7u;"));
    folder.run("run k.wgsl --groups 1 --bind cache=iota --save cache=cache.npy --emulate").ok();
    let expected = Vec::from_iter([7].into_iter().chain(1..=300_000_u32));
    assert!(folder.read("cache.npy").ends_with(bytemuck::cast_slice(&expected)));
}

#[test]
fn the_starter_runs_with_depth_and_with_structs_too_long_to_type() {
    let kernel = "struct Table { count: u32, values: array<f32, 40> }
        @group(0) @binding(0) var<storage, read_write> table: Table;
        @group(0) @binding(1) var depth: texture_depth_2d;
        @compute @workgroup_size(8, 8) fn main(@builtin(global_invocation_id) id: vec3u) {
            if id.x + id.y == 0u { table.values[39] = textureLoad(depth, vec2(1, 0), 0); }
        }";
    let folder = Folder::new().with("k.wgsl", kernel);
    let text = folder.run("inspect k.wgsl").ok().out;
    folder.run(text.lines().last().unwrap().strip_prefix("gpumem ").unwrap()).ok();
    let emulated = "run k.wgsl --groups 1 --bind depth=iota:2x2 --bind table=zeros --save table=- --emulate";
    assert_eq!(folder.run(emulated).json()["values"][39], 1.0);
}

#[test]
fn it_lists_what_a_launch_needs_and_its_starters_run() {
    let folder = folder();
    let text = folder.run(&format!("inspect k.wgsl {DEFINES}")).ok().out;
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    assert_says(
        &words,
        &[
            "Features needed: f16.",
            "BIAS f32 0.5",
            "WIDTH u32 none 16",
            "main: workgroups of 64 × 1 × 1",
            "out 1, 2 storage writes array<f16> 2 each",
            "origin vec3<f32> 16 12",
        ],
    );
    let command = text.lines().last().unwrap().replace('\'', "");
    folder.run(command.strip_prefix("gpumem ").unwrap()).ok();

    let job = folder.run(&format!("inspect k.wgsl {DEFINES} --toml")).ok().out;
    let rust = folder.run(&format!("inspect k.wgsl {DEFINES} --rust")).ok().out;
    assert_says(&rust, &["struct Params", "_after_scale: [u8; 12]", "origin: [f32; 3], // byte 16"]);
    assert_says(&folder.with("job.toml", job).run("profile job.toml").ok().out, &["Every workgroup was checked"]);
}
