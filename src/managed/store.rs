//! The bytes behind a managed buffer, and how they are cut into arrays for the type that kernels see.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use super::array::PagedArray;
use super::geometry::{ElementLayout, Geometry};
use super::options::ManagedOptions;
use super::pages::Page;
use super::statistics::Migrations;
use crate::gpu::host::{IMPORT_ALIGNMENT, Pages};
use crate::gpu::{AccessKind, Gpu, Result};
use crate::memory::Region;

/// One of a store's arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Section {
    /// The members before a runtime-sized array, where there are any.
    Header,
    Body,
}

/// Host memory that is placed so that the elements after a header start where an import can.
#[derive(Clone)]
struct Home {
    pages: Arc<Pages>,
    header_bytes: u64,
}

impl Home {
    fn new(bytes: u64, header_bytes: u64) -> Result<Self> {
        let pages = Pages::new(Self::start_for(header_bytes) + bytes)?;
        Ok(Self { pages: Arc::new(pages), header_bytes })
    }

    fn start_for(header_bytes: u64) -> u64 {
        header_bytes.next_multiple_of(IMPORT_ALIGNMENT as u64) - header_bytes
    }

    /// Where the buffer's first byte is in the pages.
    fn start_bytes(&self) -> u64 {
        Self::start_for(self.header_bytes)
    }

    fn range(&self, bytes: &Range<u64>) -> NonNull<[u8]> {
        self.pages.range(self.start_bytes() + bytes.start, bytes.end - bytes.start)
    }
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
    home: Home,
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
    pub(super) fn new(gpu: &Gpu, bytes: u64, layout: ElementLayout, options: ManagedOptions) -> Result<Self> {
        Self::over(gpu, Home::new(bytes, layout.header_bytes)?, bytes, layout.stride_bytes, options)
    }

    fn over(gpu: &Gpu, home: Home, bytes: u64, stride_bytes: u64, options: ManagedOptions) -> Result<Self> {
        let limits = gpu.limits();
        let binding_bytes =
            limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(options.binding_bytes);
        let header_bytes = home.header_bytes;
        let geometry = Geometry::new(bytes - header_bytes, stride_bytes, options.page_bytes, binding_bytes)?;
        let body = PagedArray::new(gpu, &home.pages, home.start_bytes() + header_bytes, geometry);
        let header = (header_bytes > 0).then(|| {
            let geometry = Geometry { bytes: header_bytes, page_bytes: header_bytes, segment_pages: 1 };
            let slack_bytes = stride_bytes.next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
            PagedArray { slack_bytes, ..PagedArray::new(gpu, &home.pages, home.start_bytes(), geometry) }
        });
        Ok(Self { gpu: gpu.clone(), bytes, options, home, loan: Loan::None, header, body })
    }

    pub(super) fn header_bytes(&self) -> u64 {
        self.home.header_bytes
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
    pub(super) fn end_loans(&mut self) {
        self.loan = Loan::None;
    }

    /// Queues what must come home for the host to use `bytes`, whose address must be a multiple of `alignment`.
    pub(super) fn lend(&mut self, bytes: &Range<u64>, kind: AccessKind, alignment: u64) -> Result<HostRange> {
        if kind.writes() {
            self.end_loans();
        }
        if let Loan::OfEarlierHome(home) = &self.loan {
            return Ok(HostRange { bytes: home.range(bytes), parts: Vec::new(), kind });
        }
        if !self.home.start_bytes().is_multiple_of(alignment) {
            self.repage(ElementLayout::WORDS)?;
        }
        self.loan = Loan::OfHome;
        self.recall(bytes, kind)
    }

    fn recall(&mut self, bytes: &Range<u64>, kind: AccessKind) -> Result<HostRange> {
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
        Ok(HostRange { bytes: self.home.range(bytes), parts, kind })
    }

    pub(super) fn migrations(&self) -> Migrations {
        self.sections().iter().map(|section| self.array(*section).migrations).sum()
    }

    /// Cuts it anew, so that its pages hold whole elements of `layout`. All pages come home, and are copied if the
    /// header changes. Advice and counts carry over.
    pub(super) fn repage(&mut self, layout: ElementLayout) -> Result<()> {
        let moves = layout.header_bytes != self.header_bytes();
        let home = if moves { Home::new(self.bytes, layout.header_bytes)? } else { self.home.clone() };
        let mut new = self.successor(home, layout.stride_bytes)?;
        new.body.migrations = self.migrations();
        new.loan = match std::mem::replace(&mut self.loan, Loan::None) {
            Loan::OfHome if moves => Loan::OfEarlierHome(self.home.clone()),
            loan => loan,
        };
        *self = new;
        Ok(())
    }

    /// A store over `home`, which may be this one's own, with this one's contents and advice.
    fn successor(&mut self, home: Home, stride_bytes: u64) -> Result<Self> {
        let whole = self.recall(&(0..self.bytes), AccessKind::Read)?;
        // The new arrays will not know of GPUs that are still reading the pages.
        HostRange { kind: AccessKind::Write, ..whole }.wait()?;
        let mut new = Self::over(&self.gpu, home, self.bytes, stride_bytes, self.options)?;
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
                if page.is_populated && !Arc::ptr_eq(&new.home.pages, &self.home.pages) {
                    // SAFETY: the old pages are settled, and the caller's borrow keeps writers away. Nobody else has the new.
                    unsafe { new.home.range(&bytes).as_mut().copy_from_slice(self.home.range(&bytes).as_ref()) };
                }
            }
        }
        Ok(new)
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
