//! The shapes that a streaming kernel can take, and the search for the fastest.

use std::fmt;

use crate::gpu::Result;

/// A WGSL vector type that one access moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Vector {
    pub(crate) wgsl: &'static str,
    pub(crate) scalar: &'static str,
    pub(crate) bytes: u64,
}

impl Vector {
    /// One float: what a first kernel moves.
    pub(crate) const PLAIN: Self = Self { wgsl: "f32", scalar: "f32", bytes: 4 };
    /// Narrowest first.
    const ALL: [Self; 4] = [
        Self { wgsl: "vec2<u32>", scalar: "u32", bytes: 8 },
        Self { wgsl: "vec4<u32>", scalar: "u32", bytes: 16 },
        Self { wgsl: "vec2<u64>", scalar: "u64", bytes: 16 },
        Self { wgsl: "vec4<u64>", scalar: "u64", bytes: 32 },
    ];

    pub(crate) fn is_wide(self) -> bool {
        self.scalar == "u64"
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub(crate) vector: Vector,
    pub(crate) workgroup: u32,
    /// Vectors an invocation.
    pub(crate) run: u32,
    pub(crate) coalesced: bool,
}

/// What an adapter and an operation allow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub(crate) wide: bool,
    pub(crate) max_workgroup: u32,
    pub(crate) min_run: u32,
    pub(crate) max_tile_bytes: u64,
}

impl Shape {
    /// What one workgroup moves.
    pub(crate) fn tile_bytes(self) -> u64 {
        self.vector.bytes * u64::from(self.workgroup * self.run)
    }

    pub(crate) fn fits(self, bounds: Bounds) -> bool {
        (bounds.wide || !self.vector.is_wide())
            && (4..=bounds.max_workgroup).contains(&self.workgroup)
            && (bounds.min_run..=4096).contains(&self.run)
            && self.tile_bytes() <= bounds.max_tile_bytes
    }

    /// Where to start: what GPUs want and what CPUs want, the likelier first.
    pub(crate) fn seeds(bounds: Bounds, software: bool) -> Vec<Self> {
        let (vec4, widest) = (Vector::ALL[1], Vector::ALL[if bounds.wide { 3 } else { 1 }]);
        let coalesced = |workgroup: u32, run: u32| Self {
            vector: vec4,
            workgroup: workgroup.min(bounds.max_workgroup),
            run: run.max(bounds.min_run),
            coalesced: true,
        };
        let contiguous = |workgroup, run| Self { vector: widest, workgroup, run, coalesced: false };
        let mut seeds = match software {
            // Workgroups of 4 keep Mesa 22 out of the upper half of AVX-512 registers, whose reloads stall on Intel.
            true => vec![
                contiguous(4, 1024),
                contiguous(32, 256),
                Self { vector: widest, ..coalesced(1024, 16) },
                coalesced(256, 4),
            ],
            false => vec![
                coalesced(256, 4),
                coalesced(256, 1),
                coalesced(1024, 1),
                coalesced(64, 4),
                coalesced(256, 64),
                contiguous(64, 16),
            ],
        };
        seeds.retain(|shape| shape.fits(bounds));
        seeds
    }

    /// One step along each axis.
    fn neighbours(self) -> impl Iterator<Item = Self> {
        let others = Vector::ALL.into_iter().rev().filter(move |vector| *vector != self.vector);
        [
            Self { coalesced: !self.coalesced, ..self },
            Self { run: self.run * 4, ..self },
            Self { workgroup: self.workgroup / 2, ..self },
            Self { run: self.run / 4, ..self },
            Self { workgroup: self.workgroup * 2, ..self },
        ]
        .into_iter()
        .chain(others.map(move |vector| Self { vector, ..self }))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = if self.coalesced { "coalesced" } else { "a contiguous run each" };
        write!(f, "{} × {} an invocation, {layout}, workgroups of {}", self.run, self.vector.wgsl, self.workgroup)
    }
}

/// Tries `seeds`, then the neighbours of the best so far, and returns the fastest shape.
/// `rate` gives `None` once time is up, and the first seed is the answer if it gives nothing else.
pub(crate) fn search(
    seeds: &[Shape],
    bounds: Bounds,
    mut rate: impl FnMut(Shape) -> Result<Option<f64>>,
) -> Result<Shape> {
    /// A smaller gain is likely to be noise.
    const GAIN: f64 = 1.01;
    let (mut best, mut best_rate, mut tried) = (seeds[0], 0.0, Vec::new());
    loop {
        let mut candidates = seeds.iter().copied().chain(best.neighbours());
        let Some(shape) = candidates.find(|shape| shape.fits(bounds) && !tried.contains(shape)) else {
            return Ok(best);
        };
        tried.push(shape);
        match rate(shape)? {
            Some(found) if found > best_rate * GAIN => {
                // The machine may merely have grown quieter, so the holder gets another try.
                let again = if shape == best { None } else { rate(best)? };
                best_rate = best_rate.max(again.unwrap_or(0.0));
                if found > best_rate * GAIN {
                    (best, best_rate) = (shape, found);
                }
            }
            Some(_) => {}
            None => return Ok(best),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOUNDS: Bounds = Bounds { wide: true, max_workgroup: 1024, min_run: 1, max_tile_bytes: 1 << 22 };

    #[test]
    fn climbs_to_the_peak_from_either_side() {
        let gpu = Shape { vector: Vector::ALL[1], workgroup: 128, run: 16, coalesced: true };
        let cpu = Shape { vector: Vector::ALL[2], workgroup: 8, run: 1024, coalesced: false };
        for (peak, software) in [(gpu, false), (gpu, true), (cpu, false), (cpu, true)] {
            let rate = |shape: Shape| {
                let steps = |a: u32, b: u32| f64::from(a.ilog2().abs_diff(b.ilog2()));
                let misses = u32::from(shape.vector != peak.vector) + 9 * u32::from(shape.coalesced != peak.coalesced);
                Ok(Some(
                    0.9_f64
                        .powf(steps(shape.run, peak.run) + steps(shape.workgroup, peak.workgroup) + f64::from(misses)),
                ))
            };
            assert_eq!(search(&Shape::seeds(BOUNDS, software), BOUNDS, rate).unwrap(), peak);
        }
    }

    #[test]
    fn never_tries_what_the_adapter_lacks() {
        let bounds = Bounds { wide: false, max_workgroup: 128, min_run: 16, ..BOUNDS };
        let mut tried = Vec::new();
        let rate = |shape: Shape| {
            tried.push(shape);
            Ok(Some(shape.tile_bytes() as f64))
        };
        search(&Shape::seeds(bounds, false), bounds, rate).unwrap();
        assert!(tried.len() > 6 && tried.iter().all(|s| !s.vector.is_wide() && s.workgroup <= 128 && s.run >= 16));
    }
}
