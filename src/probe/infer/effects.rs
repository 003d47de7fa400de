//! From curves to conclusions. Each is a pure function, and `None` means that the curve shows no such effect.
//!
//! Curves are pairs of a parameter and a figure, in ascending order of the parameter.

use crate::probe::Estimate;
use crate::probe::harness::stats::{FEWEST_FOR_INTERVAL, median};

/// A smaller difference between two kernels can come from their instructions alone.
const LEAST_RATIO: f64 = 1.15;
/// Latency has left its peak once it has fallen by this share of the curve's range.
const FALL_OF_RANGE: f64 = 0.3;
/// That fall counts if it is at least this share of a miss's penalty.
const LEAST_FALL_OF_PENALTY: f64 = 0.35;
/// About halfway, in logarithms, from one wave of workgroups to two.
const SECOND_WAVE_RATIO: f64 = 1.45;
/// The shares of a miss's penalty that a hit may show, and that a miss shows.
const MOST_HIT_SHARE: f64 = 0.25;
const MISS_SHARES: std::ops::Range<f64> = 0.5..2.0;

fn extremes(points: &[(f64, f64)]) -> (f64, f64) {
    points.iter().fold((f64::INFINITY, 0.0), |(least, most), point| (least.min(point.1), most.max(point.1)))
}

/// One figure over another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ratio {
    Times(f64),
    Equal,
    /// Noise could have made a difference, or hidden one.
    Unknown,
}

pub(crate) fn ratio(figure: Estimate, other: Estimate) -> Ratio {
    /// A few samples can all fall in a slow spell, but none slows a kernel this much.
    const BEYOND_ANY_SPELL: f64 = 3.0;
    const ROUNDS_PAST_ANY_SPELL: u32 = 3;
    let ratio = figure.value / other.value;
    let gap = (figure.low / other.high).max(other.low / figure.high);
    let is_well_sampled = |estimate: Estimate| {
        estimate.is_exact() || estimate.samples >= FEWEST_FOR_INTERVAL || estimate.rounds >= Some(ROUNDS_PAST_ANY_SPELL)
    };
    let has_enough = is_well_sampled(figure) && is_well_sampled(other);
    match ratio.max(1.0 / ratio) {
        ..LEAST_RATIO if has_enough => Ratio::Equal,
        _ if gap > BEYOND_ANY_SPELL || (has_enough && gap > 1.0) => Ratio::Times(ratio),
        _ => Ratio::Unknown,
    }
}

/// The last parameter before a rate falls for good below `kept` of its best.
pub(crate) fn knee(rates: &[(f64, f64)], kept: f64) -> Option<f64> {
    let (_, best) = extremes(rates);
    rates
        .iter()
        .rposition(|point| point.1 >= kept * best)
        .filter(|last| last + 1 < rates.len())
        .map(|last| rates[last].0)
}

/// The first parameter after the first step up of at least `least`, where every point lies nearer its own side.
pub(crate) fn step_up(points: &[(f64, f64)], least: f64) -> Option<f64> {
    let level = |side: &[(f64, f64)]| median(side.iter().map(|point| point.1));
    let is_step = |at: &usize| {
        let (before, after) = points.split_at(*at);
        let middle = (level(before) * level(after)).sqrt();
        level(after) >= least * level(before) && extremes(before).1 < middle && extremes(after).0 > middle
    };
    (1..points.len()).find(is_step).map(|at| points[at].0)
}

/// The distance at which the second load of a pair starts to miss, which adds half of `miss_penalty` to the mean.
pub(crate) fn sector(latencies: &[(f64, f64)], miss_penalty: f64) -> Option<f64> {
    step_up(latencies, 1.0 + 0.25 * miss_penalty / extremes(latencies).0)
}

/// The last parameter before latency falls from its peak, if it falls at once by much of `miss_penalty`.
pub(crate) fn last_slow(latencies: &[(f64, f64)], miss_penalty: f64) -> Option<f64> {
    let (least, most) = extremes(latencies);
    let peak = latencies.iter().position(|point| point.1 == most)?;
    let below_peak = most - FALL_OF_RANGE * (most - least);
    let fall = (peak..latencies.len()).find(|at| latencies[*at].1 < below_peak)?;
    let fell = most - latencies[fall].1 >= LEAST_FALL_OF_PENALTY * miss_penalty;
    fell.then_some(latencies[fall - 1].0)
}

/// The first parameter that reaches nine tenths of the best rate, if the rate has stopped rising by the end.
pub(crate) fn saturation(rates: &[(f64, f64)]) -> Option<f64> {
    let (_, best) = extremes(rates);
    rates
        .iter()
        .position(|point| point.1 >= 0.9 * best)
        .filter(|first| first + 1 < rates.len())
        .map(|first| rates[first].0)
}

/// The points on each side of where time first leaves that of one workgroup. It doubles at one more than fit at once.
pub(crate) fn first_stair(times: &[(f64, f64)]) -> Option<(u64, u64)> {
    let (least, _) = extremes(times);
    let last = times.iter().rposition(|point| point.1 < SECOND_WAVE_RATIO * least)?;
    Some((times[last].0 as u64, times.get(last + 1)?.0 as u64))
}

/// Points that divide the first stair, until it lies between neighbours.
pub(crate) fn within_first_stair(times: &[(f64, f64)]) -> Vec<u64> {
    const PARTS: u64 = 8;
    let Some((fits, queues)) = first_stair(times) else { return Vec::new() };
    (fits..queues).step_by((queues - fits).div_ceil(PARTS) as usize).collect()
}

/// Whether `tried` stayed a hit, as `control` is: within a quarter of `miss_penalty`. About all of it more is a miss,
/// unless the samples are too scattered to say so.
pub(crate) fn stayed_a_hit(tried: Estimate, control: Estimate, miss_penalty: f64) -> Option<bool> {
    let share = (tried.value - control.value) / miss_penalty;
    if share.abs() < MOST_HIT_SHARE {
        return Some(true);
    }
    let is_steady = tried.samples > 2 && tried.high - tried.low < MOST_HIT_SHARE * miss_penalty;
    (is_steady && MISS_SHARES.contains(&share)).then_some(false)
}

/// Enough strides to tell the bank models apart.
pub(crate) const FEW_STRIDES: [u32; 10] = [0, 1, 2, 3, 4, 8, 16, 32, 33, 64];

/// Whether strides that would crowd into few banks are slower than odd ones, whatever the banks are.
pub(crate) fn has_conflicts(rates: &[(f64, f64)]) -> bool {
    const LEAST_COST: f64 = 1.5;
    let typical =
        |is_wanted: fn(f64) -> bool| median(rates.iter().filter(|point| is_wanted(point.0)).map(|point| point.1));
    typical(|stride| stride % 2.0 == 1.0) >= LEAST_COST * typical(|stride| stride > 0.0 && stride % 32.0 == 0.0)
}

/// Banks of shared memory, as a curve shows them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BankModel {
    pub(crate) count: u32,
    pub(crate) words: u32,
}

impl BankModel {
    /// The most rows that one bank serves to as many lanes as there are banks.
    fn ways(self, stride: u32) -> f64 {
        let mut rows: Vec<(u32, u32)> =
            (0..self.count).map(|lane| lane * stride / self.words).map(|row| (row % self.count, row)).collect();
        rows.sort_unstable();
        rows.dedup();
        rows.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len).max().unwrap_or(1) as f64
    }

    /// The mean square of the log error in time, at the best cost a way. Other work may hide the first few ways.
    fn misfit(self, rates: &[(f64, f64)]) -> f64 {
        let ways: Vec<f64> = rates.iter().map(|point| self.ways(point.0 as u32)).collect();
        let misfit = |time: &dyn Fn(f64) -> f64| {
            variance(rates.iter().zip(&ways).map(|(point, ways)| (point.1 * time(*ways)).ln()))
        };
        let costs = (0..=32).map(|step| (-f64::from(step) / 8.0).exp2());
        let misfits =
            costs.flat_map(|cost| [misfit(&|ways| (cost * ways).max(1.0)), misfit(&|ways| 1.0 + cost * (ways - 1.0))]);
        misfits.fold(f64::INFINITY, f64::min)
    }
}

fn variance(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let count = values.clone().count() as f64;
    let mean = values.clone().sum::<f64>() / count;
    values.map(|value| (value - mean).powi(2)).sum::<f64>() / count
}

/// The banks that explain nine tenths of how a rate varies with the stride in words, if conflicts cost much.
pub(crate) fn banks(rates: &[(f64, f64)]) -> Option<BankModel> {
    const LEAST_WORST_CASE: f64 = 3.0;
    let models = [8, 16, 32, 64].into_iter().flat_map(|count| [1, 2].map(|words| BankModel { count, words }));
    let (model, misfit) = models.map(|model| (model, model.misfit(rates))).min_by(|a, b| a.1.total_cmp(&b.1))?;
    let (least, most) = extremes(rates);
    let explained = misfit < 0.1 * variance(rates.iter().map(|point| point.1.ln()));
    (rates.len() >= 8 && explained && most >= LEAST_WORST_CASE * least).then_some(model)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::Clock;

    /// Fifty noisy takes of a curve.
    fn takes(xs: &[u32], noise: f64, figure: impl Fn(f64) -> f64) -> Vec<Vec<(f64, f64)>> {
        let mut random = fastrand::Rng::with_seed(xs.len() as u64);
        let mut point = |x: &u32| (f64::from(*x), figure(f64::from(*x)) * (1.0 + noise * (2.0 * random.f64() - 1.0)));
        (0..50).map(|_| xs.iter().map(&mut point).collect()).collect()
    }

    #[track_caller]
    fn always<T: PartialEq + std::fmt::Debug>(
        takes: Vec<Vec<(f64, f64)>>,
        conclude: impl Fn(&[(f64, f64)]) -> T,
        expected: T,
    ) {
        takes.iter().for_each(|take| assert_eq!(conclude(take), expected, "{take:?}"));
    }

    #[test]
    fn banks_are_found_where_they_are_and_nowhere_else() {
        let gcd = |stride: f64, count: u32| {
            if stride == 0.0 { 1.0 } else { f64::from(count.min(1 << (stride as u32).trailing_zeros())) }
        };
        for strides in [(0..=64).collect(), FEW_STRIDES.to_vec()] {
            for count in [16, 32, 64] {
                let expected = Some(BankModel { count, words: 1 });
                always(takes(&strides, 0.1, |stride| 1.0 / gcd(stride, count)), banks, expected);
                // As where arithmetic hides a two-way conflict.
                always(takes(&strides, 0.1, |stride| 1.0 / gcd(stride, count).max(2.5)), banks, expected);
            }
            let kepler = BankModel { count: 32, words: 2 };
            always(takes(&strides, 0.05, |stride| 1.0 / kepler.ways(stride as u32)), banks, Some(kepler));
            always(takes(&strides, 0.7, |_| 1.0), banks, None);
            always(takes(&strides, 0.1, |stride| 1.0 / (1.0 + stride.min(16.0) / 4.0)), banks, None);
            // As where only a full conflict costs anything, and little.
            let mild = || takes(&strides, 0.05, |stride| if stride > 0.0 && stride % 32.0 == 0.0 { 0.5 } else { 1.0 });
            always(mild(), |rates| (banks(rates), has_conflicts(rates)), (None, true));
            always(takes(&strides, 0.15, |_| 1.0), has_conflicts, false);
        }
    }

    #[test]
    fn spilling_starts_at_the_lasting_fall() {
        let live = [16, 32, 64, 96, 128, 192, 256, 384, 512];
        let spilling = |live: f64| (live / (live + 4.0)) / (1.0 + (live - 240.0).max(0.0) / 8.0);
        always(takes(&live, 0.08, spilling), |rates| knee(rates, 0.6), Some(192.0));
        always(takes(&live, 0.08, |live| if live == 64.0 { 0.3 } else { 1.0 }), |rates| knee(rates, 0.6), None);
    }

    #[test]
    fn sectors_lines_and_warps_are_steps() {
        let bytes = [8, 16, 32, 64, 128, 256];
        always(
            takes(&bytes, 0.02, |apart| if apart < 32.0 { 80.0 } else { 142.0 }),
            |ns| sector(ns, 124.0),
            Some(32.0),
        );
        always(takes(&bytes, 0.02, |_| 80.0), |ns| sector(ns, 124.0), None);
        // A software driver's step is a small part of each load.
        let on_cpu = takes(&bytes, 0.01, |apart| if apart < 64.0 { 16.3 } else { 17.5 });
        always(on_cpu, |ns| sector(ns, 2.5), Some(64.0));
        always(
            takes(&bytes, 0.01, |stride| if stride == 64.0 { 20.0 } else { 17.6 }),
            |ns| last_slow(ns, 2.4),
            Some(64.0),
        );
        always(
            takes(&bytes, 0.03, |stride| if stride > 128.0 { 16.0 } else { 60.0 + stride / 2.0 }),
            |ns| last_slow(ns, 124.0),
            Some(128.0),
        );
        always(takes(&bytes, 0.03, |_| 16.0), |ns| last_slow(ns, 124.0), None);
        always(
            takes(&[1, 2, 4, 8, 16, 32, 64, 128], 0.1, |run| if run < 64.0 { 1.0 } else { 1.9 }),
            |rates| step_up(rates, 1.4),
            Some(64.0),
        );
    }

    #[test]
    fn workgroups_queue_once_every_sm_has_one() {
        let stairs = |groups: f64| (groups / 132.0).ceil();
        always(takes(&[1, 64, 128, 132, 133, 256, 512], 0.1, stairs), first_stair, Some((132, 133)));
        always(takes(&[1, 64, 128], 0.1, stairs), first_stair, None);
    }

    #[test]
    fn three_refinements_find_any_number_of_sms() {
        for sms in [1_u64, 7, 46, 132, 304, 1000] {
            let mut counts: std::collections::BTreeSet<u64> = (0..=10).map(|bits| 1 << bits).collect();
            let times = |counts: &std::collections::BTreeSet<u64>| {
                Vec::from_iter(counts.iter().map(|groups| (*groups as f64, groups.div_ceil(sms) as f64)))
            };
            for _ in 0..3 {
                counts.extend(within_first_stair(&times(&counts)));
            }
            assert_eq!(first_stair(&times(&counts)), Some((sms, sms + 1)));
        }
        let invocations = [1 << 10, 1 << 12, 1 << 14, 1 << 16, 1 << 18, 1 << 20];
        always(takes(&invocations, 0.04, |count| count.min(6e4)), saturation, Some(65536.0));
        always(takes(&invocations, 0.04, |count| count), saturation, None);
    }

    #[test]
    fn small_or_doubtful_differences_are_no_effect() {
        let figure = |value: f64, spread: f64| Estimate {
            value,
            low: value - spread,
            high: value + spread,
            samples: 9,
            clock: Clock::Gpu,
            yardstick_seconds: None,
            rounds: None,
            disturbed: false,
        };
        let ratios = [(8.0, 1.0), (8.0, 7.0), (2.2, 0.0), (1.0, 0.1)]
            .map(|(value, spread)| ratio(figure(value, spread), figure(2.0, 0.1)));
        assert_eq!(ratios, [Ratio::Times(4.0), Ratio::Unknown, Ratio::Equal, Ratio::Times(0.5)]);
        let few = |value| Estimate { samples: 2, ..figure(value, 0.1) };
        assert_eq!(
            [2.0, 4.0, 40.0].map(|value| ratio(few(value), few(2.0))),
            [Ratio::Unknown, Ratio::Unknown, Ratio::Times(20.0)]
        );
        let verdicts = [(17.0, 0.0), (60.0, 0.0), (140.0, 2.0), (140.0, 60.0), (900.0, 0.0)];
        let verdicts = verdicts.map(|(ns, spread)| stayed_a_hit(figure(ns, spread), figure(16.0, 0.0), 126.0));
        assert_eq!(verdicts, [Some(true), None, Some(false), None, None]);
    }
}
