//! `gpumem run`, and what `gpumem profile` shares with it.

mod job;
mod plan;
pub mod profile;
mod stage;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gpumem::probe::{Estimate, Yardstick};
use gpumem::report::{Report, Run, chrome_trace};
use gpumem::{Gpu, Timeline, Timing};

use super::DeviceChoice;
use super::data::Input;
use super::files::{check_outputs, is_dash, save};
use super::outputs::{Forms, Outputs, with_command};
use job::Job;
use plan::{PreparedJob, Supplies};
use stage::Stage;

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:
  gpumem run saxpy.wgsl --threads 1M --bind a=2 --bind x=x.npy --bind y=rand:1M --save y=y.npy
  gpumem run blur.wgsl --threads 512,512 --bind src=in.png --fill zeros --save dst=out.png
  gpumem run passes.toml --repeat 20 --trace trace.json")]
pub struct Arguments {
    /// Time this many more runs, each from the same inputs, and report their median and interval
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    repeat: Option<u32>,
    #[command(flatten)]
    common: Common,
}

/// What `run` and `profile` share.
#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    job: job::Arguments,
    /// Save the timeline as a Chrome trace, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceChoice,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let common = &arguments.common;
    let job = common.job(Forms::Benchmark, &[])?;
    let gpu = common.device.open()?;
    let (plan, supplies) = PreparedJob::new(&gpu, &job)?;
    let (mut stage, first, timeline) =
        common.execute(&gpu, &plan, supplies, arguments.repeat.is_some(), |stage| run_once(stage, &plan))?;
    let managed = stage.managed();
    gpu.set_timeout(common.job.timeout);
    let (mut times, mut readings) = (vec![first], Vec::new());
    if let Some(repeats) = arguments.repeat {
        let yardstick = Yardstick::of(&gpu)?;
        times.clear();
        for _ in 0..repeats {
            stage.restore()?;
            times.push(run_once(&mut stage, &plan)?);
            readings.extend(yardstick.as_ref().map(Yardstick::seconds).transpose()?);
        }
    }
    let kernel = Estimate::of_times(&times, &readings).context("nothing ran")?;
    let run = Run {
        adapter: gpu.info().clone(),
        tuning: Some(gpu.tuning()),
        kernel_seconds: kernel.value,
        kernel,
        summary: timeline.summary(),
        managed,
        timeline,
    };
    common.deliver(&job, Report::Run(run))
}

impl Common {
    /// Reads the job, and checks that all its outputs can be written. `inputs` are further files that it reads.
    fn job(&self, forms: Forms, inputs: &[&Path]) -> Result<Job> {
        self.outputs.check(forms, &[])?;
        let job = self.job.job()?;
        let data_files = job
            .inputs
            .values()
            .filter_map(|input| if let Input::File(path) = input { Some(path.as_path()) } else { None });
        // A variable may be saved over an input, to update it in place; a report may not.
        check_outputs(
            self.written(&job),
            &job.files.iter().map(PathBuf::as_path).chain(inputs.iter().copied()).collect::<Vec<_>>(),
        )?;
        check_outputs(self.reports(), &data_files.collect::<Vec<&Path>>())?;
        Ok(job)
    }

    fn reports(&self) -> impl Iterator<Item = &Path> {
        self.outputs.paths().chain(self.trace.as_deref())
    }

    fn written<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Path> {
        self.reports().chain(job.saves.iter().map(|(_, path)| path.as_path()))
    }

    /// Uploads, does `passes` under the timeout, and saves the outputs and the timeline of it all.
    fn execute<R>(
        &self,
        gpu: &Gpu,
        plan: &PreparedJob<'_>,
        supplies: Supplies,
        will_repeat: bool,
        passes: impl FnOnce(&mut Stage) -> Result<R>,
    ) -> Result<(Stage, R, Timeline)> {
        self.job.budget.into_iter().try_for_each(|bytes| gpu.set_managed_budget(bytes))?;
        gpu.start_timeline();
        let mut stage = Stage::new(gpu, plan, supplies, self.job.budget.is_some(), will_repeat)?;
        gpu.set_timeout(self.job.timeout);
        let outcome = passes(&mut stage)?;
        gpu.set_timeout(None);
        let results = plan.outputs.iter().map(|(name, _)| stage.download(name)).collect::<Result<Vec<_>>>()?;
        let timeline = gpu.stop_timeline();
        plan.outputs.iter().zip(results).try_for_each(|((_, output), bytes)| output.write(&bytes))?;
        self.trace.iter().try_for_each(|path| save(path, |file| file.write_all(chrome_trace(&timeline).as_bytes())))?;
        Ok((stage, outcome, timeline))
    }

    fn deliver(&self, job: &Job, report: Report) -> Result<()> {
        self.outputs.deliver_saved(&with_command(report), !self.written(job).any(is_dash))
    }
}

/// Every pass in order, and the time of their kernels.
fn run_once(stage: &mut Stage, plan: &PreparedJob<'_>) -> Result<Timing> {
    let mut times = Vec::new();
    for step in &plan.steps {
        let launch = stage.launch(step)?;
        for _ in 0..step.pass.repeat {
            times.push(launch.time_batch(1)?);
        }
    }
    Ok(times.into_iter().sum())
}
