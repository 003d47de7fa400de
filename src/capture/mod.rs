//! Starting a program under a recorder, and making a capture of what that emits.
//!
//! A recorder only selects dispatches, copies what they use, and emits [`event`]s. There are two: `hook/` wraps
//! WebGPU in JavaScript, and `layer/` is a Vulkan layer, which is a binary of its own. Both write streams into a
//! private folder, so a crash loses nothing that was emitted.

mod browser;
mod collect;
mod command;
mod devtools;
mod event;
mod listen;
mod processes;
mod recover;
#[expect(dead_code, reason = "the layer reads the other fields")]
mod reflect;

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;

pub(crate) use browser::{Browser, public_address};
use collect::Collector;
pub(crate) use event::Selection;

use crate::job::capture::binding;
use crate::job::capture::manifest::MAX_DISPATCH_BYTES;
use crate::profile::Ending;

/// How often a wait looks for a reason to end.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

const HOOK: &str = concat!(
    include_str!("hook/stream.js"),
    include_str!("hook/select.js"),
    include_str!("hook/snapshot.js"),
    include_str!("hook/resources.js"),
    include_str!("hook/commands.js"),
    include_str!("hook/hosts.js"),
);

/// What to record.
pub(crate) enum Target {
    Page {
        url: String,
        browser: Browser,
    },
    /// With whether its stdout goes to our stderr.
    Command {
        line: Vec<OsString>,
        is_stdout_taken: bool,
    },
    /// Any page that includes the hook from this port.
    Listener {
        port: u16,
    },
}

/// What all ways of recording share.
struct Session<'a> {
    folder: &'a Path,
    selection: &'a Selection,
    deadline: Option<Instant>,
    interrupted: &'a AtomicBool,
    tell: &'a (dyn Fn(&str, &str) + Sync),
}

/// How a recorded program ended.
struct Outcome {
    program: String,
    ending: Ending,
    status: Option<ExitStatus>,
    /// What to try if it dispatched nothing.
    remedy: String,
}

pub(crate) struct Recorded {
    /// The capture, or why there is none.
    pub(crate) file: Result<File>,
    pub(crate) ending: Ending,
    /// A command's own, unless we ended it.
    pub(crate) status: Option<ExitStatus>,
}

impl Selection {
    /// The first dispatch of each kind, within `budget_bytes`.
    pub(crate) fn within(budget_bytes: u64) -> Self {
        Self {
            all: false,
            name: String::new(),
            skip: 0,
            count: None,
            budget_bytes,
            dispatch_bytes: MAX_DISPATCH_BYTES,
            most_kinds: 32,
            most_tries: 3,
            indirect_budget_bytes: budget_bytes / 8,
        }
    }
}

impl Session<'_> {
    /// The hook as one script, which calls its function `host` with the selection and `argument`.
    fn hook(&self, host: &str, argument: &str) -> String {
        let [selection, argument] = [serde_json::json!(self.selection), serde_json::json!(argument)];
        format!("(() => {{\n\"use strict\";\n{HOOK}\n{host}({selection}, {argument});\n}})();\n")
    }

    fn reason_to_end(&self) -> Option<Ending> {
        if self.interrupted.load(Ordering::Relaxed) {
            return Some(Ending::Interrupted);
        }
        self.deadline.filter(|deadline| Instant::now() >= *deadline).map(|_| Ending::Stopped)
    }

    /// For a recorder that cannot write files itself.
    fn new_stream(&self, number: usize) -> std::io::Result<File> {
        File::create_new(self.folder.join(format!("{number:08}.{}", event::STREAM_EXTENSION)))
    }
}

/// Runs `target` until it ends, `limit` passes or `interrupted` is set. It ends every process that this one starts
/// meanwhile. `tell` gets a kind of message and its text.
pub(crate) fn record(
    target: &Target,
    selection: &Selection,
    limit: Option<Duration>,
    interrupted: &AtomicBool,
    tell: &(dyn Fn(&str, &str) + Sync),
) -> Result<Recorded> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let folder = builder.prefix("gpumem-capture").tempdir()?;
    let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
    let mut session = Session { folder: folder.path(), selection, deadline, interrupted, tell };
    let Outcome { program, ending, status, remedy } = match target {
        Target::Page { url, browser } => browser::record(&mut session, url, browser, limit)?,
        Target::Command { line, is_stdout_taken } => command::record(&session, line, *is_stdout_taken)?,
        Target::Listener { port } => listen::record(&session, *port)?,
    };
    let file = Collector::read(folder.path(), selection, program, ending).and_then(|collector| {
        let manifest = &collector.manifest;
        let remedy = match &manifest.adapters[..] {
            [] => remedy,
            [adapter, ..] => format!(
                "It opened {adapter}, but submitted no compute pass there. Draws are not captured; if its kernels come \
                 later, give it longer with --seconds"
            ),
        };
        anyhow::ensure!(manifest.calls() > 0, "no dispatch of {} was seen. {remedy}", manifest.program);
        collector.finish()
    });
    Ok(Recorded { file, ending, status })
}
