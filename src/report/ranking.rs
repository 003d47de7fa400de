//! The result of `gpumem tune`.

use std::collections::BTreeMap;

use serde_json::json;

use super::csv::Tidy;
use super::document::{Describe, Part, table};
use super::predictions::{error_note, unit_name};
use crate::hardware::Seconds;
use crate::job::{Ranking, Setting, Variant};

fn label(set: &BTreeMap<String, Setting>) -> String {
    Vec::from_iter(set.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
}

/// `timed` has each variant's time, and what limits it if that is known.
fn ranked(mut timed: Vec<(&Variant, f64, &str)>) -> Part {
    timed.sort_by(|a, b| a.1.total_cmp(&b.1));
    let columns = if timed.iter().any(|(.., limit)| !limit.is_empty()) { 4 } else { 3 };
    let rows = timed.iter().map(|(variant, seconds, limit)| {
        let row = [
            label(&variant.set),
            Seconds(*seconds).to_string(),
            format!("{:.2}×", seconds / timed[0].1),
            limit.to_string(),
        ];
        row[..columns].to_vec()
    });
    table(&["Variant", "Time", "Of the best", "Limit"][..columns], 1, rows)
}

impl Describe for Ranking {
    fn parts(&self) -> Vec<Part> {
        let mut parts = vec![Part::Title(format!(
            "{} of {} variants ranked",
            self.variants.len(),
            self.variants.len() + self.dropped.len()
        ))];
        parts.extend(self.mean_error.map(|error| Part::Note(error_note(error))));
        if self.gpus.is_empty() && !self.variants.is_empty() {
            parts.push(Part::Heading(format!("Measured on {}", self.adapter)));
            parts.push(ranked(self.variants.iter().map(|variant| (variant, variant.seconds, "")).collect()));
        }
        for gpu in &self.gpus {
            let times =
                self.variants.iter().flat_map(|variant| variant.predictions.iter().map(move |time| (variant, time)));
            let own = times.filter(|(_, time)| time.gpu == *gpu);
            parts.push(Part::Heading(format!("Predicted on {gpu}")));
            parts
                .push(ranked(own.map(|(variant, time)| (variant, time.seconds, unit_name(time.bottleneck))).collect()));
        }
        if !self.dropped.is_empty() {
            let first_line = |reason: &str| reason.lines().next().unwrap_or_default().to_owned();
            let reasons =
                self.dropped.iter().map(|dropped| format!("{}: {}", label(&dropped.set), first_line(&dropped.reason)));
            parts.extend([Part::Heading("Dropped".into()), Part::Bullets(reasons.collect())]);
        }
        if !self.caveats.is_empty() {
            parts.extend([Part::Heading("Caveats".into()), Part::Bullets(self.caveats.clone())]);
        }
        parts
    }

    fn tidy(&self) -> Tidy {
        let mut rows = Vec::new();
        for Variant { set, seconds, predictions } in &self.variants {
            rows.extend(
                predictions.is_empty().then(|| json!([label(set), self.adapter.name, seconds, "measured", null])),
            );
            rows.extend(
                predictions
                    .iter()
                    .map(|time| json!([label(set), time.gpu, time.seconds, "predicted", time.bottleneck])),
            );
        }
        Tidy { header: &["variant", "gpu", "seconds", "method", "bottleneck"], rows }
    }
}
