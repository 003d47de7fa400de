//! The page manager: the arrays of one launch or prefetch, and room for them within a GPU's budget.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::array::{PagedArray, Slab};
use super::geometry::FrameLayout;
use super::plan;
use super::registry::{self, BudgetTurn, Checkout};
use super::store::{Section, Store};
use crate::dispatch::ManagedId;
use crate::gpu::{Error, Gpu, Result};
use crate::hardware::Bytes;
use crate::memory::{MemoryKind, Region};

pub(super) const PREFETCH: &str = "managed prefetch";

/// Orders all slices and prefetches.
static TICKS: AtomicU64 = AtomicU64::new(1);

/// One array of a [`PageManager`].
#[derive(Clone, Copy)]
pub(super) struct ArrayId {
    /// Its store's place in the manager.
    pub(super) store: usize,
    pub(super) section: Section,
    /// The number by which its table knows the manager's GPU.
    pub(super) gpu: usize,
}

pub(super) struct PageManager {
    pub(super) gpu: Gpu,
    pub(super) stores: Vec<Checkout>,
    turn: BudgetTurn,
    /// Slabs with this tick are needed now, and are never evicted.
    tick: u64,
    first_tick: u64,
    /// The launch keeps coming back to slabs that it has used, where most pass each only once.
    pub(super) revisits: bool,
}

/// Which slab is evicted first: the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct EvictionRank {
    is_preferred: bool,
    usage: SlabUsage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum SlabUsage {
    /// Of another buffer, or of a launch that revisits: the one used longest ago goes first.
    Idle { tick: u64 },
    /// Passed by this launch. The last goes first, so that a scan keeps the part that its next round starts with.
    Behind { tick: Reverse<u64> },
    /// Yet to be reached: the furthest goes first.
    Ahead { index: Reverse<usize> },
}

/// A slab that could be evicted.
#[derive(Clone, Copy)]
struct Candidate {
    rank: EvictionRank,
    gpu: usize,
    index: usize,
}

impl Gpu {
    /// The device memory that all managed buffers on this GPU may hold together. By default it is four fifths of
    /// what the driver says is free, or else of the device's heap; where neither is known, 2 GiB on a card.
    /// Where the GPU's memory is the host's, it is at most half of what the system has free.
    pub fn managed_budget_bytes(&self) -> u64 {
        self.managed_budget().limit_bytes(self)
    }

    /// Changes the budget, and evicts pages until it holds.
    pub fn set_managed_budget(&self, bytes: u64) -> Result<()> {
        self.wait_for_backlog()?;
        loop {
            let mut manager = PageManager::new(self, &[])?;
            self.managed_budget().set_limit(bytes);
            manager.make_room(0)?;
            if self.managed_budget().used_bytes() <= bytes {
                return Ok(());
            }
            // The rest is of arrays that a launch on another GPU has. With no turn held, that can be waited for.
            drop(manager);
            registry::wait_if_any_is_out(self.timeout())?;
        }
    }

    /// The device memory that managed buffers hold on this GPU now.
    pub fn managed_bytes(&self) -> u64 {
        // If this gives up, the figure is that of the moment.
        let _ = self.wait_for_backlog();
        self.managed_budget().used_bytes()
    }
}

impl PageManager {
    /// Waits for the turn on `gpu`'s budget, and for the buffers `ids`.
    pub(super) fn new(gpu: &Gpu, ids: &[ManagedId]) -> Result<Self> {
        let (turn, stores) = registry::check_out_with_budget(gpu, ids)?;
        let tick = TICKS.fetch_add(1, Ordering::Relaxed);
        Ok(Self { gpu: gpu.clone(), stores, turn, tick, first_tick: tick, revisits: false })
    }

    pub(super) fn budget_bytes(&self) -> u64 {
        self.turn.0.limit_bytes(&self.gpu)
    }

    pub(super) fn array_id(&mut self, store: usize, section: Section) -> Result<ArrayId> {
        Ok(ArrayId { store, section, gpu: self.stores[store].array_mut(section).number_of(&self.gpu)? })
    }

    pub(super) fn array(&self, id: ArrayId) -> &PagedArray {
        self.stores[id.store].array(id.section)
    }

    pub(super) fn array_mut(&mut self, id: ArrayId) -> &mut PagedArray {
        self.stores[id.store].array_mut(id.section)
    }

    pub(super) fn next_slice(&mut self) {
        self.tick = TICKS.fetch_add(1, Ordering::Relaxed);
    }

    /// The slabs of `store` that count against the budget, with the GPU's number and their own.
    fn charged_slabs<'a>(&self, store: &'a Store) -> impl Iterator<Item = (usize, usize, &'a Slab)> {
        let on_gpu = store.body.known_gpu(&self.gpu).map(|gpu| (gpu, &store.body.devices[gpu].slabs));
        let slabs = on_gpu.into_iter().flat_map(|(gpu, slabs)| {
            slabs.iter().enumerate().filter_map(move |(index, slab)| Some((gpu, index, slab.as_ref()?)))
        });
        slabs.filter(|(.., slab)| slab.charge.as_ref().is_some_and(|charge| charge.is_against(&self.turn.0)))
    }

    fn first_to_evict(&self, store: &Store, is_own: bool) -> Option<Candidate> {
        let candidate = |(gpu, index, slab): (usize, usize, &Slab)| {
            let usage = if !is_own || self.revisits {
                SlabUsage::Idle { tick: slab.tick }
            } else if slab.tick >= self.first_tick {
                SlabUsage::Behind { tick: Reverse(slab.tick) }
            } else {
                SlabUsage::Ahead { index: Reverse(index) }
            };
            Candidate { rank: EvictionRank { is_preferred: store.body.prefers(gpu, index), usage }, gpu, index }
        };
        let unpinned = self.charged_slabs(store).filter(|(.., slab)| slab.tick != self.tick);
        unpinned.map(candidate).min_by_key(|candidate| candidate.rank)
    }

    /// Evicts one slab, and gives its memory. `None` if none can be.
    fn evict_one(&mut self) -> Result<Option<Region>> {
        let of_each =
            self.stores.iter().enumerate().filter_map(|(at, store)| Some((at, self.first_to_evict(store, true)?)));
        let own = of_each.min_by_key(|(_, candidate)| candidate.rank);
        let rank = |store: &Store| self.first_to_evict(store, false).map(|candidate| candidate.rank);
        if let Some(mut victim) = registry::check_out_victim(&self.gpu, own.map(|(_, own)| own.rank), rank)?
            && let Some(Candidate { gpu, index, .. }) = self.first_to_evict(&victim, false)
        {
            return victim.body.evict(gpu, index);
        }
        match own {
            Some((at, Candidate { gpu, index, .. })) => self.stores[at].body.evict(gpu, index),
            None => Ok(None),
        }
    }

    /// Evicts until `bytes` more fit, or nothing more can go. It gives any evicted memory of just that size.
    fn make_room(&mut self, bytes: u64) -> Result<Option<Region>> {
        let mut spare = None;
        while self.turn.0.used_bytes() + bytes > self.budget_bytes()
            && let Some(evicted) = self.evict_one()?
        {
            spare = if evicted.bytes == bytes { Some(evicted) } else { spare };
        }
        Ok(spare)
    }

    /// Keeps those of `slabs` that are there from being evicted for this slice.
    pub(super) fn pin(&mut self, id: ArrayId, slabs: Range<usize>) {
        let tick = self.tick;
        for slab in self.array_mut(id).devices[id.gpu].slabs[slabs].iter_mut().flatten() {
            slab.tick = tick;
        }
    }

    /// Makes sure that a slab is there, and pins it. `None` if the budget has no room for it.
    fn try_slab(&mut self, id: ArrayId, index: usize) -> Result<Option<Region>> {
        if self.array(id).devices[id.gpu].slabs[index].is_none() {
            let slab = self.new_slab(id, self.array(id).slab_bytes(id.gpu, index))?;
            self.array_mut(id).devices[id.gpu].slabs[index] = slab;
        }
        self.pin(id, index..index + 1);
        self.array(id).clear_faults_of_free_frames(id.gpu, index);
        Ok(self.array(id).devices[id.gpu].slabs[index].as_ref().map(|slab| slab.region.clone()))
    }

    fn new_slab(&mut self, id: ArrayId, bytes: u64) -> Result<Option<Slab>> {
        let is_charged = id.section == Section::Body;
        let spare = if is_charged { self.make_room(bytes)? } else { None };
        // Anything else that could not go is in a launch on another GPU, which this one must not wait for.
        let own_bytes: u64 =
            self.stores.iter().flat_map(|store| self.charged_slabs(store)).map(|(.., slab)| slab.region.bytes).sum();
        if is_charged && own_bytes + bytes > self.budget_bytes() {
            return Ok(None);
        }
        let is_pool = matches!(self.array(id).devices[id.gpu].layout, Some(FrameLayout::Pool { .. }));
        let is_reused = is_pool || spare.is_some();
        let region = match spare {
            Some(region) => region,
            None => self.allocate(|gpu| Region::allocate(gpu, bytes, MemoryKind::Device))?,
        };
        region.memory.tracker().clear_faults(&region.byte_range());
        Ok(Some(Slab { region, charge: is_charged.then(|| self.turn.0.charge(bytes)), is_reused, tick: self.tick }))
    }

    /// The budget may have room where the card has none: evicted slabs are freed only once their copies have run, and
    /// other buffers may have been made since it was set.
    fn allocate(&mut self, try_once: impl Fn(&Gpu) -> Result<Region>) -> Result<Region> {
        let mut has_waited = false;
        loop {
            let outcome = try_once(&self.gpu);
            if !matches!(outcome, Err(Error::OutOfMemory { .. })) || (has_waited && self.evict_one()?.is_none()) {
                return outcome;
            }
            self.gpu.drain()?;
            has_waited = true;
        }
    }

    pub(super) fn slab(&mut self, id: ArrayId, index: usize) -> Result<Region> {
        self.try_slab(id, index)?.ok_or_else(|| Error::OutOfMemory {
            what: format!("managed pages within the budget of {}", Bytes(self.budget_bytes())),
        })
    }

    /// Queues as many of `pages` to the GPU as the budget has room for, whatever advice says.
    pub(super) fn prefetch(&mut self, id: ArrayId, pages: Range<usize>) -> Result<()> {
        let layout = self.array(id).devices[id.gpu].layout.unwrap_or_else(|| self.layout_for_prefetch(id));
        self.array_mut(id).lay_out(id.gpu, layout)?;
        let slabs = match layout {
            FrameLayout::Pool { .. } => 0..self.array(id).devices[id.gpu].slabs.len(),
            FrameLayout::InOrder { slab_pages } => plan::slabs_of(&pages, slab_pages),
        };
        self.pin(id, slabs.clone());
        for index in slabs {
            if self.try_slab(id, index)?.is_none() {
                return Ok(());
            }
            if let FrameLayout::InOrder { .. } = layout {
                let array = self.array_mut(id);
                let frames = array.slab_frames(id.gpu, index);
                let absent: Vec<usize> =
                    array.absent(id.gpu, frames.start.max(pages.start)..frames.end.min(pages.end)).collect();
                array.bring_in_order(id.gpu, &absent, PREFETCH)?;
            }
        }
        let array = self.array_mut(id);
        let absent: Vec<usize> = array.absent(id.gpu, pages).collect();
        // As if for a launch far in the future, to which every frame is cold.
        if absent.is_empty() { Ok(()) } else { array.bring_to_pool(id.gpu, &absent, u64::MAX, PREFETCH) }
    }

    /// The layout that the launch after a prefetch is likely to want.
    fn layout_for_prefetch(&self, id: ArrayId) -> FrameLayout {
        /// So that up to this many streamed arrays can keep it.
        const LIKELY_SHARES: usize = 4;
        let geometry = self.array(id).geometry;
        let slab_pages = match geometry.bytes <= self.budget_bytes() {
            true => geometry.segment_pages,
            false => plan::streaming_slab_pages(geometry, self.budget_bytes(), LIKELY_SHARES).unwrap_or(1),
        };
        FrameLayout::InOrder { slab_pages }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_card_is_given_room_by_eviction_until_there_is_none_to_give() {
        let gpu = Gpu::open().unwrap();
        let mut idle = gpu.managed::<u32>(1 << 16).unwrap();
        idle.fill(7).unwrap();
        idle.prefetch(.., crate::Location::Gpu(&gpu)).unwrap();
        assert!(gpu.managed_bytes() > 0);
        let full = || Err(Error::out_of_memory(4, "a test"));
        let mut manager = PageManager::new(&gpu, &[]).unwrap();
        let once_empty = |gpu: &Gpu| match gpu.managed_budget().used_bytes() {
            0 => Region::allocate(gpu, 4, MemoryKind::Device),
            _ => full(),
        };
        assert!(manager.allocate(once_empty).is_ok());
        assert!(matches!(manager.allocate(|_| full()), Err(Error::OutOfMemory { .. })));
        drop(manager);
        assert_eq!(idle.host(..2).unwrap(), [7, 7]);
    }

    #[test]
    fn idle_arrays_go_first_then_what_a_scan_has_just_passed() {
        let usages = [
            SlabUsage::Idle { tick: 1 },
            SlabUsage::Idle { tick: 2 },
            SlabUsage::Behind { tick: Reverse(9) },
            SlabUsage::Behind { tick: Reverse(8) },
            SlabUsage::Ahead { index: Reverse(7) },
            SlabUsage::Ahead { index: Reverse(3) },
        ];
        let ranks = [false, true].map(|is_preferred| usages.map(|usage| EvictionRank { is_preferred, usage }));
        assert!(ranks.as_flattened().is_sorted());
    }
}
