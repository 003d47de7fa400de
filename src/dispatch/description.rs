//! What to run, on which grid, and on what.

use std::ops::Range;
use std::sync::Arc;

use super::grid::volume;
use super::program::Program;
use crate::gpu::{AccessKind, Error, Gpu, Result, TaskList};
use crate::memory::{ImageRange, Region, Slice};
use crate::shader::{Entry, Resource, Variable};

/// Three `u32`s.
pub(super) const INDIRECT_BYTES: u64 = 12;

/// One launch. It holds no borrows, so whoever makes one must keep others from its memory.
#[derive(Clone)]
pub(crate) struct Dispatch {
    /// The module, its entry point and its overrides.
    pub(crate) program: Arc<Program>,
    /// One for each of the entry point's variables, in their order.
    pub(crate) bindings: Vec<BoundResource>,
    pub(crate) grid: Grid,
}

#[derive(Clone)]
pub(crate) enum Grid {
    Direct {
        groups: [u32; 3],
        /// The workgroups that run, in linear order. Each sees the builtins of the whole grid.
        running: Range<u64>,
    },
    /// Where the counts are when it runs.
    Indirect(Region),
}

/// The name of a managed buffer, by which the page manager finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ManagedId(pub(crate) u64);

/// What is in one slot.
#[derive(Clone)]
pub(crate) enum BoundResource {
    Buffer(Region),
    /// Paging must put plain buffers in its place before it can run.
    Managed {
        id: ManagedId,
        bytes: u64,
    },
    Value(Arc<[u8]>),
    Texture(ImageRange),
    Sampler(crate::memory::Sampler),
}

impl Grid {
    pub(crate) fn whole(groups: [u32; 3]) -> Self {
        Self::Direct { groups, running: 0..volume(groups) }
    }
}

impl BoundResource {
    pub(crate) fn value<T: bytemuck::Pod>(value: T) -> Self {
        Self::Value(bytemuck::bytes_of(&value).into())
    }

    pub(crate) fn bytes(&self) -> u64 {
        match self {
            Self::Buffer(region) => region.bytes,
            Self::Managed { bytes, .. } => *bytes,
            Self::Value(bytes) => bytes.len() as u64,
            Self::Texture(texture) => texture.bytes(),
            Self::Sampler(_) => 0,
        }
    }

    /// What `variable` sees of it. A type of fixed size sees only the start of a larger buffer.
    pub(super) fn bytes_seen_by(&self, variable: &Variable) -> u64 {
        match &variable.resource {
            Resource::Buffer { layout, .. } if layout.tail_bytes().is_none() => {
                u64::from(layout.bytes).next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT)
            }
            _ => self.bytes(),
        }
    }
}

impl Dispatch {
    pub(crate) fn gpu(&self) -> &Gpu {
        &self.program.gpu
    }

    pub(crate) fn entry(&self) -> &Entry {
        &self.program.entry
    }

    /// Each variable, with what is bound to it.
    pub(crate) fn slots(&self) -> impl Iterator<Item = (&Variable, &BoundResource)> + Clone {
        self.entry().variables.iter().zip(&self.bindings)
    }

    /// The tasks of each plain buffer and texture, with what this does to it.
    pub(crate) fn task_lists(&self) -> impl Iterator<Item = (&TaskList, AccessKind)> {
        let bound = self.slots().filter_map(|(variable, resource)| {
            let kind = if variable.written { AccessKind::Write } else { AccessKind::Read };
            match resource {
                BoundResource::Buffer(region) => Some((region.tasks(), kind)),
                BoundResource::Texture(texture) => Some((&texture.image.tracker.tasks, kind)),
                _ => None,
            }
        });
        bound.chain(self.indirect_counts().map(|counts| (counts.tasks(), AccessKind::Read)))
    }

    pub(crate) fn wait_for_tasks(&self) -> Result<()> {
        self.task_lists().try_for_each(|(tasks, kind)| tasks.wait(kind))
    }

    fn indirect_counts(&self) -> Option<&Region> {
        if let Grid::Indirect(counts) = &self.grid { Some(counts) } else { None }
    }

    /// Whether it binds what the caller also uses through wgpu, whose own next submission must follow it.
    pub(crate) fn has_exposed_memory(&self) -> bool {
        let is_exposed = |resource: &BoundResource| match resource {
            BoundResource::Buffer(region) => region.is_exposed(),
            BoundResource::Texture(texture) => texture.image.is_exposed(),
            _ => false,
        };
        self.bindings.iter().any(is_exposed) || self.indirect_counts().is_some_and(Region::is_exposed)
    }

    /// The whole grid, and the workgroups of it that run. Indirect counts are read back.
    pub(crate) fn workgroups(&self) -> Result<([u32; 3], Range<u64>)> {
        let counts = match &self.grid {
            Grid::Direct { groups, running } => return Ok((*groups, running.clone())),
            Grid::Indirect(counts) => Slice::<[u32; 3]>::new(counts.part(0, INDIRECT_BYTES)),
        };
        let groups = self.gpu().unrecorded(|| counts.to_vec())?[0];
        match self.program.refuse_indirect(groups) {
            Some(error) => Err(error),
            None => Ok((groups, 0..volume(groups))),
        }
    }

    /// The same grid on `program`, which a pass made of this one's. `replacements` are bound by name, and each other
    /// variable keeps what it has.
    pub(crate) fn rebound(&self, program: Arc<Program>, replacements: &[(String, BoundResource)]) -> Result<Self> {
        let bind = |variable: &Variable| {
            let replaced = replacements.iter().find(|(name, _)| *name == variable.name).map(|(_, resource)| resource);
            let kept = || self.slots().find(|(known, _)| known.name == variable.name).map(|(_, resource)| resource);
            replaced.or_else(kept).cloned().ok_or_else(|| Error::Unbound { name: variable.name.clone() })
        };
        let bindings = program.entry.variables.iter().map(bind).collect::<Result<_>>()?;
        Ok(Self { program, bindings, grid: self.grid.clone() })
    }
}
