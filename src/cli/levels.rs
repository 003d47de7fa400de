//! `gpumem levels`.

use std::path::PathBuf;

use crate::hardware::Vendor;
use crate::probe::levels::detect;
use crate::report::{CurveLevels, Report, read_curve_from};
use anyhow::{Context, Result};

use super::outputs::{Forms, Outputs};
use crate::job::files::read_text;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Rows of working set in bytes and latency in any unit; "-" is stdin
    #[arg(value_name = "CURVE.csv")]
    curve: PathBuf,
    /// The GPU's maker, which settles how levels are grouped and named
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    vendor: Vendor,
    /// The columns of working set and of latency, by name or by number from 1
    #[arg(long, value_name = "SIZE,LATENCY", value_parser = column_pair)]
    columns: Option<[String; 2]>,
    #[command(flatten)]
    outputs: Outputs,
}

fn column_pair(text: &str) -> Result<[String; 2]> {
    let (size, latency) = text.split_once(',').context("expected two columns, as in 1,3")?;
    Ok([size.into(), latency.into()])
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let path = &arguments.curve;
    arguments.outputs.check(Forms::Common, &[path])?;
    let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
    let columns = arguments.columns.as_ref().map(|[size, latency]| [size.as_str(), latency.as_str()]);
    let curve = read_curve_from(&text, columns).with_context(|| path.display().to_string())?;
    let levels = detect(&curve.points, arguments.vendor);
    arguments.outputs.deliver(Report::Levels(CurveLevels { levels, curve }))
}
