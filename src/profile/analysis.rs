//! Shows each slice of a trace to every analysis, on all cores.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::Op;
use super::races::{Between, Outward, Races, Watch, Within};
use super::replay::{Divergence, GroupTrace, MAX_LANES, Request, TraceObserver, lanes_in, replay};
use super::traffic::{self, Tally};
use crate::hardware::Architecture;
use crate::shader::sites::Legend;

/// The first access out of bounds at a site, and how many there were.
#[derive(Clone, Copy)]
pub(super) struct OutOfBounds {
    pub(super) group: u64,
    pub(super) invocation: u32,
    pub(super) index: u32,
    pub(super) depth: u8,
    pub(super) count: u64,
}

/// What the analyses have seen.
#[derive(Default)]
pub(super) struct Evidence {
    /// By site.
    pub(super) tallies: Vec<Tally>,
    /// By site, and whether a `select` discarded the value.
    pub(super) out_of_bounds: BTreeMap<(usize, bool), OutOfBounds>,
    /// By the barrier's place in the source, with the first workgroup.
    pub(super) divergences: BTreeMap<Option<usize>, (u64, Divergence)>,
    pub(super) races: Races,
    pub(super) groups: u64,
    /// The width of the warps.
    pub(super) lanes: u32,
}

impl Evidence {
    fn new(legend: &Legend, lanes: u32) -> Self {
        Self { tallies: vec![Tally::default(); legend.sites.len()], lanes, ..Self::default() }
    }

    fn add_out_of_bounds(&mut self, key: (usize, bool), outside: OutOfBounds) {
        self.out_of_bounds.entry(key).and_modify(|known| known.count += outside.count).or_insert(outside);
    }

    fn merge(&mut self, later: Self) {
        self.tallies.iter_mut().zip(later.tallies).for_each(|(tally, later)| tally.merge(later));
        later.out_of_bounds.into_iter().for_each(|(key, outside)| self.add_out_of_bounds(key, outside));
        for (key, divergence) in later.divergences {
            self.divergences.entry(key).or_insert(divergence);
        }
        self.races.merge(later.races);
        self.groups += later.groups;
        self.lanes = later.lanes;
    }
}

/// One thread's analyses of a run of workgroups.
struct Worker<'a> {
    legend: &'a Legend,
    arch: &'a Architecture,
    group: u64,
    within: Within<'a>,
    evidence: Evidence,
}

impl TraceObserver for Worker<'_> {
    fn request(&mut self, request: &Request) {
        traffic::count(request, self.legend, self.arch, &mut self.evidence.tallies[request.site]);
        self.within.request(request, self.legend.sites[request.site].op == Op::Store);
        for lane in lanes_in(request.out_of_bounds) {
            let invocation = request.first_invocation + lane as u32;
            let index = request.offsets[lane];
            let depth = request.depths[lane];
            self.evidence.add_out_of_bounds(
                (request.site, request.discarded >> lane & 1 == 1),
                OutOfBounds { group: self.group, invocation, index, depth, count: 1 },
            );
        }
    }

    fn barrier(&mut self, orders: naga::Barrier) {
        self.within.barrier(orders);
    }

    fn divergence(&mut self, divergence: Divergence) {
        self.evidence
            .divergences
            .entry(divergence.span.to_range().map(|range| range.start))
            .or_insert((self.group, divergence));
    }
}

pub(super) struct Analysis<'a> {
    legend: &'a Legend,
    arch: &'a Architecture,
    watch: &'a Watch,
    between: Between<'a>,
    /// The last slice's touches, which are checked between workgroups while the next is replayed.
    unchecked: Vec<Outward>,
    spare: Vec<Outward>,
    evidence: Evidence,
}

impl<'a> Analysis<'a> {
    pub(super) fn new(legend: &'a Legend, arch: &'a Architecture, watch: &'a Watch, invocations: u32) -> Self {
        let between = Between::new(watch, legend.places.len(), invocations);
        Self {
            legend,
            arch,
            watch,
            between,
            unchecked: Vec::new(),
            spare: Vec::new(),
            evidence: Evidence::new(legend, arch.lanes),
        }
    }

    /// Takes workgroups in ascending order, each with its linear index.
    pub(super) fn add(&mut self, groups: &[(u64, GroupTrace<'_>)]) {
        let Some((_, first)) = groups.first() else { return };
        let lanes =
            if self.legend.uses_subgroups { first.subgroup_size().min(MAX_LANES as u32) } else { self.arch.lanes };
        let legend = self.legend;
        let arch = self.arch;
        let watch = self.watch;
        let work = |(groups, outward): (&[(u64, GroupTrace<'_>)], Outward)| -> (Evidence, Outward) {
            let mut worker = Worker {
                legend,
                arch,
                group: 0,
                within: Within::new(watch, lanes, outward),
                evidence: Evidence::new(legend, lanes),
            };
            for &(group, trace) in groups {
                worker.group = group;
                worker.within.start(group);
                replay(trace, legend, lanes as usize, &mut worker);
                worker.within.end();
            }
            (
                Evidence { races: worker.within.races, groups: groups.len() as u64, ..worker.evidence },
                worker.within.outward,
            )
        };
        let shares = groups.par_chunks(groups.len().div_ceil(4 * rayon::current_num_threads()));
        let mut spare = std::mem::take(&mut self.spare);
        spare.resize_with(shares.len(), Outward::default);
        let ((), shares): (_, Vec<_>) = rayon::join(|| self.check_between(), || shares.zip(spare).map(work).collect());
        for (evidence, outward) in shares {
            self.evidence.merge(evidence);
            self.unchecked.push(outward);
        }
    }

    fn check_between(&mut self) {
        self.unchecked.iter().for_each(|outward| self.between.check(outward));
        self.spare.append(&mut self.unchecked);
    }

    pub(super) fn finish(mut self) -> Evidence {
        self.check_between();
        self.evidence.races.merge(self.between.races);
        self.evidence
    }
}
