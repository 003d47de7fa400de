//! From a latency curve to caches. A pure function, with no GPU.
//!
//! A level is a plateau: latency holds while the working set grows. It ends where latency steps up to
//! the next plateau by more than drift can explain. All the reasoning is on logarithms, so neither
//! the unit of latency nor the density of points matters.

mod evidence;
mod plateau;
mod smooth;

use serde::{Deserialize, Serialize};

use crate::hardware::{Bytes, KIB, MIB, Vendor};
use plateau::Plateau;
use smooth::Smooth;

/// A cache that a curve shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Cache {
    /// `L1`, `L2` and so on; from `L0` on AMD's RDNA.
    pub name: String,
    /// The working set at which a quarter of loads miss it.
    pub bytes: u64,
    /// The largest measured set that still fits.
    pub bytes_low: u64,
    /// The smallest measured set that mostly misses.
    pub bytes_high: u64,
    /// Latency of a hit, in the curve's unit.
    pub latency: f64,
    /// Latency of a hit in the far half, for an L2 in two halves.
    pub far_latency: Option<f64>,
    /// From 0 to 1: how far the step stands above noise and drift, and how well points outline it.
    pub confidence: f64,
}

impl Cache {
    /// The id of one of its figures in a map, such as `cache.l1.latency`.
    pub fn id(&self, figure: &str) -> String {
        format!("cache.{}.{figure}", self.name.to_lowercase())
    }
}

/// What lies past the last cache found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Beyond {
    /// Whether the curve goes far enough to call it main memory. If not, it is unknown.
    pub is_memory: bool,
    /// Latency of the last plateau, if there is one.
    pub latency: Option<f64>,
    /// Why it is unknown.
    pub reason: Option<String>,
}

/// What a latency curve shows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Levels {
    /// Innermost first. Main memory is not among them.
    pub caches: Vec<Cache>,
    /// In a map, the steps that have too little evidence to be called caches. Their sizes are not to be relied on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncertain: Vec<Cache>,
    /// `None` where no curve was taken.
    pub beyond: Option<Beyond>,
}

/// Latency within a plateau varies by no more than this.
const FLAT: f64 = 1.12;
/// A CPU's TLBs reach less far than its caches, so its plateaus slope.
const FLAT_ON_CPU: f64 = 1.2;
/// Drift within a level, from TLB misses and the like, reaches 1.25 times.
const LEAST_STEP: f64 = 1.3;
/// Most of a step happens within this many octaves; drift takes longer.
const STEP_OCTAVES: f64 = 1.5;
/// No level is this much slower than the one before, so a higher step holds a level that shows no plateau.
const MOST_STEP: f64 = 16.0;
/// A CPU's page walks, doubled in a virtual machine, drift further; its outer levels are further apart too.
const LEAST_OUTER_STEP_ON_CPU: f64 = 1.8;
/// A CPU's L1 and L2 are each backed by a cache at most this much slower, though other tenants may leave it no plateau.
const MOST_INNER_STEP_ON_CPU: f64 = 4.0;
/// Above the largest L1 of a CPU, Apple's 128 KiB, and below the reach of a first TLB.
const MOST_L1_BYTES_ON_CPU: u64 = 192 * KIB;
const CPU_LEVELS: [&str; 3] = ["L1", "L2", "L3"];
/// The far half of an L2 is nearly as slow as memory.
const LEAST_STEP_AFTER_FAR_HALF: f64 = 1.08;
/// An L2 in halves is at least this large; the smallest is the A30's, with 24 MiB.
const LEAST_HALF_BYTES: f64 = (8 * MIB) as f64;
/// The second half ends at about twice the first. A level of its own is always larger than this.
const MOST_FOR_FAR_HALF: f64 = 3.0;
/// Twice the largest cache in any GPU: 256 MiB, in AMD's MI300.
const PAST_ALL_CACHES_BYTES: u64 = 512 * MIB;
/// The share of a step's least height, in logarithms, that must lie within [`STEP_OCTAVES`].
const STEEP_SHARE: f64 = 0.85;
/// The far half ends at least this many times as far out as the near one.
const LEAST_FOR_FAR_HALF: f64 = 1.4;
/// The rise after a shelf is at least this many times as steep as the shelf.
const LEAST_RISE_OVER_SHELF: f64 = 1.7;
/// Drift alone can raise latency this much, even without noise.
const DRIFT: f64 = 1.15;
/// These three each give the values at which a part of the confidence is 0 and 1.
const HEIGHT_OVER_NOISE: [f64; 2] = [0.5, 3.5];
const RISE_OCTAVES: [f64; 2] = [5.0, 0.5];
const PLATEAU_OCTAVES: [f64; 2] = [-1.5, 1.5];

/// Finds the caches in `points` of working-set bytes and latency, in any order. Points that are not
/// positive and finite are ignored.
pub fn detect(points: &[(f64, f64)], vendor: Vendor) -> Levels {
    let past_all_caches_bytes = match vendor {
        Vendor::Amd | Vendor::Intel | Vendor::Other => PAST_ALL_CACHES_BYTES,
        Vendor::Nvidia | Vendor::Apple => PAST_ALL_CACHES_BYTES / 2,
        _ => 64 * MIB,
    };
    let may_have_halves = matches!(vendor, Vendor::Nvidia | Vendor::Other);
    find(
        points,
        &Rules {
            vendor,
            may_have_halves,
            least_outer_step: LEAST_STEP,
            is_cpu: false,
            least_growth: MOST_FOR_FAR_HALF,
            past_all_caches_bytes,
        },
    )
}

/// What is known of a kind of hardware before measuring it.
struct Rules {
    vendor: Vendor,
    may_have_halves: bool,
    least_outer_step: f64,
    is_cpu: bool,
    /// How much larger each cache is than the one before, at least.
    least_growth: f64,
    past_all_caches_bytes: u64,
}

/// The part of each load on a software adapter that is surely the driver's instructions: no CPU takes
/// as long as 5 ns to hit its L1.
pub(crate) fn software_overhead_ns(points: &[(f64, f64)]) -> f64 {
    (crate::probe::median(points.iter().take(3).map(|point| point.1)) - 5.0).max(0.0)
}

/// [`detect`] for a software adapter's curve, in ns and ascending, whose overhead would hide the first step.
pub(crate) fn detect_on_cpu(points: &[(f64, f64)]) -> Levels {
    let overhead = software_overhead_ns(points);
    let net: Vec<(f64, f64)> = points.iter().map(|(bytes, ns)| (*bytes, ns - overhead)).collect();
    // Few CPUs give one core more than half of this.
    let past_all_caches_bytes = PAST_ALL_CACHES_BYTES / 2;
    let rules = Rules {
        vendor: Vendor::Other,
        may_have_halves: false,
        least_outer_step: LEAST_OUTER_STEP_ON_CPU,
        is_cpu: true,
        // A virtual machine's share of the last cache may be little more than its own L2.
        least_growth: 1.5,
        past_all_caches_bytes,
    };
    let mut levels = find(&net, &rules);
    // Noise can hide the small step out of L1, and the next cache must not take its name.
    if levels.caches.first().is_some_and(|first| first.bytes > MOST_L1_BYTES_ON_CPU) {
        number(&mut levels.caches, 2);
    }
    // A later step is a TLB's, or where other tenants leave a part of the last cache.
    levels.caches.retain(|cache| CPU_LEVELS.contains(&cache.name.as_str()));
    let beyond = levels.beyond.iter_mut().filter_map(|beyond| beyond.latency.as_mut());
    levels.caches.iter_mut().map(|cache| &mut cache.latency).chain(beyond).for_each(|latency| *latency += overhead);
    levels
}

fn find(points: &[(f64, f64)], rules: &Rules) -> Levels {
    let vendor = rules.vendor;
    let curve = Smooth::new(points);
    let mut plateaus = plateau::find(&curve, if rules.is_cpu { FLAT_ON_CPU } else { FLAT });
    while let Some(before) = plateaus.windows(3).position(|three| is_ledge(&curve, three, rules)) {
        plateaus.remove(before + 1);
    }
    let mut caches: Vec<Cache> = Vec::new();
    let Some(mut level) = plateaus.first().map(Level::new) else {
        let reason = Some("the curve has no plateau: it is too short or too sparse, or it never stops rising".into());
        return Levels {
            caches,
            uncertain: Vec::new(),
            beyond: Some(Beyond { is_memory: false, latency: None, reason }),
        };
    };
    let mut rest = &plateaus[1..];
    while let [next, after @ ..] = rest {
        rest = after;
        let may_be_l1 =
            caches.is_empty() && !(rules.is_cpu && curve.bytes(level.last.last) > MOST_L1_BYTES_ON_CPU as f64);
        let least_step = if may_be_l1 { LEAST_STEP } else { rules.least_outer_step };
        // A CPU's L2 gives way slowly, as its pages fall unevenly. Ledges on that rise must not pass for drift.
        let is_cpu_l2 =
            rules.is_cpu && !may_be_l1 && curve.bytes(level.first.first) <= 2.0 * MOST_L1_BYTES_ON_CPU as f64;
        let from = if is_cpu_l2 { level.first } else { level.last };
        let is_high = next.latency / from.latency >= least_step.max(curve.noise.powi(2));
        let is_steep = curve.steepest_rise(level.last.first, next.last, STEP_OCTAVES) >= least_step.powf(STEEP_SHARE);
        if !(is_high && (is_steep || is_cpu_l2)) {
            // A ledge on the way up a step must not split it into two drifts.
            if is_high || after.is_empty() || curve.octaves_between(next.first, next.last) >= STEP_OCTAVES {
                level.last = *next;
            }
            continue;
        }
        let mut cache = level.ending(
            &curve,
            next,
            if rules.is_cpu && caches.len() < 2 { MOST_INNER_STEP_ON_CPU } else { MOST_STEP },
        );
        let mut outer = next;
        if rules.may_have_halves && cache.bytes as f64 >= LEAST_HALF_BYTES {
            match after.first().filter(|beyond| is_far_half(&curve, &cache, next, beyond)) {
                Some(beyond) => {
                    let far = Level::new(next).ending(&curve, beyond, MOST_STEP);
                    cache = Cache {
                        latency: cache.latency,
                        far_latency: Some(next.latency),
                        confidence: cache.confidence,
                        ..far
                    };
                    outer = beyond;
                    rest = &after[1..];
                }
                // Too few points to outline the far half: the whole cache ends near the top of the rise.
                None if vendor == Vendor::Nvidia
                    && curve.bytes(next.last) >= MOST_FOR_FAR_HALF * cache.bytes as f64 =>
                {
                    cache.bytes = curve.crossing(level.last.last, level.last.latency, next.latency, 0.7);
                    cache.bytes_high = cache.bytes_high.max(cache.bytes);
                }
                // The curve ends on what may be the far half.
                None if vendor == Vendor::Nvidia => break,
                None => {}
            }
        }
        caches.push(cache);
        level = Level::new(outer);
    }
    name(&mut caches, vendor);
    let beyond = Some(beyond(&curve, &level, caches.last(), rules));
    Levels { caches, uncertain: Vec::new(), beyond }
}

/// Whether the middle of three plateaus is a pause in one rise, too short to be a level or half of one.
fn is_ledge(curve: &Smooth, three: &[Plateau], rules: &Rules) -> bool {
    let [before, middle, after] = three else { return false };
    let [inner, outer] =
        [(before, middle), (middle, after)].map(|(from, to)| Level::new(from).ending(curve, to, MOST_STEP));
    let may_be_half = rules.may_have_halves && inner.bytes as f64 >= LEAST_HALF_BYTES;
    (outer.bytes as f64) < rules.least_growth * inner.bytes as f64
        && !(may_be_half && is_far_half(curve, &inner, middle, after))
}

fn is_far_half(curve: &Smooth, near: &Cache, shelf: &Plateau, beyond: &Plateau) -> bool {
    let end_bytes = curve.crossing(shelf.last, shelf.latency, beyond.latency, 0.5);
    let times = end_bytes as f64 / near.bytes as f64;
    let step = beyond.latency / shelf.latency;
    // A shelf is flatter than the rise after it; the tail of one slow rise is not.
    let shelf_slope = curve.slope(shelf.first, shelf.last);
    let rise_slope = curve.slope(shelf.last, beyond.first.max(shelf.last + 1));
    let is_shelf = LEAST_RISE_OVER_SHELF * shelf_slope < rise_slope;
    let is_about_twice = (LEAST_FOR_FAR_HALF..MOST_FOR_FAR_HALF).contains(&times);
    is_about_twice && step >= LEAST_STEP_AFTER_FAR_HALF && is_shelf
}

/// Plateaus that only drift apart.
struct Level {
    first: Plateau,
    last: Plateau,
}

impl Level {
    fn new(plateau: &Plateau) -> Self {
        Self { first: *plateau, last: *plateau }
    }

    /// This level as a cache that ends in the rise to `next`.
    fn ending(&self, curve: &Smooth, next: &Plateau, most_step: f64) -> Cache {
        let from = self.last.latency;
        let to = next.latency.min(most_step * self.last.latency);
        let reached = |share: f64| curve.first_above(self.last.first, from + share * (to - from));
        let low = curve.bytes(reached(0.1).max(1) - 1);
        let high = curve.bytes(reached(0.75));
        let bytes = curve.crossing(self.last.first, from, to, 0.25);

        let score = |value: f64, [poor, good]: [f64; 2]| ((value - poor) / (good - poor)).clamp(0.0, 1.0);
        let noise_height = (DRIFT * curve.noise.powi(2)).ln();
        let clear = score((to / from).ln() / noise_height, HEIGHT_OVER_NOISE);
        let sharp = score((high / low).log2(), RISE_OCTAVES);
        let narrowest = (curve.bytes(self.last.last) / curve.bytes(self.first.first))
            .min(curve.bytes(next.last) / curve.bytes(next.first));
        let wide = score(narrowest.log2(), PLATEAU_OCTAVES);
        Cache {
            name: String::new(),
            bytes,
            bytes_low: (low.round() as u64).min(bytes),
            bytes_high: (high.round() as u64).max(bytes),
            latency: self.latency(curve),
            far_latency: None,
            confidence: (clear * sharp * wide * 100.0).abs().round() / 100.0,
        }
    }

    fn latency(&self, curve: &Smooth) -> f64 {
        curve.median_latency(self.first.first, self.last.last)
    }
}

fn name(caches: &mut [Cache], vendor: Vendor) {
    // Only RDNA has a second level this small, and AMD numbers its caches from 0.
    let rdna = vendor == Vendor::Amd && caches.len() >= 3 && caches[1].bytes <= MIB * 3 / 4;
    number(caches, u32::from(!rdna));
}

fn number(caches: &mut [Cache], first: u32) {
    for (cache, number) in caches.iter_mut().zip(first..) {
        cache.name = format!("L{number}");
    }
}

fn beyond(curve: &Smooth, level: &Level, last_cache: Option<&Cache>, rules: &Rules) -> Beyond {
    let end = curve.len() - 1;
    let plateau_end = Bytes(curve.bytes(level.last.last).round() as u64);
    let end_bytes = curve.bytes(end).round() as u64;
    let reason = if curve.latency(end) > rules.least_outer_step * level.last.latency {
        Some(format!(
            "the curve ends in mid-rise at {}, so a cache of at least {plateau_end} has no known size",
            Bytes(end_bytes)
        ))
    } else if end_bytes < rules.past_all_caches_bytes.max(2 * last_cache.map_or(0, |cache| cache.bytes)) {
        Some(format!("the curve ends at {}, too early to tell main memory from one more cache", Bytes(end_bytes)))
    } else {
        None
    };
    Beyond { is_memory: reason.is_none(), latency: Some(level.latency(curve)), reason }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lavapipe on a busy EPYC with 32 KiB of L1 and 1 MiB of L2, where other tenants left L3 no plateau.
    const KIB_AND_NS: [(u32, f64); 20] = [
        (2, 13.4),
        (4, 13.6),
        (8, 13.6),
        (16, 13.5),
        (24, 13.5),
        (32, 14.2),
        (40, 15.8),
        (64, 15.9),
        (128, 16.1),
        (256, 16.4),
        (512, 18.4),
        (768, 18.6),
        (1024, 22.2),
        (1536, 28.0),
        (2048, 45.0),
        (4096, 110.0),
        (8192, 150.0),
        (16384, 160.0),
        (65536, 170.0),
        (262_144, 190.0),
    ];

    fn found(least_ns: f64) -> Vec<(String, f64)> {
        let points = KIB_AND_NS.map(|(kib, ns)| (f64::from(kib) * 1024.0, ns.max(least_ns)));
        detect_on_cpu(&points)
            .caches
            .into_iter()
            .map(|cache| (cache.name, (cache.bytes as f64).log2().round()))
            .collect()
    }

    #[test]
    fn a_cpus_l3_is_a_level_though_its_plateau_slopes() {
        let kib =
            [2, 8, 32, 48, 64, 256, 512, 768, 1024, 1536, 2048, 4096, 5120, 6144, 7168, 8192, 16384, 65536, 262_144];
        let tenths = [169, 169, 169, 178, 190, 192, 198, 202, 228, 263, 262, 283, 285, 304, 320, 344, 792, 1580, 1874];
        let points =
            Vec::from_iter(kib.into_iter().zip(tenths).map(|(kib, ns)| (f64::from(kib << 10), f64::from(ns) / 10.0)));
        let caches = detect_on_cpu(&points).caches;
        assert!(caches.len() == 3 && (MIB * 3 / 4..MIB * 5 / 4).contains(&caches[1].bytes), "{caches:?}");
    }

    #[test]
    fn ledges_do_not_join_a_cpus_l2_to_its_l3() {
        let kib = [2, 4, 8, 16, 24, 32, 64, 128, 256, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192, 16384, 65536];
        let tenths =
            [128, 127, 129, 127, 128, 133, 149, 150, 151, 163, 207, 201, 238, 250, 266, 323, 369, 1122, 1622, 1668];
        let points =
            Vec::from_iter(kib.into_iter().zip(tenths).map(|(kib, ns)| (f64::from(kib << 10), f64::from(ns) / 10.0)));
        let l2 = detect_on_cpu(&points).caches.remove(1);
        assert!((MIB / 2..2 * MIB).contains(&l2.bytes), "{l2:?}");
    }

    #[test]
    fn a_cpus_l2_keeps_its_size_and_name_when_the_levels_beside_it_are_hidden() {
        assert_eq!(found(0.0), [("L1".into(), 15.0), ("L2".into(), 20.0)]);
        assert_eq!(found(16.0), [("L2".into(), 20.0)]);
    }
}
