//! What a map's report says of figures that are doubtful, or that are easily mistaken for others.

use gpumem::report::Saved;
use serde_json::{Value, json};

use crate::support::{Folder, assert_says, edited};

fn saved(edit: impl FnOnce(&mut Value)) -> Saved {
    Saved::from_json(&edited("probe", edit)).unwrap()
}

fn text(edit: impl FnOnce(&mut Value)) -> String {
    anstream::adapter::strip_str(&saved(edit).text()).to_string()
}

fn row<'a>(text: &'a str, name: &str) -> &'a str {
    text.lines().find(|line| line.starts_with(name)).unwrap()
}

fn by_id<'a>(list: &'a mut Value, id: &str) -> &'a mut Value {
    list.as_array_mut().unwrap().iter_mut().find(|item| item["id"] == id).unwrap()
}

#[test]
fn a_disturbed_run_says_so_above_the_ladder_and_marks_its_figures() {
    let slowed = |share: f64| json!({"slow_share": share, "slowdown": 2.0});
    let disturbed = text(|map| {
        map["disturbance"] = slowed(0.6);
        by_id(&mut map["measurements"], "global.read")["disturbed"] = json!(true);
    });
    let (above, _) = disturbed.split_once("Registers").unwrap();
    assert_says(above, &["Disturbed run: other work slowed 60% of the samples", "1 figure has no others"]);
    assert!(row(&disturbed, "Global memory").ends_with("GB/s?"), "{disturbed}");
    assert!(!text(|map| map["disturbance"] = slowed(0.05)).contains("Disturbed"));
}

#[test]
fn a_level_with_too_little_evidence_has_no_size_or_figures() {
    let text = text(|map| map["uncertain"] = json!([map["caches"].as_array_mut().unwrap().remove(2)]));
    let cells: Vec<&str> = row(&text, "L3").split_whitespace().collect();
    assert_eq!(cells, ["L3", "cache?", "(automatic)", "unknown", "unknown"]);
    assert_says(&text, &["Too little evidence for a cache where latency rises near 7.72 MiB"]);
}

#[test]
fn constant_memory_has_the_size_of_its_cache_and_not_of_a_binding() {
    let text = text(|map| {
        map["limits"]["uniform_binding_bytes"] = json!(2_u64 << 30);
        by_id(&mut map["conclusions"], "constant.cache.bytes")["value"] = json!(2048);
    });
    assert_says(row(&text, "Constant memory"), &["2 KiB"]);
}

#[test]
fn the_texture_row_pairs_its_caches_latency_with_no_rate_but_its_caches() {
    assert!(!row(&text(|_| {}), "Texture memory").contains("GB/s"));
    let text = text(|map| by_id(&mut map["measurements"], "texture.load2d.row")["id"] = json!("texture.bandwidth"));
    assert_says(row(&text, "Texture memory"), &["ns", "GB/s"]);
}

#[test]
fn conflicts_that_fit_no_banks_still_call_for_padding() {
    assert_says(&text(|_| {}), &["padding gains nothing"]);
    let text = text(|map| {
        let points = by_id(&mut map["curves"], "shared.stride")["points"].as_array_mut().unwrap();
        for point in points.iter_mut().filter(|point| [8, 16, 32, 64].contains(&point["x"].as_u64().unwrap())) {
            ["value", "low", "high"].into_iter().for_each(|field| point[field] = json!(3.0));
        }
    });
    assert_says(&text, &["conflicts that fit no known banks"]);
}

#[test]
fn local_memory_is_drawn_with_global_memory_and_not_in_the_sm() {
    let html = saved(|_| {}).html();
    let unit_with = |name: &str| html.split("<section").position(|unit| unit.contains(&format!("<b>{name}</b>")));
    assert!(
        unit_with("Local memory") == unit_with("Global memory") && unit_with("Registers") < unit_with("Local memory")
    );
}

#[test]
fn a_result_records_its_tuning_and_warns_of_another_kinds() {
    let folder = Folder::new();
    let own = folder.run("probe --quick --only atomic --json -").json()["tuning"].clone();
    let other = if own == "discrete" { "integrated" } else { "discrete" };
    folder.run(&format!("probe --quick --only atomic --tuning {other} --json map.json")).ok();
    assert_eq!(serde_json::from_slice::<Value>(&folder.read("map.json")).unwrap()["tuning"], other);
    assert_says(&folder.run("report map.json").ok().out, &[&format!("Tuned as {other}, which this adapter is not")]);
    folder.run("probe --tuning fast").refused(&["software, integrated, discrete"]);
}
