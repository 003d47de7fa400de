//! Source code with its remarks. Stretches without any are folded.

use maud::{Html, html};

use crate::report::document::{ListedLine, percent, word};

/// Lines that stay in view each side of one with a remark.
const CONTEXT: usize = 2;
/// Fewer lines than this take no more room than their fold.
const LEAST_FOLDED: usize = 4;

fn is_hot(listed: &ListedLine) -> bool {
    !listed.remarks.is_empty() || !listed.findings.is_empty()
}

fn row(listed: &ListedLine) -> Html {
    let ListedLine { line, remarks, findings, heat } = listed;
    let indent = &line.text[..line.text.len() - line.text.trim_start().len()];
    let is_hot = is_hot(listed);
    html! {
        .row.hot[is_hot].left-out[line.left_out && !is_hot] {
            i { (line.line) }
            span { @if *heat > 0.0 { .heat style={ "width:" (percent(*heat)) } {} } }
            div {
                (line.text)
                @for index in findings { " " a id={ "line" (index) } href={ "#finding" (index) } { "finding" } }
                @for (tone, remark) in remarks { "\n" (indent) span class={ "remark " (word(tone)) } { "↳ " (remark) } }
            }
        }
    }
}

fn file(lines: &[ListedLine], folded_lines_are_kept: bool) -> Html {
    let is_in_view = |index: usize| {
        let near = &lines[index.saturating_sub(CONTEXT)..lines.len().min(index + CONTEXT + 1)];
        is_hot(&lines[index]) || (!lines[index].line.left_out && near.iter().any(is_hot))
    };
    let marked = Vec::from_iter(lines.iter().enumerate().map(|(index, listed)| (is_in_view(index), listed)));
    html! {
        .scroll { .listing {
            h3 { (lines[0].line.file) }
            @for stretch in marked.chunk_by(|a, b| a.0 == b.0) {
                @let label = format!("lines {} to {}", stretch[0].1.line.line, stretch[stretch.len() - 1].1.line.line);
                @if stretch[0].0 || stretch.len() < LEAST_FOLDED {
                    @for (_, listed) in stretch { (row(listed)) }
                } @else if folded_lines_are_kept {
                    details { summary { (label) } @for (_, listed) in stretch { (row(listed)) } }
                } @else {
                    .gap { (label) }
                }
            }
        } }
    }
}

pub(super) fn draw(lines: &[ListedLine], folded_lines_are_kept: bool) -> Html {
    html! {
        p.note {
            "An access " span.remark.good { "wastes nothing" } ", " span.remark.fair { "wastes some" } " or "
            span.remark.bad { "has a finding" } ". A bar shows the bytes that a line moves, against the busiest. "
            "Faint lines are directives, or were switched off by one."
        }
        @for lines in lines.chunk_by(|a, b| a.line.file == b.line.file) { (file(lines, folded_lines_are_kept)) }
    }
}
