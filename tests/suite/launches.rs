use gpumem::shader::Source;
use gpumem::{Clock, Error, Gpu, Options, wgpu};

use crate::support::{COUNT, SAXPY, assert_says, gpu, message};

#[test]
fn values_that_change_between_queued_launches_each_take_effect() {
    let gpu = gpu();
    let saxpy = gpu.kernel(SAXPY).unwrap();
    let x = gpu.upload(&[1.0_f32; 70]).unwrap();
    let mut y = gpu.alloc::<f32>(70).unwrap();
    for a in [1.0_f32, 10.0, 10.0, 100.0] {
        saxpy.launch().value("a", a).bind("x", &x).bind("y", &mut y).threads(70).run().unwrap();
    }
    assert_eq!(y.to_vec().unwrap(), [121.0; 70]);
}

#[test]
fn slices_bind_at_any_element() {
    let gpu = gpu();
    let x = gpu.upload(&[1.0_f32, 2.0, 3.0, 4.0]).unwrap();
    let mut y = gpu.upload(&[9.0_f32; 5]).unwrap();
    let launch = gpu.kernel(SAXPY).unwrap().launch().value("a", 1.0_f32).threads(2);
    launch.bind("x", x.slice(1..3).unwrap()).bind("y", y.slice_mut(2..4).unwrap()).run().unwrap();
    assert_eq!(y.to_vec().unwrap(), [9.0, 9.0, 11.0, 12.0, 9.0]);
}

#[test]
fn grids_past_the_limit_see_the_builtins_of_the_whole_grid() {
    let gpu = gpu();
    let source = "struct Ids { @builtin(workgroup_id) group: vec3u, @builtin(local_invocation_id) local: vec3u }
        @group(0) @binding(0) var<storage, read_write> seen: array<atomic<u32>>;
        @compute @workgroup_size(2, 1, 1)
        fn main(ids: Ids, @builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) n: vec3u) {
            if any(id != ids.group * vec3(2u, 1u, 1u) + ids.local) { return; }
            atomicAdd(&seen[(ids.group.z * n.y + ids.group.y) * n.x + ids.group.x], 1u);
        }";
    let kernel = gpu.kernel(source).unwrap();
    for groups in [[140_000_usize, 1, 1], [70_000, 2, 2], [2, 70_000, 2], [2, 2, 70_000]] {
        let mut seen = gpu.alloc::<u32>(groups.iter().product()).unwrap();
        kernel.launch().bind("seen", &mut seen).groups(groups).run().unwrap();
        assert!(seen.to_vec().unwrap().iter().all(|count| *count == 2), "{groups:?}");
    }
}

#[test]
fn overrides_set_workgroup_and_array_sizes() {
    let gpu = gpu();
    let source = "@id(7) override N: u32; override SCALE = 1.0; var<workgroup> tile: array<f32, N>;
        @group(2) @binding(5) var<storage, read_write> out: f32;
        @compute @workgroup_size(N) fn sum(@builtin(local_invocation_index) i: u32) {
            tile[i] = SCALE; workgroupBarrier(); if i == 0u { for (var j = 0u; j < N; j++) { out += tile[j]; } } }
        @compute @workgroup_size(1) fn other() {}";
    let kernel = gpu.kernel(source).unwrap();
    let mut out = gpu.alloc::<f32>(1).unwrap();
    let sum = || kernel.launch().entry("sum").groups(1);
    sum().set("N", 48).set("SCALE", 0.5).bind("out", &mut out).run().unwrap();
    assert_eq!(out.to_vec().unwrap(), [24.0]);
    assert_says(&message(sum().run()), &["`N` has no default"]);
    assert_says(&message(sum().set("N", 2.5).run()), &["`N` cannot hold 2.5"]);
    assert_says(&message(sum().set("M", 1).run()), &["no override `M`", "`N`, `SCALE`"]);
    assert_says(&message(kernel.launch().groups(1).run()), &["`sum`, `other`"]);

    let huge = gpu.kernel(&source.replace("array<f32, N>", "array<f32, N * 1024>")).unwrap();
    let too_much = huge.launch().entry("sum").set("N", 256).groups(1).run();
    assert!(matches!(too_much, Err(Error::TooLarge { bytes: 1_048_576, .. })), "{too_much:?}");
    assert_says(&message(sum().set("N", 2048).run()), &["workgroups of [2048, 1, 1]"]);
}

#[test]
fn immediates_take_values() {
    let gpu = gpu();
    let source = "var<immediate> p: vec2u; @group(0) @binding(0) var<storage, read_write> out: u32;
        @compute @workgroup_size(1) fn main() { out = p.x * p.y; }";
    if !gpu.device().features().contains(wgpu::Features::IMMEDIATES) {
        return assert!(matches!(gpu.kernel(source), Err(Error::Shader(_))));
    }
    let mut out = gpu.alloc::<u32>(1).unwrap();
    gpu.kernel(source).unwrap().launch().value("p", [6_u32, 7]).bind("out", &mut out).groups(1).run().unwrap();
    assert_eq!(out.to_vec().unwrap(), [42]);
}

#[test]
fn indirect_launches_run_and_oversized_ones_are_reported() {
    let gpu = gpu();
    let count = gpu.kernel(COUNT).unwrap();
    let mut out = gpu.alloc::<u32>(24).unwrap();
    let counts = gpu.upload(&[2, 1, 1, gpu.limits().max_compute_workgroups_per_dimension + 1, 1, 1]).unwrap();
    let launch = |first| count.launch().value("turns", 3_u32).indirect(counts.slice(first..).unwrap());
    launch(3).bind("out", &mut out).run().unwrap();
    assert!(matches!(out.to_vec(), Err(Error::IndirectTooLarge { .. })));
    launch(0).bind("out", &mut out).run().unwrap();
    assert_eq!(out.to_vec().unwrap(), [[3; 8], [3; 8], [0; 8]].concat());
}

#[test]
fn a_long_loop_is_right_or_an_error_and_never_silently_short() {
    // Each lane loops in turn, so no one invocation comes near the cap that the eight share.
    let in_turn = COUNT.replace(
        "for (var i = 0u; i < turns; i++) { x += 1u + (x >> 31u); }",
        "for (var lane = 0u; lane < 8u; lane++) { if lane == id.x { for (var i = 0u; i < turns; i++) { x += 1u + (x >> 31u); } } }",
    );
    let with_return = COUNT.replace(
        "for (var i = 0u; i < turns; i++) {",
        "out[id.x] = 0u; loop { if x == turns { out[id.x] = x; return; }",
    );
    let gpu = gpu();
    let is_capped = gpu.is_software() && gpu.info().driver.contains("Mesa 22.");
    for (source, fine, long) in
        [(COUNT, 65_000_u32, 70_000_u32), (&in_turn, 8000, 9000), (&with_return, 65_000, 70_000)]
    {
        let kernel = gpu.kernel(source).unwrap();
        let mut out = gpu.mapped::<u32>(8).unwrap();
        for turns in [fine, long, fine] {
            kernel.launch().value("turns", turns).bind("out", &mut out).groups(1).run().unwrap();
            match out.host() {
                Err(Error::LoopCut { kernel }) => assert!(is_capped && turns == long && kernel == "count"),
                found => assert_eq!(found.unwrap(), [turns; 8]),
            }
        }
    }
}

#[test]
fn lanes_that_only_pad_a_vector_do_not_spin() {
    let gpu = gpu();
    let next = gpu.upload(&[1_u32, 2, 3, 99]).unwrap();
    for (size, invocations) in [("1", 1), ("12", 12), ("4, 4", 16), ("1, 8", 8), ("16", 16)] {
        let walk = format!(
            "@group(0) @binding(0) var<storage> next: array<u32>;
             @group(0) @binding(1) var<storage, read_write> total: array<u32>;
             @compute @workgroup_size({size}) fn walk(@builtin(local_invocation_index) lane: u32) {{
                 for (var at = 0u; at < arrayLength(&next); at = next[at]) {{ total[lane] += at; }}
                 storageBarrier();
                 for (var at = 0u; at < arrayLength(&next); at = next[at]) {{ total[lane] += 10u; }}
             }}"
        );
        let mut total = gpu.alloc::<u32>(invocations).unwrap();
        let launch = gpu.kernel(&walk).unwrap().launch().bind("next", &next).bind("total", &mut total).groups(1);
        launch.run().unwrap();
        assert!(launch.profile().unwrap().passed());
        drop(launch);
        assert_eq!(total.to_vec().unwrap(), vec![2 * 46; invocations], "{size}");
    }
}

#[test]
fn layouts_that_do_not_fit_name_both_types() {
    let gpu = gpu();
    let kernel = |ty: &str| {
        let source = format!(
            "struct P {{ position: vec3f, mass: f32, id: u32 }} struct List {{ n: u32, items: array<vec4f> }}
             @group(0) @binding(0) var<storage> a: {ty}; @compute @workgroup_size(1) fn main() {{ _ = &a; }}"
        );
        gpu.kernel(&source).unwrap().launch().groups(1)
    };
    let floats = gpu.alloc::<f32>(48).unwrap();
    assert_says(
        &message(kernel("array<vec3f>").bind("a", &gpu.alloc::<[f32; 3]>(4).unwrap()).run()),
        &["[f32; 3]", "12 bytes", "vec3<f32>", "16 bytes"],
    );
    assert_says(
        &message(kernel("array<P>").bind("a", &gpu.alloc::<[u32; 5]>(8).unwrap()).run()),
        &["[u32; 5]", "20 bytes", "`P`", "32 bytes"],
    );
    assert_says(&message(kernel("array<f32>").bind("a", &gpu.alloc::<f64>(4).unwrap()).run()), &["f64", "array<f32>"]);
    assert_says(&message(kernel("f32").value("a", 3).run()), &["i32", "f32"]);
    assert_says(&message(kernel("array<vec3f>").bind("a", &floats).run()), &["`f32`", "vec3<f32>"]);
    assert_says(&message(kernel("array<f32, 49>").bind("a", &floats).run()), &["196 bytes", "192 bytes"]);
    assert_says(&message(kernel("List").bind("a", floats.slice(..10).unwrap()).run()), &["header of 16 bytes"]);
    for ty in ["array<vec4f>", "array<mat4x4f>", "array<f32, 40>", "List"] {
        kernel(ty).bind("a", &floats).run().unwrap();
    }
    kernel("array<vec3f>").bind("a", floats.slice(..).unwrap().cast::<[f32; 4]>().unwrap()).run().unwrap();
}

#[test]
fn binding_mistakes_are_typed_errors_that_harm_nothing() {
    let (gpu, other) = (gpu(), gpu());
    let saxpy = gpu.kernel(SAXPY).unwrap();
    let x = gpu.upload(&[1.0_f32]).unwrap();
    let mut y = gpu.upload(&[2.0_f32]).unwrap();
    let start = || saxpy.launch().value("a", 1.0_f32).bind("x", &x).threads(1);
    assert!(matches!(start().run(), Err(Error::Unbound { name }) if name == "y"));
    assert_says(&message(start().bind("Y", &mut y).run()), &["no variable `Y`", "`a`, `x`, `y`"]);
    assert_says(&message(start().bind("y", &y).run()), &["&mut"]);
    assert_says(&message(start().bind("y", &mut gpu.constant(&[0.0_f32]).unwrap()).run()), &["read-only"]);
    assert_says(&message(start().bind("y", &mut other.alloc::<f32>(1).unwrap()).run()), &["another GPU"]);
    assert_says(&message(start().bind("y", y.slice_mut(..0).unwrap()).run()), &["0 bytes"]);
    start().bind("y", &mut y).threads(0).run().unwrap();
    start().bind("y", &mut y).run().unwrap();
    assert_eq!(y.to_vec().unwrap(), [3.0]);
}

#[test]
fn shader_errors_show_their_line() {
    let gpu = gpu();
    let parse =
        message(gpu.kernel(Source::new("k.wgsl", "@compute @workgroup_size(1)\nfn main() {\n\tlet é = missing;\n}")));
    assert_eq!(
        parse,
        "no definition in scope for identifier: `missing`\n  --> k.wgsl:3:10\n  |\n3 |     let é = missing;\n  |             ^^^^^^^ unknown identifier"
    );
    let invalid = "@group(0) @binding(0) var<storage> a: u32;\n@compute @workgroup_size(1) fn main() {\n  a = 1u;\n}";
    assert_says(&message(gpu.kernel(invalid)), &["kernel.wgsl:3", "a = 1u;"]);
}

#[test]
fn timing_runs_the_kernel_that_many_times_on_either_clock() {
    for timestamps in [true, false] {
        let gpu = Gpu::open_with(&Options { timestamps, ..Options::default() }).unwrap();
        let x = gpu.upload(&[1.0_f32; 64]).unwrap();
        let mut y = gpu.alloc::<f32>(64).unwrap();
        let launch =
            gpu.kernel(SAXPY).unwrap().launch().value("a", 1.0_f32).bind("x", &x).bind("y", &mut y).threads(64);
        assert!(!launch.time(37).unwrap().is_zero() && launch.time(0).unwrap().is_zero());
        assert!(timestamps || launch.time_batch(0).unwrap().clock == Clock::Wall);
        assert_eq!(y.to_vec().unwrap(), [37.0; 64]);
    }
}

#[test]
fn the_size_of_the_grid_is_right_wherever_its_struct_goes() {
    let gpu = gpu();
    let declarations = "@group(0) @binding(0) var<storage, read_write> out: array<u32>;
        struct Place { @builtin(num_workgroups) groups: vec3u, @builtin(workgroup_id) group: vec3u }
        fn width(place: Place) -> u32 { return place.groups.x; }";
    let bodies = [
        "out[place.group.x] = width(place);",
        "let same = place; out[same.group.x] = same.groups.x;",
        "var copy = place; out[copy.group.x] = copy.groups.x;",
        "for (var i = 0u; i <= place.group.x; i++) { out[place.group.x] = width(place); }",
    ];
    // The larger grid is cut into slices.
    for (body, groups) in bodies.into_iter().flat_map(|body| [(body, 4), (bodies[0], 70_000)]) {
        let kernel =
            gpu.kernel(&format!("{declarations} @compute @workgroup_size(1) fn main(place: Place) {{ {body} }}"));
        let mut out = gpu.alloc::<u32>(groups as usize).unwrap();
        kernel.unwrap().launch().bind("out", &mut out).groups(groups).run().unwrap();
        assert!(out.to_vec().unwrap().iter().all(|width| *width == groups), "{body}");
    }
}

#[test]
fn a_timed_launch_of_nothing_keeps_the_gpus_clock() {
    let gpu = gpu();
    let count = gpu.kernel(COUNT).unwrap();
    let mut out = gpu.alloc::<u32>(8).unwrap();
    let clock = gpu.clock();
    for (groups, launches) in [(1, 0), (0, 1)].repeat(4) {
        count.launch().value("turns", 9_u32).bind("out", &mut out).groups(groups).time_batch(launches).unwrap();
    }
    assert_eq!((gpu.clock(), out.to_vec().unwrap()), (clock, vec![0; 8]));
}
