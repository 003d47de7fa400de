//! Transfers as a wgpu program usually makes them, to set beside gpumem's.

use crate::gpu::{Counter, Gpu, Result};

/// `write_buffer`, a submission and a wait.
pub(crate) fn upload(gpu: &Gpu, target: &wgpu::Buffer, bytes: &[u8]) -> Result<()> {
    gpu.count(Counter::BusBytes, bytes.len() as u64);
    gpu.guarded(|| gpu.queue().write_buffer(target, 0, bytes))?;
    gpu.event()?.wait()
}

/// A copy into a fresh staging buffer, which is mapped and read into a fresh `Vec`.
pub(crate) fn download(gpu: &Gpu, source: &wgpu::Buffer, bytes: u64) -> Result<Vec<u32>> {
    gpu.count(Counter::BusBytes, bytes);
    let staging = gpu.create_buffer(bytes, wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST)?;
    gpu.submit(&[], |encoder| encoder.copy_buffer_to_buffer(source, 0, &staging, 0, bytes))?.finish(gpu)?;
    gpu.read_mapped(&staging, bytes, |bytes| bytemuck::cast_slice(bytes).to_vec())
}
