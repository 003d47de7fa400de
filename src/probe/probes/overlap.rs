//! How much of a copy's time hides behind a kernel. wgpu has one queue, so this is measured, not promised.

use crate::gpu::{Gpu, Result, Timing};
use crate::hardware::MIB;
use crate::memory::DeviceBuffer;
use crate::probe::harness::context::Context;
use crate::probe::harness::data;
use crate::probe::harness::ramp::Spinner;
use crate::probe::harness::sweep::Family;
use crate::probe::{Quantity, Workload};

/// Bits of `x`.
const COPY: u64 = 1;
const KERNEL: u64 = 2;

struct Pair {
    gpu: Gpu,
    spinner: Spinner,
    source: Vec<u64>,
    target: DeviceBuffer<u64>,
    parts: u64,
}

impl Workload for Pair {
    fn run(&mut self, rounds: u32) -> Result<Timing> {
        let mut round = || {
            if self.parts & KERNEL != 0 {
                self.spinner.launch().run()?;
            }
            if self.parts & COPY != 0 {
                self.target.write(0, &self.source)?;
            }
            self.gpu.synchronize()
        };
        Timing::wall(|| (0..rounds).try_for_each(|_| round()))
    }

    fn is_correct(&mut self) -> Result<bool> {
        Ok((self.parts & COPY == 0 || self.target.to_vec()? == self.source)
            && (self.parts & KERNEL == 0 || self.spinner.is_correct()?))
    }
}

impl Family for Pair {
    fn x_unit(&self) -> &'static str {
        "1 = upload, 2 = kernel, 3 = both"
    }

    fn quantity(&self, _: u64) -> Quantity {
        Quantity::Steps(1)
    }

    fn workload(&mut self) -> &mut dyn Workload {
        self
    }

    fn select(&mut self, parts: u64) -> Result<()> {
        self.parts = parts;
        self.target.fill(0)?;
        self.gpu.synchronize()
    }
}

/// The share of the shorter of two jobs that is saved by doing both together.
fn hidden_share(copy: f64, kernel: f64, both: f64) -> f64 {
    ((copy + kernel - both) / copy.min(kernel)).clamp(0.0, 1.0)
}

/// An upload from pageable memory, queued behind a kernel that takes about as long.
pub(crate) fn measure(context: &mut Context<'_>) -> Result<()> {
    let gpu = context.gpu;
    let mut source = vec![0; (if gpu.is_software() { 8 * MIB } else { 32 * MIB }) as usize / 8];
    data::generate(&mut source, 0, |index| data::noise(8, index));
    let mut pair =
        Pair { gpu: gpu.clone(), spinner: Spinner::new(gpu)?, target: gpu.upload(&source)?, source, parts: COPY };
    let copy_seconds = pair.run(1)?.seconds.min(pair.run(1)?.seconds);
    for _ in 0..2 {
        let kernel_seconds = pair.spinner.launch().time_batch(1)?.seconds;
        pair.spinner.scale(copy_seconds / kernel_seconds);
    }
    let curve = context.sweep("transfer.overlap", &mut pair, [COPY, KERNEL, COPY | KERNEL], 0.5)?;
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
