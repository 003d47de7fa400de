//! Following buffers, images, samplers, descriptor sets and pipelines as a program makes them.

use std::ffi::CStr;
use std::sync::Arc;

use ash::vk::{self, Handle};

use crate::device::{Buffer, Descriptor, Device, Image, ImageView, Module, Pipeline, State, items};
use crate::formats::sampler_state;
use crate::loader::hook;
use crate::reflect::{Reflection, reflect};

type Allocator<'a> = *const vk::AllocationCallbacks<'a>;

/// How wgpu starts the labels of its own kernels.
const INTERNAL_LABEL: &str = "(wgpu internal)";
/// wgpu makes the kernels that check indirect counts first: up to this many.
const INTERNAL_PIPELINES: u32 = 3;

pub(crate) fn hook_for(name: &[u8]) -> vk::PFN_vkVoidFunction {
    match name {
        b"vkCreateBuffer" => hook!(create_buffer, PFN_vkCreateBuffer),
        b"vkCreateImage" => hook!(create_image, PFN_vkCreateImage),
        b"vkCreateImageView" => hook!(create_image_view, PFN_vkCreateImageView),
        b"vkCreateSampler" => hook!(create_sampler, PFN_vkCreateSampler),
        b"vkCreateShaderModule" => hook!(create_shader_module, PFN_vkCreateShaderModule),
        b"vkCreateComputePipelines" => hook!(create_compute_pipelines, PFN_vkCreateComputePipelines),
        b"vkAllocateDescriptorSets" => hook!(allocate_descriptor_sets, PFN_vkAllocateDescriptorSets),
        b"vkFreeDescriptorSets" => hook!(free_descriptor_sets, PFN_vkFreeDescriptorSets),
        b"vkUpdateDescriptorSets" => hook!(update_descriptor_sets, PFN_vkUpdateDescriptorSets),
        b"vkDestroyBuffer" => hook!(destroy_buffer, PFN_vkDestroyBuffer),
        b"vkDestroyImage" => hook!(destroy_image, PFN_vkDestroyImage),
        b"vkDestroyImageView" => hook!(destroy_image_view, PFN_vkDestroyImageView),
        b"vkDestroySampler" => hook!(destroy_sampler, PFN_vkDestroySampler),
        b"vkDestroyShaderModule" => hook!(destroy_shader_module, PFN_vkDestroyShaderModule),
        b"vkDestroyPipeline" => hook!(destroy_pipeline, PFN_vkDestroyPipeline),
        _ => None,
    }
}

/// Defines the hook of a command that destroys an object.
macro_rules! forget_in {
    ($map:ident, $destroy:ident, $type:ident) => {
        unsafe extern "system" fn $destroy(handle: vk::Device, object: vk::$type, allocator: Allocator<'_>) {
            // SAFETY: the arguments are those of a valid call, which is passed on.
            unsafe {
                let device = Device::of(handle);
                device.state.lock().$map.remove(&object);
                (device.next.fp_v1_0().$destroy)(handle, object, allocator);
            }
        }
    };
}
forget_in!(buffers, destroy_buffer, Buffer);
forget_in!(images, destroy_image, Image);
forget_in!(views, destroy_image_view, ImageView);
forget_in!(samplers, destroy_sampler, Sampler);
forget_in!(modules, destroy_shader_module, ShaderModule);
forget_in!(pipelines, destroy_pipeline, Pipeline);

unsafe extern "system" fn create_buffer(
    handle: vk::Device,
    info: *const vk::BufferCreateInfo<'_>,
    allocator: Allocator<'_>,
    made: *mut vk::Buffer,
) -> vk::Result {
    use vk::BufferUsageFlags as Usage;
    // SAFETY: the arguments are those of a valid call, and any buffer may be a source of transfers.
    unsafe {
        let device = Device::of(handle);
        let usage = (*info).usage;
        if !usage.intersects(Usage::STORAGE_BUFFER | Usage::UNIFORM_BUFFER | Usage::INDIRECT_BUFFER) {
            return (device.next.fp_v1_0().create_buffer)(handle, info, allocator, made);
        }
        let copyable = (*info).usage(usage | Usage::TRANSFER_SRC);
        let result = (device.next.fp_v1_0().create_buffer)(handle, &copyable, allocator, made);
        if result == vk::Result::SUCCESS {
            let resource = device.new_resource(usage.contains(Usage::STORAGE_BUFFER));
            let is_drawn = usage.intersects(Usage::VERTEX_BUFFER | Usage::INDEX_BUFFER | Usage::INDIRECT_BUFFER);
            if is_drawn || usage.contains(Usage::SHADER_DEVICE_ADDRESS) {
                device.note_use(&resource, None);
            }
            device.state.lock().buffers.insert(*made, Buffer { resource, handle: *made, bytes: copyable.size }.into());
        }
        result
    }
}

unsafe extern "system" fn create_image(
    handle: vk::Device,
    info: *const vk::ImageCreateInfo<'_>,
    allocator: Allocator<'_>,
    made: *mut vk::Image,
) -> vk::Result {
    use vk::ImageUsageFlags as Usage;
    // SAFETY: the arguments are those of a valid call, and each format that can be sampled can be transferred.
    unsafe {
        let device = Device::of(handle);
        let mut info = *info;
        let is_bindable = info.usage.intersects(Usage::SAMPLED | Usage::STORAGE);
        let is_copyable = is_bindable
            && info.samples == vk::SampleCountFlags::TYPE_1
            && crate::formats::texel_format(info.format).is_some();
        if is_copyable {
            info.usage |= Usage::TRANSFER_SRC;
        }
        let result = (device.next.fp_v1_0().create_image)(handle, &info, allocator, made);
        if result == vk::Result::SUCCESS && is_bindable {
            let resource = device.new_resource(info.usage.contains(Usage::STORAGE));
            if info.usage.contains(Usage::COLOR_ATTACHMENT) {
                device.note_use(&resource, None);
            }
            let vk::ImageCreateInfo { format, extent, mip_levels: levels, array_layers: layers, .. } = info;
            let image = Image { resource, handle: *made, format, extent, levels, layers, is_copyable };
            device.state.lock().images.insert(*made, image.into());
        }
        result
    }
}

unsafe extern "system" fn create_image_view(
    handle: vk::Device,
    info: *const vk::ImageViewCreateInfo<'_>,
    allocator: Allocator<'_>,
    made: *mut vk::ImageView,
) -> vk::Result {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    unsafe {
        let device = Device::of(handle);
        let result = (device.next.fp_v1_0().create_image_view)(handle, info, allocator, made);
        let mut state = device.state.lock();
        if let (vk::Result::SUCCESS, Some(image)) = (result, state.images.get(&(*info).image).cloned()) {
            let mut range = (*info).subresource_range;
            range.level_count = range.level_count.min(image.levels.saturating_sub(range.base_mip_level));
            range.layer_count = range.layer_count.min(image.layers.saturating_sub(range.base_array_layer));
            state.views.insert(*made, ImageView { image, format: (*info).format, range });
        }
        result
    }
}

unsafe extern "system" fn create_sampler(
    handle: vk::Device,
    info: *const vk::SamplerCreateInfo<'_>,
    allocator: Allocator<'_>,
    made: *mut vk::Sampler,
) -> vk::Result {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    unsafe {
        let device = Device::of(handle);
        let result = (device.next.fp_v1_0().create_sampler)(handle, info, allocator, made);
        if result == vk::Result::SUCCESS {
            device.state.lock().samplers.insert(*made, sampler_state(&*info).into());
        }
        result
    }
}

unsafe extern "system" fn create_shader_module(
    handle: vk::Device,
    info: *const vk::ShaderModuleCreateInfo<'_>,
    allocator: Allocator<'_>,
    made: *mut vk::ShaderModule,
) -> vk::Result {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    unsafe {
        let device = Device::of(handle);
        let result = (device.next.fp_v1_0().create_shader_module)(handle, info, allocator, made);
        if result == vk::Result::SUCCESS {
            let spirv = items((*info).p_code, ((*info).code_size / size_of::<u32>()) as u32).into();
            device.state.lock().modules.insert(*made, Module { spirv, label: String::new() });
        }
        result
    }
}

/// Whether it is one of the kernels with which wgpu checks indirect counts. In a release build they have no labels.
fn checks_indirect_counts(kernel: &Reflection) -> bool {
    let slots = Vec::from_iter(kernel.variables.iter().map(|(slot, variable)| (*slot, variable.is_read_only)));
    let is_such = match kernel.workgroup_size {
        Some([1, 1, 1]) => slots == [((0, 0), false), ((1, 0), true)],
        Some([64, 1, 1]) => slots == [((0, 0), true), ((1, 0), true), ((2, 0), false)],
        _ => false,
    };
    is_such && kernel.has_push_constants && kernel.wgsl.is_none()
}

unsafe extern "system" fn create_compute_pipelines(
    handle: vk::Device,
    cache: vk::PipelineCache,
    count: u32,
    infos: *const vk::ComputePipelineCreateInfo<'_>,
    allocator: Allocator<'_>,
    made: *mut vk::Pipeline,
) -> vk::Result {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    unsafe {
        let device = Device::of(handle);
        let result = (device.next.fp_v1_0().create_compute_pipelines)(handle, cache, count, infos, allocator, made);
        let mut state = device.state.lock();
        for (info, made) in items(infos, count).iter().zip(items(made, count)).filter(|(_, made)| !made.is_null()) {
            let unknown = || Module { spirv: Arc::default(), label: String::new() };
            let module = state.modules.get(&info.stage.module).cloned().unwrap_or_else(unknown);
            let reflection = reflect(&module.spirv);
            state.pipelines_made += 1;
            if device.is_wgpu && state.pipelines_made <= INTERNAL_PIPELINES && checks_indirect_counts(&reflection) {
                continue;
            }
            let pipeline = Pipeline {
                module,
                entry: CStr::from_ptr(info.stage.p_name).to_string_lossy().into(),
                label: String::new(),
                reflection,
                is_specialised: info
                    .stage
                    .p_specialization_info
                    .as_ref()
                    .is_some_and(|given| given.map_entry_count > 0),
                kernel: None,
            };
            state.pipelines.insert(*made, pipeline);
        }
        result
    }
}

unsafe extern "system" fn allocate_descriptor_sets(
    handle: vk::Device,
    info: *const vk::DescriptorSetAllocateInfo<'_>,
    made: *mut vk::DescriptorSet,
) -> vk::Result {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    unsafe {
        let device = Device::of(handle);
        let result = (device.next.fp_v1_0().allocate_descriptor_sets)(handle, info, made);
        // The handles may be those of a pool that was reset.
        device.state.lock().forget_sets(items(made, (*info).descriptor_set_count));
        result
    }
}

unsafe extern "system" fn free_descriptor_sets(
    handle: vk::Device,
    pool: vk::DescriptorPool,
    count: u32,
    sets: *const vk::DescriptorSet,
) -> vk::Result {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    unsafe {
        let device = Device::of(handle);
        device.state.lock().forget_sets(items(sets, count));
        (device.next.fp_v1_0().free_descriptor_sets)(handle, pool, count, sets)
    }
}

unsafe extern "system" fn update_descriptor_sets(
    handle: vk::Device,
    write_count: u32,
    writes: *const vk::WriteDescriptorSet<'_>,
    copy_count: u32,
    copies: *const vk::CopyDescriptorSet<'_>,
) {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    unsafe {
        let device = Device::of(handle);
        (device.next.fp_v1_0().update_descriptor_sets)(handle, write_count, writes, copy_count, copies);
        let mut state = device.state.lock();
        for write in items(writes, write_count) {
            let descriptor = state.descriptor(write).unwrap_or(Descriptor::Other);
            state.sets.entry(write.dst_set).or_default().insert(write.dst_binding, descriptor);
        }
        for copy in items(copies, copy_count) {
            state.sets.entry(copy.dst_set).or_default().insert(copy.dst_binding, Descriptor::Other);
        }
    }
}

impl State {
    pub(crate) fn note_label(&mut self, kind: vk::ObjectType, object: u64, label: String) {
        match kind {
            vk::ObjectType::PIPELINE if label.starts_with(INTERNAL_LABEL) => {
                self.pipelines.remove(&Handle::from_raw(object));
            }
            vk::ObjectType::PIPELINE if let Some(pipeline) = self.pipelines.get_mut(&Handle::from_raw(object)) => {
                pipeline.label = label;
            }
            vk::ObjectType::SHADER_MODULE if let Some(module) = self.modules.get_mut(&Handle::from_raw(object)) => {
                module.label = label;
            }
            _ => {}
        }
    }

    fn forget_sets(&mut self, sets: &[vk::DescriptorSet]) {
        for set in sets {
            self.sets.remove(set);
        }
    }

    /// `write` must be valid.
    unsafe fn descriptor(&self, write: &vk::WriteDescriptorSet<'_>) -> Option<Descriptor> {
        use vk::DescriptorType as Type;
        if write.descriptor_count != 1 || write.dst_array_element != 0 {
            return None;
        }
        let kind = write.descriptor_type;
        match kind {
            Type::UNIFORM_BUFFER
            | Type::STORAGE_BUFFER
            | Type::UNIFORM_BUFFER_DYNAMIC
            | Type::STORAGE_BUFFER_DYNAMIC => {
                // SAFETY: a write of these types points to a buffer.
                let info = unsafe { *write.p_buffer_info };
                let buffer = self.buffers.get(&info.buffer)?.clone();
                Some(Descriptor::Buffer {
                    offset_bytes: info.offset,
                    bytes: info.range.min(buffer.bytes.saturating_sub(info.offset)),
                    is_storage: [Type::STORAGE_BUFFER, Type::STORAGE_BUFFER_DYNAMIC].contains(&kind),
                    is_dynamic: [Type::UNIFORM_BUFFER_DYNAMIC, Type::STORAGE_BUFFER_DYNAMIC].contains(&kind),
                    buffer,
                })
            }
            Type::SAMPLED_IMAGE | Type::STORAGE_IMAGE | Type::SAMPLER => {
                // SAFETY: a write of these types points to an image or a sampler.
                let info = unsafe { *write.p_image_info };
                if kind == Type::SAMPLER {
                    return self.samplers.get(&info.sampler).cloned().map(Descriptor::Sampler);
                }
                let view = self.views.get(&info.image_view)?.clone();
                Some(Descriptor::Image { view, layout: info.image_layout, is_storage: kind == Type::STORAGE_IMAGE })
            }
            _ => None,
        }
    }
}
