//! Runs the probes in rounds. Each figure then has samples from the whole run, and no slow spell can own it.

use std::time::{Duration, Instant};

use super::harness::context::Context;
use super::harness::findings::Findings;
use super::probes::{self, Probe, Rounds};
use super::{Effort, Group, Map, Plan, Skipped};
use crate::gpu::Error;

/// How a run spends its time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub(super) rounds: u32,
    /// Rounds that are run however long they take.
    pub(super) fewest_rounds: u32,
    /// When the rounds should end. What is left until the limit is for taking disturbed figures again.
    pub(super) planned: Duration,
    /// No probe starts, beyond the fewest rounds, that would end after this.
    pub(super) limit: Duration,
}

impl Schedule {
    pub(super) fn of(effort: Effort) -> Self {
        Self {
            rounds: effort.pick(2, 5, 11),
            fewest_rounds: effort.pick(1, 2, 3),
            planned: Duration::from_secs_f64(effort.pick(2.5, 15.5, 75.0)),
            limit: Duration::from_secs_f64(effort.pick(3.8, 18.0, 90.0)),
        }
    }
}

/// A probe's part in a run.
struct Progress {
    probe: &'static Probe,
    found: Findings,
    /// What its last turn took. `None` before its first.
    last_turn: Option<Duration>,
    /// Why it takes no more turns.
    failure: Option<Error>,
}

impl Progress {
    fn is_in(&self, round: u32) -> bool {
        let has_turn = match self.probe.rounds {
            Rounds::Every => true,
            Rounds::Alternate => round.is_multiple_of(2),
            Rounds::First => round == 0,
        };
        // A probe that lacked another's findings may have them by now.
        has_turn && matches!(self.failure, None | Some(Error::Unsupported(_)))
    }
}

pub(super) struct Runner<'a> {
    pub(super) context: Context<'a>,
    schedule: Schedule,
    start: Instant,
    empty_map: Map,
    all: Vec<Progress>,
    /// What made the map partial.
    pub(super) error: Option<Error>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(context: Context<'a>, plan: &Plan, schedule: Schedule, start: Instant) -> Self {
        let waiting = |probe| Progress { probe, found: Findings::default(), last_turn: None, failure: None };
        let all = probes::chosen(plan).map(waiting).collect();
        // Fewer groups take less time, and not more samples.
        let weight = |plan: &Plan| probes::chosen(plan).map(|probe| probe.weight).sum::<f64>();
        let share = weight(plan) / weight(&Plan { groups: Vec::new(), ..plan.clone() });
        let schedule = Schedule { planned: schedule.planned.mul_f64(share), ..schedule };
        Self { empty_map: context.map.clone(), context, schedule, start, all, error: None }
    }

    fn elapsed(&self) -> Duration {
        self.start.elapsed().saturating_sub(self.context.observed)
    }

    fn has_ended(&self) -> bool {
        self.error.as_ref().is_some_and(Error::is_fatal)
    }

    fn has_time_for(&self, turns: impl Iterator<Item = usize>, limit: Duration) -> bool {
        self.elapsed() + turns.filter_map(|index| self.all[index].last_turn).sum::<Duration>() <= limit
    }

    pub(super) fn run(&mut self) {
        let rounds = self.schedule.rounds;
        let turns: Vec<(u32, usize)> =
            (0..rounds).flat_map(|round| (0..self.all.len()).map(move |index| (round, index))).collect();
        let turns: Vec<(u32, usize)> =
            turns.into_iter().filter(|(round, index)| self.all[*index].is_in(*round)).collect();
        let all_weight: f64 = turns.iter().map(|(_, index)| self.all[*index].probe.weight).sum();
        let mut weight_left = all_weight;
        for (round, index) in turns {
            let weight = self.all[index].probe.weight;
            let time_left = self.schedule.planned.saturating_sub(self.elapsed());
            let is_affordable =
                round < self.schedule.fewest_rounds || self.has_time_for([index].into_iter(), self.schedule.limit);
            if is_affordable && self.all[index].is_in(round) {
                self.take_turn(
                    index,
                    round,
                    time_left.mul_f64((weight / weight_left).min(1.0)),
                    1.0 - weight_left / all_weight,
                );
            }
            weight_left -= weight;
        }
        self.retake_disturbed(rounds);
    }

    /// Gives more rounds to the groups that have a figure without a quiet sample, while time is left.
    fn retake_disturbed(&mut self, first_round: u32) {
        // No more again than there were, as a probe whose own power lowers the clocks will never be quiet.
        for round in first_round..2 * first_round {
            let mut groups: Vec<Group> = self
                .all
                .iter()
                .filter(|progress| progress.found.is_disturbed())
                .map(|progress| progress.probe.group)
                .collect();
            groups.dedup();
            for group in groups {
                // All of it, since a group's later probes build on the earlier ones.
                let is_retaken = |index: &usize| self.all[*index].probe.group == group && self.all[*index].is_in(2);
                let members: Vec<usize> = (0..self.all.len()).filter(is_retaken).collect();
                if self.has_time_for(members.iter().copied(), self.schedule.limit) {
                    members.into_iter().for_each(|index| self.take_turn(index, round, Duration::ZERO, 1.0));
                }
            }
        }
    }

    /// `done` is the part of the run that is over.
    fn take_turn(&mut self, index: usize, round: u32, allowed: Duration, done: f64) {
        if self.has_ended() {
            return;
        }
        let probe = self.all[index].probe;
        self.context.observer.probe(probe.id, done);
        self.context.map = self.findings();
        self.context.sampler.round = round;
        // Six in all, over the five or three turns of a default run.
        self.context.sampler.quota = if round == 0 || matches!(probe.rounds, Rounds::Alternate) { 2 } else { 1 };
        let start = self.elapsed();
        self.context.deadline = Instant::now() + allowed;
        let sampler = &mut self.context.sampler;
        let woken = if probe.is_timed_by_gpu() { sampler.gauge.wake(&mut sampler.queue) } else { Ok(()) };
        let outcome = woken.and_then(|()| (probe.run)(&mut self.context));
        let turn = self.elapsed() - start;

        let progress = &mut self.all[index];
        let found = std::mem::take(&mut self.context.found);
        // What an earlier round found in full is worth more than part of this one.
        if outcome.is_ok() || progress.last_turn.is_none() || matches!(outcome, Err(Error::Unsupported(_))) {
            progress.found = found;
        }
        progress.last_turn = Some(turn);
        progress.failure = outcome.err();
        if let Some(failure) = progress.failure.as_ref().filter(|failure| !matches!(failure, Error::Unsupported(_)))
            && (self.error.is_none() || failure.is_fatal())
        {
            self.error = Some(failure.clone());
        }
    }

    /// The map so far. A probe that failed, or that an error kept from starting, is listed as skipped.
    pub(super) fn findings(&self) -> Map {
        let mut map = self.empty_map.clone();
        for progress in &self.all {
            progress.found.add_to(&mut map);
            let never_started = self.error.as_ref().filter(|_| progress.last_turn.is_none());
            if let Some(error) = progress.failure.as_ref().or(never_started) {
                map.skipped.push(Skipped { id: progress.probe.id.into(), reason: error.to_string() });
            }
        }
        map
    }
}
