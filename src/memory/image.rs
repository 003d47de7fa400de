//! The allocation behind a texture, and the views through which kernels see it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use wgpu::{TextureAspect, TextureDimension, TextureFormat, TextureUsages, TextureViewDimension};

use super::identity::Identity;
use crate::gpu::{Access, AccessKind, Error, Gpu, Result, Tracker};

/// What copies see. A texture's tracker counts in mip levels.
pub(super) const FIRST_LEVEL: Range<u64> = 0..1;

pub(crate) struct Image {
    pub(crate) gpu: Gpu,
    pub(crate) texture: wgpu::Texture,
    pub(crate) identity: Identity,
    pub(crate) tracker: Arc<Tracker>,
    pub(crate) texel_bytes: u32,
    /// The caller can use the wgpu texture directly.
    is_exposed: AtomicBool,
    views: Mutex<Vec<(ViewKey, wgpu::TextureView)>>,
}

#[derive(PartialEq)]
struct ViewKey {
    dimension: TextureViewDimension,
    aspect: TextureAspect,
    levels: Range<u32>,
    layers: Range<u32>,
}

/// Some mip levels and array layers of a texture.
#[derive(Clone)]
pub(crate) struct ImageRange {
    pub(crate) image: Arc<Image>,
    pub(crate) levels: Range<u32>,
    pub(crate) layers: Range<u32>,
}

/// A zeroed texture, which kernels can write if its format allows.
pub(super) fn create_texture(
    gpu: &Gpu,
    format: TextureFormat,
    dimension: TextureDimension,
    size: wgpu::Extent3d,
    mip_level_count: u32,
) -> Result<wgpu::Texture> {
    let create = |usage| {
        let descriptor = wgpu::TextureDescriptor {
            label: Some("gpumem"),
            size,
            mip_level_count,
            sample_count: 1,
            dimension,
            format,
            usage: usage | TextureUsages::TEXTURE_BINDING | TextureUsages::COPY_SRC | TextureUsages::COPY_DST,
            view_formats: &[],
            texture_binding_view_dimension: None,
        };
        gpu.guarded(|| gpu.device().create_texture(&descriptor))
    };
    create(TextureUsages::STORAGE_BINDING).or_else(|_| create(TextureUsages::empty()))
}

impl Image {
    pub(super) fn new(gpu: &Gpu, texture: wgpu::Texture) -> Arc<Self> {
        /// For depth formats whose size is the driver's own affair.
        const USUAL_TEXEL_BYTES: u32 = 4;
        let format = texture.format();
        let [block_width, block_height] = format.block_dimensions().into();
        let block_bytes = format.block_copy_size(None).unwrap_or(USUAL_TEXEL_BYTES);
        Arc::new(Self {
            gpu: gpu.clone(),
            texture,
            identity: Identity::default(),
            tracker: Arc::default(),
            texel_bytes: block_bytes.div_ceil(block_width * block_height),
            is_exposed: AtomicBool::new(false),
            views: Mutex::default(),
        })
    }

    pub(crate) fn is_exposed(&self) -> bool {
        self.is_exposed.load(Ordering::Acquire)
    }

    pub(crate) fn expose(&self) {
        self.is_exposed.store(true, Ordering::Release);
        self.tracker.tasks.outwait();
    }

    pub(crate) fn size(&self) -> [u32; 3] {
        [self.texture.width(), self.texture.height(), self.texture.depth_or_array_layers()]
    }

    pub(crate) fn layer_count(&self) -> u32 {
        if self.texture.dimension() == TextureDimension::D2 { self.texture.depth_or_array_layers() } else { 1 }
    }

    /// Of its first mip level.
    pub(crate) fn bytes(&self) -> u64 {
        self.size().map(u64::from).iter().product::<u64>() * u64::from(self.texel_bytes)
    }

    pub(super) fn check_copyable(&self) -> Result<()> {
        let format = self.texture.format();
        if format.has_color_aspect() && !format.is_compressed() && self.texture.sample_count() == 1 {
            return Ok(());
        }
        Err(Error::Unsupported(format!(
            "copies need a plain colour format with one sample, which this {format:?} is not"
        )))
    }

    pub(crate) fn check_readable(&self) -> Result<()> {
        use TextureFormat::{R8Snorm, R16Snorm, Rg8Snorm, Rg16Snorm, Rgba8Snorm, Rgba16Snorm};
        let format = self.texture.format();
        if self.gpu.is_gl() && [R8Snorm, Rg8Snorm, Rgba8Snorm, R16Snorm, Rg16Snorm, Rgba16Snorm].contains(&format) {
            return Err(Error::Unsupported(format!(
                "GL reads the negative values of {format:?} back as 0; use a float or integer format, or another backend"
            )));
        }
        self.check_copyable()
    }
}

impl ImageRange {
    /// Every layer of the first mip level.
    pub(crate) fn first_level(image: &Arc<Image>) -> Self {
        Self { image: image.clone(), levels: 0..1, layers: 0..image.layer_count() }
    }

    /// The texels along each axis of its first level.
    pub(crate) fn size(&self) -> [u32; 3] {
        let texture = &self.image.texture;
        let size = texture.size().mip_level_size(self.levels.start, texture.dimension());
        let is_3d = texture.dimension() == TextureDimension::D3;
        [size.width, size.height, if is_3d { size.depth_or_array_layers } else { self.layers.len() as u32 }]
    }

    /// Of its first level.
    pub(crate) fn bytes(&self) -> u64 {
        self.size().map(u64::from).iter().product::<u64>() * u64::from(self.image.texel_bytes)
    }

    pub(crate) fn access(&self, kind: AccessKind) -> Access<'_> {
        self.image.tracker.access(self.levels.start.into()..self.levels.end.into(), kind)
    }

    pub(crate) fn view(&self, dimension: TextureViewDimension, aspect: TextureAspect) -> Result<wgpu::TextureView> {
        let key = ViewKey { dimension, aspect, levels: self.levels.clone(), layers: self.layers.clone() };
        let mut views = self.image.views.lock();
        if let Some((_, view)) = views.iter().find(|(known, _)| *known == key) {
            return Ok(view.clone());
        }
        let descriptor = wgpu::TextureViewDescriptor {
            dimension: Some(dimension),
            aspect,
            base_mip_level: self.levels.start,
            mip_level_count: Some(self.levels.len() as u32),
            base_array_layer: self.layers.start,
            array_layer_count: Some(self.layers.len() as u32),
            ..Default::default()
        };
        let view = self.image.gpu.guarded(|| self.image.texture.create_view(&descriptor))?;
        views.push((key, view.clone()));
        Ok(view)
    }
}
