//! Texture memory: `cudaArray` and texture objects.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use wgpu::{TextureDimension, TextureFormat};

use super::copy::{CopySource, CopyTarget};
use super::image::{Image, create_texture};
use super::route::{self, ReadEnd, WriteEnd};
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

/// One filter and one address mode for all axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sampling {
    pub(crate) filter: wgpu::FilterMode,
    pub(crate) address: wgpu::AddressMode,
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
        let limits = self.limits();
        let (dimension, limit, [width, height, depth_or_array_layers]) = match *size {
            _ if size.contains(&0) => return Err(Error::Empty),
            [x] => (TextureDimension::D1, limits.max_texture_dimension_1d, [x, 1, 1]),
            [x, y] => (TextureDimension::D2, limits.max_texture_dimension_2d, [x, y, 1]),
            [x, y, z] => (TextureDimension::D3, limits.max_texture_dimension_3d, [x, y, z]),
            _ => return Err(Error::Unsupported(format!("a texture has 1 to 3 dimensions, not {}", size.len()))),
        };
        if size.iter().any(|extent| *extent > limit) {
            return Err(Error::Unsupported(format!(
                "a texture of {size:?} passes this adapter's {limit} texels a side"
            )));
        }
        let size = wgpu::Extent3d { width, height, depth_or_array_layers };
        self.wrap_texture(create_texture(self, format, dimension, size, 1)?)
    }

    /// Wraps the caller's texture, which must be of this device. It may have layers, mip levels, depth or several
    /// samples. Copies see the first mip level of a plain colour format, and so do kernels unless they are given a
    /// [`view`](Texture::view).
    pub fn wrap_texture<T: Pod>(&self, texture: wgpu::Texture) -> Result<Texture<T>> {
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
        let descriptor = wgpu::SamplerDescriptor {
            address_mode_u: address,
            address_mode_v: address,
            address_mode_w: address,
            mag_filter: filter,
            min_filter: filter,
            ..Default::default()
        };
        self.guarded(|| Sampler {
            handle: self.device().create_sampler(&descriptor),
            sampling: Some(Sampling { filter, address }),
        })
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

    /// The wgpu texture, for the caller's own passes.
    pub fn as_wgpu(&self) -> &wgpu::Texture {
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
