//! What each request costs under an architecture's rules.

use super::replay::{MAX_LANES, Request, lanes_in};
use super::{Counts, MemorySpace, Op};
use crate::hardware::Architecture;
use crate::shader::access::Piece;
use crate::shader::sites::Legend;

/// Requests kept for each shared site, on which paddings are tried.
const KEPT_REQUESTS: usize = 256;

/// The active lanes of one machine access, each with its byte offset.
pub(super) type LaneOffsets = Vec<(u32, u32)>;

/// The distance from lane to lane, where most neighbours agree on it.
pub(super) fn usual_distance_bytes(lanes: &LaneOffsets) -> Option<u32> {
    let mut distances: Vec<u32> = lanes.windows(2).map(|pair| pair[0].1.abs_diff(pair[1].1)).collect();
    distances.sort_unstable();
    distances.chunk_by(|a, b| a == b).find(|same| 2 * same.len() > distances.len() && same[0] > 0).map(|same| same[0])
}

/// All that is known of one site's requests.
#[derive(Clone, Default)]
pub(super) struct Tally {
    pub(super) counts: Counts,
    /// Sectors above the ideal, in requests whose neighbouring lanes are mostly apart.
    pub(super) scattered_sectors: u64,
    /// Whether the lanes of any request differed in their offsets.
    pub(super) varies_by_lane: bool,
    /// The costliest request: its cost, and the bytes that a lane moves.
    pub(super) worst: Option<(u32, u32, LaneOffsets)>,
    /// The first requests, with the bytes that a lane moves.
    pub(super) kept: Vec<(u32, LaneOffsets)>,
}

impl Tally {
    pub(super) fn merge(&mut self, later: Self) {
        self.counts += later.counts;
        self.scattered_sectors += later.scattered_sectors;
        self.varies_by_lane |= later.varies_by_lane;
        self.kept.extend(later.kept.into_iter().take(KEPT_REQUESTS - self.kept.len()));
        if let Some((cost, bytes, lanes)) = later.worst {
            self.note_cost(cost, bytes, || lanes);
        }
    }

    fn note_cost(&mut self, cost: u32, bytes: u32, lanes: impl FnOnce() -> LaneOffsets) {
        if self.worst.as_ref().is_none_or(|(worst, ..)| cost > *worst) {
            self.worst = Some((cost, bytes, lanes()));
        }
    }
}

/// How many different keys there are, and the most that are equal.
fn distinct(keys: impl Iterator<Item = u32>) -> (u32, u32) {
    let mut all = [0; MAX_LANES];
    let mut len = 0;
    for (place, key) in all.iter_mut().zip(keys) {
        *place = key;
        len += 1;
    }
    let all = &mut all[..len];
    if !all.is_sorted() {
        all.sort_unstable();
    }
    all.chunk_by(|a, b| a == b).fold((0, 0), |(count, most), same| (count + 1, most.max(same.len() as u32)))
}

/// Adds `request` to its site's tally. A lane that is out of bounds is active, but touches nothing.
pub(super) fn count(request: &Request, legend: &Legend, arch: &Architecture, tally: &mut Tally) {
    let site = &legend.sites[request.site];
    let space = legend.places[site.place].space;
    let touching = request.active & !request.out_of_bounds;
    for &Piece { offset_bytes, bytes } in &site.pieces {
        let lanes = || lanes_in(touching).map(|lane| (lane as u32, request.offsets[lane] + offset_bytes));
        let offsets = || lanes().map(|(_, offset)| offset);
        let asked_bytes = touching.count_ones() * bytes;
        let sector_bits = arch.sector_bytes.ilog2();
        let mut counts = Counts {
            requests: 1,
            active_lanes: request.active.count_ones().into(),
            asked_bytes: asked_bytes.into(),
            ..Counts::default()
        };
        let (cost, unit_bytes) = match (space, arch.banks) {
            (MemorySpace::Global, _) => {
                let sectors = distinct(offsets().map(|offset| offset >> sector_bits)).0;
                let ideal = asked_bytes.div_ceil(arch.sector_bytes);
                counts.sectors = sectors.into();
                counts.ideal_sectors = ideal.into();
                let apart = || {
                    offsets().zip(offsets().skip(1)).filter(|(a, b)| a.abs_diff(*b) > bytes.next_power_of_two()).count()
                };
                if sectors > ideal && 2 * apart() >= touching.count_ones() as usize {
                    tally.scattered_sectors += u64::from(sectors - ideal);
                }
                (sectors, arch.sector_bytes)
            }
            (MemorySpace::Local, _) => {
                // Words are interleaved by lane, so a sector holds the same word of neighbouring lanes.
                let sector = |(lane, offset): (u32, u32)| {
                    ((offset / 4).wrapping_mul(MAX_LANES as u32).wrapping_add(lane)) >> (sector_bits - 2)
                };
                let sectors = distinct(lanes().map(sector)).0 * bytes.div_ceil(4);
                counts.sectors = sectors.into();
                counts.ideal_sectors = asked_bytes.div_ceil(arch.sector_bytes).into();
                tally.varies_by_lane = tally.varies_by_lane || distinct(offsets()).0 > 1;
                (sectors, arch.sector_bytes)
            }
            (MemorySpace::Shared, Some(banks)) => {
                let wavefronts = banks.wavefronts(lanes(), bytes.next_power_of_two(), site.op == Op::Load);
                counts.wavefronts = wavefronts.total.into();
                counts.conflicts = wavefronts.conflicts.into();
                if tally.kept.len() < KEPT_REQUESTS {
                    tally.kept.push((bytes, lanes().collect()));
                }
                (wavefronts.total, 4 * banks.count)
            }
            (MemorySpace::Shared, None) => (touching.count_ones(), bytes),
            (MemorySpace::Constant | MemorySpace::Texture, _) => {
                let addresses = if site.is_indexed { distinct(offsets()).0 } else { touching.count_ones().min(1) };
                counts.addresses = addresses.into();
                (addresses, bytes)
            }
        };
        if site.op == Op::Atomic {
            counts.contention = distinct(offsets()).1.into();
        }
        counts.moved_bytes = (cost * unit_bytes).into();
        tally.counts += counts;
        tally.note_cost(cost, bytes, || lanes().collect());
    }
}
