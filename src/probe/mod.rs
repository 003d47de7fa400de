//! Measures an adapter's memory hierarchy.
//!
//! ```no_run
//! use gpumem::probe::{self, Plan};
//!
//! let outcome = probe::run(&gpumem::Gpu::open()?, &Plan::default(), &mut ());
//! println!("{:?} GB/s", outcome.map.value("global.copy"));
//! # Ok::<(), gpumem::Error>(())
//! ```

mod harness;
mod infer;
mod probes;
mod result;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use harness::sampler::{Estimate, Quantity, Workload};
pub(crate) use harness::stats::median;
pub use harness::yardstick::Yardstick;
pub use infer::levels;
pub use result::{Conclusion, Curve, Limits, Map, Measurement, Point, Skipped};

use crate::gpu::{AdapterKind, Clock, Error, Gpu, Result, host};
use crate::hardware::{GIB, MIB};
use harness::context::Context;
use harness::ramp;
use probes::{
    atomic, cache, chase, constant, launch, local, managed, mapped, pattern, register, shared, stream, texture,
    transfer,
};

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

struct Probe {
    group: Group,
    id: &'static str,
    /// Its part of a default run.
    seconds: f64,
    run: fn(&mut Context<'_>) -> Result<()>,
}

/// In running order. Streaming comes first, as some cards raise their memory clock only under load.
const PROBES: &[Probe] = &[
    Probe { group: Group::Global, id: "global", seconds: 2.8, run: stream::global },
    Probe { group: Group::Global, id: "global.patterns", seconds: 0.7, run: pattern::all },
    Probe { group: Group::Launch, id: "launch", seconds: 0.6, run: launch::all },
    Probe { group: Group::Cache, id: "cache.latency", seconds: 3.6, run: chase::latency },
    Probe { group: Group::Cache, id: "cache.bandwidth", seconds: 0.6, run: stream::by_working_set },
    Probe { group: Group::Cache, id: "cache.structure", seconds: 0.9, run: cache::structure },
    Probe { group: Group::Register, id: "register", seconds: 0.5, run: register::all },
    Probe { group: Group::Local, id: "local", seconds: 0.5, run: local::all },
    Probe { group: Group::Shared, id: "shared", seconds: 0.9, run: shared::all },
    Probe { group: Group::Constant, id: "constant", seconds: 0.6, run: constant::all },
    Probe { group: Group::Texture, id: "texture", seconds: 0.7, run: texture::all },
    Probe { group: Group::Atomic, id: "atomic", seconds: 0.2, run: atomic::all },
    Probe { group: Group::Transfer, id: "transfer", seconds: 1.8, run: transfer::all },
    Probe { group: Group::Mapped, id: "mapped", seconds: 0.4, run: mapped::all },
    Probe { group: Group::Managed, id: "managed", seconds: 1.0, run: managed::all },
];

/// How long the probes may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    fn pick<T>(self, quick: T, default: T, thorough: T) -> T {
        match self {
            Self::Quick => quick,
            Self::Default => default,
            Self::Thorough => thorough,
        }
    }

    fn sweeps(self) -> usize {
        self.pick(8, 24, 64)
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
    let start = Instant::now();
    let yardstick = Yardstick::of(gpu);
    let mut context = Context {
        gpu,
        harness: harness::sampler::Harness {
            shortest_run_seconds: shortest_run_seconds(gpu, plan.effort),
            tolerance: plan.effort.pick(0.03, 0.01, 0.003),
            fewest_samples: plan.effort.pick(2, 3, 9),
            whole_sweeps: plan.effort.pick(2, 5, 8),
            interrupted: &plan.interrupt,
            yardstick: yardstick.as_ref().ok().and_then(Option::as_ref),
        },
        map: empty_map(gpu, plan.effort),
        observer,
        memory_bytes: memory_allowance(gpu),
        read_shape: None,
        deadline: start,
    };
    let probes: Vec<&Probe> =
        PROBES.iter().filter(|probe| plan.groups.is_empty() || plan.groups.contains(&probe.group)).collect();
    let ramp = ramp::Ramp::up(&context);
    if gpu.clock() == Clock::Wall {
        context.skip(
            "launch.timestamps",
            "this adapter has no sound GPU timestamps, so kernels are timed by the wall clock",
        );
    }
    let mut error = ramp.as_ref().err().or(yardstick.as_ref().err()).cloned();
    let all_seconds: f64 = probes.iter().map(|probe| probe.seconds).sum();
    let (scale, mut done_seconds) = (plan.effort.pick(0.12, 0.9, 5.0), 0.0);
    for probe in probes {
        if let Some(fatal) = error.as_ref().filter(|error| ends_the_run(error)) {
            context.skip(probe.id, fatal.to_string());
            continue;
        }
        context.observer.probe(probe.id, done_seconds / all_seconds);
        done_seconds += probe.seconds;
        // A probe that overran takes time from the next, but never more than half.
        let (now, allowed) = (Instant::now(), Duration::from_secs_f64(probe.seconds * scale));
        context.deadline = (context.deadline + allowed).clamp(now + allowed / 2, now + allowed.mul_f64(1.5));
        if let Err(failure) = (probe.run)(&mut context) {
            context.skip(probe.id, failure.to_string());
            if !matches!(failure, Error::Unsupported(_)) && (error.is_none() || ends_the_run(&failure)) {
                error = Some(failure);
            }
        }
    }
    let mut map = context.map;
    map.clock_drift = ramp.ok().filter(|_| error.is_none()).and_then(|ramp| ramp.drift().ok());
    if gpu.is_software() {
        mark_issue_bound(&mut map);
    }
    (map.partial, map.seconds) = (error.is_some(), start.elapsed().as_secs_f64());
    Outcome { map, error }
}

/// A thousand ticks at least. A software driver's timestamps also count the waking of its threads, which
/// varies by a tenth of a millisecond.
fn shortest_run_seconds(gpu: &Gpu, effort: Effort) -> f64 {
    let least = if gpu.is_software() { effort.pick(1.2e-3, 2e-3, 4e-3) } else { effort.pick(3e-4, 6e-4, 2e-3) };
    (1000.0 * f64::from(gpu.queue().get_timestamp_period()) * 1e-9).max(least)
}

fn ends_the_run(error: &Error) -> bool {
    matches!(error, Error::Interrupted | Error::DeviceLost | Error::Timeout(_))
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
            memory_bytes: gpu.memory_bytes().filter(|_| !gpu.is_software()),
        },
        effort,
        seconds: 0.0,
        partial: false,
        clock_drift: None,
        levels: levels::Levels::default(),
        measurements: Vec::new(),
        curves: Vec::new(),
        conclusions: Vec::new(),
        skipped: Vec::new(),
    }
}

/// At most half of what there is, since a driver that pages in silence would be measured in its place.
fn memory_allowance(gpu: &Gpu) -> u64 {
    let host_bytes = host::system_memory().available_bytes / 2;
    match gpu.info().kind {
        AdapterKind::Software => host_bytes.min(GIB + 256 * MIB),
        AdapterKind::Discrete => gpu.memory_bytes().map_or(GIB + 512 * MIB, |bytes| bytes / 2),
        _ => gpu.memory_bytes().map_or(GIB + 512 * MIB, |bytes| bytes / 2).min(host_bytes),
    }
}

/// A software driver spends several instructions on each lane of each access. Data that sits in the first
/// cache shows that cost alone, and any figure near it says little about memory.
fn mark_issue_bound(map: &mut Map) {
    const NEAR: f64 = 2.0;
    let first_point = |id| Some(map.curve(id)?.points.first()?.estimate.value);
    let (least_ns, most_rate) = (first_point("cache.latency"), first_point("cache.bandwidth"));
    for measurement in &mut map.measurements {
        let (group, value) = (measurement.id.split('.').next(), measurement.estimate.value);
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
