//! The source, with what each line's accesses cost.

use std::collections::{BTreeSet, HashMap};

use super::scaled;
use crate::hardware::significant;
use crate::profile::{Counts, Finding, KernelSummary, MemorySpace, Op, Profile, Severity, Site, SourceLine};
use crate::report::compare::some_of;
use crate::report::document::{ListedLine, Part, Tone, word};
use crate::report::predictions::line_remark;

const TERMS: &str = "Under a line, each access has its requests × the lanes at work in each, and what one request costs. \
    A sector is the least that is fetched of global memory. A wavefront is one pass over the banks of shared memory, \
    and a conflict is a pass more than was needed.";

fn mean(total: u64, counts: Counts) -> String {
    let text = significant(total as f64 / counts.requests as f64);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

fn each(total: u64, counts: Counts, one: &str, many: &str) -> String {
    format!("{} {}", mean(total, counts), if total == counts.requests { one } else { many })
}

/// What a site does, how often in the whole launch, and what a request costs.
fn site_text(site: &Site, kernel: &KernelSummary) -> String {
    let counts = site.counts;
    let mut cost = match site.space {
        MemorySpace::Global | MemorySpace::Local => {
            format!(
                "{} (ideal {})",
                each(counts.sectors, counts, "sector", "sectors"),
                mean(counts.ideal_sectors, counts)
            )
        }
        MemorySpace::Shared if counts.wavefronts == 0 => "banks unknown".into(),
        MemorySpace::Shared => format!(
            "{}, {}",
            each(counts.wavefronts, counts, "wavefront", "wavefronts"),
            each(counts.conflicts, counts, "conflict", "conflicts")
        ),
        MemorySpace::Constant => each(counts.addresses, counts, "address", "addresses"),
        MemorySpace::Texture => each(counts.addresses, counts, "texel", "texels"),
    };
    if site.op == Op::Atomic {
        cost += &format!(", {} on one address", mean(counts.contention, counts));
    }
    let requests = scaled(counts.requests, kernel);
    let lanes = each(counts.active_lanes, counts, "lane", "lanes");
    format!("{} {} {}: {requests} × {lanes}, {cost}", word(site.space), word(site.op), site.variable)
}

fn is_about(finding: &Finding, site: &Site) -> bool {
    let mut places = finding.also.iter().chain(&finding.other).chain([&finding.position]);
    finding.severity != Severity::Note && places.any(|place| *place == site.position)
}

/// Bad where there is an error or advice, good where nothing is wasted, and fair between.
fn tone(site: &Site, findings: &[(usize, &Finding)]) -> Tone {
    let counts = site.counts;
    let is_ideal = match site.space {
        MemorySpace::Global | MemorySpace::Local => counts.sectors <= counts.ideal_sectors,
        MemorySpace::Shared => counts.conflicts == 0 && counts.wavefronts > 0,
        MemorySpace::Constant => counts.addresses == counts.requests,
        MemorySpace::Texture => true,
    };
    match findings.iter().any(|(_, finding)| is_about(finding, site)) {
        true => Tone::Bad,
        false if is_ideal => Tone::Good,
        false => Tone::Fair,
    }
}

/// What is said of one line.
#[derive(Default)]
struct Said {
    remarks: Vec<(Tone, String)>,
    findings: Vec<usize>,
    moved_bytes: u64,
}

/// `lines` with the accesses and predictions of `kernels`, and `findings` by their places in the profile.
pub(super) fn parts<'a>(
    kernels: &[(&KernelSummary, &[&Site])],
    findings: &[(usize, &Finding)],
    lines: impl Iterator<Item = &'a SourceLine>,
    folded_lines_are_kept: bool,
) -> Vec<Part> {
    let mut said: HashMap<(&str, u32), Said> = HashMap::new();
    let mut uniforms = BTreeSet::new();
    for (kernel, sites) in kernels {
        for site in *sites {
            let tone = tone(site, findings);
            if site.space == MemorySpace::Constant && tone == Tone::Good {
                uniforms.insert(site.variable.as_str());
                continue;
            }
            let line = said.entry((&site.position.file, site.position.line)).or_default();
            line.remarks.push((tone, site_text(site, kernel)));
            line.moved_bytes = line.moved_bytes.saturating_add(scaled(site.counts.moved_bytes, kernel));
        }
        for prediction in &kernel.predictions {
            for line in &prediction.lines {
                let remark = line_remark(&prediction.gpu, &line.figures);
                said.entry((&line.file, line.line)).or_default().remarks.push((Tone::Plain, remark));
            }
        }
    }
    for (index, finding) in findings {
        said.entry((&finding.position.file, finding.position.line)).or_default().findings.push(*index);
    }
    let most_bytes = said.values().map(|line| line.moved_bytes).max().unwrap_or(0).max(1);
    let listed = lines.map(|line| {
        let Said { remarks, findings, moved_bytes } = said.remove(&(line.file.as_str(), line.line)).unwrap_or_default();
        ListedLine { line: line.clone(), remarks, findings, heat: moved_bytes as f64 / most_bytes as f64 }
    });
    let mut parts = vec![
        Part::Heading("Source".into()),
        Part::Note(TERMS.into()),
        Part::Listing { lines: listed.collect(), folded_lines_are_kept },
    ];
    if !uniforms.is_empty() {
        let names = some_of(&Vec::from_iter(uniforms));
        parts.push(Part::Note(format!(
            "Constant loads of one address a request cost little, and are not shown: {names}."
        )));
    }
    parts
}

/// Of all the kernels together.
pub(super) fn whole(profile: &Profile, kernels: &[(&KernelSummary, &[&Site])], most_findings: usize) -> Vec<Part> {
    let findings = Vec::from_iter(profile.findings.iter().enumerate().take(most_findings));
    parts(kernels, &findings, profile.source.iter(), true)
}
