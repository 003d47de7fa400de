//! Every size and method of the probes that depends on the [`Tuning`], the effort or the adapter's speed.

use crate::gpu::{Error, Gpu, Result, Tuning, host};
use crate::hardware::{GIB, KIB, MIB};
use crate::probe::Effort;

/// Roughly how fast a GPU is. Sizes that are meant for a large one would take a small one too long.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Speed {
    /// Of the warm-up kernel's arithmetic.
    pub(crate) steps_a_second: f64,
    pub(crate) bytes_a_second: f64,
}

/// The sizes are those wanted; [`Settings::affordable`] fits them to the memory.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) tuning: Tuning,
    pub(crate) effort: Effort,
    /// What one probe may allocate on the GPU.
    pub(crate) memory_bytes: u64,
    /// The shortest run that the timer resolves well.
    pub(crate) shortest_run_seconds: f64,
    /// Invocations that keep every core busy, several times over. A power of two.
    pub(crate) filling_threads: u64,
    /// Each streamed array: several times the largest cache.
    pub(crate) array_bytes: u64,
    /// Up to this working set, each invocation rereads for long. Beyond it, that would keep several laps in flight.
    pub(crate) long_reread_bytes: u64,
    /// Whether a cache is read in the shape that is best for main memory. On a GPU, where many shapes tie there, the
    /// winner may be one that a cache would serve as a broadcast.
    pub(crate) rereads_in_tuned_shape: bool,
    /// How many times the next inner cache a working set must be, for that cache to serve few of its reads.
    pub(crate) least_set_over_inner_cache: u64,
    pub(crate) pattern_bytes: u64,
    pub(crate) chase: ChaseSettings,
    /// Whether a miss may fetch only a part of a line.
    pub(crate) has_sectors: bool,
    /// The innermost caches whose sharing is tested.
    pub(crate) levels_tested_for_privacy: usize,
    pub(crate) live_values: &'static [u64],
    pub(crate) local_words: &'static [u64],
    /// The texels of the large images, as a power of two that is both a square and a cube.
    pub(crate) texel_bits: u32,
    pub(crate) texture_chase_bytes: u64,
    /// The workgroup that keeps one SM busy, and the most SMs that are looked for.
    pub(crate) sm_workgroup: u32,
    pub(crate) most_sms: u64,
    pub(crate) overlap_bytes: u64,
    pub(crate) mapped_bytes: u64,
    pub(crate) measures_mapped_latency: bool,
    pub(crate) managed_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ChaseSettings {
    pub(crate) largest_bytes: u64,
    /// `PARTS` in `chase.wgsl`.
    pub(crate) parts: u32,
    /// Whether `delay.wgsl` lengthens each load.
    pub(crate) is_delayed: bool,
    pub(crate) warm_up: WarmUp,
    pub(crate) warming_lanes: u32,
    /// Above this, a chain takes so long to lay that the curve has only every other doubling and is not refined.
    pub(crate) costly_bytes: u64,
    /// What laying and warming a chain take, where the host does not wait for them.
    pub(crate) untimed_seconds_a_byte: f64,
    /// Significant bits of the sizes that refine the curve: 4 gives an eighth of an octave.
    pub(crate) size_bits: u32,
    /// In each round. A CPU shows a whole cache only when no other program shares it and the pages fall well.
    pub(crate) fewest_samples: usize,
}

/// How the caches come to be as laps of a chase would leave them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WarmUp {
    /// The chasing workgroup loads the nodes that lie up to this far behind its start. A CPU core's private caches
    /// are no larger, and the shared one stays as linking left it.
    Recent { bytes: u64 },
    /// The chasing workgroup goes round a set of up to `own_bytes` itself, which fills its own side of a split L2.
    /// From `grid_bytes` on the whole grid goes round first, which is fast and keeps the memory's clock up.
    Lap { own_bytes: u64, grid_bytes: u64 },
    /// None, for a chain that is meant to miss every cache.
    Cold,
}

/// Invocations that keep a CPU's cores busy.
pub(crate) fn cpu_threads() -> u64 {
    1024 * std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64).next_power_of_two()
}

/// The invocations and the least time of the kernel that brings the clocks up.
pub(crate) fn ramp(tuning: Tuning, effort: Effort) -> (u64, f64) {
    if tuning.runs_on_cpu() { (cpu_threads(), 0.0) } else { (most_threads(tuning), effort.pick(0.15, 0.4, 1.0)) }
}

/// Eight times what an H100 holds at once, and four times an M2 Ultra.
fn most_threads(tuning: Tuning) -> u64 {
    if tuning.has_bus() { 1 << 21 } else { 1 << 20 }
}

impl Settings {
    /// `speed` is only asked for on a GPU. A CPU's sizes are fixed, as its speed changes with other work.
    pub(crate) fn new(gpu: &Gpu, effort: Effort, speed: impl FnOnce() -> Result<Speed>) -> Result<Self> {
        /// Ticks of the timer in the shortest run.
        const LEAST_TICKS: f64 = 1000.0;
        let tuning = gpu.tuning();
        let mut settings =
            if tuning.runs_on_cpu() { Self::for_cpu(effort) } else { Self::for_gpu(tuning, effort, speed()?) };
        let limits = gpu.limits();
        let largest_workgroup =
            1 << limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x).ilog2();
        settings.sm_workgroup = settings.sm_workgroup.min(largest_workgroup);
        settings.chase.warming_lanes = settings.chase.warming_lanes.min(largest_workgroup);
        settings.memory_bytes = memory_allowance(gpu);
        settings.shortest_run_seconds = settings.shortest_run_seconds.max(LEAST_TICKS * gpu.tick_seconds());
        Ok(settings)
    }

    fn for_cpu(effort: Effort) -> Self {
        let is_quick = effort == Effort::Quick;
        Self {
            tuning: Tuning::Software,
            effort,
            memory_bytes: u64::MAX,
            // Timestamps also count the waking of the driver's threads, which varies by a tenth of a millisecond.
            shortest_run_seconds: effort.pick(1.2e-3, 1.4e-3, 4e-3),
            filling_threads: cpu_threads(),
            array_bytes: effort.pick(32 * MIB, 64 * MIB, 256 * MIB),
            // A core runs one workgroup at a time.
            long_reread_bytes: u64::MAX,
            rereads_in_tuned_shape: true,
            least_set_over_inner_cache: 1,
            pattern_bytes: effort.pick(32 * MIB, 128 * MIB, 128 * MIB),
            chase: ChaseSettings {
                largest_bytes: effort.pick(64 * MIB, 256 * MIB, 512 * MIB),
                parts: 1,
                is_delayed: true,
                warm_up: WarmUp::Recent { bytes: 4 * MIB },
                warming_lanes: 8,
                costly_bytes: 16 * MIB,
                untimed_seconds_a_byte: 0.0,
                size_bits: 3,
                fewest_samples: effort.pick(2, 4, 4),
            },
            has_sectors: false,
            // Past a CPU's L2, other tenants decide how much of a cache there is.
            levels_tested_for_privacy: 2,
            live_values: effort.pick(
                &[8, 24, 64],
                &[8, 16, 24, 32, 64, 128],
                &[4, 8, 12, 16, 20, 24, 28, 32, 48, 64, 128, 256],
            ),
            local_words: effort.pick(&[32], &[4, 16, 64], &[4, 8, 16, 32, 64, 128, 256]),
            texel_bits: 18,
            texture_chase_bytes: 256 * KIB,
            sm_workgroup: 256,
            most_sms: cpu_threads() / 256,
            overlap_bytes: 8 * MIB,
            mapped_bytes: effort.pick(8 * MIB, 64 * MIB, 128 * MIB),
            // A quick run's array would time the CPU's last cache.
            measures_mapped_latency: !is_quick,
            managed_bytes: effort.pick(16 * MIB, 16 * MIB, 128 * MIB),
        }
    }

    pub(crate) fn for_gpu(tuning: Tuning, effort: Effort, speed: Speed) -> Self {
        /// The invocations that a GPU holds grow with its arithmetic. Its steps in this time are several times those:
        /// about 2 million on an RX 6900 XT, which holds 164,000.
        const FILLING_SECONDS: f64 = 1e-6;
        const FEWEST_THREADS: u64 = 1 << 13;
        let filling_threads = ((speed.steps_a_second * FILLING_SECONDS) as u64).next_power_of_two();

        // Caches grow with bandwidth, so what a GPU writes in this time is still many times its largest. Any real
        // one gets the full sizes even at half of its speed, so that a slower run can be compared.
        let timely_bytes = speed.bytes_a_second * effort.pick(0.02, 0.04, 0.08);
        let timely_bytes = 1 << (timely_bytes as u64).max(32 * MIB).ilog2();
        let (array_bytes, chase_bytes) = match tuning.has_bus() {
            true => (effort.pick(512 * MIB, GIB, GIB), effort.pick(512 * MIB, GIB, 2 * GIB)),
            false => (effort.pick(128 * MIB, 256 * MIB, 512 * MIB), effort.pick(128 * MIB, 512 * MIB, 512 * MIB)),
        };
        Self {
            tuning,
            effort,
            memory_bytes: u64::MAX,
            shortest_run_seconds: effort.pick(3e-4, 6e-4, 2e-3),
            filling_threads: filling_threads.clamp(FEWEST_THREADS, most_threads(tuning)),
            array_bytes: array_bytes.min(timely_bytes),
            // The largest first cache: NVIDIA's, and RDNA3's for each shader array.
            long_reread_bytes: 256 * KIB,
            rereads_in_tuned_shape: false,
            least_set_over_inner_cache: 8,
            pattern_bytes: array_bytes.min(timely_bytes),
            chase: ChaseSettings {
                // A chase touches only a little of each line, and must pass every cache to find main memory.
                largest_bytes: chase_bytes.min(4 * timely_bytes),
                parts: 2,
                is_delayed: false,
                // The largest split L2 is a GH200's, of 60 MiB.
                warm_up: WarmUp::Lap {
                    own_bytes: if tuning.has_bus() { 64 * MIB } else { 16 * MIB },
                    grid_bytes: 8 * MIB,
                },
                warming_lanes: 1024,
                costly_bytes: u64::MAX,
                // A sample links the chain and goes round it three times, each at about half of the memory's rate.
                untimed_seconds_a_byte: 8.0 / speed.bytes_a_second,
                size_bits: 4,
                // A quick run may have one round, and a lone sample is no evidence of a level.
                fewest_samples: effort.pick(2, 1, 1),
            },
            has_sectors: true,
            levels_tested_for_privacy: usize::MAX,
            live_values: effort.pick(
                &[32, 112, 224, 384],
                &[16, 48, 112, 160, 192, 224, 240, 288, 384, 512],
                &[16, 24, 32, 48, 56, 64, 96, 112, 128, 160, 192, 224, 240, 256, 288, 384, 512],
            ),
            local_words: effort.pick(&[8, 256], &[4, 16, 64, 512], &[4, 8, 16, 32, 64, 128, 256, 512, 1024]),
            texel_bits: 24,
            texture_chase_bytes: effort.pick(MIB, 2 * MIB, 2 * MIB),
            sm_workgroup: 1024,
            most_sms: 1024,
            overlap_bytes: 32 * MIB,
            // Past an L2 that may hold host memory too.
            mapped_bytes: effort.pick(128 * MIB, 256 * MIB, 256 * MIB),
            measures_mapped_latency: true,
            managed_bytes: effort.pick(32 * MIB, 64 * MIB, 512 * MIB),
        }
    }

    /// The largest power of two up to `wanted_bytes` of which `count` fit in memory.
    pub(crate) fn affordable(&self, wanted_bytes: u64, count: u64) -> Result<u64> {
        const LEAST_BYTES: u64 = 4 * MIB;
        let fitting = doubling(LEAST_BYTES, wanted_bytes.min(self.memory_bytes / count)).last();
        fitting.ok_or_else(|| Error::out_of_memory(2 * LEAST_BYTES * count, "working room"))
    }
}

/// At most half of what there is and most of what is free, since a driver that pages in silence would be measured in its place.
fn memory_allowance(gpu: &Gpu) -> u64 {
    /// Where the backend does not tell: half of a small card.
    const ASSUMED_BYTES: u64 = GIB;
    /// Enough for a thorough run.
    const CPU_BYTES: u64 = GIB + 256 * MIB;
    let device_bytes = gpu.memory_bytes().map_or(ASSUMED_BYTES, |bytes| bytes / 2);
    let device_bytes = gpu.free_memory_bytes().map_or(device_bytes, |free| device_bytes.min(free / 5 * 4));
    let host_bytes = host::system_memory().available_bytes / 2;
    match gpu.tuning() {
        Tuning::Software => host_bytes.min(CPU_BYTES),
        Tuning::Integrated => host_bytes.min(device_bytes),
        Tuning::Discrete => device_bytes,
    }
}

/// The powers of two from `first` to `last`, or their multiples.
pub(crate) fn doubling(first: u64, last: u64) -> impl Iterator<Item = u64> + Clone {
    std::iter::successors(Some(first), |x| x.checked_mul(2)).take_while(move |x| *x <= last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_slow_gpu_gets_smaller_sizes() {
        let sizes = |steps_a_second, bytes_a_second| {
            let settings =
                Settings::for_gpu(Tuning::Discrete, Effort::Default, Speed { steps_a_second, bytes_a_second });
            [settings.filling_threads, settings.array_bytes, settings.chase.largest_bytes]
        };
        assert_eq!(sizes(2e12, 1e11), [1 << 21, GIB, GIB]);
        assert_eq!(sizes(1e10, 4e9), [1 << 14, 128 * MIB, 512 * MIB]);
    }
}
