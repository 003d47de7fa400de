//! From a warp's addresses to the cache lines that it touches.

use super::setup::Setup;
use crate::emulate::{MemorySpace, Request, Storage};
use crate::hardware::GRANULE_BYTES;

/// The widest warp of any architecture.
pub(super) const MAX_LANES: usize = 64;
/// A texture is laid out in square tiles of this many texels a side, each in Z-order.
const TILE_BITS: u32 = 4;
/// Buffers start at multiples of this, as drivers place them.
const ALLOCATION_BYTES: u64 = 2 << 20;
const WORD_BYTES: u64 = 4;

/// A line, and a bit for each of its granules. Lines that are 2²⁸ apart are taken for the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CacheLine(pub(super) u32);

impl CacheLine {
    const MASK_BITS: u32 = 4;

    pub(super) fn new(number: u32, granules: u8) -> Self {
        Self(number << Self::MASK_BITS | u32::from(granules))
    }

    pub(super) fn number(self) -> u32 {
        self.0 >> Self::MASK_BITS
    }

    pub(super) fn granules(self) -> u8 {
        (self.0 % (1 << Self::MASK_BITS)) as u8
    }

    pub(super) fn with(self, granules: u8) -> Self {
        Self::new(self.number(), granules)
    }

    pub(super) fn bytes(self) -> u32 {
        self.granules().count_ones() * GRANULE_BYTES
    }

    /// With all of each unit of `unit_bytes` that it touches.
    pub(super) fn rounded(self, unit_bytes: u32) -> Self {
        let granules = self.granules();
        self.with(match unit_bytes / GRANULE_BYTES {
            1 => granules,
            2 => ((granules | granules >> 1) & 0b0101) * 0b11,
            _ => 0b1111,
        })
    }
}

/// Where a launch's variables lie in the GPU's memory.
pub(super) struct MemoryMap<'a> {
    setup: &'a Setup<'a>,
    /// By variable.
    starts_bytes: Vec<u64>,
    /// The workgroups' local memories follow all buffers.
    pub(super) local_start_bytes: u64,
    pub(super) local_bytes_a_group: u64,
}

/// The lanes of one warp that touch memory, each with its address.
pub(super) struct WarpAccess {
    pub(super) lanes: [u32; MAX_LANES],
    pub(super) addresses: [u64; MAX_LANES],
    pub(super) len: usize,
}

fn spread_bits(bits: u64) -> u64 {
    let pairs = (bits | bits << 2) & 0b0011_0011;
    (pairs | pairs << 1) & 0b0101_0101
}

/// The place of a texel in tiles, from its place in rows.
fn tiled(texel: u64, width: u64) -> u64 {
    const SIDE: u64 = 1 << TILE_BITS;
    let [x, y] = [texel % width, texel / width];
    let tile = y / SIDE * width.div_ceil(SIDE) + x / SIDE;
    tile * SIDE * SIDE + spread_bits(x % SIDE) + 2 * spread_bits(y % SIDE)
}

impl<'a> MemoryMap<'a> {
    pub(super) fn new(setup: &'a Setup<'a>) -> Self {
        let program = setup.program;
        let mut memory_starts = Vec::new();
        let mut end_bytes = 0;
        for memory in &setup.inputs.memories {
            memory_starts.push(end_bytes);
            // The spare room is for a texture's partial tiles.
            end_bytes += (memory.len_bytes() as u64 + ALLOCATION_BYTES).next_multiple_of(ALLOCATION_BYTES);
        }
        let start_bytes = |storage| match storage {
            Storage::Bound { memory, offset_bytes } => memory_starts[memory] + offset_bytes,
            Storage::Workgroup { offset_bytes } | Storage::Invocation { offset_bytes } => offset_bytes,
            Storage::Registers => 0,
        };
        let lanes = program.invocations().next_multiple_of(program.subgroup_size) as u64;
        Self {
            setup,
            starts_bytes: program.variables.iter().map(|variable| start_bytes(variable.storage)).collect(),
            local_start_bytes: end_bytes,
            local_bytes_a_group: program.invocation_bytes * lanes,
        }
    }

    /// Calls `visit` for each warp of `request`, with the piece of the access that is `within_bytes` from its start.
    pub(super) fn each_warp(&self, request: &Request<'_>, within_bytes: u32, mut visit: impl FnMut(&WarpAccess)) {
        let program = self.setup.program;
        let variable = program.variable_of(request.site);
        let start_bytes = self.starts_bytes[program.sites[request.site].variable] + u64::from(within_bytes);
        let width = program.subgroup_size;
        let span = request.inside.span();
        let mut warp = WarpAccess { lanes: [0; MAX_LANES], addresses: [0; MAX_LANES], len: 0 };
        for first in (span.start / width * width..span.end).step_by(width) {
            let mut touching = request.inside.warp(first, width) as u64;
            warp.len = 0;
            while touching != 0 {
                let lane = touching.trailing_zeros();
                touching &= touching - 1;
                warp.lanes[warp.len] = lane;
                warp.addresses[warp.len] = request.offsets[first + lane as usize];
                warp.len += 1;
            }
            let addresses = warp.addresses[..warp.len].iter_mut();
            match (variable.space, variable.texels) {
                (_, Some(([row_texels, rows, _], texel_bytes))) if rows > 1 => addresses.for_each(|address| {
                    let texel_bytes = u64::from(texel_bytes);
                    *address = start_bytes + tiled(*address / texel_bytes, row_texels.into()) * texel_bytes;
                }),
                // Words are interleaved by lane.
                (MemorySpace::Local, _) => addresses.zip(warp.lanes).for_each(|(address, lane)| {
                    let word = (start_bytes + *address) / WORD_BYTES;
                    *address =
                        first as u64 * program.invocation_bytes + (word * width as u64 + u64::from(lane)) * WORD_BYTES;
                }),
                _ => addresses.for_each(|address| *address += start_bytes),
            }
            if warp.len > 0 {
                visit(&warp);
            }
        }
    }
}

impl WarpAccess {
    pub(super) fn addresses(&self) -> &[u64] {
        &self.addresses[..self.len]
    }

    /// Appends its lines, each once and in order.
    pub(super) fn push_lines(&self, line_bytes: u32, lines: &mut Vec<CacheLine>) {
        let line_bits = line_bytes.ilog2();
        let line_of = |address: u64| {
            let granule = (address as u32 & (line_bytes - 1)) / GRANULE_BYTES;
            CacheLine::new((address >> line_bits) as u32, 1 << granule)
        };
        let first = lines.len();
        let mut is_in_order = true;
        let mut current = line_of(self.addresses[0]);
        for line in self.addresses().iter().map(|address| line_of(*address)) {
            if line.number() == current.number() {
                current.0 |= line.0;
            } else {
                is_in_order &= line > current;
                lines.push(std::mem::replace(&mut current, line));
            }
        }
        lines.push(current);
        if is_in_order {
            return;
        }
        lines[first..].sort_unstable();
        let mut last = first;
        for index in first + 1..lines.len() {
            if lines[index].number() == lines[last].number() {
                lines[last].0 |= lines[index].0;
            } else {
                last += 1;
                lines[last] = lines[index];
            }
        }
        lines.truncate(last + 1);
    }

    /// How many addresses it has, and the most lanes on one.
    pub(super) fn distinct(&self) -> (usize, usize) {
        let mut sorted = self.addresses;
        sorted[..self.len].sort_unstable();
        let runs = || sorted[..self.len].chunk_by(|a, b| a == b);
        (runs().count(), runs().map(<[u64]>::len).max().unwrap_or(0))
    }
}
