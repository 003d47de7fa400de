//! Indices outside their array or texture.

use std::collections::BTreeMap;

use crate::emulate::{Op, OutOfBounds};
use crate::profile::result::{Finding, Rule, Severity};
use crate::profile::subject::{Subject, again};
use crate::shader::access::Step;

/// An unsigned index this near its largest value is a small negative number.
const NEAR_WRAP: i64 = 1 << 16;
/// But for this one, which every larger `f32` converts to.
const LARGEST_FROM_F32: i64 = 0xffff_ff00;

/// By site and whether a `select` discards the value: the first case, with its workgroup.
#[derive(Default)]
pub(in crate::profile) struct OutOfBoundsAccesses(BTreeMap<(usize, bool), (u64, OutOfBounds)>);

impl OutOfBoundsAccesses {
    pub(in crate::profile) fn add(&mut self, group: u64, access: OutOfBounds) {
        let entry = self.0.entry((access.site, access.is_discarded));
        entry.and_modify(|(_, first)| first.count += access.count).or_insert((group, access));
    }

    pub(in crate::profile) fn merge(&mut self, later: Self) {
        later.0.into_values().for_each(|(group, access)| self.add(group, access));
    }

    pub(in crate::profile) fn findings(&self, subject: &Subject<'_>) -> Vec<Finding> {
        self.0.values().map(|(group, access)| finding(subject, *group, access)).collect()
    }
}

/// What the index at `depth` goes into.
fn indexed(subject: &Subject<'_>, site: usize, depth: usize) -> String {
    let (site, variable) = subject.site(site);
    if variable.texels.is_some() {
        return format!("the {} of `{}`", ["x", "y", "z or layers", "mip levels"][depth], variable.name);
    }
    let mut name = variable.name.clone();
    let mut indices = 0;
    for step in &site.path {
        match step {
            Step::Member { name: member, .. } => name += &format!(".{member}"),
            Step::Index { .. } if indices == depth => break,
            Step::Index { .. } => {
                name += "[…]";
                indices += 1;
            }
        }
    }
    format!("`{name}`")
}

fn finding(subject: &Subject<'_>, group: u64, access: &OutOfBounds) -> Finding {
    let OutOfBounds { site, invocation, index, len, depth, is_discarded, count } = *access;
    let wrapped = index - (1 << u32::BITS);
    let has_wrapped = wrapped > -NEAR_WRAP && index != LARGEST_FROM_F32;
    let (access_site, variable) = subject.site(site);
    let mut lengths =
        access_site.path.iter().filter_map(|step| if let Step::Index { len, .. } = step { Some(len) } else { None });
    let is_declared_length = variable.texels.is_none() && lengths.nth(depth).is_some_and(Option::is_some);
    let is_made_up_length = !is_declared_length && subject.options.filled.contains(&variable.name);
    let caveat = match is_made_up_length && index >= 0 && !has_wrapped {
        true => format!(". That length was made up from the grid; bind `{}` if it is really longer", variable.name),
        false => subject.caveat(&[site]),
    };
    let index = if has_wrapped { format!("{wrapped} (as a u32, {index})") } else { index.to_string() };
    let verb = match access_site.op {
        Op::Load => "reads",
        Op::Store => "writes",
        Op::Atomic => "updates",
    };
    let (severity, remark, fix) = match is_discarded {
        true => (Severity::Note, ", but a `select` discards the value", "clamp the index too, as the load still runs"),
        false => (Severity::Error, "", "check the index first; drivers clamp or drop the access in silence"),
    };
    let message = format!(
        "{} {verb} index {index} of {}, whose length is {len}{remark}{}{caveat}",
        subject.invocation_of(invocation, group),
        indexed(subject, site, depth),
        again(count)
    );
    subject.finding(Rule::OutOfBounds, severity, site, message, fix.into())
}
