//! Memory that the host and a GPU both reach, where they have one memory and the host's own cannot be imported.
//!
//! It is not wgpu's own, which is freed when a device is lost, whatever slices of it the host holds.

use std::ptr::NonNull;

/// The least that Vulkan's `minMemoryMapAlignment` can be. Metal gives whole pages.
pub(crate) const SHARED_ALIGNMENT: usize = 64;

/// Zeroed at first. Its owner decides who may touch it and when.
pub(crate) struct SharedMemory {
    pub(crate) buffer: wgpu::Buffer,
    pub(crate) start: NonNull<u8>,
    _allocation: backend::Allocation,
    /// Last, as it must outlive the allocation.
    pub(crate) device: wgpu::Device,
}

// SAFETY: the pointer is to memory that this owns, and both APIs let any thread use and free it.
unsafe impl Send for SharedMemory {}
// SAFETY: likewise.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// `None` on DX12 and GL, and where the device has no such memory to spare.
    pub(crate) fn new(device: &wgpu::Device, bytes: u64, usage: wgpu::BufferUsages) -> Option<Self> {
        let descriptor =
            wgpu::BufferDescriptor { label: Some("gpumem shared"), size: bytes, usage, mapped_at_creation: false };
        let (buffer, start, allocation) = backend::allocate(device, &descriptor)?;
        Some(Self { buffer, start, _allocation: allocation, device: device.clone() })
    }
}

#[cfg(not(target_vendor = "apple"))]
mod backend {
    use std::ptr::NonNull;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering};

    use ash::vk;
    use wgpu::hal::api::Vulkan;

    use crate::gpu::native::vulkan::ANY_USAGE;

    /// A quarter of the least `maxMemoryAllocationCount`. wgpu needs the rest.
    const MOST_ALLOCATIONS: u32 = 1024;
    static ALLOCATIONS: AtomicU32 = AtomicU32::new(0);

    pub(super) type Allocation = Arc<Objects>;

    pub(super) struct Objects {
        device: ash::Device,
        buffer: vk::Buffer,
        memory: vk::DeviceMemory,
    }

    impl Drop for Objects {
        fn drop(&mut self) {
            ALLOCATIONS.fetch_sub(1, Ordering::Relaxed);
            // SAFETY: wgpu and the host have both let go, and either keeps the device alive. Null handles are ignored.
            unsafe {
                self.device.destroy_buffer(self.buffer, None);
                self.device.free_memory(self.memory, None);
            }
        }
    }

    pub(super) fn allocate(
        device: &wgpu::Device,
        descriptor: &wgpu::BufferDescriptor<'_>,
    ) -> Option<(wgpu::Buffer, NonNull<u8>, Allocation)> {
        use vk::MemoryPropertyFlags as Flags;
        // SAFETY: the memory is as the buffer requires, and is mapped and zeroed before anything else has it. wgpu never
        // maps the buffer, which lives until wgpu drops the callback.
        unsafe {
            let hal = device.as_hal::<Vulkan>()?;
            let raw = hal.raw_device().clone();
            let types =
                hal.shared_instance().raw_instance().get_physical_device_memory_properties(hal.raw_physical_device());
            drop(hal);
            let mut objects =
                Objects { device: raw.clone(), buffer: vk::Buffer::null(), memory: vk::DeviceMemory::null() };
            if ALLOCATIONS.fetch_add(1, Ordering::Relaxed) >= MOST_ALLOCATIONS {
                return None;
            }
            objects.buffer = raw
                .create_buffer(&vk::BufferCreateInfo::default().size(descriptor.size).usage(ANY_USAGE), None)
                .ok()?;
            let needs = raw.get_buffer_memory_requirements(objects.buffer);
            // Without a cache, the host would read it more slowly than it could copy it.
            let wanted = Flags::HOST_VISIBLE | Flags::HOST_COHERENT | Flags::HOST_CACHED;
            let mut types = (0_u32..).zip(types.memory_types_as_slice());
            let (index, _) = types.find(|(index, kind)| {
                needs.memory_type_bits >> index & 1 == 1 && kind.property_flags.contains(wanted)
            })?;
            let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index);
            objects.memory = raw.allocate_memory(&info, None).ok()?;
            raw.bind_buffer_memory(objects.buffer, objects.memory, 0).ok()?;
            let start = raw.map_memory(objects.memory, 0, vk::WHOLE_SIZE, Default::default()).ok()?;
            let start = NonNull::new(start.cast::<u8>())?;
            start.write_bytes(0, descriptor.size as usize);
            let objects = Arc::new(objects);
            let held = objects.clone();
            let hal =
                wgpu::hal::vulkan::Buffer::from_raw_externally_owned(objects.buffer, Box::new(move || drop(held)));
            Some((device.create_buffer_from_hal::<Vulkan>(hal, descriptor), start, objects))
        }
    }
}

#[cfg(target_vendor = "apple")]
mod backend {
    use std::ptr::NonNull;

    use objc2_metal::{MTLBuffer, MTLDevice, MTLResourceOptions};
    use wgpu::hal::api::Metal;

    /// A reference to the `MTLBuffer`.
    pub(super) type Allocation = wgpu::hal::metal::Buffer;

    pub(super) fn allocate(
        device: &wgpu::Device,
        descriptor: &wgpu::BufferDescriptor<'_>,
    ) -> Option<(wgpu::Buffer, NonNull<u8>, Allocation)> {
        // SAFETY: Metal zeroes a new buffer and counts its references, and it is at least as capable as `descriptor` says.
        unsafe {
            let hal = device.as_hal::<Metal>()?;
            let raw = hal
                .raw_device()
                .newBufferWithLength_options(descriptor.size as usize, MTLResourceOptions::StorageModeShared)?;
            drop(hal);
            let start = raw.contents().cast();
            let buffer = device
                .create_buffer_from_hal::<Metal>(wgpu::hal::metal::Device::buffer_from_raw(raw.clone()), descriptor);
            Some((buffer, start, wgpu::hal::metal::Device::buffer_from_raw(raw)))
        }
    }
}
