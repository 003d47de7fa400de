//! The adapter is the emulator's judge: both run the same kernels on edge values, and must agree.

use crate::run::{f32s, npy};
use crate::support::{Folder, Ran, arrays, assert_says, kernel, skip};

const INTEGERS: [u32; 16] = [
    0,
    1,
    2,
    3,
    7,
    31,
    32,
    33,
    255,
    0x8000,
    0x1234_5678,
    0x7fff_ffff,
    0x8000_0000,
    0x8000_0001,
    0xffff_fffe,
    0xffff_ffff,
];
const FLOATS: [f32; 16] = [0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 0.1, -0.7, 3.0, 0.001, 0.999, 2.75, -3.0, 0.25];
const INVOCATIONS: usize = INTEGERS.len() * INTEGERS.len();

type Environment<'a> = &'a [(&'a str, &'a str)];

/// Each invocation has one pair of the edge values as `a` and `b`, `i` and `j`, and `x` and `y`.
const OPERANDS: &str = "
    let a = integers[lane % 16u]; let b = integers[lane / 16u]; let c = integers[(lane * 7u + lane / 16u) % 16u];
    let i = i32(a); let j = i32(b);
    let x = floats[lane % 16u]; let y = floats[lane / 16u]; let z = floats[(lane * 7u + lane / 16u) % 16u];
    let v = vec3(x, y, z); let w = vec3(z + 4.0, x, -y); let m = mat3x3(v, w, v.zxy + 1.0);";

/// Runs on the adapter and emulated, and gives what each saved as `out.bin`. `None` if the adapter lacks a feature.
fn both(folder: &Folder, environment: Environment<'_>, arguments: &str, width: u32) -> Option<[Vec<u32>; 2]> {
    let line = format!("run k.wgsl {arguments} --save out=out.bin");
    let on_adapter = Ran::from(folder.command(&line).envs(environment.iter().copied()).output().unwrap());
    if on_adapter.err.contains("this adapter lacks") {
        skip(on_adapter.err.lines().next().unwrap());
        return None;
    }
    on_adapter.ok();
    let expected = bytemuck::pod_collect_to_vec(&folder.read("out.bin"));
    folder.run(&format!("{line} --emulate --subgroup-size {width}")).ok();
    Some([expected, bytemuck::pod_collect_to_vec(&folder.read("out.bin"))])
}

struct Comparison<'a> {
    environment: Environment<'a>,
    header: &'a str,
    arguments: &'a str,
    width: u32,
}

impl Comparison<'_> {
    /// Evaluates each of `expressions` as a `vec4` of `element`. Floats may differ by `tolerance`, of 1 or of their size.
    fn agree(&self, element: &str, tolerance: f32, expressions: &[&str]) {
        let declarations = self.header.to_owned()
            + &arrays(&[("integers", "u32"), ("floats", "f32"), ("out", &format!("vec4<{element}>"))]);
        let stores = expressions.iter().enumerate().map(|(index, expression)| {
            format!("out[{index}u * {INVOCATIONS}u + lane] = vec4<{element}>({expression});\n")
        });
        let wgsl = kernel(&declarations, INVOCATIONS as u32, &(OPERANDS.to_owned() + &stores.collect::<String>()));
        let folder = Folder::new().with("k.wgsl", wgsl).with("integers.bin", bytemuck::cast_slice(&INTEGERS));
        let texels = (0..60).map(|index| (index * 37 % 256) as u8);
        let folder = folder.with("floats.bin", f32s(&FLOATS)).with("t.npy", npy("'|u1'", false, "(3, 5, 4)", texels));
        let count = expressions.len() * INVOCATIONS;
        let arguments = format!(
            "--groups 1 --bind integers=integers.bin --bind floats=floats.bin --bind out=zeros:{count} {}",
            self.arguments
        );
        let Some([expected, found]) = both(&folder, self.environment, &arguments, self.width) else { return };
        let mut wrong = Vec::new();
        for (index, expression) in expressions.iter().enumerate() {
            let differs = |at: &usize| {
                let [expected_float, found_float] = [expected[*at], found[*at]].map(f32::from_bits);
                let is_close = element == "f32"
                    && (expected_float - found_float).abs() <= tolerance * expected_float.abs().max(1.0);
                expected[*at] != found[*at] && !is_close
            };
            if let Some(at) = (4 * index * INVOCATIONS..4 * (index + 1) * INVOCATIONS).find(differs) {
                wrong.push(format!(
                    "{expression} in lane {}: {:#x} and not {:#x}",
                    at / 4 % INVOCATIONS,
                    found[at],
                    expected[at]
                ));
            }
        }
        assert!(wrong.is_empty(), "{:?}\n{}", self.environment, wrong.join("\n"));
    }
}

fn plain(environment: Environment<'_>) -> Comparison<'_> {
    Comparison { environment, header: "", arguments: "", width: 32 }
}

fn integers(environment: Environment<'_>) {
    let unsigned = [
        "a + b, a - b, a * b, ~a",
        "a / b, a % b, a / 8u, a % 8u",
        "a << b, a >> b, a ^ b, (a & b) | c",
        "vec4((a < b), a <= b, a == b, a != b)",
        "vec4((i < j), i >= j, a > b && b > c, a > b || !(b > c))",
        "min(a, b), max(a, b), clamp(a, b, c), abs(a)",
        "countOneBits(a), countLeadingZeros(a), countTrailingZeros(a), reverseBits(a)",
        "firstLeadingBit(a), firstTrailingBit(a), extractBits(a, b, c), insertBits(a, ~c, b, c)",
        "dot(vec2(a, b), vec2(c, a)), dot4U8Packed(a, b), select(a, b, (a < c)), u32(all(vec2(a, b) > vec2(c)))",
        "pack4xU8(vec4(a, b, c, a)), pack4xI8(vec4(i, j, j, i)), pack4xU8Clamp(vec4(a, b, c, a)), pack4xI8Clamp(vec4(i, j, j, i))",
        "unpack4xU8(a)",
        "pack4x8unorm(vec4(x, y, z, x) * 0.37), pack4x8snorm(vec4(x, y, z, x) * 0.37), pack2x16float(vec2(x, y) * 0.0 + floor(vec2(x, y))), u32(any(v > w))",
        "pack2x16unorm(vec2(x, y) * 0.37), pack2x16snorm(vec2(x, y) * 0.37), u32(x * 3e9), bitcast<u32>(x)",
        "array(a, b, c)[a % 3u], vec3(a, b, c)[b % 3u], vec2(a, b).yx",
    ];
    let signed = [
        "i + j, i - j, i * j, -i",
        "i / j, i % j, i << b, i >> b",
        "min(i, j), max(i, j), abs(i), sign(i)",
        "firstLeadingBit(i), firstTrailingBit(i), extractBits(i, b, c), insertBits(i, j, b, c)",
        "unpack4xI8(a)",
        "dot4I8Packed(a, b), i32(x * 3e9), i32(y), frexp(x + 8.0).exp",
    ];
    plain(environment).agree("u32", 0.0, &unsigned);
    plain(environment).agree("i32", 0.0, &signed);
}

fn floats(environment: Environment<'_>) {
    let exact = [
        "x + y, x - y, x * y, -x",
        "floor(x), ceil(x), round(x), trunc(x)",
        "abs(x), min(x, y), max(x, y), saturate(x)",
        "sign(x), step(x, y), fract(x), clamp(x, -1.0, 2.0)",
        "f32(a >> 8u), f32(i >> 8u), f32(a < b), ldexp(x, i32(b % 8u) - 4)",
        "modf(v).fract.x, modf(v).whole.y, frexp(x + 8.0).fract, quantizeToF16(floor(x * 8.0))",
        "unpack2x16float(0x3c00bc01u + a % 256u), transpose(m)[0].yz",
    ];
    let rounded = [
        "x / (y + 8.0), (x * 4.0 + 0.3) % 1.75, fma(x, y, z), mix(x, y, z)",
        "sqrt(abs(x)), inverseSqrt(x + 4.0), radians(x), degrees(x)",
        "exp(x), exp2(x), log(x + 4.0), log2(x + 4.0)",
        "pow(x + 4.0, y), smoothstep(-1.0, 2.0, x), length(v), distance(v, w)",
        "normalize(w), dot(v, w)",
        "cross(v, w), determinant(m)",
        "reflect(v, normalize(w)), determinant(mat2x2(v.xy, w.xy))",
        "refract(normalize(w), vec3(0.0, 1.0, 0.0), 0.6), determinant(mat4x4(vec4(v, 1.0), vec4(w, x), vec4(y), vec4(1.0, w)))",
        "faceForward(v, w, vec3(0.31, 0.0, 0.0)), length(x)",
        "m * v, (m + m)[1].y",
        "v * m, (m * 2.0 - m)[a % 3u][b % 3u]",
        "(m * mat2x3(v, w))[1], (mat3x2(v.xy, v.yz, w.xz) * w).y",
        "unpack4x8unorm(a)",
        "unpack2x16unorm(a), unpack2x16unorm(b)",
    ];
    // WGSL allows these an absolute error of 2⁻¹¹.
    let coarse = [
        "sin(x), cos(x), tan(x / 4.0), atan(x)",
        "asin(x / 4.0), acos(x / 4.0), atan2(x + 0.01, y + 0.01), tanh(x)",
        "sinh(x), cosh(x), asinh(x), acosh(x + 4.5)",
        "atanh(x / 4.0)",
    ];
    plain(environment).agree("f32", f32::MIN_POSITIVE, &exact);
    plain(environment).agree("f32", 2e-5, &rounded);
    plain(environment).agree("f32", 1.0 / 2048.0, &coarse);
    if environment.is_empty() && crate::support::gpu().info().backend == "dx12" {
        return crate::support::skip("naga's HLSL does not clamp the least signed fraction to -1");
    }
    plain(environment).agree("f32", 2e-5, &["unpack4x8snorm(a)", "unpack2x16snorm(a), unpack2x16snorm(b)"]);
}

fn other_widths(environment: Environment<'_>) {
    let wide = [
        "u32(u64(a) * u64(b)), u32((u64(a) * u64(b)) >> 32u), u32((i64(i) * i64(j)) >> (c % 64u)), u32(-i64(i) % 1000)",
        "u32((u64(a) << 20u) / (u64(b) + 1)), u32(i64(i) < i64(j)), u32(bitcast<u64>(i64(i)) >> 16u), u32(max(i64(i), i64(b >> 1u)) >> 1u)",
    ];
    plain(environment).agree("u32", 0.0, &wide);
    let halves = [
        "f32(f16(x) * f16(y)), f32(f16(x) + f16(y)), f32(f16(a % 1024u)), f32(max(f16(x), 0.5h))",
        "vec2f(bitcast<vec2h>(0x3c00bc01u + a % 256u)), f32(bitcast<u32>(vec2(f16(x), 0.0h))), 0.0",
    ];
    Comparison { header: "enable f16;", ..plain(environment) }.agree("f32", 2e-3, &halves);
}

fn subgroups(environment: Environment<'_>) {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> out: array<u32>;
        @compute @workgroup_size(256) fn main(@builtin(subgroup_size) size: u32) { out[0] = size; }";
    let Some([sizes, _]) = both(&Folder::new().with("k.wgsl", wgsl), environment, "--groups 1 --fill zeros", 4) else {
        return;
    };
    let expressions = [
        "subgroupAdd(c), subgroupMul(c | 1u), subgroupMin(c), subgroupMax(c)",
        "subgroupAnd(c | 9u), subgroupOr(c & 77u), subgroupXor(c), u32(subgroupMin(i32(c)))",
        "subgroupExclusiveAdd(c), subgroupInclusiveAdd(c), subgroupExclusiveMul(c | 1u), subgroupInclusiveMul(c | 1u)",
        "subgroupBallot(c > a)",
        "u32(subgroupAll(c > 0u)), u32(subgroupAny(c == 7u)), u32(subgroupElect()), u32(subgroupAdd(floor(x + 4.0)))",
        "subgroupBroadcastFirst(c), subgroupBroadcast(c, 2), subgroupShuffle(c, lane % 3u), subgroupShuffleXor(c, 3u)",
        "subgroupShuffleUp(c, 1u) * u32(lane % 4u > 0u), subgroupShuffleDown(c, 2u) * u32(lane % 4u < 2u), where_odd(c), 0u",
    ];
    let header = "enable subgroups; fn where_odd(c: u32) -> u32 { if c % 2u == 1u { return subgroupExclusiveAdd(c); } return 5u; }";
    Comparison { header, width: sizes[0], ..plain(environment) }.agree("u32", 0.0, &expressions);
}

fn textures(environment: Environment<'_>) {
    let header = "@group(1) @binding(0) var t: texture_2d<f32>; @group(1) @binding(1) var s: sampler;";
    let expressions = [
        "textureLoad(t, vec2(a % 5u, b % 3u), 0)",
        "textureSampleLevel(t, s, vec2(x, y) * 0.77 + 0.013, 0.0)",
        "textureSampleLevel(t, s, vec2(x, y) * 0.77 + 0.013, 0.0, vec2(1, -2))",
        "vec2f(textureDimensions(t)), 0.0, 0.0",
    ];
    for sampler in ["linear", "linear:repeat", "linear:mirror", "nearest", "nearest:repeat", "nearest:mirror"] {
        let arguments = &format!("--bind t=t.npy --bind s={sampler}");
        // Hardware filters with weights of 8 bits.
        Comparison { header, arguments, ..plain(environment) }.agree("f32", 3.0 / 256.0, &expressions);
    }
    let gathers = ["textureGather(1, t, s, vec2(x, y) * 0.77 + 0.013)"];
    Comparison { header, arguments: "--bind t=t.npy --bind s=linear", ..plain(environment) }
        .agree("f32", 1e-6, &gathers);
    for (format, value) in [
        ("rgba8unorm", "vec4f(f32(lane) / 255.0, -1.0, 2.0, 0.2)"),
        ("rgba16float", "vec4f(f32(lane), -0.5, 1024.0, 0.25)"),
        ("rgba8sint", "vec4i(i32(lane), -128, 127, -1)"),
        ("rgba32uint", "vec4u(lane, 1u, 2u, 0xffffffffu)"),
    ] {
        let out = format!("@group(0) @binding(0) var out: texture_storage_2d<{format}, write>;");
        let folder = Folder::new()
            .with("k.wgsl", kernel(&out, 64, &format!("textureStore(out, vec2(lane % 8u, lane / 8u), {value});")));
        let [expected, found] = both(&folder, environment, "--groups 1 --bind out=zeros:8x8", 32).unwrap();
        assert_eq!(found, expected, "{format}");
    }
}

fn atomics(environment: Environment<'_>) {
    let declarations = arrays(&[("out", "atomic<i32>")]) + "var<workgroup> count: atomic<i32>;";
    let body = "let n = i32(id.x * 2654435761u);
        atomicAdd(&out[0], n); atomicSub(&out[1], n); atomicMin(&out[2], n); atomicMax(&out[3], n);
        atomicOr(&out[4], n & 0x1111); atomicXor(&out[5], n); atomicAnd(&out[7], n | -9);
        loop { let seen = atomicLoad(&count); if atomicCompareExchangeWeak(&count, seen, seen + 3).exchanged { break; } }
        workgroupBarrier();
        if lane == 0u { atomicAdd(&out[6], atomicExchange(&count, 0)); }";
    let folder = Folder::new().with("k.wgsl", kernel(&declarations, 16, body));
    let [expected, found] = both(&folder, environment, "--groups 50 --bind out=iota:8", 32).unwrap();
    assert_eq!(found, expected);
}

/// With the adapter that `environment` chooses.
pub fn agrees_with(environment: Environment<'_>) {
    for check in [integers, floats, other_widths, subgroups, textures, atomics] {
        check(environment);
    }
}

#[test]
fn every_built_in_agrees_with_the_adapter() {
    agrees_with(&[]);
}

#[test]
fn subgroups_and_quads_have_any_width() {
    let body =
        "a[id.x] = vec4(subgroupAdd(1u), subgroupBallot(true).w, quadSwapDiagonal(lane), quadBroadcast(lane, 1));";
    let folder = Folder::new().with("k.wgsl", kernel(&arrays(&[("a", "vec4u")]), 200, body));
    let emulate = |width: u32| {
        folder.run(&format!("run k.wgsl --groups 1 --fill zeros --save a=- --emulate --subgroup-size {width}"))
    };
    for width in [4, 8, 16, 32, 64, 128] {
        let found = emulate(width).json();
        assert_eq!(found[6], serde_json::json!([width, if width == 128 { u32::MAX } else { 0 }, 5, 5]));
        assert_eq!(found[199][0], (200 - 1) % width + 1);
    }
    emulate(48).refused(&["not 48"]);
}

#[test]
fn cooperative_matrices_multiply_at_any_width() {
    let body = "let left = coopLoadT<coop_mat8x8<f32, A>>(&a[0], 8u);
        let right = coopLoad<coop_mat8x8<f32, B>>(&a[64], 8u);
        coopStoreT(coopMultiplyAdd(left, right, coopLoadT<coop_mat8x8<f32, C>>(&a[0], 8u)), &out[0], 8u);";
    let element = |index: usize| (0..8).map(|k| (index / 8 * 8 + k) * (64 + index % 8 * 8 + k)).sum::<usize>() + index;
    for width in [8, 32, 128] {
        let declarations = format!("enable wgpu_cooperative_matrix; {}", arrays(&[("a", "f32"), ("out", "f32")]));
        let folder = Folder::new().with("k.wgsl", kernel(&declarations, width, body));
        let line = format!(
            "run k.wgsl --groups 1 --bind a=iota:128 --bind out=zeros:64 --save out=- --emulate --subgroup-size {width}"
        );
        assert_eq!(
            folder.run(&line).json(),
            serde_json::json!(Vec::from_iter((0..64).map(|index| element(index) as f64)))
        );
    }
}

#[test]
fn chromiums_subgroup_matrices_multiply_and_keep_their_lines() {
    let body = "var sums: array<subgroup_matrix_result<f32, 8u, SIDE>, 2>;
        for (var half = 0u; half < 2u; half++) {
            let left = subgroupMatrixLoad<subgroup_matrix_left<f32, 8, 8>>(&a, min(0u, 1u), false, 8u);
            sums[half] = subgroupMatrixMultiplyAccumulate(
                left, subgroupMatrixLoad<subgroup_matrix_right<f32, 8, 8>>(&a, 64u * half, true, 8u,), sums[half]);
        }
        subgroupMatrixStore(&out, 0u, sums[1], false, 8u);
        subgroupMatrixStore(&out, 64u, subgroupMatrixLoad<subgroup_matrix_left<f32, 8, 8>>(&a, 0u, false, 8u), true, 8u);";
    let variables = arrays(&[("a", "f32"), ("out", "f32")]);
    let directives =
        "diagnostic(off, chromium.subgroup_matrix_uniformity); enable chromium_experimental_subgroup_matrix;";
    // Two of the three subgroups leave.
    let body = format!("if lane / 32u != 1u {{ return; }} {body}");
    let wgsl = kernel(&format!("{directives} const SIDE = 8; {variables}"), 96, &body);
    let folder = Folder::new().with("k.wgsl", &wgsl);
    let launch = "k.wgsl --groups 1 --bind a=iota:128 --bind out=zeros:";
    let product = (0..64).map(|index| (0..8).map(|k| (index / 8 * 8 + k) * (64 + index % 8 * 8 + k)).sum::<usize>());
    let transposed = (0..64).map(|index| index % 8 * 8 + index / 8);
    let expected = Vec::from_iter(product.chain(transposed).map(|number| number as f64));
    assert_eq!(folder.run(&format!("run {launch}128 --save out=- --emulate")).json(), serde_json::json!(expected));
    let on_wide_warps = folder.run(&format!("profile {launch}128 --gpu a40,mi210")).ok().out;
    assert_says(&on_wide_warps, &["Errors: 0", "no prediction for MI210"]);
    assert_says(&folder.run(&format!("profile {launch}127")).out, &["error[out-of-bounds]", "k.wgsl:10:9"]);

    let folder = folder.with("k.wgsl", wgsl.replace("SIDE = 8", "SIDE = 16"));
    folder.run(&format!("profile {launch}128")).refused(&["8 × 8 or 16 × 16", "k.wgsl:3"]);
}

#[test]
fn cubes_are_sampled_as_the_adapter_does_also_across_edges_and_corners() {
    let directions = "let turn = f32(id.x) * vec2f(0.7548777, 0.5698403);
        let height = 2.0 * fract(turn.x + 0.01) - 1.0;
        let direction = vec3f(sqrt(1.0 - height * height) * vec2f(cos(turn.y), sin(turn.y)), height);";
    let variables = arrays(&[("out", "vec4f")])
        + "@group(0) @binding(1) var t: texture_cube<f32>; @group(0) @binding(2) var s: sampler;";
    let body = format!("{directions} out[id.x] = textureSampleLevel(t, s, direction, 0.0);");
    let folder = Folder::new().with("k.wgsl", kernel(&variables, 64, &body));
    for sampler in ["nearest", "linear"] {
        let arguments = format!("--threads 1024 --bind t=rand:4x24 --bind s={sampler} --bind out=zeros:1024");
        let [expected, found] = both(&folder, &[], &arguments, 32).unwrap();
        let differences = expected.iter().zip(&found).map(|(a, b)| (f32::from_bits(*a) - f32::from_bits(*b)).abs());
        assert!(differences.fold(0.0, f32::max) < 0.01, "{sampler}");
        assert!(found.iter().filter(|bits| **bits != 0).count() > 3000);
    }
    folder.run("run k.wgsl --threads 64 --bind t=rand:4x4 --fill zeros").refused(&["six squares"]);
}

#[test]
fn a_binding_array_takes_one_input_for_all_its_elements_and_says_so() {
    let declarations = format!(
        "enable wgpu_binding_array; struct Mesh {{ points: array<u32> }} {}
        @group(0) @binding(1) var<storage, read_write> meshes: binding_array<Mesh>;",
        arrays(&[("out", "u32")])
    );
    let folder = Folder::new().with("k.wgsl", kernel(&declarations, 4, "out[id.x] = meshes[id.x].points[3u - id.x];"));
    let launch = "k.wgsl --groups 1 --bind out=zeros:4 --bind meshes=iota:";
    assert_eq!(folder.run(&format!("run {launch}4 --save out=- --emulate")).json(), serde_json::json!([3, 2, 1, 0]));
    assert_says(&folder.run(&format!("profile {launch}4")).ok().out, &["note[incomplete]", "`meshes`"]);
    assert_says(&folder.run(&format!("profile {launch}3")).out, &["error[out-of-bounds]"]);
    assert_eq!(folder.run(&format!("run {launch}4")).code, 2);

    let folder = folder.with("k.wgsl", kernel(&declarations, 4, "meshes[id.x].points[0] = 1u;"));
    folder.run(&format!("profile {launch}4")).refused(&["binding arrays that are written"]);
}

#[test]
fn narrow_and_wide_numbers_keep_their_places_in_memory() {
    let declarations =
        "enable f16; enable wgpu_f64; struct S { h: vec3h, d: f64, n: i64 }".to_owned() + &arrays(&[("a", "S")]);
    let body = "a[lane].h = a[lane].h.zxy + 2048.0h; a[lane].d = sqrt(a[lane].d); a[lane].n *= -4294967296;";
    let folder =
        Folder::new().with("k.wgsl", kernel(&declarations, 1, body)).with("a.json", r#"[{"h":[1,2,3],"d":2,"n":3}]"#);
    let found = folder.run("run k.wgsl --groups 1 --bind a=a.json --save a=- --emulate").json();
    assert_eq!(found, serde_json::json!([{"h": [2052.0, 2048.0, 2050.0], "d": 2_f64.sqrt(), "n": -3_i64 << 32}]));
}

#[test]
fn an_endless_loop_is_stopped_and_named() {
    let stuck =
        Folder::new().with("k.wgsl", kernel(&arrays(&[("a", "u32")]), 64, "a[lane] = 0u;\nwhile a[lane] == 0u {}"));
    stuck.run("run k.wgsl --groups 1 --fill zeros --emulate").refused(&["the loop at k.wgsl:4 never ends"]);
    assert_says(&stuck.run("profile k.wgsl --groups 1 --fill zeros --time").out, &["error[endless-loop]", "k.wgsl:4"]);
    let busy = Folder::new().with("k.wgsl", kernel(&arrays(&[("a", "u32")]), 64, "loop { a[lane] += 1u; }"));
    busy.run("run k.wgsl --groups 1 --fill zeros --emulate --timeout 0.1").refused(&["did not finish within 100ms"]);
}

#[test]
fn standard_wgsl_that_naga_refuses_is_taken_or_named() {
    let run = |directive: &str, parameter: &str, value: &str| {
        let entry = format!("@compute @workgroup_size(2, 2) fn main({parameter} @builtin(workgroup_id) group: vec3u)");
        let wgsl =
            format!("{directive}\nconst ONE = 1; {} {entry} {{ a[group.x] = {value}; }}", arrays(&[("a", "u32")]));
        Folder::new().with("k.wgsl", wgsl).run("run k.wgsl --groups 1 --fill zeros --save a=- --emulate")
    };
    for directive in
        ["enable subgroups;", "enable f16, subgroups;", "enable  subgroups ,\n f16,;", "enable subgroups,; enable f16;"]
    {
        assert_eq!(run(directive, "", "subgroupShuffle(7u, ONE)").json()[0], 7, "{directive}");
    }
    let lane = "@builtin(subgroup_invocation_id) lane: u32,";
    assert_eq!(run("", lane, "group.y + 7u").json()[0], 7);
    run("", lane, "lane").refused(&["valid WGSL", "more than one dimension"]);
    run("", "", "subgroupShuffle(7u, i32(group.x))").refused(&["valid WGSL", "`u32(…)`"]);
    run("enable subgroups;", "", "missing").refused(&["k.wgsl:2:"]);
}
