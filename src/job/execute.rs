//! Running or profiling a prepared job, and reading what it left.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytemuck::Pod;

use super::data::Input;
use super::error::JobError;
use super::prepare::{PreparedJob, PreparedPass};
use super::result::Run;
use super::stage::Stage;
use crate::gpu::{Gpu, Timeline, Timing};
use crate::probe::{Estimate, Yardstick};
use crate::profile::{self, Profile};

/// A job that has run, with its buffers still on the GPU.
pub struct Finished<R> {
    /// A [`Run`] or a [`Profile`].
    pub result: R,
    /// What was lost in saving, such as values that an image cannot hold.
    pub notes: Vec<String>,
    stage: Stage,
}

impl<R> Finished<R> {
    /// The buffer or texture `name`, in WGSL's layout.
    pub fn read<T: Pod>(&self, name: &str) -> Result<Vec<T>, JobError> {
        let elements = self.stage.download(name).and_then(|bytes| {
            let wanted = std::any::type_name::<T>();
            let is_whole = bytes.len().is_multiple_of(size_of::<T>());
            ensure!(is_whole, "`{name}` has {} bytes, which is no whole number of `{wanted}`", bytes.len());
            Ok(bytemuck::pod_collect_to_vec(&bytes))
        });
        elements.map_err(JobError)
    }
}

/// Stops the timeline when it is dropped, so that a job which fails does not leave it running.
struct Recording<'a>(&'a Gpu);

impl<'a> Recording<'a> {
    fn start(gpu: &'a Gpu) -> Self {
        gpu.start_timeline();
        Self(gpu)
    }

    fn finish(self) -> Timeline {
        self.0.stop_timeline()
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        self.0.stop_timeline();
    }
}

fn with_timeout<R>(gpu: &Gpu, timeout: Option<Duration>, work: impl FnOnce() -> R) -> R {
    let before = gpu.timeout();
    gpu.set_timeout(timeout.or(before));
    let outcome = work();
    gpu.set_timeout(before);
    outcome
}

impl PreparedJob<'_> {
    /// Runs every pass in order, and saves the outputs. It takes a timeline, and so ends any that was started.
    pub fn run(self) -> Result<Finished<Run>, JobError> {
        self.run_repeatedly(0)
    }

    /// As [`PreparedJob::run`], and then times `repeats` more runs from the same inputs.
    pub fn run_repeatedly(mut self, repeats: u32) -> Result<Finished<Run>, JobError> {
        self.time(repeats).map_err(JobError)
    }

    /// In place of [`PreparedJob::run`]. The passes share [`profile::Options::patience`].
    pub fn profile(mut self, options: &profile::Options) -> Result<Finished<Profile>, JobError> {
        let executed = self.execute(false, |job, stage| job.profile_passes(stage, options));
        let (mut finished, timeline) = executed.map_err(JobError)?;
        finished.result.timeline = Some(timeline);
        Ok(finished)
    }

    fn time(&mut self, repeats: u32) -> Result<Finished<Run>> {
        let (Finished { result: first, notes, mut stage }, timeline) = self.execute(repeats > 0, Self::run_passes)?;
        let managed = stage.managed();
        let kernel = match repeats {
            0 => Estimate::of_times(&[first], &[]),
            _ => self.repeat(&mut stage, repeats)?,
        };
        let kernel = kernel.context("nothing ran")?;
        let result = Run {
            adapter: self.gpu.info().clone(),
            tuning: Some(self.gpu.tuning()),
            kernel_seconds: kernel.value,
            kernel,
            summary: timeline.summary(),
            managed,
            timeline,
        };
        Ok(Finished { result, notes, stage })
    }

    fn repeat(&self, stage: &mut Stage, repeats: u32) -> Result<Option<Estimate>> {
        let yardstick = Yardstick::of(self.gpu)?;
        let mut times = Vec::new();
        let mut yardstick_seconds = Vec::new();
        for _ in 0..repeats {
            stage.restore()?;
            times.push(with_timeout(self.gpu, self.job.timeout, || self.run_passes(stage))?);
            if let Some(yardstick) = &yardstick {
                yardstick_seconds.push(yardstick.seconds()?);
            }
        }
        Ok(Estimate::of_times(&times, &yardstick_seconds))
    }

    /// Uploads the inputs, does `passes`, and saves the outputs.
    fn execute<R>(
        &mut self,
        will_repeat: bool,
        passes: impl FnOnce(&Self, &mut Stage) -> Result<R>,
    ) -> Result<(Finished<R>, Timeline)> {
        let recording = Recording::start(self.gpu);
        let supplies = std::mem::take(&mut self.supplies);
        let mut stage = Stage::new(self.gpu, supplies, self.job.is_all_managed, will_repeat)?;
        let result = with_timeout(self.gpu, self.job.timeout, || passes(self, &mut stage))?;
        // All are read before any is saved, so that a fault in one changes no file.
        let downloads = self.outputs.iter().map(|(name, _)| stage.download(name)).collect::<Result<Vec<_>>>()?;
        let timeline = recording.finish();
        let mut notes = Vec::new();
        for ((name, output), bytes) in self.outputs.iter().zip(downloads) {
            let losses = output.write(&bytes)?;
            if !losses.is_empty() {
                notes.push(format!("`{name}` as {}: {}", output.path.display(), losses.join("; ")));
            }
        }
        Ok((Finished { result, notes, stage }, timeline))
    }

    /// Every pass in order, and the time of their kernels.
    fn run_passes(&self, stage: &mut Stage) -> Result<Timing> {
        let mut times = Vec::new();
        for prepared in &self.passes {
            let launch = stage.launch(prepared)?;
            for _ in 0..prepared.pass.repeat {
                times.push(launch.time_batch(1)?);
            }
        }
        Ok(times.into_iter().sum())
    }

    fn profile_passes(&self, stage: &mut Stage, options: &profile::Options) -> Result<Profile> {
        let launches = self.job.passes.iter().map(|pass| pass.repeat).fold(0, u32::saturating_add);
        let mut options = options.clone();
        options.patience /= launches;
        let mut whole: Option<Profile> = None;
        for prepared in &self.passes {
            options.generated = self.generated_variables(prepared);
            let launch = stage.launch(prepared)?;
            for _ in 0..prepared.pass.repeat {
                let profile = launch.profile_with(&options)?;
                match &mut whole {
                    Some(whole) => whole.merge(profile),
                    None => whole = Some(profile),
                }
            }
        }
        whole.context("nothing ran")
    }

    /// The variables of a pass whose data is made up.
    fn generated_variables(&self, pass: &PreparedPass<'_>) -> Vec<String> {
        let is_generated =
            |name: &String| matches!(self.job.inputs.get(pass.buffer_of(name)), None | Some(Input::Generated(..)));
        pass.entry.variables.iter().map(|variable| variable.name.clone()).filter(is_generated).collect()
    }
}
