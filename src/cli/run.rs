//! `gpumem run`.

use anyhow::{Result, ensure};

use super::job::JobArguments;
use super::outputs::Forms;
use super::{CheckFailed, interrupt, tell_notes};
use crate::job::{Agreement, Capture};
use crate::report::Report;

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:
  gpumem run saxpy.wgsl --threads 1M --bind a=2 --bind x=x.npy --bind y=rand:1M --save y=y.npy
  gpumem run blur.wgsl --threads 512,512 --bind src=in.png --fill zeros --save dst=out.png
  gpumem run passes.toml --repeat 20 --trace trace.json
  gpumem run app.gpumem --verify")]
pub struct Arguments {
    /// Time this many more runs, each from the same inputs, and report their median and interval
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    repeat: Option<u32>,
    /// Run on the CPU, with no adapter, for features and subgroup sizes that yours lacks
    #[arg(long, conflicts_with_all = ["repeat", "budget", "adapter", "tuning"])]
    emulate: bool,
    /// The lanes of an emulated subgroup: 4, 8, 16, 32, 64 or 128
    #[arg(long, value_name = "N", default_value_t = 32, requires = "emulate")]
    subgroup_size: u32,
    /// For a capture, fail unless every kernel gives the program's own outputs, but for rounding
    #[arg(long)]
    verify: bool,
    #[command(flatten)]
    job: JobArguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    if let Some(capture) = arguments.job.whole_capture()? {
        return replay(arguments, &capture);
    }
    ensure!(!arguments.verify, "--verify is for a whole capture, or one kernel of it");
    let job = arguments.job.read(Forms::Benchmark, &[])?;
    let gpu = (!arguments.emulate).then(|| arguments.job.open_gpu(true)).transpose()?;
    let prepared = job.prepare()?;
    tell_notes(prepared.notes());
    let finished = match gpu {
        None => prepared.emulate(arguments.subgroup_size)?,
        Some(gpu) => {
            interrupt::watch_for_hangs(&gpu, job.timeout);
            prepared.run_repeatedly(&gpu, arguments.repeat.unwrap_or(0))?
        }
    };
    tell_notes(&finished.notes);
    arguments.job.save_trace(&finished.result.timeline)?;
    arguments.job.deliver(Some(&job), Report::Run(finished.result))
}

fn replay(arguments: &Arguments, capture: &Capture) -> Result<()> {
    arguments.job.check_reports(Forms::Benchmark, std::iter::empty(), &[])?;
    let run = if arguments.emulate {
        capture.emulate(arguments.subgroup_size)?
    } else {
        let gpu = arguments.job.open_gpu(true)?;
        interrupt::watch_for_hangs(&gpu, arguments.job.timeout);
        // The first run of each also compiles it.
        capture.replay(&gpu, arguments.repeat.unwrap_or(1))?
    };
    let agrees = run.kernels.iter().all(|kernel| kernel.outputs <= Agreement::Close);
    arguments.job.save_trace(&run.timeline)?;
    arguments.job.deliver(None, Report::Run(run))?;
    ensure!(agrees || !arguments.verify, CheckFailed("not every kernel gave the program's own outputs"));
    Ok(())
}
