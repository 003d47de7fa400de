//! Copies between a texture and its texels laid end to end in a buffer.

use std::ops::Range;

use wgpu::BufferUsages;

use super::image::{FIRST_LEVEL, Image};
use crate::gpu::{Access, AccessKind, BufferOffset, Builtin, Result};
use crate::hardware::MIB;

/// DX12 copies from offsets that are multiples of this. For any other, wgpu makes a buffer for each copy.
const PLACEMENT_BYTES: u32 = 512;
/// How much is padded at once. It keeps the scratch buffers small, and a dispatch within every adapter's limit.
const BAND_BYTES: u32 = 16 * MIB as u32;
/// The bytes that one workgroup of `repitch.wgsl` writes.
const GROUP_BYTES: u32 = 128 * 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CopyDirection {
    IntoTexture,
    OutOfTexture,
}

fn row_bytes(image: &Image) -> u32 {
    image.texture.width() * image.texel_bytes
}

fn accesses<'a>(image: &'a Image, linear: BufferOffset<'a>, way: CopyDirection) -> [Access<'a>; 2] {
    let [of_image, of_buffer] = match way {
        CopyDirection::IntoTexture => [AccessKind::Overwrite, AccessKind::Read],
        CopyDirection::OutOfTexture => [AccessKind::Read, AccessKind::Overwrite],
    };
    [image.tracker.access(FIRST_LEVEL, of_image), linear.access(image.bytes(), of_buffer)]
}

/// Queues the copy. `linear` must start on a word, and have room to end on one.
pub(super) fn copy_rows(image: &Image, linear: BufferOffset<'_>, way: CopyDirection) -> Result<()> {
    let [_, height, depth] = image.size();
    let rows = height * depth;
    if !row_bytes(image).is_multiple_of(wgpu::COPY_BYTES_PER_ROW_ALIGNMENT) {
        return copy_through_padding(image, linear, rows, way);
    }
    let copy = |encoder: &mut wgpu::CommandEncoder| {
        encode_rows(image, encoder, 0..rows, (linear.buffer, linear.offset_bytes), row_bytes(image), way);
    };
    image.gpu.submit(&accesses(image, linear, way), copy).map(drop)
}

/// Copies `rows`, which are counted through all slices, to or from where they lie `pitch` bytes apart.
fn encode_rows(
    image: &Image,
    encoder: &mut wgpu::CommandEncoder,
    rows: Range<u32>,
    (buffer, offset_bytes): (&wgpu::Buffer, u64),
    pitch: u32,
    way: CopyDirection,
) {
    let [width, height, _] = image.size();
    let mut row = rows.start;
    while row < rows.end {
        let origin = wgpu::Origin3d { x: 0, y: row % height, z: row / height };
        let left = rows.end - row;
        let extent = match origin.y == 0 && left >= height {
            true => wgpu::Extent3d { width, height, depth_or_array_layers: left / height },
            false => wgpu::Extent3d { width, height: left.min(height - origin.y), depth_or_array_layers: 1 },
        };
        let texels = wgpu::TexelCopyTextureInfo { origin, ..image.texture.as_image_copy() };
        let layout = wgpu::TexelCopyBufferLayout {
            offset: offset_bytes + u64::from(row - rows.start) * u64::from(pitch),
            bytes_per_row: Some(pitch),
            rows_per_image: Some(extent.height),
        };
        let bytes = wgpu::TexelCopyBufferInfo { buffer, layout };
        match way {
            CopyDirection::IntoTexture => encoder.copy_buffer_to_texture(bytes, texels, extent),
            CopyDirection::OutOfTexture => encoder.copy_texture_to_buffer(texels, bytes, extent),
        }
        row += extent.height * extent.depth_or_array_layers;
    }
}

/// A kernel adds or removes the padding, a band of rows at a time.
fn copy_through_padding(image: &Image, linear: BufferOffset<'_>, rows: u32, way: CopyDirection) -> Result<()> {
    let gpu = &image.gpu;
    let row_bytes = row_bytes(image);
    let pitch = row_bytes.next_multiple_of(PLACEMENT_BYTES);
    // Four rows are whole words, so every band starts on one.
    let band_rows = (BAND_BYTES / pitch).min(rows).next_multiple_of(4);
    // The caller's buffer may not be one that a kernel can bind.
    let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
    let packed = gpu.create_buffer((band_rows * row_bytes).into(), usage)?;
    let padded = gpu.create_buffer((band_rows * pitch).into(), usage)?;
    let [(source, source_pitch), (goal, goal_pitch)] = match way {
        CopyDirection::IntoTexture => [(&packed, row_bytes), (&padded, pitch)],
        CopyDirection::OutOfTexture => [(&padded, pitch), (&packed, row_bytes)],
    };
    let pipeline = gpu.builtin(Builtin::Repitch)?;

    for first in (0..rows).step_by(band_rows as usize) {
        let count = band_rows.min(rows - first);
        let offset = linear.offset_bytes + u64::from(first) * u64::from(row_bytes);
        let bytes = u64::from(count * row_bytes).next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
        let shape = [row_bytes, count, source_pitch, goal_pitch];
        let shape = gpu.create_buffer_with(bytemuck::bytes_of(&shape), BufferUsages::UNIFORM)?;
        let repitch = |encoder: &mut wgpu::CommandEncoder| {
            let resources = [&shape, source, goal].map(wgpu::Buffer::as_entire_binding);
            let groups = (count * goal_pitch).div_ceil(GROUP_BYTES);
            gpu.dispatch_builtin(&mut encoder.begin_compute_pass(&Default::default()), pipeline, resources, groups);
        };
        let copy_band = |encoder: &mut wgpu::CommandEncoder| {
            encode_rows(image, encoder, first..first + count, (&padded, 0), pitch, way);
        };
        gpu.submit(&accesses(image, linear, way), |encoder| match way {
            CopyDirection::IntoTexture => {
                encoder.copy_buffer_to_buffer(linear.buffer, offset, &packed, 0, bytes);
                repitch(encoder);
                copy_band(encoder);
            }
            CopyDirection::OutOfTexture => {
                copy_band(encoder);
                repitch(encoder);
                encoder.copy_buffer_to_buffer(&packed, 0, linear.buffer, offset, bytes);
            }
        })?;
    }
    Ok(())
}
