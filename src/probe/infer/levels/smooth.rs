//! A latency curve made regular: sorted, thinned, rid of spikes, and never falling.

use crate::probe::median;

/// Denser points are merged, to this many an octave.
const POINTS_AN_OCTAVE: f64 = 16.0;

pub(super) struct Smooth {
    /// log₂ of bytes, ascending.
    octaves: Vec<f64>,
    /// ln of latency, never falling.
    logs: Vec<f64>,
    /// The factor by which a typical point is off.
    pub(super) noise: f64,
}

impl Smooth {
    pub(super) fn new(points: &[(f64, f64)]) -> Self {
        let usable = points.iter().map(|(bytes, latency)| (bytes.log2(), latency.ln()));
        let mut points: Vec<(f64, f64)> = usable.filter(|(x, y)| x.is_finite() && y.is_finite()).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let bins = points.chunk_by(|a, b| (a.0 * POINTS_AN_OCTAVE).round() == (b.0 * POINTS_AN_OCTAVE).round());
        let (octaves, raw): (Vec<f64>, Vec<f64>) =
            bins.map(|bin| (median(bin.iter().map(|p| p.0)), median(bin.iter().map(|p| p.1)))).unzip();

        // A running median leaves steps where they are. It is wider only where the points are dense.
        let filtered: Vec<f64> = (0..raw.len())
            .map(|at| {
                let room = at.min(raw.len() - 1 - at);
                let dense = room >= 2 && octaves[at + 2] - octaves[at - 2] <= 1.1;
                let reach = if dense { 2 } else { room.min(1) };
                median(raw[at - reach..=at + reach].iter().copied())
            })
            .collect();
        let logs = never_falling(&filtered);
        // True latency does not fall, so each fall is noise; steps and drift add none.
        let falls: Vec<f64> = raw.windows(2).map(|pair| pair[0] - pair[1]).filter(|fall| *fall > 0.0).collect();
        let noise = if falls.len() >= 3.max(raw.len() / 8) { median(falls).exp() } else { 1.0 };
        Self { octaves, logs, noise }
    }

    pub(super) fn len(&self) -> usize {
        self.logs.len()
    }

    pub(super) fn bytes(&self, at: usize) -> f64 {
        self.octaves[at].exp2()
    }

    pub(super) fn latency(&self, at: usize) -> f64 {
        self.logs[at].exp()
    }

    pub(super) fn octaves_between(&self, first: usize, last: usize) -> f64 {
        self.octaves[last] - self.octaves[first]
    }

    pub(super) fn slope(&self, first: usize, last: usize) -> f64 {
        (self.logs[last] - self.logs[first]) / self.octaves_between(first, last)
    }

    /// The largest factor by which latency rises within `octaves`, or from one point to the next.
    pub(super) fn steepest_rise(&self, first: usize, last: usize, octaves: f64) -> f64 {
        let end = |start: usize| {
            (start + 1..=last).rfind(|at| self.octaves_between(start, *at) <= octaves).unwrap_or(start + 1)
        };
        (first..last).map(|start| self.logs[end(start)] - self.logs[start]).fold(0.0, f64::max).exp()
    }

    /// Latency at the middle of a range of sizes, however its points are spread.
    pub(super) fn median_latency(&self, first: usize, last: usize) -> f64 {
        let middle = self.octaves[first].midpoint(self.octaves[last]);
        self.latency(self.octaves.partition_point(|octave| *octave < middle).min(last))
    }

    /// The first point from `start` on whose latency reaches `latency`, or the last point.
    pub(super) fn first_above(&self, start: usize, latency: f64) -> usize {
        (start..self.len()).find(|at| self.latency(*at) >= latency).unwrap_or(self.len() - 1)
    }

    /// The size at which latency has come `share` of the way from `from` to `to`.
    pub(super) fn crossing(&self, start: usize, from: f64, to: f64, share: f64) -> u64 {
        let after = self.first_above(start, from + share * (to - from)).max(1);
        let risen = |at| ((self.latency(at) - from) / (to - from)).clamp(0.0, 1.0);
        // A whole step between two points could lie anywhere, so it is put in the middle. A point that
        // has risen part of the way draws it nearer.
        let between = 0.5 + 0.5 * (1.0 - risen(after)) / (1.0 - share) - 0.5 * risen(after - 1) / share;
        (self.octaves[after - 1] + between.clamp(0.0, 1.0) * self.octaves_between(after - 1, after)).exp2().round()
            as u64
    }
}

/// The nearest sequence that never falls, by pooling neighbours that do.
fn never_falling(values: &[f64]) -> Vec<f64> {
    let mut pools: Vec<(f64, usize)> = Vec::new();
    for value in values {
        let mut pool = (*value, 1);
        while let Some((mean, count)) = pools.pop_if(|(mean, _)| *mean > pool.0) {
            pool = ((mean * count as f64 + pool.0 * pool.1 as f64) / (count + pool.1) as f64, count + pool.1);
        }
        pools.push(pool);
    }
    pools.into_iter().flat_map(|(mean, count)| std::iter::repeat_n(mean, count)).collect()
}
