//! Latency against working set, by pointer chase, and the caches that it reveals.

use super::streamer::segment_limit_bytes;
use crate::gpu::{AdapterKind, Gpu, Result, Timing};
use crate::hardware::{GIB, KIB, MIB};
use crate::launch::{Argument, Kernel, Launch};
use crate::memory::{Buffer, Device, DeviceBuffer};
use crate::probe::harness::context::{Context, doubling, wgsl};
use crate::probe::harness::sweep::Family;
use crate::probe::infer::levels;
use crate::probe::{Quantity, Workload};

/// No cache line is shorter. A longer stride would leave sets unused, or make a hashed cache look twice its size.
const NODE_BYTES: u64 = 64;
const LOADS_A_TURN: u32 = 16;
const MAX_SEGMENTS: u64 = 4;
/// With the warm-up's turns, within the loop limit of Mesa 22.
const MAX_TURNS: u32 = 32_768;
/// A CPU core's private caches are no larger, and the shared one stays as linking left it.
const SOFTWARE_WARM_NODES: u32 = 1 << 16;
const SOFTWARE_LANES: u32 = 8;

/// `Chain` in `chase.wgsl`.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Chain {
    blocks: u32,
    bits: u32,
    seed: u32,
    first_line: u32,
    position: u32,
    count: u32,
    turns: u32,
    start: u32,
    chasers: u32,
    apart: u32,
}

impl Chain {
    fn new(bytes: u64, seed: u32, first_line: u32) -> Self {
        let nodes = (bytes / NODE_BYTES) as u32;
        let bits = nodes.trailing_zeros();
        Self { blocks: nodes >> bits, bits, seed, first_line, chasers: 1, ..Self::default() }
    }

    fn nodes(self) -> u32 {
        self.blocks << self.bits
    }

    /// The twin of `word_at`.
    fn word_at(self, position: u32) -> u32 {
        let (wrapped, mask, half) = (position % self.nodes(), (1 << self.bits) - 1, self.bits.div_ceil(2));
        let block = wrapped >> self.bits;
        let low =
            wrapped.wrapping_add(self.seed).wrapping_add(block.wrapping_mul(0x632b_e5ab)).wrapping_mul(0x9e37_79b1)
                & mask;
        let low = (low ^ (low >> half)).wrapping_mul(0x85eb_ca6b + 2 * block).wrapping_add(self.seed) & mask;
        let low = (low ^ (low >> half)).wrapping_mul(0xc2b2_ae35) & mask;
        let low = low ^ (low >> half);
        let turned = block
            + (((low.wrapping_add(self.seed).wrapping_mul(low | 1).wrapping_mul(0x27d4_eb2f) >> 16) * self.blocks)
                >> 16);
        (self.first_line + (((turned % self.blocks) << self.bits) | low)) * 16
    }
}

pub(crate) struct Chase<K> {
    gpu: Gpu,
    kernel: Kernel,
    segments: Vec<Buffer<u32, K>>,
    /// Stand in for the segments that `link` has bindings for and the arena lacks.
    spares: Vec<DeviceBuffer<u32>>,
    ends: DeviceBuffer<u32>,
    lanes: u32,
    /// Workgroups that chase at once.
    groups: u32,
    random: fastrand::Rng,
    /// The last run, and where the next will start.
    chain: Chain,
    position: u32,
}

impl<K> Chase<K> {
    /// A chase over working sets up to `bytes`, a power of two.
    pub(crate) fn new(gpu: &Gpu, bytes: u64, allocate: fn(&Gpu, usize) -> Result<Buffer<u32, K>>) -> Result<Self> {
        let segment_bytes = bytes.min(segment_limit_bytes(gpu));
        let lanes = if gpu.is_software() {
            SOFTWARE_LANES
        } else {
            gpu.limits().max_compute_invocations_per_workgroup.min(1024)
        };
        Ok(Self {
            gpu: gpu.clone(),
            kernel: wgsl!("chase.wgsl").compile(gpu, &[])?,
            segments: (0..bytes / segment_bytes)
                .map(|_| allocate(gpu, segment_bytes as usize / 4))
                .collect::<Result<_>>()?,
            spares: (bytes / segment_bytes..MAX_SEGMENTS).map(|_| gpu.alloc(1)).collect::<Result<_>>()?,
            ends: gpu.alloc(1 + lanes as usize)?,
            lanes,
            groups: 1,
            random: fastrand::Rng::with_seed(bytes),
            chain: Chain::default(),
            position: 0,
        })
    }

    fn segment_lines(&self) -> u32 {
        (self.segments[0].len() / 16) as u32
    }

    fn launch<'a>(&self, entry: &str) -> Launch<'a> {
        self.kernel.launch().entry(entry).set("SEGMENT_BITS", self.segments[0].len().ilog2()).value("given", self.chain)
    }

    fn lay(&mut self, bytes: u64, first_line: u32, apart: u32) -> Result<()> {
        let chain = Chain::new(bytes, self.random.u32(..), first_line);
        (self.chain, self.position) = (Chain { count: chain.nodes(), apart, ..chain }, 0);
        let launch = self.launch("link").threads([chain.nodes(), if apart > 0 { self.groups } else { 1 }]);
        let segments = self.segments.iter_mut().map(Argument::from).chain(self.spares.iter_mut().map(Argument::from));
        let names = ["links0", "links1", "links2", "links3"];
        segments.zip(names).fold(launch, |launch, (segment, name)| launch.bind(name, segment)).run().map(drop)
    }

    fn chaser(&mut self) -> Launch<'_> {
        let spanned = if self.chain.nodes() > self.segment_lines() { MAX_SEGMENTS as u32 } else { 1 };
        let launch = self
            .launch("chase")
            .set("SEGMENTS", spanned)
            .set("WORKGROUP", self.lanes)
            .set("COPIES", u8::from(self.groups > 1))
            .set("SOFTWARE", u8::from(self.gpu.is_software()))
            .groups(self.groups);
        let segments = self.segments.iter().cycle().zip(["words0", "words1", "words2", "words3"]);
        segments.fold(launch.bind("ends", &mut self.ends), |launch, (segment, name)| launch.bind(name, segment))
    }
}

impl<K> Family for Chase<K> {
    fn x_unit(&self) -> &'static str {
        "bytes"
    }

    fn quantity(&self, _: u64) -> Quantity {
        Quantity::Steps(LOADS_A_TURN.into())
    }

    /// Lays a new chain in a new place each time, so that the minimum is also over how pages fall in the cache.
    fn select(&mut self, bytes: u64) -> Result<()> {
        // And over a CPU's cores, since another program may have half of one's caches.
        self.gpu.move_driver_threads(self.random.u8(..));
        let nodes = (bytes / NODE_BYTES) as u32;
        let places = self.segment_lines().min((32 * MIB / NODE_BYTES) as u32) / nodes.next_power_of_two();
        let first_line = self.random.u32(..places.max(1)) * nodes.next_power_of_two();
        self.lay(bytes, first_line, 0)
    }

    fn workload(&mut self) -> &mut dyn Workload {
        self
    }

    /// Halves each step that rises, down to an eighth of an octave; a quarter where points are costly and noisy.
    fn refine(&self, curve: &[(f64, f64)]) -> Vec<u64> {
        const RISE: f64 = 1.15;
        // Each costs a software driver a tenth of a second or more.
        let affordable = |bytes: &u64| !self.gpu.is_software() || *bytes < 8 * MIB;
        // Noise only adds to a minimum, so a point is no slower than any larger set.
        let overhead = if self.gpu.is_software() { levels::software_overhead_ns(curve) } else { 0.0 };
        let least = |from: usize| curve[from..].iter().map(|point| point.1 - overhead).fold(f64::INFINITY, f64::min);
        let rising = (1..curve.len()).filter(|at| least(*at) > RISE * least(at - 1));
        rising
            .map(|at| on_grid((curve[at - 1].0 * curve[at].0).sqrt(), if self.gpu.is_software() { 3 } else { 4 }))
            .filter(affordable)
            .collect()
    }
}

/// The nearest size with `bits` significant bits.
fn on_grid(bytes: f64, bits: u32) -> u64 {
    let step = 1 << ((bytes as u64).ilog2() + 1 - bits);
    (bytes / step as f64).round() as u64 * step
}

impl<K> Workload for Chase<K> {
    fn run(&mut self, turns: u32) -> Result<Timing> {
        let nodes = self.chain.nodes();
        // Every run warms the nodes behind it: a GPU may empty its caches between submissions, and a
        // software driver may move to another core.
        let count = if self.gpu.is_software() { nodes.min(SOFTWARE_WARM_NODES) } else { nodes };
        self.chain = Chain {
            position: (self.position + nodes - count) % nodes,
            count,
            turns,
            start: self.chain.word_at(self.position),
            ..self.chain
        };
        self.position = (self.position + turns * LOADS_A_TURN) % nodes;
        self.chaser().time_batch(1)
    }

    fn is_correct(&mut self) -> Result<bool> {
        let (ends, chain) = (self.ends.to_vec()?, self.chain);
        let (count, first) = (u64::from(chain.count), u64::from(chain.first_line));
        let lap = match chain.count == chain.nodes() {
            // A whole lap loads the address of every node once.
            true => 16 * (count * first + count * (count - 1) / 2),
            false => (1..=chain.count).map(|step| u64::from(chain.word_at(chain.position + step))).sum(),
        };
        let warmed = |sums: &[u32]| sums.iter().fold(0_u32, |sum, lane| sum.wrapping_add(*lane));
        let is_right = |ends: &[u32]| ends[0] == chain.word_at(self.position) && warmed(&ends[1..]) == lap as u32;
        Ok(ends.chunks(1 + self.lanes as usize).all(is_right))
    }

    fn max_units(&self) -> u32 {
        MAX_TURNS
    }
}

/// Several workgroups chasing at once: `x` is 1 where all follow one chain, and their number where each has its own.
pub(crate) struct Crowd {
    chase: Chase<Device>,
    set_bytes: u64,
}

impl Crowd {
    /// `None` if the chains do not fit one binding.
    pub(crate) fn new(context: &Context<'_>, set_bytes: u64, groups: u32) -> Result<Option<Self>> {
        let (gpu, set_bytes) = (context.gpu, on_grid(set_bytes as f64, 4));
        let bytes = (set_bytes * u64::from(groups)).next_power_of_two();
        if bytes > segment_limit_bytes(gpu).min(context.memory_bytes) {
            return Ok(None);
        }
        let chase = Chase::new(gpu, bytes, Gpu::alloc)?;
        let ends = gpu.alloc(chase.ends.len() * groups as usize)?;
        Ok(Some(Self { chase: Chase { groups, ends, ..chase }, set_bytes }))
    }
}

impl Family for Crowd {
    fn x_unit(&self) -> &'static str {
        "chains"
    }

    fn quantity(&self, _: u64) -> Quantity {
        self.chase.quantity(self.set_bytes)
    }

    fn select(&mut self, chains: u64) -> Result<()> {
        self.chase.lay(self.set_bytes, 0, if chains > 1 { self.set_bytes as u32 / 4 } else { 0 })
    }

    fn workload(&mut self) -> &mut dyn Workload {
        &mut self.chase
    }
}

/// The `cache.latency` curve, its levels, and each level's latency.
pub(crate) fn latency(context: &mut Context<'_>) -> Result<()> {
    let (gpu, effort) = (context.gpu, context.effort());
    let wanted_bytes = match gpu.info().kind {
        AdapterKind::Software => effort.pick(64 * MIB, 256 * MIB, 512 * MIB),
        AdapterKind::Integrated => effort.pick(128 * MIB, 512 * MIB, 512 * MIB),
        _ => effort.pick(512 * MIB, GIB, 2 * GIB),
    };
    let largest_bytes = context.affordable(wanted_bytes.min(MAX_SEGMENTS * segment_limit_bytes(gpu)), 1, 8 * MIB)?;
    // A software driver lays a large chain slowly, so there every other large size must do.
    let sizes = doubling(2 * KIB, largest_bytes)
        .filter(|bytes| !gpu.is_software() || *bytes <= 16 * MIB || (largest_bytes / bytes).ilog2().is_multiple_of(2));
    let curve = context.sweep("cache.latency", &mut Chase::new(gpu, largest_bytes, Gpu::alloc)?, sizes, 1.0)?;

    context.map.levels = context.levels_of(&curve);
    let nearest = |latency: f64| {
        let distance = |point: &&crate::probe::Point| (point.estimate.value - latency).abs();
        curve.points.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))
    };
    for cache in context.map.levels.caches.clone() {
        context.adopt(&cache.id("latency"), &curve, nearest(cache.latency));
    }
    if let Some(latency) =
        context.map.levels.beyond.as_ref().filter(|beyond| beyond.is_memory).and_then(|beyond| beyond.latency)
    {
        context.adopt("global.latency", &curve, nearest(latency));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_visits_every_line_once_in_no_regular_order() {
        for bytes in [2 * KIB, 10 * KIB, 44 * KIB, 15 * MIB / 8] {
            let chain = Chain::new(bytes, 7, 5);
            let mut lines: Vec<u32> = (0..chain.nodes()).map(|position| chain.word_at(position) / 16 - 5).collect();
            let mut strides: Vec<u32> = lines.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
            strides.sort_unstable();
            strides.dedup();
            assert!(strides.len() > lines.len() / 3, "{bytes}: a prefetcher could follow {} strides", strides.len());
            lines.sort_unstable();
            assert!(lines.into_iter().eq(0..chain.nodes()));
        }
    }
}
