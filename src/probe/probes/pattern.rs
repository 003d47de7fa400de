//! What access patterns cost in global memory, and how many invocations it takes to hide its latency.

use std::cell::Cell;

use super::streamer::segment_limit_bytes;
use crate::gpu::Result;
use crate::hardware::{GIB, MIB};
use crate::launch::{Argument, Kernel};
use crate::memory::DeviceBuffer;
use crate::probe::harness::context::{Context, doubling, wgsl};
use crate::probe::harness::data;
use crate::probe::harness::lanes::{Spec, at_samples, filling_threads};
use crate::probe::infer::effects;
use crate::probe::{Curve, Quantity};

const LOADS_A_TURN: u32 = 4;
const WORKGROUP: u32 = 64;
const SEED: u64 = 10;

/// Which words a grid loads, as `Work` in `pattern.wgsl` describes them.
#[derive(Clone, Copy)]
struct Pattern {
    threads: u32,
    offset: u32,
    stride: u32,
    field: u32,
    advance: u32,
    random: bool,
}

impl Pattern {
    /// Lanes `stride` words apart, sweeping through the array.
    fn strided(threads: u32, stride: u32) -> Self {
        let field = threads.wrapping_mul(stride);
        Self { threads, offset: 0, stride, field, advance: field.wrapping_mul(LOADS_A_TURN), random: false }
    }

    /// The twin of `load`'s index.
    fn word(self, first: u32, id: u32, load: u32) -> u32 {
        let steps = [(id, self.stride), (load % LOADS_A_TURN, self.field), (load / LOADS_A_TURN, self.advance)];
        let at = steps.into_iter().fold(first, |at, (count, step)| at.wrapping_add(count.wrapping_mul(step)));
        let mixed = at.wrapping_mul(0x9e37_79b1);
        let scrambled = (mixed ^ (mixed >> 15)).wrapping_mul(0x85eb_ca6b);
        if self.random { scrambled ^ (scrambled >> 13) } else { at }
    }
}

struct Array {
    kernel: Kernel,
    words: DeviceBuffer<u64>,
    threads: u32,
}

impl Array {
    fn sweep(
        &self,
        context: &mut Context<'_>,
        (id, x_unit): (&str, &'static str),
        xs: impl IntoIterator<Item = u64>,
        fraction: f64,
        pattern: impl Fn(u32) -> Pattern,
    ) -> Result<Curve> {
        let (mask, pattern) = (2 * self.words.len() as u32 - 1, |x: u64| pattern(x as u32));
        // Each run starts in a new place, or a short one would find the last one's lines in the cache.
        let start = Cell::new(0_u32);
        let spec = Spec {
            x_unit,
            words: self.threads.into(),
            max_turns: 16_384,
            quantity: &|x| Quantity::Bytes(u64::from(pattern(x).threads * LOADS_A_TURN) * 4),
            launch: &|x, turns| {
                let Pattern { threads, offset, stride, field, advance, random } = pattern(x);
                start.set(start.get().wrapping_add(((f64::from(mask) * 0.382) as u32).next_multiple_of(1 << 10)));
                let work = [turns, start.get() + offset, stride, field, advance, mask];
                let launch = self.kernel.launch().set("RANDOM", u8::from(random)).value("given", work);
                Ok(launch.bind("words", Argument::from(&self.words).untyped()).threads(threads))
            },
            check: &|x, turns, ends| {
                let (pattern, first) = (pattern(x), start.get() + pattern(x).offset);
                let value = |word: u32| (data::noise(SEED, word as usize / 2) >> (word % 2 * 32)) as u32;
                at_samples(&ends[..pattern.threads as usize], |id| {
                    (0..turns * LOADS_A_TURN)
                        .map(|load| value(pattern.word(first, id, load) & mask))
                        .fold(0, u32::wrapping_add)
                })
            },
        };
        context.sweep(id, &mut spec.at(context.gpu, 0)?, xs, fraction)
    }
}

pub(crate) fn all(context: &mut Context<'_>) -> Result<()> {
    let (gpu, effort) = (context.gpu, context.effort());
    let wanted_bytes =
        if gpu.is_software() { effort.pick(32 * MIB, 128 * MIB, 128 * MIB) } else { effort.pick(512 * MIB, GIB, GIB) };
    let bytes = context.affordable(wanted_bytes.min(segment_limit_bytes(gpu)), 1, 8 * MIB)?;
    let mut words = gpu.alloc(bytes as usize / 8)?;
    data::write(&mut words, |index| data::noise(SEED, index))?;
    let threads = filling_threads(gpu).max(8192).next_power_of_two() as u32;
    let array = Array { kernel: wgsl!("pattern.wgsl").compile(gpu, &[])?, words, threads };
    let plain = Pattern::strided(threads, 1);

    let strides = doubling(1, 64).step_by(effort.pick(5, 1, 1));
    let curve = array.sweep(context, ("global.stride", "words between lanes"), strides, 0.25, |stride| {
        Pattern::strided(threads, stride)
    })?;
    context.compare("global.uncoalesced.cost", curve.estimate(1), curve.estimate(32));

    let offsets = [0, 1, 4, 8, 16].into_iter().take(effort.pick(2, 5, 5));
    let curve = array.sweep(context, ("global.offset", "words"), offsets, 0.2, |offset| Pattern { offset, ..plain })?;
    context.compare("global.misaligned.cost", curve.estimate(0), curve.estimate(1));

    // Four fields of each struct are read. With one field a struct, the four lie in arrays of their own.
    let layout = |fields| match fields {
        1 => Pattern { field: (bytes / 16) as u32 + (1 << 10), advance: threads, ..plain },
        _ => Pattern { stride: fields, field: 1, advance: threads * fields, ..plain },
    };
    let curve = array.sweep(
        context,
        ("global.structs", "fields a struct"),
        [1, 4, 8, 16].into_iter().take(effort.pick(2, 4, 4)),
        0.25,
        layout,
    )?;
    context.compare("global.aos.cost", curve.estimate(1), curve.estimate(4));

    let curve = array.sweep(context, ("global.order", "0 = in order, 1 = random"), [0, 1], 0.25, |x| Pattern {
        random: x == 1,
        ..plain
    })?;
    context.adopt("global.gather", &curve, curve.at(1));
    context.compare("global.gather.cost", curve.estimate(0), curve.estimate(1));

    let counts = doubling((threads >> 10).max(WORKGROUP).into(), threads.into()).step_by(effort.pick(2, 1, 1));
    let curve = array
        .sweep(context, ("global.in_flight", "invocations"), counts, 1.0, |threads| Pattern::strided(threads, 1))?;
    context.conclude("global.saturation", effects::saturation(&curve.highs()), "invocations");
    Ok(())
}
