//! How a texture's texels lie on the host.

use wgpu::TextureFormat;

/// The layers of one cube.
pub(crate) const CUBE_FACES: u32 = 6;

/// Mip levels follow each other, and within each x is fastest. There is no padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TextureShape {
    pub(crate) format: TextureFormat,
    /// 1, 2 or 3.
    pub(crate) dimensions: usize,
    /// Of the first mip level. The third is its depth or its layers.
    pub(crate) size: [u32; 3],
    pub(crate) levels: u32,
}

impl TextureShape {
    /// With one layer and one mip level.
    pub(crate) fn plain(format: TextureFormat, extents: &[u32]) -> Self {
        let size = std::array::from_fn(|axis| *extents.get(axis).unwrap_or(&1));
        Self { format, dimensions: extents.len(), size, levels: 1 }
    }

    pub(crate) fn is_plain(&self) -> bool {
        *self == Self::plain(self.format, self.extents())
    }

    /// Its size, without layers.
    pub(crate) fn extents(&self) -> &[u32] {
        &self.size[..self.dimensions]
    }

    pub(super) fn extent(&self) -> wgpu::Extent3d {
        wgpu::Extent3d { width: self.size[0], height: self.size[1], depth_or_array_layers: self.size[2] }
    }

    /// One mip level by itself.
    pub(crate) fn level(&self, level: u32) -> Self {
        let mut size = self.size;
        for extent in &mut size[..self.dimensions] {
            *extent = extent.unbounded_shr(level).max(1);
        }
        Self { size, levels: 1, ..*self }
    }

    pub(crate) fn texel_bytes(&self) -> u32 {
        self.format.block_copy_size(None).unwrap_or(0)
    }

    pub(crate) fn level_offset_bytes(&self, level: u32) -> u64 {
        let level_bytes = |level| {
            self.level(level).size.map(u64::from).into_iter().fold(self.texel_bytes().into(), u64::saturating_mul)
        };
        (0..level).map(level_bytes).fold(0, u64::saturating_add)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.level_offset_bytes(self.levels)
    }
}
