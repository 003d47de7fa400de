//! What a launch left out: parts of its outputs, and accesses that never ran.

use std::collections::{BTreeMap, BTreeSet};

use super::races::{LaunchRecords, Watch};
use crate::emulate::{MemorySpace, Op};
use crate::profile::result::{Finding, Rule, Severity};
use crate::profile::subject::{Subject, counted};
use crate::profile::traffic::Tally;
use crate::shader::access::Step;

/// More lines than this are not listed.
const MOST_LINES: usize = 8;

/// One for each variable. Races and stray indices there go unseen.
pub(in crate::profile) fn not_run(subject: &Subject<'_>, tallies: &[Tally], is_sampled: bool) -> Vec<Finding> {
    let (scope, fix) = match is_sampled {
        true => ("in the workgroups that were checked", "check all workgroups with --exact"),
        false => ("on this input", "also profile with inputs that reach them"),
    };
    let sites = &subject.program.sites;
    let place = |site: usize| (sites[site].span.to_range().map(|range| (range.start, range.end)), sites[site].variable);
    let ran = BTreeSet::from_iter((0..sites.len()).filter(|site| tallies[*site].counts.requests > 0).map(place));
    let mut by_variable: BTreeMap<usize, BTreeMap<_, usize>> = BTreeMap::new();
    for site in (0..sites.len()).filter(|site| !ran.contains(&place(*site))) {
        if matches!(subject.site(site).1.space, MemorySpace::Global | MemorySpace::Shared | MemorySpace::Texture) {
            by_variable.entry(sites[site].variable).or_default().insert(place(site), site);
        }
    }
    let finding = |idle: BTreeMap<_, usize>| {
        let first = *idle.values().next()?;
        let lines = BTreeSet::from_iter(idle.values().map(|site| subject.position(sites[*site].span).line));
        let listed = Vec::from_iter(lines.iter().take(MOST_LINES).map(u32::to_string)).join(", ");
        let message = format!(
            "`{}` is not checked on {} {listed}{}: those accesses never ran {scope}",
            subject.site(first).1.name,
            if lines.len() == 1 { "line" } else { "lines" },
            if lines.len() > MOST_LINES { " and others" } else { "" }
        );
        let also = idle.values().skip(1).map(|site| subject.position(sites[*site].span)).collect();
        Some(Finding { also, ..subject.finding(Rule::NotRun, Severity::Note, first, message, fix.into()) })
    };
    by_variable.into_values().filter_map(finding).collect()
}

/// For a launch that was checked whole. An output is an array or a texture that is only stored to, at places that do
/// not depend on data.
pub(in crate::profile) fn unwritten(
    subject: &Subject<'_>,
    tallies: &[Tally],
    watch: &Watch,
    records: &LaunchRecords,
) -> Vec<Finding> {
    let program = subject.program;
    let mut findings = Vec::new();
    for (index, variable) in program.variables.iter().enumerate() {
        if !matches!(variable.space, MemorySpace::Global | MemorySpace::Texture)
            || subject.options.filled.contains(&variable.name)
        {
            continue;
        }
        let sites = Vec::from_iter((0..program.sites.len()).filter(|site| program.sites[*site].variable == index));
        let is_plain_store = |site: &usize| program.sites[*site].op == Op::Store && !program.sites[*site].is_scatter;
        let Some(&site) = sites.iter().find(|site| tallies[**site].counts.requests > 0) else { continue };
        let Some(&Step::Index { stride_bytes, .. }) = program.sites[site].path.first() else { continue };
        if !sites.iter().all(is_plain_store) {
            continue;
        }
        let stride_bytes = u64::from(stride_bytes);
        let elements = variable.bytes / stride_bytes;
        let mut missed = records.untouched(watch, site, stride_bytes, elements);
        let Some(first) = missed.next() else { continue };
        let message = format!(
            "nothing writes {} of the {elements} in `{}`, the first being `{}`",
            counted(1 + missed.count() as u64, if variable.texels.is_some() { "texel" } else { "element" }),
            variable.name,
            subject.element(site, first * stride_bytes)
        );
        let fix = "if all should be written, round the grid up, and check the index in the kernel".into();
        findings.push(subject.finding(Rule::Unwritten, Severity::Note, site, message, fix));
    }
    findings
}
