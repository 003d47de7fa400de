//! A report for an 80-column terminal.

use anstyle::{AnsiColor, Style};
use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, presets};

use super::document::{ListedLine, Part, Stage, Step, Table, Tone, percent, word};
use super::plot::latency_plot;
use super::terminal::{WIDTH, bold, dim, printable, styled};
use crate::hardware::Bytes;
use crate::profile::{Finding, Severity};

/// Spaces between the columns of a table.
const GAP: u16 = 2;

pub(super) fn render(parts: &[Part]) -> String {
    let mut text = String::new();
    for (index, part) in parts.iter().enumerate() {
        let follows_heading = index == 0 || matches!(parts[index - 1], Part::Heading(_));
        let shown = match part {
            Part::Title(title) | Part::Heading(title) => bold(&wrapped("", title)),
            Part::Paragraph(words) => wrapped("", words),
            Part::Note(note) => dim(&wrapped("", note)),
            Part::Bullets(items) => items.iter().map(|item| wrapped("- ", item)).collect::<Vec<_>>().join("\n"),
            Part::Chart(_) | Part::Diagram(_) | Part::Timeline(_) => String::new(),
            Part::Verdict(tone, words) => styled(style_of(*tone).bold(), &wrapped("", words)),
            Part::Steps(steps) => numbered(steps),
            Part::Fold { summary, parts } => format!("{}\n{}", bold(&wrapped("", summary)), render(parts)),
            Part::Flow(stages) => wrapped("", &flow(stages)),
            Part::Listing { lines, .. } => listing(lines),
            Part::Diagnostic { finding, excerpts, .. } => diagnostic(finding, excerpts),
            Part::Table(table) => aligned(table),
            Part::LatencyPlot { points, caches, unit } => latency_plot(points, caches, &printable(unit)),
        };
        if !shown.is_empty() {
            let gap = if follows_heading || matches!(part, Part::Note(_)) { "" } else { "\n" };
            text += &format!("{gap}{}\n", shown.trim_end_matches('\n'));
        }
    }
    text
}

fn style_of(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Good => AnsiColor::Green.on_default(),
        Tone::Fair => AnsiColor::Yellow.on_default(),
        Tone::Bad => AnsiColor::Red.on_default(),
    }
}

fn numbered(steps: &[Step]) -> String {
    Vec::from_iter(steps.iter().zip(1..).map(|(step, number)| wrapped(&format!("{number}. "), &step.text))).join("\n")
}

pub(super) fn flow(stages: &[Stage]) -> String {
    let show = |stage: &Stage| {
        let hits = stage.hit_share.map(|share| format!(" ({} hits)", percent(share))).unwrap_or_default();
        format!("{} of {}{hits}", Bytes(stage.read_bytes), stage.name)
    };
    Vec::from_iter(stages.iter().map(show)).join(" → ")
}

/// Only the lines that have remarks, each file under its name.
fn listing(lines: &[ListedLine]) -> String {
    let remarked: Vec<&ListedLine> = lines.iter().filter(|listed| !listed.remarks.is_empty()).collect();
    let show = |listed: &&ListedLine| {
        let code: String = printable(&listed.line.text.trim().replace('\t', " ")).chars().take(WIDTH - 8).collect();
        let show_remark = |(tone, remark): &(Tone, String)| {
            let style = if *tone == Tone::Plain { Style::new().dimmed() } else { style_of(*tone) };
            styled(style, &wrapped("        ", remark)) + "\n"
        };
        let remarks: String = listed.remarks.iter().map(show_remark).collect();
        format!("{:>5} | {code}\n{remarks}", listed.line.line)
    };
    let file = |lines: &[&ListedLine]| {
        format!("{}\n{}", printable(&lines[0].line.file), lines.iter().map(show).collect::<String>())
    };
    remarked.chunk_by(|a, b| a.line.file == b.line.file).map(file).collect()
}

fn diagnostic(finding: &Finding, excerpts: &str) -> String {
    let colour = match finding.severity {
        Severity::Error => AnsiColor::Red,
        Severity::Advice => AnsiColor::Yellow,
        Severity::Note => AnsiColor::Cyan,
    };
    let label = format!("{}[{}]", word(finding.severity), word(finding.rule));
    let message = textwrap::fill(
        &printable(&format!("{label}: {}", finding.message)),
        textwrap::Options::new(WIDTH).subsequent_indent("  "),
    );
    let fix = finding.fix.as_ref().map(|fix| wrapped("      = fix: ", fix));
    let parts = [
        Some(message.replacen(&label, &styled(colour.on_default().bold(), &label), 1)),
        Some(printable(excerpts)),
        fix,
    ];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

/// With `lead` before its first line and as many spaces before the others.
fn wrapped(lead: &str, text: &str) -> String {
    let indent = " ".repeat(lead.chars().count());
    textwrap::fill(&printable(text), textwrap::Options::new(WIDTH).initial_indent(lead).subsequent_indent(&indent))
}

/// Columns under a bold header. Where they do not fit, the columns of text wrap.
fn aligned(table: &Table) -> String {
    if table.rows.is_empty() {
        return String::new();
    }
    let cells = |row: &[String]| Vec::from_iter(row.iter().map(|cell| printable(cell)));
    let mut drawn = comfy_table::Table::new();
    drawn.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    drawn.set_width(WIDTH as u16 + GAP).set_header(cells(&table.header));
    drawn.add_rows(table.rows.iter().map(|row| cells(row)));
    for (index, column) in drawn.column_iter_mut().enumerate() {
        column.set_padding((0, GAP));
        if index >= table.left {
            column.set_cell_alignment(CellAlignment::Right);
            column.set_constraint(ColumnConstraint::ContentWidth);
        }
    }
    let text = drawn.trim_fmt();
    let (header, rows) = text.split_once('\n').unwrap_or_default();
    // Where a row wraps, lines and rows no longer pair up.
    let are_paired = rows.lines().count() == table.tones.len();
    let tone = |index: usize| if are_paired { table.tones[index] } else { Tone::Plain };
    let rows = Vec::from_iter(rows.lines().enumerate().map(|(index, row)| styled(style_of(tone(index)), row)));
    format!("{}\n{}", bold(header), rows.join("\n"))
}
