//! `gpumem export`.

use std::path::PathBuf;

use anyhow::Result;

use super::job::DispatchChoice;
use super::outputs::print;
use super::{tell, tell_notes};
use crate::job::Capture;
use crate::report::capture_list;

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:
  gpumem export app.gpumem                               list its kernels and dispatches
  gpumem export app.gpumem --kernel-name blur -o blur    then: gpumem profile blur/job.toml")]
pub struct Arguments {
    /// A capture
    #[arg(value_name = "FILE.gpumem")]
    file: PathBuf,
    #[command(flatten)]
    choice: DispatchChoice,
    /// The folder to write into; without it, the kernels are listed
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let capture = arguments.choice.narrow(Capture::open(&arguments.file)?)?;
    let Some(folder) = &arguments.output else { return print(&capture_list(&capture)) };
    let number = arguments.choice.number(&capture)?;
    tell_notes(&capture.export(number, folder)?);
    tell("exported", &format!("dispatch {number} as {}", folder.join("job.toml").display()));
    Ok(())
}
