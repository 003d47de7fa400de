//! The predictions of a profile.

use std::time::Duration;

use super::options::Options;
use super::subject::Subject;
use super::survey::{Budget, work_in};
use super::{Finding, Rule, Severity};
use crate::emulate::{Resources, lower, thread_pool};
use crate::gpu::{Error, Result};
use crate::hardware::GpuModel;
use crate::model::{Demand, Prediction, WorkLimit};
use crate::shader::Entry;

/// A prediction gets this share of the patience, and up to this many get it each.
const PATIENCE_DIVISOR: u32 = 5;
const GPUS_AT_FULL_PATIENCE: u32 = 3;
/// However many launches share the patience.
const LEAST_TIME: Duration = Duration::from_millis(100);

fn work_limit(options: &Options, timeout: Option<Duration>) -> WorkLimit {
    let sharers = (options.gpus.len() as u32).max(GPUS_AT_FULL_PATIENCE);
    let time = options.patience / PATIENCE_DIVISOR / sharers * GPUS_AT_FULL_PATIENCE;
    WorkLimit {
        work: work_in(time.max(LEAST_TIME)),
        a_group: Budget::of(options, timeout).a_group,
        longest_group: None,
    }
}

/// With no checks.
pub(crate) fn demand(
    entry: &Entry,
    inputs: &Resources,
    model: &GpuModel,
    options: &Options,
    timeout: Option<Duration>,
) -> Result<Demand> {
    thread_pool()?.install(|| {
        let program = lower(entry, inputs, model.architecture().lanes)?;
        Demand::of(&program, inputs, model, options.caches, work_limit(options, timeout))
    })
}

#[derive(Default)]
pub(super) struct Predictions<'a> {
    pub(super) each: Vec<Prediction>,
    /// The first that follows the profile's own rules.
    pub(super) for_advice: Option<(&'a GpuModel, Demand)>,
    /// Why a GPU that was asked for has none.
    pub(super) refusals: Vec<Finding>,
}

pub(super) fn predict<'a>(
    subject: &Subject<'_>,
    inputs: &Resources,
    models: &'a [GpuModel],
    longest_group: u64,
    timeout: Option<Duration>,
) -> Result<Predictions<'a>> {
    let mut predictions = Predictions::default();
    let limit = WorkLimit { longest_group: Some(longest_group), ..work_limit(subject.options, timeout) };
    for model in models {
        let mut arch = model.architecture();
        if subject.arch.is_widened() {
            arch = arch.with_lanes(subject.arch.lanes);
        }
        let has_own_warp = arch.lanes == subject.arch.lanes;
        let predict_one = || {
            let relowered = (!has_own_warp).then(|| lower(subject.entry, inputs, arch.lanes)).transpose()?;
            let program = relowered.as_ref().unwrap_or(subject.program);
            let demand = Demand::of(program, inputs, model, subject.options.caches, limit)?;
            let line_of = |site: usize| {
                let position = subject.position(program.sites[site].span);
                (position.file, position.line)
            };
            Ok((demand.predict_by_line(model, line_of), demand))
        };
        match predict_one() {
            Ok((prediction, demand)) => {
                predictions.each.push(prediction);
                if has_own_warp && arch.vendor == subject.arch.vendor {
                    predictions.for_advice.get_or_insert((model, demand));
                }
            }
            Err(Error::Unsupported(reason)) => predictions.refusals.push(refusal(subject, model, &reason)),
            Err(error) => return Err(error),
        }
    }
    if predictions.for_advice.is_none() && predictions.refusals.is_empty() {
        let message = format!(
            "no model follows the rules of {}, so advice has no gains, and `reuse`, `divergence`, `atomic-contention` and \
             `small-grid` were not looked for",
            subject.arch.name
        );
        let gap = Finding::new(Rule::NotPredicted, Severity::Note, subject.entry_position(), message);
        predictions.refusals.push(gap.fixed_by("also profile it with --gpu and without --arch"));
    }
    Ok(predictions)
}

pub(super) fn refusal(subject: &Subject<'_>, model: &GpuModel, reason: &str) -> Finding {
    let message = format!("`{}` has no prediction for {}: {reason}", subject.entry.name, model.name);
    Finding::new(Rule::NotPredicted, Severity::Note, subject.entry_position(), message)
}
