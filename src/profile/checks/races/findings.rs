//! Races in words.

use super::watch::Clash;
use super::{Party, Race, RaceKey, Races};
use crate::emulate::{AtomicRole, MemorySpace, Op};
use crate::profile::result::{Finding, Rule, Severity};
use crate::profile::subject::{Subject, again};

pub(in crate::profile) fn findings(subject: &Subject<'_>, races: &Races) -> Vec<Finding> {
    races.0.iter().map(|(key, race)| finding(subject, *key, race)).collect()
}

fn describe_access(subject: &Subject<'_>, party: Party, is_between_workgroups: bool) -> String {
    let (site, _) = subject.site(party.site);
    let verb = match (site.op, site.atomic_role) {
        (Op::Load, _) | (_, Some(AtomicRole::Peek)) => "read",
        (Op::Store, _) | (_, Some(AtomicRole::Reset)) => "written",
        (Op::Atomic, _) => "updated",
    };
    let who = match party.invocation {
        Some(invocation) => subject.invocation_of(invocation, party.group),
        None if is_between_workgroups => "another workgroup".into(),
        None => format!("another invocation of {}", subject.workgroup(party.group)),
    };
    let place = subject.position(site.span);
    format!("{verb} by {who} at {}:{}", place.file, place.line)
}

fn barrier_for(space: MemorySpace) -> &'static str {
    match space {
        MemorySpace::Shared => "workgroupBarrier()",
        MemorySpace::Texture => "textureBarrier()",
        _ => "storageBarrier()",
    }
}

fn fix(subject: &Subject<'_>, key: RaceKey, barrier: &str) -> String {
    let sites = key.sites.map(|site| subject.site(site).0);
    let has_atomic = sites.iter().any(|site| site.op == Op::Atomic);
    // As in `a[i] += 1`, whose load and store start at one place.
    let [first_start, second_start] = sites.map(|site| site.span.to_range().map(|bytes| bytes.start));
    let is_update = sites[0].op != sites[1].op && first_start == second_start;
    match (key.clash, key.is_between_workgroups) {
        (Clash::ReadEarly, true) => "read it in a later launch, or use the value that each update returns".into(),
        (_, true) if has_atomic => "do the store or load in a launch of its own, before or after the updates".into(),
        _ if has_atomic => format!("put {barrier} between them"),
        _ if sites.iter().any(|site| site.vector_bytes.is_some()) => {
            "writing one component may write the whole vector; use an array of scalars, or one writer a vector".into()
        }
        _ if is_update => {
            "make the elements atomic and update them with atomicAdd or the like; no barrier helps".into()
        }
        (_, true) => "write to another buffer than is read, split the work into two launches, or use atomics".into(),
        _ if key.sites[0] == key.sites[1] => {
            "give each invocation its own element, let only one write, or use atomics".into()
        }
        _ => format!("put {barrier} between them, or use atomics; no other barrier orders this memory"),
    }
}

fn finding(subject: &Subject<'_>, key: RaceKey, race: &Race) -> Finding {
    let sites = race.parties.map(|party| party.site);
    let barrier = barrier_for(subject.site(sites[1]).1.space);
    let unordered = match key.is_between_workgroups {
        true => "and nothing orders two workgroups".into(),
        false => format!("with no {barrier} between"),
    };
    let generated_source = sites.iter().find_map(|site| subject.generated_source(*site));
    let (rule, severity, cause) = match (key.clash, generated_source) {
        (Clash::SameValue, Some(source)) => (
            Rule::Race,
            Severity::Error,
            format!("with values that are equal only for the generated input of `{source}`"),
        ),
        (Clash::SameValue, None) => (Rule::Race, Severity::Note, "both with the same value".into()),
        (Clash::DiscardedLoad, _) => (Rule::Race, Severity::Note, "but a `select` discards what is read".into()),
        (Clash::ReadEarly, _) => {
            (Rule::OrderDependent, Severity::Advice, format!("{unordered}, so the value read may not be final"))
        }
        (Clash::Race, _) => (Rule::Race, Severity::Error, unordered),
    };
    let [first, second] = race.parties.map(|party| describe_access(subject, party, key.is_between_workgroups));
    let element = subject.element(sites[1], race.offset_bytes);
    let message =
        format!("`{element}` is {first} and {second}, {cause}{}{}", again(race.count), subject.caveat(&sites));
    let finding = subject.finding(rule, severity, sites[1], message, fix(subject, key, barrier));
    // At the later line, whichever access was found first.
    let [there, here] = sites.map(|site| subject.position(subject.site(site).0.span));
    Finding {
        other: Some(there.clone().min(here.clone())),
        position: there.max(here),
        fix: finding.fix.clone().filter(|_| severity != Severity::Note),
        ..finding
    }
}
