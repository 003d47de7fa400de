//! How far a figure moves between runs when nothing has changed.
//!
//! Noise is the standard deviation of a figure's natural logarithm, so 0.1 is about 10%.

use crate::gpu::{Clock, Tuning};
use crate::probe::Estimate;

/// The chance of any false verdict in one comparison, were noise normal. It is not quite, so this is a bound that
/// leaves room: see [`deviations_allowed`].
const FALSE_ALARM: f64 = 0.05;
/// The assumed noise counts as much as the scatter of this many runs.
const WEIGHT_OF_ASSUMPTION: f64 = 4.0;
/// A median of several runs scatters this many times as much as their mean.
const MEDIAN_OVER_MEAN: f64 = 1.25;

/// What a figure depends on besides the GPU, which sets its noise on a software adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exposure {
    /// Only how busy the cores are, which the yardstick shows.
    Cores,
    /// The same, but all samples come from one spell.
    OneSpell,
    /// How the system places threads and pages, or other tenants' use of memory.
    Placement,
    /// How fast the system wakes a thread.
    Scheduler,
}

/// The noise that is assumed of one run, which cannot itself see what changes between runs. The figures for software
/// are a margin above what lavapipe showed on a shared machine. Those for GPUs have not been measured.
pub(super) fn assumed(tuning: Tuning, exposure: Exposure, estimate: &Estimate) -> f64 {
    /// A wide interval mostly shows one slow round, which the median has already outvoted.
    const MOST_FROM_INTERVAL: f64 = 0.05;
    /// Half of an interval, in standard deviations of the figure.
    const INTERVAL_DEVIATIONS: f64 = 3.0;
    let between_runs = match (tuning.runs_on_cpu(), exposure, estimate.clock) {
        (.., Clock::Simulated) => 0.0,
        // A lone sample with a yardstick is what was left once slower ones were set aside.
        _ if estimate.samples < 2 && estimate.yardstick_seconds.is_none() => f64::INFINITY,
        (true, Exposure::Cores, _) => 0.075,
        (true, Exposure::OneSpell, _) => 0.125,
        (true, Exposure::Placement, _) => 0.19,
        (true, Exposure::Scheduler, _) => 0.3,
        (false, _, Clock::Gpu) => 0.01,
        (false, _, Clock::Wall) => 0.04,
    };
    f64::hypot(between_runs, (spread(estimate) / INTERVAL_DEVIATIONS).min(MOST_FROM_INTERVAL))
}

/// Half of an estimate's interval, as a share of it.
pub(super) fn spread(estimate: &Estimate) -> f64 {
    (estimate.high - estimate.low) / (estimate.high + estimate.low).max(f64::MIN_POSITIVE)
}

/// The noise in the ratio of two sides' medians, given each side's values and the noise assumed of one run. The more
/// runs there are, the more their own scatter counts.
pub(super) fn of_ratio(sides: [&[f64]; 2], assumed: f64) -> f64 {
    let mut squares = 0.0;
    let mut freedom = 0.0;
    let mut variance_share = 0.0;
    for values in sides {
        let runs = values.len() as f64;
        let mean = values.iter().map(|value| value.ln()).sum::<f64>() / runs;
        if mean.is_finite() {
            squares += values.iter().map(|value| (value.ln() - mean).powi(2)).sum::<f64>();
        }
        freedom += runs - 1.0;
        variance_share += if values.len() > 2 { MEDIAN_OVER_MEAN.powi(2) } else { 1.0 } / runs;
    }
    let variance = match assumed {
        // Nothing is known of a single sample, but several runs of one speak for themselves.
        f64::INFINITY if freedom >= WEIGHT_OF_ASSUMPTION => squares / freedom,
        _ => (WEIGHT_OF_ASSUMPTION * assumed.powi(2) + squares) / (WEIGHT_OF_ASSUMPTION + freedom),
    };
    (variance * variance_share).sqrt()
}

/// How many standard deviations a change must pass where `tests` figures are judged at once: Bonferroni's correction,
/// with Chernoff's bound for the tail.
pub(super) fn deviations_allowed(tests: usize) -> f64 {
    (2.0 * (tests.max(1) as f64 / FALSE_ALARM).ln()).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unchanged_runs_rarely_differ_however_many_figures_and_runs_there_are() {
        const NOISE: f64 = 0.1;
        let mut random = fastrand::Rng::with_seed(1);
        let mut value = || (NOISE * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0)).exp();
        for (figures, runs) in [(1, 1), (80, 1), (80, 3), (800, 5)] {
            let mut is_false_alarm = || {
                let sides = [(); 2].map(|()| Vec::from_iter((0..runs).map(|_| value())));
                let [first, second] = sides.each_ref().map(|values| crate::probe::median(values.iter().copied()));
                (first / second).ln() > deviations_allowed(figures) * of_ratio([&sides[0], &sides[1]], NOISE)
            };
            let alarms = (0..200).filter(|_| (0..figures).any(|_| is_false_alarm())).count();
            assert!(alarms <= 10, "{alarms} of 200 with {figures} figures and {runs} runs");
        }
    }
}
