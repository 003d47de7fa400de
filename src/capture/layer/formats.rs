//! Vulkan's formats and samplers, in WebGPU's words.

use ash::vk;

use crate::binding::SamplerState;

/// In the order of `VkCompareOp`.
const COMPARISONS: [&str; 8] =
    ["never", "less", "equal", "less-equal", "greater", "not-equal", "greater-equal", "always"];

/// Its name and the bytes of a texel, if it can be copied texel by texel.
pub(crate) fn texel_format(format: vk::Format) -> Option<(&'static str, u64)> {
    Some(match format {
        vk::Format::R8_UNORM => ("r8unorm", 1),
        vk::Format::R8_SNORM => ("r8snorm", 1),
        vk::Format::R8_UINT => ("r8uint", 1),
        vk::Format::R8_SINT => ("r8sint", 1),
        vk::Format::R16_UNORM => ("r16unorm", 2),
        vk::Format::R16_SNORM => ("r16snorm", 2),
        vk::Format::R16_UINT => ("r16uint", 2),
        vk::Format::R16_SINT => ("r16sint", 2),
        vk::Format::R16_SFLOAT => ("r16float", 2),
        vk::Format::R32_UINT => ("r32uint", 4),
        vk::Format::R32_SINT => ("r32sint", 4),
        vk::Format::R32_SFLOAT => ("r32float", 4),
        vk::Format::R8G8_UNORM => ("rg8unorm", 2),
        vk::Format::R8G8_SNORM => ("rg8snorm", 2),
        vk::Format::R8G8_UINT => ("rg8uint", 2),
        vk::Format::R8G8_SINT => ("rg8sint", 2),
        vk::Format::R16G16_UNORM => ("rg16unorm", 4),
        vk::Format::R16G16_SNORM => ("rg16snorm", 4),
        vk::Format::R16G16_UINT => ("rg16uint", 4),
        vk::Format::R16G16_SINT => ("rg16sint", 4),
        vk::Format::R16G16_SFLOAT => ("rg16float", 4),
        vk::Format::R32G32_UINT => ("rg32uint", 8),
        vk::Format::R32G32_SINT => ("rg32sint", 8),
        vk::Format::R32G32_SFLOAT => ("rg32float", 8),
        vk::Format::R8G8B8A8_UNORM => ("rgba8unorm", 4),
        vk::Format::R8G8B8A8_SNORM => ("rgba8snorm", 4),
        vk::Format::R8G8B8A8_UINT => ("rgba8uint", 4),
        vk::Format::R8G8B8A8_SINT => ("rgba8sint", 4),
        vk::Format::R16G16B16A16_UNORM => ("rgba16unorm", 8),
        vk::Format::R16G16B16A16_SNORM => ("rgba16snorm", 8),
        vk::Format::R16G16B16A16_UINT => ("rgba16uint", 8),
        vk::Format::R16G16B16A16_SINT => ("rgba16sint", 8),
        vk::Format::R16G16B16A16_SFLOAT => ("rgba16float", 8),
        vk::Format::R32G32B32A32_UINT => ("rgba32uint", 16),
        vk::Format::R32G32B32A32_SINT => ("rgba32sint", 16),
        vk::Format::R32G32B32A32_SFLOAT => ("rgba32float", 16),
        vk::Format::R8G8B8A8_SRGB => ("rgba8unorm-srgb", 4),
        vk::Format::B8G8R8A8_UNORM => ("bgra8unorm", 4),
        vk::Format::B8G8R8A8_SRGB => ("bgra8unorm-srgb", 4),
        vk::Format::A2B10G10R10_UNORM_PACK32 => ("rgb10a2unorm", 4),
        vk::Format::A2B10G10R10_UINT_PACK32 => ("rgb10a2uint", 4),
        vk::Format::B10G11R11_UFLOAT_PACK32 => ("rg11b10ufloat", 4),
        vk::Format::E5B9G9R9_UFLOAT_PACK32 => ("rgb9e5ufloat", 4),
        vk::Format::R64_UINT => ("r64uint", 8),
        vk::Format::D16_UNORM => ("depth16unorm", 2),
        vk::Format::D32_SFLOAT => ("depth32float", 4),
        _ => return None,
    })
}

pub(crate) fn sampler_state(info: &vk::SamplerCreateInfo<'_>) -> SamplerState {
    let filter = |is_linear: bool| if is_linear { "linear" } else { "nearest" }.to_owned();
    let address = |mode| match mode {
        vk::SamplerAddressMode::REPEAT => "repeat",
        vk::SamplerAddressMode::MIRRORED_REPEAT => "mirror-repeat",
        vk::SamplerAddressMode::CLAMP_TO_BORDER => "clamp-to-border",
        _ => "clamp-to-edge",
    };
    let compare = COMPARISONS.get(info.compare_op.as_raw() as usize).filter(|_| info.compare_enable == vk::TRUE);
    SamplerState {
        address: [info.address_mode_u, info.address_mode_v, info.address_mode_w].map(|mode| address(mode).into()),
        mag_filter: filter(info.mag_filter == vk::Filter::LINEAR),
        min_filter: filter(info.min_filter == vk::Filter::LINEAR),
        mipmap_filter: filter(info.mipmap_mode == vk::SamplerMipmapMode::LINEAR),
        lod_clamp: [info.min_lod, info.max_lod.min(f32::MAX)],
        compare: compare.map(|name| (*name).into()),
    }
}
