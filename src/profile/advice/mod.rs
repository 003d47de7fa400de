//! The findings that make a kernel slow, each with its cause, a fix, and what that is predicted to gain.

mod accesses;
mod grid;
mod padding;
mod work;

pub(super) use accesses::in_local_memory;

use super::subject::Subject;
use super::traffic::Tally;
use super::{Finding, Gain};
use crate::hardware::{GpuModel, Occupancy};
use crate::model::{Demand, Remedy};

/// The launch on the GPU that advice is given for.
pub(super) struct Forecast<'a> {
    model: &'a GpuModel,
    launched: Demand,
    /// So that a small test gets the advice that its kernel would in use.
    full_size: Demand,
}

struct Adviser<'a> {
    subject: &'a Subject<'a>,
    tallies: &'a [Tally],
    /// Without one there are no gains, and none of the rules that rest on them.
    forecast: Option<&'a Forecast<'a>>,
}

impl<'a> Forecast<'a> {
    pub(super) fn new(model: &'a GpuModel, launched: Demand) -> Self {
        Self { model, full_size: launched.at_full_size(model), launched }
    }

    fn gain(&self, remedy: &Remedy<'_>) -> Gain {
        self.gain_of(self.full_size.gain(remedy, self.model))
    }

    fn gain_of(&self, factor: f64) -> Gain {
        let seconds = self.launched.seconds(self.model) * (1.0 - factor.recip());
        Gain { gpu: self.model.name.clone(), factor, seconds }
    }
}

pub(super) fn findings(
    subject: &Subject<'_>,
    tallies: &[Tally],
    occupancy: Option<&Occupancy>,
    forecast: Option<&Forecast<'_>>,
) -> Vec<Finding> {
    let adviser = Adviser { subject, tallies, forecast };
    let mut findings = adviser.about_accesses();
    findings.extend(occupancy.and_then(|occupancy| adviser.low_occupancy(occupancy)));
    if let Some(forecast) = forecast {
        findings.extend(adviser.small_grid(forecast));
        findings.extend(adviser.atomic_contention(forecast));
        findings.extend(adviser.divergence(forecast));
        let reuse = adviser.reuse(forecast, &findings);
        findings.extend(reuse);
    }
    findings
}

impl Adviser<'_> {
    /// The sites that `is_wanted` picks, in one list for each variable, with the greatest `weight` first.
    fn by_variable(&self, is_wanted: impl Fn(usize) -> bool, weight: impl Fn(&Tally) -> u64) -> Vec<Vec<usize>> {
        let variable = |site: usize| self.subject.program.sites[site].variable;
        let mut sites = Vec::from_iter((0..self.tallies.len()).filter(|site| is_wanted(*site)));
        sites.sort_by_key(|site| (variable(*site), std::cmp::Reverse(weight(&self.tallies[*site]))));
        sites.chunk_by(|a, b| variable(*a) == variable(*b)).map(<[usize]>::to_vec).collect()
    }

    /// Makes a finding about the first of `sites` one about them all.
    fn extended(&self, finding: Finding, sites: &[usize], remedy: &Remedy<'_>) -> Finding {
        let mut also = Vec::from_iter(sites.iter().map(|site| self.subject.position(self.subject.site(*site).0.span)));
        also.sort();
        also.dedup();
        also.retain(|position| *position != finding.position);
        Finding { also, gain: self.forecast.map(|forecast| forecast.gain(remedy)), ..finding }
    }
}
