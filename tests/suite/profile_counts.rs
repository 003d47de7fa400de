//! Published answers, on scaled-down launches, and the project's own kernels.

use gpumem::profile::{Counts, Op, Options, Profile};

use crate::cases::Study;
use crate::support::{arrays, assert_says, findings, gpu, kernel, profile, profile_zeros};

fn study(name: &'static str) -> Vec<Profile> {
    let mut study = Study::new(&gpu(), name, 128).unwrap();
    let options = Options { arch: "sm_90".parse().ok(), exact: true, ..Options::default() };
    study.variants.clone().into_iter().map(|variant| study.launch(variant).profile_with(&options).unwrap()).collect()
}

fn sectors_each(counts: Counts) -> f64 {
    counts.sectors as f64 / counts.requests as f64
}

fn rules(profile: &Profile) -> Vec<String> {
    findings(profile).iter().map(|finding| finding.split(' ').next().unwrap().into()).collect()
}

/// Nsight Compute's sample report is of 8192 × 8192, which is 4096 times as much.
#[test]
fn the_transposes_match_nsight_compute() {
    let [naive, tiled, padded] = &study("transpose")[..] else { panic!() };
    for counts in [tiled.counts("a", Op::Load), tiled.counts("out", Op::Store)] {
        assert_eq!([counts.requests, counts.sectors].map(|count| count * 4096), [2_097_152, 8_388_608]);
    }
    let loads = tiled.counts("tile", Op::Load);
    assert_eq!([loads.wavefronts, loads.conflicts].map(|count| count * 4096), [67_108_864, 65_011_712]);
    assert_eq!((padded.counts("tile", Op::Load).conflicts, padded.counts("tile", Op::Store).conflicts), (0, 0));
    assert_eq!([naive, tiled, padded].map(rules), [vec!["uncoalesced"], vec!["bank-conflict"], vec![]]);
    assert_says(&tiled.findings[0].message, &["lanes are 128 bytes apart; pad `tile` to 33 columns"]);
}

#[test]
fn the_other_case_studies_have_the_faults_that_they_claim() {
    let all = |name| study(name).iter().map(rules).collect::<Vec<_>>();
    assert_eq!(all("reduction"), [vec!["bank-conflict"], vec![]]);
    assert_eq!(all("sgemm"), [vec!["uncoalesced"; 2], vec!["reuse"], vec![], vec![]]);
    assert_eq!(all("stencil"), [vec!["reuse"], vec!["reuse"], vec![]]);
    let products = study("sgemm");
    assert_eq!([0, 1].map(|variant| sectors_each(products[variant].counts("a", Op::Load))), [32.0, 1.0]);
    let loads = products.iter().map(|profile| profile.counts("b", Op::Load).requests).collect::<Vec<_>>();
    assert_eq!(loads, [65_536, 65_536, 65_536 / 16, 65_536 / 64]);
}

#[test]
fn sectors_match_the_published_cases() {
    let gpu = gpu();
    let each = |declarations: String, workgroup, body: &str| {
        let profile = profile_zeros(&gpu, &kernel(&declarations, workgroup, body), "sm_80", 1, 24 * 1024);
        [profile.counts("a", Op::Load), profile.counts("b", Op::Store)].map(sectors_each)
    };
    let both = |element| arrays(&[("a", element), ("b", element)]);
    assert_eq!(each(both("vec2f"), 64, "b[id.x] = a[id.x] + 1.0;"), [8.0, 8.0]);
    let double3 = both("D3") + "struct D3 { x: vec2f, y: vec2f, z: vec2f }";
    assert_eq!(each(double3, 64, "let v = a[id.x]; b[id.x] = D3(v.x + 1.0, v.y + 1.0, v.z + 1.0);"), [24.0, 24.0]);
    assert_eq!(each(both("vec2f"), 256, "b[lane % 32u * 32u + lane / 32u] = a[lane];"), [8.0, 32.0]);
    assert_eq!(each(both("u32"), 32, "b[lane * 32u] = a[lane];"), [4.0, 32.0]);
    assert_eq!(each(both("u32"), 32, "b[lane] = a[lane + 1u];"), [5.0, 4.0]);
}

#[test]
fn conflicts_match_those_measured_on_mi300x() {
    let gpu = gpu();
    let conflicts = |stride: u32| {
        let body = format!("for (var i = 0u; i < 64u; i++) {{ a[lane] += tile[lane * {stride}u + i]; }}");
        let wgsl = kernel(&(arrays(&[("a", "u32")]) + "var<workgroup> tile: array<u32, 2112>;"), 64, &body);
        profile_zeros(&gpu, &wgsl, "cdna3", 1, 256).counts("tile", Op::Load).conflicts
    };
    assert_eq!([1, 2, 4, 8, 16, 32].map(conflicts), [0, 128, 384, 896, 1920, 3968]);
}

#[test]
fn the_probes_have_the_patterns_that_they_claim() {
    let gpu = gpu();
    let launch = |wgsl: &str| gpu.kernel(wgsl).unwrap().launch().groups(1);
    let words =
        include_str!("../../shaders/shared_rate.wgsl").replace("alias Vector = vec4<u32>", "alias Vector = u32");
    for (stride, ways) in [(0_u32, 1), (1, 1), (2, 2), (12, 4), (32, 32), (33, 1), (64, 32)] {
        let found = profile(
            &gpu,
            launch(&words).set("SPAN", 2048).value("given", [2, stride]),
            "sm_90",
            &["source", "ends"],
            16 << 10,
        );
        let loads = found.counts("tile", Op::Load);
        assert!(
            found.passed() && loads.wavefronts == ways * loads.requests && loads.requests == 8 * 2 * 8,
            "{stride}: {loads:?}"
        );
    }
    let vectors = profile(
        &gpu,
        launch(include_str!("../../shaders/shared_rate.wgsl")).value("given", [2_u32, 1]),
        "sm_90",
        &["source", "ends"],
        16 << 10,
    );
    assert_eq!(vectors.counts("tile", Op::Load).conflicts, 0);
    for distinct in [1_u32, 4, 32] {
        let loads = launch(include_str!("../../shaders/constant_rate.wgsl"))
            .entry("from_uniform")
            .set("PER_LANE", 1)
            .value("given", [2, distinct - 1]);
        let found = profile(&gpu, loads, "sm_90", &["table", "ends"], 4096);
        let loads = found.counts("table", Op::Load);
        assert_eq!(
            (loads.addresses, rules(&found).contains(&"constant-divergence".into())),
            (loads.requests * u64::from(distinct), distinct > 1)
        );
    }
    for (first, stride, sectors) in [(0_u32, 1, 4.0), (1, 1, 5.0), (0, 4, 16.0), (0, 32, 32.0)] {
        let reads = launch(include_str!("../../shaders/pattern.wgsl"))
            .value("given", [1, first, stride, 64 * stride, 0, 0xffff]);
        assert_eq!(
            sectors_each(profile(&gpu, reads, "sm_90", &["words", "ends"], 256 << 10).counts("words", Op::Load)),
            sectors
        );
    }
    for (index, expected) in [(0, vec![]), (1, vec!["local-array"]), (2, vec!["local-array"])] {
        let array = launch(include_str!("../../shaders/local.wgsl")).set("INDEX", index).value("given", 3_u32);
        assert_eq!(rules(&profile(&gpu, array, "sm_90", &["ends"], 256)), expected);
    }
    for (spread, queued) in [(0_u32, 32), (255, 1)] {
        let adds = launch(include_str!("../../shaders/atomic.wgsl")).entry("in_global").value("given", [2, spread]);
        let adds = profile(&gpu, adds, "sm_90", &["ends"], 1024).counts("ends", Op::Atomic);
        assert_eq!(adds.contention, adds.requests * queued);
    }
}

#[test]
fn a_padding_is_suggested_only_where_its_replay_helps() {
    let gpu = gpu();
    let advice = |tile: &str, load: &str| {
        let wgsl = kernel(
            &(arrays(&[("a", "f32")]) + &format!("var<workgroup> tile: {tile};")),
            64,
            &format!("a[id.x] = {load};"),
        );
        let found = profile_zeros(&gpu, &wgsl, "sm_90", 1, 256).findings.remove(0);
        found.message + &found.fix.unwrap()
    };
    assert_says(
        &advice("array<array<f32, 32>, 32>", "tile[lane % 32u][lane / 32u]"),
        &["to 33 columns", "inner array with 33"],
    );
    // Padding would cure the first load, and give the second as many conflicts.
    assert_says(
        &advice(
            "array<array<f32, 32>, 32>",
            "tile[lane % 32u][0] + tile[lane % 32u][31u - lane % 32u] + tile[lane % 32u][(lane * 30u) % 32u] + tile[lane % 32u][(lane * 28u) % 32u] + tile[lane % 32u][(lane * 24u) % 32u]",
        ),
        &["no padding helped"],
    );
}

#[test]
fn apple_has_no_banks_to_count_and_a_starved_sm_gets_advice() {
    let gpu = gpu();
    let tile = arrays(&[("a", "u32")]) + "var<workgroup> tile: array<u32, 4096>;";
    let apple = profile_zeros(&gpu, &kernel(&tile, 32, "a[id.x] = tile[lane * 32u];"), "apple", 2, 256);
    assert!(rules(&apple) == ["uninitialized"] && apple.counts("tile", Op::Load).wavefronts == 0);
    assert_eq!(
        findings(&profile_zeros(&gpu, &kernel(&tile, 32, "a[id.x] = tile[lane];"), "sm_90", 2, 256)),
        ["low-occupancy advice 2", "uninitialized advice 3"]
    );
}
