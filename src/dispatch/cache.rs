//! Bind groups of one pipeline, reused while the memory in them lives.

use std::sync::Arc;

use parking_lot::Mutex;

use super::grid::GridPart;
use crate::gpu::{Gpu, Result};
use crate::memory::{Dependent, Identity};

/// Enough for a ring of buffers, and few enough to search in order.
const CAPACITY: usize = 64;

/// What one binding refers to.
#[derive(Clone, PartialEq)]
pub(super) enum Handle {
    Buffer { buffer: wgpu::Buffer, offset_bytes: u64, bytes: u64 },
    View(wgpu::TextureView),
    Sampler(wgpu::Sampler),
}

/// A handle, at its `@group` and `@binding`.
pub(super) type SlottedHandle = ((u32, u32), Handle);

/// For each part of a grid, its bind groups by index.
pub(super) type BindGroups = Arc<[Vec<(u32, wgpu::BindGroup)>]>;

/// All that bind groups are made from.
#[derive(Clone, PartialEq)]
pub(super) struct BindGroupKey {
    pub(super) handles: Vec<SlottedHandle>,
    pub(super) sliced_grid: Option<SlicedGrid>,
}

/// What the parts of a grid are told.
#[derive(Clone, PartialEq)]
pub(super) struct SlicedGrid {
    /// In group 0.
    pub(super) binding: u32,
    pub(super) groups: [u32; 3],
    pub(super) parts: Vec<GridPart>,
}

/// Most recently used last.
#[derive(Default)]
pub(super) struct BindGroupCache(Mutex<Vec<Cached>>);

struct Cached {
    key: BindGroupKey,
    owners: Vec<u64>,
    bind_groups: BindGroups,
}

impl Dependent for BindGroupCache {
    fn forget(&self, id: u64) {
        self.0.lock().retain(|cached| !cached.owners.contains(&id));
    }
}

impl BindGroupCache {
    pub(super) fn get(&self, key: &BindGroupKey) -> Option<BindGroups> {
        let mut cache = self.0.lock();
        let index = cache.iter().rposition(|cached| cached.key == *key)?;
        cache[index..].rotate_left(1);
        cache.last().map(|cached| cached.bind_groups.clone())
    }

    /// Keeps `bind_groups` until one of `owners` is dropped.
    pub(super) fn insert(self: &Arc<Self>, key: BindGroupKey, bind_groups: BindGroups, owners: &[&Identity]) {
        owners.iter().for_each(|owner| owner.add_dependent(self));
        let mut cache = self.0.lock();
        if cache.len() == CAPACITY {
            cache.remove(0);
        }
        cache.push(Cached { key, owners: owners.iter().map(|owner| owner.id).collect(), bind_groups });
    }
}

impl BindGroupKey {
    pub(super) fn create(&self, gpu: &Gpu, pipeline: &wgpu::ComputePipeline) -> Result<BindGroups> {
        let Some(grid) = &self.sliced_grid else {
            return Ok([create_groups(gpu, pipeline, self.handles.clone())?].into());
        };
        let with_place = |place: Handle| {
            let handles = self.handles.iter().cloned().chain([((0, grid.binding), place)]);
            create_groups(gpu, pipeline, handles.collect())
        };
        grid.places(gpu)?.into_iter().map(with_place).collect()
    }
}

impl SlicedGrid {
    /// For each part, a uniform with its first workgroup and the size of the whole grid.
    fn places(&self, gpu: &Gpu) -> Result<Vec<Handle>> {
        /// Two `vec4<u32>`s.
        const PLACE_BYTES: u64 = 32;
        let stride_bytes = PLACE_BYTES.max(gpu.limits().min_uniform_buffer_offset_alignment.into());
        let stride_words = stride_bytes as usize / 4;
        let mut words = vec![0; self.parts.len() * stride_words];
        for (place, part) in words.chunks_mut(stride_words).zip(&self.parts) {
            place[..3].copy_from_slice(&part.first);
            place[4..7].copy_from_slice(&self.groups);
        }
        let buffer = gpu.create_buffer_with(bytemuck::cast_slice(&words), wgpu::BufferUsages::UNIFORM)?;
        let place =
            |index| Handle::Buffer { buffer: buffer.clone(), offset_bytes: index * stride_bytes, bytes: PLACE_BYTES };
        Ok((0..self.parts.len() as u64).map(place).collect())
    }
}

fn create_groups(
    gpu: &Gpu,
    pipeline: &wgpu::ComputePipeline,
    mut handles: Vec<SlottedHandle>,
) -> Result<Vec<(u32, wgpu::BindGroup)>> {
    handles.sort_by_key(|(slot, _)| *slot);
    let create = |of_group: &[SlottedHandle]| {
        let ((group, _), _) = of_group[0];
        let entries: Vec<_> = (of_group.iter())
            .map(|((_, binding), handle)| wgpu::BindGroupEntry { binding: *binding, resource: handle.resource() })
            .collect();
        let layout = &pipeline.get_bind_group_layout(group);
        (group, gpu.device().create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries }))
    };
    gpu.guarded(|| handles.chunk_by(|((a, _), _), ((b, _), _)| a == b).map(create).collect())
}

impl Handle {
    pub(super) fn whole(buffer: &wgpu::Buffer) -> Self {
        Self::Buffer { buffer: buffer.clone(), offset_bytes: 0, bytes: buffer.size() }
    }

    fn resource(&self) -> wgpu::BindingResource<'_> {
        match self {
            Self::Buffer { buffer, offset_bytes, bytes } => wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer,
                offset: *offset_bytes,
                size: wgpu::BufferSize::new(*bytes),
            }),
            Self::View(view) => wgpu::BindingResource::TextureView(view),
            Self::Sampler(sampler) => wgpu::BindingResource::Sampler(sampler),
        }
    }
}
