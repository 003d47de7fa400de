//! Faults that show only after a launch has run. As in CUDA, a later wait reports them.

use std::sync::{Arc, Weak};
use std::thread::ThreadId;

use parking_lot::Mutex;
use wgpu::BufferUsages;

use super::{Error, Gpu, Result, Ticket};

/// Unread checks above which finished ones are collected, so that they cannot pile up.
const COLLECT_ABOVE: usize = 64;
const EVIDENCE_BYTES: u64 = 12;

/// Where a launch leaves up to three words of evidence, and what they mean.
pub(crate) struct DeferredCheck {
    pub(crate) buffer: wgpu::Buffer,
    pub(crate) offset_bytes: u64,
    pub(crate) bytes: u64,
    /// Zero the evidence once it is copied, for the next launch.
    pub(crate) reset: bool,
    pub(crate) verdict: Box<dyn Fn([u32; 3]) -> Option<Error> + Send + Sync>,
}

#[derive(Default)]
pub(super) struct Checks(Mutex<State>);

#[derive(Default)]
struct State {
    unread: Vec<(Launched, wgpu::Buffer, Arc<DeferredCheck>)>,
    faults: Vec<(Launched, Error)>,
    spare: Vec<wgpu::Buffer>,
    /// For launches recorded into callers' encoders, which may run at any time.
    standing: Vec<Weak<DeferredCheck>>,
}

#[derive(Clone, Copy)]
struct Launched {
    ticket: Ticket,
    thread: ThreadId,
}

impl Gpu {
    /// Submits `encode`, then copies each judge's evidence for a later wait to read.
    pub(crate) fn submit_checked(
        &self,
        judges: &[Arc<DeferredCheck>],
        encode: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<Ticket> {
        if judges.is_empty() {
            return self.submit(encode);
        }
        // Held throughout, or another thread could read the results before the check is listed.
        let mut state = self.0.checks.0.lock();
        if let Some((launched, ..)) = state.unread.get(COLLECT_ABOVE)
            && self.is_done(launched.ticket)?
        {
            let done = launched.ticket;
            self.collect(&mut state, done)?;
        }
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        let copies =
            judges.iter().map(|_| state.spare.pop().map_or_else(|| self.create_buffer(EVIDENCE_BYTES, usage), Ok));
        let copies = copies.collect::<Result<Vec<_>>>()?;
        let ticket = self.submit(|encoder| {
            let gather = |encoder: &mut wgpu::CommandEncoder, outputs: bool| {
                for (judge, copy) in judges.iter().zip(&copies).filter(|(judge, _)| judge.reset == outputs) {
                    encoder.copy_buffer_to_buffer(&judge.buffer, judge.offset_bytes, copy, 0, judge.bytes);
                    if judge.reset {
                        encoder.clear_buffer(&judge.buffer, judge.offset_bytes, Some(judge.bytes));
                    }
                }
            };
            gather(encoder, false);
            encode(encoder);
            gather(encoder, true);
        })?;
        let launched = Launched { ticket, thread: std::thread::current().id() };
        state.unread.extend(copies.into_iter().zip(judges).map(|(copy, judge)| (launched, copy, judge.clone())));
        Ok(ticket)
    }

    /// Has every [`Gpu::synchronize`] consult `judge`, for as long as it lives.
    pub(crate) fn add_standing_check(&self, judge: &Arc<DeferredCheck>) {
        let standing = &mut self.0.checks.0.lock().standing;
        standing.retain(|other| other.upgrade().is_some_and(|other| !Arc::ptr_eq(&other, judge)));
        standing.push(Arc::downgrade(judge));
    }

    pub(super) fn submit_standing_checks(&self) -> Result<()> {
        let judges: Vec<_> = self.0.checks.0.lock().standing.iter().filter_map(Weak::upgrade).collect();
        if judges.is_empty() { Ok(()) } else { self.submit_checked(&judges, |_| {}).map(drop) }
    }

    /// Returns the first fault up to `done`. It stays for other threads, who may be about to read the
    /// same wrong data, until its launcher has been told or `all` is set.
    pub(super) fn raise_faults(&self, done: Ticket, all: bool) -> Result<()> {
        let mut state = self.0.checks.0.lock();
        self.collect(&mut state, done)?;
        let Some((_, fault)) = state.faults.iter().find(|(launched, _)| launched.ticket <= done) else { return Ok(()) };
        let (fault, me) = (fault.clone(), std::thread::current().id());
        state.faults.retain(|(launched, _)| launched.ticket > done || !(all || launched.thread == me));
        Err(fault)
    }

    fn collect(&self, state: &mut State, done: Ticket) -> Result<()> {
        let count = state.unread.partition_point(|(launched, ..)| launched.ticket <= done);
        for (launched, copy, judge) in state.unread.drain(..count) {
            let evidence = self.read_mapped(&copy, EVIDENCE_BYTES, bytemuck::pod_read_unaligned)?;
            state.faults.extend((judge.verdict)(evidence).map(|fault| (launched, fault)));
            state.spare.push(copy);
        }
        state.spare.truncate(2 * COLLECT_ABOVE);
        Ok(())
    }
}
