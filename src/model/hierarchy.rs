//! All of a GPU's caches, and what passes between them.

use naga::FastHashMap;
use serde::{Deserialize, Serialize};

use super::cache::{Cache, scatter};
use super::requests::CacheLine;
use crate::hardware::{GRANULE_BYTES, GpuModel};

/// Lines have their home in one part of L2 in runs of this many.
const HOME_RUN_LINES: u32 = 32;

/// The places beyond L1 that a load can be served from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Depth {
    L2,
    FarL2,
    L3,
    Dram,
}

impl Depth {
    pub(super) const ALL: [Self; 4] = [Self::L2, Self::FarL2, Self::L3, Self::Dram];

    pub(super) fn latency_cycles(self, model: &GpuModel) -> f64 {
        match self {
            Self::L2 => model.l2.latency_cycles,
            Self::FarL2 => model.l2.far_latency_cycles.unwrap_or(0.0).max(model.l2.latency_cycles),
            Self::L3 => model.l3.map_or(0.0, |l3| l3.latency_cycles).max(Self::FarL2.latency_cycles(model)),
            Self::Dram => model.dram.latency_cycles.max(Self::L3.latency_cycles(model)),
        }
    }
}

/// What some accesses move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Traffic {
    /// Of warps.
    pub(super) requests: f64,
    /// What loads ask of L1, in whole sectors.
    pub(super) l1_bytes: f64,
    pub(super) l2_read_bytes: f64,
    /// What L2 lacked of that.
    pub(super) l2_missed_bytes: f64,
    pub(super) l2_write_lines: f64,
    pub(super) l2_write_bytes: f64,
    pub(super) l3_bytes: f64,
    pub(super) dram_read_bytes: f64,
    pub(super) dram_write_bytes: f64,
    /// One for all warps of a workgroup together.
    pub(super) accesses: f64,
    /// By [`Depth`]: those of which some line had to go that far.
    pub(super) reaching: [f64; 4],
}

impl Traffic {
    pub(super) fn add(&mut self, other: &Self, weight: f64) {
        self.requests += weight * other.requests;
        self.l1_bytes += weight * other.l1_bytes;
        self.l2_read_bytes += weight * other.l2_read_bytes;
        self.l2_missed_bytes += weight * other.l2_missed_bytes;
        self.l2_write_lines += weight * other.l2_write_lines;
        self.l2_write_bytes += weight * other.l2_write_bytes;
        self.l3_bytes += weight * other.l3_bytes;
        self.dram_read_bytes += weight * other.dram_read_bytes;
        self.dram_write_bytes += weight * other.dram_write_bytes;
        self.accesses += weight * other.accesses;
        self.reaching.iter_mut().zip(other.reaching).for_each(|(own, other)| *own += weight * other);
    }

    pub(super) fn times(&self, factor: f64) -> Self {
        let mut scaled = Self::default();
        scaled.add(self, factor);
        scaled
    }

    fn reach(&mut self, depth: Depth) {
        self.reaching[..=depth as usize].fill(1.0);
    }
}

/// The updates that take turns on each line, and the site of the last.
pub(super) type UpdatesByLine = FastHashMap<u32, (f64, usize)>;

pub(super) struct Hierarchy<'a> {
    model: &'a GpuModel,
    /// By SM.
    l1: Vec<Cache>,
    /// By part.
    l2: Vec<Cache>,
    l3: Option<Cache>,
}

/// One access by a workgroup, on its way through the caches.
pub(super) struct Passage<'h, 'a> {
    caches: &'h mut Hierarchy<'a>,
    sm: usize,
    own_part: usize,
    weight: f32,
    pub(super) traffic: Traffic,
}

impl<'a> Hierarchy<'a> {
    /// `shared_bytes` is what an SM's workgroups take together.
    pub(super) fn new(model: &'a GpuModel, shared_bytes: u64) -> Self {
        /// However much shared memory is asked for, NVIDIA's GPUs leave L1 about this share of their common room.
        const LEAST_L1_DIVISOR: u64 = 8;
        let cache = |bytes: u64| Cache::new(bytes / u64::from(model.l1.line_bytes));
        let taken_bytes = if model.l1.holds_shared { shared_bytes } else { 0 };
        let l1_bytes = model.l1.bytes.saturating_sub(taken_bytes).max(model.l1.bytes / LEAST_L1_DIVISOR);
        Self {
            model,
            l1: (0..model.sms).map(|_| cache(l1_bytes)).collect(),
            l2: (0..model.l2.parts).map(|_| cache(model.l2.bytes / u64::from(model.l2.parts))).collect(),
            l3: model.l3.map(|l3| cache(l3.bytes)),
        }
    }

    fn last_level(&self) -> &[Cache] {
        self.l3.as_ref().map_or(&self.l2, std::slice::from_ref)
    }

    /// Whether as much has come into the last level as it holds.
    pub(super) fn has_filled(&self) -> bool {
        self.last_level().iter().map(|cache| cache.fills).sum::<u64>()
            >= self.last_level().iter().map(Cache::lines).sum()
    }

    /// What has not reached DRAM when a launch ends. Hardware writes back early once half of its cache is dirty.
    pub(super) fn lingering_bytes(&self) -> f64 {
        let dirty_bytes = self.last_level().iter().map(Cache::dirty_granules).sum::<u64>() * u64::from(GRANULE_BYTES);
        dirty_bytes.min(self.model.last_cache_bytes() / 2) as f64
    }

    /// Only the caches that SMs share outlast a launch.
    pub(super) fn start_launch(&mut self) {
        self.l1.iter_mut().for_each(Cache::clear);
        self.l2.iter_mut().chain(&mut self.l3).for_each(|cache| cache.fills = 0);
    }

    pub(super) fn empty_l1(&mut self, sm: usize) {
        self.l1[sm].clear();
    }

    pub(super) fn age(&mut self, sm: usize) {
        self.l2.iter_mut().chain(&mut self.l3).chain([&mut self.l1[sm]]).for_each(Cache::age);
    }

    pub(super) fn passage(&mut self, sm: usize, weight: f32) -> Passage<'_, 'a> {
        // Workgroups are dealt to the parts in turn.
        let own_part = sm % self.l2.len();
        Passage { caches: self, sm, own_part, weight, traffic: Traffic { accesses: 1.0, ..Traffic::default() } }
    }
}

impl Passage<'_, '_> {
    fn home(&self, line: CacheLine) -> usize {
        match self.caches.model.l2.far_latency_cycles {
            Some(_) => {
                ((u64::from(scatter(line.number() / HOME_RUN_LINES)) * self.caches.l2.len() as u64) >> u32::BITS)
                    as usize
            }
            None => self.own_part,
        }
    }

    #[inline(always)]
    pub(super) fn load(&mut self, line: CacheLine) {
        let wanted = line.rounded(self.caches.model.l1.sector_bytes);
        self.traffic.l1_bytes += f64::from(wanted.bytes());
        let missing = self.caches.l1[self.sm].read(wanted, self.weight);
        if missing.granules() != 0 {
            self.traffic.l2_read_bytes += f64::from(missing.bytes());
            let missed_bytes = self.read_l2(missing, self.own_part);
            self.traffic.l2_missed_bytes += f64::from(missed_bytes);
        }
    }

    /// Gives the bytes of `wanted` that no part had.
    fn read_l2(&mut self, wanted: CacheLine, part: usize) -> u32 {
        self.traffic.reach(Depth::L2);
        let home = self.home(wanted);
        let mut wanted = wanted;
        if part != home {
            wanted = self.caches.l2[part].read(wanted, self.weight);
            if wanted.granules() == 0 {
                return 0;
            }
            self.traffic.reach(Depth::FarL2);
        }
        let way = self.caches.l2[home].touch(wanted, self.weight);
        let lacking = wanted.with(wanted.granules() & !way.present);
        if lacking.granules() == 0 {
            return 0;
        }
        let mut fetched = lacking.with(lacking.rounded(self.caches.model.dram.fetch_bytes).granules() & !way.present);
        way.present |= fetched.granules();
        if let Some(l3) = &mut self.caches.l3 {
            self.traffic.l3_bytes += f64::from(fetched.bytes());
            fetched = l3.read(fetched, self.weight);
        }
        self.traffic.reach(if fetched.granules() == 0 { Depth::L3 } else { Depth::Dram });
        self.traffic.dram_read_bytes += f64::from(fetched.bytes());
        lacking.bytes()
    }

    /// A write-back is counted when its sector becomes dirty, so that it falls to the site that caused it.
    pub(super) fn store(&mut self, line: CacheLine) {
        self.traffic.l2_write_lines += 1.0;
        self.traffic.l2_write_bytes += f64::from(line.bytes());
        let home = self.home(line);
        let mut dirtied = self.caches.l2[home].write(line, self.weight);
        if let Some(l3) = self.caches.l3.as_mut().filter(|_| dirtied.granules() != 0) {
            self.traffic.l3_bytes += f64::from(dirtied.bytes());
            dirtied = l3.write(dirtied, self.weight);
        }
        self.traffic.dram_write_bytes += f64::from(dirtied.bytes());
    }

    /// Local memory stays in L1, as nothing else reads it.
    pub(super) fn store_local(&mut self, line: CacheLine) {
        let dirtied = self.caches.l1[self.sm].write(line.rounded(self.caches.model.l1.sector_bytes), self.weight);
        if dirtied.granules() != 0 {
            self.store(dirtied);
        }
    }

    /// L2 does it.
    pub(super) fn atomic(&mut self, line: CacheLine) {
        self.read_l2(line, self.home(line));
        self.store(line);
    }
}
