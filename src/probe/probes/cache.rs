//! How the caches are built: sectors and lines, what a store does, and which levels an SM has to itself.

use std::collections::HashMap;

use super::chase::Crowd;
use crate::gpu::Result;
use crate::hardware::MIB;
use crate::launch::Kernel;
use crate::probe::harness::check::Expected;
use crate::probe::harness::context::{Context, unsupported};
use crate::probe::harness::cycle::{A_TURN, Chases, Cycle, MAX_TURNS};
use crate::probe::harness::kernels::wgsl;
use crate::probe::harness::lanes::Spec;
use crate::probe::harness::settings::doubling;
use crate::probe::infer::effects;
use crate::probe::levels::Cache;
use crate::probe::{Curve, Effort};

/// Twice the longest line that a GPU has.
const BLOCK_BYTES: u64 = 512;
/// A first cache that seems larger is a second one, behind a first that was missed.
const LARGEST_FIRST_BYTES: u64 = 2 * MIB;

/// The cache size that each curve's chains were laid for.
#[derive(Default)]
struct LaidFor(HashMap<String, u64>);

pub(crate) fn structure(context: &mut Context<'_>) -> Result<()> {
    let levels = context.map.levels.clone();
    let penalty_of = |cache: &Cache| Some(levels.latency_behind(cache)? - cache.latency);
    let first = levels.first_cache().filter(|first| first.bytes <= LARGEST_FIRST_BYTES);
    let Some((first, penalty)) = first.and_then(|first| Some((first, penalty_of(first)?))) else {
        return unsupported("the latency curve shows no first cache to probe");
    };
    let kernel = context.kernel(wgsl!("latency.wgsl"), &[])?;
    if context.effort() == Effort::Quick {
        context.skip("cache.line", "a quick run has no time for its long chases");
    } else {
        lines(context, &kernel, first, penalty)?;
    }
    stores(context, &kernel, penalty)?;
    for cache in levels.caches.iter().take(context.settings.levels_tested_for_privacy) {
        penalty_of(cache).map_or(Ok(()), |penalty| privacy(context, cache, penalty))?;
    }
    Ok(())
}

/// The size to lay the chains of `id` for. It stays as in earlier rounds, so that their samples count, unless the
/// cache has since proved to be of another size.
fn settled_bytes(context: &mut Context<'_>, id: &str, cache: &Cache) -> u64 {
    const SAME: std::ops::Range<f64> = 0.85..1.18;
    let earlier = *context.notes::<LaidFor>().0.entry(id.into()).or_insert(cache.bytes);
    if SAME.contains(&(earlier as f64 / cache.bytes as f64)) {
        return earlier;
    }
    context.forget(id);
    context.notes::<LaidFor>().0.insert(id.into(), cache.bytes);
    cache.bytes
}

/// A chase through the words that `lay` lists for each `x`.
fn chase(
    context: &mut Context<'_>,
    kernel: &Kernel,
    name: (&str, &'static str),
    xs: impl Iterator<Item = u64>,
    lay: impl Fn(u64) -> Cycle,
) -> Result<Curve> {
    let gpu = context.gpu;
    let chases = Chases::new(xs, |x| {
        let cycle = lay(x);
        let words = cycle.addresses.iter().max().map_or(0, |last| *last as usize + 1);
        let links = gpu.upload(&cycle.table(words, |word| word as usize))?;
        Ok((cycle, links))
    })?;
    let is_delayed = u8::from(context.settings.chase.is_delayed);
    chases.sweep(context, name, 0.35, |links| {
        kernel.launch().entry("in_storage").set("DELAYED", is_delayed).bind("links", links)
    })
}

/// One word at a random place in each of `count` blocks, in a random order.
fn scattered(count: u64, block_bytes: u64) -> Cycle {
    let mut random = fastrand::Rng::with_seed(block_bytes);
    let words = block_bytes as u32 / 4;
    Cycle::shuffled((0..count as u32).map(|block| block * words + random.u32(..words)))
}

fn lines(context: &mut Context<'_>, kernel: &Kernel, first: &Cache, miss_penalty_ns: f64) -> Result<()> {
    /// The share of a miss's penalty that a chase which hits may show.
    const STILL_A_HIT: f64 = 0.3;
    // The first of a pair misses. The second hits while it lies in the sector that the first fetched.
    let cache_bytes = settled_bytes(context, "cache.pairs", first);
    let pairs = |apart: u64| {
        let firsts = scattered(3 * cache_bytes / 64, BLOCK_BYTES).addresses;
        Cycle::in_order(firsts.into_iter().flat_map(|word| [word, word ^ (apart as u32 / 4)]))
    };
    let curve = chase(context, kernel, ("cache.pairs", "bytes apart"), doubling(8, BLOCK_BYTES / 2), pairs)?;
    // Medians: the step is small, and a minimum may have caught a moment of higher clocks.
    let sector_bytes = effects::sector(&curve.highs(), miss_penalty_ns);

    // A region somewhat larger than the cache fits it once the stride skips every other line.
    let region_bytes = settled_bytes(context, "cache.stride", first) * 7 / 5;
    let strides = doubling(sector_bytes.map_or(32, |bytes| bytes as u64).min(64), BLOCK_BYTES);
    let curve =
        chase(context, kernel, ("cache.stride", "bytes"), strides, |stride| scattered(region_bytes / stride, stride))?;
    // The longest stride must hit. If it is slow, other work had a share of the cache.
    let had_cache =
        curve.points.last().is_some_and(|last| last.estimate.value < first.latency + STILL_A_HIT * miss_penalty_ns);
    let line_bytes = effects::last_slow(&curve.pairs(), miss_penalty_ns).filter(|_| had_cache);

    let (line_bytes, sector_bytes) = match (line_bytes, sector_bytes) {
        (line, sector) if context.settings.has_sectors => {
            (line, sector.filter(|sector| line.is_none_or(|line| *sector <= line)))
        }
        // Where whole lines are fetched, the two must agree.
        (Some(line), sector) if sector.is_none_or(|sector| sector >= line) => {
            (Some(line), sector.filter(|sector| *sector == line))
        }
        _ => (None, None),
    };
    conclude_bytes(context, "cache.line.bytes", line_bytes);
    conclude_bytes(context, "cache.sector.bytes", sector_bytes);
    Ok(())
}

/// Every cache has lines, so a curve without a step is no finding.
fn conclude_bytes(context: &mut Context<'_>, id: &str, bytes: Option<f64>) {
    match bytes {
        Some(_) => context.conclude(id, bytes, "bytes"),
        None => context.skip(id, "its step did not stand out from the noise"),
    }
}

/// A chase that stores into each line that it has loaded, beside one that stores elsewhere.
fn stores(context: &mut Context<'_>, kernel: &Kernel, miss_penalty_ns: f64) -> Result<()> {
    const WORDS: u32 = 512;
    const INTO_THE_LINE: u64 = 2;
    const ELSEWHERE: u64 = WORDS as u64 + 2;
    let cycle = Cycle::shuffled((0..WORDS).step_by(16));
    let links = context.gpu.upload(&cycle.table(WORDS as usize, |word| word as usize))?;
    let is_delayed = u8::from(context.settings.chase.is_delayed);
    let spec = Spec {
        x_unit: "words from load to store",
        words: &|_| (2 * WORDS).into(),
        max_turns: &|_| MAX_TURNS,
        quantity: &|_| A_TURN,
        launch: &|aside, turns| {
            let mut work = cycle.work(turns);
            work.aside = aside as u32;
            let launch = kernel.launch().entry("with_stores").set("DELAYED", is_delayed);
            launch.value("given", work).bind("links", &links).groups(1)
        },
        twin: &|aside, turns| {
            let stored = cycle.addresses.iter().map(|at| [at + aside as u32, *at]);
            Expected::Samples(stored.chain([[0, cycle.end(turns)]]).collect())
        },
    };
    let curve = context.sweep("cache.after_store", &mut spec.on(context.gpu)?, [INTO_THE_LINE, ELSEWHERE], 0.25)?;
    decide(context, "cache.keeps_stores", &curve, [INTO_THE_LINE, ELSEWHERE], miss_penalty_ns);
    Ok(())
}

/// Workgroups that each fill most of a cache all keep hitting only if each has its own.
fn privacy(context: &mut Context<'_>, cache: &Cache, miss_penalty_ns: f64) -> Result<()> {
    /// Workgroups that follow one chain this much slower than a lone one took turns.
    const IN_TURNS: f64 = 1.8;
    let id = cache.id("private");
    let curve_id = cache.id("crowd");
    // Too few workgroups could each land beside another copy of a cache that several SMs share.
    let Some(sms) = context.map.value("launch.multiprocessors") else {
        context.skip(&id, "this takes the number of SMs, from the group `launch`");
        return Ok(());
    };
    // More workgroups than SMs would share any cache. A large cache is one for the whole device or for a part of it.
    let most_groups = if cache.bytes < MIB { 32 } else { 4 };
    let groups = (sms as u32).min(most_groups);
    // One set must fit the cache and all together must not, so two workgroups need over half of it each.
    let set_percent = if groups > 2 { 50 } else { 70 };
    let set_bytes = settled_bytes(context, &curve_id, cache) * set_percent / 100;
    let Some(mut crowd) = Crowd::new(context, set_bytes, groups)?.filter(|_| groups > 1) else {
        context.skip(&id, "this takes two SMs, and room for a chain each in one binding");
        return Ok(());
    };
    let curve = context.sweep(&curve_id, &mut crowd, [1, groups.into()], 0.4)?;
    match curve.estimate(1) {
        Some(together) if together.value > IN_TURNS * cache.latency => {
            context.skip(&id, "the workgroups did not run at once")
        }
        _ => decide(context, &id, &curve, [groups.into(), 1], miss_penalty_ns),
    }
    Ok(())
}

/// Concludes 1 if the first of two points still hits as the second does, and 0 if it misses.
fn decide(context: &mut Context<'_>, id: &str, curve: &Curve, xs: [u64; 2], miss_penalty_ns: f64) {
    let [tried, control] = xs.map(|x| curve.estimate(x));
    match tried.zip(control).and_then(|(tried, control)| effects::stayed_a_hit(tried, control, miss_penalty_ns)) {
        Some(hit) => context.conclude(id, Some(u8::from(hit).into()), "yes or no"),
        None => context.skip(id, "its latency was neither a hit's nor a miss's"),
    }
}
