//! The memory that copies go to.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use ash::vk;

use crate::device::Device;

/// A quarter of the least `maxMemoryAllocationCount`, so that the program keeps the rest.
const MOST_ALLOCATIONS: usize = 1024;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

/// A buffer that the host can read. The GPU must be done with it when it is dropped.
pub(crate) struct Staging {
    pub(crate) next: Arc<ash::Device>,
    pub(crate) buffer: vk::Buffer,
    pub(crate) memory: vk::DeviceMemory,
    bytes: u64,
}

impl Staging {
    /// The smallest of `shared` that `is_free` and has `bytes`, or else a new one, which joins them.
    pub(crate) fn find_or_make(
        device: &Device,
        bytes: u64,
        shared: Option<&mut Vec<Weak<Self>>>,
        is_free: impl Fn(&Arc<Self>) -> bool,
    ) -> Option<Arc<Self>> {
        let Some(shared) = shared else { return Self::new(device, bytes).map(Arc::new) };
        shared.retain(|staging| staging.strong_count() > 0);
        let fitting =
            shared.iter().filter_map(Weak::upgrade).filter(|staging| staging.bytes >= bytes && is_free(staging));
        fitting.min_by_key(|staging| staging.bytes).or_else(|| {
            let new = Arc::new(Self::new(device, bytes)?);
            shared.push(Arc::downgrade(&new));
            Some(new)
        })
    }

    fn new(device: &Device, bytes: u64) -> Option<Self> {
        use vk::MemoryPropertyFlags as Flags;
        let next = &device.next;
        let mut staging =
            Self { next: next.clone(), buffer: vk::Buffer::null(), memory: vk::DeviceMemory::null(), bytes };
        if ALLOCATIONS.fetch_add(1, Ordering::Relaxed) >= MOST_ALLOCATIONS {
            return None;
        }
        let info = vk::BufferCreateInfo::default().size(bytes.max(1)).usage(vk::BufferUsageFlags::TRANSFER_DST);
        // SAFETY: the device is alive, and the memory is as the buffer requires.
        unsafe {
            staging.buffer = next.create_buffer(&info, None).ok()?;
            let needs = next.get_buffer_memory_requirements(staging.buffer);
            let type_with = |flags| {
                let mut types = (0_u32..).zip(device.memory.memory_types_as_slice());
                types.find(|(index, kind)| {
                    needs.memory_type_bits >> index & 1 == 1 && kind.property_flags.contains(flags)
                })
            };
            let readable = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
            let (index, _) = type_with(readable | Flags::HOST_CACHED).or_else(|| type_with(readable))?;
            let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index);
            staging.memory = next.allocate_memory(&info, None).ok()?;
            next.bind_buffer_memory(staging.buffer, staging.memory, 0).ok()?;
        }
        Some(staging)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        ALLOCATIONS.fetch_sub(1, Ordering::Relaxed);
        // SAFETY: both are ours or null, and nothing that uses them is pending.
        unsafe {
            self.next.destroy_buffer(self.buffer, None);
            self.next.free_memory(self.memory, None);
        }
    }
}
