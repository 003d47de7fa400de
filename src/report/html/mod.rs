//! A report as one HTML file. It has no script and loads nothing, and maud escapes all text.

mod chart;
mod listing;
mod pictures;

use maud::{DOCTYPE, Html, html};

use super::document::{Chart, Line, Part, Step, Table, Tone, word};
use super::printable;
use crate::profile::{Finding, Severity};

pub(super) fn render(parts: &[Part], footer: &str) -> String {
    let title = parts.iter().find_map(|part| if let Part::Title(title) = part { Some(title.as_str()) } else { None });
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
                (show_all(parts))
                footer { (footer) }
            }
        }
    };
    printable(&page.into_string().replace('\t', "    "))
}

fn show_all(parts: &[Part]) -> Html {
    let is_chart = |part: &Part| matches!(part, Part::Chart(_) | Part::LatencyPlot { .. });
    html! {
        @for run in parts.chunk_by(|a, b| is_chart(a) && is_chart(b)) {
            @if is_chart(&run[0]) { .charts { @for part in run { (show(part)) } } } @else { (show(&run[0])) }
        }
    }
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
        Part::Verdict(tone, text) => html! { p class={ "verdict " (word(tone)) } { (text) } },
        Part::Steps(steps) => html! {
            ol.steps { @for Step { finding, tone, text } in steps {
                li class=(word(tone)) { (with_code(text)) " " a href={ "#finding" (finding) } { "Details" } }
            } }
        },
        Part::Fold { summary, parts } => html! { details.fold { summary { (summary) } (show_all(parts)) } },
        Part::Flow(stages) => pictures::flow(stages),
        Part::Listing { lines, folded_lines_are_kept } => listing::draw(lines, *folded_lines_are_kept),
        Part::Diagnostic { index, finding, excerpts } => diagnostic(*index, finding, excerpts),
    }
}

fn tabulate(Table { header, left, rows, tones }: &Table) -> Html {
    html! {
        @if !rows.is_empty() {
            .scroll { table {
                thead { tr { @for (column, name) in header.iter().enumerate() { th.figure[column >= *left] { (name) } } } }
                tbody { @for (row, tone) in rows.iter().zip(tones) { tr class=[(*tone != Tone::Plain).then(|| word(tone))] { @for (column, cell) in row.iter().enumerate() { td.figure[column >= *left] { (cell) } } } } }
            } }
        }
    }
}

/// Messages put names between backticks.
fn with_code(text: &str) -> Html {
    html! { @for (index, piece) in text.split('`').enumerate() { @if index % 2 == 1 { code { (piece) } } @else { (piece) } } }
}

fn diagnostic(index: usize, finding: &Finding, excerpts: &str) -> Html {
    let level = if finding.severity == Severity::Note { "note-level".into() } else { word(finding.severity) };
    html! {
        section class={ "finding " (level) } id={ "finding" (index) } {
            p {
                b { (word(finding.severity)) ": " (word(finding.rule)) }
                @if let Some(kernel) = &finding.kernel { " in " code { (kernel) } }
                @if !excerpts.is_empty() { " " a href={ "#line" (index) } { "line " (finding.position.line) } }
            }
            p { (with_code(&finding.message)) }
            @if !excerpts.is_empty() { pre { (excerpts) } }
            @if let Some(request) = &finding.request { (pictures::request(request, finding.rule)) }
            @if let Some(fix) = &finding.fix { p { b { "Fix: " } (with_code(fix)) } }
        }
    }
}
