//! Chromium's DevTools protocol, over pipes. They open no port, and the browser exits when they close.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::process::Command;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use serde_json::{Value, json};

use super::processes::Family;

/// Messages that may wait to be read, each of a few MiB at most.
const QUEUED_MESSAGES: usize = 8;

pub(super) struct DevTools {
    commands: PipeWriter,
    messages: Receiver<Value>,
    last_id: u64,
}

/// The browser reads descriptor 3, and writes 4.
#[cfg(unix)]
fn hand_over(command: &mut Command, reader: &PipeReader, writer: &PipeWriter) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    const WANTED: [i32; 2] = [3, 4];
    let ends = [reader.as_raw_fd(), writer.as_raw_fd()];
    let renumber = move || {
        // By way of higher numbers, as either end may have the other's.
        // SAFETY: both ends are open until the child has started.
        let ends = ends.map(|end| unsafe { libc::fcntl(end, libc::F_DUPFD_CLOEXEC, WANTED[1] + 1) });
        // SAFETY: the child has no other use for those two numbers.
        let is_done = ends.iter().zip(WANTED).all(|(end, wanted)| unsafe { libc::dup2(*end, wanted) } == wanted);
        if is_done { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    // SAFETY: `fcntl` and `dup2` are safe to call between `fork` and `exec`.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, renumber) };
    Ok(())
}

#[cfg(windows)]
fn hand_over(command: &mut Command, reader: &PipeReader, writer: &PipeWriter) -> io::Result<()> {
    use std::os::windows::io::{AsRawHandle, RawHandle};
    const HANDLE_FLAG_INHERIT: u32 = 1;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn SetHandleInformation(handle: RawHandle, mask: u32, flags: u32) -> i32;
    }
    let ends = [reader.as_raw_handle(), writer.as_raw_handle()];
    // SAFETY: both handles are open.
    if ends.iter().any(|end| unsafe { SetHandleInformation(*end, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) } == 0) {
        return Err(io::Error::last_os_error());
    }
    command.arg(format!("--remote-debugging-io-pipes={},{}", ends[0].addr(), ends[1].addr()));
    Ok(())
}

impl DevTools {
    pub(super) fn start(command: &mut Command) -> io::Result<(Self, Family)> {
        let (their_reader, commands) = io::pipe()?;
        let (replies, their_writer) = io::pipe()?;
        hand_over(command.arg("--remote-debugging-pipe"), &their_reader, &their_writer)?;
        let family = Family::start(command)?;
        let (sender, messages) = sync_channel(QUEUED_MESSAGES);
        std::thread::spawn(move || {
            let texts = BufReader::with_capacity(1 << 16, replies).split(0).map_while(Result::ok);
            // A page's text may have half a surrogate pair, which only the console's messages can carry.
            texts.filter_map(|text| serde_json::from_slice(&text).ok()).try_for_each(|message| sender.send(message))
        });
        Ok((Self { commands, messages, last_id: 0 }, family))
    }

    /// To the browser, or to the target that has `session`. Gives the id that the reply will have.
    pub(super) fn send(&mut self, session: Option<&str>, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = session {
            message["sessionId"] = session.into();
        }
        // If the browser has gone, the next wait says so.
        let _ = self.commands.write_all(format!("{message}\0").as_bytes());
        self.last_id
    }

    pub(super) fn wait(&self, time: Duration) -> Result<Value, RecvTimeoutError> {
        self.messages.recv_timeout(time)
    }
}
