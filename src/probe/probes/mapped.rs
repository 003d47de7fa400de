//! Zero-copy: kernels that use host memory in place.

use super::chase::Chase;
use super::stream;
use super::streamer::{Job, Operation, Streamer};
use super::transfer::placement;
use crate::gpu::{Gpu, Result};
use crate::hardware::{Bytes, MIB};
use crate::memory::{Buffer, locate};
use crate::probe::harness::context::{Context, unsupported};
use crate::probe::harness::sweep::Family;
use crate::probe::{Effort, Quantity};

pub(crate) fn all(context: &mut Context<'_>) -> Result<()> {
    let gpu = context.gpu;
    let direct = locate(&gpu.mapped::<u32>(1)?).direct;
    if !direct && !gpu.device().features().contains(wgpu::Features::MAPPABLE_PRIMARY_BUFFERS) {
        return unsupported("kernels cannot reach host memory on this adapter");
    }
    let wanted_bytes = if gpu.is_software() { context.effort().pick(8 * MIB, 16 * MIB, 128 * MIB) } else { 256 * MIB };
    let bytes = context.affordable(wanted_bytes, 2, 4 * MIB)?;
    let method = format!("{}, {}", Bytes(bytes), placement(gpu, direct));
    let mut mapped = streamer(context, Operation::Read, bytes, Gpu::mapped)?;
    let mut device = streamer(context, Operation::Read, bytes, Gpu::alloc)?;
    let all = Quantity::Bytes(bytes);
    context.measure_together(vec![("mapped.read", all, &mut mapped), ("mapped.read.device", all, &mut device)], 0.3)?;
    drop((mapped, device));
    let mut written = streamer(context, Operation::Write, bytes, Gpu::mapped)?;
    context.measure("mapped.write", all, &mut written, 0.2)?;
    drop(written);
    ["mapped.read", "mapped.write"].into_iter().for_each(|id| context.describe(id, method.clone()));
    // A smaller chain would time a CPU's last cache, and this one takes a software driver too long for a quick run.
    if !gpu.is_software() || context.effort() != Effort::Quick {
        let chain_bytes = context.affordable(wanted_bytes.max(64 * MIB), 1, 4 * MIB)?;
        let mut chase = Chase::new(gpu, chain_bytes, Gpu::mapped)?;
        chase.select(chain_bytes)?;
        context.measure("mapped.latency", chase.quantity(chain_bytes), &mut chase, 0.5)?;
        context.describe("mapped.latency", format!("{}, {}", Bytes(chain_bytes), placement(gpu, direct)));
    }

    let mut link = super::link::Link::new(gpu, bytes)?;
    link.host = super::link::Host::Pinned;
    link.select(bytes)?;
    context.measure("mapped.copy_first", Quantity::Bytes(bytes), &mut link, 0.5)?;
    let figures = ["mapped.read", "mapped.read.device", "mapped.copy_first"].map(|id| context.estimate(id));
    if let [Some(mapped), Some(device), Some(copy)] = figures {
        let reads = break_even(mapped.value, device.value, copy.value).filter(|_| device.low > mapped.high);
        context.conclude("mapped.break_even", reads, "reads");
    }
    Ok(())
}

fn streamer<K>(
    context: &Context<'_>,
    operation: Operation,
    set_bytes: u64,
    allocate: fn(&Gpu, usize) -> Result<Buffer<u64, K>>,
) -> Result<Streamer<K>> {
    let job =
        Job { operation, shape: stream::read_shape(context, set_bytes), set_bytes, least_bytes: 0, check_all: true };
    let mut streamer =
        Streamer::new(context.gpu, set_bytes, if operation == Operation::Read { 1 } else { 2 }, allocate)?;
    streamer.select(job).map(|()| streamer)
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
