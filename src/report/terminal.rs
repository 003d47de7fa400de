//! The width and the styles of a terminal.

use anstyle::Style;

pub(super) const WIDTH: usize = 80;

pub(super) fn styled(style: Style, text: &str) -> String {
    text.lines().map(|line| format!("{style}{line}{style:#}")).collect::<Vec<_>>().join("\n")
}

pub(super) fn bold(text: &str) -> String {
    styled(Style::new().bold(), text)
}

pub(super) fn dim(text: &str) -> String {
    styled(Style::new().dimmed(), text)
}

/// `text` with control characters other than newlines spelt out, so that it cannot drive a terminal.
pub(crate) fn printable(text: &str) -> String {
    let spell = |c: char| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(spell).collect()
}
