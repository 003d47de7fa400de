//! Latency against working set, by pointer chase, and the caches that it reveals.

use super::chain::{Chain, LOADS_A_TURN};
use crate::gpu::{Gpu, Result};
use crate::hardware::{KIB, MIB};
use crate::launch::{Argument, Kernel, Launch};
use crate::memory::{Device, DeviceBuffer};
use crate::probe::harness::benchmark::Benchmark;
use crate::probe::harness::check::Expected;
use crate::probe::harness::context::Context;
use crate::probe::harness::data::{TestArray, segment_limit_bytes};
use crate::probe::harness::kernels::wgsl;
use crate::probe::harness::queue::Queue;
use crate::probe::harness::settings::{ChaseSettings, WarmUp, doubling};
use crate::probe::{Point, Quantity, levels};

const MAX_SEGMENTS: usize = 4;
/// With the warm-up's turns, within the loop limit of Mesa 22.
const MAX_TURNS: u32 = 32_768;
/// Of `link` and `lap`, whose grids are folded into rows that every adapter allows.
const WORKGROUP: u32 = 64;
const GRID_WIDTH: u32 = 1 << 15;

/// The most that one chain can span.
pub(crate) fn reach_bytes(gpu: &Gpu) -> u64 {
    MAX_SEGMENTS as u64 * segment_limit_bytes(gpu)
}

/// `x` is the working set in bytes.
pub(crate) struct Chase<K> {
    kernel: Kernel,
    settings: ChaseSettings,
    arena: TestArray<K>,
    /// Stand in for the segments that `link` has bindings for and the arena lacks.
    spares: Vec<DeviceBuffer<u32>>,
    ends: DeviceBuffer<u32>,
    /// Workgroups that chase at once.
    groups: u32,
    random: fastrand::Rng,
    /// The last run, and where its chase started and ended.
    chain: Chain,
    start_position: u32,
    end_position: u32,
}

impl<K> Chase<K> {
    pub(crate) fn new(
        context: &Context<'_>,
        settings: ChaseSettings,
        arena: TestArray<K>,
        groups: u32,
    ) -> Result<Self> {
        let gpu = context.gpu;
        Ok(Self {
            kernel: context.kernel(wgsl!("chase.wgsl"), &[])?,
            settings,
            spares: (arena.segments.len()..MAX_SEGMENTS).map(|_| gpu.alloc(1)).collect::<Result<_>>()?,
            arena,
            ends: gpu.alloc((groups * settings.warming_lanes) as usize)?,
            groups,
            random: fastrand::Rng::with_seed(context.sampler.round.into()),
            chain: Chain::default(),
            start_position: 0,
            end_position: 0,
        })
    }

    fn launch<'a>(&self, entry: &str, chain: Chain) -> Launch<'a> {
        let launch = self.kernel.launch().entry(entry).set("PARTS", self.settings.parts);
        launch.set("SEGMENT_BITS", self.arena.segment_words().ilog2()).value("given", chain)
    }

    /// A launch of one invocation for each part of each node, in each of `copies`.
    fn over_all_parts(launch: Launch<'_>, chain: Chain, copies: u32) -> Launch<'_> {
        let groups = (chain.nodes() * chain.chasers).div_ceil(WORKGROUP);
        launch.groups([groups.min(GRID_WIDTH), groups.div_ceil(GRID_WIDTH), copies])
    }

    /// Lays a new chain, or with `apart` a copy of it for each workgroup.
    fn lay(&mut self, queue: &mut Queue, bytes: u64, first_byte: u64, apart: u32) -> Result<()> {
        self.chain = Chain::new(bytes, first_byte, self.settings.parts, self.random.u32(..));
        self.chain.apart = apart;
        self.end_position = 0;
        let copies = if apart > 0 { self.groups } else { 1 };
        let mut launch = Self::over_all_parts(self.launch("link", self.chain), self.chain, copies);
        let segments =
            self.arena.segments.iter_mut().map(Argument::from).chain(self.spares.iter_mut().map(Argument::from));
        for (segment, name) in segments.zip(["links0", "links1", "links2", "links3"]) {
            launch = launch.bind(name, segment);
        }
        queue.count_array_bytes(bytes * u64::from(copies));
        queue.launch(&launch)
    }

    /// A launch of an entry point that loads the links.
    fn reader(&mut self, entry: &str, chain: Chain) -> Launch<'_> {
        let spanned = if chain.bytes() / 4 > self.arena.segment_words().into() { MAX_SEGMENTS as u32 } else { 1 };
        let mut launch = self.launch(entry, chain).set("SEGMENTS", spanned).bind("ends", &mut self.ends);
        for (segment, name) in self.arena.segments.iter().cycle().zip(["words0", "words1", "words2", "words3"]) {
            launch = launch.bind(name, segment);
        }
        launch
    }
}

impl<K> Benchmark for Chase<K> {
    fn x_unit(&self) -> &'static str {
        "bytes"
    }

    fn quantity(&self, _: u64) -> Quantity {
        Quantity::Steps(LOADS_A_TURN.into())
    }

    /// Lays a new chain in a new place each time, so that the minimum is also over how pages fall in the cache.
    fn select(&mut self, queue: &mut Queue, bytes: u64) -> Result<()> {
        /// Chains are placed within this, which is more than any cache that physical pages index.
        const PLAYGROUND_BYTES: u64 = 32 * MIB;
        // And over a CPU's cores, since another program may have half of one's caches.
        queue.gpu().move_driver_threads(self.random.u8(..));
        let room_bytes = bytes.next_power_of_two();
        let places = PLAYGROUND_BYTES.min(4 * u64::from(self.arena.segment_words())) / room_bytes;
        let first_byte = self.random.u64(..places.max(1)) * room_bytes;
        self.lay(queue, bytes, first_byte, 0)
    }

    /// Every run warms the nodes behind it: a GPU may empty its caches between submissions, and a software driver may
    /// move to another core.
    fn run(&mut self, queue: &mut Queue, turns: u32) -> Result<()> {
        let nodes = self.chain.nodes();
        let bytes = self.chain.bytes();
        self.start_position = self.end_position;
        self.end_position = (self.start_position + turns * LOADS_A_TURN) % nodes;
        let own_bytes = match self.settings.warm_up {
            WarmUp::Recent { bytes: recent_bytes } => bytes.min(recent_bytes),
            WarmUp::Lap { own_bytes, .. } if bytes <= own_bytes => bytes,
            WarmUp::Lap { .. } | WarmUp::Cold => 0,
        };
        if matches!(self.settings.warm_up, WarmUp::Lap { grid_bytes, .. } if bytes >= grid_bytes && self.groups == 1) {
            let mut whole = self.chain;
            whole.position = self.start_position;
            whole.count = nodes;
            queue.count_array_bytes(bytes);
            queue.launch(&Self::over_all_parts(self.reader("lap", whole), whole, 1))?;
        }
        self.chain.count = (own_bytes / self.chain.node_bytes()) as u32;
        self.chain.position = (self.start_position + nodes - self.chain.count) % nodes;
        self.chain.start = self.chain.word_at(self.start_position);
        self.chain.turns = turns;

        let settings = self.settings;
        let groups = self.groups;
        let launch = self.reader("chase", self.chain).set("WORKGROUP", settings.warming_lanes).groups(groups);
        queue.time(&launch.set("COPIES", u8::from(groups > 1)).set("DELAYED", u8::from(settings.is_delayed)), 1)
    }

    fn wipe(&mut self, _: &mut Queue) -> Result<()> {
        self.ends.fill(0)
    }

    fn check(&mut self, queue: &mut Queue) -> Result<()> {
        let sum = self.chain.sum_of_ends(self.start_position).wrapping_mul(self.groups);
        queue.expect(self.ends.slice(..)?, &Expected::Sum(sum))
    }

    fn max_units(&self, _: u64) -> u32 {
        MAX_TURNS
    }

    fn untimed_seconds(&self, bytes: u64) -> f64 {
        bytes as f64 * self.settings.untimed_seconds_a_byte
    }

    fn fewest_samples(&self, bytes: u64) -> usize {
        if bytes < self.settings.costly_bytes / 2 { self.settings.fewest_samples } else { 1 }
    }

    /// Halves each step that rises.
    fn refine(&self, curve: &[(f64, f64)]) -> Vec<u64> {
        const RISE: f64 = 1.15;
        let overhead = if self.settings.is_delayed { levels::software_overhead_ns(curve) } else { 0.0 };
        // Noise only adds to a minimum, so a point is no slower than any larger set.
        let least = |from: usize| curve[from..].iter().map(|point| point.1 - overhead).fold(f64::INFINITY, f64::min);
        let rising = (1..curve.len()).filter(|at| least(*at) > RISE * least(at - 1));
        let middles = rising.map(|at| on_grid((curve[at - 1].0 * curve[at].0).sqrt(), self.settings.size_bits));
        middles.filter(|bytes| *bytes < self.settings.costly_bytes / 2).collect()
    }
}

/// The nearest size with `bits` significant bits.
fn on_grid(bytes: f64, bits: u32) -> u64 {
    let step = 1 << ((bytes as u64).ilog2() + 1 - bits);
    (bytes / step as f64).round() as u64 * step
}

/// Several workgroups chasing at once: `x` is 1 where all follow one chain, and their number where each has its own.
pub(crate) struct Crowd {
    chase: Chase<Device>,
    set_bytes: u64,
}

impl Crowd {
    /// `None` if the chains do not fit one binding.
    pub(crate) fn new(context: &Context<'_>, set_bytes: u64, groups: u32) -> Result<Option<Self>> {
        let set_bytes = on_grid(set_bytes as f64, 4);
        let bytes = (set_bytes * u64::from(groups)).next_power_of_two();
        if bytes > segment_limit_bytes(context.gpu).min(context.settings.memory_bytes) {
            return Ok(None);
        }
        let mut settings = context.settings.chase;
        // Each must have its own chain in its own caches, however large.
        if let WarmUp::Lap { own_bytes, .. } = &mut settings.warm_up {
            *own_bytes = set_bytes;
        }
        let arena = TestArray::new(context.gpu, bytes, Gpu::alloc)?;
        Ok(Some(Self { chase: Chase::new(context, settings, arena, groups)?, set_bytes }))
    }
}

impl Benchmark for Crowd {
    fn x_unit(&self) -> &'static str {
        "chains"
    }

    fn quantity(&self, _: u64) -> Quantity {
        self.chase.quantity(self.set_bytes)
    }

    fn select(&mut self, queue: &mut Queue, chains: u64) -> Result<()> {
        self.chase.lay(queue, self.set_bytes, 0, if chains > 1 { self.set_bytes as u32 / 4 } else { 0 })
    }

    fn run(&mut self, queue: &mut Queue, turns: u32) -> Result<()> {
        self.chase.run(queue, turns)
    }

    fn wipe(&mut self, queue: &mut Queue) -> Result<()> {
        self.chase.wipe(queue)
    }

    fn check(&mut self, queue: &mut Queue) -> Result<()> {
        self.chase.check(queue)
    }

    fn max_units(&self, _: u64) -> u32 {
        MAX_TURNS
    }
}

/// The `cache.latency` curve, its levels, and each level's latency.
pub(crate) fn latency(context: &mut Context<'_>) -> Result<()> {
    let settings = context.settings.chase;
    let largest_bytes = context.settings.affordable(settings.largest_bytes.min(reach_bytes(context.gpu)), 1)?;
    let is_worth_laying =
        |bytes: &u64| *bytes <= settings.costly_bytes || (largest_bytes / bytes).ilog2().is_multiple_of(2);
    let mut chase = Chase::new(context, settings, TestArray::new(context.gpu, largest_bytes, Gpu::alloc)?, 1)?;
    let curve =
        context.sweep("cache.latency", &mut chase, doubling(2 * KIB, largest_bytes).filter(is_worth_laying), 1.0)?;

    let levels = context.levels_of(&curve);
    let nearest = |latency: f64| {
        let distance = |point: &&Point| (point.estimate.value - latency).abs();
        curve.points.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))
    };
    for cache in &levels.caches {
        context.adopt(&cache.id("latency"), &curve, nearest(cache.latency));
    }
    if let Some(latency) = levels.beyond.as_ref().filter(|beyond| beyond.is_memory).and_then(|beyond| beyond.latency) {
        context.adopt("global.latency", &curve, nearest(latency));
    }
    context.found.levels = Some(levels);
    Ok(())
}
