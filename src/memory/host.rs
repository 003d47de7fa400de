//! The host memory behind pinned, mapped and managed buffers, and whose turn it is to touch it.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use wgpu::{BufferUsages, WriteOnly};

use super::cap::{Allowance, Lease, pinnable_bytes};
use super::identity::Identity;
use super::kinds::{MemoryKind, USAGE};
use super::registry::AddressMap;
use super::transfer::{self, Download};
use crate::gpu::host::{self, Pages};
use crate::gpu::{AccessKind, ActivityKind, BufferOffset, Gpu, Result, Tracker};

/// Every host allocation, by its addresses.
pub(super) static HOST_MEMORIES: AddressMap<HostMemory> = AddressMap::new();

/// Counts the requests for imports, to tell which was used longest ago.
static IMPORT_REQUESTS: AtomicU64 = AtomicU64::new(0);

const MIRROR_COPY: &str = "mapped mirror";

pub(crate) struct HostMemory {
    pub(super) owner: Gpu,
    pub(super) kind: MemoryKind,
    pub(super) identity: Identity,
    /// Covers the pages and their mirror.
    pub(super) tracker: Arc<Tracker>,
    pages: Arc<Pages>,
    /// What the GPU sees: the elements, padded to a whole word.
    bytes: u64,
    imports: Mutex<Imports>,
    mirror: Mutex<Option<Mirror>>,
    /// Staged copies into the pages, whose last step waits until someone needs them.
    inbound: Mutex<VecDeque<(Range<u64>, Download)>>,
}

struct Imports {
    /// The pages as a buffer of each GPU that has been asked. `None` where it refused.
    buffers: Vec<(Gpu, Option<wgpu::Buffer>)>,
    /// A driver locks the pages that it imports. Managed memory has this only while it is imported.
    allowance: Option<Allowance>,
    /// When it was last asked for, by [`IMPORT_REQUESTS`].
    last_request: u64,
}

/// A stand-in for the pages, for kernels that cannot use them in place.
#[derive(Clone)]
struct Mirror {
    gpu: Gpu,
    buffer: wgpu::Buffer,
    /// For the copies between it and the pages, which are no use of the memory in themselves.
    tracker: Arc<Tracker>,
    age: Age,
}

/// How a mirror stands to the pages.
#[derive(Clone, Copy, PartialEq)]
enum Age {
    Older,
    Same,
    /// The pages have caught up with this many of its bytes.
    Newer {
        fetched_bytes: u64,
    },
}

impl Mirror {
    fn serves(&self, gpu: &Gpu, on_device: bool) -> bool {
        let is_in_host_memory = self.buffer.usage().contains(BufferUsages::MAP_READ);
        self.gpu == *gpu && !(on_device && is_in_host_memory)
    }

    fn start(&self) -> BufferOffset<'_> {
        BufferOffset { gpu: &self.gpu, buffer: &self.buffer, tracker: &self.tracker, offset_bytes: 0 }
    }
}

impl HostMemory {
    /// Pinned or mapped memory.
    pub(super) fn allocate(gpu: &Gpu, bytes: u64, alignment: usize, kind: MemoryKind) -> Result<Arc<Self>> {
        let allowance = take_allowance(Pages::size_for(bytes), Lease::Fixed)?;
        let memory = Self::over(gpu, gpu.reachable_pages(bytes, alignment, USAGE)?, bytes, kind, Some(allowance));
        memory.import(gpu);
        Ok(memory)
    }

    /// A part of a managed array's home. It is imported when first needed, if the cap on pinned memory has room.
    pub(crate) fn managed(gpu: &Gpu, pages: Pages, bytes: u64) -> Arc<Self> {
        Self::over(gpu, pages, bytes, MemoryKind::Managed, None)
    }

    fn over(gpu: &Gpu, pages: Pages, bytes: u64, kind: MemoryKind, allowance: Option<Allowance>) -> Arc<Self> {
        let memory = Arc::new(Self {
            owner: gpu.clone(),
            kind,
            identity: Identity::default(),
            tracker: Arc::default(),
            pages: Arc::new(pages),
            bytes: bytes.next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT),
            imports: Mutex::new(Imports { buffers: Vec::new(), allowance, last_request: 0 }),
            mirror: Mutex::default(),
            inbound: Mutex::default(),
        });
        HOST_MEMORIES.insert(memory.address(), bytes as usize, &memory);
        memory
    }

    pub(crate) fn is_reachable_by(&self, gpu: &Gpu) -> bool {
        self.pages.are_reachable_by(gpu)
    }

    fn address(&self) -> usize {
        self.pages.start().addr().get()
    }

    /// The pages as a buffer of `gpu`, if it can reach them in place.
    pub(super) fn import(&self, gpu: &Gpu) -> Option<wgpu::Buffer> {
        if !self.is_reachable_by(gpu) {
            return None;
        }
        let mut imports = self.imports.lock();
        imports.last_request = IMPORT_REQUESTS.fetch_add(1, Ordering::Relaxed);
        if let Some((_, buffer)) = imports.buffers.iter().find(|(known, _)| known == gpu) {
            return buffer.clone();
        }
        let new_allowance = match imports.allowance {
            Some(_) => None,
            None => Some(Allowance::take(self.pages.bytes() as u64, Lease::Revocable).ok()?),
        };
        let buffer = gpu.import(&self.pages, self.bytes, USAGE);
        if buffer.is_some() && new_allowance.is_some() {
            imports.allowance = new_allowance;
        }
        imports.buffers.push((gpu.clone(), buffer.clone()));
        buffer
    }

    /// Makes room under the cap for importing managed pages, where others that are imported can give way.
    fn pin(&self) {
        if self.imports.lock().allowance.is_none()
            && let Ok(allowance) = take_allowance(self.pages.bytes() as u64, Lease::Revocable)
        {
            self.imports.lock().allowance.get_or_insert(allowance);
        }
    }

    /// Lets the system have managed pages back. Work that is queued keeps its imports until it ends.
    fn unpin(&self) {
        *self.imports.lock() = Imports { buffers: Vec::new(), allowance: None, last_request: 0 };
        self.identity.release_dependents();
    }

    /// A range of the pages, once no GPU work conflicts with the host's access, and unless a faulty launch wrote it.
    pub(crate) fn for_host(&self, bytes: Range<u64>, kind: AccessKind) -> Result<NonNull<[u8]>> {
        self.settle(None, kind)?;
        match kind {
            AccessKind::Overwrite => self.tracker.clear_faults(&bytes),
            AccessKind::Read | AccessKind::Write => self.tracker.check(&bytes)?,
        }
        Ok(self.pages.range(bytes.start, bytes.end - bytes.start))
    }

    /// Brings the pages up to date for `user`, or the host, waiting for everyone else's conflicting work.
    pub(crate) fn settle(&self, user: Option<&Gpu>, kind: AccessKind) -> Result<()> {
        self.tracker.wait(user, kind)?;
        self.finish_inbound()?;
        self.fetch_mirror()?;
        if kind.writes()
            && let Some(mirror) = &mut *self.mirror.lock()
        {
            mirror.age = Age::Older;
        }
        Ok(())
    }

    /// Queues a staged copy into the pages, without waiting for it.
    pub(super) fn receive_later(&self, download: Download, bytes: Range<u64>) -> Result<()> {
        let is_replaced = |earlier: &Range<u64>| bytes.start <= earlier.start && earlier.end <= bytes.end;
        // A copy that this one replaces need not be waited for.
        let replaced = self.inbound.lock().pop_back_if(|(earlier, _)| is_replaced(earlier));
        if let Err(error) = self.settle(Some(download.gpu()), AccessKind::Overwrite) {
            self.inbound.lock().extend(replaced);
            return Err(error);
        }
        let mut download = download.towards(&self.tracker, bytes.start);
        download.queue_all().inspect_err(|error| self.tracker.spoil(bytes.clone(), error.clone()))?;
        self.inbound.lock().push_back((bytes, download));
        Ok(())
    }

    fn finish_inbound(&self) -> Result<()> {
        loop {
            let mut inbound = self.inbound.lock();
            let Some((bytes, download)) = inbound.front_mut() else { return Ok(()) };
            let ticket = download.last_ticket();
            if !download.gpu().is_done(ticket)? {
                let gpu = download.gpu().clone();
                drop(inbound);
                gpu.wait(ticket)?;
                continue;
            }
            // SAFETY: queueing the download took `&mut`, and every borrow since has had to settle first.
            let target = unsafe { WriteOnly::new(self.pages.range(bytes.start, bytes.end - bytes.start)) };
            if let Err(error) = download.finish_into(target) {
                self.tracker.spoil(bytes.clone(), error);
            }
            inbound.pop_front();
        }
    }

    /// Copies what kernels wrote to the mirror into the pages.
    fn fetch_mirror(&self) -> Result<()> {
        let newer = self.mirror.lock().as_ref().filter(|mirror| matches!(mirror.age, Age::Newer { .. })).cloned();
        let Some(mirror) = newer else { return Ok(()) };
        self.tracker.wait(None, AccessKind::Write)?;
        mirror.gpu.span(ActivityKind::DeviceToHost, MIRROR_COPY, self.bytes, || {
            let mut start_bytes = 0;
            Download::new(mirror.start(), self.bytes).finish(|chunk| {
                self.take_mirrored(start_bytes, chunk);
                start_bytes += chunk.len() as u64;
                Ok(())
            })
        })
    }

    /// Several threads may fetch at once, each from the start. The first to have a chunk writes it.
    fn take_mirrored(&self, start_bytes: u64, chunk: &[u8]) {
        let mut mirror = self.mirror.lock();
        let is_next = |mirror: &&mut Mirror| mirror.age == Age::Newer { fetched_bytes: start_bytes };
        let Some(mirror) = mirror.as_mut().filter(is_next) else { return };
        // SAFETY: the launch that wrote the mirror took `&mut`, and no borrow since has been given the pages.
        let target = unsafe { WriteOnly::new(self.pages.range(start_bytes, chunk.len() as u64)) };
        host::copy(chunk, target, mirror.gpu.busy_cores());
        let fetched_bytes = start_bytes + chunk.len() as u64;
        mirror.age = if fetched_bytes == self.bytes { Age::Same } else { Age::Newer { fetched_bytes } };
    }

    /// The pages themselves as a buffer for a kernel or copy on `gpu`, if it can import them.
    pub(super) fn in_place(&self, gpu: &Gpu, kind: AccessKind) -> Result<Option<wgpu::Buffer>> {
        let Some(import) = self.import(gpu) else { return Ok(None) };
        self.settle(Some(gpu), kind)?;
        Ok(Some(import))
    }

    /// The buffer that a kernel on `gpu` is to use, and whether that is the pages themselves. With `on_device` it is
    /// kept out of host memory, where atomics may fail.
    pub(crate) fn for_kernel(&self, gpu: &Gpu, kind: AccessKind, on_device: bool) -> Result<(wgpu::Buffer, bool)> {
        if !on_device && self.is_reachable_by(gpu) {
            self.pin();
            if let Some(import) = self.in_place(gpu, kind)? {
                return Ok((import, true));
            }
        }
        Ok((self.mirrored(gpu, kind, on_device)?, false))
    }

    fn mirrored(&self, gpu: &Gpu, kind: AccessKind, on_device: bool) -> Result<wgpu::Buffer> {
        let is_current = |mirror: &&Mirror| mirror.serves(gpu, on_device) && mirror.age != Age::Older;
        let current = self.mirror.lock().as_ref().filter(is_current).cloned();
        let mut mirror = match current {
            Some(mirror) if !kind.writes() => return Ok(mirror.buffer),
            Some(mirror) => mirror,
            None => self.fresh_mirror(gpu, on_device)?,
        };
        // Before the launch is submitted, so that no failure can leave its writes unknown.
        if kind.writes() {
            mirror.age = Age::Newer { fetched_bytes: 0 };
        }
        let buffer = mirror.buffer.clone();
        *self.mirror.lock() = Some(mirror);
        Ok(buffer)
    }

    fn fresh_mirror(&self, gpu: &Gpu, on_device: bool) -> Result<Mirror> {
        self.settle(None, AccessKind::Read)?;
        let outdated = self.mirror.lock().take_if(|mirror| mirror.serves(gpu, on_device) && mirror.age == Age::Older);
        let buffer = match outdated {
            Some(mirror) => mirror.buffer,
            None => {
                // `MAP_READ` keeps a buffer in host memory.
                let is_mappable = gpu.device().features().contains(wgpu::Features::MAPPABLE_PRIMARY_BUFFERS);
                let placement = if is_mappable && !on_device { BufferUsages::MAP_READ } else { BufferUsages::empty() };
                gpu.create_buffer(self.bytes, USAGE | placement)?
            }
        };
        let mirror = Mirror { gpu: gpu.clone(), buffer, tracker: Arc::default(), age: Age::Same };
        // SAFETY: the pages are settled, and the launch's borrow keeps writers away.
        let contents = unsafe { self.pages.range(0, self.bytes).as_ref() };
        let upload = || transfer::upload(contents, mirror.start(), false);
        gpu.span(ActivityKind::HostToDevice, MIRROR_COPY, self.bytes, upload)?;
        Ok(mirror)
    }
}

/// Room under the cap. Managed pages give theirs up for it, those that were used longest ago first.
fn take_allowance(bytes: u64, lease: Lease) -> Result<Allowance> {
    let mut outcome = Allowance::take(bytes, lease);
    if outcome.is_ok() || bytes > pinnable_bytes() {
        return outcome;
    }
    let mut managed = HOST_MEMORIES.all();
    managed.retain(|memory| memory.kind == MemoryKind::Managed);
    managed.sort_by_cached_key(|memory| Reverse(memory.imports.lock().last_request));
    while outcome.is_err()
        && let Some(oldest) = managed.pop()
    {
        oldest.unpin();
        outcome = Allowance::take(bytes, lease);
    }
    outcome
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        HOST_MEMORIES.remove_dropped(self.address());
    }
}
