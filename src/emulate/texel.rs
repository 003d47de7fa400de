//! Where a texture format keeps its channels.

use wgpu::TextureFormat;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Unorm,
    /// As `Unorm`, with red, green and blue on the sRGB curve.
    Srgb,
    Snorm,
    Uint,
    Sint,
    Float,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Channel {
    pub(super) first_bit: u32,
    pub(super) bits: u32,
}

#[derive(Clone, Debug)]
pub(super) struct TexelLayout {
    pub(super) encoding: Encoding,
    /// Red first.
    pub(super) channels: Vec<Channel>,
    pub(super) bytes: u32,
}

impl TexelLayout {
    /// `None` for compressed formats, those with a stencil or shared exponents, and 24 bits of depth.
    pub(super) fn of(format: TextureFormat) -> Option<Self> {
        use TextureFormat::*;
        let encoding = match format {
            R8Unorm | Rg8Unorm | Rgba8Unorm | Bgra8Unorm | R16Unorm | Rg16Unorm | Rgba16Unorm | Rgb10a2Unorm => {
                Encoding::Unorm
            }
            Depth16Unorm => Encoding::Unorm,
            Depth32Float => Encoding::Float,
            Rgba8UnormSrgb | Bgra8UnormSrgb => Encoding::Srgb,
            R8Snorm | Rg8Snorm | Rgba8Snorm | R16Snorm | Rg16Snorm | Rgba16Snorm => Encoding::Snorm,
            R8Uint | Rg8Uint | Rgba8Uint | R16Uint | Rg16Uint | Rgba16Uint | R32Uint | Rg32Uint | Rgba32Uint
            | R64Uint | Rgb10a2Uint => Encoding::Uint,
            R8Sint | Rg8Sint | Rgba8Sint | R16Sint | Rg16Sint | Rgba16Sint | R32Sint | Rg32Sint | Rgba32Sint => {
                Encoding::Sint
            }
            R16Float | Rg16Float | Rgba16Float | R32Float | Rg32Float | Rgba32Float | Rg11b10Ufloat => Encoding::Float,
            _ => return None,
        };
        let bytes = format.block_copy_size(None)?;
        let count = u32::from(format.components());
        let widths = match format {
            Rgb10a2Unorm | Rgb10a2Uint => vec![10, 10, 10, 2],
            Rg11b10Ufloat => vec![11, 11, 10],
            _ => vec![8 * bytes / count; count as usize],
        };
        let mut channels = Vec::new();
        let mut first_bit = 0;
        for bits in widths {
            channels.push(Channel { first_bit, bits });
            first_bit += bits;
        }
        if matches!(format, Bgra8Unorm | Bgra8UnormSrgb) {
            channels.swap(0, 2);
        }
        Some(Self { encoding, channels, bytes })
    }
}
