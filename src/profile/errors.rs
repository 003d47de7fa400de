//! The findings that make a kernel wrong: races, accesses out of bounds and divergent barriers.

use super::analysis::{Evidence, OutOfBounds};
use super::races::{Clash, Party, Race};
use super::replay::Divergence;
use super::subject::{Subject, counted};
use super::{Finding, MemorySpace, Op, Rule, Severity};
use crate::shader::access::Step;

pub(super) fn findings(subject: &Subject<'_>, evidence: &Evidence) -> Vec<Finding> {
    let races = evidence.races.0.iter().map(|(&(.., clash), found)| race(subject, clash, found));
    let out_of_bounds =
        evidence.out_of_bounds.iter().map(|(&(site, discarded), found)| outside(subject, site, discarded, found));
    let barriers = evidence.divergences.values().map(|(group, found)| divergence(subject, *group, found));
    races.chain(out_of_bounds).chain(barriers).collect()
}

fn again(count: u64) -> String {
    if count > 1 { format!(" ({} in all)", counted(count, "time")) } else { String::new() }
}

fn race(subject: &Subject<'_>, clash: Clash, &Race { parties, offset_bytes, count }: &Race) -> Finding {
    let sites = parties.map(|party| party.site);
    let apart = parties[0].group != parties[1].group;
    let [there, here] = sites.map(|site| subject.position(subject.site(site).0.span));
    let deed = |Party { site, group, invocation }: Party, line: &super::Position| {
        let verb = if subject.site(site).0.op == Op::Store { "written" } else { "read" };
        let invocation = subject.invocation(invocation);
        let group = subject.workgroup(group);
        format!("{verb} by {invocation} of {group} at {}:{}", line.file, line.line)
    };
    let barrier = match subject.site(sites[1]).1.space {
        MemorySpace::Shared => "workgroupBarrier()",
        MemorySpace::Texture => "textureBarrier()",
        _ => "storageBarrier()",
    };
    let by_component = sites.iter().any(|site| subject.site(*site).0.vector_bytes.is_some());
    let (severity, cause) = match clash {
        Clash::SameValue => (Severity::Note, "both with the same value".into()),
        Clash::DiscardedLoad => (Severity::Note, "but a `select` discards what is read".into()),
        Clash::Race if apart => (Severity::Error, "and nothing orders two workgroups".into()),
        Clash::Race => (Severity::Error, format!("with no {barrier} between")),
    };
    let fix = match () {
        () if by_component => {
            "writing one component may write the whole vector; use an array of scalars, or one writer a vector".into()
        }
        () if apart => "write to another buffer than is read, split the work into two launches, or use atomics".into(),
        () => format!("put {barrier} between them, or use atomics; no other barrier orders this memory"),
    };
    let element = subject.element(sites[1], offset_bytes);
    let caveat = subject.caveat(&sites, false);
    let message = format!(
        "`{element}` is {} and {}, {cause}{}{caveat}",
        deed(parties[0], &there),
        deed(parties[1], &here),
        again(count)
    );
    let finding = subject.finding(Rule::Race, severity, sites[1], message, fix);
    // At the later line, whichever access was found first.
    let other = Some(there.clone().min(here.clone()));
    let position = there.max(here);
    Finding { position, other, fix: finding.fix.clone().filter(|_| severity == Severity::Error), ..finding }
}

/// What an index went into, and its length.
fn indexed(subject: &Subject<'_>, site: usize, depth: usize) -> (String, u64) {
    let (site, place) = subject.site(site);
    if let Some((size, ..)) = subject.extent(place).texels {
        let axis = ["x", "y", "z", "mip levels"][depth];
        return (format!("the {axis} of `{}`", place.name), size.get(depth).map_or(1, |len| (*len).into()));
    }
    let mut name = place.name.clone();
    let mut start_bytes = 0;
    let mut before = 0;
    for step in &site.path {
        match step {
            Step::Member { name: member, offset_bytes } => {
                (name, start_bytes) = (format!("{name}.{member}"), start_bytes + offset_bytes)
            }
            Step::Index { stride_bytes, len, .. } if before == depth => {
                let bound_len =
                    subject.extent(place).bytes.saturating_sub(start_bytes.into()) / u64::from(*stride_bytes);
                return (format!("`{name}`"), len.map_or(bound_len, u64::from));
            }
            Step::Index { .. } => (name, before) = (name + "[…]", before + 1),
        }
    }
    (format!("`{name}`"), 0)
}

fn outside(subject: &Subject<'_>, site: usize, discarded: bool, found: &OutOfBounds) -> Finding {
    let (what, len) = indexed(subject, site, found.depth.into());
    let about = subject.site(site).0;
    let half = 1 << (subject.legend.format.offset_bits() - 1);
    let index = match found.index as i32 {
        index if !about.is_wide && (index == half - 1 || index == -half) => format!("{index} or beyond"),
        index @ -0xffff..0 => format!("{index} (as a u32, {})", found.index),
        _ => found.index.to_string(),
    };
    let verb = match about.op {
        Op::Load => "reads",
        Op::Store => "writes",
        Op::Atomic => "updates",
    };
    let (severity, remark) =
        if discarded { (Severity::Note, ", but a `select` discards the value") } else { (Severity::Error, "") };
    let invocation = subject.invocation(found.invocation);
    let group = subject.workgroup(found.group);
    let caveat = subject.caveat(&[site], true);
    let message = format!(
        "{invocation} of {group} {verb} index {index} of {what}, whose length is {len}{remark}{}{caveat}",
        again(found.count)
    );
    let finding = subject.finding(
        Rule::OutOfBounds,
        severity,
        site,
        message,
        "check the index first; drivers clamp or drop the access in silence".into(),
    );
    Finding { fix: finding.fix.clone().filter(|_| !discarded), ..finding }
}

fn divergence(subject: &Subject<'_>, group: u64, found: &Divergence) -> Finding {
    let message = format!(
        "only {} of the {} invocations of {} reach this barrier together: {} does, and {} does not",
        found.arrived,
        subject.entry.invocations(),
        subject.workgroup(group),
        subject.invocation(found.present),
        subject.invocation(found.absent)
    );
    let fix = Some(
        "let every invocation reach it: guard the work with `if`, and not the barrier, and do not return before it"
            .into(),
    );
    Finding { fix, ..Finding::new(Rule::BarrierDivergence, Severity::Error, subject.position(found.span), message) }
}
