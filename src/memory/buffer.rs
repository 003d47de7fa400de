//! What all kinds of buffer have in common.

use std::marker::PhantomData;
use std::ops::RangeBounds;

use bytemuck::Pod;

use super::copy::{CopySource, CopyTarget, copy};
use super::host::HostMemory;
use super::kinds::MemoryKind;
use super::region::{Memory, Region};
use super::route::{ReadEnd, Route, WriteEnd};
use super::slice::{Slice, SliceMut};
use crate::gpu::{AccessKind, Error, Gpu, Result};

/// `T`s in memory of kind `K`, zero at first. Use it through [`DeviceBuffer`](super::DeviceBuffer),
/// [`PinnedBuffer`](super::PinnedBuffer), [`MappedBuffer`](super::MappedBuffer) or
/// [`ConstantBuffer`](super::ConstantBuffer).
pub struct Buffer<T, K> {
    pub(crate) region: Region,
    marker: PhantomData<fn() -> (T, K)>,
}

/// Kinds of buffer that the host reads as ordinary slices.
pub trait HostVisible {}

/// The size of a new buffer of `len` elements.
pub(crate) fn bytes_of<T>(len: usize) -> Result<u64> {
    match (len as u64).checked_mul(size_of::<T>() as u64).filter(|bytes| *bytes <= i64::MAX as u64) {
        Some(0) => Err(Error::Empty),
        Some(bytes) => Ok(bytes),
        None => Err(Error::OutOfMemory { what: format!("{len} elements") }),
    }
}

#[expect(clippy::len_without_is_empty, reason = "a buffer is never empty")]
impl<T: Pod, K> Buffer<T, K> {
    pub(super) fn new(region: Region) -> Self {
        Self { region, marker: PhantomData }
    }

    pub(super) fn on_host(gpu: &Gpu, len: usize, kind: MemoryKind) -> Result<Self> {
        let bytes = bytes_of::<T>(len)?;
        let memory = Memory::Host(HostMemory::allocate(gpu, bytes, align_of::<T>(), kind)?);
        Ok(Self::new(Region { memory, offset_bytes: 0, bytes }))
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.region.len::<T>()
    }

    /// Borrows some elements to read.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        self.region.elements::<T>(range).map(Slice::new)
    }

    /// Borrows some elements to write.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        self.region.elements::<T>(range).map(SliceMut::new)
    }

    /// Copies `source` to the elements from `start` on. Many small writes travel as one batch.
    pub fn write<'a>(&mut self, start: usize, source: impl Into<CopySource<'a, T>>) -> Result<Route> {
        let source = source.into();
        let end = start.saturating_add(source.len());
        copy(source, self.slice_mut(start..end)?)
    }

    /// Copies the elements from `start` on into `target`, filling it.
    pub fn read<'a>(&self, start: usize, target: impl Into<CopyTarget<'a, T>>) -> Result<Route> {
        let target = target.into();
        copy(self.slice(start..start.saturating_add(target.len()))?, target)
    }

    /// Waits for the elements and copies them into a new `Vec`.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.slice(..)?.to_vec()
    }

    /// Sets every element to `value`.
    pub fn fill(&mut self, value: T) -> Result<()> {
        self.slice_mut(..)?.fill(value)
    }

    /// Blocks until the work queued so far on this buffer is done, and fails if a faulty launch wrote any of it.
    /// Later work may still be running.
    pub fn wait(&self) -> Result<()> {
        self.region.wait()
    }

    /// Whether [`Buffer::wait`] would return at once.
    pub fn is_ready(&self) -> Result<bool> {
        self.region.memory.tracker().is_idle()
    }
}

impl<T: Pod, K: HostVisible> Buffer<T, K> {
    /// Waits for GPU writes to this buffer, then gives its elements in place.
    pub fn host(&self) -> Result<&[T]> {
        let bytes = self.region.for_host(AccessKind::Read)?;
        // SAFETY: earlier writes have ended, and a new one needs `&mut self`, which this borrow excludes.
        Ok(bytemuck::cast_slice(unsafe { bytes.as_ref() }))
    }

    /// Waits for all GPU work on this buffer, then gives its elements in place.
    pub fn host_mut(&mut self) -> Result<&mut [T]> {
        let mut bytes = self.region.for_host(AccessKind::Write)?;
        // SAFETY: earlier work has ended, and new work needs a borrow of `self`, which this one excludes.
        Ok(bytemuck::cast_slice_mut(unsafe { bytes.as_mut() }))
    }
}

impl<T, K> std::fmt::Debug for Buffer<T, K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer<{}>[{}]", std::any::type_name::<T>(), self.region.len::<T>())
    }
}

impl<'a, T: Pod, K> From<&'a Buffer<T, K>> for CopySource<'a, T> {
    fn from(buffer: &'a Buffer<T, K>) -> Self {
        Self::new(ReadEnd::Region(buffer.region.clone()))
    }
}

impl<'a, T: Pod, K> From<&'a mut Buffer<T, K>> for CopyTarget<'a, T> {
    fn from(buffer: &'a mut Buffer<T, K>) -> Self {
        Self::new(WriteEnd::Region(buffer.region.clone()))
    }
}
