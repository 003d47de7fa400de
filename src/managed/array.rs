//! One paged array: its home, its slabs on each GPU, and the copies between them.

use std::ops::Range;
use std::sync::Arc;

use super::Migrations;
use super::pages::{Frames, PageTable, Preference};
use crate::gpu::host::Pages;
use crate::gpu::{ActivityKind, Error, Gpu, Result};
use crate::memory::{HostMemory, Memory, Region, Slice, SliceMut, copy};

/// The most GPUs that one buffer can serve.
const MAX_GPUS: usize = 32;

/// How an array is cut. A page is a power-of-two count of elements, and a segment of pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Geometry {
    /// In whole words.
    pub(super) bytes: u64,
    pub(super) page_bytes: u64,
    /// What one binding holds.
    pub(super) segment_pages: usize,
}

impl Geometry {
    pub(super) fn pages(self) -> usize {
        self.bytes.div_ceil(self.page_bytes) as usize
    }

    pub(super) fn segments(self) -> usize {
        self.pages().div_ceil(self.segment_pages)
    }

    pub(super) fn pages_of(self, bytes: Range<u64>) -> Range<usize> {
        if bytes.is_empty() {
            0..0
        } else {
            (bytes.start / self.page_bytes) as usize..bytes.end.div_ceil(self.page_bytes) as usize
        }
    }

    pub(super) fn bytes_of(self, pages: Range<usize>) -> Range<u64> {
        let at = |page: usize| (page as u64 * self.page_bytes).min(self.bytes);
        at(pages.start)..at(pages.end)
    }
}

/// How a GPU's frames are laid out in slabs, each a buffer of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FrameLayout {
    /// Page n lies in frame n, so that a kernel needs no table. Slabs come and go whole.
    InOrder { slab_pages: usize },
    /// Any page lies in any frame. A slab is as large as a segment.
    Pool { frames: usize },
}

pub(super) struct Slab {
    pub(super) region: Region,
    /// It may hold old data where pages are absent.
    pub(super) is_used: bool,
    /// When a slice of a launch, or a prefetch, last needed it.
    pub(super) tick: u64,
}

/// What one GPU holds of an array.
pub(super) struct DeviceCopy {
    pub(super) gpu: Gpu,
    pub(super) layout: Option<FrameLayout>,
    pub(super) slabs: Vec<Option<Slab>>,
}

pub(super) struct PagedArray {
    pub(super) geometry: Geometry,
    pub(super) home: Vec<Region>,
    /// Bytes that each slab has beyond its pages. A header's binding must have room for one element.
    pub(super) slack_bytes: u64,
    pub(super) table: PageTable,
    /// In the order of the table's GPUs.
    pub(super) devices: Vec<DeviceCopy>,
    pub(super) migrations: Migrations,
    /// Counts the launches on it.
    pub(super) launches: u64,
}

fn part(region: &Region, offset_bytes: u64, bytes: u64) -> Region {
    Region { memory: region.memory.clone(), offset_bytes: region.offset_bytes + offset_bytes, bytes }
}

impl PagedArray {
    /// An array whose home starts at `start_bytes` of `pages`. An import begins `lead_bytes` before that.
    pub(super) fn new(gpu: &Gpu, pages: &Pages, start_bytes: u64, lead_bytes: u64, geometry: Geometry) -> Self {
        let segment = |index: usize| {
            let bytes = geometry.bytes_of(index * geometry.segment_pages..(index + 1) * geometry.segment_pages);
            let (whole_bytes, start_bytes) =
                (lead_bytes + bytes.end - bytes.start, start_bytes - lead_bytes + bytes.start);
            let memory = Memory::Host(HostMemory::managed(gpu, pages.part(start_bytes, whole_bytes), whole_bytes));
            Region { memory, offset_bytes: lead_bytes, bytes: bytes.end - bytes.start }
        };
        let (home, table) = ((0..geometry.segments()).map(segment).collect(), PageTable::new(geometry.pages()));
        Self {
            geometry,
            home,
            slack_bytes: 0,
            table,
            devices: Vec::new(),
            migrations: Migrations::default(),
            launches: 1,
        }
    }

    pub(super) fn known_gpu(&self, gpu: &Gpu) -> Option<usize> {
        self.devices.iter().position(|device| device.gpu == *gpu)
    }

    /// The number by which the table knows `gpu`.
    pub(super) fn number_of(&mut self, gpu: &Gpu) -> Result<usize> {
        if self.known_gpu(gpu).is_none() && self.devices.len() < MAX_GPUS {
            self.devices.push(DeviceCopy { gpu: gpu.clone(), layout: None, slabs: Vec::new() });
            self.table.frames.push(Frames::default());
        }
        self.known_gpu(gpu)
            .ok_or_else(|| Error::Unsupported(format!("a managed buffer serves at most {MAX_GPUS} GPUs")))
    }

    pub(super) fn slab_pages(&self, gpu: usize) -> usize {
        match self.devices[gpu].layout {
            Some(FrameLayout::InOrder { slab_pages }) => slab_pages,
            _ => self.geometry.segment_pages,
        }
    }

    pub(super) fn slab_frames(&self, gpu: usize, slab: usize) -> Range<usize> {
        slab * self.slab_pages(gpu)..(slab + 1) * self.slab_pages(gpu)
    }

    pub(super) fn slab_bytes(&self, gpu: usize, slab: usize) -> u64 {
        let bytes = match self.devices[gpu].layout {
            Some(FrameLayout::Pool { frames }) => {
                Geometry { bytes: frames as u64 * self.geometry.page_bytes, ..self.geometry }
            }
            _ => self.geometry,
        }
        .bytes_of(self.slab_frames(gpu, slab));
        bytes.end - bytes.start + self.slack_bytes
    }

    /// Whether advice asks for a slab to stay.
    pub(super) fn prefers(&self, gpu: usize, slab: usize) -> bool {
        self.table.frames[gpu]
            .pages_in(self.slab_frames(gpu, slab))
            .iter()
            .any(|page| self.table.pages[*page].preferred == Preference::Gpu(gpu))
    }

    /// Changing the layout sends all pages home first.
    pub(super) fn lay_out(&mut self, gpu: usize, layout: FrameLayout) -> Result<()> {
        if self.devices[gpu].layout != Some(layout) {
            (0..self.devices[gpu].slabs.len()).try_for_each(|slab| self.evict(gpu, slab).map(drop))?;
            let frames = if let FrameLayout::Pool { frames } = layout { frames } else { self.geometry.pages() };
            (self.devices[gpu].layout, self.table.frames[gpu]) =
                (Some(layout), Frames::new(self.geometry.pages(), frames));
            self.devices[gpu].slabs = (0..frames.div_ceil(self.slab_pages(gpu))).map(|_| None).collect();
        }
        Ok(())
    }

    /// Sends the pages of a slab home, and gives up its memory.
    pub(super) fn evict(&mut self, gpu: usize, slab: usize) -> Result<Option<Region>> {
        self.evict_pages(gpu, &self.table.frames[gpu].pages_in(self.slab_frames(gpu, slab)))?;
        Ok(self.devices[gpu].slabs[slab].take().map(|slab| slab.region))
    }

    pub(super) fn evict_pages(&mut self, gpu: usize, pages: &[usize]) -> Result<()> {
        self.write_back(pages.iter().copied(), "managed eviction")?;
        self.migrations.evictions += pages.iter().filter(|page| self.table.frames[gpu].remove(**page)).count() as u64;
        Ok(())
    }

    /// A run of pages and frames, as the same bytes at home and on `gpu`.
    fn ends(&self, gpu: usize, run: &[(usize, usize)]) -> (Region, Region) {
        let ((page, frame), Geometry { page_bytes, segment_pages, .. }, slab_pages) =
            (run[0], self.geometry, self.slab_pages(gpu));
        let bytes = self.geometry.bytes_of(page..page + run.len());
        let slab = self.devices[gpu].slabs[frame / slab_pages].as_ref().expect("a frame in use has its slab");
        let at = |region, index: usize| part(region, index as u64 * page_bytes, bytes.end - bytes.start);
        (at(&self.home[page / segment_pages], page % segment_pages), at(&slab.region, frame % slab_pages))
    }

    /// Whether one copy can move both of two pages and frames.
    fn adjoin(&self, gpu: usize, a: (usize, usize), b: (usize, usize)) -> bool {
        let is_alike = self.table.pages[a.0].is_populated == self.table.pages[b.0].is_populated;
        b == (a.0 + 1, a.1 + 1)
            && !b.0.is_multiple_of(self.geometry.segment_pages)
            && !b.1.is_multiple_of(self.slab_pages(gpu))
            && is_alike
    }

    /// Queues the copies that bring the home of `pages` up to date, and returns how many pages that takes.
    pub(super) fn write_back(&mut self, pages: impl Iterator<Item = usize>, cause: &str) -> Result<u64> {
        let held = |page: usize| {
            let gpu = usize::from(self.table.pages[page].dirty_on?);
            Some((gpu, (page, self.table.frames[gpu].frame_of(page)?)))
        };
        let dirty: Vec<(usize, (usize, usize))> = pages.filter_map(held).collect();
        let runs: Vec<_> = dirty.chunk_by(|a, b| a.0 == b.0 && self.adjoin(a.0, a.1, b.1)).collect();
        for run in runs {
            let (gpu, run) = (run[0].0, Vec::from_iter(run.iter().map(|(_, place)| *place)));
            let (home, device) = self.ends(gpu, &run);
            let bytes = home.bytes;
            self.devices[gpu].gpu.span(ActivityKind::DeviceToHost, cause, bytes, || {
                copy(Slice::<u8>::new(device), SliceMut::new(home))
            })?;
            run.iter().for_each(|(page, _)| self.table.pages[*page].dirty_on = None);
            self.migrations.bytes_to_host += bytes;
            self.migrations.migrations_to_host += 1;
        }
        Ok(dirty.len() as u64)
    }

    /// Queues the copies of absent pages into free frames of `gpu`, whose slabs must be there.
    /// Only a page that is read mostly stays on other GPUs too.
    pub(super) fn bring(&mut self, gpu: usize, places: &[(usize, usize)], cause: &str) -> Result<()> {
        self.write_back(places.iter().map(|(page, _)| *page), cause)?;
        let runs: Vec<_> = places.chunk_by(|a, b| self.adjoin(gpu, *a, *b)).collect();
        for run in runs {
            let (home, device) = self.ends(gpu, run);
            let (bytes, slab) = (home.bytes, run[0].1 / self.slab_pages(gpu));
            if self.table.pages[run[0].0].is_populated {
                self.devices[gpu].gpu.span(ActivityKind::HostToDevice, cause, bytes, || {
                    copy(Slice::<u8>::new(home), SliceMut::new(device))
                })?;
                self.migrations.bytes_to_device += bytes;
                self.migrations.migrations_to_device += 1;
            } else if self.devices[gpu].slabs[slab].as_ref().is_some_and(|slab| slab.is_used) {
                SliceMut::<u8>::new(device).fill(0)?;
            }
            for &(page, frame) in run {
                if !self.table.pages[page].read_mostly {
                    self.table.drop_copies(page, None);
                }
                self.table.frames[gpu].enter(page, frame);
                self.table.frames[gpu].note_use(frame, self.launches);
            }
        }
        Ok(())
    }

    /// Brings as many of `pages`, which are absent, as a pool has free or cold frames for.
    pub(super) fn bring_to_pool(&mut self, gpu: usize, pages: &[usize], launch: u64, cause: &str) -> Result<()> {
        let PageTable { frames, pages: states } = &mut self.table;
        let claimed = frames[gpu].claim(pages.len(), launch, |page| states[page].preferred != Preference::Gpu(gpu));
        let mut victims: Vec<usize> =
            claimed.iter().flat_map(|frame| frames[gpu].pages_in(*frame..frame + 1)).collect();
        victims.sort_unstable();
        self.evict_pages(gpu, &victims)?;
        self.bring(gpu, &Vec::from_iter(pages.iter().copied().zip(claimed)), cause)
    }

    pub(super) fn absent(&self, gpu: usize, pages: Range<usize>) -> impl Iterator<Item = usize> {
        pages.filter(move |page| self.table.frames[gpu].frame_of(*page).is_none())
    }

    /// The parts of the home that hold `pages`.
    pub(super) fn segments_of(&self, pages: Range<usize>) -> impl Iterator<Item = Arc<HostMemory>> {
        let segments =
            &self.home[pages.start / self.geometry.segment_pages..pages.end.div_ceil(self.geometry.segment_pages)];
        segments
            .iter()
            .filter_map(|segment| if let Memory::Host(memory) = &segment.memory { Some(memory.clone()) } else { None })
    }
}
