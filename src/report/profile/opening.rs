//! What a profile says first: whether anything is wrong, how long it takes, and what to do.

use std::collections::BTreeSet;

use crate::hardware::Seconds;
use crate::profile::{Finding, Position, Profile, Rule, Severity};
use crate::report::compare::some_of;
use crate::report::document::{Part, Step, Tone, times, word};
use crate::report::predictions::unit_name;
use crate::report::program;

const FIRST_STEPS: usize = 3;

pub(super) fn title(profile: &Profile) -> Vec<Part> {
    if let Some(captured) = &profile.program {
        return program::about(captured, profile.kernels.len());
    }
    let names = Vec::from_iter(profile.kernels.iter().map(|kernel| kernel.name.as_str()));
    let files = BTreeSet::from_iter(profile.kernels.iter().map(|kernel| kernel.file.as_str()));
    vec![Part::Title(some_of(&names)), Part::Note(some_of(&Vec::from_iter(files)))]
}

pub(super) fn verdict(profile: &Profile) -> Part {
    let count = |severity| profile.findings.iter().filter(|finding| finding.severity == severity).count();
    let [errors, advice, notes] = [Severity::Error, Severity::Advice, Severity::Note].map(count);
    let mut sentences = vec![match profile.findings.len() {
        0 => "No findings.".into(),
        _ => format!("Errors: {errors}, advice: {advice}, notes: {notes}."),
    }];
    sentences.extend(profile.program.as_ref().map(|captured| program::coverage(profile, captured)));
    let (traced, launched) = (profile.workgroups_traced, profile.workgroups_launched);
    if traced < launched {
        sentences.push(format!("Only {traced} of {launched} workgroups were checked."));
    } else if profile.program.is_none() {
        sentences.push("Every workgroup was checked, on this input.".into());
    }
    let widths = BTreeSet::from_iter(profile.kernels.iter().flat_map(|kernel| &kernel.widths_compared));
    if !widths.is_empty() {
        let widths = Vec::from_iter(widths.into_iter().map(u32::to_string)).join(", ");
        sentences.push(format!("Results were compared for subgroups of {widths} lanes."));
    }
    let has = |rule| profile.findings.iter().any(|finding| finding.rule == rule);
    if has(Rule::NotRun) {
        sentences.push("Some accesses never ran.".into());
    }
    let is_clean = advice == 0 && !has(Rule::Incomplete) && !has(Rule::NotRun);
    let tone = match errors {
        0 if is_clean => Tone::Good,
        0 => Tone::Fair,
        _ => Tone::Bad,
    };
    Part::Verdict(tone, sentences.join(" "))
}

pub(super) fn time(profile: &Profile) -> Option<Part> {
    let mut sentences = Vec::new();
    if let Some(seconds) = profile.kernel_seconds {
        sentences.push(format!("It took {} on {}.", Seconds(seconds), profile.adapter));
    }
    if let Some(first) = profile.predictions().first() {
        let limit = unit_name(first.bottleneck);
        sentences.push(format!("Predicted on {}: {}, limited by {limit}.", first.gpu, Seconds(first.seconds)));
    }
    (!sentences.is_empty()).then(|| Part::Paragraph(sentences.join(" ")))
}

fn step(profile: &Profile, index: usize, finding: &Finding) -> Step {
    let mut place = Vec::from_iter(finding.kernel.clone());
    let Position { file, line, .. } = &finding.position;
    let is_included = profile.kernels.iter().all(|kernel| kernel.file != *file);
    match line {
        0 => {}
        _ if is_included => place.push(format!("{file}:{line}")),
        _ => place.push(format!("line {line}")),
    }
    place.extend(finding.gain.as_ref().map(|gain| format!("predicted gain up to {}", times(gain.factor))));
    let subject = finding.variable.as_ref().map(|variable| format!(" in `{variable}`")).unwrap_or_default();
    let rule = word(finding.rule);
    let action = finding.fix.as_ref().unwrap_or(&finding.message);
    let place = if place.is_empty() { String::new() } else { format!(" ({})", place.join(", ")) };
    Step { finding: index, tone: Tone::of(finding.severity), text: format!("{rule}{subject}{place}: {action}") }
}

pub(super) fn first_steps(profile: &Profile) -> Vec<Part> {
    let pressing = profile.findings.iter().enumerate().filter(|(_, finding)| finding.severity != Severity::Note);
    let steps = Vec::from_iter(pressing.take(FIRST_STEPS).map(|(index, finding)| step(profile, index, finding)));
    if steps.is_empty() { Vec::new() } else { vec![Part::Heading("Do first".into()), Part::Steps(steps)] }
}
