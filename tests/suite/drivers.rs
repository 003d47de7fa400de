//! A short run of each command on other drivers.

use serde_json::Value;

use crate::support::{Folder, Ran, SAXPY, assert_says};

const TILED: &str = "profile t.wgsl --entry tiled --groups 2,2 --bind n=64 --bind a=rand:4096 --bind out=zeros:4096 --arch sm_90 --exact --json -";

fn each_command(environment: &[(&str, &str)], adapter: &str) {
    let folder = Folder::new().with("t.wgsl", include_str!("../../shaders/transpose.wgsl")).with("saxpy.wgsl", SAXPY);
    let run = |line: &str| Ran::from(folder.command(line).envs(environment.iter().copied()).output().unwrap());
    let map = run("--quick --json -").json();
    let named = format!("{} on {}", map["adapter"]["name"], map["adapter"]["backend"]);
    assert!(
        named.contains(adapter) && map["partial"] == false && map["measurements"].as_array().unwrap().len() > 30,
        "{named}"
    );
    assert_eq!(run("query --json -").json()["adapters"][0]["name"], map["adapter"]["name"]);
    for budget in ["", "--budget 512KiB"] {
        run(&format!(
            "run saxpy.wgsl --threads 256Ki --bind a=2 --bind x=iota:256Ki --bind y=iota:256Ki --save y=y.bin {budget}"
        ))
        .ok();
        assert!(
            bytemuck::pod_collect_to_vec::<u8, f32>(&folder.read("y.bin"))
                .into_iter()
                .zip(0..)
                .all(|(y, index)| y == 3.0 * index as f32)
        );
    }
    // These drivers get them right or gpumem refuses.
    let source = folder.path("k.wgsl");
    let long = "for (var i = 0u; i < y[1]; i++) { y[0] += 1u + y[2]; }";
    for (body, right, refusal) in [(long, 70_000, "cut short"), ("y[0] = u32(m[1][0]);", 3, "two-row matrix")] {
        let variables = "@group(0) @binding(0) var<storage, read_write> y: array<u32>; @group(0) @binding(1) var<uniform> m: mat2x2f;";
        std::fs::write(&source, format!("{variables} @compute @workgroup_size(1) fn main() {{ {body} }}")).unwrap();
        match run("run k.wgsl --groups 1 --bind y=[0,70000,0] --bind m=[[1,2],[3,4]] --save y=-") {
            ran if ran.code == 0 => assert_eq!(ran.json()[0], right),
            ran => assert_says(&ran.err, &[refusal]),
        }
    }
    let counts = |profile: Value| (profile["sites"].clone(), profile["findings"].clone());
    assert_eq!(counts(run(TILED).json()), counts(folder.run(TILED).json()));
}

#[test]
#[ignore = "needs Debian's Chromium"]
fn swiftshader() {
    let manifest = crate::support::SWIFTSHADER;
    let environment = [("VK_DRIVER_FILES", manifest), ("VK_ICD_FILENAMES", manifest), ("WGPU_BACKEND", "vulkan")];
    each_command(&environment, "SwiftShader");
    crate::emulator::agrees_with(&environment);
}

#[test]
#[ignore = "needs EGL and Mesa's GL drivers"]
fn gl() {
    each_command(&[("WGPU_BACKEND", "gl")], "gl");
}

#[test]
#[ignore = "needs EGL and Mesa's GL drivers"]
fn gl_keeps_the_timeout_and_never_loses_a_sign() {
    let signed = "@group(0) @binding(0) var t: texture_storage_2d<rgba8snorm, write>;
        @compute @workgroup_size(1) fn main() { textureStore(t, vec2u(), vec4f(-1.0)); }";
    let folder = Folder::new().with("count.wgsl", crate::support::COUNT).with("signed.wgsl", signed);
    let run = |line: &str| Ran::from(folder.command(line).env("WGPU_BACKEND", "gl").output().unwrap());
    run("run count.wgsl --groups 60000x1000 --bind turns=60000 --bind out=zeros:8 --timeout 0.5")
        .refused(&["did not finish within 500ms"]);
    match run("run signed.wgsl --groups 1 --bind t=zeros:1x1 --save t=t.bin") {
        ran if ran.code == 0 => assert_eq!(folder.read("t.bin"), [-127_i8 as u8; 4]),
        ran => ran.refused(&["Rgba8Snorm"]),
    }
}
