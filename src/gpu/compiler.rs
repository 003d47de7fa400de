//! What a real driver's compiler made of a kernel: registers, spills and scratch memory.

use std::collections::{BTreeMap, HashMap};

use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use serde::{Deserialize, Serialize};

use super::{Error, Gpu, Result, native};
use crate::hardware::Vendor;
use crate::shader::{Entry, KernelId, on_deep_stack};

/// An entry point in the form that Vulkan takes.
#[cfg_attr(target_vendor = "apple", expect(dead_code, reason = "no driver there tells statistics"))]
pub(crate) struct Spirv {
    pub(crate) entry: Entry,
    pub(crate) words: Vec<u32>,
    pub(crate) capabilities: Vec<spv::Capability>,
}

/// A driver's answer, in its own words.
pub(crate) struct Executable {
    pub(crate) device: String,
    pub(crate) pci_vendor: u32,
    pub(crate) lanes: u32,
    pub(crate) statistics: BTreeMap<String, u64>,
}

/// The resources of a compiled kernel, like `cudaFuncAttributes`. What a driver does not tell is `None`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct KernelResources {
    /// The device that it was compiled for.
    pub device: String,
    /// That device's maker.
    pub vendor: Vendor,
    /// The warp size that the compiler chose.
    pub lanes: u32,
    /// 32-bit registers an invocation.
    pub registers: Option<u32>,
    /// Registers that did not fit.
    pub spills: Option<u32>,
    /// Local memory: for a warp on Mesa's AMD driver, otherwise as the driver counts it.
    pub scratch_bytes: Option<u32>,
    /// Shared memory of a workgroup.
    pub shared_bytes: Option<u32>,
    /// All that the driver said, under its own names.
    pub statistics: BTreeMap<String, u64>,
}

pub(super) type CompiledKernels = parking_lot::Mutex<HashMap<KernelId, Option<KernelResources>>>;

/// Has a Vulkan driver compile `entry` as [`Gpu::kernel`](super::Gpu::kernel) would, without running it.
/// `device` is part of a device's name; by default the first that can tell is used.
pub fn kernel_resources(entry: &Entry, device: Option<&str>) -> Result<KernelResources> {
    resources_of_each(&[entry], device).map(|mut each| each.remove(0))
}

/// [`kernel_resources`] for several kernels, on one device: opening it may take longer than compiling them.
pub(crate) fn resources_of_each(entries: &[&Entry], device: Option<&str>) -> Result<Vec<KernelResources>> {
    on_deep_stack(|| {
        let modules = entries.iter().map(|entry| spirv_of(entry)).collect::<Result<Vec<_>>>()?;
        let wanted = |name: &str| device.is_none_or(|part| name.to_lowercase().contains(&part.to_lowercase()));
        let executables = native::compile(&modules, &wanted).ok_or_else(|| {
            Error::Unsupported("no driver here tells register counts (VK_KHR_pipeline_executable_properties)".into())
        })?;
        Ok(executables?.into_iter().map(resources_of).collect())
    })
}

impl Gpu {
    /// Whether [`kernel_resources`] can tell what this GPU runs.
    pub(crate) fn tells_kernel_resources(&self) -> bool {
        native::tells_statistics(self.device())
    }

    /// What this GPU's driver makes of a kernel, if it tells. Asking opens a device, so each is asked about once.
    pub(crate) fn compiled(&self, id: &KernelId, entry: &Entry) -> Option<KernelResources> {
        if !self.tells_kernel_resources() {
            return None;
        }
        let ask = || kernel_resources(entry, Some(&self.info().name)).ok();
        self.0.compiled.lock().entry(id.clone()).or_insert_with(ask).clone()
    }
}

fn spirv_of(entry: &Entry) -> Result<Spirv> {
    let entry = entry.reflected_again()?;
    let restrict = BoundsCheckPolicy::Restrict;
    let options = spv::Options {
        lang_version: (1, 3),
        flags: spv::WriterFlags::empty(),
        // Buffers are left to the device's robust access, as wgpu leaves them.
        bounds_check_policies: BoundsCheckPolicies { index: restrict, image_load: restrict, ..Default::default() },
        use_storage_input_output_16: false,
        ..Default::default()
    };
    let no_form = |error| Error::Unsupported(format!("the kernel has no SPIR-V form: {error}"));
    let mut writer = spv::Writer::new(&options).map_err(no_form)?;
    let mut words = Vec::new();
    writer.write(&entry.module, &entry.info, None, &None, &mut words).map_err(no_form)?;
    let capabilities = writer.get_capabilities_used().iter().copied().collect();
    Ok(Spirv { entry, words, capabilities })
}

fn resources_of(executable: Executable) -> KernelResources {
    let Executable { device, pci_vendor, lanes, statistics } = executable;
    // Mesa's names for AMD, then NVIDIA's, AMD's own, and Mesa's for Intel.
    let told = |names: &[&str]| names.iter().find_map(|name| u32::try_from(*statistics.get(*name)?).ok());
    KernelResources {
        vendor: Vendor::identify(pci_vendor, &device),
        device,
        lanes,
        registers: told(&["VGPRs", "Register Count", "resourceUsage.numUsedVgprs"]),
        spills: told(&["Spilled VGPRs", "Spill Count"]),
        scratch_bytes: told(&[
            "Scratch size",
            "Local Memory Size",
            "resourceUsage.scratchMemUsageInBytes",
            "Scratch Memory Size",
        ]),
        shared_bytes: told(&[
            "LDS size",
            "Shared Memory Size",
            "resourceUsage.ldsUsageSizeInBytes",
            "Workgroup Memory Size",
        ]),
        statistics,
    }
}
