//! Running a capture's dispatches again, and holding their outputs against the program's own.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Capture;
use super::archive::Damage;
use super::binding::View;
use super::dispatch::named;
use crate::gpu::{ActivityKind, Clock, Error, Gpu, Timeline, Timing};
use crate::job::emulated::{emulator_info, is_refusal};
use crate::job::{Finished, Job, JobError, Run};
use crate::probe::Estimate;
use crate::profile::OutputType;

/// Where the adapter cannot run a kernel: that of NVIDIA's, Apple's and recent AMD GPUs.
const USUAL_SUBGROUP_SIZE: u32 = 32;

/// How the replays of a kernel compare with what it gave in the program. The worst counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Agreement {
    /// Byte for byte.
    Identical,
    /// But for rounding.
    Close,
    /// There is no data, or it could not be run.
    NotReplayed,
    /// By more than rounding.
    Different,
}

/// The replays of one kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct KernelReplay {
    /// Its label, or a name made from its source.
    pub name: String,
    /// How often the program dispatched it.
    pub calls: u64,
    /// How many of those were run again.
    pub replayed: u64,
    /// Their time together, unless the emulator stood in for the adapter.
    pub seconds: Option<f64>,
    /// Its outputs against the program's own.
    pub outputs: Agreement,
    /// The first difference, or what kept it from the adapter.
    pub remark: Option<String>,
}

#[derive(Clone, Copy)]
enum Runner<'a> {
    Adapter { gpu: &'a Gpu, repeats: u32 },
    Emulator { subgroup_size: u32 },
}

impl Runner<'_> {
    fn run(self, job: &Job) -> Result<Finished<Run>> {
        let prepared = job.prepare().map_err(|error| error.0)?;
        let finished = match self {
            Self::Adapter { gpu, repeats } => prepared.run_repeatedly(gpu, repeats),
            Self::Emulator { subgroup_size } => prepared.emulate(subgroup_size),
        };
        finished.map_err(|error| error.0)
    }
}

/// Whether no later dispatch could run either.
pub(super) fn is_fatal(error: &anyhow::Error) -> bool {
    error.is::<Damage>() || error.downcast_ref().is_some_and(Error::is_fatal)
}

impl Capture {
    /// Runs each kept dispatch on its captured inputs, then times `repeats` more runs of it. The emulator stands in for
    /// what `gpu` cannot run.
    pub fn replay(&self, gpu: &Gpu, repeats: u32) -> Result<Run, JobError> {
        self.replay_all(Runner::Adapter { gpu, repeats }).map_err(JobError)
    }

    /// As [`Capture::replay`], on the CPU and with no adapter.
    pub fn emulate(&self, subgroup_size: u32) -> Result<Run, JobError> {
        crate::emulate::check_subgroup_size(subgroup_size).map_err(|error| JobError(error.into()))?;
        self.replay_all(Runner::Emulator { subgroup_size }).map_err(JobError)
    }

    fn replay_all(&self, runner: Runner<'_>) -> Result<Run> {
        let mut timeline = Timeline::default();
        let mut times = Vec::new();
        let mut kernels = Vec::new();
        for kernel in self.kernels() {
            let mut replay = KernelReplay {
                name: kernel.name,
                calls: kernel.calls,
                replayed: 0,
                seconds: Some(0.0),
                outputs: if kernel.kept.is_empty() { Agreement::NotReplayed } else { Agreement::Identical },
                remark: None,
            };
            for number in kernel.kept {
                match self.replay_one(number - 1, runner, &mut replay, &mut timeline, &mut times) {
                    Ok(()) => replay.replayed += 1,
                    Err(error) if is_fatal(&error) => return Err(error),
                    Err(error) => replay.note(Agreement::NotReplayed, format!("{error:#}")),
                }
            }
            replay.seconds = replay.seconds.filter(|_| replay.replayed > 0);
            kernels.push(replay);
        }
        if kernels.iter().all(|kernel| kernel.replayed == 0) {
            let cause = kernels.iter().find_map(|kernel| kernel.remark.as_deref());
            anyhow::bail!("nothing could be replayed: {}", cause.unwrap_or("the capture has no data"));
        }
        let untimed = || Estimate::of_times(&[Timing { seconds: 0.0, clock: Clock::Wall }], &[]);
        let total = times.into_iter().reduce(Estimate::followed_by).or_else(untimed).context("nothing ran")?;
        let (adapter, tuning) = match runner {
            Runner::Adapter { gpu, .. } => (gpu.info().clone(), Some(gpu.tuning())),
            Runner::Emulator { subgroup_size } => (emulator_info(subgroup_size), None),
        };
        Ok(Run {
            adapter,
            tuning,
            kernel_seconds: total.value,
            kernel: total,
            summary: timeline.summary(),
            managed: Vec::new(),
            timeline,
            program: Some(self.program()),
            kernels,
        })
    }

    fn replay_one(
        &self,
        index: usize,
        runner: Runner<'_>,
        replay: &mut KernelReplay,
        timeline: &mut Timeline,
        times: &mut Vec<Estimate>,
    ) -> Result<()> {
        let job = self.job_at(index)?;
        let finished = match runner.run(&job) {
            Ok(finished) => {
                replay.seconds = replay.seconds.map(|seconds| seconds + finished.result.kernel_seconds);
                times.push(finished.result.kernel);
                append_kernels(timeline, &finished.result.timeline, &replay.name);
                finished
            }
            Err(refusal) if matches!(runner, Runner::Adapter { .. }) && is_refusal(&refusal) => {
                let finished = Runner::Emulator { subgroup_size: USUAL_SUBGROUP_SIZE }.run(&job)?;
                replay.seconds = None;
                replay.remark.get_or_insert(format!("emulated, as the adapter cannot run it: {refusal:#}"));
                finished
            }
            Err(error) => return Err(error),
        };
        let entry = &self.kernels[self.manifest.kernel_of(index)].parsed()?.entry;
        let pass = &job.passes[0];
        for variable in entry.variables.iter().filter(|variable| variable.written) {
            let name = &variable.name;
            let binding = self.manifest.dispatches[index].binding_of(variable);
            let recorded = binding.and_then(|binding| Some((&binding.view, binding.after.as_ref()?)));
            let (view, after) = recorded.with_context(|| format!("the program's own `{name}` was not captured"))?;
            let replayed: Vec<u8> = finished.read(pass.buffer_of(name)).map_err(|error| error.0)?;
            let replayed = pass.windows.get(name).map_or(&replayed[..], |window| &replayed[window.clone()]);
            let expected = self.archive.data(after)?;
            let expected = expected.get(..replayed.len()).with_context(|| format!("`{name}` is cut short"))?;
            if expected == replayed {
                continue;
            }
            replay.outputs = replay.outputs.max(Agreement::Close);
            let format = if let View::Texture(texture) = view { Some(named(&texture.format)?) } else { None };
            let difference =
                OutputType::of(variable, format).and_then(|output| output.first_difference([expected, replayed]));
            if let Some((offset_bytes, [expected, found])) = difference {
                let mut remark = format!(
                    "in dispatch {}, `{name}` holds {found} at byte {offset_bytes}, where the program had {expected}",
                    index + 1
                );
                remark += match (entry.has_atomic_updates(), entry.uses_subgroups()) {
                    (true, _) => "; the order of atomics, a race or a stray index can do that",
                    (_, true) => "; another size of subgroup, a race or a stray index can do that",
                    _ => "; a race or a stray index can do that",
                };
                replay.note(Agreement::Different, remark);
            }
        }
        Ok(())
    }
}

impl KernelReplay {
    fn note(&mut self, outputs: Agreement, remark: String) {
        if outputs > self.outputs {
            self.outputs = outputs;
            self.remark = Some(remark);
        }
    }
}

/// End to end, as the time between replays is not the program's.
fn append_kernels(timeline: &mut Timeline, replay: &Timeline, name: &str) {
    for activity in replay.activities.iter().filter(|activity| activity.kind == ActivityKind::Kernel) {
        let mut activity = activity.clone();
        activity.name = name.into();
        activity.start_seconds = timeline.activities.last().map_or(0.0, |last| last.start_seconds + last.seconds);
        timeline.activities.push(activity);
    }
}
