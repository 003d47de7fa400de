//! Following what is recorded into command buffers.

use std::collections::BTreeMap;
use std::sync::Arc;

use ash::vk;

use crate::binding::Omission;
use crate::device::{Descriptor, Device, State, items};
use crate::loader::hook;
use crate::snapshot::{Bound, GivenGrid, Snapshot};
use crate::staging::Staging;

/// One command buffer, since it was begun.
#[derive(Default)]
pub(crate) struct Recording {
    id: u64,
    pub(crate) is_submitted_once: bool,
    pipeline: vk::Pipeline,
    /// By number, each with the dynamic offsets of its bindings.
    sets: BTreeMap<u32, (vk::DescriptorSet, BTreeMap<u32, u32>)>,
    push_constants: Vec<u8>,
    pub(crate) kinds: Vec<u64>,
    /// Each with its place among `kinds`.
    pub(crate) snapshots: Vec<(usize, Snapshot)>,
    /// Copies that have been emitted, but that it will make again if it is submitted again.
    pub(crate) spent: Vec<Snapshot>,
    pub(crate) secondaries: Vec<vk::CommandBuffer>,
}

pub(crate) fn hook_for(name: &[u8]) -> vk::PFN_vkVoidFunction {
    match name {
        b"vkBeginCommandBuffer" => hook!(begin, PFN_vkBeginCommandBuffer),
        b"vkCmdBindPipeline" => hook!(bind_pipeline, PFN_vkCmdBindPipeline),
        b"vkCmdBindDescriptorSets" => hook!(bind_sets, PFN_vkCmdBindDescriptorSets),
        b"vkCmdPushConstants" => hook!(push_constants, PFN_vkCmdPushConstants),
        b"vkCmdDispatch" => hook!(dispatch_direct, PFN_vkCmdDispatch),
        b"vkCmdDispatchIndirect" => hook!(dispatch_indirect, PFN_vkCmdDispatchIndirect),
        b"vkCmdExecuteCommands" => hook!(execute, PFN_vkCmdExecuteCommands),
        b"vkCmdCopyBuffer" => hook!(cmd_copy_buffer, PFN_vkCmdCopyBuffer),
        b"vkCmdCopyBufferToImage" => hook!(cmd_copy_buffer_to_image, PFN_vkCmdCopyBufferToImage),
        b"vkCmdCopyImage" => hook!(cmd_copy_image, PFN_vkCmdCopyImage),
        b"vkCmdCopyImageToBuffer" => hook!(cmd_copy_image_to_buffer, PFN_vkCmdCopyImageToBuffer),
        _ => None,
    }
}

/// Defines the hook of a command that copies from one of `$map`.
macro_rules! note_read_in {
    ($map:ident, $copy:ident($source:ty, $($name:ident: $type:ty),* $(,)?)) => {
        unsafe extern "system" fn $copy(commands: vk::CommandBuffer, source: $source, $($name: $type),*) {
            // SAFETY: the arguments are those of a valid call, which is passed on.
            unsafe {
                let device = Device::of(commands);
                if let Some(read) = device.state.lock().$map.get(&source) {
                    device.note_use(&read.resource, None);
                }
                (device.next.fp_v1_0().$copy)(commands, source, $($name),*);
            }
        }
    };
}
note_read_in!(buffers, cmd_copy_buffer(vk::Buffer, target: vk::Buffer, count: u32, regions: *const vk::BufferCopy));
note_read_in!(
    buffers,
    cmd_copy_buffer_to_image(
        vk::Buffer,
        target: vk::Image,
        layout: vk::ImageLayout,
        count: u32,
        regions: *const vk::BufferImageCopy,
    )
);
note_read_in!(
    images,
    cmd_copy_image_to_buffer(
        vk::Image,
        layout: vk::ImageLayout,
        target: vk::Buffer,
        count: u32,
        regions: *const vk::BufferImageCopy,
    )
);
note_read_in!(
    images,
    cmd_copy_image(
        vk::Image,
        layout: vk::ImageLayout,
        target: vk::Image,
        target_layout: vk::ImageLayout,
        count: u32,
        regions: *const vk::ImageCopy,
    )
);

unsafe extern "system" fn begin(
    commands: vk::CommandBuffer,
    info: *const vk::CommandBufferBeginInfo<'_>,
) -> vk::Result {
    // SAFETY: the arguments are those of a valid call, so the GPU is done with any copies that are dropped here.
    unsafe {
        let device = Device::of(commands);
        let id = device.selector().stream.new_id();
        let is_submitted_once = (*info).flags.contains(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        device.state.lock().recordings.insert(commands, Recording { id, is_submitted_once, ..Recording::default() });
        (device.next.fp_v1_0().begin_command_buffer)(commands, info)
    }
}

unsafe extern "system" fn bind_pipeline(
    commands: vk::CommandBuffer,
    point: vk::PipelineBindPoint,
    pipeline: vk::Pipeline,
) {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    unsafe {
        let device = Device::of(commands);
        if point == vk::PipelineBindPoint::COMPUTE {
            device.state.lock().recording(commands).pipeline = pipeline;
        }
        device.next.cmd_bind_pipeline(commands, point, pipeline);
    }
}

unsafe extern "system" fn bind_sets(
    commands: vk::CommandBuffer,
    point: vk::PipelineBindPoint,
    layout: vk::PipelineLayout,
    first: u32,
    set_count: u32,
    sets: *const vk::DescriptorSet,
    offset_count: u32,
    offsets: *const u32,
) {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    let (device, sets, offsets) = unsafe {
        let device = Device::of(commands);
        let bind = device.next.fp_v1_0().cmd_bind_descriptor_sets;
        bind(commands, point, layout, first, set_count, sets, offset_count, offsets);
        (device, items(sets, set_count), items(offsets, offset_count))
    };
    let mut state = device.state.lock();
    let mut offsets = offsets.iter().copied();
    for (number, set) in (first..).zip(sets) {
        let descriptors = state.sets.get(set).into_iter().flatten();
        if point == vk::PipelineBindPoint::COMPUTE {
            let dynamic =
                descriptors.filter(|(_, descriptor)| matches!(descriptor, Descriptor::Buffer { is_dynamic: true, .. }));
            let own_offsets = dynamic.map(|(binding, _)| *binding).zip(&mut offsets).collect();
            state.recording(commands).sets.insert(number, (*set, own_offsets));
        } else {
            descriptors
                .filter_map(|(_, descriptor)| descriptor.resource())
                .for_each(|read| device.note_use(read, None));
        }
    }
}

unsafe extern "system" fn push_constants(
    commands: vk::CommandBuffer,
    layout: vk::PipelineLayout,
    stages: vk::ShaderStageFlags,
    offset_bytes: u32,
    bytes: u32,
    values: *const std::ffi::c_void,
) {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    let (device, values) = unsafe { (Device::of(commands), items(values.cast::<u8>(), bytes)) };
    // SAFETY: likewise.
    unsafe { device.next.cmd_push_constants(commands, layout, stages, offset_bytes, values) };
    if stages.contains(vk::ShaderStageFlags::COMPUTE) {
        let mut state = device.state.lock();
        let known = &mut state.recording(commands).push_constants;
        let end = offset_bytes as usize + values.len();
        known.resize(known.len().max(end), 0);
        known[offset_bytes as usize..end].copy_from_slice(values);
    }
}

unsafe extern "system" fn execute(commands: vk::CommandBuffer, count: u32, secondaries: *const vk::CommandBuffer) {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    unsafe {
        let device = Device::of(commands);
        device.state.lock().recording(commands).secondaries.extend(items(secondaries, count));
        (device.next.fp_v1_0().cmd_execute_commands)(commands, count, secondaries);
    }
}

unsafe extern "system" fn dispatch_direct(commands: vk::CommandBuffer, x: u32, y: u32, z: u32) {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    unsafe { dispatch(commands, GivenGrid::Direct([x, y, z]), |next| next.cmd_dispatch(commands, x, y, z)) }
}

unsafe extern "system" fn dispatch_indirect(commands: vk::CommandBuffer, buffer: vk::Buffer, offset_bytes: u64) {
    let grid = GivenGrid::Indirect { buffer, offset_bytes };
    // SAFETY: the arguments are those of a valid call, which is passed on.
    unsafe { dispatch(commands, grid, |next| next.cmd_dispatch_indirect(commands, buffer, offset_bytes)) }
}

/// `commands` must be ready for a dispatch, which `record` makes.
unsafe fn dispatch(commands: vk::CommandBuffer, grid: GivenGrid, record: impl FnOnce(&ash::Device)) {
    // SAFETY: the caller's.
    let device = unsafe { Device::of(commands) };
    let Some(snapshot) = device.state.lock().note_dispatch(&device, commands, grid) else {
        return record(&device.next);
    };
    // SAFETY: the caller's. All that the copies read is bound to the dispatch, and so is alive.
    unsafe { snapshot.record_around(commands, || record(&device.next)) };
    let mut state = device.state.lock();
    let recording = state.recording(commands);
    recording.snapshots.push((recording.kinds.len() - 1, snapshot));
}

impl State {
    pub(crate) fn recording(&mut self, commands: vk::CommandBuffer) -> &mut Recording {
        self.recordings.entry(commands).or_default()
    }

    /// Counts a dispatch, and plans its copies if it is to have any.
    fn note_dispatch(&mut self, device: &Device, commands: vk::CommandBuffer, grid: GivenGrid) -> Option<Snapshot> {
        let recording = self.recordings.get_mut(&commands)?;
        let pipeline = self.pipelines.get_mut(&recording.pipeline)?;
        let kernel = *pipeline.kernel.get_or_insert_with(|| {
            device.selector().kernel_of(
                &pipeline.module.spirv,
                &pipeline.entry,
                &pipeline.label,
                &pipeline.module.label,
            )
        });
        let mut key = grid.key();
        let mut slots = Vec::new();
        for (&slot, variable) in &pipeline.reflection.variables {
            let (number, binding) = slot;
            let Some((set, offsets)) = recording.sets.get(&number) else { continue };
            let Some(descriptor) = self.sets.get(set).and_then(|set| set.get(&binding)) else { continue };
            if let Some(resource) = descriptor.resource() {
                device.note_use(resource, Some((kernel, slot)));
            }
            let dynamic_offset_bytes = offsets.get(&binding).copied().unwrap_or(0).into();
            let bound = Bound { slot, descriptor, dynamic_offset_bytes, is_read_only: variable.is_read_only };
            key.extend(bound.size());
            slots.push(bound);
        }
        let mut selector = device.selector();
        let kind = selector.kind_of(kernel, key, matches!(grid, GivenGrid::Indirect { .. }));
        recording.kinds.push(kind);
        if !selector.wants(kind, recording.id) {
            return None;
        }
        // A set that was bound for an earlier kernel may hold what has since been destroyed.
        let is_alive = |bound: &Bound<'_>| match bound.descriptor {
            Descriptor::Buffer { buffer, .. } => {
                self.buffers.get(&buffer.handle).map(|live| live.resource.id) == Some(buffer.resource.id)
            }
            Descriptor::Image { view, .. } => {
                self.images.get(&view.image.handle).map(|live| live.resource.id) == Some(view.image.resource.id)
            }
            Descriptor::Sampler(_) | Descriptor::Other => true,
        };
        slots.retain(is_alive);
        let immediates = if pipeline.reflection.has_push_constants { &recording.push_constants[..] } else { &[] };
        // wgpu submits each command buffer once, and has one for each pass, so they can take turns at the same memory.
        let shared = (device.is_wgpu && recording.is_submitted_once).then_some(&mut self.shared_staging);
        let staging = |bytes| {
            if !selector.affords(bytes) {
                return Err(Omission::Budget);
            }
            let is_free = |staging: &Arc<Staging>| !recording.snapshots.iter().any(|(_, other)| other.uses(staging));
            Staging::find_or_make(device, bytes, shared, is_free).ok_or(Omission::Refused)
        };
        let planned = match pipeline.is_specialised || pipeline.module.spirv.is_empty() {
            true => Err(Omission::Untracked),
            false => Snapshot::plan(kind, grid, immediates, &slots, staging),
        };
        planned.inspect_err(|why| selector.omit(kind, *why)).ok()
    }
}
