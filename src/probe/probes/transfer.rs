//! The link between host and GPU.

use super::link::{self, Direction, HostKind, Link};
use crate::gpu::{Gpu, Options, Result, Timing, Tuning, adapters};
use crate::hardware::{Bytes, KIB, MIB};
use crate::memory::{DeviceBuffer, Route, copy, locate};
use crate::probe::Quantity;
use crate::probe::harness::benchmark::Benchmark;
use crate::probe::harness::context::{Context, unsupported};
use crate::probe::harness::data::{self, is_noise, segment_limit_bytes};
use crate::probe::harness::queue::Queue;

const HEADLINE_BYTES: u64 = 128 * MIB;

/// Where copies go to and come from, in words.
pub(crate) fn placement(gpu: &Gpu, direct: bool) -> String {
    let host = if direct { "imported host memory" } else { "wgpu's mappable buffers, placed by the driver" };
    if gpu.tuning().has_bus() { host.into() } else { format!("{host}; no bus is crossed") }
}

fn device_end(context: &mut Context<'_>, wanted_bytes: u64) -> Result<DeviceBuffer<u32>> {
    /// The buffer, a host copy of it, and plain wgpu's two temporary ones.
    const COPIES: u64 = 4;
    let bytes = context.settings.affordable(wanted_bytes.min(segment_limit_bytes(context.gpu)), COPIES)?;
    link::device_end(context.queue(), bytes)
}

/// Has `take` measure a link of `bytes` to each of `hosts`, each way, in its part of the time.
fn each_way(
    context: &mut Context<'_>,
    bytes: u64,
    hosts: &[HostKind],
    take: fn(&mut Context<'_>, &mut Link<'_>, f64) -> Result<()>,
) -> Result<()> {
    let mut device = device_end(context, bytes)?;
    let mut left = 2 * hosts.len();
    for host in hosts {
        let mut link = Link::new(context.gpu, &mut device, *host)?;
        for direction in [Direction::HostToDevice, Direction::DeviceToHost] {
            link.direction = direction;
            take(context, &mut link, 1.0 / left as f64)?;
            left -= 1;
        }
    }
    Ok(())
}

/// gpumem's own large copies.
pub(crate) fn own(context: &mut Context<'_>) -> Result<()> {
    each_way(context, HEADLINE_BYTES, &[HostKind::Pageable, HostKind::Pinned], headline)
}

/// The same through plain wgpu.
pub(crate) fn plain(context: &mut Context<'_>) -> Result<()> {
    each_way(context, HEADLINE_BYTES, &[HostKind::Wgpu], headline)
}

fn headline(context: &mut Context<'_>, link: &mut Link<'_>, fraction: f64) -> Result<()> {
    let gpu = context.gpu;
    let id = link.id();
    let bytes = link.bytes();
    context.measure(&id, link, bytes, fraction)?;
    let route = match (link.route, link.direction) {
        (None, Direction::HostToDevice) => "write_buffer".into(),
        (None, Direction::DeviceToHost) => "a fresh staging buffer read into a fresh Vec".into(),
        (Some(Route::InPlace), _) => "in place; no bus is crossed".into(),
        (Some(route), _) => format!("{}, {}", route.name(), placement(gpu, locate(&gpu.pinned::<u32>(1)?).direct)),
    };
    context.describe(&id, format!("{}, {route}", Bytes(bytes)));
    Ok(())
}

/// Smaller copies by each route, down to single elements.
pub(crate) fn small(context: &mut Context<'_>) -> Result<()> {
    const SIZES: &[u64] = &[4 * KIB, 64 * KIB, MIB, 4 * MIB, 16 * MIB];
    const QUICK_SIZES: &[u64] = &[64 * KIB, MIB];
    small_writes(context)?;
    // Plain wgpu is last, as it takes the buffer out of gpumem's hands.
    let hosts = [HostKind::Pageable, HostKind::Pinned, HostKind::Wgpu];
    each_way(context, context.effort().pick(4 * MIB, 16 * MIB, 16 * MIB), &hosts, |context, link, fraction| {
        let sizes =
            context.effort().pick(QUICK_SIZES, SIZES, SIZES).iter().copied().filter(|size| *size <= link.bytes());
        let sizes: Vec<u64> = sizes.collect();
        context.sweep(&link.id(), link, sizes, fraction).map(drop)
    })
}

/// Many 16-byte writes, sent as one batch or each on its own.
struct SmallWrites {
    target: DeviceBuffer<[u32; 4]>,
    writes: Vec<(usize, [u32; 4])>,
    batched: bool,
}

impl Benchmark for SmallWrites {
    fn quantity(&self, _: u64) -> Quantity {
        Quantity::Steps(self.writes.len() as u64)
    }

    fn run(&mut self, queue: &mut Queue, rounds: u32) -> Result<()> {
        let gpu = queue.gpu().clone();
        let mut round = || {
            for (index, value) in &self.writes {
                self.target.write(*index, &[*value])?;
                if !self.batched {
                    gpu.event()?;
                }
            }
            gpu.synchronize()
        };
        queue.time_on_host(|| Timing::wall(|| (0..rounds).try_for_each(|_| round())))
    }

    fn wipe(&mut self, _: &mut Queue) -> Result<()> {
        self.target.fill([0; 4])
    }

    fn check(&mut self, queue: &mut Queue) -> Result<()> {
        let mut expected = vec![[0; 4]; self.target.len()];
        self.writes.iter().for_each(|(index, value)| expected[*index] = *value);
        queue.confirm(self.target.to_vec()? == expected);
        Ok(())
    }

    fn is_whole_job(&self) -> bool {
        true
    }
}

fn small_writes(context: &mut Context<'_>) -> Result<()> {
    const ELEMENTS: usize = 1 << 16;
    for (id, batched, count) in [("transfer.small.batched", true, 4096), ("transfer.small.separate", false, 128)] {
        let words = data::words(6, 4 * count);
        let writes =
            words.as_chunks().0.iter().map(|value: &[u32; 4]| (value[0] as usize % ELEMENTS, *value)).collect();
        context.measure(id, &mut SmallWrites { target: context.gpu.alloc(ELEMENTS)?, writes, batched }, 0, 0.1)?;
        context.describe(id, format!("each of {count} scattered writes of 16 bytes"));
    }
    Ok(())
}

struct PeerCopy {
    source: DeviceBuffer<u32>,
    target: DeviceBuffer<u32>,
    route: Route,
}

impl Benchmark for PeerCopy {
    fn quantity(&self, _: u64) -> Quantity {
        Quantity::Bytes(4 * self.source.len() as u64)
    }

    fn run(&mut self, queue: &mut Queue, copies: u32) -> Result<()> {
        let mut once = || {
            self.route = copy(&self.source, &mut self.target)?;
            self.target.wait()
        };
        queue.time_on_host(|| Timing::wall(|| (0..copies).try_for_each(|_| once())))
    }

    fn wipe(&mut self, _: &mut Queue) -> Result<()> {
        self.target.fill(0)?;
        self.target.wait()
    }

    fn check(&mut self, queue: &mut Queue) -> Result<()> {
        queue.confirm(is_noise(&self.target.to_vec()?, link::SEED));
        Ok(())
    }

    fn is_whole_job(&self) -> bool {
        true
    }
}

pub(crate) fn between_gpus(context: &mut Context<'_>) -> Result<()> {
    let gpu = context.gpu;
    let all = if gpu.tuning().runs_on_cpu() { Vec::new() } else { adapters() };
    // Identical cards cannot be told apart here, so this one is taken to be the first of its name.
    let own = all.iter().position(|info| info == gpu.info());
    let is_peer = |index: &usize| {
        let info = &all[*index];
        Some(*index) != own && info.backend == gpu.info().backend && !Tuning::of(info.kind).runs_on_cpu()
    };
    let Some(index) = (0..all.len()).find(is_peer) else {
        context.skip("transfer.peer", "there is no second GPU");
        return Ok(());
    };
    match Gpu::open_with(&Options { adapter: Some(index.to_string()), ..Options::default() }) {
        Ok(peer) => to_peer(context, &peer),
        Err(error) => unsupported(&format!("{} does not open: {error}", all[index].name)),
    }
}

pub(crate) fn to_peer(context: &mut Context<'_>, peer: &Gpu) -> Result<()> {
    const ID: &str = "transfer.peer";
    let source = device_end(context, HEADLINE_BYTES)?;
    let bytes = 4 * source.len() as u64;
    let mut copies = PeerCopy { target: peer.alloc(source.len())?, source, route: Route::OnHost };
    context.measure(ID, &mut copies, 0, 1.0)?;
    context.describe(ID, format!("{} to {}, {}", Bytes(bytes), peer.info().name, copies.route.name()));
    Ok(())
}
