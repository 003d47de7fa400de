//! What can be bound to a kernel's variable.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use super::Pager;
use super::fit::Element;
use crate::memory::{Buffer, Image, Region, Sampler, Slice, SliceMut, Texture};

/// What [`Launch::bind`](super::Launch::bind) takes: `&` or `&mut` of a buffer or texture, a
/// [`Slice`] or [`SliceMut`], or `&` of a [`Sampler`].
pub struct Argument<'a>(pub(super) Supplied, PhantomData<&'a ()>);

#[derive(Clone)]
pub(crate) struct Supplied {
    pub(crate) resource: BoundResource,
    /// `None` leaves the element type unchecked.
    pub(super) element: Option<Element>,
    pub(super) mutable: bool,
}

#[derive(Clone)]
pub(crate) enum BoundResource {
    Paged(Arc<dyn Pager>),
    Region(Region),
    Value(Vec<u8>),
    Texture(Arc<Image>),
    Sampler(wgpu::Sampler),
}

impl Argument<'_> {
    pub(super) fn new(resource: BoundResource, element: Option<Element>, mutable: bool) -> Self {
        Self(Supplied { resource, element, mutable }, PhantomData)
    }

    pub(crate) fn paged<T>(pager: Arc<dyn Pager>, mutable: bool) -> Self {
        Self::new(BoundResource::Paged(pager), Some(Element::of::<T>()), mutable)
    }

    pub(super) fn value<T: Pod>(value: T) -> Self {
        Self::new(BoundResource::Value(bytemuck::bytes_of(&value).to_vec()), Some(Element::of::<T>()), false)
    }

    /// A value given as bytes that are already in the variable's layout.
    pub fn bytes(bytes: &[u8]) -> Self {
        Self::new(BoundResource::Value(bytes.to_vec()), None, false)
    }

    /// Checks only the total size, and not the element type, for data that is already in the variable's layout.
    pub fn untyped(mut self) -> Self {
        self.0.element = None;
        self
    }
}

macro_rules! arguments {
    ($([$($generic:tt)*] $type:ty, mutable: $mutable:expr, |$value:ident| $resource:expr;)*) => {$(
        impl<'a, T: Pod, $($generic)*> From<$type> for Argument<'a> {
            fn from($value: $type) -> Self {
                Self::new($resource, Some(Element::of::<T>()), $mutable)
            }
        }
    )*};
}

arguments! {
    [K] &'a Buffer<T, K>, mutable: false, |buffer| BoundResource::Region(buffer.region.clone());
    [K] &'a mut Buffer<T, K>, mutable: true, |buffer| BoundResource::Region(buffer.region.clone());
    [] Slice<'a, T>, mutable: false, |slice| BoundResource::Region(slice.region);
    [] SliceMut<'a, T>, mutable: true, |slice| BoundResource::Region(slice.region);
    [] &'a Texture<T>, mutable: false, |texture| BoundResource::Texture(texture.image.clone());
    [] &'a mut Texture<T>, mutable: true, |texture| BoundResource::Texture(texture.image.clone());
}

impl From<&Sampler> for Argument<'_> {
    fn from(sampler: &Sampler) -> Self {
        Self::new(BoundResource::Sampler(sampler.0.clone()), None, false)
    }
}
