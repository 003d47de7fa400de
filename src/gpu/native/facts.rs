//! What Vulkan tells of an adapter and wgpu does not pass on.

use ash::vk;
use wgpu::hal::api::Vulkan;

use crate::gpu::query::{Heap, MemoryType, NativeFacts};

/// `None` on another backend.
pub(crate) fn facts(adapter: &wgpu::Adapter) -> Option<NativeFacts> {
    // SAFETY: nothing below destroys the adapter's handles.
    let hal = unsafe { adapter.as_hal::<Vulkan>() }?;
    let instance = hal.shared_instance().raw_instance();
    let physical = hal.raw_physical_device();
    let has = |name| super::vulkan::has_extension(&hal, name);
    let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
    let mut amd = vk::PhysicalDeviceShaderCorePropertiesAMD::default();
    let mut amd_active = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
    let mut arm = vk::PhysicalDeviceShaderCoreBuiltinsPropertiesARM::default();
    let mut chain = vk::PhysicalDeviceProperties2::default();
    if has(ash::nv::shader_sm_builtins::NAME) {
        chain = chain.push_next(&mut nvidia);
    }
    if has(ash::amd::shader_core_properties::NAME) && has(ash::amd::shader_core_properties2::NAME) {
        chain = chain.push_next(&mut amd).push_next(&mut amd_active);
    }
    if has(ash::arm::shader_core_builtins::NAME) {
        chain = chain.push_next(&mut arm);
    }
    // SAFETY: read-only queries. A struct is chained only with its extension, which implies Vulkan 1.1.
    let memory = unsafe {
        if !chain.p_next.is_null() {
            instance.get_physical_device_properties2(physical, &mut chain);
        }
        instance.get_physical_device_memory_properties(physical)
    };
    let told = |counts: [u32; 3]| counts.into_iter().find(|count| *count > 0);
    let heap = |heap: &vk::MemoryHeap| Heap {
        bytes: heap.size,
        device_local: heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL),
    };
    let memory_type = |kind: &vk::MemoryType| {
        let is = |flag| kind.property_flags.contains(flag);
        MemoryType {
            heap: kind.heap_index,
            device_local: is(vk::MemoryPropertyFlags::DEVICE_LOCAL),
            host_visible: is(vk::MemoryPropertyFlags::HOST_VISIBLE),
            host_coherent: is(vk::MemoryPropertyFlags::HOST_COHERENT),
            host_cached: is(vk::MemoryPropertyFlags::HOST_CACHED),
        }
    };
    Some(NativeFacts {
        multiprocessors: told([nvidia.shader_sm_count, amd_active.active_compute_unit_count, arm.shader_core_count]),
        warps_per_multiprocessor: told([
            nvidia.shader_warps_per_sm,
            amd.simd_per_compute_unit * amd.wavefronts_per_simd,
            arm.shader_warps_per_core,
        ]),
        imports_host_memory: super::vulkan::can_import(&hal),
        heaps: memory.memory_heaps_as_slice().iter().map(heap).collect(),
        memory_types: memory.memory_types_as_slice().iter().map(memory_type).collect(),
    })
}
