//! What a report says, apart from the medium that shows it.

use super::csv::Tidy;
use crate::gpu::{AdapterInfo, Tuning};
use crate::probe::levels::Cache;
use crate::profile::{Finding, SourceLine};

/// What one kind of result says.
pub(super) trait Describe {
    /// On one screen.
    fn parts(&self) -> Vec<Part>;

    /// With room for pictures.
    fn page(&self) -> Vec<Part> {
        self.parts()
    }

    fn tidy(&self) -> Tidy;
}

/// One part of a report. All its text is plain, and each medium escapes it.
#[derive(Clone, Debug)]
pub(super) enum Part {
    Title(String),
    Heading(String),
    Paragraph(String),
    /// An aside, in fainter type.
    Note(String),
    Bullets(Vec<String>),
    Table(Table),
    /// Bytes and latency, with each cache's end marked.
    LatencyPlot {
        points: Vec<(f64, f64)>,
        caches: Vec<Cache>,
        unit: String,
    },
    /// Shown only where there are pictures, as are the next two.
    Chart(Chart),
    Diagram(Vec<super::ladder::Rung>),
    Timeline(crate::gpu::Timeline),
    /// Source code, with remarks on some of its lines.
    Listing(Vec<ListedLine>),
    /// A finding, and the lines that it points to.
    Diagnostic {
        finding: Box<Finding>,
        excerpts: String,
    },
}

#[derive(Clone, Debug, Default)]
pub(super) struct Chart {
    pub(super) title: String,
    /// How to read it.
    pub(super) caption: String,
    pub(super) x_unit: String,
    pub(super) y_unit: String,
    pub(super) lines: Vec<Line>,
    /// Places along x, each with a label.
    pub(super) marks: Vec<(f64, String)>,
}

#[derive(Clone, Debug)]
pub(super) struct Line {
    pub(super) name: String,
    /// x, then the figure and the ends of its interval.
    pub(super) points: Vec<[f64; 4]>,
}

#[derive(Clone, Debug)]
pub(super) struct ListedLine {
    pub(super) line: SourceLine,
    pub(super) remarks: Vec<String>,
    /// Its bytes moved over those of the busiest line.
    pub(super) heat: f64,
}

#[derive(Clone, Debug)]
pub(super) struct Table {
    pub(super) header: Vec<String>,
    /// How many columns are flush left; the rest hold figures.
    pub(super) left: usize,
    pub(super) rows: Vec<Vec<String>>,
}

pub(super) fn table<R: Into<Vec<String>>>(header: &[&str], left: usize, rows: impl IntoIterator<Item = R>) -> Part {
    let header = header.iter().map(ToString::to_string).collect();
    Part::Table(Table { header, left, rows: rows.into_iter().map(Into::into).collect() })
}

/// A warning, where a result was taken under another kind of adapter's tuning.
pub(super) fn foreign_tuning(tuning: Tuning, adapter: &AdapterInfo) -> Option<Part> {
    let warning = format!("Tuned as {}, which this adapter is not: the figures only test that code.", word(tuning));
    (!tuning.suits(adapter)).then_some(Part::Heading(warning))
}

/// A ratio, such as `3.5×`.
pub(super) fn times(ratio: f64) -> String {
    if ratio < 9.95 { format!("{ratio:.1}×") } else { format!("{ratio:.0}×") }
}

/// The name that a value has in JSON.
pub(super) fn word(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

/// A value in its unit, as people read it.
pub(super) fn figure(value: f64, unit: &str) -> String {
    use crate::hardware::{Bytes, Seconds, significant};
    match unit {
        "bytes" => Bytes(value as u64).to_string(),
        "ns" => Seconds(value * 1e-9).to_string(),
        "s" => Seconds(value).to_string(),
        "x" => times(value),
        "yes or no" => if value > 0.0 { "yes" } else { "no" }.into(),
        _ if value.fract() == 0.0 => format!("{value} {unit}").trim_end().into(),
        _ => format!("{} {unit}", significant(value)).trim_end().into(),
    }
}
