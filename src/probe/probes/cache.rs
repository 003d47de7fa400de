//! How the caches are built: sectors and lines, what a store does, and which levels an SM has to itself.

use super::chase::Crowd;
use crate::gpu::Result;
use crate::hardware::MIB;
use crate::launch::Kernel;
use crate::probe::harness::context::{Context, doubling, unsupported, wgsl};
use crate::probe::harness::cycle::{A_TURN, Chases, Cycle, MAX_TURNS};
use crate::probe::harness::lanes::Spec;
use crate::probe::infer::effects;
use crate::probe::infer::levels::Cache;
use crate::probe::{Curve, Effort};

/// Twice the longest line that a GPU has.
const BLOCK_BYTES: u64 = 512;

pub(crate) fn structure(context: &mut Context<'_>) -> Result<()> {
    let levels = context.map.levels.clone();
    let latencies =
        levels.caches.iter().map(|cache| cache.latency).chain(levels.beyond.and_then(|beyond| beyond.latency));
    let penalties: Vec<f64> = latencies.skip(1).zip(&levels.caches).map(|(next, cache)| next - cache.latency).collect();
    let first = levels.caches.first().filter(|first| first.name != "L2" && first.bytes <= 2 * MIB);
    let Some((first, penalty)) = first.zip(penalties.first()) else {
        return unsupported("the latency curve shows no first cache to probe");
    };
    let kernel = wgsl!("latency.wgsl").compile(context.gpu, &[])?;
    if context.gpu.is_software() && context.effort() == Effort::Quick {
        context.skip("cache.line", "a CPU's small steps need more samples than a quick run takes");
    } else {
        lines(context, &kernel, first, *penalty)?;
    }
    stores(context, &kernel, *penalty)?;
    // Past a CPU's L2, other tenants decide how much of a cache there is.
    let count = if context.gpu.is_software() { 2 } else { penalties.len() };
    levels.caches.iter().zip(penalties).take(count).try_for_each(|(cache, penalty)| privacy(context, cache, penalty))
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
        let words = cycle.0.iter().max().map_or(0, |last| *last as usize + 1);
        let links = gpu.upload(&cycle.table(words, |word| word as usize))?;
        Ok((cycle, links))
    })?;
    let launch =
        |links| kernel.launch().entry("in_storage").set("SOFTWARE", u8::from(gpu.is_software())).bind("links", links);
    chases.sweep(context, name, 0.35, launch)
}

/// One word at a random place in each of `count` blocks, in a random order.
fn scattered(count: u64, block_bytes: u64) -> Cycle {
    let (mut random, words) = (fastrand::Rng::with_seed(block_bytes), block_bytes as u32 / 4);
    Cycle::shuffled((0..count as u32).map(|block| block * words + random.u32(..words)))
}

fn lines(context: &mut Context<'_>, kernel: &Kernel, first: &Cache, miss_penalty_ns: f64) -> Result<()> {
    // The first of a pair misses. The second hits while it lies in the sector that the first fetched.
    let pairs = |apart: u64| {
        let firsts = scattered(3 * first.bytes / 64, BLOCK_BYTES).0;
        Cycle(firsts.into_iter().flat_map(|word| [word, word ^ (apart as u32 / 4)]).collect())
    };
    let curve = chase(context, kernel, ("cache.pairs", "bytes apart"), doubling(8, BLOCK_BYTES / 2), pairs)?;
    // Medians: the step is small, and a minimum may have caught a moment of higher clocks.
    let sector_bytes = effects::sector(&curve.highs(), miss_penalty_ns);
    // A region somewhat larger than the cache fits it once the stride skips every other line.
    let strides = doubling(sector_bytes.map_or(32, |bytes| bytes as u64).min(64), BLOCK_BYTES);
    let curve = chase(context, kernel, ("cache.stride", "bytes"), strides, |stride| {
        scattered(first.bytes * 7 / 5 / stride, stride)
    })?;
    // The longest stride must hit. If it is slow, other work had a share of the cache.
    let had_cache = curve.points.last().is_some_and(|last| last.estimate.value < first.latency + 0.3 * miss_penalty_ns);
    let line_bytes = effects::last_slow(&curve.pairs(), miss_penalty_ns).filter(|_| had_cache);
    let (line_bytes, sector_bytes) = match (line_bytes, sector_bytes) {
        // A CPU fetches whole lines, so there the two must agree.
        (Some(line), Some(sector)) if context.gpu.is_software() && sector < line => (None, None),
        (None, _) if context.gpu.is_software() => (None, None),
        (line, sector) => (line, sector.filter(|sector| line.is_none_or(|line| *sector <= line))),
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
    let (gpu, cycle) = (context.gpu, Cycle::shuffled((0..WORDS).step_by(16)));
    let links = gpu.upload(&cycle.table(WORDS as usize, |word| word as usize))?;
    let spec = Spec {
        x_unit: "words from load to store",
        words: (2 * WORDS).into(),
        max_turns: MAX_TURNS,
        quantity: &|_| A_TURN,
        launch: &|aside, turns| {
            let mut work = cycle.work(turns);
            work.aside = aside as u32;
            let launch = kernel.launch().entry("with_stores").set("SOFTWARE", u8::from(gpu.is_software()));
            Ok(launch.value("given", work).bind("links", &links).groups(1))
        },
        check: &|aside, turns, ends| {
            ends[0] == cycle.end(turns) && cycle.0.iter().all(|at| ends[*at as usize + aside as usize] == *at)
        },
    };
    let curve = context.sweep("cache.after_store", &mut spec.at(gpu, 0)?, [INTO_THE_LINE, ELSEWHERE], 0.25)?;
    decide(context, "cache.keeps_stores", &curve, [INTO_THE_LINE, ELSEWHERE], miss_penalty_ns);
    Ok(())
}

/// Workgroups that each fill most of a cache all keep hitting only if each has its own.
fn privacy(context: &mut Context<'_>, cache: &Cache, miss_penalty_ns: f64) -> Result<()> {
    let id = cache.id("private");
    // More workgroups than SMs would share any cache. A large cache is one for the whole device or for a part of it.
    let most = if cache.bytes < MIB { 32.0 } else { 4.0 };
    let groups = context.map.value("launch.multiprocessors").unwrap_or(2.0).min(most) as u32;
    let set_bytes = cache.bytes * if groups > 2 { 5 } else { 7 } / 10;
    match Crowd::new(context, set_bytes, groups)?.filter(|_| groups > 1) {
        Some(mut crowd) => {
            let curve = context.sweep(&cache.id("crowd"), &mut crowd, [1, groups.into()], 0.4)?;
            match curve.estimate(1) {
                Some(together) if together.value > 1.8 * cache.latency => {
                    context.skip(&id, "the workgroups did not run at once")
                }
                _ => decide(context, &id, &curve, [groups.into(), 1], miss_penalty_ns),
            }
        }
        None => context.skip(&id, "this takes two SMs, and room for a chain each in one binding"),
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
