//! `gpumem probe`.

use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::hardware::{GpuModel, Vendor};
use crate::probe::{self, Effort, Group, Observer, Outcome, Plan};
use crate::report::{Comparison, Report};
use crate::{Error, Gpu, Options, Tuning};
use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::compare::DEFAULT_THRESHOLD_PERCENT;
use super::gpus::read_model;
use super::outputs::{Forms, Outputs};
use super::{DeviceChoice, interrupt, tell};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Measure only these groups
    #[arg(long, value_name = "GROUP,...", value_enum, value_delimiter = ',', ignore_case = true)]
    only: Vec<Group>,
    /// Take under 5 s, with smaller arrays and wider intervals
    #[arg(long, conflicts_with = "thorough")]
    quick: bool,
    /// Take about five times as long, with larger arrays and tighter intervals
    #[arg(long)]
    thorough: bool,
    /// Simulate the probes on this model: a name from `gpumem gpus`, a model file or a saved map
    #[arg(long, value_name = "MODEL")]
    gpu: Option<String>,
    #[command(flatten)]
    device: DeviceChoice,
    #[command(flatten)]
    outputs: Outputs,
}

/// Drawn on stderr, and only on a terminal.
struct ProgressDisplay(ProgressBar);

const STEPS: u64 = 1000;

impl Observer for ProgressDisplay {
    fn probe(&mut self, id: &str, done: f64) {
        self.0.set_message(id.to_owned());
        self.0.set_position((done * STEPS as f64) as u64);
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let is_all = arguments.device.adapter.is_all();
    let adapters = if is_all { crate::query::query(None)?.adapters.len() } else { 1 };
    let model = arguments.gpu.as_deref().map(read_model).transpose()?;
    ensure!(model.is_none() || !is_all, "a model needs only one adapter, to generate its data");
    let forms = if adapters > 1 || model.is_some() { Forms::Common } else { Forms::Benchmark };
    arguments.outputs.check(forms, &Vec::from_iter(arguments.gpu.iter().map(std::path::Path::new)))?;
    let effort = match (arguments.quick, arguments.thorough) {
        (true, _) => Effort::Quick,
        (_, true) => Effort::Thorough,
        _ => Effort::Default,
    };
    let plan = Plan { groups: arguments.only.clone(), effort, ..Plan::default() };
    interrupt::handle_ctrl_c(Some(plan.interrupt.clone()))?;
    let options = |index: usize| match is_all {
        true => Options { adapter: Some(index.to_string()), ..arguments.device.options() },
        false => arguments.device.options(),
    };
    let mut maps = Vec::new();
    let mut failure = None;
    for index in 0..adapters {
        match measure(options(index), model.as_ref(), &plan) {
            Ok(Outcome { map, error }) => {
                maps.push((format!("{index}: {}", map.adapter.backend), Report::Probe(map)));
                failure = error.map(anyhow::Error::from).or(failure);
            }
            Err(error) if adapters > 1 => {
                tell("note", &format!("adapter {index} is left out: {error}"));
                failure = Some(error);
            }
            Err(error) => return Err(error),
        }
        if plan.interrupt.load(Ordering::Relaxed) && index + 1 < adapters {
            failure = Some(Error::Interrupted.into());
            break;
        }
    }
    let report = if maps.len() > 1 {
        Some(Report::Compare(Comparison::new(maps, DEFAULT_THRESHOLD_PERCENT / 100.0)?))
    } else {
        maps.pop().map(|(_, map)| map)
    };
    report.into_iter().try_for_each(|report| arguments.outputs.deliver(report))?;
    failure.map_or(Ok(()), Err)
}

fn measure(mut options: Options, model: Option<&GpuModel>, plan: &Plan) -> Result<Outcome> {
    if let Some(model) = model {
        let shares_memory = matches!(model.architecture().vendor, Vendor::Apple | Vendor::Intel);
        options.tuning.get_or_insert(if shares_memory { Tuning::Integrated } else { Tuning::Discrete });
    }
    let gpu = Gpu::open_with(&options)?;
    // No submission is planned to take a tenth of a second.
    gpu.set_timeout(Some(Duration::from_secs(60)));
    let bar =
        ProgressBar::new(STEPS).with_style(ProgressStyle::with_template("{spinner} {bar:40} {elapsed:>3} {msg}")?);
    bar.enable_steady_tick(Duration::from_millis(250));
    let mut progress = ProgressDisplay(bar);
    let outcome = match model {
        Some(model) => probe::simulate(&gpu, model, plan, &mut progress),
        None => Ok(probe::run(&gpu, plan, &mut progress)),
    };
    progress.0.finish_and_clear();
    Ok(outcome?)
}
