//! The profile of a whole program.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;

use super::Capture;
use super::flows::UsedRange;
use super::replay::is_fatal;
use crate::gpu::Gpu;
use crate::job::{Job, JobError};
use crate::profile::{Assessment, Options, Profile, ProgramAssessment};

/// The dispatches of a program share this many times the patience of one launch.
const PATIENCE_MULTIPLE: u32 = 12;
/// However many they are.
const LEAST_PATIENCE_DIVISOR: u32 = 20;
/// A measured time is the median of this many runs.
const TIMED_RUNS: u32 = 5;

const HOW_TO_GET_LINES: &str = "for its own lines and names, capture `cargo run` or a debug build, or make wgpu's \
                                instance with `InstanceFlags::DEBUG`";

impl Capture {
    /// Checks each kept dispatch in the emulator, and scales its time by the calls that it stands for. Times are also
    /// measured if `gpu` is a real one, or the capture is [`timed`](Capture::timed).
    pub fn profile(&self, gpu: &Gpu, options: &Options) -> Result<Profile, JobError> {
        self.profile_with_progress(gpu, options, || {}).map_err(JobError)
    }

    pub(crate) fn profile_with_progress(&self, gpu: &Gpu, options: &Options, progress: impl Fn()) -> Result<Profile> {
        let dispatches = self.chosen_dispatches();
        let options = Options { patience: share_of(options.patience, dispatches.len()), ..options.clone() };
        let is_timed = self.is_timed || options.map.is_some() || gpu.tuning().measures_kernels();
        let mut whole = ProgramAssessment::new(gpu, &options, self.program());
        for (kernel, calls) in self.chosen.iter().map(|kernel| &self.kernels[*kernel]).zip(self.kernels()) {
            whole.add_kernel(&kernel.name, &kernel.file, calls.calls);
        }
        let weights = self.weights();
        let mut used_ranges = HashMap::new();
        for index in dispatches {
            progress();
            let kernel = &self.kernels[self.manifest.kernel_of(index)];
            match self.job_at(index).and_then(|job| assess(&job, gpu, &options, is_timed)) {
                Ok(assessment) => {
                    UsedRange::note_all(self, index, &assessment, &mut used_ranges)?;
                    whole.add_dispatch(&kernel.name, assessment, weights[self.manifest.dispatches[index].kind]);
                }
                Err(error) if is_fatal(&error) => return Err(error),
                Err(error) => {
                    whole.add_gap(&kernel.name, format!("`{}` was not checked: {error:#}", kernel.name), None)
                }
            }
        }
        let mut without_source =
            self.chosen.iter().map(|kernel| &self.kernels[*kernel]).filter(|kernel| !kernel.has_source());
        if let Some(first) = without_source.next() {
            let others = match without_source.count() {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            let message = format!(
                "the program holds no WGSL of `{}`{others}, so lines are those of a translation of SPIR-V, in which wgpu \
                 may have clamped stray indices",
                first.name
            );
            whole.add_gap(&first.name, message, Some(HOW_TO_GET_LINES));
        }
        self.find_unused_results(&mut whole);
        self.find_oversized_bindings(&used_ranges, &mut whole);
        Ok(whole.conclude(&options))
    }
}

fn share_of(patience: Duration, dispatches: usize) -> Duration {
    let share = patience.saturating_mul(PATIENCE_MULTIPLE) / u32::try_from(dispatches.max(1)).unwrap_or(u32::MAX);
    share.clamp(patience / LEAST_PATIENCE_DIVISOR, patience)
}

fn assess(job: &Job, gpu: &Gpu, options: &Options, is_timed: bool) -> Result<Assessment> {
    let mut assessment = job.prepare().map_err(|error| error.0)?.assess_first(gpu, options)?;
    if is_timed && !assessment.is_endless {
        match job.prepare().and_then(|prepared| prepared.run_repeatedly(gpu, TIMED_RUNS)) {
            Ok(finished) => assessment.set_time(finished.result.kernel_seconds),
            Err(error) if is_fatal(&error.0) => return Err(error.0),
            Err(refusal) => assessment.add_gap(format!("it has no measured time: {refusal}")),
        }
    }
    Ok(assessment)
}
