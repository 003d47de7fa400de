//! `gpumem run`.

use anyhow::Result;

use super::job::JobArguments;
use super::outputs::Forms;
use super::{interrupt, tell_notes};
use crate::report::Report;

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
    job: JobArguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let job = arguments.job.read(Forms::Benchmark, &[])?;
    let gpu = arguments.job.open_gpu()?;
    interrupt::watch_for_hangs(&gpu, &job);
    let prepared = job.prepare(&gpu)?;
    tell_notes(prepared.notes());
    let finished = prepared.run_repeatedly(arguments.repeat.unwrap_or(0))?;
    tell_notes(&finished.notes);
    arguments.job.save_trace(&finished.result.timeline)?;
    arguments.job.deliver(&job, Report::Run(finished.result))
}
