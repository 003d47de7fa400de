//! Global memory: `cudaMalloc`.

use bytemuck::Pod;

use super::buffer::{Buffer, bytes_of};
use super::global::DeviceMemory;
use super::kinds::MemoryKind;
use super::region::{Memory, Region};
use crate::gpu::{Error, Gpu, Result};

/// The kind of a [`DeviceBuffer`].
pub enum Device {}

/// Memory on the GPU, as from `cudaMalloc`.
pub type DeviceBuffer<T> = Buffer<T, Device>;

impl Gpu {
    /// `len` zeroed elements on the GPU.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        Region::allocate(self, bytes_of::<T>(len)?, MemoryKind::Device).map(Buffer::new)
    }

    /// A copy of `elements` on the GPU.
    pub fn upload<T: Pod>(&self, elements: &[T]) -> Result<DeviceBuffer<T>> {
        let mut buffer = self.alloc(elements.len())?;
        buffer.write(0, elements)?;
        Ok(buffer)
    }

    /// Wraps the caller's buffer, which must be of this device. Its usages decide what can be done with it.
    pub fn wrap_buffer<T: Pod>(&self, buffer: wgpu::Buffer) -> Result<DeviceBuffer<T>> {
        let bytes = buffer.size();
        let element_bytes = bytes_of::<T>(1)?;
        if bytes == 0 {
            return Err(Error::Empty);
        }
        if !bytes.is_multiple_of(element_bytes) || !bytes.is_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT) {
            let name = std::any::type_name::<T>();
            return Err(Error::Unsupported(format!(
                "a buffer of {bytes} bytes is not whole words and whole `{name}`s"
            )));
        }
        let memory = Memory::Device(DeviceMemory::wrap(self, buffer)?);
        Ok(Buffer::new(Region { memory, offset_bytes: 0, bytes }))
    }
}

impl<T: Pod> DeviceBuffer<T> {
    /// The wgpu buffer, for the caller's own passes. It holds every write made so far, and later
    /// small writes are no longer batched.
    pub fn as_wgpu(&self) -> Result<&wgpu::Buffer> {
        match &self.region.memory {
            Memory::Device(memory) => memory.expose().map(|()| &memory.buffer),
            Memory::Host(_) => unreachable!("device buffers are only made from device memory"),
        }
    }
}
