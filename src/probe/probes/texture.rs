//! Textures: loads and filtered samples beside a buffer, and the cache in front of them.

use wgpu::TextureFormat;

use crate::gpu::Result;
use crate::hardware::{KIB, MIB};
use crate::memory::copy;
use crate::probe::harness::context::{Context, doubling, wgsl};
use crate::probe::harness::cycle::{Chases, Cycle};
use crate::probe::harness::data;
use crate::probe::harness::lanes::{Spec, at_samples, filling_threads};
use crate::probe::{Effort, Quantity};

/// `STEP` in `texture.wgsl`.
const STEP: u32 = 8 * 37;
const FETCHES_A_TURN: u32 = 2;
/// Each pattern, and how many of 64 neighbouring lanes lie along a row in it.
const PATTERNS: [(&str, u64); 3] = [("column", 1), ("tile", 8), ("row", 64)];
/// Entry points, with their dimensions and the texels along each that one fetch blends.
const FETCHES: [(&str, u32, u32); 5] =
    [("buffer", 2, 1), ("load2d", 2, 1), ("sample2d", 2, 2), ("load3d", 3, 1), ("sample3d", 3, 2)];

pub(crate) fn all(context: &mut Context<'_>) -> Result<()> {
    rates(context)?;
    latency(context)
}

/// `side_bits`, `width_bits` and `height_bits` of `Work`.
fn tile_bits(side_bits: u32, along_a_row: u64) -> [u32; 3] {
    match along_a_row {
        1 => [side_bits, 0, side_bits],
        8 => [side_bits, 3, 3],
        _ => [side_bits, 0, 0],
    }
}

/// The twin of `place`.
fn place(i: u32, [side, width, height]: [u32; 3]) -> [u32; 3] {
    let x = (i % (1 << width)) | (i >> (width + height) << width);
    [x, ((i >> width) % (1 << height)) | (i >> (side + height) << height), i >> (2 * side)]
}

fn rates(context: &mut Context<'_>) -> Result<()> {
    let (gpu, workgroup, threads) = (context.gpu, context.workgroup(), filling_threads(context.gpu));
    // A square and a cube of the same texels.
    let texel_bits = if gpu.is_software() || context.memory_bytes < 512 * MIB { 18 } else { 24 };
    let texels: Vec<u32> = data::words(9, 1 << texel_bits).into_iter().map(|texel| texel & !0x1f).collect();
    let texture = |dimensions: usize| {
        let mut texture =
            gpu.texture(TextureFormat::Rgba8Unorm, &vec![1 << (texel_bits / dimensions as u32); dimensions])?;
        copy(&texels, &mut texture).map(|_| texture)
    };
    let (linear, flat, solid) = (gpu.upload(&texels)?, texture(2)?, texture(3)?);
    let blend = gpu.sampler(wgpu::FilterMode::Linear, wgpu::AddressMode::Repeat)?;
    let kernel = wgsl!("texture.wgsl").compile(gpu, &[])?;
    for (entry, dimensions, blended) in FETCHES.into_iter().take(context.effort().pick(2, 5, 5)) {
        let side_bits = texel_bits / dimensions;
        let level = |at: [u32; 3], moved: u32| {
            let red = |corner: u32| {
                let along = |axis: u32| (at[axis as usize] + moved + (corner >> axis) % 2) % (1 << side_bits);
                texels[(0..dimensions).map(|axis| along(axis) << (axis * side_bits)).sum::<u32>() as usize] & 0xff
            };
            (0..blended.pow(dimensions)).map(red).sum::<u32>() / blended.pow(dimensions) / 4
        };
        let spec = Spec {
            x_unit: "of 64 lanes along a row",
            words: threads,
            max_turns: 4096,
            quantity: &|_| Quantity::Bytes(threads * u64::from(FETCHES_A_TURN) * 4),
            launch: &|pattern, turns| {
                let [side, width, height] = tile_bits(side_bits, pattern);
                let launch = kernel
                    .launch()
                    .entry(entry)
                    .set("WORKGROUP", workgroup)
                    .value("given", [turns, side, width, height]);
                Ok(launch
                    .bind("linear", &linear)
                    .bind("flat", &flat)
                    .bind("solid", &solid)
                    .bind("blend", &blend)
                    .threads(threads))
            },
            check: &|pattern, turns, ends| {
                at_samples(ends, |id| {
                    let at = place(id, tile_bits(side_bits, pattern));
                    (0..turns * FETCHES_A_TURN).map(|fetch| level(at, fetch * STEP)).sum()
                })
            },
        };
        let curve =
            context.sweep(&format!("texture.{entry}"), &mut spec.at(gpu, 0)?, PATTERNS.map(|(_, x)| x), 0.15)?;
        PATTERNS.into_iter().for_each(|(name, x)| context.adopt(&format!("{}.{name}", curve.id), &curve, curve.at(x)));
    }
    for (name, _) in PATTERNS {
        let [texture, buffer] = ["load2d", "buffer"].map(|entry| context.estimate(&format!("texture.{entry}.{name}")));
        context.compare(&format!("texture.{name}.gain"), texture, buffer);
    }
    Ok(())
}

/// A chase with one node in each block of 4 × 4 texels, which is 64 bytes in any tiled layout.
fn latency(context: &mut Context<'_>) -> Result<()> {
    let (gpu, largest_bytes) = (context.gpu, if context.gpu.is_software() { 256 * KIB } else { 2 * MIB });
    let between = doubling(3 * KIB, largest_bytes).filter(|_| context.effort() != Effort::Quick);
    let chases = Chases::new(doubling(2 * KIB, largest_bytes).chain(between), |bytes| {
        let width = 1 << ((bytes as u32 / 4).ilog2() / 2);
        let height = bytes as u32 / 4 / width;
        let cycle =
            Cycle::shuffled((0..height).step_by(4).flat_map(|y| (0..width).step_by(4).map(move |x| y << 16 | x)));
        let mut image = gpu.texture(TextureFormat::R32Uint, &[width, height])?;
        copy(&cycle.table(bytes as usize / 4, |at| ((at >> 16) * width + (at & 0xffff)) as usize), &mut image)?;
        Ok((cycle, image))
    })?;
    let kernel = wgsl!("latency.wgsl").compile(gpu, &[])?;
    let curve = chases.sweep(context, ("texture.chase", "bytes"), 1.0, |image| {
        kernel.launch().entry("in_texture").bind("image", image)
    })?;
    context.adopt("texture.latency", &curve, curve.points.first());
    context.conclude_first_cache("texture.cache.bytes", &curve);
    Ok(())
}
