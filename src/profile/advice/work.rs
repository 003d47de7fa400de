//! Advice on work that need not be done: updates that take turns, idle lanes and repeated loads.

use super::{Adviser, Forecast};
use crate::emulate::AtomicRole;
use crate::hardware::significant;
use crate::model::{IdleLanes, Remedy};
use crate::profile::{Finding, Rule, Severity};

/// These fixes mean rewriting the kernel, so they must promise more than the model's own error.
const LEAST_GAIN: f64 = 1.3;
/// A condition is blamed if no more than this share of its warps' lanes pass it.
const MOST_ACTIVE_SHARE: f64 = 0.6;
/// A tile is worth its barriers once each element is loaded this often.
const LEAST_REUSE: f64 = 4.0;

fn is_worthwhile(finding: &Finding) -> bool {
    finding.gain.as_ref().is_some_and(|gain| gain.factor >= LEAST_GAIN)
}

impl Adviser<'_> {
    pub(super) fn atomic_contention(&self, forecast: &Forecast<'_>) -> Vec<Finding> {
        // A flag that one lane sets or polls has nothing to combine.
        let is_update = |site: usize| {
            let counts = self.tallies[site].counts;
            let accumulates = self.subject.site(site).0.atomic_role == Some(AtomicRole::Accumulate);
            counts.contention > 0 && (accumulates || counts.contention >= 2 * counts.requests)
        };
        let finding = |sites: Vec<usize>| {
            let name = &self.subject.site(sites[0]).1.name;
            let counts = self.tallies[sites[0]].counts;
            let turns: f64 = sites.iter().map(|site| forecast.launched.serial_turns(*site)).sum();
            let (problem, fix) = match turns > 0.0 {
                true => (
                    format!("{turns:.0} updates of `{name}` take turns on one cache line"),
                    "accumulate in workgroup memory first, and have each workgroup update the buffer once",
                ),
                false => (
                    format!(
                        "{} lanes of a warp take turns on one element of `{name}`",
                        significant(counts.contention as f64 / counts.requests as f64)
                    ),
                    "combine a subgroup's values first, as with `subgroupAdd`, or spread the updates over several copies",
                ),
            };
            let message = problem + &self.subject.caveat(&sites);
            let finding = self.subject.finding(Rule::AtomicContention, Severity::Advice, sites[0], message, fix.into());
            self.extended(finding, &sites, &Remedy::Combine(&sites))
        };
        let findings = self.by_variable(is_update, |tally| tally.counts.contention).into_iter().map(finding);
        findings.filter(is_worthwhile).collect()
    }

    pub(super) fn divergence(&self, forecast: &Forecast<'_>) -> Vec<Finding> {
        let finding = |IdleLanes { condition, active_share }| {
            let message = format!(
                "under this condition only {:.0}% of a warp's lanes are active, and the others wait for them",
                100.0 * active_share
            );
            Finding {
                fix: Some(
                    "deal the work out so that neighbouring invocations take the same branch and loop as long".into(),
                ),
                gain: Some(forecast.gain(&Remedy::Converge(condition))),
                ..Finding::new(Rule::Divergence, Severity::Advice, self.subject.position(condition), message)
            }
        };
        let idle = forecast.launched.idle_lanes().filter(|idle| idle.active_share <= MOST_ACTIVE_SHARE);
        idle.map(finding).filter(is_worthwhile).collect()
    }

    /// One finding for all variables, as they share the pipe that limits them. Those of `earlier` come first.
    pub(super) fn reuse(&self, forecast: &Forecast<'_>, earlier: &[Finding]) -> Option<Finding> {
        let name = |site: usize| &self.subject.site(site).1.name;
        let is_uncoalesced =
            |site| earlier.iter().any(|f| f.rule == Rule::Uncoalesced && f.variable.as_ref() == Some(name(site)));
        let is_reused = |site| forecast.launched.reuse(site) >= LEAST_REUSE && !is_uncoalesced(site);
        let mut variables = self.by_variable(is_reused, |tally| tally.counts.sectors);
        variables.sort_by_key(|sites| {
            std::cmp::Reverse(sites.iter().map(|site| self.tallies[*site].counts.sectors).sum::<u64>())
        });
        let how_often =
            |sites: &Vec<usize>| format!("`{}` about {:.0} times", name(sites[0]), forecast.launched.reuse(sites[0]));
        let message = format!(
            "a workgroup loads each element that it uses of {}",
            Vec::from_iter(variables.iter().map(how_often)).join(", and of ")
        );
        let fix = "load a tile into workgroup memory once, and have each invocation make several outputs from it";
        let sites = variables.concat();
        let finding = self.subject.finding(Rule::Reuse, Severity::Advice, *sites.first()?, message, fix.into());
        Some(self.extended(finding, &sites, &Remedy::Tile(&sites))).filter(is_worthwhile)
    }
}
