//! What a comparison found.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::gpu::AdapterInfo;
use crate::probe::Map;
use crate::profile::{Finding, Op, Position};

/// Several results of one kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Comparison {
    /// In the order given.
    pub results: Vec<Compared>,
    /// Whether they are like machines, each held against the median. If not, each is held against the first.
    pub is_fleet: bool,
    /// The smallest change that counts, as a share.
    pub threshold: f64,
    /// One for each figure that any of them has.
    pub rows: Vec<Row>,
    /// What makes whole results hard to compare.
    pub warnings: Vec<String>,
    /// For two profiles: each access whose cost differs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accesses: Vec<AccessChange>,
    /// For two profiles: the errors and advice that only the first has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixed: Vec<Finding>,
    /// Those that only the second has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<Finding>,
}

/// One access in the source, in two profiles.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AccessChange {
    /// What it accesses.
    pub variable: String,
    /// What it does.
    pub op: Op,
    /// `None` if it is new.
    pub before: Option<AccessCost>,
    /// `None` if it is gone.
    pub after: Option<AccessCost>,
}

/// An access in one profile, over the whole launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AccessCost {
    /// Where it is.
    #[serde(flatten)]
    pub position: Position,
    /// As in [`Counts`](crate::profile::Counts).
    pub requests: u64,
    /// As in [`Counts`](crate::profile::Counts).
    pub moved_bytes: u64,
}

/// One of the results in a [`Comparison`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Compared {
    /// Its file, or its adapter.
    pub name: String,
    /// Where it ran.
    pub adapter: AdapterInfo,
    /// How many runs it stands for, if several. Its values are their medians.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs: Option<usize>,
    /// All of it, or of its first run, where a few maps are compared.
    pub map: Option<Map>,
}

/// One figure in every result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Row {
    /// As in a map, but that caches are `cache.first` and `cache.last`.
    pub id: String,
    /// Its unit.
    pub unit: String,
    /// Which way it improves.
    pub better: Better,
    /// The first result's value, or a fleet's median.
    pub baseline: Option<f64>,
    /// By result.
    pub values: Vec<Option<f64>>,
    /// By result.
    pub verdicts: Vec<Verdict>,
    /// How the clocks, routes or sizes behind the values differ, if they do.
    pub flag: Option<String>,
    /// Whether it is a predicted time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_predicted: bool,
}

/// A value against its baseline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Within the threshold.
    Same,
    /// Past the threshold but within the noise between runs, or not measured alike.
    Unclear,
    /// Past both, for the better.
    Better,
    /// Past both, for the worse: a regression.
    Worse,
    /// Past the threshold, in a figure that has no better side.
    Differs,
    /// One of the two lacks it.
    Missing,
}

/// Which way a figure improves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Better {
    /// A rate.
    Higher,
    /// A time or a cost.
    Lower,
    /// A property of the hardware.
    Neither,
}
