//! A job's memory on the host, for the emulator.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::description::PassGrid;
use super::prepare::{PreparedPass, list};
use super::stage::Stage;
use super::supply::{Supply, SupplyUse};
use crate::emulate::{Binding, Memory, Resources};
use crate::gpu::{Error, Gpu};
use crate::launch::{Extent, check_untyped};
use crate::memory::{Sampling, TextureShape};
use crate::shader::{Resource, Variable};

const INDIRECT_WORDS: usize = 3;

enum Held {
    Memory {
        memory: Arc<Memory>,
        texture: Option<TextureShape>,
        uses: SupplyUse,
        /// Whether a launch that writes it was not run to its end.
        is_unfinished: bool,
    },
    Sampler(Sampling),
}

pub(super) struct HostStage(BTreeMap<String, Held>);

impl HostStage {
    pub(super) fn new(supplies: BTreeMap<String, Supply>) -> Result<Self> {
        let mut stage = BTreeMap::new();
        for (name, supply) in supplies {
            let held = match supply.in_memory()? {
                Supply::File { .. } => unreachable!("it has been read"),
                Supply::Sampler(sampling) => Held::Sampler(sampling),
                Supply::Memory { bytes, texture, uses } => {
                    Held::Memory { memory: Memory::copy_of(&bytes)?.into(), texture, uses, is_unfinished: false }
                }
            };
            stage.insert(name, held);
        }
        Ok(Self(stage))
    }

    pub(super) fn download(&self, name: &str) -> Result<Vec<u8>> {
        let names = || list(self.0.keys().map(String::as_str));
        match self.0.get(name).with_context(|| format!("there is no `{name}`; the kernels use {}", names()))? {
            Held::Memory { is_unfinished: true, .. } => {
                bail!("`{name}` has no result, as a launch that writes it was not run to its end")
            }
            Held::Memory { memory, .. } => Ok(memory.to_vec()?),
            Held::Sampler(_) => bail!("`{name}` is a sampler"),
        }
    }

    fn groups(&self, prepared: &PreparedPass<'_>) -> Result<[u32; 3]> {
        let size = prepared.entry.workgroup_size;
        Ok(match &prepared.pass.grid {
            PassGrid::Groups(groups) => Extent::from(*groups).as_groups(size)?,
            PassGrid::Threads(threads) => Extent::from(*threads).covering_groups(size)?,
            PassGrid::Indirect(name) => {
                let bytes = self.download(name)?;
                let counts = bytes.get(..INDIRECT_WORDS * size_of::<u32>());
                let counts =
                    counts.with_context(|| format!("the indirect counts `{name}` are no buffer of three words"))?;
                Extent::from(bytemuck::pod_read_unaligned::<[u32; INDIRECT_WORDS]>(counts)).as_groups(size)?
            }
        })
    }

    /// The names of a pass's memories, each once, in the order that [`Self::resources`] gives them.
    fn memory_names<'a>(&self, prepared: &'a PreparedPass<'_>) -> Vec<&'a str> {
        let mut names = Vec::new();
        for name in prepared.buffer_names() {
            if matches!(self.0[name], Held::Memory { .. }) && !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    /// They share this stage's memory, so running on them changes it.
    pub(super) fn resources(&self, prepared: &PreparedPass<'_>) -> Result<Resources> {
        let names = self.memory_names(prepared);
        let mut bindings = Vec::new();
        for variable in &prepared.entry.variables {
            let name = prepared.buffer_of(&variable.name);
            let index = names.iter().position(|known| *known == name).unwrap_or_default();
            let window = prepared.pass.windows.get(&variable.name).cloned();
            bindings.push(
                binding(variable, &self.0[name], index, window)
                    .map_err(|problem| Error::binding(&variable.name, problem))?,
            );
        }
        let memories = names.iter().filter_map(|name| match &self.0[*name] {
            Held::Memory { memory, .. } => Some(memory.clone()),
            Held::Sampler(_) => None,
        });
        Ok(Resources { bindings, memories: memories.collect(), groups: self.groups(prepared)? })
    }

    /// Takes what a launch left, or with `None` notes that its results are not known.
    pub(super) fn adopt(&mut self, prepared: &PreparedPass<'_>, outputs: Option<Resources>) {
        let written = prepared.written_names();
        for (index, name) in self.memory_names(prepared).into_iter().enumerate() {
            if let Some(Held::Memory { memory, is_unfinished, .. }) =
                self.0.get_mut(name).filter(|_| written.contains(&name))
            {
                match &outputs {
                    Some(outputs) => *memory = outputs.memories[index].clone(),
                    None => *is_unfinished = true,
                }
            }
        }
    }

    /// Runs one launch on `gpu`, keeps its results, and gives its time.
    pub(super) fn run_on(&mut self, gpu: &Gpu, prepared: &PreparedPass<'_>, job: &super::Job) -> Result<f64> {
        let mut names = Vec::from_iter(prepared.buffer_names());
        if let PassGrid::Indirect(counts) = &prepared.pass.grid {
            names.push(counts);
        }
        let mut supplies = BTreeMap::new();
        for name in names {
            let supply = match &self.0[name] {
                Held::Sampler(sampling) => Supply::Sampler(*sampling),
                Held::Memory { texture, uses, .. } => {
                    Supply::Memory { bytes: self.download(name)?, texture: *texture, uses: *uses }
                }
            };
            supplies.insert(name.to_owned(), supply);
        }
        let mut stage = Stage::new(gpu, supplies, job.is_all_managed, false)?;
        let timing = super::execute::with_timeout(gpu, job.timeout, || {
            Ok::<_, anyhow::Error>(stage.launch(gpu, prepared)?.time_batch(1)?)
        })?;
        for name in prepared.written_names() {
            if let Some(Held::Memory { memory, .. }) = self.0.get_mut(name) {
                *memory = Memory::copy_of(&stage.download(name)?)?.into();
            }
        }
        Ok(timing.seconds)
    }
}

/// `index` is the place of `held` among the launch's memories.
fn binding(variable: &Variable, held: &Held, index: usize, window: Option<Range<usize>>) -> Result<Binding, String> {
    match (&variable.resource, held) {
        (Resource::Buffer { layout, .. }, Held::Memory { memory, texture: None, .. }) => {
            let may_have_remainder = window.is_some();
            let window = window.unwrap_or(0..memory.len_bytes());
            let bytes = window.len() as u64;
            check_untyped(bytes, layout, may_have_remainder)?;
            Ok(Binding::Buffer { memory: index, offset_bytes: window.start as u64, bytes })
        }
        (Resource::Texture { dimensions, class, .. }, Held::Memory { texture: Some(shape), .. }) => {
            let format = &shape.format;
            if shape.dimensions != *dimensions as usize {
                return Err(format!("it needs a {dimensions}D texture, not a {}D one", shape.dimensions));
            }
            if let naga::ImageClass::Storage { format: wanted, .. } = class
                && let wanted = wgpu_naga_bridge::map_storage_format_from_naga(*wanted)
                && wanted != *format
            {
                return Err(format!("it needs a texture of {wanted:?}, not {format:?}"));
            }
            Ok(Binding::Texture { memory: index, shape: *shape })
        }
        (Resource::Sampler | Resource::ComparisonSampler, Held::Sampler(sampling)) => Ok(Binding::Sampler(*sampling)),
        _ => Err("another pass uses that name for another kind of thing".into()),
    }
}
