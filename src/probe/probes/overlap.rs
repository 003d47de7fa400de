//! How much of a copy's time hides behind a kernel. wgpu has one queue, so this is measured, not promised.

use crate::gpu::{Result, Timing};
use crate::memory::DeviceBuffer;
use crate::probe::Quantity;
use crate::probe::harness::benchmark::Benchmark;
use crate::probe::harness::context::Context;
use crate::probe::harness::queue::Queue;
use crate::probe::harness::ramp::Spinner;

/// Bits of `x`.
const COPY: u64 = 1;
const KERNEL: u64 = 2;
const SEED: u32 = 8;

/// The turns with which the kernel takes about as long as the copy, once they have been found.
#[derive(Default)]
struct MatchingTurns(Option<u32>);

struct Pair {
    spinner: Spinner,
    source: Vec<u32>,
    target: DeviceBuffer<u32>,
    parts: u64,
}

impl Pair {
    fn seconds(&mut self, queue: &mut Queue, parts: u64) -> Result<f64> {
        self.parts = parts;
        Ok(queue.time_now(|queue| self.run(queue, 1))?.seconds)
    }
}

impl Benchmark for Pair {
    fn x_unit(&self) -> &'static str {
        "1 = upload, 2 = kernel, 3 = both"
    }

    fn quantity(&self, _: u64) -> Quantity {
        Quantity::Steps(1)
    }

    fn select(&mut self, _: &mut Queue, parts: u64) -> Result<()> {
        self.parts = parts;
        Ok(())
    }

    fn run(&mut self, queue: &mut Queue, rounds: u32) -> Result<()> {
        let gpu = queue.gpu().clone();
        let mut round = || {
            if self.parts & KERNEL != 0 {
                self.spinner.launch().run()?;
            }
            if self.parts & COPY != 0 {
                self.target.write(0, &self.source)?;
            }
            gpu.synchronize()
        };
        queue.time_on_host(|| Timing::wall(|| (0..rounds).try_for_each(|_| round())))
    }

    fn wipe(&mut self, _: &mut Queue) -> Result<()> {
        self.target.fill(0)
    }

    fn check(&mut self, queue: &mut Queue) -> Result<()> {
        if self.parts & COPY != 0 {
            let expected = queue.checksum_of_noise(SEED, 0, self.source.len() as u32);
            queue.expect(self.target.slice(..)?, &expected)?;
        }
        if self.parts & KERNEL != 0 {
            let (ends, expected) = self.spinner.output()?;
            queue.expect(ends, &expected)?;
        }
        Ok(())
    }

    fn is_whole_job(&self) -> bool {
        true
    }
}

/// The share of the shorter of two jobs that is saved by doing both together.
fn hidden_share(copy: f64, kernel: f64, both: f64) -> f64 {
    ((copy + kernel - both) / copy.min(kernel)).clamp(0.0, 1.0)
}

/// An upload from pageable memory, queued behind a kernel that takes about as long.
pub(crate) fn measure(context: &mut Context<'_>) -> Result<()> {
    /// Fixed costs make each scaling of the kernel fall short.
    const SCALINGS: usize = 4;
    let mut target = context.gpu.alloc(context.settings.overlap_bytes as usize / 4)?;
    context.queue().generate(target.slice_mut(..)?, SEED, 0, u32::MAX)?;
    let threads = context.settings.filling_threads;
    let spinner = Spinner::new(context.queue().kernels(), threads)?;
    let mut pair = Pair { spinner, source: target.to_vec()?, target, parts: COPY };
    if let Some(turns) = context.notes::<MatchingTurns>().0 {
        pair.spinner.turns = turns;
    } else {
        let queue = context.queue();
        let copy_seconds = pair.seconds(queue, COPY)?.min(pair.seconds(queue, COPY)?);
        // The first compiles it.
        pair.seconds(queue, KERNEL)?;
        for _ in 0..SCALINGS {
            let kernel_seconds = pair.seconds(queue, KERNEL)?;
            pair.spinner.scale(copy_seconds / kernel_seconds);
        }
        context.notes::<MatchingTurns>().0 = Some(pair.spinner.turns);
    }
    let curve = context.sweep("transfer.overlap", &mut pair, [COPY, KERNEL, COPY | KERNEL], 1.0)?;
    if let [(_, copy), (_, kernel), (_, both)] = curve.pairs()[..] {
        context.conclude("transfer.overlap", Some(hidden_share(copy, kernel, both)), "share");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn overlap_is_a_share_of_the_shorter_job() {
        assert_eq!([10.0, 11.0, 8.0, 6.0].map(|both| super::hidden_share(4.0, 6.0, both)), [0.0, 0.0, 0.5, 1.0]);
    }
}
