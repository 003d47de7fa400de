//! Saving never loses what a file held, and says what a format cannot hold.

use crate::run::{f32s, keeping};
use crate::support::{Folder, SAXPY, assert_says};

#[test]
fn a_buffer_is_saved_over_its_own_input_and_no_other() {
    let folder = Folder::new().with("k.wgsl", SAXPY).with("x.bin", f32s(&[1.0, 2.0]));
    let run = |rest: &str| folder.run(&format!("run k.wgsl --threads 2 --bind a=2 --bind x=x.bin {rest}"));
    run("--fill zeros --save y=./x.bin").refused(&["is the input of `x`"]);
    assert_eq!(folder.read("x.bin"), f32s(&[1.0, 2.0]));
    run("--bind y=x.bin --save y=x.bin").ok();
    assert_eq!(folder.read("x.bin"), f32s(&[3.0, 6.0]));
}

#[test]
fn an_image_says_what_it_could_not_hold() {
    let folder = keeping("array<f32>");
    let notes = |values: [f32; 4]| {
        std::fs::write(folder.path("a.bin"), f32s(&values)).unwrap();
        folder.run("run k.wgsl --groups 2,2 --bind a=a.bin --save a=a.png").ok().err
    };
    assert_says(&notes([f32::NAN, -0.5, 7.0, 0.3]), &["NaN became 0 in 1 of 4", "2 of 4 values lay outside", "8 bits"]);
    assert_eq!(notes([0.0, 1.0, 0.2, 7.0 / 255.0]), "");
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::os::unix::fs::symlink;
    use std::process::{Command, Stdio};

    use super::*;
    use crate::support::{Ran, fixture};

    #[test]
    fn a_descriptor_that_the_shell_opened_is_added_to() {
        let folder = Folder::new().with("run.json", fixture("run"));
        let markdown = folder.run("report run.json --markdown -").ok().out;
        for (path, redirection) in [("/dev/stdout", ">>"), ("/dev/stderr", "2>>"), ("/dev/fd/5", "5>>")] {
            std::fs::write(folder.path("log.txt"), "earlier\n").unwrap();
            let line = format!("\"$0\" report run.json --markdown {path} {redirection} log.txt");
            let mut shell = Command::new("sh");
            shell.args(["-c", &line, env!("CARGO_BIN_EXE_gpumem")]).current_dir(folder.path("."));
            Ran::from(shell.output().unwrap()).ok();
            assert_eq!(String::from_utf8(folder.read("log.txt")).unwrap(), format!("earlier\n{markdown}"));
        }
    }

    #[test]
    fn saving_through_links_keeps_them_even_if_they_dangle() {
        let folder = Folder::new().with("run.json", fixture("run")).with("results/keep", "");
        symlink("results/latest.csv", folder.path("link.csv")).unwrap();
        symlink("first.csv", folder.path("results/latest.csv")).unwrap();
        symlink("loop.csv", folder.path("loop.csv")).unwrap();
        folder.run("report run.json --csv link.csv").ok();
        assert!(folder.path("link.csv").is_symlink() && folder.read("results/first.csv").starts_with(b"kind,"));
        folder.run("report run.json --csv loop.csv").refused(&["cannot write loop.csv"]);
        assert!(folder.path("loop.csv").is_symlink());
    }

    #[test]
    fn ctrl_c_while_saving_leaves_the_old_file_and_no_other() {
        let folder = keeping("array<f32>").with("a.json", "precious");
        let line = "run k.wgsl --groups 1 --bind a=rand:30M --save a=a.json";
        let mut child = folder.command(line).stdout(Stdio::null()).spawn().unwrap();
        let files = || std::fs::read_dir(folder.path(".")).unwrap().map(|entry| entry.unwrap());
        let is_half_written = |file: std::fs::DirEntry| {
            file.file_name().to_string_lossy().starts_with(".gpumem")
                && file.metadata().is_ok_and(|file| file.len() > 0)
        };
        while !files().any(is_half_written) {
            assert!(child.try_wait().unwrap().is_none(), "it ended early");
        }
        // SAFETY: the process is our child, and has not been waited for.
        unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert_eq!((files().count(), folder.read("a.json")), (2, b"precious".to_vec()));
    }

    #[test]
    fn json_takes_no_more_memory_than_raw_bytes() {
        let folder = keeping("array<u32>");
        let peak_kib = |file: &str| {
            let mut command = folder.command(&format!("run k.wgsl --groups 1 --bind a=iota:8M --save a={file}"));
            #[expect(clippy::zombie_processes, reason = "`wait4` waits for it")]
            let child = command.stdout(File::create("/dev/null").unwrap()).spawn().unwrap();
            let mut status = 0;
            // SAFETY: all zeros is a `rusage`, and both pointers outlive the call.
            unsafe {
                let mut usage: libc::rusage = std::mem::zeroed();
                libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
                assert_eq!(status, 0);
                usage.ru_maxrss
            }
        };
        assert!(peak_kib("a.json") < peak_kib("a.bin") + (32 << 10));
        assert!(folder.read("a.json").ends_with(b",7999999]\n"));
    }
}
