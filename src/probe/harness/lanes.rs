//! The common kind of benchmark: a kernel that loops `turns` times and leaves its results in `ends`.
//!
//! Kernels are `given` their parameters in a storage buffer. lavapipe compiles a kernel anew, at each
//! dispatch and within its timestamps, when a uniform gives a loop a small count.

use super::benchmark::{Benchmark, Quantity};
use super::check::Expected;
use super::queue::Queue;
use crate::gpu::{Gpu, Result};
use crate::launch::{Argument, Launch};
use crate::memory::DeviceBuffer;

/// A kernel with a parameter `x`, and its twin on the CPU.
pub(crate) struct Spec<'a> {
    pub(crate) x_unit: &'static str,
    /// Words of `ends` that the kernel writes.
    pub(crate) words: &'a dyn Fn(u64) -> u64,
    /// The most turns, given the loop limit of Mesa 22 and the cost of the twin.
    pub(crate) max_turns: &'a dyn Fn(u64) -> u32,
    /// What one turn of the whole grid amounts to.
    pub(crate) quantity: &'a dyn Fn(u64) -> Quantity,
    /// The launch for `x` and a number of turns, complete but for `ends`.
    pub(crate) launch: &'a dyn Fn(u64, u32) -> Launch<'a>,
    /// What that launch leaves in `ends`, which are zero beforehand.
    pub(crate) twin: &'a dyn Fn(u64, u32) -> Expected,
}

/// New points for a sweep, given the curve so far.
type Refiner = fn(&[(f64, f64)]) -> Vec<u64>;

pub(crate) struct Lanes<'a> {
    spec: Spec<'a>,
    ends: DeviceBuffer<u32>,
    x: u64,
    turns: u32,
    pub(crate) refine: Refiner,
}

impl<'a> Spec<'a> {
    pub(crate) fn on(self, gpu: &Gpu) -> Result<Lanes<'a>> {
        Ok(Lanes { ends: gpu.alloc(1)?, spec: self, x: 0, turns: 0, refine: |_| Vec::new() })
    }
}

/// The twin of the rate kernels' inner loop, in which sums and exclusive-ors of loaded words alternate.
pub(crate) fn alternate(start: u32, loads: u32, word: impl Fn(u32) -> u32) -> u32 {
    (0..loads).step_by(2).fold(start, |x, load| x.wrapping_add(word(load)) ^ word(load + 1))
}

impl Lanes<'_> {
    fn words(&self) -> usize {
        (self.spec.words)(self.x) as usize
    }
}

impl Benchmark for Lanes<'_> {
    fn x_unit(&self) -> &'static str {
        self.spec.x_unit
    }

    fn quantity(&self, x: u64) -> Quantity {
        (self.spec.quantity)(x)
    }

    fn select(&mut self, queue: &mut Queue, x: u64) -> Result<()> {
        self.x = x;
        if self.ends.len() < self.words() {
            self.ends = queue.gpu().alloc(self.words())?;
            // Now, or its first run would pay for the first touch of each page.
            self.wipe(queue)?;
        }
        Ok(())
    }

    fn run(&mut self, queue: &mut Queue, turns: u32) -> Result<()> {
        self.turns = turns;
        queue.time(&(self.spec.launch)(self.x, turns).bind("ends", Argument::from(&mut self.ends).untyped()), 1)
    }

    fn wipe(&mut self, _: &mut Queue) -> Result<()> {
        self.ends.fill(0)
    }

    fn check(&mut self, queue: &mut Queue) -> Result<()> {
        queue.expect(self.ends.slice(..self.words())?, &(self.spec.twin)(self.x, self.turns))
    }

    fn max_units(&self, x: u64) -> u32 {
        (self.spec.max_turns)(x)
    }

    fn refine(&self, curve: &[(f64, f64)]) -> Vec<u64> {
        (self.refine)(curve)
    }
}
