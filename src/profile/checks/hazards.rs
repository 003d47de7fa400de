//! Results that go wrong in one operation and matter later: NaN and Inf that are stored, overflow on the way to an
//! index, and built-ins outside their domain.

use std::collections::BTreeMap;

use naga::ScalarKind;

use crate::emulate::{Hazard, Taint};
use crate::hardware::significant;
use crate::profile::result::{Finding, Rule, Severity};
use crate::profile::subject::Subject;

/// By origin: the first case, with its workgroup.
#[derive(Default)]
pub(in crate::profile) struct Taints(BTreeMap<usize, (u64, Taint)>);

impl Taints {
    pub(in crate::profile) fn add(&mut self, group: u64, taint: &Taint) {
        self.0.entry(taint.origin).or_insert_with(|| (group, taint.clone()));
    }

    pub(in crate::profile) fn merge(&mut self, later: Self) {
        later.0.values().for_each(|(group, taint)| self.add(*group, taint));
    }

    pub(in crate::profile) fn findings(&self, subject: &Subject<'_>) -> Vec<Finding> {
        self.0.values().map(|(group, taint)| finding(subject, *group, taint)).collect()
    }
}

fn number(value: f64) -> String {
    const LARGEST_IN_FULL: f64 = 1e10;
    const SMALLEST_IN_FULL: f64 = 1e-4;
    match value.abs() {
        _ if !value.is_finite() || value == 0.0 => value.to_string(),
        SMALLEST_IN_FULL..LARGEST_IN_FULL if value.fract() == 0.0 => value.to_string(),
        SMALLEST_IN_FULL..LARGEST_IN_FULL => {
            format!("{}{}", if value < 0.0 { "-" } else { "" }, significant(value.abs()))
        }
        _ => format!("{value:.2e}"),
    }
}

fn finding(subject: &Subject<'_>, group: u64, taint: &Taint) -> Finding {
    let origin = &subject.program.origins[taint.origin];
    let (site, variable) = subject.site(taint.site);
    let who = subject.invocation_of(taint.invocation, group);
    let operands = Vec::from_iter(taint.operands.iter().map(|operand| number(*operand))).join(" and ");
    let result = number(taint.result);
    let end = subject.position(site.span);
    let at_end = format!("`{}` at {}:{}", variable.name, end.file, end.line);
    let (rule, message, fix) = match origin.hazard {
        Hazard::NonFinite => {
            let fix = match () {
                () if origin.scalar.width == 2 && taint.result.is_infinite() && !taint.operands.contains(&0.0) => {
                    "an f16 ends at 65,504; compute and sum in f32, and convert at the end"
                }
                () if taint.operands.contains(&0.0) => "test for zero first, or add a small epsilon",
                () if taint.result.is_infinite() => "scale the values down first, as a softmax subtracts its maximum",
                () => "clamp the argument to where the function is defined",
            };
            let caveat = subject
                .generated_source(taint.site)
                .map(|name| format!(". This may come from the generated input of `{name}`"));
            let message = format!(
                "this makes {result} from {operands} in {who}, and that is stored in {at_end}{}",
                caveat.unwrap_or_default()
            );
            (Rule::NonFinite, message, fix)
        }
        Hazard::Overflow => {
            let ty = if origin.scalar.kind == ScalarKind::Sint { "an i32" } else { "a u32" };
            let message = format!(
                "from {operands} this makes more than {ty} holds, and wraps to {result} in {who}. That leads to an index of {at_end}{}",
                subject.caveat(&[taint.site])
            );
            (Rule::Overflow, message, "divide before you multiply, or split the work so that each part's indices fit")
        }
        Hazard::Domain { problem, fix } => (
            Rule::Portability,
            format!("{problem}. It is given {operands} in {who}, and the result is stored in {at_end}"),
            fix,
        ),
    };
    let position = if origin.span.is_defined() { subject.position(origin.span) } else { end };
    Finding { position, ..subject.finding(rule, Severity::Advice, taint.site, message, fix.into()) }
}
