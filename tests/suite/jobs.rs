//! Jobs through the library, and what passes share.

use gpumem::job::Job;
use gpumem::profile::{Op, Options};

use crate::run::{f32s, keeping, npy};
use crate::support::{Folder, SAXPY, arrays, assert_says, gpu, kernel, message};

const PASSES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/passes.toml");

#[test]
fn a_test_runs_a_toml_job_and_reads_its_buffers() {
    let gpu = gpu();
    let job = Job::open(PASSES).unwrap().without_saves().bind("x", "[1,2,3,4,5,6,7,8]").unwrap();
    for job in [job.clone(), job.in_managed_memory()] {
        let finished = job.prepare().unwrap().run_repeatedly(&gpu, 3).unwrap();
        assert_eq!(finished.read::<f32>("z").unwrap()[..3], [20.0, 40.0, 60.0]);
        assert!(finished.result.kernel_seconds > 0.0);
        assert_says(&message(finished.read::<f32>("w")), &["no `w`", "`z`"]);
        assert_says(&message(finished.read::<[f32; 3]>("z")), &["32 bytes"]);
    }
    assert_says(&message(Job::open("absent.toml")), &["absent.toml"]);
}

#[test]
fn kernels_that_share_a_name_keep_their_own_counts_and_rows() {
    let writing = |count: &str| {
        let body = format!("for (var i = 0u; i < {count}; i++) {{ a[id.x + 64u * i] = i; }}");
        kernel(&format!("override N = 1u; {}", arrays(&[("a", "u32")])), 64, &body)
    };
    let pass = |file: &str, n: u32| format!("{{ kernel = '{file}', groups = 1, set = {{ N = {n} }} }}");
    let passes = [pass("a.wgsl", 1), pass("b.wgsl", 1), pass("a.wgsl", 4), pass("a.wgsl", 1)].join(", ");
    let folder = Folder::new().with("a.wgsl", writing("N")).with("b.wgsl", writing("3u * N"));
    let folder = folder.with("job.toml", format!("buffers.a = 'zeros:256'\npass = [{passes}]"));
    let gpu = gpu();
    let job = Job::open(folder.path("job.toml")).unwrap().timed();
    let profile = job.prepare().unwrap().profile(&gpu, &Options::default()).unwrap().result;

    let stores = |kernel: &str| -> u64 {
        profile.sites.iter().filter(|site| site.kernel == kernel).map(|site| site.counts.active_lanes).sum()
    };
    let names = Vec::from_iter(profile.kernels.iter().map(|kernel| kernel.name.as_str()));
    assert_eq!(Vec::from_iter(names.iter().map(|name| stores(name))), [2 * 64, 3 * 64, 4 * 64]);
    assert_eq!(profile.counts("a", Op::Store).active_lanes, 9 * 64);
    let rows = profile.timeline.as_ref().unwrap().summary();
    assert!(names.iter().all(|name| rows.iter().any(|row| row.name == *name)), "{names:?} {rows:?}");
}

#[test]
fn one_buffer_in_two_slots_runs_and_its_races_are_found() {
    let declarations = "@group(0) @binding(0) var<storage, read_write> a: array<u32>;
        @group(0) @binding(1) var<storage, read_write> b: array<u32>;";
    let toml = "buffers.a = 'iota:8'\npass = [{ kernel = 'k.wgsl', groups = 1, bind = { b = 'a' } }]";
    let folder =
        Folder::new().with("k.wgsl", kernel(declarations, 4, "a[id.x] = b[id.x + 4u];")).with("job.toml", toml);
    let gpu = gpu();
    let job = Job::open(folder.path("job.toml")).unwrap();
    for job in [job.clone(), job.clone().in_managed_memory()] {
        assert_eq!(job.prepare().unwrap().run(&gpu).unwrap().read::<u32>("a").unwrap(), [4, 5, 6, 7, 4, 5, 6, 7]);
    }
    assert!(job.prepare().unwrap().profile(&gpu, &Options::default()).unwrap().result.passed());

    let folder = folder.with("k.wgsl", kernel(declarations, 4, "a[id.x] = b[id.x + 1u];"));
    let racing = folder.run("profile job.toml");
    assert_says(&racing.out, &["error[race]"]);
}

#[test]
fn a_profile_that_checked_nothing_fails_and_cannot_be_compared() {
    let wgsl = kernel(&arrays(&[("a", "u32")]), 2048, "a[0] = 1u;");
    let folder = Folder::new()
        .with("k.wgsl", wgsl)
        .with("job.toml", "fill = 'zeros'\npass = [{ kernel = 'k.wgsl', groups = 1 }]");
    assert_says(&folder.run("profile job.toml").out, &["error[incomplete]", "more than 1024 invocations"]);
    assert_eq!(folder.run("profile job.toml --json unchecked.json").code, 1);
    folder.run("compare unchecked.json unchecked.json").refused(&["no counts for `main`"]);
}

#[test]
fn what_went_unchecked_is_told_when_json_takes_stdout() {
    let ran = keeping("array<u32>").run("profile k.wgsl --groups 1 --fill zeros --json -");
    assert_says(&ran.err, &["error:", "k.wgsl:1", "nothing was checked"]);
}

#[test]
fn a_count_with_thousands_marks_is_not_taken_for_a_grid() {
    let reading = |index: &str| kernel(&arrays(&[("a", "u32")]), 1, &format!("a[0] = {index};"));
    let folder = Folder::new().with("x.wgsl", reading("id.x + group.x")).with("y.wgsl", reading("group.y"));
    let folder = folder.with("whole.wgsl", reading("dot(id, id)"));
    let folder = folder.with("job.toml", "fill = 'zeros'\npass = [{ kernel = 'x.wgsl', threads = '65,536' }]");
    for line in ["x.wgsl --threads 65,536", "x.wgsl --groups 1,234,567", "job.toml"] {
        folder.run(&format!("run {line} --fill zeros")).refused(&["never reads its y or z"]);
    }
    for line in ["x.wgsl --threads 65x536", "x.wgsl --groups 4,4", "y.wgsl --groups 2,256", "whole.wgsl --groups 2,256"]
    {
        folder.run(&format!("run {line} --fill zeros")).ok();
    }
}

#[test]
fn numpys_latin_1_headers_are_read_and_such_names_saved() {
    let wgsl = "struct P { größe: f32 } @group(0) @binding(0) var<storage, read_write> a: array<P>;
        @compute @workgroup_size(1) fn main() { a[0].größe += 1.0; }";
    let mut file = npy("[('gr??e', '<f4')]", false, "(1,)", f32s(&[2.0]));
    let at = file.iter().position(|byte| *byte == b'?').unwrap();
    file[at..at + 2].copy_from_slice(b"\xf6\xdf");
    let folder = Folder::new().with("k.wgsl", wgsl).with("a.npy", file);
    folder.run("run k.wgsl --groups 1 --bind a=a.npy --save a=a.npy").ok();
    assert_eq!(folder.run("run k.wgsl --groups 1 --bind a=a.npy --save a=-").json()[0]["größe"], 4.0);
}

#[test]
fn pythons_words_for_numbers_that_are_not_finite_are_named() {
    for (word, string) in [("NaN", "\"NaN\""), ("Infinity", "\"inf\""), ("-Infinity", "\"-inf\"")] {
        let folder = keeping("array<f32>").with("a.json", format!("[1.0,\n {word}]"));
        folder.run("run k.wgsl --groups 1 --bind a=a.json").refused(&["line 2", word, string]);
        folder.run(&format!("run k.wgsl --groups 1 --bind a=[{word},2]")).refused(&[word, string]);
        let saved = folder.run(&format!("run k.wgsl --groups 1 --bind a=[{string}] --save a=-")).ok().out;
        assert_eq!(saved.trim(), format!("[{string}]"));
    }
}

#[test]
fn every_kind_of_line_end_gives_the_same_kernel_and_the_same_lines() {
    for end in ["\n", "\r\n", "\r"] {
        let wgsl =
            format!("// A comment\n#define TWO 2.0\n{}", SAXPY.replace("a * x", "TWO * a * x")).replace('\n', end);
        let folder = Folder::new().with("k.wgsl", &wgsl).with("bad.wgsl", wgsl.replace("x[id.x]", "z[id.x]"));
        assert_eq!(
            folder.run("run k.wgsl --threads 2 --bind a=3 --bind x=[1,2] --fill zeros --save y=-").json()[1],
            12.0
        );
        folder.run("run bad.wgsl --threads 2 --fill zeros").refused(&["bad.wgsl:10:"]);
        let plain = SAXPY.replace("x[id.x]", "z[id.x]").replace('\n', end);
        assert_says(&message(gpu().kernel(&plain)), &["kernel.wgsl:8:"]);
    }
}

#[test]
fn the_timeout_covers_the_drivers_compiler() {
    let body =
        "var t: array<u32, 16384>; t[a[0]] = 1u; for (var i = 0u; i < a[2]; i++) { t[a[i]] += i; } a[0] = t[a[1]];";
    let folder = Folder::new().with("k.wgsl", kernel(&arrays(&[("a", "u32")]), 64, body));
    let mut command = folder.command("run k.wgsl --groups 1 --fill zeros --timeout 0.001");
    let ran = crate::support::Ran::from(command.env("MESA_SHADER_CACHE_DISABLE", "true").output().unwrap());
    ran.refused(&["did not finish within 1ms"]);
}
