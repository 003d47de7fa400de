//! What one probe has found. Each round finds all of it anew, from the samples of all rounds so far.

use crate::probe::levels::Levels;
use crate::probe::{Conclusion, Curve, Map, Measurement, Skipped};

#[derive(Clone, Debug, Default)]
pub(crate) struct Findings {
    pub(crate) levels: Option<Levels>,
    pub(crate) measurements: Vec<Measurement>,
    pub(crate) curves: Vec<Curve>,
    pub(crate) conclusions: Vec<Conclusion>,
    pub(crate) skipped: Vec<Skipped>,
}

impl Findings {
    pub(crate) fn add_to(&self, map: &mut Map) {
        if let Some(levels) = &self.levels {
            map.levels = levels.clone();
        }
        map.measurements.extend_from_slice(&self.measurements);
        map.curves.extend_from_slice(&self.curves);
        map.conclusions.extend_from_slice(&self.conclusions);
        map.skipped.extend_from_slice(&self.skipped);
    }

    /// Whether some figure has no sample from a quiet spell.
    pub(crate) fn is_disturbed(&self) -> bool {
        self.measurements.iter().any(|measurement| measurement.estimate.disturbed)
    }
}
