//! Takes one round's samples of a benchmark: its points in turn, with the reference kernel between them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::benchmark::Benchmark;
use super::calibrate::{Calibration, FixedCosts};
use super::gauge::Gauge;
use super::queue::{Queue, TimedRun};
use super::series::{Estimate, Sample, Series};
use super::settings::Settings;
use super::stats::median;
use crate::gpu::{Error, Result};

/// Work that is queued before the host waits for it. More would only make Ctrl-C and deadlines slower to act.
const BATCH_SECONDS: f64 = 0.04;
/// Curves of up to this many points get the samples for an interval over the rounds, whatever the time.
const SHORT_CURVE: usize = 8;
/// A sample that takes this long is taken only once a round, unless time is left.
const COSTLY_SECONDS: f64 = 0.02;
/// Passes beyond the planned ones, for points that refining adds or that lose their samples.
const SPARE_PASSES: usize = 6;
/// A run this many times as fast as its calibration said was calibrated during a stall.
const STALLED_CALIBRATION: f64 = 4.0;

/// A benchmark's samples from all rounds so far.
#[derive(Default)]
pub(crate) struct Sweep {
    series: BTreeMap<u64, Series>,
    /// The points that [`Benchmark::refine`] has added.
    refined: BTreeSet<u64>,
}

/// What to sample in one round.
pub(crate) struct SampleRequest<'a> {
    /// Names the benchmark in an error.
    pub(crate) id: &'a str,
    pub(crate) xs: &'a [u64],
    /// Until when samples are taken beyond the fewest.
    pub(crate) deadline: Instant,
    /// Whether the output is checked. Samples that are not may only choose between kernels.
    pub(crate) checks: bool,
}

/// A sample that is queued.
struct Visit {
    x: u64,
    short: Option<TimedRun>,
    long: TimedRun,
    /// Which of the batch's readings comes before it.
    reading: Option<usize>,
    /// How many times as long it took for other processes on its cores.
    slowdown: f64,
}

pub(crate) struct TimeSampler<'a> {
    pub(crate) queue: Queue,
    pub(crate) gauge: Gauge,
    pub(crate) settings: &'a Settings,
    pub(crate) round: u32,
    /// Samples that this round takes of each cheap point of a short curve.
    pub(crate) quota: usize,
    interrupted: &'a AtomicBool,
    visits: Vec<Visit>,
    queued_seconds: f64,
}

impl<'a> TimeSampler<'a> {
    pub(crate) fn new(queue: Queue, gauge: Gauge, settings: &'a Settings, interrupted: &'a AtomicBool) -> Self {
        Self { queue, gauge, settings, round: 0, quota: 1, interrupted, visits: Vec::new(), queued_seconds: 0.0 }
    }

    /// Each of `xs` and of the refined points that has a figure, in ascending order.
    pub(crate) fn estimates(&self, sweep: &Sweep, xs: &[u64]) -> Vec<(u64, Estimate)> {
        let estimate = |x: u64| {
            let mut estimate = sweep.series.get(&x)?.estimate(self.gauge.quiet_seconds())?;
            // A GPU's reference kernel is sized anew in each run, so its time means nothing in another.
            estimate.yardstick_seconds.take_if(|_| !self.settings.tuning.runs_on_cpu());
            Some((x, estimate))
        };
        points(sweep, xs).into_iter().filter_map(estimate).collect()
    }

    /// Adds this round's samples to `sweep`. They are kept only once the output behind them is found correct.
    pub(crate) fn sample(
        &mut self,
        sweep: &mut Sweep,
        benchmark: &mut dyn Benchmark,
        request: &SampleRequest<'_>,
    ) -> Result<()> {
        let outcome = self.sample_in_passes(sweep, benchmark, request);
        if outcome.is_err() {
            self.visits.clear();
            self.gauge.forget_queued();
            // Only to empty the queue: the first error is the one to report.
            let _ = self.queue.collect();
        }
        outcome
    }

    fn sample_in_passes(
        &mut self,
        sweep: &mut Sweep,
        benchmark: &mut dyn Benchmark,
        request: &SampleRequest<'_>,
    ) -> Result<()> {
        let mut spent: BTreeMap<u64, Duration> = BTreeMap::new();
        for _ in 0..self.most_samples() + SPARE_PASSES {
            let xs = points(sweep, request.xs);
            // Costly points sit out until the others have caught up.
            let allowance_seconds = 2.0 * median(spent.values().map(Duration::as_secs_f64));
            let mut neighbour_units = 1;
            let mut has_visited = false;
            for &x in &xs {
                let has_time = Instant::now() < request.deadline
                    && spent.get(&x).is_none_or(|spent| spent.as_secs_f64() <= allowance_seconds);
                let is_due = sweep.series.get(&x).is_none_or(|series| {
                    let is_cheap = xs.len() <= SHORT_CURVE && series.lengths.long_seconds < COSTLY_SECONDS;
                    self.wants_sample(series, benchmark.fewest_samples(x), is_cheap, has_time)
                });
                if is_due {
                    *spent.entry(x).or_default() += self.visit(sweep, benchmark, request, x, neighbour_units)?;
                    has_visited = true;
                }
                // Work is cheap to calibrate from a neighbour's, but it may be many times slower here.
                neighbour_units = sweep.series.get(&x).map_or(1, |series| series.lengths.long.div_ceil(2));
            }
            if !has_visited {
                break;
            }
            self.collect(sweep, request.id)?;
            let curve = self.estimates(sweep, request.xs).into_iter().map(|(x, estimate)| (x as f64, estimate.value));
            sweep.refined.extend(benchmark.refine(&curve.collect::<Vec<_>>()));
        }
        Ok(())
    }

    /// Of a point in one round.
    fn most_samples(&self) -> usize {
        self.settings.effort.pick(4, 6, 8)
    }

    fn wants_sample(&self, series: &Series, fewest: usize, is_cheap: bool, has_time: bool) -> bool {
        let taken = series.of_round(self.round).count();
        let fewest = if is_cheap { fewest.max(self.quota) } else { fewest };
        let has_quiet_sample = series.of_round(self.round).any(|sample| sample.is_quiet(self.gauge.quiet_seconds()));
        let is_settled = has_quiet_sample && series.is_tight(self.round, self.settings.effort.pick(0.03, 0.01, 0.003));
        // Slow samples are taken again at once. If the spell lasts, a later round must do.
        let is_retaken = is_cheap && !has_quiet_sample && taken == fewest;
        taken < fewest || is_retaken || (has_time && !is_settled && taken < self.most_samples())
    }

    /// Queues a sample of `x`, and returns what that cost. The round's first is checked.
    fn visit(
        &mut self,
        sweep: &mut Sweep,
        benchmark: &mut dyn Benchmark,
        request: &SampleRequest<'_>,
        x: u64,
        first_guess: u32,
    ) -> Result<Duration> {
        /// A point gets one more sample for each time this long that selecting it takes, up to a few.
        const SELECTING_A_SAMPLE: Duration = Duration::from_millis(20);
        const MOST_EXTRA_SAMPLES: u128 = 3;
        if self.interrupted.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        let start = Instant::now();
        benchmark.select(&mut self.queue, x)?;
        let selecting = start.elapsed();
        if !sweep.series.contains_key(&x) {
            self.collect(sweep, request.id)?;
            sweep.series.insert(x, self.calibrate(benchmark, x, first_guess)?);
        }
        let start = Instant::now();
        let series = &sweep.series[&x];
        let lengths = series.lengths;
        let is_latency = series.quantity.is_latency();
        let must_check = request.checks && series.of_round(self.round).next().is_none();
        let is_gauged = self.settings.tuning.runs_on_cpu() || !benchmark.is_whole_job();
        // A short run from cold caches would make the slope too flat, and the figure too good.
        if lengths.short > 0 {
            benchmark.run(&mut self.queue, 1)?;
        }
        let extra_samples = (selecting.as_micros() / SELECTING_A_SAMPLE.as_micros()).min(MOST_EXTRA_SAMPLES);
        for sample in 0..=extra_samples {
            let reading =
                is_gauged.then(|| self.gauge.read_if_due(&mut self.queue, lengths.long_seconds)).transpose()?;
            let short =
                (lengths.short > 0).then(|| self.queue.run(|queue| benchmark.run(queue, lengths.short))).transpose()?;
            let checks = must_check && sample == 0;
            if checks {
                benchmark.wipe(&mut self.queue)?;
            }
            let (long, slowdown) =
                self.gauge.contention.slowdown_of(|| self.queue.run(|queue| benchmark.run(queue, lengths.long)));
            let long = long?;
            // A least time is one that was not interrupted.
            let slowdown = if is_latency { 1.0 } else { slowdown };
            if checks {
                benchmark.check(&mut self.queue)?;
            }
            self.visits.push(Visit { x, short, long, reading, slowdown });
            self.queued_seconds += lengths.long_seconds;
        }
        let untimed_seconds = benchmark.untimed_seconds(x);
        self.queued_seconds += untimed_seconds;
        let cost = selecting + start.elapsed().max(Duration::from_secs_f64(lengths.long_seconds + untimed_seconds));
        if self.queued_seconds >= BATCH_SECONDS {
            self.collect(sweep, request.id)?;
        }
        Ok(cost)
    }

    fn calibrate(&mut self, benchmark: &mut dyn Benchmark, x: u64, first_guess: u32) -> Result<Series> {
        let quantity = benchmark.quantity(x);
        let fixed_costs = match (benchmark.is_whole_job(), quantity.is_latency()) {
            (true, _) => FixedCosts::Included,
            (false, true) => FixedCosts::Apart,
            (false, false) => FixedCosts::Overlapping,
        };
        let calibration = Calibration {
            fixed_costs,
            first_guess,
            max_units: benchmark.max_units(x),
            shortest_seconds: self.settings.shortest_run_seconds,
        };
        let lengths = calibration.run(|lengths| {
            let timings = self.queue.time_each(lengths, |queue, units| benchmark.run(queue, *units))?;
            Ok(timings.iter().map(|timing| timing.seconds).collect())
        })?;
        Ok(Series::new(quantity, lengths))
    }

    /// Waits for the queued samples, and adds them to `sweep`.
    fn collect(&mut self, sweep: &mut Sweep, id: &str) -> Result<()> {
        if self.visits.is_empty() {
            return Ok(());
        }
        self.gauge.close_batch(&mut self.queue)?;
        let batch = self.queue.collect()?;
        self.queued_seconds = 0.0;
        if !batch.is_correct {
            return Err(Error::WrongResult { what: id.into() });
        }
        let readings = self.gauge.take_readings(&batch, self.round);
        for visit in self.visits.drain(..) {
            let Some(series) = sweep.series.get_mut(&visit.x) else { continue };
            let short_seconds = visit.short.map_or(Some(0.0), |short| Some(batch.timing(&short)?.seconds));
            let Some((short_seconds, long)) = short_seconds.zip(batch.timing(&visit.long)) else { continue };
            let planned_seconds = series.lengths.long_seconds.min(self.settings.shortest_run_seconds);
            if STALLED_CALIBRATION * long.seconds < planned_seconds {
                sweep.series.remove(&visit.x);
                continue;
            }
            let around = |before: usize| readings[before..=before + 1].iter().flatten().copied().reduce(f64::max);
            let reference_seconds = visit.reading.and_then(around).map(|seconds| seconds * visit.slowdown);
            self.gauge.note_sample(reference_seconds);
            series.samples.push(Sample {
                round: self.round,
                short_seconds,
                long_seconds: long.seconds,
                clock: long.clock,
                reference_seconds,
            });
        }
        Ok(())
    }
}

fn points(sweep: &Sweep, xs: &[u64]) -> Vec<u64> {
    let all: BTreeSet<u64> = xs.iter().chain(&sweep.refined).copied().collect();
    all.into_iter().collect()
}
