//! Zero-copy memory: `cudaHostAlloc` with `cudaHostAllocMapped`.

use bytemuck::Pod;

use super::buffer::{Buffer, HostVisible};
use super::kinds::MemoryKind;
use crate::gpu::{Gpu, Result};

/// The kind of a [`MappedBuffer`].
pub enum Mapped {}

impl HostVisible for Mapped {}

/// Host memory that kernels use in place, on any number of GPUs in turn.
///
/// Where a GPU can neither import host memory nor share its own, or its atomics do not work there, kernels use a copy that
/// is brought up to date when the other side has written.
pub type MappedBuffer<T> = Buffer<T, Mapped>;

impl Gpu {
    /// `len` zeroed elements of mapped memory. They count against the cap on pinned memory.
    pub fn mapped<T: Pod>(&self, len: usize) -> Result<MappedBuffer<T>> {
        Buffer::on_host(self, len, MemoryKind::Mapped)
    }
}
