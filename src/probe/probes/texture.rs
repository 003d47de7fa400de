//! Textures: loads and filtered samples beside a buffer, and the cache in front of them.

use wgpu::TextureFormat;

use crate::gpu::Result;
use crate::hardware::{Bytes, KIB, MIB};
use crate::memory::{DeviceBuffer, Sampler, Texture, copy};
use crate::probe::harness::check::Expected;
use crate::probe::harness::context::Context;
use crate::probe::harness::cycle::{Chases, Cycle, LANE_STEP};
use crate::probe::harness::data::noise;
use crate::probe::harness::kernels::wgsl;
use crate::probe::harness::lanes::{Lanes, Spec};
use crate::probe::harness::settings::doubling;
use crate::probe::{Effort, Quantity};

/// `STEP` in `texture.wgsl`.
const STEP: u32 = 8 * 37;
const FETCHES_A_TURN: u32 = 2;
const SEED: u32 = 9;
/// Red is a multiple of 32, as `level` in `texture.wgsl` needs.
const TEXEL_MASK: u32 = !0x1f;
/// How many of 64 neighbouring lanes lie along a row.
const COLUMN: u64 = 1;
const TILE: u64 = 8;
const ROW: u64 = 64;
const PATTERNS: [(&str, u64); 3] = [("column", COLUMN), ("tile", TILE), ("row", ROW)];
/// An image of 4 KiB, which fits every texture cache.
const CACHED_TEXEL_BITS: u32 = 10;

/// An entry point of `texture.wgsl`.
#[derive(Clone, Copy)]
struct Fetch {
    entry: &'static str,
    dimensions: u32,
    /// The texels along each dimension that one fetch blends.
    blended: u32,
}

const LOAD_2D: Fetch = Fetch { entry: "load2d", dimensions: 2, blended: 1 };
/// Those of a quick run come first.
const FETCHES: [Fetch; 5] = [
    Fetch { entry: "buffer", ..LOAD_2D },
    LOAD_2D,
    Fetch { entry: "sample2d", dimensions: 2, blended: 2 },
    Fetch { entry: "load3d", dimensions: 3, blended: 1 },
    Fetch { entry: "sample3d", dimensions: 3, blended: 2 },
];

/// The same texels as a buffer, a square and perhaps a cube.
struct Images {
    texel_bits: u32,
    linear: DeviceBuffer<u32>,
    flat: Texture<u32>,
    solid: Option<Texture<u32>>,
    blend: Sampler,
}

/// The rate and latency of hits, and the size of the cache.
pub(crate) fn cached(context: &mut Context<'_>) -> Result<()> {
    let cached = Images::new(context, CACHED_TEXEL_BITS, false)?;
    cached.with_fetches(context, LOAD_2D, |context, loads| context.measure("texture.bandwidth", loads, TILE, 0.2))?;
    context.describe("texture.bandwidth", format!("loads by tile from an image of {}", Bytes(4 << CACHED_TEXEL_BITS)));
    latency(context)
}

/// `side_bits`, `width_bits` and `height_bits` of `Work`.
fn tile_bits(side_bits: u32, along_a_row: u64) -> [u32; 3] {
    match along_a_row {
        COLUMN => [side_bits, 0, side_bits],
        TILE => [side_bits, 3, 3],
        _ => [side_bits, 0, 0],
    }
}

/// The twin of `place`.
fn place(i: u32, [side, width, height]: [u32; 3]) -> [u32; 3] {
    let x = (i % (1 << width)) | (i >> (width + height) << width);
    [x, ((i >> width) % (1 << height)) | (i >> (side + height) << height), i >> (2 * side)]
}

impl Images {
    fn new(context: &mut Context<'_>, texel_bits: u32, has_cube: bool) -> Result<Self> {
        let gpu = context.gpu;
        let mut linear = gpu.alloc(1 << texel_bits)?;
        context.queue().generate(linear.slice_mut(..)?, SEED, 0, TEXEL_MASK)?;
        let texture = |dimensions: u32| {
            let size = vec![1 << (texel_bits / dimensions); dimensions as usize];
            let mut texture = gpu.texture(TextureFormat::Rgba8Unorm, &size)?;
            copy(&linear, &mut texture).map(|_| texture)
        };
        let flat = texture(2)?;
        let solid = has_cube.then(|| texture(3)).transpose()?;
        let blend = gpu.sampler(wgpu::FilterMode::Linear, wgpu::AddressMode::Repeat)?;
        Ok(Self { texel_bits, linear, flat, solid, blend })
    }

    /// Gives `take` the benchmark of `fetch`, whose `x` is one of [`PATTERNS`].
    fn with_fetches<R>(
        &self,
        context: &mut Context<'_>,
        fetch: Fetch,
        take: impl FnOnce(&mut Context<'_>, &mut Lanes<'_>) -> Result<R>,
    ) -> Result<R> {
        let Fetch { entry, dimensions, blended } = fetch;
        let threads = context.settings.filling_threads;
        let workgroup = context.workgroup();
        let kernel = context.kernel(wgsl!("texture.wgsl"), &[])?;
        let side_bits = self.texel_bits / dimensions;
        let level = |at: [u32; 3], moved: u32| {
            let red = |corner: u32| {
                let along = |axis: u32| (at[axis as usize] + moved + (corner >> axis) % 2) % (1 << side_bits);
                noise(SEED, (0..dimensions).map(|axis| along(axis) << (axis * side_bits)).sum()) & TEXEL_MASK & 0xff
            };
            (0..blended.pow(dimensions)).map(red).sum::<u32>() / blended.pow(dimensions) / 4
        };
        let spec = Spec {
            x_unit: "of 64 lanes along a row",
            words: &|_| threads,
            max_turns: &|_| 4096,
            quantity: &|_| Quantity::Bytes(threads * u64::from(FETCHES_A_TURN) * 4),
            launch: &|pattern, turns| {
                let [side, width, height] = tile_bits(side_bits, pattern);
                let launch = kernel.launch().entry(entry).set("WORKGROUP", workgroup).threads(threads);
                let launch = launch.value("given", [turns, side, width, height]).bind("blend", &self.blend);
                let launch = launch.bind("linear", &self.linear).bind("flat", &self.flat);
                launch.bind("solid", self.solid.as_ref().unwrap_or(&self.flat))
            },
            twin: &|pattern, turns| {
                Expected::sampled(threads, |id| {
                    let at = place(id, tile_bits(side_bits, pattern));
                    (0..turns * FETCHES_A_TURN).map(|fetch| level(at, fetch * STEP)).sum()
                })
            },
        };
        let mut fetches = spec.on(context.gpu)?;
        take(context, &mut fetches)
    }
}

/// Each kind of fetch from a large image, by column, tile and row.
pub(crate) fn patterns(context: &mut Context<'_>) -> Result<()> {
    /// Where memory is short.
    const SMALL_TEXEL_BITS: u32 = 18;
    let settings = context.settings;
    let texel_bits = if settings.memory_bytes < 512 * MIB { SMALL_TEXEL_BITS } else { settings.texel_bits };
    let fetches = &FETCHES[..context.effort().pick(2, 5, 5)];
    let images = Images::new(context, texel_bits, fetches.iter().any(|fetch| fetch.dimensions == 3))?;
    for fetch in fetches {
        let id = format!("texture.{}", fetch.entry);
        let curve = images
            .with_fetches(context, *fetch, |context, fetches| context.sweep(&id, fetches, [COLUMN, TILE, ROW], 0.3))?;
        for (name, x) in PATTERNS {
            context.adopt(&format!("{id}.{name}"), &curve, curve.at(x));
        }
    }
    for (name, _) in PATTERNS {
        let [texture, buffer] = ["load2d", "buffer"].map(|entry| context.estimate(&format!("texture.{entry}.{name}")));
        context.compare(&format!("texture.{name}.gain"), texture, buffer);
    }
    Ok(())
}

/// A chase in which each lane has a block of 4 × 4 texels, which is 64 bytes in any tiled layout.
fn latency(context: &mut Context<'_>) -> Result<()> {
    let gpu = context.gpu;
    let largest_bytes = context.settings.texture_chase_bytes;
    let lanes = context.settings.chase.parts;
    let between = doubling(3 * KIB, largest_bytes).filter(|_| context.effort() != Effort::Quick);
    let chases = Chases::new(doubling(2 * KIB, largest_bytes).chain(between), |bytes| {
        let width = 1 << ((bytes as u32 / 4).ilog2() / 2);
        let height = bytes as u32 / 4 / width;
        let of_row = |y: u32| (0..width).step_by((lanes * LANE_STEP) as usize).map(move |x| y << 16 | x);
        let cycle = Cycle::shuffled((0..height).step_by(4).flat_map(of_row)).with_lanes(lanes);
        let mut image = gpu.texture(TextureFormat::R32Uint, &[width, height])?;
        copy(&cycle.table(bytes as usize / 4, |at| ((at >> 16) * width + (at & 0xffff)) as usize), &mut image)?;
        Ok((cycle, image))
    })?;
    let kernel = context.kernel(wgsl!("latency.wgsl"), &[])?;
    let curve = chases.sweep(context, ("texture.chase", "bytes"), 1.0, |image| {
        kernel.launch().entry("in_texture").bind("image", image)
    })?;
    context.adopt("texture.latency", &curve, curve.points.first());
    context.conclude_first_cache("texture.cache.bytes", &curve);
    Ok(())
}
