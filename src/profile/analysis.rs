//! Shows what the emulator does to every check and count.

use naga::{Barrier, Span};

use super::checks::barriers::Divergences;
use super::checks::bounds::Strays;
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
    pub(super) strays: Strays,
    pub(super) divergences: Divergences,
    pub(super) early_reads: EarlyReads,
    pub(super) taints: Taints,
    /// The workgroups that ran to their end.
    pub(super) groups: u64,
    /// The first that did not, and why.
    pub(super) stopped: Option<(u64, Stop)>,
    pub(super) work: u64,
}

impl Evidence {
    pub(super) fn merge(&mut self, later: Self) {
        self.tallies.resize(later.tallies.len(), Tally::default());
        self.tallies.iter_mut().zip(later.tallies).for_each(|(tally, later)| tally.merge(later));
        self.races.merge(later.races);
        self.strays.merge(later.strays);
        self.divergences.merge(later.divergences);
        self.early_reads.merge(later.early_reads);
        self.taints.merge(later.taints);
        self.groups += later.groups;
        self.stopped = self.stopped.or(later.stopped);
        self.work += later.work;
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
    pub(super) fn new(
        program: &'a Program,
        arch: &'a Architecture,
        watch: &'a Watch,
        records: &'a LaunchRecords,
    ) -> Self {
        Self {
            program,
            group: 0,
            traffic: TrafficCounter::new(program, arch),
            races: RaceDetector::new(program, watch, records),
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

impl Observer for Analysis<'_> {
    fn start_workgroup(&mut self, group: u64) {
        self.group = group;
        self.races.start_workgroup(group);
        self.writes.start_workgroup(group);
    }

    fn traffic(&mut self, request: &Request<'_>) {
        self.traffic.request(request);
    }

    fn ordering(&mut self, request: &Request<'_>) {
        self.races.request(request);
        self.writes.request(request);
    }

    fn out_of_bounds(&mut self, access: OutOfBounds) {
        self.evidence.strays.add(self.group, access);
    }

    fn barrier(&mut self, orders: Barrier, span: Span, arrived: &Mask) {
        self.races.barrier(orders, arrived);
        self.evidence.divergences.barrier(self.program, self.group, orders, span, arrived);
    }

    fn taint(&mut self, taint: &Taint) {
        self.evidence.taints.add(self.group, taint);
    }
}
