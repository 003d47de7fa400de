//! Checking a kernel's output against the CPU's, without bringing it to the host.

use rayon::prelude::*;

use super::kernels::{Kernels, wgsl};
use crate::gpu::{OrderToken, Result};
use crate::launch::{Argument, Kernel};
use crate::memory::{DeviceBuffer, Slice};

/// `WORKGROUP * RUN` in `check.wgsl`.
const ELEMENTS_A_GROUP: usize = 64 * 128;
/// Words that one of the host's threads sums at a time.
pub(crate) const PART_WORDS: u32 = 1 << 15;

/// What the CPU says that some words hold. A sum's words must be whole vectors of four.
pub(crate) enum Expected {
    /// These words, a power of two of them, over and over.
    Repeating(Vec<u32>),
    /// At each of these indices, this word.
    Samples(Vec<[u32; 2]>),
    Sum(u32),
    /// The sum of the low halves of 64-bit words.
    SumOfEven(u32),
    /// What [`checksum`] gives.
    Checksum(u32),
}

impl Expected {
    /// `twin` of 0 to `period`, over and over.
    pub(crate) fn repeating(period: u32, twin: impl Fn(u32) -> u32) -> Self {
        Self::Repeating((0..period).map(twin).collect())
    }

    /// `twin` of each index below `count`, at enough places to cover all lanes and both ends of the grid.
    pub(crate) fn sampled(count: u64, twin: impl Fn(u32) -> u32) -> Self {
        Self::Samples(sample_places(count).map(|index| [index, twin(index)]).collect())
    }
}

pub(crate) fn sample_places(count: u64) -> impl Iterator<Item = u32> {
    const PLACES: u64 = 128;
    let count = count as u32;
    (0..count).step_by((u64::from(count) / PLACES) as usize | 1).chain([count - 1])
}

/// The wrapping sum of `word` of each index below `count`, on all cores.
pub(crate) fn sum(count: u32, word: impl Fn(u32) -> u32 + Sync) -> u32 {
    let of_part = |part: u32| {
        let start = part * PART_WORDS;
        (start..count.min(start + PART_WORDS)).map(&word).fold(0, u32::wrapping_add)
    };
    (0..count.div_ceil(PART_WORDS)).into_par_iter().map(of_part).reduce(|| 0, u32::wrapping_add)
}

/// Each word has an odd weight of its own, so any one wrong word changes this, and so do words out of place.
pub(crate) fn checksum(count: u32, word: impl Fn(u32) -> u32 + Sync) -> u32 {
    sum(count, |index| word(index).wrapping_mul(2 * index + 1))
}

/// `Task` in `check.wgsl`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Task {
    slot: u32,
    weight_step: u32,
    weights: [u32; 2],
}

pub(crate) struct Checker {
    kernel: Kernel,
    digests: DeviceBuffer<u32>,
    /// What the first few digests must come to.
    expected: Vec<u32>,
}

impl Checker {
    const CAPACITY: usize = 256;

    pub(crate) fn new(kernels: &Kernels) -> Result<Self> {
        let kernel = kernels.get(wgsl!("check.wgsl"), &[])?;
        Ok(Self { kernel, digests: kernels.gpu().alloc(Self::CAPACITY)?, expected: Vec::new() })
    }

    pub(crate) fn is_full(&self) -> bool {
        self.expected.len() == Self::CAPACITY
    }

    /// Queues the kernel that digests `words`.
    pub(crate) fn queue(&mut self, words: Slice<'_, u32>, expected: &Expected, order: &OrderToken) -> Result<()> {
        let task = |weight_step, weights| Task { slot: self.expected.len() as u32, weight_step, weights };
        let launch = self.kernel.launch().bind("digests", &mut self.digests);
        let count = words.len();
        let (launch, digest) = match expected {
            Expected::Repeating(period) => {
                let launch =
                    launch.entry("count_repeats").bind("period", Argument::bytes(bytemuck::cast_slice(period)));
                (launch.bind("words", words).groups(count.div_ceil(ELEMENTS_A_GROUP)), count as u32)
            }
            Expected::Samples(samples) => {
                assert!(samples.iter().all(|[index, _]| (*index as usize) < count));
                let launch =
                    launch.entry("count_samples").bind("samples", Argument::bytes(bytemuck::cast_slice(samples)));
                (launch.bind("words", words).threads(samples.len()), samples.len() as u32)
            }
            Expected::Sum(digest) | Expected::SumOfEven(digest) | Expected::Checksum(digest) => {
                let launch = launch.entry("weighted_sum").bind("vectors", words);
                (launch.groups((count / 4).div_ceil(ELEMENTS_A_GROUP)), *digest)
            }
        };
        let task = match expected {
            Expected::SumOfEven(_) => task(0, [1, 0]),
            Expected::Checksum(_) => task(2, [1, 1]),
            _ => task(0, [1, 1]),
        };
        launch.value("given", task).queue_in_order(1, order, None)?;
        self.expected.push(digest);
        Ok(())
    }

    /// Waits for the queued checks, and tells whether all passed.
    pub(crate) fn all_passed(&mut self) -> Result<bool> {
        let expected = std::mem::take(&mut self.expected);
        if expected.is_empty() {
            return Ok(true);
        }
        let found = self.digests.slice(..expected.len())?.to_vec()?;
        self.digests.fill(0)?;
        Ok(found == expected)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::Gpu;
    use crate::probe::harness::data::noise;

    #[test]
    fn each_kind_of_check_passes_right_words_and_fails_one_wrong_bit() {
        const COUNT: u32 = 40_000;
        let gpu = Gpu::open().unwrap();
        let mut checker = Checker::new(&Kernels::new(&gpu)).unwrap();
        let order = OrderToken::new(&gpu).unwrap();
        let word = |index: u32| noise(1, index % 64);
        let all = [
            Expected::repeating(64, word),
            Expected::sampled(COUNT.into(), word),
            Expected::Sum(sum(COUNT, word)),
            Expected::SumOfEven(sum(COUNT / 2, |index| word(2 * index))),
            Expected::Checksum(checksum(COUNT, word)),
        ];
        let mut verdicts = |spoil: &dyn Fn(&mut [u32])| {
            let mut words = Vec::from_iter((0..COUNT).map(word));
            spoil(&mut words);
            let words = gpu.upload(&words).unwrap();
            all.each_ref().map(|expected| {
                checker.queue(words.slice(..).unwrap(), expected, &order).unwrap();
                checker.all_passed().unwrap()
            })
        };
        assert_eq!(verdicts(&|_| {}), [true; 5]);
        assert_eq!(verdicts(&|words| words[0] ^= 1 << 31), [false; 5]);
        assert_eq!(verdicts(&|words| words[39_999] ^= 1), [false, false, false, true, false]);
        assert_eq!(verdicts(&|words| words.swap(2, 4)), [false, true, true, true, false]);
    }
}
