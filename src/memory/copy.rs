//! One copy between any two kinds of memory, which picks its own route.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wgpu::WriteOnly;

use super::host::HostMemory;
use super::transfer::{self, BufferOffset, Download};
use super::{Access, Buffer, DeviceMemory, Image, Memory, Region, Slice, SliceMut, Texture, locate};
use crate::gpu::{ActivityKind, Error, Gpu, MAX_BATCHED_BYTES, Result, Ticket, host, release_to_host};

/// The way that a [`copy`] went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

/// What can be copied from: `&` of a buffer, texture, `Vec`, array or slice, or a [`Slice`].
pub struct CopySource<'a, T>(pub(super) ReadEnd<'a>, PhantomData<&'a [T]>);

/// What can be copied to: `&mut` of a buffer, texture, `Vec`, array or slice, or a [`SliceMut`].
pub struct CopyTarget<'a, T>(WriteEnd<'a>, PhantomData<&'a mut [T]>);

/// Copies `source` to `target`, which must be as long, like `cudaMemcpyAsync` with `cudaMemcpyDefault`.
///
/// A copy between buffers is queued on the stream and returns at once. One that involves a borrowed
/// host slice is done with that slice when it returns.
pub fn copy<'a, 'b, T: Pod>(
    source: impl Into<CopySource<'a, T>>,
    target: impl Into<CopyTarget<'b, T>>,
) -> Result<Route> {
    let (source, target) = (source.into(), target.into());
    match (source.len(), target.len()) {
        (source_len, target_len) if source_len != target_len => Err(Error::LengthMismatch { source_len, target_len }),
        _ => between(source.0, target.0),
    }
}

/// Copies between two ends of equal size.
pub(super) fn between(source: ReadEnd<'_>, target: WriteEnd<'_>) -> Result<Route> {
    let bytes = source.bytes();
    if bytes == 0 {
        return Ok(Route::OnHost);
    }
    match (source, target) {
        (ReadEnd::Texture(image), target) => image.copy_to(target),
        (source, WriteEnd::Texture(image)) => image.copy_from(source),
        (source, target) => match (source.on_device(), target.on_device()) {
            (Some(from), Some(to)) => device_to_device(from, to, bytes),
            (None, Some(to)) => host_to_device(&source, to, bytes),
            (Some(from), None) => device_to_host(from, target, bytes),
            (None, None) => host_to_host(&source, target, bytes),
        },
    }
}

/// A position in device memory.
pub(super) struct OnDevice(pub(super) Arc<DeviceMemory>, pub(super) u64);

impl OnDevice {
    pub(super) fn linear(&self) -> BufferOffset<'_> {
        BufferOffset::new(&self.0.gpu, &self.0.buffer, self.1)
    }

    pub(super) fn upload(&self, skip_bytes: u64, data: &[u8]) -> Result<()> {
        transfer::upload(data, self.linear().advanced(skip_bytes), self.0.is_exposed())
            .map(|ticket| self.0.used_at(ticket))
    }
}

fn on_words(bytes: [u64; 3]) -> bool {
    bytes.iter().all(|bytes| bytes.is_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT))
}

fn queue_copy(from: BufferOffset<'_>, to: BufferOffset<'_>, bytes: u64, to_host: bool) -> Result<Ticket> {
    from.gpu.submit(|encoder| {
        encoder.copy_buffer_to_buffer(from.buffer, from.offset_bytes, to.buffer, to.offset_bytes, bytes);
        if to_host {
            release_to_host(encoder, to.buffer);
        }
    })
}

/// Runs `work` as one entry of the timeline.
fn by(route: Route, gpu: &Gpu, kind: ActivityKind, bytes: u64, work: impl FnOnce() -> Result<()>) -> Result<Route> {
    gpu.span(kind, route.name(), bytes, work).map(|()| route)
}

fn device_to_device(from: OnDevice, to: OnDevice, bytes: u64) -> Result<Route> {
    let (gpu, kind) = (&from.0.gpu, ActivityKind::DeviceToDevice);
    if *gpu == to.0.gpu && on_words([from.1, to.1, bytes]) {
        return by(Route::OnDevice, gpu, kind, bytes, || {
            let ticket = queue_copy(from.linear(), to.linear(), bytes, false)?;
            [&from, &to].iter().for_each(|end| end.0.used_at(ticket));
            Ok(())
        });
    }
    by(Route::ThroughHost, gpu, kind, bytes, || {
        let mut done_bytes = 0;
        Download::new(from.linear(), bytes).finish(|chunk| {
            to.upload(done_bytes, chunk)?;
            done_bytes += chunk.len() as u64;
            Ok(())
        })
    })
}

/// The host's end of a copy, where it lies in pinned or mapped memory.
struct HostEnd {
    memory: Arc<HostMemory>,
    offset_bytes: u64,
    /// Given as a plain slice, which its owner may use again as soon as the copy returns.
    borrowed: bool,
}

impl HostEnd {
    fn of_slice(address: usize, bytes: usize) -> Option<Self> {
        locate::containing(address, bytes).map(|(memory, offset_bytes)| Self { memory, offset_bytes, borrowed: true })
    }

    fn of_region(region: &Region) -> Option<Self> {
        let Memory::Host(memory) = &region.memory else { return None };
        Some(Self { memory: memory.clone(), offset_bytes: region.offset_bytes, borrowed: false })
    }

    /// Has the GPU copy to or from this memory in place, if it can.
    fn copy_directly(&self, device: &OnDevice, bytes: u64, access: Access) -> Result<Option<Route>> {
        let gpu = &device.0.gpu;
        let import = self.memory.import(gpu).filter(|_| on_words([self.offset_bytes, device.1, bytes]));
        let Some(import) = import else { return Ok(None) };
        if self.borrowed {
            // The wait below cannot give up, so what may time out comes first.
            gpu.drain()?;
        } else {
            self.memory.settle(Some(gpu), access)?;
        }
        let host = BufferOffset::new(gpu, &import, self.offset_bytes);
        let (kind, from, to) = match access {
            Access::Read => (ActivityKind::HostToDevice, host, device.linear()),
            Access::Write => (ActivityKind::DeviceToHost, device.linear(), host),
        };
        by(Route::Direct, gpu, kind, bytes, || {
            let ticket = queue_copy(from, to, bytes, access == Access::Write)?;
            device.0.used_at(ticket);
            if self.borrowed {
                return gpu.wait_regardless(ticket);
            }
            self.memory.used_at(gpu, ticket, access, true);
            Ok(())
        })
        .map(Some)
    }
}

fn host_to_device(source: &ReadEnd<'_>, to: OnDevice, bytes: u64) -> Result<Route> {
    if let Some(route) = source.pinned().map_or(Ok(None), |pinned| pinned.copy_directly(&to, bytes, Access::Read))? {
        return Ok(route);
    }
    let data = source.host_bytes()?;
    // A busy buffer is written by a queued copy, which the host need not wait for.
    if let Some(pages) = to.0.own_pages().filter(|_| data.len() > MAX_BATCHED_BYTES)
        && to.0.gpu.is_done(to.0.last_use()?)?
    {
        return by(Route::InPlace, &to.0.gpu, ActivityKind::HostToDevice, bytes, || {
            // SAFETY: all work on the buffer has ended, and the copy holds the only borrow of it.
            host::copy(data, unsafe { WriteOnly::new(pages.range(to.1, bytes)) }, 0);
            Ok(())
        });
    }
    let route = if data.len() <= MAX_BATCHED_BYTES { Route::Batched } else { Route::Staged };
    by(route, &to.0.gpu, ActivityKind::HostToDevice, bytes, || to.upload(0, data))
}

fn device_to_host(from: OnDevice, mut target: WriteEnd<'_>, bytes: u64) -> Result<Route> {
    let (gpu, pinned) = (&from.0.gpu, target.pinned());
    if let Some(route) = pinned.as_ref().map_or(Ok(None), |pinned| pinned.copy_directly(&from, bytes, Access::Write))? {
        return Ok(route);
    }
    if let Some(pages) = from.0.own_pages().filter(|_| pinned.is_none()) {
        return by(Route::InPlace, gpu, ActivityKind::DeviceToHost, bytes, || {
            gpu.wait(from.0.last_use()?)?;
            // SAFETY: all work on the buffer has ended, and the copy's borrow of it keeps writers away.
            host::copy(unsafe { pages.range(from.1, bytes).as_ref() }, target.host_bytes()?, 0);
            Ok(())
        });
    }
    by(Route::Staged, gpu, ActivityKind::DeviceToHost, bytes, || match pinned {
        Some(HostEnd { memory, offset_bytes, borrowed: false }) if !gpu.is_recording() => {
            memory.receive_later(from.linear(), offset_bytes, bytes)
        }
        _ => Download::new(from.linear(), bytes).finish_into(target.host_bytes()?),
    })
}

fn host_to_host(source: &ReadEnd<'_>, mut target: WriteEnd<'_>, bytes: u64) -> Result<Route> {
    // Filling managed memory is the host's own business, and no part of a GPU's timeline.
    let pinned =
        source.pinned().or_else(|| target.pinned()).filter(|pinned| pinned.memory.kind != super::MemoryKind::Managed);
    let owner = pinned.map(|pinned| pinned.memory.owner.clone());
    let (from, to) = (source.host_bytes()?, target.host_bytes()?);
    let work = || {
        host::copy(from, to, 0);
        Ok(())
    };
    match owner {
        Some(gpu) => by(Route::OnHost, &gpu, ActivityKind::HostToHost, bytes, work),
        None => work().map(|()| Route::OnHost),
    }
}

impl Region {
    pub(super) fn on_device(&self) -> Option<OnDevice> {
        let Memory::Device(memory) = &self.memory else { return None };
        Some(OnDevice(memory.clone(), self.offset_bytes))
    }

    /// # Panics
    /// If this is device memory.
    pub(super) fn settled(&self, access: Access) -> Result<std::ptr::NonNull<[u8]>> {
        let Memory::Host(memory) = &self.memory else { unreachable!("device memory takes other routes") };
        memory.settled(self.offset_bytes, self.bytes, access)
    }
}

impl ReadEnd<'_> {
    fn bytes(&self) -> u64 {
        match self {
            Self::Pageable(bytes) => bytes.len() as u64,
            Self::Region(region) => region.bytes,
            Self::Texture(image) => image.bytes(),
        }
    }

    pub(super) fn on_device(&self) -> Option<OnDevice> {
        if let Self::Region(region) = self { region.on_device() } else { None }
    }

    fn pinned(&self) -> Option<HostEnd> {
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
            Self::Region(region) => region.settled(Access::Read).map(|bytes| unsafe { bytes.as_ref() }),
            Self::Texture(_) => unreachable!("textures take other routes"),
        }
    }
}

impl WriteEnd<'_> {
    pub(super) fn on_device(&self) -> Option<OnDevice> {
        if let Self::Region(region) = self { region.on_device() } else { None }
    }

    fn pinned(&mut self) -> Option<HostEnd> {
        match self {
            Self::Pageable(bytes) => HostEnd::of_slice(bytes.as_raw_element_ptr().addr().get(), bytes.len()),
            Self::Region(region) => HostEnd::of_region(region),
            Self::Texture(_) => None,
        }
    }

    fn host_bytes(&mut self) -> Result<WriteOnly<'_, [u8]>> {
        match self {
            Self::Pageable(bytes) => Ok(bytes.slice(..)),
            // SAFETY: it is settled, and the copy holds the only borrow of the buffer.
            Self::Region(region) => region.settled(Access::Write).map(|bytes| unsafe { WriteOnly::new(bytes) }),
            Self::Texture(_) => unreachable!("textures take other routes"),
        }
    }
}

impl<T> CopySource<'_, T> {
    pub(super) fn len(&self) -> usize {
        (self.0.bytes() / size_of::<T>().max(1) as u64) as usize
    }
}

impl<T> CopyTarget<'_, T> {
    pub(super) fn len(&self) -> usize {
        let bytes = match &self.0 {
            WriteEnd::Pageable(bytes) => bytes.len() as u64,
            WriteEnd::Region(region) => region.bytes,
            WriteEnd::Texture(image) => image.bytes(),
        };
        (bytes / size_of::<T>().max(1) as u64) as usize
    }
}

macro_rules! ends {
    ($end:ident: $([$($generic:tt)*] $type:ty, |$value:ident| $inner:expr;)*) => {$(
        impl<'a, T: Pod, $($generic)*> From<$type> for $end<'a, T> {
            fn from($value: $type) -> Self {
                Self($inner, PhantomData)
            }
        }
    )*};
}

ends! { CopySource:
    [] &'a [T], |slice| ReadEnd::Pageable(bytemuck::cast_slice(slice));
    [] &'a Vec<T>, |vec| ReadEnd::Pageable(bytemuck::cast_slice(vec));
    [const N: usize] &'a [T; N], |array| ReadEnd::Pageable(bytemuck::cast_slice(array));
    [K] &'a Buffer<T, K>, |buffer| ReadEnd::Region(buffer.region.clone());
    [] Slice<'a, T>, |slice| ReadEnd::Region(slice.region);
    [] &'a Texture<T>, |texture| ReadEnd::Texture(texture.image.clone());
}

ends! { CopyTarget:
    [] &'a mut [T], |slice| WriteEnd::Pageable(WriteOnly::from_mut(bytemuck::cast_slice_mut(slice)));
    [] &'a mut Vec<T>, |vec| WriteEnd::Pageable(WriteOnly::from_mut(bytemuck::cast_slice_mut(vec)));
    [const N: usize] &'a mut [T; N], |array| WriteEnd::Pageable(WriteOnly::from_mut(bytemuck::cast_slice_mut(array)));
    [K] &'a mut Buffer<T, K>, |buffer| WriteEnd::Region(buffer.region.clone());
    [] SliceMut<'a, T>, |slice| WriteEnd::Region(slice.region);
    [] &'a mut Texture<T>, |texture| WriteEnd::Texture(texture.image.clone());
}
