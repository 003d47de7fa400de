//! The streaming kernels as a workload, with their twins on the CPU.

use std::collections::HashMap;
use std::ops::Range;

use rayon::prelude::*;

use super::shape::{Shape, Vector};
use crate::gpu::{Gpu, Result, Timing};
use crate::hardware::KIB;
use crate::launch::{Argument, Kernel};
use crate::memory::{Buffer, DeviceBuffer};
use crate::probe::harness::context::wgsl;
use crate::probe::harness::data::{self, noise};
use crate::probe::{Quantity, Workload};

/// Grids are folded into rows of this many workgroups, which every adapter allows.
const GRID_WIDTH: u64 = 1 << 15;
/// A spot check reads this much at the start, middle and end.
const SPOT_BYTES: u64 = 256 * KIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Read,
    Write,
    Copy,
    Triad,
}

impl Operation {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Copy => "copy",
            Self::Triad => "triad",
        }
    }

    /// `read` and `write` are WGSL's own words.
    fn entry(self) -> &'static str {
        match self {
            Self::Read => "sum",
            Self::Write => "fill",
            other => other.name(),
        }
    }

    fn arrays_touched(self) -> u64 {
        match self {
            Self::Read | Self::Write => 1,
            Self::Copy => 2,
            Self::Triad => 3,
        }
    }
}

/// One run's worth of streaming. All sizes are powers of two.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub(crate) operation: Operation,
    pub(crate) shape: Shape,
    /// How much of each array is touched.
    pub(crate) set_bytes: u64,
    /// A read goes round a smaller set until it has moved this much.
    pub(crate) least_bytes: u64,
    /// Check all of the output, and not only three spots.
    pub(crate) check_all: bool,
}

impl Job {
    pub(crate) fn quantity(self) -> Quantity {
        Quantity::Bytes(self.set_bytes.max(self.least_bytes) * self.operation.arrays_touched())
    }
}

/// Arrays `a` (the output), `b` and `c`, each in as many segments as the binding limit demands.
pub(crate) struct Streamer<K> {
    gpu: Gpu,
    a: Vec<Buffer<u64, K>>,
    b: Vec<Buffer<u64, K>>,
    c: Vec<Buffer<u64, K>>,
    /// For each segment, one sum an invocation.
    sums: Vec<DeviceBuffer<u64>>,
    kernels: HashMap<Vector, Kernel>,
    /// The CPU's sum over the start of a segment of `b`, by segment, length and whether it is of `u64`s.
    totals: HashMap<(usize, u64, bool), u64>,
    job: Option<Job>,
}

/// The largest power of two that one binding can hold.
pub(crate) fn segment_limit_bytes(gpu: &Gpu) -> u64 {
    1 << gpu.limits().max_storage_buffer_binding_size.min(gpu.limits().max_buffer_size).ilog2()
}

/// Random, but with the top exponent bits of each word unequal. As floats they are then normal numbers,
/// which no driver may flush or canonicalise.
fn input(array: u64, segment: usize, index: usize) -> u64 {
    const TOP: u64 = 0x4000_0000_4000_0000;
    let bits = noise(array * 64 + segment as u64, index);
    (bits & !TOP) | (!(bits << 1) & TOP)
}

const B: u64 = 1;
const C: u64 = 2;

impl<K> Streamer<K> {
    /// Arrays of `bytes` from `allocate`: `b` alone, or with `a`, or all three.
    pub(crate) fn new(
        gpu: &Gpu,
        bytes: u64,
        arrays: usize,
        allocate: fn(&Gpu, usize) -> Result<Buffer<u64, K>>,
    ) -> Result<Self> {
        let segment_bytes = bytes.min(segment_limit_bytes(gpu));
        let array = |wanted: bool, contents: Option<u64>| {
            let segment = |segment| {
                let mut buffer = allocate(gpu, (segment_bytes / 8) as usize)?;
                contents.map_or(Ok(()), |array| data::write(&mut buffer, |index| input(array, segment, index)))?;
                Ok(buffer)
            };
            (0..if wanted { (bytes / segment_bytes) as usize } else { 0 }).map(segment).collect::<Result<Vec<_>>>()
        };
        let (b, a, c) = (array(true, Some(B))?, array(arrays > 1, None)?, array(arrays > 2, Some(C))?);
        Ok(Self {
            gpu: gpu.clone(),
            a,
            b,
            c,
            sums: Vec::new(),
            kernels: HashMap::new(),
            totals: HashMap::new(),
            job: None,
        })
    }

    pub(crate) fn array_bytes(&self) -> u64 {
        (self.b.len() * self.b[0].len() * 8) as u64
    }

    /// Makes `job` the one that runs, and wipes the output that it will be judged by.
    pub(crate) fn select(&mut self, job: Job) -> Result<()> {
        self.job = Some(job);
        let vector = job.shape.vector;
        if !self.kernels.contains_key(&vector) {
            let source = if vector == Vector::PLAIN { wgsl!("plain_copy.wgsl") } else { wgsl!("stream.wgsl") };
            self.kernels
                .insert(vector, source.compile(&self.gpu, &[("Vector", vector.wgsl), ("Scalar", vector.scalar)])?);
        }
        let (segments, _, moved_bytes) = self.extent();
        if job.operation == Operation::Read {
            let sums = moved_bytes / vector.bytes / u64::from(job.shape.run);
            let len = if vector.is_wide() { sums } else { sums / 2 } as usize;
            self.sums = (0..segments).map(|_| self.gpu.alloc(len)).collect::<Result<_>>()?;
            return Ok(());
        }
        let checked = self.checked_ranges();
        self.a[..segments]
            .iter_mut()
            .try_for_each(|a| checked.iter().try_for_each(|range| a.slice_mut(range.clone())?.fill(0)))
    }

    fn job(&self) -> Job {
        self.job.expect("a job is selected before it runs")
    }

    /// The number of segments in use, and for each the bytes touched and the bytes moved.
    fn extent(&self) -> (usize, u64, u64) {
        let Job { set_bytes, least_bytes, .. } = self.job();
        let touched_bytes = set_bytes.min(self.b[0].len() as u64 * 8);
        let segments = set_bytes / touched_bytes;
        (segments as usize, touched_bytes, set_bytes.max(least_bytes) / segments)
    }

    fn checked_ranges(&self) -> Vec<Range<usize>> {
        let (len, spot) = (self.extent().1 as usize / 8, SPOT_BYTES as usize / 8);
        match self.job().check_all || len < 4 * spot {
            true => std::iter::once(0..len).collect(),
            false => vec![0..spot, len / 2..len / 2 + spot, len - spot..len],
        }
    }

    fn time_segment(&mut self, segment: usize, launches: u32) -> Result<Timing> {
        let (Job { operation, shape, .. }, (_, touched_bytes, moved_bytes)) = (self.job(), self.extent());
        let mut launch = self.kernels[&shape.vector].launch().entry(operation.entry());
        if shape.vector != Vector::PLAIN {
            launch = launch
                .set("WORKGROUP", shape.workgroup)
                .set("RUN", shape.run)
                .set("COALESCED", u8::from(shape.coalesced));
        }
        launch = launch.bind("b", Argument::from(&self.b[segment]).untyped());
        launch = match operation {
            Operation::Read => {
                let mask = (touched_bytes / shape.vector.bytes - 1) as u32;
                launch.value("mask", mask).bind("sums", Argument::from(&mut self.sums[segment]).untyped())
            }
            _ => launch.bind("a", Argument::from(&mut self.a[segment]).untyped()),
        };
        if operation == Operation::Triad {
            launch = launch.bind("c", Argument::from(&self.c[segment]).untyped());
        }
        let groups = moved_bytes / shape.tile_bytes();
        launch.groups([groups.min(GRID_WIDTH), groups.div_ceil(GRID_WIDTH)]).time_batch(launches)
    }

    fn sums_match(&mut self, segment: usize) -> Result<bool> {
        let (wide, (_, touched_bytes, moved_bytes)) = (self.job().shape.vector.is_wide(), self.extent());
        let fold = move |element: u64| if wide { element } else { element.wrapping_add(element >> 32) };
        let once = *self.totals.entry((segment, touched_bytes, wide)).or_insert_with(|| {
            let parts = (0..touched_bytes as usize / 8).into_par_iter().with_min_len(1 << 15);
            parts.map(|index| fold(input(B, segment, index))).reduce(|| 0, u64::wrapping_add)
        });
        let found = self.sums[segment].to_vec()?.into_iter().map(fold).fold(0, u64::wrapping_add);
        let difference = found ^ once.wrapping_mul(moved_bytes / touched_bytes);
        Ok(if wide { difference == 0 } else { difference as u32 == 0 })
    }

    fn output_matches(&self, segment: usize, range: Range<usize>) -> Result<bool> {
        let (Job { operation, shape, .. }, a) = (self.job(), &self.a[segment]);
        let (wide, elements) = (shape.vector.is_wide(), (shape.vector.bytes as usize / 8).max(1));
        // Applies `f` to each scalar of two 8-byte elements.
        let lanes = move |x: u64, y: u64, f: fn(u64, u64) -> u64| match wide {
            true => f(x, y),
            false => (f(x, y) & 0xffff_ffff) | (f(x >> 32, y >> 32) << 32),
        };
        let b = |index| input(B, segment, index);
        match operation {
            Operation::Write => data::holds(a, range, |index| {
                let x = ((index >> elements.ilog2()) as u32 + 1).wrapping_mul(0x9e37_79b1);
                let x = u64::from(x ^ (x >> 15));
                lanes(b(index & (elements - 1)), if wide { x } else { x | x << 32 }, |key, x| (key | 1).wrapping_mul(x))
            }),
            Operation::Triad => data::holds(a, range, |index| {
                lanes(b(index), input(C, segment, index), |b, c| b.wrapping_add(c.wrapping_mul(3)))
            }),
            _ => data::holds(a, range, b),
        }
    }
}

impl<K> Workload for Streamer<K> {
    fn run(&mut self, units: u32) -> Result<Timing> {
        match self.extent().0 {
            1 => self.time_segment(0, units),
            // In turn, as repeating one segment would shrink the working set.
            segments => {
                (0..units.max(1) as usize * segments).map(|turn| self.time_segment(turn % segments, units.min(1))).sum()
            }
        }
    }

    fn is_correct(&mut self) -> Result<bool> {
        let mut correct = true;
        for segment in 0..self.extent().0 {
            if self.job().operation == Operation::Read {
                correct &= self.sums_match(segment)?;
            } else {
                for range in self.checked_ranges() {
                    correct &= self.output_matches(segment, range)?;
                }
            }
        }
        Ok(correct)
    }

    fn max_units(&self) -> u32 {
        if self.extent().0 == 1 { 256 } else { 1 }
    }
}
