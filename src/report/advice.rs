//! What the figures mean for someone writing a kernel.

use super::document::times;
use crate::hardware::{Bytes, Rated, Seconds, significant};
use crate::probe::Map;

/// A sentence or two for each thing that the map has the figures to say.
pub(super) fn advice(map: &Map) -> Vec<String> {
    [
        rated,
        shape_of_the_gpu,
        streaming,
        coalescing,
        reuse,
        unknown_levels,
        own_data,
        shared,
        read_only,
        link,
        zero_copy,
        other_work,
        drift,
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
    map.value(id).filter(|ratio| *ratio >= 1.5).map(times)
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
    let cache = rated.last_cache_bytes.zip(map.levels.caches.last()).map(|(bytes, cache)| {
        let doubt = if cache.bytes_low > bytes / 2 * 3 { ", which is impossible" } else { "" };
        format!("{} shows {} of its rated {}{doubt}", cache.name, Bytes(cache.bytes), Bytes(bytes))
    });
    sentence([bandwidth, cache])
}

fn shape_of_the_gpu(map: &Map) -> Option<String> {
    let bytes = |what: &str| map.value(&format!("cache.{what}.bytes"));
    let sectors = bytes("sector").filter(|sector| Some(*sector) != bytes("line"));
    sentence([
        map.value("launch.multiprocessors").map(|count| format!("work spreads over {count} SMs")),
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

fn own_data(map: &Map) -> Option<String> {
    let leaves = map.value("local.lane.leaves_registers").zip(large(map, "local.lane.cost"));
    sentence([
        map.value("register.budget").map(|values| format!("registers spill past {values} live values")),
        leaves.map(|(words, cost)| {
            format!("from {words} words on, an array indexed by lane leaves registers and costs up to {cost}")
        }),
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
    let (shape, _) = copy.method.as_ref()?.rsplit_once(", over")?;
    let [write, triad] = [map.value("global.write")?, map.value("global.triad")?].map(significant);
    let gain = times(copy.estimate.value / map.value("global.copy.plain")?);
    let mark = if copy.issue_bound { "*" } else { "" };
    Some(format!(
        "Global memory copies at {} GB/s{mark} (write {write}, triad {triad}), {gain} the plain kernel. Fastest shape: {shape}.",
        significant(copy.estimate.value)
    ))
}

fn reuse(map: &Map) -> Option<String> {
    let (first, beyond) = (map.levels.caches.first()?, map.levels.beyond.as_ref()?.latency?);
    let last = map.levels.caches.last()?;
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
    let banks = map.conclusion("shared.banks").map(|banks| match banks.value {
        Some(count) => {
            let cost = map
                .value(&format!("shared.conflict.{count}.cost"))
                .map(|cost| format!(", a full conflict costing {}", times(cost)));
            format!("pad shared rows whose length is a multiple of its {count} banks{}", cost.unwrap_or_default())
        }
        None => "shared memory shows no banks, so padding gains nothing".into(),
    });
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
    Some(match (map.tuning().has_bus(), map.value("global.read")) {
        (false, _) => {
            format!("There is no bus: a transfer is a copy within host memory. {rates}")
        }
        (_, Some(read)) => format!(
            "Global memory is {} as fast as the link, so keep data on the GPU between kernels. {rates}",
            times(read / pinned?)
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

fn other_work(map: &Map) -> Option<String> {
    let readings = || map.measurements.iter().filter_map(|m| m.estimate.yardstick_seconds);
    let slowing = readings().reduce(f64::max)? / readings().reduce(f64::min)?;
    (slowing > 1.5)
        .then(|| format!("Other work shared the cores: a fixed kernel took up to {} its best time.", times(slowing)))
}

fn drift(map: &Map) -> Option<String> {
    let drift = map.clock_drift.filter(|drift| !(0.8..1.25).contains(drift))?;
    Some(format!(
        "A fixed kernel took {} as long after the probes as before: clocks moved or other work ran. Measure again.",
        times(drift)
    ))
}
