//! The real probes against a model's clock. If they do not find the model's own figures, one of the two is wrong.

use std::time::Duration;

use super::harness::gauge::Gauge;
use super::harness::kernels::Kernels;
use super::harness::queue::Queue;
use super::harness::settings::{Settings, Speed};
use super::harness::simulator::Simulator;
use super::schedule::Schedule;
use super::{Group, Map, Observer, Outcome, Plan, Skipped, empty_map, fill_map, probes};
use crate::gpu::{AdapterInfo, AdapterKind, Error, Gpu, Result};
use crate::hardware::GpuModel;

/// The others test what a model does not describe, such as the host's link, or takes from no measurement.
const MODELLED: [Group; 5] = [Group::Global, Group::Launch, Group::Cache, Group::Shared, Group::Constant];
/// Of the kernel that brings a GPU's clocks up.
const INSTRUCTIONS_A_STEP: f64 = 3.0;

/// Runs the probes as they would on the GPU that `model` describes, and gives a map that is marked as simulated.
///
/// `gpu` only generates their data. It can be any adapter, opened with the discrete or the integrated tuning.
pub fn simulate(gpu: &Gpu, model: &GpuModel, plan: &Plan, observer: &mut dyn Observer) -> Result<Outcome> {
    if gpu.tuning().runs_on_cpu() {
        return Err(Error::Unsupported("a model is probed with the discrete or the integrated tuning".into()));
    }
    let (modelled, others): (Vec<_>, Vec<_>) = probes::chosen(plan).partition(|probe| MODELLED.contains(&probe.group));
    if modelled.is_empty() {
        return Err(Error::Unsupported(
            "a model has only the groups global, launch, cache, shared and constant".into(),
        ));
    }
    let plan = Plan { groups: modelled.iter().map(|probe| probe.group).collect(), ..plan.clone() };
    let adapter = AdapterInfo {
        name: format!("{} (simulated)", model.name),
        vendor: model.architecture().vendor,
        kind: if gpu.tuning().has_bus() { AdapterKind::Discrete } else { AdapterKind::Integrated },
        backend: "model".into(),
        driver: format!("gpumem {}", env!("CARGO_PKG_VERSION")),
    };
    let mut empty = Map { adapter, simulated: true, ..empty_map(gpu, plan.effort) };
    empty.limits.memory_bytes = None;
    let prepare = || {
        let lanes_a_second = model.issue.integer_lanes * f64::from(model.sms) * model.clock_mhz * 1e6;
        let speed =
            Speed { steps_a_second: lanes_a_second / INSTRUCTIONS_A_STEP, bytes_a_second: model.dram.gb_per_s * 1e9 };
        let settings = Settings::new(gpu, plan.effort, || Ok(speed))?;
        let mut queue = Queue::simulated(Kernels::new(gpu), Simulator::new(model.clone()))?;
        let gauge = Gauge::new(&mut queue, &settings)?;
        Ok((queue, gauge, settings))
    };
    // A model has no noise for more rounds to outvote.
    let schedule = Schedule { rounds: 1, fewest_rounds: 1, planned: Duration::ZERO, limit: Duration::ZERO };
    let mut seconds = 0.0;
    let mut outcome = fill_map(gpu, &plan, schedule, observer, empty, prepare, |context| {
        seconds = context.sampler.queue.simulator.as_ref().map_or(0.0, |simulator| simulator.seconds);
    });
    let map = &mut outcome.map;
    map.seconds = seconds;
    map.cost = None;
    let reason = "a model does not describe it";
    map.skipped.extend(others.into_iter().map(|probe| Skipped { id: probe.id.into(), reason: reason.into() }));
    Ok(outcome)
}
