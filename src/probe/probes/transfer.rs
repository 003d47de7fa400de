//! The link between host and GPU.

use super::link::{Host, Link};
use super::overlap;
use crate::gpu::{AdapterKind, Gpu, Options, Result, Timing, adapters};
use crate::hardware::{Bytes, KIB, MIB};
use crate::memory::{DeviceBuffer, Route, copy, locate};
use crate::probe::harness::context::Context;
use crate::probe::harness::data;
use crate::probe::harness::sweep::Family;
use crate::probe::{Effort, Quantity, Workload};

const HEADLINE_BYTES: u64 = 128 * MIB;

pub(crate) fn all(context: &mut Context<'_>) -> Result<()> {
    by_route(context)?;
    small_writes(context)?;
    if context.effort() != Effort::Quick {
        overlap::measure(context)?;
    }
    between_gpus(context)
}

/// Where copies go to and come from, in words.
pub(crate) fn placement(gpu: &Gpu, direct: bool) -> String {
    let host = if direct { "imported host memory" } else { "wgpu's mappable buffers, placed by the driver" };
    match gpu.info().kind {
        AdapterKind::Integrated | AdapterKind::Software => format!("{host}; no bus is crossed"),
        _ => host.into(),
    }
}

fn by_route(context: &mut Context<'_>) -> Result<()> {
    let gpu = context.gpu;
    // The buffer, two host copies of it, and plain wgpu's two temporary ones.
    let bytes = context.affordable(HEADLINE_BYTES.min(gpu.limits().max_buffer_size), 5, 4 * MIB)?;
    let mut link = Link::new(gpu, bytes)?;
    let direct = locate(&link.pinned).direct;
    let sizes = [4 * KIB, 64 * KIB, MIB, 4 * MIB, 16 * MIB]
        .into_iter()
        .filter(|size| *size < bytes)
        .take(context.effort().pick(3, 5, 5));
    // Plain wgpu is last, as it takes the buffer out of gpumem's hands.
    for (host, upwards) in
        [Host::Pageable, Host::Pinned, Host::Wgpu].into_iter().flat_map(|host| [(host, true), (host, false)])
    {
        (link.host, link.upwards) = (host, upwards);
        let id = link.id();
        link.select(bytes)?;
        context.measure(&id, Quantity::Bytes(bytes), &mut link, 0.05)?;
        let route = match (host, link.route) {
            (Host::Wgpu, _) | (_, None) if upwards => "write_buffer".into(),
            (Host::Wgpu, _) | (_, None) => "a fresh staging buffer read into a fresh Vec".into(),
            (_, Some(Route::InPlace)) => "in place; no bus is crossed".into(),
            (_, Some(route)) => format!("{}, {}", route.name(), placement(gpu, direct)),
        };
        context.describe(&id, format!("{}, {route}", Bytes(bytes)));
        context.sweep(&id, &mut link, sizes.clone(), 0.03)?;
    }
    Ok(())
}

/// Many 16-byte writes, sent as one batch or each on its own.
struct SmallWrites {
    gpu: Gpu,
    target: DeviceBuffer<[u32; 4]>,
    writes: Vec<(usize, [u32; 4])>,
    batched: bool,
}

impl Workload for SmallWrites {
    fn run(&mut self, rounds: u32) -> Result<Timing> {
        self.target.fill([0; 4])?;
        self.gpu.synchronize()?;
        let mut round = || {
            for (index, value) in &self.writes {
                self.target.write(*index, &[*value])?;
                if !self.batched {
                    self.gpu.event()?;
                }
            }
            self.gpu.synchronize()
        };
        Timing::wall(|| (0..rounds).try_for_each(|_| round()))
    }

    fn is_correct(&mut self) -> Result<bool> {
        let mut expected = vec![[0; 4]; self.target.len()];
        self.writes.iter().for_each(|(index, value)| expected[*index] = *value);
        Ok(self.target.to_vec()? == expected)
    }
}

fn small_writes(context: &mut Context<'_>) -> Result<()> {
    const ELEMENTS: usize = 1 << 16;
    for (id, batched, count) in [("transfer.small.batched", true, 4096), ("transfer.small.separate", false, 128)] {
        let words = data::words(6, 4 * count);
        let writes =
            words.as_chunks().0.iter().map(|value: &[u32; 4]| (value[0] as usize % ELEMENTS, *value)).collect();
        let mut work = SmallWrites { gpu: context.gpu.clone(), target: context.gpu.alloc(ELEMENTS)?, writes, batched };
        context.measure(id, Quantity::Steps(count as u64), &mut work, 0.1)?;
        context.describe(id, format!("each of {count} scattered writes of 16 bytes"));
    }
    Ok(())
}

struct PeerCopy {
    source: DeviceBuffer<u64>,
    target: DeviceBuffer<u64>,
    route: Route,
}

impl Workload for PeerCopy {
    fn run(&mut self, copies: u32) -> Result<Timing> {
        Timing::wall(|| {
            (0..copies).try_for_each(|_| {
                self.route = copy(&self.source, &mut self.target)?;
                self.target.wait()
            })
        })
    }

    fn is_correct(&mut self) -> Result<bool> {
        data::holds(&self.target, 0..self.target.len(), |index| data::noise(7, index))
    }
}

fn between_gpus(context: &mut Context<'_>) -> Result<()> {
    const ID: &str = "transfer.peer";
    let (gpu, all) = (context.gpu, if context.gpu.is_software() { Vec::new() } else { adapters() });
    // Identical cards cannot be told apart here, so this one is taken to be the first of its name.
    let own = all.iter().position(|info| info == gpu.info());
    let is_peer = |index: &usize| {
        Some(*index) != own && all[*index].backend == gpu.info().backend && all[*index].kind != AdapterKind::Software
    };
    let Some(index) = (0..all.len()).find(is_peer) else {
        context.skip(ID, "there is no second GPU");
        return Ok(());
    };
    let peer = Gpu::open_with(&Options { adapter: Some(index.to_string()), ..Options::default() })?;
    let bytes = context.affordable(HEADLINE_BYTES, 2, 4 * MIB)?;
    let mut work = PeerCopy {
        source: gpu.alloc(bytes as usize / 8)?,
        target: peer.alloc(bytes as usize / 8)?,
        route: Route::OnHost,
    };
    data::write(&mut work.source, |index| data::noise(7, index))?;
    context.measure(ID, Quantity::Bytes(bytes), &mut work, 1.0)?;
    context.describe(ID, format!("{} to {}, {}", Bytes(bytes), peer.info().name, work.route.name()));
    Ok(())
}
