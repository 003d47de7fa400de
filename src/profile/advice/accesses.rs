//! Advice on how a warp's lanes fall in memory.

use super::{Adviser, Forecast, padding};
use crate::hardware::{Bytes, significant};
use crate::model::Remedy;
use crate::profile::subject::Subject;
use crate::profile::traffic::{LaneOffsets, Tally, usual_distance_bytes};
use crate::profile::{Counts, Finding, MemorySpace, Op, RequestShape, Rule, Severity};
use crate::shader::access::Step;

/// Nsight Compute advises from this share of wasted work on.
const LEAST_SHARE: f64 = 0.1;
/// Scattered accesses that would gain less are ones that the caches already absorb.
const LEAST_UNABSORBED_GAIN: f64 = 1.1;
/// Up to a vector's worth, compilers index an array with selects.
const LARGEST_IN_REGISTERS_BYTES: u64 = 16;

/// Whether the variable of each site lives in local memory.
pub(in crate::profile) fn in_local_memory(
    subject: &Subject<'_>,
    tallies: &[Tally],
    forecast: Option<&Forecast<'_>>,
) -> Vec<bool> {
    let mut variables = vec![false; subject.program.variables.len()];
    (0..tallies.len())
        .filter(|site| forces_local_memory(subject, *site, &tallies[*site], forecast))
        .for_each(|site| variables[subject.site(site).0.variable] = true);
    subject.program.sites.iter().map(|site| variables[site.variable]).collect()
}

/// Whether its index depends on data, on the lane, or on the counter of a loop that is too long to unroll.
fn forces_local_memory(subject: &Subject<'_>, site: usize, tally: &Tally, forecast: Option<&Forecast<'_>>) -> bool {
    let is_left_by_compiler = forecast.is_some_and(|forecast| forecast.launched.reaches_memory(site));
    let (site, variable) = subject.site(site);
    let is_array = site.path.iter().any(|step| matches!(step, Step::Index { is_array: true, .. }));
    let is_large = variable.bytes > LARGEST_IN_REGISTERS_BYTES;
    variable.space == MemorySpace::Local
        && is_array
        && is_large
        && tally.counts.requests > 0
        && (tally.varies_by_lane || site.index_is_from_data || is_left_by_compiler)
}

fn matters(waste: u64, all: u64) -> bool {
    waste > 0 && waste as f64 >= LEAST_SHARE * all as f64
}

impl Adviser<'_> {
    pub(super) fn about_accesses(&self) -> Vec<Finding> {
        let Self { subject, tallies, .. } = *self;
        let is_plain_in = |site, space| subject.site(site).1.space == space && subject.site(site).0.op != Op::Atomic;
        let total = |space| {
            let in_space = tallies.iter().enumerate().filter(|(site, _)| subject.site(*site).1.space == space);
            in_space.map(|(_, tally)| tally.counts).sum::<Counts>()
        };
        let sector_bytes = u64::from(subject.arch.sector_bytes);
        let mut findings = Vec::new();

        // Scattered atomics are what a histogram is.
        let is_scattered = |site: usize| {
            let Tally { scattered_sectors, counts, .. } = tallies[site];
            is_plain_in(site, MemorySpace::Global)
                && scattered_sectors > 0
                && 4 * scattered_sectors >= 3 * counts.ideal_sectors
        };
        let scattered_bytes = |tally: &Tally| tally.scattered_sectors * sector_bytes;
        let variables = self.by_variable(is_scattered, scattered_bytes);
        let all = variables.concat();
        // One variable's cost may hide behind another's, so each is also judged as if the others were mended.
        let is_absorbed = |sites: &Vec<usize>, forecast: &Forecast<'_>| {
            let gain = |sites: &[usize]| forecast.full_size.gain_in_memory(&Remedy::SideBySide(sites), forecast.model);
            let others = Vec::from_iter(all.iter().copied().filter(|site| !sites.contains(site)));
            gain(sites).max(gain(&all) / gain(&others)) < LEAST_UNABSORBED_GAIN
        };
        let unabsorbed =
            variables.iter().filter(|sites| !self.forecast.is_some_and(|forecast| is_absorbed(sites, forecast)));
        let unabsorbed = Vec::from_iter(unabsorbed.flatten().copied());
        let all_bytes = total(MemorySpace::Global).moved_bytes;
        findings.extend(self.wasteful(|site| unabsorbed.contains(&site), scattered_bytes, all_bytes, uncoalesced));

        let is_conflicted = |site: usize| {
            is_plain_in(site, MemorySpace::Shared)
                && matters(tallies[site].counts.conflicts, tallies[site].counts.wavefronts)
        };
        let wavefront_bytes = subject.arch.banks.map_or(0, |banks| 4 * u64::from(banks.count));
        let conflict_bytes = |tally: &Tally| tally.counts.conflicts * wavefront_bytes;
        findings.extend(self.wasteful(is_conflicted, conflict_bytes, total(MemorySpace::Shared).moved_bytes, conflict));

        let is_divergent = |site: usize| {
            let counts = tallies[site].counts;
            is_plain_in(site, MemorySpace::Constant) && counts.requests > 0 && counts.addresses >= 2 * counts.requests
        };
        let extra_bytes = |tally: &Tally| (tally.counts.addresses - tally.counts.requests) * sector_bytes;
        findings.extend(self.wasteful(is_divergent, extra_bytes, 0, serialised));

        let is_spilt = |site: usize| forces_local_memory(subject, site, &tallies[site], self.forecast);
        for sites in self.by_variable(is_spilt, |tally| tally.counts.moved_bytes) {
            let variable = |site: usize| subject.site(site).0.variable;
            let all = Vec::from_iter((0..tallies.len()).filter(|site| variable(*site) == variable(sites[0])));
            findings.push(self.extended(
                local_array(subject, sites[0], &tallies[sites[0]]),
                &sites,
                &Remedy::Remove(&all),
            ));
        }
        findings
    }

    /// A finding for each variable with sites that `is_wasteful` picks, if their waste matters among `all_bytes`.
    fn wasteful(
        &self,
        is_wasteful: impl Fn(usize) -> bool,
        waste_bytes: impl Fn(&Tally) -> u64,
        all_bytes: u64,
        describe: fn(&Subject<'_>, usize, &[Tally]) -> Option<Finding>,
    ) -> Vec<Finding> {
        let variables = self.by_variable(is_wasteful, &waste_bytes);
        let waste_of = |sites: &Vec<usize>| sites.iter().map(|site| waste_bytes(&self.tallies[*site])).sum::<u64>();
        if !matters(variables.iter().map(waste_of).sum(), all_bytes) {
            return Vec::new();
        }
        let finding = |sites: &Vec<usize>| {
            let finding = Finding { waste_bytes: waste_of(sites), ..describe(self.subject, sites[0], self.tallies)? };
            Some(self.extended(finding, sites, &Remedy::SideBySide(sites)))
        };
        variables.iter().filter_map(finding).collect()
    }
}

fn each(count: u64, tally: &Tally) -> String {
    let mean = count as f64 / tally.counts.requests as f64;
    if mean.fract() == 0.0 { mean.to_string() } else { significant(mean) }
}

fn apart(lanes: &LaneOffsets) -> String {
    usual_distance_bytes(lanes).map_or("lanes are scattered".into(), |bytes| format!("lanes are {bytes} bytes apart"))
}

fn uncoalesced(subject: &Subject<'_>, index: usize, tallies: &[Tally]) -> Option<Finding> {
    let tally = &tallies[index];
    let (site, variable) = subject.site(index);
    let (_, bytes, lanes) = tally.worst.as_ref()?;
    let distance = usual_distance_bytes(lanes);
    let is_element = |step: &Step| matches!(step, Step::Index { stride_bytes, is_array: true, .. } if Some(*stride_bytes) == distance);
    let fix = match distance {
        None => "sort or bin the indices so that neighbouring lanes touch neighbouring elements".into(),
        Some(stride) if site.path.iter().any(is_element) => {
            format!("a lane moves {bytes} bytes at a time of an element of {stride}; split `{}` into one array for each member", variable.name)
        }
        Some(_) => "make the index step by 1 with local_invocation_id.x: swap the roles of x and y, stride a loop by the grid, or turn the data through a tile in shared memory".into(),
    };
    let sectors = each(tally.counts.sectors, tally);
    let ideal = each(tally.counts.ideal_sectors, tally);
    let message = format!(
        "`{}` takes {sectors} sectors a request where {ideal} would do: {}{}",
        variable.name,
        apart(lanes),
        subject.caveat(&[index])
    );
    Some(Finding {
        request: Some(RequestShape { lanes: lanes.clone(), unit_bytes: subject.arch.sector_bytes, banks: None }),
        ..subject.finding(Rule::Uncoalesced, Severity::Advice, index, message, fix)
    })
}

fn conflict(subject: &Subject<'_>, index: usize, tallies: &[Tally]) -> Option<Finding> {
    let tally = &tallies[index];
    let name = &subject.site(index).1.name;
    let banks = subject.arch.banks?;
    let counts = tally.counts;
    let (.., lanes) = tally.worst.as_ref()?;
    let padding = padding::best(subject, index, tallies).map(|padding| padding.describe(name));
    let wavefronts = each(counts.wavefronts, tally);
    let ideal = each(counts.wavefronts - counts.conflicts, tally);
    let cure = padding.as_ref().map_or_else(String::new, |(cure, _)| format!("; {cure}"));
    let message = format!(
        "`{name}` takes {wavefronts} wavefronts a request where {ideal} would do: {}{cure}{}",
        apart(lanes),
        subject.caveat(&[index])
    );
    let fix = padding.map_or(
        "no padding helped in a replay; have neighbouring lanes touch neighbouring words".into(),
        |(_, how)| how,
    );
    Some(Finding {
        request: Some(RequestShape { lanes: lanes.clone(), unit_bytes: 4, banks: Some(banks.count) }),
        ..subject.finding(Rule::BankConflict, Severity::Advice, index, message, fix)
    })
}

fn serialised(subject: &Subject<'_>, site: usize, tallies: &[Tally]) -> Option<Finding> {
    let tally = &tallies[site];
    let name = &subject.site(site).1.name;
    let (_, bytes, lanes) = tally.worst.as_ref()?;
    let addresses = each(tally.counts.addresses, tally);
    let message = format!(
        "`{name}` is read at {addresses} addresses a request, which the constant cache serves one by one{}",
        subject.caveat(&[site])
    );
    Some(Finding {
        request: Some(RequestShape { lanes: lanes.clone(), unit_bytes: *bytes, banks: None }),
        ..subject.finding(
            Rule::ConstantDivergence,
            Severity::Advice,
            site,
            message,
            format!("keep `{name}` in var<storage, read>, or copy it to var<workgroup> first"),
        )
    })
}

fn local_array(subject: &Subject<'_>, site: usize, tally: &Tally) -> Finding {
    let variable = subject.site(site).1;
    let size = Bytes(variable.bytes);
    let cause = match subject.site(site).0.index_is_from_data {
        _ if tally.varies_by_lane => "differs between lanes",
        true => "depends on data",
        false => "is not known when the kernel is compiled",
    };
    let message =
        format!("`{}` ({size}) goes to local memory and not to registers, as this index {cause}", variable.name);
    let fix = "index it only with constants or the counters of short loops, or move it to var<workgroup>".into();
    Finding {
        waste_bytes: tally.counts.moved_bytes,
        ..subject.finding(Rule::LocalArray, Severity::Advice, site, message, fix)
    }
}
