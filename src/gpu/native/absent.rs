//! The answers on platforms where wgpu has no Vulkan backend.

use std::sync::Arc;

use crate::gpu::host::Pages;

pub(crate) enum Importer {}

impl Importer {
    pub(crate) fn import(
        &self,
        _: &wgpu::Device,
        _: &Arc<Pages>,
        _: u64,
        _: wgpu::BufferUsages,
    ) -> Option<wgpu::Buffer> {
        match *self {}
    }
}

pub(crate) fn open_importing(
    _: &wgpu::Adapter,
    _: &wgpu::DeviceDescriptor<'_>,
) -> Option<(wgpu::Device, wgpu::Queue, Importer)> {
    None
}

pub(crate) fn facts(_: &wgpu::Adapter) -> Option<crate::gpu::query::NativeFacts> {
    None
}

pub(crate) fn compile(
    _: &[crate::gpu::compiler::Spirv],
    _: &dyn Fn(&str) -> bool,
) -> Option<crate::gpu::Result<Vec<crate::gpu::compiler::Executable>>> {
    None
}

pub(crate) fn tells_statistics(_: &wgpu::Device) -> bool {
    false
}
