use gpumem::shader::{Preprocessor, Shader};

use crate::support::{Folder, assert_says, message};

fn words(text: &str, preprocessor: Preprocessor) -> String {
    preprocessor.expand("k.wgsl", text).unwrap().text().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn conditionals_nest_and_take_one_arm() {
    let text = "#if N > 2 && defined(FAST)\na\n#elif N == 2\nb\n#ifndef FAST\nc\n#else\nd\n#endif\n#else ifdef FAST\ne\n#else\nf\n#endif";
    let with = |n, fast: bool| {
        words(text, Preprocessor::default().define("N", n).define(if fast { "FAST" } else { "OTHER" }, ""))
    };
    assert_eq!(
        [with("3", true), with("2", false), with("2", true), with("1", true), with("3", false)],
        ["a", "b c", "b d", "e", "f"]
    );
}

#[test]
fn macros_replace_whole_words_outside_comments_and_yield_to_the_caller() {
    let text = "#define N 4 // size\n#define M (N * N)\n#define SELF SELF\nM N1 #{N}u SELF /* #error\n#error N */ N";
    assert_eq!(words(text, Preprocessor::default()), "(4 * 4) N1 4u SELF 4");
    assert_eq!(words(text, Preprocessor::default().define("N", "8")), "(8 * 8) N1 8u SELF 8");
}

#[test]
fn errors_name_the_included_file_and_its_own_line() {
    let folder =
        Folder::new().with("lib/util.wgsl", "#import util\n#define ONE 1\n\nfn f() -> u32 { return ONE + oops; }");
    let text = "#import util\n#include \"util.wgsl\"\nfn main() {}";
    let source = Preprocessor::default().include(folder.path("lib")).expand(folder.path("k.wgsl"), text).unwrap();
    assert_eq!(source.text().matches("fn f()").count(), 1);
    let error = Shader::parse(source, Default::default()).unwrap_err();
    assert!(error.location().unwrap().to_string().ends_with("util.wgsl:4"), "{error}");
}

#[test]
fn mistakes_and_other_dialects_are_named_at_their_line() {
    let doubling: String = (0..40).map(|n| format!("#define A{n} A{0} A{0}\n", n + 1)).collect();
    for (text, phrases) in [
        ("\n#ifdef A", &["no #endif", "k.wgsl:2"][..]),
        ("#endif", &["no #if"]),
        ("#if 1\n#else\n#else\n#endif", &["follows #else", "k.wgsl:3"]),
        ("#import nowhere", &["cannot find `nowhere`"]),
        ("#import bevy_pbr::mesh", &["naga_oil", "another preprocessor dialect"]),
        ("#define_import_path a::b", &["gpumem capture"]),
        ("let n = {{ size }};", &["template"]),
        ("#define MAX(a, b) a", &["macro with parameters"]),
        (&format!("{doubling}A0"), &["expands too far"]),
    ] {
        assert_says(&message(Preprocessor::default().expand("k.wgsl", text)), phrases);
    }
}

#[test]
fn a_directive_goes_on_after_a_backslash() {
    let text = "#define SUM 1 + \\\r\n 2\n#if defined(A) \\\n || \\\n defined(SUM)\nSUM\n#endif\noops";
    assert_eq!(words(text, Preprocessor::default()), "1 + 2 oops");
    let source = Preprocessor::default().expand("k.wgsl", text).unwrap();
    assert_eq!(Vec::from_iter(source.lines().map(|(location, _)| location.line)), [6, 8]);
}

#[test]
fn a_profile_shows_the_source_as_it_was_written() {
    let wgsl = "#define FAR (lane + 1000u)
@group(0) @binding(0) var<storage, read_write> a: array<u32>;
@compute @workgroup_size(4) fn main(@builtin(local_invocation_index) lane: u32) {
#ifdef NEVER
    a[lane] = 1u;
#endif
    let far = FAR; /* é */ let stray = a[FAR]; a[lane] = stray;
}";
    let folder = crate::support::Folder::new().with("k.wgsl", wgsl);
    let ran = folder.run("profile k.wgsl --groups 1 --fill zeros --json - --html page.html");
    let profile: serde_json::Value = serde_json::from_str(&ran.out).unwrap();
    let source = profile["source"].as_array().unwrap();
    assert_eq!(Vec::from_iter(source.iter().map(|line| line["text"].as_str().unwrap())), Vec::from_iter(wgsl.lines()));
    let left_out = source.iter().filter(|line| line["left_out"] == true).map(|line| line["line"].as_u64().unwrap());
    assert_eq!(Vec::from_iter(left_out), [1, 4, 5, 6]);

    let stray = &profile["findings"][0];
    let [column, width] = ["column", "width"].map(|key| stray[key].as_u64().unwrap() as usize);
    assert_eq!(String::from_iter(wgsl.lines().nth(6).unwrap().chars().skip(column - 1).take(width)), "a[FAR]");
    assert!(String::from_utf8(folder.read("page.html")).unwrap().contains("row left-out"));
}
