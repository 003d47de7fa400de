//! Global memory: `cudaMalloc`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::Pod;
use parking_lot::Mutex;
use wgpu::BufferUsages;

use super::buffer::bytes_of;
use super::{Buffer, Identity, Memory, MemoryKind};
use crate::gpu::host::Pages;
use crate::gpu::{Error, Gpu, Result, Ticket};
use crate::hardware::MIB;

/// The kind of a [`DeviceBuffer`].
pub enum Device {}

/// Memory on the GPU, as from `cudaMalloc`.
pub type DeviceBuffer<T> = Buffer<T, Device>;

/// What gpumem itself does with any buffer.
pub(super) const USAGE: BufferUsages = BufferUsages::STORAGE
    .union(BufferUsages::UNIFORM)
    .union(BufferUsages::INDIRECT)
    .union(BufferUsages::COPY_SRC)
    .union(BufferUsages::COPY_DST);

pub(crate) struct DeviceMemory {
    pub(crate) gpu: Gpu,
    pub(crate) buffer: wgpu::Buffer,
    pub(crate) kind: MemoryKind,
    pub(super) identity: Identity,
    /// On a software adapter, the memory behind a large buffer.
    pages: Option<Arc<Pages>>,
    last_use: Mutex<Ticket>,
    /// The caller can use the wgpu buffer directly, so writes to it cannot be held back.
    exposed: AtomicBool,
}

impl DeviceMemory {
    pub(crate) fn allocate(gpu: &Gpu, bytes: u64, kind: MemoryKind) -> Result<Arc<Self>> {
        let (bytes, limit_bytes) = (bytes.next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT), gpu.limits().max_buffer_size);
        if bytes > limit_bytes {
            return Err(Error::TooLarge { what: "the buffer".into(), bytes, limit_bytes, remedy: "Split it" });
        }
        let usage = USAGE | BufferUsages::VERTEX;
        let wants_pages = gpu.tuning().copies_in_place() && gpu.imports_host_memory() && bytes >= MIB;
        let pages = wants_pages.then(|| Pages::new(bytes).map(Arc::new)).transpose()?;
        Ok(match pages.as_ref().and_then(|pages| gpu.import(pages, bytes, usage)) {
            Some(buffer) => Self::wrap(gpu, buffer, pages, kind),
            None => Self::wrap(gpu, gpu.create_buffer(bytes, usage)?, None, kind),
        })
    }

    fn wrap(gpu: &Gpu, buffer: wgpu::Buffer, pages: Option<Arc<Pages>>, kind: MemoryKind) -> Arc<Self> {
        let (identity, last_use, exposed) = Default::default();
        Arc::new(Self { gpu: gpu.clone(), buffer, kind, identity, pages, last_use, exposed })
    }

    pub(super) fn last_use(&self) -> Result<Ticket> {
        let mut last_use = self.last_use.lock();
        if *last_use == Ticket::BATCHED {
            *last_use = self.gpu.send_writes()?;
        }
        Ok(*last_use)
    }

    fn has_batched_writes(&self) -> bool {
        *self.last_use.lock() == Ticket::BATCHED
    }

    pub(crate) fn used_at(&self, ticket: Ticket) {
        let mut last_use = self.last_use.lock();
        // Any submission takes the batch with it.
        *last_use = if *last_use == Ticket::BATCHED { ticket } else { ticket.max(*last_use) };
    }

    pub(super) fn is_exposed(&self) -> bool {
        self.exposed.load(Ordering::Acquire)
    }

    /// The pages, if the buffer has some and [`Self::last_use`] covers all work on them.
    pub(super) fn own_pages(&self) -> Option<&Pages> {
        self.pages.as_deref().filter(|_| !self.is_exposed() && !self.has_batched_writes())
    }

    /// Prepares for uses that gpumem does not see.
    pub(crate) fn expose(&self) -> Result<()> {
        if self.exposed.swap(true, Ordering::AcqRel) { Ok(()) } else { self.gpu.flush() }
    }
}

impl Gpu {
    /// `len` zeroed elements on the GPU.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        let bytes = bytes_of::<T>(len)?;
        Ok(Buffer::new(Memory::Device(DeviceMemory::allocate(self, bytes, MemoryKind::Device)?), bytes))
    }

    /// A copy of `elements` on the GPU.
    pub fn upload<T: Pod>(&self, elements: &[T]) -> Result<DeviceBuffer<T>> {
        let mut buffer = self.alloc(elements.len())?;
        buffer.write(0, elements)?;
        Ok(buffer)
    }

    /// Wraps the caller's buffer, which must be of this device. Its usages decide what can be done with it.
    pub fn wrap_buffer<T: Pod>(&self, buffer: wgpu::Buffer) -> Result<DeviceBuffer<T>> {
        let (bytes, element_bytes) = (buffer.size(), bytes_of::<T>(1)?);
        if bytes == 0 {
            return Err(Error::Empty);
        }
        if !bytes.is_multiple_of(element_bytes) || !bytes.is_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT) {
            let name = std::any::type_name::<T>();
            return Err(Error::Unsupported(format!(
                "a buffer of {bytes} bytes is not whole words and whole `{name}`s"
            )));
        }
        let memory = DeviceMemory::wrap(self, buffer, None, MemoryKind::Device);
        memory.expose()?;
        Ok(Buffer::new(Memory::Device(memory), bytes))
    }
}

impl<T: Pod> DeviceBuffer<T> {
    /// The wgpu buffer, for the caller's own passes. It holds every write made so far, and later
    /// small writes are no longer batched.
    pub fn as_wgpu(&self) -> Result<&wgpu::Buffer> {
        match &self.region.memory {
            Memory::Device(memory) => memory.expose().map(|()| &memory.buffer),
            Memory::Host(_) => unreachable!("device buffers are only made from device memory"),
        }
    }
}
