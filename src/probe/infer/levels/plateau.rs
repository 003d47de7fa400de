//! The flat stretches of a curve.

use super::smooth::Smooth;

/// The far half of an L2, the narrowest real plateau, is flat for about half an octave.
const LEAST_OCTAVES: f64 = 0.45;
const TAIL_RISE_AN_OCTAVE: f64 = 1.3;

#[derive(Clone, Copy, Debug)]
pub(super) struct Plateau {
    pub(super) first: usize,
    pub(super) last: usize,
    pub(super) latency: f64,
}

/// Takes the widest flat stretch, then does the same on each side of it. Returns them in order.
/// Latency within one varies by no more than the factor `flat`, noise aside.
pub(super) fn find(curve: &Smooth, flat: f64) -> Vec<Plateau> {
    let flat = flat * curve.noise.sqrt();
    let mut plateaus = Vec::new();
    let mut unsearched = vec![(0, curve.len())];
    while let Some((start, end)) = unsearched.pop() {
        let stretches = (start..end).map(|first| {
            (
                first,
                (first..end).take_while(|at| curve.latency(*at) <= flat * curve.latency(first)).last().unwrap_or(first),
            )
        });
        let width = |&(first, last): &(usize, usize)| curve.octaves_between(first, last);
        if let Some((first, last)) =
            stretches.max_by(|a, b| width(a).total_cmp(&width(b))).filter(|best| width(best) >= LEAST_OCTAVES)
        {
            plateaus.push(Plateau { first, last, latency: curve.median_latency(first, last) });
            unsearched.extend([(start, first), (last + 1, end)]);
        }
    }
    plateaus.sort_by_key(|plateau| plateau.first);

    // Past the last cache, TLB misses can keep latency climbing gently to the end.
    let after = plateaus.last().map_or(0, |plateau| plateau.last + 1);
    let last = curve.len().saturating_sub(1);
    let gentle = |first: &usize| {
        curve.octaves_between(*first, last) >= 2.0 && curve.slope(*first, last) <= TAIL_RISE_AN_OCTAVE.ln()
    };
    plateaus.extend((after..last).find(gentle).map(|first| Plateau {
        first,
        last,
        latency: curve.median_latency(first, last),
    }));
    plateaus
}
