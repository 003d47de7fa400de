//! One copy between any two kinds of memory.

use std::marker::PhantomData;

use bytemuck::Pod;
use wgpu::WriteOnly;

use super::route::{ReadEnd, Route, WriteEnd, between};
use crate::gpu::{Error, Result};

/// What can be copied from: `&` of a buffer, texture, `Vec`, array or slice, or a [`Slice`](crate::Slice).
pub struct CopySource<'a, T>(pub(super) ReadEnd<'a>, PhantomData<&'a [T]>);

/// What can be copied to: `&mut` of a buffer, texture, `Vec`, array or slice, or a [`SliceMut`](crate::SliceMut).
pub struct CopyTarget<'a, T>(WriteEnd<'a>, PhantomData<&'a mut [T]>);

/// Copies `source` to `target`, which must be as long, like `cudaMemcpyAsync` with `cudaMemcpyDefault`.
///
/// A copy between buffers is queued on the stream and returns at once. One that involves a borrowed
/// host slice is done with that slice when it returns.
pub fn copy<'a, 'b, T: Pod>(
    source: impl Into<CopySource<'a, T>>,
    target: impl Into<CopyTarget<'b, T>>,
) -> Result<Route> {
    let source = source.into();
    let target = target.into();
    if source.len() != target.len() {
        return Err(Error::LengthMismatch { source_len: source.len(), target_len: target.len() });
    }
    between(source.0, target.0)
}

impl<'a, T> CopySource<'a, T> {
    pub(super) fn new(end: ReadEnd<'a>) -> Self {
        Self(end, PhantomData)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.bytes() as usize / size_of::<T>().max(1)
    }
}

impl<'a, T> CopyTarget<'a, T> {
    pub(super) fn new(end: WriteEnd<'a>) -> Self {
        Self(end, PhantomData)
    }

    pub(super) fn len(&self) -> usize {
        self.0.bytes() as usize / size_of::<T>().max(1)
    }
}

impl<'a, T: Pod> From<&'a [T]> for CopySource<'a, T> {
    fn from(slice: &'a [T]) -> Self {
        Self::new(ReadEnd::Pageable(bytemuck::cast_slice(slice)))
    }
}

impl<'a, T: Pod> From<&'a Vec<T>> for CopySource<'a, T> {
    fn from(vec: &'a Vec<T>) -> Self {
        vec.as_slice().into()
    }
}

impl<'a, T: Pod, const N: usize> From<&'a [T; N]> for CopySource<'a, T> {
    fn from(array: &'a [T; N]) -> Self {
        array.as_slice().into()
    }
}

impl<'a, T: Pod> From<&'a mut [T]> for CopyTarget<'a, T> {
    fn from(slice: &'a mut [T]) -> Self {
        Self::new(WriteEnd::Pageable(WriteOnly::from_mut(bytemuck::cast_slice_mut(slice))))
    }
}

impl<'a, T: Pod> From<&'a mut Vec<T>> for CopyTarget<'a, T> {
    fn from(vec: &'a mut Vec<T>) -> Self {
        vec.as_mut_slice().into()
    }
}

impl<'a, T: Pod, const N: usize> From<&'a mut [T; N]> for CopyTarget<'a, T> {
    fn from(array: &'a mut [T; N]) -> Self {
        array.as_mut_slice().into()
    }
}
