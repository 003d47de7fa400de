//! What wgpu does not offer, and the APIs below it do.

mod capacity;
mod shared;
pub(super) use capacity::{adapter_bytes, capacity};
pub(super) use shared::{SHARED_ALIGNMENT, SharedMemory};

#[cfg(not(target_vendor = "apple"))]
mod capabilities;
#[cfg(not(target_vendor = "apple"))]
mod compiler;
#[cfg(not(target_vendor = "apple"))]
mod facts;
#[cfg(not(target_vendor = "apple"))]
mod vulkan;
#[cfg(not(target_vendor = "apple"))]
pub(super) use {
    compiler::{compile, tells_statistics},
    facts::facts,
    vulkan::{Importer, open_importing},
};

#[cfg(target_vendor = "apple")]
mod absent;
#[cfg(target_vendor = "apple")]
pub(super) use absent::{Importer, compile, facts, open_importing, tells_statistics};
