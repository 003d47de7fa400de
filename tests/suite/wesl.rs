use gpumem::shader::{Preprocessor, Shader};

use crate::support::{Folder, assert_says, message};

const MAIN: &str = "import package::data::{out, put as store};
import maths::scale;
import constants::OFFSET;

const FACTOR = 1000u;

@compute @workgroup_size(constants::LANES)
fn main(@builtin(local_invocation_index) lane: u32) {
    let out = 0x10u; // shadows the import
    @if(DOUBLE)
    store(lane, scale::twice(lane) + OFFSET);
    @else
    store(lane, out + OFFSET);
    package::data::out[lane] += FACTOR + u32(step(1e-5, .5)) * scale::step(1u);
}
";
const DATA: &str = "@group(0) @binding(0) var<storage, read_write> out: array<u32>;
fn unused() {}
/* Stores. */ fn put(index: u32,
                     value: u32) {
    @if(!STRAY) { out[index] = value; }
    @if(STRAY) { out[index + 1u] = value; }
}
";
const SCALE: &str = "const FACTOR = 2u;
fn twice(x: u32) -> u32 { return x * FACTOR; }
fn step(x: u32) -> u32 { return x * 100u; }
";
const GIVEN: &str = "crates/app/src/deep/k.wesl --include crates --define LANES=4 --define OFFSET=1 --groups 1";

fn project() -> Folder {
    Folder::new()
        .with("crates/app/src/deep/k.wesl", MAIN)
        .with("crates/app/src/data.wesl", DATA)
        .with("crates/maths/src/scale.wgsl", SCALE)
}

#[test]
fn imports_conditions_and_constants_give_the_right_values_whatever_the_names() {
    let run = |more: &str| project().run(&format!("run {GIVEN} --fill zeros --save data_out=- {more}")).ok().out;
    assert_eq!(run("--define DOUBLE").trim(), "[1101,1103,1105,1107]");
    assert_eq!(run("--define DOUBLE=false").trim(), "[1117,1117,1117,1117]");
}

#[test]
fn findings_name_the_original_file_line_and_identifier() {
    let main = "import package::data::put;\n@compute @workgroup_size(4)\nfn main(@builtin(local_invocation_index) i: u32) { put(i, i); }";
    for text in [DATA.to_owned(), format!("\u{feff}{}", DATA.replace('\n', "\r\n"))] {
        let folder = Folder::new().with("k.wesl", main).with("data.wesl", text);
        let ran = folder.run("profile k.wesl --define STRAY --groups 1 --bind out=zeros:4");
        assert_eq!(ran.code, 1);
        assert_says(&ran.out, &["error[out-of-bounds]", "`out`", "data.wesl:6:18", "@if(STRAY) { out[index + 1u]"]);
    }
}

#[test]
fn a_manifest_gives_the_root_and_a_module_is_one_under_any_path() {
    let main = "import super::super::data::put;\nimport lib::peek;
        @compute @workgroup_size(1) fn main() { put(0u, 7u); put(1u, peek::first()); }";
    let folder = Folder::new()
        .with("app/wesl.toml", "edition = \"2026_pre\"\nroot = \"shaders\"\n")
        .with("app/shaders/deep/k.wgsl", main)
        .with("app/shaders/data.wesl", DATA)
        .with("lib/peek.wesl", "fn first() -> u32 { return app::data::out[0] + 1u; }");
    let ran = folder.run("run app/shaders/deep/k.wgsl --include . --groups 1 --bind out=zeros:2 --save out=-");
    assert_eq!(ran.ok().out.trim(), "[7,8]");
}

#[test]
fn mistakes_are_named_with_their_remedy_or_their_line() {
    let folder = project();
    let alone = "run crates/app/src/deep/k.wesl --groups 1 --fill zeros";
    folder.run(alone).refused(&["cannot import", "include folder"]);
    folder.run(&format!("{alone} --include crates")).refused(&["`LANES`, `OFFSET` are not defined"]);
    for (scale, phrases) in [
        ("\nfn twice(x: u32 -> u32 {}", &["scale.wgsl:2"][..]),
        ("fn step(x: u32) -> u32 {\n  return x * nothing; }", &["`nothing`", "scale.wgsl:2:14"]),
        ("", &["no declaration `step`"]),
        (&format!("const a = {};", "(".repeat(100_000)), &["scale.wgsl", "deep"]),
    ] {
        project().with("crates/maths/src/scale.wgsl", scale).run(&format!("run {GIVEN} --fill zeros")).refused(phrases);
    }
    assert_says(&message(Preprocessor::default().expand("k.wesl", "#ifdef A\n#endif")), &["k.wesl:1"]);
}

#[test]
fn mutated_modules_give_errors_or_shaders() {
    let folder = project();
    let preprocessor =
        Preprocessor::default().include(folder.path("crates")).define("LANES", "4").define("OFFSET", "1");
    let mut random = fastrand::Rng::with_seed(17);
    let mut compiled = 0;
    for _ in 0..300 {
        let text =
            crate::limits::mutated(&mut random, MAIN, &["@if(A)", "@else", "::", "super", "é", "/*", "\n", "{}"]);
        let source = preprocessor.expand(folder.path("crates/app/src/deep/k.wesl"), &text);
        match source.and_then(|source| Shader::parse(source, Default::default())) {
            Ok(_) => compiled += 1,
            Err(error) => assert!(!error.to_string().contains("failed on this shader"), "{text}"),
        }
    }
    assert!(compiled > 0);
}

#[test]
fn comments_lose_no_line_and_arms_that_were_not_taken_are_marked() {
    let wesl = "// One.
        // Two.
        @group(0) @binding(0) var<storage, read_write> a: array<u32>; // Three.
        @compute @workgroup_size(1) fn main() {
            @if(NEVER) a[0] = 1u;
            a[0] = 2u;
        }";
    let profile = Folder::new().with("k.wesl", wesl).run("profile k.wesl --groups 1 --fill zeros --json -").json();
    let left_out = Vec::from_iter(profile["source"].as_array().unwrap().iter().map(|line| line["left_out"] == true));
    assert_eq!(left_out, [false, false, false, false, true, false, false]);
}

#[test]
fn a_finding_covers_the_name_as_it_was_written() {
    let main = "import package::data::out as o;
        @compute @workgroup_size(1) fn main() { let far = 9u; o[0] = o[far];
        o[1] = package::data::out[far]; }";
    let folder = Folder::new().with("k.wesl", main).with("data.wesl", DATA);
    let ran = folder.run("profile k.wesl --groups 1 --bind out=zeros:2 --json -");
    let profile: serde_json::Value = serde_json::from_str(&ran.out).unwrap();
    let marked =
        profile["findings"].as_array().unwrap().iter().filter(|finding| finding["rule"] == "out-of-bounds").map(
            |finding| {
                let [line, column, width] =
                    ["line", "column", "width"].map(|key| finding[key].as_u64().unwrap() as usize);
                &main.lines().nth(line - 1).unwrap()[column - 1..][..width]
            },
        );
    assert_eq!(Vec::from_iter(marked), ["o[far]", "out[far]"]);
}
