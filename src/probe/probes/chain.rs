//! The random cycle that `chase.wgsl` follows, as the host computes it.

use crate::probe::harness::check::sum;

/// No cache line is shorter.
pub(crate) const PART_BYTES: u64 = 64;
const PART_WORDS: u32 = PART_BYTES as u32 / 4;
pub(crate) const LOADS_A_TURN: u32 = 16;

/// `Chain` in `chase.wgsl`.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Chain {
    blocks: u32,
    bits: u32,
    seed: u32,
    first_node: u32,
    pub(crate) position: u32,
    pub(crate) count: u32,
    pub(crate) turns: u32,
    pub(crate) start: u32,
    /// The parts of a node, each of which has its lane.
    pub(crate) chasers: u32,
    pub(crate) apart: u32,
}

impl Chain {
    /// A whole cycle through `bytes` from `first_byte` on.
    pub(crate) fn new(bytes: u64, first_byte: u64, parts: u32, seed: u32) -> Self {
        let node_bytes = PART_BYTES * u64::from(parts);
        let nodes = (bytes / node_bytes) as u32;
        let bits = nodes.trailing_zeros();
        let first_node = (first_byte / node_bytes) as u32;
        Self { blocks: nodes >> bits, bits, seed, first_node, count: nodes, chasers: parts, ..Self::default() }
    }

    pub(crate) fn nodes(self) -> u32 {
        self.blocks << self.bits
    }

    pub(crate) fn node_bytes(self) -> u64 {
        PART_BYTES * u64::from(self.chasers)
    }

    pub(crate) fn bytes(self) -> u64 {
        u64::from(self.nodes()) * self.node_bytes()
    }

    /// The twin of `word_at`.
    pub(crate) fn word_at(self, position: u32) -> u32 {
        let wrapped = position % self.nodes();
        let mask = (1 << self.bits) - 1;
        let half = self.bits.div_ceil(2);
        let block = wrapped >> self.bits;
        let low = wrapped.wrapping_add(self.seed).wrapping_add(block.wrapping_mul(0x632b_e5ab));
        let low = low.wrapping_mul(0x9e37_79b1) & mask;
        let low = (low ^ (low >> half)).wrapping_mul(0x85eb_ca6b + 2 * block).wrapping_add(self.seed) & mask;
        let low = (low ^ (low >> half)).wrapping_mul(0xc2b2_ae35) & mask;
        let low = low ^ (low >> half);
        let scrambled = low.wrapping_add(self.seed).wrapping_mul(low | 1).wrapping_mul(0x27d4_eb2f) >> 16;
        let high = (block + ((scrambled * self.blocks) >> 16)) % self.blocks;
        (self.first_node + ((high << self.bits) | low)) * self.chasers * PART_WORDS
    }

    /// The sum of a workgroup's `ends`, where its chase starts at `start_position`.
    pub(crate) fn sum_of_ends(self, start_position: u32) -> u32 {
        let parts = self.chasers;
        let node_sum = |word: u32| (0..parts).map(|part| word + part * PART_WORDS).fold(0, u32::wrapping_add);
        // A whole lap loads the address of every node once, in whatever order.
        let warmed = match self.count == self.nodes() {
            true => sum(self.count, |node| node_sum((self.first_node + node) * parts * PART_WORDS)),
            false => sum(self.count, |step| node_sum(self.word_at(self.position + step + 1))),
        };
        let end = self.word_at(start_position + self.turns * LOADS_A_TURN);
        warmed.wrapping_add(node_sum(end)).wrapping_add(parts * self.turns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::Tuning;
    use crate::hardware::{KIB, MIB};
    use crate::probe::Effort;
    use crate::probe::harness::settings::{Settings, Speed};

    /// The lines that each step of a lap touches.
    fn lap(chain: Chain, line_bytes: u32) -> Vec<u32> {
        let of_step = |position| {
            let parts =
                (0..chain.chasers).map(move |part| 4 * (chain.word_at(position) + part * PART_WORDS) / line_bytes);
            let mut lines: Vec<u32> = parts.collect();
            lines.dedup();
            lines
        };
        (0..chain.nodes()).flat_map(of_step).collect()
    }

    #[test]
    fn a_gpus_chain_touches_every_line_once_a_lap_whether_lines_are_64_or_128_bytes() {
        let speed = Speed { steps_a_second: 1e12, bytes_a_second: 1e12 };
        let parts = Settings::for_gpu(Tuning::Discrete, Effort::Default, speed).chase.parts;
        for bytes in [2 * KIB, 10 * KIB, 44 * KIB, 15 * MIB / 8] {
            for (parts, line_bytes) in [(parts, 64), (parts, 128), (1, 64)] {
                let mut lines = lap(Chain::new(bytes, 512, parts, 7), line_bytes);
                lines.sort_unstable();
                assert!(
                    lines.into_iter().eq(512 / line_bytes..(512 + bytes as u32) / line_bytes),
                    "{bytes} {line_bytes}"
                );
            }
        }
    }

    #[test]
    fn no_prefetcher_can_follow_a_chain() {
        for bytes in [2 * KIB, 10 * KIB, 44 * KIB, 15 * MIB / 8] {
            let lines = lap(Chain::new(bytes, 320, 1, 7), 64);
            let mut strides: Vec<u32> = lines.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
            strides.sort_unstable();
            strides.dedup();
            assert!(strides.len() > lines.len() / 3, "{bytes}: only {} strides", strides.len());
        }
    }
}
