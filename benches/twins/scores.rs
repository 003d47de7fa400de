//! Predictions against measurements, and fitting the parameters that all GPUs share.

use std::collections::BTreeMap;

use gpumem::hardware::{Fit, GpuModel};
use gpumem::model::{Demand, Prediction};

use crate::cases::Case;

/// Two variants differ if one takes this much longer.
const DISTINCT_RATIO: f64 = 1.2;

pub struct Trial {
    pub case: Case,
    pub model: GpuModel,
    /// Each with its weight.
    pub demands: Vec<(Demand, f64)>,
    pub amount: f64,
}

impl Trial {
    pub fn predictions(&self, fit: Fit) -> Vec<(Prediction, f64)> {
        let mut model = self.model.clone();
        model.fit = fit;
        self.demands.iter().map(|(demand, weight)| (demand.predict(&model), *weight)).collect()
    }

    /// In the case's own quantity.
    pub fn predicted(&self, fit: Fit) -> f64 {
        let predictions = self.predictions(fit);
        let sum =
            |figure: fn(&Prediction) -> f64| predictions.iter().map(|(one, weight)| figure(one) * weight).sum::<f64>();
        match (self.case.quantity, self.case.text("direction")) {
            ("seconds", _) => sum(|one| one.seconds),
            ("l1_hit", _) => sum(|one| one.figures.l1_hit.unwrap_or(0.0)),
            ("l2_hit", _) => sum(|one| one.figures.l2_hit.unwrap_or(0.0)),
            ("dram_bytes", "read") => sum(|one| one.figures.dram_read_bytes as f64),
            ("dram_bytes", _) => sum(|one| one.figures.dram_write_bytes as f64),
            _ => self.amount / sum(|one| one.seconds) / 1e9,
        }
    }

    /// The predicted time or bytes over the measured.
    pub fn ratio(&self, fit: Fit) -> f64 {
        let ratio = self.predicted(fit) / self.case.measured;
        if self.case.quantity.ends_with("/s") { ratio.recip() } else { ratio }
    }
}

/// Errors of time, with every family weighted equally.
pub struct Score {
    pub mean: f64,
    pub median: f64,
    pub within_half: f64,
}

impl Score {
    /// `ratios` are of predicted to measured time, each with its family.
    pub fn of(ratios: impl IntoIterator<Item = (&'static str, f64)>) -> Self {
        let mut families: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
        ratios.into_iter().for_each(|(family, ratio)| families.entry(family).or_default().push(ratio));
        let mut weighted = Vec::new();
        for ratios in families.values() {
            weighted.extend(ratios.iter().map(|ratio| (*ratio, 1.0 / (ratios.len() * families.len()) as f64)));
        }
        let error = |ratio: f64| (ratio - 1.0).abs();
        weighted.sort_by(|a, b| error(a.0).total_cmp(&error(b.0)));
        let mut weight_so_far = 0.0;
        let middle = weighted.iter().find(|(_, weight)| {
            weight_so_far += weight;
            weight_so_far >= 0.5
        });
        Self {
            mean: weighted.iter().map(|(ratio, weight)| error(*ratio) * weight).sum(),
            median: middle.map_or(f64::NAN, |(ratio, _)| error(*ratio)),
            within_half: weighted.iter().filter(|(ratio, _)| ratio.max(ratio.recip()) <= 1.5).map(|row| row.1).sum(),
        }
    }

    pub fn with(trials: &[&Trial], fit: Fit) -> Self {
        Self::of(trials.iter().map(|trial| (trial.case.family, trial.ratio(fit))))
    }
}

/// Of the pairs of distinct variants on one GPU in one family: how many the model puts in order, and how many there are.
pub fn pairs_in_order(trials: &[&Trial], fit: Fit) -> (usize, usize) {
    let rows = Vec::from_iter(trials.iter().map(|trial| (&trial.case, trial.predicted(fit))));
    let mut outcomes = Vec::new();
    for (high, predicted_high) in &rows {
        let is_lower = |(low, _): &&(&Case, f64)| {
            (low.family, low.gpu, low.quantity) == (high.family, high.gpu, high.quantity)
                && high.measured > DISTINCT_RATIO * low.measured
        };
        outcomes.extend(rows.iter().filter(is_lower).map(|(_, predicted_low)| predicted_high > predicted_low));
    }
    (outcomes.iter().filter(|is_right| **is_right).count(), outcomes.len())
}

/// A parameter, with the least and the most that it can mean.
type Parameter = (fn(&mut Fit) -> &mut f64, f64, f64);

const PARAMETERS: [Parameter; 6] = [
    (|fit| &mut fit.latency_exponent, 1.0, 16.0),
    (|fit| &mut fit.throughput_exponent, 1.0, 16.0),
    (|fit| &mut fit.warp_start_ns, 0.1, 20.0),
    (|fit| &mut fit.cycles_per_instruction, 1.0, 8.0),
    (|fit| &mut fit.write_overhead, 0.05, 1.0),
    (|fit| &mut fit.wide_float_efficiency, 0.4, 1.0),
];

/// Coordinate descent on the mean error, from the middle of each range so that no earlier fit shows in it.
pub fn fitted(trials: &[&Trial], mut fit: Fit) -> Fit {
    const STEPS: [f64; 6] = [1.5, 1.25, 1.25, 1.1, 1.05, 1.02];
    for (parameter, least, most) in PARAMETERS {
        *parameter(&mut fit) = (least * most).sqrt();
    }
    fit.mean_error = Score::with(trials, fit).mean;
    for step in STEPS {
        for (parameter, least, most) in PARAMETERS {
            for factor in [step, step.recip()] {
                loop {
                    let mut tried = fit;
                    *parameter(&mut tried) = (*parameter(&mut fit) * factor).clamp(least, most);
                    tried.mean_error = Score::with(trials, tried).mean;
                    if tried.mean_error >= fit.mean_error {
                        break;
                    }
                    fit = tried;
                }
            }
        }
    }
    fit
}
