//! The host memory behind pinned and mapped buffers, and whose turn it is to touch it.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;
use parking_lot::Mutex;
use wgpu::{BufferUsages, WriteOnly};

use super::buffer::bytes_of;
use super::device::USAGE;
use super::pinned::Allowance;
use super::transfer::{self, BufferOffset, Download};
use super::{Buffer, Identity, Memory, MemoryKind, locate};
use crate::gpu::host::Pages;
use crate::gpu::{ActivityKind, Error, Gpu, Result, Ticket};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

pub(crate) struct HostMemory {
    pub(super) owner: Gpu,
    pub(super) kind: MemoryKind,
    pub(super) identity: Identity,
    pub(super) pages: Arc<Pages>,
    /// What the GPU sees: the elements, padded to a whole word.
    bytes: u64,
    state: Mutex<State>,
    _allowance: Option<Allowance>,
}

#[derive(Default)]
struct State {
    links: Vec<Link>,
    mirror: Option<Mirror>,
    /// A staged copy into the pages, whose last step waits until someone needs them.
    inbound: Option<(Range<u64>, Download)>,
    /// A staged write failed part of the way, so these bytes are not to be believed.
    spoilt: Option<(Range<u64>, Error)>,
}

/// One GPU's way to the pages, and its work on them.
struct Link {
    gpu: Gpu,
    import: Option<wgpu::Buffer>,
    last_read: Option<Ticket>,
    last_write: Option<Ticket>,
}

/// A stand-in for the pages, for kernels that cannot use them in place.
struct Mirror {
    gpu: Gpu,
    buffer: wgpu::Buffer,
    age: Age,
}

#[derive(Clone, Copy, PartialEq)]
enum Age {
    Older,
    Same,
    Newer,
}

impl HostMemory {
    pub(super) fn allocate<T: Pod, K>(gpu: &Gpu, len: usize, kind: MemoryKind) -> Result<Buffer<T, K>> {
        let bytes = bytes_of::<T>(len)?;
        let allowance = Allowance::take(bytes)?;
        let memory = Self::over(gpu, Pages::new(bytes)?, bytes, kind, Some(allowance));
        memory.import(gpu);
        Ok(Buffer::new(Memory::Host(memory), bytes))
    }

    /// A part of a managed array's home. It is imported when first needed, and is not counted as pinned.
    pub(crate) fn managed(gpu: &Gpu, pages: Pages, bytes: u64) -> Arc<Self> {
        Self::over(gpu, pages, bytes, MemoryKind::Managed, None)
    }

    fn over(gpu: &Gpu, pages: Pages, bytes: u64, kind: MemoryKind, _allowance: Option<Allowance>) -> Arc<Self> {
        let (owner, pages, (identity, state)) = (gpu.clone(), Arc::new(pages), Default::default());
        let memory = Arc::new(Self {
            owner,
            kind,
            identity,
            pages,
            bytes: bytes.next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT),
            state,
            _allowance,
        });
        locate::register(&memory, bytes as usize);
        memory
    }

    /// The pages as a buffer of `gpu`, if it can reach them in place.
    pub(super) fn import(&self, gpu: &Gpu) -> Option<wgpu::Buffer> {
        self.link(&mut self.state.lock(), gpu).import.clone()
    }

    fn link<'a>(&self, state: &'a mut State, gpu: &Gpu) -> &'a mut Link {
        let index = state.links.iter().position(|link| link.gpu == *gpu).unwrap_or_else(|| {
            let import = gpu.import(&self.pages, self.bytes, USAGE);
            state.links.push(Link { gpu: gpu.clone(), import, last_read: None, last_write: None });
            state.links.len() - 1
        });
        &mut state.links[index]
    }

    /// A range of the pages, once no GPU work conflicts with `access` by the host.
    pub(super) fn settled(&self, offset_bytes: u64, bytes: u64, access: Access) -> Result<NonNull<[u8]>> {
        self.settle(None, access)?;
        Ok(self.pages.range(offset_bytes, bytes))
    }

    /// Brings the pages up to date for `user`, or the host, waiting for everyone else's conflicting work.
    pub(crate) fn settle(&self, user: Option<&Gpu>, access: Access) -> Result<()> {
        let newer = self.state.lock().mirror.as_ref().filter(|mirror| mirror.age == Age::Newer).map(|m| m.gpu.clone());
        let settle = || self.settle_locked(&mut self.state.lock(), user, access);
        match newer {
            Some(gpu) => gpu.span(ActivityKind::DeviceToHost, "mapped mirror", self.bytes, settle),
            None => settle(),
        }
    }

    fn settle_locked(&self, state: &mut State, user: Option<&Gpu>, access: Access) -> Result<()> {
        let host_works =
            state.inbound.is_some() || state.mirror.as_ref().is_some_and(|mirror| mirror.age == Age::Newer);
        // A GPU's own earlier work precedes its next by stream order.
        for link in state.links.iter_mut().filter(|link| host_works || user != Some(&link.gpu)) {
            link.wait(if host_works { Access::Write } else { access })?;
        }
        if let Some((range, download)) = &mut state.inbound {
            // Up front, so that a timeout or a kernel's fault leaves the download whole for another try.
            download.wait()?;
            // SAFETY: queueing the download took `&mut`, and every borrow since has had to settle first.
            let target = unsafe { WriteOnly::new(self.pages.range(range.start, range.end - range.start)) };
            state.spoilt = download.finish_into(target).err().map(|error| (range.clone(), error));
            state.inbound = None;
        }
        if let Some((_, error)) = &state.spoilt {
            return Err(error.clone());
        }
        if let Some(mirror) = &mut state.mirror {
            if mirror.age == Age::Newer {
                // SAFETY: as above, for the launch that wrote the mirror.
                let target = unsafe { WriteOnly::new(self.pages.range(0, self.bytes)) };
                Download::new(BufferOffset::new(&mirror.gpu, &mirror.buffer, 0), self.bytes).finish_into(target)?;
                mirror.age = Age::Same;
            }
            if access == Access::Write {
                mirror.age = Age::Older;
            }
        }
        Ok(())
    }

    /// Queues a staged copy into the pages, without waiting for it.
    pub(super) fn receive_later(&self, source: BufferOffset<'_>, offset_bytes: u64, bytes: u64) -> Result<()> {
        let state = &mut *self.state.lock();
        let covers = |range: &Range<u64>| offset_bytes <= range.start && range.end <= offset_bytes + bytes;
        state.inbound.take_if(|(range, _)| covers(range));
        state.spoilt.take_if(|(range, _)| covers(range));
        self.settle_locked(state, Some(source.gpu), Access::Write)?;
        let mut download = Download::new(source, bytes);
        download.queue(usize::MAX)?;
        state.inbound = Some((offset_bytes..offset_bytes + bytes, download));
        Ok(())
    }

    /// The buffer that a kernel on `gpu` is to use, and whether that is the pages themselves.
    pub(crate) fn for_kernel(&self, gpu: &Gpu, access: Access, may_import: bool) -> Result<(wgpu::Buffer, bool)> {
        if let Some(import) = self.import(gpu).filter(|_| may_import) {
            self.settle(Some(gpu), access)?;
            return Ok((import, true));
        }
        let usable = |mirror: &&Mirror| mirror.gpu == *gpu && mirror.age != Age::Older;
        if let Some(mirror) = self.state.lock().mirror.as_ref().filter(usable) {
            return Ok((mirror.buffer.clone(), false));
        }
        self.settle(None, Access::Read)?;
        gpu.span(ActivityKind::HostToDevice, "mapped mirror", self.bytes, || {
            let mut state = self.state.lock();
            let buffer = match state.mirror.take().filter(|mirror| mirror.gpu == *gpu) {
                Some(mirror) => mirror.buffer,
                None => {
                    // `MAP_READ` keeps it in host memory, which is no good where atomics fail there.
                    let mappable = gpu.device().features().contains(wgpu::Features::MAPPABLE_PRIMARY_BUFFERS);
                    let home = if mappable && may_import { BufferUsages::MAP_READ } else { BufferUsages::empty() };
                    gpu.create_buffer(self.bytes, USAGE | home)?
                }
            };
            // SAFETY: the pages are settled, and the launch's borrow keeps writers away.
            transfer::upload(
                unsafe { self.pages.range(0, self.bytes).as_ref() },
                BufferOffset::new(gpu, &buffer, 0),
                false,
            )?;
            state.mirror = Some(Mirror { gpu: gpu.clone(), buffer: buffer.clone(), age: Age::Same });
            Ok((buffer, false))
        })
    }

    /// Notes queued work on the pages or, if not `in_place`, on their mirror.
    pub(crate) fn used_at(&self, gpu: &Gpu, ticket: Ticket, access: Access, in_place: bool) {
        let state = &mut *self.state.lock();
        let link = self.link(state, gpu);
        let last = if access == Access::Write { &mut link.last_write } else { &mut link.last_read };
        *last = Some(ticket).max(*last);
        if let Some(mirror) = state.mirror.as_mut().filter(|_| !in_place && access == Access::Write) {
            mirror.age = Age::Newer;
        }
    }

    pub(super) fn wait(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        state.links.iter_mut().try_for_each(|link| link.wait(Access::Write))?;
        state.inbound.as_ref().map_or(Ok(()), |(_, download)| download.wait())
    }

    pub(super) fn is_ready(&self) -> Result<bool> {
        let state = self.state.lock();
        let work = state.links.iter().filter_map(|link| Some((&link.gpu, link.last_read.max(link.last_write)?)));
        let mut work = work.chain(state.inbound.as_ref().map(|(_, download)| download.last_queued()));
        work.try_fold(true, |ready, (gpu, ticket)| Ok(ready && gpu.is_done(ticket)?))
    }
}

impl Link {
    fn wait(&mut self, access: Access) -> Result<()> {
        if let Some(ticket) = self.last_write {
            self.gpu.wait(ticket)?;
            self.last_write = None;
        }
        if let Some(ticket) = self.last_read.filter(|_| access == Access::Write) {
            match self.gpu.wait_quietly(ticket) {
                // A device that was only reading takes nothing with it.
                Ok(()) | Err(Error::DeviceLost) => self.last_read = None,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        locate::unregister(self);
    }
}
