//! Chooses which workgroups to emulate, and runs them on all cores.
//!
//! Time is counted in the emulator's work and never by a clock, and workgroups are dealt out in pieces that do not
//! depend on the number of threads. So every run gives the same profile.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::analysis::{Analysis, Evidence, Observing};
use super::checks::races::{LaunchRecords, Watch};
use super::options::Options;
use crate::dispatch::volume;
use crate::emulate::{Allowance, Machine, Program, Resources, Stop};
use crate::gpu::Result;
use crate::hardware::Architecture;

/// What two cores of an EPYC Zen 3 do in a second, on a tiled matrix product.
const WORK_A_SECOND: f64 = 5e9;
/// However little patience there is, a workgroup gets this long.
const LEAST_GROUP_TIME: Duration = Duration::from_millis(50);
/// In an exact profile, a workgroup that takes longer is taken to run away.
const MOST_GROUP_TIME: Duration = Duration::from_secs(30);
/// These are run first, to tell what a workgroup costs.
const FIRST_GROUPS: u64 = 2;
/// A sample is this many runs of neighbouring workgroups.
const RUNS: u64 = 16;
/// Each round has up to this many times the workgroups of all before it.
const ROUND_GROWTH: u64 = 8;
/// Records are packed between rounds, so a round is kept to this much work, if that leaves every core a workgroup.
const MOST_ROUND_WORK: u64 = 1 << 29;
const LEAST_ROUND_GROUPS: u64 = 64;
/// A round is dealt out in up to this many pieces, each of at least this much work.
const MOST_PIECES: u64 = 256;
const LEAST_PIECE_WORK: u64 = 1 << 23;

pub(super) fn work_in(time: Duration) -> u64 {
    (time.as_secs_f64() * WORK_A_SECOND) as u64
}

/// What a launch may spend.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub(super) work: u64,
    pub(super) a_group: Allowance,
}

impl Budget {
    pub(super) fn of(options: &Options, timeout: Option<Duration>) -> Self {
        let group_time = if options.exact { MOST_GROUP_TIME } else { (options.patience / 2).max(LEAST_GROUP_TIME) };
        Self {
            work: if options.exact { u64::MAX } else { work_in(options.patience) },
            a_group: Allowance { work: work_in(group_time), ..Allowance::within(timeout) },
        }
    }
}

pub(super) struct Survey {
    pub(super) evidence: Evidence,
    pub(super) watch: Watch,
    pub(super) records: LaunchRecords,
    /// As the workgroups that ran left them.
    pub(super) outputs: Resources,
}

/// About `affordable` of `groups` workgroups, in evenly spread runs of at least two, with the first and the last.
fn sample(groups: u64, affordable: u64) -> Vec<Range<u64>> {
    let runs = (affordable / 2).clamp(2, RUNS);
    let len = (affordable / runs).max(2);
    if groups <= affordable.max(runs * len) {
        return std::iter::once(0..groups).collect();
    }
    let start = |run: u64| (u128::from(groups - len) * u128::from(run) / u128::from(runs - 1)) as u64;
    (0..runs).map(|run| start(run)..start(run) + len).collect()
}

pub(super) fn survey(program: &Program, inputs: &Resources, arch: &Architecture, budget: Budget) -> Result<Survey> {
    let watch = Watch::of(program);
    // Should workgroups turn out to affect each other, only running them in order gives the same result every time.
    let mut is_parallel = !program.needs_order;
    loop {
        let outputs = inputs.fork(&program.written_memories())?;
        let mut records = LaunchRecords::new(&watch, is_parallel);
        let attempt = Attempt {
            program,
            resources: &outputs,
            arch,
            watch: &watch,
            records: &mut records,
            budget,
            is_parallel,
            idle_workers: Mutex::default(),
            spent: AtomicU64::new(0),
        };
        if let Some(evidence) = attempt.run()? {
            return Ok(Survey { evidence, watch, records, outputs });
        }
        is_parallel = false;
    }
}

struct Attempt<'a> {
    program: &'a Program,
    resources: &'a Resources,
    arch: &'a Architecture,
    watch: &'a Watch,
    records: &'a mut LaunchRecords,
    budget: Budget,
    is_parallel: bool,
    idle_workers: Mutex<Vec<(Machine<'a>, Analysis<'a>)>>,
    spent: AtomicU64,
}

impl Attempt<'_> {
    /// `None` if what it saw depended on its threads.
    fn run(mut self) -> Result<Option<Evidence>> {
        let groups = volume(self.resources.groups);
        let mut evidence = Evidence::default();
        let mut done = groups.min(FIRST_GROUPS);
        if !self.round(0..done, &mut evidence)? {
            return Ok(None);
        }
        let affordable = self.budget.work / mean_work(&evidence);
        // A workgroup may wait for those before it, so none can be passed over.
        let runs =
            if self.program.needs_order { std::iter::once(0..groups).collect() } else { sample(groups, affordable) };
        for run in runs {
            done = done.max(run.start);
            while done < run.end && evidence.stopped.is_none() && !self.has_overrun() {
                let affordable = self.budget.work.saturating_sub(evidence.work) / mean_work(&evidence);
                if affordable == 0 && evidence.work > self.budget.work.saturating_add(self.budget.work / 4) {
                    // Out of time: straight to the end of the grid, where indices stray.
                    done = if self.program.needs_order { groups } else { done.max(groups - FIRST_GROUPS) };
                }
                let wanted_groups = (evidence.groups * ROUND_GROWTH).min(affordable);
                let most_groups = (MOST_ROUND_WORK / mean_work(&evidence)).max(LEAST_ROUND_GROUPS);
                let count = wanted_groups.min(most_groups).max(FIRST_GROUPS);
                let round = done..run.end.min(done.saturating_add(count));
                done = done.max(round.end);
                if !round.is_empty() && !self.round(round, &mut evidence)? {
                    return Ok(None);
                }
            }
        }
        Ok(Some(evidence))
    }

    /// Whether workgroups have turned out far longer than those by which the round was planned.
    fn has_overrun(&self) -> bool {
        let most = self.budget.work.saturating_add(self.budget.a_group.work).saturating_mul(2);
        self.spent.load(Ordering::Relaxed) > most
    }

    /// Tells whether the round's evidence is independent of the threads.
    fn round(&mut self, groups: Range<u64>, evidence: &mut Evidence) -> Result<bool> {
        let count = groups.end - groups.start;
        let piece_groups = match evidence.groups {
            _ if !self.is_parallel => count,
            0 => 1,
            _ => count.div_ceil(MOST_PIECES).max(LEAST_PIECE_WORK / mean_work(evidence)),
        };
        let starts = Vec::from_iter(groups.clone().step_by(piece_groups.max(1) as usize));
        let earlier = &*evidence;
        let pieces =
            starts.into_par_iter().map(|start| self.piece(start..groups.end.min(start + piece_groups), earlier));
        for piece in pieces.collect::<Result<Vec<_>>>()? {
            evidence.merge(piece);
        }
        self.records.pack_if_large();
        Ok(!(self.is_parallel && (evidence.races.any_between_workgroups() || self.has_overrun())))
    }

    fn piece(&self, groups: Range<u64>, earlier: &Evidence) -> Result<Evidence> {
        let idle = self.idle_workers.lock().pop();
        let (mut machine, mut analysis) = match idle {
            Some(worker) => worker,
            None => (Machine::new(self.program, self.resources)?, Analysis::new(self.program, self.arch, self.watch)),
        };
        analysis.begin(earlier);
        for group in groups.take_while(|_| !self.has_overrun()) {
            let outcome = machine.run(
                group,
                self.budget.a_group,
                &mut Observing { analysis: &mut analysis, records: self.records },
            );
            analysis.evidence.work += machine.work();
            analysis.evidence.longest = analysis.evidence.longest.max((machine.work(), group));
            self.spent.fetch_add(machine.work(), Ordering::Relaxed);
            if let Err(stop) = outcome {
                analysis.evidence.stopped = Some((group, stop));
                break;
            }
            analysis.evidence.groups += 1;
        }
        let evidence = analysis.finish();
        self.idle_workers.lock().push((machine, analysis));
        Ok(evidence)
    }
}

pub(super) fn mean_work(evidence: &Evidence) -> u64 {
    (evidence.work / evidence.groups.max(1)).max(1)
}

impl Survey {
    pub(super) fn has_timed_out(&self) -> bool {
        matches!(self.evidence.stopped, Some((_, Stop::TimedOut)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_runs_of_neighbours_with_the_first_and_last() {
        for (groups, affordable) in [(5, 0), (1000, 7), (1000, 999), (u64::MAX, 1 << 20)] {
            let runs = sample(groups, affordable);
            assert!(runs[0].start == 0 && runs[runs.len() - 1].end == groups);
            assert!(runs.iter().all(|run| run.end - run.start >= 2));
            assert!(runs.windows(2).all(|pair| pair[0].end <= pair[1].start), "{runs:?}");
            assert!(runs.iter().map(|run| run.end - run.start).sum::<u64>() <= affordable.max(4));
        }
        assert_eq!([sample(9, 9), sample(3, 0)].concat(), [0..9, 0..3]);
    }
}
