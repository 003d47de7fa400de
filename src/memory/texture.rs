//! Texture memory: `cudaArray` and texture objects.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use wgpu::{TextureDimension, TextureFormat, TextureUsages};

use super::copy::{OnDevice, ReadEnd, WriteEnd, between};
use super::rows::Way;
use super::{DeviceMemory, Identity, Memory, MemoryKind, Region, Route, Slice};
use crate::gpu::{ActivityKind, Error, Gpu, Result};

/// A 1D, 2D or 3D texture. [`copy`](super::copy) sees it as `T`s with x fastest and no padding;
/// a `T` is a texel or one of its channels.
pub struct Texture<T> {
    pub(crate) image: Arc<Image>,
    marker: PhantomData<fn() -> T>,
}

pub(crate) struct Image {
    pub(crate) gpu: Gpu,
    pub(crate) texture: wgpu::Texture,
    pub(crate) view: wgpu::TextureView,
    pub(crate) identity: Identity,
    pub(crate) texel_bytes: u32,
}

/// How a kernel samples a texture, like `cudaTextureDesc`.
#[derive(Clone, Debug)]
pub struct Sampler(pub(crate) wgpu::Sampler);

impl From<wgpu::Sampler> for Sampler {
    fn from(sampler: wgpu::Sampler) -> Self {
        Self(sampler)
    }
}

impl Gpu {
    /// A zeroed texture of `size`: `[width]`, `[width, height]` or `[width, height, depth]`.
    /// Kernels can write it if the format allows storage.
    pub fn texture<T: Pod>(&self, format: TextureFormat, size: &[u32]) -> Result<Texture<T>> {
        self.wrap_texture(self.raw_texture(format, size)?)
    }

    fn raw_texture(&self, format: TextureFormat, size: &[u32]) -> Result<wgpu::Texture> {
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
        let create = |usage| {
            let descriptor = wgpu::TextureDescriptor {
                label: Some("gpumem"),
                size: wgpu::Extent3d { width, height, depth_or_array_layers },
                mip_level_count: 1,
                sample_count: 1,
                dimension,
                format,
                usage: usage | TextureUsages::TEXTURE_BINDING | TextureUsages::COPY_SRC | TextureUsages::COPY_DST,
                view_formats: &[],
                texture_binding_view_dimension: None,
            };
            self.guarded(|| self.device().create_texture(&descriptor))
        };
        create(TextureUsages::STORAGE_BINDING).or_else(|_| create(TextureUsages::empty()))
    }

    /// Wraps the caller's texture, which must be of this device. Copies and kernels see its first mip level.
    pub fn wrap_texture<T: Pod>(&self, texture: wgpu::Texture) -> Result<Texture<T>> {
        let format = texture.format();
        let plain = format.has_color_aspect() && !format.is_compressed() && texture.sample_count() == 1;
        let texel_bytes = (format.block_copy_size(None).filter(|_| plain))
            .ok_or_else(|| Error::Unsupported(format!("{format:?} is not a plain colour format with one sample")))?;
        if ![texel_bytes, texel_bytes / u32::from(format.components())].contains(&(size_of::<T>() as u32)) {
            let (name, bytes) = (std::any::type_name::<T>(), size_of::<T>());
            let problem = format!(
                "`{name}` ({bytes} bytes) is neither a texel of {format:?} ({texel_bytes} bytes) nor a channel"
            );
            return Err(Error::Unsupported(problem));
        }
        Ok(Texture { image: self.image(texture, texel_bytes)?, marker: PhantomData })
    }

    fn image(&self, texture: wgpu::Texture, texel_bytes: u32) -> Result<Arc<Image>> {
        let first_level = wgpu::TextureViewDescriptor { mip_level_count: Some(1), ..Default::default() };
        let view = self.guarded(|| texture.create_view(&first_level))?;
        Ok(Arc::new(Image { gpu: self.clone(), texture, view, identity: Identity::default(), texel_bytes }))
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
        self.guarded(|| Sampler(self.device().create_sampler(&descriptor)))
    }
}

impl<T: Pod> Texture<T> {
    /// Width, height and depth in texels.
    pub fn size(&self) -> [u32; 3] {
        self.image.size()
    }

    /// Waits for the texels and copies them into a new `Vec`.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let linear = self.image.scratch()?;
        self.image.copy_to(WriteEnd::Region(linear.clone()))?;
        Slice::new(linear).to_vec()
    }

    /// The wgpu texture, for the caller's own passes.
    pub fn as_wgpu(&self) -> &wgpu::Texture {
        &self.image.texture
    }
}

impl Image {
    /// A texture like this one, with the same texels.
    pub(crate) fn duplicate(&self) -> Result<Arc<Self>> {
        let (gpu, size) = (&self.gpu, &self.size()[..=self.texture.dimension() as usize]);
        let twin = gpu.image(gpu.raw_texture(self.texture.format(), size)?, self.texel_bytes)?;
        gpu.submit(|encoder| {
            encoder.copy_texture_to_texture(
                self.texture.as_image_copy(),
                twin.texture.as_image_copy(),
                self.texture.size(),
            )
        })?;
        Ok(twin)
    }

    pub(crate) fn size(&self) -> [u32; 3] {
        [self.texture.width(), self.texture.height(), self.texture.depth_or_array_layers()]
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.size().iter().fold(self.texel_bytes.into(), |bytes, extent| bytes * u64::from(*extent))
    }

    /// Device memory for the texels in a row, where the other end of a copy cannot serve as that.
    fn scratch(&self) -> Result<Region> {
        let memory = Memory::Device(DeviceMemory::allocate(&self.gpu, self.bytes(), MemoryKind::Device)?);
        Ok(Region { memory, offset_bytes: 0, bytes: self.bytes() })
    }

    fn can_reach(&self, linear: &OnDevice) -> bool {
        linear.0.gpu == self.gpu
            && linear.1.is_multiple_of(self.texel_bytes.max(4).into())
            && self.bytes().is_multiple_of(4)
    }

    pub(super) fn copy_to(&self, target: WriteEnd<'_>) -> Result<Route> {
        if let Some(linear) = target.on_device().filter(|linear| self.can_reach(linear)) {
            return self.exchange(&linear, Way::OutOfTexture);
        }
        let scratch = self.scratch()?;
        scratch.on_device().map(|linear| self.exchange(&linear, Way::OutOfTexture)).transpose()?;
        between(ReadEnd::Region(scratch), target)
    }

    pub(super) fn copy_from(&self, source: ReadEnd<'_>) -> Result<Route> {
        if let Some(linear) = source.on_device().filter(|linear| self.can_reach(linear)) {
            return self.exchange(&linear, Way::IntoTexture);
        }
        let scratch = self.scratch()?;
        let route = between(source, WriteEnd::Region(scratch.clone()))?;
        scratch.on_device().map(|linear| self.exchange(&linear, Way::IntoTexture)).transpose()?;
        Ok(route)
    }

    fn exchange(&self, linear: &OnDevice, way: Way) -> Result<Route> {
        let copy = || self.copy_rows(linear.linear(), way);
        linear.0.used_at(self.gpu.span(ActivityKind::DeviceToDevice, "texture", self.bytes(), copy)?);
        Ok(Route::OnDevice)
    }
}
