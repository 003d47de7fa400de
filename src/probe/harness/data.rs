//! Arrays of random words. The GPU generates them, and the host can compute any word again, so none crosses the bus.

use rayon::prelude::*;

use super::check::{self, Expected};
use super::kernels::wgsl;
use super::queue::Queue;
use crate::gpu::{Gpu, Result};
use crate::memory::{Buffer, Device, SliceMut};

/// The words that one workgroup of `noise.wgsl` writes.
const WORDS_A_GROUP: usize = 64 * 16 * 4;

/// Where the words of `seed` start in the one long sequence.
fn first_index(seed: u32) -> u32 {
    seed.wrapping_mul(0x632b_e5ab)
}

/// The twin of `noise.wgsl`: a word that no memory compression can shrink.
pub(crate) fn noise(seed: u32, index: u32) -> u32 {
    const TOP_OF_EXPONENT: u32 = 1 << 30;
    let x = first_index(seed).wrapping_add(index).wrapping_mul(0x9e37_79b1);
    let x = (x ^ (x >> 15)).wrapping_mul(0x85eb_ca6b);
    let x = x ^ (x >> 13);
    (x & !TOP_OF_EXPONENT) | (!(x << 1) & TOP_OF_EXPONENT)
}

/// The first `len` words of `seed`.
pub(crate) fn words(seed: u32, len: u32) -> Vec<u32> {
    (0..len).map(|index| noise(seed, index)).collect()
}

/// Whether `words` are the first of `seed`.
pub(crate) fn is_noise(words: &[u32], seed: u32) -> bool {
    words.par_chunks(check::PART_WORDS as usize).enumerate().all(|(part, words)| {
        let indices = part as u32 * check::PART_WORDS..;
        // Without an early exit, so that it is vectorised.
        words.iter().zip(indices).fold(0, |wrong, (word, index)| wrong | (word ^ noise(seed, index))) == 0
    })
}

/// The largest power of two that one binding can hold.
pub(crate) fn segment_limit_bytes(gpu: &Gpu) -> u64 {
    1 << gpu.limits().max_storage_buffer_binding_size.min(gpu.limits().max_buffer_size).ilog2()
}

impl Queue {
    /// Sets `words` to those of `seed` from the index `first` on, with only the bits of `mask`.
    pub(crate) fn generate(&mut self, words: SliceMut<'_, u32>, seed: u32, first: u32, mask: u32) -> Result<()> {
        let launch = self.kernels().get(wgsl!("noise.wgsl"), &[])?.launch().groups(words.len().div_ceil(WORDS_A_GROUP));
        self.count_array_bytes(4 * words.len() as u64);
        self.launch(&launch.value("given", [first_index(seed).wrapping_add(first), mask]).bind("vectors", words))
    }

    /// What a check must find in `count` words of `seed`, from the index `first` on.
    pub(crate) fn checksum_of_noise(&mut self, seed: u32, first: u32, count: u32) -> Expected {
        let key = format!("{count} words of seed {seed} from {first}");
        Expected::Checksum(self.remembered(key, count, || check::checksum(count, |index| noise(seed, first + index))))
    }
}

/// Words in memory of kind `K`, in as many equal segments as the binding limit demands.
pub(crate) struct TestArray<K = Device> {
    pub(crate) segments: Vec<Buffer<u32, K>>,
}

impl<K> TestArray<K> {
    /// `bytes` is a power of two.
    pub(crate) fn new(gpu: &Gpu, bytes: u64, allocate: fn(&Gpu, usize) -> Result<Buffer<u32, K>>) -> Result<Self> {
        let segment_bytes = bytes.min(segment_limit_bytes(gpu));
        let segments = (0..bytes / segment_bytes).map(|_| allocate(gpu, segment_bytes as usize / 4));
        Ok(Self { segments: segments.collect::<Result<_>>()? })
    }

    pub(crate) fn segment_words(&self) -> u32 {
        self.segments[0].len() as u32
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.segments.len() as u64 * u64::from(self.segment_words()) * 4
    }

    /// Sets each word to the [`noise`] of its index in the whole array.
    pub(crate) fn generate(&mut self, queue: &mut Queue, seed: u32) -> Result<()> {
        self.fill(queue, seed, u32::MAX)
    }

    pub(crate) fn wipe(&mut self, queue: &mut Queue) -> Result<()> {
        self.fill(queue, 0, 0)
    }

    fn fill(&mut self, queue: &mut Queue, seed: u32, mask: u32) -> Result<()> {
        let segment_words = self.segment_words();
        for (segment, index) in self.segments.iter_mut().zip(0..) {
            queue.generate(segment.slice_mut(..)?, seed, index * segment_words, mask)?;
        }
        Ok(())
    }
}

impl TestArray {
    /// Device memory that holds the words of `seed`.
    pub(crate) fn of_noise(queue: &mut Queue, bytes: u64, seed: u32) -> Result<Self> {
        let mut array = Self::new(queue.gpu(), bytes, Gpu::alloc)?;
        array.generate(queue, seed)?;
        Ok(array)
    }
}
