//! What one allocation must wait for, and which of its bytes a faulty launch may have spoilt.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::faults::Verdict;
use super::{Error, Gpu, Result, TaskList, Ticket};

/// What a kernel, a copy or the host does to some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AccessKind {
    Read,
    /// It may read or change any of them.
    Write,
    /// It sets every one, whatever they held.
    Overwrite,
}

impl AccessKind {
    pub(crate) fn writes(self) -> bool {
        self != Self::Read
    }
}

/// One use of an allocation by a submission.
#[derive(Clone)]
pub(crate) struct Access<'a> {
    pub(crate) tracker: &'a Arc<Tracker>,
    pub(crate) bytes: Range<u64>,
    pub(crate) kind: AccessKind,
}

/// Part of each allocation. Only the executor records GPU work in it.
#[derive(Default)]
pub(crate) struct Tracker {
    history: Mutex<History>,
    /// Work on it that has yet to be submitted.
    pub(crate) tasks: TaskList,
    /// A checked launch in a caller's encoder writes it, and may run at any time.
    is_watched: AtomicBool,
}

#[derive(Default)]
struct History {
    streams: Vec<StreamUse>,
    suspects: Vec<Suspect>,
}

/// One GPU's work that has not been waited for.
#[derive(Clone)]
struct StreamUse {
    gpu: Gpu,
    last_read: Option<Ticket>,
    last_write: Option<Ticket>,
    /// Small writes that were held back for the next submission, and so have no ticket.
    batched_writes: u64,
}

/// Bytes that are right only if a verdict is clean.
struct Suspect {
    bytes: Range<u64>,
    verdict: Arc<Verdict>,
}

pub(crate) fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

impl History {
    fn stream(&mut self, gpu: &Gpu) -> &mut StreamUse {
        let index = self.streams.iter().position(|stream| stream.gpu == *gpu).unwrap_or_else(|| {
            self.streams.push(StreamUse { gpu: gpu.clone(), last_read: None, last_write: None, batched_writes: 0 });
            self.streams.len() - 1
        });
        &mut self.streams[index]
    }

    fn verdicts_on(&self, bytes: &Range<u64>) -> impl Iterator<Item = &Arc<Verdict>> {
        self.suspects.iter().filter(|suspect| overlap(&suspect.bytes, bytes)).map(|suspect| &suspect.verdict)
    }

    fn clear_suspects(&mut self, bytes: &Range<u64>) {
        for Suspect { bytes: old, verdict } in std::mem::take(&mut self.suspects) {
            let before = old.start..old.end.min(bytes.start);
            let after = old.start.max(bytes.end)..old.end;
            for left in [before, after] {
                if !left.is_empty() && !verdict.is_clean() {
                    self.suspects.push(Suspect { bytes: left, verdict: verdict.clone() });
                }
            }
        }
    }
}

impl Access<'_> {
    /// Adds the verdicts that the submission's results depend on.
    pub(super) fn collect_verdicts(&self, inherited: &mut Vec<Arc<Verdict>>) {
        if self.kind == AccessKind::Overwrite {
            return;
        }
        for verdict in self.tracker.history.lock().verdicts_on(&self.bytes) {
            if !verdict.is_clean() && !inherited.iter().any(|known| Arc::ptr_eq(known, verdict)) {
                inherited.push(verdict.clone());
            }
        }
    }

    /// `verdict` must inherit those that [`Self::collect_verdicts`] gave, as it replaces them.
    pub(super) fn record(&self, gpu: &Gpu, ticket: Ticket, verdict: Option<&Arc<Verdict>>) {
        let mut history = self.tracker.history.lock();
        let stream = history.stream(gpu);
        // Any submission takes the batch with it.
        if std::mem::take(&mut stream.batched_writes) > 0 || self.kind.writes() {
            stream.last_write = Some(ticket);
        }
        if !self.kind.writes() {
            stream.last_read = Some(ticket);
            return;
        }
        history.clear_suspects(&self.bytes);
        if let Some(verdict) = verdict.filter(|_| !self.bytes.is_empty()) {
            history.suspects.push(Suspect { bytes: self.bytes.clone(), verdict: verdict.clone() });
        }
    }

    pub(super) fn record_batched_write(&self, gpu: &Gpu) {
        let mut history = self.tracker.history.lock();
        history.stream(gpu).batched_writes += 1;
        history.clear_suspects(&self.bytes);
    }
}

impl Tracker {
    pub(crate) fn access(self: &Arc<Self>, bytes: Range<u64>, kind: AccessKind) -> Access<'_> {
        Access { tracker: self, bytes, kind }
    }

    pub(super) fn watch(&self) {
        self.is_watched.store(true, Ordering::Release);
    }

    pub(super) fn is_watched(&self) -> bool {
        self.is_watched.load(Ordering::Acquire)
    }

    /// Notes that work before `ticket` may have written `bytes`, which keep the verdicts that they have.
    pub(super) fn add_suspect(&self, gpu: &Gpu, ticket: Ticket, bytes: Range<u64>, verdict: Arc<Verdict>) {
        let mut history = self.history.lock();
        let stream = history.stream(gpu);
        stream.last_write = stream.last_write.max(Some(ticket));
        history.suspects.retain(|suspect| !suspect.verdict.is_clean());
        history.suspects.push(Suspect { bytes, verdict });
    }

    pub(crate) fn has_batched_writes(&self) -> bool {
        self.history.lock().streams.iter().any(|stream| stream.batched_writes > 0)
    }

    /// The work of each GPU but `except`, with batched writes submitted.
    fn submitted(&self, except: Option<&Gpu>) -> Result<Vec<StreamUse>> {
        let is_wanted = |stream: &&StreamUse| Some(&stream.gpu) != except;
        let mut streams: Vec<StreamUse> = self.history.lock().streams.iter().filter(is_wanted).cloned().collect();
        for seen in streams.iter_mut().filter(|stream| stream.batched_writes > 0) {
            let ticket = seen.gpu.send_writes()?;
            seen.last_write = Some(ticket);
            let mut history = self.history.lock();
            let stream = history.stream(&seen.gpu);
            stream.last_write = stream.last_write.max(Some(ticket));
            if stream.batched_writes == seen.batched_writes {
                stream.batched_writes = 0;
            }
        }
        Ok(streams)
    }

    /// Waits for the work that conflicts with an access of `kind` by `user`, or by the host. A GPU's own earlier work
    /// precedes its next by the order of its stream.
    pub(crate) fn wait(&self, user: Option<&Gpu>, kind: AccessKind) -> Result<()> {
        self.tasks.wait(kind)?;
        for StreamUse { gpu, last_read, last_write, .. } in self.submitted(user)? {
            // Finished work is forgotten, so that its results outlive the device.
            if let Some(ticket) = last_write {
                gpu.wait(ticket)?;
                self.history.lock().stream(&gpu).last_write.take_if(|last| *last == ticket);
            }
            if let Some(ticket) = last_read.filter(|_| kind.writes()) {
                match gpu.wait(ticket) {
                    // A device that was only reading takes nothing with it.
                    Ok(()) | Err(Error::DeviceLost) => {}
                    Err(error) => return Err(error),
                }
                self.history.lock().stream(&gpu).last_read.take_if(|last| *last == ticket);
            }
        }
        Ok(())
    }

    /// Whether all work on it has ended.
    pub(crate) fn is_idle(&self) -> Result<bool> {
        if !self.tasks.is_clear(AccessKind::Write) {
            return Ok(false);
        }
        for stream in self.submitted(None)? {
            if let Some(ticket) = stream.last_read.max(stream.last_write)
                && !stream.gpu.is_done(ticket)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Fails if a faulty launch wrote any of `bytes`. The writes must have been waited for.
    pub(crate) fn check(&self, bytes: &Range<u64>) -> Result<()> {
        match self.history.lock().verdicts_on(bytes).find_map(|verdict| verdict.fault()) {
            Some(fault) => Err(fault.report()),
            None => Ok(()),
        }
    }

    /// Whether a caller has been told that some of `bytes` are wrong.
    pub(crate) fn has_reported_fault(&self, bytes: &Range<u64>) -> bool {
        self.history.lock().verdicts_on(bytes).filter_map(|verdict| verdict.fault()).any(|fault| fault.is_reported())
    }

    pub(crate) fn has_faults(&self) -> bool {
        self.history.lock().suspects.iter().any(|suspect| suspect.verdict.fault().is_some())
    }

    /// Notes that a copy into `bytes` failed part of the way.
    pub(crate) fn spoil(&self, bytes: Range<u64>, error: Error) {
        self.history.lock().suspects.push(Suspect { bytes, verdict: Arc::new(Verdict::failed(error)) });
    }

    /// Notes that `bytes` no longer hold what a GPU wrote.
    pub(crate) fn clear_faults(&self, bytes: &Range<u64>) {
        self.history.lock().clear_suspects(bytes);
    }
}

/// A position in a wgpu buffer, and the tracker of its allocation.
#[derive(Clone, Copy)]
pub(crate) struct BufferOffset<'a> {
    pub(crate) gpu: &'a Gpu,
    pub(crate) buffer: &'a wgpu::Buffer,
    pub(crate) tracker: &'a Arc<Tracker>,
    pub(crate) offset_bytes: u64,
}

impl<'a> BufferOffset<'a> {
    pub(crate) fn advanced(self, bytes: u64) -> Self {
        Self { offset_bytes: self.offset_bytes + bytes, ..self }
    }

    /// An access to the next `bytes`.
    pub(crate) fn access(self, bytes: u64, kind: AccessKind) -> Access<'a> {
        self.tracker.access(self.offset_bytes..self.offset_bytes + bytes, kind)
    }
}
