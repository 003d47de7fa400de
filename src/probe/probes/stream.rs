//! Bandwidth of global memory, and of each cache on the way to it.

use std::time::Instant;

use super::shape::{self, Bounds, Shape, Vector};
use super::streamer::{Job, Operation, Streamer};
use crate::gpu::{AdapterKind, Error, Gpu, Result};
use crate::hardware::{Bytes, GIB, KIB, MIB};
use crate::memory::Device;
use crate::probe::harness::context::{Context, doubling};
use crate::probe::harness::sampler::Series;
use crate::probe::harness::sweep::Family;
use crate::probe::{Effort, Estimate, Quantity, Workload};

const SMALLEST_ARRAY_BYTES: u64 = 8 * MIB;

/// Several times the largest cache of its kind of adapter, as far as memory allows `arrays` of them.
fn array_bytes(context: &Context<'_>, arrays: u64) -> Result<u64> {
    let wanted = match context.gpu.info().kind {
        AdapterKind::Software => context.effort().pick(32 * MIB, 64 * MIB, 256 * MIB),
        AdapterKind::Integrated => context.effort().pick(128 * MIB, 256 * MIB, 512 * MIB),
        _ => context.effort().pick(512 * MIB, GIB, GIB),
    };
    context.affordable(wanted, arrays, SMALLEST_ARRAY_BYTES)
}

fn bounds(gpu: &Gpu, operation: Operation, set_bytes: u64) -> Bounds {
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

/// Read, write, copy and triad, each in the fastest shape found, and the plain copy beside them.
pub(crate) fn global(context: &mut Context<'_>) -> Result<()> {
    let (gpu, set_bytes) = (context.gpu, array_bytes(context, 3)?);
    let mut streamer = Streamer::new(gpu, set_bytes, 3, Gpu::alloc)?;
    let take =
        |context: &mut Context<'_>, streamer: &mut Streamer<Device>, id: &str, operation, shape: Shape, fraction| {
            let job = Job { operation, shape, set_bytes, least_bytes: 0, check_all: true };
            streamer.select(job)?;
            context.measure(id, job.quantity(), streamer, fraction)?;
            context.describe(id, format!("{shape}, over arrays of {}", Bytes(set_bytes)));
            Ok::<_, Error>(())
        };
    let mut winner = None;
    let operations =
        [(Operation::Copy, 0.2), (Operation::Read, 0.17), (Operation::Write, 0.25), (Operation::Triad, 0.4)];
    for (operation, fraction) in operations {
        let shape = tune(context, &mut streamer, operation, winner, context.share(fraction))?;
        winner.get_or_insert(shape);
        if operation == Operation::Read {
            context.read_shape = Some(shape);
        }
        take(context, &mut streamer, &format!("global.{}", operation.name()), operation, shape, fraction)?;
        if operation == Operation::Copy {
            // Straight after the tuned copy, so that both meet the same conditions.
            let plain = Shape { vector: Vector::PLAIN, workgroup: 256, run: 1, coalesced: true };
            let rivals = [("global.copy", shape), ("global.copy.plain", plain)];
            // If they did not, the earlier is taken again.
            for (id, shape) in rivals.into_iter().cycle().skip(1).take(context.effort().pick(2, 4, 8)) {
                take(context, &mut streamer, id, operation, shape, 0.2)?;
                let [tuned, plain] = rivals.map(|(id, _)| context.estimate(id)?.yardstick_seconds);
                if tuned.zip(plain).is_none_or(|(tuned, plain)| (0.8..1.25).contains(&(tuned / plain))) {
                    break;
                }
            }
        }
    }
    Ok(())
}

/// The fastest shape found by `deadline`. Every seed is tried, after `start`; in a quick run, only for the first operation.
fn tune(
    context: &Context<'_>,
    streamer: &mut Streamer<Device>,
    operation: Operation,
    start: Option<Shape>,
    deadline: Instant,
) -> Result<Shape> {
    let gpu = context.gpu;
    let set_bytes = streamer.array_bytes();
    let bounds = bounds(gpu, operation, set_bytes);
    let mut seeds = Shape::seeds(bounds, gpu.is_software());
    let mut compulsory: Vec<Shape> =
        if start.is_some() && context.effort() == Effort::Quick { Vec::new() } else { seeds.clone() };
    if let Some(start) = start {
        seeds.insert(0, Shape { run: start.run.max(bounds.min_run), ..start });
        if gpu.is_software() && context.effort() == Effort::Quick {
            return Ok(seeds[0]);
        }
    }
    shape::search(&seeds, bounds, |shape| {
        if compulsory.is_empty() && Instant::now() >= deadline {
            return Ok(None);
        }
        compulsory.retain(|seed| *seed != shape);
        let job = Job { operation, shape, set_bytes, least_bytes: 0, check_all: false };
        streamer.select(job)?;
        let mut series = Series::new(job.quantity());
        context.harness.sample(
            &format!("the {} kernel ({shape})", operation.name()),
            &mut series,
            streamer,
            context.effort().pick(2, 4, 9),
        )?;
        // The best sample, since noise only slows a kernel; but where other work may slow them all, by the yardstick.
        let score = |rate: Estimate| rate.yardstick_seconds.map_or(rate.high, |seconds| rate.value * seconds);
        Ok(Some(series.estimate().map_or(0.0, score)))
    })
}

/// The tuned shape for reading, or the likeliest one if none has been tuned.
pub(crate) fn read_shape(context: &Context<'_>, set_bytes: u64) -> Shape {
    let bounds = bounds(context.gpu, Operation::Read, set_bytes);
    context
        .read_shape
        .filter(|shape| shape.fits(bounds))
        .unwrap_or_else(|| Shape::seeds(bounds, context.gpu.is_software())[0])
}

/// Rereads working sets of each size.
struct Rereader {
    streamer: Streamer<Device>,
    job: Job,
}

impl Family for Rereader {
    fn x_unit(&self) -> &'static str {
        "bytes"
    }

    fn quantity(&self, set_bytes: u64) -> Quantity {
        Job { set_bytes, ..self.job }.quantity()
    }

    fn workload(&mut self) -> &mut dyn Workload {
        &mut self.streamer
    }

    fn select(&mut self, set_bytes: u64) -> Result<()> {
        self.streamer.select(Job { set_bytes, ..self.job })
    }
}

/// Read bandwidth against working set, and from it that of each cache.
pub(crate) fn by_working_set(context: &mut Context<'_>) -> Result<()> {
    let (gpu, largest_bytes) = (context.gpu, array_bytes(context, 1)?);
    // Enough workgroups to fill the largest GPU several times over, in well under a second on the smallest.
    let least_bytes = match gpu.info().kind {
        AdapterKind::Software => 16 * MIB,
        AdapterKind::Discrete => 4 * GIB,
        _ => 512 * MIB,
    };
    // Long runs, so that a cache is timed and not the launching of workgroups.
    let tuned = read_shape(context, least_bytes);
    let shape = Shape { run: if gpu.is_software() { tuned.run.max(256) } else { 256 }, ..tuned };
    let job = Job { operation: Operation::Read, shape, set_bytes: 0, least_bytes, check_all: true };
    let mut family = Rereader { streamer: Streamer::new(gpu, largest_bytes, 1, Gpu::alloc)?, job };
    let curve = context.sweep("cache.bandwidth", &mut family, doubling(8 * KIB, largest_bytes), 1.0)?;

    let mut inner_bytes = 0;
    for cache in context.map.levels.caches.clone() {
        // Well inside this cache, and as far as that allows beyond the one before.
        let inside = curve
            .points
            .iter()
            .rfind(|point| point.x <= cache.bytes_low.min(cache.bytes * 2 / 3) && point.x > inner_bytes);
        context.adopt(&cache.id("bandwidth"), &curve, inside);
        inner_bytes = cache.bytes_high;
    }
    Ok(())
}
