//! How fast the adapter is just now.
//!
//! A GPU's clocks fall when it idles or grows hot. On a software adapter, another program on a core's second hardware
//! thread halves every rate for seconds on end. The samples within such a spell agree closely, so only a fixed kernel
//! beside them can tell it from the truth.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use super::check::Expected;
use super::kernels::{Kernels, wgsl};
use super::settings;
use super::stats::median;
use crate::gpu::{Error, Gpu, Result};
use crate::launch::{Argument, Kernel, Launch};
use crate::memory::{DeviceBuffer, Slice};

/// Enough independent arithmetic to fill a core's issue slots.
const LIVE: u32 = 24;
/// About half a millisecond on a CPU.
const TURNS: u32 = 512;
/// Invocations with an output of their own: 64 KiB.
const OUTPUTS: u32 = 4096;
/// A reading serves for this many times as long as it took.
pub(crate) const REST: u32 = 10;

/// The twin of `register.wgsl`.
pub(crate) fn stirred(live: u64, turns: u32) -> Expected {
    Expected::repeating(64 * 4, |mut carry| {
        let mut values = vec![0; live as usize / 4];
        for turn in 0..turns {
            for value in &mut values {
                carry = carry.wrapping_add(*value ^ turn);
                *value = carry;
            }
        }
        carry
    })
}

/// Arithmetic on every core, which leaves the caches alone.
pub(crate) struct ReferenceKernel {
    kernel: Kernel,
    ends: DeviceBuffer<u32>,
    threads: u64,
    pub(crate) turns: u32,
}

impl ReferenceKernel {
    pub(crate) fn new(kernels: &Kernels, threads: u64) -> Result<Self> {
        Ok(Self {
            kernel: kernels.get(wgsl!("register.wgsl"), &[])?,
            ends: kernels.gpu().alloc(4 * threads.min(OUTPUTS.into()) as usize)?,
            threads,
            turns: TURNS,
        })
    }

    pub(crate) fn launch(&mut self) -> Launch<'_> {
        let launch = self.kernel.launch().set("LIVE", LIVE).set("OUTPUTS", OUTPUTS).value("given", self.turns);
        launch.bind("ends", Argument::from(&mut self.ends).untyped()).threads(self.threads)
    }

    /// Its output, and what that must be.
    pub(crate) fn output(&self) -> Result<(Slice<'_, u32>, Expected)> {
        Ok((self.ends.slice(..)?, stirred(LIVE.into(), self.turns)))
    }
}

/// A fixed kernel to time beside samples on a software adapter, to tell other work on its cores from a regression.
pub(crate) struct Yardstick {
    reference: RefCell<ReferenceKernel>,
    /// The last reading in seconds, and when the next is due.
    last: Cell<(f64, Instant)>,
}

impl Yardstick {
    /// `None` on a GPU, which has its cores to itself.
    pub(crate) fn of(gpu: &Gpu) -> Result<Option<Self>> {
        if !gpu.tuning().runs_on_cpu() {
            return Ok(None);
        }
        let mut reference = ReferenceKernel::new(&Kernels::new(gpu), settings::cpu_threads())?;
        reference.launch().time_batch(1)?;
        let (ends, expected) = reference.output()?;
        let ends = ends.to_vec()?;
        if !matches!(expected, Expected::Repeating(period) if ends.chunks(period.len()).all(|chunk| chunk == period)) {
            return Err(Error::WrongResult { what: "the yardstick kernel".into() });
        }
        Ok(Some(Self { reference: RefCell::new(reference), last: Cell::new((0.0, Instant::now())) }))
    }

    /// The kernel's time, taken now or a few milliseconds ago.
    pub(crate) fn seconds(&self) -> Result<f64> {
        if Instant::now() >= self.last.get().1 {
            let seconds = self.reference.borrow_mut().launch().time_batch(1)?.seconds;
            self.last.set((seconds, Instant::now() + REST * Duration::from_secs_f64(seconds)));
        }
        Ok(self.last.get().0)
    }
}

/// The reading that goes with the median of `sample_seconds`, each of which has its own in `readings`.
pub(crate) fn at_median(sample_seconds: impl Iterator<Item = f64> + Clone, readings: &[f64]) -> Option<f64> {
    let in_yardsticks = median(sample_seconds.clone().zip(readings).map(|(sample, reading)| sample / reading));
    Some(median(sample_seconds) / in_yardsticks).filter(|seconds| seconds.is_normal())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_reading_is_that_of_the_spell_in_which_most_samples_fell() {
        let at = |samples: [f64; 5], readings: &[f64]| super::at_median(samples.into_iter(), readings);
        // In each, one reading missed the change.
        assert_eq!(at([4.0, 4.0, 8.0, 8.0, 8.0], &[1.0, 1.0, 1.0, 2.0, 2.0]), Some(2.0));
        assert_eq!(at([4.0, 4.0, 4.0, 8.0, 8.0], &[1.0, 1.0, 2.0, 2.0, 2.0]), Some(1.0));
        assert_eq!(at([4.0; 5], &[]), None);
    }
}
