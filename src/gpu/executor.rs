//! The one way to a GPU's queue. Every kernel and copy says which memory it uses, and that is recorded in the same
//! step as it is submitted.

use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::faults::{DeferredCheck, EvidenceKind, Verdict};
use super::{Access, Gpu, Result, Ticket, Tracker};

/// Work that is in a stream.
#[derive(Clone, Debug, Default)]
pub(crate) struct Submission {
    pub(crate) ticket: Ticket,
    verdict: Option<Arc<Verdict>>,
}

impl Submission {
    /// A place in the stream, with no results of its own.
    pub(crate) fn at(ticket: Ticket) -> Self {
        Self { ticket, verdict: None }
    }

    /// Waits for it, and fails if its results are wrong.
    pub(crate) fn finish(&self, gpu: &Gpu) -> Result<()> {
        gpu.wait(self.ticket)?;
        match self.verdict.as_ref().and_then(|verdict| verdict.fault()) {
            Some(fault) => Err(fault.report()),
            None => Ok(()),
        }
    }
}

/// The checks of launches that were recorded into callers' encoders, which may run at any time.
#[derive(Default)]
pub(super) struct StandingChecks(Mutex<Vec<StandingCheck>>);

#[derive(Clone)]
struct StandingCheck {
    check: Arc<DeferredCheck>,
    outputs: Vec<(Weak<Tracker>, Range<u64>)>,
}

impl Gpu {
    /// Submits what `encode` records, after any batched writes. `accesses` must cover all the callers' memory that it uses.
    pub(crate) fn submit(
        &self,
        accesses: &[Access<'_>],
        encode: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<Submission> {
        self.submit_checked(accesses, &[], encode)
    }

    /// As [`Self::submit`], for a launch whose results are right only if it passes `checks`.
    pub(crate) fn submit_checked(
        &self,
        accesses: &[Access<'_>],
        checks: &[Arc<DeferredCheck>],
        encode: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<Submission> {
        if accesses.iter().any(|access| access.tracker.is_watched()) {
            self.submit_standing_checks()?;
        }
        self.submit_and_record(accesses, checks, encode)
    }

    fn submit_and_record(
        &self,
        accesses: &[Access<'_>],
        checks: &[Arc<DeferredCheck>],
        encode: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<Submission> {
        let evidence = checks.iter().map(|check| self.evidence_for(check)).collect::<Result<Vec<_>>>()?;
        let mut batch = self.lock_stream()?;
        // Apart from the caller's commands, whose failure must not lose writes that were accepted.
        if batch.has_writes() {
            self.flush_batch(&mut batch)?;
        }
        // The accesses are recorded inside, as wgpu may still report an error once the work is on its way.
        self.guarded(|| {
            let mut encoder = self.device().create_command_encoder(&Default::default());
            evidence.iter().for_each(|evidence| evidence.gather(&mut encoder, EvidenceKind::Input));
            encode(&mut encoder);
            evidence.iter().for_each(|evidence| evidence.gather(&mut encoder, EvidenceKind::Output));
            let ticket = self.send(&mut batch, Some(encoder.finish()))?;

            let mut inherited = Vec::new();
            accesses.iter().for_each(|access| access.collect_verdicts(&mut inherited));
            let verdict = self.open_verdict(ticket, evidence, inherited);
            accesses.iter().for_each(|access| access.record(self, ticket, verdict.as_ref()));
            Ok(Submission { ticket, verdict })
        })?
    }

    /// Consults `check` before each later use of what `accesses` write, and at each [`Gpu::synchronize`].
    pub(crate) fn add_standing_check(&self, check: &Arc<DeferredCheck>, accesses: &[Access<'_>]) {
        let mut all = self.0.standing_checks.0.lock();
        let index = all.iter().position(|known| Arc::ptr_eq(&known.check, check)).unwrap_or_else(|| {
            all.push(StandingCheck { check: check.clone(), outputs: Vec::new() });
            all.len() - 1
        });
        let outputs = &mut all[index].outputs;
        for Access { tracker, bytes, .. } in accesses.iter().filter(|access| access.kind.writes()) {
            tracker.watch();
            let output = Arc::downgrade(tracker);
            match outputs.iter_mut().find(|(known, _)| known.ptr_eq(&output)) {
                Some((_, known)) => *known = known.start.min(bytes.start)..known.end.max(bytes.end),
                None => outputs.push((output, bytes.clone())),
            }
        }
        forget_dropped_outputs(&mut all);
    }

    /// Has `tracker` learn of faults in launches that callers have submitted themselves.
    pub(crate) fn catch_up(&self, tracker: &Tracker) -> Result<()> {
        if tracker.is_watched() { self.submit_standing_checks() } else { Ok(()) }
    }

    pub(super) fn submit_standing_checks(&self) -> Result<()> {
        let mut all = self.0.standing_checks.0.lock();
        forget_dropped_outputs(&mut all);
        let standing = all.clone();
        drop(all);
        for StandingCheck { check, outputs } in standing {
            let submission = self.submit_and_record(&[], &[check], |_| {})?;
            for (tracker, bytes) in outputs {
                if let Some((tracker, verdict)) = tracker.upgrade().zip(submission.verdict.clone()) {
                    tracker.add_suspect(self, submission.ticket, bytes, verdict);
                }
            }
        }
        Ok(())
    }
}

/// A check stays while its pipeline does, since the caller may still hold the wgpu buffers.
fn forget_dropped_outputs(all: &mut Vec<StandingCheck>) {
    all.retain_mut(|standing| {
        standing.outputs.retain(|(tracker, _)| tracker.strong_count() > 0);
        !standing.outputs.is_empty() || Arc::strong_count(&standing.check) > 1
    });
}
