//! The allocation behind a device or constant buffer.

use std::collections::HashMap;
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::{Mutex, RwLock};
use wgpu::BufferUsages;

use super::identity::Identity;
use super::kinds::{MemoryKind, USAGE};
use crate::gpu::host::Pages;
use crate::gpu::{Error, Gpu, Result, Tracker};
use crate::hardware::MIB;

/// Smaller buffers would waste most of a huge page.
const OWN_PAGES_FROM_BYTES: u64 = MIB;

/// The buffers that callers also hold, so that wrapping one again gives the same allocation.
static EXPOSED: LazyLock<Mutex<HashMap<wgpu::Buffer, Weak<DeviceMemory>>>> = LazyLock::new(Mutex::default);

pub(crate) struct DeviceMemory {
    pub(crate) gpu: Gpu,
    pub(crate) buffer: wgpu::Buffer,
    pub(crate) kind: MemoryKind,
    pub(super) identity: Identity,
    pub(super) tracker: Arc<Tracker>,
    /// On a software adapter, the memory behind a large buffer.
    pages: Option<Arc<Pages>>,
    /// The caller can use the wgpu buffer directly. It is read-locked while the host touches the pages.
    is_exposed: RwLock<bool>,
}

impl DeviceMemory {
    pub(super) fn allocate(gpu: &Gpu, bytes: u64, kind: MemoryKind) -> Result<Arc<Self>> {
        let bytes = bytes.next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
        let limit_bytes = gpu.limits().max_buffer_size;
        if bytes > limit_bytes {
            return Err(Error::TooLarge { what: "the buffer".into(), bytes, limit_bytes, remedy: "Split it" });
        }
        let usage = USAGE | BufferUsages::VERTEX;
        // A card would need a barrier before the host reads them, and may fail at atomics there.
        let can_own_pages = gpu.is_software() && gpu.imports_host_memory();
        if gpu.tuning().copies_in_place() && can_own_pages && bytes >= OWN_PAGES_FROM_BYTES {
            let pages = Arc::new(Pages::new(bytes)?);
            if let Some(buffer) = gpu.import(&pages, bytes, usage) {
                return Ok(Self::new(gpu, buffer, Some(pages), kind));
            }
        }
        Ok(Self::new(gpu, gpu.create_buffer(bytes, usage)?, None, kind))
    }

    /// The caller's buffer.
    pub(super) fn wrap(gpu: &Gpu, buffer: wgpu::Buffer) -> Result<Arc<Self>> {
        let known = EXPOSED.lock().get(&buffer).and_then(Weak::upgrade);
        let known = known.filter(|memory| memory.gpu == *gpu);
        let memory = known.unwrap_or_else(|| Self::new(gpu, buffer, None, MemoryKind::Device));
        memory.expose()?;
        Ok(memory)
    }

    fn new(gpu: &Gpu, buffer: wgpu::Buffer, pages: Option<Arc<Pages>>, kind: MemoryKind) -> Arc<Self> {
        Arc::new(Self {
            gpu: gpu.clone(),
            buffer,
            kind,
            identity: Identity::default(),
            tracker: Arc::default(),
            pages,
            is_exposed: RwLock::new(false),
        })
    }

    pub(super) fn is_exposed(&self) -> bool {
        *self.is_exposed.read()
    }

    /// Prepares for uses that gpumem does not see.
    pub(crate) fn expose(self: &Arc<Self>) -> Result<()> {
        if self.is_exposed() {
            return Ok(());
        }
        self.tracker.tasks.wait(crate::gpu::AccessKind::Write)?;
        self.gpu.flush()?;
        *self.is_exposed.write() = true;
        EXPOSED.lock().insert(self.buffer.clone(), Arc::downgrade(self));
        Ok(())
    }

    /// Whether it has pages, and its tracker has a ticket for all work on them.
    pub(super) fn has_own_pages(&self) -> bool {
        self.pages.is_some() && !self.is_exposed() && !self.tracker.has_batched_writes()
    }

    /// Shows `copy` a range of the pages, and keeps the buffer from being exposed meanwhile. `false` if it already is.
    pub(super) fn with_own_pages(&self, offset_bytes: u64, bytes: u64, copy: impl FnOnce(NonNull<[u8]>)) -> bool {
        let is_exposed = self.is_exposed.read();
        let Some(pages) = self.pages.as_ref().filter(|_| !*is_exposed) else { return false };
        copy(pages.range(offset_bytes, bytes));
        true
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        if *self.is_exposed.get_mut() {
            let mut exposed = EXPOSED.lock();
            if exposed.get(&self.buffer).is_some_and(|memory| memory.strong_count() == 0) {
                exposed.remove(&self.buffer);
            }
        }
    }
}
