//! The cache lines that one workgroup touches, in order. It is kept only while the workgroup is on an SM.

use naga::{Barrier, Span};

use super::requests::{CacheLine, MemoryMap};
use super::setup::Setup;
use crate::emulate::program::BlockId;
use crate::emulate::{Mask, MemorySpace, Observer, Op, Request};

/// An SM keeps only so many requests in flight, so a workgroup that has asked for this much lets others go on.
const MOST_BYTES_A_STEP: usize = 32 << 10;

/// Loops that are cut short, so that whole waves of long workgroups can be simulated.
#[derive(Default)]
pub(super) struct Cuts {
    /// By loop.
    pub(super) most_iterations: Vec<u64>,
    /// By loop: how many iterations each of the later half stands for. The earlier half starts cold.
    pub(super) weights: Vec<f32>,
}

#[derive(Clone, Copy)]
pub(super) enum TraceEvent {
    /// One access by all of the workgroup's warps, to the next `lines` of the trace.
    /// `awaited` is its number among the loads that are waited for.
    Access { site: u32, awaited: Option<u32>, warps: u16, lines: u32, weight: f32 },
    /// The workgroup waits for its loads, and others run meanwhile.
    Wait,
    /// A barrier for storage, after which L1 must hold nothing old.
    Fence,
    /// The end of a loop that was cut short.
    Cut,
}

#[derive(Default)]
pub(super) struct Trace {
    pub(super) events: Vec<TraceEvent>,
    pub(super) lines: Vec<CacheLine>,
    /// For each line of each atomic: how many updates must take turns.
    pub(super) turns: Vec<u8>,
}

impl Trace {
    pub(super) fn steps(&self) -> usize {
        1 + self.events.iter().filter(|event| matches!(event, TraceEvent::Wait)).count()
    }
}

pub(super) struct Recorder<'a> {
    setup: &'a Setup<'a>,
    memory: &'a MemoryMap<'a>,
    cuts: &'a Cuts,
    pub(super) trace: Trace,
    weight: f32,
    /// By site.
    runs: Vec<usize>,
    stretch: usize,
    bytes_since_wait: usize,
    /// Each with the weight before it.
    open_loops: Vec<(usize, f32)>,
}

impl<'a> Recorder<'a> {
    pub(super) fn new(setup: &'a Setup<'a>, memory: &'a MemoryMap<'a>, cuts: &'a Cuts) -> Self {
        let runs = vec![0; setup.program.sites.len()];
        Self {
            setup,
            memory,
            cuts,
            trace: Trace::default(),
            weight: 1.0,
            runs,
            stretch: 0,
            bytes_since_wait: 0,
            open_loops: Vec::new(),
        }
    }
}

/// Whether a site's requests go to L1 or beyond.
pub(super) fn is_cached(setup: &Setup<'_>, site: usize) -> bool {
    let space = setup.program.variable_of(site).space;
    setup.code.sites[site].is_live && !matches!(space, MemorySpace::Shared | MemorySpace::Constant)
}

impl Observer for Recorder<'_> {
    fn watches(&self, site: usize) -> bool {
        is_cached(self.setup, site)
    }

    fn straight_line(&mut self, block: BlockId, position: usize, _active: &Mask) {
        self.stretch = self.setup.code.stretch_at(block, position);
    }

    fn start_loop(&mut self, index: usize, _work: u64) {
        self.open_loops.push((index, self.weight));
    }

    fn end_iteration(&mut self, iterations: u64) {
        if let Some(&(index, _)) = self.open_loops.last()
            && self.cuts.most_iterations.get(index) == Some(&(2 * iterations))
        {
            self.weight *= self.cuts.weights[index];
        }
    }

    fn end_loop(&mut self, _work: u64) {
        if let Some((_, before)) = self.open_loops.pop()
            && std::mem::replace(&mut self.weight, before) != before
        {
            // The rest of the wave must have its last iteration before the caches age.
            self.trace.events.extend([TraceEvent::Wait, TraceEvent::Cut]);
        }
    }

    fn barrier(&mut self, orders: Barrier, _span: Span, _arrived: &Mask) {
        if orders.contains(Barrier::STORAGE) {
            self.trace.events.push(TraceEvent::Fence);
        }
    }

    fn traffic(&mut self, request: &Request<'_>) {
        let Setup { program, model, code, .. } = self.setup;
        if !self.watches(request.site) {
            return;
        }
        let site = &program.sites[request.site];
        let trace = &mut self.trace;
        let earlier_runs = self.runs[request.site];
        self.runs[request.site] += 1;
        let starts_round = code.sites[request.site].runs_a_round.is_some_and(|runs| earlier_runs.is_multiple_of(runs));
        if (starts_round && self.bytes_since_wait > 0) || self.bytes_since_wait >= MOST_BYTES_A_STEP {
            trace.events.push(TraceEvent::Wait);
            self.bytes_since_wait = 0;
        }
        self.bytes_since_wait += request.inside.count() * site.bytes as usize;
        let awaited = code.awaited.get(&(request.site, self.stretch)).map(|number| *number as u32);
        for piece in &site.pieces {
            let mut warps = 0;
            let first = trace.lines.len();
            self.memory.each_warp(request, piece.offset_bytes, |warp| {
                warps += 1;
                let before = trace.lines.len();
                warp.push_lines(model.l1.line_bytes, &mut trace.lines);
                if site.op == Op::Atomic {
                    // A compiler sums a warp's updates first, if it can tell that they have one address.
                    let turns = if code.sites[request.site].is_uniform { 1 } else { warp.distinct().1 };
                    trace.turns.extend(std::iter::repeat_n(turns as u8, trace.lines.len() - before));
                }
            });
            let lines = (trace.lines.len() - first) as u32;
            trace.events.push(TraceEvent::Access {
                site: request.site as u32,
                awaited,
                warps,
                lines,
                weight: self.weight,
            });
        }
    }
}
