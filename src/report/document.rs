//! What a report says, apart from the medium that shows it.

use super::csv::Tidy;
use crate::gpu::{AdapterInfo, Tuning};
use crate::probe::levels::Cache;
use crate::profile::{Finding, Severity, SourceLine};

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
    /// The answer to the reader's question.
    Verdict(Tone, String),
    Bullets(Vec<String>),
    /// What to do, in order.
    Steps(Vec<Step>),
    /// On a page, closed until it is asked for.
    Fold {
        summary: String,
        parts: Vec<Part>,
    },
    /// The way of loads through the hierarchy.
    Flow(Vec<Stage>),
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
    Listing {
        lines: Vec<ListedLine>,
        /// Whether a page holds the stretches without remarks, to unfold. A program's would be too many.
        folded_lines_are_kept: bool,
    },
    /// A finding, and the lines that it points to.
    Diagnostic {
        /// Its place in the profile, by which steps and lines link to it.
        index: usize,
        finding: Box<Finding>,
        excerpts: String,
    },
}

/// Which colour something takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Tone {
    Plain,
    Good,
    Fair,
    Bad,
}

impl Tone {
    pub(super) fn of(severity: Severity) -> Self {
        match severity {
            Severity::Error => Self::Bad,
            Severity::Advice => Self::Fair,
            Severity::Note => Self::Plain,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub(super) finding: usize,
    pub(super) tone: Tone,
    pub(super) text: String,
}

/// One level of the hierarchy.
#[derive(Clone, Debug)]
pub(super) struct Stage {
    pub(super) name: &'static str,
    /// What loads ask of it.
    pub(super) read_bytes: u64,
    /// The share of that which it holds, if it is a cache.
    pub(super) hit_share: Option<f64>,
    /// The time that it would take alone, over the kernel's.
    pub(super) busy_share: f64,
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
    pub(super) remarks: Vec<(Tone, String)>,
    /// Those that point here, by their places in the profile.
    pub(super) findings: Vec<usize>,
    /// Its bytes moved over those of the busiest line.
    pub(super) heat: f64,
}

#[derive(Clone, Debug)]
pub(super) struct Table {
    pub(super) header: Vec<String>,
    /// How many columns are flush left; the rest hold figures.
    pub(super) left: usize,
    pub(super) rows: Vec<Vec<String>>,
    /// By row.
    pub(super) tones: Vec<Tone>,
}

pub(super) fn table<R: Into<Vec<String>>>(header: &[&str], left: usize, rows: impl IntoIterator<Item = R>) -> Part {
    toned_table(header, left, rows.into_iter().map(|row| (Tone::Plain, row)))
}

pub(super) fn toned_table<R: Into<Vec<String>>>(
    header: &[&str],
    left: usize,
    rows: impl Iterator<Item = (Tone, R)>,
) -> Part {
    let header = header.iter().map(ToString::to_string).collect();
    let (tones, rows) = rows.map(|(tone, row)| (tone, row.into())).unzip();
    Part::Table(Table { header, left, rows, tones })
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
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
