//! The findings that make a kernel slow, each with its cause and a fix.

use super::subject::Subject;
use super::traffic::{LaneOffsets, Tally, usual_distance_bytes};
use super::{Counts, Finding, MemorySpace, Op, RequestShape, Rule, Severity, padding};
use crate::hardware::{Bytes, Limit, Occupancy, significant};
use crate::shader::access::Step;

/// Nsight Compute advises from this share of wasted work on.
const LEAST_SHARE: f64 = 0.1;
/// Up to a vector's worth, compilers index an array with selects.
const LARGEST_IN_REGISTERS_BYTES: u64 = 16;

/// Whether the variable of each site lives in local memory: some index into it depends on data or on the lane.
pub(super) fn in_local_memory(subject: &Subject<'_>, tallies: &[Tally]) -> Vec<bool> {
    let mut variables = vec![false; subject.program.variables.len()];
    (0..tallies.len())
        .filter(|site| forces_local_memory(subject, *site, &tallies[*site]))
        .for_each(|site| variables[subject.site(site).0.variable] = true);
    subject.program.sites.iter().map(|site| variables[site.variable]).collect()
}

fn forces_local_memory(subject: &Subject<'_>, site: usize, tally: &Tally) -> bool {
    let (site, variable) = subject.site(site);
    let is_array = site.path.iter().any(|step| matches!(step, Step::Index { is_array: true, .. }));
    let is_large = variable.bytes > LARGEST_IN_REGISTERS_BYTES;
    variable.space == MemorySpace::Local
        && is_array
        && is_large
        && tally.counts.requests > 0
        && (tally.varies_by_lane || site.index_is_from_data)
}

pub(super) fn findings(subject: &Subject<'_>, tallies: &[Tally]) -> Vec<Finding> {
    let of = |space| tallies.iter().enumerate().filter(move |(site, _)| subject.site(*site).1.space == space);
    let total = |space| of(space).map(|(_, tally)| tally.counts).sum::<Counts>();
    let matters = |waste: u64, all: u64| waste > 0 && waste as f64 >= LEAST_SHARE * all as f64;
    let mut findings = Vec::new();

    // Scattered atomics are what a histogram is.
    let scattered = of(MemorySpace::Global).filter(|(site, tally)| {
        subject.site(*site).0.op != Op::Atomic
            && tally.scattered_sectors > 0
            && 4 * tally.scattered_sectors >= 3 * tally.counts.ideal_sectors
    });
    if matters(scattered.clone().map(|(_, tally)| tally.scattered_sectors).sum(), total(MemorySpace::Global).sectors) {
        findings.extend(scattered.filter_map(|(site, tally)| uncoalesced(subject, site, tally)));
    }
    let conflicted = of(MemorySpace::Shared).filter(|(site, tally)| {
        subject.site(*site).0.op != Op::Atomic && matters(tally.counts.conflicts, tally.counts.wavefronts)
    });
    if matters(conflicted.clone().map(|(_, tally)| tally.counts.conflicts).sum(), total(MemorySpace::Shared).wavefronts)
    {
        findings.extend(conflicted.filter_map(|(site, _)| conflict(subject, site, tallies)));
    }
    let divergent = of(MemorySpace::Constant)
        .filter(|(_, tally)| tally.counts.requests > 0 && tally.counts.addresses >= 2 * tally.counts.requests);
    findings.extend(divergent.filter_map(|(site, tally)| serialised(subject, site, tally)));
    let spilt = of(MemorySpace::Local).filter(|(site, tally)| forces_local_memory(subject, *site, tally));
    findings.extend(spilt.map(|(site, tally)| local_array(subject, site, tally)));
    findings
}

fn each(count: u64, tally: &Tally) -> String {
    let mean = count as f64 / tally.counts.requests as f64;
    if mean.fract() == 0.0 { mean.to_string() } else { significant(mean) }
}

fn apart(lanes: &LaneOffsets) -> String {
    usual_distance_bytes(lanes).map_or("lanes are scattered".into(), |bytes| format!("lanes are {bytes} bytes apart"))
}

fn uncoalesced(subject: &Subject<'_>, index: usize, tally: &Tally) -> Option<Finding> {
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
        subject.caveat(&[index], false)
    );
    Some(Finding {
        waste_bytes: tally.scattered_sectors * u64::from(subject.arch.sector_bytes),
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
        subject.caveat(&[index], false)
    );
    let fix = padding.map_or(
        "no padding helped in a replay; have neighbouring lanes touch neighbouring words".into(),
        |(_, how)| how,
    );
    Some(Finding {
        waste_bytes: counts.conflicts * 4 * u64::from(banks.count),
        request: Some(RequestShape { lanes: lanes.clone(), unit_bytes: 4, banks: Some(banks.count) }),
        ..subject.finding(Rule::BankConflict, Severity::Advice, index, message, fix)
    })
}

fn serialised(subject: &Subject<'_>, site: usize, tally: &Tally) -> Option<Finding> {
    let name = &subject.site(site).1.name;
    let (_, bytes, lanes) = tally.worst.as_ref()?;
    let addresses = each(tally.counts.addresses, tally);
    let message = format!(
        "`{name}` is read at {addresses} addresses a request, which the constant cache serves one by one{}",
        subject.caveat(&[site], false)
    );
    Some(Finding {
        waste_bytes: (tally.counts.addresses - tally.counts.requests) * u64::from(subject.arch.sector_bytes),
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
    let cause = if tally.varies_by_lane { "differs between lanes" } else { "depends on data" };
    let message =
        format!("`{}` ({size}) goes to local memory and not to registers, as this index {cause}", variable.name);
    let fix = "index it only with constants or the counters of short loops, or move it to var<workgroup>".into();
    Finding {
        waste_bytes: tally.counts.moved_bytes,
        ..subject.finding(Rule::LocalArray, Severity::Advice, site, message, fix)
    }
}

/// Under half of an SM's lanes can be at work, whether for few warps or for thin ones.
pub(super) fn low_occupancy(subject: &Subject<'_>, occupancy: &Occupancy) -> Option<Finding> {
    let threads = occupancy.block.threads;
    let lanes = subject.arch.lanes;
    let filled =
        if subject.groups == [1; 3] { 1.0 } else { f64::from(threads) / f64::from(threads.next_multiple_of(lanes)) };
    let message = match &occupancy.reason {
        Some(reason) => format!("this kernel cannot launch on {}: {reason}", occupancy.arch),
        None if occupancy.occupancy * filled >= 0.5 => return None,
        None => format!(
            "workgroups of {threads} with {} of shared memory fill {:.0}% of an SM's lanes ({} of {} warps), too few to hide latency",
            Bytes(occupancy.block.shared_bytes.into()),
            occupancy.occupancy * filled * 100.0,
            occupancy.warps_per_sm,
            occupancy.max_warps_per_sm
        ),
    };
    let fix = match occupancy.best_threads.filter(|_| occupancy.best_occupancy >= 0.5) {
        Some(best) => format!(
            "use larger workgroups, in whole warps of {lanes}: {best} invocations reach {:.0}%",
            occupancy.best_occupancy * 100.0
        ),
        None if occupancy.limited_by.contains(&Limit::Shared) => "use less shared memory".into(),
        None => "keep fewer values live at once".into(),
    };
    Some(Finding {
        fix: Some(fix),
        ..Finding::new(Rule::LowOccupancy, Severity::Advice, subject.entry_position(), message)
    })
}
