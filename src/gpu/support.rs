//! Each of CUDA's memory features on an adapter: whether it can be had, and how or why not.

use serde::{Deserialize, Serialize};
use wgpu::Features;

use super::Tuning;
use crate::hardware::Bytes;

/// How a feature of CUDA's can be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Support {
    /// The hardware does it.
    Native,
    /// gpumem gives the same results another way.
    Emulated,
    /// The APIs under wgpu have it, and gpumem does not use that.
    NotBuilt,
    /// WGSL cannot express it.
    Impossible,
}

/// One of CUDA's memory features, on one adapter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
pub struct CudaFeature {
    /// The feature, as CUDA's guide calls it.
    pub name: String,
    /// Whether it can be had.
    pub support: Support,
    /// How, or why not.
    pub reason: String,
}

pub(super) fn cuda_features(
    tuning: Tuning,
    backend: wgpu::Backend,
    features: Features,
    limits: &wgpu::Limits,
    imports: bool,
) -> Vec<CudaFeature> {
    use Support::{Emulated, Impossible, Native, NotBuilt};
    /// Left for a kernel's other buffers.
    const RESERVED_BINDINGS: u32 = 2;
    let segment_bytes: u64 = limits.max_storage_buffer_binding_size.checked_ilog2().map_or(0, |bits| 1 << bits);
    let segments = limits.max_storage_buffers_per_shader_stage.saturating_sub(RESERVED_BINDINGS);
    let bindable = Bytes(segment_bytes.saturating_mul(segments.into()));
    let may_share = !tuning.has_bus() && matches!(backend, wgpu::Backend::Vulkan | wgpu::Backend::Metal);
    let absent_pages = if imports { "use absent pages in host memory" } else { "need all their pages on the GPU" };
    let on_gpu = |how: &str| match tuning.runs_on_cpu() {
        true => (Emulated, format!("{how}, in the CPU's ordinary memory")),
        false => (Native, how.to_owned()),
    };
    let said = |support, reason: &str| (support, reason.to_owned());
    let either = |condition, native: &str, emulated: &str| {
        if condition { said(Native, native) } else { said(Emulated, emulated) }
    };
    let rows = [
        ("Global memory", said(Native, "DeviceBuffer and var<storage>")),
        ("Shared memory", on_gpu("var<workgroup>, sized by an override where CUDA's is dynamic")),
        ("Constant memory", on_gpu("ConstantBuffer and var<uniform>")),
        ("Textures and surfaces", on_gpu("Texture and Sampler")),
        (
            "Kernel parameters",
            either(
                features.contains(Features::IMMEDIATES),
                "var<immediate>",
                "no immediates, so values go in a var<uniform>",
            ),
        ),
        (
            "Pinned memory",
            match (imports, may_share) {
                (true, _) => said(Native, "PinnedBuffer is imported host memory"),
                (_, true) => said(Native, "PinnedBuffer is memory that both sides reach, if a self-test passes"),
                _ => said(Emulated, "gpumem imports no host memory here, so copies are staged"),
            },
        ),
        (
            "Mapped memory",
            match (imports, may_share) {
                (true, _) => said(Native, "kernels use a MappedBuffer in place"),
                (_, true) => said(Native, "kernels use a MappedBuffer in place, if a self-test passes"),
                _ => said(Emulated, "kernels use a mirror, updated when the other side has written"),
            },
        ),
        (
            "Managed memory",
            (
                Emulated,
                format!(
                    "ManagedBuffer moves pages between slices of a grid. Streams have no size limit; other kernels {absent_pages}, and reach up to {bindable}"
                ),
            ),
        ),
        ("Prefetch and advice", said(Emulated, "ManagedBuffer::prefetch and advise")),
        (
            "Oversubscription",
            said(
                Emulated,
                if imports { "cold pages are evicted to stay within a budget" } else { "only for kernels that stream" },
            ),
        ),
        (
            "Unified addressing",
            said(Emulated, "copy and locate know each kind of memory, but WGSL has no pointers in buffers"),
        ),
        ("Peer copies", said(Emulated, "wgpu devices share no memory, so copies pass through the host")),
        ("Peer access", said(NotBuilt, "it needs device groups or exported memory; share a MappedBuffer")),
        (
            "Events",
            either(
                features.contains(Features::TIMESTAMP_QUERY),
                "Event, and timestamps around kernels",
                "Event, with times from the wall clock",
            ),
        ),
        ("Several streams", said(NotBuilt, "wgpu opens one queue a device, and gpumem no other")),
        (
            "Attaching memory to a stream",
            said(Emulated, "there is one stream, and the host waits only for the buffer that it touches"),
        ),
        (
            "Concurrent host and GPU access",
            said(Impossible, "nothing orders the two within a kernel, so they take turns"),
        ),
        ("System-wide atomics", said(Impossible, "WGSL's atomics reach no further than the device")),
        ("Clusters and distributed shared memory", said(Impossible, "WGSL has no scope between workgroup and device")),
        (
            "Split between L1 and shared memory",
            said(Impossible, "the driver chooses it; `occupancy --carveout` shows its effect"),
        ),
        (
            "Cache hints",
            match features.contains(Features::MEMORY_DECORATION_COHERENT) {
                true => said(Native, "only naga's @coherent and @volatile, on a whole variable"),
                false => said(Impossible, "this backend lacks naga's @coherent"),
            },
        ),
        ("L2 persistence", said(Impossible, "WGSL cannot set a part of L2 aside")),
        (
            "Asynchronous copies to shared memory",
            said(Impossible, "WGSL has no cp.async or TMA; load, store and use a barrier"),
        ),
    ];
    rows.into_iter().map(|(name, (support, reason))| CudaFeature { name: name.into(), support, reason }).collect()
}
