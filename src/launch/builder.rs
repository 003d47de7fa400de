//! Describing a launch.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::argument::Argument;
use super::extent::Extent;
use super::fit;
use super::kernel::Kernel;
use super::members::{self, Field, Members};
use crate::dispatch::{BoundResource, Dispatch, Grid, Program, validate};
use crate::gpu::{Error, Result};
use crate::memory::{Buffer, Region, Slice};
use crate::shader::{Entry, Resource, Variable, choices};

/// A kernel with its arguments and grid. Mistakes in building it are reported when it runs, and it
/// can run any number of times.
#[must_use = "a launch does nothing until it is run"]
pub struct Launch<'a> {
    kernel: Kernel,
    entry: Option<String>,
    /// Sorted by name.
    overrides: Vec<(String, f64)>,
    arguments: Vec<(Cow<'static, str>, Argument<'a>)>,
    checks: Vec<(Cow<'static, str>, ListFields)>,
    grid: Option<GivenGrid>,
    /// The first mistake that a step of the builder found.
    mistake: Option<Error>,
}

type ListFields = fn() -> Vec<Field>;

enum GivenGrid {
    Threads(Extent),
    Groups(Extent),
    Indirect(Region),
}

impl Kernel {
    /// Starts describing a launch.
    pub fn launch<'a>(&self) -> Launch<'a> {
        Launch {
            kernel: self.clone(),
            entry: None,
            overrides: Vec::new(),
            arguments: Vec::new(),
            checks: Vec::new(),
            grid: None,
            mistake: None,
        }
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
        self.arguments.push((name, argument.into()));
        self
    }

    /// Binds ranges of one buffer to several variables, any of which the kernel may write. Ranges that it writes may
    /// overlap others only if those are `read_write` too.
    pub fn bind_ranges<T: Pod, K, N: Into<Cow<'static, str>>>(
        mut self,
        buffer: &'a mut Buffer<T, K>,
        ranges: impl IntoIterator<Item = (N, Range<usize>)>,
    ) -> Self {
        let whole = Argument::from(buffer);
        for (name, range) in ranges {
            match whole.part::<T>(range) {
                Ok(part) => self = self.bind(name, part),
                Err(error) => self.mistake = self.mistake.or(Some(error)),
            }
        }
        self
    }

    /// Passes `value` to a uniform, an immediate or read-only storage, as CUDA passes a kernel parameter.
    pub fn value<T: Pod>(self, name: impl Into<Cow<'static, str>>, value: T) -> Self {
        self.bind(name, Argument::value(value))
    }

    /// Holds the struct `T` against that of the variable `name`, member by member: names, offsets, sizes and types of
    /// number. Binding checks only the whole size. [`members!`](crate::members) lists `T`'s fields.
    pub fn check<T: Members>(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.checks.push((name.into(), T::members));
        self
    }

    /// Launches enough workgroups to cover `threads` invocations. As in CUDA, the last workgroup may
    /// overshoot, and the kernel must check its index.
    pub fn threads(mut self, threads: impl Into<Extent>) -> Self {
        self.grid = Some(GivenGrid::Threads(threads.into()));
        self
    }

    /// Launches `groups` workgroups: up to 2³² − 1 a dimension, whatever the adapter's limit.
    pub fn groups(mut self, groups: impl Into<Extent>) -> Self {
        self.grid = Some(GivenGrid::Groups(groups.into()));
        self
    }

    /// Takes the workgroup counts from the first three elements of `counts` when the launch runs.
    /// Counts over the adapter's limit launch nothing, and the next wait says so.
    pub fn indirect(mut self, counts: Slice<'a, u32>) -> Self {
        self.grid = Some(GivenGrid::Indirect(counts.region));
        self
    }

    /// What the chosen entry point needs, with this launch's overrides applied.
    pub fn reflect(&self) -> Result<Arc<Entry>> {
        Ok(self.program()?.entry.clone())
    }

    fn program(&self) -> Result<Arc<Program>> {
        self.kernel.0.program(self.entry.as_deref(), &self.overrides)
    }

    /// The launch as plain data, which must not outlive its borrows.
    pub(crate) fn dispatch(&self) -> Result<Dispatch> {
        if let Some(mistake) = &self.mistake {
            return Err(mistake.clone());
        }
        let program = self.program()?;
        // First, as a misspelt name also leaves a variable unbound.
        self.check_names()?;
        let variables = &program.entry.variables;
        let bindings = variables.iter().map(|variable| self.resource_for(variable)).collect::<Result<_>>()?;
        let grid = self.grid(program.entry.workgroup_size)?;
        let dispatch = Dispatch { program, bindings, grid };
        validate(&dispatch)?;
        for variable in dispatch.entry().variables.iter().filter(|variable| variable.written) {
            if !self.argument_for(variable)?.is_mutable {
                return Err(Error::binding(
                    &variable.name,
                    "the kernel writes it, so bind it by `&mut` or `slice_mut`",
                ));
            }
        }
        Ok(dispatch)
    }

    fn check_names(&self) -> Result<()> {
        let known = || self.kernel.shader().variable_names();
        let mut names = self.arguments.iter().map(|(name, _)| name).chain(self.checks.iter().map(|(name, _)| name));
        match names.find(|name| !known().any(|known| known == *name)) {
            Some(name) => Err(Error::UnknownVariable { name: name.to_string(), available: choices(known()) }),
            None => Ok(()),
        }
    }

    fn argument_for(&self, variable: &Variable) -> Result<&Argument<'a>> {
        let found = self.arguments.iter().find(|(name, _)| *name == variable.name);
        found.map(|(_, argument)| argument).ok_or_else(|| Error::Unbound { name: variable.name.clone() })
    }

    fn resource_for(&self, variable: &Variable) -> Result<BoundResource> {
        let Argument { resource, element, may_have_remainder, .. } = self.argument_for(variable)?;
        let is_linear = !matches!(resource, BoundResource::Texture(_) | BoundResource::Sampler(_));
        if is_linear && let Resource::Buffer { layout, .. } = &variable.resource {
            for (_, fields) in self.checks.iter().filter(|(name, _)| *name == variable.name) {
                members::compare(&fields(), layout)
                    .map_err(|problem| Error::binding(&variable.name, fit::with_rust(problem, layout)))?;
            }
            let fits = fit::check(*element, resource.bytes(), layout, *may_have_remainder);
            fits.map_err(|problem| Error::binding(&variable.name, problem))?;
        }
        Ok(resource.clone())
    }

    fn grid(&self, workgroup_size: [u32; 3]) -> Result<Grid> {
        match &self.grid {
            None => Err(Error::Launch("no grid is given; call `threads`, `groups` or `indirect`".into())),
            Some(GivenGrid::Threads(threads)) => threads.covering_groups(workgroup_size).map(Grid::whole),
            Some(GivenGrid::Groups(groups)) => groups.as_groups(workgroup_size).map(Grid::whole),
            Some(GivenGrid::Indirect(counts)) => Ok(Grid::Indirect(counts.clone())),
        }
    }
}
