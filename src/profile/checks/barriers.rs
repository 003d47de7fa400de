//! Barriers that only a part of a workgroup, or of a subgroup, reaches.

use std::collections::BTreeMap;

use naga::{Barrier, Span};

use crate::emulate::{Mask, Program};
use crate::profile::result::{Finding, Rule, Severity};
use crate::profile::subject::Subject;

struct Divergence {
    span: Span,
    group: u64,
    arrived: usize,
    expected: usize,
    present: usize,
    absent: usize,
    is_of_subgroup: bool,
}

/// The first case at each barrier, by its place in the source.
#[derive(Default)]
pub(in crate::profile) struct Divergences(BTreeMap<Option<usize>, Divergence>);

fn start(span: Span) -> Option<usize> {
    span.to_range().map(|range| range.start)
}

impl Divergences {
    pub(in crate::profile) fn barrier(
        &mut self,
        program: &Program,
        group: u64,
        orders: Barrier,
        span: Span,
        arrived: &Mask,
    ) {
        let invocations = program.invocations();
        if arrived.count() == invocations || self.has(span) {
            return;
        }
        let is_of_subgroup = orders == Barrier::SUB_GROUP;
        let width = if is_of_subgroup { program.subgroup_size } else { invocations };
        for first in (0..invocations).step_by(width) {
            let lanes = first..invocations.min(first + width);
            let (present, absent): (Vec<_>, Vec<_>) = lanes.clone().partition(|lane| arrived.contains(*lane));
            if let (Some(&one_present), Some(&one_absent)) = (present.first(), absent.first()) {
                let divergence = Divergence {
                    span,
                    group,
                    arrived: present.len(),
                    expected: lanes.len(),
                    present: one_present,
                    absent: one_absent,
                    is_of_subgroup,
                };
                self.0.entry(start(span)).or_insert(divergence);
            }
        }
    }

    pub(in crate::profile) fn has(&self, span: Span) -> bool {
        self.0.contains_key(&start(span))
    }

    pub(in crate::profile) fn merge(&mut self, later: Self) {
        for (place, divergence) in later.0 {
            self.0.entry(place).or_insert(divergence);
        }
    }

    pub(in crate::profile) fn findings(&self, subject: &Subject<'_>) -> Vec<Finding> {
        self.0.values().map(|divergence| finding(subject, divergence)).collect()
    }
}

fn finding(subject: &Subject<'_>, found: &Divergence) -> Finding {
    let message = format!(
        "only {} of the {} invocations of {}{} reach this barrier together: {} does, and {} does not",
        found.arrived,
        found.expected,
        if found.is_of_subgroup { "a subgroup of " } else { "" },
        subject.workgroup(found.group),
        subject.invocation(found.present as u32),
        subject.invocation(found.absent as u32)
    );
    let fix =
        "let every invocation reach it: guard the work with `if`, and not the barrier, and do not return before it";
    Finding::new(Rule::BarrierDivergence, Severity::Error, subject.position(found.span), message).fixed_by(fix)
}
