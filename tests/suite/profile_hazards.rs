//! The rules beyond races and bounds: a guilty kernel for each, and the sound idioms that resemble it.

use crate::support::{Folder, Ran, arrays, assert_says, kernel};

const SHARED: &str =
    "var<workgroup> tile: array<f32, 64>; var<workgroup> count: atomic<u32>; var<workgroup> flag: u32;";
/// These are about speed, or about what a test's kernel leaves out.
const IGNORED: &str = "--allow uncoalesced,bank-conflict,low-occupancy,local-array,atomic-contention,not-run";

fn folder(body: &str) -> Folder {
    let variables = arrays(&[("a", "u32"), ("x", "f32"), ("y", "f32"), ("sums", "atomic<u32>")]);
    Folder::new().with("k.wgsl", kernel(&format!("enable f16; {variables}{SHARED}"), 64, body))
}

/// The JSON of four workgroups on `a`, which counts up, random `x`, and zeros in `y` and `sums`.
fn profile(body: &str) -> serde_json::Value {
    let line = format!(
        "profile k.wgsl --groups 4 --bind a=iota:256 --bind x=rand:256 --fill zeros --exact {IGNORED} --json -"
    );
    let ran = folder(body).run(&line);
    serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{body}\n{}", ran.err))
}

#[track_caller]
fn guilty(body: &str, expected: &str, phrases: &[&str]) {
    let profile = profile(body);
    let findings = profile["findings"].as_array().unwrap();
    let describe = |found: &serde_json::Value| {
        format!("{} {} {}", found["rule"], found["severity"], found["line"]).replace('"', "")
    };
    assert_eq!(Vec::from_iter(findings.iter().map(describe)), [expected], "{body}\n{findings:#?}");
    assert_says(findings[0]["message"].as_str().unwrap(), phrases);
}

#[track_caller]
fn innocent(bodies: &[&str]) {
    for body in bodies {
        assert_eq!(profile(body)["findings"], serde_json::json!([]), "{body}");
    }
}

#[test]
fn a_stored_nan_is_traced_to_the_operation_that_made_it() {
    let through_memory = "let mean = x[id.x] / f32(lane);\ntile[lane] = mean * 2.0;\nworkgroupBarrier();\ny[id.x] = tile[63u - lane] + 1.0;";
    guilty(through_memory, "non-finite advice 3", &["inf from", " and 0 in invocation 0", "`y` at k.wgsl:6"]);
    guilty("let e = exp(x[id.x] * 200.0);\ny[id.x] = e / (e + 1.0);", "non-finite advice 3", &["inf"]);
    guilty(
        "var sum = 0.0h;\nfor (var i = 0; i < 9; i++) { sum += 9000.0h; }\ny[id.x] = f32(sum);",
        "non-finite advice 4",
        &["inf"],
    );
    innocent(&[
        "y[id.x] = select(x[id.x] / f32(lane), 0.0, lane == 0u);",
        "y[id.x] = 1.0 / (1.0 + exp(x[id.x] * 200.0));",
        "let mask = bitcast<f32>(0xff800000u | (a[0] & 0u)); y[id.x] = select(x[id.x], mask, lane > 9u) + 1.0;",
        "y[id.x] = x[id.x] + log(f32(lane < 9u));",
    ]);
}

#[test]
fn overflow_matters_on_the_way_to_an_index_and_not_in_a_hash() {
    guilty(
        "let row = a[id.x] * 40000000u;\ny[id.x] = x[row / 20000000u];",
        "overflow advice 3",
        &["a u32", "`x` at k.wgsl:4"],
    );
    innocent(&[
        "y[id.x] = x[a[id.x] * 2654435761u % 256u];",
        "var h = a[id.x] * 747796405u + 2891336453u; h = ((h >> 13u) ^ h) * 277803738u; y[id.x] = x[h >> 24u];",
        "let i = i32(id.x); y[id.x] = x[abs(i * 92837111 + i * 689287499) % 256];",
        "let above = (lane - 1u) * 4u; y[id.x] = x[above + 4u];",
        "a[id.x] *= 40000000u;",
    ]);
}

#[test]
fn atomics_race_with_their_reset_and_not_with_each_other() {
    let compact = |barrier: &str| {
        format!(
            "if lane == 0u {{ atomicStore(&count, 0u); }} {barrier}\na[group.x * 64u + atomicAdd(&count, 1u)] = lane;"
        )
    };
    guilty(&compact(""), "race error 4", &["`count` is written by invocation 0", "updated by"]);
    guilty(
        "if id.x == 0u { atomicStore(&sums[0], 0u); }\nif group.x > 0u { atomicAdd(&sums[0], lane); }",
        "race error 4",
        &["nothing orders two workgroups"],
    );
    guilty(
        "if group.x > 0u { atomicAdd(&sums[0], 1u); }\nif id.x == 0u { y[0] = f32(atomicLoad(&sums[0])); }",
        "order-dependent advice 4",
        &["may not be final"],
    );
    innocent(&[
        &compact("workgroupBarrier();"),
        "if x[id.x] > 0.5 { y[atomicAdd(&sums[0], 1u)] = x[id.x]; }",
        "if a[id.x] > atomicLoad(&sums[0]) { atomicMax(&sums[0], a[id.x]); }",
        "if atomicAdd(&sums[0], 1u) == 255u { atomicStore(&sums[0], 0u); }",
    ]);
}

#[test]
fn a_look_back_needs_a_fallback() {
    let look_back = |place: &str, limit: &str| {
        format!(
            "if lane == 0u {{ let own = {place}; var before = 1u; var tries = 0u;
            while own > 0u {{ before = atomicLoad(&sums[own - 1u]); if before > 0u {{ break; }} {limit} }}
            atomicStore(&sums[own], before + 1u); }}"
        )
    };
    let fallback = "tries++; if tries == 1000u { before = own + 1u; break; }";
    for place in ["group.x", "atomicAdd(&sums[9], 1u)"] {
        guilty(&look_back(place, ""), "forward-progress advice 4", &["workgroup 3 waits"]);
        innocent(&[&look_back(place, fallback)]);
    }
    let grid_barrier = profile("if lane == 0u { atomicAdd(&sums[0], 1u);\nwhile atomicLoad(&sums[0]) < 4u {} }");
    assert_says(
        &grid_barrier["findings"].to_string(),
        &["forward-progress", "has yet to run", "only as far as this loop"],
    );
}

#[test]
fn a_result_must_not_depend_on_the_width_beyond_rounding() {
    let reduce = |width: &str| {
        format!(
            "let width = {width}; let part = subgroupAdd(x[id.x] - 0.5); tile[lane] = part; workgroupBarrier();
            var sum = 0.0; for (var i = 0u; i < 64u; i += width) {{ sum += tile[i]; }} y[id.x] = sum;"
        )
    };
    guilty(&reduce("32u"), "subgroup-size advice 4", &["32 lanes is not that with 8, 16, 64, 128"]);
    innocent(&[&reduce("subgroupAdd(1u)")]);
    assert_eq!(profile(&reduce("32u"))["kernels"][0]["widths_compared"], serde_json::json!([8, 16, 32, 64, 128]));
}

#[test]
fn workgroup_memory_is_written_before_it_is_read() {
    let body =
        |guard: &str| format!("if {guard} {{ tile[lane] = 1.0; }} workgroupBarrier();\ny[id.x] = tile[63u - lane];");
    guilty(&body("lane < 40u"), "uninitialized advice 4", &["invocation 0 of workgroup 0 reads `tile[63]`"]);
    innocent(&[&body("lane < 64u")]);
}

#[test]
fn what_browsers_refuse_and_some_gpus_get_wrong_is_advice() {
    let rounds = |read: &str| {
        format!(
            "if lane == 0u {{ flag = 2u; }} workgroupBarrier(); let n = {read};\nfor (var i = 0u; i < n; i++) {{ workgroupBarrier(); }} y[id.x] = 1.0;"
        )
    };
    guilty(&rounds("flag"), "portability advice 4", &["uniformity"]);
    guilty(
        "if id.x >= arrayLength(&y) { return; }\nworkgroupBarrier(); y[id.x] = 1.0;",
        "portability advice 4",
        &["browsers refuse"],
    );
    guilty("y[id.x] = tanh(f32(lane));", "portability advice 3", &["given 45"]);
    guilty("y[id.x] = pow(x[id.x] - 0.5, 2.0);", "portability advice 3", &["negative base"]);
    innocent(&[
        &rounds("workgroupUniformLoad(&flag)"),
        "if group.x > 9u { return; } for (var i = 0u; i < lane; i++) { if i == 3u { break; } } workgroupBarrier(); y[id.x] = 1.0;",
        "let d = x[id.x] - 0.5; y[id.x] = select(0.0, pow(d, 2.4), d > 0.0);",
    ]);
}

#[test]
fn equal_writes_are_harmless_only_if_they_are_equal_for_any_input() {
    guilty(
        "if lane == 0u { y[0] = f32(a[id.x] / 999u); }",
        "race error 3",
        &["equal only for the generated input of `a`"],
    );
    guilty("if lane == 0u { y[0] = 1.0; }", "race note 3", &["same value"]);
}

#[test]
fn what_was_left_out_is_noted_and_can_be_denied() {
    let folder = folder("if id.x < 200u { y[id.x] = 1.0; }\nif x[id.x] > 2.0 { a[0] = 1u; }");
    let run = |more: &str| folder.run(&format!("profile k.wgsl --groups 4 --bind y=zeros:256 --fill rand {more}"));
    let phrases = [
        "56 elements of the 256 in `y`, the first being `y[200]`",
        "`a` is not checked on line 4",
        "Some accesses never ran",
    ];
    assert_says(&run("").ok().out, &phrases);
    assert_eq!(["--deny unwritten", "--deny not-run"].map(|deny| run(deny).code), [1, 1]);
}

#[test]
fn a_long_workgroup_is_checked_as_far_as_it_got() {
    let gpu = crate::support::gpu();
    let wgsl = kernel(
        &arrays(&[("a", "u32")]),
        64,
        &format!("a[0] = lane;\nfor (var i = 0u; i < 60000u; i++) {{ {} }}", "a[lane + 1u] += i;".repeat(20)),
    );
    let mut a = gpu.alloc::<u32>(65).unwrap();
    let options = gpumem::profile::Options { patience: std::time::Duration::ZERO, ..Default::default() };
    let slow = gpu.kernel(&wgsl).unwrap();
    let profile = slow.launch().bind("a", &mut a).groups(1).profile_with(&options).unwrap();
    // FXC refuses the race, which adds a note about the whole file.
    let by_line = crate::support::findings(&profile).into_iter().filter(|finding| !finding.ends_with(" 0"));
    assert_eq!(Vec::from_iter(by_line), ["race error 3", "incomplete note 4"]);
}

#[test]
fn any_number_of_threads_gives_the_same_profile() {
    let bodies = [
        "tile[lane] = x[a[id.x]]; y[id.x] = tile[a[id.x] % 64u] / f32(a[id.x] % 9u);",
        "a[(id.x * 7u) % 9999u] += 1u; y[id.x] = x[a[id.x]];",
        "y[atomicAdd(&sums[lane], 1u) * 64u + lane] = x[id.x + 1u];",
    ];
    for body in bodies {
        let folder = folder(body);
        let on_threads = |threads: &str| {
            let mut command = folder.command("profile k.wgsl --groups 5000 --fill rand --json -");
            Ran::from(command.env("RAYON_NUM_THREADS", threads).output().unwrap()).out
        };
        let alone = on_threads("1");
        assert!(alone.contains("\"error\"") && on_threads("2") == alone && on_threads("7") == alone, "{body}");
    }
}

#[test]
fn the_adapter_finishes_a_pass_that_is_too_long_to_emulate() {
    let passes = "buffers = { a = 'zeros:1Mi' }\npass = [{ kernel = 'k.wgsl', threads = '1Mi', repeat = 2 }]";
    let folder = folder("a[id.x] += 1u;").with("job.toml", passes);
    let job = gpumem::job::Job::open(folder.path("job.toml")).unwrap();
    let options = gpumem::profile::Options { patience: std::time::Duration::ZERO, ..Default::default() };
    let sampled = job.prepare().unwrap().profile(&crate::support::gpu(), &options).unwrap();
    assert!(sampled.result.passed() && sampled.result.workgroups_traced < 100 && sampled.result.kernels[0].calls == 2);
    assert_says(&crate::support::message(sampled.read::<u32>("a")), &["was not run to its end"]);

    let folder = folder.with("job.toml", format!("{passes}\nsave.a = 'a.bin'"));
    let job = gpumem::job::Job::open(folder.path("job.toml")).unwrap();
    job.prepare().unwrap().profile(&crate::support::gpu(), &options).unwrap();
    assert!(folder.read("a.bin") == bytemuck::cast_slice::<u32, u8>(&vec![2; 1 << 20]));
}
