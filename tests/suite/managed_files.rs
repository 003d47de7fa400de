//! Managed arrays that live in files. `managed_model` runs random sequences on them too.

use gpumem::{FileAccess, FileOptions, Gpu, ManagedBuffer, Tuning};

use crate::support::{Folder, SAXPY, assert_says, message, open};

const LEN: usize = 1 << 20;
const BUDGET_BYTES: u64 = 512 << 10;

fn floats(value: f32, len: usize) -> Vec<u8> {
    value.to_le_bytes().repeat(len)
}

fn setup() -> (Gpu, Folder) {
    let gpu = open(Tuning::Discrete, true);
    gpu.set_managed_budget(BUDGET_BYTES).unwrap();
    (gpu, Folder::new().with("x", floats(1.0, LEN)).with("y", [b"head".to_vec(), floats(10.0, LEN)].concat()))
}

fn array(gpu: &Gpu, folder: &Folder, name: &str, access: FileAccess) -> ManagedBuffer<f32> {
    let offset_bytes = if name == "y" { 4 } else { 0 };
    let options = FileOptions { access, offset_bytes, host_budget_bytes: Some(BUDGET_BYTES), ..Default::default() };
    gpu.managed_file(folder.path(name), options).unwrap()
}

fn saxpy(gpu: &Gpu, x: &ManagedBuffer<f32>, y: &mut ManagedBuffer<f32>) -> gpumem::Result<()> {
    gpu.kernel(SAXPY)?.launch().value("a", 2.0_f32).bind("x", x).bind("y", y).threads(LEN).run()?.wait()
}

#[test]
fn a_flush_and_a_drop_save_what_host_and_kernels_wrote() {
    let (gpu, folder) = setup();
    let x = array(&gpu, &folder, "x", FileAccess::ReadOnly);
    let mut y = array(&gpu, &folder, "y", FileAccess::ReadWrite);
    y.fill(20.0).unwrap();
    saxpy(&gpu, &x, &mut y).unwrap();
    y.flush().unwrap();
    assert!(folder.read("y") == [b"head".to_vec(), floats(22.0, LEN)].concat());
    saxpy(&gpu, &x, &mut y).unwrap();
    y.host_mut(..1).unwrap()[0] = 0.0;
    drop(y);
    assert!(folder.read("y")[4..] == [floats(0.0, 1), floats(24.0, LEN - 1)].concat());
}

#[test]
fn a_read_only_file_is_never_changed() {
    let (gpu, folder) = setup();
    let mut x = array(&gpu, &folder, "x", FileAccess::ReadOnly);
    assert_says(&message(saxpy(&gpu, &array(&gpu, &folder, "y", FileAccess::ReadOnly), &mut x)), &["only for reading"]);
    assert!(x.host_mut(..1).is_err() && x.fill(0.0).is_err() && x.flush().is_ok());
    drop(x);
    assert!(folder.read("x") == floats(1.0, LEN));
}

#[test]
fn the_host_keeps_to_its_budget() {
    let (gpu, folder) = setup();
    let mut x = array(&gpu, &folder, "x", FileAccess::ReadOnly);
    assert_says(&message(x.host(..)), &["past its budget of 512 KiB", "`read`"]);
    let mut all = vec![0.0; LEN];
    x.read(0, &mut all).unwrap();
    assert!(all == vec![1.0; LEN]);
    for start in (0..LEN).step_by(LEN / 8) {
        assert_eq!(x.host(start..start + LEN / 8).unwrap()[0], 1.0);
        x.flush().unwrap();
    }
}

#[test]
fn a_file_that_is_short_missing_or_in_the_way_is_an_error() {
    let (gpu, folder) = setup();
    let open = |name, options| message(gpu.managed_file::<f32>(folder.path(name), options));
    assert_says(&open("x", FileOptions { len: Some(LEN + 1), ..Default::default() }), &["too short"]);
    assert_says(&open("x", FileOptions { offset_bytes: 1, ..Default::default() }), &["too short"]);
    assert_says(&open("none", FileOptions::default()), &["none", "cannot open"]);
    assert_says(&open("x", FileOptions { access: FileAccess::Create(1), ..Default::default() }), &["cannot open"]);

    let x = array(&gpu, &folder, "x", FileAccess::ReadOnly);
    let mut y = array(&gpu, &folder, "y", FileAccess::ReadWrite);
    std::fs::File::options().write(true).open(folder.path("x")).unwrap().set_len(LEN as u64).unwrap();
    assert_says(&message(saxpy(&gpu, &x, &mut y)), &["cut short"]);
    assert_says(&message(y.flush()), &["cut short"]);
    assert!(folder.read("y").ends_with(&floats(10.0, LEN / 2)));
}

/// Runs `gpumem run` of saxpy on two large files.
fn run_on_files(folder: &Folder, saves: &str) -> std::process::Command {
    folder.command(&format!(
        "run saxpy.wgsl --threads 5Mi --bind a=2 --bind x=x.bin --bind y=y.bin --budget 4MiB {saves}"
    ))
}

fn large_files() -> Folder {
    Folder::new().with("saxpy.wgsl", SAXPY).with("x.bin", floats(1.0, 5 << 20)).with("y.bin", floats(10.0, 6 << 20))
}

#[test]
fn run_streams_large_files_and_changes_only_its_outputs() {
    let folder = large_files();
    let expected = [floats(12.0, 5 << 20), floats(10.0, 1 << 20)].concat();
    for saves in ["", "--save y=out.npy --save y=out.bin --save x=copy.bin"] {
        assert!(run_on_files(&folder, saves).output().unwrap().status.success());
    }
    assert!(folder.read("out.bin") == expected && folder.read("out.npy").ends_with(&expected));
    assert!(folder.read("y.bin") == floats(10.0, 6 << 20) && folder.read("copy.bin") == folder.read("x.bin"));
    folder.run("run saxpy.wgsl --threads 6Mi --bind a=1 --bind x=out.npy --bind y=zeros:6Mi --budget 4MiB --save y=again.bin").ok();
    assert!(folder.read("again.bin") == expected);
    assert!(
        run_on_files(&folder, "--save y=y.bin").output().unwrap().status.success() && folder.read("y.bin") == expected
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_an_error_that_keeps_the_old_output() {
    let folder = large_files().with("out.bin", "old");
    let mut command = run_on_files(&folder, "--save y=out.bin");
    // SAFETY: both calls are safe between `fork` and `exec`.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, || {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 8 << 20, rlim_max: 8 << 20 });
            Ok(())
        })
    };
    crate::support::Ran::from(command.output().unwrap()).refused(&["cannot write out.bin"]);
    assert_eq!((folder.read("out.bin"), folder.0.path().read_dir().unwrap().count()), (b"old".to_vec(), 4));
}

#[test]
fn a_launch_that_fails_part_of_the_way_leaves_no_half_result_to_read() {
    let (gpu, folder) = setup();
    let x = array(&gpu, &folder, "x", FileAccess::ReadOnly);
    std::fs::File::options().write(true).open(folder.path("x")).unwrap().set_len(2 * LEN as u64).unwrap();
    for mut y in [gpu.managed(LEN).unwrap(), array(&gpu, &folder, "y", FileAccess::ReadWrite)] {
        assert!(matches!(saxpy(&gpu, &x, &mut y), Err(gpumem::Error::File { .. })));
        for start in [0, LEN / 2 - 1, LEN - 1] {
            assert!(y.host(start..start + 1).is_err(), "{start}");
        }
        y.fill(3.0).unwrap();
        assert_eq!(y.host(LEN / 2 - 1..LEN / 2 + 1).unwrap(), [3.0; 2]);
    }
}
