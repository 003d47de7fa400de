//! Unified memory: `cudaMallocManaged`, for unmodified WGSL.
//!
//! An invocation cannot wait for a page, and replaying a kernel would repeat its side effects. So pages move
//! ahead of a slice of the grid where range analysis proves which it touches. Otherwise the kernel looks pages
//! up, uses absent ones in host memory and marks them, and they move once the slice is done.

mod analysis;
mod array;
mod manager;
mod pages;
mod plan;
mod run;
mod store;

use std::marker::PhantomData;
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use bytemuck::Pod;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::gpu::{Gpu, Result};
use crate::hardware::KIB;
use crate::launch::Argument;
use crate::memory::{Access, bytes_of, within};
use manager::MANAGER;
use pages::Preference;
use store::{ElementLayout, Store};

/// One array that host and kernels both use, whose pages move by themselves. It starts as zeros, and may be
/// larger than a binding and than the GPU's memory. Bind it like any buffer, on any number of GPUs in turn.
pub struct ManagedBuffer<T> {
    store: Arc<Store>,
    marker: PhantomData<fn() -> T>,
}

/// How a [`ManagedBuffer`] is paged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ManagedOptions {
    /// Move all of it to the GPU at each launch, as CUDA did before Pascal. It must then fit the budget.
    pub eager: bool,
    /// A page is the largest power-of-two count of elements within this. By default 64 KiB.
    pub page_bytes: u64,
    /// The most to put in one binding, if that is less than the adapter's limit.
    pub binding_bytes: u64,
}

impl Default for ManagedOptions {
    fn default() -> Self {
        Self { eager: false, page_bytes: 64 * KIB, binding_bytes: u64::MAX }
    }
}

/// Where pages can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location<'a> {
    /// In host memory.
    Host,
    /// In this GPU's memory.
    Gpu(&'a Gpu),
}

/// As for `cudaMemAdvise`. Advice moves nothing by itself, and never changes a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice<'a> {
    /// Several GPUs keep copies, until one side writes. This overrides the other two kinds.
    ReadMostly(bool),
    /// A GPU's own pages are evicted last, and kernels use pages that prefer another place in host memory.
    PreferredLocation(Option<Location<'a>>),
    /// This GPU's kernels use the pages in host memory, unless they prefer it.
    AccessedBy(&'a Gpu, bool),
}

/// Where the pages of a range are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Residency {
    /// All of them.
    pub pages: usize,
    /// Those that anything has written.
    pub populated: usize,
    /// Those that are up to date in host memory.
    pub on_host: usize,
    /// Those that the GPU has, perhaps as well.
    pub on_gpu: usize,
}

/// What has moved for one buffer, as nvprof counts it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Migrations {
    /// Uploaded.
    pub bytes_to_device: u64,
    /// Written back.
    pub bytes_to_host: u64,
    /// Uploads, each of a run of pages.
    pub migrations_to_device: u64,
    /// Write-backs, likewise.
    pub migrations_to_host: u64,
    /// Pages that a kernel needed and its GPU lacked.
    pub faults: u64,
    /// Pages that the host needed and only a GPU had.
    pub host_faults: u64,
    /// Pages that a GPU gave up for room.
    pub evictions: u64,
}

impl std::iter::Sum for Migrations {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        macro_rules! sum {
            ($($field:ident),*) => { all.fold(Self::default(), |a, b| Self { $($field: a.$field + b.$field),* }) };
        }
        sum!(bytes_to_device, bytes_to_host, migrations_to_device, migrations_to_host, faults, host_faults, evictions)
    }
}

impl Gpu {
    /// `len` zeroed elements of managed memory. None of it is populated yet.
    pub fn managed<T: Pod>(&self, len: usize) -> Result<ManagedBuffer<T>> {
        self.managed_with(len, ManagedOptions::default())
    }

    /// As [`Gpu::managed`], paged as `options` say.
    pub fn managed_with<T: Pod>(&self, len: usize, options: ManagedOptions) -> Result<ManagedBuffer<T>> {
        let store = Store::new(
            self,
            bytes_of::<T>(len)?,
            ElementLayout { header_bytes: 0, stride_bytes: size_of::<T>() as u64 },
            options,
        )?;
        Ok(ManagedBuffer { store: Arc::new(store), marker: PhantomData })
    }
}

#[expect(clippy::len_without_is_empty, reason = "a buffer is never empty")]
impl<T: Pod> ManagedBuffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.store.bytes as usize / size_of::<T>()
    }

    fn bytes(&self, range: impl RangeBounds<usize>) -> Result<Range<u64>> {
        within(range, self.len())
            .map(|range| (range.start * size_of::<T>()) as u64..(range.end * size_of::<T>()) as u64)
    }

    /// Brings home those pages of `range` that a kernel wrote, and gives its elements. GPUs keep their copies.
    pub fn host(&self, range: impl RangeBounds<usize>) -> Result<&[T]> {
        let bytes = self.store.on_host(self.bytes(range)?, Access::Read)?;
        // SAFETY: these pages are clean, so no copy writes them. Only a launch with `&mut self` can dirty them.
        Ok(bytemuck::cast_slice(unsafe { bytes.as_ref() }))
    }

    /// As [`Self::host`], and GPUs lose their copies of the range.
    pub fn host_mut(&mut self, range: impl RangeBounds<usize>) -> Result<&mut [T]> {
        let mut bytes = self.store.on_host(self.bytes(range)?, Access::Write)?;
        // SAFETY: work on these pages has ended, no GPU has them, and new work needs a borrow of `self`.
        Ok(bytemuck::cast_slice_mut(unsafe { bytes.as_mut() }))
    }

    /// Queues the move of a range, like `cudaMemPrefetchAsync`. It may evict, overrides advice, and stops where
    /// the budget is full of the range itself.
    pub fn prefetch(&self, range: impl RangeBounds<usize>, to: Location<'_>) -> Result<()> {
        let (bytes, manager) = (self.bytes(range)?, &mut *MANAGER.lock());
        let parts = self.store.pages_of(manager, bytes);
        manager.begin(parts.iter().map(|(key, _)| *key).collect());
        parts.into_iter().filter(|(_, pages)| !pages.is_empty()).try_for_each(|(key, pages)| match to {
            Location::Gpu(gpu) => manager.prefetch(key, gpu, pages),
            Location::Host => {
                let array = manager.array(key);
                array.write_back(pages.clone(), "managed prefetch")?;
                for page in pages.filter(|page| !array.table.pages[*page].read_mostly).collect::<Vec<_>>() {
                    array.table.drop_copies(page, None);
                }
                Ok(())
            }
        })
    }

    /// Sets advice for every page that holds some of `range`.
    pub fn advise(&self, range: impl RangeBounds<usize>, advice: Advice<'_>) -> Result<()> {
        let (bytes, manager) = (self.bytes(range)?, &mut *MANAGER.lock());
        for (key, pages) in self.store.pages_of(manager, bytes) {
            let array = manager.array(key);
            let number = match advice {
                Advice::PreferredLocation(Some(Location::Gpu(gpu))) | Advice::AccessedBy(gpu, _) => {
                    array.number_of(gpu)?
                }
                _ => 0,
            };
            for page in &mut array.table.pages[pages] {
                match advice {
                    Advice::ReadMostly(on) => page.read_mostly = on,
                    Advice::PreferredLocation(None) => page.preferred = Preference::Anywhere,
                    Advice::PreferredLocation(Some(Location::Host)) => page.preferred = Preference::Host,
                    Advice::PreferredLocation(Some(Location::Gpu(_))) => page.preferred = Preference::Gpu(number),
                    Advice::AccessedBy(_, on) => {
                        page.accessed_by = page.accessed_by & !(1 << number) | u32::from(on) << number
                    }
                }
            }
        }
        Ok(())
    }

    /// Where the pages of `range` will be once the work queued so far is done.
    pub fn residency(&self, range: impl RangeBounds<usize>, gpu: &Gpu) -> Result<Residency> {
        let (bytes, manager, mut found) = (self.bytes(range)?, MANAGER.lock(), Residency::default());
        for (key, pages) in self.store.pages_of(&manager, bytes) {
            let array = &manager.arrays[&key];
            let states = &array.table.pages[pages.clone()];
            found.pages += states.len();
            found.populated += states.iter().filter(|page| page.is_populated).count();
            found.on_host += states.iter().filter(|page| page.is_populated && page.dirty_on.is_none()).count();
            found.on_gpu += array.known_gpu(gpu).map_or(0, |number| states.len() - array.absent(number, pages).count());
        }
        Ok(found)
    }

    /// What has moved since it was made.
    pub fn migrations(&self) -> Migrations {
        self.store.migrations(&MANAGER.lock())
    }
}

impl<'a, T: Pod> From<&'a ManagedBuffer<T>> for Argument<'a> {
    fn from(buffer: &'a ManagedBuffer<T>) -> Self {
        Self::paged::<T>(buffer.store.clone(), false)
    }
}

impl<'a, T: Pod> From<&'a mut ManagedBuffer<T>> for Argument<'a> {
    fn from(buffer: &'a mut ManagedBuffer<T>) -> Self {
        Self::paged::<T>(buffer.store.clone(), true)
    }
}

impl<T: Pod> std::fmt::Debug for ManagedBuffer<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ManagedBuffer<{}>[{}]", std::any::type_name::<T>(), self.len())
    }
}
