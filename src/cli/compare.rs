//! `gpumem compare`.

use std::path::PathBuf;

use crate::report::{Comparison, Report};
use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::outputs::{Forms, Outputs};
use super::saved::read_result;
use super::{CheckFailed, tell};

pub const DEFAULT_THRESHOLD_PERCENT: f64 = 10.0;

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:
  gpumem compare nvidia.json amd.json --html vendors.html
  gpumem compare main.json branch.json --fail-on-regression
  gpumem compare main-*.json --vs branch-*.json --fail-on-regression
  gpumem compare fleet/*.json")]
pub struct Arguments {
    /// Results of probe, run or profile. Each is held against the first; five or more of one adapter, against their median
    #[arg(value_name = "RESULT.json", required = true)]
    results: Vec<PathBuf>,
    /// Runs of the other side. The results before it are then runs of the first side, and medians are compared
    #[arg(long, value_name = "RESULT.json", num_args = 1..)]
    vs: Vec<PathBuf>,
    /// Exit with 1 if a figure is worse, past both the threshold and the noise between runs
    #[arg(long)]
    fail_on_regression: bool,
    /// Exit with 1 only if the predicted time of a profile is worse, which no noise can cause
    #[arg(long, conflicts_with = "fail_on_regression")]
    fail_on_predicted: bool,
    /// The smallest change that counts
    #[arg(long, value_name = "PERCENT", default_value_t = DEFAULT_THRESHOLD_PERCENT, value_parser = percent)]
    threshold: f64,
    #[command(flatten)]
    outputs: Outputs,
}

fn percent(text: &str) -> Result<f64> {
    text.trim()
        .trim_end_matches('%')
        .parse()
        .ok()
        .filter(|percent| (0.0..1e6).contains(percent))
        .context("expected a percentage, such as 10")
}

fn read_all(paths: &[PathBuf]) -> Result<Vec<(String, Report)>> {
    let results: Vec<Result<_>> =
        paths.par_iter().map(|path| Ok((path.display().to_string(), read_result(path)?.report))).collect();
    // In order, so that the error is always the first file's.
    results.into_iter().collect()
}

pub fn run(arguments: &Arguments) -> Result<()> {
    ensure!(arguments.results.len() + arguments.vs.len() >= 2, "it takes two results to compare");
    let inputs = arguments.results.iter().chain(&arguments.vs).map(PathBuf::as_path);
    arguments.outputs.check(Forms::Common, &Vec::from_iter(inputs))?;
    let threshold = arguments.threshold / 100.0;
    let comparison = match arguments.vs.is_empty() {
        true => Comparison::new(read_all(&arguments.results)?, threshold)?,
        false => Comparison::of_runs(&[read_all(&arguments.results)?, read_all(&arguments.vs)?], threshold)?,
    };
    let fails = match arguments.fail_on_predicted {
        true => comparison
            .is_predicted_slower()
            .context("these results have no predicted time for a common GPU, with the caches alike")?,
        false => arguments.fail_on_regression && comparison.has_regression(),
    };
    let passes_despite_regression = arguments.fail_on_predicted && !fails && comparison.has_regression();
    arguments.outputs.deliver(Report::Compare(comparison))?;
    if passes_despite_regression {
        tell("note", "no predicted time has grown past the threshold, so --fail-on-predicted passes");
    }
    ensure!(!fails, CheckFailed("there is a regression"));
    Ok(())
}
