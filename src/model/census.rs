//! Counts instructions and requests, in whole workgroups from all over the grid.

use naga::FastHashSet;

use super::demand::WorkLimit;
use super::requests::{CacheLine, MemoryMap, WarpAccess};
use super::setup::Setup;
use crate::emulate::program::BlockId;
use crate::emulate::{Mask, MemorySpace, Observer, Op, Request};
use crate::gpu::Result;
use crate::hardware::{Banks, GRANULE_BYTES};

/// A sample has at least this many workgroups, if they fit the most work; and more, if they fit the least.
const LEAST_GROUPS: u64 = 32;
const MOST_GROUPS: u64 = 1024;
const LEAST_WORK: u64 = 1 << 25;
/// Steps of this share of the grid never fall in step with its rows.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
/// NVIDIA's counters show about this much more than its lines alone would cost a request (gpu-benches, gpu-strides).
const LOOKUP_CYCLES: f64 = 0.6;
/// A texture unit serves four lanes a cycle.
const TEXELS_A_CYCLE: f64 = 4.0;

/// The runs of one stretch.
#[derive(Clone, Copy, Default)]
pub(super) struct Runs {
    pub(super) by_groups: f64,
    pub(super) by_warps: f64,
    pub(super) by_lanes: f64,
    /// The lanes that those warps have.
    pub(super) available_lanes: f64,
}

/// The requests of one site, before any are joined or dropped.
#[derive(Clone, Copy, Default)]
pub(super) struct Requests {
    pub(super) count: f64,
    pub(super) lines: f64,
    pub(super) asked_bytes: f64,
    /// Of the unit that serves them.
    pub(super) cycles: f64,
    /// With their lanes side by side.
    pub(super) ideal_cycles: f64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct LoopRuns {
    pub(super) outer: Option<usize>,
    pub(super) starts: f64,
    pub(super) iterations: f64,
    /// With that of the loops inside it.
    pub(super) work: f64,
}

/// The means of a workgroup.
#[derive(Clone)]
pub(super) struct Census {
    pub(super) stretches: Vec<Runs>,
    pub(super) sites: Vec<Requests>,
    /// By site: the earliest workgroup of the sample that reaches it.
    pub(super) first_groups: Vec<Option<u64>>,
    pub(super) loops: Vec<LoopRuns>,
    pub(super) work: f64,
    /// The longest workgroup's work over the mean.
    pub(super) longest: f64,
    /// By variable: the bytes that one workgroup loads over those that it touches.
    pub(super) reuse: Vec<f64>,
}

struct Counter<'a> {
    setup: &'a Setup<'a>,
    memory: &'a MemoryMap<'a>,
    census: Census,
    open_loops: Vec<(usize, u64)>,
    lines: Vec<CacheLine>,
    /// By site.
    last_requests: Vec<LastRequest>,
    /// By variable, in one workgroup of the sample: the granules that it has loaded.
    footprints: Option<Vec<FastHashSet<u64>>>,
}

/// A site's next request is often the same but for a shift by whole lines, and then costs the same.
#[derive(Clone, Default)]
struct LastRequest {
    inside: Mask,
    offsets: Vec<u64>,
    cost: Requests,
}

impl Requests {
    fn add(&mut self, other: &Self, weight: f64) {
        self.count += weight * other.count;
        self.lines += weight * other.lines;
        self.asked_bytes += weight * other.asked_bytes;
        self.cycles += weight * other.cycles;
        self.ideal_cycles += weight * other.ideal_cycles;
    }
}

impl Census {
    fn empty(setup: &Setup<'_>) -> Self {
        Self {
            stretches: vec![Runs::default(); setup.code.stretches.len()],
            sites: vec![Requests::default(); setup.program.sites.len()],
            first_groups: vec![None; setup.program.sites.len()],
            loops: vec![LoopRuns::default(); setup.program.loops.len()],
            work: 0.0,
            longest: 0.0,
            reuse: Vec::new(),
        }
    }

    fn add(&mut self, number: u64, group: &Self, work: u64, weight: f64) {
        for (first, _) in self.first_groups.iter_mut().zip(&group.sites).filter(|(_, requests)| requests.count > 0.0) {
            *first = Some(first.map_or(number, |first| first.min(number)));
        }
        for (runs, other) in self.stretches.iter_mut().zip(&group.stretches) {
            runs.by_groups += weight * other.by_groups;
            runs.by_warps += weight * other.by_warps;
            runs.by_lanes += weight * other.by_lanes;
            runs.available_lanes += weight * other.available_lanes;
        }
        self.sites.iter_mut().zip(&group.sites).for_each(|(requests, other)| requests.add(other, weight));
        for (runs, other) in self.loops.iter_mut().zip(&group.loops) {
            runs.outer = runs.outer.or(other.outer);
            runs.starts += weight * other.starts;
            runs.iterations += weight * other.iterations;
            runs.work += weight * other.work;
        }
        self.work += weight * work as f64;
        self.longest = self.longest.max(work as f64);
    }

    pub(super) fn take(setup: &Setup<'_>, memory: &MemoryMap<'_>, limit: WorkLimit) -> Result<Self> {
        /// So that counters, which are as long as the program, are not all kept at once.
        const BATCH: usize = 64;
        /// The census gets this share of the work at most.
        const WORK_DIVISOR: u64 = 4;
        let groups = setup.groups();
        let in_order = setup.program.needs_order;
        let runner = setup.runner(&[])?;
        // The ends of a grid are often special, so each stands only for itself. So does the longest, if that is known.
        let mut special = Vec::from_iter(
            [0, groups - 1].into_iter().chain(limit.longest_group).filter(|group| *group == 0 || !in_order),
        );
        special.sort_unstable();
        special.dedup();
        let counted = runner.run(&special, || Counter::new(setup, memory, true))?;
        let group_work = counted[0].1.max(counted[special.len() - 1].1);
        let others = groups - special.len() as u64;
        let wanted = (LEAST_WORK / group_work).clamp(LEAST_GROUPS, MOST_GROUPS);
        let count = wanted.min(limit.work / WORK_DIVISOR / group_work).min(others);
        let sample = Vec::from_iter((0..count).map(|step| {
            let place = if in_order || count == others {
                step
            } else {
                (((step + 1) as f64 * GOLDEN_RATIO).fract() * others as f64) as u64
            };
            // Skips the special workgroups, which are in ascending order.
            let mut group = place;
            for special_group in &special {
                if *special_group <= group {
                    group += 1;
                }
            }
            group
        }));

        let mut census = Self::empty(setup);
        census.reuse = counted[0].0.reuse();
        let special_weight = if count == 0 { special.len() as f64 } else { groups as f64 }.recip();
        for (group, (counter, work)) in special.iter().zip(counted) {
            census.add(*group, &counter.census, work, special_weight);
        }
        for batch in sample.chunks(BATCH) {
            for (group, (counter, work)) in batch.iter().zip(runner.run(batch, || Counter::new(setup, memory, false))?)
            {
                census.add(*group, &counter.census, work, others as f64 / count as f64 / groups as f64);
            }
        }
        census.longest /= census.work;
        Ok(census)
    }
}

impl<'a> Counter<'a> {
    fn new(setup: &'a Setup<'a>, memory: &'a MemoryMap<'a>, keeps_footprints: bool) -> Self {
        Self {
            setup,
            memory,
            census: Census::empty(setup),
            open_loops: Vec::new(),
            lines: Vec::new(),
            last_requests: vec![LastRequest::default(); setup.program.sites.len()],
            footprints: keeps_footprints.then(|| vec![FastHashSet::default(); setup.program.variables.len()]),
        }
    }

    fn reuse(&self) -> Vec<f64> {
        let mut asked_bytes = vec![0.0; self.setup.program.variables.len()];
        for (site, requests) in self.setup.program.sites.iter().zip(&self.census.sites) {
            asked_bytes[site.variable] += if site.op == Op::Load { requests.asked_bytes } else { 0.0 };
        }
        let footprints = self.footprints.iter().flatten();
        let touched_bytes = footprints.map(|granules| granules.len().max(1) as f64 * f64::from(GRANULE_BYTES));
        asked_bytes.into_iter().zip(touched_bytes).map(|(asked, touched)| asked / touched).collect()
    }

    /// What one warp's access of `bytes` a lane costs.
    fn cost(&mut self, site: usize, warp: &WarpAccess, bytes: u32) -> Requests {
        let Setup { program, model, arch, code, .. } = self.setup;
        let op = program.sites[site].op;
        let space = program.variable_of(site).space;
        let width_bytes =
            if space == MemorySpace::Local { 4 } else { code.sites[site].width_bytes.max(bytes.next_power_of_two()) };
        let through = |banks: Banks| {
            let lanes = warp.lanes.iter().zip(warp.addresses()).map(|(lane, address)| (*lane, *address as u32));
            let wavefronts = banks.wavefronts(lanes, width_bytes, op == Op::Load);
            (f64::from(wavefronts.total), f64::from(wavefronts.total - wavefronts.conflicts))
        };
        let mut lines = 0.0;
        let (cycles, ideal_cycles) = match space {
            MemorySpace::Constant => (warp.distinct().0 as f64, 1.0),
            MemorySpace::Shared => {
                let (total, ideal) = through(arch.banks.unwrap_or(Banks::new(model.banks)));
                let turns = if op == Op::Atomic && !code.sites[site].is_uniform { warp.distinct().1 } else { 1 };
                let least = if model.l1.holds_shared { model.l1.least_cycles } else { 0.0 };
                (total.max(turns as f64).max(least), ideal.max(least))
            }
            _ => {
                self.lines.clear();
                warp.push_lines(model.l1.line_bytes, &mut self.lines);
                lines = self.lines.len() as f64;
                let (data, ideal) = match space {
                    MemorySpace::Texture => (warp.len as f64 / TEXELS_A_CYCLE, warp.len as f64 / TEXELS_A_CYCLE),
                    _ => through(Banks::new(model.l1.bytes_per_cycle / 4)),
                };
                let lookups = lines / model.l1.lines_per_cycle + LOOKUP_CYCLES;
                let words = if space == MemorySpace::Local { f64::from(bytes.div_ceil(4)) } else { 1.0 };
                (words * data.max(lookups).max(model.l1.least_cycles), words * ideal.max(model.l1.least_cycles))
            }
        };
        Requests { count: 1.0, lines, asked_bytes: (warp.len as u32 * bytes).into(), cycles, ideal_cycles }
    }

    fn is_like_last(&self, request: &Request<'_>) -> bool {
        /// A multiple of every line, and of all banks side by side.
        const PERIOD_BYTES: u64 = 256;
        let last = &self.last_requests[request.site];
        let span = request.inside.span();
        let is_linear = self.setup.program.variable_of(request.site).texels.is_none();
        if last.inside != *request.inside || !is_linear {
            return false;
        }
        let shift = request.offsets[span.start].wrapping_sub(last.offsets[0]);
        if !shift.is_multiple_of(PERIOD_BYTES) {
            return false;
        }
        // Without an early exit, so that it is vectorised.
        let mut differing_bits = 0;
        for (new, old) in request.offsets[span].iter().zip(&last.offsets) {
            differing_bits |= new.wrapping_sub(*old) ^ shift;
        }
        differing_bits == 0
    }
}

impl Observer for Counter<'_> {
    fn straight_line(&mut self, block: BlockId, position: usize, active: &Mask) {
        let width = self.setup.program.subgroup_size;
        let invocations = self.setup.program.invocations();
        let runs = &mut self.census.stretches[self.setup.code.stretch_at(block, position)];
        runs.by_groups += 1.0;
        runs.by_lanes += active.count() as f64;
        let span = active.span();
        let warps = (span.start / width * width..span.end).step_by(width);
        for first in warps.filter(|first| active.is_dense() || active.warp(*first, width) != 0) {
            runs.by_warps += 1.0;
            runs.available_lanes += width.min(invocations - first) as f64;
        }
    }

    fn start_loop(&mut self, index: usize, work: u64) {
        self.census.loops[index].outer = self.open_loops.last().map(|(outer, _)| *outer);
        self.census.loops[index].starts += 1.0;
        self.open_loops.push((index, work));
    }

    fn end_iteration(&mut self, _iterations: u64) {
        if let Some((index, _)) = self.open_loops.last() {
            self.census.loops[*index].iterations += 1.0;
        }
    }

    fn end_loop(&mut self, work: u64) {
        if let Some((index, work_before)) = self.open_loops.pop() {
            self.census.loops[index].work += (work - work_before) as f64;
        }
    }

    fn traffic(&mut self, request: &Request<'_>) {
        let Setup { program, code, .. } = self.setup;
        if !code.sites[request.site].is_live || request.inside.is_empty() {
            return;
        }
        let site = &program.sites[request.site];
        let is_global_load = site.op == Op::Load && program.variables[site.variable].space == MemorySpace::Global;
        if let Some(footprints) = self.footprints.as_mut().filter(|_| is_global_load) {
            let mut previous = u64::MAX;
            request.inside.for_each(|lane| {
                let granule = request.offsets[lane] / u64::from(GRANULE_BYTES);
                if std::mem::replace(&mut previous, granule) != granule {
                    footprints[site.variable].insert(granule);
                }
            });
        }
        if !self.is_like_last(request) {
            let mut cost = Requests::default();
            for piece in &site.pieces {
                let memory = self.memory;
                memory.each_warp(request, piece.offset_bytes, |warp| {
                    cost.add(&self.cost(request.site, warp, piece.bytes), 1.0)
                });
            }
            let last = &mut self.last_requests[request.site];
            last.inside = *request.inside;
            request.offsets[request.inside.span()].clone_into(&mut last.offsets);
            last.cost = cost;
        }
        self.census.sites[request.site].add(&self.last_requests[request.site].cost, 1.0);
    }
}
