//! The routes that a copy can take, and the choice among them.

use std::sync::Arc;

use bytemuck::Pod;
use serde::{Deserialize, Serialize};
use wgpu::WriteOnly;

use super::background::defer_copy;
use super::global::DeviceMemory;
use super::host::{HOST_MEMORIES, HostMemory};
use super::image::Image;
use super::kinds::MemoryKind;
use super::region::{Memory, Region};
use super::rows::{CopyDirection, copy_rows};
use super::transfer::{self, Download, WORD_BYTES};
use crate::gpu::{
    AccessKind, ActivityKind, BufferOffset, Error, Gpu, MAX_BATCHED_BYTES, Result, Submission, TaskList, host,
    release_to_host,
};

/// The way that a [`copy`](crate::copy) went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Route {
    /// The GPU copied straight from or to pinned memory.
    Direct,
    /// Through reused staging buffers, in overlapping chunks.
    Staged,
    /// A `memcpy` to or from a software adapter's buffer, which is host memory too.
    InPlace,
    /// A small write, which travels with others at the next submission.
    Batched,
    /// Within one GPU's memory.
    OnDevice,
    /// Down to the host and up again: between GPUs, or for ranges that are not whole 4-byte words.
    ThroughHost,
    /// A `memcpy`.
    OnHost,
}

impl Route {
    /// The route in a word or two.
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Staged => "staged",
            Self::InPlace => "in place",
            Self::Batched => "batched",
            Self::OnDevice => "on device",
            Self::ThroughHost => "through host",
            Self::OnHost => "on host",
        }
    }
}

pub(super) enum ReadEnd<'a> {
    Pageable(&'a [u8]),
    Region(Region),
    Texture(Arc<Image>),
}

pub(super) enum WriteEnd<'a> {
    Pageable(WriteOnly<'a, [u8]>),
    Region(Region),
    Texture(Arc<Image>),
}

/// Copies between two ends of equal size.
pub(super) fn between(source: ReadEnd<'_>, target: WriteEnd<'_>) -> Result<Route> {
    let bytes = source.bytes();
    if bytes == 0 {
        return Ok(Route::OnHost);
    }
    if let Some(route) = defer_copy(&source, &target)? {
        return Ok(route);
    }
    source.tasks().map(|tasks| tasks.wait(AccessKind::Read)).transpose()?;
    target.tasks().map(|tasks| tasks.wait(AccessKind::Overwrite)).transpose()?;
    match (source, target) {
        (ReadEnd::Texture(image), target) => from_texture(&image, target),
        (source, WriteEnd::Texture(image)) => to_texture(source, &image),
        (source, target) => match (source.on_device(), target.on_device()) {
            (Some(from), Some(to)) => device_to_device(&from, &to, bytes),
            (None, Some(to)) => host_to_device(&source, &to, bytes),
            (Some(from), None) => device_to_host(&from, target, bytes),
            (None, None) => host_to_host(&source, target, bytes),
        },
    }
}

/// The route of a copy between buffers, where that is sure to be queued on one GPU.
pub(super) fn expected(from: &Region, to: &Region) -> Option<Route> {
    let is_aligned = are_whole_words([from.offset_bytes, to.offset_bytes, from.bytes]);
    match (&from.memory, &to.memory) {
        (Memory::Device(from), Memory::Device(to)) => (is_aligned && from.gpu == to.gpu).then_some(Route::OnDevice),
        (Memory::Device(device), Memory::Host(host)) | (Memory::Host(host), Memory::Device(device)) => {
            Some(if is_aligned && host.import(&device.gpu).is_some() { Route::Direct } else { Route::Staged })
        }
        (Memory::Host(_), Memory::Host(_)) => None,
    }
}

/// Copies `source` into a new `Vec`.
pub(super) fn to_vec<T: Pod>(source: ReadEnd<'_>) -> Result<Vec<T>> {
    let bytes = source.bytes();
    let len = bytes as usize / size_of::<T>();
    host::ensure_available(bytes)?;
    let mut elements = Vec::<T>::new();
    elements.try_reserve_exact(len).map_err(|_| Error::out_of_memory(bytes, "host memory"))?;
    host::prefer_huge_pages(elements.spare_capacity_mut());
    let start = std::ptr::NonNull::from(elements.spare_capacity_mut()).cast::<u8>();

    // SAFETY: the capacity holds `bytes`, and `WriteOnly` never reads them. Zeroing first would cost a pass.
    let target = unsafe { WriteOnly::new(std::ptr::NonNull::slice_from_raw_parts(start, bytes as usize)) };
    between(source, WriteEnd::Pageable(target))?;
    // SAFETY: a copy that succeeds writes every byte, and any bytes are a valid `Pod`.
    unsafe { elements.set_len(len) };
    Ok(elements)
}

/// Runs `work` as one entry of the timeline.
fn by(route: Route, gpu: &Gpu, kind: ActivityKind, bytes: u64, work: impl FnOnce() -> Result<()>) -> Result<Route> {
    gpu.span(kind, route.name(), bytes, work).map(|()| route)
}

fn are_whole_words(bytes: [u64; 3]) -> bool {
    bytes.iter().all(|bytes| bytes.is_multiple_of(WORD_BYTES))
}

fn queue_copy(from: BufferOffset<'_>, to: BufferOffset<'_>, bytes: u64, is_to_host: bool) -> Result<Submission> {
    let accesses = [from.access(bytes, AccessKind::Read), to.access(bytes, AccessKind::Overwrite)];
    from.gpu.submit(&accesses, |encoder| {
        encoder.copy_buffer_to_buffer(from.buffer, from.offset_bytes, to.buffer, to.offset_bytes, bytes);
        if is_to_host {
            release_to_host(encoder, to.buffer);
        }
    })
}

/// The end of a copy that lies in device memory.
pub(super) struct DeviceEnd {
    pub(super) memory: Arc<DeviceMemory>,
    pub(super) offset_bytes: u64,
}

impl DeviceEnd {
    pub(super) fn of(region: &Region) -> Option<Self> {
        let Memory::Device(memory) = &region.memory else { return None };
        Some(Self { memory: memory.clone(), offset_bytes: region.offset_bytes })
    }

    /// Scratch memory.
    pub(super) fn allocate(gpu: &Gpu, bytes: u64) -> Result<Self> {
        Ok(Self { memory: DeviceMemory::allocate(gpu, bytes, MemoryKind::Device)?, offset_bytes: 0 })
    }

    fn region(&self, bytes: u64) -> Region {
        Region { memory: Memory::Device(self.memory.clone()), offset_bytes: self.offset_bytes, bytes }
    }

    pub(super) fn gpu(&self) -> &Gpu {
        &self.memory.gpu
    }

    pub(super) fn start(&self) -> BufferOffset<'_> {
        let DeviceMemory { gpu, buffer, tracker, .. } = &*self.memory;
        BufferOffset { gpu, buffer, tracker, offset_bytes: self.offset_bytes }
    }

    pub(super) fn upload(&self, skip_bytes: u64, data: &[u8]) -> Result<()> {
        transfer::upload(data, self.start().advanced(skip_bytes), self.memory.is_exposed())
    }

    /// Gives `take` a download of `bytes` as they are at one moment. Another thread may submit its own writes to a
    /// buffer that is exposed, or becomes so meanwhile; `take` is then given a download of a snapshot.
    fn download(&self, bytes: u64, mut take: impl FnMut(Download) -> Result<()>) -> Result<()> {
        let download = Download::new(self.start(), bytes);
        if download.is_one_chunk() {
            return take(download);
        }
        if !self.memory.is_exposed() {
            take(download)?;
            if !self.memory.is_exposed() {
                return Ok(());
            }
        }
        let lead_bytes = self.offset_bytes % WORD_BYTES;
        let words = BufferOffset { offset_bytes: self.offset_bytes - lead_bytes, ..self.start() };
        let snapshot_bytes = (lead_bytes + bytes).next_multiple_of(WORD_BYTES);
        match Self::allocate(self.gpu(), snapshot_bytes) {
            Ok(snapshot) => {
                queue_copy(words, snapshot.start(), snapshot_bytes, false)?;
                take(Download::new(snapshot.start().advanced(lead_bytes), bytes))
            }
            // A full GPU must still give its data back.
            Err(Error::OutOfMemory { .. }) => take(Download::new(self.start(), bytes)),
            Err(error) => Err(error),
        }
    }

    fn download_into(&self, mut target: WriteOnly<'_, [u8]>) -> Result<()> {
        self.download(target.len() as u64, |mut download| download.finish_into(target.slice(..)))
    }
}

fn device_to_device(from: &DeviceEnd, to: &DeviceEnd, bytes: u64) -> Result<Route> {
    let gpu = from.gpu();
    if gpu == to.gpu() && are_whole_words([from.offset_bytes, to.offset_bytes, bytes]) {
        let copy = || queue_copy(from.start(), to.start(), bytes, false).map(drop);
        return by(Route::OnDevice, gpu, ActivityKind::DeviceToDevice, bytes, copy);
    }
    let pass_on = |mut download: Download| {
        let mut done_bytes = 0;
        download.finish(|chunk| {
            to.upload(done_bytes, chunk)?;
            done_bytes += chunk.len() as u64;
            Ok(())
        })
    };
    by(Route::ThroughHost, gpu, ActivityKind::DeviceToDevice, bytes, || from.download(bytes, pass_on))
}

/// The end of a copy that lies in pinned, mapped or managed memory.
struct HostEnd {
    memory: Arc<HostMemory>,
    offset_bytes: u64,
    /// Given as a plain slice, which its owner may use again as soon as the copy returns.
    is_borrowed: bool,
}

impl HostEnd {
    fn of_slice(address: usize, bytes: usize) -> Option<Self> {
        let (memory, offset_bytes) = HOST_MEMORIES.containing(address, bytes)?;
        Some(Self { memory, offset_bytes, is_borrowed: true })
    }

    fn of_region(region: &Region) -> Option<Self> {
        let Memory::Host(memory) = &region.memory else { return None };
        Some(Self { memory: memory.clone(), offset_bytes: region.offset_bytes, is_borrowed: false })
    }

    /// Has the GPU read or overwrite this memory in place, if it can.
    fn copy_directly(&self, device: &DeviceEnd, bytes: u64, kind: AccessKind) -> Result<Option<Route>> {
        let gpu = device.gpu();
        if !are_whole_words([self.offset_bytes, device.offset_bytes, bytes]) {
            return Ok(None);
        }
        let import = if self.is_borrowed { self.memory.import(gpu) } else { self.memory.in_place(gpu, kind)? };
        let Some(import) = import else { return Ok(None) };
        if self.is_borrowed {
            // The wait below cannot give up, so what may time out comes first.
            gpu.drain()?;
        }
        let host =
            BufferOffset { gpu, buffer: &import, tracker: &self.memory.tracker, offset_bytes: self.offset_bytes };
        let activity = if kind.writes() { ActivityKind::DeviceToHost } else { ActivityKind::HostToDevice };
        let copy = || {
            let queued = match kind.writes() {
                true => queue_copy(device.start(), host, bytes, true),
                false => queue_copy(host, device.start(), bytes, false),
            };
            if self.is_borrowed { gpu.finish_regardless(queued) } else { queued.map(drop) }
        };
        by(Route::Direct, gpu, activity, bytes, copy).map(Some)
    }
}

fn host_to_device(source: &ReadEnd<'_>, to: &DeviceEnd, bytes: u64) -> Result<Route> {
    if let Some(host) = source.on_host()
        && let Some(route) = host.copy_directly(to, bytes, AccessKind::Read)?
    {
        return Ok(route);
    }
    let data = source.host_bytes()?;
    let is_small = data.len() <= MAX_BATCHED_BYTES;
    // A busy buffer is written by a queued copy, which the host need not wait for.
    if !is_small && to.memory.has_own_pages() && to.memory.tracker.is_idle()? {
        return by(Route::InPlace, to.gpu(), ActivityKind::HostToDevice, bytes, || {
            // SAFETY: all work on the buffer has ended, and the copy holds the only borrow of it.
            let write = |pages| host::copy(data, unsafe { WriteOnly::new(pages) }, 0);
            if !to.memory.with_own_pages(to.offset_bytes, bytes, write) {
                return to.upload(0, data);
            }
            to.memory.tracker.clear_faults(&to.region(bytes).byte_range());
            Ok(())
        });
    }
    let route = if is_small { Route::Batched } else { Route::Staged };
    by(route, to.gpu(), ActivityKind::HostToDevice, bytes, || to.upload(0, data))
}

fn device_to_host(from: &DeviceEnd, mut target: WriteEnd<'_>, bytes: u64) -> Result<Route> {
    let gpu = from.gpu();
    let host = target.on_host();
    if let Some(host) = &host
        && let Some(route) = host.copy_directly(from, bytes, AccessKind::Overwrite)?
    {
        return Ok(route);
    }
    if host.is_none() && from.memory.has_own_pages() {
        return by(Route::InPlace, gpu, ActivityKind::DeviceToHost, bytes, || {
            read_in_place(from, target.host_bytes()?)
        });
    }
    let Some(HostEnd { memory, offset_bytes, is_borrowed: false }) = host else {
        return by(Route::Staged, gpu, ActivityKind::DeviceToHost, bytes, || from.download_into(target.host_bytes()?));
    };
    let is_timed = gpu.is_recording();
    by(Route::Staged, gpu, ActivityKind::DeviceToHost, bytes, || {
        from.download(bytes, |download| memory.receive_later(download, offset_bytes..offset_bytes + bytes))?;
        if is_timed { memory.settle(None, AccessKind::Read) } else { Ok(()) }
    })
}

fn read_in_place(from: &DeviceEnd, mut target: WriteOnly<'_, [u8]>) -> Result<()> {
    let bytes = target.len() as u64;
    from.memory.tracker.wait(None, AccessKind::Read)?;
    from.memory.tracker.check(&from.region(bytes).byte_range())?;
    // SAFETY: all writes to the buffer have ended, and the copy's borrow of it keeps new ones away.
    let read = |pages: std::ptr::NonNull<[u8]>| host::copy(unsafe { pages.as_ref() }, target.slice(..), 0);
    if from.memory.with_own_pages(from.offset_bytes, bytes, read) { Ok(()) } else { from.download_into(target) }
}

fn host_to_host(source: &ReadEnd<'_>, mut target: WriteEnd<'_>, bytes: u64) -> Result<Route> {
    // Filling managed memory is the host's own business, and no part of a GPU's timeline.
    let pinned = source.on_host().or_else(|| target.on_host()).filter(|host| host.memory.kind != MemoryKind::Managed);
    let mut copy = || {
        // The source first, so that a target keeps its faults unless it is really overwritten.
        let from = source.host_bytes()?;
        host::copy(from, target.host_bytes()?, 0);
        Ok(())
    };
    match pinned {
        Some(host) => by(Route::OnHost, &host.memory.owner, ActivityKind::HostToHost, bytes, copy),
        None => copy().map(|()| Route::OnHost),
    }
}

/// Whether the GPU can copy between `image` and this place itself.
fn can_exchange(image: &Image, end: &DeviceEnd) -> bool {
    let alignment_bytes = u64::from(image.texel_bytes).max(WORD_BYTES);
    *end.gpu() == image.gpu
        && end.offset_bytes.is_multiple_of(alignment_bytes)
        && image.bytes().is_multiple_of(WORD_BYTES)
}

fn exchange(image: &Image, end: &DeviceEnd, way: CopyDirection) -> Result<Route> {
    let copy = || copy_rows(image, end.start(), way);
    image.gpu.span(ActivityKind::DeviceToDevice, "texture", image.bytes(), copy).map(|()| Route::OnDevice)
}

fn from_texture(image: &Image, target: WriteEnd<'_>) -> Result<Route> {
    image.check_readable()?;
    if let Some(end) = target.on_device().filter(|end| can_exchange(image, end)) {
        return exchange(image, &end, CopyDirection::OutOfTexture);
    }
    let scratch = DeviceEnd::allocate(&image.gpu, image.bytes())?;
    exchange(image, &scratch, CopyDirection::OutOfTexture)?;
    between(ReadEnd::Region(scratch.region(image.bytes())), target)
}

fn to_texture(source: ReadEnd<'_>, image: &Image) -> Result<Route> {
    image.check_copyable()?;
    if let Some(end) = source.on_device().filter(|end| can_exchange(image, end)) {
        return exchange(image, &end, CopyDirection::IntoTexture);
    }
    let scratch = DeviceEnd::allocate(&image.gpu, image.bytes())?;
    let route = between(source, WriteEnd::Region(scratch.region(image.bytes())))?;
    exchange(image, &scratch, CopyDirection::IntoTexture)?;
    Ok(route)
}

impl ReadEnd<'_> {
    fn tasks(&self) -> Option<&TaskList> {
        match self {
            Self::Pageable(_) => None,
            Self::Region(region) => Some(region.tasks()),
            Self::Texture(image) => Some(&image.tracker.tasks),
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        match self {
            Self::Pageable(bytes) => bytes.len() as u64,
            Self::Region(region) => region.bytes,
            Self::Texture(image) => image.bytes(),
        }
    }

    fn on_device(&self) -> Option<DeviceEnd> {
        if let Self::Region(region) = self { DeviceEnd::of(region) } else { None }
    }

    fn on_host(&self) -> Option<HostEnd> {
        match self {
            Self::Pageable(bytes) => HostEnd::of_slice(bytes.as_ptr().addr(), bytes.len()),
            Self::Region(region) => HostEnd::of_region(region),
            Self::Texture(_) => None,
        }
    }

    fn host_bytes(&self) -> Result<&[u8]> {
        match self {
            Self::Pageable(bytes) => Ok(bytes),
            // SAFETY: it is settled, and the copy's borrow of the buffer keeps writers away.
            Self::Region(region) => region.for_host(AccessKind::Read).map(|bytes| unsafe { bytes.as_ref() }),
            Self::Texture(_) => unreachable!("textures take other routes"),
        }
    }
}

impl WriteEnd<'_> {
    fn tasks(&self) -> Option<&TaskList> {
        match self {
            Self::Pageable(_) => None,
            Self::Region(region) => Some(region.tasks()),
            Self::Texture(image) => Some(&image.tracker.tasks),
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        match self {
            Self::Pageable(bytes) => bytes.len() as u64,
            Self::Region(region) => region.bytes,
            Self::Texture(image) => image.bytes(),
        }
    }

    fn on_device(&self) -> Option<DeviceEnd> {
        if let Self::Region(region) = self { DeviceEnd::of(region) } else { None }
    }

    fn on_host(&mut self) -> Option<HostEnd> {
        match self {
            Self::Pageable(bytes) => HostEnd::of_slice(bytes.as_raw_element_ptr().addr().get(), bytes.len()),
            Self::Region(region) => HostEnd::of_region(region),
            Self::Texture(_) => None,
        }
    }

    fn host_bytes(&mut self) -> Result<WriteOnly<'_, [u8]>> {
        match self {
            Self::Pageable(bytes) => Ok(bytes.slice(..)),
            Self::Region(region) => {
                let bytes = region.for_host(AccessKind::Overwrite)?;
                // SAFETY: it is settled, and the copy holds the only borrow of the buffer.
                Ok(unsafe { WriteOnly::new(bytes) })
            }
            Self::Texture(_) => unreachable!("textures take other routes"),
        }
    }
}
