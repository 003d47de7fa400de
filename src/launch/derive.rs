//! Launches made from launches: of a rewritten kernel, on other memory, or on a part of the grid.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use super::argument::{Argument, BoundResource};
use super::grid::Grid;
use super::{Kernel, Launch};
use crate::gpu::{Error, Gpu, Result};
use crate::memory::{Region, Slice};
use crate::shader::{Entry, Source};

/// Memory that no binding holds as it is, so that a launch on it is made of plain ones.
pub(crate) trait Pager: Any + Send + Sync {
    fn bytes(&self) -> u64;

    /// Has `run` queue plain launches that together do the work of `launch`, and does what must come between them.
    fn run_paged(&self, launch: &Launch<'_>, run: &mut dyn FnMut(&Launch<'_>) -> Result<()>) -> Result<()>;

    /// A copy that a launch may spoil.
    fn duplicate(&self) -> Result<Arc<dyn Pager>>;
}

impl<'a> Launch<'a> {
    pub(crate) fn gpu(&self) -> &Gpu {
        &self.kernel.0.gpu
    }

    pub(crate) fn source(&self) -> &Source {
        self.kernel.shader().source()
    }

    /// Any paged memory that the entry point uses.
    pub(super) fn pager(&self) -> Result<Option<&dyn Pager>> {
        for (name, supplied) in &self.arguments {
            if let BoundResource::Paged(pager) = &supplied.resource
                && self.reflect()?.variable(name).is_some()
            {
                return Ok(Some(&**pager));
            }
        }
        Ok(None)
    }

    /// The same launch with its grid given in workgroups, which are also returned. Indirect counts are read back.
    pub(crate) fn settled(&self) -> Result<(Self, [u32; 3])> {
        let entry = self.reflect()?;
        self.check(&entry)?;
        let (mut groups, counts) = self.extent(&entry)?;
        if let Some(counts) = counts {
            groups.copy_from_slice(
                &self.gpu().unrecorded(|| Slice::<u32>::new(Region { bytes: 12, ..counts.clone() }).to_vec())?,
            );
            let limit = self.gpu().limits().max_compute_workgroups_per_dimension;
            if groups.iter().any(|count| *count > limit) {
                return Err(Error::IndirectTooLarge { kernel: entry.name.clone(), groups, limit });
            }
        }
        Ok((Self { grid: Some(Grid::Groups(groups.into())), ..self.copied() }, groups))
    }

    /// Not `Clone`, since two launches must never hold one `&mut`.
    pub(crate) fn copied(&self) -> Self {
        Self {
            kernel: self.kernel.clone(),
            entry: self.entry.clone(),
            overrides: self.overrides.clone(),
            arguments: self.arguments.clone(),
            grid: self.grid.clone(),
            only: self.only.clone(),
            borrows: self.borrows,
        }
    }

    /// Runs only these workgroups, in linear order. Each sees the builtins of the whole grid.
    pub(crate) fn only(self, groups: Range<u64>) -> Self {
        Self { only: Some(groups), ..self }
    }

    pub(crate) fn range(&self) -> Option<Range<u64>> {
        self.only.clone()
    }

    /// Binds memory that the launch itself keeps alive, with no check of its element type.
    pub(crate) fn with_resource(self, name: &str, resource: BoundResource) -> Self {
        self.bind(name.to_owned(), Argument::new(resource, None, true))
    }

    /// A kernel of what a pass made of this launch's entry point.
    pub(crate) fn kernel_of(&self, entry: Entry) -> Result<Kernel> {
        self.kernel.rewritten(entry)
    }

    /// As [`Self::kernel_of`], but `rewrite` runs only once for each `key`.
    pub(crate) fn cached_kernel_of(
        &self,
        key: String,
        rewrite: impl FnOnce(&Entry) -> Result<Entry>,
    ) -> Result<Kernel> {
        let variant = self.kernel.variant(self.entry.as_deref(), &self.overrides)?;
        let mut known = variant.rewritings.lock();
        if !known.contains_key(&key) {
            known.insert(key.clone(), self.kernel_of(rewrite(&variant.entry)?)?);
        }
        Ok(known[&key].clone())
    }

    pub(crate) fn of(self, kernel: &Kernel) -> Self {
        Self { kernel: kernel.clone(), ..self }
    }
}
