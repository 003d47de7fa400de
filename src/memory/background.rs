//! Waiting for buffers without blocking, and copies that must wait for work which is not yet submitted.

use std::sync::Arc;

use bytemuck::Pod;

use super::buffer::{Buffer, HostVisible};
use super::region::{Memory, Region};
use super::route::{self, ReadEnd, Route, WriteEnd};
use super::slice::Slice;
use super::texture::Texture;
use crate::gpu::{AccessKind, Error, Gpu, MAX_BATCHED_BYTES, Result, Submission, TaskList, is_in_task};

impl Region {
    pub(crate) fn tasks(&self) -> &TaskList {
        &self.memory.tracker().tasks
    }

    /// Whether a caller may use it behind gpumem's back, and so counts on its work being submitted.
    pub(crate) fn is_exposed(&self) -> bool {
        matches!(&self.memory, Memory::Device(memory) if memory.is_exposed())
    }

    /// A task must do its work itself, as those who wait for it take that to be done when it ends.
    pub(super) fn can_defer(&self) -> bool {
        !self.is_exposed() && !is_in_task()
    }

    pub(super) fn gpu(&self) -> &Gpu {
        match &self.memory {
            Memory::Device(memory) => &memory.gpu,
            Memory::Host(memory) => &memory.owner,
        }
    }

    fn in_background<R, W>(&self, work: W) -> impl Future<Output = Result<R>> + use<R, W>
    where
        R: Send + 'static,
        W: FnOnce(Region) -> Result<R> + Send + 'static,
    {
        let region = self.clone();
        self.gpu().in_background(&[(self.tasks(), AccessKind::Read)], move || work(region))
    }

    /// Has `work` that writes this, and reads `source`, done after the tasks in its way.
    pub(super) fn defer_write(
        &self,
        source: Option<&Region>,
        work: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let on_device = [Some(self), source].into_iter().flatten().find(|region| region.usage().is_some());
        let gpu = on_device.unwrap_or(self).gpu().clone();
        let mut uses = vec![(self.tasks(), AccessKind::Overwrite)];
        uses.extend(source.map(|source| (source.tasks(), AccessKind::Read)));
        gpu.clone().defer(&uses, move || work().and_then(|()| gpu.send_writes()).map(Submission::at)).map(drop)
    }
}

/// Defers a copy that would have to wait for a task, if it borrows nothing of the host's. Gives the route that it will take.
pub(super) fn defer_copy(source: &ReadEnd<'_>, target: &WriteEnd<'_>) -> Result<Option<Route>> {
    let WriteEnd::Region(to) = target else { return Ok(None) };
    let from = if let ReadEnd::Region(from) = source { Some(from) } else { None };
    let is_clear =
        to.tasks().is_clear(AccessKind::Overwrite) && from.is_none_or(|from| from.tasks().is_clear(AccessKind::Read));
    if is_clear || !to.can_defer() || from.is_some_and(|from| !from.can_defer()) {
        return Ok(None);
    }
    let to_later = to.clone();
    match source {
        ReadEnd::Pageable(bytes) if bytes.len() <= MAX_BATCHED_BYTES && to.usage().is_some() => {
            let bytes = bytes.to_vec();
            to.defer_write(None, move || {
                route::between(ReadEnd::Pageable(&bytes), WriteEnd::Region(to_later)).map(drop)
            })?;
            Ok(Some(Route::Batched))
        }
        ReadEnd::Region(from) if let Some(route) = route::expected(from, to) => {
            let from_later = from.clone();
            to.defer_write(Some(from), move || {
                route::between(ReadEnd::Region(from_later), WriteEnd::Region(to_later)).map(drop)
            })?;
            Ok(Some(route))
        }
        _ => Ok(None),
    }
}

/// A task's own thread leaves an earlier task's error to be had. Its caller has it now.
pub(crate) fn reported<R>(tasks: &TaskList, outcome: Result<R>) -> Result<R> {
    if !matches!(outcome, Ok(_) | Err(Error::Timeout(_))) && tasks.is_clear(AccessKind::Read) {
        tasks.wait(AccessKind::Read)?;
    }
    outcome
}

impl<T: Pod + Send> Slice<'_, T> {
    /// As [`Slice::to_vec`], to await on any executor.
    pub async fn to_vec_async(&self) -> Result<Vec<T>> {
        let elements = self.region.in_background(|region| route::to_vec(ReadEnd::Region(region)));
        reported(self.region.tasks(), elements.await)
    }
}

impl<T: Pod + Send, K> Buffer<T, K> {
    /// As [`Buffer::to_vec`], to await on any executor.
    pub async fn to_vec_async(&self) -> Result<Vec<T>> {
        self.slice(..)?.to_vec_async().await
    }

    /// As [`Buffer::read`], to await on any executor. It passes through a `Vec`, as a future may be dropped at any time.
    pub async fn read_async(&self, start: usize, target: &mut [T]) -> Result<()> {
        target.copy_from_slice(&self.slice(start..start.saturating_add(target.len()))?.to_vec_async().await?);
        Ok(())
    }

    /// As [`Buffer::wait`], to await on any executor.
    pub async fn wait_async(&self) -> Result<()> {
        let waited = self.region.in_background(|region| region.wait());
        reported(self.region.tasks(), waited.await)
    }
}

impl<T: Pod + Send, K: HostVisible> Buffer<T, K> {
    /// As [`Buffer::host`], to await on any executor.
    pub async fn host_async(&self) -> Result<&[T]> {
        let settled = self.region.in_background(|region| region.for_host(AccessKind::Read).map(drop));
        reported(self.region.tasks(), settled.await)?;
        self.host()
    }

    /// As [`Buffer::host_mut`], to await on any executor.
    pub async fn host_mut_async(&mut self) -> Result<&mut [T]> {
        self.wait_async().await?;
        self.host_async().await?;
        self.host_mut()
    }
}

impl<T: Pod + Send> Texture<T> {
    /// As [`Texture::to_vec`], to await on any executor.
    pub async fn to_vec_async(&self) -> Result<Vec<T>> {
        let image = Arc::clone(&self.image);
        let tasks = &self.image.tracker.tasks;
        let texels = self.image.gpu.in_background(&[(tasks, AccessKind::Read)], move || Self::over(image).to_vec());
        reported(tasks, texels.await)
    }
}
