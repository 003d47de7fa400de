//! `gpumem tune`.

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::gpus::ModelChoice;
use super::job::JobArguments;
use super::outputs::Forms;
use super::{CheckFailed, interrupt};
use crate::job::Tuner;
use crate::profile::Options;
use crate::report::Report;

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Give --set and --define lists of values. A grid may use their names, as in N/TILE, rounded up.

Examples:
  gpumem tune blur.wgsl --threads 1024,1024 --fill rand --set X=8,16,32 --set Y=1,4,8 --gpu h100,m1
  gpumem tune sum.wgsl --groups 1Mi/256/ITEMS --bind x=rand:1Mi --bind sum=zeros:1 --define ITEMS=1,4,16
  gpumem tune app.gpumem --kernel-name blur --set TILE=8,16,32")]
pub struct Arguments {
    /// Compare only these buffers between variants; by default all that are written
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    check: Vec<String>,
    #[command(flatten)]
    models: ModelChoice,
    #[command(flatten)]
    job: JobArguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let variants = arguments.job.read_variants(Forms::Common, &Vec::from_iter(arguments.models.files()))?;
    let options = Options { gpus: arguments.models.models()?, caches: arguments.models.caches(), ..Options::default() };
    let gpu = arguments.job.open_gpu(options.gpus.is_empty())?;
    let any_job = variants.iter().find_map(|(_, job)| job.as_ref().ok()).cloned();
    any_job.iter().for_each(|job| interrupt::watch_for_hangs(&gpu, job.timeout));
    let progress =
        ProgressBar::new(variants.len() as u64).with_style(ProgressStyle::with_template("variant {pos} of {len}")?);
    let mut tuner = Tuner::new().comparing(&arguments.check);
    for (set, job) in variants {
        tuner = match job {
            Ok(job) => tuner.variant(set, job),
            Err(error) => tuner.refused(set, format!("{error:#}")),
        };
    }
    let ranking = tuner.run_with_progress(&gpu, &options, || progress.inc(1));
    progress.finish_and_clear();
    let ranking = ranking?;
    let has_any = !ranking.variants.is_empty();
    arguments.job.deliver(None, Report::Tune(ranking))?;
    ensure!(has_any, CheckFailed("every variant was dropped"));
    Ok(())
}
