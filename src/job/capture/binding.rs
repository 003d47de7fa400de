//! What recorders and capture files both say of a dispatch. The Vulkan layer compiles this file too.

use serde::{Deserialize, Serialize};

/// `@group` and `@binding`.
pub(crate) type Slot = (u32, u32);

/// What one slot held. `D` says where some bytes are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Binding<D> {
    pub(crate) slot: Slot,
    /// Equal for the views of one buffer or texture.
    pub(crate) resource: u64,
    pub(crate) view: View,
    /// `None` for a sampler, and for what cannot be copied.
    pub(crate) before: Option<D>,
    /// Only where the dispatch could write.
    pub(crate) after: Option<D>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum View {
    Buffer { offset_bytes: u64 },
    Texture(TextureView),
    Sampler(SamplerState),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TextureView {
    /// By WebGPU's name.
    pub(crate) format: String,
    /// Of the view's first level. The third is its depth or its layers.
    pub(crate) size: [u32; 3],
    pub(crate) first_level: u32,
    pub(crate) levels: u32,
    pub(crate) first_layer: u32,
}

/// In WebGPU's words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SamplerState {
    pub(crate) address: [String; 3],
    pub(crate) mag_filter: String,
    pub(crate) min_filter: String,
    pub(crate) mipmap_filter: String,
    pub(crate) lod_clamp: [f32; 2],
    pub(crate) compare: Option<String>,
}

/// Why the data of a dispatch was not kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Omission {
    Filter,
    Budget,
    ManyKinds,
    /// The device refused the commands, or the memory for a copy.
    Refused,
    Unfinished,
    Untracked,
    /// The GPU gave their grids, so one does not stand for the others.
    Indirect,
}
