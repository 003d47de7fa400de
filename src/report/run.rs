//! The result of `gpumem run`.

use serde_json::json;

use super::csv::Tidy;
use super::document::{Describe, Part, foreign_tuning, table};
use super::program;
use super::timeline::summary_table;
use crate::gpu::{Activity, Clock, Tuning};
use crate::hardware::{Bytes, Seconds};
use crate::job::{ManagedUse, Run};
use crate::probe::Estimate;

impl Describe for Run {
    fn parts(&self) -> Vec<Part> {
        if let Some(captured) = &self.program {
            let heading = Part::Heading(format!("Replayed on {}", self.adapter));
            return [program::about(captured, self.kernels.len()), vec![heading], program::replay_table(&self.kernels)]
                .concat();
        }
        let Estimate { value, low, high, samples, clock, .. } = self.kernel;
        let clock = if clock == Clock::Gpu { "GPU timestamps" } else { "the wall clock" };
        let spread =
            (samples > 1).then(|| format!(", the median of {samples} runs ({} to {})", Seconds(low), Seconds(high)));
        let managed = self.managed.iter().map(|ManagedUse { name, migrations: m }| {
            [
                name.clone(),
                Bytes(m.bytes_to_device).to_string(),
                Bytes(m.bytes_to_host).to_string(),
                m.faults.to_string(),
                m.evictions.to_string(),
            ]
        });
        let mut parts = vec![Part::Title(self.adapter.to_string())];
        parts.extend(foreign_tuning(Tuning::recorded(self.tuning, &self.adapter), &self.adapter));
        parts.extend([
            summary_table(&self.timeline),
            table(&["Managed", "To device", "To host", "Faults", "Evictions"], 1, managed),
            Part::Paragraph(format!("Kernel time: {}{}, by {clock}", Seconds(value), spread.unwrap_or_default())),
        ]);
        parts
    }

    fn page(&self) -> Vec<Part> {
        [self.parts(), vec![Part::Timeline(self.timeline.clone())]].concat()
    }

    fn tidy(&self) -> Tidy {
        let row = |a: &Activity| json!([a.kind, a.name, a.start_seconds, a.seconds, a.bytes, a.clock]);
        Tidy {
            header: &["kind", "name", "start_seconds", "seconds", "bytes", "clock"],
            rows: self.timeline.activities.iter().map(row).collect(),
        }
    }
}
