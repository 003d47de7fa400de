//! The common kind of workload: a kernel that loops `turns` times and leaves its results in `ends`.
//!
//! Kernels are `given` their parameters in a storage buffer. lavapipe compiles a kernel anew, at each
//! dispatch and within its timestamps, when a uniform gives a loop a small count.

use super::sweep::Family;
use crate::gpu::{AdapterKind, Gpu, Result, Timing};
use crate::launch::{Argument, Launch};
use crate::memory::DeviceBuffer;
use crate::probe::{Quantity, Workload};

/// Invocations that keep every core of the adapter busy, several times over.
pub(crate) fn filling_threads(gpu: &Gpu) -> u64 {
    match gpu.info().kind {
        AdapterKind::Software => 1024 * std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64),
        AdapterKind::Discrete => 1 << 21,
        _ => 1 << 17,
    }
}

/// A kernel with a parameter `x`, and its twin on the CPU.
pub(crate) struct Spec<'a> {
    pub(crate) x_unit: &'static str,
    /// Words of `ends`.
    pub(crate) words: u64,
    /// The most turns, given the loop limit of Mesa 22 and the cost of the twin.
    pub(crate) max_turns: u32,
    /// What one turn of the whole grid amounts to.
    pub(crate) quantity: &'a dyn Fn(u64) -> Quantity,
    /// The launch for `x` and a number of turns, complete but for `ends`.
    pub(crate) launch: &'a dyn Fn(u64, u32) -> Result<Launch<'a>>,
    /// Whether `ends`, zero beforehand, is right for `x` and a number of turns.
    pub(crate) check: &'a dyn Fn(u64, u32, &[u32]) -> bool,
}

pub(crate) struct Lanes<'a> {
    spec: Spec<'a>,
    ends: DeviceBuffer<u32>,
    x: u64,
    turns: u32,
    /// New points for a sweep, given the curve so far.
    pub(crate) refine: Refiner,
}

type Refiner = fn(&[(f64, f64)]) -> Vec<u64>;

impl<'a> Spec<'a> {
    /// The workload, with `x` selected.
    pub(crate) fn at(self, gpu: &Gpu, x: u64) -> Result<Lanes<'a>> {
        Ok(Lanes { ends: gpu.alloc(self.words as usize)?, spec: self, x, turns: 0, refine: |_| Vec::new() })
    }
}

/// Whether `ends` repeats `twin` of 0 to `period`.
pub(crate) fn repeats(ends: &[u32], period: u32, twin: impl Fn(u32) -> u32) -> bool {
    let expected: Vec<u32> = (0..period).map(twin).collect();
    ends.chunks(period as usize).all(|chunk| chunk == expected)
}

/// Whether `ends` is `twin` of each index, at a few hundred places that cover all lanes and both ends of the grid.
pub(crate) fn at_samples(ends: &[u32], twin: impl Fn(u32) -> u32) -> bool {
    let places = (0..ends.len()).step_by((ends.len() / 128) | 1).chain([ends.len() - 1]);
    places.into_iter().all(|index| ends[index] == twin(index as u32))
}

/// The twin of the rate kernels' inner loop, in which sums and exclusive-ors of loaded words alternate.
pub(crate) fn alternate(start: u32, loads: u32, word: impl Fn(u32) -> u32) -> u32 {
    (0..loads).step_by(2).fold(start, |x, load| x.wrapping_add(word(load)) ^ word(load + 1))
}

impl Lanes<'_> {
    pub(crate) fn quantity_now(&self) -> Quantity {
        self.quantity(self.x)
    }
}

impl Workload for Lanes<'_> {
    fn run(&mut self, turns: u32) -> Result<Timing> {
        self.turns = turns;
        self.ends.fill(0)?;
        (self.spec.launch)(self.x, turns)?.bind("ends", Argument::from(&mut self.ends).untyped()).time_batch(1)
    }

    fn is_correct(&mut self) -> Result<bool> {
        Ok((self.spec.check)(self.x, self.turns, &self.ends.to_vec()?))
    }

    fn max_units(&self) -> u32 {
        self.spec.max_turns
    }
}

impl Family for Lanes<'_> {
    fn x_unit(&self) -> &'static str {
        self.spec.x_unit
    }

    fn quantity(&self, x: u64) -> Quantity {
        (self.spec.quantity)(x)
    }

    fn workload(&mut self) -> &mut dyn Workload {
        self
    }

    fn refine(&self, curve: &[(f64, f64)]) -> Vec<u64> {
        (self.refine)(curve)
    }

    fn select(&mut self, x: u64) -> Result<()> {
        self.x = x;
        Ok(())
    }
}
