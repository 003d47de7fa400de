//! The result of `gpumem profile`: its verdict first, then its traffic, its source and its findings.

mod findings;
mod listing;
mod opening;

use std::collections::{BTreeSet, HashMap};

use serde_json::json;

use super::csv::Tidy;
use super::document::{Describe, Part, table, word};
use super::timeline::summary_table;
use super::{predictions, program};
use crate::hardware::{Bytes, Seconds, significant};
use crate::profile::{Counts, KernelSummary, MemorySpace, Profile, Site, SourceLine};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Medium {
    Screen,
    Page,
}

impl Medium {
    /// More findings than this are only counted.
    fn most_findings(self) -> usize {
        match self {
            Self::Screen => findings::MOST_IN_VIEW,
            Self::Page => 1000,
        }
    }
}

/// A count from the workgroups that were checked, as it would be for all.
pub(super) fn scaled(count: u64, kernel: &KernelSummary) -> u64 {
    (count as f64 * kernel.workgroups_launched as f64 / kernel.workgroups_traced.max(1) as f64).round() as u64
}

fn traffic_parts(profile: &Profile, kernel: &KernelSummary, sites: &[&Site]) -> Vec<Part> {
    let in_space = |space| sites.iter().filter(|site| site.space == space).map(|site| site.counts).sum::<Counts>();
    // A program's times are those of all calls, and its counts those of a few.
    let seconds = kernel.seconds.filter(|_| kernel.coverage.is_none());
    let rate = |counts: Counts| seconds.map(|seconds| scaled(counts.asked_bytes, kernel) as f64 / seconds / 1e9);
    let spaces =
        [MemorySpace::Global, MemorySpace::Shared, MemorySpace::Constant, MemorySpace::Local, MemorySpace::Texture];
    let row = |(space, counts): (MemorySpace, Counts)| {
        let mut row = vec![word(space), scaled(counts.requests, kernel).to_string()];
        row.extend([counts.asked_bytes, counts.moved_bytes].map(|bytes| Bytes(scaled(bytes, kernel)).to_string()));
        row.extend(rate(counts).map(significant));
        row
    };
    let used = spaces.into_iter().map(|space| (space, in_space(space))).filter(|(_, counts)| counts.requests > 0);
    let mut header = vec!["Space", "Requests", "Asked for", "Moved"];
    header.extend(seconds.map(|_| "GB/s asked"));

    let mut facts = Vec::new();
    if kernel.workgroups_traced < kernel.workgroups_launched {
        facts.push("Counts are scaled up from the workgroups that were checked.".to_owned());
    }
    facts.extend(kernel.occupancy.as_ref().map(|occupancy| {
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
    vec![table(&header, 1, used.map(row)), Part::Note(facts.join(" "))]
}

fn traffic_terms(profile: &Profile) -> Part {
    Part::Note(format!(
        "A request is one access by a warp. Asked for is what its lanes want, and Moved what is fetched to serve them, \
         before any cache. Counts are a model of the source on {}, not hardware counters.",
        profile.arch
    ))
}

fn kernel_heading(kernel: &KernelSummary) -> String {
    let KernelSummary { name, workgroups_traced: traced, workgroups_launched: launched, .. } = kernel;
    let seconds = kernel.seconds.filter(|_| kernel.coverage.is_none());
    let time = seconds.map(|seconds| format!("{}, ", Seconds(seconds))).unwrap_or_default();
    let coverage = match (traced, launched) {
        (1, 1) => "its one workgroup".to_owned(),
        _ if traced == launched => format!("all {launched} workgroups"),
        _ => format!("{traced} of {launched} workgroups"),
    };
    format!("{name}: {time}{coverage} checked")
}

/// With `explains`, its terms are explained.
fn kernel_parts(profile: &Profile, kernel: &KernelSummary, sites: &[&Site], explains: bool) -> Vec<Part> {
    let mut parts = predictions::parts(&kernel.predictions, explains);
    parts.extend(traffic_parts(profile, kernel, sites));
    parts.extend(explains.then(|| traffic_terms(profile)));
    parts
}

/// Each of a program's kernels with its own source, closed until it is asked for.
fn folded_kernels(profile: &Profile, kernels: &[(&KernelSummary, &[&Site])]) -> Vec<Part> {
    let mut files: HashMap<&str, Vec<&SourceLine>> = HashMap::new();
    profile.source.iter().for_each(|line| files.entry(&line.file).or_default().push(line));
    let fold = |&(kernel, sites): &(&KernelSummary, &[&Site])| {
        let shown = profile.findings.iter().enumerate().take(Medium::Page.most_findings());
        let findings = Vec::from_iter(shown.filter(|(_, finding)| finding.kernel.as_ref() == Some(&kernel.name)));
        let places = sites.iter().map(|site| &site.position).chain(findings.iter().map(|(_, own)| &own.position));
        let own_files = BTreeSet::from_iter(places.map(|place| place.file.as_str()));
        let lines = own_files.into_iter().filter_map(|file| files.get(file)).flatten().copied();
        let mut parts = kernel_parts(profile, kernel, sites, true);
        parts.extend(listing::parts(&[(kernel, sites)], &findings, lines, false));
        Part::Fold { summary: kernel_heading(kernel), parts }
    };
    [Part::Heading("Kernels".into())].into_iter().chain(kernels.iter().map(fold)).collect()
}

fn describe(profile: &Profile, medium: Medium) -> Vec<Part> {
    let mut sites: HashMap<&str, Vec<&Site>> = HashMap::new();
    profile.sites.iter().for_each(|site| sites.entry(&site.kernel).or_default().push(site));
    let sites_of = |kernel: &KernelSummary| sites.get(kernel.name.as_str()).map_or(&[][..], Vec::as_slice);
    let kernels = Vec::from_iter(profile.kernels.iter().map(|kernel| (kernel, sites_of(kernel))));
    let open_kernels = kernels.iter().enumerate().flat_map(|(index, (kernel, sites))| {
        [Part::Heading(kernel_heading(kernel))].into_iter().chain(kernel_parts(profile, kernel, sites, index == 0))
    });
    let findings = findings::parts(profile, medium.most_findings());

    let mut parts = opening::title(profile);
    parts.push(opening::verdict(profile));
    if profile.program.is_some() {
        parts.extend(program::slowest(profile));
        parts.extend(opening::first_steps(profile));
        parts.extend(program::kernel_table(profile));
        parts.extend(findings);
        match medium {
            Medium::Screen => parts.extend(open_kernels),
            Medium::Page => parts.extend(folded_kernels(profile, &kernels)),
        }
        return parts;
    }
    parts.extend(opening::time(profile));
    parts.extend(opening::first_steps(profile));
    parts.extend(open_kernels);
    if !profile.sites.is_empty() {
        parts.extend(listing::whole(profile, &kernels, medium.most_findings()));
    }
    parts.extend(findings);
    if let Some(timeline) = &profile.timeline {
        parts.extend([Part::Heading("Timeline".into()), summary_table(timeline), Part::Timeline(timeline.clone())]);
    }
    parts
}

impl Describe for Profile {
    /// The verdict comes again at the end, which is what a terminal still shows.
    fn parts(&self) -> Vec<Part> {
        let mut parts = describe(self, Medium::Screen);
        parts.push(opening::verdict(self));
        parts
    }

    fn page(&self) -> Vec<Part> {
        describe(self, Medium::Page)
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
