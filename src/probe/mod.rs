//! Measures an adapter's memory hierarchy.
//!
//! ```no_run
//! use gpumem::probe::{self, Plan};
//!
//! let outcome = probe::run(&gpumem::Gpu::open()?, &Plan::default(), &mut ());
//! println!("{:?} GB/s", outcome.map.value("global.copy"));
//! # Ok::<(), gpumem::Error>(())
//! ```

mod as_model;
mod harness;
mod infer;
mod probes;
mod result;
mod schedule;
mod simulated;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use serde::{Deserialize, Serialize};

pub use harness::benchmark::{Quantity, Workload};
pub use harness::series::Estimate;
pub(crate) use harness::stats::median;
pub(crate) use harness::yardstick::Yardstick;
pub(crate) use infer::effects::has_conflicts;
pub use infer::levels;
pub use result::{Conclusion, Cost, Curve, Disturbance, Limits, Map, Measurement, Point, Skipped};
pub use simulated::simulate;

use crate::gpu::{Clock, Counter, Error, Gpu, Result};
use harness::context::Context;
use harness::gauge::Gauge;
use harness::kernels::Kernels;
use harness::queue::{Queue, WorkCounts};
use harness::ramp;
use harness::sampler::TimeSampler;
use harness::settings::{self, Settings, Speed};
use schedule::{Runner, Schedule};

/// A family of probes. Each figure's id starts with its group's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Group {
    /// Live values and spilling
    Register,
    /// Private arrays
    Local,
    /// Workgroup memory
    Shared,
    /// Uniform buffers
    Constant,
    /// Textures and their cache
    Texture,
    /// Sizes, lines and sharing of the caches
    Cache,
    /// Storage buffers
    Global,
    /// Atomic additions
    Atomic,
    /// Launch costs, warp size and SMs
    Launch,
    /// Copies between host and GPU
    Transfer,
    /// Kernels on host memory
    Mapped,
    /// Unified memory, beside explicit copies
    Managed,
}

/// How long the probes may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    /// Under 5 s: smaller arrays, fewer kernel shapes and wider intervals.
    Quick,
    /// Under 20 s.
    #[default]
    Default,
    /// About a minute and a half.
    Thorough,
}

impl Effort {
    /// The one of three values that goes with this effort.
    pub(crate) fn pick<T>(self, quick: T, default: T, thorough: T) -> T {
        match self {
            Self::Quick => quick,
            Self::Default => default,
            Self::Thorough => thorough,
        }
    }
}

/// What to measure.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Only these groups; all if empty.
    pub groups: Vec<Group>,
    /// How long to take.
    pub effort: Effort,
    /// Set it from any thread to end the run with what has been measured.
    pub interrupt: Arc<AtomicBool>,
}

/// Follows a run. `()` is the observer that does nothing.
pub trait Observer {
    /// The probe `id` starts. `done` is the part of the run that is over, from 0 to 1.
    fn probe(&mut self, _id: &str, _done: f64) {}

    /// Whether [`Observer::workload`] should also be offered the last point of each curve, which takes time to set up.
    fn wants_workloads(&self) -> bool {
        false
    }

    /// Offers the tuned workload behind the figure `id`, for example to criterion.
    fn workload(&mut self, _id: &str, _quantity: Quantity, _work: &mut dyn Workload) -> Result<()> {
        Ok(())
    }
}

impl Observer for () {}

/// The end of a run.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// Whatever was measured.
    pub map: Map,
    /// What made the map partial, if anything did.
    pub error: Option<Error>,
}

/// Runs the probes. One that fails is listed as skipped, and the others go on while the device lives.
pub fn run(gpu: &Gpu, plan: &Plan, observer: &mut dyn Observer) -> Outcome {
    run_on_schedule(gpu, plan, Schedule::of(plan.effort), observer, |_| {}, |_| {})
}

/// `resize` may change the settings before any probe runs, and `inspect` is shown the context once all have.
fn run_on_schedule(
    gpu: &Gpu,
    plan: &Plan,
    schedule: Schedule,
    observer: &mut dyn Observer,
    resize: impl FnOnce(&mut Settings),
    inspect: impl FnOnce(&mut Context<'_>),
) -> Outcome {
    let prepare = || {
        let (queue, gauge, mut settings) = prepare(gpu, plan)?;
        resize(&mut settings);
        Ok((queue, gauge, settings))
    };
    fill_map(gpu, plan, schedule, observer, empty_map(gpu, plan.effort), prepare, inspect)
}

fn fill_map(
    gpu: &Gpu,
    plan: &Plan,
    schedule: Schedule,
    observer: &mut dyn Observer,
    mut map: Map,
    prepare: impl FnOnce() -> Result<(Queue, Gauge, Settings)>,
    inspect: impl FnOnce(&mut Context<'_>),
) -> Outcome {
    let start = Instant::now();
    let counted_before = COUNTERS.map(|counter| gpu.counted(counter));
    let error = match prepare() {
        Ok((queue, gauge, settings)) => {
            let sampler = TimeSampler::new(queue, gauge, &settings, &plan.interrupt);
            let mut runner = Runner::new(Context::new(gpu, sampler, observer, map), plan, schedule, start);
            runner.run();
            map = runner.findings();
            let sampler = &runner.context.sampler;
            map.clock_drift = sampler.gauge.drift();
            map.disturbance = sampler.gauge.disturbance();
            map.cost = Some(cost(gpu, counted_before, &sampler.queue));
            inspect(&mut runner.context);
            runner.error
        }
        Err(error) => {
            map.skipped
                .extend(probes::chosen(plan).map(|probe| Skipped { id: probe.id.into(), reason: error.to_string() }));
            Some(error)
        }
    };
    if gpu.clock() == Clock::Wall && !map.simulated {
        let reason = "this adapter has no sound GPU timestamps, so kernels are timed by the wall clock";
        map.skipped.insert(0, Skipped { id: "launch.timestamps".into(), reason: reason.into() });
    }
    if gpu.tuning().runs_on_cpu() {
        mark_issue_bound(&mut map);
    }
    map.partial = error.is_some();
    map.seconds = start.elapsed().as_secs_f64();
    Outcome { map, error }
}

/// Brings the clocks up, and sizes the probes for the adapter.
fn prepare(gpu: &Gpu, plan: &Plan) -> Result<(Queue, Gauge, Settings)> {
    let kernels = Kernels::new(gpu);
    let (threads, least_seconds) = settings::ramp(gpu.tuning(), plan.effort);
    let steps_a_second = ramp::ramp_up(&kernels, threads, least_seconds, &plan.interrupt)?;
    let mut queue = Queue::new(kernels)?;
    let speed = || Ok(Speed { steps_a_second, bytes_a_second: ramp::write_rate(&mut queue)? });
    let settings = Settings::new(gpu, plan.effort, speed)?;
    let gauge = Gauge::new(&mut queue, &settings)?;
    Ok((queue, gauge, settings))
}

const COUNTERS: [Counter; 5] =
    [Counter::RoundTrips, Counter::Submissions, Counter::Heartbeats, Counter::BusBytes, Counter::Pipelines];

fn cost(gpu: &Gpu, before: [u64; 5], queue: &Queue) -> Cost {
    let [round_trips, all_submissions, heartbeats, bus_bytes, pipelines] =
        std::array::from_fn(|index| gpu.counted(COUNTERS[index]) - before[index]);
    let submissions = all_submissions.saturating_sub(heartbeats);
    let WorkCounts { timed_runs, array_bytes, lap_loads, summed_words } = queue.tally;
    Cost { round_trips, submissions, timed_runs, bus_bytes, array_bytes, lap_loads, summed_words, pipelines }
}

fn empty_map(gpu: &Gpu, effort: Effort) -> Map {
    let limits = gpu.limits();
    Map {
        adapter: gpu.info().clone(),
        tuning: Some(gpu.tuning()),
        limits: Limits {
            workgroup_bytes: limits.max_compute_workgroup_storage_size.into(),
            uniform_binding_bytes: limits.max_uniform_buffer_binding_size,
            storage_binding_bytes: limits.max_storage_buffer_binding_size,
            memory_bytes: gpu.memory_bytes().filter(|_| !gpu.tuning().runs_on_cpu()),
        },
        effort,
        seconds: 0.0,
        partial: false,
        simulated: false,
        clock_drift: None,
        disturbance: None,
        cost: None,
        levels: levels::Levels::default(),
        measurements: Vec::new(),
        curves: Vec::new(),
        conclusions: Vec::new(),
        skipped: Vec::new(),
    }
}

/// A software driver spends several instructions on each lane of each access. Data that sits in the first
/// cache shows that cost alone, and any figure near it says little about memory.
fn mark_issue_bound(map: &mut Map) {
    const NEAR: f64 = 2.0;
    let first_point = |id| Some(map.curve(id)?.points.first()?.estimate.value);
    let least_ns = first_point("cache.latency");
    let most_rate = first_point("cache.bandwidth");
    for measurement in &mut map.measurements {
        let group = measurement.id.split('.').next();
        let value = measurement.estimate.value;
        measurement.issue_bound = match (group, measurement.unit.as_str()) {
            (Some("transfer" | "launch" | "managed"), _) => false,
            (Some("cache" | "global" | "mapped"), "ns") => least_ns.is_some_and(|least| value < NEAR * least),
            (Some("cache" | "global"), "GB/s")
                if measurement.id.ends_with("bandwidth") || measurement.id == "global.read" =>
            {
                most_rate.is_none_or(|most| value > most / NEAR)
            }
            _ => true,
        };
    }
}
