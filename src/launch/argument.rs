//! What can be bound to a kernel's variable.

use std::marker::PhantomData;
use std::ops::RangeBounds;

use bytemuck::Pod;

use super::fit::Element;
use crate::dispatch::BoundResource;
use crate::gpu::{Error, Result};
use crate::managed::ManagedBuffer;
use crate::memory::{Buffer, ImageRange, Region, Sampler, Slice, SliceMut, Texture, within};

/// What [`Launch::bind`](crate::Launch::bind) takes: `&` or `&mut` of a buffer or texture, a
/// [`Slice`] or [`SliceMut`], a texture's [`view`](Texture::view), or `&` of a [`Sampler`].
pub struct Argument<'a> {
    pub(super) resource: BoundResource,
    /// `None` leaves the element type unchecked.
    pub(super) element: Option<Element>,
    pub(super) is_mutable: bool,
    pub(super) may_have_remainder: bool,
    borrow: PhantomData<&'a ()>,
}

impl Argument<'_> {
    fn shared(resource: BoundResource, element: Option<Element>) -> Self {
        Self { resource, element, is_mutable: false, may_have_remainder: false, borrow: PhantomData }
    }

    fn buffer<T>(region: Region) -> Self {
        Self::shared(BoundResource::Buffer(region), Some(Element::of::<T>()))
    }

    /// The caller must hold the only borrow of the memory.
    fn mutable(self) -> Self {
        Self { is_mutable: true, ..self }
    }

    pub(super) fn value<T: Pod>(value: T) -> Self {
        Self::shared(BoundResource::value(value), Some(Element::of::<T>()))
    }

    /// A value given as bytes that are already in the variable's layout.
    pub fn bytes(bytes: &[u8]) -> Self {
        Self::shared(BoundResource::Value(bytes.into()), None)
    }

    /// Checks only the total size, and not the element type, for data that is already in the variable's layout.
    pub fn untyped(self) -> Self {
        Self { element: None, ..self }
    }

    /// Accepts bytes after the last whole element of a runtime-sized array, which `arrayLength` does not count.
    pub fn with_remainder(self) -> Self {
        Self { may_have_remainder: true, ..self }
    }

    /// The same again, for another slot of the same launch. Not `Clone`, since two launches must never hold one `&mut`.
    pub(crate) fn for_another_slot(&self) -> Self {
        Self { resource: self.resource.clone(), ..*self }
    }

    /// Some bytes of a buffer, as a program that uses wgpu may bind them.
    pub(crate) fn window(&self, bytes: std::ops::Range<usize>) -> Result<Self> {
        let part = match self.resource {
            _ if bytes.len() as u64 == self.resource.bytes() => self.for_another_slot(),
            BoundResource::Buffer(_) => self.part::<u8>(bytes)?,
            _ => return Err(Error::Unsupported("managed memory can only be bound whole".into())),
        };
        Ok(part.untyped().with_remainder())
    }

    /// Some elements of a buffer.
    pub(super) fn part<T>(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let BoundResource::Buffer(region) = &self.resource else { unreachable!("only buffers are cut") };
        Ok(Self { resource: BoundResource::Buffer(region.elements::<T>(range)?), ..*self })
    }
}

impl<T: Pod> Texture<T> {
    /// Some mip levels and array layers, for a kernel to read. Its variable says whether they are an array or a cube.
    pub fn view(&self, levels: impl RangeBounds<usize>, layers: impl RangeBounds<usize>) -> Result<Argument<'_>> {
        let image = self.image.clone();
        let levels = within(levels, image.texture.mip_level_count() as usize)?;
        let layers = within(layers, image.layer_count() as usize)?;
        if levels.is_empty() || layers.is_empty() {
            return Err(Error::Empty);
        }
        let [levels, layers] = [levels, layers].map(|range| range.start as u32..range.end as u32);
        Ok(Argument::shared(BoundResource::Texture(ImageRange { image, levels, layers }), None))
    }

    /// One mip level of some array layers, for a kernel to write.
    pub fn view_mut(&mut self, level: usize, layers: impl RangeBounds<usize>) -> Result<Argument<'_>> {
        self.view(level..=level, layers).map(Argument::mutable)
    }

    /// Mip level `source` to read and `target` to write, with all their layers, as a kernel that makes mip levels needs.
    pub fn level_pair(&mut self, source: usize, target: usize) -> Result<[Argument<'_>; 2]> {
        Ok([self.view(source..=source, ..)?, self.view(target..=target, ..)?.mutable()])
    }
}

impl<'a, T: Pod, K> From<&'a Buffer<T, K>> for Argument<'a> {
    fn from(buffer: &'a Buffer<T, K>) -> Self {
        Self::buffer::<T>(buffer.region.clone())
    }
}

impl<'a, T: Pod, K> From<&'a mut Buffer<T, K>> for Argument<'a> {
    fn from(buffer: &'a mut Buffer<T, K>) -> Self {
        Self::from(&*buffer).mutable()
    }
}

impl<'a, T: Pod> From<Slice<'a, T>> for Argument<'a> {
    fn from(slice: Slice<'a, T>) -> Self {
        Self::buffer::<T>(slice.region)
    }
}

impl<'a, T: Pod> From<SliceMut<'a, T>> for Argument<'a> {
    fn from(slice: SliceMut<'a, T>) -> Self {
        Self::buffer::<T>(slice.region).mutable()
    }
}

impl<'a, T: Pod> From<&'a ManagedBuffer<T>> for Argument<'a> {
    fn from(buffer: &'a ManagedBuffer<T>) -> Self {
        Self::shared(buffer.resource(), Some(Element::of::<T>()))
    }
}

impl<'a, T: Pod> From<&'a mut ManagedBuffer<T>> for Argument<'a> {
    fn from(buffer: &'a mut ManagedBuffer<T>) -> Self {
        Self::from(&*buffer).mutable()
    }
}

impl<'a, T: Pod> From<&'a Texture<T>> for Argument<'a> {
    fn from(texture: &'a Texture<T>) -> Self {
        Self::shared(BoundResource::Texture(ImageRange::first_level(&texture.image)), None)
    }
}

impl<'a, T: Pod> From<&'a mut Texture<T>> for Argument<'a> {
    fn from(texture: &'a mut Texture<T>) -> Self {
        Self::from(&*texture).mutable()
    }
}

impl From<&Sampler> for Argument<'_> {
    fn from(sampler: &Sampler) -> Self {
        Self::shared(BoundResource::Sampler(sampler.clone()), None)
    }
}
