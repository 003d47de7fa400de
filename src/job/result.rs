//! What running a job measured.

use serde::{Deserialize, Serialize};

use super::KernelReplay;
use crate::gpu::{AdapterInfo, Timeline, Total, Tuning};
use crate::managed::Migrations;
use crate::probe::Estimate;
use crate::profile::CapturedProgram;

/// One job's launches and copies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Run {
    /// Where it ran.
    pub adapter: AdapterInfo,
    /// Whose code paths were taken. Release 0.1 did not record it, and took those of the adapter's own kind.
    pub tuning: Option<Tuning>,
    /// The time of all its kernels: the median, if it was repeated.
    pub kernel_seconds: f64,
    /// The same, with its interval.
    pub kernel: Estimate,
    /// Totals of `timeline` by name.
    pub summary: Vec<Total>,
    /// What moved for each array in managed memory, in the first run.
    pub managed: Vec<ManagedUse>,
    /// Everything that the first run did.
    pub timeline: Timeline,
    /// Where it is the replay of a capture.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<CapturedProgram>,
    /// The kernels of that capture.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<KernelReplay>,
}

/// One managed array's migrations.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ManagedUse {
    /// The buffer's name.
    pub name: String,
    /// What moved.
    #[serde(flatten)]
    pub migrations: Migrations,
}
