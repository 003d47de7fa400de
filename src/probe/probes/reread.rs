//! Read bandwidth against working set, and from it that of each cache.

use super::shape::{KernelShape, Vector};
use super::stream;
use super::streamer::{INPUT_SEED, Operation, StreamTask, Streamer};
use crate::gpu::Result;
use crate::hardware::KIB;
use crate::probe::Quantity;
use crate::probe::harness::benchmark::Benchmark;
use crate::probe::harness::context::Context;
use crate::probe::harness::data::TestArray;
use crate::probe::harness::queue::Queue;
use crate::probe::harness::settings::{Settings, doubling};

const ID: &str = "cache.bandwidth";
const SMALLEST_BYTES: u64 = 4 * KIB;
/// Vectors an invocation. A long run times a first cache and not the starting of workgroups. A short one keeps the
/// workgroups in flight within few laps of a larger set.
const LONG_RUN: u32 = 256;
const SHORT_RUN: u32 = 16;

/// The shape that the samples so far were taken in.
#[derive(Default)]
struct SampledShape(Option<KernelShape>);

/// A grid that fills the GPU, reading a set of `set_bytes`.
fn job(settings: &Settings, tuned: KernelShape, set_bytes: u64, largest_bytes: u64) -> StreamTask {
    let grid_bytes = |shape: KernelShape| settings.filling_threads * shape.vector.bytes * u64::from(shape.run);
    // As `global.read` does it, so that the curve ends there.
    if set_bytes == largest_bytes {
        return StreamTask { operation: Operation::Read, shape: tuned, set_bytes, moved_bytes: set_bytes };
    }
    let coalesced = KernelShape {
        vector: Vector::ALL[1],
        workgroup: settings.sm_workgroup.min(256),
        run: SHORT_RUN,
        coalesced: true,
    };
    let usual = if settings.rereads_in_tuned_shape { tuned } else { coalesced };
    let shape = match set_bytes {
        _ if set_bytes >= grid_bytes(usual) => usual,
        _ if set_bytes <= settings.long_reread_bytes => KernelShape { run: LONG_RUN, ..usual },
        _ => KernelShape { run: SHORT_RUN, ..usual },
    };
    // With large workgroups, a CPU's grid would be too few of them to share out.
    let moved_bytes = set_bytes.max(grid_bytes(shape)).max(16 * shape.tile_bytes());
    StreamTask { operation: Operation::Read, shape, set_bytes, moved_bytes }
}

/// `x` is the working set in bytes.
struct Rereader<'a>(Streamer<'a>);

fn position(set_bytes: u64) -> u64 {
    (set_bytes / SMALLEST_BYTES).ilog2().into()
}

impl Benchmark for Rereader<'_> {
    fn x_unit(&self) -> &'static str {
        "bytes"
    }

    fn quantity(&self, set_bytes: u64) -> Quantity {
        self.0.quantity(position(set_bytes))
    }

    fn select(&mut self, queue: &mut Queue, set_bytes: u64) -> Result<()> {
        self.0.select(queue, position(set_bytes))
    }

    fn run(&mut self, queue: &mut Queue, units: u32) -> Result<()> {
        self.0.run(queue, units)
    }

    fn wipe(&mut self, queue: &mut Queue) -> Result<()> {
        self.0.wipe(queue)
    }

    fn check(&mut self, queue: &mut Queue) -> Result<()> {
        self.0.check(queue)
    }

    fn max_units(&self, set_bytes: u64) -> u32 {
        self.0.max_units(position(set_bytes))
    }
}

/// The largest set that lies well inside a cache, if that is far enough beyond the one before.
fn set_for(settings: &Settings, cache_bytes: u64, fitting_bytes: u64, inner_bytes: u64) -> Option<u64> {
    let set_bytes = 1 << fitting_bytes.min(cache_bytes * 5 / 6).checked_ilog2()?;
    (set_bytes >= inner_bytes * settings.least_set_over_inner_cache).then_some(set_bytes)
}

pub(crate) fn by_working_set(context: &mut Context<'_>) -> Result<()> {
    let settings = context.settings;
    let largest_bytes = settings.affordable(settings.array_bytes, 1)?;
    let tuned = stream::read_shape(context, largest_bytes);
    if context.notes::<SampledShape>().0.replace(tuned) != Some(tuned) {
        context.forget(ID);
    }
    let array = TestArray::of_noise(context.queue(), largest_bytes, INPUT_SEED)?;
    let sets = doubling(SMALLEST_BYTES, largest_bytes);
    let jobs = sets.clone().map(|set_bytes| job(settings, tuned, set_bytes, largest_bytes)).collect();
    let curve = context.sweep(ID, &mut Rereader(Streamer::reading(&array, jobs)), sets, 1.0)?;

    let levels = context.map.levels.clone();
    let mut inner_bytes = 0;
    for cache in levels.steps() {
        let id = cache.id("bandwidth");
        // Each half of a split cache keeps its own copy of what every SM reads.
        let copies = 1 + u64::from(cache.far_latency.is_some());
        match set_for(settings, cache.bytes / copies, cache.bytes_low, inner_bytes) {
            _ if !levels.caches.contains(&cache) => {}
            Some(set_bytes) => context.adopt(&id, &curve, curve.at(set_bytes)),
            None => context.skip(&id, "the cache before it would serve too many of its reads"),
        }
        inner_bytes = cache.bytes;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::{HashSet, VecDeque};

    use super::*;
    use crate::gpu::Tuning;
    use crate::hardware::{GIB, MIB};
    use crate::probe::Effort;
    use crate::probe::harness::settings::Speed;

    const TUNED: KernelShape = KernelShape { vector: Vector::ALL[1], workgroup: 256, run: 64, coalesced: true };
    /// What a workgroup loads at once.
    const ROW_BYTES: u64 = 256 * 16;

    fn card() -> Settings {
        Settings::for_gpu(Tuning::Discrete, Effort::Default, Speed { steps_a_second: 1e13, bytes_a_second: 1e12 })
    }

    fn on_a_card(set_bytes: u64) -> StreamTask {
        job(&card(), TUNED, set_bytes, GIB)
    }

    fn row(job: StreamTask, group: u32, step: u32) -> u32 {
        job.read_index(group, 0, step) / 256
    }

    #[test]
    fn beyond_a_first_cache_no_two_resident_workgroups_are_on_one_row() {
        // An H100's, an RTX 4090's, an RX 6900 XT's and an M1's.
        for resident in [132 * 8, 128 * 6, 80 * 8, 8 * 12] {
            for set_bytes in doubling(512 * KIB, GIB) {
                let job = on_a_card(set_bytes);
                let groups = (job.moved_bytes / job.shape.tile_bytes()) as u32;
                // A set with fewer rows than that can only be shared out evenly.
                let window = resident.min((set_bytes / ROW_BYTES) as u32);
                for first in (0..=groups - window).step_by(window as usize) {
                    let rows: HashSet<u32> = (first..first + window).map(|group| row(job, group, 3)).collect();
                    assert_eq!(rows.len() as u32, window, "{resident} on {set_bytes} from {first}");
                }
            }
        }
    }

    #[test]
    fn first_caches_serve_little_of_a_set_that_is_meant_for_the_second() {
        // SMs, the workgroups that each holds, its cache, and the set for L2.
        for (sms, held, cache_bytes, set_bytes) in
            [(128, 6, 128 * KIB, 32 * MIB), (132, 8, 256 * KIB, 16 * MIB), (80, 8, 16 * KIB, 2 * MIB)]
        {
            let job = on_a_card(set_bytes);
            let groups = (job.moved_bytes / job.shape.tile_bytes()) as u32;
            let mut hits = 0;
            for sm in 0..sms {
                let mut cached = VecDeque::new();
                for wave in Vec::from_iter((sm..groups).step_by(sms as usize)).chunks(held) {
                    for row in (0..job.shape.run).flat_map(|step| wave.iter().map(move |group| row(job, *group, step)))
                    {
                        hits += u32::from(cached.contains(&row));
                        cached.push_front(row);
                        cached.truncate((cache_bytes / ROW_BYTES) as usize);
                    }
                }
            }
            assert!(hits * 50 < groups * job.shape.run, "{hits} hits on {sms} SMs");
        }
    }

    #[test]
    fn a_gpus_caches_are_read_coalesced_whichever_shape_won_in_memory() {
        let contiguous = KernelShape { vector: Vector::ALL[3], workgroup: 64, run: 16, coalesced: false };
        for set_bytes in doubling(SMALLEST_BYTES, GIB / 2) {
            assert_eq!(job(&card(), contiguous, set_bytes, GIB).shape, on_a_card(set_bytes).shape);
        }
    }

    #[test]
    fn a_cache_whose_size_reads_a_little_low_still_gets_a_set() {
        let set = |bytes: u64, inner_bytes| set_for(&card(), bytes / 100 * 97, bytes / 8 * 7, inner_bytes);
        // An M2's L1; an RX 7900 XTX's L2; its Infinity Cache and an RX 7900 XT's.
        let found = [set(8 * KIB, 0), set(6 * MIB, 256 * KIB), set(96 * MIB, 6 * MIB), set(80 * MIB, 6 * MIB)];
        assert_eq!(found, [SMALLEST_BYTES, 4 * MIB, 64 * MIB, 64 * MIB].map(Some));
        assert_eq!(set(256 * KIB, 32 * KIB), None);
    }

    #[test]
    fn the_largest_set_is_read_as_global_memory_is() {
        assert_eq!((on_a_card(GIB).shape, on_a_card(GIB).moved_bytes), (TUNED, GIB));
    }
}
