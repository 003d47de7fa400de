//! Copies between a texture and its texels laid end to end in a buffer.

use std::ops::Range;

use wgpu::BufferUsages;

use super::Image;
use super::transfer::BufferOffset;
use crate::gpu::{Builtin, Result, Ticket};
use crate::hardware::MIB;

/// DX12 copies from offsets that are multiples of this. For any other, wgpu makes a buffer for each copy.
const PLACEMENT_BYTES: u32 = 512;
/// How much is padded at once. It keeps the scratch buffers small, and a dispatch within every adapter's limit.
const BAND_BYTES: u32 = 16 * MIB as u32;
/// The bytes that one workgroup of `repitch.wgsl` writes.
const GROUP_BYTES: u32 = 128 * 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    IntoTexture,
    OutOfTexture,
}

impl Image {
    fn row_bytes(&self) -> u32 {
        self.texture.width() * self.texel_bytes
    }

    /// Queues the copy. `linear` must start on a word, and have room to end on one.
    pub(super) fn copy_rows(&self, linear: BufferOffset<'_>, way: Way) -> Result<Ticket> {
        let [_, height, depth] = self.size();
        let rows = height * depth;
        if !self.row_bytes().is_multiple_of(wgpu::COPY_BYTES_PER_ROW_ALIGNMENT) {
            return self.copy_through_padding(linear, rows, way);
        }
        self.gpu.submit(|encoder| self.encode_rows(encoder, 0..rows, linear, self.row_bytes(), way))
    }

    /// Copies `rows`, which are counted through all slices, to or from where they lie `pitch` bytes apart.
    fn encode_rows(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        rows: Range<u32>,
        buffer: BufferOffset<'_>,
        pitch: u32,
        way: Way,
    ) {
        let [width, height, _] = self.size();
        let mut row = rows.start;
        while row < rows.end {
            let origin = wgpu::Origin3d { x: 0, y: row % height, z: row / height };
            let left = rows.end - row;
            let extent = match origin.y == 0 && left >= height {
                true => wgpu::Extent3d { width, height, depth_or_array_layers: left / height },
                false => wgpu::Extent3d { width, height: left.min(height - origin.y), depth_or_array_layers: 1 },
            };
            let texels = wgpu::TexelCopyTextureInfo { origin, ..self.texture.as_image_copy() };
            let layout = wgpu::TexelCopyBufferLayout {
                offset: buffer.offset_bytes + u64::from(row - rows.start) * u64::from(pitch),
                bytes_per_row: Some(pitch),
                rows_per_image: Some(extent.height),
            };
            let bytes = wgpu::TexelCopyBufferInfo { buffer: buffer.buffer, layout };
            match way {
                Way::IntoTexture => encoder.copy_buffer_to_texture(bytes, texels, extent),
                Way::OutOfTexture => encoder.copy_texture_to_buffer(texels, bytes, extent),
            }
            row += extent.height * extent.depth_or_array_layers;
        }
    }

    /// A kernel adds or removes the padding, a band of rows at a time.
    fn copy_through_padding(&self, linear: BufferOffset<'_>, rows: u32, way: Way) -> Result<Ticket> {
        let gpu = &self.gpu;
        let row_bytes = self.row_bytes();
        let pitch = row_bytes.next_multiple_of(PLACEMENT_BYTES);
        // Four rows are whole words, so every band starts on one.
        let band_rows = (BAND_BYTES / pitch).min(rows).next_multiple_of(4);
        // The caller's buffer may not be one that a kernel can bind.
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let packed = gpu.create_buffer((band_rows * row_bytes).into(), usage)?;
        let padded = gpu.create_buffer((band_rows * pitch).into(), usage)?;
        let ((source, source_pitch), (goal, goal_pitch)) = match way {
            Way::IntoTexture => ((&packed, row_bytes), (&padded, pitch)),
            Way::OutOfTexture => ((&padded, pitch), (&packed, row_bytes)),
        };
        let pipeline = gpu.builtin(Builtin::Repitch)?;

        let mut ticket = Ticket::default();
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
                self.encode_rows(encoder, first..first + count, BufferOffset::new(gpu, &padded, 0), pitch, way);
            };
            ticket = gpu.submit(|encoder| match way {
                Way::IntoTexture => {
                    encoder.copy_buffer_to_buffer(linear.buffer, offset, &packed, 0, bytes);
                    repitch(encoder);
                    copy_band(encoder);
                }
                Way::OutOfTexture => {
                    copy_band(encoder);
                    repitch(encoder);
                    encoder.copy_buffer_to_buffer(&packed, 0, linear.buffer, offset, bytes);
                }
            })?;
        }
        Ok(ticket)
    }
}
