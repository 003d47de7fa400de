//! Predicted times and traffic, and the advice that rests on them.

use std::time::Duration;

use gpumem::hardware::GpuModel;
use gpumem::job::Job;
use gpumem::model::{CacheState, Prediction, Unit};
use gpumem::profile::Options;
use serde_json::{Value, json};

use crate::support::{Folder, arrays, assert_says, edited, fixture, kernel};

/// Four SMs, with 1 MiB of L2.
const SMALL_GPU: &str = "like = 'a40'\nsms = 4\nl1.bytes = 32_768\nl2.bytes = 1_048_576\ndram.gb_per_s = 40";
const MIB: f64 = 1_048_576.0;

fn small_gpu() -> GpuModel {
    GpuModel::from_toml(SMALL_GPU, "small").unwrap()
}

fn wgsl(declarations: &str, workgroup: u32, body: &str) -> String {
    let buffers = "@group(0) @binding(0) var<storage> x: array<f32>; @group(0) @binding(1) var<storage, read_write> y: array<f32>;";
    kernel(&format!("{buffers} {declarations}"), workgroup, body)
}

fn predict_with(wgsl: &str, threads: u64, len: u64, model: &GpuModel, options: &Options) -> Prediction {
    let job =
        format!("[buffers]\nx = 'zeros:{len}'\ny = 'zeros:{len}'\n[[pass]]\nkernel = 'k.wgsl'\nthreads = {threads}");
    let folder = Folder::new().with("k.wgsl", wgsl).with("job.toml", job);
    let job = Job::open(folder.path("job.toml")).unwrap();
    job.prepare().unwrap().demands(model, options).unwrap()[0].predict(model)
}

fn predict(body: &str, threads: u64, len: u64) -> Prediction {
    predict_with(
        &wgsl("var<workgroup> tile: array<f32, 2048>;", 256, body),
        threads,
        len,
        &small_gpu(),
        &Options::default(),
    )
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found - expected).abs() <= share * expected, "{found} is not within {share} of {expected}");
}

fn profile(wgsl: &str, arguments: &str) -> Value {
    let folder = Folder::new().with("k.wgsl", wgsl).with("small.toml", SMALL_GPU);
    folder.run(&format!("profile k.wgsl {arguments} --json -")).json()
}

fn advice(profile: &Value) -> Vec<&str> {
    let findings = profile["findings"].as_array().unwrap().iter();
    findings
        .filter(|finding| finding["severity"] == "advice")
        .map(|finding| finding["rule"].as_str().unwrap())
        .collect()
}

#[test]
fn a_large_copy_runs_at_the_rate_of_dram() {
    let copy = predict("y[id.x] = x[id.x];", 1 << 24, 1 << 24);
    assert_eq!((copy.bottleneck, copy.figures.l1_hit, copy.figures.l2_hit), (Unit::Dram, Some(0.0), Some(0.0)));
    assert_near(copy.figures.dram_read_bytes as f64, 64.0 * MIB, 1e-6);
    // Half of L2 is still dirty at the end.
    assert_near(copy.figures.dram_write_bytes as f64, 63.5 * MIB, 1e-6);
    assert_near(copy.seconds, 127.5 * MIB / 40e9, 0.1);
}

#[test]
fn what_fits_a_cache_is_read_from_dram_once_or_never() {
    let laps = |len: u32| {
        format!(
            "var sum = 0.0; for (var i = 0u; i < {len}u * 4u; i += 256u) {{ sum += x[(i + lane) % {len}u]; }} y[id.x] = sum;"
        )
    };
    let [in_l1, in_l2, in_dram] = [1 << 12, 1 << 16, 1 << 20].map(|len| predict(&laps(len), 256, 1 << 20).figures);
    assert_eq!([in_l1.l1_hit, in_l2.l1_hit, in_l2.l2_hit, in_dram.l2_hit], [0.75, 0.0, 0.75, 0.0].map(Some));
    assert_eq!([in_l1, in_l2, in_dram].map(|figures| figures.dram_read_bytes), [1 << 14, 1 << 18, 1 << 24]);

    let warm = Options { caches: CacheState::Warm, ..Options::default() };
    let again = predict_with(&wgsl("", 256, &laps(1 << 16)), 256, 1 << 20, &small_gpu(), &warm);
    assert_eq!((again.figures.l2_hit, again.figures.dram_read_bytes), (Some(1.0), 0));
}

#[test]
fn a_storage_barrier_empties_l1() {
    let hit_rate = |barrier: &str| {
        let body = format!(
            "var sum = 0.0; for (var i = 0u; i < 100u; i++) {{ sum += x[lane + u32(sum)]; {barrier}(); }} y[lane] = sum;"
        );
        predict(&body, 256, 256).figures.l1_hit.unwrap()
    };
    assert_eq!([hit_rate("workgroupBarrier"), hit_rate("storageBarrier")], [0.99, 0.0]);
}

#[test]
fn dependent_loads_wait_in_turn_and_others_together() {
    let seconds = |index: &str| {
        let body =
            format!("var sum = 0.0; for (var i = 0u; i < 32u; i++) {{ sum += x[i * 64u + {index}]; }} y[0] = sum;");
        let model = small_gpu();
        predict_with(&wgsl("", 1, &body), 1, 4096, &model, &Options::default()).seconds
            - model.launch.overhead_ns * 1e-9
    };
    let latency = small_gpu().dram.latency_cycles / small_gpu().clock_mhz * 1e-6;
    assert_near(seconds("u32(sum)"), 32.0 * latency, 0.1);
    assert!(seconds("0u") < 3.0 * latency);
}

#[test]
fn instructions_are_counted_as_a_compiler_leaves_them() {
    let instructions = |body: &str| predict(body, 256, 4096).instructions / 8.0;
    let plain = instructions("y[lane] = x[lane];");
    for (body, extra) in [
        ("let unused = sin(x[lane + 1u]); y[lane] = x[lane];", 0.0),
        ("y[lane] = x[lane] * x[lane] + x[lane];", 1.0),
        ("var v = x[lane]; for (var i = 0; i < 10; i++) { v = v * v + f32(i); } y[lane] = v;", 10.0),
        ("var own: array<f32, 8>; for (var i = 0; i < 8; i++) { own[i] = x[lane]; } y[lane] = own[7];", 0.0),
    ] {
        assert_eq!((instructions(body) - plain).round(), extra, "{body}");
    }
    let four_from_tile = |step: u32| {
        let sum = format!("for (var i = 0u; i < 4u; i++) {{ y[lane + 256u * i] = tile[4u * lane + {step}u * i]; }}");
        instructions(&format!("tile[lane] = x[lane]; workgroupBarrier(); {sum}"))
    };
    assert_eq!((four_from_tile(4) - four_from_tile(1)).round(), 3.0);
}

#[test]
fn live_values_take_registers_and_so_places_on_an_sm() {
    let keeping = |count: u32| {
        let each = |statement: &str| format!("for (var i = 0u; i < {count}u; i++) {{ {statement} }}");
        let steps = format!("for (var k = 0u; k < 100u; k++) {{ {} }}", each("sums[i] = sums[i] * x[k] + 1.0;"));
        let body = format!(
            "var sums: array<f32, {count}>; {} {steps} {}",
            each("sums[i] = x[lane + i];"),
            each("y[id.x * 64u + i] = sums[i];")
        );
        predict(&body, 256, 1 << 14)
    };
    let [few, many] = [4, 64].map(keeping);
    assert!(few.registers < 32 && (64..100).contains(&many.registers), "{} {}", few.registers, many.registers);
    assert!(few.blocks_per_sm == 6 && many.blocks_per_sm <= 3);
}

#[test]
fn a_sample_predicts_what_all_of_the_launch_does() {
    const PRODUCT: &str = "var sum = 0.0; for (var k = 0u; k < 512u; k++) { sum += x[id.x / 512u * 512u + k] * x[k * 512u + id.x % 512u]; } y[id.x] = sum;";
    const TRANSPOSE: &str = "y[id.x % 2000u * 2000u + id.x / 2000u] = x[id.x];";
    const STENCIL: &str = "y[id.x] = x[id.x] + x[id.x + 1u] + x[id.x + 4096u];";
    const TRIANGLE: &str =
        "var sum = 0.0; for (var k = 0u; k < group.x / 8u; k++) { sum += x[k * 256u + lane]; } y[id.x] = sum;";
    for (body, threads) in [(PRODUCT, 1 << 16), (TRANSPOSE, 4_000_000), (STENCIL, 4_000_000), (TRIANGLE, 1 << 19)] {
        let [sampled, whole] = [Duration::ZERO, Duration::MAX].map(|patience| {
            predict_with(
                &wgsl("", 256, body),
                threads,
                1 << 22,
                &small_gpu(),
                &Options { patience, ..Options::default() },
            )
            .seconds
        });
        assert!((sampled / whole - 1.0).abs() < 0.05, "{sampled} and not {whole}: {body}");
    }
}

#[test]
fn what_only_a_few_workgroups_or_only_late_ones_do_is_counted() {
    let halves =
        predict("if id.x < 1u << 22 { y[id.x] = x[id.x]; } else { y[id.x] = 2.0 * x[id.x]; }", 1 << 23, 1 << 23);
    assert_near(halves.figures.dram_read_bytes as f64, 32.0 * MIB, 0.02);

    let seconds = |long: u32| {
        let body = format!(
            "var sum = 0.0; for (var i = 0u; i < select(1u, 20000u, id.x == {long}u); i++) {{ sum += x[id.x + i]; }} y[id.x] = sum;"
        );
        profile(&wgsl("", 256, &body), "--threads 1Mi --fill rand --gpu a40")["kernels"][0]["predictions"][0]["seconds"]
            .as_f64()
            .unwrap()
    };
    assert_near(seconds(12_345), seconds(0), 0.05);
}

#[test]
fn a_profile_has_each_gpu_by_line_and_says_that_it_is_predicted() {
    let copy = wgsl("", 256, "let value = x[id.x];\ny[id.x] = value;");
    let found = profile(&copy, "--threads 1Mi --fill rand --gpu small.toml,RX-6900-XT,m1,mi210");
    let predictions = found["kernels"][0]["predictions"].as_array().unwrap();
    assert_eq!(Vec::from_iter(predictions.iter().map(|one| &one["gpu"])), ["small", "RX6900XT", "M1", "MI210"]);
    assert_eq!(found["arch"], "sm_86");
    let traffic = |line: &Value| json!([line["line"], line["dram_read_bytes"], line["dram_write_bytes"]]);
    let lines = predictions[0]["lines"].as_array().unwrap().iter().map(traffic);
    assert_eq!(Vec::from_iter(lines), [json!([3, 4 << 20, 0]), json!([4, 0, 7 << 19])]);

    let text = Folder::new().with("k.wgsl", copy).run("profile k.wgsl --threads 256 --fill rand --arch rdna2").ok().out;
    assert_says(&text, &["Predicted, not measured", "predicted on RX6900XT: L1 hits 0%"]);
}

#[test]
fn a_small_test_gets_the_advice_of_a_full_launch_with_the_greatest_gain_first() {
    let body =
        "tile[lane * 2u] = x[id.x * 32u] +\n x[id.x * 32u + 16u]; workgroupBarrier(); y[id.x] = tile[lane * 2u];";
    let gains = ["256", "256Ki"].map(|threads| {
        let found = profile(
            &wgsl("var<workgroup> tile: array<f32, 512>;", 256, body),
            &format!("--threads {threads} --bind x=zeros:8Mi --fill rand"),
        );
        assert_eq!(advice(&found), ["uncoalesced", "bank-conflict"]);
        assert_eq!(found["findings"][0]["also"].as_array().unwrap().len(), 1);
        found["findings"][0]["gain"]["factor"].as_f64().unwrap()
    });
    assert!(gains[0] > 3.0);
    assert_near(gains[0], gains[1], 0.1);
}

#[test]
fn each_rule_for_speed_finds_its_kernel_and_spares_the_mended_one() {
    let counters = "@group(0) @binding(2) var<storage, read_write> counts: array<atomic<u32>>;";
    let sum = |count: &str, term: &str| {
        format!("var sum = 0.0; for (var i = 0u; i < {count}; i++) {{ {term} }} y[id.x] = sum;")
    };
    let triples = |index: &str| format!("for (var i = 0u; i < 3u; i++) {{ y[id.x + 4096u * i] = x[{index}]; }}");
    let arm = |value: &str| format!("case {value}: {{ sum = sin(sum + x[id.x] * f32(i) + {}.0); }}", value.len());
    let arms = |selector: &str| {
        sum("100u", &format!("switch {selector} % 4u {{ {} }}", ["0", "1u", "0x2", "default"].map(arm).concat()))
    };
    let cases = [
        (
            "atomic-contention",
            16,
            "atomicAdd(&counts[u32(x[id.x])], 1u);".into(),
            "atomicAdd(&counts[id.x], 1u);".into(),
        ),
        (
            "divergence",
            16,
            sum("200u", "if lane % 4u == 0u { sum = sin(sum + x[id.x]); }"),
            sum("200u", "if lane < 64u { sum = sin(sum + x[id.x]); }"),
        ),
        ("small-grid", 1, sum("4000u", "sum += x[i * 256u + lane];"), sum("4u", "sum += x[i * 256u + lane];")),
        ("reuse", 16, sum("64u", "sum += x[id.x + i];"), sum("64u", "sum += x[id.x + 4096u * i];")),
        ("divergence", 16, arms("lane"), arms("lane / 32u")),
        // The caches make up for the second, whose loads together use every byte.
        ("uncoalesced", 16, triples("id.x * 24u + 8u * i"), triples("id.x * 3u + i")),
    ];
    for (rule, groups, slow, mended) in cases {
        let arguments = format!("--groups {groups} --bind x=rand:1Mi --bind y=zeros:16Ki --fill zeros");
        let [slow, mended] = [slow, mended].map(|body: String| profile(&wgsl(counters, 256, &body), &arguments));
        assert_eq!((advice(&slow), advice(&mended)), (vec![rule], vec![]), "{rule}");
    }
}

#[test]
fn flags_between_workgroups_are_not_contention() {
    let flags = "@group(0) @binding(2) var<storage, read_write> flags: array<atomic<u32>>;";
    let body = "if lane == 0u { atomicStore(&flags[group.x], atomicLoad(&flags[max(group.x, 1u) - 1u]) + 1u); }";
    assert!(!advice(&profile(&wgsl(flags, 64, body), "--groups 4 --fill zeros")).contains(&"atomic-contention"));
}

#[test]
fn members_that_are_used_together_need_no_splitting() {
    let particles = "struct P { place: vec2f, speed: vec2f }".to_owned() + &arrays(&[("a", "P"), ("b", "P")]);
    let found = |body| profile(&kernel(&particles, 64, body), "--threads 4Ki --fill rand");
    assert!(
        advice(&found("let p = a[id.x].place; let v = a[id.x].speed; b[id.x].place = p + v; b[id.x].speed = v;"))
            .is_empty()
    );
    assert_eq!(advice(&found("b[id.x] = P(a[id.x].place, vec2f());")), ["uncoalesced"]);
}

#[test]
fn the_workgroup_that_is_suggested_is_portable() {
    let found = profile(&wgsl("", 8, "y[id.x] = x[id.x];"), "--threads 4Ki --fill rand --gpu a40");
    assert_eq!(advice(&found), ["low-occupancy"]);
    assert_says(found["findings"][0]["fix"].as_str().unwrap(), &[": 128 invocations"]);
}

#[test]
fn a_kernel_that_cannot_run_on_a_gpu_gets_no_time_there() {
    let wgsl = wgsl("var<workgroup> tile: array<f32, 20000>;", 64, "tile[lane] = x[lane]; y[lane] = tile[lane];");
    let found = profile(&wgsl, "--groups 1 --fill rand --gpu h100,mi210");
    assert_eq!(found["kernels"][0]["predictions"].as_array().unwrap().len(), 1);
    assert_says(&found["findings"].to_string(), &["not-predicted", "no prediction for MI210", "shared memory"]);
}

#[test]
fn models_are_listed_printed_and_read_back() {
    let folder = Folder::new();
    let list = folder.run("gpus").ok().out;
    assert!(GpuModel::built_in().iter().all(|model| list.contains(&model.name)));
    let printed = folder.run("gpus A4500").ok().out;
    assert_says(&printed, &["sms = 56 # NVIDIA", "l1.latency_cycles = 33.0 # borrowed from A40"]);
    let folder = folder
        .with("copy.toml", format!("\u{feff}{}", printed.replace('\n', "\r\n")))
        .with("bad.toml", "like = 'a40'\nsm = 3");
    assert_says(&folder.run("gpus copy.toml").ok().out, &["name = \"A4500\"", "sms = 56\n"]);
    folder.run("gpus bad.toml").refused(&["bad.toml", "`sm`"]);
    folder.run("gpus rtx9090").refused(&["no GPU called `rtx9090`", "rtx4090"]);
    folder.run("gpus absent.toml").refused(&["cannot read absent.toml"]);
}

#[test]
fn a_map_of_a_gpu_becomes_a_model_and_one_of_software_does_not() {
    let laptop = edited("probe", |map| {
        map["adapter"]["kind"] = "integrated".into();
        map["adapter"]["name"] = "Intel(R) Iris(R) Xe Graphics".into();
        map["adapter"]["vendor"] = "intel".into();
    });
    let map: Value = serde_json::from_str(&laptop).unwrap();
    let read_rate = map["measurements"].as_array().unwrap().iter().find(|m| m["id"] == "global.read").unwrap()["value"]
        .as_f64()
        .unwrap();
    let sum = wgsl("", 256, "if x[id.x] > 2.0 { y[0] = 1.0; }");
    let folder = Folder::new().with("laptop.json", laptop).with("software.json", fixture("probe")).with("k.wgsl", sum);
    let model = GpuModel::from_toml(&folder.run("gpus laptop.json").ok().out, "").unwrap();
    assert_eq!((model.arch.as_str(), model.dram.gb_per_s, model.is_validated), ("intel", read_rate, false));
    assert_eq!(model.l2.bytes, map["caches"][1]["bytes"]);
    let found = folder.run("profile k.wgsl --threads 1Mi --fill rand --gpu laptop.json --json -").json();
    assert!(found["kernels"][0]["predictions"][0]["seconds"].as_f64().unwrap() > 4.0 * MIB / read_rate / 1e9);
    folder.run("gpus software.json").refused(&["software adapter"]);
}

#[test]
fn two_profiles_are_compared_by_line_and_by_predicted_time() {
    let folder = Folder::new()
        .with("fast.wgsl", wgsl("", 256, "y[id.x] = x[id.x];"))
        .with("slow.wgsl", wgsl("", 256, "\ny[id.x] = x[id.x * 8u];"))
        .with("old.json", fixture("profile"));
    for name in ["fast", "slow"] {
        folder
            .run(&format!("profile {name}.wgsl --threads 1Mi --bind x=zeros:8Mi --fill zeros --json {name}.json"))
            .ok();
    }
    let slower = folder.run("compare fast.json slow.json --fail-on-predicted --json -");
    let comparison: Value = serde_json::from_str(&slower.out).unwrap();
    let [change] = &comparison["accesses"].as_array().unwrap()[..] else { panic!("{comparison}") };
    let cost = |side: &str| json!([change[side]["line"], change[side]["moved_bytes"]]);
    assert_eq!((slower.code, cost("before"), cost("after")), (1, json!([3, 4 << 20]), json!([4, 32 << 20])));
    assert_says(
        &folder.run("compare slow.json fast.json --fail-on-predicted").ok().out,
        &["predicted.H100-SXM", "4 → 3"],
    );
    folder.run("compare old.json fast.json --fail-on-predicted").refused(&["no predicted time"]);
}
