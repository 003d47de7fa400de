//! Medians and their intervals.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ConfidenceInterval {
    pub(crate) value: f64,
    pub(crate) low: f64,
    pub(crate) high: f64,
}

/// The fewest samples for which the extremes are a 95% interval of the median.
pub(crate) const FEWEST_FOR_INTERVAL: usize = 6;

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

/// The median, with a 95% interval from order statistics, which assumes nothing about the noise.
pub(crate) fn median_interval(samples: &[f64]) -> Option<ConfidenceInterval> {
    /// Standard deviations that hold 95% of a normal distribution.
    const Z_95: f64 = 1.96;
    let sorted = sorted(samples.iter().copied());
    let count = sorted.len() as f64;
    // The normal approximation to the binomial, rounded outwards.
    let skipped = ((count - Z_95 * count.sqrt()) / 2.0 - 0.5).max(0.0) as usize;
    let low = *sorted.get(skipped)?;
    Some(ConfidenceInterval { value: median(samples.iter().copied()), low, high: sorted[sorted.len() - 1 - skipped] })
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
                let interval = median_interval(&samples).unwrap();
                (interval.low..=interval.high).contains(&2_f64.ln())
            };
            let covered = (0..4000).filter(|_| covers()).count();
            assert!((3780..3990).contains(&covered), "{covered} of 4000 with {count} samples");
        }
    }
}
