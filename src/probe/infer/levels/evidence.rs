//! How far a map's samples bear out the steps in its curve.

use super::{Cache, Levels};
use crate::probe::harness::stats::median;
use crate::probe::{Estimate, Point};

/// A step with less confidence is shown as unknown.
const LEAST_CONFIDENCE: f64 = 0.2;
/// A minimum of this many samples is as good as one of more.
const ENOUGH_SAMPLES: f64 = 6.0;
/// Samples that agree this closely are good however few they are.
const STEADY: f64 = 1.02;
/// What is left of the confidence in points that other work disturbed throughout.
const TRUST_IF_DISTURBED: f64 = 0.4;

impl Levels {
    /// The caches and the uncertain steps, innermost first.
    pub fn steps(&self) -> Vec<Cache> {
        let mut steps: Vec<Cache> = self.caches.iter().chain(&self.uncertain).cloned().collect();
        steps.sort_by_key(|step| step.bytes);
        steps
    }

    /// The innermost cache, unless that is uncertain or noise hid it.
    pub(crate) fn first_cache(&self) -> Option<&Cache> {
        self.caches
            .first()
            .filter(|first| first.name != "L2" && self.uncertain.iter().all(|step| step.bytes > first.bytes))
    }

    /// The outermost cache, unless that is uncertain.
    pub(crate) fn last_cache(&self) -> Option<&Cache> {
        self.caches.last().filter(|last| self.uncertain.iter().all(|step| step.bytes < last.bytes))
    }

    /// The latency of a load that misses `cache`.
    pub(crate) fn latency_behind(&self, cache: &Cache) -> Option<f64> {
        let next = self.steps().into_iter().find(|step| step.bytes > cache.bytes);
        next.map(|next| next.latency).or(self.beyond.as_ref()?.latency)
    }

    /// Lowers each cache's confidence as far as the points around its end are poorly sampled, and sets aside those
    /// that are left with too little.
    pub(crate) fn weigh_evidence(&mut self, points: &[Point]) {
        for cache in &mut self.caches {
            let around = points.iter().filter(|point| (cache.bytes_low / 2..=cache.bytes_high).contains(&point.x));
            let trust = median(around.map(|point| trust(point.estimate)));
            cache.confidence = (cache.confidence * trust * 100.0).round() / 100.0;
        }
        let (sure, uncertain) = self.caches.drain(..).partition(|cache| cache.confidence >= LEAST_CONFIDENCE);
        self.caches = sure;
        self.uncertain = uncertain;
    }
}

/// From 0 to 1.
fn trust(latency: Estimate) -> f64 {
    let is_steady = latency.is_exact() || (latency.samples > 1 && latency.high <= STEADY * latency.value);
    let sampling = if is_steady { 1.0 } else { (latency.samples as f64 / ENOUGH_SAMPLES).min(1.0) };
    if latency.disturbed { sampling * TRUST_IF_DISTURBED } else { sampling }
}
