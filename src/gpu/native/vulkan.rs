//! True pinned memory through `VK_EXT_external_memory_host`, and the size of the device's heap.

use std::sync::Arc;

use ash::{ext::external_memory_host, vk};
use wgpu::hal::api::Vulkan;

use crate::gpu::host::{IMPORT_ALIGNMENT, Pages};

const HANDLE_TYPE: vk::ExternalMemoryHandleTypeFlags = vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;

pub(super) const ANY_USAGE: vk::BufferUsageFlags = {
    use vk::BufferUsageFlags as Usage;
    let copies = Usage::TRANSFER_SRC.as_raw() | Usage::TRANSFER_DST.as_raw();
    let bindings = Usage::STORAGE_BUFFER.as_raw() | Usage::UNIFORM_BUFFER.as_raw();
    Usage::from_raw(copies | bindings | Usage::INDIRECT_BUFFER.as_raw() | Usage::VERTEX_BUFFER.as_raw())
};

/// Turns host pages into wgpu buffers on the device that it was opened with.
pub(crate) struct Importer {
    device: ash::Device,
    extension: external_memory_host::Device,
    memory: vk::PhysicalDeviceMemoryProperties,
    /// Each import is one of the device's allocations, of which AMD's Windows driver allows 4,096.
    max_imports: usize,
    /// Each live import holds a clone.
    imports: Arc<()>,
}

/// Whether the adapter has the extension `name`, and the Vulkan 1.1 that asking about it needs.
pub(super) fn has_extension(hal: &wgpu::hal::vulkan::Adapter, name: &std::ffi::CStr) -> bool {
    let capabilities = hal.physical_device_capabilities();
    let version = capabilities.properties().api_version.min(hal.shared_instance().instance_api_version());
    version >= vk::API_VERSION_1_1 && capabilities.supports_extension(name)
}

pub(super) fn can_import(hal: &wgpu::hal::vulkan::Adapter) -> bool {
    has_extension(hal, external_memory_host::NAME) && {
        let mut host = vk::PhysicalDeviceExternalMemoryHostPropertiesEXT::default();
        let mut chain = vk::PhysicalDeviceProperties2::default().push_next(&mut host);
        // SAFETY: a core query in Vulkan 1.1, and the device has the chained struct's extension.
        unsafe {
            hal.shared_instance().raw_instance().get_physical_device_properties2(hal.raw_physical_device(), &mut chain)
        };
        host.min_imported_host_pointer_alignment <= IMPORT_ALIGNMENT as u64
    }
}

/// Opens `adapter` with the extension, or gives `None` where it cannot be had.
pub(crate) fn open_importing(
    adapter: &wgpu::Adapter,
    descriptor: &wgpu::DeviceDescriptor<'_>,
) -> Option<(wgpu::Device, wgpu::Queue, Importer)> {
    // SAFETY: nothing below destroys the adapter's handles.
    let hal = unsafe { adapter.as_hal::<Vulkan>() }?;
    let instance = hal.shared_instance().raw_instance();
    let physical = hal.raw_physical_device();
    if !can_import(&hal) {
        return None;
    }
    // SAFETY: a read-only query.
    let memory = unsafe { instance.get_physical_device_memory_properties(physical) };
    let add_extension = Box::new(|arguments: wgpu::hal::vulkan::CreateDeviceCallbackArgs<'_, '_, '_>| {
        arguments.extensions.push(external_memory_host::NAME);
    });
    let features = descriptor.required_features;
    let limits = &descriptor.required_limits;
    // SAFETY: the features and limits are the adapter's own, and the callback adds a supported extension.
    let opened =
        unsafe { hal.open_with_callback(features, limits, &descriptor.memory_hints, Some(add_extension)) }.ok()?;
    let device = opened.device.raw_device().clone();
    let max_allocations = hal.physical_device_capabilities().properties().limits.max_memory_allocation_count;
    let importer = Importer {
        extension: external_memory_host::Device::new(instance, &device),
        device,
        memory,
        // The other half is wgpu's.
        max_imports: max_allocations as usize / 2,
        imports: Arc::default(),
    };
    // SAFETY: `opened` came from this adapter, with this descriptor.
    let (device, queue) = unsafe { adapter.create_device_from_hal(opened, descriptor) }.ok()?;
    Some((device, queue, importer))
}

impl Importer {
    /// A buffer over the first `bytes` of `pages`, which it keeps alive until the GPU is done with it.
    pub(crate) fn import(
        &self,
        device: &wgpu::Device,
        pages: &Arc<Pages>,
        bytes: u64,
        usage: wgpu::BufferUsages,
    ) -> Option<wgpu::Buffer> {
        let counted = self.imports.clone();
        if Arc::strong_count(&counted) - 1 > self.max_imports {
            return None;
        }
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(HANDLE_TYPE);
        let create = vk::BufferCreateInfo::default().size(bytes).push_next(&mut external).usage(ANY_USAGE);
        // SAFETY: `create` is complete, and `device` keeps the raw device alive.
        let buffer = unsafe { self.device.create_buffer(&create, None) }.ok()?;
        let mut owned = Owned {
            device: self.device.clone(),
            buffer,
            memory: vk::DeviceMemory::null(),
            _pages: pages.clone(),
            _counted: counted,
        };

        let pointer = pages.start().as_ptr().cast();
        let mut properties = vk::MemoryHostPointerPropertiesEXT::default();
        let query = self.extension.fp().get_memory_host_pointer_properties_ext;
        // SAFETY: `pointer` is a live host allocation, aligned as `open_importing` checked.
        let needs = unsafe {
            query(self.device.handle(), HANDLE_TYPE, pointer, &mut properties).result().ok()?;
            self.device.get_buffer_memory_requirements(buffer)
        };
        let allowed = properties.memory_type_bits & needs.memory_type_bits;
        let coherent = vk::MemoryPropertyFlags::HOST_VISIBLE | vk::MemoryPropertyFlags::HOST_COHERENT;
        let (_, memory_type) = (self.memory.memory_types_as_slice().iter().zip(0..))
            .filter(|(kind, index)| allowed >> index & 1 == 1 && kind.property_flags.contains(coherent))
            .min_by_key(|(kind, _)| !kind.property_flags.contains(vk::MemoryPropertyFlags::HOST_CACHED))?;
        if needs.size > pages.bytes() as u64 {
            return None;
        }

        let mut import = vk::ImportMemoryHostPointerInfoEXT::default().handle_type(HANDLE_TYPE).host_pointer(pointer);
        let allocate =
            vk::MemoryAllocateInfo::default().allocation_size(pages.bytes() as u64).memory_type_index(memory_type);
        // SAFETY: the type and size satisfy both the pointer and the buffer, and `owned` holds the pages.
        unsafe {
            owned.memory = self.device.allocate_memory(&allocate.push_next(&mut import), None).ok()?;
            self.device.bind_buffer_memory(buffer, owned.memory, 0).ok()?;
        }
        let descriptor =
            wgpu::BufferDescriptor { label: Some("gpumem host"), size: bytes, usage, mapped_at_creation: false };
        // SAFETY: the buffer is this device's, initialised, at least as capable as `descriptor` says, and
        // never mapped through wgpu. It lives until wgpu drops the callback.
        Some(unsafe {
            let hal = wgpu::hal::vulkan::Buffer::from_raw_externally_owned(buffer, Box::new(move || drop(owned)));
            device.create_buffer_from_hal::<Vulkan>(hal, &descriptor)
        })
    }
}

/// The Vulkan objects of one import. The pages go last.
struct Owned {
    device: ash::Device,
    buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    _pages: Arc<Pages>,
    _counted: Arc<()>,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: either the GPU never saw the buffer, or wgpu is destroying it after its last use and
        // before the device. Freeing a null memory handle does nothing.
        unsafe {
            self.device.destroy_buffer(self.buffer, None);
            self.device.free_memory(self.memory, None);
        }
    }
}

/// Size of the largest device-local heap.
pub(crate) fn device_local_bytes(device: &wgpu::Device) -> Option<u64> {
    // SAFETY: a read-only query on handles that `device` keeps alive.
    let memory = unsafe {
        let hal = device.as_hal::<Vulkan>()?;
        hal.shared_instance().raw_instance().get_physical_device_memory_properties(hal.raw_physical_device())
    };
    let local =
        memory.memory_heaps_as_slice().iter().filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    local.map(|heap| heap.size).max()
}

/// What is left of this process's budget in the largest device-local heap, by `VK_EXT_memory_budget`.
pub(crate) fn free_bytes(device: &wgpu::Device) -> Option<u64> {
    let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut chain = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
    // SAFETY: a read-only query on handles that `device` keeps alive, made only with its extension.
    unsafe {
        let hal = device.as_hal::<Vulkan>()?;
        let instance = hal.shared_instance();
        let has_budget = hal.enabled_device_extensions().contains(&ash::ext::memory_budget::NAME);
        if !has_budget || instance.instance_api_version() < vk::API_VERSION_1_1 {
            return None;
        }
        instance.raw_instance().get_physical_device_memory_properties2(hal.raw_physical_device(), &mut chain);
    }
    let heaps = chain.memory_properties.memory_heaps_as_slice().iter().enumerate();
    let (heap, _) = heaps
        .filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL))
        .max_by_key(|(_, heap)| heap.size)?;
    Some(budget.heap_budget[heap].saturating_sub(budget.heap_usage[heap]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::{Gpu, Tuning, adapter};

    #[test]
    fn past_the_drivers_count_of_allocations_memory_is_staged() {
        let opened = open_importing(&adapter::choose(None).unwrap(), &Default::default());
        let Some((device, queue, importer)) = opened else {
            return assert!(!Gpu::open().unwrap().imports_host_memory());
        };
        let importer = Importer { max_imports: 3, ..importer };
        let gpu = Gpu::assemble(device, queue, Some(importer), Some(Tuning::Discrete)).unwrap();
        let mut buffers: Vec<_> = (0..5).map(|_| gpu.pinned::<u32>(4).unwrap()).collect();
        let direct: Vec<bool> = buffers.iter().map(|buffer| crate::locate(buffer).direct).collect();
        assert_eq!(direct, [true, true, true, false, false]);
        crate::copy(&gpu.upload(&[7; 4]).unwrap(), &mut buffers[4]).unwrap();
        assert_eq!(buffers[4].host().unwrap(), [7; 4]);
        buffers.remove(0);
        assert!(crate::locate(&gpu.pinned::<u32>(4).unwrap()).direct);
    }
}
