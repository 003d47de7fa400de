//! The one ordered stream of work: its places, and waiting for them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use wgpu::wgc::device::{Device, WaitIdleError};

use super::batch::Batch;
use super::{Counter, Error, Gpu, Result, Submission, Ticket};

/// About what a chunk of a staged copy takes. A thread that sleeps takes tens of microseconds to wake, which is why
/// CUDA's waits spin too.
const LONGEST_SPIN: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Stream {
    /// Held while submitting, so that batched writes keep their place in the order.
    pub(super) batch: Mutex<Batch>,
    pub(super) timeout: Mutex<Option<Duration>>,
    /// When the submission that GL is running now began.
    sending_since: Mutex<Option<Instant>>,
    last_sent: AtomicU64,
    pub(super) last_staged: AtomicU64,
    known_done: AtomicU64,
    /// The last work whose wait was counted as a round trip.
    counted_wait: AtomicU64,
    /// The last work that a wait gave up on.
    timed_out: AtomicU64,
}

impl Stream {
    fn poll(&self, device: &Device, ticket: Ticket, timeout: Option<Duration>) -> Result<bool> {
        if ticket.0 <= self.known_done.load(Ordering::Acquire) {
            return Ok(true);
        }
        match device.poll(wgpu::wgt::PollType::Wait { submission_index: Some(ticket.0), timeout }) {
            Ok(_) => self.known_done.fetch_max(ticket.0, Ordering::AcqRel),
            Err(WaitIdleError::Timeout) => return Ok(false),
            Err(_) => return Err(Error::DeviceLost),
        };
        Ok(true)
    }

    pub(super) fn is_stuck(&self, device: &Device) -> bool {
        let ticket = Ticket(self.timed_out.load(Ordering::Acquire));
        matches!(self.poll(device, ticket, Some(Duration::ZERO)), Ok(false))
    }
}

impl Gpu {
    /// Submits all that is held back, by gpumem or by wgpu's queue, and gives the end of the stream.
    pub(crate) fn mark(&self) -> Result<Ticket> {
        let mut batch = self.lock_stream()?;
        self.guarded(|| {
            let writes = batch.flush(self)?;
            self.send(&mut batch, writes)
        })?
    }

    /// Blocks until all work so far is done, like `cudaDeviceSynchronize`, and reports any fault in it once.
    pub fn synchronize(&self) -> Result<()> {
        self.wait_for_backlog()?;
        self.submit_standing_checks()?;
        let ticket = self.send_writes()?;
        self.wait(ticket)?;
        // The caller's own submissions have no tickets.
        let timeout = self.timeout();
        match self.0.core_device.poll(wgpu::wgt::PollType::Wait { submission_index: None, timeout }) {
            Ok(_) => self.report_failed_tasks().and_then(|()| self.report_faults(ticket)),
            Err(WaitIdleError::Timeout) => Err(Error::Timeout(timeout.unwrap_or(Duration::MAX))),
            Err(_) => Err(Error::DeviceLost),
        }
    }

    pub(crate) fn timeout(&self) -> Option<Duration> {
        *self.0.stream.timeout.lock()
    }

    /// Takes the right to submit. Where the driver would wait within a submission, past any timeout, this waits first.
    pub(super) fn lock_stream(&self) -> Result<MutexGuard<'_, Batch>> {
        let must_be_idle = self.quirks().blocks_in_submit && self.timeout().is_some();
        loop {
            let last = self.last_sent();
            if self.quirks().blocks_in_submit {
                self.spin_for_copy(last)?;
            }
            if must_be_idle {
                self.wait(last)?;
            }
            let batch = self.0.stream.batch.lock();
            if !must_be_idle || self.last_sent() == last {
                return Ok(batch);
            }
        }
    }

    fn last_sent(&self) -> Ticket {
        Ticket(self.0.stream.last_sent.load(Ordering::Acquire))
    }

    /// Hands `commands` to the queue. `batch` is the proof that the stream is locked.
    pub(super) fn send(&self, batch: &mut Batch, commands: Option<wgpu::CommandBuffer>) -> Result<Ticket> {
        let stream = &self.0.stream;
        let commands = commands.and_then(|commands| commands.as_core());
        *stream.sending_since.lock() = self.is_gl().then(Instant::now);
        let index = self.0.core_queue.submit(commands.as_slice());
        *stream.sending_since.lock() = None;
        // A refused submission also reaches the error scope, whose more exact error wins.
        let index = index.ok_or(Error::DeviceLost)?;
        self.count(Counter::Submissions, 1);
        stream.last_sent.fetch_max(index, Ordering::AcqRel);
        batch.note_sent();
        Ok(Ticket(index))
    }

    /// The timeout, if GL has been running a kernel for longer. It does that within a submission, which cannot give up.
    pub(crate) fn overdue(&self) -> Option<Duration> {
        let since = (*self.0.stream.sending_since.lock())?;
        self.timeout().filter(|timeout| since.elapsed() > *timeout)
    }

    pub(crate) fn is_done(&self, ticket: Ticket) -> Result<bool> {
        self.0.stream.poll(&self.0.core_device, ticket, Some(Duration::ZERO))
    }

    /// Stays awake for a moment, if `ticket` may be a chunk of a staged copy and a caller is waiting for it.
    fn spin_for_copy(&self, ticket: Ticket) -> Result<()> {
        if ticket.0 <= self.0.stream.last_staged.load(Ordering::Relaxed) && !super::tasks::is_in_task() {
            let start = Instant::now();
            while !self.is_done(ticket)? && start.elapsed() < LONGEST_SPIN {
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// The host's cores that the driver is using now, which a copy should leave to it.
    pub(crate) fn busy_cores(&self) -> usize {
        usize::from(self.quirks().copies_on_host && matches!(self.is_done(self.last_sent()), Ok(false)))
    }

    /// Waits for `ticket`. Faults of the work up to it are found, but left for whoever reads its results.
    pub(crate) fn wait(&self, ticket: Ticket) -> Result<()> {
        if ticket.0 > self.0.stream.counted_wait.fetch_max(ticket.0, Ordering::Relaxed) {
            self.count(Counter::RoundTrips, 1);
        }
        self.spin_for_copy(ticket)?;
        self.wait_in_background(ticket)?;
        self.decide_verdicts(ticket);
        Ok(())
    }

    /// As [`Self::wait`], for a thread that holds up no other, so that it is no round trip.
    pub(crate) fn wait_in_background(&self, ticket: Ticket) -> Result<()> {
        let stream = &self.0.stream;
        let timeout = self.timeout();
        if !stream.poll(&self.0.core_device, ticket, timeout)? {
            stream.timed_out.fetch_max(ticket.0, Ordering::AcqRel);
            return Err(Error::Timeout(timeout.unwrap_or(Duration::MAX)));
        }
        self.check_alive()
    }

    /// The end of all that gpumem has queued, after submitting any small writes that were held back.
    pub(crate) fn send_writes(&self) -> Result<Ticket> {
        let is_held_back = self.0.stream.batch.lock().has_unsent_writes();
        if is_held_back { self.mark() } else { Ok(self.last_sent()) }
    }

    /// Waits for all that gpumem has queued. On an idle stream this costs no round trip.
    pub(crate) fn drain(&self) -> Result<()> {
        self.wait(self.send_writes()?)
    }

    /// Waits past any timeout, for work on memory that is borrowed only until the caller returns. Work whose submission
    /// gave an error may run all the same.
    pub(crate) fn finish_regardless(&self, queued: Result<Submission>) -> Result<()> {
        let ticket = queued.as_ref().map_or_else(|_| self.last_sent(), |submission| submission.ticket);
        while !self.0.stream.poll(&self.0.core_device, ticket, None)? {}
        queued?.finish(self)
    }

    /// Maps the first `bytes` of a buffer whose GPU work is done.
    pub(super) fn map(&self, buffer: &wgpu::Buffer, mode: wgpu::MapMode, bytes: u64) -> Result<()> {
        let (sender, receiver) = std::sync::mpsc::channel();
        self.guarded(|| buffer.map_async(mode, ..bytes, move |outcome| drop(sender.send(outcome))))?;
        loop {
            self.0.core_device.poll(wgpu::wgt::PollType::Poll).map_err(|_| Error::DeviceLost)?;
            // Another thread's poll may be the one that runs the callback.
            match receiver.recv_timeout(Duration::from_micros(100)) {
                Ok(outcome) => return outcome.map_err(|_| Error::DeviceLost),
                Err(_) => self.check_alive()?,
            }
        }
    }

    /// Reads the first `bytes` of an idle `MAP_READ` buffer.
    pub(crate) fn read_mapped<R>(&self, buffer: &wgpu::Buffer, bytes: u64, read: impl FnOnce(&[u8]) -> R) -> Result<R> {
        self.map(buffer, wgpu::MapMode::Read, bytes)?;
        let value = buffer.get_mapped_range(..bytes).map(|view| read(&view));
        self.guarded(|| buffer.unmap())?;
        value.map_err(|_| Error::DeviceLost)
    }
}

/// Makes the GPU's writes to imported memory visible to the host once `encoder` has run.
pub(crate) fn release_to_host(encoder: &mut wgpu::CommandEncoder, buffer: &wgpu::Buffer) {
    let transition = wgpu::BufferTransition { buffer, state: wgpu::BufferUses::MAP_READ };
    encoder.transition_resources(std::iter::once(transition), std::iter::empty());
}
