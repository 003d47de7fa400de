//! Copying what one dispatch uses, before and after it, and emitting that once the GPU is done.

use std::sync::Arc;

use ash::vk;

use crate::binding::{Binding, Omission, Slot, TextureView, View};
use crate::device::{Descriptor, Device, ImageView};
use crate::event::{self, Event, Grid, Rows};
use crate::formats::texel_format;
use crate::staging::Staging;

/// A copy of an image must start at a multiple of its texel, and this is the largest.
const ALIGNMENT_BYTES: u64 = 16;
const INDIRECT_BYTES: u64 = 12;

#[derive(Clone, Copy)]
pub(crate) enum GivenGrid {
    Direct([u32; 3]),
    Indirect { buffer: vk::Buffer, offset_bytes: u64 },
}

/// What one of a kernel's variables has.
pub(crate) struct Bound<'a> {
    pub(crate) slot: Slot,
    pub(crate) descriptor: &'a Descriptor,
    pub(crate) dynamic_offset_bytes: u64,
    pub(crate) is_read_only: bool,
}

enum Copy {
    Buffer(vk::Buffer, vk::BufferCopy),
    Image(ImageView, vk::ImageLayout, Vec<vk::BufferImageCopy>),
}

/// Copies, each after the last in one buffer.
#[derive(Default)]
struct Plan {
    copies: Vec<Copy>,
    end_bytes: u64,
}

pub(crate) struct Snapshot {
    description: event::Snapshot,
    before: Vec<Copy>,
    after: Vec<Copy>,
    staging: Arc<Staging>,
    bytes: u64,
}

impl GivenGrid {
    /// What tells it from the grids of other kinds.
    pub(crate) fn key(self) -> Vec<u64> {
        match self {
            Self::Direct(groups) => groups.map(u64::from).into(),
            Self::Indirect { .. } => vec![u64::MAX],
        }
    }
}

/// Of the `level`th of a view's mip levels.
fn level_extent(view: &ImageView, level: u32) -> vk::Extent3D {
    let halved = |extent: u32| extent.unbounded_shr(view.range.base_mip_level + level).max(1);
    let vk::Extent3D { width, height, depth } = view.image.extent;
    vk::Extent3D { width: halved(width), height: halved(height), depth: halved(depth) }
}

fn view_size(view: &ImageView) -> [u32; 3] {
    let extent = level_extent(view, 0);
    [extent.width, extent.height, extent.depth * view.range.layer_count]
}

impl Bound<'_> {
    pub(crate) fn size(&self) -> [u64; 3] {
        match self.descriptor {
            Descriptor::Buffer { bytes, .. } => [*bytes, 0, 0],
            Descriptor::Image { view, .. } => view_size(view).map(u64::from),
            Descriptor::Sampler(_) | Descriptor::Other => [0; 3],
        }
    }

    fn view(&self) -> Option<View> {
        Some(match self.descriptor {
            Descriptor::Buffer { offset_bytes, .. } => {
                View::Buffer { offset_bytes: offset_bytes + self.dynamic_offset_bytes }
            }
            Descriptor::Image { view, .. } => View::Texture(TextureView {
                format: texel_format(view.format)
                    .map_or_else(|| format!("Vulkan's format {}", view.format.as_raw()), |(name, _)| name.into()),
                size: view_size(view),
                first_level: view.range.base_mip_level,
                levels: view.range.level_count,
                first_layer: view.range.base_array_layer,
            }),
            Descriptor::Sampler(state) => View::Sampler((**state).clone()),
            Descriptor::Other => return None,
        })
    }

    fn can_be_written(&self) -> bool {
        use Descriptor::{Buffer, Image};
        !self.is_read_only
            && matches!(self.descriptor, Buffer { is_storage: true, .. } | Image { is_storage: true, .. })
    }
}

impl Plan {
    fn reserve(&mut self, bytes: u64) -> Rows {
        let start_bytes = self.end_bytes.next_multiple_of(ALIGNMENT_BYTES);
        self.end_bytes = start_bytes + bytes;
        Rows { start_bytes, count: 1, row_bytes: bytes, pitch_bytes: bytes }
    }

    fn add_buffer(&mut self, buffer: vk::Buffer, src_offset: u64, size: u64) -> Rows {
        let rows = self.reserve(size);
        self.copies.push(Copy::Buffer(buffer, vk::BufferCopy { src_offset, dst_offset: rows.start_bytes, size }));
        rows
    }

    fn add_image(&mut self, view: &ImageView, layout: vk::ImageLayout) -> Option<Vec<Rows>> {
        let (_, texel_bytes) = texel_format(view.image.format).filter(|_| view.image.is_copyable)?;
        let vk::ImageSubresourceRange { aspect_mask, base_mip_level, base_array_layer, layer_count, .. } = view.range;
        let mut pieces = Vec::new();
        let mut regions = Vec::new();
        for level in 0..view.range.level_count {
            let extent = level_extent(view, level);
            let texels: u64 = [extent.width, extent.height, extent.depth, layer_count].map(u64::from).iter().product();
            let rows = self.reserve(texels * texel_bytes);
            let layers = vk::ImageSubresourceLayers {
                aspect_mask,
                mip_level: base_mip_level + level,
                base_array_layer,
                layer_count,
            };
            regions.push(
                vk::BufferImageCopy::default()
                    .buffer_offset(rows.start_bytes)
                    .image_subresource(layers)
                    .image_extent(extent),
            );
            pieces.push(rows);
        }
        self.copies.push(Copy::Image(view.clone(), layout, regions));
        Some(pieces)
    }

    fn add(&mut self, bound: &Bound<'_>) -> Option<Vec<Rows>> {
        match bound.descriptor {
            Descriptor::Buffer { buffer, offset_bytes, bytes, .. } => {
                let start = offset_bytes + bound.dynamic_offset_bytes;
                let bytes = buffer.bytes.saturating_sub(start).min(*bytes);
                (bytes > 0).then(|| vec![self.add_buffer(buffer.handle, start, bytes)])
            }
            Descriptor::Image { view, layout, .. } => self.add_image(view, *layout),
            Descriptor::Sampler(_) | Descriptor::Other => None,
        }
    }
}

impl Snapshot {
    pub(crate) fn plan(
        kind: u64,
        grid: GivenGrid,
        immediates: &[u8],
        slots: &[Bound<'_>],
        staging: impl FnOnce(u64) -> Result<Arc<Staging>, Omission>,
    ) -> Result<Self, Omission> {
        let mut plan = Plan::default();
        let grid = match grid {
            GivenGrid::Direct(groups) => Grid::Direct(groups),
            GivenGrid::Indirect { buffer, offset_bytes } => {
                Grid::Indirect(plan.add_buffer(buffer, offset_bytes, INDIRECT_BYTES).start_bytes)
            }
        };
        let inputs = Vec::from_iter(slots.iter().map(|bound| plan.add(bound)));
        let before = std::mem::take(&mut plan.copies);
        let mut bindings = Vec::new();
        for (bound, before) in slots.iter().zip(inputs) {
            let Some(view) = bound.view() else { continue };
            let resource = bound.descriptor.resource().map_or(0, |resource| resource.id);
            let after = bound.can_be_written().then(|| plan.add(bound)).flatten();
            bindings.push(Binding { slot: bound.slot, resource, view, before, after });
        }
        let staging = staging(plan.end_bytes)?;
        let description = event::Snapshot { kind, number: 0, grid, immediates: immediates.into(), bindings };
        Ok(Self { description, before, after: plan.copies, staging, bytes: plan.end_bytes })
    }

    pub(crate) fn uses(&self, staging: &Arc<Staging>) -> bool {
        Arc::ptr_eq(&self.staging, staging)
    }

    pub(crate) fn numbered(mut self, number: u64) -> Self {
        self.description.number = number;
        self
    }

    /// `commands` must be ready for the dispatch that this was planned for, which `dispatch` records.
    pub(crate) unsafe fn record_around(&self, commands: vk::CommandBuffer, dispatch: impl FnOnce()) {
        // SAFETY: the caller's. Copies disturb nothing that is bound.
        unsafe {
            self.record(commands, &self.before);
            dispatch();
            self.record(commands, &self.after);
        }
    }

    unsafe fn record(&self, commands: vk::CommandBuffer, copies: &[Copy]) {
        use vk::{AccessFlags as Access, ImageLayout as Layout, PipelineStageFlags as Stage};
        let Staging { next, buffer: target, .. } = &*self.staging;
        let any_access = Access::MEMORY_READ | Access::MEMORY_WRITE;
        let barrier = |images: &[vk::ImageMemoryBarrier<'_>]| {
            let memory = vk::MemoryBarrier::default()
                .src_access_mask(any_access)
                .dst_access_mask(any_access | Access::HOST_READ);
            let later = Stage::ALL_COMMANDS | Stage::HOST;
            // SAFETY: no render pass is open where a dispatch may be recorded.
            unsafe {
                next.cmd_pipeline_barrier(
                    commands,
                    Stage::ALL_COMMANDS,
                    later,
                    Default::default(),
                    &[memory],
                    &[],
                    images,
                )
            };
        };
        barrier(&[]);
        for copy in copies {
            match copy {
                // SAFETY: the region lies within both buffers.
                Copy::Buffer(source, region) => unsafe { next.cmd_copy_buffer(commands, *source, *target, &[*region]) },
                Copy::Image(view, layout, regions) => {
                    let readable =
                        if *layout == Layout::GENERAL { Layout::GENERAL } else { Layout::TRANSFER_SRC_OPTIMAL };
                    let change = vk::ImageMemoryBarrier::default()
                        .image(view.image.handle)
                        .subresource_range(view.range)
                        .src_access_mask(any_access)
                        .dst_access_mask(any_access);
                    barrier(&[change.old_layout(*layout).new_layout(readable)]);
                    // SAFETY: the regions are the view's, and the target has room for them.
                    unsafe { next.cmd_copy_image_to_buffer(commands, view.image.handle, readable, *target, regions) };
                    barrier(&[change.old_layout(readable).new_layout(*layout)]);
                }
            }
        }
        barrier(&[]);
    }

    /// The GPU must be done with it.
    pub(crate) unsafe fn emit(&self, device: &Device) {
        let Staging { next, memory, .. } = &*self.staging;
        let kind = self.description.kind;
        let mut selector = device.selector();
        if !selector.confirms(kind, self.bytes) {
            return;
        }
        // SAFETY: the memory is coherent, has `bytes`, and is mapped nowhere else.
        unsafe {
            let Ok(start) = next.map_memory(*memory, 0, vk::WHOLE_SIZE, Default::default()) else {
                return selector.omit(kind, Omission::Refused);
            };
            let data = std::slice::from_raw_parts(start.cast(), self.bytes as usize);
            selector.stream.emit(&Event::Snapshot(self.description.clone()), data);
            next.unmap_memory(*memory);
        }
    }
}
