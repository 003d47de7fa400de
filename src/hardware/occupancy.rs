//! How many blocks of a kernel fit on one SM, and what holds that number down.

use serde::{Deserialize, Serialize};

use super::architecture::Multiprocessor;
use super::{Architecture, Bytes};

/// The same on every chip with published figures.
const MAX_THREADS: u32 = 1024;

/// What one block of a kernel takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
pub struct Block {
    /// Invocations in a workgroup.
    pub threads: u32,
    /// 32-bit registers an invocation. If unknown, they are taken to be no limit.
    pub registers: Option<u32>,
    /// Its `var<workgroup>` memory.
    pub shared_bytes: u32,
    /// How much of the SM's L1 is asked to serve as shared memory; by default all that can.
    pub carveout_bytes: Option<u32>,
}

/// What an SM can run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Limit {
    /// Slots for warps, or the most threads in a block.
    Warps,
    /// Slots for blocks.
    Blocks,
    /// The register file.
    Registers,
    /// Shared memory.
    Shared,
}

/// How well a [`Block`] fills an SM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Occupancy {
    /// The architecture's name.
    pub arch: String,
    /// What was asked about.
    #[serde(flatten)]
    pub block: Block,
    /// Whether even one block fits.
    pub launchable: bool,
    /// Resident warps over the most that an SM holds, from 0 to 1.
    pub occupancy: f64,
    /// Resident blocks.
    pub blocks_per_sm: u32,
    /// Resident warps.
    pub warps_per_sm: u32,
    /// The most warps that an SM holds.
    pub max_warps_per_sm: u32,
    /// The SM's shared memory under the carveout.
    pub shared_per_sm_bytes: u32,
    /// Each resource that allows no further block.
    pub limited_by: Vec<Limit>,
    /// The largest block size with the highest occupancy, at the same registers and shared memory.
    pub best_threads: Option<u32>,
    /// The occupancy at `best_threads`.
    pub best_occupancy: f64,
    /// The largest block size that can launch, if any can.
    pub largest_threads: Option<u32>,
    /// Why it cannot launch.
    pub reason: Option<String>,
}

impl Architecture {
    /// Like `cudaOccupancyMaxActiveBlocksPerMultiprocessor`. `None` where the vendor publishes too little.
    pub fn occupancy(&self, block: Block) -> Option<Occupancy> {
        let sm = self.sm?;
        let limits = |threads| sm.blocks_by_limit(self.lanes, Block { threads, ..block });
        let blocks = |threads| limits(threads).into_iter().map(|(_, blocks)| blocks).min().unwrap_or(0);
        let warps = |threads: u32| blocks(threads) * threads.div_ceil(self.lanes);
        let share = |threads| f64::from(warps(threads)) / f64::from(sm.warps);
        let sizes = || (1..=MAX_THREADS / self.lanes).map(|warps| warps * self.lanes).filter(|size| blocks(*size) > 0);
        let blocks_per_sm = blocks(block.threads);
        let best_threads = sizes().max_by_key(|threads| warps(*threads));
        let tightest = limits(block.threads).into_iter().filter(|(_, blocks)| *blocks == blocks_per_sm);
        let limited_by: Vec<Limit> = tightest.map(|(limit, _)| limit).collect();
        let reasons = || limited_by.iter().map(|limit| sm.refusal(*limit, block)).collect::<Vec<_>>().join("; ");
        Some(Occupancy {
            arch: self.name.clone(),
            block,
            launchable: blocks_per_sm > 0,
            occupancy: share(block.threads),
            blocks_per_sm,
            warps_per_sm: warps(block.threads),
            max_warps_per_sm: sm.warps,
            shared_per_sm_bytes: sm.shared_bytes(block),
            best_threads,
            best_occupancy: best_threads.map_or(0.0, share),
            largest_threads: sizes().next_back(),
            reason: (blocks_per_sm == 0).then(reasons),
            limited_by,
        })
    }
}

impl Multiprocessor {
    fn blocks_by_limit(self, lanes: u32, block: Block) -> [(Limit, u32); 4] {
        let warps = block.threads.clamp(1, MAX_THREADS).div_ceil(lanes);
        let by_warps = if (1..=MAX_THREADS).contains(&block.threads) { self.warps / warps } else { 0 };
        let by_blocks = if self.lone_warps_are_free && warps == 1 { u32::MAX } else { self.blocks };
        let by_registers = match block.registers {
            None | Some(0) => u32::MAX,
            Some(registers) if registers > self.registers_a_thread => 0,
            Some(registers) => {
                let a_warp = (registers * lanes).next_multiple_of(self.register_unit);
                // Always as if over four partitions, so that what launches on 6.0 does on all of 6.x.
                let fits = a_warp * warps.next_multiple_of(4) <= self.registers_a_block;
                u32::from(fits) * (self.registers / self.partitions / a_warp * self.partitions / warps)
            }
        };
        let by_shared = self
            .shared_a_block(block)
            .map_or(0, |bytes| self.shared_bytes(block).checked_div(bytes).unwrap_or(u32::MAX));
        [
            (Limit::Warps, by_warps),
            (Limit::Blocks, by_blocks),
            (Limit::Registers, by_registers),
            (Limit::Shared, by_shared),
        ]
    }

    /// What the SM sets aside for one block, unless that is too much.
    fn shared_a_block(self, block: Block) -> Option<u32> {
        (block.shared_bytes <= self.shared_a_block_bytes)
            .then(|| (block.shared_bytes + self.reserved_bytes).next_multiple_of(self.shared_unit_bytes))
    }

    /// A carveout is rounded up to a size that the chip has, and further if one block needs more.
    fn shared_bytes(self, block: Block) -> u32 {
        let wanted = block.carveout_bytes.unwrap_or(u32::MAX).max(self.shared_a_block(block).unwrap_or(u32::MAX));
        let mut sizes = self.carveouts_kib.iter().map(|kib| kib << 10);
        sizes.clone().find(|bytes| *bytes >= wanted).or(sizes.next_back()).unwrap_or(0)
    }

    fn refusal(self, limit: Limit, block: Block) -> String {
        let registers = block.registers.unwrap_or(0);
        match limit {
            Limit::Warps | Limit::Blocks => format!("a block has 1 to {MAX_THREADS} threads, not {}", block.threads),
            Limit::Registers if registers > self.registers_a_thread => {
                format!("a thread has at most {} registers, not {registers}", self.registers_a_thread)
            }
            Limit::Registers => format!(
                "{} threads of {registers} registers, rounded up to whole warps, pass the {} that a block may have",
                block.threads, self.registers_a_block
            ),
            Limit::Shared => format!(
                "a block has at most {} of shared memory, not {} bytes",
                Bytes(self.shared_a_block_bytes.into()),
                block.shared_bytes
            ),
        }
    }
}
