//! What changed between two profiles: their accesses and their findings.

use super::compared::{AccessChange, AccessCost};
use super::document::{Part, Tone, table, toned_table, word};
use super::profile::scaled;
use crate::hardware::{Bytes, significant};
use crate::profile::{Finding, Profile, Severity, Site};

/// An access, with the text of its line.
struct Placed<'a> {
    site: &'a Site,
    text: &'a str,
    cost: AccessCost,
}

fn placed<'a>(profile: &'a Profile) -> Vec<Option<Placed<'a>>> {
    let place = |site: &'a Site| {
        let Site { kernel, position, counts, .. } = site;
        let line = profile.source.iter().find(|line| line.line == position.line && line.file == position.file);
        let kernel = profile.kernels.iter().find(|known| known.name == *kernel)?;
        let [requests, moved_bytes] = [counts.requests, counts.moved_bytes].map(|count| scaled(count, kernel));
        let cost = AccessCost { position: position.clone(), requests, moved_bytes };
        Some(Placed { site, text: line.map_or("", |line| line.text.trim()), cost })
    };
    profile.sites.iter().map(place).collect()
}

/// Lines move and are edited, so accesses are paired by their text where they can be, and otherwise in their order.
pub(super) fn between(before: &Profile, after: &Profile) -> Vec<AccessChange> {
    let mut old = placed(before);
    let mut pairs = Vec::from_iter(placed(after).into_iter().map(|new| (None, new)));
    for (needs_same_kernel, needs_same_text) in [(true, true), (true, false), (false, true), (false, false)] {
        for (partner, new) in pairs.iter_mut().filter(|(partner, _)| partner.is_none()) {
            let is_same = |old: &mut Placed<'_>| {
                new.as_ref().is_some_and(|new| {
                    (&old.site.variable, old.site.op) == (&new.site.variable, new.site.op)
                        && (old.site.kernel == new.site.kernel || !needs_same_kernel)
                        && (old.text == new.text || !needs_same_text)
                })
            };
            *partner = old.iter_mut().find_map(|old| old.take_if(is_same));
        }
    }
    pairs.extend(old.into_iter().map(|gone| (gone, None)));
    let change = |(old, new): (Option<Placed<'_>>, Option<Placed<'_>>)| {
        let site = new.as_ref().or(old.as_ref())?.site;
        let [before, after] = [old, new].map(|side| Some(side?.cost));
        let amounts = |side: &Option<AccessCost>| side.as_ref().map(|cost| (cost.requests, cost.moved_bytes));
        (amounts(&before) != amounts(&after)).then(|| AccessChange {
            variable: site.variable.clone(),
            op: site.op,
            before,
            after,
        })
    };
    pairs.into_iter().filter_map(change).collect()
}

/// The errors and advice of `profile` that `other` lacks. Lines move, so one of the same rule and variable is the same.
pub(super) fn findings_only_in(profile: &Profile, other: &Profile) -> Vec<Finding> {
    let matters = |finding: &&Finding| finding.severity != Severity::Note;
    let mut others = Vec::from_iter(other.findings.iter().filter(matters));
    let is_new = |finding: &&Finding| {
        let key = (finding.rule, &finding.variable, &finding.kernel);
        let partner = others.iter().position(|other| (other.rule, &other.variable, &other.kernel) == key);
        partner.map(|index| others.swap_remove(index)).is_none()
    };
    profile.findings.iter().filter(matters).filter(is_new).cloned().collect()
}

pub(super) fn finding_parts(heading: &str, tone: Tone, findings: &[Finding]) -> Vec<Part> {
    let row = |finding: &Finding| {
        let place = format!("{}:{}", finding.position.file, finding.position.line);
        [word(finding.severity), word(finding.rule), finding.variable.clone().unwrap_or_default(), place]
    };
    let rows = findings.iter().map(|finding| (tone, row(finding)));
    let parts = [Part::Heading(heading.into()), toned_table(&["Severity", "Rule", "Variable", "At"], 4, rows)];
    if findings.is_empty() { Vec::new() } else { parts.into() }
}

pub(super) fn parts(changes: &[AccessChange]) -> Vec<Part> {
    if changes.is_empty() {
        return Vec::new();
    }
    let row = |change: &AccessChange| {
        let both = |show: fn(&AccessCost) -> String| {
            let [before, after] = [&change.before, &change.after].map(|side| side.as_ref().map_or("–".into(), show));
            if before == after { before } else { format!("{before} → {after}") }
        };
        let sides = change.before.as_ref().zip(change.after.as_ref()).filter(|(before, _)| before.moved_bytes > 0);
        [
            format!("{} {}", word(change.op), change.variable),
            both(|cost| cost.position.line.to_string()),
            both(|cost| cost.requests.to_string()),
            both(|cost| Bytes(cost.moved_bytes).to_string()),
            sides.map_or_else(String::new, |(before, after)| {
                format!("{}×", significant(after.moved_bytes as f64 / before.moved_bytes as f64))
            }),
        ]
    };
    let terms = "A request is one access by a warp. Moved is what is fetched to serve them, before any cache, and Ratio \
        is that after over that before. All are of the whole launch.";
    let header = ["Access", "Line", "Requests", "Moved", "Ratio"];
    vec![
        Part::Heading("Accesses that changed".into()),
        table(&header, 1, changes.iter().map(row)),
        Part::Note(terms.into()),
    ]
}
