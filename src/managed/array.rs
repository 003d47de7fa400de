//! One paged array: its home, its slabs on each GPU, and the copies between them.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::backing::Backing;
use super::geometry::{FrameLayout, Geometry};
use super::pages::{Frames, PageTable, Preference};
use super::statistics::Migrations;
use crate::gpu::host::{IMPORT_ALIGNMENT, Pages};
use crate::gpu::{AccessKind, ActivityKind, BudgetCharge, Error, Gpu, Result};
use crate::memory::{HostMemory, Memory, Region, Slice, SliceMut, copy};

/// The most GPUs that one buffer can serve: one for each bit of [`Page::accessed_by`](super::pages::Page).
const MAX_GPUS: usize = u32::BITS as usize;

/// One device buffer, which holds some of an array's frames.
pub(super) struct Slab {
    pub(super) region: Region,
    /// `None` for a header, which is too small to count.
    pub(super) charge: Option<BudgetCharge>,
    /// It may hold old data where pages are absent.
    pub(super) is_reused: bool,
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
    /// One for each segment, unless its home is a file.
    pub(super) home: Vec<Region>,
    pub(super) file: Option<FileHome>,
    /// Bytes that each slab has beyond its pages. A header's binding must have room for one element.
    pub(super) slack_bytes: u64,
    pub(super) table: PageTable,
    /// In the order of the table's GPUs.
    pub(super) devices: Vec<DeviceCopy>,
    pub(super) migrations: Migrations,
    /// Counts the launches on it.
    pub(super) launches: u64,
}

/// A page, and the frame that holds it or is to.
#[derive(Clone, Copy)]
struct Mapping {
    page: usize,
    frame: usize,
}

/// Where an array is in a store's files.
pub(super) struct FileHome {
    pub(super) backing: Arc<Mutex<Backing>>,
    pub(super) start_bytes: u64,
}

impl FileHome {
    fn load(&self, offset_bytes: u64, frames: &Region) -> Result<()> {
        frames.write_pieces(|start, piece| self.backing.lock().read(self.start_bytes + offset_bytes + start, piece))
    }

    /// What a faulty launch wrote never reaches the file.
    fn save(&self, offset_bytes: u64, frames: &Region) -> Result<()> {
        let start_bytes = self.start_bytes + offset_bytes;
        frames.memory.tracker().wait(None, AccessKind::Read)?;
        match frames.memory.tracker().check(&frames.byte_range()) {
            Ok(()) => frames.read_pieces(|start, piece| self.backing.lock().write(start_bytes + start, piece))?,
            Err(fault) => self.backing.lock().spoil(start_bytes, frames.bytes, fault),
        }
        Ok(())
    }
}

impl PagedArray {
    /// An array whose home starts at `start_bytes` of `pages`.
    pub(super) fn new(gpu: &Gpu, pages: &Pages, start_bytes: u64, geometry: Geometry) -> Self {
        // An import must start on a boundary.
        let lead_bytes = start_bytes % IMPORT_ALIGNMENT as u64;
        let segment = |index: usize| {
            let within = geometry.bytes_of(index * geometry.segment_pages..(index + 1) * geometry.segment_pages);
            let bytes = within.end - within.start;
            let pages = pages.part(start_bytes - lead_bytes + within.start, lead_bytes + bytes);
            Region {
                memory: Memory::Host(HostMemory::managed(gpu, pages, lead_bytes + bytes)),
                offset_bytes: lead_bytes,
                bytes,
            }
        };
        Self { home: (0..geometry.segments()).map(segment).collect(), ..Self::homeless(geometry) }
    }

    pub(super) fn in_file(file: FileHome, geometry: Geometry) -> Self {
        let mut array = Self { file: Some(file), ..Self::homeless(geometry) };
        array.table.pages.iter_mut().for_each(|page| page.is_populated = true);
        array
    }

    fn homeless(geometry: Geometry) -> Self {
        Self {
            geometry,
            home: Vec::new(),
            file: None,
            slack_bytes: 0,
            table: PageTable::new(geometry.pages()),
            devices: Vec::new(),
            migrations: Migrations::default(),
            launches: 1,
        }
    }

    /// Whether kernels on `gpu` may be able to use its home in place.
    pub(super) fn has_home_for(&self, gpu: &Gpu) -> bool {
        matches!(self.home.first(), Some(Region { memory: Memory::Host(memory), .. }) if memory.is_reachable_by(gpu))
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
        let all_frames = match self.devices[gpu].layout {
            Some(FrameLayout::Pool { frames }) => {
                Geometry { bytes: frames as u64 * self.geometry.page_bytes, ..self.geometry }
            }
            _ => self.geometry,
        };
        let bytes = all_frames.bytes_of(self.slab_frames(gpu, slab));
        bytes.end - bytes.start + self.slack_bytes
    }

    /// Whether advice asks for a slab to stay.
    pub(super) fn prefers(&self, gpu: usize, slab: usize) -> bool {
        let pages = self.table.frames[gpu].pages_in(self.slab_frames(gpu, slab));
        pages.iter().any(|page| self.table.pages[*page].preferred == Preference::Gpu(gpu))
    }

    /// Changing the layout sends all pages home first.
    pub(super) fn lay_out(&mut self, gpu: usize, layout: FrameLayout) -> Result<()> {
        if self.devices[gpu].layout == Some(layout) {
            return Ok(());
        }
        for slab in 0..self.devices[gpu].slabs.len() {
            self.evict(gpu, slab)?;
        }
        let frames = if let FrameLayout::Pool { frames } = layout { frames } else { self.geometry.pages() };
        self.devices[gpu].layout = Some(layout);
        self.table.frames[gpu] = Frames::new(self.geometry.pages(), frames);
        self.devices[gpu].slabs = (0..frames.div_ceil(self.slab_pages(gpu))).map(|_| None).collect();
        Ok(())
    }

    /// Sends the pages of a slab home, and gives up its memory.
    pub(super) fn evict(&mut self, gpu: usize, slab: usize) -> Result<Option<Region>> {
        self.evict_pages(gpu, &self.table.frames[gpu].pages_in(self.slab_frames(gpu, slab)))?;
        Ok(self.devices[gpu].slabs[slab].take().map(|slab| slab.region))
    }

    fn evict_pages(&mut self, gpu: usize, pages: &[usize]) -> Result<()> {
        self.write_back(pages.iter().copied(), "managed eviction")?;
        for page in pages {
            self.migrations.evictions += u64::from(self.table.frames[gpu].remove(*page));
        }
        Ok(())
    }

    /// A faulty launch spoils whole slabs. Frames that no longer hold a page must not pass that on to the next launch.
    pub(super) fn clear_faults_of_free_frames(&self, gpu: usize, slab: usize) {
        let Some(Slab { region, .. }) = &self.devices[gpu].slabs[slab] else { return };
        let tracker = region.memory.tracker();
        if !tracker.has_faults() {
            return;
        }
        let page_bytes = self.geometry.page_bytes;
        for (index, frame) in (0..).zip(self.slab_frames(gpu, slab)) {
            if self.table.frames[gpu].is_free(frame) {
                tracker.clear_faults(&(index * page_bytes..(index + 1) * page_bytes + self.slack_bytes));
            }
        }
    }

    /// The frames of a run of pages.
    fn frames_of(&self, gpu: usize, run: &[Mapping]) -> Region {
        let Mapping { page, frame } = run[0];
        let slab_pages = self.slab_pages(gpu);
        let slab = self.devices[gpu].slabs[frame / slab_pages].as_ref().expect("a frame in use has its slab");
        let within = self.geometry.bytes_of(page..page + run.len());
        slab.region.part((frame % slab_pages) as u64 * self.geometry.page_bytes, within.end - within.start)
    }

    /// Whether one copy can move both.
    fn adjoin(&self, gpu: usize, first: Mapping, second: Mapping) -> bool {
        let follows_at_home = second.page == first.page + 1 && !second.page.is_multiple_of(self.geometry.segment_pages);
        let follows_on_gpu = second.frame == first.frame + 1 && !second.frame.is_multiple_of(self.slab_pages(gpu));
        let is_alike = self.table.pages[first.page].is_populated == self.table.pages[second.page].is_populated;
        follows_at_home && follows_on_gpu && is_alike
    }

    /// Copies between `frames` and the home of the pages from `page` on, in the direction `kind`.
    fn migrate(&self, gpu: usize, kind: ActivityKind, cause: &str, page: usize, frames: Region) -> Result<()> {
        let Geometry { page_bytes, segment_pages, .. } = self.geometry;
        let is_up = kind == ActivityKind::HostToDevice;
        self.devices[gpu].gpu.span(kind, cause, frames.bytes, || match &self.file {
            Some(file) if is_up => file.load(page as u64 * page_bytes, &frames),
            Some(file) => file.save(page as u64 * page_bytes, &frames),
            None => {
                let home =
                    self.home[page / segment_pages].part((page % segment_pages) as u64 * page_bytes, frames.bytes);
                let [from, to] = if is_up { [home, frames.clone()] } else { [frames.clone(), home] };
                copy(Slice::<u8>::new(from), SliceMut::new(to)).map(drop)
            }
        })
    }

    /// Queues the copies that bring the home of `pages` up to date, and returns how many pages that takes.
    pub(super) fn write_back(&mut self, pages: impl Iterator<Item = usize>, cause: &str) -> Result<u64> {
        let dirty_copy = |page: usize| {
            let gpu = usize::from(self.table.pages[page].dirty_on?);
            Some((gpu, Mapping { page, frame: self.table.frames[gpu].frame_of(page)? }))
        };
        let dirty: Vec<(usize, Mapping)> = pages.filter_map(dirty_copy).collect();
        let runs: Vec<_> = dirty.chunk_by(|(gpu, a), (other, b)| gpu == other && self.adjoin(*gpu, *a, *b)).collect();
        for run in runs {
            let (gpu, _) = run[0];
            let run: Vec<Mapping> = run.iter().map(|(_, mapping)| *mapping).collect();
            let frames = self.frames_of(gpu, &run);
            let bytes = frames.bytes;
            self.migrate(gpu, ActivityKind::DeviceToHost, cause, run[0].page, frames)?;
            for mapping in run {
                self.table.pages[mapping.page].dirty_on = None;
            }
            self.migrations.bytes_to_host += bytes;
            self.migrations.migrations_to_host += 1;
        }
        Ok(dirty.len() as u64)
    }

    /// Queues the copies of absent pages into free frames of `gpu`, whose slabs must be there.
    /// Only a page that is read mostly stays on other GPUs too.
    fn bring(&mut self, gpu: usize, mappings: &[Mapping], cause: &str) -> Result<()> {
        self.write_back(mappings.iter().map(|mapping| mapping.page), cause)?;
        let runs: Vec<_> = mappings.chunk_by(|a, b| self.adjoin(gpu, *a, *b)).collect();
        for run in runs {
            let frames = self.frames_of(gpu, run);
            let slab = self.devices[gpu].slabs[run[0].frame / self.slab_pages(gpu)].as_ref();
            if self.table.pages[run[0].page].is_populated {
                let bytes = frames.bytes;
                self.migrate(gpu, ActivityKind::HostToDevice, cause, run[0].page, frames)?;
                self.migrations.bytes_to_device += bytes;
                self.migrations.migrations_to_device += 1;
            } else if slab.is_some_and(|slab| slab.is_reused) {
                SliceMut::<u8>::new(frames).fill(0)?;
            }
            for &Mapping { page, frame } in run {
                if !self.table.pages[page].read_mostly {
                    self.table.drop_copies(page, None);
                }
                self.table.frames[gpu].enter(page, frame);
                self.table.frames[gpu].note_use(frame, self.launches);
            }
        }
        Ok(())
    }

    /// Brings `pages`, which are absent, each to the frame of its own number.
    pub(super) fn bring_in_order(&mut self, gpu: usize, pages: &[usize], cause: &str) -> Result<()> {
        let mappings: Vec<Mapping> = pages.iter().map(|&page| Mapping { page, frame: page }).collect();
        self.bring(gpu, &mappings, cause)
    }

    /// Brings as many of `pages`, which are absent, as a pool has free or cold frames for.
    pub(super) fn bring_to_pool(&mut self, gpu: usize, pages: &[usize], launch: u64, cause: &str) -> Result<()> {
        let PageTable { frames, pages: states } = &mut self.table;
        let claimed = frames[gpu].claim(pages.len(), launch, |page| states[page].preferred != Preference::Gpu(gpu));
        let mut victims: Vec<usize> =
            claimed.iter().flat_map(|frame| frames[gpu].pages_in(*frame..frame + 1)).collect();
        victims.sort_unstable();
        self.evict_pages(gpu, &victims)?;
        let mappings: Vec<Mapping> = pages.iter().zip(claimed).map(|(&page, frame)| Mapping { page, frame }).collect();
        self.bring(gpu, &mappings, cause)
    }

    /// Makes reading `pages` fail with `error`, wherever they are, until they are overwritten.
    pub(super) fn spoil(&self, pages: Range<usize>, error: &Error) {
        let bytes = self.geometry.bytes_of(pages.clone());
        if let Some(file) = &self.file {
            file.backing.lock().spoil(file.start_bytes + bytes.start, bytes.end - bytes.start, error.clone());
        }
        let mut regions = Vec::from_iter(self.home_parts(bytes));
        for (gpu, frames) in self.table.frames.iter().enumerate() {
            let present = pages.clone().filter_map(|page| Some(Mapping { page, frame: frames.frame_of(page)? }));
            let present = Vec::from_iter(present);
            regions.extend(present.chunk_by(|a, b| self.adjoin(gpu, *a, *b)).map(|run| self.frames_of(gpu, run)));
        }
        for region in regions {
            region.memory.tracker().spoil(region.byte_range(), error.clone());
        }
    }

    pub(super) fn absent(&self, gpu: usize, pages: Range<usize>) -> impl Iterator<Item = usize> {
        pages.filter(move |page| self.table.frames[gpu].frame_of(*page).is_none())
    }

    /// The parts of the home that hold `bytes`.
    pub(super) fn home_parts(&self, bytes: Range<u64>) -> impl Iterator<Item = Region> {
        let segment_bytes = self.geometry.segment_bytes();
        (0..).zip(&self.home).filter_map(move |(index, segment): (u64, &Region)| {
            let segment_start = index * segment_bytes;
            let start = bytes.start.max(segment_start);
            let end = bytes.end.min(segment_start + segment.bytes);
            (start < end).then(|| segment.part(start - segment_start, end - start))
        })
    }
}
