//! The one ordered stream of work: submitting to it, and waiting on it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use wgpu::wgc::device::{Device, WaitIdleError};

use super::batch::Batch;
use super::{Counter, Error, Gpu, Result};

/// A place in a stream. The default lies before all work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

impl Ticket {
    /// Stands for a batched write, whose submission is yet to come: whatever is last when it is waited for.
    pub(crate) const BATCHED: Self = Self(u64::MAX);
}

#[derive(Default)]
pub(super) struct Stream {
    /// Held while submitting, so that batched writes keep their place in the order.
    pub(super) batch: Mutex<Batch>,
    pub(super) timeout: Mutex<Option<Duration>>,
    /// wgpu's queue holds writes from the batch, which go with the next submission.
    pub(super) queued_writes: AtomicBool,
    last_sent: AtomicU64,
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

/// A point in a GPU's stream, like `cudaEvent_t`.
#[derive(Clone, Debug)]
pub struct Event {
    pub(crate) gpu: Gpu,
    pub(crate) ticket: Ticket,
}

impl Event {
    /// Blocks until the work before this point is done, and returns any error of that work.
    pub fn wait(&self) -> Result<()> {
        self.gpu.wait(self.ticket)
    }

    /// Whether that work is done, without blocking.
    pub fn is_done(&self) -> Result<bool> {
        Ok(self.gpu.is_done(self.ticket)? && self.wait().map(|()| true)?)
    }
}

impl Gpu {
    /// Marks the present end of the stream, like `cudaEventRecord`.
    pub fn event(&self) -> Result<Event> {
        self.make_room()?;
        let mut batch = self.0.stream.batch.lock();
        let ticket = self.guarded(|| {
            let writes = batch.flush(self)?;
            self.send(writes)
        })??;
        Ok(self.event_at(ticket))
    }

    /// Blocks until all work so far is done, like `cudaDeviceSynchronize`.
    pub fn synchronize(&self) -> Result<()> {
        self.submit_standing_checks()?;
        let ticket = self.send_writes()?;
        self.wait_quietly(ticket)?;
        // The caller's own submissions have no tickets.
        let timeout = *self.0.stream.timeout.lock();
        match self.0.core_device.poll(wgpu::wgt::PollType::Wait { submission_index: None, timeout }) {
            Ok(_) => self.raise_faults(ticket, true),
            Err(WaitIdleError::Timeout) => Err(Error::Timeout(timeout.unwrap_or(Duration::MAX))),
            Err(_) => Err(Error::DeviceLost),
        }
    }

    pub(crate) fn event_at(&self, ticket: Ticket) -> Event {
        Event { gpu: self.clone(), ticket }
    }

    /// Submits what `encode` records, after any batched writes.
    pub(crate) fn submit(&self, encode: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<Ticket> {
        self.make_room()?;
        let mut batch = self.0.stream.batch.lock();
        // Apart from the caller's commands, whose failure must not lose writes that were accepted.
        if !batch.is_empty() {
            self.guarded(|| self.flush_writes(&mut batch))??;
        }
        self.guarded(|| {
            let mut encoder = self.device().create_command_encoder(&Default::default());
            encode(&mut encoder);
            self.send(Some(encoder.finish()))
        })?
    }

    /// Waits here, under the timeout, where the driver would wait without one.
    fn make_room(&self) -> Result<()> {
        let may_block = self.quirks().blocks_in_submit && self.0.stream.timeout.lock().is_some();
        if may_block { self.wait_quietly(self.last_sent()) } else { Ok(()) }
    }

    fn last_sent(&self) -> Ticket {
        Ticket(self.0.stream.last_sent.load(Ordering::Acquire))
    }

    pub(super) fn flush_writes(&self, batch: &mut Batch) -> Result<()> {
        self.make_room()?;
        batch.flush(self)?.map_or(Ok(()), |writes| self.send(Some(writes)).map(drop))
    }

    fn send(&self, commands: Option<wgpu::CommandBuffer>) -> Result<Ticket> {
        let commands = commands.and_then(|commands| commands.as_core());
        // A refused submission also reaches the error scope, whose more exact error wins.
        let index = self.0.core_queue.submit(commands.as_slice()).ok_or(Error::DeviceLost)?;
        self.count(Counter::Submissions, 1);
        self.0.stream.last_sent.fetch_max(index, Ordering::AcqRel);
        self.0.stream.queued_writes.store(false, Ordering::Release);
        Ok(Ticket(index))
    }

    pub(crate) fn is_done(&self, ticket: Ticket) -> Result<bool> {
        self.0.stream.poll(&self.0.core_device, ticket, Some(Duration::ZERO))
    }

    /// Waits for `ticket`, and reports faults of the work up to it.
    pub(crate) fn wait(&self, ticket: Ticket) -> Result<()> {
        self.wait_quietly(ticket)?;
        self.raise_faults(ticket, false)
    }

    /// Waits where no result is about to be read, so faults are left for a later wait.
    pub(crate) fn wait_quietly(&self, ticket: Ticket) -> Result<()> {
        if ticket.0 > self.0.stream.counted_wait.fetch_max(ticket.0, Ordering::Relaxed) {
            self.count(Counter::RoundTrips, 1);
        }
        self.wait_in_background(ticket)
    }

    /// As [`Self::wait_quietly`], for a thread that holds up no other, so that it is no round trip.
    pub(crate) fn wait_in_background(&self, ticket: Ticket) -> Result<()> {
        let stream = &self.0.stream;
        let timeout = *stream.timeout.lock();
        if !stream.poll(&self.0.core_device, ticket, timeout)? {
            stream.timed_out.fetch_max(ticket.0, Ordering::AcqRel);
            return Err(Error::Timeout(timeout.unwrap_or(Duration::MAX)));
        }
        self.check_alive()
    }

    /// The end of all that gpumem has queued, after submitting any small writes that were held back.
    pub(crate) fn send_writes(&self) -> Result<Ticket> {
        let held = !self.0.stream.batch.lock().is_empty() || self.0.stream.queued_writes.load(Ordering::Acquire);
        Ok(if held { self.event()?.ticket } else { self.last_sent() })
    }

    /// Waits quietly for all that gpumem has queued. On an idle stream this costs no round trip.
    pub(crate) fn drain(&self) -> Result<()> {
        self.wait_quietly(self.send_writes()?)
    }

    /// Waits past any timeout, for work on memory that is borrowed only until the caller returns.
    pub(crate) fn wait_regardless(&self, ticket: Ticket) -> Result<()> {
        while !self.0.stream.poll(&self.0.core_device, ticket, None)? {}
        self.wait(ticket)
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
