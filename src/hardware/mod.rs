//! Facts that need no GPU: vendors, architectures, occupancy, models of GPUs, units, and CUDA's words for WGSL's things.

mod architecture;
mod banks;
mod catalog;
mod gpu_model;
mod occupancy;
mod rated;
mod units;
mod vendor;
mod vocabulary;

pub use architecture::{Architecture, UnknownArchitecture};
pub use banks::{Banks, Wavefronts};
pub use catalog::ModelError;
pub(crate) use gpu_model::GRANULE_BYTES;
pub use gpu_model::{Dram, Fit, GpuModel, IssueRates, L1Cache, L2Cache, L3Cache, LaunchCosts, SharedMemory};
pub use occupancy::{Block, Limit, Occupancy};
pub use rated::Rated;
pub use units::{Bytes, GIB, KIB, MIB, Seconds, significant};
pub use vendor::Vendor;
pub use vocabulary::Tier;
