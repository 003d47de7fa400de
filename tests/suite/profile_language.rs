//! The corners of WGSL, through the profiler.

use gpumem::profile::{MemorySpace, Op, Options, Rule, Severity};
use gpumem::wgpu::{AddressMode, Features, FilterMode, TextureFormat};

use crate::support::{arrays, assert_says, findings, gpu, kernel, profile, profile_zeros};

const EVERYTHING: &str = "
override SIZE: u32 = 64;
struct Inner { m: mat3x3f, v: array<vec2f, 2> }
struct Item { inner: Inner, tag: u32 }
struct Table { count: u32, items: array<Item> }
struct Ids { @builtin(local_invocation_index) lane: u32, @builtin(workgroup_id) group: vec3u }
@group(0) @binding(0) var<storage, read_write> table: Table;
@group(1) @binding(0) var<uniform> scale: mat2x2f;
@group(2) @binding(3) var<storage, read_write> out: array<array<f32, 2>>;
@group(3) @binding(0) var<storage, read_write> locks: array<atomic<i32>>;
var<workgroup> tile: array<f32, SIZE>;
var<private> stack: array<f32, 8>;
fn bump(p: ptr<function, array<f32, 4>>, i: u32) { (*p)[i] += 1.0; }
fn set_one(p: ptr<private, f32>) { *p = 2.0; }
fn tag(i: u32) -> u32 { return table.items[i].tag; }
@compute @workgroup_size(1) fn other() { table.count = 1u; }
@compute @workgroup_size(SIZE)
fn main(ids: Ids) {
    let i = ids.group.x * SIZE + ids.lane;
    let item = &table.items[i];
    var own: array<f32, 4>;
    var k = 0u;
    loop {
        if k == 1u { continue; }
        bump(&own, k);
        continuing { k++; tile[ids.lane] += own[k]; break if k == 3u; }
    }
    set_one(&stack[k]);
    switch ids.lane % 3u {
        case 0u: { (*item).inner.m[1] = vec3(1.0); }
        case 1u, 5u: { item.inner.v[ids.lane % 2u].x = scale[1].y; }
        default: { if tag(i) == 0u || tag(i + 1u) == 0u { return; } }
    }
    let copy =
        *item;
    _ = atomicCompareExchangeWeak(&locks[i], 0, 1).exchanged;
    out[i] = array(copy.inner.m[1].z + tile[ids.lane] + stack[3], f32(tag(i)));
}";

#[test]
fn structs_matrices_pointers_calls_and_control_flow_are_all_counted() {
    let gpu = gpu();
    let mut table = gpu.alloc::<u32>((16 + 80 * 64) / 4).unwrap();
    let launch =
        gpu.kernel(EVERYTHING).unwrap().launch().entry("main").set("SIZE", 32).bind("table", &mut table).groups(2);
    let found = profile(&gpu, launch, "sm_90", &["scale", "out", "locks"], 512);
    assert!(
        found.passed()
            && found.findings.iter().all(|finding| [
                Rule::Uncoalesced,
                Rule::Divergence,
                Rule::Uninitialized,
                Rule::Unwritten
            ]
            .contains(&finding.rule)),
        "{:?}",
        found.findings
    );
    let requests = |line, op| {
        found
            .sites
            .iter()
            .filter(|site| site.position.line == line && site.op == op)
            .map(|site| site.counts.requests)
            .sum::<u64>()
    };
    // `tag` runs by two call paths in each of two warps; `Item` has five pieces; `tile` is stored in three iterations.
    assert_eq!([requests(15, Op::Load), requests(36, Op::Atomic), requests(26, Op::Store)], [4, 2, 6]);
    assert_eq!(
        requests(34, Op::Load) + requests(35, Op::Load) + requests(37, Op::Load) + requests(20, Op::Load),
        2 * 5 + 2
    );
    assert_eq!((found.counts("scale", Op::Load).addresses, found.counts("out", Op::Store).active_lanes), (2, 44));
}

#[test]
fn textures_have_footprints_bounds_and_races() {
    let gpu = gpu();
    let declarations = "@group(0) @binding(0) var a: texture_2d<f32>; @group(0) @binding(1) var b: texture_2d<f32>; @group(0) @binding(2) var s: sampler;
        @group(0) @binding(3) var out: texture_storage_2d<r32float, read_write>;
        fn fetch(t: texture_2d<f32>, at: vec2u) -> vec4f { return textureLoad(t, at, 0); }";
    let run = |body: &str| {
        let image = |side| gpu.texture::<u32>(TextureFormat::Rgba8Unorm, &[side, side]).unwrap();
        let a = image(8);
        let b = image(4);
        let mut out = gpu.texture::<f32>(TextureFormat::R32Float, &[8, 8]).unwrap();
        let sampler = gpu.sampler(FilterMode::Linear, AddressMode::Repeat).unwrap();
        let kernel =
            gpu.kernel(&kernel(declarations, 64, &format!("let at = vec2(lane % 8u, lane / 8u); {body}"))).unwrap();
        let launch = kernel.launch().bind("a", &a).bind("b", &b).bind("s", &sampler).bind("out", &mut out).groups(1);
        (profile(&gpu, launch, "sm_90", &[], 0), out.to_vec().unwrap())
    };
    let (found, out) = run(
        "textureStore(out, at, textureLoad(out, at) + 1.0 + fetch(a, at) + fetch(b, at / 2u) + textureSampleLevel(a, s, vec2(0.5), 0.0));",
    );
    assert_eq!((findings(&found).len(), out), (0, vec![1.0; 64]));
    assert_eq!([found.counts("a", Op::Load).addresses, found.counts("b", Op::Load).addresses], [64 + 2, 16]);
    assert!(found.sites.iter().all(|site| site.space == MemorySpace::Texture));
    assert_says(&run("textureStore(out, at, fetch(b, at.yx));").0.findings[0].message, &["index 4 of the x of `b`"]);
    let exchange = |barrier| {
        findings(&run(&format!("textureStore(out, at, vec4(f32(lane)));{barrier}\n_ = textureLoad(out, at.yx);")).0)
    };
    assert_eq!(["storageBarrier();", "textureBarrier();"].map(exchange), [vec!["race error 4"], vec![]]);
}

#[test]
fn optional_features_are_traced_where_the_adapter_has_them() {
    let gpu = gpu();
    let has = |features: Features| {
        let lacking = features - gpu.device().features();
        if !lacking.is_empty() {
            crate::support::skip(&format!("the part that needs {lacking}"));
        }
        lacking.is_empty()
    };
    for (feature, enable, element, bytes) in [
        (Features::SHADER_F16, "enable f16;", "f16", 2),
        (Features::SHADER_INT64, "", "u64", 8),
        (Features::empty(), "", "i32", 4),
    ] {
        if has(feature) {
            let wgsl =
                kernel(&format!("{enable}{}", arrays(&[("a", element)])), 64, &format!("a[id.x] = {element}(lane);"));
            let found = profile_zeros(&gpu, &wgsl, "sm_90", 2, 128 * bytes as usize);
            assert_eq!((found.findings.len(), found.counts("a", Op::Store).sectors), (0, 4 * bytes), "{element}");
        }
    }
    if has(Features::IMMEDIATES) {
        let wgsl = kernel(&(arrays(&[("a", "u32")]) + "var<immediate> n: u32;"), 64, "if id.x < n { a[id.x] = 1u; }");
        let found =
            profile(&gpu, gpu.kernel(&wgsl).unwrap().launch().value("n", 40_u32).groups(1), "sm_90", &["a"], 256);
        assert_eq!((found.counts("n", Op::Load).requests, found.counts("a", Op::Store).active_lanes), (2, 40));
    }
    if has(Features::SUBGROUP | Features::SUBGROUP_BARRIER) {
        let swap = |barrier: &str| {
            let body = format!("tile[lane] = subgroupAdd(lane); {barrier}\na[lane] = tile[lane ^ 1u];");
            let mut a = gpu.alloc::<u32>(64).unwrap();
            let kernel = gpu
                .kernel(&kernel(&(arrays(&[("a", "u32")]) + "var<workgroup> tile: array<u32, 64>;"), 64, &body))
                .unwrap();
            kernel
                .launch()
                .bind("a", &mut a)
                .groups(1)
                .profile_with(&Options { arch: "sm_90".parse().ok(), ..Options::default() })
                .unwrap()
        };
        let ordered = swap("subgroupBarrier();");
        let racing = swap("");
        let lanes = ordered.kernels[0].lanes;
        assert!(
            ordered.passed()
                && racing.findings[0].severity == Severity::Error
                && ordered.counts("a", Op::Store).requests == u64::from(64 / lanes)
        );
        assert_eq!(lanes, 32);
    }
}

#[test]
fn look_back_between_workgroups_ends_when_sampled() {
    let body = "if lane == 0u { var before = 1u; if group.x > 0u { loop { before = atomicLoad(&sums[group.x - 1u]); if before > 0u { break; } } }
        atomicStore(&sums[group.x], before + 1u); }";
    let gpu = gpu();
    let wgsl = kernel(&arrays(&[("sums", "atomic<u32>")]), 64, body);
    let mut sums = gpu.alloc::<u32>(6).unwrap();
    let launch = gpu.kernel(&wgsl).unwrap().launch().bind("sums", &mut sums).groups(6);
    let found = launch.profile_with(&Options { patience: std::time::Duration::ZERO, ..Options::default() }).unwrap();
    assert!(found.passed() && found.workgroups_traced < 6);
    assert_eq!(sums.to_vec().unwrap(), [2, 3, 4, 5, 6, 7]);
}
