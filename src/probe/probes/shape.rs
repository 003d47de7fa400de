//! The shapes that a streaming kernel can take, and the search for the fastest.

use std::fmt;

use crate::gpu::{Error, Result, Tuning};

/// A WGSL vector type that one access moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Vector {
    pub(crate) wgsl: &'static str,
    pub(crate) scalar: &'static str,
    pub(crate) bytes: u64,
    is_wide: bool,
}

impl Vector {
    /// One float: what a first kernel moves.
    pub(crate) const PLAIN: Self = Self { wgsl: "f32", scalar: "f32", bytes: 4, is_wide: false };
    /// Narrowest first.
    pub(crate) const ALL: [Self; 4] = [
        Self { wgsl: "vec2<u32>", scalar: "u32", bytes: 8, is_wide: false },
        Self { wgsl: "vec4<u32>", scalar: "u32", bytes: 16, is_wide: false },
        Self { wgsl: "vec2<u64>", scalar: "u64", bytes: 16, is_wide: true },
        Self { wgsl: "vec4<u64>", scalar: "u64", bytes: 32, is_wide: true },
    ];

    pub(crate) fn is_wide(self) -> bool {
        self.is_wide
    }

    pub(crate) fn words(self) -> u32 {
        self.bytes as u32 / 4
    }

    pub(crate) fn scalar_words(self) -> u32 {
        if self.is_wide() { 2 } else { 1 }
    }

    /// What `stream.wgsl` is compiled with.
    pub(crate) fn aliases(self) -> [(&'static str, &'static str); 2] {
        [("Vector", self.wgsl), ("Scalar", self.scalar)]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KernelShape {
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

impl KernelShape {
    /// That of `plain_copy.wgsl`.
    pub(crate) const PLAIN: Self = Self { vector: Vector::PLAIN, workgroup: 256, run: 1, coalesced: true };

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
    pub(crate) fn seeds(bounds: Bounds, tuning: Tuning) -> Vec<Self> {
        let vec4 = Vector::ALL[1];
        let widest = Vector::ALL[if bounds.wide { 3 } else { 1 }];
        let coalesced = |workgroup: u32, run: u32| Self {
            vector: vec4,
            workgroup: workgroup.min(bounds.max_workgroup),
            run: run.max(bounds.min_run),
            coalesced: true,
        };
        let contiguous = |workgroup, run| Self { vector: widest, workgroup, run, coalesced: false };
        let mut seeds = match tuning.runs_on_cpu() {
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
        seeds.dedup();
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

impl fmt::Display for KernelShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = if self.coalesced { "coalesced" } else { "a contiguous run each" };
        write!(f, "{} × {} an invocation, {layout}, workgroups of {}", self.run, self.vector.wgsl, self.workgroup)
    }
}

/// Whether `error` is a compiler's or a limit's refusal of one kernel, which leaves the others to try.
fn refuses_the_kernel(error: &Error) -> bool {
    matches!(
        error,
        Error::Shader(_) | Error::Compile { .. } | Error::Wgpu(_) | Error::Launch(_) | Error::TooLarge { .. }
    )
}

/// Tries `seeds`, then the neighbours of the best so far, and returns the shapes that ran, the fastest first.
/// `rate` gives `None` once time is up. A shape that is refused is passed over, unless all are.
pub(crate) fn search(
    seeds: &[KernelShape],
    bounds: Bounds,
    mut rate: impl FnMut(KernelShape) -> Result<Option<f64>>,
) -> Result<Vec<KernelShape>> {
    let mut ranked: Vec<(KernelShape, f64)> = Vec::new();
    let mut refused: Vec<(KernelShape, Error)> = Vec::new();
    loop {
        let is_new = |shape: &KernelShape| {
            let tried = ranked.iter().map(|(tried, _)| tried).chain(refused.iter().map(|(tried, _)| tried));
            shape.fits(bounds) && !tried.into_iter().any(|tried| tried == shape)
        };
        let neighbours = ranked.first().into_iter().flat_map(|(best, _)| best.neighbours());
        let Some(shape) = seeds.iter().copied().chain(neighbours).find(is_new) else { break };
        match rate(shape) {
            Ok(Some(found)) => ranked.insert(ranked.partition_point(|(_, other)| *other >= found), (shape, found)),
            Ok(None) => break,
            Err(error) if refuses_the_kernel(&error) => refused.push((shape, error)),
            Err(error) => return Err(error),
        }
    }
    if ranked.is_empty() {
        let no_shape = || Error::Unsupported("no streaming kernel fits this adapter's limits".into());
        return Err(refused.into_iter().next().map_or_else(no_shape, |(_, error)| error));
    }
    Ok(ranked.into_iter().map(|(shape, _)| shape).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOUNDS: Bounds = Bounds { wide: true, max_workgroup: 1024, min_run: 1, max_tile_bytes: 1 << 22 };

    #[test]
    fn climbs_to_the_peak_from_either_side() {
        let gpu = KernelShape { vector: Vector::ALL[1], workgroup: 128, run: 16, coalesced: true };
        let cpu = KernelShape { vector: Vector::ALL[2], workgroup: 8, run: 1024, coalesced: false };
        for (peak, tuning) in [gpu, cpu].into_iter().flat_map(|peak| Tuning::ALL.map(|tuning| (peak, tuning))) {
            let rate = |shape: KernelShape| {
                let steps = |a: u32, b: u32| f64::from(a.ilog2().abs_diff(b.ilog2()));
                let misses = u32::from(shape.vector != peak.vector) + 9 * u32::from(shape.coalesced != peak.coalesced);
                Ok(Some(
                    0.9_f64
                        .powf(steps(shape.run, peak.run) + steps(shape.workgroup, peak.workgroup) + f64::from(misses)),
                ))
            };
            assert_eq!(search(&KernelShape::seeds(BOUNDS, tuning), BOUNDS, rate).unwrap()[0], peak);
        }
    }

    #[test]
    fn a_shape_that_does_not_compile_is_passed_over() {
        let seeds = KernelShape::seeds(BOUNDS, Tuning::Discrete);
        let refusal = || Error::Wgpu("it does not compile".into());
        let rate = |shape: KernelShape| {
            if shape == seeds[0] || shape.workgroup == 1024 { Err(refusal()) } else { Ok(Some(1.0)) }
        };
        let ranked = search(&seeds, BOUNDS, rate).unwrap();
        assert!(ranked[0] == seeds[1] && !ranked.contains(&seeds[0]));
        assert!(matches!(search(&seeds, BOUNDS, |_| Err(refusal())), Err(Error::Wgpu(_))));
        let lost = |shape: KernelShape| if shape == seeds[0] { Ok(Some(1.0)) } else { Err(Error::DeviceLost) };
        assert!(matches!(search(&seeds, BOUNDS, lost), Err(Error::DeviceLost)));
    }

    #[test]
    fn never_tries_what_the_adapter_lacks() {
        let bounds = Bounds { wide: false, max_workgroup: 128, min_run: 16, ..BOUNDS };
        let mut tried = Vec::new();
        let rate = |shape: KernelShape| {
            tried.push(shape);
            Ok(Some(shape.tile_bytes() as f64))
        };
        search(&KernelShape::seeds(bounds, Tuning::Discrete), bounds, rate).unwrap();
        assert!(tried.len() > 6 && tried.iter().all(|s| !s.vector.is_wide() && s.workgroup <= 128 && s.run >= 16));
    }
}
