//! The result of `gpumem levels`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::LatencyCurve;
use super::csv::Tidy;
use super::document::{Describe, Part, table};
use crate::hardware::{Bytes, significant};
use crate::probe::levels::{Cache, Levels};

/// A latency curve and the caches in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CurveLevels {
    /// What was found.
    #[serde(flatten)]
    pub levels: Levels,
    /// What was read.
    pub curve: LatencyCurve,
}

const HIGH_CONFIDENCE: f64 = 0.7;
/// Below this, the ladder marks a cache's size with `~`.
pub(super) const MEDIUM_CONFIDENCE: f64 = 0.4;

fn confidence_word(confidence: f64) -> &'static str {
    match confidence {
        HIGH_CONFIDENCE.. => "high",
        MEDIUM_CONFIDENCE.. => "medium",
        _ => "low",
    }
}

impl Describe for CurveLevels {
    fn parts(&self) -> Vec<Part> {
        let Self { levels, curve } = self;
        let latency = |value: f64| format!("{} {}", significant(value), curve.unit).trim_end().to_owned();
        let caches = levels.caches.iter().map(|cache| {
            let far = cache.far_latency.map_or_else(String::new, |far| format!(", far half {}", latency(far)));
            let range = format!("{} to {}", Bytes(cache.bytes_low), Bytes(cache.bytes_high));
            let confidence = format!("{} ({:.2})", confidence_word(cache.confidence), cache.confidence);
            [cache.name.clone(), Bytes(cache.bytes).to_string(), range, latency(cache.latency) + &far, confidence]
        });
        let beyond = levels.beyond.iter().filter_map(|beyond| {
            let name = if beyond.is_memory { "Memory" } else { "unknown" };
            Some([name.into(), String::new(), String::new(), latency(beyond.latency?), String::new()])
        });
        let mut parts = vec![table(&["Level", "Size", "Range", "Latency", "Confidence"], 1, caches.chain(beyond))];
        let reason = levels.beyond.as_ref().and_then(|beyond| beyond.reason.as_ref());
        parts.extend(reason.map(|reason| Part::Paragraph(format!("What lies further is unknown: {reason}."))));
        parts.push(Part::LatencyPlot {
            points: curve.points.clone(),
            caches: levels.caches.clone(),
            unit: curve.unit.clone(),
        });
        parts
    }

    fn tidy(&self) -> Tidy {
        let row =
            |c: &Cache| json!([c.name, c.bytes, c.bytes_low, c.bytes_high, c.latency, c.far_latency, c.confidence]);
        Tidy {
            header: &["name", "bytes", "bytes_low", "bytes_high", "latency", "far_latency", "confidence"],
            rows: self.levels.caches.iter().map(row).collect(),
        }
    }
}
