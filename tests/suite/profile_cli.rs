use crate::support::{Folder, SAXPY, assert_says};

const TILED: &str =
    "profile t.wgsl --entry tiled --groups 2,2 --bind n=64 --bind a=rand:4096 --bind out=zeros:4096 --arch sm_90";

fn folder() -> Folder {
    Folder::new().with("t.wgsl", include_str!("../../shaders/transpose.wgsl")).with("saxpy.wgsl", SAXPY)
}

#[test]
fn the_four_views_and_the_json_names() {
    let folder = folder();
    let text = folder.run(&format!("{TILED} --time --json p.json")).ok().out;
    assert_says(
        &text,
        &[
            "not hardware counters",
            "all 4 workgroups",
            "32 wavefronts, 31 conflicts",
            "advice[bank-conflict]",
            "--> t.wgsl:",
            "Timeline",
        ],
    );
    let json: serde_json::Value = serde_json::from_slice(&folder.read("p.json")).unwrap();
    let site = json["sites"]
        .as_array()
        .unwrap()
        .iter()
        .find(|site| site["variable"] == "tile" && site["op"] == "load")
        .unwrap();
    assert!(
        site["space"] == "shared"
            && site["requests"] == 128
            && site["conflicts"] == 128 * 31
            && site["file"] == "t.wgsl",
        "{site}"
    );
    assert!(json["kind"] == "profile" && json["workgroups_traced"] == 4 && json["findings"][0]["line"] == site["line"]);
}

#[test]
fn the_exit_status_follows_errors_deny_and_allow() {
    let folder = folder();
    let code = |more: &str| folder.run(&format!("{TILED} {more}")).code;
    let denied = ["", "--allow bank-conflict:a", "--allow bank-conflict:tile"]
        .map(|allow| code(&format!("--deny bank-conflict {allow}")));
    assert_eq!((denied, code("--allow banks")), ([1, 1, 0], 2));
    let idle =
        |exact: &str| folder.run(&format!("profile t.wgsl --entry naive --groups 1 --bind n=32 --fill zeros {exact}"));
    let strayed = idle("");
    assert_eq!(strayed.code, 1);
    assert_says(
        &strayed.out.split_whitespace().collect::<Vec<_>>().join(" "),
        &["error[out-of-bounds]", "made up from the grid; bind `a`"],
    );
}

#[test]
fn passes_give_one_report_and_the_outputs_of_a_plain_run() {
    let folder = folder().with("p.toml", include_str!("../../examples/passes.toml").replace("\"-\"", "\"z.json\""));
    let json = folder.run("profile p.toml --exact --json -").json();
    assert!(
        json["workgroups_traced"] == 2
            && json["kernels"].as_array().unwrap().len() == 1
            && json["findings"] == serde_json::json!([])
    );
    assert_eq!(serde_json::from_slice::<Vec<f32>>(&folder.read("z.json")).unwrap()[..3], [0.0, 20.0, 40.0]);
}

#[test]
fn a_report_opens_with_its_answer_and_links_lines_to_findings() {
    let folder = folder();
    let text = folder.run(&format!("{TILED} --html p.html")).ok().out;
    let opening = Vec::from_iter(text.lines().take(10)).join("\n");
    assert_says(&opening, &["tiled", "Errors: 0", "limited by", "1. bank-conflict in `tile` (line 31"]);
    assert!(!text.contains("constant load n"), "{text}");
    let page = String::from_utf8(folder.read("p.html")).unwrap();
    assert_says(&page, &["<h1>tiled</h1>", "href=\"#line0\"", "remark bad\">↳ shared load", "remark good\">↳ global"]);
    for link in page.split("href=\"#").skip(1) {
        assert_says(&page, &[&format!("id=\"{}\"", link.split('"').next().unwrap())]);
    }
}

#[test]
fn counts_from_a_sample_are_shown_for_the_whole_launch() {
    let sampled = crate::support::edited("profile", |profile| {
        let kernel = &mut profile["kernels"][0];
        kernel["workgroups_launched"] = (1000 * kernel["workgroups_traced"].as_u64().unwrap()).into();
        profile["sites"][0]["requests"] = 77.into();
    });
    let text = Folder::new().with("p.json", sampled).run("report p.json").ok().out;
    assert_says(&text, &["77000 ×", "scaled up"]);
}

#[test]
fn a_comparison_names_the_findings_fixed_and_added() {
    let folder = folder();
    folder.run(&format!("{TILED} --json before.json")).ok();
    folder.run(&format!("{TILED} --set PITCH=33 --json after.json")).ok();
    let rules = |files: &str, side: &str| {
        let json = folder.run(&format!("compare {files} --json -")).json();
        Vec::from_iter(json[side].as_array().into_iter().flatten().map(|finding| finding["rule"].clone()))
    };
    assert_eq!(rules("before.json after.json", "fixed"), ["bank-conflict"]);
    assert_eq!(rules("after.json before.json", "added"), ["bank-conflict"]);
    assert!(rules("before.json after.json", "added").is_empty());
    assert_says(&folder.run("compare before.json after.json").out, &["Findings fixed", "before  ", "after  "]);
}
