//! `gpumem query`.

use crate::report::Report;
use anyhow::Result;

use super::AdapterChoice;
use super::outputs::{Forms, Outputs};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    adapter: AdapterChoice,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    arguments.outputs.check(Forms::Common, &[])?;
    let only = arguments.adapter.adapter.as_deref().filter(|_| !arguments.adapter.is_all());
    arguments.outputs.deliver(Report::Query(crate::query::query(only)?))
}
