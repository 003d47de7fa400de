//! The typed handle of a managed buffer.

use std::marker::PhantomData;
use std::ops::{Range, RangeBounds};
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;

use super::backing::Backing;
use super::manager::{PREFETCH, PageManager};
use super::options::{Advice, Location, ManagedOptions};
use super::pages::Preference;
use super::registry::{self, Checkout};
use super::statistics::{Migrations, Residency};
use super::store::Store;
use crate::dispatch::{BoundResource, ManagedId};
use crate::gpu::{AccessKind, Budget, Gpu, Result, Submission};
use crate::memory::{bytes_of, copy, reported, within};

/// One array that host and kernels both use, whose pages move by themselves. It starts as zeros, and may be
/// larger than a binding and than the GPU's memory. Bind it like any buffer, on any number of GPUs in turn.
pub struct ManagedBuffer<T> {
    memory: ManagedMemory,
    marker: PhantomData<fn() -> T>,
}

/// Owns a store in the registry.
pub(crate) struct ManagedMemory {
    gpu: Gpu,
    id: ManagedId,
    bytes: u64,
    saves_on_drop: bool,
}

impl ManagedMemory {
    fn new(gpu: &Gpu, store: Store, own_budget: Option<Arc<Budget>>) -> Self {
        Self { gpu: gpu.clone(), bytes: store.bytes, id: registry::insert(store, own_budget), saves_on_drop: true }
    }

    pub(crate) fn resource(&self) -> BoundResource {
        BoundResource::Managed { id: self.id, bytes: self.bytes }
    }

    fn check_out(&self) -> Result<Checkout> {
        registry::check_out(self.id, self.gpu.timeout())
    }
}

/// Copies bytes of the buffer `id`, which nothing may write meanwhile.
pub(crate) fn read(gpu: &Gpu, id: ManagedId, start_bytes: u64, target: &mut [u8]) -> Result<()> {
    let mut store = registry::check_out(id, gpu.timeout())?;
    if store.read_file(start_bytes, target)? {
        return Ok(());
    }
    let lent = store.lend(&(start_bytes..start_bytes + target.len() as u64), AccessKind::Read, 1)?;
    drop(store);
    let bytes = lent.wait()?;
    // SAFETY: these pages are clean, and the caller has borrowed the buffer.
    copy(unsafe { bytes.as_ref() }, target).map(drop)
}

impl Drop for ManagedMemory {
    /// Waits for its launches to be submitted, as `cudaFree` waits, and saves to its file what it can.
    fn drop(&mut self) {
        registry::tasks_of(self.id).outwait();
        let _ = self.gpu.wait_for_backlog();
        if self.saves_on_drop {
            let _ = registry::check_out_at_once(self.id, self.gpu.timeout()).and_then(|mut store| store.write_out());
        }
        registry::remove(self.id);
    }
}

impl Gpu {
    /// `len` zeroed elements of managed memory. None of it is populated yet.
    pub fn managed<T: Pod>(&self, len: usize) -> Result<ManagedBuffer<T>> {
        self.managed_with(len, ManagedOptions::default())
    }

    /// As [`Gpu::managed`], paged as `options` say.
    pub fn managed_with<T: Pod>(&self, len: usize, options: ManagedOptions) -> Result<ManagedBuffer<T>> {
        ManagedBuffer::new(self, len, options, None)
    }

    /// As [`Gpu::managed`], within a budget of its own, so that the caller's budget and buffers are left alone.
    pub(crate) fn managed_within<T: Pod>(&self, len: usize, budget_bytes: u64) -> Result<ManagedBuffer<T>> {
        let budget = Arc::new(Budget::default());
        budget.set_limit(budget_bytes);
        ManagedBuffer::new(self, len, ManagedOptions::default(), Some(budget))
    }
}

#[expect(clippy::len_without_is_empty, reason = "a buffer is never empty")]
impl<T: Pod> ManagedBuffer<T> {
    fn new(gpu: &Gpu, len: usize, options: ManagedOptions, own_budget: Option<Arc<Budget>>) -> Result<Self> {
        let store = Store::new(gpu, bytes_of::<T>(len)?, std::alloc::Layout::new::<T>(), options)?;
        Ok(Self { memory: ManagedMemory::new(gpu, store, own_budget), marker: PhantomData })
    }

    pub(crate) fn in_files(gpu: &Gpu, bytes: u64, backing: Backing, options: ManagedOptions) -> Result<Self> {
        let store = Store::in_files(gpu, bytes, size_of::<T>() as u64, backing, options)?;
        Ok(Self { memory: ManagedMemory::new(gpu, store, None), marker: PhantomData })
    }

    pub(crate) fn resource(&self) -> BoundResource {
        self.memory.resource()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.memory.bytes as usize / size_of::<T>()
    }

    fn byte_range(&self, range: impl RangeBounds<usize>) -> Result<Range<u64>> {
        let Range { start, end } = within(range, self.len())?;
        Ok((start * size_of::<T>()) as u64..(end * size_of::<T>()) as u64)
    }

    /// `range` at home, up to date, with no GPU work on it that conflicts with an access of `kind`.
    fn on_host(&self, range: impl RangeBounds<usize>, kind: AccessKind) -> Result<NonNull<[u8]>> {
        let bytes = self.byte_range(range)?;
        // The store goes back before the wait, so that others can use it meanwhile.
        let lent = self.memory.check_out()?.lend(&bytes, kind, align_of::<T>())?;
        lent.wait()
    }

    /// Brings home those pages of `range` that a kernel wrote, and gives its elements. GPUs keep their copies.
    /// Of an array in a file, the range counts against the host's budget until the array is next borrowed by `&mut`.
    pub fn host(&self, range: impl RangeBounds<usize>) -> Result<&[T]> {
        let bytes = self.on_host(range, AccessKind::Read)?;
        // SAFETY: these pages are clean, so no copy writes them. Only a launch with `&mut self` can dirty them.
        Ok(bytemuck::cast_slice(unsafe { bytes.as_ref() }))
    }

    /// As [`Self::host`], and GPUs lose their copies of the range.
    pub fn host_mut(&mut self, range: impl RangeBounds<usize>) -> Result<&mut [T]> {
        self.for_writing(range, AccessKind::Write)
    }

    fn for_writing(&mut self, range: impl RangeBounds<usize>, kind: AccessKind) -> Result<&mut [T]> {
        let mut bytes = self.on_host(range, kind)?;
        // SAFETY: work on these pages has ended, no GPU has them, and new work needs a borrow of `self`.
        Ok(bytemuck::cast_slice_mut(unsafe { bytes.as_mut() }))
    }

    /// Copies the elements from `start` on into `target`, filling it. Unlike [`Self::host`], it holds none of a file.
    pub fn read(&self, start: usize, target: &mut [T]) -> Result<()> {
        let bytes = self.byte_range(start..start.saturating_add(target.len()))?;
        read(&self.memory.gpu, self.memory.id, bytes.start, bytemuck::cast_slice_mut(target))
    }

    /// Has `write` set each piece of `range`, which is one piece unless a file's budget holds less.
    fn overwrite(&mut self, range: Range<usize>, write: impl Fn(usize, &mut [T]) -> Result<()>) -> Result<()> {
        self.byte_range(range.clone())?;
        if range.len() == self.len() {
            registry::tasks_of(self.memory.id).supersede()?;
        }
        let limit_bytes = usize::try_from(self.memory.check_out()?.loan_limit_bytes()).unwrap_or(usize::MAX);
        let piece_len = (limit_bytes / size_of::<T>()).max(1);
        for start in range.clone().step_by(piece_len) {
            let piece = start..range.end.min(start.saturating_add(piece_len));
            write(start - range.start, self.for_writing(piece, AccessKind::Overwrite)?)?;
        }
        Ok(())
    }

    /// Copies `elements` to the elements from `start` on, whatever a faulty launch has left there.
    pub fn write(&mut self, start: usize, elements: &[T]) -> Result<()> {
        let range = start..start.saturating_add(elements.len());
        self.overwrite(range, |done, piece| copy(&elements[done..][..piece.len()], piece).map(drop))
    }

    /// Sets every element to `value`, whatever a faulty launch has left there.
    pub fn fill(&mut self, value: T) -> Result<()> {
        self.overwrite(0..self.len(), |_, piece| {
            piece.fill(value);
            Ok(())
        })
    }

    /// Writes all that has changed to the array's file, if it has one, and waits until the disk has it. If it fails,
    /// what it could not write is kept, and it can be tried again. Dropping the array also writes, but hides any error.
    pub fn flush(&mut self) -> Result<()> {
        self.write_out()?;
        self.memory.check_out()?.sync_file()
    }

    /// As [`Self::flush`], but leaves the rest to the system.
    pub(crate) fn write_out(&mut self) -> Result<()> {
        self.memory.check_out()?.write_out()
    }

    /// For files that are of no use unless they are written out whole.
    pub(crate) fn without_saving_on_drop(mut self) -> Self {
        self.memory.saves_on_drop = false;
        self
    }

    /// Does `work` on its store on another thread.
    async fn in_background(&self, work: impl FnOnce(Checkout) -> Result<()> + Send + 'static) -> Result<()> {
        let ManagedMemory { gpu, id, .. } = &self.memory;
        let tasks = registry::tasks_of(*id);
        let (id, timeout) = (*id, gpu.timeout());
        let done = gpu.in_background(&[(&tasks, AccessKind::Read)], move || work(registry::check_out(id, timeout)?));
        reported(&tasks, done.await)
    }

    async fn bring_home(&self, bytes: Range<u64>, kind: AccessKind) -> Result<()> {
        self.in_background(move |mut store| {
            let lent = store.lend(&bytes, kind, align_of::<T>())?;
            drop(store);
            lent.wait().map(drop)
        })
        .await
    }

    /// As [`Self::host`], to await on any executor.
    pub async fn host_async(&self, range: impl RangeBounds<usize>) -> Result<&[T]> {
        let range = within(range, self.len())?;
        self.bring_home(self.byte_range(range.clone())?, AccessKind::Read).await?;
        self.host(range)
    }

    /// As [`Self::host_mut`], to await on any executor.
    pub async fn host_mut_async(&mut self, range: impl RangeBounds<usize>) -> Result<&mut [T]> {
        let range = within(range, self.len())?;
        self.bring_home(self.byte_range(range.clone())?, AccessKind::Write).await?;
        self.host_mut(range)
    }

    /// As [`Self::flush`], to await on any executor.
    pub async fn flush_async(&mut self) -> Result<()> {
        self.in_background(|mut store| store.write_out().and_then(|()| store.sync_file())).await
    }

    /// Queues the move of a range, like `cudaMemPrefetchAsync`. It may evict, overrides advice, and stops where
    /// the budget is full of the range itself.
    pub fn prefetch(&self, range: impl RangeBounds<usize>, to: Location<'_>) -> Result<()> {
        let bytes = self.byte_range(range)?;
        let Location::Gpu(gpu) = to else { return self.prefetch_home(&bytes) };
        let (id, later) = (self.memory.id, gpu.clone());
        let prefetch = move || {
            let mut manager = PageManager::new(&later, &[id])?;
            for (section, pages) in manager.stores[0].pages_of(&bytes) {
                let array = manager.array_id(0, section)?;
                manager.prefetch(array, pages)?;
            }
            later.send_writes().map(Submission::at)
        };
        match gpu.is_recording() {
            true => prefetch().map(drop),
            false => gpu.defer(&[(&registry::tasks_of(id), AccessKind::Read)], prefetch).map(drop),
        }
    }

    fn prefetch_home(&self, bytes: &Range<u64>) -> Result<()> {
        let mut store = self.memory.check_out()?;
        for (section, pages) in store.pages_of(bytes) {
            let array = store.array_mut(section);
            array.write_back(pages.clone(), PREFETCH)?;
            for page in pages {
                if !array.table.pages[page].read_mostly {
                    array.table.drop_copies(page, None);
                }
            }
        }
        Ok(())
    }

    /// Sets advice for every page that holds some of `range`.
    pub fn advise(&self, range: impl RangeBounds<usize>, advice: Advice<'_>) -> Result<()> {
        let bytes = self.byte_range(range)?;
        let mut store = self.memory.check_out()?;
        for (section, pages) in store.pages_of(&bytes) {
            let array = store.array_mut(section);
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
                    Advice::AccessedBy(_, true) => page.accessed_by |= 1 << number,
                    Advice::AccessedBy(_, false) => page.accessed_by &= !(1 << number),
                }
            }
        }
        Ok(())
    }

    /// Where the pages of `range` will be once the work queued so far is done.
    pub fn residency(&self, range: impl RangeBounds<usize>, gpu: &Gpu) -> Result<Residency> {
        let bytes = self.byte_range(range)?;
        let store = self.memory.check_out()?;
        let mut found = Residency::default();
        for (section, pages) in store.pages_of(&bytes) {
            let array = store.array(section);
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
        registry::tasks_of(self.memory.id).outwait();
        registry::check_out_at_once(self.memory.id, None).expect("only a timeout can fail").migrations()
    }
}

impl<T: Pod> std::fmt::Debug for ManagedBuffer<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ManagedBuffer<{}>[{}]", std::any::type_name::<T>(), self.len())
    }
}
