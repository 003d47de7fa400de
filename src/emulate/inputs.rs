//! Brings a dispatch's memory to the host, for the emulator.

use std::sync::Arc;

use wgpu::{AddressMode, BufferUsages, FilterMode, TextureFormat, TextureUsages};

use super::resources::{Binding, Memory, Resources};
use crate::dispatch::{BoundResource, Dispatch};
use crate::gpu::{Error, Gpu, Result};
use crate::launch::Argument;
use crate::managed;
use crate::memory::{DeviceBuffer, ImageRange, Region, Sampling, Slice, Texture, TextureShape, copy};

/// Buffers whose place among the memories `is_needed` refuses are left zero. What had to be assumed goes into `gaps`.
pub(crate) fn download(
    dispatch: &Dispatch,
    groups: [u32; 3],
    is_needed: &dyn Fn(usize) -> bool,
    gaps: &mut Vec<String>,
) -> Result<Resources> {
    let gpu = dispatch.gpu();
    let mut memories = Vec::new();
    let mut bindings: Vec<Binding> = Vec::new();
    for (slot, (variable, resource)) in dispatch.slots().enumerate() {
        let twin = dispatch.bindings[..slot].iter().position(|earlier| is_same_allocation(earlier, resource));
        let memory = match twin.map(|twin| bindings[twin]) {
            Some(Binding::Buffer { memory, .. } | Binding::Texture { memory, .. }) => memory,
            _ => memories.len(),
        };
        let is_new = memory == memories.len();
        let (binding, contents) = match resource {
            BoundResource::Value(bytes) => (whole(memory, resource), Some(Memory::copy_of(bytes)?)),
            BoundResource::Managed { id, bytes } => {
                let read = || filled(*bytes, |target| managed::read(gpu, *id, 0, target));
                (whole(memory, resource), is_new.then(read).transpose()?)
            }
            BoundResource::Buffer(region) => {
                let all = all_bound_of(dispatch, region);
                let binding = Binding::Buffer {
                    memory,
                    offset_bytes: region.offset_bytes - all.offset_bytes,
                    bytes: region.bytes,
                };
                let read =
                    || if is_needed(memory) { read_region(gpu, &all) } else { Memory::zeroed(all.bytes as usize) };
                (binding, is_new.then(read).transpose()?)
            }
            BoundResource::Texture(range) => {
                let (format, texels) = read_texture(&variable.name, range, gaps)?;
                let dimensions = if range.image.texture.dimension() == wgpu::TextureDimension::D3 { 3 } else { 2 };
                let shape = TextureShape { format, dimensions, size: range.size(), levels: 1 };
                (Binding::Texture { memory, shape }, is_new.then_some(texels))
            }
            BoundResource::Sampler(sampler) => {
                if sampler.sampling.is_none() {
                    gaps.push(format!(
                        "wgpu does not tell how `{}` samples, so it is taken to be linear and clamped",
                        variable.name
                    ));
                }
                let assumed = Sampling::new(FilterMode::Linear, AddressMode::ClampToEdge);
                (Binding::Sampler(sampler.sampling.unwrap_or(assumed)), None)
            }
        };
        bindings.push(binding);
        memories.extend(contents.map(Arc::new));
    }
    Ok(Resources { bindings, memories, groups })
}

fn whole(memory: usize, resource: &BoundResource) -> Binding {
    Binding::Buffer { memory, offset_bytes: 0, bytes: resource.bytes() }
}

fn is_same_allocation(a: &BoundResource, b: &BoundResource) -> bool {
    match (a, b) {
        (BoundResource::Buffer(a), BoundResource::Buffer(b)) => a.shares_allocation(b),
        (BoundResource::Managed { id: a, .. }, BoundResource::Managed { id: b, .. }) => a == b,
        (BoundResource::Texture(a), BoundResource::Texture(b)) => {
            a.image.texture == b.image.texture && a.layers == b.layers
        }
        _ => false,
    }
}

/// From the first to the last byte that any slot has of the allocation of `region`.
fn all_bound_of(dispatch: &Dispatch, region: &Region) -> Region {
    let mut all = region.byte_range();
    for resource in &dispatch.bindings {
        if let BoundResource::Buffer(other) = resource
            && other.shares_allocation(region)
        {
            all = all.start.min(other.offset_bytes)..all.end.max(other.byte_range().end);
        }
    }
    Region { offset_bytes: all.start, bytes: all.end - all.start, ..region.clone() }
}

fn filled(bytes: u64, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Memory> {
    let mut memory = Memory::zeroed(bytes as usize)?;
    fill(memory.bytes_mut())?;
    Ok(memory)
}

fn read_region(gpu: &Gpu, region: &Region) -> Result<Memory> {
    let source = Slice::<u8>::new(region.clone());
    match region.usage() {
        Some(usage) if !usage.contains(BufferUsages::COPY_SRC) => {
            let readable = copied_by_kernel(gpu, source, usage.contains(BufferUsages::STORAGE))?;
            filled(region.bytes, |target| readable.read(0, target).map(drop))
        }
        _ => filled(region.bytes, |target| copy(source, target).map(drop)),
    }
}

/// A caller's buffer that cannot be copied from can still be read by a kernel.
fn copied_by_kernel(gpu: &Gpu, source: Slice<'_, u8>, is_storage: bool) -> Result<DeviceBuffer<u8>> {
    let words = source.len() / size_of::<u32>();
    let contents = match () {
        () if is_storage => "alias Contents = array<u32>;".into(),
        () if words.is_multiple_of(4) => format!("alias Contents = array<vec4u, {}>;", words / 4),
        // A uniform's arrays have elements of 16 bytes.
        () => {
            format!("struct Contents {{ {} }}", (0..words).map(|word| format!("word{word}: u32,")).collect::<String>())
        }
    };
    let (space, body, threads) = match is_storage {
        true => ("storage", "if id.x < arrayLength(&copied) { copied[id.x] = source[id.x]; }", words),
        false => ("uniform", "if id.x == 0u { copied = source; }", 1),
    };
    let kernel = gpu.kernel(&format!(
        "{contents}
        @group(0) @binding(0) var<{space}> source: Contents;
        @group(0) @binding(1) var<storage, read_write> copied: Contents;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{ {body} }}"
    ))?;
    let mut copied = gpu.alloc::<u8>(source.len())?;
    let launch = kernel.launch().bind("source", Argument::from(source).untyped());
    launch.bind("copied", Argument::from(&mut copied).untyped()).threads(threads).run()?;
    Ok(copied)
}

fn read_texture(name: &str, range: &ImageRange, gaps: &mut Vec<String>) -> Result<(TextureFormat, Memory)> {
    let image = &range.image;
    if range.levels != (0..1) {
        return Err(Error::Unsupported(format!("the emulator cannot run `{name}`, which has mip levels")));
    }
    let format = image.texture.format();
    if image.check_readable().is_err() || !image.texture.usage().contains(TextureUsages::COPY_SRC) {
        gaps.push(format!("`{name}` cannot be copied from, so its texels are taken to be zero"));
        let format = if format.is_compressed() { TextureFormat::Rgba8Unorm } else { format };
        let texel_bytes = format.block_copy_size(None).unwrap_or(0);
        return Ok((
            format,
            Memory::zeroed(range.size().iter().chain([&texel_bytes]).map(|count| *count as usize).product())?,
        ));
    }
    let texels = Texture::<u8>::over(image.clone()).to_vec()?;
    let layer_bytes = texels.len() / image.layer_count() as usize;
    let bound = range.layers.start as usize * layer_bytes..range.layers.end as usize * layer_bytes;
    Ok((format, Memory::copy_of(&texels[bound])?))
}
