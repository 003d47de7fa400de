//! Data races, within a workgroup and between workgroups.
//!
//! Two accesses race if they overlap, come from different invocations, at least one writes, and no barrier of
//! their memory lies between them. Atomics take no part: WGSL lets nothing else touch an atomic, and being
//! relaxed they order nothing.

use std::collections::BTreeMap;

use naga::Barrier;

use super::replay::{Request, lanes_in};
use super::{MemorySpace, Op};
use crate::shader::sites::Legend;

/// One lane's access.
#[derive(Clone, Copy)]
pub(super) struct Touch {
    offset_bytes: u32,
    value: u32,
    /// A position in [`Watch::sites`].
    site: u16,
    invocation: u16,
    phase: u16,
    writes: bool,
    discarded: bool,
}

/// A site that can take part in a race.
#[derive(Clone, Copy)]
struct Watched {
    site: usize,
    place: usize,
    /// A position in [`KINDS`].
    kind: usize,
    /// Its variable is only ever touched in aligned blocks of this size, as a power of two.
    grain_bits: u32,
    /// It covers `grains` of them, from its offset with these bits kept.
    start_mask: u32,
    grains: u32,
    has_value: bool,
}

/// Each kind of memory that can race, and the one barrier that orders it.
const KINDS: [(MemorySpace, Barrier); 3] = [
    (MemorySpace::Shared, Barrier::WORK_GROUP),
    (MemorySpace::Global, Barrier::STORAGE),
    (MemorySpace::Texture, Barrier::TEXTURE),
];
/// What a [`ShadowEntry`] has room for.
const MAX_WATCHED: usize = 1 << 14;

/// The sites of a kernel that touch variables that it stores to.
pub(super) struct Watch {
    sites: Vec<Watched>,
    by_site: Vec<Option<u16>>,
    /// Whether sites were left out for their number.
    pub(super) is_partial: bool,
}

impl Watch {
    pub(super) fn of(legend: &Legend) -> Self {
        let mut places = vec![(false, u32::MAX); legend.places.len()];
        for site in legend.sites.iter().filter(|site| site.op != Op::Atomic) {
            let (stored, grain_bytes) = &mut places[site.place];
            *stored = *stored || site.op == Op::Store;
            *grain_bytes = site.grain_bytes.min(*grain_bytes);
        }
        let mut watch = Self { sites: Vec::new(), by_site: Vec::new(), is_partial: false };
        for (index, site) in legend.sites.iter().enumerate() {
            let (stored, grain_bytes) = places[site.place];
            let kind = KINDS
                .iter()
                .position(|(space, _)| *space == legend.places[site.place].space)
                .filter(|_| stored && site.op != Op::Atomic);
            watch.is_partial |= kind.is_some() && watch.sites.len() == MAX_WATCHED;
            watch.by_site.push(kind.filter(|_| !watch.is_partial).map(|kind| {
                let start_mask = !(site.vector_bytes.unwrap_or(1).next_power_of_two() - 1);
                let grain_bits = grain_bytes.ilog2();
                let grains = site.vector_bytes.unwrap_or(site.bytes) / grain_bytes;
                watch.sites.push(Watched {
                    site: index,
                    place: site.place,
                    kind,
                    grain_bits,
                    start_mask,
                    grains,
                    has_value: site.has_value,
                });
                watch.sites.len() as u16 - 1
            }));
        }
        watch
    }

    fn grains(&self, touch: &Touch) -> (&Watched, std::ops::Range<u32>) {
        let watched = &self.sites[usize::from(touch.site)];
        let first = (touch.offset_bytes & watched.start_mask) >> watched.grain_bits;
        (watched, first..first + watched.grains)
    }
}

/// Why two unordered accesses matter, or do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Clash {
    Race,
    SameValue,
    DiscardedLoad,
}

/// One side of a race.
#[derive(Clone, Copy, Debug)]
pub(super) struct Party {
    pub(super) site: usize,
    pub(super) group: u64,
    pub(super) invocation: u32,
}

/// The first race between two sites, and how many there were.
#[derive(Clone, Copy, Debug)]
pub(super) struct Race {
    /// The second is the one whose offset is given.
    pub(super) parties: [Party; 2],
    pub(super) offset_bytes: u32,
    pub(super) count: u64,
}

/// By the two sites, whether they are in different workgroups, and the kind of clash.
#[derive(Default)]
pub(super) struct Races(pub(super) BTreeMap<([usize; 2], bool, Clash), Race>);

impl Races {
    #[cold]
    fn add(&mut self, clash: Clash, race: Race) {
        let [a, b] = race.parties;
        let key = ([a.site.min(b.site), a.site.max(b.site)], a.group != b.group, clash);
        self.0.entry(key).and_modify(|known| known.count += race.count).or_insert(race);
    }

    pub(super) fn merge(&mut self, later: Self) {
        later.0.into_iter().for_each(|((.., clash), race)| self.add(clash, race));
    }
}

const NOBODY: u32 = u32::MAX;

/// A grain that was written: positions in the list of touches, of writes by up to two invocations.
#[derive(Clone, Copy)]
struct Written {
    grain: u32,
    writers: [u32; 2],
}

/// Finds the races within each of a run of workgroups, and keeps what the check between workgroups needs.
pub(super) struct Within<'a> {
    watch: &'a Watch,
    /// Lanes that a subgroup barrier orders.
    lanes: u16,
    group: u64,
    /// For each kind of memory since its last barrier: the touches, and the grains that they write.
    open: [(Vec<Touch>, usize); 3],
    /// An open hash table.
    written: Vec<Written>,
    pub(super) races: Races,
    /// Touches of storage and textures, and where each workgroup's end.
    pub(super) outward: Outward,
}

#[derive(Default)]
pub(super) struct Outward {
    touches: Vec<Touch>,
    ends: Vec<(u64, usize)>,
}

impl<'a> Within<'a> {
    /// `outward` is only there for its memory.
    pub(super) fn new(watch: &'a Watch, lanes: u32, mut outward: Outward) -> Self {
        outward.touches.clear();
        outward.ends.clear();
        Self {
            watch,
            lanes: lanes as u16,
            group: 0,
            open: Default::default(),
            written: Default::default(),
            races: Default::default(),
            outward,
        }
    }

    pub(super) fn start(&mut self, group: u64) {
        self.group = group;
    }

    pub(super) fn request(&mut self, request: &Request, writes: bool) {
        let Some(site) = self.watch.by_site[request.site] else { return };
        let watched = &self.watch.sites[usize::from(site)];
        let touching = request.active & !request.out_of_bounds;
        let (touches, written_grains) = &mut self.open[watched.kind];
        *written_grains += usize::from(writes) * touching.count_ones() as usize * watched.grains as usize;
        let touch = |lane: usize| Touch {
            offset_bytes: request.offsets[lane],
            value: request.values[lane],
            site,
            invocation: (request.first_invocation as usize + lane) as u16,
            phase: request.phase,
            writes,
            discarded: request.discarded >> lane & 1 == 1,
        };
        match touching.trailing_ones() {
            all if all == touching.count_ones() => touches.extend((0..all as usize).map(touch)),
            _ => touches.extend(lanes_in(touching).map(touch)),
        }
    }

    pub(super) fn barrier(&mut self, orders: Barrier) {
        for (kind, (space, _)) in KINDS.iter().enumerate().filter(|(_, (_, barrier))| orders.contains(*barrier)) {
            let (mut touches, written_grains) = std::mem::take(&mut self.open[kind]);
            if written_grains > 0 {
                self.check(&touches, written_grains);
            }
            if *space != MemorySpace::Shared {
                self.outward.touches.extend_from_slice(&touches);
            }
            touches.clear();
            self.open[kind].0 = touches;
        }
    }

    pub(super) fn end(&mut self) {
        self.barrier(Barrier::all());
        self.outward.ends.push((self.group, self.outward.touches.len()));
    }

    /// Nothing orders `touches`, so their order in the list means nothing: writes are entered first.
    fn check(&mut self, touches: &[Touch], written_grains: usize) {
        /// Wide stores to the same few places, again and again, must not make the table huge.
        const FIRST_GRAINS: usize = 1 << 16;
        let mut room = written_grains.min(FIRST_GRAINS.max(touches.len()));
        while !self.enter_writes(touches, room) {
            room *= 2;
        }
        for touch in touches.iter().filter(|touch| !touch.writes) {
            let (watched, grains) = self.watch.grains(touch);
            for grain in grains {
                let Written { writers, .. } = self.written[self.find(touches, watched.place, grain)];
                if let Some(writer) = self.rival(touches, writers, touch) {
                    self.report(if touch.discarded { Clash::DiscardedLoad } else { Clash::Race }, writer, touch);
                    break;
                }
            }
        }
    }

    /// `false` if more than `room` grains are written.
    fn enter_writes(&mut self, touches: &[Touch], mut room: usize) -> bool {
        self.written.clear();
        self.written.resize((2 * room).next_power_of_two(), Written { grain: 0, writers: [NOBODY; 2] });
        for (touch, index) in touches.iter().zip(0..).filter(|(touch, _)| touch.writes) {
            let (watched, grains) = self.watch.grains(touch);
            let mut reported = false;
            for grain in grains {
                let slot = self.find(touches, watched.place, grain);
                let writers = self.written[slot].writers;
                if writers[0] == NOBODY {
                    let Some(left) = room.checked_sub(1) else { return false };
                    self.written[slot] = Written { grain, writers: [index, NOBODY] };
                    room = left;
                } else if let Some(writer) = self.rival(touches, writers, touch) {
                    if !std::mem::replace(&mut reported, true) {
                        self.report(
                            if self.is_same_value(writer, touch) { Clash::SameValue } else { Clash::Race },
                            writer,
                            touch,
                        );
                    }
                    // The two that are kept differ in invocation where they can, and then in value.
                    if writers[1] == NOBODY || !self.is_same_value(writer, touch) {
                        self.written[slot].writers[1] = index;
                    }
                } else if !self.is_same_value(&touches[writers[0] as usize], touch) {
                    self.written[slot].writers[1] = index;
                }
            }
        }
        true
    }

    /// The slot that holds a grain, or the free one where it belongs.
    fn find(&self, touches: &[Touch], place: usize, grain: u32) -> usize {
        let mask = self.written.len() - 1;
        let mut slot = ((u64::from(grain) + ((place as u64) << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            >> (64 - mask.count_ones())) as usize;
        loop {
            let Written { grain: held, writers: [first, _] } = self.written[slot];
            if first == NOBODY
                || (held == grain && self.watch.sites[usize::from(touches[first as usize].site)].place == place)
            {
                return slot;
            }
            slot = (slot + 1) & mask;
        }
    }

    /// One of `writers` that nothing orders with `touch`; if there is a choice, one that differs in value.
    fn rival<'t>(&self, touches: &'t [Touch], writers: [u32; 2], touch: &Touch) -> Option<&'t Touch> {
        let is_ordered = |other: &Touch| {
            other.invocation == touch.invocation
                || (other.phase != touch.phase && other.invocation / self.lanes == touch.invocation / self.lanes)
        };
        let [first, second] = writers.map(|writer| touches.get(writer as usize).filter(|other| !is_ordered(other)));
        second.filter(|second| first.is_none() || !self.is_same_value(second, touch)).or(first)
    }

    fn is_same_value(&self, a: &Touch, b: &Touch) -> bool {
        let [at_a, at_b] = [a, b].map(|touch| &self.watch.sites[usize::from(touch.site)]);
        let shape = |at: &Watched| (at.has_value, at.grains, at.start_mask);
        a.writes
            && b.writes
            && at_a.has_value
            && shape(at_a) == shape(at_b)
            && (a.offset_bytes, a.value) == (b.offset_bytes, b.value)
    }

    fn report(&mut self, clash: Clash, a: &Touch, b: &Touch) {
        let party = |touch: &Touch| Party {
            site: self.watch.sites[usize::from(touch.site)].site,
            group: self.group,
            invocation: touch.invocation.into(),
        };
        self.races.add(clash, Race { parties: [party(a), party(b)], offset_bytes: b.offset_bytes, count: 1 });
    }
}

/// The access that a grain remembers. From the top: its invocation's number among those traced plus one, a hash
/// of the value (0 if it is unknown, or its workgroup also did something else there), its site, and two flags.
#[derive(Clone, Copy)]
struct ShadowEntry(u64);

impl ShadowEntry {
    const WRITES: u64 = 1;
    const DISCARDED: u64 = 2;
    const HASH: u64 = 0xffff << 16;

    fn new(number: u32, watched: &Watched, touch: &Touch) -> Self {
        let mixed = (touch.value ^ (touch.offset_bytes ^ watched.grains << 8).wrapping_mul(0x85eb_ca6b))
            .wrapping_mul(0x9e37_79b1);
        let hash = if touch.writes && watched.has_value { (mixed >> 16).max(1) } else { 0 };
        let flags = u64::from(touch.writes) * Self::WRITES + u64::from(touch.discarded) * Self::DISCARDED;
        Self(u64::from(number + 1) << 32 | u64::from(hash) << 16 | u64::from(touch.site) << 2 | flags)
    }

    fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    fn is_same_value(self, other: Self) -> bool {
        self.has(Self::HASH) && (self.0 ^ other.0) & Self::HASH == 0
    }
}

/// Grains in one allocation of records, so that memory follows what is touched.
const SHADOW_GRAINS: usize = 1 << 21;

/// Finds races between workgroups, which nothing ever orders. It is shown one whole workgroup after another,
/// so one record a grain is enough: whatever is there when a workgroup arrives is another's.
pub(super) struct Between<'a> {
    watch: &'a Watch,
    invocations: u32,
    /// By place, then by block of grains. An empty block has not been touched.
    shadows: Vec<Vec<Vec<u64>>>,
    /// The workgroups seen so far.
    groups: Vec<u64>,
    pub(super) races: Races,
}

impl<'a> Between<'a> {
    pub(super) fn new(watch: &'a Watch, places: usize, invocations: u32) -> Self {
        Self { watch, invocations, shadows: vec![Vec::new(); places], groups: Vec::new(), races: Races::default() }
    }

    /// How many workgroups a [`ShadowEntry`] can number.
    pub(super) fn most_groups(invocations: u32) -> u64 {
        u64::from(u32::MAX / invocations) - 1
    }

    pub(super) fn check(&mut self, outward: &Outward) {
        let mut start = 0;
        for &(group, end) in &outward.ends {
            let first_number = self.groups.len() as u32 * self.invocations;
            self.groups.push(group);
            outward.touches[std::mem::replace(&mut start, end)..end]
                .iter()
                .for_each(|touch| self.enter(first_number, touch));
        }
    }

    fn enter(&mut self, first_number: u32, touch: &Touch) {
        let (watched, grains) = self.watch.grains(touch);
        let new = ShadowEntry::new(first_number + u32::from(touch.invocation), watched, touch);
        let mut found = None;
        for grain in grains {
            let blocks = &mut self.shadows[watched.place];
            let block = grain as usize / SHADOW_GRAINS;
            if blocks.get(block).is_none_or(Vec::is_empty) {
                blocks.resize(blocks.len().max(block + 1), Vec::new());
                blocks[block] = vec![0; SHADOW_GRAINS];
                crate::gpu::host::prefer_huge_pages(&mut blocks[block]);
            }
            let cell = &mut blocks[block][grain as usize % SHADOW_GRAINS];
            let old = ShadowEntry(*cell);
            let is_own = old.0 >> 32 > first_number.into();
            let either_writes = touch.writes || old.has(ShadowEntry::WRITES);
            let discarded = touch.discarded || old.has(ShadowEntry::DISCARDED);
            if old.0 != 0 && !is_own && either_writes {
                let clash = if discarded {
                    Clash::DiscardedLoad
                } else if old.is_same_value(new) {
                    Clash::SameValue
                } else {
                    Clash::Race
                };
                found = found.into_iter().chain([(clash, old)]).min_by_key(|(clash, _)| *clash);
            }
            let weight = |record: ShadowEntry| {
                u8::from(record.0 != 0)
                    + u8::from(record.0 != 0 && !record.has(ShadowEntry::DISCARDED))
                    + u8::from(record.has(ShadowEntry::WRITES))
            };
            let is_mixed = old.0 != 0 && either_writes && !discarded && !old.is_same_value(new);
            *cell = if weight(new) > weight(old) { new.0 } else { old.0 } & !(u64::from(is_mixed) * ShadowEntry::HASH);
        }
        if let Some((clash, old)) = found {
            self.report(clash, [old, new], touch.offset_bytes);
        }
    }

    #[cold]
    fn report(&mut self, clash: Clash, records: [ShadowEntry; 2], offset_bytes: u32) {
        let parties = records.map(|ShadowEntry(bits)| {
            let number = (bits >> 32) as u32 - 1;
            let site = (bits as u16 >> 2) as usize;
            Party {
                site: self.watch.sites[site].site,
                group: self.groups[(number / self.invocations) as usize],
                invocation: number % self.invocations,
            }
        });
        self.races.add(clash, Race { parties, offset_bytes, count: 1 });
    }
}
