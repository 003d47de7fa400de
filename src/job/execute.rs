//! Running a prepared job on an adapter, and reading what a job left.

use std::borrow::Cow;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytemuck::Pod;

use super::error::JobError;
use super::host::HostStage;
use super::prepare::PreparedJob;
use super::result::Run;
use super::stage::Stage;
use super::streamed::StreamedArray;
use crate::gpu::{Gpu, Timeline, Timing};
use crate::probe::{Estimate, Yardstick};

/// A job that has run, with its buffers.
pub struct Finished<R> {
    /// A [`Run`] or a [`Profile`](crate::profile::Profile).
    pub result: R,
    /// What was lost in saving, such as values that an image cannot hold.
    pub notes: Vec<String>,
    pub(super) buffers: Buffers,
}

pub(super) enum Buffers {
    Device(Stage),
    Host(HostStage),
}

impl Buffers {
    fn download(&self, name: &str) -> Result<Cow<'_, [u8]>> {
        match self {
            Self::Device(stage) => stage.download(name),
            Self::Host(stage) => stage.download(name).map(Cow::from),
        }
    }
}

impl<R> Finished<R> {
    /// The buffer or texture `name`, in WGSL's layout.
    pub fn read<T: Pod>(&self, name: &str) -> Result<Vec<T>, JobError> {
        let elements = self.buffers.download(name).and_then(|bytes| {
            let wanted = std::any::type_name::<T>();
            let is_whole = bytes.len().is_multiple_of(size_of::<T>());
            ensure!(is_whole, "`{name}` has {} bytes, which is no whole number of `{wanted}`", bytes.len());
            Ok(bytemuck::pod_collect_to_vec(&bytes))
        });
        elements.map_err(JobError)
    }
}

/// Stops the timeline when it is dropped, so that a job which fails does not leave it running.
pub(super) struct TimelineGuard<'a>(&'a Gpu);

impl<'a> TimelineGuard<'a> {
    pub(super) fn start(gpu: &'a Gpu) -> Self {
        gpu.start_timeline();
        Self(gpu)
    }

    pub(super) fn finish(self) -> Timeline {
        self.0.stop_timeline()
    }
}

impl Drop for TimelineGuard<'_> {
    fn drop(&mut self) {
        self.0.stop_timeline();
    }
}

pub(super) fn with_timeout<R>(gpu: &Gpu, timeout: Option<Duration>, work: impl FnOnce() -> R) -> R {
    let before = gpu.timeout();
    gpu.set_timeout(timeout.or(before));
    let outcome = work();
    gpu.set_timeout(before);
    outcome
}

impl PreparedJob<'_> {
    /// Runs every pass in order, and saves the outputs. It takes a timeline, and so ends any that was started.
    pub fn run(self, gpu: &Gpu) -> Result<Finished<Run>, JobError> {
        self.run_repeatedly(gpu, 0)
    }

    /// As [`PreparedJob::run`], and then times `repeats` more runs from the same inputs.
    pub fn run_repeatedly(mut self, gpu: &Gpu, repeats: u32) -> Result<Finished<Run>, JobError> {
        self.time(gpu, repeats).map_err(JobError)
    }

    fn time(&mut self, gpu: &Gpu, repeats: u32) -> Result<Finished<Run>> {
        // So that a kernel which the adapter refuses costs no upload.
        self.passes.iter().try_for_each(|prepared| prepared.launch(gpu).map(drop))?;
        let recording = TimelineGuard::start(gpu);
        // A repeat needs its inputs again.
        let streamed = if repeats == 0 { self.take_streamed(gpu)? } else { Vec::new() };
        let mut stage = Stage::new(gpu, std::mem::take(&mut self.supplies), self.job.is_all_managed, repeats > 0)?;
        let mut replacements = Vec::new();
        for (name, StreamedArray { buffer, output }) in streamed {
            stage.add_managed(&name, buffer);
            replacements.extend(output.map(|output| (name, output)));
        }
        let first = self.run_passes(gpu, &mut stage)?;
        for (name, (path, _)) in &replacements {
            stage.write_out(name)?;
            self.outputs.retain(|(_, output)| output.path != *path);
        }
        let downloads = self.outputs.iter().map(|(name, _)| stage.download(name)).collect::<Result<Vec<_>>>()?;
        let timeline = recording.finish();
        let notes = self.save(downloads)?;
        for (_, (path, replacement)) in replacements {
            replacement.finish().with_context(|| format!("cannot write {}", path.display()))?;
        }
        let managed = stage.managed();
        let kernel = match repeats {
            0 => Estimate::of_times(&[first], &[]),
            _ => self.repeat(gpu, &mut stage, repeats)?,
        };
        let kernel = kernel.context("nothing ran")?;
        let result = Run {
            adapter: gpu.info().clone(),
            tuning: Some(gpu.tuning()),
            kernel_seconds: kernel.value,
            kernel,
            summary: timeline.summary(),
            managed,
            timeline,
            program: None,
            kernels: Vec::new(),
        };
        Ok(Finished { result, notes, buffers: Buffers::Device(stage) })
    }

    fn take_streamed(&mut self, gpu: &Gpu) -> Result<Vec<(String, StreamedArray)>> {
        let mut streamed = Vec::new();
        for (name, supply) in &self.supplies {
            let output = self.outputs.iter().find(|(saved, _)| saved == name).map(|(_, output)| output);
            streamed.extend(
                StreamedArray::of(gpu, supply, output, self.job.is_all_managed)?.map(|array| (name.clone(), array)),
            );
        }
        self.supplies.retain(|name, _| streamed.iter().all(|(taken, _)| taken != name));
        Ok(streamed)
    }

    fn repeat(&self, gpu: &Gpu, stage: &mut Stage, repeats: u32) -> Result<Option<Estimate>> {
        let yardstick = Yardstick::of(gpu)?;
        let mut times = Vec::new();
        let mut yardstick_seconds = Vec::new();
        for _ in 0..repeats {
            stage.restore()?;
            times.push(self.run_passes(gpu, stage)?);
            if let Some(yardstick) = &yardstick {
                yardstick_seconds.push(yardstick.seconds()?);
            }
        }
        Ok(Estimate::of_times(&times, &yardstick_seconds))
    }

    /// Every pass in order, and the time of their kernels.
    fn run_passes(&self, gpu: &Gpu, stage: &mut Stage) -> Result<Timing> {
        with_timeout(gpu, self.job.timeout, || {
            let mut times = Vec::new();
            for prepared in &self.passes {
                let launch = stage.launch(gpu, prepared)?;
                for _ in 0..prepared.pass.repeat {
                    times.push(launch.time_batch(1)?);
                }
            }
            Ok(times.into_iter().sum())
        })
    }

    /// Saves the outputs, and says what was lost. All are read first, so that a fault in one changes no file.
    fn save(&self, downloads: Vec<Cow<'_, [u8]>>) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        for ((name, output), bytes) in self.outputs.iter().zip(downloads) {
            let losses = output.write(&bytes)?;
            if !losses.is_empty() {
                notes.push(format!("`{name}` as {}: {}", output.path.display(), losses.join("; ")));
            }
        }
        Ok(notes)
    }

    pub(super) fn finish<R>(&self, result: R, buffers: Buffers) -> Result<Finished<R>> {
        let notes = self.save(self.outputs.iter().map(|(name, _)| buffers.download(name)).collect::<Result<_>>()?)?;
        Ok(Finished { result, notes, buffers })
    }
}
