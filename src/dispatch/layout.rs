//! The bind group layouts of an entry point. wgpu can derive them, but then every sampler filters, which integer and
//! some float textures do not allow.

use std::collections::BTreeMap;

use naga::{ImageClass, ScalarKind, StorageAccess};
use wgpu::{BindingType, BufferBindingType, SamplerBindingType, StorageTextureAccess, TextureSampleType};

use crate::shader::{Entry, Resource, Space, Variable};

/// Each group's entries.
pub(super) type GroupEntries = BTreeMap<u32, Vec<wgpu::BindGroupLayoutEntry>>;

/// `unfilterable` are the indices of the float textures that a sampler reads, but must not filter.
pub(super) fn group_entries(entry: &Entry, unfilterable: &[usize]) -> GroupEntries {
    let is_filterable = |index: usize| !unfilterable.contains(&index);
    let mut groups = GroupEntries::new();
    for (index, variable) in entry.variables.iter().enumerate() {
        let Some((group, binding)) = variable.slot else { continue };
        let ty = match &variable.resource {
            Resource::Buffer { space, layout } => buffer_type(*space, variable.is_writable, layout.bytes.into()),
            Resource::Texture { class, view, .. } => {
                let is_sampled = entry.samplings.iter().any(|sampling| sampling.texture == index);
                texture_type(*class, *view, is_sampled && is_filterable(index))
            }
            Resource::ComparisonSampler => BindingType::Sampler(SamplerBindingType::Comparison),
            Resource::Sampler => {
                let mut textures = entry.samplings.iter().filter(|sampling| sampling.sampler == index);
                let filters = textures.all(|of| is_filterable(of.texture) && !is_integer(&entry.variables[of.texture]));
                BindingType::Sampler(if filters {
                    SamplerBindingType::Filtering
                } else {
                    SamplerBindingType::NonFiltering
                })
            }
        };
        groups.entry(group).or_default().push(layout_entry(binding, ty));
    }
    groups
}

pub(super) fn layout_entry(binding: u32, ty: BindingType) -> wgpu::BindGroupLayoutEntry {
    wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
}

pub(super) fn buffer_type(space: Space, is_writable: bool, least_bytes: u64) -> BindingType {
    let ty = match space {
        Space::Storage => BufferBindingType::Storage { read_only: !is_writable },
        Space::Uniform | Space::Immediate => BufferBindingType::Uniform,
    };
    BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: wgpu::BufferSize::new(least_bytes) }
}

/// The size of the entry point's `var<immediate>`, or 0.
pub(super) fn immediate_bytes(entry: &Entry) -> u32 {
    let bytes = |variable: &Variable| match &variable.resource {
        Resource::Buffer { space: Space::Immediate, layout } => layout.bytes.next_multiple_of(4),
        _ => 0,
    };
    entry.variables.iter().map(bytes).sum()
}

fn is_integer(variable: &Variable) -> bool {
    let Resource::Texture { class: ImageClass::Sampled { kind, .. }, .. } = variable.resource else { return false };
    kind != ScalarKind::Float
}

fn texture_type(class: ImageClass, view_dimension: wgpu::TextureViewDimension, filterable: bool) -> BindingType {
    let sampled = |sample_type, multisampled| BindingType::Texture { sample_type, view_dimension, multisampled };
    match class {
        ImageClass::Sampled { kind: ScalarKind::Sint, multi } => sampled(TextureSampleType::Sint, multi),
        ImageClass::Sampled { kind: ScalarKind::Uint, multi } => sampled(TextureSampleType::Uint, multi),
        ImageClass::Sampled { multi, .. } => sampled(TextureSampleType::Float { filterable }, multi),
        ImageClass::Depth { multi } => sampled(TextureSampleType::Depth, multi),
        ImageClass::External => BindingType::ExternalTexture,
        ImageClass::Storage { format, access } => {
            let access = match access {
                StorageAccess::LOAD => StorageTextureAccess::ReadOnly,
                StorageAccess::STORE => StorageTextureAccess::WriteOnly,
                _ if access.contains(StorageAccess::ATOMIC) => StorageTextureAccess::Atomic,
                _ => StorageTextureAccess::ReadWrite,
            };
            let format = wgpu_naga_bridge::map_storage_format_from_naga(format);
            BindingType::StorageTexture { access, format, view_dimension }
        }
    }
}
