//! Borrowed ranges of buffers.

use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use bytemuck::Pod;
use wgpu::WriteOnly;

use super::copy::{self, CopySource, Route};
use super::host::HostMemory;
use super::{DeviceMemory, Identity};
use crate::gpu::{Error, Result, host};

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
    pub(super) fn len<T>(&self) -> usize {
        (self.bytes / size_of::<T>() as u64) as usize
    }

    pub(super) fn elements<T>(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let Range { start, end } = within(range, self.len::<T>())?;
        let bytes = |count: usize| count as u64 * size_of::<T>() as u64;
        Ok(Self {
            memory: self.memory.clone(),
            offset_bytes: self.offset_bytes + bytes(start),
            bytes: bytes(end - start),
        })
    }

    fn cast<U>(self) -> Result<Self> {
        if size_of::<U>() == 0 || !self.bytes.is_multiple_of(size_of::<U>() as u64) {
            let name = std::any::type_name::<U>();
            return Err(Error::Unsupported(format!("{} bytes are not a whole number of `{name}`", self.bytes)));
        }
        Ok(self)
    }
}

/// A range of a buffer, to read: a source of copies, or a kernel's input.
pub struct Slice<'a, T> {
    pub(crate) region: Region,
    borrow: PhantomData<&'a [T]>,
}

/// A range of a buffer, to write: a target of copies, or a kernel's output.
pub struct SliceMut<'a, T> {
    pub(crate) region: Region,
    borrow: PhantomData<&'a mut [T]>,
}

impl<T> Clone for Slice<'_, T> {
    fn clone(&self) -> Self {
        Self { region: self.region.clone(), borrow: PhantomData }
    }
}

#[expect(clippy::len_without_is_empty, reason = "`len() == 0` is as clear, and rare")]
impl<'a, T: Pod> Slice<'a, T> {
    pub(crate) fn new(region: Region) -> Self {
        Self { region, borrow: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.region.len::<T>()
    }

    /// The same bytes as elements of another type.
    pub fn cast<U: Pod>(self) -> Result<Slice<'a, U>> {
        self.region.cast::<U>().map(Slice::new)
    }

    /// Waits for the elements and copies them into a new `Vec`.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let (len, bytes) = (self.len(), self.region.bytes as usize);
        host::ensure_available(self.region.bytes)?;
        let mut elements = Vec::<T>::new();
        elements.try_reserve_exact(len).map_err(|_| Error::out_of_memory(self.region.bytes, "host memory"))?;
        host::prefer_huge_pages(elements.spare_capacity_mut());
        let start = std::ptr::NonNull::from(elements.spare_capacity_mut()).cast::<u8>();

        // SAFETY: the capacity holds `bytes`, and `WriteOnly` never reads them. Zeroing first would cost a pass.
        let target = unsafe { WriteOnly::new(std::ptr::NonNull::slice_from_raw_parts(start, bytes)) };
        copy::between(copy::ReadEnd::Region(self.region.clone()), copy::WriteEnd::Pageable(target))?;
        // SAFETY: a copy that succeeds writes every byte, and any bytes are a valid `Pod`.
        unsafe { elements.set_len(len) };
        Ok(elements)
    }
}

#[expect(clippy::len_without_is_empty, reason = "`len() == 0` is as clear, and rare")]
impl<'a, T: Pod> SliceMut<'a, T> {
    pub(crate) fn new(region: Region) -> Self {
        Self { region, borrow: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.region.len::<T>()
    }

    /// The same bytes as elements of another type.
    pub fn cast<U: Pod>(self) -> Result<SliceMut<'a, U>> {
        self.region.cast::<U>().map(SliceMut::new)
    }

    /// Copies `source`, of the same length, into this range.
    pub fn copy_from<'b>(&mut self, source: impl Into<CopySource<'b, T>>) -> Result<Route> {
        copy::copy(source, Self::new(self.region.clone()))
    }

    /// Sets every element to `value`, like `cudaMemset` for any type.
    pub fn fill(&mut self, value: T) -> Result<()> {
        super::fill::fill(&self.region, bytemuck::bytes_of(&value))
    }
}
