//! The samples of one point, gathered over all rounds, and the figure that they give. It sees only numbers.

use serde::{Deserialize, Serialize};

use super::benchmark::Quantity;
use super::calibrate::RunLengths;
use super::stats::{ConfidenceInterval, median, median_interval, sorted};
use super::yardstick;
use crate::gpu::{Clock, Timing};

/// Work that lengthens a run by less than this cannot be told from its fixed costs.
const LEAST_LONG_OVER_SHORT: f64 = 1.1;

/// A reference time over this many times the normal one is slow.
pub(crate) const SLOW: f64 = 1.2;

/// A figure in the unit of its [`Quantity`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Estimate {
    /// A median; for latency, a minimum.
    pub value: f64,
    /// The lower end of its interval.
    pub low: f64,
    /// The upper end. A median's interval holds a 95% interval and the median of each round; a minimum's reaches
    /// the median.
    pub high: f64,
    /// How many samples it rests on.
    pub samples: usize,
    /// What timed them.
    pub clock: Clock,
    /// On a software adapter, the time of the reference kernel beside them. It is longer while
    /// other work shares the cores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub yardstick_seconds: Option<f64>,
    /// In how many rounds of a map, seconds apart, the samples were taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rounds: Option<u32>,
    /// Whether the reference kernel was slow beside every sample, so that the figure is probably too slow as well.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub disturbed: bool,
}

impl Estimate {
    /// Whether more samples would all be the same.
    pub(crate) fn is_exact(&self) -> bool {
        self.clock == Clock::Simulated
    }

    /// The time of this and then `later`.
    pub(crate) fn followed_by(self, later: Self) -> Self {
        let value = self.value + later.value;
        let yardsticks = self.yardstick_seconds.zip(later.yardstick_seconds);
        Self {
            value,
            low: self.low + later.low,
            high: self.high + later.high,
            samples: self.samples.min(later.samples),
            yardstick_seconds: yardsticks.map(|(own, other)| if self.value >= later.value { own } else { other }),
            ..self
        }
    }

    /// The median of `times` in seconds, with its interval. `readings` are a reference kernel's,
    /// one for each, or none.
    pub(crate) fn of_times(times: &[Timing], readings: &[f64]) -> Option<Self> {
        let clock = commonest_clock(times.iter().map(|time| time.clock));
        let seconds: Vec<f64> = times.iter().filter(|time| time.clock == clock).map(|time| time.seconds).collect();
        let ConfidenceInterval { value, low, high } = median_interval(&seconds)?;
        let yardstick_seconds = yardstick::at_median(times.iter().map(|time| time.seconds), readings);
        Some(Self {
            value,
            low,
            high,
            samples: seconds.len(),
            clock,
            yardstick_seconds,
            rounds: None,
            disturbed: false,
        })
    }
}

/// Wall times must not be mixed with timestamps.
fn commonest_clock(clocks: impl ExactSizeIterator<Item = Clock>) -> Clock {
    let count = clocks.len();
    let others = Vec::from_iter(clocks.filter(|clock| *clock != Clock::Wall));
    if 2 * others.len() > count { others[0] } else { Clock::Wall }
}

/// A short run and a long one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) round: u32,
    /// 0 without a short run.
    pub(crate) short_seconds: f64,
    pub(crate) long_seconds: f64,
    pub(crate) clock: Clock,
    /// The slower of the reference kernel's times before and after, where it says anything about this work. On a
    /// CPU it is lengthened as the sample was by waiting for a core.
    pub(crate) reference_seconds: Option<f64>,
}

impl Sample {
    pub(crate) fn is_quiet(&self, quiet_seconds: f64) -> bool {
        self.reference_seconds.is_none_or(|seconds| seconds <= quiet_seconds)
    }
}

pub(crate) struct Series {
    pub(crate) quantity: Quantity,
    pub(crate) lengths: RunLengths,
    pub(crate) samples: Vec<Sample>,
}

impl Series {
    pub(crate) fn new(quantity: Quantity, lengths: RunLengths) -> Self {
        Self { quantity, lengths, samples: Vec::new() }
    }

    pub(crate) fn of_round(&self, round: u32) -> impl Iterator<Item = &Sample> {
        self.samples.iter().filter(move |sample| sample.round == round)
    }

    /// Whether more samples in `round` would add little: they agree within `tolerance` each way.
    pub(crate) fn is_tight(&self, round: u32, tolerance: f64) -> bool {
        const FEWEST: usize = 3;
        let seconds: Vec<f64> = self.of_round(round).map(long_seconds).collect();
        let is_narrow = |interval: ConfidenceInterval| interval.high - interval.low <= 2.0 * tolerance * interval.value;
        seconds.len() >= FEWEST && median_interval(&seconds).is_some_and(is_narrow)
    }

    /// `None` without samples, or where the work cannot be told from its fixed costs. A reference kernel that took
    /// over `quiet_seconds` was slowed by other work or by falling clocks.
    pub(crate) fn estimate(&self, quiet_seconds: f64) -> Option<Estimate> {
        let clock = commonest_clock(self.samples.iter().map(|sample| sample.clock));
        let on_clock: Vec<Sample> = self.samples.iter().filter(|sample| sample.clock == clock).copied().collect();
        let least_reference = on_clock.iter().map(|sample| sample.reference_seconds.unwrap_or(0.0)).reduce(f64::min)?;
        let disturbed = least_reference > quiet_seconds;
        // Without a quiet sample, the least disturbed ones must do.
        let quiet_seconds = if disturbed { SLOW * least_reference } else { quiet_seconds };
        let (least_short, least_long) = least_seconds(&on_clock)?;
        if least_long <= LEAST_LONG_OVER_SHORT * least_short {
            return None;
        }
        let (kept, seconds) = if self.quantity.is_latency() {
            let least = least_long - least_short;
            let typical = median(on_clock.iter().map(long_seconds)) - least_short;
            (on_clock, ConfidenceInterval { value: least, low: least, high: typical })
        } else {
            let kept = without_slow_spells(on_clock, |sample| sample.is_quiet(quiet_seconds));
            let seconds =
                median_time(&kept, 1.0 - least_short.min(self.lengths.most_short_seconds(least_long)) / least_long)?;
            (kept, seconds)
        };

        let figure = |seconds: f64| self.quantity.figure(seconds / f64::from(self.lengths.long - self.lengths.short));
        let ends = [figure(seconds.low), figure(seconds.high)];
        let readings: Vec<f64> = kept.iter().filter_map(|sample| sample.reference_seconds).collect();
        Some(Estimate {
            value: figure(seconds.value),
            low: ends[0].min(ends[1]),
            high: ends[0].max(ends[1]),
            samples: kept.len(),
            clock,
            yardstick_seconds: yardstick::at_median(kept.iter().map(long_seconds), &readings),
            rounds: Some(rounds(&kept).count() as u32),
            disturbed,
        })
    }
}

fn long_seconds(sample: &Sample) -> f64 {
    sample.long_seconds
}

/// The least times of the short run and of the long. Noise only adds to a time, and sample by sample one slow short
/// run would make a figure far too fast.
fn least_seconds(samples: &[Sample]) -> Option<(f64, f64)> {
    let least = |seconds: fn(&Sample) -> f64| samples.iter().map(seconds).reduce(f64::min);
    least(|sample| sample.short_seconds).zip(least(long_seconds))
}

fn rounds(samples: &[Sample]) -> impl Iterator<Item = &[Sample]> {
    samples.chunk_by(|a, b| a.round == b.round)
}

/// Drops the samples that were slow while the reference kernel was too.
fn without_slow_spells(mut samples: Vec<Sample>, is_quiet: impl Fn(&Sample) -> bool) -> Vec<Sample> {
    let quiet_median = median(samples.iter().filter(|sample| is_quiet(sample)).map(long_seconds));
    if !quiet_median.is_nan() {
        samples.retain(|sample| is_quiet(sample) || sample.long_seconds <= quiet_median);
    }
    samples
}

/// Each round has one vote, however many samples it took, so that no spell can own the figure.
/// `work_share` is the part of a long run that the short one lacks.
fn median_time(samples: &[Sample], work_share: f64) -> Option<ConfidenceInterval> {
    let work_seconds = |sample: &Sample| sample.long_seconds * work_share;
    let all: Vec<f64> = samples.iter().map(work_seconds).collect();
    // Between two middle times, the faster is the likelier.
    let middle = |seconds: Vec<f64>| seconds[(seconds.len() - 1) / 2];
    let of_rounds = sorted(rounds(samples).map(|round| middle(sorted(round.iter().map(work_seconds)))));
    let pooled = median_interval(&all)?;
    Some(ConfidenceInterval {
        value: middle(of_rounds.clone()),
        low: of_rounds.iter().copied().fold(pooled.low, f64::min),
        high: of_rounds.iter().copied().fold(pooled.high, f64::max),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUIET_SECONDS: f64 = 1.2;

    /// For each round: its samples, their slowdown, and the reference kernel's. Unslowed, the figure is 100.
    fn estimate(quantity: Quantity, rounds: &[(usize, f64, f64)]) -> Option<Estimate> {
        let mut series =
            Series::new(quantity, RunLengths { short: 10, long: 30, long_seconds: 5e-4, fixed_seconds: 2e-4 });
        for (&(count, slowdown, reference), round) in rounds.iter().zip(0..) {
            let seconds = |units: f64| slowdown * (2e-4 + 1e-5 * units);
            let sample = Sample {
                round,
                short_seconds: seconds(10.0),
                long_seconds: seconds(30.0),
                clock: Clock::Gpu,
                reference_seconds: Some(reference),
            };
            series.samples.extend(vec![sample; count]);
        }
        series.estimate(QUIET_SECONDS)
    }

    fn rate(rounds: &[(usize, f64, f64)]) -> (f64, bool) {
        let estimate = estimate(Quantity::Bytes(1_000_000), rounds).unwrap();
        (estimate.value.round(), estimate.disturbed)
    }

    #[test]
    fn a_slow_spell_that_the_reference_misses_has_one_vote() {
        let rounds = [(2, 1.0, 1.0), (50, 2.0, 1.0), (2, 1.0, 1.0)];
        assert_eq!(rate(&rounds), (100.0, false));
        let estimate = estimate(Quantity::Bytes(1_000_000), &rounds).unwrap();
        assert_eq!((estimate.low.round(), estimate.high.round(), estimate.rounds), (50.0, 100.0, Some(3)));
    }

    #[test]
    fn samples_taken_at_fallen_clocks_are_set_aside_or_else_the_figure_is_marked() {
        assert_eq!(rate(&[(9, 3.2, 3.2), (9, 3.2, 3.2), (2, 1.0, 1.0)]), (100.0, false));
        assert_eq!(rate(&[(9, 2.0, 2.0), (9, 2.0, 2.0)]), (50.0, true));
        assert_eq!(rate(&[(9, 3.0, 3.0), (1, 1.25, 1.3), (9, 3.0, 3.0)]), (80.0, true));
        // Fast samples were not harmed, whatever the reference says.
        assert_eq!(rate(&[(3, 1.0, 2.0), (3, 2.0, 1.0), (3, 1.0, 2.0)]), (100.0, false));
    }

    #[test]
    fn slow_short_runs_cannot_inflate_a_rate() {
        let lengths = RunLengths { short: 10, long: 30, long_seconds: 5e-4, fixed_seconds: 2e-4 };
        let mut series = Series::new(Quantity::Bytes(1_000_000), lengths);
        let sample =
            Sample { round: 0, short_seconds: 4.4e-4, long_seconds: 5e-4, clock: Clock::Gpu, reference_seconds: None };
        series.samples = vec![sample; 3];
        assert_eq!(series.estimate(QUIET_SECONDS).unwrap().value.round(), 100.0);
    }

    #[test]
    fn a_latency_is_the_least_time() {
        let latency = estimate(Quantity::Steps(100), &[(5, 1.5, 1.0), (1, 1.0, 1.0)]).unwrap();
        assert!((latency.value - 100.0).abs() < 1e-6 && latency.high > 150.0, "{latency:?}");
    }

    #[test]
    fn work_that_vanished_gives_no_figure_and_clocks_are_not_mixed() {
        let mut series = Series::new(
            Quantity::Bytes(1_000_000),
            RunLengths { short: 1, long: 2, long_seconds: 1e-3, fixed_seconds: 0.0 },
        );
        let sample =
            Sample { round: 0, short_seconds: 1e-3, long_seconds: 1.01e-3, clock: Clock::Gpu, reference_seconds: None };
        series.samples = vec![sample; 3];
        assert_eq!(series.estimate(QUIET_SECONDS), None);
        series.samples.extend([Sample { long_seconds: 2e-3, clock: Clock::Wall, ..sample }; 4]);
        let estimate = series.estimate(QUIET_SECONDS).unwrap();
        assert_eq!((estimate.clock, estimate.samples, estimate.low.round()), (Clock::Wall, 4, 1.0));
    }
}
