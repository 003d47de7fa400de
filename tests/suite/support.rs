use std::path::PathBuf;
use std::process::Output;

use gpumem::profile::Profile;
use gpumem::{Argument, Gpu, Launch, Options, Tuning};

pub const SAXPY: &str = include_str!("../../examples/saxpy.wgsl");

/// The manifest of the Vulkan driver that comes with Debian's Chromium.
pub const SWIFTSHADER: &str = "/usr/lib/chromium/vk_swiftshader_icd.json";

/// Loops `turns` times in each invocation, then writes how often it did.
pub const COUNT: &str = "
@group(0) @binding(0) var<uniform> turns: u32;
@group(0) @binding(1) var<storage, read_write> out: array<u32>;
@compute @workgroup_size(8) fn count(@builtin(global_invocation_id) id: vec3u) {
    var x = 0u;
    for (var i = 0u; i < turns; i++) { x += 1u + (x >> 31u); }
    out[id.x % arrayLength(&out)] = x;
}";

pub fn gpu() -> Gpu {
    Gpu::open().unwrap()
}

/// Says why a test, or the rest of it, cannot run here. It writes past the harness, which would hide that.
pub fn skip(lack: &str) {
    use std::io::Write;
    let line = format!("skipped {}: {lack}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

pub fn open(tuning: Tuning, import_host_memory: bool) -> Gpu {
    Gpu::open_with(&Options { tuning: Some(tuning), import_host_memory, ..Options::default() }).unwrap()
}

pub fn each_tuning() -> impl Iterator<Item = Gpu> {
    Tuning::ALL.into_iter().map(|tuning| open(tuning, true))
}

/// With imported host memory where the adapter has it, and without.
pub fn both_routes(tuning: Tuning) -> [Gpu; 2] {
    [open(tuning, true), open(tuning, false)]
}

/// Both routes under each tuning.
pub fn every_route() -> impl Iterator<Item = Gpu> {
    Tuning::ALL.into_iter().flat_map(both_routes)
}

/// Queues work that lasts far longer than any step of a test.
pub fn keep_busy(gpu: &Gpu, out: &mut gpumem::MappedBuffer<u32>) -> gpumem::Event {
    let count = gpu.kernel(COUNT).unwrap();
    let mut launch =
        |groups: u32| count.launch().value("turns", 60_000_u32).bind("out", &mut *out).groups(groups).run();
    launch(1).unwrap().wait().unwrap();
    // Adapters differ ten thousandfold, and may be wrong about their kind.
    let mut groups = 64;
    loop {
        let start = std::time::Instant::now();
        launch(groups).unwrap().wait().unwrap();
        if start.elapsed() > std::time::Duration::from_millis(100) {
            return launch(8 * groups).unwrap();
        }
        groups *= 2;
    }
}

pub fn message<T>(result: Result<T, impl ToString>) -> String {
    result.err().expect("an error").to_string()
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    let unwrapped = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(text.contains(phrase) || unwrapped.contains(phrase), "`{phrase}` is not in:\n{text}");
    }
}

/// A scratch folder in which the command runs.
pub struct Folder(pub tempfile::TempDir);

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn command(&self, line: &str) -> std::process::Command {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_gpumem"));
        command.args(line.split_whitespace()).current_dir(self.0.path());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{}", self.err);
        self
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok().out).unwrap()
    }

    #[track_caller]
    pub fn refused(self, phrases: &[&str]) {
        assert_eq!(self.code, 2, "{}{}", self.out, self.err);
        assert_says(&self.err, phrases);
    }
}

/// `body` as the entry point of a kernel with builtins `id`, `lane` and `group`, after `declarations`, which
/// take line 1. The body starts on line 3.
pub fn kernel(declarations: &str, workgroup: u32, body: &str) -> String {
    let builtins = "@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) lane: u32, @builtin(workgroup_id) group: vec3u";
    format!(
        "{}\n@compute @workgroup_size({workgroup}) fn main({builtins}) {{\n{body}\n}}",
        declarations.replace('\n', " ")
    )
}

/// Storage arrays, such as `("a", "u32")`.
pub fn arrays(arrays: &[(&str, &str)]) -> String {
    arrays
        .iter()
        .enumerate()
        .map(|(slot, (name, element))| {
            format!("@group(0) @binding({slot}) var<storage, read_write> {name}: array<{element}>;")
        })
        .collect()
}

/// Profiles `launch` exactly, with `bytes` of zeros for each buffer in `zeroed`.
pub fn profile(gpu: &Gpu, launch: Launch<'_>, arch: &str, zeroed: &[&str], bytes: usize) -> Profile {
    let mut buffers: Vec<_> = zeroed.iter().map(|_| gpu.alloc::<u8>(bytes).unwrap()).collect();
    let launch = zeroed
        .iter()
        .zip(&mut buffers)
        .fold(launch, |launch, (name, buffer)| launch.bind(name.to_string(), Argument::from(buffer).untyped()));
    launch
        .profile_with(&gpumem::profile::Options { arch: arch.parse().ok(), exact: true, ..Default::default() })
        .unwrap()
}

/// Profiles `groups` of a kernel whose variables are all buffers, with `bytes` of zeros in each.
pub fn profile_zeros(gpu: &Gpu, wgsl: &str, arch: &str, groups: u32, bytes: usize) -> Profile {
    let launch = gpu.kernel(wgsl).unwrap().launch().groups(groups);
    let entry = launch.reflect().unwrap();
    profile(gpu, launch, arch, &Vec::from_iter(entry.variables.iter().map(|variable| variable.name.as_str())), bytes)
}

/// Such as `["race error 4"]`.
pub fn findings(profile: &Profile) -> Vec<String> {
    let word = |value: serde_json::Value| value.as_str().unwrap().to_owned();
    profile
        .findings
        .iter()
        .map(|f| {
            format!("{} {} {}", word(serde_json::json!(f.rule)), word(serde_json::json!(f.severity)), f.position.line)
        })
        .collect()
}

/// One saved result of each kind.
pub const KINDS: [&str; 7] = ["probe", "query", "levels", "occupancy", "run", "profile", "compare"];

pub fn fixture(kind: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/fixtures/format-1/{kind}.json", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Changes the fixture of `kind`.
pub fn edited(kind: &str, edit: impl FnOnce(&mut serde_json::Value)) -> String {
    let mut json = serde_json::from_str(&fixture(kind)).unwrap();
    edit(&mut json);
    json.to_string()
}
