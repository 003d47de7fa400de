//! The probes' way to the GPU. Timed passes and checks are queued back to back, and their results are read together.

use std::collections::HashMap;
use std::ops::Range;

use super::check::{Checker, Expected};
use super::heartbeat::Heartbeat;
use super::kernels::Kernels;
use super::simulator::Simulator;
use crate::gpu::{Clock, Error, Gpu, OrderToken, PassTimer, Result, Timing};
use crate::launch::Launch;
use crate::memory::Slice;

/// Where a run's times lie among those of a batch.
pub(crate) type TimedRun = Range<usize>;

/// The results of all that was queued since the last batch.
pub(crate) struct Readings {
    /// `None` for a pass whose timestamps cannot be true.
    timings: Vec<Option<Timing>>,
    pub(crate) is_correct: bool,
}

impl Readings {
    pub(crate) fn timing(&self, run: &TimedRun) -> Option<Timing> {
        self.timings[run.clone()].iter().copied().sum()
    }
}

/// Counts of the work so far, as in [`Cost`](crate::probe::Cost).
#[derive(Clone, Copy, Default)]
pub(crate) struct WorkCounts {
    pub(crate) timed_runs: u64,
    pub(crate) array_bytes: u64,
    pub(crate) lap_loads: u64,
    pub(crate) summed_words: u64,
}

pub(crate) struct Queue {
    kernels: Kernels,
    order: OrderToken,
    /// `None` on the wall clock, where each pass is waited for.
    timer: Option<PassTimer>,
    heartbeat: Option<Heartbeat>,
    has_idled: bool,
    /// Whether the host must keep off the cores while a pass runs.
    waits_for_each_pass: bool,
    checker: Checker,
    batch: Readings,
    /// The places in the batch whose times the timer still holds.
    unread: Vec<usize>,
    memo: HashMap<String, u32>,
    pub(crate) tally: WorkCounts,
    /// With one, timed launches are not run, and so there is nothing to check.
    pub(crate) simulator: Option<Simulator>,
    is_in_run: bool,
}

impl Queue {
    pub(crate) fn new(kernels: Kernels) -> Result<Self> {
        let gpu = kernels.gpu();
        Ok(Self {
            order: OrderToken::new(gpu)?,
            timer: PassTimer::new(gpu)?,
            heartbeat: None,
            has_idled: false,
            waits_for_each_pass: gpu.tuning().runs_on_cpu(),
            checker: Checker::new(&kernels)?,
            batch: Readings { timings: Vec::new(), is_correct: true },
            unread: Vec::new(),
            memo: HashMap::new(),
            tally: WorkCounts::default(),
            simulator: None,
            is_in_run: false,
            kernels,
        })
    }

    pub(crate) fn simulated(kernels: Kernels, simulator: Simulator) -> Result<Self> {
        Ok(Self { timer: None, simulator: Some(simulator), ..Self::new(kernels)? })
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        self.kernels.gpu()
    }

    pub(crate) fn kernels(&self) -> &Kernels {
        &self.kernels
    }

    /// Has `start` give a heartbeat, unless passes are waited for, whose wall times it would spoil.
    pub(crate) fn start_heartbeat(&mut self, start: impl FnOnce(OrderToken) -> Heartbeat) {
        if self.timer.is_some() {
            self.heartbeat = Some(start(self.order.clone()));
        }
    }

    /// Whether the heartbeat has paused since this was last asked, so that clocks may have fallen.
    pub(crate) fn has_idled(&mut self) -> bool {
        std::mem::take(&mut self.has_idled)
    }

    /// Queues a launch that is not timed.
    pub(crate) fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        match &mut self.simulator {
            Some(simulator) if self.is_in_run => simulator.warm_up_with(launch),
            _ => launch.queue_in_order(1, &self.order, None).map(drop),
        }
    }

    /// Queues `launches` of `launch` as one timed pass.
    pub(crate) fn time(&mut self, launch: &Launch<'_>, launches: u32) -> Result<()> {
        if let Some(simulator) = &mut self.simulator {
            // Outside a run, nobody reads the time.
            self.batch.timings.push(self.is_in_run.then(|| simulator.time(launch, launches)).transpose()?);
            return Ok(());
        }
        if self.timer.as_ref().is_some_and(PassTimer::is_full) {
            self.read_timer()?;
        }
        let Some(timer) = &mut self.timer else {
            self.batch.timings.push(Some(launch.time_batch(launches)?));
            return Ok(());
        };
        let ticket = timer.queue(|timestamps| launch.queue_in_order(launches, &self.order, Some(timestamps)))?;
        self.unread.push(self.batch.timings.len());
        self.batch.timings.push(None);
        if self.waits_for_each_pass { self.gpu().wait(ticket) } else { Ok(()) }
    }

    /// Has `job` time itself, on a GPU that has nothing else to do.
    pub(crate) fn time_on_host(&mut self, job: impl FnOnce() -> Result<Timing>) -> Result<()> {
        if self.simulator.is_some() {
            return Err(Error::Unsupported("a model has no host to wait for it".into()));
        }
        self.has_idled = self.heartbeat.is_some();
        self.heartbeat.iter().for_each(|heartbeat| heartbeat.set_paused(true));
        let timing = self.gpu().drain().and_then(|()| job());
        // The host may now check and prepare for far longer than the job took.
        self.heartbeat.iter().for_each(|heartbeat| heartbeat.set_paused(false));
        self.batch.timings.push(Some(timing?));
        Ok(())
    }

    /// Queues a check that `words` hold what is `expected`.
    pub(crate) fn expect(&mut self, words: Slice<'_, u32>, expected: &Expected) -> Result<()> {
        if self.simulator.is_some() {
            return Ok(());
        }
        if self.checker.is_full() {
            self.batch.is_correct &= self.checker.all_passed()?;
        }
        self.checker.queue(words, expected, &self.order)
    }

    /// Notes the outcome of a check that the host made itself.
    pub(crate) fn confirm(&mut self, is_correct: bool) {
        self.batch.is_correct &= is_correct || self.simulator.is_some();
    }

    /// Has `queue` queue one run.
    pub(crate) fn run(&mut self, queue: impl FnOnce(&mut Self) -> Result<()>) -> Result<TimedRun> {
        let first = self.batch.timings.len();
        self.tally.timed_runs += 1;
        self.is_in_run = true;
        let outcome = queue(self);
        self.is_in_run = false;
        outcome?;
        Ok(first..self.batch.timings.len())
    }

    /// Waits for all that is queued.
    pub(crate) fn collect(&mut self) -> Result<Readings> {
        let read = self.read_timer().and_then(|()| self.checker.all_passed());
        let mut batch = std::mem::replace(&mut self.batch, Readings { timings: Vec::new(), is_correct: true });
        batch.is_correct &= read?;
        Ok(batch)
    }

    /// Times a run of each of `all`, as a batch of its own.
    pub(crate) fn time_each<T>(
        &mut self,
        all: &[T],
        mut queue: impl FnMut(&mut Self, &T) -> Result<()>,
    ) -> Result<Vec<Timing>> {
        /// After this many batches with bad timestamps, the wall clock takes over.
        const MOST_ATTEMPTS: u32 = 8;
        let mut attempts = 0;
        loop {
            let runs = all.iter().map(|one| self.run(|this| queue(this, one))).collect::<Result<Vec<TimedRun>>>()?;
            let batch = self.collect()?;
            if let Some(timings) = runs.iter().map(|run| batch.timing(run)).collect() {
                return Ok(timings);
            }
            attempts += 1;
            if attempts == MOST_ATTEMPTS {
                self.gpu().distrust_timestamps();
            }
        }
    }

    /// Times one run, as a batch of its own.
    pub(crate) fn time_now(&mut self, mut queue: impl FnMut(&mut Self) -> Result<()>) -> Result<Timing> {
        Ok(self.time_each(&[()], |this, ()| queue(this))?[0])
    }

    fn read_timer(&mut self) -> Result<()> {
        let unread = std::mem::take(&mut self.unread);
        let Some(timer) = &mut self.timer else { return Ok(()) };
        for (place, timing) in unread.into_iter().zip(timer.read()?) {
            self.batch.timings[place] = timing;
        }
        if self.gpu().clock() == Clock::Wall {
            self.timer = None;
            self.heartbeat = None;
        }
        Ok(())
    }

    /// The host's sum of `words` words, which is costly to find and the same in every round.
    pub(crate) fn remembered(&mut self, key: String, words: u32, find: impl FnOnce() -> u32) -> u32 {
        *self.memo.entry(key).or_insert_with(|| {
            self.tally.summed_words += u64::from(words);
            find()
        })
    }

    pub(crate) fn count_array_bytes(&mut self, bytes: u64) {
        self.tally.array_bytes += bytes;
    }
}
