//! Constant memory: `__constant__`, which WGSL calls `var<uniform>`.

use bytemuck::Pod;

use super::buffer::{Buffer, bytes_of};
use super::kinds::MemoryKind;
use super::region::Region;
use crate::gpu::{Error, Gpu, Result};

/// The kind of a [`ConstantBuffer`].
pub enum Constant {}

/// Memory that the host writes and kernels only read, through the constant cache.
pub type ConstantBuffer<T> = Buffer<T, Constant>;

impl Gpu {
    /// A copy of `elements` in constant memory, like `cudaMemcpyToSymbol`.
    pub fn constant<T: Pod>(&self, elements: &[T]) -> Result<ConstantBuffer<T>> {
        let bytes = bytes_of::<T>(elements.len())?;
        let limit_bytes = self.limits().max_uniform_buffer_binding_size;
        if bytes > limit_bytes {
            let remedy = "Use a device buffer and `var<storage>`";
            return Err(Error::TooLarge { what: "the constant buffer".into(), bytes, limit_bytes, remedy });
        }
        let mut buffer = Buffer::new(Region::allocate(self, bytes, MemoryKind::Constant)?);
        buffer.write(0, elements)?;
        Ok(buffer)
    }
}
