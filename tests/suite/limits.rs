//! Input past the limits is refused, and mutated input never panics.

use gpumem::report::{Comparison, Saved, read_curve};
use gpumem::shader::{Preprocessor, Shader};
use serde_json::{Value, json};

use crate::support::{Folder, KINDS, SAXPY, arrays, assert_says, fixture, gpu, kernel, message, profile_zeros};

fn with_body(body: &str) -> String {
    kernel(&arrays(&[("a", "u32")]), 64, body)
}

#[test]
fn shaders_are_taken_up_to_the_limits_and_refused_past_them() {
    let sum = |terms: usize| with_body(&format!("a[id.x] = lane{};", " + id.x".repeat(terms)));
    let arms = |count: u32| {
        with_body(&(0..count).fold("if lane == 999u {}".into(), |text: String, arm| {
            format!("{text} else if lane == {arm}u {{ a[id.x] = {arm}u; }}")
        }))
    };
    let calls = |depth: u32, each: usize| {
        (1..depth).fold("fn f0() { a[0] = 1u; }".into(), |text: String, f| {
            format!("{text} fn f{f}() {{ {} }}", format!("f{}();", f - 1).repeat(each))
        }) + &with_body(&format!("f{}();", depth - 1))
    };
    let gpu = gpu();
    let crashes_on_arms = gpu.info().driver.contains("Mesa 25.0.");
    if crashes_on_arms {
        crate::support::skip("the part with 100 `else if` arms, on which Mesa 25.0 crashes");
    }
    for wgsl in [sum(2000), arms(if crashes_on_arms { 40 } else { 100 }), calls(60, 1)] {
        assert_eq!(profile_zeros(&gpu, &wgsl, "sm_90", 1, 256).workgroups_traced, 1);
    }
    let nested = with_body(&format!("a[0] = {}1u{};", "(".repeat(100_000), ")".repeat(100_000)));
    let members = with_body(&format!("a[0] = id{}.x;", ".xyz".repeat(100_000)));
    for (wgsl, phrase) in [
        (sum(200_000), "2048 operators"),
        (members, "2048"),
        (arms(5000), "256 deep"),
        (nested, "256 deep"),
        (with_body(&format!("a[0] = {}1u{};", "(".repeat(200), ")".repeat(200))), "199 deep"),
        (with_body(&format!("{}{}", "{".repeat(128), "}".repeat(128))), "127"),
        (calls(3000, 1), "64 nested calls"),
        (calls(40, 2), "written out"),
        (calls(18, 2), "200000 statements"),
        (" ".repeat(17 << 20), "16 MiB"),
    ] {
        assert_says(&message(gpu.kernel(&wgsl)), &[phrase]);
    }
}

#[test]
fn a_header_that_claims_a_huge_size_is_refused() {
    let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000000,), }\n";
    let npy = [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), &[0; 16]].concat();
    let mut png = Vec::new();
    png::Encoder::new(&mut png, 1 << 30, 1 << 30)
        .write_header()
        .unwrap()
        .write_chunk(png::chunk::IDAT, &[0; 16])
        .unwrap();
    let folder = Folder::new().with("k.wgsl", SAXPY).with("x.npy", npy).with("x.png", png);
    folder.run("run k.wgsl --threads 4 --fill zeros --bind x=x.npy").refused(&["cut short"]);
    folder.run("run k.wgsl --threads 4 --fill zeros --bind x=x.png").refused(&["x.png"]);
}

/// Cuts, repeats or replaces a few stretches.
pub fn mutated(random: &mut fastrand::Rng, text: &str, fillers: &[&str]) -> String {
    let mut tokens: Vec<&str> = text.split_inclusive(|c: char| !c.is_alphanumeric()).collect();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..tokens.len());
        match random.u32(..3) {
            0 => drop(tokens.remove(at)),
            1 => tokens[at] = tokens[random.usize(..tokens.len())],
            _ => tokens.insert(at, random.choice(fillers).unwrap()),
        }
    }
    tokens.concat()
}

#[test]
fn mutated_shaders_and_curves_give_errors_or_results() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut outcomes = [0; 2];
    let shaders = [
        include_str!("../../shaders/sgemm.wgsl"),
        include_str!("../../shaders/stream.wgsl"),
        "#define N 4\n#if N > 2 && defined(N)\nconst A = #{N};\n#else\n#error no\n#endif\n",
    ];
    let curve: String = (10..30).map(|octave| format!("{},{}\n", 1_u64 << octave, 10 + octave / 8 * 40)).collect();
    for round in 0..1500 {
        let text = mutated(
            &mut random,
            shaders[round % 3],
            &["é", "\n#if ", "/*", "4294967295u", "-", "&", "(", "}", "\0", "\r", "0"],
        );
        let shader = Preprocessor::default()
            .expand("k.wgsl", &text)
            .and_then(|source| Shader::parse(source, Default::default()));
        let entries =
            shader.and_then(|shader| shader.entry_names().try_for_each(|name| shader.entry(Some(name), &[]).map(drop)));
        assert!(!entries.as_ref().is_err_and(|error| error.to_string().contains("naga failed")), "{text}");
        outcomes[usize::from(entries.is_ok())] += 1;
        if let Ok(curve) = read_curve(&mutated(
            &mut random,
            &curve,
            &["1e308", "0", "-", ";", "\"", "1e-320", "999999999999999999999"],
        )) {
            let levels = gpumem::probe::levels::detect(&curve.points, Default::default());
            let saved = Saved::from(gpumem::report::Report::Levels(gpumem::report::CurveLevels { levels, curve }));
            assert!(Saved::from_json(&saved.json()).is_ok() && !saved.html().is_empty() && saved.text().contains('\n'));
        }
    }
    assert!(outcomes.iter().all(|count| *count > 100), "{outcomes:?}");
}

#[test]
fn mutated_bindings_give_errors_or_results() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut codes = [0; 3];
    let wgsl = "struct P { n: u32, v: vec3f, m: array<vec4i, 2> } @group(0) @binding(0) var<uniform> p: P; @group(0) @binding(1) var<storage, read_write> a: array<vec2f>;
        @compute @workgroup_size(1) fn main() { a[p.n].x = p.v.y; }";
    let folder = Folder::new().with("k.wgsl", wgsl);
    for round in 0..60 {
        let mut bindings = [r#"p={"n":1,"v":[1,2,3],"m":[[1,2,3,4],[5,6,7,8]]}"#.to_owned(), "a=rand:4x2".to_owned()];
        bindings[round % 2] =
            mutated(&mut random, &bindings[round % 2], &["-", "1e99", "[", "null", "99999999999999999999", "0", "x"]);
        let ran = folder.run(&format!("run k.wgsl --groups 1 --bind {} --bind {}", bindings[0], bindings[1]));
        assert!([0, 2].contains(&ran.code), "{bindings:?}: {}", ran.err);
        codes[ran.code as usize] += 1;
    }
    assert!(codes[0] > 0 && codes[2] > 0, "{codes:?}");
}

/// Replaces one value, or empties one list, at a random depth.
fn spoil(random: &mut fastrand::Rng, value: &mut Value) {
    match value {
        Value::Array(items) if !items.is_empty() && random.u32(..6) > 0 => {
            let at = random.usize(..items.len());
            spoil(random, &mut items[at]);
        }
        Value::Object(fields) if !fields.is_empty() => {
            let at = random.usize(..fields.len());
            spoil(random, fields.values_mut().nth(at).unwrap());
        }
        Value::Array(items) => items.clear(),
        Value::String(text) => *text = random.choice(["", "é\n\u{1b}", "x"]).unwrap().repeat(random.usize(1..200)),
        Value::Number(number) if number.is_u64() => {
            *value = json!(random.choice([0, 1, u32::MAX.into(), u64::MAX]).unwrap())
        }
        _ => *value = json!(random.choice([0.0, -1.0, 1e308, 1e-308]).unwrap()),
    }
}

#[test]
fn mutated_results_are_refused_or_drawn() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut drawn = 0;
    for kind in KINDS {
        let whole = serde_json::from_str::<Value>(&fixture(kind)).unwrap();
        let original = Saved::from_json(&fixture(kind)).unwrap();
        for _ in 0..200 {
            let mut json = whole.clone();
            (0..3).for_each(|_| spoil(&mut random, &mut json));
            let Ok(saved) = Saved::from_json(&json.to_string()) else { continue };
            std::hint::black_box((
                saved.text(),
                saved.html(),
                saved.markdown(),
                saved.csv(),
                saved.sarif(),
                saved.benchmark_json(),
            ));
            let compared =
                Comparison::new(vec![("a".into(), saved.report), ("b".into(), original.report.clone())], 0.1);
            std::hint::black_box(
                compared.map(|compared| Saved::from(gpumem::report::Report::Compare(compared)).html()).ok(),
            );
            drawn += 1;
        }
    }
    assert!(drawn > 300, "{drawn}");
}

#[test]
fn mutated_models_are_refused_or_predict_a_time() {
    let mut random = fastrand::Rng::with_seed(4);
    let model = gpumem::hardware::GpuModel::named("a40").unwrap().to_toml();
    let mut predicted = 0;
    for _ in 0..80 {
        let mut lines = Vec::from_iter(model.lines().map(String::from));
        let is_number =
            |line: &&mut String| line.split_once(" = ").is_some_and(|(_, value)| value.starts_with(char::is_numeric));
        let line = random.choice(Vec::from_iter(lines.iter_mut().filter(is_number))).unwrap();
        let value = random.choice(["0", "1", "3", "-1", "1e-300", "1e300", "nan", "inf", "4294967295"]).unwrap();
        *line = format!("{} = {value}", line.split_once(" = ").unwrap().0);
        let changed = line.clone();
        let folder = Folder::new().with("k.wgsl", crate::support::SAXPY).with("m.toml", lines.join("\n"));
        let ran = folder.run("profile k.wgsl --threads 1024 --fill zeros --gpu m.toml");
        assert!([0, 2].contains(&ran.code), "{changed}: {}", ran.err);
        assert!(!ran.out.contains("NaN") && !ran.out.contains("inf "), "{changed}: {}", ran.out);
        predicted += u32::from(ran.code == 0);
    }
    assert!(predicted > 5, "{predicted}");
}

#[test]
fn a_shader_at_the_limits_needs_little_of_its_callers_stack() {
    let sum = format!("a[id.x] = lane{};", " + id.x".repeat(2000));
    let nested = format!("{} a[id.x] = lane + 2000u * id.x; {}", "if id.x < 64u {".repeat(60), "}".repeat(60));
    let gpu = gpu();
    let run = || {
        for body in [sum, nested] {
            let kernel = gpu.kernel(&with_body(&body)).unwrap();
            // Two bindings, so that the kernel is analysed and rewritten.
            let options = gpumem::ManagedOptions { binding_bytes: 64 << 10, ..Default::default() };
            let mut a = gpu.managed_with::<u32>(32 << 10, options).unwrap();
            kernel.launch().bind("a", &mut a).groups(1).profile().unwrap();
            kernel.launch().bind("a", &mut a).groups(512).run().unwrap();
            assert_eq!(a.host(..3).unwrap(), [0, 2001, 4002]);
        }
    };
    // A quarter of what Windows gives a program.
    std::thread::scope(|scope| {
        drop(std::thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, run).unwrap())
    });
}

#[test]
fn a_feature_that_the_adapter_lacks_is_named() {
    use naga::valid::Capabilities;
    let refusal = |wgsl: String| message(Shader::parse(wgsl.as_str().into(), Capabilities::default()));
    let half = format!("enable f16; {}", with_body("a[0] = u32(f16(lane));"));
    assert_says(&refusal(half), &["the shader is valid, but this adapter lacks `f16`"]);
    let both = with_body("a[0] = u32(u64(subgroupAdd(lane)));");
    assert_says(&refusal(both), &["lacks 64-bit integers and subgroups"]);
}
