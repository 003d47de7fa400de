//! From the columns of one workgroup's trace to the requests of its warps, in an order that its barriers allow.

use naga::Barrier;

use crate::shader::sites::{Legend, SUBGROUP_SHIFT, TraceEvent};

pub(super) const MAX_LANES: usize = 64;
const ENDED: u32 = u32::MAX;

/// The lanes of one warp at one site.
pub(super) struct Request {
    pub(super) site: usize,
    /// The `local_invocation_index` of lane 0.
    pub(super) first_invocation: u32,
    /// Sets of lanes.
    pub(super) active: u64,
    pub(super) out_of_bounds: u64,
    pub(super) discarded: u64,
    /// In bytes. For a lane that is out of bounds, the index at fault.
    pub(super) offsets: [u32; MAX_LANES],
    /// For such a lane, how many indices come before that one.
    pub(super) depths: [u8; MAX_LANES],
    pub(super) values: [u32; MAX_LANES],
    /// How many subgroup barriers the warp has passed.
    pub(super) phase: u16,
}

/// The members of a set of lanes, in order.
pub(super) fn lanes_in(mut set: u64) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let lane = (set != 0).then(|| set.trailing_zeros() as usize % MAX_LANES)?;
        set &= set - 1;
        Some(lane)
    })
}

/// A barrier that only part of a workgroup reached.
#[derive(Clone, Copy, Debug)]
pub(super) struct Divergence {
    pub(super) span: naga::Span,
    pub(super) arrived: u32,
    pub(super) present: u32,
    pub(super) absent: u32,
}

/// What follows a workgroup's events.
pub(super) trait TraceObserver {
    fn request(&mut self, request: &Request);
    fn barrier(&mut self, orders: Barrier);
    fn divergence(&mut self, divergence: Divergence);
}

/// The rows of one workgroup.
#[derive(Clone, Copy)]
pub(super) struct GroupTrace<'a> {
    pub(super) words: &'a [u32],
    pub(super) invocations: usize,
}

impl GroupTrace<'_> {
    fn end_row(self, invocation: usize) -> u32 {
        self.words[invocation] % (1 << SUBGROUP_SHIFT)
    }

    /// The rows that the longest column needs, with the one for overflow.
    pub(super) fn rows_needed(self) -> u32 {
        (0..self.invocations).map(|invocation| self.end_row(invocation)).max().unwrap_or(0) + 1
    }

    pub(super) fn subgroup_size(self) -> u32 {
        1 << (self.words[0] >> SUBGROUP_SHIFT)
    }
}

struct Warp {
    first: usize,
    lanes: usize,
    /// For each lane: the index of its next event, the index past its last, and that event's first word.
    next: [u32; MAX_LANES],
    end: [u32; MAX_LANES],
    heads: [u32; MAX_LANES],
    phase: u16,
    /// Since the last barrier: the id of each end of an iteration, and how often it was passed.
    iterations: Vec<(u32, u32)>,
    /// The barrier that it waits at, with the lanes that are there.
    stop: Option<(u32, u64)>,
}

impl Warp {
    fn new(trace: GroupTrace<'_>, first: usize, lanes: usize) -> Self {
        let next = [0; MAX_LANES];
        let end = [0; MAX_LANES];
        let heads = [ENDED; MAX_LANES];
        let mut warp = Self { first, lanes, next, end, heads, phase: 0, iterations: Vec::new(), stop: None };
        for lane in 0..lanes {
            warp.next[lane] = (first + lane) as u32;
            warp.end[lane] = trace.end_row(first + lane) * trace.invocations as u32;
        }
        warp.advance(trace, warp.all(), 1);
        warp
    }

    fn all(&self) -> u64 {
        u64::MAX >> (MAX_LANES - self.lanes)
    }

    fn advance(&mut self, trace: GroupTrace<'_>, set: u64, words: u32) {
        let step = words * trace.invocations as u32;
        for lane in lanes_in(set) {
            self.next[lane] += step;
            self.heads[lane] =
                if self.next[lane] < self.end[lane] { trace.words[self.next[lane] as usize] } else { ENDED };
        }
    }

    /// The lanes whose next word passes `test`.
    fn lanes_where(&self, test: impl Fn(u32) -> bool) -> u64 {
        self.heads[..self.lanes].iter().rev().fold(0, |set, head| set << 1 | u64::from(test(*head)))
    }

    /// Runs until it waits at a barrier of the workgroup, or has ended.
    fn run(
        &mut self,
        trace: GroupTrace<'_>,
        legend: &Legend,
        request: &mut Request,
        observer: &mut impl TraceObserver,
    ) {
        let shift = legend.format.id_shift;
        self.stop = loop {
            let (least, most) = self.heads[..self.lanes]
                .iter()
                .fold((ENDED, 0), |(least, most), head| (least.min(*head), most.max(*head)));
            let id = least >> shift;
            let Some(event) = legend.events.get(id as usize) else { break None };
            let active = if most >> shift == id { self.all() } else { self.lanes_where(|head| head >> shift == id) };
            let words = match *event {
                TraceEvent::Access(site) => {
                    self.describe(trace, legend, site, active, request);
                    observer.request(request);
                    legend.sites[site].words()
                }
                TraceEvent::IterationEnd { .. } => {
                    match self.iterations.iter_mut().rfind(|(known, _)| *known == id) {
                        Some((_, count)) => *count += 1,
                        None => self.iterations.push((id, 1)),
                    }
                    1
                }
                TraceEvent::Barrier { orders: Barrier::SUB_GROUP, .. } => {
                    self.phase = self.phase.wrapping_add(1);
                    1
                }
                TraceEvent::Barrier { .. } => break Some((id, active)),
            };
            self.advance(trace, active, words);
        };
    }

    fn describe(&self, trace: GroupTrace<'_>, legend: &Legend, site: usize, active: u64, request: &mut Request) {
        let format = legend.format;
        let about = &legend.sites[site];
        let flags = self.heads[..self.lanes].iter().fold(0, |flags, head| flags | head);
        let flagged =
            |flag: u32| if flags & flag == 0 { 0 } else { active & self.lanes_where(|head| head & flag != 0) };
        request.site = site;
        request.first_invocation = self.first as u32;
        request.active = active;
        request.phase = self.phase;
        request.out_of_bounds = flagged(format.out_of_bounds());
        request.discarded = flagged(format.discarded());
        let word = |lane: usize, row: u32| trace.words[self.next[lane] as usize + row as usize * trace.invocations];
        let bits = format.offset_bits();
        match about.is_wide {
            true => lanes_in(active).for_each(|lane| request.offsets[lane] = word(lane, 1)),
            false => request
                .offsets
                .iter_mut()
                .zip(&self.heads[..self.lanes])
                .for_each(|(offset, head)| *offset = head & ((1 << bits) - 1)),
        }
        if about.has_value {
            lanes_in(active).for_each(|lane| request.values[lane] = word(lane, about.words() - 1));
        }
        for lane in lanes_in(request.out_of_bounds) {
            request.depths[lane] = (self.heads[lane] >> bits) as u8 & 3;
            if !about.is_wide {
                request.offsets[lane] = ((self.heads[lane] << (32 - bits)) as i32 >> (32 - bits)) as u32;
            }
        }
    }

    /// The iterations since the last barrier, of the loops around the barrier `id`.
    fn iterations_around<'a>(&'a self, legend: &'a Legend, id: u32) -> impl Iterator<Item = &'a (u32, u32)> {
        self.iterations.iter().filter(move |(end, _)| matches!(legend.events[*end as usize], TraceEvent::IterationEnd { first } if (first..*end).contains(&id)))
    }
}

/// Shows `observer` all that a workgroup did, in warps of `lanes`. Its columns must be whole.
pub(super) fn replay(trace: GroupTrace<'_>, legend: &Legend, lanes: usize, observer: &mut impl TraceObserver) {
    let firsts = (0..trace.invocations).step_by(lanes);
    let mut warps: Vec<Warp> =
        firsts.map(|first| Warp::new(trace, first, lanes.min(trace.invocations - first))).collect();
    let offsets = [0; MAX_LANES];
    let depths = [0; MAX_LANES];
    let values = [0; MAX_LANES];
    let mut request = Request {
        site: 0,
        first_invocation: 0,
        active: 0,
        out_of_bounds: 0,
        discarded: 0,
        offsets,
        depths,
        values,
        phase: 0,
    };
    loop {
        warps.iter_mut().for_each(|warp| warp.run(trace, legend, &mut request, observer));
        let Some((id, leader)) = warps.iter().filter_map(|warp| Some((warp.stop?.0, warp))).min_by_key(|(id, _)| *id)
        else {
            return;
        };
        let TraceEvent::Barrier { orders, span } = legend.events[id as usize] else {
            unreachable!("warps stop only at barriers")
        };
        let is_in_step = |warp: &Warp| warp.iterations_around(legend, id).eq(leader.iterations_around(legend, id));
        let there =
            |warp: &Warp| warp.stop.filter(|(at, _)| *at == id && is_in_step(warp)).map_or(0, |(_, lanes)| lanes);
        let first_of = |set: &dyn Fn(&Warp) -> u64| {
            warps.iter().find_map(|warp| Some((warp.first + lanes_in(set(warp)).next()?) as u32))
        };
        if let Some(absent) = first_of(&|warp| warp.all() & !there(warp)) {
            let arrived = warps.iter().map(|warp| there(warp).count_ones()).sum();
            observer.divergence(Divergence { span, arrived, present: first_of(&there).unwrap_or(0), absent });
        }
        observer.barrier(orders);
        for warp in &mut warps {
            if let Some((_, lanes)) = warp.stop.filter(|(at, _)| *at == id) {
                warp.advance(trace, lanes, 1);
                warp.iterations.clear();
            }
        }
    }
}
