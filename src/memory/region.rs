//! Bytes of an allocation, without a type or a borrow.

use std::ops::{Bound, Range, RangeBounds};
use std::ptr::NonNull;
use std::sync::Arc;

use super::global::DeviceMemory;
use super::host::HostMemory;
use super::identity::Identity;
use super::kinds::MemoryKind;
use crate::gpu::{AccessKind, Error, Gpu, Result, Tracker};

#[derive(Clone)]
pub(crate) enum Memory {
    Device(Arc<DeviceMemory>),
    Host(Arc<HostMemory>),
}

/// Some bytes of an allocation. The types that hold one carry the borrow.
#[derive(Clone)]
pub(crate) struct Region {
    pub(crate) memory: Memory,
    pub(crate) offset_bytes: u64,
    pub(crate) bytes: u64,
}

impl Memory {
    pub(crate) fn identity(&self) -> &Identity {
        match self {
            Self::Device(memory) => &memory.identity,
            Self::Host(memory) => &memory.identity,
        }
    }

    pub(crate) fn tracker(&self) -> &Arc<Tracker> {
        match self {
            Self::Device(memory) => &memory.tracker,
            Self::Host(memory) => &memory.tracker,
        }
    }
}

/// `range` with both its ends, if it lies within `len` elements.
pub(crate) fn within(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    if start > end || end > len {
        return Err(Error::OutOfRange { start, end, len });
    }
    Ok(start..end)
}

impl Region {
    /// Zeroed device memory.
    pub(crate) fn allocate(gpu: &Gpu, bytes: u64, kind: MemoryKind) -> Result<Self> {
        Ok(Self { memory: Memory::Device(DeviceMemory::allocate(gpu, bytes, kind)?), offset_bytes: 0, bytes })
    }

    /// `bytes` of it, from `offset_bytes` on.
    pub(crate) fn part(&self, offset_bytes: u64, bytes: u64) -> Self {
        Self { memory: self.memory.clone(), offset_bytes: self.offset_bytes + offset_bytes, bytes }
    }

    /// Where it lies in its allocation.
    pub(crate) fn byte_range(&self) -> Range<u64> {
        self.offset_bytes..self.offset_bytes + self.bytes
    }

    /// What wgpu lets be done with it, unless it is host memory.
    pub(crate) fn usage(&self) -> Option<wgpu::BufferUsages> {
        if let Memory::Device(memory) = &self.memory { Some(memory.buffer.usage()) } else { None }
    }

    pub(crate) fn shares_allocation(&self, other: &Self) -> bool {
        self.memory.identity().id == other.memory.identity().id
    }

    /// Its bytes, once the host may use them as `kind` says.
    ///
    /// # Panics
    /// If this is device memory.
    pub(crate) fn for_host(&self, kind: AccessKind) -> Result<NonNull<[u8]>> {
        let Memory::Host(memory) = &self.memory else { unreachable!("the host reaches device memory only by copies") };
        memory.for_host(self.byte_range(), kind)
    }

    /// Waits for all work on its allocation, and fails if a faulty launch wrote any of it.
    pub(crate) fn wait(&self) -> Result<()> {
        let tracker = self.memory.tracker();
        if let Memory::Device(memory) = &self.memory {
            memory.gpu.catch_up(tracker)?;
        }
        tracker.wait(None, AccessKind::Write)?;
        tracker.check(&self.byte_range())
    }

    pub(super) fn len<T>(&self) -> usize {
        (self.bytes / size_of::<T>() as u64) as usize
    }

    pub(crate) fn elements<T>(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let Range { start, end } = within(range, self.len::<T>())?;
        let element_bytes = size_of::<T>() as u64;
        Ok(self.part(start as u64 * element_bytes, (end - start) as u64 * element_bytes))
    }

    pub(super) fn cast<U>(self) -> Result<Self> {
        if size_of::<U>() == 0 || !self.bytes.is_multiple_of(size_of::<U>() as u64) {
            let name = std::any::type_name::<U>();
            return Err(Error::Unsupported(format!("{} bytes are not a whole number of `{name}`", self.bytes)));
        }
        Ok(self)
    }
}
