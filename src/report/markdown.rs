//! A report as GitHub's Markdown, for the summary of a CI job.

use super::document::{Part, Table, word};
use super::printable;

/// `text` on one line, with no markup of its own.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '#' | '&' | '~' | '$' | '!' => format!("\\{c}"),
        '\n' => " ".into(),
        other => other.into(),
    };
    printable(text.trim()).chars().map(escape).collect()
}

/// Indented, since a fence could be closed from inside.
fn code(text: &str) -> String {
    printable(&text.replace('\t', " ")).lines().map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n")
}

fn tabulate(Table { header, left, rows, .. }: &Table) -> String {
    let line =
        |cells: &Vec<String>| format!("| {} |", cells.iter().map(|cell| escaped(cell)).collect::<Vec<_>>().join(" | "));
    let rule: String = (0..header.len()).map(|column| if column < *left { "---|" } else { "--:|" }).collect();
    [line(header), format!("|{rule}")].into_iter().chain(rows.iter().map(line)).collect::<Vec<_>>().join("\n")
}

pub(super) fn render(parts: &[Part]) -> String {
    let show = |part: &Part| match part {
        Part::Title(title) => format!("## {}", escaped(title)),
        Part::Heading(title) => format!("### {}", escaped(title)),
        Part::Paragraph(text) | Part::Note(text) => escaped(text),
        Part::Bullets(items) => items.iter().map(|item| format!("- {}", escaped(item))).collect::<Vec<_>>().join("\n"),
        Part::Verdict(_, text) => format!("**{}**", escaped(text)),
        Part::Steps(steps) => Vec::from_iter(steps.iter().map(|step| format!("1. {}", escaped(&step.text)))).join("\n"),
        Part::Fold { summary, parts } => format!("### {}\n\n{}", escaped(summary), render(parts).trim_end()),
        Part::Flow(stages) => escaped(&super::text::flow(stages)),
        Part::Table(table) if !table.rows.is_empty() => tabulate(table),
        Part::LatencyPlot { .. } | Part::Listing { .. } => {
            code(&anstream::adapter::strip_str(&super::text::render(std::slice::from_ref(part))).to_string())
        }
        Part::Diagnostic { finding, excerpts, .. } => {
            let fix = finding.fix.as_ref().map_or_else(String::new, |fix| format!("\n\nFix: {}", escaped(fix)));
            format!(
                "**{}: {}.** {}\n\n{}{fix}",
                word(finding.severity),
                word(finding.rule),
                escaped(&finding.message),
                code(excerpts)
            )
        }
        Part::Table(_) | Part::Chart(_) | Part::Diagram(_) | Part::Timeline(_) => String::new(),
    };
    parts.iter().map(show).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n") + "\n"
}
