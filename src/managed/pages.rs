//! The page table of one array: where each page is, and where it should be. It needs no GPU.
//!
//! A page's home is host memory. GPUs, known here by number, hold copies in frames. A page that a GPU has
//! written is dirty: that copy is then the only one, and its home is out of date.

use std::ops::Range;

const NONE: u32 = u32::MAX;
/// After the host has taken a page back this often in a row, faults leave it at home for a while.
const BOUNCES: u8 = 3;
/// How many faults that while lasts.
const PINNED_FAULTS: u8 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Preference {
    #[default]
    Anywhere,
    Host,
    Gpu(usize),
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Page {
    /// If not, it is all zeros, and need not be copied.
    pub(super) is_populated: bool,
    pub(super) dirty_on: Option<u8>,
    pub(super) read_mostly: bool,
    pub(super) preferred: Preference,
    /// A set of GPUs.
    pub(super) accessed_by: u32,
    bounces: u8,
}

impl Page {
    /// Whether `gpu` is to use it in host memory, by CUDA's order of advice.
    pub(super) fn stays_home(self, gpu: usize) -> bool {
        match self.preferred {
            _ if self.read_mostly => false,
            Preference::Anywhere => self.accessed_by >> gpu & 1 == 1,
            preferred => preferred != Preference::Gpu(gpu),
        }
    }
}

/// One GPU's frames for the array.
#[derive(Clone, Debug, Default)]
pub(super) struct Frames {
    frame_of: Vec<u32>,
    page_in: Vec<u32>,
    /// For each frame, the launch that last used it.
    used_in: Vec<u64>,
    /// Where the search for a frame goes on.
    hand: usize,
}

impl Frames {
    pub(super) fn new(pages: usize, frames: usize) -> Self {
        Self { frame_of: vec![NONE; pages], page_in: vec![NONE; frames], used_in: vec![0; frames], hand: 0 }
    }

    pub(super) fn frame_of(&self, page: usize) -> Option<usize> {
        self.frame_of.get(page).filter(|frame| **frame != NONE).map(|frame| *frame as usize)
    }

    pub(super) fn pages_in(&self, frames: Range<usize>) -> Vec<usize> {
        let held = self.page_in.iter().take(frames.end).skip(frames.start).filter(|page| **page != NONE);
        let mut pages: Vec<usize> = held.map(|page| *page as usize).collect();
        pages.sort_unstable();
        pages
    }

    pub(super) fn is_free(&self, frame: usize) -> bool {
        self.page_in.get(frame) == Some(&NONE)
    }

    pub(super) fn enter(&mut self, page: usize, frame: usize) {
        self.frame_of[page] = frame as u32;
        self.page_in[frame] = page as u32;
    }

    /// Whether there was a copy.
    pub(super) fn remove(&mut self, page: usize) -> bool {
        let frame = self.frame_of(page);
        if let Some(frame) = frame {
            self.frame_of[page] = NONE;
            self.page_in[frame] = NONE;
            self.used_in[frame] = 0;
        }
        frame.is_some()
    }

    pub(super) fn note_use(&mut self, frame: usize, launch: u64) {
        self.used_in[frame] = launch;
    }

    /// Up to `count` frames for `launch`: free ones, then those that neither it nor the launch before has used
    /// and that `may_evict`. So a working set that is too large keeps a part of itself, and does not thrash.
    pub(super) fn claim(&mut self, count: usize, launch: u64, may_evict: impl Fn(usize) -> bool) -> Vec<usize> {
        let round = || (self.hand..self.page_in.len()).chain(0..self.hand);
        let is_cold = |frame: &usize| {
            self.page_in[*frame] != NONE
                && self.used_in[*frame] + 1 < launch
                && may_evict(self.page_in[*frame] as usize)
        };
        let frames: Vec<usize> =
            round().filter(|frame| self.page_in[*frame] == NONE).chain(round().filter(is_cold)).take(count).collect();
        self.hand = frames.last().map_or(self.hand, |last| last + 1);
        frames
    }
}

#[derive(Clone, Debug)]
pub(super) struct PageTable {
    pub(super) pages: Vec<Page>,
    /// By GPU.
    pub(super) frames: Vec<Frames>,
}

impl PageTable {
    pub(super) fn new(pages: usize) -> Self {
        Self { pages: vec![Page::default(); pages], frames: Vec::new() }
    }

    /// Drops all copies of a page, whose home must be up to date, except the one on `kept`.
    pub(super) fn drop_copies(&mut self, page: usize, kept: Option<usize>) -> bool {
        let mut has_dropped = false;
        for (_, frames) in self.frames.iter_mut().enumerate().filter(|(gpu, _)| Some(*gpu) != kept) {
            has_dropped |= frames.remove(page);
        }
        has_dropped
    }

    /// `gpu` writes a page: its copy if it has one, and otherwise its home.
    pub(super) fn note_gpu_write(&mut self, page: usize, gpu: usize) {
        self.drop_copies(page, Some(gpu));
        let dirty_on = self.frames[gpu].frame_of(page).map(|_| gpu as u8);
        self.pages[page] = Page { is_populated: true, dirty_on, ..self.pages[page] };
    }

    /// The host writes a page whose home is up to date.
    pub(super) fn note_host_write(&mut self, page: usize) {
        let bounced = self.drop_copies(page, None);
        let page = &mut self.pages[page];
        page.is_populated = true;
        page.bounces = page.bounces.saturating_add(bounced.into());
    }

    pub(super) fn note_hit(&mut self, page: usize, gpu: usize, launch: u64) {
        if let Some(frame) = self.frames[gpu].frame_of(page) {
            self.frames[gpu].note_use(frame, launch);
            self.pages[page].bounces = 0;
        }
    }

    /// What to move to `gpu` after `faults`, in order: those that advice and bouncing do not keep at home, and
    /// the rest of every aligned block, of up to `block_pages`, that is then over half present.
    pub(super) fn after_faults(&mut self, gpu: usize, faults: &[usize], block_pages: usize) -> Vec<usize> {
        let mut wanted: Vec<usize> = faults
            .iter()
            .copied()
            .filter(|page| !self.pages[*page].stays_home(gpu) && !self.throttle_fault(*page))
            .collect();
        for size in (1..=block_pages.ilog2()).map(|bits| 1 << bits) {
            let blocks = wanted.chunk_by(|a, b| a / size == b / size);
            wanted = blocks.flat_map(|of_block| self.with_neighbours(gpu, of_block, size)).collect();
        }
        wanted
    }

    /// `wanted`, which lie in one aligned block of `size`, and the rest of it if they make it over half present.
    fn with_neighbours(&self, gpu: usize, wanted: &[usize], size: usize) -> Vec<usize> {
        let start = wanted[0] / size * size;
        let block = start..(start + size).min(self.pages.len());
        let missing: Vec<usize> = block.clone().filter(|page| self.frames[gpu].frame_of(*page).is_none()).collect();
        let present = block.len() - missing.len() + wanted.len();
        if 2 * present <= size {
            return wanted.to_vec();
        }
        let may_follow = |page: &usize| !self.pages[*page].stays_home(gpu) && self.pages[*page].bounces < BOUNCES;
        missing.into_iter().filter(|page| wanted.contains(page) || may_follow(page)).collect()
    }

    /// Counts a fault, and tells whether the page is thrashing and must stay in host memory.
    fn throttle_fault(&mut self, page: usize) -> bool {
        let bounces = &mut self.pages[page].bounces;
        if *bounces >= BOUNCES {
            *bounces = if *bounces >= BOUNCES + PINNED_FAULTS { 0 } else { *bounces + 1 };
        }
        *bounces >= BOUNCES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(frames: usize) -> PageTable {
        PageTable { frames: vec![Frames::new(64, frames)], ..PageTable::new(64) }
    }

    #[test]
    fn neighbours_follow_once_a_block_is_over_half_present() {
        let mut table = table(64);
        assert_eq!(table.after_faults(0, &[1, 8, 20, 21], 32), [1, 8, 20, 21]);
        assert_eq!(table.after_faults(0, &[0, 1, 2, 6, 40], 32), [0, 1, 2, 3, 4, 5, 6, 7, 40]);
        (32..48).for_each(|page| table.frames[0].enter(page, page));
        assert!(table.after_faults(0, &[50], 32).into_iter().eq(48..64));
    }

    #[test]
    fn advice_follows_cudas_order() {
        let page = |read_mostly, preferred, accessed_by| {
            Page { read_mostly, preferred, accessed_by, ..Page::default() }.stays_home(1)
        };
        let stays = [
            page(false, Preference::Host, 0),
            page(false, Preference::Anywhere, 2),
            page(false, Preference::Gpu(0), 0),
        ];
        let moves =
            [page(true, Preference::Host, 2), page(false, Preference::Gpu(1), 2), page(false, Preference::Anywhere, 1)];
        assert_eq!((stays, moves), ([true; 3], [false; 3]));
    }

    #[test]
    fn a_page_that_bounces_is_pinned_for_a_while() {
        let mut table = table(64);
        let mut round = || {
            let moved = table.after_faults(0, &[5], 32);
            moved.iter().for_each(|page| table.frames[0].enter(*page, *page));
            table.note_host_write(5);
            moved.len()
        };
        assert_eq!([(); 13].map(|()| round()), [1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1]);
    }

    #[test]
    fn only_cold_frames_are_taken() {
        let mut frames = table(4).frames.remove(0);
        for (frame, launch) in [(0, 9), (1, 2), (3, 8)] {
            frames.enter(10 + frame, frame);
            frames.note_use(frame, launch);
        }
        assert_eq!(
            (frames.clone().claim(4, 9, |_| true), frames.claim(4, 9, |page| page != 11)),
            (vec![2, 1], vec![2])
        );
    }
}
