//! From a dispatch's resources to the wgpu objects that a pipeline binds, and the accesses that it makes.

use std::ops::Range;
use std::sync::Arc;

use naga::{ImageClass, ScalarKind};
use wgpu::{BufferUsages, TextureAspect, TextureSampleType};

use super::cache::{Handle, SlottedHandle};
use super::description::{BoundResource, Dispatch, Grid, INDIRECT_BYTES};
use super::program::{VALUE_USAGE, ValueBuffer};
use super::validate::INDIRECT_COUNTS;
use crate::gpu::{Access, AccessKind, Error, Gpu, Result, overlap, release_to_host};
use crate::memory::{Identity, ImageRange, Memory, Region};
use crate::shader::{Resource, Space, Variable};

/// Who submits a launch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Submitter {
    Executor,
    /// It is recorded into the caller's encoder, and runs when gpumem cannot tell.
    Caller,
}

/// What a variable, or an indirect grid, wants of a buffer.
struct BufferRequest<'a> {
    /// `None` for the indirect counts.
    variable: Option<&'a Variable>,
    region: &'a Region,
    /// The part of the allocation that is seen.
    bytes: Range<u64>,
}

/// The buffer through which the GPU reaches a region.
struct PlacedBuffer<'a> {
    request: BufferRequest<'a>,
    buffer: wgpu::Buffer,
    /// The buffer is imported host memory.
    is_in_place: bool,
    /// A copy that the kernel sees instead, where the range cannot be bound as it lies.
    stand_in: Option<wgpu::Buffer>,
}

/// A dispatch's resources, ready for one submission.
#[derive(Default)]
pub(super) struct Bindings<'a> {
    pub(super) handles: Vec<SlottedHandle>,
    pub(super) accesses: Vec<Access<'a>>,
    pub(super) immediate: Option<&'a [u8]>,
    /// The buffer and offset of the counts of an indirect launch.
    pub(super) indirect: Option<(wgpu::Buffer, u64)>,
    /// The indices of the float textures that a sampler reads, but must not filter.
    pub(super) unfilterable: Vec<usize>,
    /// Some handle was made for this submission alone.
    pub(super) is_transient: bool,
    buffers: Vec<PlacedBuffer<'a>>,
    values: Vec<(Arc<ValueBuffer>, &'a [u8])>,
}

impl<'a> BufferRequest<'a> {
    fn all(dispatch: &'a Dispatch) -> impl Iterator<Item = Self> {
        let of_variables = dispatch.slots().filter_map(|(variable, resource)| match resource {
            BoundResource::Buffer(region) => Some(Self::new(Some(variable), region, resource.bytes_seen_by(variable))),
            _ => None,
        });
        let of_grid = match &dispatch.grid {
            Grid::Indirect(counts) => Some(Self::new(None, counts, INDIRECT_BYTES)),
            Grid::Direct { .. } => None,
        };
        of_variables.chain(of_grid)
    }

    fn new(variable: Option<&'a Variable>, region: &'a Region, bytes: u64) -> Self {
        Self { variable, region, bytes: region.offset_bytes..region.offset_bytes + bytes }
    }

    fn name(&self) -> &str {
        self.variable.map_or(INDIRECT_COUNTS, |variable| &variable.name)
    }

    fn len_bytes(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    fn is_written(&self) -> bool {
        self.variable.is_some_and(|variable| variable.written)
    }

    fn is_writable(&self) -> bool {
        self.variable.is_some_and(|variable| variable.is_writable)
    }

    /// Adapters differ in the offsets that they can bind, and a program must work on all.
    fn is_misaligned(&self, gpu: &Gpu) -> bool {
        let alignment = match self.variable.map(|variable| &variable.resource) {
            Some(Resource::Buffer { space: Space::Uniform, .. }) => gpu.limits().min_uniform_buffer_offset_alignment,
            Some(_) => gpu.limits().min_storage_buffer_offset_alignment,
            None => 1,
        };
        !self.bytes.start.is_multiple_of(alignment.into())
    }

    /// Refuses another use of the same bytes that could not see this one's writes, or the other way round.
    fn check_alias(&self, gpu: &Gpu, other: &Self) -> Result<()> {
        let is_alias = overlap(&self.bytes, &other.bytes) && other.is_written();
        let problem = if is_alias && !self.is_writable() {
            "declare both `read_write`, or bind ranges that do not overlap"
        } else if is_alias && self.bytes != other.bytes && (self.is_misaligned(gpu) || other.is_misaligned(gpu)) {
            "start both ranges on multiples of 256 bytes, or make them the same"
        } else {
            return Ok(());
        };
        Err(Error::binding(self.name(), format!("the kernel writes the same bytes as `{}`; {problem}", other.name())))
    }
}

impl<'a> Bindings<'a> {
    /// Waits for other GPUs, and brings all data within reach.
    pub(super) fn new(dispatch: &'a Dispatch, submitter: Submitter) -> Result<Self> {
        let mut bindings = Self::default();
        for (index, (variable, resource)) in dispatch.slots().enumerate() {
            let handle = match resource {
                BoundResource::Buffer(_) => continue,
                BoundResource::Managed { .. } => {
                    let problem = "managed memory cannot be recorded into your encoder; use `run`";
                    return Err(Error::binding(&variable.name, problem));
                }
                BoundResource::Sampler(sampler) => Some(Handle::Sampler(sampler.handle.clone())),
                BoundResource::Texture(texture) => {
                    if submitter == Submitter::Caller {
                        texture.image.expose();
                    }
                    Some(bindings.add_texture(dispatch, index, texture)?)
                }
                BoundResource::Value(value) => {
                    let seen = &value[..resource.bytes_seen_by(variable) as usize];
                    bindings.add_value(dispatch, index, seen, submitter)?
                }
            };
            bindings.handles.extend(variable.slot.zip(handle));
        }
        for request in BufferRequest::all(dispatch) {
            bindings.add_buffer(dispatch, request, submitter)?;
        }
        Ok(bindings)
    }

    /// `None` for an immediate.
    fn add_value(
        &mut self,
        dispatch: &Dispatch,
        index: usize,
        value: &'a [u8],
        submitter: Submitter,
    ) -> Result<Option<Handle>> {
        if dispatch.entry().variables[index].slot.is_none() {
            self.immediate = Some(value);
            return Ok(None);
        }
        if submitter == Submitter::Caller {
            self.is_transient = true;
            return Ok(Some(Handle::whole(&dispatch.gpu().create_buffer_with(value, VALUE_USAGE)?)));
        }
        let held = dispatch.program.value_buffer(index, value)?;
        let handle = Handle::whole(&held.buffer);
        self.values.push((held, value));
        Ok(Some(handle))
    }

    fn add_texture(&mut self, dispatch: &Dispatch, index: usize, texture: &'a ImageRange) -> Result<Handle> {
        let variable = &dispatch.entry().variables[index];
        let Resource::Texture { class, view, .. } = variable.resource else { unreachable!("it has been validated") };
        let format = texture.image.texture.format();
        let aspect = match class {
            _ if !format.is_combined_depth_stencil_format() => TextureAspect::All,
            ImageClass::Sampled { kind: ScalarKind::Uint, .. } => TextureAspect::StencilOnly,
            _ => TextureAspect::DepthOnly,
        };
        let sample_type = format.sample_type(Some(aspect), Some(dispatch.gpu().device().features()));
        let is_float = matches!(class, ImageClass::Sampled { kind: ScalarKind::Float, .. });
        if is_float && sample_type != Some(TextureSampleType::Float { filterable: true }) {
            self.unfilterable.push(index);
        }
        let mut access = texture.access(if variable.written { AccessKind::Write } else { AccessKind::Read });
        if replaces_reported_fault(variable, &access) {
            access.kind = AccessKind::Overwrite;
        }
        self.accesses.push(access);
        Ok(Handle::View(texture.view(view, aspect)?))
    }

    fn add_buffer(&mut self, dispatch: &'a Dispatch, request: BufferRequest<'a>, submitter: Submitter) -> Result<()> {
        let gpu = dispatch.gpu();
        // With the request itself.
        let siblings = || BufferRequest::all(dispatch).filter(|other| other.region.shares_allocation(request.region));
        siblings().try_for_each(|other| request.check_alias(gpu, &other))?;
        let kind = if siblings().any(|other| other.is_written()) { AccessKind::Write } else { AccessKind::Read };
        let has_atomics = siblings().any(|other| other.variable.is_some_and(|variable| variable.atomic));
        let (buffer, is_in_place) = backing_buffer(dispatch, &request, kind, has_atomics, submitter)?;

        // WebGPU lets a dispatch use a buffer as read-only or as writable, but not as both.
        let is_mixed = !request.is_writable() && siblings().any(|other| other.is_writable());
        let stand_in = if is_mixed || request.is_misaligned(gpu) { Some(self.stand_in(gpu, &request)?) } else { None };
        let (seen, offset_bytes) = match &stand_in {
            Some(stand_in) => (stand_in.clone(), 0),
            None => (buffer.clone(), request.bytes.start),
        };
        match request.variable.and_then(|variable| variable.slot) {
            Some(slot) => {
                self.handles.push((slot, Handle::Buffer { buffer: seen, offset_bytes, bytes: request.len_bytes() }))
            }
            None => self.indirect = Some((seen, offset_bytes)),
        }
        self.accesses.push(buffer_access(dispatch, &request)?);
        self.buffers.push(PlacedBuffer { request, buffer, is_in_place, stand_in });
        Ok(())
    }

    /// Two writable variables on one range share theirs.
    fn stand_in(&mut self, gpu: &Gpu, request: &BufferRequest<'_>) -> Result<wgpu::Buffer> {
        self.is_transient = true;
        let is_twin = |placed: &&PlacedBuffer<'_>| {
            let other = &placed.request;
            other.region.shares_allocation(request.region)
                && other.bytes == request.bytes
                && other.is_writable() == request.is_writable()
        };
        let usage = VALUE_USAGE | BufferUsages::INDIRECT | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        match self.buffers.iter().filter(is_twin).find_map(|placed| placed.stand_in.clone()) {
            Some(shared) => Ok(shared),
            None => gpu.create_buffer(request.len_bytes(), usage),
        }
    }

    /// Where the counts of an indirect launch lie before it.
    pub(super) fn indirect_source(&self) -> Option<(&wgpu::Buffer, u64)> {
        let counts = self.buffers.last().filter(|placed| placed.request.variable.is_none())?;
        Some((&counts.buffer, counts.request.bytes.start))
    }

    /// The bytes of host memory that the kernel reaches in place.
    pub(super) fn host_bytes(&self) -> u64 {
        self.buffers.iter().filter(|placed| placed.is_in_place).map(|placed| placed.request.len_bytes()).sum()
    }

    /// Some buffer that the kernel writes.
    pub(super) fn any_output(&self) -> Option<&wgpu::Buffer> {
        self.buffers.iter().find(|placed| placed.request.is_written()).map(|placed| &placed.buffer)
    }

    /// The steps before the kernel. The stream must be locked, unless the caller submits it.
    pub(super) fn encode_before(&self, gpu: &Gpu, encoder: &mut wgpu::CommandEncoder) {
        for (held, value) in &self.values {
            held.set(gpu, value);
        }
        for PlacedBuffer { request, buffer, stand_in, .. } in &self.buffers {
            if let Some(stand_in) = stand_in {
                encoder.copy_buffer_to_buffer(buffer, request.bytes.start, stand_in, 0, request.len_bytes());
            }
        }
    }

    pub(super) fn encode_after(&self, encoder: &mut wgpu::CommandEncoder) {
        let outputs = || self.buffers.iter().filter(|placed| placed.request.is_written());
        for PlacedBuffer { request, buffer, stand_in, .. } in outputs() {
            if let Some(stand_in) = stand_in {
                encoder.copy_buffer_to_buffer(stand_in, 0, buffer, request.bytes.start, request.len_bytes());
            }
        }
        for placed in outputs().filter(|placed| placed.is_in_place) {
            release_to_host(encoder, &placed.buffer);
        }
    }
}

/// The allocations whose end makes a dispatch's bind groups useless.
pub(super) fn owners(dispatch: &Dispatch) -> Vec<&Identity> {
    let owners = dispatch.bindings.iter().filter_map(|resource| match resource {
        BoundResource::Buffer(region) => Some(region.memory.identity()),
        BoundResource::Texture(texture) => Some(&texture.image.identity),
        _ => None,
    });
    owners.collect()
}

/// The buffer that holds a request's allocation, and whether that is host memory in place.
fn backing_buffer(
    dispatch: &Dispatch,
    request: &BufferRequest<'_>,
    kind: AccessKind,
    has_atomics: bool,
    submitter: Submitter,
) -> Result<(wgpu::Buffer, bool)> {
    let gpu = dispatch.gpu();
    match (&request.region.memory, submitter) {
        (Memory::Device(memory), Submitter::Executor) => Ok((memory.buffer.clone(), false)),
        (Memory::Device(memory), Submitter::Caller) => memory.expose().map(|()| (memory.buffer.clone(), false)),
        (Memory::Host(_), Submitter::Caller) => Err(Error::binding(
            request.name(),
            "host memory cannot be recorded into your encoder, as nothing would tell when it is free; use `run`",
        )),
        (Memory::Host(memory), Submitter::Executor) => {
            let needs_device = has_atomics && dispatch.program.is_checked && !gpu.has_host_atomics()?;
            memory.for_kernel(gpu, kind, needs_device)
        }
    }
}

/// A caller who was told of a fault may launch again to mend it. Until then, any launch passes a fault on.
fn replaces_reported_fault(variable: &Variable, access: &Access<'_>) -> bool {
    variable.written && !variable.is_read && access.tracker.has_reported_fault(&access.bytes)
}

fn buffer_access<'a>(dispatch: &Dispatch, request: &BufferRequest<'a>) -> Result<Access<'a>> {
    let tracker = request.region.memory.tracker();
    let Some(variable) = request.variable.filter(|variable| variable.written) else {
        return Ok(tracker.access(request.bytes.clone(), AccessKind::Read));
    };
    let write = tracker.access(request.bytes.clone(), AccessKind::Write);
    if replaces_reported_fault(variable, &write)
        && let Some(bytes) = dispatch.overwritten(variable, request.len_bytes())?
    {
        let start = request.bytes.start;
        return Ok(tracker.access(start + bytes.start..start + bytes.end, AccessKind::Overwrite));
    }
    Ok(write)
}
