//! Unified addressing: which memory is this, and whose?

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use bytemuck::Pod;
use parking_lot::RwLock;

use super::copy::ReadEnd;
use super::host::HostMemory;
use super::{CopySource, Memory};
use crate::gpu::Gpu;

/// CUDA's kinds of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Ordinary host memory, unknown to any GPU.
    Pageable,
    /// In a [`PinnedBuffer`](super::PinnedBuffer).
    Pinned,
    /// In a [`MappedBuffer`](super::MappedBuffer).
    Mapped,
    /// In a [`ManagedBuffer`](crate::ManagedBuffer).
    Managed,
    /// In a [`DeviceBuffer`](super::DeviceBuffer).
    Device,
    /// In a [`ConstantBuffer`](super::ConstantBuffer).
    Constant,
    /// In a [`Texture`](super::Texture).
    Texture,
}

/// The answer of [`locate`], like `cudaPointerAttributes`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// What kind of memory it is.
    pub kind: MemoryKind,
    /// The GPU that it was allocated through; `None` for pageable memory.
    pub gpu: Option<Gpu>,
    /// Whether that GPU reaches it directly, and not through staging or a mirror.
    pub direct: bool,
}

/// Host allocations by start address, with their lengths.
static REGISTRY: RwLock<BTreeMap<usize, (usize, Weak<HostMemory>)>> = RwLock::new(BTreeMap::new());

pub(super) fn register(memory: &Arc<HostMemory>, bytes: usize) {
    REGISTRY.write().insert(memory.pages.start().addr().get(), (bytes, Arc::downgrade(memory)));
}

pub(super) fn unregister(memory: &HostMemory) {
    REGISTRY.write().remove(&memory.pages.start().addr().get());
}

/// The pinned or mapped memory that holds all of a range of addresses, and the range's offset in it.
pub(super) fn containing(address: usize, bytes: usize) -> Option<(Arc<HostMemory>, u64)> {
    let registry = REGISTRY.read();
    let (start, (length, memory)) = registry.range(..=address).next_back()?;
    let offset = address - start;
    (offset < *length && bytes <= length - offset).then(|| Some((memory.upgrade()?, offset as u64)))?
}

/// Where a buffer, texture or host slice lives.
pub fn locate<'a, T: Pod>(memory: impl Into<CopySource<'a, T>>) -> Place {
    match memory.into().0 {
        ReadEnd::Pageable(bytes) => locate_pointer(bytes.as_ptr()),
        ReadEnd::Texture(image) => Place { kind: MemoryKind::Texture, gpu: Some(image.gpu.clone()), direct: true },
        ReadEnd::Region(region) => match region.memory {
            Memory::Device(memory) => Place { kind: memory.kind, gpu: Some(memory.gpu.clone()), direct: true },
            Memory::Host(memory) => host_place(&memory),
        },
    }
}

/// Where a host pointer points, like `cudaPointerGetAttributes`. It is never dereferenced.
pub fn locate_pointer<T>(pointer: *const T) -> Place {
    let pageable = Place { kind: MemoryKind::Pageable, gpu: None, direct: false };
    containing(pointer.addr(), 0).map_or(pageable, |(memory, _)| host_place(&memory))
}

fn host_place(memory: &HostMemory) -> Place {
    Place { kind: memory.kind, gpu: Some(memory.owner.clone()), direct: memory.import(&memory.owner).is_some() }
}
