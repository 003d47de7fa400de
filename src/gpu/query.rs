//! What each adapter says of itself, as CUDA's deviceQuery shows it. No device is opened.

use serde::{Deserialize, Serialize};
use wgpu::Features;

use super::support::{CudaFeature, cuda_features};
use super::{AdapterInfo, Error, Result, Tuning, adapter, native};

/// Every adapter, best first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Query {
    /// A position in this list is the index that selects the adapter.
    pub adapters: Vec<Properties>,
}

/// One adapter's own account of itself, like `cudaDeviceProp`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Properties {
    /// The index that selects it.
    pub index: usize,
    /// Its name, kind and driver.
    #[serde(flatten)]
    pub adapter: AdapterInfo,
    /// Sizes and counts.
    pub limits: Vec<Property>,
    /// wgpu's features for compute, as 1 or 0.
    pub features: Vec<Property>,
    /// Vulkan's heaps; empty on other backends, which do not tell.
    pub heaps: Vec<Heap>,
    /// Vulkan's memory types.
    pub memory_types: Vec<MemoryType>,
    /// How each of CUDA's memory features fares here.
    pub cuda: Vec<CudaFeature>,
}

/// One thing that a driver may report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
pub struct Property {
    /// wgpu's name, where it has one.
    pub name: String,
    /// CUDA's name, where it has one.
    pub cuda: Option<String>,
    /// `None` where the driver does not tell.
    pub value: Option<u64>,
    /// Whether the value counts bytes.
    pub is_bytes: bool,
}

/// A pool of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
pub struct Heap {
    /// Its size.
    pub bytes: u64,
    /// Whether it is the GPU's own.
    pub device_local: bool,
}

/// A way to allocate from a [`Heap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[expect(missing_docs, reason = "Vulkan's names for them")]
pub struct MemoryType {
    pub heap: u32,
    pub device_local: bool,
    pub host_visible: bool,
    pub host_coherent: bool,
    pub host_cached: bool,
}

#[derive(Default)]
pub(crate) struct NativeFacts {
    pub(crate) multiprocessors: Option<u32>,
    pub(crate) warps_per_multiprocessor: Option<u32>,
    pub(crate) imports_host_memory: bool,
    pub(crate) heaps: Vec<Heap>,
    pub(crate) memory_types: Vec<MemoryType>,
}

const CUDA_FEATURES: &[(Features, &str)] = &[
    (Features::TIMESTAMP_QUERY, "cudaEventElapsedTime"),
    (Features::MAPPABLE_PRIMARY_BUFFERS, "canMapHostMemory"),
    (Features::IMMEDIATES, "kernel parameters"),
    (Features::SUBGROUP, "__shfl_sync"),
    (Features::SUBGROUP_BARRIER, "__syncwarp"),
    (Features::SHADER_F16, "__half"),
    (Features::SHADER_F64, "double"),
    (Features::SHADER_I16, "short"),
    (Features::SHADER_INT64, "long long"),
    (Features::SHADER_INT64_ATOMIC_ALL_OPS, "64-bit atomics"),
    (Features::SHADER_FLOAT32_ATOMIC, "atomicAdd(float*)"),
    (Features::MEMORY_DECORATION_VOLATILE, "volatile"),
    (Features::FLOAT32_FILTERABLE, "cudaFilterModeLinear"),
];

/// Asks every adapter, or with `only` the one of that index or name.
pub fn query(only: Option<&str>) -> Result<Query> {
    let adapters = adapter::ranked(wgpu::Backends::all());
    if adapters.is_empty() {
        return Err(Error::NoAdapter);
    }
    let only = only.map(|wanted| adapter::position(wanted, &adapters)).transpose()?;
    let chosen = adapters.iter().enumerate().filter(|(index, _)| only.is_none_or(|only| only == *index));
    Ok(Query { adapters: chosen.map(|(index, adapter)| properties(index, adapter)).collect() })
}

fn properties(index: usize, adapter: &wgpu::Adapter) -> Properties {
    let facts = native::facts(adapter).unwrap_or_default();
    let info = AdapterInfo::from(adapter.get_info());
    let feature = |(name, flag): (&str, Features)| Property {
        name: name.into(),
        cuda: CUDA_FEATURES.iter().find(|(known, _)| *known == flag).map(|(_, cuda)| (*cuda).into()),
        value: Some(adapter.features().contains(flag).into()),
        is_bytes: false,
    };
    Properties {
        index,
        limits: limits(adapter, &facts),
        features: super::WANTED_FEATURES.iter_names().map(feature).collect(),
        cuda: cuda_features(
            Tuning::of(info.kind),
            adapter.get_info().backend,
            adapter.features(),
            &adapter.limits(),
            facts.imports_host_memory,
        ),
        adapter: info,
        heaps: facts.heaps,
        memory_types: facts.memory_types,
    }
}

fn limits(adapter: &wgpu::Adapter, facts: &NativeFacts) -> Vec<Property> {
    let limits = adapter.limits();
    let info = adapter.get_info();
    let property = |name: &str, cuda: &str, value: Option<u64>, is_bytes| Property {
        name: name.into(),
        cuda: (!cuda.is_empty()).then(|| cuda.into()),
        value,
        is_bytes,
    };
    macro_rules! limit {
        ($name:ident, $cuda:literal, $is_bytes:expr) => {
            property(stringify!($name), $cuda, Some(limits.$name.into()), $is_bytes)
        };
    }
    // Without the feature, wgpu fills in the widest range that WebGPU allows.
    let lanes = |lanes: u32| adapter.features().contains(Features::SUBGROUP).then_some(lanes.into());
    let local_bytes = facts.heaps.iter().filter(|heap| heap.device_local).map(|heap| heap.bytes).max();
    vec![
        property("device-local heap", "totalGlobalMem", local_bytes.or_else(|| native::adapter_bytes(adapter)), true),
        property("SMs, CUs or cores", "multiProcessorCount", facts.multiprocessors.map(u64::from), false),
        property("warps on each", "", facts.warps_per_multiprocessor.map(u64::from), false),
        property("registers of a workgroup", "regsPerBlock", None, false),
        property("last cache", "l2CacheSize", None, true),
        property("subgroup_min_size", "warpSize", lanes(info.subgroup_min_size), false),
        property("subgroup_max_size", "warpSize", lanes(info.subgroup_max_size), false),
        limit!(max_compute_workgroup_storage_size, "sharedMemPerBlock", true),
        limit!(max_uniform_buffer_binding_size, "totalConstMem", true),
        limit!(max_immediate_size, "kernel parameters", true),
        limit!(max_buffer_size, "largest cudaMalloc", true),
        limit!(max_storage_buffer_binding_size, "", true),
        limit!(max_storage_buffers_per_shader_stage, "", false),
        limit!(max_uniform_buffers_per_shader_stage, "", false),
        limit!(max_sampled_textures_per_shader_stage, "", false),
        limit!(max_storage_textures_per_shader_stage, "", false),
        limit!(max_bind_groups, "", false),
        limit!(min_storage_buffer_offset_alignment, "", true),
        limit!(min_uniform_buffer_offset_alignment, "", true),
        limit!(max_compute_invocations_per_workgroup, "maxThreadsPerBlock", false),
        limit!(max_compute_workgroup_size_x, "maxThreadsDim[0]", false),
        limit!(max_compute_workgroup_size_y, "maxThreadsDim[1]", false),
        limit!(max_compute_workgroup_size_z, "maxThreadsDim[2]", false),
        limit!(max_compute_workgroups_per_dimension, "maxGridSize", false),
        limit!(max_texture_dimension_1d, "maxTexture1D", false),
        limit!(max_texture_dimension_2d, "maxTexture2D", false),
        limit!(max_texture_dimension_3d, "maxTexture3D", false),
    ]
}
