//! How fast the CPU behind a software adapter is just now.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use super::context::wgsl;
use super::lanes::filling_threads;
use super::stats::{FEWEST_FOR_TIGHT, median};
use crate::gpu::{Error, Gpu, Result};
use crate::launch::{Argument, Kernel};
use crate::memory::DeviceBuffer;
use crate::probe::Curve;
use crate::probe::probes::register;

/// Enough independent arithmetic to fill a core's issue slots, for about half a millisecond.
const LIVE: u32 = 24;
const TURNS: u32 = 512;
/// A reading serves for this many times as long as it took.
const REST: u32 = 10;

/// A fixed kernel to time beside samples on a software adapter.
///
/// Another program on a core's second hardware thread halves every rate for seconds on end, and the samples
/// within that spell agree closely. Only this tells such a spell from a regression.
pub struct Yardstick {
    kernel: Kernel,
    ends: RefCell<DeviceBuffer<u32>>,
    /// The last reading in seconds, and when the next is due.
    last: Cell<(f64, Instant)>,
    least_seconds: Cell<f64>,
}

impl Yardstick {
    /// `None` on a GPU, which has its cores to itself.
    pub fn of(gpu: &Gpu) -> Result<Option<Self>> {
        if !gpu.is_software() {
            return Ok(None);
        }
        let yardstick = Self {
            kernel: wgsl!("register.wgsl").compile(gpu, &[])?,
            ends: RefCell::new(gpu.alloc(4 * filling_threads(gpu) as usize)?),
            last: Cell::new((0.0, Instant::now())),
            least_seconds: Cell::new(f64::INFINITY),
        };
        yardstick.time()?;
        let is_right = register::has_stirred(LIVE.into(), TURNS, &yardstick.ends.borrow().to_vec()?);
        is_right.then_some(Some(yardstick)).ok_or_else(|| Error::WrongResult { what: "the yardstick kernel".into() })
    }

    fn time(&self) -> Result<f64> {
        let mut ends = self.ends.borrow_mut();
        let launch = self.kernel.launch().set("LIVE", LIVE).value("given", TURNS).threads(ends.len() / 4);
        Ok(launch.bind("ends", Argument::from(&mut *ends).untyped()).time_batch(1)?.seconds)
    }

    /// The kernel's time, taken now or a few milliseconds ago.
    pub fn seconds(&self) -> Result<f64> {
        if Instant::now() >= self.last.get().1 {
            let seconds = self.time()?;
            self.least_seconds.update(|least| least.min(seconds));
            self.last.set((seconds, Instant::now() + REST * Duration::from_secs_f64(seconds)));
        }
        Ok(self.last.get().0)
    }

    /// How far a curve of minima can be trusted, from 0 to 1: less with few samples, and while the cores were shared.
    pub(crate) fn trust(&self, curve: &Curve) -> f64 {
        let samples = median(curve.points.iter().map(|point| point.estimate.samples as f64));
        let seconds = median(curve.points.iter().filter_map(|point| point.estimate.yardstick_seconds));
        (samples / FEWEST_FOR_TIGHT as f64).min(1.0) * (1.25 * self.least_seconds.get() / seconds).min(1.0)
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
