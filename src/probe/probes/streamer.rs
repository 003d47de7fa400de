//! The streaming kernels as a benchmark, with their twins on the CPU. `x` is a position in a list of jobs.

use super::shape::{KernelShape, Vector};
use crate::gpu::Result;
use crate::launch::Argument;
use crate::memory::{Device, DeviceBuffer};
use crate::probe::Quantity;
use crate::probe::harness::benchmark::Benchmark;
use crate::probe::harness::check::{Expected, checksum, sample_places, sum};
use crate::probe::harness::data::{TestArray, noise};
use crate::probe::harness::kernels::wgsl;
use crate::probe::harness::queue::Queue;

pub(crate) const INPUT_SEED: u32 = 1;
pub(crate) const ADDEND_SEED: u32 = 2;

/// Grids are folded into rows of this many workgroups, which every adapter allows.
const GRID_WIDTH: u64 = 1 << 15;
const KEY_SEED: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    pub(crate) fn entry(self) -> &'static str {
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

/// One unit of streaming. All sizes are powers of two.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StreamTask {
    pub(crate) operation: Operation,
    pub(crate) shape: KernelShape,
    /// How much of each array is touched.
    pub(crate) set_bytes: u64,
    /// How much of each is moved: a read may go round its set many times.
    pub(crate) moved_bytes: u64,
}

impl StreamTask {
    /// Once through `set_bytes`.
    pub(crate) fn once(operation: Operation, shape: KernelShape, set_bytes: u64) -> Self {
        Self { operation, shape, set_bytes, moved_bytes: set_bytes }
    }

    /// The number of segments that it spans, and its part in each.
    fn split(self, segment_bytes: u64) -> (usize, Self) {
        let segments = self.set_bytes.div_ceil(segment_bytes);
        (
            segments as usize,
            Self { set_bytes: self.set_bytes / segments, moved_bytes: self.moved_bytes / segments, ..self },
        )
    }

    fn invocations(self) -> u64 {
        self.moved_bytes / self.shape.vector.bytes / u64::from(self.shape.run)
    }

    /// The words of `sums` that a read writes.
    fn sum_words(self) -> usize {
        (self.invocations() * u64::from(self.shape.vector.scalar_words())) as usize
    }

    /// The twin of the index of a read's `step`th vector.
    pub(crate) fn read_index(self, group: u32, lane: u32, step: u32) -> u32 {
        let KernelShape { workgroup, run, coalesced, vector } = self.shape;
        let set_vectors = (self.set_bytes / vector.bytes) as u32;
        let tile = group * workgroup * run;
        let within = if coalesced { lane + step * workgroup } else { lane * run + step };
        let shift = (tile / set_vectors).wrapping_mul((run + 1) * workgroup);
        (tile + within).wrapping_add(shift) % set_vectors
    }
}

/// Reads `b`, and for a triad `c`, into `a`.
pub(crate) struct Streamer<'a, K = Device> {
    a: Option<&'a mut TestArray<K>>,
    b: Option<&'a TestArray<K>>,
    c: Option<&'a TestArray<K>>,
    /// For each segment, one sum an invocation.
    sums: Vec<DeviceBuffer<u32>>,
    pub(crate) jobs: Vec<StreamTask>,
    selected: usize,
}

impl<'a, K> Streamer<'a, K> {
    /// `b` holds the words of [`INPUT_SEED`], and `c` those of [`ADDEND_SEED`].
    pub(crate) fn new(a: &'a mut TestArray<K>, b: &'a TestArray<K>, c: &'a TestArray<K>) -> Self {
        Self { a: Some(a), c: Some(c), ..Self::reading(b, Vec::new()) }
    }

    pub(crate) fn reading(b: &'a TestArray<K>, jobs: Vec<StreamTask>) -> Self {
        Self { a: None, b: Some(b), c: None, sums: Vec::new(), jobs, selected: 0 }
    }

    pub(crate) fn writing(a: &'a mut TestArray<K>, jobs: Vec<StreamTask>) -> Self {
        Self { a: Some(a), b: None, c: None, sums: Vec::new(), jobs, selected: 0 }
    }

    fn split(&self, x: usize) -> (usize, StreamTask) {
        let array = self.b.or(self.a.as_deref()).expect("a streamer has an array");
        self.jobs[x].split(4 * u64::from(array.segment_words()))
    }

    fn time_segment(&mut self, queue: &mut Queue, segment: usize, launches: u32) -> Result<()> {
        let (_, job) = self.split(self.selected);
        let StreamTask { operation, shape, .. } = job;
        let mut launch = match shape.vector {
            Vector::PLAIN => queue.kernels().get(wgsl!("plain_copy.wgsl"), &[])?.launch(),
            vector => {
                let kernel = queue.kernels().get(wgsl!("stream.wgsl"), &vector.aliases())?;
                let launch = kernel.launch().entry(operation.entry()).set("WORKGROUP", shape.workgroup);
                let key = key(vector);
                let launch = launch.set("RUN", shape.run).set("COALESCED", u8::from(shape.coalesced));
                let launch = launch.bind("key", Argument::bytes(bytemuck::cast_slice(&key)));
                launch.value("set_bits", (job.set_bytes / vector.bytes).ilog2())
            }
        };
        if let Some(a) = &mut self.a {
            launch = launch.bind("a", Argument::from(&mut a.segments[segment]).untyped());
        }
        if let Some(b) = self.b {
            launch = launch.bind("b", Argument::from(&b.segments[segment]).untyped());
        }
        if let Some(c) = self.c.filter(|_| operation == Operation::Triad) {
            launch = launch.bind("c", Argument::from(&c.segments[segment]).untyped());
        }
        if operation == Operation::Read {
            launch = launch.bind("sums", Argument::from(&mut self.sums[segment]).untyped());
        }
        let groups = job.moved_bytes / shape.tile_bytes();
        queue.count_array_bytes(job.set_bytes * operation.arrays_touched() * u64::from(launches));
        queue.time(&launch.groups([groups.min(GRID_WIDTH), groups.div_ceil(GRID_WIDTH)]), launches)
    }

    /// All sums add up to the set's, once a lap; and some invocations have loaded just what the twin says.
    fn check_read(&self, queue: &mut Queue, segment: usize, job: StreamTask) -> Result<()> {
        let KernelShape { vector, workgroup, run, .. } = job.shape;
        let set_words = (job.set_bytes / 4) as u32;
        let first_word = segment as u32 * set_words;
        // Of 64-bit sums only the low halves are checked, which take no carries.
        let scalar_words = vector.scalar_words();
        let low_half = |scalar: u32| noise(INPUT_SEED, first_word + scalar * scalar_words);
        let key = format!("the sum of one word in {scalar_words}, of {set_words} from {first_word}");
        let lap = queue.remembered(key, set_words / scalar_words, || sum(set_words / scalar_words, low_half));
        let total = lap.wrapping_mul((job.moved_bytes / job.set_bytes) as u32);
        let sums = self.sums[segment].slice(..job.sum_words())?;
        queue
            .expect(sums.clone(), &if vector.is_wide() { Expected::SumOfEven(total) } else { Expected::Sum(total) })?;

        let scalars = vector.words() / scalar_words;
        let sum_of = |invocation: u32| {
            let vectors = (0..run).map(|step| job.read_index(invocation / workgroup, invocation % workgroup, step));
            vectors.flat_map(|index| index * scalars..(index + 1) * scalars).map(low_half).fold(0, u32::wrapping_add)
        };
        let samples =
            sample_places(job.invocations()).map(|invocation| [invocation * scalar_words, sum_of(invocation)]);
        queue.expect(sums, &Expected::Samples(samples.collect()))
    }
}

/// The words of `key` in `stream.wgsl`.
fn key(vector: Vector) -> Vec<u32> {
    (0..vector.words()).map(|index| noise(KEY_SEED, index) | 1).collect()
}

/// The word at `index` of an array of `u32`s or `u64`s, given `scalar` of the word at which each starts.
fn word_of_scalars(vector: Vector, index: u32, scalar: impl Fn(u32) -> u64) -> u32 {
    let half = index & (vector.scalar_words() - 1);
    (scalar(index - half) >> (32 * half)) as u32
}

/// The scalar that starts at word `start`.
fn scalar_at(vector: Vector, start: u32, word: impl Fn(u32) -> u32) -> u64 {
    let high = if vector.is_wide() { u64::from(word(start + 1)) << 32 } else { 0 };
    high | u64::from(word(start))
}

/// The checksum of the segment of `a` that starts at `first_word`.
fn output_checksum(queue: &mut Queue, job: StreamTask, first_word: u32) -> Expected {
    let vector = job.shape.vector;
    let words = (job.set_bytes / 4) as u32;
    let name = format!("{} of {words} words from {first_word}", job.operation.name());
    match job.operation {
        Operation::Write => {
            let key = key(vector);
            let vector_bits = vector.words().ilog2();
            let within = vector.words() - 1;
            let written = |start: u32| {
                let x = ((start >> vector_bits) + 1).wrapping_mul(0x9e37_79b1);
                scalar_at(vector, start & within, |word| key[word as usize]).wrapping_mul((x ^ (x >> 15)).into())
            };
            let find = || checksum(words, |index| word_of_scalars(vector, index, written));
            Expected::Checksum(queue.remembered(format!("{name} in {}", vector.wgsl), words, find))
        }
        Operation::Triad => {
            let input = |seed: u32, start: u32| scalar_at(vector, start, |word| noise(seed, first_word + word));
            let triad = |start: u32| input(INPUT_SEED, start).wrapping_add(input(ADDEND_SEED, start).wrapping_mul(3));
            let find = || checksum(words, |index| word_of_scalars(vector, index, triad));
            Expected::Checksum(queue.remembered(format!("{name} in {}", vector.scalar), words, find))
        }
        Operation::Copy | Operation::Read => queue.checksum_of_noise(INPUT_SEED, first_word, words),
    }
}

impl<K> Benchmark for Streamer<'_, K> {
    fn quantity(&self, x: u64) -> Quantity {
        let job = self.jobs[x as usize];
        Quantity::Bytes(job.moved_bytes * job.operation.arrays_touched())
    }

    fn select(&mut self, queue: &mut Queue, x: u64) -> Result<()> {
        self.selected = x as usize;
        let (segments, job) = self.split(self.selected);
        let has_room = self.sums.len() >= segments && self.sums[0].len() >= job.sum_words();
        if job.operation == Operation::Read && !has_room {
            self.sums = (0..segments).map(|_| queue.gpu().alloc(job.sum_words())).collect::<Result<_>>()?;
            // Now, or the first run would pay for the first touch of each page.
            self.wipe(queue)?;
        }
        Ok(())
    }

    fn run(&mut self, queue: &mut Queue, units: u32) -> Result<()> {
        let (segments, _) = self.split(self.selected);
        if segments == 1 || units == 0 {
            return self.time_segment(queue, 0, units);
        }
        // In turn, as repeating one segment would shrink the working set.
        (0..units as usize * segments).try_for_each(|turn| self.time_segment(queue, turn % segments, 1))
    }

    fn wipe(&mut self, queue: &mut Queue) -> Result<()> {
        match (self.jobs[self.selected].operation, &mut self.a) {
            (Operation::Read, _) | (_, None) => self.sums.iter_mut().try_for_each(|sums| sums.fill(0)),
            (_, Some(a)) => a.wipe(queue),
        }
    }

    fn check(&mut self, queue: &mut Queue) -> Result<()> {
        let (segments, job) = self.split(self.selected);
        for segment in 0..segments {
            match self.a.as_deref().filter(|_| job.operation != Operation::Read) {
                Some(a) => {
                    let expected = output_checksum(queue, job, segment as u32 * a.segment_words());
                    queue.count_array_bytes(job.set_bytes);
                    queue.expect(a.segments[segment].slice(..)?, &expected)?;
                }
                None => self.check_read(queue, segment, job)?,
            }
        }
        Ok(())
    }

    fn max_units(&self, x: u64) -> u32 {
        let (segments, _) = self.split(x as usize);
        if segments == 1 { 256 } else { 1 }
    }
}
