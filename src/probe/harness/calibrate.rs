//! How long a point's runs must be. It sees only numbers.
//!
//! A figure is the slope between a short run and a long one. A run with no work would not do as the short one: alone
//! it pays for starting invocations and storing their results, which in a real run overlap the work.

use crate::gpu::Result;

/// No run is planned to be longer, which is far below any watchdog.
const LONGEST_RUN_SECONDS: f64 = 0.04;
/// Fixed costs below this share of a rate's run are left in it, which errs on the slow side and saves the short run.
const NEGLIGIBLE_SHARE: f64 = 0.02;
/// A run this many times too short is scaled once more, rather than trusted to grow in proportion.
const MOST_BLIND_GROWTH: f64 = 2.0;
const MOST_GROWTH: f64 = 32.0;

/// What the fixed costs of a run do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FixedCosts {
    /// They are part of the figure.
    Included,
    /// They come before or after the work, as a chase's warm-up does.
    Apart,
    /// They hide behind the work once there is enough of it.
    Overlapping,
}

impl FixedCosts {
    /// The least work of a long run in fixed costs, and how many times the short run's work that is. Where they
    /// overlap, the short run's work is then twice the fixed costs, and hides them.
    fn ratios(self) -> (f64, u32) {
        match self {
            Self::Included => (0.0, 1),
            Self::Apart => (3.0, 16),
            Self::Overlapping => (6.0, 3),
        }
    }
}

/// The units of work in a point's runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RunLengths {
    /// 0 where there is no short run, and nothing is subtracted.
    pub(crate) short: u32,
    pub(crate) long: u32,
    /// About what the long run takes.
    pub(crate) long_seconds: f64,
    /// What a run with no work takes.
    pub(crate) fixed_seconds: f64,
}

impl RunLengths {
    /// The most that the short run can truly take beside a long one of `long_seconds`: when no fixed cost overlaps.
    pub(crate) fn most_short_seconds(&self, long_seconds: f64) -> f64 {
        // What slows the work slows its fixed costs too.
        let slowdown = (long_seconds / self.long_seconds).max(1.0);
        let fixed_seconds = (slowdown * self.fixed_seconds).min(long_seconds);
        fixed_seconds + (long_seconds - fixed_seconds) * f64::from(self.short) / f64::from(self.long)
    }
}

pub(crate) struct Calibration {
    pub(crate) fixed_costs: FixedCosts,
    pub(crate) first_guess: u32,
    pub(crate) max_units: u32,
    /// The shortest run that the timer resolves well.
    pub(crate) shortest_seconds: f64,
}

impl Calibration {
    /// Scales the work until it dwarfs the timer's step and the fixed costs. `time` does a run of each length.
    pub(crate) fn run(&self, mut time: impl FnMut(&[u32]) -> Result<Vec<f64>>) -> Result<RunLengths> {
        let (least_work, short_ratio) = self.fixed_costs.ratios();
        let mut units = self.first_guess.clamp(1, self.max_units);
        let (fixed, mut seconds) = match self.fixed_costs {
            FixedCosts::Included => (0.0, time(&[units])?[0]),
            _ => time(&[0, 0, units]).map(|times| (times[0].min(times[1]), times[2]))?,
        };
        let target = self.shortest_seconds.max(least_work * fixed).min(LONGEST_RUN_SECONDS);
        loop {
            // One slow run, as when the system took the core away, must not end the search.
            if (target / MOST_BLIND_GROWTH..LONGEST_RUN_SECONDS).contains(&(seconds - fixed)) {
                seconds = seconds.min(time(&[units])?[0]);
            }
            let work = seconds - fixed;
            let growth = if work > 0.0 { (target / work).min(MOST_GROWTH) } else { MOST_GROWTH };
            let scaled = ((f64::from(units) * growth).ceil() as u32).clamp(1, self.max_units);
            if growth > MOST_BLIND_GROWTH && scaled > units {
                units = scaled;
                seconds = time(&[units])?[0];
                continue;
            }
            let seconds_a_unit = work.max(0.0) / f64::from(units);
            return Ok(self.lengths(scaled, short_ratio, fixed, seconds_a_unit));
        }
    }

    fn lengths(&self, units: u32, short_ratio: u32, fixed_seconds: f64, seconds_a_unit: f64) -> RunLengths {
        let is_negligible = fixed_seconds <= NEGLIGIBLE_SHARE * seconds_a_unit * f64::from(units);
        let (short, long) = match self.fixed_costs {
            FixedCosts::Included => (0, units),
            _ if self.max_units == 1 => (0, units),
            FixedCosts::Overlapping if is_negligible => (0, units),
            _ => {
                let short = units.div_ceil(short_ratio);
                (short, units.max(3 * short).min(self.max_units))
            }
        };
        RunLengths { short, long, long_seconds: fixed_seconds + seconds_a_unit * f64::from(long), fixed_seconds }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time of a unit by the slope, on a GPU whose runs take `seconds`, given their units and their number.
    fn slope(fixed_costs: FixedCosts, seconds: impl Fn(f64, usize) -> f64) -> (f64, RunLengths) {
        let calibration = Calibration { fixed_costs, first_guess: 1, max_units: 4096, shortest_seconds: 6e-4 };
        let mut runs = 0;
        let mut time = |units: u32| {
            runs += 1;
            seconds(units.into(), runs)
        };
        let lengths = calibration.run(|all| Ok(all.iter().map(|units| time(*units)).collect())).unwrap();
        let short_seconds = if lengths.short > 0 { time(lengths.short) } else { 0.0 };
        ((time(lengths.long) - short_seconds) / f64::from(lengths.long - lengths.short), lengths)
    }

    #[test]
    fn fixed_costs_cancel_whether_they_add_to_the_work_or_hide_behind_it() {
        const UNIT: f64 = 1e-5;
        for fixed in [2e-5, 2e-4, 1e-3] {
            for norm in [1.0, 3.0, 50.0] {
                let seconds = |units: f64, _| fixed * (1.0 + (units * UNIT / fixed).powf(norm)).powf(1.0 / norm);
                let (found, lengths) = slope(FixedCosts::Overlapping, seconds);
                assert!((found / UNIT - 1.0).abs() < 0.03, "{fixed} {norm}: {found} from {lengths:?}");
                assert!(lengths.long_seconds < 15.0 * fixed.max(1e-4), "{lengths:?}");
            }
            let (found, _) = slope(FixedCosts::Apart, |units, _| fixed + units * UNIT);
            assert!((found / UNIT - 1.0).abs() < 1e-9);
        }
    }

    #[test]
    fn a_stall_does_not_leave_runs_too_short() {
        let (_, lengths) =
            slope(FixedCosts::Overlapping, |units, run| 1e-5 + 1e-6 * units + if run == 3 { 0.02 } else { 0.0 });
        assert!(lengths.long >= 600, "{lengths:?}");
    }

    #[test]
    fn a_whole_job_keeps_its_fixed_costs_and_a_long_unit_needs_no_short_run() {
        let (found, lengths) = slope(FixedCosts::Included, |units, _| 1e-3 + 0.05 * units);
        assert_eq!((lengths.short, lengths.long, (found * 1e3).round()), (0, 1, 51.0));
        assert_eq!(slope(FixedCosts::Overlapping, |units, _| 1e-5 + 0.01 * units).1.short, 0);
    }
}
