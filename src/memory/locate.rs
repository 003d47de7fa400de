//! Unified addressing: which memory is this, and whose?

use bytemuck::Pod;

use super::copy::CopySource;
use super::host::{HOST_MEMORIES, HostMemory};
use super::kinds::MemoryKind;
use super::region::Memory;
use super::route::ReadEnd;
use crate::gpu::Gpu;

/// The answer of [`locate`], like `cudaPointerAttributes`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// What kind of memory it is.
    pub kind: MemoryKind,
    /// The GPU that it was allocated through; `None` for pageable memory.
    pub gpu: Option<Gpu>,
    /// Whether that GPU reaches it directly, and not through staging or a mirror.
    pub direct: bool,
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
    HOST_MEMORIES.containing(pointer.addr(), 0).map_or(pageable, |(memory, _)| host_place(&memory))
}

fn host_place(memory: &HostMemory) -> Place {
    Place { kind: memory.kind, gpu: Some(memory.owner.clone()), direct: memory.import(&memory.owner).is_some() }
}
