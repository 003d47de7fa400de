//! A driver's statistics of a compiled kernel, through `VK_KHR_pipeline_executable_properties`.
//!
//! wgpu never captures them, so this builds a pipeline on an instance and a device of its own.

use std::collections::BTreeMap;
use std::ffi::CString;

use ash::khr::pipeline_executable_properties as extension;
use ash::vk;

use super::capabilities::CoreSupport;
use crate::gpu::compiler::{Executable, Spirv};
use crate::gpu::{Error, Result, WorkgroupLimits};
use crate::shader::{Entry, Resource, Space};

/// Whether `device` is on Vulkan, with a driver that has the extension.
pub(crate) fn tells_statistics(device: &wgpu::Device) -> bool {
    // SAFETY: nothing below destroys the adapter's handles.
    let hal =
        device.as_core().and_then(|device| unsafe { device.adapter().clone().as_hal::<wgpu::hal::api::Vulkan>() });
    hal.is_some_and(|hal| super::vulkan::has_extension(&hal, extension::NAME))
}

/// Compiles each module on the first device that has the extension and that `wanted` accepts by name.
/// `None` if there is no such device.
pub(crate) fn compile(modules: &[Spirv], wanted: &dyn Fn(&str) -> bool) -> Option<Result<Vec<Executable>>> {
    // SAFETY: loading the system's Vulkan loader is what wgpu does too.
    let loader = unsafe { ash::Entry::load() }.ok()?;
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
    // SAFETY: the description is complete. The instance outlives all that is made from it.
    unsafe {
        let instance =
            loader.create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None).ok()?;
        let mut devices = instance.enumerate_physical_devices().unwrap_or_default();
        devices.sort_by_key(|device| {
            instance.get_physical_device_properties(*device).device_type != vk::PhysicalDeviceType::DISCRETE_GPU
        });
        let executables = devices.into_iter().find_map(|device| on_device(&instance, device, modules, wanted));
        instance.destroy_instance(None);
        executables
    }
}

/// # Safety
/// `physical` must belong to `instance`.
unsafe fn on_device(
    instance: &ash::Instance,
    physical: vk::PhysicalDevice,
    modules: &[Spirv],
    wanted: &dyn Fn(&str) -> bool,
) -> Option<Result<Vec<Executable>>> {
    // SAFETY: each struct is chained only where its version or extension is present, only features that the device
    // reported are enabled, and each module is checked against them before the driver sees it.
    unsafe {
        let properties = instance.get_physical_device_properties(physical);
        let name = properties.device_name_as_c_str().ok()?.to_string_lossy().into_owned();
        let extensions = instance.enumerate_device_extension_properties(physical).ok()?;
        let capable = extensions.iter().any(|known| known.extension_name_as_c_str() == Ok(extension::NAME));
        if !capable || properties.api_version < vk::API_VERSION_1_2 || !wanted(&name) {
            return None;
        }
        let mut subgroups = vk::PhysicalDeviceSubgroupProperties::default();
        let mut more_properties = vk::PhysicalDeviceProperties2::default().push_next(&mut subgroups);
        instance.get_physical_device_properties2(physical, &mut more_properties);
        let mut capture = vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default();
        let mut v11 = vk::PhysicalDeviceVulkan11Features::default();
        let mut v12 = vk::PhysicalDeviceVulkan12Features::default();
        let mut features =
            vk::PhysicalDeviceFeatures2::default().push_next(&mut capture).push_next(&mut v11).push_next(&mut v12);
        instance.get_physical_device_features2(physical, &mut features);
        let v10 = features.features;
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let names = [extension::NAME.as_ptr()];
        let create = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&names);
        let device = instance.create_device(physical, &create.push_next(&mut features), None).ok()?;

        let support = CoreSupport { v10, v11, v12, subgroups: subgroups.supported_operations };
        let queries = extension::Device::new(instance, &device);
        let compile = |module: &Spirv| {
            check(module, &name, &properties.limits, &support)?;
            let mut objects = Objects::new(&device);
            let told = objects.build(&module.entry, &module.words).and_then(|()| objects.statistics(&queries));
            let (lanes, statistics) =
                told.ok_or_else(|| Error::Unsupported(format!("{name} cannot compile `{}`", module.entry.name)))?;
            Ok(Executable { device: name.clone(), pci_vendor: properties.vendor_id, lanes, statistics })
        };
        let executables = modules.iter().map(compile).collect();
        device.destroy_device(None);
        Some(executables)
    }
}

/// A driver may do anything with a module that passes its limits or needs what it lacks.
fn check(module: &Spirv, device: &str, limits: &vk::PhysicalDeviceLimits, support: &CoreSupport<'_>) -> Result<()> {
    let entry = &module.entry;
    let refuse = |need: String| {
        Err(Error::Unsupported(format!("{device} cannot be asked about `{}`, which needs {need}", entry.name)))
    };
    if let Some(capability) = module.capabilities.iter().find(|capability| !support.allows(**capability)) {
        return refuse(format!("SPIR-V's {capability:?}"));
    }
    for variable in &entry.variables {
        if variable.is_binding_array {
            return refuse("a binding array".into());
        }
        if let Resource::Buffer { space: Space::Immediate, layout } = &variable.resource
            && layout.bytes > limits.max_push_constants_size
        {
            return refuse(format!("{} bytes of immediates", layout.bytes));
        }
    }
    let most_of_one_kind = [
        (vk::DescriptorType::UNIFORM_BUFFER, limits.max_per_stage_descriptor_uniform_buffers),
        (vk::DescriptorType::STORAGE_BUFFER, limits.max_per_stage_descriptor_storage_buffers),
        (vk::DescriptorType::STORAGE_IMAGE, limits.max_per_stage_descriptor_storage_images),
        (vk::DescriptorType::SAMPLED_IMAGE, limits.max_per_stage_descriptor_sampled_images),
        (vk::DescriptorType::SAMPLER, limits.max_per_stage_descriptor_samplers),
    ];
    for (kind, most) in most_of_one_kind {
        let count = entry.variables.iter().filter(|variable| descriptor_type(&variable.resource) == Some(kind)).count();
        if count > most as usize {
            return refuse(format!("{count} bindings of one kind"));
        }
    }
    let workgroup = WorkgroupLimits {
        shared_bytes: limits.max_compute_shared_memory_size,
        invocations: limits.max_compute_work_group_invocations,
        size: limits.max_compute_work_group_size,
    };
    workgroup.check(entry)
}

/// An immediate has none.
fn descriptor_type(resource: &Resource) -> Option<vk::DescriptorType> {
    Some(match resource {
        Resource::Buffer { space: Space::Immediate, .. } => return None,
        Resource::Buffer { space: Space::Uniform, .. } => vk::DescriptorType::UNIFORM_BUFFER,
        Resource::Buffer { .. } => vk::DescriptorType::STORAGE_BUFFER,
        Resource::Texture { class: naga::ImageClass::Storage { .. }, .. } => vk::DescriptorType::STORAGE_IMAGE,
        Resource::Texture { .. } => vk::DescriptorType::SAMPLED_IMAGE,
        Resource::Sampler | Resource::ComparisonSampler => vk::DescriptorType::SAMPLER,
    })
}

/// One pipeline, which never runs.
struct Objects<'a> {
    device: &'a ash::Device,
    sets: Vec<vk::DescriptorSetLayout>,
    layout: vk::PipelineLayout,
    module: vk::ShaderModule,
    pipeline: vk::Pipeline,
}

impl<'a> Objects<'a> {
    fn new(device: &'a ash::Device) -> Self {
        Self {
            device,
            sets: Vec::new(),
            layout: vk::PipelineLayout::null(),
            module: vk::ShaderModule::null(),
            pipeline: vk::Pipeline::null(),
        }
    }

    /// The warp size, and the driver's counts by name.
    ///
    /// # Safety
    /// The pipeline must be built, and `queries` be its device's.
    unsafe fn statistics(&self, queries: &extension::Device) -> Option<(u32, BTreeMap<String, u64>)> {
        let pipeline = vk::PipelineInfoKHR::default().pipeline(self.pipeline);
        let first = vk::PipelineExecutableInfoKHR::default().pipeline(self.pipeline);
        // SAFETY: the pipeline captured its statistics, and each value is read as its format says.
        unsafe {
            let lanes = queries.get_pipeline_executable_properties(&pipeline).ok()?.first()?.subgroup_size;
            let named = |statistic: &vk::PipelineExecutableStatisticKHR<'_>| {
                let value = match statistic.format {
                    vk::PipelineExecutableStatisticFormatKHR::UINT64 => statistic.value.u64,
                    vk::PipelineExecutableStatisticFormatKHR::INT64 => statistic.value.i64.try_into().ok()?,
                    _ => return None,
                };
                Some((statistic.name_as_c_str().ok()?.to_string_lossy().into_owned(), value))
            };
            Some((lanes, queries.get_pipeline_executable_statistics(&first).ok()?.iter().filter_map(named).collect()))
        }
    }

    /// # Safety
    /// `spirv` must be `entry`, and have passed [`check`].
    unsafe fn build(&mut self, entry: &Entry, spirv: &[u32]) -> Option<()> {
        let stage = vk::ShaderStageFlags::COMPUTE;
        let mut sets = Vec::<Vec<vk::DescriptorSetLayoutBinding<'_>>>::new();
        let mut immediates = Vec::new();
        for variable in &entry.variables {
            if let Resource::Buffer { space: Space::Immediate, layout } = &variable.resource {
                immediates.push(vk::PushConstantRange::default().stage_flags(stage).size(layout.bytes));
                continue;
            }
            let kind = descriptor_type(&variable.resource)?;
            /// What every Vulkan device has.
            const MAX_SETS: u32 = 4;
            /// What wgpu allows in one set.
            const MAX_BINDINGS: u32 = 1000;
            let (group, binding) = variable.slot?;
            if group >= MAX_SETS || binding >= MAX_BINDINGS {
                return None;
            }
            sets.resize(sets.len().max(group as usize + 1), Vec::new());
            let binding = vk::DescriptorSetLayoutBinding::default().binding(binding).descriptor_type(kind);
            sets[group as usize].push(binding.descriptor_count(1).stage_flags(stage));
        }
        let name = CString::new(entry.name.as_str()).ok()?;
        // SAFETY: the layout is the one that the module declares, and naga validated the module.
        unsafe {
            for bindings in &sets {
                let create = vk::DescriptorSetLayoutCreateInfo::default().bindings(bindings);
                self.sets.push(self.device.create_descriptor_set_layout(&create, None).ok()?);
            }
            let create =
                vk::PipelineLayoutCreateInfo::default().set_layouts(&self.sets).push_constant_ranges(&immediates);
            self.layout = self.device.create_pipeline_layout(&create, None).ok()?;
            self.module =
                self.device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(spirv), None).ok()?;
            let create = vk::ComputePipelineCreateInfo::default()
                .flags(vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR)
                .stage(vk::PipelineShaderStageCreateInfo::default().stage(stage).module(self.module).name(&name))
                .layout(self.layout);
            self.pipeline = self.device.create_compute_pipelines(vk::PipelineCache::null(), &[create], None).ok()?[0];
        }
        Some(())
    }
}

impl Drop for Objects<'_> {
    fn drop(&mut self) {
        // SAFETY: all are this device's and unused, and destroying a null handle does nothing.
        unsafe {
            self.device.destroy_pipeline(self.pipeline, None);
            self.device.destroy_shader_module(self.module, None);
            self.device.destroy_pipeline_layout(self.layout, None);
            self.sets.iter().for_each(|set| self.device.destroy_descriptor_set_layout(*set, None));
        }
    }
}
