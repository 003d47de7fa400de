//! Bandwidth of global memory: read, write, copy and triad, each in the fastest shape that can be found.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::shape::{self, Bounds, KernelShape};
use super::streamer::{ADDEND_SEED, INPUT_SEED, Operation, StreamTask, Streamer};
use crate::gpu::{Gpu, Result};
use crate::probe::harness::context::Context;
use crate::probe::harness::data::TestArray;
use crate::probe::{Effort, Estimate};

/// The best few shapes of a search. A slow spell may have misranked them, so they go on side by side, and the slowest
/// drops out after each round.
#[derive(Clone)]
struct Finalists {
    shapes: Vec<KernelShape>,
    /// Positions in `shapes`, the fastest first.
    remaining: Vec<u64>,
}

#[derive(Default)]
struct Tuned(HashMap<Operation, Finalists>);

impl Tuned {
    fn fastest(&self, operation: Operation) -> Option<KernelShape> {
        self.0.get(&operation).map(|finalists| finalists.shapes[finalists.remaining[0] as usize])
    }
}

pub(crate) fn bounds(gpu: &Gpu, operation: Operation, set_bytes: u64) -> Bounds {
    let limits = gpu.limits();
    Bounds {
        wide: gpu.device().features().contains(wgpu::Features::SHADER_INT64),
        max_workgroup: 1
            << limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x).ilog2(),
        // A read writes one sum an invocation, which must stay a small part of the traffic.
        min_run: if operation == Operation::Read { 16 } else { 1 },
        max_tile_bytes: set_bytes / 16,
    }
}

/// The tuned shape for reading, or the likeliest one if none has been tuned.
pub(crate) fn read_shape(context: &mut Context<'_>, set_bytes: u64) -> KernelShape {
    let bounds = bounds(context.gpu, Operation::Read, set_bytes);
    let tuned = context.notes::<Tuned>().fastest(Operation::Read).filter(|shape| shape.fits(bounds));
    tuned.unwrap_or_else(|| KernelShape::seeds(bounds, context.settings.tuning)[0])
}

pub(crate) fn global(context: &mut Context<'_>) -> Result<()> {
    let set_bytes = context.settings.affordable(context.settings.array_bytes, 3)?;
    let b = TestArray::of_noise(context.queue(), set_bytes, INPUT_SEED)?;
    let c = TestArray::of_noise(context.queue(), set_bytes, ADDEND_SEED)?;
    let mut a = TestArray::new(context.gpu, set_bytes, Gpu::alloc)?;
    a.wipe(context.queue())?;
    let mut streamer = Streamer::new(&mut a, &b, &c);
    for (operation, fraction) in
        [(Operation::Copy, 0.4), (Operation::Read, 0.3), (Operation::Write, 0.4), (Operation::Triad, 1.0)]
    {
        let mut finalists = match context.notes::<Tuned>().0.get(&operation) {
            Some(finalists) => finalists.clone(),
            None => tune(context, &mut streamer, operation, set_bytes)?,
        };
        race(
            context,
            &mut streamer,
            StreamTask::once(operation, KernelShape::PLAIN, set_bytes),
            &mut finalists,
            fraction,
        )?;
        context.notes::<Tuned>().0.insert(operation, finalists);
    }
    Ok(())
}

/// Samples the finalists in place of `plain_job`'s shape, and reports the fastest. A copy has the plain one beside it.
fn race(
    context: &mut Context<'_>,
    streamer: &mut Streamer<'_>,
    plain_job: StreamTask,
    finalists: &mut Finalists,
    fraction: f64,
) -> Result<()> {
    let id = format!("global.{}", plain_job.operation.name());
    streamer.jobs =
        finalists.shapes.iter().map(|shape| StreamTask { shape: *shape, ..plain_job }).chain([plain_job]).collect();
    let plain = (plain_job.operation == Operation::Copy).then_some(finalists.shapes.len() as u64);
    let xs: Vec<u64> = finalists.remaining.iter().copied().chain(plain).collect();
    let curve = context.sample(&id, streamer, &xs, fraction)?;

    let rate = |x: &u64| curve.estimate(*x).map_or(0.0, score);
    finalists.remaining.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
    if finalists.remaining.len() > 1 {
        finalists.remaining.pop();
    }
    let plain_id = format!("{id}.plain");
    for (id, x) in [(&id, finalists.remaining[0])].into_iter().chain(plain.map(|plain| (&plain_id, plain))) {
        context.report(id, &curve.unit, curve.estimate(x), None);
        context.describe_kernel(id, streamer.jobs[x as usize].shape.to_string(), plain_job.set_bytes);
        context.offer(id, streamer, x)?;
    }
    Ok(())
}

/// The best sample, since noise only slows a kernel.
fn score(rate: Estimate) -> f64 {
    rate.high
}

/// Searches for a while. Every seed is tried, after the copy's winner; in a quick run, only for the copy.
fn tune(
    context: &mut Context<'_>,
    streamer: &mut Streamer<'_>,
    operation: Operation,
    set_bytes: u64,
) -> Result<Finalists> {
    let effort = context.effort();
    let start = Instant::now();
    let deadline = start + Duration::from_secs_f64(effort.pick(0.05, 0.2, 2.0));
    let bounds = bounds(context.gpu, operation, set_bytes);
    let mut seeds = KernelShape::seeds(bounds, context.settings.tuning);
    let mut compulsory = seeds.len();
    if let Some(winner) = context.notes::<Tuned>().fastest(Operation::Copy) {
        let winner = KernelShape { run: winner.run.max(bounds.min_run), ..winner };
        seeds.retain(|seed| *seed != winner);
        seeds.insert(0, winner);
        compulsory = if effort == Effort::Quick { 1 } else { seeds.len() };
    }
    let mut tried = 0;
    let ranked = shape::search(&seeds, bounds, |shape| {
        if tried >= compulsory && Instant::now() >= deadline {
            return Ok(None);
        }
        streamer.jobs = vec![StreamTask::once(operation, shape, set_bytes)];
        let rate = context.try_out(operation.name(), streamer, 0)?;
        tried += 1;
        Ok(Some(rate.map_or(0.0, score)))
    })?;
    context.deadline += start.elapsed();
    let shapes: Vec<KernelShape> = ranked.into_iter().take(effort.pick(1, 3, 3)).collect();
    Ok(Finalists { remaining: (0..shapes.len() as u64).collect(), shapes })
}
