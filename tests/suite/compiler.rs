//! The probes through a real GPU's compiler: Mesa's for AMD cards, which works without one.
#![cfg(target_os = "linux")]

use gpumem::shader::Shader;
use serde_json::Value;

use crate::support::{Folder, Ran, arrays, assert_says, kernel};

fn on_radv(command: &mut std::process::Command) -> &mut std::process::Command {
    let manifests = std::fs::read_dir("/usr/share/vulkan/icd.d").unwrap().map(|entry| entry.unwrap().path());
    let radv = std::env::join_paths(manifests.filter(|path| path.to_string_lossy().contains("radeon_icd"))).unwrap();
    assert!(!radv.is_empty(), "these tests need Mesa's Vulkan driver for AMD; scripts/install-vulkan installs it");
    command.env("VK_DRIVER_FILES", &radv).env("VK_ICD_FILENAMES", &radv).env("RADV_FORCE_FAMILY", "navi21")
}

/// What `gpumem occupancy` learns of `wgsl` from that compiler.
fn compiled(wgsl: &str, arguments: &str) -> Value {
    occupancy(wgsl, arguments).json()
}

fn occupancy(wgsl: &str, arguments: &str) -> Ran {
    let folder = Folder::new().with("k.wgsl", wgsl).with("delay.wgsl", include_str!("../../shaders/delay.wgsl"));
    let mut command = folder.command(&format!("occupancy k.wgsl --json - {arguments}"));
    Ran::from(on_radv(&mut command).output().unwrap())
}

fn told(result: &Value, what: &str) -> u64 {
    result["compiled"][what].as_u64().unwrap_or_else(|| panic!("no {what} in {result}"))
}

#[test]
#[ignore = "needs a Mesa whose RADV has RADV_FORCE_FAMILY, such as Debian 12's"]
fn the_register_probe_takes_a_register_a_value_and_then_spills() {
    let take = |live: u64| compiled(include_str!("../../shaders/register.wgsl"), &format!("--set LIVE={live}"));
    let mut occupancies = Vec::new();
    for live in [16, 64, 160, 224] {
        let result = take(live);
        assert!((live..=live + 32).contains(&told(&result, "registers")) && told(&result, "spills") == 0, "{result}");
        assert!(
            result["registers"] == result["compiled"]["registers"]
                && result["arch"].as_str().unwrap().starts_with("gfx1030")
        );
        occupancies.push(result["occupancy"].as_f64().unwrap());
    }
    assert!(occupancies.is_sorted_by(|a, b| a > b), "{occupancies:?}");
    let spilt = take(384);
    assert!(
        told(&spilt, "registers") == 256 && told(&spilt, "spills") >= 128 && told(&spilt, "scratch_bytes") > 0,
        "{spilt}"
    );
}

#[test]
#[ignore = "needs a Mesa whose RADV has RADV_FORCE_FAMILY, such as Debian 12's"]
fn the_local_probe_uses_scratch_memory_for_large_arrays_with_variable_indices() {
    let in_scratch = |(words, index): (u32, u32)| {
        let wgsl = include_str!("../../shaders/local.wgsl").replace("array<u32, 128>", &format!("array<u32, {words}>"));
        told(&compiled(&wgsl, &format!("--set WORDS={words} --set INDEX={index}")), "scratch_bytes") > 0
    };
    assert_eq!([(4, 2), (512, 0), (512, 1), (512, 2)].map(in_scratch), [false, false, true, true]);
}

#[test]
#[ignore = "needs a Mesa whose RADV has RADV_FORCE_FAMILY, such as Debian 12's"]
fn the_shared_probes_keep_their_shared_memory() {
    let probes = [
        (include_str!("../../shaders/shared_rate.wgsl"), "", (512 + 7 * 32) * 16),
        (include_str!("../../shaders/latency.wgsl"), "--entry in_shared", 1024),
        (include_str!("../../shaders/barrier.wgsl"), "", 2048),
        (include_str!("../../shaders/atomic.wgsl"), "--entry in_shared", 1024),
    ];
    for (wgsl, arguments, bytes) in probes {
        let result = compiled(wgsl, arguments);
        assert!(result["shared_bytes"] == bytes && told(&result, "shared_bytes") >= bytes, "{result}");
    }
}

#[test]
#[ignore = "needs a Mesa whose RADV has RADV_FORCE_FAMILY, such as Debian 12's"]
fn the_driver_never_sees_what_it_lacks_or_what_passes_its_limits() {
    let floats = arrays(&[("a", "f32")]);
    let matrices = "let m = coopLoad<coop_mat8x8<f32, C>>(&a[0]); coopStore(m, &a[64]);";
    let cases = [
        (kernel(&arrays(&[("a", "atomic<f32>")]), 64, "atomicAdd(&a[0], 1.0);"), "AtomicFloat32"),
        (kernel(&format!("enable wgpu_cooperative_matrix; {floats}"), 64, matrices), "needs SPIR-V's"),
        (kernel(&format!("{floats} var<workgroup> t: array<f32, 1000000>;"), 64, "a[0] = t[lane];"), "shared memory"),
        (
            kernel(&format!("{floats} struct T {{ @size(1600) x: f32 }} var<immediate> t: T;"), 64, "a[0] = t.x;"),
            "immediates",
        ),
        (kernel(&floats, 4096, "a[0] = 1.0;"), "invocations in all"),
    ];
    for (wgsl, reason) in cases {
        let ran = occupancy(&wgsl, "--arch gfx1030").ok();
        assert_says(&ran.err, &[reason]);
        assert!(ran.json()["compiled"].is_null());
    }
}

#[test]
#[ignore = "needs a Mesa whose RADV has RADV_FORCE_FAMILY, such as Debian 12's"]
fn changing_an_entrys_public_fields_does_not_reach_the_driver() {
    if std::env::var_os("RADV_FORCE_FAMILY").is_none() {
        // The driver is chosen by the environment, which only a new process can safely have changed.
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        again.args(["--ignored", "--exact", std::thread::current().name().unwrap()]);
        return assert_says(&Ran::from(on_radv(&mut again).output().unwrap()).ok().out, &["1 passed"]);
    }
    let shader = Shader::parse(crate::support::SAXPY.into(), Default::default()).unwrap();
    let mut entry = shader.entry(None, &[]).unwrap();
    let honest = gpumem::kernel_resources(&entry, None).unwrap();
    entry.variables.clear();
    entry.name = "other".into();
    assert_eq!(gpumem::kernel_resources(&entry, None).unwrap(), honest);
}
