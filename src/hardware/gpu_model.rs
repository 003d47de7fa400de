//! The figures of one GPU, from which a kernel's time on it is predicted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Architecture, Banks, Block, GIB, Vendor};

/// The least that caches keep apart, on any GPU.
pub(crate) const GRANULE_BYTES: u32 = 32;

/// A GPU, as a file in `gpus/` or a user's own describes it. Cycles are the SM's, and a rate is the whole chip's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct GpuModel {
    /// What predictions call it.
    pub name: String,
    /// Words of the names of the adapters that it stands for.
    #[serde(default)]
    pub adapters: Vec<String>,
    /// Whether its predictions have been held against measurements of this very GPU.
    #[serde(default)]
    pub is_validated: bool,
    /// Its [`Architecture`], which settles the warp and the occupancy.
    pub arch: String,
    /// SMs; on AMD's GPUs CUs, and on Apple's cores.
    pub sms: u32,
    /// Under load.
    pub clock_mhz: f64,
    /// Of shared memory.
    pub banks: u32,
    /// A limit beyond the architecture's.
    pub max_warps_per_sm: Option<u32>,
    /// A limit beyond the architecture's.
    pub max_blocks_per_sm: Option<u32>,
    /// Whether its compiler joins accesses to neighbouring elements of a buffer, whatever their alignment.
    pub merges_array_accesses: bool,
    /// The copies that its compiler makes of a short loop whose count it does not know.
    pub loop_copies: u32,
    /// Starting work.
    pub launch: LaunchCosts,
    /// Arithmetic.
    pub issue: IssueRates,
    /// Shared memory.
    pub shared: SharedMemory,
    /// The cache in each SM.
    pub l1: L1Cache,
    /// The cache behind it.
    pub l2: L2Cache,
    /// A cache in front of DRAM, if there is one.
    pub l3: Option<L3Cache>,
    /// Main memory.
    pub dram: Dram,
    /// What all GPUs share.
    pub fit: Fit,
    /// By key: where its figure comes from.
    #[serde(skip)]
    pub(super) sources: BTreeMap<String, String>,
}

/// What it takes to start work.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LaunchCosts {
    /// Of one launch among many in a queue.
    pub overhead_ns: f64,
    /// From the end of a workgroup to the start of the next in its place.
    pub turnaround_ns: f64,
    /// Whether a workgroup keeps its place until L2 has its stores.
    pub waits_for_stores: bool,
    /// The most that start.
    pub workgroups_per_ns: f64,
    /// The most that start, where that is a limit.
    pub warps_per_ns: Option<f64>,
}

/// The lanes that one SM serves in a cycle.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct IssueRates {
    /// Of any instruction.
    pub lanes: f64,
    /// Of `f32` and `f16` arithmetic.
    pub float_lanes: f64,
    /// Of integer arithmetic and logic.
    pub integer_lanes: f64,
    /// Of reciprocals, roots, exponentials and sines.
    pub special_lanes: f64,
    /// Of `f64` arithmetic.
    pub double_lanes: f64,
}

/// `var<workgroup>`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SharedMemory {
    /// Of a load.
    pub latency_cycles: f64,
}

/// An SM's cache, which writes through.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct L1Cache {
    /// In each SM.
    pub bytes: u64,
    /// Whether shared memory takes its room from L1, and goes through the same pipe.
    pub holds_shared: bool,
    /// In every cache: 64 or 128.
    pub line_bytes: u32,
    /// The least that a miss fetches.
    pub sector_bytes: u32,
    /// Of a hit.
    pub latency_cycles: f64,
    /// What its banks deliver.
    pub bytes_per_cycle: u32,
    /// The lines that it looks up.
    pub lines_per_cycle: f64,
    /// What any request takes.
    pub least_cycles: f64,
}

/// The cache that SMs share, which writes back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct L2Cache {
    /// Of all parts together.
    pub bytes: u64,
    /// Each part serves its share of the SMs, and keeps its own copy of what they read.
    pub parts: u32,
    /// Of a hit in an SM's own part.
    pub latency_cycles: f64,
    /// Of a hit in another part, where each line has a home that a miss goes through.
    pub far_latency_cycles: Option<f64>,
    /// Of reads.
    pub gb_per_s: f64,
    /// Of writes of whole lines.
    pub write_gb_per_s: f64,
}

/// AMD's Infinity Cache, or Apple's system cache.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct L3Cache {
    /// Its size.
    pub bytes: u64,
    /// Of a hit.
    pub latency_cycles: f64,
    /// Of reads and writes together.
    pub gb_per_s: f64,
}

/// Main memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Dram {
    /// What reads sustain, which is less than the rated peak.
    pub gb_per_s: f64,
    /// The rate of writes over that of reads.
    pub write_ratio: f64,
    /// What is left of those rates while reads and writes take turns.
    pub mixed_ratio: f64,
    /// The least that a miss fetches.
    pub fetch_bytes: u32,
    /// Of a load that misses every cache.
    pub latency_cycles: f64,
}

/// The parameters that are fitted, once for all GPUs and kernels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Fit {
    /// Of the norm that joins waiting and working. 1 adds them, and a large one takes the longer.
    pub latency_exponent: f64,
    /// Of the norm that joins the units' times.
    pub throughput_exponent: f64,
    /// What each warp adds to the turnaround of its workgroup.
    pub warp_start_ns: f64,
    /// For a warp that runs alone.
    pub cycles_per_instruction: f64,
    /// The share of a line's write that even one sector of it costs.
    pub write_overhead: f64,
    /// The share of their peak that multiply-adds reach where they could fill every slot of four schedulers.
    pub wide_float_efficiency: f64,
    /// What is left with these: the mean error of a predicted time, as a share of the measured one.
    pub mean_error: f64,
}

impl GpuModel {
    /// The rules that it counts by.
    pub fn architecture(&self) -> Architecture {
        let mut arch = self.arch.parse().unwrap_or_else(|_| Architecture::typical_of(Vendor::Other));
        arch.banks = Some(Banks { count: self.banks, crossed: arch.banks.is_some_and(|banks| banks.crossed) });
        arch
    }

    /// How many of `block`, in warps of `lanes`, run on an SM at once. 0 if it cannot launch.
    pub(crate) fn resident_blocks(&self, block: Block, lanes: u32) -> u32 {
        let arch = self.architecture().with_lanes(lanes);
        let by_arch = arch.occupancy(block).map(|occupancy| occupancy.blocks_per_sm.div_ceil(arch.sms_a_unit()));
        let by_warps = self.max_warps_per_sm.map(|warps| warps / block.threads.div_ceil(arch.lanes));
        [by_arch, by_warps, self.max_blocks_per_sm].into_iter().flatten().min().unwrap_or(1)
    }

    pub(crate) fn last_cache_bytes(&self) -> u64 {
        self.l3.map_or(self.l2.bytes, |l3| l3.bytes)
    }

    /// What is wrong with figures that are each positive.
    pub(super) fn problem(&self) -> Option<String> {
        /// Caches are simulated line by line, so these bound the memory that a prediction takes.
        const MOST_SMS: u32 = 4096;
        const MOST_CACHE_BYTES: u64 = 4 * GIB;
        const MOST_WARPS: u32 = 128;
        const MOST_LOOP_COPIES: u32 = 32;
        let arch = match self.arch.parse::<Architecture>() {
            Ok(arch) => arch,
            Err(unknown) => return Some(format!("`arch`: {unknown}")),
        };
        let is_one_of = |value: u32, least: u32, most: u32| value.is_power_of_two() && (least..=most).contains(&value);
        let line_bytes = self.l1.line_bytes;
        let l1_bytes = self.l1.bytes.saturating_mul(self.sms.into());
        let rules = [
            (!self.name.trim().is_empty(), "`name` cannot be empty"),
            (self.clock_mhz >= 1.0, "`clock_mhz` must be at least 1"),
            (self.dram.mixed_ratio <= 1.0, "`dram.mixed_ratio` can be at most 1"),
            (self.fit.write_overhead <= 1.0, "`fit.write_overhead` can be at most 1"),
            (
                self.fit.latency_exponent.min(self.fit.throughput_exponent) >= 1.0,
                "the exponents of `fit` must be at least 1",
            ),
            (self.sms <= MOST_SMS, "`sms` can be at most 4096"),
            (is_one_of(self.banks, 8, 64), "`banks` must be 8, 16, 32 or 64"),
            (is_one_of(line_bytes, 64, 128), "`l1.line_bytes` must be 64 or 128"),
            (is_one_of(self.l1.sector_bytes, GRANULE_BYTES, line_bytes), "`l1.sector_bytes` must be 32, 64 or a line"),
            (
                is_one_of(self.dram.fetch_bytes, GRANULE_BYTES, line_bytes),
                "`dram.fetch_bytes` must be 32, 64 or a line",
            ),
            (is_one_of(self.l1.bytes_per_cycle, 32, 256), "`l1.bytes_per_cycle` must be 32, 64, 128 or 256"),
            (self.l1.bytes >= line_bytes.into(), "`l1.bytes` is in bytes, and must hold a line"),
            (self.l2.bytes >= self.l1.bytes, "`l2.bytes` is in bytes, and must be at least `l1.bytes`"),
            (self.last_cache_bytes() >= self.l2.bytes, "`l3.bytes` is in bytes, and must be at least `l2.bytes`"),
            (l1_bytes.max(self.last_cache_bytes()) <= MOST_CACHE_BYTES, "a level of cache can hold at most 4 GiB"),
            (self.loop_copies <= MOST_LOOP_COPIES, "`loop_copies` can be at most 32"),
            (self.l2.parts <= self.sms, "`l2.parts` can be at most `sms`"),
            (
                arch.shared_per_sm_bytes().is_some() || self.max_warps_per_sm.is_some_and(|warps| warps <= MOST_WARPS),
                "this architecture needs a `max_warps_per_sm`, of at most 128",
            ),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, rule)| rule.into())
    }
}
