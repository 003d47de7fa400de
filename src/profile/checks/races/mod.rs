//! Races, within a workgroup and between workgroups.
//!
//! Two accesses race if they overlap, come from different invocations, clash, and no barrier of their memory lies
//! between them. Atomics are relaxed, and so order nothing. Each grain of memory has a record of its weightiest access.

mod findings;
mod record;
mod shadow;
mod watch;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use naga::{Barrier, FastHashMap};

pub(in crate::profile) use findings::findings;
pub(in crate::profile) use record::MAX_SITES;
use record::Record;
pub(in crate::profile) use shadow::LaunchRecords;
pub(in crate::profile) use watch::Watch;
use watch::{Clash, Touch, WatchedSite};

use crate::emulate::{Mask, MemorySpace, Program, Request};

/// One side of a race.
#[derive(Clone, Copy, Debug)]
struct Party {
    site: usize,
    group: u64,
    /// `None` where it is only known to be another than the other side's.
    invocation: Option<u32>,
}

/// The first race between two sites, and how many there were.
#[derive(Clone, Copy, Debug)]
struct Race {
    /// The second is the one whose offset is given.
    parties: [Party; 2],
    offset_bytes: u64,
    count: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RaceKey {
    sites: [usize; 2],
    is_between_workgroups: bool,
    clash: Clash,
}

#[derive(Default)]
pub(in crate::profile) struct Races(BTreeMap<RaceKey, Race>);

impl Races {
    fn add(&mut self, key: RaceKey, race: Race) {
        self.0.entry(key).and_modify(|known| known.count += race.count).or_insert(race);
    }

    pub(in crate::profile) fn merge(&mut self, later: Self) {
        later.0.into_iter().for_each(|(key, race)| self.add(key, race));
    }

    /// Whether what was seen may depend on the order of workgroups.
    pub(in crate::profile) fn any_between_workgroups(&self) -> bool {
        self.0.keys().any(|key| key.is_between_workgroups)
    }
}

/// How a record stands to a new access.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Relation {
    /// There is none, or a barrier has made it irrelevant.
    Absent,
    Ordered,
    /// By another invocation of this workgroup.
    Near,
    /// By another workgroup.
    Far,
}

/// One thread's check of one workgroup after another.
pub(in crate::profile) struct RaceDetector<'a> {
    program: &'a Program,
    watch: &'a Watch,
    /// By shadow; those of bound memory are empty.
    workgroup_records: Vec<Vec<Record>>,
    /// For storage and for textures, once this workgroup has passed their barrier: its records since, by shadow and grain.
    since_barrier: [Option<FastHashMap<(usize, usize), Record>>; 2],
    group: u64,
    /// It ticks at each barrier of workgroup memory.
    clock: u32,
    last_barrier: u32,
    last_subgroup_barriers: Vec<u32>,
    pub(in crate::profile) races: Races,
}

/// One lane of a request, at one grain.
struct Visit<'a> {
    request: &'a Request<'a>,
    site: &'a WatchedSite,
    lane: usize,
    record: Record,
    /// A clash is counted once for an access, and not for each of its grains.
    is_first_grain: bool,
}

impl<'a> RaceDetector<'a> {
    pub(in crate::profile) fn new(program: &'a Program, watch: &'a Watch) -> Self {
        let records =
            watch.shadows.iter().map(|shadow| vec![Record(0); if shadow.is_bound { 0 } else { shadow.grains }]);
        Self {
            program,
            watch,
            workgroup_records: records.collect(),
            since_barrier: [None, None],
            group: 0,
            clock: 0,
            last_barrier: 0,
            last_subgroup_barriers: vec![0; program.invocations().div_ceil(program.subgroup_size)],
            races: Races::default(),
        }
    }

    pub(in crate::profile) fn start_workgroup(&mut self, group: u64) {
        if self.clock > u32::MAX / 2 {
            self.workgroup_records.iter_mut().for_each(|records| records.fill(Record(0)));
            self.last_subgroup_barriers.fill(0);
            self.clock = 0;
        }
        self.group = group;
        self.since_barrier = [None, None];
        self.clock += 1;
        self.last_barrier = self.clock;
    }

    pub(in crate::profile) fn barrier(&mut self, orders: Barrier, arrived: &Mask) {
        self.clock = self.clock.saturating_add(1);
        if orders.contains(Barrier::WORK_GROUP) {
            self.last_barrier = self.clock;
        }
        for (records, barrier) in self.since_barrier.iter_mut().zip([Barrier::STORAGE, Barrier::TEXTURE]) {
            if orders.contains(barrier) {
                records.get_or_insert_default().clear();
            }
        }
        if orders.contains(Barrier::SUB_GROUP) {
            let width = self.program.subgroup_size;
            let everyone = Mask::first(self.program.invocations());
            for (subgroup, last) in self.last_subgroup_barriers.iter_mut().enumerate() {
                if arrived.warp(subgroup * width, width) == everyone.warp(subgroup * width, width) {
                    *last = self.clock;
                }
            }
        }
    }

    pub(in crate::profile) fn request(&mut self, request: &Request<'_>, launch: &LaunchRecords) {
        let Some(site) = &self.watch.sites[request.site] else { return };
        match self.program.variable_of(request.site).space {
            MemorySpace::Shared => self.in_workgroup_memory(request, site),
            space => {
                let kind = usize::from(space == MemorySpace::Texture);
                self.in_bound_memory(launch, request, site, self.since_barrier[kind].is_some());
                if let Some(mut records) = self.since_barrier[kind].take() {
                    self.after_barrier(request, site, &mut records);
                    self.since_barrier[kind] = Some(records);
                }
            }
        }
    }

    fn in_workgroup_memory(&mut self, request: &Request<'_>, site: &WatchedSite) {
        let mut records = std::mem::take(&mut self.workgroup_records[site.shadow]);
        let is_simple =
            site.rival_shadows.is_empty() && !self.program.has_subgroup_barriers && request.discarded.is_empty();
        let clock = self.clock;
        let last_barrier = self.last_barrier;
        let is_simple_read = is_simple && site.touch == Touch::Read;
        // Most reads of a tile find that others have read it already, which leaves nothing to do.
        let is_settled = |old: Record| is_simple_read & (old.time() >= last_barrier) & old.is_read_by_several();
        for extra_grain in 0..site.grains {
            request.inside.for_each(
                #[inline(always)]
                |lane| {
                    let grain = site.first_grain(request.offsets[lane]) + extra_grain;
                    let old = records[grain];
                    if is_settled(old) {
                        return;
                    }
                    let visit = Visit::new(request, site, lane, clock, extra_grain);
                    records[grain] = match () {
                        () if is_simple && old.time() < last_barrier => visit.record,
                        () if is_simple_read && old.has(Record::READ) && !old.has(Record::DISCARDED) => {
                            visit.record.with(Record::SEVERAL, old.invocation() != lane)
                        }
                        () => self.visit_workgroup_grain(&visit, grain, old),
                    };
                },
            );
        }
        self.workgroup_records[site.shadow] = records;
    }

    #[inline(never)]
    fn visit_workgroup_grain(&mut self, visit: &Visit<'_>, grain: usize, old: Record) -> Record {
        for rival in &visit.site.rival_shadows {
            let rival = self.workgroup_records[*rival][grain];
            self.check(visit, rival, self.relation_in_workgroup(rival, visit.lane), self.group);
        }
        let relation = self.relation_in_workgroup(old, visit.lane);
        self.check(visit, old, relation, self.group);
        let width = self.program.subgroup_size;
        self.successor(visit, old, relation, old.invocation() / width != visit.lane / width)
    }

    fn relation_in_workgroup(&self, old: Record, lane: usize) -> Relation {
        let subgroup = lane / self.program.subgroup_size;
        let is_from_subgroup = !old.has(Record::WIDELY) && old.invocation() / self.program.subgroup_size == subgroup;
        match () {
            () if old.time() < self.last_barrier => Relation::Absent,
            () if is_from_subgroup && old.time() < self.last_subgroup_barriers[subgroup] => Relation::Ordered,
            () => relation_without_barriers(old, lane),
        }
    }

    fn in_bound_memory(
        &mut self,
        launch: &LaunchRecords,
        request: &Request<'_>,
        site: &WatchedSite,
        has_passed_barrier: bool,
    ) {
        let time = (self.group as u32).wrapping_add(1).max(1);
        let records = &launch.shadows[site.shadow];
        let is_simple = site.rival_shadows.is_empty() && request.discarded.is_empty();
        let is_write = site.touch == Touch::Write;
        for extra_grain in 0..site.grains {
            request.inside.for_each(
                #[inline(always)]
                |lane| {
                    let grain = site.first_grain(request.offsets[lane]) + extra_grain;
                    let cell = records.cell(grain);
                    let old = Record(cell.load(Relaxed));
                    // Most grains are touched by one invocation, which may read them and then write them.
                    let is_update = is_write & old.is_lone_read(time, lane);
                    let new = Record::new(time, lane, request.site).with(Record::READ, site.touch == Touch::Read);
                    let is_usual = is_simple & (old.0 == 0 || is_update);
                    if !(is_usual && launch.exchange(cell, old, new.with(Record::MIXED, is_update))) {
                        self.visit_bound_grain(
                            launch,
                            &Visit::new(request, site, lane, time, extra_grain),
                            grain,
                            has_passed_barrier,
                        );
                    }
                },
            );
        }
    }

    #[inline(never)]
    fn visit_bound_grain(&mut self, launch: &LaunchRecords, visit: &Visit<'_>, grain: usize, has_passed_barrier: bool) {
        let relation_to = |old: Record| match () {
            () if old.0 == 0 => Relation::Absent,
            () if old.time() != visit.record.time() || old.has(Record::WIDELY) => Relation::Far,
            // `after_barrier` judges these.
            () if has_passed_barrier => Relation::Ordered,
            () => relation_without_barriers(old, visit.lane),
        };
        let cell = launch.shadows[visit.site.shadow].cell(grain);
        let replaced = loop {
            let old = Record(cell.load(SeqCst));
            let new = self.successor(visit, old, relation_to(old), relation_to(old) == Relation::Far);
            if new == old || launch.exchange(cell, old, new) {
                break old;
            }
        };
        let rivals =
            visit.site.rival_shadows.iter().map(|rival| Record(launch.shadows[*rival].cell(grain).load(SeqCst)));
        for old in std::iter::once(replaced).chain(rivals) {
            self.check(visit, old, relation_to(old), u64::from(old.time()).saturating_sub(1));
        }
    }

    fn after_barrier(
        &mut self,
        request: &Request<'_>,
        site: &WatchedSite,
        records: &mut FastHashMap<(usize, usize), Record>,
    ) {
        request.inside.for_each(|lane| {
            let first = site.first_grain(request.offsets[lane]);
            for grain in first..first + site.grains {
                let visit = Visit::new(request, site, lane, 1, grain - first);
                for shadow in site.rival_shadows.iter().chain([&site.shadow]) {
                    if let Some(&old) = records.get(&(*shadow, grain)) {
                        self.check(&visit, old, relation_without_barriers(old, lane), self.group);
                    }
                }
                let record = records.entry((site.shadow, grain));
                record
                    .and_modify(|old| *old = self.successor(&visit, *old, relation_without_barriers(*old, lane), false))
                    .or_insert(visit.record);
            }
        });
    }

    /// The record that stands for both `old` and the visit. `is_wide` tells whether they are far apart.
    #[inline(always)]
    fn successor(&self, visit: &Visit<'_>, old: Record, relation: Relation, is_wide: bool) -> Record {
        let new = visit.record;
        if relation == Relation::Absent {
            return new;
        }
        let weight = |record: Record| (!record.has(Record::READ), !record.has(Record::DISCARDED));
        match weight(new).cmp(&weight(old)) {
            std::cmp::Ordering::Less => old,
            std::cmp::Ordering::Greater => new.with(Record::MIXED, !old.has(Record::DISCARDED)),
            std::cmp::Ordering::Equal => {
                let is_mixed = visit.site.touch == Touch::Write && !self.writes_the_same(visit, old);
                let is_shared = relation != Relation::Ordered;
                let merged = new.inheriting(old, Record::MIXED).with(Record::MIXED, is_mixed);
                match is_shared {
                    true => {
                        merged.with(Record::SEVERAL, true).inheriting(old, Record::WIDELY).with(Record::WIDELY, is_wide)
                    }
                    false => merged,
                }
            }
        }
    }

    /// Whether the visit writes just what `old` wrote.
    fn writes_the_same(&self, visit: &Visit<'_>, old: Record) -> bool {
        let Visit { request, lane, .. } = *visit;
        let [earlier, later] = [old.site(), request.site].map(|site| &self.program.sites[site]);
        let is_whole = earlier.bytes == later.bytes && earlier.vector_bytes.or(later.vector_bytes).is_none();
        if old.has(Record::MIXED)
            || !is_whole
            || [old.site(), request.site].map(|site| self.watch.touches[site]) != [Touch::Write; 2]
        {
            return false;
        }
        // Earlier lanes of this request have yet to reach the memory.
        let other = old.invocation();
        let is_of_this_request = old.site() == request.site
            && other < lane
            && request.inside.contains(other)
            && request.offsets[other] == request.offsets[lane];
        if is_of_this_request { request.values.are_equal(lane, other) } else { request.values.matches_memory(lane) }
    }

    #[inline(always)]
    fn check(&mut self, visit: &Visit<'_>, old: Record, relation: Relation, old_group: u64) {
        if matches!(relation, Relation::Near | Relation::Far)
            && let Some(clash) = visit.site.touch.clash_with(self.watch.touches[old.site()])
        {
            self.report(visit, old, relation, old_group, clash);
        }
    }

    #[inline(never)]
    fn report(&mut self, visit: &Visit<'_>, old: Record, relation: Relation, old_group: u64, clash: Clash) {
        let Visit { request, lane, record, .. } = *visit;
        let clash = match clash {
            _ if old.has(Record::DISCARDED) || record.has(Record::DISCARDED) => Clash::DiscardedLoad,
            Clash::Race if self.writes_the_same(visit, old) => Clash::SameValue,
            other => other,
        };
        let is_between_workgroups = relation == Relation::Far;
        // A record of several names only the last.
        let names_a_rival = old_group != self.group || (!is_between_workgroups && old.invocation() != lane);
        let earlier =
            Party { site: old.site(), group: old_group, invocation: names_a_rival.then_some(old.invocation() as u32) };
        let later = Party { site: request.site, group: self.group, invocation: Some(lane as u32) };
        let sites = [earlier.site.min(later.site), earlier.site.max(later.site)];
        let race =
            Race { parties: [earlier, later], offset_bytes: request.offsets[lane], count: visit.is_first_grain.into() };
        self.races.add(RaceKey { sites, is_between_workgroups, clash }, race);
    }
}

impl<'a> Visit<'a> {
    #[inline(always)]
    fn new(request: &'a Request<'a>, site: &'a WatchedSite, lane: usize, time: u32, extra_grain: usize) -> Self {
        let is_discarded = !request.discarded.is_empty() && request.discarded.contains(lane);
        let record = Record::new(time, lane, request.site).with(Record::READ, site.touch == Touch::Read);
        Self {
            request,
            site,
            lane,
            record: record.with(Record::DISCARDED, is_discarded),
            is_first_grain: extra_grain == 0,
        }
    }
}

fn relation_without_barriers(old: Record, lane: usize) -> Relation {
    if old.invocation() == lane && !old.has(Record::SEVERAL) { Relation::Ordered } else { Relation::Near }
}
