//! The one way that every figure is taken: calibrate, cancel fixed costs, sample, check the output.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::stats::{Estimator, Interval};
use super::yardstick::{self, Yardstick};
use crate::gpu::{Clock, Error, Result, Timing};

/// Work that can be timed, in units of its own choosing.
pub trait Workload {
    /// Does `units` of work. With 0 it pays only the fixed costs, which the harness subtracts.
    fn run(&mut self, units: u32) -> Result<Timing>;

    /// Whether the output of the last run equals what the CPU computes.
    fn is_correct(&mut self) -> Result<bool>;

    /// The most units that one run may do.
    fn max_units(&self) -> u32 {
        1024
    }

    /// Whether one unit is long enough to time and leaves nothing warm, so that no run need come before the first.
    fn is_always_cold(&self) -> bool {
        false
    }
}

/// What one unit of a [`Workload`] amounts to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quantity {
    /// Bytes moved. The figure is the median rate, in GB/s.
    Bytes(u64),
    /// Independent operations. The figure is the median rate, in billions a second.
    Operations(u64),
    /// Steps that each wait for the one before. The figure is the least time a step, in ns.
    Steps(u64),
}

impl Quantity {
    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Bytes(_) => "GB/s",
            Self::Operations(_) => "Gop/s",
            Self::Steps(_) => "ns",
        }
    }

    fn estimator(self) -> Estimator {
        if matches!(self, Self::Steps(_)) { Estimator::Minimum } else { Estimator::Median }
    }

    fn figure(self, seconds_a_unit: f64) -> f64 {
        match self {
            Self::Bytes(count) | Self::Operations(count) => count as f64 / seconds_a_unit / 1e9,
            Self::Steps(count) => seconds_a_unit / count as f64 * 1e9,
        }
    }
}

/// A figure in the unit of its [`Quantity`].
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct Estimate {
    /// A median; for latency, a minimum.
    pub value: f64,
    /// The lower end of its interval.
    pub low: f64,
    /// The upper end: of a 95% interval for a median (with under six samples, their range); the median for a minimum.
    pub high: f64,
    /// How many timed runs it rests on.
    pub samples: usize,
    /// What timed them.
    pub clock: Clock,
    /// On a software adapter, the time of the [`Yardstick`] beside them. It is longer while other work shares the cores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub yardstick_seconds: Option<f64>,
}

impl Estimate {
    /// The median of `times` in seconds, with its interval. `readings` are a [`Yardstick`]'s, one for each, or none.
    pub fn of_times(times: &[Timing], readings: &[f64]) -> Option<Self> {
        let (clock, seconds) = on_one_clock(times);
        let Interval { value, low, high } = Estimator::Median.estimate(&seconds)?;
        let yardstick_seconds = yardstick::at_median(times.iter().map(|time| time.seconds), readings);
        Some(Self { value, low, high, samples: seconds.len(), clock, yardstick_seconds })
    }
}

/// A rejected timestamp leaves a wall time, which must not be mixed with the others.
fn on_one_clock(times: &[Timing]) -> (Clock, Vec<f64>) {
    let stamped = times.iter().filter(|time| time.clock == Clock::Gpu).count();
    let clock = if 2 * stamped > times.len() { Clock::Gpu } else { Clock::Wall };
    (clock, seconds_on(times, clock))
}

fn seconds_on(times: &[Timing], clock: Clock) -> Vec<f64> {
    times.iter().filter(|time| time.clock == clock).map(|time| time.seconds).collect()
}

/// No run is planned to be longer, which is far below any watchdog.
const LONGEST_RUN_SECONDS: f64 = 0.04;
/// A run is at least this many times its fixed costs, so that their noise is diluted.
const FIXED_COST_RATIO: f64 = 3.0;
const MAX_SAMPLES: usize = 200;
const MOST_RESTARTS: usize = 3;

/// Rules that hold for a whole map.
#[derive(Clone, Copy)]
pub(crate) struct Harness<'a> {
    /// The shortest run that the timer resolves well.
    pub(crate) shortest_run_seconds: f64,
    pub(crate) tolerance: f64,
    pub(crate) fewest_samples: usize,
    /// Sweeps of a short curve that no deadline cuts.
    pub(crate) whole_sweeps: usize,
    pub(crate) interrupted: &'a AtomicBool,
    pub(crate) yardstick: Option<&'a Yardstick>,
}

/// The samples of one figure, which may be gathered over several visits.
pub(crate) struct Series {
    quantity: Quantity,
    /// Of each run. Before calibration, a guess.
    pub(crate) units: u32,
    fixed: Vec<Timing>,
    runs: Vec<Timing>,
    /// The yardstick's, after each run.
    readings: Vec<f64>,
    pub(crate) spent: Duration,
}

impl Series {
    pub(crate) fn new(quantity: Quantity) -> Self {
        Self { quantity, units: 1, fixed: Vec::new(), runs: Vec::new(), readings: Vec::new(), spent: Duration::ZERO }
    }

    /// `None` without samples, or where the work cannot be told from its fixed costs.
    pub(crate) fn estimate(&self) -> Option<Estimate> {
        let (estimator, (clock, seconds)) = (self.quantity.estimator(), on_one_clock(&self.runs));
        let fixed = estimator.estimate(&seconds_on(&self.fixed, clock)).map_or(0.0, |fixed| fixed.value);
        let run = estimator.estimate(&seconds).filter(|run| run.low > 1.1 * fixed)?;
        let [value, a, b] =
            [run.value, run.low, run.high].map(|t| self.quantity.figure((t - fixed) / f64::from(self.units)));
        let yardstick_seconds = yardstick::at_median(self.runs.iter().map(|run| run.seconds), &self.readings);
        Some(Estimate { value, low: a.min(b), high: a.max(b), samples: seconds.len(), clock, yardstick_seconds })
    }

    pub(crate) fn len(&self) -> usize {
        self.runs.len()
    }

    fn is_tight(&self, tolerance: f64) -> bool {
        self.quantity.estimator().is_tight(&on_one_clock(&self.runs).1, tolerance)
    }
}

impl Harness<'_> {
    pub(crate) fn check_interrupt(&self) -> Result<()> {
        if self.interrupted.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Samples until the interval is tight or `deadline` has passed.
    pub(crate) fn measure(
        &self,
        what: &str,
        quantity: Quantity,
        work: &mut dyn Workload,
        deadline: Instant,
    ) -> Result<Series> {
        let mut series = Series::new(quantity);
        let fewest_samples = self.fewest_samples - usize::from(work.is_always_cold());
        self.visit(what, &mut series, work, |series| {
            let count = series.runs.len();
            count >= MAX_SAMPLES
                || (count >= fewest_samples && (Instant::now() >= deadline || series.is_tight(self.tolerance)))
        })?;
        Ok(series)
    }

    /// Adds `count` samples to `series`.
    pub(crate) fn sample(&self, what: &str, series: &mut Series, work: &mut dyn Workload, count: usize) -> Result<()> {
        let wanted = series.runs.len() + count;
        self.visit(what, series, work, |series| series.runs.len() >= wanted)
    }

    /// A stall during calibration leaves runs too short to tell from their fixed costs, so such a series starts anew.
    fn visit(
        &self,
        what: &str,
        series: &mut Series,
        work: &mut dyn Workload,
        enough: impl Fn(&Series) -> bool,
    ) -> Result<()> {
        self.gather(what, series, work, &enough)?;
        for _ in 0..MOST_RESTARTS {
            if series.estimate().is_none() {
                *series = Series { units: series.units, spent: series.spent, ..Series::new(series.quantity) };
                self.gather(what, series, work, &enough)?;
            }
        }
        Ok(())
    }

    /// Samples are kept only once the output behind them is found correct.
    fn gather(
        &self,
        what: &str,
        series: &mut Series,
        work: &mut dyn Workload,
        enough: impl Fn(&Series) -> bool,
    ) -> Result<()> {
        self.check_interrupt()?;
        if series.fixed.is_empty() {
            // Outside `spent`, since it may compile a kernel.
            series.fixed.push(work.run(0)?);
        }
        let (start, checked) = (Instant::now(), series.runs.len());
        let mut checked_runs = || {
            if series.runs.is_empty() && !work.is_always_cold() {
                self.calibrate(series, work)?;
            }
            for taken in 0.. {
                if (taken == 0 && series.fixed.len() < 5) || series.runs.len() % 4 == 3 {
                    series.fixed.push(work.run(0)?);
                }
                series.runs.push(work.run(series.units)?);
                series.readings.extend(self.yardstick.map(Yardstick::seconds).transpose()?);
                if enough(series) {
                    break;
                }
                self.check_interrupt()?;
            }
            work.is_correct()?.then_some(()).ok_or_else(|| Error::WrongResult { what: what.into() })
        };
        let outcome = checked_runs().inspect_err(|_| {
            series.runs.truncate(checked);
            series.readings.truncate(checked);
        });
        series.spent += start.elapsed();
        outcome
    }

    /// Scales the work until a run dwarfs the timer's step and the fixed costs. These runs also warm up.
    fn calibrate(&self, series: &mut Series, work: &mut dyn Workload) -> Result<()> {
        series.fixed.push(work.run(0)?);
        let fixed = series.fixed[0].seconds.min(series.fixed[1].seconds);
        let target = self.shortest_run_seconds.max(FIXED_COST_RATIO * fixed).min(LONGEST_RUN_SECONDS);
        let most = work.max_units();
        let mut units = series.units.min(most);
        loop {
            let mut net = work.run(units)?.seconds - fixed;
            // One slow run, as when the system took the core away, must not end the search.
            if (0.5 * target..8.0 * target).contains(&net) {
                net = net.min(work.run(units)?.seconds - fixed);
            }
            let growth = if net > 0.0 { (target / net).min(32.0) } else { 32.0 };
            let done = growth <= 2.0 || units >= most;
            units = ((f64::from(units) * growth).ceil() as u32).min(most);
            if done {
                series.units = units;
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// A GPU with an invented clock.
    struct Fake {
        fixed_seconds: f64,
        unit_seconds: f64,
        /// Every so many runs, the timestamps are rejected and a slower wall time comes back.
        wall_every: usize,
        correct: bool,
        /// The runs that take this much longer.
        stalls: (Range<usize>, f64),
        log: Vec<f64>,
    }

    fn fake() -> Fake {
        Fake {
            fixed_seconds: 2e-4,
            unit_seconds: 1e-5,
            wall_every: usize::MAX,
            correct: true,
            stalls: (0..0, 0.0),
            log: Vec::new(),
        }
    }

    impl Workload for Fake {
        fn run(&mut self, units: u32) -> Result<Timing> {
            let stall = if self.stalls.0.contains(&self.log.len()) { self.stalls.1 } else { 0.0 };
            let seconds = self.fixed_seconds + self.unit_seconds * f64::from(units) + stall;
            self.log.push(seconds);
            Ok(match self.log.len() % self.wall_every {
                0 => Timing { seconds: seconds * 3.0, clock: Clock::Wall },
                _ => Timing { seconds, clock: Clock::Gpu },
            })
        }

        fn is_correct(&mut self) -> Result<bool> {
            Ok(self.correct)
        }
    }

    fn measure(quantity: Quantity, work: &mut Fake, interrupted: bool) -> Result<Option<Estimate>> {
        let interrupted = &AtomicBool::new(interrupted);
        let harness = Harness {
            shortest_run_seconds: 1e-3,
            tolerance: 0.01,
            fewest_samples: 3,
            whole_sweeps: 1,
            interrupted,
            yardstick: None,
        };
        Ok(harness.measure("fake", quantity, work, Instant::now() + Duration::from_secs(3600))?.estimate())
    }

    #[test]
    fn fixed_costs_cancel_and_runs_stay_short() {
        let mut work = fake();
        let rate = measure(Quantity::Bytes(1_000_000), &mut work, false).unwrap().unwrap();
        assert!((rate.value - 100.0).abs() < 1e-6, "{rate:?}");
        assert_eq!((rate.samples, rate.clock), (6, Clock::Gpu));
        assert!(work.log.iter().all(|seconds| *seconds < 3e-3) && work.log.last().unwrap() > &7e-4);
        let latency = measure(Quantity::Steps(100), &mut fake(), false).unwrap().unwrap();
        assert!((latency.value - 100.0).abs() < 1e-6, "{latency:?}");
    }

    #[test]
    fn a_stall_during_calibration_loses_no_figure() {
        let rate = measure(Quantity::Bytes(1_000_000), &mut Fake { stalls: (2..3, 0.05), ..fake() }, false);
        assert!((rate.unwrap().unwrap().value - 100.0).abs() < 1e-6);
    }

    #[test]
    fn wall_times_are_not_mixed_with_timestamps() {
        let rate = measure(Quantity::Bytes(1_000_000), &mut Fake { wall_every: 4, ..fake() }, false).unwrap().unwrap();
        assert!((rate.low - 100.0).abs() < 1e-6 && rate.clock == Clock::Gpu, "{rate:?}");
        let rate = measure(Quantity::Bytes(1_000_000), &mut Fake { wall_every: 1, ..fake() }, false).unwrap().unwrap();
        assert_eq!(rate.clock, Clock::Wall);
    }

    #[test]
    fn wrong_output_and_vanished_work_give_no_figure() {
        let wrong = measure(Quantity::Bytes(1), &mut Fake { correct: false, ..fake() }, false);
        assert!(matches!(wrong, Err(Error::WrongResult { .. })));
        assert_eq!(measure(Quantity::Bytes(1), &mut Fake { unit_seconds: 0.0, ..fake() }, false).unwrap(), None);
        assert!(matches!(measure(Quantity::Bytes(1), &mut fake(), true), Err(Error::Interrupted)));
    }
}
