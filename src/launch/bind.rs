//! Matching an argument to its variable, and the steps before and after a kernel uses it.

use wgpu::BufferUsages;

use super::argument::{BoundResource, Supplied};
use super::cache::Handle;
use super::kernel::Compiled;
use super::pipeline::HeldValue;
use super::{fit, quirks};
use crate::gpu::{Error, Gpu, Result, Ticket, release_to_host};
use crate::memory::{Access, Identity, Image, Memory, MemoryKind, Region};
use crate::shader::{Resource, Space, Variable};

const VALUE_USAGE: BufferUsages = BufferUsages::UNIFORM.union(BufferUsages::STORAGE);

/// An argument that is ready for one submission.
pub(super) struct Bound<'a> {
    pub(super) variable: &'a Variable,
    resource: &'a BoundResource,
    /// `None` for an immediate.
    pub(super) handle: Option<Handle>,
    /// The handle was made for this submission alone.
    pub(super) transient: bool,
    memory: Option<Reached<'a>>,
}

/// A region, and the buffer through which the GPU reaches it.
pub(super) struct Reached<'a> {
    pub(super) region: &'a Region,
    pub(super) buffer: wgpu::Buffer,
    access: Access,
    /// The buffer is imported host memory.
    in_place: bool,
}

impl<'a> Reached<'a> {
    /// Waits for other GPUs and brings the data within reach. `external` work runs when gpumem cannot tell.
    pub(super) fn new(
        gpu: &Gpu,
        name: &str,
        region: &'a Region,
        access: Access,
        atomic: bool,
        external: bool,
    ) -> Result<Self> {
        let (buffer, in_place) = match &region.memory {
            Memory::Device(memory) if memory.gpu != *gpu => return Err(refuse(name, OTHER_GPU)),
            Memory::Device(memory) => {
                if external {
                    memory.expose()?;
                }
                (memory.buffer.clone(), false)
            }
            Memory::Host(_) if external => {
                return Err(refuse(
                    name,
                    "host memory cannot be recorded into your encoder, as nothing would tell when it is free; use `run`",
                ));
            }
            Memory::Host(memory) => memory.for_kernel(gpu, access, !atomic || quirks::host_atomics_work(gpu)?)?,
        };
        Ok(Self { region, buffer, access, in_place })
    }

    pub(super) fn used_at(&self, gpu: &Gpu, ticket: Ticket) {
        match &self.region.memory {
            Memory::Device(memory) => memory.used_at(ticket),
            Memory::Host(memory) => memory.used_at(gpu, ticket, self.access, self.in_place),
        }
    }
}

const OTHER_GPU: &str = "it belongs to another GPU; copy it over, or use a mapped buffer";

fn refuse(name: &str, problem: impl Into<String>) -> Error {
    Error::Binding { name: name.into(), problem: problem.into() }
}

/// Refuses an argument that cannot serve `variable`. Nothing is moved or queued.
pub(super) fn check(gpu: &Gpu, variable: &Variable, supplied: &Supplied) -> Result<()> {
    let fail = |problem: &str| Err(refuse(&variable.name, problem));
    match (&variable.resource, &supplied.resource) {
        (Resource::Buffer { .. }, BoundResource::Value(_)) if variable.written => {
            return fail("the kernel writes it, so it needs a buffer and not a value");
        }
        (Resource::Buffer { space: Space::Immediate, .. }, BoundResource::Region(_) | BoundResource::Paged(_)) => {
            return fail("an immediate takes a value, not a buffer");
        }
        (Resource::Buffer { .. }, BoundResource::Region(Region { memory: Memory::Device(memory), .. }))
            if variable.written && memory.kind == MemoryKind::Constant =>
        {
            return fail("the kernel writes it, and constant memory is read-only");
        }
        (
            Resource::Buffer { space, layout },
            BoundResource::Region(_) | BoundResource::Value(_) | BoundResource::Paged(_),
        ) => {
            let bytes = supplied.resource.bytes();
            fit::check(supplied.element, bytes, layout).map_err(|problem| refuse(&variable.name, problem))?;
            let (limits, bytes) = (gpu.limits(), bound_bytes(variable, bytes));
            let limit_bytes = match space {
                Space::Storage if matches!(supplied.resource, BoundResource::Paged(_)) => u64::MAX,
                Space::Storage => limits.max_storage_buffer_binding_size,
                Space::Uniform => limits.max_uniform_buffer_binding_size,
                Space::Immediate => limits.max_immediate_size.into(),
            };
            if bytes > limit_bytes {
                let what = format!("the binding of `{}`", variable.name);
                return Err(Error::TooLarge {
                    what,
                    bytes,
                    limit_bytes,
                    remedy: "Use a ManagedBuffer, or bind a part at a time",
                });
            }
        }
        (Resource::Texture { dimensions, class }, BoundResource::Texture(image)) => {
            check_texture(gpu, *dimensions, *class, image).map_err(|problem| refuse(&variable.name, problem))?;
        }
        (Resource::Sampler, BoundResource::Sampler(_)) => {}
        (Resource::Buffer { .. }, _) => return fail("it needs a buffer or a value"),
        (Resource::Texture { .. }, _) => return fail("it needs a texture"),
        (Resource::Sampler, _) => return fail("it needs a sampler"),
    }
    if variable.written && !supplied.mutable {
        return fail("the kernel writes it, so bind it by `&mut` or `slice_mut`");
    }
    Ok(())
}

fn check_texture(gpu: &Gpu, dimensions: u32, class: naga::ImageClass, image: &Image) -> Result<(), String> {
    let (given, format) = (image.texture.dimension() as u32 + 1, image.texture.format());
    match class {
        _ if image.gpu != *gpu => Err(OTHER_GPU.into()),
        _ if given != dimensions => Err(format!("it needs a {dimensions}D texture, not a {given}D one")),
        naga::ImageClass::Storage { format: wanted, .. } => {
            match wgpu_naga_bridge::map_storage_format_from_naga(wanted) {
                wanted if wanted == format => Ok(()),
                wanted => Err(format!("it needs a texture of {wanted:?}, not {format:?}")),
            }
        }
        _ => Ok(()),
    }
}

/// A type of fixed size sees only the start of a larger buffer.
fn bound_bytes(variable: &Variable, given_bytes: u64) -> u64 {
    match &variable.resource {
        Resource::Buffer { layout, .. } if layout.tail_bytes().is_none() => u64::from(layout.bytes).next_multiple_of(4),
        _ => given_bytes,
    }
}

impl BoundResource {
    pub(crate) fn bytes(&self) -> u64 {
        match self {
            Self::Paged(pager) => pager.bytes(),
            Self::Region(region) => region.bytes,
            Self::Value(bytes) => bytes.len() as u64,
            Self::Texture(image) => image.bytes(),
            Self::Sampler(_) => 0,
        }
    }
}

impl<'a> Bound<'a> {
    /// Readies a checked argument. `value` is the variable's reusable buffer, which `external` work cannot share.
    pub(super) fn new(
        Compiled { gpu, checked, .. }: &Compiled,
        variable: &'a Variable,
        resource: &'a BoundResource,
        value: &mut HeldValue,
        external: bool,
    ) -> Result<Self> {
        let bytes = bound_bytes(variable, resource.bytes());
        let start_of = |buffer| Some(Handle::Buffer { buffer, offset_bytes: 0, bytes });
        let mut bound = Self { variable, resource, handle: None, transient: false, memory: None };
        match resource {
            BoundResource::Paged(_) => {
                return Err(refuse(&variable.name, "managed memory cannot be recorded into your encoder; use `run`"));
            }
            BoundResource::Sampler(sampler) => bound.handle = Some(Handle::Sampler(sampler.clone())),
            BoundResource::Texture(image) => bound.handle = Some(Handle::View(image.view.clone())),
            BoundResource::Value(_) if variable.slot.is_none() => {}
            BoundResource::Value(new) if external => {
                (bound.handle, bound.transient) = (start_of(gpu.create_buffer_with(new, VALUE_USAGE)?), true);
            }
            BoundResource::Value(new) => {
                let (buffer, held) = match value.take().filter(|(_, held)| held.len() == new.len()) {
                    Some(known) => value.insert(known),
                    None => value.insert((gpu.create_buffer_with(new, VALUE_USAGE)?, new.clone())),
                };
                if held != new {
                    gpu.guarded(|| gpu.queue().write_buffer(buffer, 0, new))?;
                    held.copy_from_slice(new);
                }
                bound.handle = start_of(buffer.clone());
            }
            BoundResource::Region(region) => {
                let access = if variable.written { Access::Write } else { Access::Read };
                let memory = Reached::new(gpu, &variable.name, region, access, variable.atomic && *checked, external)?;
                let alignment = match variable.resource {
                    Resource::Buffer { space: Space::Uniform, .. } => gpu.limits().min_uniform_buffer_offset_alignment,
                    _ => gpu.limits().min_storage_buffer_offset_alignment,
                };
                if !region.offset_bytes.is_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT) {
                    return Err(refuse(&variable.name, "a slice must start on a 4-byte word"));
                }
                // Adapters differ in the offsets that they can bind, and a program must work on all.
                bound.transient = !region.offset_bytes.is_multiple_of(alignment.into());
                bound.handle = match bound.transient {
                    true => start_of(
                        gpu.create_buffer(bytes, VALUE_USAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)?,
                    ),
                    false => {
                        Some(Handle::Buffer { buffer: memory.buffer.clone(), offset_bytes: region.offset_bytes, bytes })
                    }
                };
                bound.memory = Some(memory);
            }
        }
        Ok(bound)
    }

    pub(super) fn identity(&self) -> Option<&Identity> {
        match self.resource {
            BoundResource::Region(region) => Some(region.memory.identity()),
            BoundResource::Texture(image) => Some(&image.identity),
            BoundResource::Value(_) | BoundResource::Sampler(_) | BoundResource::Paged(_) => None,
        }
    }

    pub(super) fn immediate(&self) -> Option<&[u8]> {
        match (self.resource, &self.handle) {
            (BoundResource::Value(bytes), None) => bytes.get(..self.bytes() as usize),
            _ => None,
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        bound_bytes(self.variable, self.resource.bytes())
    }

    /// The bytes of host memory that the kernel reaches in place.
    pub(super) fn host_bytes(&self) -> u64 {
        if self.memory.as_ref().is_some_and(|memory| memory.in_place) { self.bytes() } else { 0 }
    }

    /// The buffer, if the kernel writes it.
    pub(super) fn output(&self) -> Option<&wgpu::Buffer> {
        self.memory.as_ref().filter(|_| self.variable.written).map(|memory| &memory.buffer)
    }

    /// The real memory and the aligned stand-in that the kernel sees, where they differ.
    fn stand_in(&self) -> Option<(&Reached<'_>, &wgpu::Buffer)> {
        match (&self.memory, &self.handle) {
            (Some(memory), Some(Handle::Buffer { buffer, .. })) if self.transient => Some((memory, buffer)),
            _ => None,
        }
    }

    pub(super) fn before(&self, encoder: &mut wgpu::CommandEncoder) {
        if let Some((memory, stand_in)) = self.stand_in() {
            encoder.copy_buffer_to_buffer(&memory.buffer, memory.region.offset_bytes, stand_in, 0, self.bytes());
        }
    }

    pub(super) fn after(&self, encoder: &mut wgpu::CommandEncoder) {
        if let Some((memory, stand_in)) = self.stand_in().filter(|_| self.variable.written) {
            encoder.copy_buffer_to_buffer(stand_in, 0, &memory.buffer, memory.region.offset_bytes, self.bytes());
        }
        if let Some(memory) = self.memory.as_ref().filter(|memory| memory.in_place && self.variable.written) {
            release_to_host(encoder, &memory.buffer);
        }
    }

    pub(super) fn used_at(&self, gpu: &Gpu, ticket: Ticket) {
        if let Some(memory) = &self.memory {
            memory.used_at(gpu, ticket);
        }
    }
}
