//! What a probe gives the harness to time.

use super::queue::Queue;
use crate::gpu::{Result, Timing};

/// What one unit of a [`Workload`] amounts to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quantity {
    /// Bytes moved. The figure is the median rate, in GB/s.
    Bytes(u64),
    /// Independent operations. The figure is the median rate, in billions a second.
    Operations(u64),
    /// Steps that each wait for the one before. The figure is the least time a step, in ns.
    Steps(u64),
}

impl Quantity {
    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Bytes(_) => "GB/s",
            Self::Operations(_) => "Gop/s",
            Self::Steps(_) => "ns",
        }
    }

    pub(crate) fn is_latency(self) -> bool {
        matches!(self, Self::Steps(_))
    }

    pub(crate) fn figure(self, seconds_a_unit: f64) -> f64 {
        match self {
            Self::Bytes(count) | Self::Operations(count) => count as f64 / seconds_a_unit / 1e9,
            Self::Steps(count) => seconds_a_unit / count as f64 * 1e9,
        }
    }
}

/// Work that can be timed, in units of its own choosing.
pub trait Workload {
    /// Does `units` of work. With 0 it pays only the fixed costs.
    fn run(&mut self, units: u32) -> Result<Timing>;

    /// Whether the output of the last run equals what the CPU computes.
    fn is_correct(&mut self) -> Result<bool>;

    /// The most units that one run may do.
    fn max_units(&self) -> u32 {
        1024
    }
}

/// Work with a parameter `x`, which only queues its runs and checks, so that the GPU need not wait for the host.
pub(crate) trait Benchmark {
    /// What `x` counts.
    fn x_unit(&self) -> &'static str {
        ""
    }

    /// What a unit of work amounts to at `x`.
    fn quantity(&self, x: u64) -> Quantity;

    /// Makes later runs those of `x`.
    fn select(&mut self, _queue: &mut Queue, _x: u64) -> Result<()> {
        Ok(())
    }

    /// Puts `units` of work on the queue. All that it times there makes up the run.
    fn run(&mut self, queue: &mut Queue, units: u32) -> Result<()>;

    /// Erases the output, so that only the next run can pass the check.
    fn wipe(&mut self, _queue: &mut Queue) -> Result<()> {
        Ok(())
    }

    /// Tells the queue what the last run must have left.
    fn check(&mut self, queue: &mut Queue) -> Result<()>;

    /// The most units that one run of `x` may do.
    fn max_units(&self, _x: u64) -> u32 {
        1024
    }

    /// Whether the host times it, as a whole job whose fixed costs a program pays too.
    fn is_whole_job(&self) -> bool {
        false
    }

    /// About what the work takes that a sample of `x` queues besides its timed runs.
    fn untimed_seconds(&self, _x: u64) -> f64 {
        0.0
    }

    /// Samples of `x` that a round takes whatever the time.
    fn fewest_samples(&self, _x: u64) -> usize {
        1
    }

    /// New points to add, given the curve so far.
    fn refine(&self, _curve: &[(f64, f64)]) -> Vec<u64> {
        Vec::new()
    }
}

/// Unlike benchmarks as one, so that they meet the same conditions: `x` is a position in the list.
pub(crate) struct Rivals<'a> {
    /// Each with the one point of its own that is taken.
    all: Vec<(&'a mut dyn Benchmark, u64)>,
    selected: usize,
}

impl<'a> Rivals<'a> {
    pub(crate) fn new(all: Vec<(&'a mut dyn Benchmark, u64)>) -> Self {
        Self { all, selected: 0 }
    }

    fn selected(&mut self) -> &mut dyn Benchmark {
        self.all[self.selected].0
    }
}

impl Benchmark for Rivals<'_> {
    fn quantity(&self, x: u64) -> Quantity {
        let (rival, own_x) = &self.all[x as usize];
        rival.quantity(*own_x)
    }

    fn select(&mut self, queue: &mut Queue, x: u64) -> Result<()> {
        self.selected = x as usize;
        let (rival, own_x) = &mut self.all[self.selected];
        rival.select(queue, *own_x)
    }

    fn run(&mut self, queue: &mut Queue, units: u32) -> Result<()> {
        self.selected().run(queue, units)
    }

    fn wipe(&mut self, queue: &mut Queue) -> Result<()> {
        self.selected().wipe(queue)
    }

    fn check(&mut self, queue: &mut Queue) -> Result<()> {
        self.selected().check(queue)
    }

    fn max_units(&self, x: u64) -> u32 {
        let (rival, own_x) = &self.all[x as usize];
        rival.max_units(*own_x)
    }

    fn is_whole_job(&self) -> bool {
        self.all[self.selected].0.is_whole_job()
    }
}

/// One point of a benchmark as a [`Workload`], which waits for each run. It costs nothing until it is used.
pub(crate) struct Awaited<'a> {
    benchmark: &'a mut dyn Benchmark,
    x: u64,
    queue: &'a mut Queue,
    has_run: bool,
}

impl<'a> Awaited<'a> {
    pub(crate) fn new(benchmark: &'a mut dyn Benchmark, x: u64, queue: &'a mut Queue) -> Self {
        Self { benchmark, x, queue, has_run: false }
    }
}

impl Workload for Awaited<'_> {
    fn run(&mut self, units: u32) -> Result<Timing> {
        if !std::mem::replace(&mut self.has_run, true) {
            self.benchmark.select(self.queue, self.x)?;
        }
        self.benchmark.wipe(self.queue)?;
        self.queue.time_now(|queue| self.benchmark.run(queue, units))
    }

    fn is_correct(&mut self) -> Result<bool> {
        if !self.has_run {
            self.run(1)?;
        }
        self.benchmark.check(self.queue)?;
        Ok(self.queue.collect()?.is_correct)
    }

    fn max_units(&self) -> u32 {
        self.benchmark.max_units(self.x)
    }
}
