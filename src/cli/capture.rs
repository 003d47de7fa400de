//! `gpumem capture`, and the arguments that say what to record.

use std::ffi::OsString;
use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::job::seconds;
use super::{BAD_INPUT_STATUS, INTERRUPTED_STATUS, interrupt, size, tell};
use crate::capture::{Browser, Recorded, Selection, Target, record};
use crate::gpu::{Gpu, Options};
use crate::hardware::Bytes;
use crate::job::Capture;
use crate::job::files::{check_outputs, extension, is_stdout, save};
use crate::profile::{Ending, LeftOut, counted};

const DEFAULT_BUDGET_BYTES: u64 = 2 << 30;

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:
  gpumem capture http://localhost:5173           a page, with its frames and workers
  gpumem capture -o app.gpumem -- cargo run -r   a program on wgpu, Node, Deno or wgpu-py
  gpumem capture --listen                        any browser, through a script to include

A command keeps its own input, output and exit status.")]
pub struct Arguments {
    /// The page to open in Chromium or Chrome
    #[arg(value_name = "URL", conflicts_with_all = ["command", "listen"])]
    url: Option<String>,
    /// The part of a label or an entry point that a kernel must have to keep its data
    #[arg(long, value_name = "NAME", alias = "kernel")]
    kernel_name: Option<String>,
    #[command(flatten)]
    recording: CaptureArguments,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Capturing")]
pub struct CaptureArguments {
    /// Save the capture here; `gpumem capture` has capture.gpumem by default
    #[arg(short, long, value_name = "FILE.gpumem")]
    output: Option<PathBuf>,
    /// End after this long; by default when a command exits, or a page falls quiet or only repeats itself
    #[arg(long, value_name = "N", value_parser = seconds)]
    seconds: Option<Duration>,
    /// Keep the data of every dispatch, and not only of the first of each kernel, grid and sizes
    #[arg(long)]
    all: bool,
    /// Keep no data of the first N dispatches that have the name
    #[arg(long, value_name = "N", alias = "skip")]
    launch_skip: Option<u64>,
    /// Keep the data of all of the next N, and of no more
    #[arg(long, value_name = "N", alias = "count")]
    launch_count: Option<u64>,
    /// Copy at most this much, before it is packed [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_bytes: Option<u64>,
    /// Show the browser, and end when it is closed
    #[arg(long)]
    window: bool,
    /// The Chromium or Chrome to start
    #[arg(long, value_name = "PATH")]
    browser: Option<PathBuf>,
    /// Pass a flag on to the browser
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    browser_arg: Vec<OsString>,
    /// Start nothing, but serve a script for a page to include, on this port of 127.0.0.1 or on any
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "0", conflicts_with = "command")]
    listen: Option<u16>,
    /// The command to run
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// The address that `page` stands for, if it is one or names a file of HTML.
pub fn url_of(page: &Path) -> Option<String> {
    let text = page.to_str()?;
    if ["http://", "https://", "file://"].iter().any(|scheme| text.to_lowercase().starts_with(scheme)) {
        return Some(text.into());
    }
    if ["localhost:", "127.0.0.1:"].iter().any(|host| text.starts_with(host)) {
        return Some(format!("http://{text}"));
    }
    let path = std::path::absolute(page).ok().filter(|_| ["html", "htm"].contains(&extension(page).as_str()))?;
    let path = path.to_str()?.replace('%', "%25").replace('#', "%23").replace('?', "%3F");
    Some(format!("file:///{}", path.trim_start_matches('/')))
}

impl CaptureArguments {
    /// Whether it names a program itself, without a URL.
    pub fn has_target(&self) -> bool {
        self.listen.is_some() || !self.command.is_empty()
    }

    /// Whether any of it was given.
    pub fn is_given(&self) -> bool {
        let has_count = [self.launch_skip, self.launch_count, self.max_bytes].iter().any(Option::is_some);
        has_count || self.all || self.seconds.is_some() || self.output.is_some() || self.has_browser_options()
    }

    fn has_browser_options(&self) -> bool {
        self.window || self.browser.is_some() || !self.browser_arg.is_empty()
    }

    pub fn output(&self) -> Option<&Path> {
        self.output.as_deref()
    }

    fn target(&self, url: Option<String>, device: &Options, is_stdout_taken: bool) -> Result<Target> {
        ensure!(url.is_some() || !self.has_browser_options(), "--window and --browser are for a URL");
        Ok(match (url, self.listen) {
            (Some(_), _) if self.has_target() => bail!("give a URL, a command or --listen, and only one"),
            (Some(url), _) => {
                let is_software = Gpu::open_with(device).ok().is_none_or(|gpu| gpu.tuning().runs_on_cpu());
                let flags = self.browser_arg.clone();
                let browser = Browser { path: self.browser.clone(), flags, has_window: self.window, is_software };
                Target::Page { url, browser }
            }
            (None, Some(port)) => Target::Listener { port },
            (None, None) if self.command.is_empty() => bail!("give the URL of a page, or a command after --"),
            (None, None) => Target::Command { line: self.command.clone(), is_stdout_taken },
        })
    }

    pub fn selection(&self, kernel_name: Option<&str>) -> Selection {
        Selection {
            all: self.all || self.launch_count.is_some(),
            name: kernel_name.unwrap_or_default().to_lowercase(),
            skip: self.launch_skip.unwrap_or(0),
            count: self.launch_count,
            ..Selection::within(self.max_bytes.unwrap_or(DEFAULT_BUDGET_BYTES))
        }
    }

    /// A browser is started for the kind of adapter that `device` chooses.
    pub fn record(
        &self,
        url: Option<String>,
        selection: &Selection,
        device: &Options,
        is_stdout_taken: bool,
    ) -> Result<Recorded> {
        let target = self.target(url, device, is_stdout_taken)?;
        interrupt::deferring(|interrupted| record(&target, selection, self.seconds, interrupted, &tell))
    }
}

/// Saves `file` where there is a `path`, and opens it.
pub fn keep(mut file: File, path: Option<&Path>) -> Result<Capture> {
    if let Some(path) = path {
        file.rewind()?;
        let bytes = Bytes(file.metadata()?.len());
        interrupt::deferring(|_| save(path, |target| std::io::copy(&mut file, target).map(drop)))?;
        tell("saved", &format!("{} ({bytes})", path.display()));
    }
    Capture::read(file, path.unwrap_or(Path::new("")))
}

fn tell_contents(capture: &Capture) {
    let program = capture.program();
    let kernels = counted(capture.kernels().len() as u64, "kernel");
    tell(
        "captured",
        &format!("{} of {kernels}, {} with data", counted(program.dispatches, "call"), program.dispatches_kept),
    );
    program.ending.caveat().inspect(|caveat| tell("note", caveat));
    let mut by_reason = std::collections::BTreeMap::new();
    for LeftOut { dispatches, reason, .. } in &program.left_out {
        *by_reason.entry(reason).or_insert(0) += dispatches;
    }
    for (reason, dispatches) in by_reason {
        tell("note", &format!("no data was kept of {}, as {reason}", counted(dispatches, "call")));
    }
}

/// Ends as the program did: with its code, or by its signal.
fn exit_like(status: ExitStatus) -> ! {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        // SAFETY: these take no pointers but to a limit that outlives the call.
        unsafe {
            // The crash is not ours, so it leaves no core of ours.
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    std::process::exit(status.code().unwrap_or(BAD_INPUT_STATUS.into()))
}

/// How a captured program ended, which becomes gpumem's own end.
#[derive(Clone, Copy)]
pub struct ProgramEnd {
    pub ending: Ending,
    pub status: Option<ExitStatus>,
}

impl ProgramEnd {
    /// Gives `outcome` back if the program ended well. Otherwise it shows any error, and ends as the program did.
    pub fn pass_on(self, outcome: Result<()>) -> Result<()> {
        let failure = self.status.filter(|status| !status.success());
        let was_cut_short = self.status.is_none() && self.ending == Ending::Interrupted;
        if failure.is_none() && !was_cut_short {
            return outcome;
        }
        if let Err(error) = outcome {
            tell("error", &format!("{error:#}"));
        }
        match failure {
            Some(status) => exit_like(status),
            None => interrupt::exit_now(INTERRUPTED_STATUS),
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let path = arguments.recording.output().unwrap_or(Path::new("capture.gpumem"));
    check_outputs([path], &[])?;
    let url = match &arguments.url {
        Some(page) if let Some(url) = url_of(Path::new(page)) => Some(url),
        Some(other) => bail!("`{other}` is no URL; start one with http://, or put -- before a command"),
        None => None,
    };
    let selection = arguments.recording.selection(arguments.kernel_name.as_deref());
    let Recorded { file, ending, status } =
        arguments.recording.record(url, &selection, &Options::default(), is_stdout(path))?;
    let capture = file.and_then(|file| keep(file, Some(path)));
    ProgramEnd { ending, status }.pass_on(capture.map(|capture| tell_contents(&capture)))
}
