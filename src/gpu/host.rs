//! Host memory: pages that a GPU can import, what the system can spare, and fast copies.

use std::ptr::NonNull;
use std::sync::{Arc, LazyLock};

use wgpu::WriteOnly;

use super::native::SharedMemory;
use super::{Error, Result};
use crate::hardware::MIB;

/// Covers every driver's `minImportedHostPointerAlignment` that is known to us.
pub(crate) const IMPORT_ALIGNMENT: usize = 64 << 10;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Asking the system costs more than a smaller allocation does.
const CHECKED_FROM_BYTES: u64 = 64 * MIB;
/// Below this, waking threads costs more than it saves.
const LEAST_SHARED_BYTES: usize = 3 << 20;
const BYTES_A_THREAD: usize = 1 << 20;
/// Enough to fill a PCIe 5 link.
const MAX_COPY_THREADS: usize = 8;

/// Zeroed, aligned host memory. Its owner decides who may touch it and when.
pub(crate) struct Pages {
    mapping: Arc<PageSource>,
    skip: usize,
    bytes: usize,
}

enum PageSource {
    Anonymous(memmap2::MmapRaw),
    Shared(SharedMemory),
}

fn alignment_for(bytes: u64) -> usize {
    if bytes >= HUGE_PAGE_BYTES as u64 / 2 { HUGE_PAGE_BYTES } else { IMPORT_ALIGNMENT }
}

impl Pages {
    /// What an allocation of `bytes` takes, all of which a driver locks when it imports it.
    pub(crate) fn size_for(bytes: u64) -> u64 {
        bytes.checked_next_multiple_of(alignment_for(bytes) as u64).unwrap_or(u64::MAX)
    }

    pub(crate) fn new(bytes: u64) -> Result<Self> {
        ensure_available(bytes)?;
        let refused = || Error::out_of_memory(bytes, "host memory");
        let alignment = alignment_for(bytes);
        let bytes = usize::try_from(Self::size_for(bytes)).map_err(|_| refused())?;
        let mapping = memmap2::MmapMut::map_anon(bytes.saturating_add(alignment)).map_err(|_| refused())?;
        let mapping = memmap2::MmapRaw::from(mapping);
        let skip = mapping.as_ptr().addr().next_multiple_of(alignment) - mapping.as_ptr().addr();
        let pages = Self { mapping: Arc::new(PageSource::Anonymous(mapping)), skip, bytes };
        advise_huge_pages(pages.start().as_ptr(), bytes);
        Ok(pages)
    }

    pub(super) fn over(shared: SharedMemory) -> Self {
        Self { bytes: shared.buffer.size() as usize, mapping: Arc::new(PageSource::Shared(shared)), skip: 0 }
    }

    /// If they are one GPU's own, and so no other's to import.
    pub(super) fn shared(&self) -> Option<&SharedMemory> {
        if let PageSource::Shared(shared) = &*self.mapping { Some(shared) } else { None }
    }

    /// Whether `gpu` may be able to use them in place.
    pub(crate) fn are_reachable_by(&self, gpu: &super::Gpu) -> bool {
        self.shared().map_or(gpu.imports_host_memory(), |shared| shared.device == *gpu.device())
    }

    /// Some of these pages, which keep all of them alive.
    pub(crate) fn part(&self, offset: u64, bytes: u64) -> Self {
        let bytes =
            (self.range(offset, bytes).len().next_multiple_of(IMPORT_ALIGNMENT)).min(self.bytes - offset as usize);
        Self { mapping: self.mapping.clone(), skip: self.skip + offset as usize, bytes }
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        let first = match &*self.mapping {
            PageSource::Anonymous(mapping) => mapping.as_mut_ptr(),
            PageSource::Shared(shared) => shared.start.as_ptr(),
        };
        NonNull::new(first.wrapping_add(self.skip)).expect("a mapping is never at address 0")
    }

    /// At least what was asked for. If they can be imported, it is a multiple of [`IMPORT_ALIGNMENT`].
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// # Panics
    /// If the range is not within the pages.
    pub(crate) fn range(&self, offset: u64, bytes: u64) -> NonNull<[u8]> {
        assert!(offset.checked_add(bytes).is_some_and(|end| end <= self.bytes as u64));
        // SAFETY: the assertion keeps the offset within the mapping.
        NonNull::slice_from_raw_parts(unsafe { self.start().add(offset as usize) }, bytes as usize)
    }
}

/// Asks the system for huge pages behind a large array that is yet to be written, whose first touch is otherwise
/// bound by page faults. It changes no contents.
pub(crate) fn prefer_huge_pages<T>(elements: &mut [T]) {
    advise_huge_pages(elements.as_mut_ptr().cast(), size_of_val(elements));
}

#[cfg(target_os = "linux")]
fn advise_huge_pages(start: *mut u8, bytes: usize) {
    let first = start.addr().next_multiple_of(HUGE_PAGE_BYTES);
    let end = (start.addr() + bytes) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    if first < end {
        // SAFETY: this advice changes neither the contents nor the validity of any memory.
        unsafe { libc::madvise(start.with_addr(first).cast(), end - first, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages(_start: *mut u8, _bytes: usize) {}

/// `len` zeros to load a large array into. It is refused if the system lacks the memory, where `vec!` would
/// abort or be killed later, and it is fast to fill.
pub(crate) fn zeroed_vec<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    let bytes = (len as u64).saturating_mul(size_of::<T>() as u64);
    ensure_available(bytes)?;
    let mut zeros = bytemuck::try_zeroed_vec(len).map_err(|()| Error::out_of_memory(bytes, "host memory"))?;
    prefer_huge_pages(&mut zeros);
    Ok(zeros)
}

/// The system's memory, or the container's share where that is less.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SystemMemory {
    pub(crate) total_bytes: u64,
    pub(crate) available_bytes: u64,
}

pub(crate) fn system_memory() -> SystemMemory {
    const UNKNOWN: SystemMemory = SystemMemory { total_bytes: u64::MAX, available_bytes: u64::MAX };
    let Ok(mut system) = sysinfo::System::new() else { return UNKNOWN };
    system.refresh_memory();
    let mut total_bytes = system.total_memory();
    let mut available_bytes = system.available_memory();
    if total_bytes == 0 {
        return UNKNOWN;
    }
    if let Some(container) = system.cgroup_limits().filter(|container| container.total_memory < total_bytes) {
        total_bytes = container.total_memory;
        // Not its `free_memory`, which counts the page cache as used.
        available_bytes = available_bytes.min(total_bytes.saturating_sub(container.rss));
    }
    SystemMemory { total_bytes, available_bytes }
}

/// Refuses what the system would grant now and answer later by killing the process.
pub(crate) fn ensure_available(bytes: u64) -> Result<()> {
    if bytes >= CHECKED_FROM_BYTES && bytes > system_memory().available_bytes {
        return Err(Error::out_of_memory(bytes, "host memory"));
    }
    Ok(())
}

/// Our own pool: a caller's rayon jobs may be the very ones that are waiting for this copy.
static COPIERS: LazyLock<Option<rayon::ThreadPool>> = LazyLock::new(|| {
    let helpers = std::thread::available_parallelism().ok()?.get().min(MAX_COPY_THREADS) - 1;
    let builder = rayon::ThreadPoolBuilder::new().num_threads(helpers).thread_name(|n| format!("gpumem-copy-{n}"));
    (helpers > 0).then(|| builder.build().ok())?
});

/// The pool, and the threads that pay for `bytes`, if that is more than this one.
fn copiers_for(bytes: usize, busy_cores: usize) -> Option<(&'static rayon::ThreadPool, usize)> {
    // A rayon worker that waits on another pool runs its own pool's jobs meanwhile, under our locks.
    let is_rayon_worker = rayon::current_thread_index().is_some();
    if is_rayon_worker || bytes < LEAST_SHARED_BYTES {
        return None;
    }
    let pool = COPIERS.as_ref()?;
    let threads = (bytes / BYTES_A_THREAD).min((pool.current_num_threads() + 1).saturating_sub(busy_cores));
    (threads > 1).then_some((pool, threads))
}

/// Has `fill` fill pieces of `target`, each given with its start, on as many threads as pay.
pub(crate) fn in_parallel<E: Send>(
    target: &mut [u8],
    fill: impl Fn(usize, &mut [u8]) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let Some((pool, threads)) = copiers_for(target.len(), 0) else { return fill(0, target) };
    let piece_bytes = target.len().div_ceil(threads);
    let mut outcomes = Vec::from_iter((0..threads).map(|_| Ok(())));
    let mut pieces = target.chunks_mut(piece_bytes).enumerate().zip(&mut outcomes);
    let work = |((index, piece), outcome): ((usize, &mut [u8]), &mut Result<(), E>)| {
        *outcome = fill(index * piece_bytes, piece)
    };
    pool.in_place_scope(|scope| {
        let own = pieces.next();
        pieces.for_each(|piece| scope.spawn(move |_| work(piece)));
        own.into_iter().for_each(work);
    });
    outcomes.into_iter().collect()
}

/// `memcpy` on as many threads as pay, leaving `busy_cores` to others.
pub(crate) fn copy(source: &[u8], mut target: WriteOnly<'_, [u8]>, busy_cores: usize) {
    let Some((pool, threads)) = copiers_for(source.len(), busy_cores) else { return target.copy_from_slice(source) };
    let (own, others) = source.split_at(source.len() / threads);
    let (mut own_target, mut rest) = target.split_at(own.len());
    pool.in_place_scope(|scope| {
        for part in others.chunks(others.len().div_ceil(threads - 1)) {
            let mut target;
            (target, rest) = std::mem::take(&mut rest).split_at(part.len());
            scope.spawn(move |_| target.copy_from_slice(part));
        }
        own_target.copy_from_slice(own);
    });
}
