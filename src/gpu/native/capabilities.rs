//! Which SPIR-V a Vulkan device may be given, from the appendix "Vulkan Environment for SPIR-V".

use ash::vk;
use naga::back::spv::Capability;

/// What a device has of Vulkan 1.2, without extensions.
pub(super) struct CoreSupport<'a> {
    pub(super) v10: vk::PhysicalDeviceFeatures,
    pub(super) v11: vk::PhysicalDeviceVulkan11Features<'a>,
    pub(super) v12: vk::PhysicalDeviceVulkan12Features<'a>,
    pub(super) subgroups: vk::SubgroupFeatureFlags,
}

impl CoreSupport<'_> {
    pub(super) fn allows(&self, capability: Capability) -> bool {
        use vk::SubgroupFeatureFlags as Subgroups;
        let subgroups = |operations| self.subgroups.contains(operations).into();
        let feature: vk::Bool32 = match capability {
            Capability::Shader
            | Capability::Image1D
            | Capability::Sampled1D
            | Capability::ImageQuery
            | Capability::StorageImageExtendedFormats => vk::TRUE,
            Capability::ImageCubeArray | Capability::SampledCubeArray => self.v10.image_cube_array,
            Capability::StorageImageWriteWithoutFormat => self.v10.shader_storage_image_write_without_format,
            Capability::Float64 => self.v10.shader_float64,
            Capability::Int64 => self.v10.shader_int64,
            Capability::Int16 => self.v10.shader_int16,
            Capability::StorageBuffer16BitAccess => self.v11.storage_buffer16_bit_access,
            Capability::UniformAndStorageBuffer16BitAccess => self.v11.uniform_and_storage_buffer16_bit_access,
            Capability::Float16 => self.v12.shader_float16,
            Capability::Int8 => self.v12.shader_int8,
            Capability::Int64Atomics => self.v12.shader_buffer_int64_atomics & self.v12.shader_shared_int64_atomics,
            Capability::GroupNonUniform => subgroups(Subgroups::BASIC),
            Capability::GroupNonUniformVote => subgroups(Subgroups::VOTE),
            Capability::GroupNonUniformArithmetic => subgroups(Subgroups::ARITHMETIC),
            Capability::GroupNonUniformBallot => subgroups(Subgroups::BALLOT),
            Capability::GroupNonUniformShuffle => subgroups(Subgroups::SHUFFLE),
            Capability::GroupNonUniformShuffleRelative => subgroups(Subgroups::SHUFFLE_RELATIVE),
            Capability::GroupNonUniformQuad => subgroups(Subgroups::QUAD),
            _ => vk::FALSE,
        };
        feature == vk::TRUE
    }
}
