//! Registers: the rate of arithmetic against the number of values that are live.

use super::compiled::{self, InMemory};
use crate::gpu::Result;
use crate::probe::Quantity;
use crate::probe::harness::context::Context;
use crate::probe::harness::kernels::wgsl;
use crate::probe::harness::lanes::Spec;
use crate::probe::harness::yardstick::stirred;
use crate::probe::infer::effects;
use crate::shader::Entry;

/// Fewer resident warps cost less than this leaves, and a spilled value far more.
const KEPT_WITHOUT_SPILLS: f64 = 0.6;

/// The driver's word on spilling, once it has been asked.
#[derive(Default)]
struct Spilling(Option<InMemory>);

pub(crate) fn entry(live: u64) -> Result<Entry> {
    wgsl!("register.wgsl").entry(&[], &[("LIVE", live)])
}

/// The most live values that do not spill: by the driver's word, or else the last before `rates` fall for good.
pub(crate) fn budget(spilling: InMemory, rates: &[(f64, f64)]) -> Option<f64> {
    match spilling {
        InMemory::From(first) => rates.iter().map(|(live, _)| *live).rfind(|live| *live < first as f64),
        InMemory::Never => None,
        InMemory::Unknown => effects::knee(rates, KEPT_WITHOUT_SPILLS),
    }
}

pub(crate) fn all(context: &mut Context<'_>) -> Result<()> {
    let gpu = context.gpu;
    let settings = context.settings;
    let counts = settings.live_values;
    let kernel = context.kernel(wgsl!("register.wgsl"), &[])?;
    let threads = (context.settings.filling_threads / 4).max(2048);
    let spec = Spec {
        x_unit: "live values",
        words: &|_| threads * 4,
        max_turns: &|_| 8192,
        quantity: &|live| Quantity::Operations(threads * live * 2),
        launch: &|live, turns| kernel.launch().set("LIVE", live as u32).value("given", turns).threads(threads),
        twin: &stirred,
    };
    let curve = context.sweep("register.live", &mut spec.on(gpu)?, counts.iter().copied(), 1.0)?;
    let fastest = curve.points.iter().max_by(|a, b| a.estimate.value.total_cmp(&b.estimate.value));
    context.adopt("register.rate", &curve, fastest);

    let ask = || compiled::in_memory(&compiled::ask_driver(gpu, settings.effort, counts, entry));
    let spilling = *context.notes::<Spilling>().0.get_or_insert_with(ask);
    if let InMemory::From(first) = spilling {
        context.conclude("register.spills_from", Some(first as f64), "values");
    }
    let budget = budget(spilling, &curve.highs());
    context.conclude("register.budget", budget, "values");
    if budget.is_some() {
        let slowest = curve.points.last().map(|point| point.estimate);
        context.compare("register.spill.cost", context.estimate("register.rate"), slowest);
    }
    Ok(())
}
