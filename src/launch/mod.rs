//! Kernels from plain WGSL, bound by variable name and launched on any grid.

mod argument;
mod bind;
mod cache;
mod derive;
mod dispatch;
mod fit;
mod grid;
mod hlsl_errors;
mod kernel;
mod pipeline;
mod quirks;
mod stream;

use std::borrow::Cow;
use std::marker::PhantomData;

use bytemuck::Pod;

pub use argument::Argument;
pub(crate) use argument::BoundResource;
pub(crate) use derive::Pager;
pub use grid::Extent;
pub(crate) use grid::{position, volume};
pub use kernel::Kernel;
pub(crate) use quirks::host_atomics_work;
pub use stream::Chunk;

use crate::memory::Slice;
use grid::Grid;

/// A kernel with its arguments and grid. Mistakes in building it are reported when it runs, and it
/// can run any number of times.
#[must_use = "a launch does nothing until it is run"]
pub struct Launch<'a> {
    kernel: Kernel,
    entry: Option<String>,
    overrides: Vec<(String, f64)>,
    arguments: Vec<(Cow<'static, str>, argument::Supplied)>,
    grid: Option<Grid>,
    only: Option<std::ops::Range<u64>>,
    borrows: PhantomData<&'a ()>,
}

impl Kernel {
    /// Starts describing a launch.
    pub fn launch<'a>(&self) -> Launch<'a> {
        let (entry, overrides, arguments, grid, only, borrows) = Default::default();
        Launch { kernel: self.clone(), entry, overrides, arguments, grid, only, borrows }
    }
}

impl<'a> Launch<'a> {
    /// Chooses the entry point, where the source has several.
    pub fn entry(mut self, name: &str) -> Self {
        self.entry = Some(name.into());
        self
    }

    /// Sets an `override`. Each set of values is compiled once.
    pub fn set(mut self, name: &str, value: impl Into<f64>) -> Self {
        match self.overrides.binary_search_by(|(other, _)| other.as_str().cmp(name)) {
            Ok(index) => self.overrides[index].1 = value.into(),
            Err(index) => self.overrides.insert(index, (name.into(), value.into())),
        }
        self
    }

    /// Binds a buffer, slice, texture or sampler to the variable `name`: by `&mut` if the kernel writes it.
    pub fn bind(mut self, name: impl Into<Cow<'static, str>>, argument: impl Into<Argument<'a>>) -> Self {
        let name = name.into();
        self.arguments.retain(|(other, _)| *other != name);
        self.arguments.push((name, argument.into().0));
        self
    }

    /// Passes `value` to a uniform, an immediate or read-only storage, as CUDA passes a kernel parameter.
    pub fn value<T: Pod>(self, name: impl Into<Cow<'static, str>>, value: T) -> Self {
        self.bind(name, Argument::value(value))
    }

    /// Launches enough workgroups to cover `threads` invocations. As in CUDA, the last workgroup may
    /// overshoot, and the kernel must check its index.
    pub fn threads(mut self, threads: impl Into<Extent>) -> Self {
        self.grid = Some(Grid::Threads(threads.into()));
        self
    }

    /// Launches `groups` workgroups: up to 2³² − 1 a dimension, whatever the adapter's limit.
    pub fn groups(mut self, groups: impl Into<Extent>) -> Self {
        self.grid = Some(Grid::Groups(groups.into()));
        self
    }

    /// Takes the workgroup counts from the first three elements of `counts` when the launch runs.
    /// Counts over the adapter's limit launch nothing, and the next wait says so.
    pub fn indirect(mut self, counts: Slice<'a, u32>) -> Self {
        self.grid = Some(Grid::Indirect(counts.region));
        self
    }
}
