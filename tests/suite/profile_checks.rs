//! Races, bounds and barriers: guilty kernels, and innocent ones that must stay silent.

use std::time::Duration;

use gpumem::profile::{Options, Profile, Rule, Severity};

use crate::support::{COUNT, SAXPY, arrays, assert_says, findings, gpu, kernel, profile_zeros};

const TYPES: &str =
    "var<workgroup> tile: array<u32, 64>; var<workgroup> flag: u32; var<workgroup> vectors: array<vec4u, 16>;
    struct Pair { x: u32, y: u32 } var<workgroup> pairs: array<Pair, 32>; var<workgroup> count: atomic<u32>;
    var<workgroup> grid: array<array<u32, 8>, 8>; const TABLE = array(1u, 2u, 3u);";

/// Workgroups of 64 on `a` and `b`, which have a word an invocation, and the atomics `sums`.
fn check(groups: u32, body: &str) -> Profile {
    let declarations = arrays(&[("a", "u32"), ("b", "u32"), ("sums", "atomic<u32>")]) + TYPES;
    let mut profile = profile_zeros(&gpu(), &kernel(&declarations, 64, body), "sm_90", groups, 256 * groups as usize);
    profile.findings.retain(|finding| finding.severity != Severity::Advice && finding.rule != Rule::Unwritten);
    profile
}

#[track_caller]
fn expect(groups: u32, cases: &[(&str, &[&str])]) {
    for (body, expected) in cases {
        assert_eq!(findings(&check(groups, body)), *expected, "{body}");
    }
}

#[test]
fn each_barrier_orders_only_its_own_memory() {
    let shared = |barrier: &str| format!("tile[lane] = lane;\n{barrier}\na[id.x] = tile[63u - lane];");
    let stored = |barrier: &str| format!("a[id.x] = lane;\n{barrier}\nb[id.x] = a[id.x ^ 63u];");
    expect(
        2,
        &[
            (&shared(""), &["race error 5"]),
            (&shared("storageBarrier(); textureBarrier();"), &["race error 5"]),
            (&shared("workgroupBarrier();"), &[]),
            (&shared("let f = workgroupUniformLoad(&flag);"), &[]),
            (&stored("workgroupBarrier(); let f = workgroupUniformLoad(&flag);"), &["race error 5"]),
            (&stored("storageBarrier();"), &[]),
            // The barrier that the next iteration needs is missing.
            (
                "for (var i = 0u; i < 2u; i++) { tile[lane] = i;\nworkgroupBarrier();\na[id.x] += tile[lane ^ 1u]; }",
                &["race error 5"],
            ),
        ],
    );
    let race = check(1, "tile[lane] = lane;\nif lane == 7u { a[0] = tile[40]; }").findings.remove(0);
    assert_says(
        &race.message,
        &[
            "`tile[40]`",
            "written by invocation 40 of workgroup 0 at kernel.wgsl:3",
            "read by invocation 7",
            "kernel.wgsl:4",
        ],
    );
}

#[test]
fn nothing_orders_two_workgroups() {
    expect(
        3,
        &[
            ("a[id.x] = lane;\nstorageBarrier();\nb[id.x] = a[(id.x + 64u) % 192u];", &["race error 5"]),
            ("if lane == 0u { a[0] += 1u; }", &["race error 3"]),
            ("if id.x == 191u { a[5] = 1u; }\nif id.x == 0u { b[0] = a[5]; }", &["race error 4"]),
            // An atomic flag is relaxed, so it publishes nothing.
            (
                "if id.x == 0u { a[0] = 1u; atomicStore(&sums[0], 1u); }\nif id.x == 64u { b[0] = atomicLoad(&sums[0]) + a[0]; }",
                &["race error 4"],
            ),
            ("atomicAdd(&sums[0], lane); atomicMax(&count, lane); b[id.x] = atomicLoad(&sums[0]) + a[0];", &[]),
            ("if lane == 0u { a[0] = 7u; }", &["race note 3"]),
            ("if lane == 0u { a[0] = group.x / 2u; }", &["race error 3", "race note 3"]),
        ],
    );
    let race = check(3, "if lane == 9u && group.x != 1u { a[3] = id.x; }").findings.remove(0);
    assert_says(&race.message, &["`a[3]`", "invocation 9 of workgroup 0", "invocation 9 of workgroup 2"]);
}

#[test]
fn accesses_are_exact_to_the_member_but_not_to_the_component() {
    expect(
        1,
        &[
            ("if lane < 32u { pairs[lane].x = lane; } else { pairs[lane - 32u].y = lane; }\na[lane] = 1u;", &[]),
            ("if lane < 32u { pairs[lane].x = lane; } else {\na[lane] = pairs[lane - 32u].x; }", &["race error 4"]),
            (
                "if lane < 32u { pairs[lane] = Pair(lane, 1u); } else {\na[lane] = pairs[lane - 32u].y; }",
                &["race error 4"],
            ),
            ("vectors[lane / 4u][lane % 4u] = 1u;\na[lane] = 1u;", &["race error 3"]),
            ("if lane < 16u { vectors[lane].x = 1u; vectors[lane].y = 2u; }\na[lane] = 1u;", &[]),
            ("flag = 1u;\na[lane] = 1u;", &["race note 3"]),
            // The reader is also the first of the writers.
            ("flag = 1u;\nif lane == 0u { a[0] = flag; }", &["race error 4", "race note 3"]),
        ],
    );
}

#[test]
fn writes_to_one_word_are_an_error_where_they_differ_and_a_note_where_they_agree() {
    let mut found = findings(&check(1, "flag = lane / 63u;\na[lane] = 1u;"));
    // FXC finds this race itself, and refuses the kernel.
    found.retain(|finding| !finding.starts_with("incomplete"));
    assert_eq!(found, ["race error 3", "race note 3"]);
}

#[test]
fn every_space_is_checked_for_bounds() {
    for (body, phrase) in [
        ("a[id.x + 1u] = 1u;", "invocation 63 of workgroup 0 writes index 64 of `a`, whose length is 64"),
        ("b[id.x] = a[64];", "reads index 64 of `a`"),
        ("a[id.x] = tile[i32(lane) - 1];", "reads index -1 "),
        ("a[id.x] = grid[0][lane % 9u];", "index 8 of `grid[…]`, whose length is 8"),
        ("a[id.x] = tile[lane * 1000000u];", "index 1000000 of `tile`"),
        ("var own: array<u32, 4>; own[lane % 5u] = 1u; a[id.x] = own[0];", "index 4 of `own`"),
        ("a[id.x] = TABLE[lane % 4u];", "index 3 of"),
        ("let v = vec2(lane); a[id.x] = v[lane % 3u];", "index 2 of `v`"),
        ("atomicAdd(&sums[lane * 2u], 1u);", "updates index 64"),
    ] {
        let profile = check(1, body);
        assert_eq!(findings(&profile), ["out-of-bounds error 3"], "{body}");
        assert_says(&profile.findings[0].message, &[phrase]);
    }
    expect(1, &[("if lane > 0u && a[lane - 1u] == 0u { b[lane] = 1u; }", &[])]);
}

#[test]
fn a_load_that_select_discards_is_only_a_note() {
    expect(
        1,
        &[
            ("b[lane] = select(0u, a[lane - 1u], lane > 0u);", &["out-of-bounds note 3"]),
            ("b[lane] = select(a[lane - 1u] * 2u, 0u, lane == 0u);", &["out-of-bounds note 3"]),
            ("b[lane] = select(0u, select(1u, a[lane - 1u], lane < 9u), lane > 0u);", &["out-of-bounds note 3"]),
            (
                "let v = tile[lane - 1u];\nworkgroupBarrier();\ntile[lane] += select(0u, v, lane > 0u); a[lane] = 1u;",
                &["out-of-bounds note 3"],
            ),
            ("if lane == 0u { flag = 1u; }\nb[lane] = select(0u, flag, lane == 0u);", &["race note 4"]),
            ("b[lane] = select(0u, a[lane - 2u], lane > 0u);", &["out-of-bounds error 3", "out-of-bounds note 3"]),
            ("let v = a[lane - 1u]; b[lane] = select(0u, v, lane > 0u) + v;", &["out-of-bounds error 3"]),
        ],
    );
}

#[test]
fn a_barrier_must_be_reached_by_all_in_the_same_iteration() {
    expect(
        1,
        &[
            ("a[lane] = 1u; if lane >= 40u { return; }\nworkgroupBarrier();", &["barrier-divergence error 4"]),
            (
                "a[lane] = 1u; for (var i = 0u; i < 2u; i++) {\nif i == lane / 32u { workgroupBarrier(); } }",
                &["barrier-divergence error 4"],
            ),
            (
                "for (var i = 0u; i < 2u; i++) { for (var k = 0u; k < lane; k++) { a[lane] += 1u; }\nworkgroupBarrier(); }",
                &[],
            ),
        ],
    );
    assert_says(
        &check(1, "a[lane] = 1u; if lane < 40u { workgroupBarrier(); }").findings[0].message,
        &["only 40 of the 64", "invocation 40 does not"],
    );
}

#[test]
fn an_empty_or_sampled_check_is_incomplete_and_buffers_hold_one_run() {
    expect(1, &[("if id.x >= 0u * lane { return; }\na[id.x] = 1u;", &["incomplete error 2", "not-run note 4"])]);
    let gpu = gpu();
    let x = gpu.upload(&vec![1.0_f32; 1 << 20]).unwrap();
    let mut y = gpu.alloc::<f32>(1 << 20).unwrap();
    // The last workgroup runs past the end of `x`.
    let launch = gpu
        .kernel(SAXPY)
        .unwrap()
        .launch()
        .value("a", 2.0_f32)
        .bind("x", x.slice(..(1 << 20) - 1).unwrap())
        .bind("y", &mut y)
        .threads(1 << 20);
    let profile = launch.profile_with(&Options { patience: Duration::from_millis(5), ..Options::default() }).unwrap();
    assert!((2..2000).contains(&profile.workgroups_traced) && profile.workgroups_launched == 4096);
    let kinds: Vec<_> = profile.findings.iter().map(|finding| (finding.rule, finding.severity)).collect();
    assert_eq!(kinds, [(Rule::OutOfBounds, Severity::Error), (Rule::Incomplete, Severity::Note)]);
    assert!(y.to_vec().unwrap()[..(1 << 20) - 1].iter().all(|y| *y == 2.0));
}

#[test]
fn long_workgroups_and_indirect_grids_are_checked_whole() {
    let late = check(40, "for (var i = 0u; i < select(1u, 900u, group.x == 37u); i++) { a[id.x] += 1u; }");
    assert_eq!((late.counts("a", gpumem::profile::Op::Store).requests, late.findings.len()), (2 * (39 + 900), 0));
    let huge = check(2, "for (var i = 0u; i < select(1u, 30000u, group.x == 1u); i++) { a[id.x] += 1u; }");
    assert_eq!((findings(&huge), huge.workgroups_traced), (vec![], 2));

    let gpu = gpu();
    let counts = gpu.upload(&[3_u32, 1, 1]).unwrap();
    let mut out = gpu.alloc::<u32>(24).unwrap();
    let indirect = gpu
        .kernel(COUNT)
        .unwrap()
        .launch()
        .value("turns", 5_u32)
        .bind("out", &mut out)
        .indirect(counts.slice(..).unwrap())
        .profile()
        .unwrap();
    assert_eq!((indirect.workgroups_traced, out.to_vec().unwrap()), (3, vec![5; 24]));
}

fn profile_text(declarations: &str, body: &str, flags: &str) -> String {
    let wgsl = kernel(&(declarations.to_owned() + &arrays(&[("a", "f32")])), 64, body);
    crate::support::Folder::new().with("k.wgsl", wgsl).run(&format!("profile k.wgsl --fill rand {flags}")).out
}

#[test]
fn a_loop_that_never_ends_at_another_width_is_found() {
    let body = "let step = subgroupAdd(1u) / 32u;\nfor (var i = 0u; i < 4u; i += step) {}\na[id.x] = 1.0;";
    assert_says(
        &profile_text("", body, "--groups 1"),
        &["advice[subgroup-size]", "never ends with subgroups of 8, 16 lanes"],
    );
}

#[test]
fn rules_that_need_a_model_are_named_where_there_is_none() {
    assert_says(&profile_text("", "a[id.x] = 1.0;", "--groups 1 --arch intel"), &["note[not-predicted]", "`reuse`"]);
}

#[test]
fn an_array_in_a_loop_too_long_to_unroll_goes_to_local_memory() {
    let summing = |len: u32| {
        let body = format!(
            "var own: array<f32, {len}>;
            for (var i = 0u; i < {len}u; i++) {{ own[i] = a[id.x] * f32(i); }}
            for (var i = 0u; i < {len}u; i++) {{ a[id.x] += own[{len}u - 1u - i]; }}"
        );
        profile_text("", &body, "--groups 1 --gpu a40").contains("advice[local-array]")
    };
    assert_eq!([8, 2000].map(summing), [false, true]);
}

#[test]
fn a_prediction_does_not_depend_on_the_other_gpus() {
    let seconds = |gpus: &str, place: usize| {
        let text = profile_text("", "a[id.x] = sin(a[id.x]);", &format!("--groups 4096 --gpu {gpus} --json -"));
        serde_json::from_str::<serde_json::Value>(&text).unwrap()["kernels"][0]["predictions"][place]["seconds"]
            .as_f64()
    };
    assert_eq!(seconds("mi210,rx6900xt", 1).unwrap(), seconds("rx6900xt,mi210", 0).unwrap());
}

#[test]
fn a_stray_index_is_blamed_on_a_length_only_if_that_was_made_up() {
    let says_so = |index: &str, flags: &str| {
        let text = profile_text("", &format!("a[{index}] = 1.0;"), &format!("--groups 1 {flags}"));
        assert!(text.contains("error[out-of-bounds]") && !text.contains("generated"), "{text}");
        Vec::from_iter(text.split_whitespace()).join(" ").contains("made up")
    };
    let cases = [("id.x + 1u", ""), ("id.x + 1u", "--bind a=iota:64"), ("id.x - 1u", "")];
    assert_eq!(cases.map(|(index, flags)| says_so(index, flags)), [true, false, false]);
}

#[test]
fn a_racing_update_is_told_to_become_atomic() {
    assert_says(&profile_text("", "a[id.x % 16u] += f32(id.x);", "--groups 4"), &["error[race]", "atomicAdd"]);
}
