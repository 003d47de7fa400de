//! The real probes, against the clock of a model, must find that model's own figures.

use gpumem::hardware::GpuModel;
use serde_json::Value;

use crate::support::{Folder, assert_says, fixture};

/// Small enough to simulate in seconds. None has the figures of the GPU that it is like.
const SHAPES: [&str; 3] = [
    "like = 'a40'\nsms = 6\nl1.bytes = 49_152\nl2.bytes = 1_572_864\nl2.gb_per_s = 180\ndram.gb_per_s = 40",
    "like = 'rx6900xt'\nsms = 4\nl2.bytes = 1_310_720\nl2.gb_per_s = 200\nl3.bytes = 25_165_824\nl3.gb_per_s = 80\ndram.gb_per_s = 25",
    "like = 'm1'\nsms = 3\nbanks = 16\nl2.bytes = 262_144\nl2.latency_cycles = 150\nl2.gb_per_s = 60\nl3.bytes = 6_291_456\nl3.gb_per_s = 30\ndram.gb_per_s = 12",
];

fn figure(map: &Value, id: &str) -> f64 {
    let mut all = ["measurements", "conclusions"].into_iter().flat_map(|list| map[list].as_array().unwrap());
    let value = all.find(|figure| figure["id"] == id).and_then(|figure| figure["value"].as_f64());
    value.unwrap_or_else(|| panic!("no {id}: {}", map["skipped"]))
}

#[track_caller]
fn assert_within(factor: f64, found: f64, expected: f64) {
    assert!(found.max(expected) <= factor * found.min(expected), "{found} is not within {factor}× of {expected}");
}

fn finds_its_own_figures(shape: &str) {
    let model = GpuModel::from_toml(shape, "small").unwrap();
    let map = Folder::new().with("gpu.toml", shape).run("probe --gpu gpu.toml --json -").json();
    let ids = ["launch.multiprocessors", "launch.warp_size", "shared.banks", "cache.line.bytes", "cache.sector.bytes"];
    let counts = [model.sms, model.architecture().lanes, model.banks, model.l1.line_bytes, model.l1.sector_bytes];
    assert_eq!(ids.map(|id| figure(&map, id)), counts.map(f64::from));

    let l1_rate = f64::from(model.l1.bytes_per_cycle * model.sms) * model.clock_mhz / 1e3;
    let mut levels = vec![(model.l1.bytes, l1_rate), (model.l2.bytes, model.l2.gb_per_s)];
    levels.extend(model.l3.map(|l3| (l3.bytes, l3.gb_per_s)));
    let caches = map["caches"].as_array().unwrap();
    assert_eq!(caches.len(), levels.len(), "{caches:?}");
    for (cache, (bytes, rate)) in caches.iter().zip(levels) {
        assert_within(1.3, cache["bytes"].as_f64().unwrap(), bytes as f64);
        assert_within(
            1.15,
            figure(&map, &format!("cache.{}.bandwidth", cache["name"].as_str().unwrap().to_lowercase())),
            rate,
        );
    }
    assert_within(1.15, figure(&map, "global.read"), model.dram.gb_per_s);
    assert_within(1.15, figure(&map, "global.latency"), model.dram.latency_cycles / model.clock_mhz * 1e3);
    assert!(figure(&map, "constant.serialisation.cost") > 4.0);
}

#[test]
fn on_a_gpu_of_nvidias_shape() {
    finds_its_own_figures(SHAPES[0]);
}

#[test]
fn on_a_gpu_of_rdnas_shape() {
    finds_its_own_figures(SHAPES[1]);
}

#[test]
fn on_a_gpu_with_unified_memory() {
    finds_its_own_figures(SHAPES[2]);
}

#[test]
fn a_simulated_map_is_never_taken_for_a_measurement() {
    let folder = Folder::new().with("gpu.toml", SHAPES[0]).with("measured.json", fixture("probe"));
    assert_says(&folder.run("probe --gpu gpu.toml --only launch,transfer --json map.json").ok().out, &["Simulated"]);
    assert_says(&folder.run("report map.json --csv -").ok().out, &["simulated"]);
    assert_says(&folder.run("compare map.json map.json").ok().out, &["Simulated, not measured"]);
    folder.run("compare measured.json map.json").refused(&["one is simulated"]);
    folder.run("gpus map.json").refused(&["no measurement"]);
    folder.run("report map.json --benchmark-json -").refused(&["cannot be saved"]);
    folder.run("probe --gpu gpu.toml --only transfer").refused(&["only the groups"]);
    folder.run("probe --gpu gpu.toml --tuning software").refused(&["discrete or the integrated"]);
}
