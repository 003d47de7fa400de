//! `gpumem report`.

use std::path::PathBuf;

use anyhow::Result;

use super::outputs::{Forms, Outputs};
use super::saved::read_result;

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Example:\n  gpumem report map.json --html map.html")]
pub struct Arguments {
    /// What any command saved with --json; "-" is stdin
    #[arg(value_name = "RESULT.json")]
    result: PathBuf,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    arguments.outputs.check(Forms::BenchmarkAndSarif, &[&arguments.result])?;
    arguments.outputs.deliver_saved(&read_result(&arguments.result)?, true)
}
