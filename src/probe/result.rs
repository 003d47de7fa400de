//! What a run of the probes found.

use serde::{Deserialize, Serialize};

use super::levels::Levels;
use super::{Effort, Estimate};
use crate::gpu::{AdapterInfo, Tuning};

/// One adapter's memory hierarchy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Map {
    /// What was measured.
    pub adapter: AdapterInfo,
    /// Whose code paths were taken. Release 0.1 did not record it, and took those of the adapter's own kind.
    pub tuning: Option<Tuning>,
    /// The adapter's own word on its sizes.
    pub limits: Limits,
    /// How long the probes were given.
    pub effort: Effort,
    /// How long they took.
    pub seconds: f64,
    /// Whether the run ended early or lost a probe to an error. `skipped` says why.
    pub partial: bool,
    /// Whether every time is a model's prediction. `seconds` is then what one round's kernels would take.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub simulated: bool,
    /// Time of a fixed arithmetic kernel in the last round, over its time in the first. Far from 1, the clocks moved.
    pub clock_drift: Option<f64>,
    /// How often that kernel was slow. Release 0.1 recorded neither this nor the cost.
    pub disturbance: Option<Disturbance>,
    /// What the run asked of the GPU and the link.
    pub cost: Option<Cost>,
    /// The caches in the `cache.latency` curve.
    #[serde(flatten)]
    pub levels: Levels,
    /// Single figures.
    pub measurements: Vec<Measurement>,
    /// Figures against a parameter.
    pub curves: Vec<Curve>,
    /// What the curves say about the hardware.
    pub conclusions: Vec<Conclusion>,
    /// What was not measured, and why.
    pub skipped: Vec<Skipped>,
}

/// How other work, or falling clocks, slowed the reference kernel that runs between samples.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Disturbance {
    /// The part of all samples beside which it was slow, from 0 to 1.
    pub slow_share: f64,
    /// How many times its normal time it typically took then.
    pub slowdown: f64,
}

/// Counts of a run's work. Unlike its time, they tell what it would take on another machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Cost {
    /// Times that the host waited for the GPU.
    pub round_trips: u64,
    /// Submissions to the queue, without those that only keep the clocks up.
    pub submissions: u64,
    /// Runs that were timed, to calibrate or as samples.
    pub timed_runs: u64,
    /// Bytes copied between host and device, and those of mapped memory that grids had bound.
    pub bus_bytes: u64,
    /// Bytes of whole arrays that kernels generated, streamed and checked.
    pub array_bytes: u64,
    /// Loads that a lone invocation made one after another, only to warm a cache.
    pub lap_loads: u64,
    /// Words that the host computed, to check the kernels' sums.
    pub summed_words: u64,
    /// Kernels compiled.
    pub pipelines: u64,
}

/// Sizes that the driver reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Limits {
    /// Shared memory that one workgroup may use.
    pub workgroup_bytes: u64,
    /// The largest uniform binding.
    pub uniform_binding_bytes: u64,
    /// The largest storage binding.
    pub storage_binding_bytes: u64,
    /// The device's own memory, where the backend tells.
    pub memory_bytes: Option<u64>,
}

/// One figure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Measurement {
    /// Its group, a dot, and its name.
    pub id: String,
    /// `GB/s`, `Gop/s` or `ns`.
    pub unit: String,
    /// The figure and its spread.
    #[serde(flatten)]
    pub estimate: Estimate,
    /// The winning kernel shape, or the route and placement of a transfer.
    pub method: Option<String>,
    /// For a streaming kernel, the winning shape alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<String>,
    /// For a streaming kernel, the size of each array.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub array_bytes: Option<u64>,
    /// On a software adapter: the figure shows how fast the driver's code runs, more than how fast memory is.
    pub issue_bound: bool,
}

/// A figure against a parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Curve {
    /// Its group, a dot, and its name.
    pub id: String,
    /// What `x` counts.
    pub x_unit: String,
    /// The unit of the figures.
    pub unit: String,
    /// In ascending `x`.
    pub points: Vec<Point>,
}

/// One point of a [`Curve`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
pub struct Point {
    /// The parameter.
    pub x: u64,
    /// The figure there.
    #[serde(flatten)]
    pub estimate: Estimate,
}

/// Something inferred from measurements.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Conclusion {
    /// Its group, a dot, and its name.
    pub id: String,
    /// `None` where the measurements show no such effect.
    pub value: Option<f64>,
    /// The unit of `value`; `x` for a ratio.
    pub unit: String,
}

/// A probe or figure that was left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Skipped {
    /// The figure's id, or the start that several share.
    pub id: String,
    /// Why.
    pub reason: String,
}

impl Map {
    /// Whose code paths were taken.
    pub fn tuning(&self) -> Tuning {
        Tuning::recorded(self.tuning, &self.adapter)
    }

    /// The measurement called `id`.
    pub fn measurement(&self, id: &str) -> Option<&Measurement> {
        self.measurements.iter().find(|measurement| measurement.id == id)
    }

    /// The value of the measurement or conclusion called `id`.
    pub fn value(&self, id: &str) -> Option<f64> {
        self.measurement(id).map(|measurement| measurement.estimate.value).or_else(|| self.conclusion(id)?.value)
    }

    /// The conclusion called `id`, if its probe ran.
    pub fn conclusion(&self, id: &str) -> Option<&Conclusion> {
        self.conclusions.iter().find(|conclusion| conclusion.id == id)
    }

    /// The best rate of global memory, in GB/s.
    pub fn peak_rate(&self) -> Option<f64> {
        ["read", "write", "copy", "triad"]
            .iter()
            .filter_map(|name| self.value(&format!("global.{name}")))
            .reduce(f64::max)
    }

    /// The curve called `id`.
    pub fn curve(&self, id: &str) -> Option<&Curve> {
        self.curves.iter().find(|curve| curve.id == id)
    }
}

impl Curve {
    /// The point at `x`.
    pub fn at(&self, x: u64) -> Option<&Point> {
        self.points.iter().find(|point| point.x == x)
    }

    pub(super) fn estimate(&self, x: u64) -> Option<Estimate> {
        self.at(x).map(|point| point.estimate)
    }

    /// The top of each interval: for a rate its best, since noise only slows a kernel; for a latency its median.
    pub(crate) fn highs(&self) -> Vec<(f64, f64)> {
        self.points.iter().map(|point| (point.x as f64, point.estimate.high)).collect()
    }

    /// Each point's `x` and value.
    pub fn pairs(&self) -> Vec<(f64, f64)> {
        self.points.iter().map(|point| (point.x as f64, point.estimate.value)).collect()
    }
}
