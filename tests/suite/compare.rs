use serde_json::{Value, json};

use crate::support::{Folder, assert_says, edited, fixture};

/// The map, as if of a GPU, with the figures whose ids start with `id` scaled.
fn map(id: &str, factor: f64, edit: impl FnOnce(&mut Value)) -> String {
    edited("probe", |map| {
        map["adapter"]["kind"] = json!("discrete");
        for m in
            map["measurements"].as_array_mut().unwrap().iter_mut().filter(|m| m["id"].as_str().unwrap().starts_with(id))
        {
            ["value", "low", "high"]
                .into_iter()
                .for_each(|field| m[field] = json!(m[field].as_f64().unwrap() * factor));
        }
        edit(map);
    })
}

fn row<'a>(comparison: &'a Value, id: &str) -> &'a Value {
    comparison["rows"].as_array().unwrap().iter().find(|row| row["id"] == id).unwrap()
}

/// The exit status and the verdict on one figure.
fn judged(first: String, second: String, id: &str) -> (i32, String) {
    let ran = Folder::new()
        .with("a.json", first)
        .with("b.json", second)
        .run("compare a.json b.json --fail-on-regression --json -");
    (ran.code, row(&serde_json::from_str(&ran.out).unwrap(), id)["verdicts"][1].as_str().unwrap().into())
}

#[test]
fn only_a_change_past_the_threshold_and_the_noise_fails() {
    let against = |id, factor| judged(map("", 1.0, |_| {}), map(id, factor, |_| {}), id);
    let cases = [
        ("global.copy", 0.95),
        ("global.copy", 0.5),
        ("global.copy", 2.0),
        ("transfer.pinned.h2d", 0.85),
        ("shared.latency", 2.0),
    ];
    let expected = [(0, "same"), (1, "worse"), (0, "better"), (0, "unclear"), (1, "worse")];
    assert_eq!(cases.map(|(id, factor)| against(id, factor)), expected.map(|(code, verdict)| (code, verdict.into())));
    // On a software adapter too, and with the interval left as it was.
    let halved = edited("probe", |map| {
        map["measurements"][0]["value"] = json!(map["measurements"][0]["value"].as_f64().unwrap() / 2.0)
    });
    assert_eq!(judged(fixture("probe"), halved, "global.copy"), (1, "worse".into()));
}

#[test]
fn busier_cores_explain_a_slower_figure_and_no_more() {
    let at = |factor, yardstick: f64| {
        map("global.copy", factor, |map| map["measurements"][0]["yardstick_seconds"] = json!(yardstick))
    };
    let verdicts = [(0.5, 2.0), (0.25, 2.0), (0.5, 0.5), (2.0, 0.5), (2.0, 2.0)]
        .map(|(factor, yardstick)| judged(at(1.0, 1.0), at(factor, yardstick), "global.copy").1);
    assert_eq!(verdicts, ["unclear", "worse", "worse", "unclear", "better"]);
}

#[test]
fn figures_that_were_not_measured_alike_are_flagged_and_unclear() {
    let other = map("global.copy", 0.5, |map| {
        (0..2).for_each(|index| map["measurements"][index]["clock"] = json!("wall"));
        map["partial"] = json!(true);
        map["adapter"]["driver"] = json!("another");
    });
    assert_eq!(judged(map("", 1.0, |_| {}), other.clone(), "global.copy"), (0, "unclear".into()));
    let text =
        Folder::new().with("a.json", fixture("probe")).with("b.json", other).run("compare a.json b.json").ok().out;
    assert_says(&text, &["global.copy †", "wall clock", "Partial: b.json", "another shader compiler"]);
}

#[test]
fn several_runs_a_side_outvote_a_slow_one_and_show_a_smaller_change() {
    const ID: &str = "transfer.pinned.h2d";
    let verdict = |first: &[f64], second: &[f64]| {
        let mut folder = Folder::new();
        let mut line = String::from("compare --json -");
        for (run, factor) in first.iter().chain(second).enumerate() {
            folder = folder.with(&format!("{run}.json"), map(ID, *factor, |_| {}));
            line += &format!("{} {run}.json", if run == first.len() { " --vs" } else { "" });
        }
        let comparison = folder.run(&line).json();
        assert_eq!(comparison["results"].as_array().unwrap().len(), 2);
        row(&comparison, ID)["verdicts"][1].clone()
    };
    assert_eq!(verdict(&[1.0], &[0.5]), "worse");
    assert_eq!(verdict(&[1.0, 1.0, 1.0], &[1.0, 0.5, 1.0]), "same");
    assert_eq!(verdict(&[1.0], &[0.85]), "unclear");
    assert_eq!(verdict(&[1.0, 1.01, 0.99, 1.0, 1.0], &[0.85, 0.86, 0.84, 0.85, 0.85]), "worse");
    assert_eq!(verdict(&[1.0, 1.3, 0.7, 1.2, 0.8], &[0.85, 1.1, 0.6, 1.0, 0.7]), "unclear");

    let other = map(ID, 1.0, |map| map["adapter"]["name"] = json!("another"));
    let folder = Folder::new().with("a.json", fixture("probe")).with("b.json", other);
    folder.run("compare a.json b.json --vs a.json").refused(&["a.json and b.json", "different adapters"]);
}

#[test]
fn caches_are_aligned_whatever_their_names() {
    let renamed = fixture("probe").replace("cache.l1.", "cache.l0.").replace("\"L1\"", "\"L0\"");
    assert_eq!(judged(fixture("probe"), renamed, "cache.first.latency"), (0, "same".into()));
}

#[test]
fn a_fleet_names_its_outliers() {
    let factor = |machine: u32| if machine == 7 { 0.6 } else { 1.0 + f64::from(machine % 5) / 50.0 };
    let folder = (0..12).fold(Folder::new(), |folder, machine| {
        folder.with(&format!("m{machine}.json"), map("global.read", factor(machine), |_| {}))
    });
    let ran =
        folder
            .run(&(0..12).fold("compare --fail-on-regression".into(), |line: String, machine| {
                format!("{line} m{machine}.json")
            }));
    assert!(ran.code == 1 && ran.out.matches("is worse").count() == 1, "{}", ran.out);
    assert_says(&ran.out, &["against their median", "m7.json is worse in global.read"]);
}

#[test]
fn runs_and_profiles_compare_with_their_own_kind() {
    let slower = edited("run", |run| run["kernel_seconds"] = json!(run["kernel_seconds"].as_f64().unwrap() * 3.0));
    assert_eq!(judged(fixture("run"), slower, "kernel"), (1, "worse".into()));
    let padded = edited("profile", |profile| {
        profile["sites"].as_array_mut().unwrap().iter_mut().for_each(|site| site["conflicts"] = json!(0))
    });
    assert_eq!(judged(padded, fixture("profile"), "shared.conflicts"), (1, "worse".into()));
    let folder =
        Folder::new().with("a.json", fixture("run")).with("b.json", fixture("probe")).with("q.json", fixture("query"));
    folder.run("compare a.json b.json").refused(&["different commands"]);
    folder.run("compare q.json q.json").refused(&["q.json is not a result of probe"]);
}

#[test]
fn each_kernel_is_scaled_by_its_own_sample() {
    let requests = |launched: u64| {
        let profile = edited("profile", |profile| {
            let mut idle = profile["kernels"][0].clone();
            idle["name"] = json!("idle");
            idle["workgroups_launched"] = json!(launched);
            profile["workgroups_launched"] = json!(launched);
            profile["kernels"].as_array_mut().unwrap().push(idle);
        });
        let comparison = Folder::new().with("a.json", profile).run("compare a.json a.json --json -").json();
        row(&comparison, "global.requests")["baseline"].clone()
    };
    assert_eq!(requests(1 << 20), requests(1 << 30));
}

#[test]
fn missing_figures_are_not_called_the_same() {
    let only = |start: &str| {
        map("", 1.0, |map| {
            map["measurements"].as_array_mut().unwrap().retain(|m| m["id"].as_str().unwrap().starts_with(start));
            map["conclusions"] = json!([]);
            map["caches"] = json!([]);
        })
    };
    let folder = Folder::new().with("all.json", only("")).with("g.json", only("global")).with("s.json", only("shared"));
    assert_says(&folder.run("compare all.json g.json").ok().out, &["some are missing"]);
    folder.run("compare g.json s.json").refused(&["no figure in common"]);
}
