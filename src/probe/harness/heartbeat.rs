//! Keeps a GPU busy while the host compiles, allocates or reads results. Its clocks would otherwise fall: an M1 Max
//! stays at 400 MHz of 1,296 when it is only 80% busy.

use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex};

use super::yardstick::ReferenceKernel;
use crate::gpu::{Counter, Gpu, OrderToken, Result, Ticket};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Beating,
    Paused,
    Stopped,
}

/// The lock is held while a filler is submitted, so none follows a change of state.
type Control = (Mutex<State>, Condvar);

/// A thread that always has two short kernels in the queue: one that runs, and one that follows at once.
pub(crate) struct Heartbeat {
    control: Arc<Control>,
    thread: Option<JoinHandle<()>>,
}

impl Heartbeat {
    pub(crate) fn start(gpu: &Gpu, filler: ReferenceKernel, order: OrderToken) -> Self {
        let control = Arc::new((Mutex::new(State::Beating), Condvar::new()));
        let gpu = gpu.clone();
        let shared = control.clone();
        // An error ends it, and the probes then meet that error themselves.
        let beat = move || drop(beat(&gpu, filler, &order, &shared));
        // Without a thread, the reference kernel still tells which samples were slow.
        let thread = std::thread::Builder::new().name("gpumem-heartbeat".into()).spawn(beat).ok();
        Self { control, thread }
    }

    pub(crate) fn set_paused(&self, is_paused: bool) {
        self.set(if is_paused { State::Paused } else { State::Beating });
    }

    fn set(&self, new: State) {
        let (state, changed) = &*self.control;
        *state.lock() = new;
        changed.notify_one();
    }
}

fn beat(gpu: &Gpu, mut filler: ReferenceKernel, order: &OrderToken, (state, changed): &Control) -> Result<()> {
    let mut running = Ticket::default();
    loop {
        let mut state = state.lock();
        changed.wait_while(&mut state, |state| *state == State::Paused);
        if *state == State::Stopped {
            return Ok(());
        }
        let next = filler.launch().queue_in_order(1, order, None)?;
        gpu.count(Counter::Heartbeats, 1);
        drop(state);
        gpu.wait_in_background(running)?;
        running = next;
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        self.set(State::Stopped);
        self.thread.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::probe::harness::kernels::Kernels;

    #[test]
    fn work_keeps_coming_while_the_host_does_nothing_until_it_is_paused() {
        let gpu = Gpu::open().unwrap();
        gpu.set_timeout(Some(Duration::from_secs(60)));
        let filler = ReferenceKernel::new(&Kernels::new(&gpu), 2048).unwrap();
        let heartbeat = Heartbeat::start(&gpu, filler, OrderToken::new(&gpu).unwrap());
        let submitted = || gpu.counted(Counter::Submissions);
        let beats_again = || {
            let wanted = submitted() + 20;
            (0..60_000).any(|_| {
                std::thread::sleep(Duration::from_millis(1));
                submitted() >= wanted
            })
        };
        assert!(beats_again());
        heartbeat.set_paused(true);
        let when_paused = submitted();
        std::thread::sleep(Duration::from_millis(50));
        assert_eq!(submitted(), when_paused);
        heartbeat.set_paused(false);
        assert!(beats_again());
    }
}
