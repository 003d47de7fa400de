//! The probes through a real GPU's compiler: Mesa's for AMD cards, which works without one.
#![cfg(target_os = "linux")]

use serde_json::Value;

use crate::support::{Folder, Ran};

/// What `gpumem occupancy` learns of `wgsl` from that compiler.
fn compiled(wgsl: &str, arguments: &str) -> Value {
    let manifests = std::fs::read_dir("/usr/share/vulkan/icd.d").unwrap().map(|entry| entry.unwrap().path());
    let radv = std::env::join_paths(manifests.filter(|path| path.to_string_lossy().contains("radeon_icd"))).unwrap();
    assert!(!radv.is_empty(), "these tests need Mesa's Vulkan driver for AMD; scripts/install-vulkan installs it");
    let folder = Folder::new().with("k.wgsl", wgsl).with("delay.wgsl", include_str!("../../shaders/delay.wgsl"));
    let mut command = folder.command(&format!("occupancy k.wgsl --json - {arguments}"));
    command.env("VK_DRIVER_FILES", &radv).env("VK_ICD_FILENAMES", &radv).env("RADV_FORCE_FAMILY", "navi21");
    Ran::from(command.output().unwrap()).json()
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
