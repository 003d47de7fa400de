//! Ending at once: on Ctrl-C, and when a driver hangs where no wait can give up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;

use super::{BAD_INPUT_STATUS, INTERRUPTED_STATUS, tell};
use crate::gpu::{Error, Gpu};
use crate::job::Job;
use crate::job::files::abandon_saves;

const WATCH_INTERVAL: Duration = Duration::from_millis(50);

/// Makes Ctrl-C end the process. For a command that can end with a partial result, the first only sets `stop`.
pub fn handle_ctrl_c(stop: Option<Arc<AtomicBool>>) -> Result<()> {
    let handler = move || {
        let will_stop_by_itself = stop.as_ref().is_some_and(|stop| !stop.swap(true, Ordering::Relaxed));
        if !will_stop_by_itself {
            exit_now(INTERRUPTED_STATUS);
        }
    };
    Ok(ctrlc::set_handler(handler)?)
}

/// GL runs a kernel within the call that submits it, so only another thread can keep the job's timeout.
pub fn watch_for_hangs(gpu: &Gpu, job: &Job) {
    if job.timeout.is_none() {
        return;
    }
    let gpu = gpu.clone();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(WATCH_INTERVAL);
            if let Some(timeout) = gpu.overdue() {
                tell("error", &Error::Timeout(timeout).to_string());
                exit_now(BAD_INPUT_STATUS);
            }
        }
    });
}

/// Skips the drivers' exit handlers, which wait for kernels and compilers that may never end.
pub fn exit_now(status: u8) -> ! {
    abandon_saves();
    #[cfg(unix)]
    // SAFETY: it takes no pointer, and does not return.
    unsafe {
        libc::_exit(status.into())
    }
    #[cfg(not(unix))]
    std::process::exit(status.into())
}
