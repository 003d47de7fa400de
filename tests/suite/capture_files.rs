//! What can be done with a capture file, and what is done with a damaged one.

use std::io::{Cursor, Read, Write};

use gpumem::job::{Agreement, Capture};
use serde_json::{Value, json};

use crate::support::{Folder, assert_says, gpu};

/// `tests/programs/command.js` under Deno. Every later release must open it: never edit it.
const FIXTURE: &[u8] = include_bytes!("../fixtures/capture-1.gpumem");

fn entries_of(capture: &[u8]) -> Vec<(String, Vec<u8>)> {
    let mut zip = zip::ZipArchive::new(Cursor::new(capture)).unwrap();
    let names = Vec::from_iter(zip.file_names().map(|name| name.unwrap().to_string()));
    let read = |name: String| {
        let mut bytes = Vec::new();
        zip.by_name(&name).unwrap().read_to_end(&mut bytes).unwrap();
        (name, bytes)
    };
    names.into_iter().map(read).collect()
}

pub fn manifest_of(capture: &[u8]) -> Value {
    serde_json::from_slice(&entries_of(capture).into_iter().find(|(name, _)| name == "manifest.json").unwrap().1)
        .unwrap()
}

fn repacked(change: impl Fn(&str, Vec<u8>) -> Vec<u8>) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries_of(FIXTURE) {
        zip.start_file(&name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(&change(&name, bytes)).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn with_manifest(manifest: &Value) -> Folder {
    let capture = repacked(|name, bytes| if name == "manifest.json" { manifest.to_string().into() } else { bytes });
    Folder::new().with("c.gpumem", capture)
}

fn edited(pointer: &str, value: Value) -> Folder {
    let mut manifest = manifest_of(FIXTURE);
    *manifest.pointer_mut(pointer).unwrap() = value;
    with_manifest(&manifest)
}

fn folder() -> Folder {
    Folder::new().with("c.gpumem", FIXTURE)
}

#[test]
fn the_first_format_opens_whole() {
    let capture = Capture::open(folder().path("c.gpumem")).unwrap();
    let calls = Vec::from_iter(capture.kernels().into_iter().map(|kernel| (kernel.name, kernel.calls, kernel.kept)));
    let expected =
        [("accumulate rows", 41, vec![1, 2]), ("plan", 1, vec![3]), ("overrun", 1, vec![4]), ("shrink", 1, vec![5])];
    assert_eq!(calls, expected.map(|(name, calls, kept)| (name.to_owned(), calls, kept)));
    assert!(capture.replay(&gpu(), 0).unwrap().kernels.iter().all(|kernel| kernel.outputs <= Agreement::Close));
    // The override of 5, the input from its 64th word on, and the uniform at its dynamic offset.
    let output = capture.job(1).unwrap().prepare().unwrap().emulate(32).unwrap().read::<u32>("output").unwrap();
    assert_eq!(output[..2], [5 * 64 + 2, 5 * 65 + 2]);
}

#[test]
fn a_profile_weighs_each_dispatch_by_the_calls_that_it_stands_for() {
    let folder = folder();
    let seconds = |flags: &str| {
        let profile = folder.run(&format!("profile c.gpumem --gpu a40 --json - {flags}")).json();
        profile["kernels"][0]["predictions"][0]["seconds"].as_f64().unwrap()
    };
    let expected = 40.0 * seconds("--dispatch 1") + seconds("--dispatch 2");
    assert!((seconds("--kernel-name rows") / expected - 1.0).abs() < 1e-9);
    let text = folder.run("profile c.gpumem --gpu a40 --tuning software").out;
    let order = ["predicted on A40", "error[out-of-bounds]", "advice[tiny-dispatches]", "note[oversized-binding]"];
    assert!(order.map(|part| text.find(part).unwrap()).is_sorted(), "{text}");
    assert_says(&text, &["`spare` is bound to 4 MiB", "first 2 KiB", "5 of 44 calls were checked"]);
}

#[test]
fn times_are_measured_where_the_adapter_is_taken_for_a_gpu() {
    for (tuning, heading) in [("discrete", "measured by replay"), ("software", "Time, predicted on")] {
        assert_says(&folder().run(&format!("profile c.gpumem --tuning {tuning}")).out, &[heading]);
    }
}

#[test]
fn exact_fails_on_calls_that_were_not_kept() {
    let ran = folder().run("profile c.gpumem --exact --kernel-name rows");
    assert_eq!(ran.code, 1);
    assert_says(&ran.out, &["error[incomplete]", "capture with --all"]);
    folder().run("profile c.gpumem --exact --kernel-name plan").ok();
}

#[test]
fn repeated_replays_have_an_interval_to_compare_by() {
    let run = folder().run("run c.gpumem --repeat 7 --json -").json();
    assert_eq!(run["kernel"]["samples"], 7);
    assert!(run["kernel"]["low"].as_f64() < run["kernel"]["high"].as_f64());
}

#[test]
fn a_kernel_without_data_does_not_make_a_program_look_faster() {
    let mut manifest = manifest_of(FIXTURE);
    manifest["dispatches"].as_array_mut().unwrap().pop();
    let folder = with_manifest(&manifest).with("whole.gpumem", FIXTURE);
    folder.run("profile whole.gpumem --json whole.json");
    folder.run("profile c.gpumem --json part.json");
    folder.run("compare whole.json part.json").refused(&["no counts for `shrink`"]);
}

#[test]
fn a_replay_that_differs_says_where() {
    let folder = edited("/kernels/0/overrides/3", json!(6));
    let ran = folder.run("run c.gpumem --verify");
    assert_eq!(ran.code, 1);
    assert_says(&ran.out, &["`output` holds 386 at byte 0, where the program had 322"]);
}

#[test]
fn bindings_that_overlap_are_one_buffer_again() {
    let mut manifest = manifest_of(FIXTURE);
    let bindings = manifest["dispatches"][0]["bindings"].as_array_mut().unwrap();
    bindings.iter_mut().filter(|binding| binding["slot"][1] != 7).for_each(|binding| binding["resource"] = json!(1));
    assert_says(&with_manifest(&manifest).run("profile c.gpumem --kernel-name rows").out, &["error[race]"]);
}

#[test]
fn an_export_runs_as_its_dispatch_does_and_replaces_nothing() {
    let folder = folder();
    assert_says(&folder.run("export c.gpumem").ok().out, &["accumulate rows 1, 2 41"]);
    folder.run("export c.gpumem -o out").refused(&["choose one kernel", "`plan`"]);
    folder.run("export c.gpumem --kernel-name rows -o out").ok();
    let direct = folder.run("run c.gpumem --dispatch 1 --save output=-").ok().out;
    assert_eq!(folder.run("run out/job.toml --save output=-").ok().out, direct);
    assert!(folder.read("out/input.npy").starts_with(b"\x93NUMPY"));
    folder.run("export c.gpumem --dispatch 2 -o out").refused(&["exists already"]);
    assert_says(&folder.run("export c.gpumem --dispatch 5 -o mips").ok().err, &["`picture` is left unbound"]);
}

#[test]
fn tuning_takes_overrides_and_constants_and_keeps_the_invocations() {
    let ranking =
        folder().run("tune c.gpumem --kernel-name rows --set WIDTH=16,64,128 --set BIAS=0,0,1 --json -").json();
    assert_eq!([&ranking["variants"], &ranking["dropped"]].map(|list| list.as_array().unwrap().len()), [6, 3]);
    folder().run("tune c.gpumem --kernel-name rows --set TILE=1,2").refused(&["no override or constant `TILE`"]);
}

#[test]
fn a_baseline_accepts_known_errors_wherever_they_move_and_no_others() {
    let kernel = |body: &str| crate::support::kernel(&crate::support::arrays(&[("a", "u32"), ("b", "u32")]), 64, body);
    let folder = folder()
        .with("old.wgsl", kernel("a[id.x + 1u] = 1u;"))
        .with("moved.wgsl", kernel("\n\n  a[id.x + 1u]  = 1u;"))
        .with("new.wgsl", kernel("a[id.x + 1u] = 1u;\nb[id.x + 1u] = 1u;"));
    let profile = |file: &str, flags: &str| folder.run(&format!("profile {file} --threads 64 --fill zeros {flags}"));
    assert_eq!(profile("old.wgsl", "").code, 1);
    profile("old.wgsl", "--save-baseline known.toml").ok();
    profile("moved.wgsl", "--baseline known.toml").ok();
    assert_eq!(profile("new.wgsl", "--baseline known.toml").code, 1);
    profile("old.wgsl", "--baseline none.toml").refused(&["--save-baseline makes one"]);
    profile("old.wgsl", "--save-baseline old.wgsl").refused(&["also an input"]);
    assert_eq!(folder.run("profile c.gpumem --baseline known.toml").code, 1);
    folder.run("profile c.gpumem --save-baseline known.toml").ok();
    folder.run("profile c.gpumem --baseline known.toml").ok();
}

#[test]
fn a_file_may_not_claim_or_unpack_to_more_than_the_limits() {
    let cases = [
        ("/format", json!(2), "install a newer one"),
        ("/kinds/0/kernel", json!(9), "a kernel that it lacks"),
        ("/kinds/0/calls", json!(u64::MAX), "past all bounds"),
        ("/dispatches/0/kind", json!(9), "a kind of dispatch that it lacks"),
        ("/dispatches/0/bindings/0/before/bytes", json!(1_u64 << 40), "more than the limit of 4 GiB"),
        ("/dispatches/0/bindings/0/before/bytes", json!(1 << 20), "does not match its chunks"),
        ("/dispatches/0/bindings/0/before/chunks/0", json!("../../x"), "the capture lacks"),
    ];
    for (pointer, value, message) in cases {
        edited(pointer, value).run("profile c.gpumem").refused(&[message]);
    }
    let bomb = repacked(|name, bytes| if name.starts_with("chunks") { vec![0; 1 << 20] } else { bytes });
    Folder::new().with("c.gpumem", bomb).run("run c.gpumem").refused(&["passes the limit of 64 KiB"]);
    Folder::new().with("c.gpumem", &FIXTURE[..FIXTURE.len() / 2]).run("run c.gpumem").refused(&["not a whole file"]);
}

#[test]
fn a_label_never_becomes_a_path() {
    let folder = edited("/kernels/0/module_label", json!("../escaped.wgsl"));
    folder.run("export c.gpumem --dispatch 1 -o a/b").ok();
    assert_eq!([folder.0.path(), &folder.path("a")].map(|path| path.read_dir().unwrap().count()), [2, 1]);
}

#[test]
fn no_change_to_a_manifest_makes_it_panic() {
    fn leaves(value: &Value, pointer: String, all: &mut Vec<String>) {
        match value {
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(at, item)| leaves(item, format!("{pointer}/{at}"), all))
            }
            Value::Object(fields) => {
                fields.iter().for_each(|(key, field)| leaves(field, format!("{pointer}/{key}"), all))
            }
            _ => {}
        }
        all.push(pointer);
    }
    let gpu = gpu();
    let options = gpumem::profile::Options { patience: std::time::Duration::from_millis(20), ..Default::default() };
    let mut pointers = Vec::new();
    leaves(&manifest_of(FIXTURE), String::new(), &mut pointers);
    let values = [
        json!(0),
        json!(1),
        json!(3),
        json!(65_537),
        json!(u64::MAX),
        json!(-1),
        json!(""),
        json!("r8unorm"),
        json!([]),
        Value::Null,
    ];
    let mut random = fastrand::Rng::with_seed(15);
    let mut opened = 0;
    for _ in 0..400 {
        let folder = edited(random.choice(&pointers).unwrap(), random.choice(&values).unwrap().clone());
        let Ok(capture) = Capture::open(folder.path("c.gpumem")) else { continue };
        let capture = capture.timeout(std::time::Duration::from_secs(1));
        let _ = (
            capture.profile(&gpu, &options),
            capture.emulate(32),
            capture.export(random.usize(1..6), folder.path("out")),
        );
        opened += 1;
    }
    assert!(opened > 40, "{opened}");
}
