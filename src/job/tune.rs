//! Finding the fastest of a job's variants, among those that are right.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};

use super::description::Job;
use super::error::JobError;
use super::prepare::{PreparedPass, list};
use super::ranking::{DroppedVariant, Ranking, Setting, Variant, VariantTime};
use super::supply::{Supply, volume};
use crate::gpu::{Error, Gpu};
use crate::model::Prediction;
use crate::profile::{Options, OutputType, Profile, Rule, Severity};

/// A measured time is the median of this many runs.
const TIMED_RUNS: u32 = 9;

type Set = BTreeMap<String, Setting>;

/// Profiles each variant of a job, and ranks those that have no error and give the output that most give.
#[derive(Default)]
pub struct Tuner {
    variants: Vec<(Set, Result<Job, String>)>,
    compared: Vec<String>,
}

/// By buffer.
type Outputs = BTreeMap<String, (Vec<u8>, OutputType)>;

struct Trial {
    variant: Variant,
    predictions: Vec<Prediction>,
    is_sampled: bool,
    /// The fingerprint and the workgroups of each kernel.
    launches: Vec<(String, u64)>,
}

/// Variants that agree.
struct OutputGroup {
    outputs: Outputs,
    trials: Vec<Trial>,
}

impl Tuner {
    /// With no variants yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `job`, which `set` describes.
    pub fn variant(mut self, set: BTreeMap<String, Setting>, job: Job) -> Self {
        self.variants.push((set, Ok(job)));
        self
    }

    /// Adds a variant that could not even be read.
    pub(crate) fn refused(mut self, set: Set, reason: String) -> Self {
        self.variants.push((set, Err(reason)));
        self
    }

    /// Compares only these buffers. By default it compares all that are written.
    pub fn comparing(mut self, buffers: &[impl AsRef<str>]) -> Self {
        self.compared.extend(buffers.iter().map(|name| name.as_ref().into()));
        self
    }

    /// Times are measured if `gpu` is a real one and `options` name no other. Otherwise they are predicted.
    pub fn run(self, gpu: &Gpu, options: &Options) -> Result<Ranking, JobError> {
        self.run_with_progress(gpu, options, || {})
    }

    pub(crate) fn run_with_progress(
        self,
        gpu: &Gpu,
        options: &Options,
        progress: impl Fn(),
    ) -> Result<Ranking, JobError> {
        self.rank(gpu, options, progress).map_err(JobError)
    }

    fn rank(self, gpu: &Gpu, options: &Options, progress: impl Fn()) -> Result<Ranking> {
        let is_measured = options.gpus.is_empty() && gpu.tuning().measures_kernels();
        // What is filled in must be the same for all.
        let passes = self.variants.iter().flat_map(|(_, job)| job).flat_map(|job| &job.passes);
        let passes = Vec::from_iter(passes.filter_map(|pass| PreparedPass::new(pass).ok()));
        let fill_threads = passes.iter().map(PreparedPass::threads).max_by_key(|threads| volume(*threads));
        let seeded_names = BTreeSet::from_iter(passes.iter().flat_map(PreparedPass::buffer_names).map(String::from));
        let mut groups: Vec<OutputGroup> = Vec::new();
        let mut dropped = Vec::new();
        let mut has_started_any = false;
        for (set, job) in self.variants {
            progress();
            let job = job.map(|job| Job {
                fill_threads,
                seeded_names: seeded_names.clone(),
                keeps_results: true,
                ..job.without_saves()
            });
            let attempt = job.map_err(anyhow::Error::msg).and_then(|job| {
                let (profile, outputs) = profile(&job, gpu, options, &self.compared)?;
                has_started_any = true;
                Ok((trial(&job, set.clone(), &profile, options.gpus.len(), is_measured.then_some(gpu))?, outputs))
            });
            match attempt {
                Ok((trial, outputs)) => {
                    match groups.iter_mut().find(|group| difference(&group.outputs, &outputs).is_none()) {
                        Some(group) => group.trials.push(trial),
                        None => groups.push(OutputGroup { outputs, trials: vec![trial] }),
                    }
                }
                Err(error) if error.downcast_ref().is_some_and(Error::is_fatal) => return Err(error),
                Err(error) => dropped.push(DroppedVariant { set, reason: format!("{error:#}") }),
            }
        }
        if !has_started_any {
            bail!("{}", dropped.first().map_or("there is no variant", |first| &first.reason));
        }
        Ok(ranking(gpu, groups, dropped))
    }
}

fn profile(job: &Job, gpu: &Gpu, options: &Options, compared: &[String]) -> Result<(Profile, Outputs)> {
    let prepared = job.prepare().map_err(|error| error.0)?;
    let mut output_types = BTreeMap::new();
    for pass in &prepared.passes {
        for variable in pass.entry.variables.iter().filter(|variable| variable.written) {
            let name = pass.buffer_of(&variable.name);
            let format = match &prepared.supplies[name] {
                Supply::Memory { texture: Some(shape), .. } => Some(shape.format),
                _ => None,
            };
            output_types.extend(OutputType::of(variable, format).map(|output| (name.to_owned(), output)));
        }
    }
    if let Some(unknown) = compared.iter().find(|name| !output_types.contains_key(*name)) {
        bail!("nothing writes `{unknown}`; the outputs are {}", list(output_types.keys().map(String::as_str)));
    }
    output_types.retain(|name, _| compared.is_empty() || compared.contains(name));
    let finished = prepared.profile(gpu, options).map_err(|error| error.0)?;
    let mut outputs = Outputs::new();
    for (name, output_type) in output_types.into_iter().filter(|_| finished.result.passed()) {
        let bytes = finished.read(&name).map_err(|error| error.0)?;
        outputs.insert(name, (bytes, output_type));
    }
    Ok((finished.result, outputs))
}

/// `gpus` is how many were named to predict for.
fn trial(job: &Job, set: Set, profile: &Profile, gpus: usize, timed_on: Option<&Gpu>) -> Result<Trial> {
    if let Some(error) = profile.findings.iter().find(|finding| finding.severity == Severity::Error) {
        bail!("{}:{}: {}", error.position.file, error.position.line, error.message);
    }
    let predictions = if timed_on.is_some() { Vec::new() } else { profile.predictions() };
    let seconds = match timed_on {
        Some(gpu) => {
            let run = job.prepare().and_then(|prepared| prepared.run_repeatedly(gpu, TIMED_RUNS));
            run.map_err(|error| error.0)?.result.kernel_seconds
        }
        None => {
            let refusal = profile.findings.iter().find(|finding| finding.rule == Rule::NotPredicted);
            if let Some(refusal) = refusal.filter(|_| predictions.len() < gpus.max(1)) {
                bail!("{}", refusal.message);
            }
            predictions.first().context("there is no model to predict its time with; name one with --gpu")?.seconds
        }
    };
    let time =
        |one: &Prediction| VariantTime { gpu: one.gpu.clone(), seconds: one.seconds, bottleneck: one.bottleneck };
    let variant = Variant { set, seconds, predictions: predictions.iter().map(time).collect() };
    let launches =
        profile.kernels.iter().map(|kernel| (kernel.fingerprint.clone(), kernel.workgroups_launched)).collect();
    Ok(Trial { variant, predictions, launches, is_sampled: profile.workgroups_traced < profile.workgroups_launched })
}

/// How `found` differs from `expected` by more than rounding, in the buffers that both have.
fn difference(expected: &Outputs, found: &Outputs) -> Option<String> {
    expected.iter().find_map(|(name, (expected, output_type))| {
        let (found, _) = found.get(name)?;
        if expected.len() != found.len() {
            return Some(format!("`{name}` has {} bytes, and not {}", found.len(), expected.len()));
        }
        let (offset_bytes, [expected, found]) = output_type.first_difference([expected, found])?;
        Some(format!("`{name}` holds {found} at byte {offset_bytes}, and not {expected}"))
    })
}

fn non_finite_count(outputs: &Outputs) -> usize {
    outputs.values().map(|(bytes, output_type)| output_type.non_finite_count(bytes)).sum()
}

fn ranking(gpu: &Gpu, mut groups: Vec<OutputGroup>, mut dropped: Vec<DroppedVariant>) -> Ranking {
    // Among groups of one size, that of the earliest variant wins, unless it has more NaNs and infinities.
    groups.sort_by_cached_key(|group| (std::cmp::Reverse(group.trials.len()), non_finite_count(&group.outputs)));
    let mut caveats = BTreeSet::new();
    if let [largest, next, ..] = &groups[..]
        && largest.trials.len() == next.trials.len()
    {
        caveats.insert(
            "the variants do not agree, and no output has a majority; the first with the fewest NaNs is taken as right"
                .to_owned(),
        );
    }
    let mut groups = groups.into_iter();
    let OutputGroup { outputs, mut trials } =
        groups.next().unwrap_or(OutputGroup { outputs: Outputs::new(), trials: Vec::new() });
    for group in groups {
        let reason = format!("its output differs: {}", difference(&outputs, &group.outputs).unwrap_or_default());
        dropped.extend(
            group.trials.into_iter().map(|trial| DroppedVariant { set: trial.variant.set, reason: reason.clone() }),
        );
    }
    if BTreeSet::from_iter(trials.iter().map(|trial| &trial.launches)).len() < trials.len() {
        caveats.insert("some variants are the same program; `#ifdef` asks only whether a macro is defined, and `#if` for its value".into());
    }
    trials.sort_by(|a, b| a.variant.seconds.total_cmp(&b.variant.seconds));
    for trial in &trials {
        caveats.extend(trial.is_sampled.then(|| "only a sample of the workgroups was checked for races".to_owned()));
        for Prediction { gpu, caveats: own, .. } in &trial.predictions {
            caveats.extend(own.iter().map(|caveat| format!("on {gpu}, {caveat}")));
        }
    }
    let predictions = trials.first().map_or(&[][..], |fastest| &fastest.predictions);
    Ranking {
        adapter: gpu.info().clone(),
        gpus: predictions.iter().map(|prediction| prediction.gpu.clone()).collect(),
        mean_error: predictions.first().map(|prediction| prediction.mean_error),
        variants: trials.into_iter().map(|trial| trial.variant).collect(),
        dropped,
        caveats: caveats.into_iter().collect(),
    }
}
