//! Threads for tasks. They are kept once started, as wgpu keeps a record of every thread that has had an error scope.

use std::sync::mpsc::{Sender, channel};

use parking_lot::Mutex;

use super::{Error, Result};

type Work = Box<dyn FnOnce() + Send>;

static IDLE: Mutex<Vec<Sender<Work>>> = Mutex::new(Vec::new());

fn new_worker() -> Result<Sender<Work>> {
    let (inbox, received) = channel::<Work>();
    let own_inbox = inbox.clone();
    let serve = move || {
        for work in received {
            work();
            IDLE.lock().push(own_inbox.clone());
        }
    };
    let thread = std::thread::Builder::new().name("gpumem-task".into()).spawn(serve);
    thread.map(|_| inbox).map_err(|error| Error::OutOfMemory { what: format!("a thread ({error})") })
}

/// Starts `work` on a thread that does nothing else meanwhile, so it may block.
pub(super) fn start(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let idle = IDLE.lock().pop();
    idle.map_or_else(new_worker, Ok)?.send(Box::new(work)).expect("an idle worker is listening");
    Ok(())
}
