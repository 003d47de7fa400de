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
        &["error[out-of-bounds]", "generated input of `a`"],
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
