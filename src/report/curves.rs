//! The probes' curves as charts, each with how to read it.

use super::document::{Chart, Line};
use crate::probe::{Curve, Map};

/// How an id starts, its title, and how to read it. In the order that they are shown; the first match counts.
const GUIDE: &[(&str, &str, &str)] = &[
    (
        "cache.latency",
        "Latency against working set",
        "Each load waits for the one before, so a plateau is one level's latency. The curve steps up where the data no longer fits that level.",
    ),
    (
        "cache.bandwidth",
        "Bandwidth against working set",
        "The whole GPU rereads a set of this size. A fall shows the end of a cache that all SMs share, or of each one's own.",
    ),
    (
        "cache.pairs",
        "Sector size",
        "Loads come in pairs this far apart, and the first misses. Latency steps up once the second lies outside what the first fetched.",
    ),
    (
        "cache.stride",
        "Line size",
        "One word in each stride of a region that is too large for L1 is chased. It starts to fit once the stride is longer than a line.",
    ),
    (
        "cache.after_store",
        "Read after write",
        "Each load is followed by a store into its own line (left) or elsewhere (right). If the left is slower, stores evict from L1.",
    ),
    (
        "cache.",
        "One workgroup against all",
        "Several workgroups chase one chain (left) or a chain each (right). If the right is no slower, each has this cache to itself.",
    ),
    (
        "register.",
        "Arithmetic against live values",
        "Each invocation keeps this many values in use. A lasting fall suggests that they spill to local memory.",
    ),
    (
        "local.",
        "An invocation's own array",
        "Its indices are constants, the same in all lanes, or different in each. A low rate means local memory, or registers that are costly to select.",
    ),
    (
        "shared.stride",
        "Shared memory against stride",
        "Lanes load words this far apart. With banks, a stride that shares a factor of n with their number is n times as slow.",
    ),
    (
        "shared.",
        "Shared memory latency",
        "One lane follows a chain through workgroup memory. It has no cache, so one size is enough.",
    ),
    (
        "constant.chase",
        "Constant memory against working set",
        "One lane follows a chain through a uniform buffer. The first step is the end of the constant cache.",
    ),
    (
        "constant.",
        "Distinct addresses in a warp",
        "A warp reads this many different vectors at once. A constant cache serves them one by one, and an ordinary cache together.",
    ),
    (
        "texture.chase",
        "Texture latency against working set",
        "One lane follows a chain through a texture. The first step is the end of the texture cache.",
    ),
    (
        "texture.",
        "Fetches by column, tile and row",
        "Neighbouring lanes lie down a column (1), in a tile (8) or along a row (64). A tiled texture cares less about that than a buffer does.",
    ),
    (
        "global.stride",
        "Global memory against stride",
        "Lanes load words this far apart, and only those words count. The rate falls until each lane has a sector to itself.",
    ),
    (
        "global.offset",
        "Misalignment",
        "A warp's words start this far into a line. The loss is the extra sector that each request touches.",
    ),
    (
        "global.structs",
        "Arrays of structs",
        "Four fields are read from structs of this many, where 1 is a struct of arrays. The fall is what the layout costs.",
    ),
    (
        "global.order",
        "Random gather",
        "Words are read in order (0) or from anywhere (1). A random word costs a whole sector, and often a TLB miss.",
    ),
    (
        "global.in_flight",
        "Bandwidth against invocations",
        "Each invocation has four loads in flight. Where the curve flattens, there are enough to hide latency.",
    ),
    (
        "atomic.",
        "Atomic additions",
        "All lanes add to one address (left) or each to its own (right). The gap is the cost of contention.",
    ),
    (
        "launch.divergence",
        "Warp size",
        "Half of the lanes idle, in runs of this length. The rate doubles once whole warps can be idle.",
    ),
    (
        "launch.",
        "Number of SMs",
        "One workgroup keeps an SM busy. Time holds until there are more workgroups than SMs.",
    ),
    (
        "transfer.overlap",
        "Overlap of copy and kernel",
        "An upload and a kernel are timed alone and together. They overlap as far as the third is below the sum of the others.",
    ),
    (
        "transfer.",
        "Transfers against size",
        "Each copy is waited for, so small ones show the fixed cost. Large ones show the link.",
    ),
];

/// Curves that differ only in these parts of their ids share a chart.
const VARIANTS: &[&str] = &[
    "transfer.pageable",
    "transfer.pinned",
    "transfer.wgpu",
    "local.",
    "texture.buffer",
    "texture.load",
    "texture.sample",
    "constant.addresses",
    "constant.storage",
    "atomic.",
    "cache.l0",
    "cache.l1",
    "cache.l2",
    "cache.l3",
];

fn line(name: String, curve: &Curve) -> Line {
    Line {
        name,
        points: curve.points.iter().map(|p| [p.x as f64, p.estimate.value, p.estimate.low, p.estimate.high]).collect(),
    }
}

/// The curves of named maps. Those of several maps are overlaid; one map's related curves are.
pub(super) fn charts(maps: &[(&str, &Map)]) -> Vec<Chart> {
    let mut charts: Vec<((usize, String), Chart)> = Vec::new();
    for (name, map, curve) in maps.iter().flat_map(|(name, map)| map.curves.iter().map(move |curve| (name, map, curve)))
    {
        let place = GUIDE.iter().position(|(start, ..)| curve.id.starts_with(start)).unwrap_or(GUIDE.len());
        let (_, title, caption) = GUIDE.get(place).copied().unwrap_or(("", &curve.id, ""));
        let is_variant = VARIANTS.iter().any(|start| curve.id.starts_with(start));
        let (key, title, label) = match maps.len() {
            1 => {
                ((place, if is_variant { String::new() } else { curve.id.clone() }), title.to_owned(), curve.id.clone())
            }
            _ => (
                (place, curve.id.clone()),
                if is_variant { format!("{title}: {}", curve.id) } else { title.into() },
                name.to_string(),
            ),
        };
        let index = charts.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
            let caches = map
                .levels
                .caches
                .iter()
                .filter(|_| maps.len() == 1 && ["cache.latency", "cache.bandwidth"].contains(&curve.id.as_str()));
            let marks = caches.map(|cache| (cache.bytes as f64, cache.name.clone())).collect();
            charts.push((
                key,
                Chart {
                    title,
                    caption: caption.into(),
                    x_unit: curve.x_unit.clone(),
                    y_unit: curve.unit.clone(),
                    lines: Vec::new(),
                    marks,
                },
            ));
            charts.len() - 1
        });
        charts[index].1.lines.push(line(label, curve));
    }
    // One point is no curve, and is shown as a figure.
    charts.retain(|(_, chart)| chart.lines.iter().any(|line| line.points.len() > 1));
    charts.sort_by_key(|((place, _), _)| *place);
    charts.into_iter().map(|(_, chart)| chart).collect()
}
