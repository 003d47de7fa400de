//! What access patterns cost in global memory, and how many invocations it takes to hide its latency.

use std::cell::Cell;

use crate::gpu::Result;
use crate::launch::Kernel;
use crate::probe::harness::check::Expected;
use crate::probe::harness::context::Context;
use crate::probe::harness::data::{TestArray, noise, segment_limit_bytes};
use crate::probe::harness::kernels::wgsl;
use crate::probe::harness::lanes::Spec;
use crate::probe::harness::settings::doubling;
use crate::probe::infer::effects;
use crate::probe::{Curve, Quantity};

const LOADS_A_TURN: u32 = 4;
const WORKGROUP: u32 = 64;
const SEED: u32 = 10;
/// Within the loop limit of Mesa 22.
const MAX_TURNS: u32 = 16_384;
/// The grid shrinks until the array has room for this many turns, as a slope needs a short run and a long one.
const FEWEST_TURNS: u32 = 8;

/// Which words a grid loads, as `Work` in `pattern.wgsl` describes them.
#[derive(Clone, Copy, Debug)]
struct AddressPattern {
    threads: u32,
    offset: u32,
    stride: u32,
    field: u32,
    advance: u32,
    is_random: bool,
    /// Any more would come round to words that the run has loaded, and find them in a cache.
    max_turns: u32,
}

/// The patterns that fit an array of `words`, with up to `threads`. Both are powers of two.
#[derive(Clone, Copy)]
struct Patterns {
    words: u32,
    threads: u32,
}

impl Patterns {
    /// A grid whose every invocation moves on by `words_each` in a turn.
    fn sweeping(self, words_each: u32) -> AddressPattern {
        let threads = self.threads.min(self.words / words_each / FEWEST_TURNS).max(WORKGROUP);
        let advance = threads * words_each;
        let max_turns = (self.words / advance).min(MAX_TURNS);
        AddressPattern { threads, offset: 0, stride: 1, field: threads, advance, is_random: false, max_turns }
    }

    /// Lanes `stride` words apart.
    fn strided(self, stride: u32) -> AddressPattern {
        let grid = self.sweeping(stride * LOADS_A_TURN);
        AddressPattern { stride, field: grid.threads * stride, ..grid }
    }

    /// Four fields of each struct are read. With one field a struct, the four lie in arrays of their own.
    fn structs(self, fields: u32) -> AddressPattern {
        /// Keeps the four arrays from starting in one channel or set.
        const STAGGER_WORDS: u32 = 1 << 10;
        if fields > 1 {
            return AddressPattern { stride: fields, field: 1, ..self.sweeping(fields) };
        }
        let grid = self.sweeping(LOADS_A_TURN);
        let field = self.words / LOADS_A_TURN - STAGGER_WORDS;
        AddressPattern { field, advance: grid.threads, max_turns: grid.max_turns.min(field / grid.threads), ..grid }
    }
}

impl AddressPattern {
    /// The twin of `load`'s index, before it is wrapped.
    fn word(self, first: u32, id: u32, load: u32) -> u32 {
        let steps = [(id, self.stride), (load % LOADS_A_TURN, self.field), (load / LOADS_A_TURN, self.advance)];
        let at = steps.into_iter().fold(first, |at, (count, step)| at.wrapping_add(count.wrapping_mul(step)));
        let mixed = at.wrapping_mul(0x9e37_79b1);
        let scrambled = (mixed ^ (mixed >> 15)).wrapping_mul(0x85eb_ca6b);
        if self.is_random { scrambled ^ (scrambled >> 13) } else { at }
    }
}

struct Reader {
    kernel: Kernel,
    array: TestArray,
    /// Each run goes on where the last ended, and so finds the lines that have been longest out of the caches.
    next_word: Cell<u32>,
}

impl Reader {
    fn sweep(
        &self,
        context: &mut Context<'_>,
        (id, x_unit): (&str, &'static str),
        xs: impl IntoIterator<Item = u64>,
        fraction: f64,
        pattern_at: impl Fn(u32) -> AddressPattern,
    ) -> Result<Curve> {
        let mask = self.array.segment_words() - 1;
        let pattern_at = |x: u64| pattern_at(x as u32);
        let first_word = Cell::new(0);
        let spec = Spec {
            x_unit,
            words: &|x| pattern_at(x).threads.into(),
            max_turns: &|x| pattern_at(x).max_turns,
            quantity: &|x| Quantity::Bytes(u64::from(pattern_at(x).threads * LOADS_A_TURN) * 4),
            launch: &|x, turns| {
                let pattern = pattern_at(x);
                first_word.set(self.next_word.get() + pattern.offset);
                self.next_word.set(self.next_word.get().wrapping_add(turns * pattern.advance));
                let work = [turns, first_word.get(), pattern.stride, pattern.field, pattern.advance, mask];
                let launch = self.kernel.launch().set("RANDOM", u8::from(pattern.is_random)).value("given", work);
                launch.bind("words", &self.array.segments[0]).threads(pattern.threads)
            },
            twin: &|x, turns| {
                let pattern = pattern_at(x);
                let first = first_word.get();
                Expected::sampled(pattern.threads.into(), |id| {
                    let loaded =
                        (0..turns * LOADS_A_TURN).map(|load| noise(SEED, pattern.word(first, id, load) & mask));
                    loaded.fold(0, u32::wrapping_add)
                })
            },
        };
        context.sweep(id, &mut spec.on(context.gpu)?, xs, fraction)
    }
}

pub(crate) fn all(context: &mut Context<'_>) -> Result<()> {
    /// Enough for a curve of invocations in flight.
    const FEWEST_THREADS: u64 = 8192;
    let settings = context.settings;
    let effort = context.effort();
    let bytes = settings.affordable(settings.pattern_bytes.min(segment_limit_bytes(context.gpu)), 1)?;
    let array = TestArray::of_noise(context.queue(), bytes, SEED)?;
    let patterns =
        Patterns { words: array.segment_words(), threads: settings.filling_threads.max(FEWEST_THREADS) as u32 };
    let reader = Reader { kernel: context.kernel(wgsl!("pattern.wgsl"), &[])?, array, next_word: Cell::new(0) };
    let plain = patterns.strided(1);

    let strides = doubling(1, 64).step_by(effort.pick(5, 1, 1));
    let curve = reader
        .sweep(context, ("global.stride", "words between lanes"), strides, 0.25, |stride| patterns.strided(stride))?;
    context.compare("global.uncoalesced.cost", curve.estimate(1), curve.estimate(32));

    let offsets = [0, 1, 4, 8, 16].into_iter().take(effort.pick(2, 5, 5));
    let curve =
        reader.sweep(context, ("global.offset", "words"), offsets, 0.2, |offset| AddressPattern { offset, ..plain })?;
    context.compare("global.misaligned.cost", curve.estimate(0), curve.estimate(1));

    let fields = [1, 4, 8, 16].into_iter().take(effort.pick(2, 4, 4));
    let curve = reader
        .sweep(context, ("global.structs", "fields a struct"), fields, 0.25, |fields| patterns.structs(fields))?;
    context.compare("global.aos.cost", curve.estimate(1), curve.estimate(4));

    let order = |x| AddressPattern { is_random: x == 1, ..plain };
    let curve = reader.sweep(context, ("global.order", "0 = in order, 1 = random"), [0, 1], 0.25, order)?;
    context.adopt("global.gather", &curve, curve.at(1));
    context.compare("global.gather.cost", curve.estimate(0), curve.estimate(1));

    let counts =
        doubling((plain.threads >> 10).max(WORKGROUP).into(), plain.threads.into()).step_by(effort.pick(2, 1, 1));
    let with_threads = |threads| Patterns { threads, ..patterns }.strided(1);
    let curve = reader.sweep(context, ("global.in_flight", "invocations"), counts, 1.0, with_threads)?;
    context.conclude("global.saturation", effects::saturation(&curve.highs()), "invocations");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_run_comes_round_to_a_sector_that_it_has_loaded() {
        // A card's quick run, and two smaller ones.
        for (words, threads) in [(1 << 27, 1 << 21), (1 << 23, 1 << 21), (1 << 23, 1 << 13)] {
            let patterns = Patterns { words, threads };
            let strided = doubling(1, 64).map(|stride| patterns.strided(stride as u32));
            for pattern in strided.chain([1, 4, 8, 16].map(|fields| patterns.structs(fields))) {
                assert!(pattern.max_turns >= 3 && pattern.threads >= threads.min(1 << 12), "{pattern:?}");
                // One lane of each sector, and of a struct's fields the first.
                let lanes = (0..pattern.threads).step_by((8 / pattern.stride).max(1) as usize);
                let loads = (0..pattern.max_turns * LOADS_A_TURN).step_by(if pattern.field == 1 { 4 } else { 1 });
                let mut is_loaded = vec![false; words as usize / 8];
                for load in loads {
                    for lane in lanes.clone() {
                        let sector = (pattern.word(words / 4 * 3, lane, load) & (words - 1)) / 8;
                        assert!(!std::mem::replace(&mut is_loaded[sector as usize], true), "{pattern:?}");
                    }
                }
            }
        }
    }
}
