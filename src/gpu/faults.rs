//! Faults that show only after a launch has run, such as a loop that the driver cut short.
//!
//! A submission that may have one, or that reads what such a submission wrote, gets a [`Verdict`]. The memory that it
//! wrote keeps the verdict until it is overwritten.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use wgpu::BufferUsages;

use super::{Error, Gpu, Result, Ticket};

/// Undecided verdicts above which finished ones are decided, so that they cannot pile up.
const DECIDE_ABOVE: usize = 64;
/// Three words, which hold the counts of an indirect launch.
const EVIDENCE_BYTES: u64 = 12;

/// What went wrong in one launch.
#[derive(Debug)]
pub(super) struct Fault {
    error: Error,
    is_reported: AtomicBool,
}

impl Fault {
    fn new(error: Error) -> Arc<Self> {
        Arc::new(Self { error, is_reported: AtomicBool::new(false) })
    }

    pub(super) fn report(&self) -> Error {
        self.is_reported.store(true, Ordering::Relaxed);
        self.error.clone()
    }

    pub(super) fn is_reported(&self) -> bool {
        self.is_reported.load(Ordering::Relaxed)
    }
}

/// Whether a submission's results are right. It is decided by the first wait for that submission.
#[derive(Debug, Default)]
pub(super) struct Verdict(OnceLock<Option<Arc<Fault>>>);

impl Verdict {
    pub(super) fn failed(error: Error) -> Self {
        Self(Some(Fault::new(error)).into())
    }

    pub(super) fn fault(&self) -> Option<&Arc<Fault>> {
        self.0.get()?.as_ref()
    }

    pub(super) fn is_clean(&self) -> bool {
        matches!(self.0.get(), Some(None))
    }
}

/// Where a launch has up to three words of evidence, and what they mean.
pub(crate) struct DeferredCheck {
    pub(crate) buffer: wgpu::Buffer,
    pub(crate) offset_bytes: u64,
    pub(crate) bytes: u64,
    pub(crate) kind: EvidenceKind,
    pub(crate) find_error: Box<dyn Fn([u32; 3]) -> Option<Error> + Send + Sync>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EvidenceKind {
    /// Read before the launch, which may change it.
    Input,
    /// Read after the launch, and then zeroed for the next.
    Output,
}

/// A check, and the buffer through which the host reads its words.
pub(super) struct Evidence {
    check: Arc<DeferredCheck>,
    readable: wgpu::Buffer,
}

impl Evidence {
    /// Records the copy of the words, if they are of `kind`.
    pub(super) fn gather(&self, encoder: &mut wgpu::CommandEncoder, kind: EvidenceKind) {
        let check = &self.check;
        if check.kind != kind {
            return;
        }
        encoder.copy_buffer_to_buffer(&check.buffer, check.offset_bytes, &self.readable, 0, check.bytes);
        if kind == EvidenceKind::Output {
            encoder.clear_buffer(&check.buffer, check.offset_bytes, Some(check.bytes));
        }
    }
}

struct Undecided {
    ticket: Ticket,
    verdict: Arc<Verdict>,
    evidence: Vec<Evidence>,
    /// The verdicts on what the submission read.
    inherited: Vec<Arc<Verdict>>,
}

#[derive(Default)]
pub(super) struct Faults(Mutex<FaultLog>);

#[derive(Default)]
struct FaultLog {
    /// In the order of the stream, so that a verdict is decided before those that inherit it.
    undecided: VecDeque<Undecided>,
    unreported: Vec<(Ticket, Arc<Fault>)>,
    spare_buffers: Vec<wgpu::Buffer>,
}

impl Gpu {
    pub(super) fn evidence_for(&self, check: &Arc<DeferredCheck>) -> Result<Evidence> {
        let backlog = self.0.faults.0.lock().undecided.get(DECIDE_ABOVE).map(|undecided| undecided.ticket);
        if let Some(ticket) = backlog
            && self.is_done(ticket)?
        {
            self.decide_verdicts(ticket);
        }
        let spare = self.0.faults.0.lock().spare_buffers.pop();
        let readable = match spare {
            Some(buffer) => buffer,
            None => self.create_buffer(EVIDENCE_BYTES, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?,
        };
        Ok(Evidence { check: check.clone(), readable })
    }

    /// The verdict on a submission, unless nothing can be wrong with it.
    pub(super) fn open_verdict(
        &self,
        ticket: Ticket,
        evidence: Vec<Evidence>,
        inherited: Vec<Arc<Verdict>>,
    ) -> Option<Arc<Verdict>> {
        if evidence.is_empty() && inherited.len() <= 1 {
            return inherited.into_iter().next();
        }
        let verdict = Arc::new(Verdict::default());
        self.0.faults.0.lock().undecided.push_back(Undecided { ticket, verdict: verdict.clone(), evidence, inherited });
        Some(verdict)
    }

    /// Decides the verdicts up to `done`, which must have run.
    pub(super) fn decide_verdicts(&self, done: Ticket) {
        let log = &mut *self.0.faults.0.lock();
        while let Some(submission) = log.undecided.pop_front_if(|submission| submission.ticket <= done) {
            // Evidence that cannot be read is a fault too.
            let own_fault = self.examine(&submission.evidence).err().map(Fault::new);
            if let Some(fault) = &own_fault {
                log.add_unreported(submission.ticket, fault);
            }
            let inherited_fault = submission.inherited.iter().find_map(|verdict| verdict.fault()).cloned();
            submission.verdict.0.get_or_init(|| own_fault.or(inherited_fault));
            log.spare_buffers.extend(submission.evidence.into_iter().map(|evidence| evidence.readable));
        }
        log.spare_buffers.truncate(2 * DECIDE_ABOVE);
    }

    fn examine(&self, all: &[Evidence]) -> Result<()> {
        for evidence in all {
            let words = self.read_mapped(&evidence.readable, EVIDENCE_BYTES, bytemuck::pod_read_unaligned)?;
            if let Some(error) = (evidence.check.find_error)(words) {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Fails with the first fault up to `done` that nobody has been told of. The others then count as told too.
    pub(super) fn report_faults(&self, done: Ticket) -> Result<()> {
        let mut log = self.0.faults.0.lock();
        let mut first = None;
        for (_, fault) in log.unreported.extract_if(.., |(ticket, _)| *ticket <= done) {
            if !fault.is_reported() {
                first.get_or_insert(fault.report());
            }
        }
        first.map_or(Ok(()), Err)
    }
}

impl FaultLog {
    /// Only the first is ever shown, so a program that never waits need not keep them all.
    fn add_unreported(&mut self, ticket: Ticket, fault: &Arc<Fault>) {
        self.unreported.retain(|(_, earlier)| !earlier.is_reported());
        self.unreported.truncate(DECIDE_ABOVE);
        self.unreported.push((ticket, fault.clone()));
    }
}
