//! Capturing our own small programs: natively, under Deno, and in Chromium.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
#[cfg(unix)]
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Folder, Ran, assert_says};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
const JAVASCRIPT_RESULT: &str = "sum 3309056, usage 128";

/// Such as `{"plan": [1, "identical"]}`: each kernel's calls, and how its replay agrees.
fn replayed(folder: &Folder, flags: &str) -> Value {
    let run = folder.run(&format!("run capture.gpumem --json - {flags}")).json();
    let agreement = |kernel: &Value| kernel["outputs"].as_str().unwrap().replace("close", "identical");
    let row =
        |kernel: &Value| (kernel["name"].as_str().unwrap().to_owned(), json!([kernel["calls"], agreement(kernel)]));
    Value::Object(run["kernels"].as_array().unwrap().iter().map(row).collect())
}

fn profiled(folder: &Folder) -> Value {
    serde_json::from_str(&folder.run("profile capture.gpumem --json -").out).unwrap()
}

/// Of the findings of `rule`: the variable and the line.
fn found(profile: &Value, rule: &str) -> Value {
    let findings = profile["findings"].as_array().unwrap().iter().filter(|finding| finding["rule"] == rule);
    findings.map(|finding| json!([finding["variable"], finding["line"]])).collect()
}

#[track_caller]
fn assert_whole(folder: &Folder, runs: u64) {
    let expected = json!({
        "accumulate rows": [41 * runs, "identical"],
        "plan": [runs, "identical"],
        "overrun": [runs, "identical"],
        "shrink": [runs, "identical"],
    });
    assert_eq!(replayed(folder, "--verify"), expected);
    assert_eq!(replayed(folder, "--emulate"), expected);
    let profile = profiled(folder);
    assert_eq!(profile["program"]["dispatches_kept"], 5 * runs);
    assert_eq!(found(&profile, "out-of-bounds"), json!([["output", 26]]));
    // Natively, any texture that wgpu can clear looks as if it could be drawn on.
    let unused = found(&profile, "unused-result");
    assert!([json!([["spare", 26], ["shrunk", 35]]), json!([["spare", 26]])].contains(&unused), "{unused}");
    assert_eq!(found(&profile, "incomplete"), json!([]));
}

/// The native program, which the tests below start as `cargo test` would.
#[test]
fn native_program() {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let mut flags = wgpu::InstanceFlags::VALIDATION_INDIRECT_CALL;
    flags.set(wgpu::InstanceFlags::DEBUG | wgpu::InstanceFlags::VALIDATION, variable("WITHOUT_SOURCE").is_empty());
    // As the JavaScript's, with an immediate of 9 in each invocation.
    assert_eq!(crate::native::run(flags), 3309056 + 9 * (40 * 128 + 64));
    match variable("THEN").as_str() {
        "crash" => std::process::abort(),
        "wait" => {
            std::io::stdout().write_all(b"waiting\n").unwrap();
            std::thread::sleep(std::time::Duration::from_secs(60));
        }
        _ => {}
    }
}

const GROWING: &str = "@group(0) @binding(0) var<storage, read_write> a: array<u32>;
    @compute @workgroup_size(1) fn grow(@builtin(workgroup_id) group: vec3u) { a[group.x] = 1u; }";

/// Of five indirect calls, of 0 to 4 workgroups on two elements, the first, second and fourth are kept.
#[track_caller]
fn assert_grows(folder: &Folder) {
    let profile = profiled(folder);
    assert_eq!(profile["program"]["dispatches_kept"], 3);
    assert_eq!(found(&profile, "out-of-bounds"), json!([["a", 2]]));
    assert_says(&profile["findings"].to_string(), &["2 calls of `grow` went unchecked, as they are indirect"]);
}

#[test]
fn indirect_program() {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl(GROWING.into()),
    });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &module,
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let gpu = gpumem::Gpu::from_wgpu(device.clone(), queue.clone());
    let a = gpu.alloc::<u32>(2).unwrap();
    let entries = [wgpu::BindGroupEntry { binding: 0, resource: a.as_wgpu().unwrap().as_entire_binding() }];
    let layout = pipeline.get_bind_group_layout(0);
    let group =
        device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries });
    for groups in 0..5_u32 {
        let counts = gpu.upload(&[groups, 1, 1]).unwrap();
        let counts = counts.as_wgpu().unwrap();
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups_indirect(counts, 0);
        drop(pass);
        queue.submit([encoder.finish()]);
    }
    assert_eq!(a.to_vec().unwrap(), [1, 1]);
}

#[cfg(target_os = "linux")]
mod native {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    fn command(folder: &Folder, line: &str) -> Command {
        let mut command = folder.command(line);
        command.arg("--").arg(std::env::current_exe().unwrap()).args(["--exact", "capturing::native_program"]);
        command
    }

    fn capture(flags: &str) -> (Folder, Ran) {
        let folder = Folder::new();
        let ran = Ran::from(command(&folder, &format!("capture {flags}")).output().unwrap()).ok();
        (folder, ran)
    }

    #[test]
    fn all_that_a_dispatch_uses_is_captured() {
        let (folder, ran) = capture("");
        assert_says(&ran.out, &["1 passed"]);
        assert!(!ran.out.contains("VUID") && !ran.err.contains("VUID"), "{}{}", ran.out, ran.err);
        assert_whole(&folder, 1);
    }

    #[test]
    fn without_wgsl_the_spirv_is_profiled_and_the_report_says_how_to_get_lines() {
        let folder = Folder::new();
        Ran::from(command(&folder, "capture").env("WITHOUT_SOURCE", "1").output().unwrap()).ok();
        assert_eq!(replayed(&folder, "--verify")["accumulate"], json!([41, "identical"]));
        assert_says(
            &folder.run("profile capture.gpumem").out,
            &["44 calls of 4 kernels", "holds no WGSL", "capture `cargo run`"],
        );
    }

    #[test]
    fn every_dispatch_is_counted_whatever_is_kept() {
        let cases = [
            ("--all", 44, ""),
            ("--kernel-name ROWS", 2, "no data was kept of 3 calls, as --kernel-name"),
            ("--launch-skip 39 --launch-count 3", 3, "no data was kept of 2 calls"),
            ("--max-bytes 1MiB", 4, "no data was kept of 1 call, as they did not fit the budget"),
        ];
        for (flags, kept, note) in cases {
            let (folder, ran) = capture(flags);
            assert_says(&ran.err, &[&format!("44 calls of 4 kernels, {kept} with data"), note]);
            assert_eq!(found(&profiled(&folder), "incomplete") == json!([]), note.is_empty(), "{flags}");
        }
    }

    #[test]
    fn profile_does_both_steps_and_keeps_stdout_for_its_json() {
        let folder = Folder::new();
        let ran = Ran::from(command(&folder, "profile --json -").output().unwrap());
        assert_eq!(ran.code, 1);
        assert_eq!(serde_json::from_str::<Value>(&ran.out).unwrap()["kernels"][0]["calls"], 41);
        assert_says(&ran.err, &["1 passed", "kernels.wgsl:26"]);
        assert_eq!(folder.0.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn a_profile_hides_no_kernel_no_call_and_no_failure_of_the_program() {
        let profile = |flags: &str, then: &str| {
            let folder = Folder::new();
            let output = command(&folder, &format!("profile --json - {flags}")).env("THEN", then).output().unwrap();
            (output.status, serde_json::from_slice::<Value>(&output.stdout).unwrap())
        };
        let (status, exact) = profile("--exact --allow out-of-bounds", "");
        assert_eq!((status.code(), &exact["program"]["dispatches_kept"]), (Some(0), &json!(44)));
        let (_, named) = profile("--kernel-name r --max-bytes 1MiB", "");
        assert_says(&named["program"]["left_out"].to_string(), &["overrun", "budget"]);
        assert_eq!(profile("--allow out-of-bounds", "crash").0.signal(), Some(libc::SIGABRT));
    }

    #[test]
    fn a_crash_leaves_a_partial_capture_and_the_programs_signal() {
        let folder = Folder::new();
        let status = command(&folder, "capture").env("THEN", "crash").output().unwrap().status;
        assert_eq!(status.signal(), Some(libc::SIGABRT));
        let profile = profiled(&folder);
        assert_eq!(
            (&profile["program"]["is_partial"], &profile["program"]["dispatches_kept"]),
            (&json!(true), &json!(5))
        );
    }

    #[test]
    fn later_calls_of_an_indirect_dispatch_are_checked_too() {
        let folder = Folder::new();
        let mut command = folder.command("capture --");
        command.arg(std::env::current_exe().unwrap()).args(["--exact", "capturing::indirect_program"]);
        Ran::from(command.output().unwrap()).ok();
        assert_grows(&folder);
    }

    #[test]
    fn ctrl_c_and_a_request_to_end_leave_a_partial_capture_and_no_other_file() {
        for signal in [libc::SIGINT, libc::SIGTERM] {
            let folder = Folder::new();
            let mut command = command(&folder, "capture");
            command.env("THEN", "wait").env("TMPDIR", folder.0.path()).stdout(Stdio::piped()).stderr(Stdio::null());
            let mut child = command.spawn().unwrap();
            let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
            assert!(lines.any(|line| line.unwrap().ends_with("waiting")));
            // SAFETY: it takes no pointer.
            unsafe { libc::kill(child.id() as i32, signal) };
            assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGINT));
            assert_eq!(profiled(&folder)["program"]["ending"], "interrupted");
            assert_eq!(folder.0.path().read_dir().unwrap().count(), 1);
        }
    }

    #[test]
    fn nothing_that_a_command_starts_outlives_the_capture() {
        let folder = Folder::new().with("start.sh", "setsid sleep 60 >/dev/null 2>&1 & echo $!; exit 7");
        let ran = folder.run("capture -- sh start.sh");
        assert_eq!(ran.code, 7);
        let status = std::fs::read_to_string(format!("/proc/{}/status", ran.out.trim()));
        assert!(status.is_err() || status.unwrap().contains("zombie"));
    }

    #[test]
    fn a_capture_holds_no_argument_and_no_variable_of_the_environment() {
        let folder = Folder::new();
        Ran::from(command(&folder, "capture").arg("--skip=hunter2").env("TOKEN", "hunter2").output().unwrap()).ok();
        let manifest = crate::capture_files::manifest_of(&folder.read("capture.gpumem")).to_string();
        assert!(!manifest.contains("hunter2") && !manifest.contains(env!("CARGO_MANIFEST_DIR")));
    }

    #[test]
    fn a_command_without_dispatches_replaces_nothing() {
        let folder = Folder::new().with("capture.gpumem", "old");
        folder.run("capture -- true").refused(&["no dispatch of true was seen", "Metal", "WGPU_BACKEND=vulkan"]);
        assert_eq!(folder.read("capture.gpumem"), b"old");
    }
}

#[test]
fn what_cannot_be_started_is_named_with_a_remedy() {
    let folder = Folder::new();
    folder.run("capture -- no-such-command").refused(&["no command `no-such-command`", "./no-such-command"]);
    folder.run("capture app").refused(&["is no URL", "put -- before a command"]);
    folder.run("capture").refused(&["give the URL of a page, or a command"]);
    folder.run("capture http://localhost:1 --browser none").refused(&["no browser at none"]);
    folder.run("capture -o no/where.gpumem -- no-such-command").refused(&["cannot write"]);
    folder.run("profile k.wgsl --all").refused(&["need a URL, or a command"]);
}

#[test]
#[ignore = "needs Deno"]
fn deno_keeps_its_output_and_status_and_needs_no_permission_of_its_own() {
    let folder = Folder::new();
    let deno = |flags: &str, status| {
        let mut command = folder.command(&format!("capture {flags} -- deno run --allow-read"));
        Ran::from(command.arg(format!("{PROGRAMS}/command.js")).arg(status).output().unwrap())
    };
    assert_eq!(deno("", "0").ok().out.trim(), JAVASCRIPT_RESULT);
    assert_whole(&folder, 1);
    let ran = deno("--launch-skip 39 --launch-count 3", "3");
    assert_eq!(ran.code, 3);
    assert_says(&ran.err, &["44 calls of 4 kernels, 3 with data", "partial"]);
    assert_says(&deno("--kernel-name rows --max-bytes 2KiB", "0").err, &["1 with data", "--kernel-name", "budget"]);
}

#[test]
#[ignore = "needs Deno"]
fn javascript_keeps_later_indirect_calls_and_matches_any_label_of_a_kernel() {
    let program = format!(
        "const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const compute = {{ module: device.createShaderModule({{ code: `{GROWING}` }}) }};
        const [, pipeline] = ['', 'second'].map((label) => device.createComputePipeline({{ label, layout: 'auto', compute }}));
        const [a, counts] = [8, 12].map((size) => device.createBuffer({{ size, usage: 128 | 256 | 8 }}));
        const entries = [{{ binding: 0, resource: {{ buffer: a }} }}];
        for (let groups = 0; groups < 5; groups++) {{
            device.queue.writeBuffer(counts, 0, Uint32Array.of(groups, 1, 1));
            const encoder = device.createCommandEncoder();
            const pass = encoder.beginComputePass();
            pass.setPipeline(pipeline);
            pass.setBindGroup(0, device.createBindGroup({{ layout: pipeline.getBindGroupLayout(0), entries }}));
            pass.dispatchWorkgroupsIndirect(counts, 0);
            pass.end();
            device.queue.submit([encoder.finish()]);
        }}
        await device.queue.onSubmittedWorkDone();"
    );
    let folder = Folder::new().with("grow.js", program);
    folder.run("capture --kernel-name second -- deno run grow.js").ok();
    assert_grows(&folder);
}

/// Serves the programs, and `index` as the page, until the tests end. Gives the port.
fn serve(index: String) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let index = index.replace("PORT", &port.to_string());
    let answer = move |mut stream: std::net::TcpStream| {
        let head =
            Vec::from_iter(BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let (kind, body) = match head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default() {
            "/" => ("text/html", index.clone()),
            "/frame" => ("text/html", "<script type=module src=page.js></script>".into()),
            file => ("text/javascript", std::fs::read_to_string(format!("{PROGRAMS}{file}")).unwrap_or_default()),
        };
        let _ = write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\n\r\n{body}");
    };
    std::thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let answer = answer.clone();
            std::thread::spawn(move || answer(stream));
        }
    });
    port
}

#[test]
#[ignore = "needs Chromium"]
fn a_page_is_captured_with_its_frames_and_workers() {
    let port = serve(
        "<script type=module src=page.js></script><iframe src=frame></iframe>\
         <iframe src=http://localhost:PORT/frame></iframe><script>new Worker('page.js', {type: 'module'})</script>"
            .into(),
    );
    let folder = Folder::new();
    let ran = folder.run(&format!("capture http://127.0.0.1:{port}/#secret")).ok();
    assert_eq!(ran.err.matches(JAVASCRIPT_RESULT).count(), 4, "{}", ran.err);
    assert_whole(&folder, 4);
    assert_eq!(profiled(&folder)["program"]["name"], format!("127.0.0.1:{port}"));
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_that_is_started_for_a_real_gpu_is_captured_too() {
    let port = serve("<script type=module src=page.js></script>".into());
    let folder = Folder::new();
    let mut command = folder.command(&format!("profile http://127.0.0.1:{port} --tuning discrete -o capture.gpumem"));
    // It stands in for the system's driver, as Mesa 22's lacks what Chromium needs.
    let ran = Ran::from(command.env("VK_DRIVER_FILES", crate::support::SWIFTSHADER).output().unwrap());
    assert_says(&ran.err, &[JAVASCRIPT_RESULT]);
    assert_whole(&folder, 1);
}

#[test]
#[ignore = "needs Chromium"]
fn a_page_that_does_not_load_or_dispatch_gets_a_remedy() {
    let folder = Folder::new();
    let port = serve("<script>throw Error('oops')</script>".into());
    folder.run(&format!("capture http://127.0.0.1:{port} --seconds 5")).refused(&["oops", "no dispatch", "--window"]);
    folder.run("capture missing.html").refused(&["cannot open missing.html", "check the address"]);
}

#[test]
#[cfg(unix)]
#[ignore = "needs Chromium"]
fn a_page_can_include_the_hook_but_only_with_the_secret() {
    let folder = Folder::new();
    let mut listener = folder.command("capture --listen --seconds 300").stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(listener.stderr.take().unwrap()).lines().map(Result::unwrap);
    let tag = lines.find(|line| line.contains("<script")).unwrap();
    let mut stranger = std::net::TcpStream::connect(tag.split('/').nth(2).unwrap()).unwrap();
    stranger.write_all(b"GET /hook.js HTTP/1.0\r\n\r\n").unwrap();
    assert_says(&BufReader::new(stranger).lines().next().unwrap().unwrap(), &["404"]);
    // Another capture is the easiest way to a browser. The included hook would yield to that one's, if it saw it.
    let port = serve(format!("<script>Symbol.for = Symbol</script>{tag}<script type=module src=page.js></script>"));
    assert_says(&Folder::new().run(&format!("capture http://127.0.0.1:{port}")).err, &[JAVASCRIPT_RESULT]);
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(listener.id() as i32, libc::SIGINT) };
    assert!(listener.wait().unwrap().success());
    assert_whole(&folder, 1);
}
