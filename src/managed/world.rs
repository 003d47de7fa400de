//! All managed arrays, and the budget of device memory that they share on each GPU.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::Mutex;

use super::array::{Array, Extent, Layout};
use crate::gpu::{Error, Gpu, Result, host};
use crate::hardware::{Bytes, GIB};
use crate::memory::Region;

/// An array: its buffer's id, and whether it is the members before a runtime-sized array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) buffer: u64,
    pub(super) is_header: bool,
}

/// One lock for all, since making room for one array evicts another's pages, and an array may be on several GPUs.
pub(super) static WORLD: Mutex<World> =
    Mutex::new(World { arrays: BTreeMap::new(), tick: 0, launch_tick: 0, in_launch: Vec::new() });

pub(super) struct World {
    pub(super) arrays: BTreeMap<Key, Array>,
    /// Extents with this tick are needed now, and are never evicted.
    tick: u64,
    launch_tick: u64,
    in_launch: Vec<Key>,
}

/// What is known of an extent that could be evicted.
#[derive(Clone, Copy)]
struct Candidate {
    is_preferred: bool,
    is_in_launch: bool,
    /// Whether the launch has already used it.
    is_behind: bool,
    tick: u64,
    index: usize,
}

impl Candidate {
    /// The least is evicted first. Within a launch that is what was used last, and not first, so that a scan
    /// keeps the part that its next round starts with.
    fn rank(self) -> (bool, u8, u64) {
        match (self.is_in_launch, self.is_behind) {
            (false, _) => (self.is_preferred, 0, self.tick),
            (true, true) => (self.is_preferred, 1, u64::MAX - self.tick),
            (true, false) => (self.is_preferred, 2, u64::MAX - self.index as u64),
        }
    }
}

impl Gpu {
    /// The device memory that all managed buffers on this GPU may hold together. By default it is four fifths of
    /// what the driver says is free, or else of the device's heap; where neither is known, 2 GiB on a card.
    /// Where the GPU's memory is the host's, it is at most half of what the system has free.
    pub fn managed_budget_bytes(&self) -> u64 {
        *self.managed_budget_cell().lock().get_or_insert_with(|| {
            let told = self.free_memory_bytes().or_else(|| self.memory_bytes()).map(|bytes| bytes / 5 * 4);
            match self.tuning().has_bus() {
                true => told.unwrap_or(2 * GIB),
                false => told.unwrap_or(u64::MAX).min(host::system_memory().available_bytes / 2),
            }
        })
    }

    /// Changes the budget, and evicts pages until it holds.
    pub fn set_managed_budget(&self, bytes: u64) -> Result<()> {
        let mut world = WORLD.lock();
        *self.managed_budget_cell().lock() = Some(bytes);
        world.begin(Vec::new());
        world.make_room(self, 0).map(drop)
    }

    /// The device memory that managed buffers hold on this GPU now.
    pub fn managed_bytes(&self) -> u64 {
        WORLD.lock().held_bytes(self)
    }
}

impl World {
    pub(super) fn array(&mut self, key: Key) -> &mut Array {
        self.arrays.get_mut(&key).expect("an array lives as long as its buffer")
    }

    /// Starts a launch or a prefetch on `arrays`.
    pub(super) fn begin(&mut self, arrays: Vec<Key>) {
        self.next_slice();
        (self.launch_tick, self.in_launch) = (self.tick, arrays);
    }

    pub(super) fn next_slice(&mut self) {
        self.tick += 1;
    }

    /// Headers are too small to count.
    fn extents<'a>(&'a self, gpu: &'a Gpu) -> impl Iterator<Item = (Key, usize, usize, &'a Extent)> {
        let holders = self
            .arrays
            .iter()
            .filter(|(key, _)| !key.is_header)
            .filter_map(|(key, array)| Some((*key, array, array.known_gpu(gpu)?)));
        holders.flat_map(|(key, array, number)| {
            array.holdings[number]
                .extents
                .iter()
                .enumerate()
                .filter_map(move |(index, extent)| Some((key, number, index, extent.as_ref()?)))
        })
    }

    fn held_bytes(&self, gpu: &Gpu) -> u64 {
        self.extents(gpu).map(|(.., extent)| extent.region.bytes).sum()
    }

    /// Evicts until `bytes` more fit. Returns whether they do, and an evicted extent of just that size.
    fn make_room(&mut self, gpu: &Gpu, bytes: u64) -> Result<(bool, Option<Region>)> {
        let mut spare = None;
        while self.held_bytes(gpu) + bytes > gpu.managed_budget_bytes() {
            let rank = |&(key, number, index, extent): &(Key, usize, usize, &Extent)| {
                let (is_preferred, is_in_launch) =
                    (self.arrays[&key].prefers(number, index), self.in_launch.contains(&key));
                Candidate {
                    is_preferred,
                    is_in_launch,
                    is_behind: extent.tick >= self.launch_tick,
                    tick: extent.tick,
                    index,
                }
                .rank()
            };
            let victim = self.extents(gpu).filter(|(.., extent)| extent.tick < self.tick).min_by_key(rank);
            let Some((key, number, index, _)) = victim else { return Ok((false, None)) };
            spare = self.array(key).evict(number, index)?.filter(|region| region.bytes == bytes).or(spare);
        }
        Ok((true, spare))
    }

    /// Keeps those of `extents` that are there from being evicted for this slice.
    pub(super) fn pin(&mut self, key: Key, number: usize, extents: Range<usize>) {
        let tick = self.tick;
        self.array(key).holdings[number].extents[extents].iter_mut().flatten().for_each(|extent| extent.tick = tick);
    }

    /// Makes sure that an extent is there. `false` if the budget has no room for it.
    pub(super) fn try_extent(&mut self, key: Key, number: usize, index: usize) -> Result<bool> {
        let array = self.array(key);
        if array.holdings[number].extents[index].is_none() {
            let (gpu, bytes) = (array.holdings[number].gpu.clone(), array.extent_bytes(number, index));
            let is_pool = matches!(array.holdings[number].layout, Some(Layout::Pool { .. }));
            let (true, spare) = (if key.is_header { (true, None) } else { self.make_room(&gpu, bytes)? }) else {
                return Ok(false);
            };
            let is_used = is_pool || spare.is_some();
            let region = spare.map_or_else(|| gpu.alloc::<u8>(bytes as usize).map(|buffer| buffer.region), Ok)?;
            self.array(key).holdings[number].extents[index] = Some(Extent { region, is_used, tick: 0 });
        }
        self.pin(key, number, index..index + 1);
        Ok(true)
    }

    pub(super) fn extent(&mut self, key: Key, number: usize, index: usize) -> Result<Region> {
        self.try_extent(key, number, index)?;
        let holding = &self.array(key).holdings[number];
        let no_room = || Error::OutOfMemory {
            what: format!("managed pages within the budget of {}", Bytes(holding.gpu.managed_budget_bytes())),
        };
        holding.extents[index].as_ref().map(|extent| extent.region.clone()).ok_or_else(no_room)
    }

    /// Queues as many of `pages` to `gpu` as the budget has room for, whatever advice says.
    pub(super) fn prefetch(&mut self, key: Key, gpu: &Gpu, pages: Range<usize>) -> Result<()> {
        const CAUSE: &str = "managed prefetch";
        let (array, budget_bytes) = (self.array(key), gpu.managed_budget_bytes());
        let (number, geometry) = (array.number_of(gpu)?, array.geometry);
        let extent_pages = if geometry.bytes <= budget_bytes {
            geometry.segment_pages
        } else {
            super::plan::streaming_extent_pages(geometry, budget_bytes, 4).unwrap_or(1)
        };
        let layout = array.holdings[number].layout.unwrap_or(Layout::InOrder { extent_pages });
        array.lay_out(number, layout)?;
        let (extent_pages, all) = (array.extent_pages(number), 0..array.holdings[number].extents.len());
        let extents = if let Layout::Pool { .. } = layout {
            all
        } else {
            pages.start / extent_pages..pages.end.div_ceil(extent_pages)
        };
        self.pin(key, number, extents.clone());
        for index in extents {
            if !self.try_extent(key, number, index)? {
                return Ok(());
            }
            if let (Layout::InOrder { .. }, array) = (layout, self.array(key)) {
                let frames = array.extent_frames(number, index);
                let places = Vec::from_iter(
                    array
                        .absent(number, frames.start.max(pages.start)..frames.end.min(pages.end))
                        .map(|page| (page, page)),
                );
                array.bring(number, &places, CAUSE)?;
            }
        }
        let array = self.array(key);
        let absent = Vec::from_iter(array.absent(number, pages));
        if absent.is_empty() { Ok(()) } else { array.bring_to_pool(number, &absent, u64::MAX, CAUSE) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_arrays_go_first_then_what_a_scan_has_just_passed() {
        let extent = |is_in_launch, is_behind, tick, index| Candidate {
            is_preferred: false,
            is_in_launch,
            is_behind,
            tick,
            index,
        };
        let preferred = Candidate { is_preferred: true, ..extent(false, false, 0, 0) };
        let order = [
            extent(false, false, 1, 0),
            extent(false, false, 2, 0),
            extent(true, true, 9, 1),
            extent(true, true, 8, 0),
            extent(true, false, 3, 7),
            extent(true, false, 3, 3),
            preferred,
        ];
        assert!(order.map(Candidate::rank).is_sorted());
    }
}
