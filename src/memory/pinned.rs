//! Page-locked memory: `cudaHostAlloc`.

use bytemuck::Pod;

use super::buffer::{Buffer, HostVisible};
use super::kinds::MemoryKind;
use crate::gpu::{Gpu, Result};

/// The kind of a [`PinnedBuffer`].
pub enum Pinned {}

impl HostVisible for Pinned {}

/// Host memory that the GPU copies to and from directly, without staging and without the host waiting.
///
/// Where a GPU cannot import host memory, copies pass through staging.
pub type PinnedBuffer<T> = Buffer<T, Pinned>;

impl Gpu {
    /// `len` zeroed elements of pinned memory.
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        Buffer::on_host(self, len, MemoryKind::Pinned)
    }
}
