//! `gpumem tune`.

use serde_json::{Value, json};

use crate::support::{Folder, arrays, assert_says, kernel};

/// Doubles `x`. The invocations of a workgroup are `STRIDE` apart, and each takes `ITEMS` elements.
const DOUBLE: &str = "
    override STRIDE: u32 = 1;
    override FACTOR: f32 = 2;
    @group(0) @binding(0) var<storage> x: array<f32>;
    @group(0) @binding(1) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size(256) fn main(@builtin(global_invocation_id) id: vec3u) {
        for (var item = 0u; item < ITEMS; item++) {
            let place = ((id.x + item * (65536u / ITEMS)) * STRIDE) % 65536u;
            y[place] = FACTOR * x[place] + f32(id.x) * 1e-12;
        }
    }";

fn tune(arguments: &str) -> crate::support::Ran {
    Folder::new().with("k.wgsl", DOUBLE).run(&format!("tune k.wgsl --threads 64Ki/ITEMS --fill rand {arguments}"))
}

fn sets(variants: &Value) -> Value {
    variants.as_array().unwrap().iter().map(|variant| variant["set"].clone()).collect()
}

#[test]
fn every_combination_is_ranked_for_each_gpu_on_the_same_input() {
    let ranking = tune("--set STRIDE=33,1 --define ITEMS=1,4 --gpu a40,m1 --json -").json();
    let variants = ranking["variants"].as_array().unwrap();
    assert_eq!(Vec::from_iter(variants.iter().map(|variant| &variant["set"]["STRIDE"])), [1, 1, 33, 33]);
    assert!(variants.is_sorted_by_key(|variant| variant["seconds"].as_f64()));
    assert!(variants.iter().all(|variant| variant["predictions"][1]["gpu"] == "M1"));
    assert_says(
        &tune("--set STRIDE=33,1 --define ITEMS=1 --tuning software").ok().out,
        &["Predicted, not measured", "Predicted on H100-SXM"],
    );
}

#[test]
fn variants_that_race_differ_or_do_not_compile_are_dropped() {
    let ranking = tune("--set FACTOR=3,2,2.000001 --define ITEMS=1 --json -").json();
    assert_eq!(sets(&ranking["dropped"]), json!([{"FACTOR": 3, "ITEMS": 1}]));
    assert_says(&ranking["dropped"].to_string(), &["its output differs", "`y` holds"]);

    let ranking = tune("--set STRIDE=0,1 --define ITEMS=1,1u*( --json -").json();
    assert_eq!(sets(&ranking["variants"]), json!([{"ITEMS": 1, "STRIDE": 1}]));
    assert_eq!(ranking["dropped"].as_array().unwrap().len(), 3);
    assert_eq!(tune("--set STRIDE=0,2 --define ITEMS=1").code, 1);
}

#[test]
fn neither_a_large_total_nor_coming_first_saves_a_wrong_variant() {
    let dropped = |value: &str, values: &str| {
        let declarations = format!("override V: f32; {}", arrays(&[("x", "f32"), ("y", "f32")]));
        let folder = Folder::new().with("k.wgsl", kernel(&declarations, 64, &format!("y[id.x] = {value};")));
        sets(&folder.run(&format!("tune k.wgsl --threads 256 --fill rand --set V={values} --json -")).json()["dropped"])
    };
    assert_eq!(dropped("select(select(x[id.x], 0.0, V == 2.0), 1e7 + V, id.x == 0u)", "0,1,2"), json!([{"V": 2}]));
    assert_eq!(dropped("sqrt(x[id.x] - 2.0 * V)", "1,0"), json!([{"V": 1}]));
}

#[test]
fn outputs_are_compared_by_their_own_types() {
    let dropped = |variables: &str, body: &str| {
        let folder = Folder::new().with("k.wgsl", kernel(&format!("override V: f32; {variables}"), 64, body));
        sets(&folder.run("tune k.wgsl --threads 64 --fill rand --set V=1,0,0.000001 --json -").json()["dropped"])
    };
    let image = "@group(0) @binding(0) var t: texture_storage_2d<rgba8unorm, write>;";
    let cases = [
        (arrays(&[("y", "f32")]), "y[id.x] = exp(V * 100.0 + f32(id.x) * 0.01);"),
        ("struct S { sum: f32, count: u32 }".to_owned() + &arrays(&[("y", "S")]), "y[id.x] = S(1.0, 2000u + u32(V));"),
        (image.to_owned(), "textureStore(t, id.xy, vec4f(V, 0.5, 0.5, 1.0));"),
    ];
    for (variables, body) in cases {
        assert_eq!(dropped(&variables, body), json!([{"V": 1}]), "{body}");
    }
}

#[test]
fn variants_that_use_different_variables_get_the_same_random_data() {
    let body = "y[id.x] = x[id.x];\n#if USES\n y[id.x] += 0.0 * lut[0];\n#endif";
    let wgsl = kernel(&arrays(&[("lut", "f32"), ("x", "f32"), ("y", "f32")]), 64, body);
    let ranking =
        Folder::new().with("k.wgsl", wgsl).run("tune k.wgsl --threads 64 --fill rand --define USES=0,1 --json -");
    assert_eq!(sets(&ranking.json()["dropped"]), json!([]));
}

#[test]
fn variants_that_are_one_program_are_pointed_out() {
    let text = |more: &str| tune(&format!("--define ITEMS=1 {more}")).ok().out;
    assert_eq!(
        ["--define UNUSED=0,1", "--set STRIDE=1,3"].map(|more| text(more).contains("same program")),
        [true, false]
    );
}

#[test]
fn a_real_gpu_ranks_by_its_own_clock() {
    let ranking = tune("--define ITEMS=1,4 --tuning discrete --json -").json();
    assert_eq!((&ranking["gpus"], &ranking["mean_error"]), (&json!([]), &Value::Null));
    assert!(ranking["variants"].as_array().unwrap().iter().all(|variant| variant["seconds"].as_f64() > Some(0.0)));
    let shown = Folder::new().with("tuned.json", ranking.to_string()).run("report tuned.json").ok().out;
    assert_says(&shown, &["2 of 2 variants", "Measured on"]);
}

#[test]
fn slips_are_refused() {
    tune("--define ITEMS=1").refused(&["nothing to try"]);
    tune("--define ITEMS=1 --set STRIDE=1,x").refused(&["`x` is not a number"]);
    tune("--define ITEMS=1 --set STRIDES=1,3").refused(&["STRIDES"]);
    tune("--set STRIDE=1,3").refused(&["64Ki/ITEMS", "--set and --define"]);
    tune("--define ITEMS=1,2 --check x").refused(&["nothing writes `x`"]);
    tune("--define ITEMS=1,2 --save y=y.npy").refused(&["not saved"]);
}
