//! The names of the kinds of memory, and what they have in common.

use wgpu::BufferUsages;

/// What gpumem itself does with any buffer.
pub(crate) const USAGE: BufferUsages = BufferUsages::STORAGE
    .union(BufferUsages::UNIFORM)
    .union(BufferUsages::INDIRECT)
    .union(BufferUsages::COPY_SRC)
    .union(BufferUsages::COPY_DST);

/// CUDA's kinds of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Ordinary host memory, unknown to any GPU.
    Pageable,
    /// In a [`PinnedBuffer`](crate::PinnedBuffer).
    Pinned,
    /// In a [`MappedBuffer`](crate::MappedBuffer).
    Mapped,
    /// In a [`ManagedBuffer`](crate::ManagedBuffer).
    Managed,
    /// In a [`DeviceBuffer`](crate::DeviceBuffer).
    Device,
    /// In a [`ConstantBuffer`](crate::ConstantBuffer).
    Constant,
    /// In a [`Texture`](crate::Texture).
    Texture,
}
