//! What each request costs under an architecture's rules.

use super::result::Counts;
use crate::emulate::{AccessSite, Mask, MemorySpace, Op, Program, Request};
use crate::hardware::Architecture;
use crate::shader::access::Piece;

/// The widest warp of any architecture.
const MAX_LANES: usize = 64;

/// Requests kept for each shared site, on which paddings are tried.
const KEPT_REQUESTS: usize = 256;

/// The active lanes of one machine access, each with its byte offset.
pub(super) type LaneOffsets = Vec<(u32, u32)>;

/// The distance from lane to lane, where most neighbours agree on it.
pub(super) fn usual_distance_bytes(lanes: &LaneOffsets) -> Option<u32> {
    let mut distances: Vec<u32> =
        lanes.windows(2).map(|pair| pair[0].1.abs_diff(pair[1].1) / (pair[1].0 - pair[0].0)).collect();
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
    /// The greatest that any lane touched.
    pub(super) last_offset_bytes: u64,
    /// The costliest request: its cost, and the bytes that a lane moves.
    pub(super) worst: Option<(u32, u32, LaneOffsets)>,
    /// The first requests, with the bytes that a lane moves.
    pub(super) kept: Vec<(u32, LaneOffsets)>,
}

impl Tally {
    pub(super) fn merge(&mut self, later: Self) {
        self.counts += later.counts;
        self.scattered_sectors += later.scattered_sectors;
        self.last_offset_bytes = self.last_offset_bytes.max(later.last_offset_bytes);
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

/// The last request at a site, and what it cost. The next is often the same but for a shift, as in a loop.
#[derive(Clone, Default)]
struct LastRequest {
    active: Mask,
    inside: Mask,
    /// Of its first lane, within a sector.
    phase_bytes: u64,
    /// By invocation, from the offset of the first.
    distances_bytes: Vec<u32>,
    /// From the offset of the first to the greatest.
    reach_bytes: u64,
    counts: Counts,
    scattered_sectors: u64,
}

/// One thread's counts of some workgroups.
pub(super) struct TrafficCounter<'a> {
    program: &'a Program,
    arch: &'a Architecture,
    /// These three are by site.
    tallies: Vec<Tally>,
    last_requests: Vec<LastRequest>,
    requests_to_keep: Vec<usize>,
}

/// One warp's part of a request. Lanes are bits.
struct WarpRequest<'a> {
    active: u64,
    touching: u64,
    offsets: &'a [u64],
}

impl<'a> TrafficCounter<'a> {
    pub(super) fn new(program: &'a Program, arch: &'a Architecture) -> Self {
        let last_requests = vec![LastRequest::default(); program.sites.len()];
        Self { program, arch, tallies: Vec::new(), last_requests, requests_to_keep: Vec::new() }
    }

    /// Starts on workgroups that follow those counted in `earlier`, which may be empty.
    pub(super) fn begin(&mut self, earlier: &[Tally]) {
        let sites = self.program.sites.len();
        self.tallies = vec![Tally::default(); sites];
        self.last_requests.iter_mut().for_each(|last| last.active = Mask::default());
        let keeps_requests =
            |site| self.program.variable_of(site).space == MemorySpace::Shared && self.arch.banks.is_some();
        let room = |site: usize| KEPT_REQUESTS - earlier.get(site).map_or(0, |tally| tally.kept.len());
        self.requests_to_keep = (0..sites).map(|site| if keeps_requests(site) { room(site) } else { 0 }).collect();
    }

    pub(super) fn finish(&mut self) -> Vec<Tally> {
        std::mem::take(&mut self.tallies)
    }

    pub(super) fn request(&mut self, request: &Request<'_>) {
        let tally = &mut self.tallies[request.site];
        let last = &mut self.last_requests[request.site];
        let room = self.requests_to_keep[request.site];
        let first_bytes = request.offsets[request.inside.span().start];
        let phase_bytes = first_bytes % u64::from(self.arch.sector_bytes);
        last.distances_bytes.resize(request.offsets.len(), 0);
        let has_moved = replace_distances(&mut last.distances_bytes, request, first_bytes);
        let is_alike = !has_moved
            && last.phase_bytes == phase_bytes
            && last.active == *request.active
            && last.inside == *request.inside;
        if !is_alike {
            last.reach_bytes = 0;
            let mut reach = |lane: usize| {
                last.reach_bytes = request.offsets[lane].saturating_sub(first_bytes).max(last.reach_bytes)
            };
            if self.program.variable_of(request.site).space == MemorySpace::Global {
                request.inside.for_each(&mut reach);
            }
        }
        if !request.inside.span().is_empty() {
            tally.last_offset_bytes = tally.last_offset_bytes.max(first_bytes + last.reach_bytes);
        }
        if is_alike && tally.kept.len() >= room {
            tally.counts += last.counts;
            tally.scattered_sectors += last.scattered_sectors;
            return;
        }
        let counts_before = std::mem::take(&mut tally.counts);
        let scattered_before = std::mem::take(&mut tally.scattered_sectors);
        let site = &self.program.sites[request.site];
        let space = self.program.variables[site.variable].space;
        let width = self.arch.lanes as usize;
        let span = request.active.span();
        for first in (span.start / width * width..span.end).step_by(width) {
            let [active, touching] = [request.active, request.inside].map(|mask| mask.warp(first, width) as u64);
            if active != 0 {
                count(
                    &WarpRequest { active, touching, offsets: &request.offsets[first..] },
                    site,
                    space,
                    self.arch,
                    room,
                    tally,
                );
            }
        }
        last.active = *request.active;
        last.inside = *request.inside;
        last.phase_bytes = phase_bytes;
        last.counts = tally.counts;
        last.scattered_sectors = tally.scattered_sectors;
        tally.counts += counts_before;
        tally.scattered_sectors += scattered_before;
    }
}

/// Tells whether any changed.
fn replace_distances(distances_bytes: &mut [u32], request: &Request<'_>, first_bytes: u64) -> bool {
    let mut changes = 0;
    let mut replace = |distance: &mut u32, offset: u64| {
        let new = offset.wrapping_sub(first_bytes) as u32;
        changes |= std::mem::replace(distance, new) ^ new;
    };
    let span = request.inside.span();
    if request.inside.is_dense() {
        distances_bytes[span.clone()]
            .iter_mut()
            .zip(&request.offsets[span])
            .for_each(|(distance, offset)| replace(distance, *offset));
    } else {
        request.inside.for_each(|lane| replace(&mut distances_bytes[lane], request.offsets[lane]));
    }
    changes != 0
}

fn lanes_in(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(lane)
    })
}

/// Adds `request` to its site's tally, which keeps up to `room` requests. A lane that is out of bounds is active, but
/// touches nothing.
fn count(
    request: &WarpRequest<'_>,
    site: &AccessSite,
    space: MemorySpace,
    arch: &Architecture,
    room: usize,
    tally: &mut Tally,
) {
    let touching = request.touching;
    for &Piece { offset_bytes, bytes } in &site.pieces {
        let lanes =
            || lanes_in(touching).map(|lane| (lane as u32, (request.offsets[lane] as u32).wrapping_add(offset_bytes)));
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
                // The gap that an idle lane leaves is no fault of the index.
                let is_apart = |((lane, offset), (next_lane, next_offset)): &((u32, u32), (u32, u32))| {
                    offset.abs_diff(*next_offset) > bytes.next_power_of_two() * (next_lane - lane)
                };
                let apart = || lanes().zip(lanes().skip(1)).filter(is_apart).count();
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
                if tally.kept.len() < room {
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
