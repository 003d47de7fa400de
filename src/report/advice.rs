//! What the figures mean for someone writing a kernel.

use super::document::times;
use crate::hardware::{Bytes, Rated, Seconds, significant};
use crate::probe::{Map, has_conflicts};

/// A ratio that is worth acting on.
const LARGE: f64 = 1.5;

/// A sentence or two for each thing that the map has the figures to say.
pub(super) fn advice(map: &Map) -> Vec<String> {
    [
        rated,
        shape_of_the_gpu,
        streaming,
        coalescing,
        reuse,
        uncertain_levels,
        unknown_levels,
        own_data,
        shared,
        read_only,
        link,
        zero_copy,
    ]
    .iter()
    .filter_map(|topic| topic(map))
    .collect()
}

/// Clauses that the map has figures for, as one sentence.
fn sentence<const N: usize>(clauses: [Option<String>; N]) -> Option<String> {
    let mut text = clauses.into_iter().flatten().collect::<Vec<_>>().join("; ");
    text.get_mut(..1)?.make_ascii_uppercase();
    Some(text + ".")
}

/// The ratio `id`, where it is large enough to act on.
fn large(map: &Map, id: &str) -> Option<String> {
    map.value(id).filter(|ratio| *ratio >= LARGE).map(times)
}

fn rated(map: &Map) -> Option<String> {
    /// Boards are sold with faster memory than the reference, but not by more than this.
    const MOST_POSSIBLE: f64 = 1.1;
    let rated = Rated::of_adapter(&map.adapter.name)?;
    let bandwidth = map.peak_rate().map(|rate| match rate / rated.bandwidth {
        share @ MOST_POSSIBLE.. => format!(
            "impossible: {} GB/s is {:.0}% of rated ({} GB/s), so a cache served the reads or the clock is wrong; do not trust it",
            significant(rate),
            share * 100.0,
            rated.bandwidth
        ),
        share => format!("global memory reaches {:.0}% of rated ({} GB/s)", share * 100.0, rated.bandwidth),
    });
    let cache = rated.last_cache_bytes.zip(map.levels.last_cache()).map(|(bytes, cache)| {
        /// A step in latency can lie past a cache's rated size, but not by more than this factor.
        const MOST_OVER_RATED: f64 = 1.5;
        let is_impossible = cache.bytes_low as f64 > MOST_OVER_RATED * bytes as f64;
        let doubt = if is_impossible { ", which is impossible" } else { "" };
        format!("{} shows {} of its rated {}{doubt}", cache.name, Bytes(cache.bytes), Bytes(bytes))
    });
    sentence([bandwidth, cache])
}

fn shape_of_the_gpu(map: &Map) -> Option<String> {
    let bytes = |what: &str| map.value(&format!("cache.{what}.bytes"));
    let sectors = bytes("sector").filter(|sector| Some(*sector) != bytes("line"));
    sentence([
        map.value("launch.multiprocessors").map(|count| match count {
            1.0 => "work runs on one SM".into(),
            _ => format!("work spreads over {count} SMs"),
        }),
        map.value("launch.warp_size").map(|lanes| format!("a warp has {lanes} lanes")),
        bytes("line").map(|line| format!("cache lines are {line} bytes")),
        sectors.map(|sector| format!("a miss fetches {sector} bytes")),
        map.value("launch.round_trip").map(|ns| format!("a launch and a wait take {}", Seconds(ns * 1e-9))),
    ])
}

fn coalescing(map: &Map) -> Option<String> {
    let on_gpu = !map.tuning().runs_on_cpu();
    sentence([
        large(map, "global.uncoalesced.cost")
            .map(|cost| format!("keep lanes on neighbouring words: 128 bytes apart, loads cost {cost}")),
        large(map, "global.aos.cost").map(|cost| format!("an array of structs costs {cost}")),
        map.value("global.saturation")
            .filter(|_| on_gpu)
            .map(|count| format!("it takes {count} invocations to hide latency")),
    ])
}

/// Only the driver can say that values left registers. Times show just that a kernel slowed.
fn own_data(map: &Map) -> Option<String> {
    let budget = map.value("register.budget").map(|values| match map.value("register.spills_from") {
        Some(_) => format!("registers spill past {values} live values"),
        None => format!("arithmetic slows past {values} live values, as when registers spill"),
    });
    sentence([
        budget,
        large(map, "local.lane.cost").map(|cost| format!("an array indexed by lane costs up to {cost}")),
        map.value("local.lane.in_memory_from")
            .map(|words| format!("from {words} words on, an array indexed at run time leaves registers")),
    ])
}

fn read_only(map: &Map) -> Option<String> {
    sentence([
        large(map, "constant.broadcast.gain")
            .map(|gain| format!("a uniform broadcasts {gain} as fast as a storage buffer")),
        large(map, "constant.serialisation.cost").map(|cost| format!("a uniform indexed by lane costs {cost}")),
        large(map, "texture.column.gain")
            .map(|gain| format!("read by column, a texture is {gain} as fast as a buffer")),
    ])
}

fn streaming(map: &Map) -> Option<String> {
    let copy = map.measurement("global.copy")?;
    let shape = copy.shape.as_ref()?;
    let [write, triad] = [map.value("global.write")?, map.value("global.triad")?].map(significant);
    let gain = times(copy.estimate.value / map.value("global.copy.plain")?);
    let mark = if copy.issue_bound { "*" } else { "" };
    Some(format!(
        "Global memory copies at {} GB/s{mark} (write {write}, triad {triad}), {gain} the plain kernel. Fastest shape: {shape}.",
        significant(copy.estimate.value)
    ))
}

fn reuse(map: &Map) -> Option<String> {
    let first = map.levels.first_cache()?;
    let last = map.levels.caches.last()?;
    let beyond = map.levels.latency_behind(last)?;
    let mut text = format!(
        "A load that misses {} takes {} as long as one that hits {}: keep what a block reuses under {}",
        last.name,
        times(beyond / first.latency),
        first.name,
        Bytes(first.bytes_low)
    );
    if last != first {
        text += &format!(", and what a grid reuses under {}", Bytes(last.bytes_low));
    }
    Some(text + ".")
}

fn uncertain_levels(map: &Map) -> Option<String> {
    let places: Vec<String> = map.levels.uncertain.iter().map(|step| Bytes(step.bytes).to_string()).collect();
    (!places.is_empty()).then(|| {
        format!(
            "Too little evidence for a cache where latency rises near {}. --thorough takes more samples.",
            places.join(", ")
        )
    })
}

fn unknown_levels(map: &Map) -> Option<String> {
    let beyond = map.levels.beyond.as_ref()?;
    Some(format!("The latency of global memory is unknown: {}.", beyond.reason.as_ref()?))
}

fn shared(map: &Map) -> Option<String> {
    let global = map.value("global.read").filter(|_| !map.tuning().runs_on_cpu());
    let tiling = map.value("shared.bandwidth").zip(global).map(|(shared, global)| match shared / global {
        gain @ 2.0.. => {
            format!("shared memory delivers {} what global memory does, so tile data that a block rereads", times(gain))
        }
        _ => "shared memory is little faster than global memory, so tiling gains little".into(),
    });
    let shows_conflicts = map.curve("shared.stride").map(|curve| has_conflicts(&curve.highs()));
    let banks = match (map.value("shared.banks"), shows_conflicts) {
        (Some(count), _) => {
            let cost = map.value(&format!("shared.conflict.{count}.cost"));
            let cost = cost.map_or_else(String::new, |cost| format!(", a full conflict costing {}", times(cost)));
            Some(format!("pad shared rows whose length is a multiple of its {count} banks{cost}"))
        }
        (None, Some(true)) => {
            let gain =
                large(map, "shared.padding.gain").map_or_else(String::new, |gain| format!(", which gains {gain}"));
            Some(format!("shared memory has conflicts that fit no known banks, so pad its rows to an odd length{gain}"))
        }
        (None, Some(false)) => Some("shared memory shows no banks, so padding gains nothing".into()),
        (None, None) => None,
    };
    sentence([tiling, banks])
}

fn link(map: &Map) -> Option<String> {
    let [pinned, pageable, plain] =
        ["pinned", "pageable", "wgpu"].map(|route| map.value(&format!("transfer.{route}.h2d")));
    let rates = format!(
        "Uploads reach {} GB/s from ordinary memory and {} with wgpu's write_buffer.",
        significant(pageable?),
        significant(plain?)
    );
    let gain = map.value("global.read").zip(pinned).map(|(read, link)| read / link);
    Some(match (map.tuning().has_bus(), gain.filter(|gain| *gain >= LARGE)) {
        (false, _) => {
            format!("There is no bus: a transfer is a copy within host memory. {rates}")
        }
        (_, Some(gain)) => format!(
            "Global memory is {} as fast as the link, so keep data on the GPU between kernels. {rates}",
            times(gain)
        ),
        (_, None) => rates,
    })
}

fn zero_copy(map: &Map) -> Option<String> {
    Some(match map.conclusion("mapped.break_even")?.value {
        Some(1.0) => "Copy data to the GPU first: that beats mapping it even for one read.".into(),
        Some(reads) => {
            format!("Copy data to the GPU first if kernels read it {reads} times or more; otherwise map it.")
        }
        None => "Mapped memory is as fast as device memory, so copying first never wins.".into(),
    })
}

/// A warning, where other work or falling clocks slowed much of a run, or all samples of a figure.
pub(super) fn disturbance(map: &Map) -> Option<String> {
    /// A few slow samples are usual, and harm no figure.
    const NOTABLE_SHARE: f64 = 0.25;
    const STEADY_CLOCKS: std::ops::Range<f64> = 0.8..1.25;
    let cause = if map.tuning().runs_on_cpu() { "other work" } else { "falling clocks or other work" };
    let harmed = map.measurements.iter().filter(|measurement| measurement.estimate.disturbed).count();
    let slowed = map.disturbance.filter(|slowed| slowed.slow_share >= NOTABLE_SHARE || harmed > 0).map(|slowed| {
        let outcome = match harmed {
            0 => "each figure also has quiet samples".into(),
            1 => "1 figure has no others, and is marked ?".into(),
            _ => format!("{harmed} figures have no others, and are marked ?"),
        };
        format!(
            "{cause} slowed {:.0}% of the samples, by about {}; {outcome}",
            100.0 * slowed.slow_share,
            times(slowed.slowdown)
        )
    });
    let drifted = map.clock_drift.filter(|drift| !STEADY_CLOCKS.contains(drift));
    let drifted =
        drifted.map(|drift| format!("a fixed kernel took {} as long at the end as at the start", times(drift)));
    let clauses: Vec<String> = slowed.or_else(|| slowed_in_release_0_1(map)).into_iter().chain(drifted).collect();
    (!clauses.is_empty()).then(|| format!("Disturbed run: {}.", clauses.join("; ")))
}

/// Its maps have only each figure's yardstick.
fn slowed_in_release_0_1(map: &Map) -> Option<String> {
    const NOTABLE: f64 = 1.5;
    let readings = || map.measurements.iter().filter_map(|m| m.estimate.yardstick_seconds);
    let slowing = readings().reduce(f64::max)? / readings().reduce(f64::min)?;
    (map.disturbance.is_none() && slowing > NOTABLE)
        .then(|| format!("other work slowed some figures by up to {}", times(slowing)))
}
