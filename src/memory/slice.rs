//! Borrowed ranges of buffers.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::copy::{CopySource, CopyTarget, copy};
use super::fill::fill;
use super::region::Region;
use super::route::{self, ReadEnd, Route, WriteEnd};
use crate::gpu::Result;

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
        route::to_vec(ReadEnd::Region(self.region.clone()))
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
        copy(source, Self::new(self.region.clone()))
    }

    /// Sets every element to `value`, like `cudaMemset` for any type.
    pub fn fill(&mut self, value: T) -> Result<()> {
        fill(&self.region, bytemuck::bytes_of(&value))
    }
}

impl<'a, T: Pod> From<Slice<'a, T>> for CopySource<'a, T> {
    fn from(slice: Slice<'a, T>) -> Self {
        Self::new(ReadEnd::Region(slice.region))
    }
}

impl<'a, T: Pod> From<SliceMut<'a, T>> for CopyTarget<'a, T> {
    fn from(slice: SliceMut<'a, T>) -> Self {
        Self::new(WriteEnd::Region(slice.region))
    }
}
