//! All managed arrays, and the budget of device memory that they share on each GPU.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::Mutex;

use super::array::{FrameLayout, PagedArray, Slab};
use crate::gpu::{Error, Gpu, Result, host};
use crate::hardware::{Bytes, GIB};
use crate::memory::Region;

/// An array: its buffer's id, and whether it is the members before a runtime-sized array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ArrayId {
    pub(super) buffer: u64,
    pub(super) is_header: bool,
}

/// One lock for all, since making room for one array evicts another's pages, and an array may be on several GPUs.
pub(super) static MANAGER: Mutex<PageManager> =
    Mutex::new(PageManager { arrays: BTreeMap::new(), tick: 0, launch_tick: 0, in_launch: Vec::new() });

pub(super) struct PageManager {
    pub(super) arrays: BTreeMap<ArrayId, PagedArray>,
    /// Slabs with this tick are needed now, and are never evicted.
    tick: u64,
    launch_tick: u64,
    in_launch: Vec<ArrayId>,
}

/// What is known of a slab that could be evicted.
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
        let mut manager = MANAGER.lock();
        *self.managed_budget_cell().lock() = Some(bytes);
        manager.begin(Vec::new());
        manager.make_room(self, 0).map(drop)
    }

    /// The device memory that managed buffers hold on this GPU now.
    pub fn managed_bytes(&self) -> u64 {
        MANAGER.lock().held_bytes(self)
    }
}

impl PageManager {
    pub(super) fn array(&mut self, key: ArrayId) -> &mut PagedArray {
        self.arrays.get_mut(&key).expect("an array lives as long as its buffer")
    }

    /// Starts a launch or a prefetch on `arrays`.
    pub(super) fn begin(&mut self, arrays: Vec<ArrayId>) {
        self.next_slice();
        (self.launch_tick, self.in_launch) = (self.tick, arrays);
    }

    pub(super) fn next_slice(&mut self) {
        self.tick += 1;
    }

    /// Headers are too small to count.
    fn slabs<'a>(&'a self, gpu: &'a Gpu) -> impl Iterator<Item = (ArrayId, usize, usize, &'a Slab)> {
        let holders = self
            .arrays
            .iter()
            .filter(|(key, _)| !key.is_header)
            .filter_map(|(key, array)| Some((*key, array, array.known_gpu(gpu)?)));
        holders.flat_map(|(key, array, number)| {
            array.devices[number]
                .slabs
                .iter()
                .enumerate()
                .filter_map(move |(index, slab)| Some((key, number, index, slab.as_ref()?)))
        })
    }

    fn held_bytes(&self, gpu: &Gpu) -> u64 {
        self.slabs(gpu).map(|(.., slab)| slab.region.bytes).sum()
    }

    /// Evicts until `bytes` more fit. Returns whether they do, and an evicted slab of just that size.
    fn make_room(&mut self, gpu: &Gpu, bytes: u64) -> Result<(bool, Option<Region>)> {
        let mut spare = None;
        while self.held_bytes(gpu) + bytes > gpu.managed_budget_bytes() {
            let rank = |&(key, number, index, slab): &(ArrayId, usize, usize, &Slab)| {
                let (is_preferred, is_in_launch) =
                    (self.arrays[&key].prefers(number, index), self.in_launch.contains(&key));
                Candidate {
                    is_preferred,
                    is_in_launch,
                    is_behind: slab.tick >= self.launch_tick,
                    tick: slab.tick,
                    index,
                }
                .rank()
            };
            let victim = self.slabs(gpu).filter(|(.., slab)| slab.tick < self.tick).min_by_key(rank);
            let Some((key, number, index, _)) = victim else { return Ok((false, None)) };
            spare = self.array(key).evict(number, index)?.filter(|region| region.bytes == bytes).or(spare);
        }
        Ok((true, spare))
    }

    /// Keeps those of `slabs` that are there from being evicted for this slice.
    pub(super) fn pin(&mut self, key: ArrayId, number: usize, slabs: Range<usize>) {
        let tick = self.tick;
        self.array(key).devices[number].slabs[slabs].iter_mut().flatten().for_each(|slab| slab.tick = tick);
    }

    /// Makes sure that a slab is there. `false` if the budget has no room for it.
    pub(super) fn try_slab(&mut self, key: ArrayId, number: usize, index: usize) -> Result<bool> {
        let array = self.array(key);
        if array.devices[number].slabs[index].is_none() {
            let (gpu, bytes) = (array.devices[number].gpu.clone(), array.slab_bytes(number, index));
            let is_pool = matches!(array.devices[number].layout, Some(FrameLayout::Pool { .. }));
            let (true, spare) = (if key.is_header { (true, None) } else { self.make_room(&gpu, bytes)? }) else {
                return Ok(false);
            };
            let is_used = is_pool || spare.is_some();
            let region = spare.map_or_else(|| gpu.alloc::<u8>(bytes as usize).map(|buffer| buffer.region), Ok)?;
            self.array(key).devices[number].slabs[index] = Some(Slab { region, is_used, tick: 0 });
        }
        self.pin(key, number, index..index + 1);
        Ok(true)
    }

    pub(super) fn slab(&mut self, key: ArrayId, number: usize, index: usize) -> Result<Region> {
        self.try_slab(key, number, index)?;
        let device = &self.array(key).devices[number];
        let no_room = || Error::OutOfMemory {
            what: format!("managed pages within the budget of {}", Bytes(device.gpu.managed_budget_bytes())),
        };
        device.slabs[index].as_ref().map(|slab| slab.region.clone()).ok_or_else(no_room)
    }

    /// Queues as many of `pages` to `gpu` as the budget has room for, whatever advice says.
    pub(super) fn prefetch(&mut self, key: ArrayId, gpu: &Gpu, pages: Range<usize>) -> Result<()> {
        const CAUSE: &str = "managed prefetch";
        let (array, budget_bytes) = (self.array(key), gpu.managed_budget_bytes());
        let (number, geometry) = (array.number_of(gpu)?, array.geometry);
        let slab_pages = if geometry.bytes <= budget_bytes {
            geometry.segment_pages
        } else {
            super::plan::streaming_slab_pages(geometry, budget_bytes, 4).unwrap_or(1)
        };
        let layout = array.devices[number].layout.unwrap_or(FrameLayout::InOrder { slab_pages });
        array.lay_out(number, layout)?;
        let (slab_pages, all) = (array.slab_pages(number), 0..array.devices[number].slabs.len());
        let slabs = if let FrameLayout::Pool { .. } = layout {
            all
        } else {
            pages.start / slab_pages..pages.end.div_ceil(slab_pages)
        };
        self.pin(key, number, slabs.clone());
        for index in slabs {
            if !self.try_slab(key, number, index)? {
                return Ok(());
            }
            if let (FrameLayout::InOrder { .. }, array) = (layout, self.array(key)) {
                let frames = array.slab_frames(number, index);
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
        let slab = |is_in_launch, is_behind, tick, index| Candidate {
            is_preferred: false,
            is_in_launch,
            is_behind,
            tick,
            index,
        };
        let preferred = Candidate { is_preferred: true, ..slab(false, false, 0, 0) };
        let order = [
            slab(false, false, 1, 0),
            slab(false, false, 2, 0),
            slab(true, true, 9, 1),
            slab(true, true, 8, 0),
            slab(true, false, 3, 7),
            slab(true, false, 3, 3),
            preferred,
        ];
        assert!(order.map(Candidate::rank).is_sorted());
    }
}
