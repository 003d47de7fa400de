//! `gpumem run`.

use serde_json::json;

use crate::support::{Folder, SAXPY, assert_says};

/// A `.npy` file as NumPy lays it out.
pub fn npy(descr: &str, fortran: bool, shape: &str, data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let header = format!(
        "{{'descr': {descr}, 'fortran_order': {}, 'shape': {shape}, }}",
        if fortran { "True" } else { "False" }
    );
    let header = format!("{header:0$}\n", (header.len() + 11).next_multiple_of(64) - 11);
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()]
        .concat()
        .into_iter()
        .chain(data)
        .collect()
}

pub fn f32s(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// A kernel that leaves `a`, of type `ty`, as it is.
pub fn keeping(ty: &str) -> Folder {
    let structs = "struct P { position: vec3f, id: u32, _pad: f32 } struct List { n: u32, items: array<vec2f> }";
    Folder::new().with("k.wgsl", format!("{structs} @group(0) @binding(0) var<storage, read_write> a: {ty}; @compute @workgroup_size(1) fn main() {{ _ = &a; }}"))
}

const SHOW: &str = "run k.wgsl --groups 1 --bind a=a.npy --save a=-";

#[test]
fn saxpy_saves_one_runs_result_in_its_inputs_shape_however_often_it_repeats() {
    let folder = Folder::new().with("k.wgsl", SAXPY).with("y.npy", npy("'<f4'", false, "(2, 3)", f32s(&[10.0; 6])));
    let line = "run k.wgsl --threads 6 --bind a=2 --bind x=iota:6 --bind y=y.npy --save y=y.npy --repeat 7 --trace t.json --json -";
    let result = folder.run(line).json();
    assert!(
        result["kind"] == "run"
            && result["kernel_seconds"].as_f64().unwrap() > 0.0
            && result["kernel"]["samples"].as_u64().unwrap() > 3
    );
    let saved = folder.read("y.npy");
    let array = npyz::NpyFile::new(&saved[..]).unwrap();
    assert_eq!(
        (array.shape().to_vec(), array.into_vec::<f32>().unwrap()),
        (vec![2, 3], vec![10.0, 12.0, 14.0, 16.0, 18.0, 20.0])
    );
    assert_says(&String::from_utf8(folder.read("t.json")).unwrap(), &["traceEvents", "saxpy"]);
    assert_says(&folder.run("run k.wgsl --threads 1k --fill rand").ok().out, &["saxpy", "Share", "Kernel time"]);
}

#[test]
fn npy_files_are_converted_with_a_note() {
    let six = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    let doubles = || six.map(f64::from);
    let cases = [
        (
            "array<f32>",
            npy("'<f8'", false, "(6,)", doubles().into_iter().flat_map(f64::to_le_bytes)),
            json!(six),
            "float64 to float32",
        ),
        (
            "array<f32>",
            npy("'>f4'", false, "(6,)", six.into_iter().flat_map(f32::to_be_bytes)),
            json!(six),
            "big-endian",
        ),
        ("array<f32>", npy("'<f4'", true, "(2, 3)", f32s(&[1.0, 4.0, 2.0, 5.0, 3.0, 6.0])), json!(six), "Fortran"),
        (
            "array<u32>",
            npy("'|u1'", true, "(2, 2, 2)", [0, 4, 2, 6, 1, 5, 3, 7]),
            json!([0, 1, 2, 3, 4, 5, 6, 7]),
            "uint8",
        ),
        (
            "array<i32>",
            npy("'<i8'", false, "(2,)", [-7_i64, 9].into_iter().flat_map(i64::to_le_bytes)),
            json!([-7, 9]),
            "int64 to int32",
        ),
        (
            "array<vec3f>",
            npy("'<f4'", false, "(2, 3)", f32s(&six)),
            json!([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]),
            "padded to 16",
        ),
        ("array<vec2f>", npy("'<c8'", false, "(1,)", f32s(&six[..2])), json!([[1.0, 2.0]]), "imaginary"),
        (
            "array<P>",
            npy(
                "[('id', '|u1'), ('', '|V3'), ('position', '<f4', (3,))]",
                false,
                "(1,)",
                [9, 0, 0, 0].into_iter().chain(f32s(&six[..3])),
            ),
            json!([{"position": [1.0, 2.0, 3.0], "id": 9, "_pad": 0.0}]),
            "uint8",
        ),
    ];
    for (ty, file, expected, note) in cases {
        let folder = keeping(ty).with("a.npy", file);
        let ran = folder.run(SHOW);
        assert_says(&ran.err, &[note]);
        assert_eq!(ran.json(), expected);
        folder.run("run k.wgsl --groups 1 --bind a=a.npy --save a=a.npy").ok();
        assert_eq!(folder.run(SHOW).json(), expected, "{ty} after saving");
    }
}

#[test]
fn npy_files_are_refused_where_values_would_change() {
    let one = |descr, bytes: &[u8]| npy(descr, false, "(1,)", bytes.to_vec());
    for (ty, file, phrases) in [
        (
            "array<i32>",
            one("'<i8'", &(1_i64 << 40).to_le_bytes()),
            &["element 0", "int32 cannot hold 1099511627776"][..],
        ),
        ("array<u32>", one("'<i4'", &(-1_i32).to_le_bytes()), &["cannot hold -1"]),
        ("array<u32>", one("'<f4'", &f32s(&[0.5])), &["cannot hold 0.5"]),
        ("array<f32>", one("'<f8'", &1e300_f64.to_le_bytes()), &["cannot hold 1e300"]),
        ("array<f32>", one("'<i4'", &16_777_217_i32.to_le_bytes()), &["cannot hold 16777217"]),
        ("array<f32>", one("'<U1'", &[65, 0, 0, 0]), &["not a number"]),
        ("array<vec4f>", npy("'<f4'", false, "(4, 3)", f32s(&[0.0; 12])), &["(4, 3)", "vec4<f32>"]),
        ("array<vec3f>", npy("'<f4'", false, "(3, 4)", f32s(&[0.0; 12])), &["(3, 4)", "vec3<f32>"]),
        ("array<P>", npy("'<f4'", false, "(1, 5)", f32s(&[0.0; 5])), &["structured array"]),
        ("array<P>", one("[('id', '<u4')]", &[0; 4]), &["no field `position[0]`"]),
        ("array<f32, 2>", one("'<f4'", &[0; 4]), &["1 elements", "has 2"]),
        ("array<f32>", npy("'<f4'", false, "(999999999999,)", [0; 4]), &["cut short"]),
        ("array<f32>", npy("'<f4'", false, "(0,)", []), &["empty"]),
        ("array<f32>", b"1,2,3".to_vec(), &["not a .npy file"]),
    ] {
        keeping(ty).with("a.npy", file).run(SHOW).refused(phrases);
    }
}

#[test]
fn json_fills_structs_and_headers() {
    let folder = keeping("List").with("a.json", "\u{feff}{\"n\": 2, \"items\": [[1, 2], [3, 4.5]]}\r\n");
    assert_eq!(
        folder.run("run k.wgsl --groups 1 --bind a=a.json --save a=-").json(),
        json!({"n": 2, "items": [[1.0, 2.0], [3.0, 4.5]]})
    );
    folder.run(r#"run k.wgsl --groups 1 --bind a={"m":1}"#).refused(&["no member `m`", "`n`, `items`"]);
    folder.run(r#"run k.wgsl --groups 1 --bind a={"n":-1,"items":[[0,0]]}"#).refused(&["at `n`", "cannot hold -1"]);
}

#[test]
fn images_pass_through_textures_and_buffers() {
    let source = "@group(0) @binding(0) var src: texture_2d<f32>; @group(0) @binding(1) var dst: texture_storage_2d<rgba8unorm, write>;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) { textureStore(dst, id.xy, textureLoad(src, id.xy, 0).bgra); }";
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, 1, 2);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header().unwrap().write_image_data(&[1, 2, 3, 4, 5, 6]).unwrap();
    let folder = keeping("array<u32>").with("swap.wgsl", source).with("in.png", file);
    folder.run("run swap.wgsl --threads 1,2 --bind src=in.png --fill zeros --save dst=out.png").ok();
    assert_eq!(
        folder.run("run k.wgsl --groups 1 --bind a=out.png --save a=-").json(),
        json!([0xff01_0203_u32, 0xff04_0506_u32])
    );
}

#[test]
fn passes_share_buffers_and_preprocess() {
    let passes = r#"
        include = ["lib"]
        [buffers]
        data = "iota:4"
        y = "zeros:4"
        [[pass]]
        kernel = "saxpy.wgsl"
        threads = 4
        repeat = 2
        bind = { x = "data", a = 5 }
        [[pass]]
        kernel = "add.wgsl"
        groups = [4, 1]
        define = { AMOUNT = 0.5 }
        [save]
        y = "-""#;
    let add =
        "#import common\n@compute @workgroup_size(1) fn add(@builtin(workgroup_id) id: vec3u) { y[id.x] += AMOUNT; }";
    let folder = Folder::new().with("job/p.toml", passes).with("job/saxpy.wgsl", SAXPY).with("job/add.wgsl", add);
    let folder = folder.with("job/lib/common.wgsl", "@group(0) @binding(0) var<storage, read_write> y: array<f32>;");
    assert_eq!(folder.run("run job/p.toml").json(), json!([0.5, 10.5, 20.5, 30.5]));
    assert_eq!(
        folder.run("run job/p.toml --define AMOUNT=1 --bind data=[1,1,1,1]").json(),
        json!([11.0, 11.0, 11.0, 11.0])
    );
    folder.run("run job/p.toml --define AMOUNT=oops").refused(&["add.wgsl:2", "oops"]);
    folder
        .with("job/p.toml", passes.replace("threads", "thread"))
        .run("run job/p.toml")
        .refused(&["p.toml", "unknown field `thread`"]);
}

#[test]
fn mistakes_are_explained_and_harm_no_file() {
    let folder = Folder::new().with("k.wgsl", SAXPY).with("old.npy", "precious");
    let run = |rest: &str| folder.run(&format!("run k.wgsl --save y=old.npy {rest}"));
    run("--threads 64").refused(&["--bind x=zeros:64", "--bind a=0", "--fill"]);
    run("--fill zeros").refused(&["--threads"]);
    run("--threads 1,000 --fill zeros").refused(&["commas separate dimensions"]);
    run("--threads 4 --fill zeros --bind X=zeros:4").refused(&["variable `X`", "`x`"]);
    run("--threads 4 --fill zeros --bind x=zeros:0").refused(&["empty"]);
    run("--threads 4 --fill zeros --bind x=zeros:1e13").refused(&["out of memory", "TiB"]);
    run("--threads 4 --fill zeros --bind x=gone.npy").refused(&["gone.npy"]);
    run("--threads 4 --fill zeros --save x=x.txt").refused(&["must end in .npy"]);
    run("--threads 4 --fill zeros --json k.wgsl").refused(&["also an input"]);
    assert_eq!((folder.read("old.npy"), folder.0.path().read_dir().unwrap().count()), (b"precious".to_vec(), 2));
}

#[test]
fn a_kernel_that_outlasts_the_timeout_ends_the_command() {
    let folder = Folder::new().with("k.wgsl", crate::support::COUNT).with("old.npy", "precious");
    let line = "run k.wgsl --groups 60000,100 --bind turns=60000 --bind out=zeros:8 --save out=old.npy --timeout 0.5";
    folder.run(line).refused(&["did not finish within 500ms"]);
    assert_eq!(folder.read("old.npy"), b"precious");
}

#[test]
fn what_is_saved_reads_back_whole() {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, 2, 1);
    encoder.set_depth(png::BitDepth::Sixteen);
    encoder.write_header().unwrap().write_image_data(&[0x12, 0x34, 0xff, 0xfe]).unwrap();
    let specials = f32s(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY]);
    let folder = keeping("array<f32>").with("a.png", file).with("a.bin", specials);
    for (first, second) in [("a.png", "b.png"), ("a.bin", "b.json")] {
        let before = folder.run(&format!("run k.wgsl --groups 1 --bind a={first} --save a=- --save a={second}")).json();
        assert_eq!(folder.run(&format!("run k.wgsl --groups 1 --bind a={second} --save a=-")).json(), before);
    }
}

#[test]
fn no_output_replaces_an_included_file() {
    let folder = Folder::new().with("k.wgsl", format!("#include \"n.wgsl\"\n{SAXPY}")).with("n.wgsl", "#define N 4");
    for command in ["run k.wgsl --threads 1 --fill zeros", "occupancy k.wgsl --arch sm_86 --registers 8"] {
        let ran = folder.run(&format!("{command} --json n.wgsl"));
        assert_says(&ran.err, &["n.wgsl is also an input"]);
        assert_eq!(folder.read("n.wgsl"), b"#define N 4");
    }
}

#[test]
fn errors_are_told_when_data_takes_stdout() {
    let ran = Folder::new()
        .with("k.wgsl", SAXPY)
        .run("profile k.wgsl --threads 8 --bind a=1 --bind x=zeros:4 --fill zeros --save y=-");
    assert_says(&ran.err, &["k.wgsl:8: ", "`x`"]);
}

#[test]
fn fill_gives_half_floats_whole_words() {
    if !crate::support::gpu().device().features().contains(gpumem::wgpu::Features::SHADER_F16) {
        return crate::support::skip("this adapter has no f16");
    }
    let source = "enable f16; @group(0) @binding(0) var<storage, read_write> a: array<f16>;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) { a[id.x] = 1h; }";
    let ran = Folder::new().with("k.wgsl", source).run("run k.wgsl --threads 3 --fill zeros --save a=-");
    assert_eq!(ran.json(), json!([1.0, 1.0, 1.0, 0.0]));
}
