//! Refusing a dispatch whose resources cannot serve its variables. Nothing is moved or queued.

use wgpu::TextureViewDimension;

use super::description::{BoundResource, Dispatch, Grid, INDIRECT_BYTES};
use crate::gpu::{Error, Gpu, Result};
use crate::memory::{CUBE_FACES, ImageRange, Memory, MemoryKind, Region};
use crate::shader::{Resource, Space, Variable};

pub(super) const INDIRECT_COUNTS: &str = "the indirect counts";
const OTHER_GPU: &str = "it belongs to another GPU; copy it over, or use a mapped buffer";

pub(crate) fn validate(dispatch: &Dispatch) -> Result<()> {
    let gpu = dispatch.gpu();
    for (variable, resource) in dispatch.slots() {
        if variable.is_binding_array {
            return Err(Error::Unsupported(format!("only the emulator takes `{}`, a binding array", variable.name)));
        }
        check_kind(gpu, variable, resource).map_err(|problem| Error::binding(&variable.name, problem))?;
        check_size(gpu, variable, resource)?;
    }
    match &dispatch.grid {
        Grid::Indirect(counts) if counts.bytes < INDIRECT_BYTES => {
            Err(Error::Launch("an indirect launch needs three `u32` counts".into()))
        }
        Grid::Indirect(counts) => {
            check_region(gpu, counts, false).map_err(|problem| Error::binding(INDIRECT_COUNTS, problem))
        }
        Grid::Direct { .. } => Ok(()),
    }
}

fn check_kind(gpu: &Gpu, variable: &Variable, resource: &BoundResource) -> Result<(), String> {
    use BoundResource::{Buffer, Managed, Sampler, Texture, Value};
    let problem = match (&variable.resource, resource) {
        (Resource::Buffer { .. }, Value(_)) if variable.written => {
            "the kernel writes it, so it needs a buffer and not a value"
        }
        (Resource::Buffer { space: Space::Immediate, .. }, Buffer(_) | Managed { .. }) => {
            "an immediate takes a value, not a buffer"
        }
        (Resource::Buffer { .. }, Buffer(region)) => return check_region(gpu, region, variable.written),
        (Resource::Buffer { .. }, Value(_) | Managed { .. }) => return Ok(()),
        (Resource::Buffer { .. }, _) => "it needs a buffer or a value",
        (Resource::Texture { dimensions, class, view }, Texture(texture)) => {
            return check_texture(gpu, *dimensions, *class, *view, texture);
        }
        (Resource::Texture { .. }, _) => "it needs a texture",
        (Resource::Sampler | Resource::ComparisonSampler, Sampler(_)) => return Ok(()),
        (Resource::Sampler | Resource::ComparisonSampler, _) => "it needs a sampler",
    };
    Err(problem.into())
}

fn check_region(gpu: &Gpu, region: &Region, is_written: bool) -> Result<(), String> {
    let problem = match &region.memory {
        Memory::Device(memory) if memory.gpu != *gpu => OTHER_GPU,
        Memory::Device(memory) if is_written && memory.kind == MemoryKind::Constant => {
            "the kernel writes it, and constant memory is read-only"
        }
        _ if !region.offset_bytes.is_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT) => "a slice must start on a 4-byte word",
        _ => return Ok(()),
    };
    Err(problem.into())
}

fn check_size(gpu: &Gpu, variable: &Variable, resource: &BoundResource) -> Result<()> {
    let Resource::Buffer { space, .. } = variable.resource else { return Ok(()) };
    let limit_bytes = match space {
        Space::Storage if matches!(resource, BoundResource::Managed { .. }) => u64::MAX,
        Space::Storage => gpu.limits().max_storage_buffer_binding_size,
        Space::Uniform => gpu.limits().max_uniform_buffer_binding_size,
        Space::Immediate => gpu.limits().max_immediate_size.into(),
    };
    let bytes = resource.bytes_seen_by(variable);
    if bytes > limit_bytes {
        let what = format!("the binding of `{}`", variable.name);
        return Err(Error::TooLarge {
            what,
            bytes,
            limit_bytes,
            remedy: "Use a ManagedBuffer, or bind a part at a time",
        });
    }
    Ok(())
}

fn check_texture(
    gpu: &Gpu,
    dimensions: u32,
    class: naga::ImageClass,
    view: TextureViewDimension,
    bound: &ImageRange,
) -> Result<(), String> {
    let texture = &bound.image.texture;
    if bound.image.gpu != *gpu {
        return Err(OTHER_GPU.into());
    }
    let given_dimensions = texture.dimension() as u32 + 1;
    if given_dimensions != dimensions {
        return Err(format!("it needs a {dimensions}D texture, not a {given_dimensions}D one"));
    }
    let layers = bound.layers.len() as u32;
    let wanted_layers = match view {
        TextureViewDimension::D2 if layers != 1 => Some("one layer"),
        TextureViewDimension::Cube if layers != CUBE_FACES => Some("6 layers"),
        TextureViewDimension::CubeArray if !layers.is_multiple_of(CUBE_FACES) => Some("6 layers a cube"),
        _ => None,
    };
    if let Some(wanted) = wanted_layers {
        return Err(format!("it needs {wanted}, not {layers}; choose them with `view`"));
    }
    if class.is_multisampled() != (texture.sample_count() > 1) {
        let wanted = if class.is_multisampled() { "several samples" } else { "one sample" };
        return Err(format!("it needs {wanted} a texel, not {}", texture.sample_count()));
    }
    let format = texture.format();
    match class {
        naga::ImageClass::Depth { .. } if !format.has_depth_aspect() => {
            Err(format!("it needs a depth format, not {format:?}"))
        }
        naga::ImageClass::Storage { .. } if bound.levels.len() != 1 => Err("it needs one mip level".into()),
        naga::ImageClass::Storage { format: wanted, .. } => {
            match wgpu_naga_bridge::map_storage_format_from_naga(wanted) {
                wanted if wanted == format => Ok(()),
                wanted => Err(format!("it needs a texture of {wanted:?}, not {format:?}")),
            }
        }
        _ => Ok(()),
    }
}
