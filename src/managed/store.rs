//! The bytes behind a managed buffer, and how they are cut into arrays for the type that kernels see.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::array::{Geometry, PagedArray};
use super::manager::{ArrayId, MANAGER, PageManager};
use super::pages::Page;
use super::{ManagedOptions, Migrations};
use crate::gpu::host::{IMPORT_ALIGNMENT, Pages};
use crate::gpu::{Error, Gpu, Result};
use crate::memory::Access;

/// The members before a runtime-sized array, and the stride of its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ElementLayout {
    pub(super) header_bytes: u64,
    pub(super) stride_bytes: u64,
}

struct Home {
    pages: Pages,
    header_bytes: u64,
    /// Earlier homes, which slices that the host has borrowed may still point into.
    retired: Vec<Pages>,
}

pub(super) struct Store {
    pub(super) gpu: Gpu,
    pub(super) id: u64,
    pub(super) bytes: u64,
    pub(super) options: ManagedOptions,
    /// Locked after the world.
    home: Mutex<Home>,
}

/// The elements start where an import can.
fn body_start(header_bytes: u64) -> u64 {
    header_bytes.next_multiple_of(IMPORT_ALIGNMENT as u64)
}

impl Store {
    pub(super) fn new(gpu: &Gpu, bytes: u64, form: ElementLayout, options: ManagedOptions) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let pages = Pages::new(body_start(form.header_bytes) + bytes - form.header_bytes)?;
        let home = Mutex::new(Home { pages, header_bytes: form.header_bytes, retired: Vec::new() });
        let store = Self { gpu: gpu.clone(), id: NEXT.fetch_add(1, Ordering::Relaxed), bytes, options, home };
        let arrays = store.arrays(&store.home.lock().pages, form)?;
        MANAGER.lock().arrays.extend(arrays);
        Ok(store)
    }

    pub(super) fn key(&self, is_header: bool) -> ArrayId {
        ArrayId { buffer: self.id, is_header }
    }

    fn arrays(
        &self,
        pages: &Pages,
        ElementLayout { header_bytes, stride_bytes }: ElementLayout,
    ) -> Result<Vec<(ArrayId, PagedArray)>> {
        let limits = self.gpu.limits();
        let limit_bytes =
            limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(self.options.binding_bytes);
        // Pages are whole words.
        let unit_bytes = stride_bytes * (4 >> stride_bytes.trailing_zeros().min(2));
        let most = |bytes: u64, of_bytes: u64| (bytes / of_bytes).checked_ilog2().map(|bits| 1_u64 << bits);
        let page_bytes = unit_bytes * most(self.options.page_bytes.min(limit_bytes), unit_bytes).unwrap_or(1);
        let too_large = || Error::TooLarge {
            what: "one element".into(),
            bytes: page_bytes,
            limit_bytes,
            remedy: "Use smaller ones",
        };
        let bytes = (self.bytes - header_bytes).next_multiple_of(4);
        // An array that one binding can hold is never cut.
        let segment_pages = if bytes <= limit_bytes {
            Some(bytes.div_ceil(page_bytes).next_power_of_two())
        } else {
            most(limit_bytes, page_bytes)
        };
        let geometry = Geometry { bytes, page_bytes, segment_pages: segment_pages.ok_or_else(too_large)? as usize };
        let start_bytes = body_start(header_bytes);
        let mut arrays = vec![(self.key(false), PagedArray::new(&self.gpu, pages, start_bytes, 0, geometry))];
        if header_bytes > 0 {
            let (geometry, first) = (
                Geometry { bytes: header_bytes, page_bytes: header_bytes, segment_pages: 1 },
                start_bytes - header_bytes,
            );
            arrays.push((
                self.key(true),
                PagedArray {
                    slack_bytes: stride_bytes.next_multiple_of(4),
                    ..PagedArray::new(&self.gpu, pages, first, first, geometry)
                },
            ));
        }
        Ok(arrays)
    }

    pub(super) fn header_bytes(&self) -> u64 {
        self.home.lock().header_bytes
    }

    /// The arrays that hold some of `bytes`, each with those pages.
    pub(super) fn pages_of(&self, manager: &PageManager, bytes: Range<u64>) -> Vec<(ArrayId, Range<usize>)> {
        let header_bytes = self.header_bytes();
        let body = bytes.start.saturating_sub(header_bytes)..bytes.end.saturating_sub(header_bytes);
        let header = (bytes.start < header_bytes.min(bytes.end)).then(|| (self.key(true), 0..1));
        header
            .into_iter()
            .chain([(self.key(false), manager.arrays[&self.key(false)].geometry.pages_of(body))])
            .collect()
    }

    /// Queues what must come home for the host to use `bytes`, and returns the wait for it.
    fn recall(
        &self,
        manager: &mut PageManager,
        bytes: Range<u64>,
        access: Access,
    ) -> Result<impl FnOnce() -> Result<()> + use<>> {
        let mut segments = Vec::new();
        for (key, pages) in self.pages_of(manager, bytes) {
            let array = manager.array(key);
            array.migrations.host_faults += array.write_back(pages.clone(), "managed host access")?;
            segments.extend(array.segments_of(pages.clone()));
            if access == Access::Write {
                pages.for_each(|page| array.table.note_host_write(page));
            }
        }
        Ok(move || segments.iter().try_for_each(|segment| segment.settle(None, access)))
    }

    /// `bytes` at home, up to date, with no GPU work on them that conflicts with `access`.
    pub(super) fn on_host(&self, bytes: Range<u64>, access: Access) -> Result<NonNull<[u8]>> {
        let mut manager = MANAGER.lock();
        let (wait, mut home) = (self.recall(&mut manager, bytes.clone(), access)?, self.home.lock());
        if access == Access::Write {
            home.retired.clear();
        }
        let range =
            home.pages.range(body_start(home.header_bytes) - home.header_bytes + bytes.start, bytes.end - bytes.start);
        // Other buffers are free while this one is waited for.
        drop((home, manager));
        wait().map(|()| range)
    }

    pub(super) fn migrations(&self, manager: &PageManager) -> Migrations {
        manager.arrays.range(self.key(false)..=self.key(true)).map(|(_, array)| array.migrations).sum()
    }

    /// Moves to a new home whose pages hold whole elements of `form`. Advice and counts carry over.
    pub(super) fn reshape(&self, manager: &mut PageManager, form: ElementLayout) -> Result<()> {
        self.recall(manager, 0..self.bytes, Access::Read)?()?;
        let pages = Pages::new(body_start(form.header_bytes) + self.bytes - form.header_bytes)?;
        let mut arrays = self.arrays(&pages, form)?;
        for (key, array) in &mut arrays {
            self.copy_into(manager, array, &pages, form.header_bytes, key.is_header)?;
        }
        arrays[0].1.migrations = self.migrations(manager);
        self.forget(manager);
        manager.arrays.extend(arrays);
        let home = &mut *self.home.lock();
        home.retired.push(std::mem::replace(&mut home.pages, pages));
        home.header_bytes = form.header_bytes;
        Ok(())
    }

    /// Gives `array`, whose home is in `pages`, the populated pages and the advice of this store, which is all at home.
    fn copy_into(
        &self,
        manager: &PageManager,
        array: &mut PagedArray,
        pages: &Pages,
        header_bytes: u64,
        is_header: bool,
    ) -> Result<()> {
        let body = &manager.arrays[&self.key(false)];
        body.devices.iter().try_for_each(|device| array.number_of(&device.gpu).map(drop))?;
        for index in 0..array.geometry.pages() {
            let (bytes, skip_bytes) =
                (array.geometry.bytes_of(index..index + 1), if is_header { 0 } else { header_bytes });
            let bytes = skip_bytes + bytes.start..self.bytes.min(skip_bytes + bytes.end);
            let old: Vec<Page> = self
                .pages_of(manager, bytes.clone())
                .into_iter()
                .flat_map(|(key, pages)| manager.arrays[&key].table.pages[pages].to_vec())
                .collect();
            let is_populated = old.iter().any(|page| page.is_populated);
            array.table.pages[index] = old.last().copied().unwrap_or_default();
            array.table.pages[index].is_populated = is_populated;
            if is_populated {
                let home = self.home.lock();
                let at = |pages: &Pages, header_bytes| {
                    pages.range(body_start(header_bytes) - header_bytes + bytes.start, bytes.end - bytes.start)
                };
                // SAFETY: the old pages are settled, and the caller's borrow keeps writers away. Nobody else has the new ones.
                unsafe {
                    at(pages, header_bytes).as_mut().copy_from_slice(at(&home.pages, home.header_bytes).as_ref())
                };
            }
        }
        Ok(())
    }

    pub(super) fn duplicate(&self) -> Result<Self> {
        let twin = Self::new(&self.gpu, self.bytes, ElementLayout { header_bytes: 0, stride_bytes: 4 }, self.options)?;
        let mut manager = MANAGER.lock();
        let mut array = manager.arrays.remove(&twin.key(false)).expect("it was just made");
        let copied = self
            .recall(&mut manager, 0..self.bytes, Access::Read)
            .and_then(|wait| wait())
            .and_then(|()| self.copy_into(&manager, &mut array, &twin.home.lock().pages, 0, false));
        manager.arrays.insert(twin.key(false), array);
        drop(manager);
        copied.map(|()| twin)
    }

    fn forget(&self, manager: &mut PageManager) {
        manager.arrays.retain(|key, _| key.buffer != self.id);
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.forget(&mut MANAGER.lock());
    }
}
