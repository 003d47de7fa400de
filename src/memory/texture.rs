//! Texture memory: `cudaArray` and texture objects.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use wgpu::{TextureDimension, TextureFormat};

use super::copy::{CopySource, CopyTarget};
use super::image::{Image, create_texture};
use super::route::{self, ReadEnd, WriteEnd};
use super::shape::TextureShape;
use crate::gpu::{Error, Gpu, Result};

/// A texture. [`copy`](crate::copy) sees its first mip level as `T`s with x fastest and no padding;
/// a `T` is a texel or one of its channels.
pub struct Texture<T> {
    pub(crate) image: Arc<Image>,
    marker: PhantomData<fn() -> T>,
}

/// How a kernel samples a texture, like `cudaTextureDesc`.
#[derive(Clone, Debug)]
pub struct Sampler {
    pub(crate) handle: wgpu::Sampler,
    /// wgpu does not tell this of a caller's own.
    pub(crate) sampling: Option<Sampling>,
}

/// What a sampler does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sampling {
    /// At a level of detail of 0.
    pub(crate) mag_filter: wgpu::FilterMode,
    pub(crate) min_filter: wgpu::FilterMode,
    pub(crate) mipmap_filter: wgpu::MipmapFilterMode,
    pub(crate) address: [wgpu::AddressMode; 3],
    /// The least and the greatest level of detail.
    pub(crate) lod_clamp: [f32; 2],
    pub(crate) compare: Option<wgpu::CompareFunction>,
}

impl Sampling {
    /// One filter and one address mode for all axes, and otherwise WebGPU's defaults.
    pub(crate) fn new(filter: wgpu::FilterMode, address: wgpu::AddressMode) -> Self {
        let usual = wgpu::SamplerDescriptor::default();
        Self {
            mag_filter: filter,
            min_filter: filter,
            mipmap_filter: usual.mipmap_filter,
            address: [address; 3],
            lod_clamp: [usual.lod_min_clamp, usual.lod_max_clamp],
            compare: None,
        }
    }
}

impl From<wgpu::Sampler> for Sampler {
    fn from(sampler: wgpu::Sampler) -> Self {
        Self { handle: sampler, sampling: None }
    }
}

impl Gpu {
    /// A zeroed texture of `size`: `[width]`, `[width, height]` or `[width, height, depth]`.
    /// Kernels can write it if the format allows storage.
    pub fn texture<T: Pod>(&self, format: TextureFormat, size: &[u32]) -> Result<Texture<T>> {
        if size.contains(&0) {
            return Err(Error::Empty);
        }
        if !(1..=3).contains(&size.len()) {
            return Err(Error::Unsupported(format!("a texture has 1 to 3 dimensions, not {}", size.len())));
        }
        self.texture_of_shape(&TextureShape::plain(format, size))
    }

    /// Wraps the caller's texture, which must be of this device. It may have layers, mip levels, depth or several
    /// samples. Copies see the first mip level of a plain colour format, and so do kernels unless they are given a
    /// [`view`](Texture::view).
    pub fn wrap_texture<T: Pod>(&self, texture: wgpu::Texture) -> Result<Texture<T>> {
        self.texture_over(texture).inspect(|texture| texture.image.expose())
    }

    fn texture_over<T: Pod>(&self, texture: wgpu::Texture) -> Result<Texture<T>> {
        let image = Image::new(self, texture);
        let format = image.texture.format();
        let texel_bytes = image.texel_bytes;
        let channel_bytes = texel_bytes / u32::from(format.components());
        if image.check_copyable().is_ok() && ![texel_bytes, channel_bytes].contains(&(size_of::<T>() as u32)) {
            return Err(Error::Unsupported(format!(
                "`{}` ({} bytes) is neither a texel of {format:?} ({texel_bytes} bytes) nor a channel",
                std::any::type_name::<T>(),
                size_of::<T>()
            )));
        }
        Ok(Texture::over(image))
    }

    /// A sampler with one filter and one address mode for all axes.
    pub fn sampler(&self, filter: wgpu::FilterMode, address: wgpu::AddressMode) -> Result<Sampler> {
        self.sampler_for(Sampling::new(filter, address))
    }

    pub(crate) fn sampler_for(&self, sampling: Sampling) -> Result<Sampler> {
        let descriptor = wgpu::SamplerDescriptor {
            address_mode_u: sampling.address[0],
            address_mode_v: sampling.address[1],
            address_mode_w: sampling.address[2],
            mag_filter: sampling.mag_filter,
            min_filter: sampling.min_filter,
            mipmap_filter: sampling.mipmap_filter,
            lod_min_clamp: sampling.lod_clamp[0],
            lod_max_clamp: sampling.lod_clamp[1],
            compare: sampling.compare,
            ..Default::default()
        };
        self.guarded(|| Sampler { handle: self.device().create_sampler(&descriptor), sampling: Some(sampling) })
    }

    /// A zeroed texture, with any layers and mip levels.
    pub(crate) fn texture_of_shape<T: Pod>(&self, shape: &TextureShape) -> Result<Texture<T>> {
        let limits = self.limits();
        let (dimension, limit) = match shape.dimensions {
            1 => (TextureDimension::D1, limits.max_texture_dimension_1d),
            2 => (TextureDimension::D2, limits.max_texture_dimension_2d),
            _ => (TextureDimension::D3, limits.max_texture_dimension_3d),
        };
        let size = shape.extents();
        if size.iter().any(|extent| *extent > limit) {
            return Err(Error::Unsupported(format!(
                "a texture of {size:?} passes this adapter's {limit} texels a side"
            )));
        }
        self.texture_over(create_texture(self, shape.format, dimension, shape.level(0).extent(), shape.levels)?)
    }
}

impl<T: Pod> Texture<T> {
    pub(crate) fn over(image: Arc<Image>) -> Self {
        Self { image, marker: PhantomData }
    }

    /// Width, height and depth in texels.
    pub fn size(&self) -> [u32; 3] {
        self.image.size()
    }

    /// Waits for the texels and copies them into a new `Vec`.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.image.check_readable()?;
        route::to_vec(ReadEnd::Texture(self.image.clone()))
    }

    /// Fills the mip levels after the first, from all of `shape`'s texels.
    pub(crate) fn write_later_levels(&mut self, shape: &TextureShape, texels: &[u8]) -> Result<()> {
        let gpu = &self.image.gpu;
        for mip_level in 1..shape.levels {
            let level = shape.level(mip_level);
            let target = wgpu::TexelCopyTextureInfo { mip_level, ..self.image.texture.as_image_copy() };
            let layout = wgpu::TexelCopyBufferLayout {
                offset: shape.level_offset_bytes(mip_level),
                bytes_per_row: Some(level.size[0] * shape.texel_bytes()),
                rows_per_image: Some(level.size[1]),
            };
            gpu.guarded(|| gpu.queue().write_texture(target, texels, layout, level.extent()))?;
        }
        Ok(())
    }

    /// The wgpu texture, for the caller's own passes.
    pub fn as_wgpu(&self) -> &wgpu::Texture {
        self.image.expose();
        &self.image.texture
    }
}

impl<'a, T: Pod> From<&'a Texture<T>> for CopySource<'a, T> {
    fn from(texture: &'a Texture<T>) -> Self {
        Self::new(ReadEnd::Texture(texture.image.clone()))
    }
}

impl<'a, T: Pod> From<&'a mut Texture<T>> for CopyTarget<'a, T> {
    fn from(texture: &'a mut Texture<T>) -> Self {
        Self::new(WriteEnd::Texture(texture.image.clone()))
    }
}
