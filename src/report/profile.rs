//! The result of `gpumem profile`: summary, source, guide and timeline.

use std::collections::{BTreeSet, HashMap};

use serde_json::json;

use super::csv::Tidy;
use super::document::{Describe, Part, table, word};
use super::timeline::summary_table;
use super::{predictions, program};
use crate::hardware::{Bytes, Seconds, significant};
use crate::profile::{Counts, Finding, KernelSummary, MemorySpace, Op, Position, Profile, Rule, Severity, Site};
use crate::shader::{Excerpt, Location};

/// More findings than this are only counted on a screen.
const MOST_SHOWN: usize = 30;

/// The sites of each line.
pub(super) fn by_line(profile: &Profile) -> HashMap<(&str, u32), Vec<&Site>> {
    let mut lines: HashMap<_, Vec<_>> = HashMap::new();
    profile
        .sites
        .iter()
        .for_each(|site| lines.entry((site.position.file.as_str(), site.position.line)).or_default().push(site));
    lines
}

fn moved_bytes(sites: &[&Site]) -> u64 {
    sites.iter().map(|site| site.counts).sum::<Counts>().moved_bytes
}

fn mean(total: u64, counts: Counts) -> String {
    let text = significant(total as f64 / counts.requests as f64);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

fn each(total: u64, counts: Counts, one: &str, many: &str) -> String {
    format!("{} {}", mean(total, counts), if total == counts.requests { one } else { many })
}

/// What a site does, how often, and what a request costs.
pub(super) fn site_text(site: &Site) -> String {
    let c = site.counts;
    let cost = match site.space {
        MemorySpace::Global | MemorySpace::Local => {
            format!("{} (ideal {})", each(c.sectors, c, "sector", "sectors"), mean(c.ideal_sectors, c))
        }
        MemorySpace::Shared if c.wavefronts == 0 => "banks unknown".into(),
        MemorySpace::Shared => format!(
            "{}, {}",
            each(c.wavefronts, c, "wavefront", "wavefronts"),
            each(c.conflicts, c, "conflict", "conflicts")
        ),
        MemorySpace::Constant => each(c.addresses, c, "address", "addresses"),
        MemorySpace::Texture => each(c.addresses, c, "texel", "texels"),
    };
    let contention =
        if site.op == Op::Atomic { format!(", {} on one address", mean(c.contention, c)) } else { String::new() };
    format!(
        "{} {} {}: {} × {}, {cost}{contention}",
        word(site.space),
        word(site.op),
        site.variable,
        c.requests,
        each(c.active_lanes, c, "lane", "lanes")
    )
}

fn kernel_parts(profile: &Profile, kernel: &KernelSummary) -> Vec<Part> {
    let KernelSummary { name, seconds, workgroups_traced: traced, workgroups_launched: launched, .. } = kernel;
    let scale = *launched as f64 / (*traced).max(1) as f64;
    let in_space = |space| {
        profile
            .sites
            .iter()
            .filter(|site| site.kernel == *name && site.space == space)
            .map(|site| site.counts)
            .sum::<Counts>()
    };
    // A program's times are those of all calls, and its counts those of a few.
    let seconds = seconds.filter(|_| kernel.coverage.is_none());
    let rate = |counts: Counts| seconds.map(|seconds| counts.asked_bytes as f64 * scale / seconds / 1e9);
    let spaces =
        [MemorySpace::Global, MemorySpace::Shared, MemorySpace::Constant, MemorySpace::Local, MemorySpace::Texture];
    let rows = spaces.into_iter().map(|space| (space, in_space(space))).filter(|(_, counts)| counts.requests > 0).map(
        |(space, counts)| {
            let mut row = vec![
                word(space),
                counts.requests.to_string(),
                Bytes(counts.asked_bytes).to_string(),
                Bytes(counts.moved_bytes).to_string(),
            ];
            row.extend(rate(counts).map(significant));
            row
        },
    );
    let mut facts = Vec::from_iter(kernel.occupancy.as_ref().map(|occupancy| {
        let bound = if occupancy.block.registers.is_none() { ", if registers allow" } else { "" };
        format!("Occupancy: {}{bound}.", super::occupancy::summary(occupancy))
    }));
    facts.extend(profile.peak_rate.zip(rate(in_space(MemorySpace::Global))).map(|(peak, rate)| {
        let share = 100.0 * rate / peak;
        format!(
            "It asks global memory for {share:.0}% of the measured peak of {} GB/s; caches can take that past 100%.",
            significant(peak)
        )
    }));
    let mut header = vec!["Space", "Requests", "Asked for", "Moved"];
    header.extend(seconds.map(|_| "GB/s asked"));
    let time = seconds.map(|seconds| format!("{}, ", Seconds(seconds))).unwrap_or_default();
    let coverage = if traced == launched { format!("all {launched}") } else { format!("{traced} of {launched}") };
    let mut parts = vec![
        Part::Heading(format!("{name}: {time}{coverage} workgroups checked")),
        table(&header, 1, rows),
        Part::Note(facts.join(" ")),
    ];
    parts.extend(predictions::parts(&kernel.predictions));
    parts
}

/// A finding as a compiler would show it.
fn diagnostic(profile: &Profile, finding: &Finding) -> Part {
    let excerpt = |at: &Position| {
        let line = profile.source.iter().find(|line| line.line == at.line && line.file == at.file)?;
        let column = (at.column as usize).saturating_sub(1).min(line.text.len());
        Some(
            Excerpt::new(
                Location { file: at.file.as_str().into(), line: at.line },
                &line.text,
                column,
                at.width as usize,
            )
            .to_string(),
        )
    };
    let places = finding.other.iter().filter(|other| **other != finding.position).chain([&finding.position]);
    Part::Diagnostic {
        finding: Box::new(finding.clone()),
        excerpts: places.filter_map(excerpt).collect::<Vec<_>>().join("\n"),
    }
}

/// What follows a piece of advice: its gain, and its other lines.
fn footnote(finding: &Finding) -> Option<Part> {
    let other_lines = finding
        .also
        .iter()
        .filter(|other| (&other.file, other.line) != (&finding.position.file, finding.position.line));
    let mut lines = Vec::from_iter(other_lines.map(|other| match other.file == finding.position.file {
        true => format!("line {}", other.line),
        false => format!("{}:{}", other.file, other.line),
    }));
    lines.dedup();
    let mut sentences = Vec::from_iter(finding.gain.as_ref().map(|gain| predictions::gain_text(gain) + "."));
    if !lines.is_empty() {
        sentences
            .push(format!("Also at {}.", super::compare::some_of(&Vec::from_iter(lines.iter().map(String::as_str)))));
    }
    (!sentences.is_empty()).then(|| Part::Note(sentences.join(" ")))
}

fn verdict(profile: &Profile) -> String {
    let count = |severity| profile.findings.iter().filter(|finding| finding.severity == severity).count();
    let counts = format!(
        "Errors: {}, advice: {}, notes: {}.",
        count(Severity::Error),
        count(Severity::Advice),
        count(Severity::Note)
    );
    let mut sentences = vec![if profile.findings.is_empty() { "No findings.".into() } else { counts }];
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
    if profile.findings.iter().any(|finding| finding.rule == Rule::NotRun) {
        sentences.push("Some accesses never ran.".into());
    }
    sentences.join(" ")
}

impl Describe for Profile {
    fn parts(&self) -> Vec<Part> {
        if let Some(captured) = &self.program {
            let mut parts = program::about(captured, self.kernels.len());
            parts.extend(program::kernel_table(self));
            for finding in self.findings.iter().take(MOST_SHOWN) {
                parts.push(diagnostic(self, finding));
                parts.extend(footnote(finding));
            }
            parts.extend(self.kernels.iter().flat_map(|kernel| kernel_parts(self, kernel)));
            parts.push(Part::Paragraph(verdict(self)));
            return parts;
        }
        let model = format!("Counts are a model of the source on {}, not hardware counters.", self.arch);
        let mut parts = vec![Part::Title(self.adapter.to_string()), Part::Note(model)];
        parts.extend(self.kernels.iter().flat_map(|kernel| kernel_parts(self, kernel)));
        let sites = by_line(self);
        let most_bytes = sites.values().map(|sites| moved_bytes(sites)).max().unwrap_or(0).max(1);
        let mut predicted: HashMap<_, Vec<String>> = HashMap::new();
        for prediction in self.kernels.iter().flat_map(|kernel| &kernel.predictions) {
            for line in &prediction.lines {
                let remark = predictions::line_remark(&prediction.gpu, &line.figures);
                predicted.entry((line.file.as_str(), line.line)).or_default().push(remark);
            }
        }
        let lines = self.source.iter().map(|line| {
            let predicted = predicted.remove(&(line.file.as_str(), line.line)).unwrap_or_default();
            let sites = sites.get(&(line.file.as_str(), line.line)).map_or(&[][..], Vec::as_slice);
            let heat = moved_bytes(sites) as f64 / most_bytes as f64;
            super::document::ListedLine {
                line: line.clone(),
                remarks: sites.iter().map(|site| site_text(site)).chain(predicted).collect(),
                heat,
            }
        });
        if !self.sites.is_empty() {
            parts.extend([
                Part::Heading("Source: requests × active lanes, and the cost of a request".into()),
                Part::Listing(lines.collect()),
            ]);
        }
        for finding in self.findings.iter().take(MOST_SHOWN) {
            parts.push(diagnostic(self, finding));
            parts.extend(footnote(finding));
        }
        parts.extend(
            self.findings
                .get(MOST_SHOWN)
                .map(|_| Part::Note(format!("{} more findings are in the JSON.", self.findings.len() - MOST_SHOWN))),
        );
        if let Some(timeline) = &self.timeline {
            parts.extend([Part::Heading("Timeline".into()), summary_table(timeline)]);
        }
        parts.push(Part::Paragraph(verdict(self)));
        parts
    }

    fn page(&self) -> Vec<Part> {
        let mut parts = self.parts();
        parts.splice(parts.len() - 1..parts.len() - 1, self.timeline.clone().map(Part::Timeline));
        parts.insert(2, Part::Paragraph(verdict(self)));
        parts
    }

    fn tidy(&self) -> Tidy {
        let row = |Site { kernel, position: at, variable, space, op, counts: c }: &Site| {
            json!([
                kernel,
                at.file,
                at.line,
                at.column,
                variable,
                space,
                op,
                c.requests,
                c.active_lanes,
                c.asked_bytes,
                c.moved_bytes,
                c.sectors,
                c.ideal_sectors,
                c.wavefronts,
                c.conflicts,
                c.addresses,
                c.contention
            ])
        };
        Tidy {
            header: &[
                "kernel",
                "file",
                "line",
                "column",
                "variable",
                "space",
                "op",
                "requests",
                "active_lanes",
                "asked_bytes",
                "moved_bytes",
                "sectors",
                "ideal_sectors",
                "wavefronts",
                "conflicts",
                "addresses",
                "contention",
            ],
            rows: self.sites.iter().map(row).collect(),
        }
    }
}
