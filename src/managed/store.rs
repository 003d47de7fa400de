//! The bytes behind a managed buffer, and how they are cut into arrays for the type that kernels see.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;

use super::array::{FileHome, PagedArray};
use super::backing::Backing;
use super::geometry::{ElementLayout, Geometry};
use super::options::ManagedOptions;
use super::pages::Page;
use super::statistics::Migrations;
use crate::gpu::host::{IMPORT_ALIGNMENT, Pages, ensure_available};
use crate::gpu::{AccessKind, Gpu, Result};
use crate::memory::{Region, USAGE};

/// One of a store's arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Section {
    /// The members before a runtime-sized array, where there are any.
    Header,
    Body,
}

/// Where a store's bytes are while no GPU has changed them.
#[derive(Clone)]
enum Home {
    /// Placed so that the elements after a header start where an import can.
    Memory {
        pages: Arc<Pages>,
        start_bytes: u64,
    },
    File(Arc<Mutex<Backing>>),
}

impl Home {
    fn in_memory(bytes: u64, header_bytes: u64) -> Result<Self> {
        let start_bytes = header_bytes.next_multiple_of(IMPORT_ALIGNMENT as u64) - header_bytes;
        Ok(Self::Memory { pages: Pages::new(start_bytes + bytes)?.into(), start_bytes })
    }

    /// `None` for a file.
    fn range(&self, bytes: &Range<u64>) -> Option<NonNull<[u8]>> {
        let Self::Memory { pages, start_bytes } = self else { return None };
        Some(pages.range(start_bytes + bytes.start, bytes.end - bytes.start))
    }

    fn array(&self, gpu: &Gpu, offset_bytes: u64, geometry: Geometry) -> PagedArray {
        match self {
            Self::Memory { pages, start_bytes } => PagedArray::new(gpu, pages, start_bytes + offset_bytes, geometry),
            Self::File(backing) => {
                PagedArray::in_file(FileHome { backing: backing.clone(), start_bytes: offset_bytes }, geometry)
            }
        }
    }
}

fn binding_bytes(gpu: &Gpu, options: ManagedOptions) -> u64 {
    gpu.limits().max_storage_buffer_binding_size.min(gpu.limits().max_buffer_size).min(options.binding_bytes)
}

/// What slices the host may hold. They last until the buffer is next borrowed to be written.
enum Loan {
    None,
    OfHome,
    /// Of an earlier home, which is whole and stays right since nothing has been written. The host is given no other.
    OfEarlierHome(Home),
}

pub(super) struct Store {
    gpu: Gpu,
    pub(super) bytes: u64,
    pub(super) options: ManagedOptions,
    layout: ElementLayout,
    home: Home,
    /// Its files, also once it has been loaded from them.
    backing: Option<Arc<Mutex<Backing>>>,
    is_unflushed: bool,
    loan: Loan,
    header: Option<PagedArray>,
    pub(super) body: PagedArray,
}

/// A range of a home, and the parts that must be waited for before the host touches it.
pub(super) struct HostRange {
    bytes: NonNull<[u8]>,
    parts: Vec<Region>,
    kind: AccessKind,
}

impl HostRange {
    pub(super) fn wait(self) -> Result<NonNull<[u8]>> {
        for part in &self.parts {
            part.for_host(self.kind)?;
        }
        Ok(self.bytes)
    }
}

impl Store {
    pub(super) fn new(gpu: &Gpu, bytes: u64, element: std::alloc::Layout, options: ManagedOptions) -> Result<Self> {
        // Memory that a GPU shares is one buffer, and so must be one segment.
        let home = match bytes.next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT) <= binding_bytes(gpu, options) {
            true => Home::Memory { pages: gpu.reachable_pages(bytes, element.align(), USAGE)?.into(), start_bytes: 0 },
            false => Home::in_memory(bytes, 0)?,
        };
        Self::over(gpu, home, bytes, ElementLayout { header_bytes: 0, stride_bytes: element.size() as u64 }, options)
    }

    pub(super) fn in_files(
        gpu: &Gpu,
        bytes: u64,
        stride_bytes: u64,
        backing: Backing,
        options: ManagedOptions,
    ) -> Result<Self> {
        let backing = Arc::new(Mutex::new(backing));
        let layout = ElementLayout { header_bytes: 0, stride_bytes };
        Ok(Self { backing: Some(backing.clone()), ..Self::over(gpu, Home::File(backing), bytes, layout, options)? })
    }

    fn over(gpu: &Gpu, home: Home, bytes: u64, layout: ElementLayout, options: ManagedOptions) -> Result<Self> {
        let ElementLayout { header_bytes, stride_bytes } = layout;
        let geometry =
            Geometry::new(bytes - header_bytes, stride_bytes, options.page_bytes, binding_bytes(gpu, options))?;
        ensure_available((geometry.pages() as u64).saturating_mul(size_of::<Page>() as u64))?;
        let body = home.array(gpu, header_bytes, geometry);
        let header = (header_bytes > 0).then(|| {
            let geometry = Geometry { bytes: header_bytes, page_bytes: header_bytes, segment_pages: 1 };
            let slack_bytes = stride_bytes.next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
            PagedArray { slack_bytes, ..home.array(gpu, 0, geometry) }
        });
        Ok(Self {
            gpu: gpu.clone(),
            bytes,
            options,
            layout,
            home,
            backing: None,
            is_unflushed: false,
            loan: Loan::None,
            header,
            body,
        })
    }

    pub(super) fn header_bytes(&self) -> u64 {
        self.layout.header_bytes
    }

    pub(super) fn sections(&self) -> &'static [Section] {
        if self.header.is_some() { &[Section::Body, Section::Header] } else { &[Section::Body] }
    }

    pub(super) fn array(&self, section: Section) -> &PagedArray {
        self.header.as_ref().filter(|_| section == Section::Header).unwrap_or(&self.body)
    }

    pub(super) fn array_mut(&mut self, section: Section) -> &mut PagedArray {
        self.header.as_mut().filter(|_| section == Section::Header).unwrap_or(&mut self.body)
    }

    /// Whether its arrays are cut as `layout` needs.
    pub(super) fn suits(&self, layout: ElementLayout) -> bool {
        let has_slack = self.header.as_ref().is_none_or(|header| header.slack_bytes >= layout.stride_bytes);
        layout.header_bytes == self.header_bytes() && has_slack && self.body.geometry.suits(layout.stride_bytes)
    }

    /// The arrays that hold some of `bytes`, each with its own part of them.
    fn split(&self, bytes: &Range<u64>) -> Vec<(Section, Range<u64>)> {
        let header_bytes = self.header_bytes();
        let of_header = bytes.start.min(header_bytes)..bytes.end.min(header_bytes);
        let of_body = bytes.start.saturating_sub(header_bytes)..bytes.end.saturating_sub(header_bytes);
        [(Section::Header, of_header), (Section::Body, of_body)]
            .into_iter()
            .filter(|(_, part)| !part.is_empty())
            .collect()
    }

    /// The arrays that hold some of `bytes`, each with those pages.
    pub(super) fn pages_of(&self, bytes: &Range<u64>) -> Vec<(Section, Range<usize>)> {
        let to_pages = |(section, part)| (section, self.array(section).geometry.pages_of(part));
        self.split(bytes).into_iter().map(to_pages).collect()
    }

    /// Notes that the buffer is borrowed to be written, so that the host holds no slices of it.
    pub(super) fn begin_writing(&mut self) -> Result<()> {
        if let Some(backing) = &self.backing {
            let mut backing = backing.lock();
            backing.target()?;
            backing.close_windows()?;
        }
        self.loan = Loan::None;
        self.is_unflushed = true;
        Ok(())
    }

    /// Queues what must come home for the host to use `bytes`, whose address must be a multiple of `alignment`.
    pub(super) fn lend(&mut self, bytes: &Range<u64>, kind: AccessKind, alignment: usize) -> Result<HostRange> {
        if let Home::File(backing) = self.home.clone() {
            let window = backing.lock().window_for(bytes);
            self.recall(&window, AccessKind::Read)?;
            let lent = backing.lock().lend(bytes, kind)?;
            self.is_unflushed |= kind.writes();
            return Ok(HostRange { bytes: lent, parts: self.recall(bytes, kind)?, kind });
        }
        if kind.writes() {
            self.begin_writing()?;
        }
        if let Loan::OfEarlierHome(home) = &self.loan {
            return Ok(HostRange { bytes: home.range(bytes).expect("only memory is lent"), parts: Vec::new(), kind });
        }
        if matches!(self.home, Home::Memory { start_bytes, .. } if !start_bytes.is_multiple_of(alignment as u64)) {
            self.repage(ElementLayout::WORDS)?;
        }
        self.loan = Loan::OfHome;
        Ok(HostRange {
            parts: self.recall(bytes, kind)?,
            bytes: self.home.range(bytes).expect("it is in memory"),
            kind,
        })
    }

    /// Gives the parts of a home in memory that hold `bytes`.
    fn recall(&mut self, bytes: &Range<u64>, kind: AccessKind) -> Result<Vec<Region>> {
        let mut parts = Vec::new();
        for (section, part) in self.split(bytes) {
            let array = self.array_mut(section);
            let pages = array.geometry.pages_of(part.clone());
            array.migrations.host_faults += array.write_back(pages.clone(), "managed host access")?;
            parts.extend(array.home_parts(part));
            if kind.writes() {
                pages.for_each(|page| array.table.note_host_write(page));
            }
        }
        Ok(parts)
    }

    /// Brings all of it home, and waits for that as an access of `kind` would.
    fn settle(&mut self, kind: AccessKind) -> Result<()> {
        self.recall(&(0..self.bytes), AccessKind::Read)?.iter().try_for_each(|part| part.for_host(kind).map(drop))
    }

    /// Copies from its file, and holds none of that. `false` if its home is in memory.
    pub(super) fn read_file(&mut self, start_bytes: u64, target: &mut [u8]) -> Result<bool> {
        let Home::File(backing) = self.home.clone() else { return Ok(false) };
        self.recall(&(start_bytes..start_bytes + target.len() as u64), AccessKind::Read)?;
        backing.lock().read(start_bytes, target).map(|()| true)
    }

    /// The most bytes that the host should borrow at once.
    pub(super) fn loan_limit_bytes(&self) -> u64 {
        /// Its window is a little larger.
        const BUDGET_DIVISOR: u64 = 4;
        let Home::File(backing) = &self.home else { return u64::MAX };
        backing.lock().host_budget_bytes / BUDGET_DIVISOR
    }

    /// Writes what has changed to its file, if it has one. The caller has the buffer by `&mut`.
    pub(super) fn write_out(&mut self) -> Result<()> {
        let Some(backing) = self.backing.clone() else { return Ok(()) };
        self.settle(AccessKind::Read)?;
        let mut backing = backing.lock();
        if let Some(all) = self.home.range(&(0..self.bytes)).filter(|_| self.is_unflushed) {
            // SAFETY: the pages are settled, and the caller's borrow keeps writers away.
            backing.write(0, unsafe { all.as_ref() })?;
        }
        backing.complete()?;
        self.is_unflushed = false;
        Ok(())
    }

    pub(super) fn sync_file(&self) -> Result<()> {
        self.backing.iter().try_for_each(|backing| backing.lock().sync())
    }

    /// Whether its home is a file that the host's budget could hold.
    pub(super) fn can_load_file(&self) -> bool {
        matches!(&self.home, Home::File(backing) if self.bytes <= backing.lock().host_budget_bytes)
    }

    /// Gives it a home in memory from now on, where kernels can look pages up.
    pub(super) fn load_file(&mut self) -> Result<()> {
        self.move_to(Some(Home::in_memory(self.bytes, self.header_bytes())?), self.layout)
    }

    pub(super) fn migrations(&self) -> Migrations {
        self.sections().iter().map(|section| self.array(*section).migrations).sum()
    }

    /// Cuts it anew, so that its pages hold whole elements of `layout`. All pages come home, and are copied if the
    /// header changes. Advice and counts carry over.
    pub(super) fn repage(&mut self, layout: ElementLayout) -> Result<()> {
        let moves = layout.header_bytes != self.header_bytes() && matches!(self.home, Home::Memory { .. });
        self.move_to(moves.then(|| Home::in_memory(self.bytes, layout.header_bytes)).transpose()?, layout)
    }

    fn move_to(&mut self, new_home: Option<Home>, layout: ElementLayout) -> Result<()> {
        let moves = new_home.is_some();
        let mut new = self.successor(new_home, layout)?;
        new.body.migrations = self.migrations();
        new.backing = self.backing.take();
        new.is_unflushed = self.is_unflushed;
        new.loan = match std::mem::replace(&mut self.loan, Loan::None) {
            Loan::OfHome if moves => Loan::OfEarlierHome(self.home.clone()),
            loan => loan,
        };
        *self = new;
        Ok(())
    }

    /// A store over `new_home`, or over this one's own, with this one's contents and advice.
    fn successor(&mut self, new_home: Option<Home>, layout: ElementLayout) -> Result<Self> {
        // The new arrays will not know of GPUs that are still reading the pages.
        self.settle(AccessKind::Write)?;
        let mut new =
            Self::over(&self.gpu, new_home.clone().unwrap_or(self.home.clone()), self.bytes, layout, self.options)?;
        for &section in new.sections() {
            // Advice knows GPUs by their numbers.
            for device in &self.body.devices {
                new.array_mut(section).number_of(&device.gpu)?;
            }
            let skip_bytes = if section == Section::Body { new.header_bytes() } else { 0 };
            let geometry = new.array(section).geometry;
            for index in 0..geometry.pages() {
                let within = geometry.bytes_of(index..index + 1);
                let bytes = skip_bytes + within.start..self.bytes.min(skip_bytes + within.end);
                let page = self.merged_page(&bytes);
                new.array_mut(section).table.pages[index] = page;
                if let Some(mut target) =
                    new_home.as_ref().and_then(|home| home.range(&bytes)).filter(|_| page.is_populated)
                {
                    // SAFETY: nobody else has the new pages.
                    self.copy_from_home(&bytes, unsafe { target.as_mut() })?;
                }
            }
        }
        Ok(new)
    }

    /// The home must be settled.
    fn copy_from_home(&mut self, bytes: &Range<u64>, target: &mut [u8]) -> Result<()> {
        match self.home.range(bytes) {
            // SAFETY: the pages are settled, and the caller's borrow keeps writers away.
            Some(source) => target.copy_from_slice(unsafe { source.as_ref() }),
            None => _ = self.read_file(bytes.start, target)?,
        }
        Ok(())
    }

    /// One page's state for `bytes`: the advice of the last that holds some, and populated if any is.
    fn merged_page(&self, bytes: &Range<u64>) -> Page {
        let mut merged = Page::default();
        for (section, pages) in self.pages_of(bytes) {
            for page in &self.array(section).table.pages[pages] {
                let is_populated = merged.is_populated || page.is_populated;
                merged = *page;
                merged.is_populated = is_populated;
            }
        }
        merged
    }
}
