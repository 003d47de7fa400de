//! Sends workgroups through the caches, in the order that a GPU would run them.
//!
//! A large launch is followed until the last cache has filled, and then for as long again. That later part stands for
//! the rest.

use std::collections::VecDeque;

use super::census::Census;
use super::demand::CacheState;
use super::hierarchy::{Hierarchy, Traffic, UpdatesByLine};
use super::requests::{CacheLine, MemoryMap};
use super::sampling::{SamplingPlan, WANTED_WAVES};
use super::setup::{Setup, WorkgroupRunner};
use super::trace::{Recorder, Trace, TraceEvent, is_cached};
use crate::emulate::{MemorySpace, Op};
use crate::gpu::Result;

/// Workgroups that wait more often than this keep in step, since the leader misses and those behind it hit.
const MOST_STAGGERED_STEPS: usize = 64;
/// Accesses that only later parts of the grid reach are followed there, in up to this many places.
const MOST_FURTHER_WINDOWS: usize = 3;
/// Workgroups are emulated ahead in batches of about this much work.
const BATCH_WORK: f64 = (1 << 26) as f64;

/// What the caches did for a whole launch.
pub(super) struct Simulation {
    /// By site. Only the ratios within each are to be relied on.
    pub(super) traffic: Vec<Traffic>,
    /// Likewise, by load that is waited for.
    pub(super) awaited: Vec<Traffic>,
    /// The most updates that take turns on one line, and their site.
    pub(super) hottest: Option<(f64, usize)>,
    pub(super) lingering_bytes: f64,
    /// Whether there was not time for even one whole wave.
    pub(super) is_short: bool,
    /// Whether every access of the launch was followed.
    pub(super) is_complete: bool,
    /// Whether a site that the census saw was never followed.
    pub(super) has_gaps: bool,
}

impl Simulation {
    /// The earliest workgroup that is known to reach a site which has not been followed.
    fn first_gap(&self, setup: &Setup<'_>, census: &Census) -> Option<u64> {
        let gaps =
            (0..self.traffic.len()).filter(|site| self.traffic[*site].requests == 0.0 && is_cached(setup, *site));
        gaps.filter_map(|site| census.first_groups[site]).min()
    }

    fn fill_gaps_from(&mut self, later: Self) {
        let is_new = |(_, site): &(f64, usize)| self.traffic[*site].requests == 0.0;
        self.hottest = self.hottest.into_iter().chain(later.hottest.filter(is_new)).max_by(|a, b| a.0.total_cmp(&b.0));
        let pairs = self.traffic.iter_mut().zip(later.traffic).chain(self.awaited.iter_mut().zip(later.awaited));
        pairs.filter(|(own, _)| own.requests == 0.0).for_each(|(own, later)| *own = later);
    }
}

/// A workgroup on an SM, and how far it has come.
struct Running {
    trace: Trace,
    event: usize,
    line: usize,
    turn: usize,
    is_warming: bool,
}

#[derive(Clone)]
struct Phase {
    /// By site, and then by load that is waited for.
    traffic: Vec<Traffic>,
    contention: UpdatesByLine,
    groups: u64,
}

/// One pass over the start of the grid, or over all of it.
struct Replay<'a, 'm> {
    setup: &'a Setup<'a>,
    memory: &'a MemoryMap<'a>,
    plan: &'a SamplingPlan,
    runner: WorkgroupRunner<'a>,
    caches: &'a mut Hierarchy<'m>,
    /// Traces that have been recorded, for the next workgroups to start.
    waiting: VecDeque<Trace>,
    warming: Phase,
    counted: Phase,
    /// Where in the grid it starts.
    first_group: u64,
    /// How many workgroups will have started in the end.
    last_group: u64,
    is_warm: bool,
}

pub(super) fn simulate(
    setup: &Setup<'_>,
    memory: &MemoryMap<'_>,
    census: &Census,
    caches: &mut Hierarchy<'_>,
    state: CacheState,
    most_work: u64,
) -> Result<Simulation> {
    let plan = SamplingPlan::new(setup, census, most_work);
    let is_whole = plan.affordable_groups >= setup.groups();
    caches.start_launch();
    // Where only a part is followed, its start stands in for the launch before.
    let mut simulation = Replay::new(setup, memory, &plan, caches)?.run(state == CacheState::Cold || is_whole)?;
    if state == CacheState::Cold {
        simulation.lingering_bytes = caches.lingering_bytes();
    } else if is_whole && !caches.has_filled() {
        // A launch that does not fit leaves its end in the caches, which is of no use to its start.
        caches.start_launch();
        simulation = Replay::new(setup, memory, &plan, caches)?.run(true)?;
    }
    // One that waits for earlier workgroups can only be followed from its start.
    let further_windows = if setup.program.needs_order { 0 } else { MOST_FURTHER_WINDOWS };
    for _ in 0..further_windows {
        let Some(first_group) = simulation.first_gap(setup, census) else { break };
        caches.start_launch();
        simulation.fill_gaps_from(Replay::new(setup, memory, &plan, caches)?.starting_at(first_group).run(true)?);
    }
    simulation.has_gaps = simulation.first_gap(setup, census).is_some();
    Ok(simulation)
}

impl<'a, 'm> Replay<'a, 'm> {
    fn new(
        setup: &'a Setup<'a>,
        memory: &'a MemoryMap<'a>,
        plan: &'a SamplingPlan,
        caches: &'a mut Hierarchy<'m>,
    ) -> Result<Self> {
        let traffic = vec![Traffic::default(); setup.program.sites.len() + setup.code.awaited.len()];
        let phase = Phase { traffic, contention: UpdatesByLine::default(), groups: 0 };
        let wave = setup.wave();
        // One whole wave is worth twice the time.
        let affordable = plan.affordable_groups.max(wave.min(plan.affordable_groups.saturating_mul(2)));
        let last_group = match affordable {
            _ if affordable >= setup.groups() => setup.groups(),
            _ if affordable >= wave => affordable / wave * wave,
            _ => affordable,
        };
        Ok(Self {
            setup,
            memory,
            plan,
            runner: setup.runner(&plan.cuts.most_iterations)?,
            caches,
            waiting: VecDeque::new(),
            warming: phase.clone(),
            counted: phase,
            first_group: 0,
            last_group,
            is_warm: false,
        })
    }

    fn starting_at(self, first_group: u64) -> Self {
        Self { first_group, last_group: self.last_group.min(self.setup.groups() - first_group), ..self }
    }

    fn phase_of(&mut self, running: &Running) -> &mut Phase {
        if running.is_warming { &mut self.warming } else { &mut self.counted }
    }

    fn started(&self) -> u64 {
        self.warming.groups + self.counted.groups
    }

    fn start_next(&mut self) -> Result<Option<Running>> {
        let started = self.started();
        let wave = self.setup.wave();
        if !self.is_warm {
            let half = self.last_group / 2;
            let warming_groups = if half < wave { half } else { half / wave * wave };
            let is_at_half = started >= warming_groups;
            let has_filled = started >= 2 * wave && started.is_multiple_of(wave) && self.caches.has_filled();
            // One wave starts all at once, so no part of it is warmer than another.
            self.is_warm = is_at_half || has_filled || self.last_group <= wave;
            if has_filled && self.plan.may_stop_early {
                self.last_group = self.last_group.min(2 * started);
            }
        }
        if started == self.last_group {
            return Ok(None);
        }
        if self.waiting.is_empty() {
            let batch = ((BATCH_WORK / self.plan.group_work) as u64).max(rayon::current_num_threads() as u64);
            let groups =
                Vec::from_iter((started..self.last_group.min(started + batch)).map(|group| self.first_group + group));
            let recorded = self.runner.run(&groups, || Recorder::new(self.setup, self.memory, &self.plan.cuts))?;
            self.waiting.extend(recorded.into_iter().map(|(recorder, _)| recorder.trace));
        }
        let trace = self.waiting.pop_front().unwrap_or_default();
        let running = Running { trace, event: 0, line: 0, turn: 0, is_warming: !self.is_warm };
        self.phase_of(&running).groups += 1;
        Ok(Some(running))
    }

    fn run(mut self, counts_warming: bool) -> Result<Simulation> {
        let sms = self.setup.model.sms as usize;
        let mut slots = Vec::new();
        for _ in 0..self.setup.wave().min(self.last_group) {
            slots.push(self.start_next()?);
        }
        // Over many waves, the workgroups of one SM come to start at even distances.
        let is_staggered = self.setup.groups() >= WANTED_WAVES * self.setup.wave() && !self.plan.has_cuts();
        let life = slots[0].as_ref().map(|first| first.trace.steps());
        let life = life.filter(|steps| is_staggered && *steps <= MOST_STAGGERED_STEPS).unwrap_or(0);
        let first_tick = |slot: usize| slot / sms * life / self.setup.resident as usize;
        let first_ticks = Vec::from_iter((0..slots.len()).map(first_tick));
        let mut busy = Vec::from_iter(0..slots.len());
        for tick in 0.. {
            for &slot in busy.iter().filter(|slot| tick >= first_ticks[**slot]) {
                if slots[slot].as_mut().is_some_and(|running| self.step(running, slot)) {
                    slots[slot] = self.start_next()?;
                }
            }
            busy.retain(|slot| slots[*slot].is_some());
            if busy.is_empty() {
                break;
            }
        }
        Ok(self.conclude(counts_warming))
    }

    /// Runs a workgroup until it must wait for memory. Tells whether it has ended.
    fn step(&mut self, running: &mut Running, slot: usize) -> bool {
        let sm = slot % self.setup.model.sms as usize;
        while let Some(event) = running.trace.events.get(running.event).copied() {
            running.event += 1;
            match event {
                TraceEvent::Access { site, awaited, warps, lines, weight } => {
                    let traffic = Traffic {
                        requests: warps.into(),
                        ..self.access(running, slot, site as usize, lines as usize, weight)
                    };
                    let awaited = awaited.map(|number| self.setup.program.sites.len() + number as usize);
                    for place in awaited.into_iter().chain([site as usize]) {
                        self.phase_of(running).traffic[place].add(&traffic, weight.into());
                    }
                }
                TraceEvent::Wait => return false,
                TraceEvent::Fence => self.caches.empty_l1(sm),
                TraceEvent::Cut => self.caches.age(sm),
            }
        }
        true
    }

    fn access(&mut self, running: &mut Running, slot: usize, site: usize, count: usize, weight: f32) -> Traffic {
        let Setup { program, model, .. } = self.setup;
        let lines = running.trace.lines[running.line..][..count].iter().copied();
        running.line += count;
        let phase = if running.is_warming { &mut self.warming } else { &mut self.counted };
        let mut passage = self.caches.passage(slot % model.sms as usize, weight);
        let local_bytes = self.memory.local_start_bytes + slot as u64 * self.memory.local_bytes_a_group;
        let local_line = (local_bytes / u64::from(model.l1.line_bytes)) as u32;
        let in_slot = |line: CacheLine| CacheLine::new(line.number().wrapping_add(local_line), line.granules());
        match (program.sites[site].op, program.variable_of(site).space == MemorySpace::Local) {
            (Op::Load, true) => lines.for_each(|line| passage.load(in_slot(line))),
            (_, true) => lines.for_each(|line| passage.store_local(in_slot(line))),
            (Op::Load, _) => lines.for_each(|line| passage.load(line)),
            (Op::Store, _) => lines.for_each(|line| passage.store(line)),
            (Op::Atomic, _) => {
                for (line, turns) in lines.zip(&running.trace.turns[running.turn..]) {
                    passage.atomic(line);
                    let (all_turns, last_site) = phase.contention.entry(line.number()).or_default();
                    *all_turns += f64::from(weight) * f64::from(*turns);
                    *last_site = site;
                }
                running.turn += count;
            }
        }
        passage.traffic
    }

    fn conclude(self, counts_warming: bool) -> Simulation {
        let Self { mut warming, counted, setup, plan, .. } = self;
        let scale = (setup.groups() - warming.groups) as f64 / counted.groups as f64;
        if !counts_warming {
            let warming_scale = warming.groups as f64 / counted.groups as f64;
            warming.traffic = counted.traffic.iter().map(|traffic| traffic.times(warming_scale)).collect();
        }
        warming.traffic.iter_mut().zip(&counted.traffic).for_each(|(all, counted)| all.add(counted, scale));
        let with_later = |(line, (turns, site)): (&u32, &(f64, usize))| match warming.contention.get(line) {
            // A line that is hot in both parts stays so, and any other has had its turn.
            Some((earlier, _)) => (earlier + turns * scale, *site),
            None if warming.groups == 0 => (turns * scale, *site),
            None => (*turns, *site),
        };
        let hot = counted.contention.iter().map(with_later).chain(warming.contention.values().copied());
        Simulation {
            hottest: hot.max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))),
            is_short: warming.groups + counted.groups < setup.wave().min(setup.groups()),
            awaited: warming.traffic.split_off(setup.program.sites.len()),
            traffic: warming.traffic,
            lingering_bytes: 0.0,
            is_complete: warming.groups + counted.groups == setup.groups() && !plan.has_cuts(),
            has_gaps: false,
        }
    }
}
