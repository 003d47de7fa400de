//! A report as one HTML file. It has no script and loads nothing, and maud escapes all text.

mod chart;
mod pictures;

use maud::{DOCTYPE, Html, html};

use super::document::{Chart, Line, ListedLine, Part, Table, word};
use super::printable;
use crate::profile::{Finding, Severity};

pub(super) fn render(parts: &[Part], footer: &str) -> String {
    let title = parts.iter().find_map(|part| if let Part::Title(title) = part { Some(title.as_str()) } else { None });
    let is_chart = |part: &Part| matches!(part, Part::Chart(_) | Part::LatencyPlot { .. });
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
                link rel="icon" href="data:,";
                title { "gpumem" @if let Some(title) = title { ": " (title) } }
                style { (Html::from_already_escaped_const(include_str!("style.css"))) }
            }
            body {
                @for run in parts.chunk_by(|a, b| is_chart(a) && is_chart(b)) {
                    @if is_chart(&run[0]) { .charts { @for part in run { (show(part)) } } } @else { (show(&run[0])) }
                }
                footer { (footer) }
            }
        }
    };
    printable(&page.into_string().replace('\t', "    "))
}

fn show(part: &Part) -> Html {
    match part {
        Part::Title(title) => html! { h1 { (title) } },
        Part::Heading(title) => html! { h2 { (title) } },
        Part::Paragraph(text) => html! { p { (text) } },
        Part::Note(text) => html! { p.note { (text) } },
        Part::Bullets(items) => html! { ul { @for item in items { li { (item) } } } },
        Part::Table(table) => tabulate(table),
        Part::Chart(chart) => chart::draw(chart),
        Part::LatencyPlot { points, caches, unit } => chart::draw(&Chart {
            title: "Latency against working set".into(),
            caption: "A plateau is one level's latency. The curve steps up where the data no longer fits that level."
                .into(),
            x_unit: "bytes".into(),
            y_unit: unit.clone(),
            lines: vec![Line { name: String::new(), points: points.iter().map(|&(x, y)| [x, y, y, y]).collect() }],
            marks: caches.iter().map(|cache| (cache.bytes as f64, cache.name.clone())).collect(),
        }),
        Part::Diagram(rungs) => pictures::diagram(rungs),
        Part::Timeline(timeline) => pictures::timeline(timeline),
        Part::Listing(lines) => listing(lines),
        Part::Diagnostic { finding, excerpts } => diagnostic(finding, excerpts),
    }
}

fn tabulate(Table { header, left, rows }: &Table) -> Html {
    html! {
        @if !rows.is_empty() {
            .scroll { table {
                thead { tr { @for (column, name) in header.iter().enumerate() { th.figure[column >= *left] { (name) } } } }
                tbody { @for row in rows { tr { @for (column, cell) in row.iter().enumerate() { td.figure[column >= *left] { (cell) } } } } }
            } }
        }
    }
}

fn listing(lines: &[ListedLine]) -> Html {
    html! {
        @for file in lines.chunk_by(|a, b| a.line.file == b.line.file) {
            .scroll { table.listing {
                tr { th colspan="3" { (file[0].line.file) } }
                @for ListedLine { line, remarks, heat } in file {
                    @let indent = &line.text[..line.text.len() - line.text.trim_start().len()];
                    tr.hot[!remarks.is_empty()] {
                        td { (line.line) }
                        td { @if !remarks.is_empty() { .heat style={ "width:" (format!("{:.0}", heat * 100.0)) "%" } title="Bytes moved, against the busiest line" {} } }
                        td { (line.text) @for remark in remarks { "\n" (indent) span.remark { "↳ " (remark) } } }
                    }
                }
            } }
        }
    }
}

/// Messages put names between backticks.
fn with_code(text: &str) -> Html {
    html! { @for (index, piece) in text.split('`').enumerate() { @if index % 2 == 1 { code { (piece) } } @else { (piece) } } }
}

fn diagnostic(finding: &Finding, excerpts: &str) -> Html {
    let level = if finding.severity == Severity::Note { "note-level".into() } else { word(finding.severity) };
    html! {
        section class={ "finding " (level) } {
            p { b { (word(finding.severity)) ": " (word(finding.rule)) } }
            p { (with_code(&finding.message)) }
            @if !excerpts.is_empty() { pre { (excerpts) } }
            @if let Some(request) = &finding.request { (pictures::request(request, finding.rule)) }
            @if let Some(fix) = &finding.fix { p { b { "Fix: " } (with_code(fix)) } }
        }
    }
}
