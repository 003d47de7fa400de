//! What managed memory tells of itself.

use serde::{Deserialize, Serialize};

/// Where the pages of a range are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Residency {
    /// All of them.
    pub pages: usize,
    /// Those that anything has written.
    pub populated: usize,
    /// Those that are up to date in host memory.
    pub on_host: usize,
    /// Those that the GPU has, perhaps as well.
    pub on_gpu: usize,
}

/// What has moved for one buffer, as nvprof counts it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Migrations {
    /// Uploaded.
    pub bytes_to_device: u64,
    /// Written back.
    pub bytes_to_host: u64,
    /// Uploads, each of a run of pages.
    pub migrations_to_device: u64,
    /// Write-backs, likewise.
    pub migrations_to_host: u64,
    /// Pages that a kernel needed and its GPU lacked.
    pub faults: u64,
    /// Pages that the host needed and only a GPU had.
    pub host_faults: u64,
    /// Pages that a GPU gave up for room.
    pub evictions: u64,
}

impl std::iter::Sum for Migrations {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut total = Self::default();
        for one in all {
            total.bytes_to_device += one.bytes_to_device;
            total.bytes_to_host += one.bytes_to_host;
            total.migrations_to_device += one.migrations_to_device;
            total.migrations_to_host += one.migrations_to_host;
            total.faults += one.faults;
            total.host_faults += one.host_faults;
            total.evictions += one.evictions;
        }
        total
    }
}
