//! Each finding, as a compiler would show it.

use std::collections::HashMap;

use crate::profile::{Finding, Position, Profile};
use crate::report::compare::some_of;
use crate::report::document::Part;
use crate::report::predictions::gain_text;
use crate::shader::{Excerpt, Location};

/// A page folds the others away, and draws no picture of them, so that a large program's still opens at once.
pub(super) const MOST_IN_VIEW: usize = 30;

type Lines<'a> = HashMap<(&'a str, u32), &'a str>;

fn diagnostic(lines: &Lines<'_>, index: usize, finding: &Finding) -> Part {
    let excerpt = |at: &Position| {
        let text = lines.get(&(at.file.as_str(), at.line))?;
        let column = (at.column as usize).saturating_sub(1).min(text.len());
        let location = Location { file: at.file.as_str().into(), line: at.line };
        Some(Excerpt::new(location, text, column, at.width as usize).to_string())
    };
    let is_elsewhere =
        |other: &&Position| Position { width: finding.position.width, ..(*other).clone() } != finding.position;
    let places = finding.other.iter().filter(is_elsewhere).chain([&finding.position]);
    let excerpts = Vec::from_iter(places.filter_map(excerpt)).join("\n");
    let request = finding.request.clone().filter(|_| index < MOST_IN_VIEW);
    Part::Diagnostic { index, finding: Box::new(Finding { request, ..finding.clone() }), excerpts }
}

/// What follows a piece of advice: its gain, and its other lines.
fn footnote(finding: &Finding) -> Option<Part> {
    let own = &finding.position;
    let other_lines = finding.also.iter().filter(|other| (&other.file, other.line) != (&own.file, own.line));
    let mut lines = Vec::from_iter(other_lines.map(|other| match other.file == own.file {
        true => format!("line {}", other.line),
        false => format!("{}:{}", other.file, other.line),
    }));
    lines.dedup();
    let mut sentences = Vec::from_iter(finding.gain.as_ref().map(|gain| gain_text(gain) + "."));
    if !lines.is_empty() {
        sentences.push(format!("Also at {}.", some_of(&Vec::from_iter(lines.iter().map(String::as_str)))));
    }
    (!sentences.is_empty()).then(|| Part::Note(sentences.join(" ")))
}

/// The first `most` of them.
pub(super) fn parts(profile: &Profile, most: usize) -> Vec<Part> {
    let lines =
        Lines::from_iter(profile.source.iter().map(|line| ((line.file.as_str(), line.line), line.text.as_str())));
    let mut parts = Vec::from_iter(profile.findings.first().map(|_| Part::Heading("Findings".into())));
    let mut folded = Vec::new();
    for (index, finding) in profile.findings.iter().enumerate().take(most) {
        let place = if index < MOST_IN_VIEW { &mut parts } else { &mut folded };
        place.push(diagnostic(&lines, index, finding));
        place.extend(footnote(finding));
    }
    parts.extend((!folded.is_empty()).then(|| Part::Fold { summary: "More findings".into(), parts: folded }));
    if profile.findings.len() > most {
        parts.push(Part::Note(format!("{} more findings are in the JSON.", profile.findings.len() - most)));
    }
    parts
}
