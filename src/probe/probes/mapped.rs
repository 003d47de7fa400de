//! Zero-copy: kernels that use host memory in place.

use super::chase::{self, Chase};
use super::stream;
use super::streamer::{INPUT_SEED, Operation, StreamTask, Streamer};
use super::transfer::placement;
use crate::gpu::{Gpu, Result, Timing};
use crate::hardware::Bytes;
use crate::memory::{Mapped, copy, locate};
use crate::probe::Quantity;
use crate::probe::harness::benchmark::Benchmark;
use crate::probe::harness::context::{Context, unsupported};
use crate::probe::harness::data::TestArray;
use crate::probe::harness::queue::Queue;
use crate::probe::harness::settings::{ChaseSettings, WarmUp};

pub(crate) fn all(context: &mut Context<'_>) -> Result<()> {
    let gpu = context.gpu;
    let direct = locate(&gpu.mapped::<u32>(1)?).direct;
    if !direct && !gpu.device().features().contains(wgpu::Features::MAPPABLE_PRIMARY_BUFFERS) {
        return unsupported("kernels cannot reach host memory on this adapter");
    }
    let bytes = context.settings.affordable(context.settings.mapped_bytes.min(chase::reach_bytes(gpu)), 2)?;
    let mut mapped = TestArray::new(gpu, bytes, Gpu::mapped)?;
    mapped.generate(context.queue(), INPUT_SEED)?;
    reads(context, &mapped)?;

    let job = StreamTask::once(Operation::Write, stream::read_shape(context, bytes), bytes);
    context.measure("mapped.write", &mut Streamer::writing(&mut mapped, vec![job]), 0, 0.5)?;

    if context.settings.measures_mapped_latency {
        let settings = ChaseSettings { warm_up: WarmUp::Cold, ..context.settings.chase };
        let mut chase = Chase::new(context, settings, mapped, 1)?;
        context.measure("mapped.latency", &mut chase, bytes, 1.0)?;
    }
    for id in ["mapped.read", "mapped.write", "mapped.latency"] {
        context.describe(id, format!("{}, {}", Bytes(bytes), placement(gpu, direct)));
    }
    Ok(())
}

/// Reading in place, beside copying first and reading the copy.
fn reads(context: &mut Context<'_>, mapped: &TestArray<Mapped>) -> Result<()> {
    let bytes = mapped.bytes();
    let mut device = TestArray::of_noise(context.queue(), bytes, INPUT_SEED)?;
    let job = StreamTask::once(Operation::Read, stream::read_shape(context, bytes), bytes);
    let mut in_place = Streamer::reading(mapped, vec![job]);
    let mut of_copy = Streamer::reading(&device, vec![job]);
    context.measure_together(vec![("mapped.read", &mut in_place, 0), ("mapped.read.device", &mut of_copy, 0)], 0.3)?;
    context.measure("mapped.copy_first", &mut CopyFirst { mapped, device: &mut device }, 0, 0.25)?;

    let figures = ["mapped.read", "mapped.read.device", "mapped.copy_first"].map(|id| context.estimate(id));
    if let [Some(mapped), Some(device), Some(copy)] = figures {
        let reads = break_even(mapped.value, device.value, copy.value);
        // Otherwise noise could have made the difference, or hidden it.
        if reads.is_none() || device.low > mapped.high {
            context.conclude("mapped.break_even", reads, "reads");
        }
    }
    Ok(())
}

struct CopyFirst<'a> {
    mapped: &'a TestArray<Mapped>,
    device: &'a mut TestArray,
}

impl Benchmark for CopyFirst<'_> {
    fn quantity(&self, _: u64) -> Quantity {
        Quantity::Bytes(self.mapped.bytes())
    }

    fn run(&mut self, queue: &mut Queue, copies: u32) -> Result<()> {
        // A mirror is brought home first, which is no part of the copy.
        self.mapped.segments.iter().try_for_each(|segment| segment.host().map(drop))?;
        let mut once = || {
            for (mapped, device) in self.mapped.segments.iter().zip(&mut self.device.segments) {
                copy(mapped, &mut *device)?;
                device.wait()?;
            }
            Ok(())
        };
        queue.time_on_host(|| Timing::wall(|| (0..copies).try_for_each(|_| once())))
    }

    fn wipe(&mut self, queue: &mut Queue) -> Result<()> {
        self.device.wipe(queue)
    }

    fn check(&mut self, queue: &mut Queue) -> Result<()> {
        let words = self.device.segment_words();
        for (segment, index) in self.device.segments.iter().zip(0..) {
            let expected = queue.checksum_of_noise(INPUT_SEED, index * words, words);
            queue.expect(segment.slice(..)?, &expected)?;
        }
        Ok(())
    }

    fn is_whole_job(&self) -> bool {
        true
    }
}

/// How many reads of the data make it faster to copy it to the device first. `None` if no number does.
fn break_even(mapped_rate: f64, device_rate: f64, copy_rate: f64) -> Option<f64> {
    /// A smaller gain is within what placement in memory alone can change.
    const LEAST_GAIN: f64 = 1.25;
    let saved_a_read = 1.0 / mapped_rate - 1.0 / device_rate;
    (device_rate > LEAST_GAIN * mapped_rate).then(|| (1.0 / copy_rate / saved_a_read).floor() + 1.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn copying_first_wins_across_a_bus_and_never_without_one() {
        assert_eq!(super::break_even(50.0, 3000.0, 50.0), Some(2.0));
        assert_eq!(super::break_even(50.0, 100.0, 12.0), Some(9.0));
        assert_eq!(super::break_even(95.0, 100.0, 50.0), None);
    }
}
