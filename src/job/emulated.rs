//! Running and profiling a job in the emulator.

use std::time::Instant;

use anyhow::{Context, Result};

use super::data::Input;
use super::error::JobError;
use super::execute::{Buffers, Finished, TimelineGuard};
use super::host::HostStage;
use super::prepare::{PreparedJob, PreparedPass};
use super::result::Run;
use crate::emulate;
use crate::gpu::{Activity, ActivityKind, AdapterInfo, AdapterKind, Clock, Error, Gpu, Timeline, Timing};
use crate::hardware::{GpuModel, Vendor};
use crate::model::Demand;
use crate::probe::Estimate;
use crate::profile::{self, Assessment, Candidate, Profile};
use crate::shader::KernelNames;

impl PreparedJob<'_> {
    /// As [`PreparedJob::run`], on the CPU and with no adapter. A subgroup has 4, 8, 16, 32, 64 or 128 lanes.
    pub fn emulate(mut self, subgroup_size: u32) -> Result<Finished<Run>, JobError> {
        self.emulate_passes(subgroup_size).map_err(JobError)
    }

    /// Checks and counts every launch in the emulator. The launches share [`profile::Options::patience`].
    ///
    /// `gpu` runs a launch only for its time, if the job is [`timed`](super::Job::timed) or there is a map, or for the
    /// results of one that was too large to emulate, if a later launch or a save needs them.
    pub fn profile(mut self, gpu: &Gpu, options: &profile::Options) -> Result<Finished<Profile>, JobError> {
        self.profile_passes(gpu, options).map_err(JobError)
    }

    /// What each launch would ask of `model`, with no checks and no adapter. Of `options`, only `caches` and `patience`
    /// count. Nothing is saved.
    pub fn demands(mut self, model: &GpuModel, options: &profile::Options) -> Result<Vec<Demand>, JobError> {
        self.model_passes(model, options).map_err(JobError)
    }

    fn model_passes(&mut self, model: &GpuModel, options: &profile::Options) -> Result<Vec<Demand>> {
        let stage = HostStage::new(std::mem::take(&mut self.supplies))?;
        let timeout = self.job.timeout;
        let mut demands = Vec::new();
        let mut launches = self.launches().peekable();
        while let Some(prepared) = launches.next() {
            let inputs = stage.resources(prepared)?;
            demands.push(profile::demand(&prepared.entry, &inputs, model, options, timeout)?);
            if launches.peek().is_some() {
                emulate::run(&prepared.pass.source, &prepared.entry, &inputs, model.architecture().lanes, timeout)?;
            }
        }
        Ok(demands)
    }

    fn launches(&self) -> impl Iterator<Item = &PreparedPass<'_>> {
        self.passes.iter().flat_map(|prepared| std::iter::repeat_n(prepared, prepared.pass.repeat as usize))
    }

    fn emulate_passes(&mut self, subgroup_size: u32) -> Result<Finished<Run>> {
        emulate::check_subgroup_size(subgroup_size)?;
        let stage = HostStage::new(std::mem::take(&mut self.supplies))?;
        let mut timeline = Timeline::default();
        let mut names = KernelNames::default();
        let origin = Instant::now();
        for prepared in self.launches() {
            let resources = stage.resources(prepared)?;
            let start = Instant::now();
            emulate::run(&prepared.pass.source, &prepared.entry, &resources, subgroup_size, self.job.timeout)?;
            timeline.activities.push(Activity {
                kind: ActivityKind::Kernel,
                name: names.name_of(&prepared.id),
                start_seconds: (start - origin).as_secs_f64(),
                seconds: start.elapsed().as_secs_f64(),
                bytes: 0,
                clock: Clock::Wall,
            });
        }
        let seconds = timeline.activities.iter().map(|activity| activity.seconds).sum();
        let kernel = Estimate::of_times(&[Timing { seconds, clock: Clock::Wall }], &[]).context("nothing ran")?;
        let run = Run {
            adapter: emulator_info(subgroup_size),
            tuning: None,
            kernel_seconds: seconds,
            kernel,
            summary: timeline.summary(),
            managed: Vec::new(),
            timeline,
            program: None,
            kernels: Vec::new(),
        };
        self.finish(run, Buffers::Host(stage))
    }

    fn profile_passes(&mut self, gpu: &Gpu, options: &profile::Options) -> Result<Finished<Profile>> {
        let mut stage = HostStage::new(std::mem::take(&mut self.supplies))?;
        let is_timed = self.job.is_timed || options.map.is_some();
        let recording = is_timed.then(|| TimelineGuard::start(gpu));
        let launches = self.job.passes.iter().map(|pass| pass.repeat).fold(0, u32::saturating_add);
        let mut options = profile::Options { patience: options.patience / launches, ..options.clone() };
        let mut whole: Option<Assessment> = None;
        for (prepared, number) in self.launches().zip(1..) {
            options.generated =
                self.variables_whose_input(prepared, |input| matches!(input, None | Some(Input::Generated(..))));
            options.filled = self.variables_whose_input(prepared, |input| input.is_none());
            let mut assessment = self.assess(prepared, &stage, gpu, &options, false)?;
            let outputs = assessment.outputs.take();
            let needs_results = number < launches || !self.outputs.is_empty() || self.job.keeps_results;
            let needs_adapter = !assessment.is_endless && (is_timed || (needs_results && outputs.is_none()));
            let has_results = match needs_adapter.then(|| stage.run_on(gpu, prepared, self.job)) {
                Some(Ok(seconds)) => {
                    if is_timed {
                        assessment.set_time(seconds);
                    }
                    true
                }
                Some(Err(error)) if !is_refusal(&error) => return Err(error),
                refusal => {
                    if let Some(Err(refusal)) = refusal {
                        assessment.add_gap(format!("the adapter did not run `{}`: {refusal}", prepared.entry.name));
                    }
                    let has_results = outputs.is_some();
                    stage.adopt(prepared, outputs);
                    has_results
                }
            };
            let must_stop = !has_results && needs_results;
            if must_stop {
                assessment.add_gap(format!(
                    "`{}` left no results, so nothing after it was checked or saved",
                    prepared.entry.name
                ));
            }
            match &mut whole {
                Some(whole) => whole.merge(assessment),
                None => whole = Some(assessment),
            }
            if must_stop {
                let mut result = whole.context("nothing ran")?.fail_as_incomplete().conclude(&options);
                result.timeline = recording.map(TimelineGuard::finish);
                return Ok(Finished { result, notes: Vec::new(), buffers: Buffers::Host(stage) });
            }
        }
        let mut profile = whole.context("nothing ran")?.conclude(&options);
        profile.timeline = recording.map(TimelineGuard::finish);
        self.finish(profile, Buffers::Host(stage))
    }

    fn assess(
        &self,
        prepared: &PreparedPass<'_>,
        stage: &HostStage,
        gpu: &Gpu,
        options: &profile::Options,
        is_captured: bool,
    ) -> Result<Assessment> {
        let inputs = stage.resources(prepared)?;
        let PreparedPass { pass, entry, id, .. } = prepared;
        let candidate = Candidate { gpu, source: &pass.source, entry, id, options, groups: inputs.groups, is_captured };
        Ok(candidate.assess(Ok(inputs), self.job.timeout)?)
    }

    /// The one launch of a captured dispatch.
    pub(super) fn assess_first(mut self, gpu: &Gpu, options: &profile::Options) -> Result<Assessment> {
        let stage = HostStage::new(std::mem::take(&mut self.supplies))?;
        self.assess(&self.passes[0], &stage, gpu, options, true)
    }

    fn variables_whose_input(
        &self,
        pass: &PreparedPass<'_>,
        is_wanted: impl Fn(Option<&Input>) -> bool,
    ) -> Vec<String> {
        let names = pass.entry.variables.iter().map(|variable| variable.name.clone());
        names.filter(|name| is_wanted(self.job.inputs.get(pass.buffer_of(name)))).collect()
    }
}

pub(super) fn emulator_info(subgroup_size: u32) -> AdapterInfo {
    AdapterInfo {
        name: format!("Emulator with subgroups of {subgroup_size}"),
        vendor: Vendor::default(),
        kind: AdapterKind::Software,
        backend: "cpu".into(),
        driver: format!("gpumem {}", env!("CARGO_PKG_VERSION")),
    }
}

/// Whether the adapter cannot run a kernel that is otherwise sound.
pub(super) fn is_refusal(error: &anyhow::Error) -> bool {
    use Error::{Compile, Launch, LoopCut, Shader, TooLarge, Unsupported};
    matches!(
        error.downcast_ref(),
        Some(Shader(_) | Compile { .. } | LoopCut { .. } | TooLarge { .. } | Launch(_) | Unsupported(_))
    )
}
