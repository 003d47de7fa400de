//! Shows what the emulator does to every check and count.

use naga::{Barrier, Span};

use super::checks::barriers::Divergences;
use super::checks::bounds::OutOfBoundsAccesses;
use super::checks::hazards::Taints;
use super::checks::races::{LaunchRecords, RaceDetector, Races, Watch};
use super::checks::uninitialized::{EarlyReads, WriteTracker};
use super::traffic::{Tally, TrafficCounter};
use crate::emulate::{Mask, Observer, OutOfBounds, Program, Request, Stop, Taint};
use crate::hardware::Architecture;

/// What has been seen of some workgroups.
#[derive(Default)]
pub(super) struct Evidence {
    /// By site.
    pub(super) tallies: Vec<Tally>,
    pub(super) races: Races,
    pub(super) out_of_bounds: OutOfBoundsAccesses,
    pub(super) divergences: Divergences,
    pub(super) early_reads: EarlyReads,
    pub(super) taints: Taints,
    /// The workgroups that ran to their end.
    pub(super) groups: u64,
    /// The first that did not, and why.
    pub(super) stopped: Option<(u64, Stop)>,
    pub(super) work: u64,
    /// The most work of one workgroup, and the last that took so much.
    pub(super) longest: (u64, u64),
}

impl Evidence {
    pub(super) fn merge(&mut self, later: Self) {
        self.tallies.resize(later.tallies.len(), Tally::default());
        self.tallies.iter_mut().zip(later.tallies).for_each(|(tally, later)| tally.merge(later));
        self.races.merge(later.races);
        self.out_of_bounds.merge(later.out_of_bounds);
        self.divergences.merge(later.divergences);
        self.early_reads.merge(later.early_reads);
        self.taints.merge(later.taints);
        self.groups += later.groups;
        self.stopped = self.stopped.or(later.stopped);
        self.work += later.work;
        self.longest = self.longest.max(later.longest);
    }
}

/// One thread's observers.
pub(super) struct Analysis<'a> {
    program: &'a Program,
    group: u64,
    traffic: TrafficCounter<'a>,
    races: RaceDetector<'a>,
    writes: WriteTracker<'a>,
    pub(super) evidence: Evidence,
}

impl<'a> Analysis<'a> {
    pub(super) fn new(program: &'a Program, arch: &'a Architecture, watch: &'a Watch) -> Self {
        Self {
            program,
            group: 0,
            traffic: TrafficCounter::new(program, arch),
            races: RaceDetector::new(program, watch),
            writes: WriteTracker::new(program),
            evidence: Evidence::default(),
        }
    }

    /// Starts on workgroups that follow those of `earlier`.
    pub(super) fn begin(&mut self, earlier: &Evidence) {
        self.traffic.begin(&earlier.tallies);
    }

    pub(super) fn finish(&mut self) -> Evidence {
        Evidence {
            tallies: self.traffic.finish(),
            races: std::mem::take(&mut self.races.races),
            early_reads: std::mem::take(&mut self.writes.early_reads),
            ..std::mem::take(&mut self.evidence)
        }
    }
}

/// An analysis at work.
pub(super) struct Observing<'w, 'a> {
    pub(super) analysis: &'w mut Analysis<'a>,
    pub(super) records: &'w LaunchRecords,
}

impl Observer for Observing<'_, '_> {
    fn start_workgroup(&mut self, group: u64) {
        self.analysis.group = group;
        self.analysis.races.start_workgroup(group);
        self.analysis.writes.start_workgroup(group);
    }

    fn traffic(&mut self, request: &Request<'_>) {
        self.analysis.traffic.request(request);
    }

    fn ordering(&mut self, request: &Request<'_>) {
        self.analysis.races.request(request, self.records);
        self.analysis.writes.request(request);
    }

    fn out_of_bounds(&mut self, access: OutOfBounds) {
        self.analysis.evidence.out_of_bounds.add(self.analysis.group, access);
    }

    fn barrier(&mut self, orders: Barrier, span: Span, arrived: &Mask) {
        self.analysis.races.barrier(orders, arrived);
        self.analysis.evidence.divergences.barrier(self.analysis.program, self.analysis.group, orders, span, arrived);
    }

    fn taint(&mut self, taint: &Taint) {
        self.analysis.evidence.taints.add(self.analysis.group, taint);
    }
}
