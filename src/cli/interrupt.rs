//! Ending at once: on Ctrl-C, and when a driver hangs where no wait can give up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;

use super::{BAD_INPUT_STATUS, INTERRUPTED_STATUS, tell};
use crate::gpu::{Error, Gpu};
use crate::job::files::abandon_saves;

const WATCH_INTERVAL: Duration = Duration::from_millis(50);

static IS_DEFERRING: AtomicBool = AtomicBool::new(false);
static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes Ctrl-C end the process. For a command that can end with a partial result, the first only sets `stop`.
pub fn handle_ctrl_c(stop: Option<Arc<AtomicBool>>) -> Result<()> {
    let handler = move || {
        if IS_DEFERRING.load(Ordering::Relaxed) {
            return WAS_INTERRUPTED.store(true, Ordering::Relaxed);
        }
        let will_stop_by_itself = stop.as_ref().is_some_and(|stop| !stop.swap(true, Ordering::Relaxed));
        if !will_stop_by_itself {
            exit_now(INTERRUPTED_STATUS);
        }
    };
    Ok(ctrlc::set_handler(handler)?)
}

/// While `work` runs, Ctrl-C and a request to end only set its flag, so that it can end what it started.
pub fn deferring<R>(work: impl FnOnce(&AtomicBool) -> R) -> R {
    IS_DEFERRING.store(true, Ordering::Relaxed);
    #[cfg(unix)]
    let handlers = [libc::SIGTERM, libc::SIGHUP].map(|signal| {
        extern "C" fn note(_signal: libc::c_int) {
            WAS_INTERRUPTED.store(true, Ordering::Relaxed);
        }
        // SAFETY: the handler only stores to an atomic.
        let earlier = unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
        if earlier == libc::SIG_IGN {
            // SAFETY: it stays ignored, as under `nohup`.
            unsafe { libc::signal(signal, earlier) };
        }
        (signal, earlier)
    });
    let outcome = work(&WAS_INTERRUPTED);
    #[cfg(unix)]
    for (signal, earlier) in handlers {
        // SAFETY: it is the handler that the signal had.
        unsafe { libc::signal(signal, earlier) };
    }
    IS_DEFERRING.store(false, Ordering::Relaxed);
    outcome
}

/// GL runs a kernel within the call that submits it, so only another thread can keep the job's timeout.
pub fn watch_for_hangs(gpu: &Gpu, timeout: Option<Duration>) {
    if timeout.is_none() {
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
