//! Estimates and stopping rules. They see only numbers.

/// How samples become one figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Estimator {
    /// With a 95% interval from order statistics, which assumes nothing about the noise.
    Median,
    /// For latency, which noise can only raise. The interval runs up to the median.
    Minimum,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Interval {
    pub(crate) value: f64,
    pub(crate) low: f64,
    pub(crate) high: f64,
}

/// The fewest samples for which the extremes are a 95% interval of the median.
pub(crate) const FEWEST_FOR_TIGHT: usize = 6;

pub(crate) fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values
}

/// NaN for no values.
pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    match sorted(values) {
        values if values.is_empty() => f64::NAN,
        values => values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]),
    }
}

impl Estimator {
    pub(crate) fn estimate(self, samples: &[f64]) -> Option<Interval> {
        let (sorted, middle) = (sorted(samples.iter().copied()), median(samples.iter().copied()));
        let (least, count) = (*sorted.first()?, sorted.len());
        // The normal approximation to the binomial, rounded outwards.
        let skipped = ((count as f64 - 1.96 * (count as f64).sqrt()) / 2.0 - 0.5).max(0.0) as usize;
        Some(match self {
            Self::Median => Interval { value: middle, low: sorted[skipped], high: sorted[count - 1 - skipped] },
            Self::Minimum => Interval { value: least, low: least, high: middle },
        })
    }

    /// Whether more samples would add little: the interval is within `tolerance` of the value each way.
    pub(crate) fn is_tight(self, samples: &[f64], tolerance: f64) -> bool {
        let tight = |interval: Interval| interval.high - interval.low <= 2.0 * tolerance * interval.value;
        samples.len() >= FEWEST_FOR_TIGHT && self.estimate(samples).is_some_and(tight)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_interval_covers_the_truth_95_times_in_100() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [6, 9, 17, 40, 200] {
            let mut covers = || {
                let samples: Vec<f64> = (0..count).map(|_| -random.f64().ln()).collect();
                let interval = Estimator::Median.estimate(&samples).unwrap();
                (interval.low..=interval.high).contains(&2_f64.ln())
            };
            let covered = (0..4000).filter(|_| covers()).count();
            assert!((3780..3990).contains(&covered), "{covered} of 4000 with {count} samples");
        }
    }

    #[test]
    fn the_minimum_ignores_slow_samples() {
        let interval = Estimator::Minimum.estimate(&[9.0, 5.0, 50.0]).unwrap();
        assert_eq!(interval, Interval { value: 5.0, low: 5.0, high: 9.0 });
    }

    #[test]
    fn few_or_scattered_samples_are_not_tight() {
        assert!(!Estimator::Median.is_tight(&[1.0; 5], 0.01));
        assert!(!Estimator::Median.is_tight(&[1.0, 1.0, 1.0, 1.0, 1.0, 1.2], 0.01));
        assert!(Estimator::Median.is_tight(&[1.0; 6], 0.01));
    }
}
