//! A job's memory on the GPU, and its launches.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::description::PassGrid;
use super::prepare::{PreparedPass, list};
use super::result::ManagedUse;
use super::supply::{Supply, SupplyUse, is_parameter};
use crate::gpu::{Error, Gpu};
use crate::launch::{Argument, Launch};
use crate::managed::ManagedBuffer;
use crate::memory::{DeviceBuffer, Sampler, Texture, TextureShape, copy};
use crate::shader::Variable;

/// An input moves into managed memory this much at a time, so that it is never held twice.
const MOVED_BYTES: usize = 64 << 20;
const INDIRECT_BYTES: usize = size_of::<[u32; 3]>();

enum Allocation {
    Buffer(DeviceBuffer<u8>),
    Managed(ManagedBuffer<u8>),
    /// By the bits of a channel.
    Texture8(Texture<u8>),
    Texture16(Texture<u16>),
    Texture32(Texture<u32>),
    Sampler(Sampler),
}

pub(super) struct Stage {
    allocations: BTreeMap<String, Allocation>,
    /// The inputs that are still needed: parameters, and what a repeat must put back.
    kept_inputs: BTreeMap<String, KeptInput>,
}

struct KeptInput {
    bytes: Vec<u8>,
    is_written: bool,
}

impl Allocation {
    fn new(gpu: &Gpu, supply: &Supply, is_all_managed: bool) -> Result<Self> {
        Ok(match supply {
            Supply::File { .. } => unreachable!("it has been read"),
            Supply::Sampler(sampling) => Self::Sampler(gpu.sampler_for(*sampling)?),
            Supply::Memory { texture: Some(shape), .. } => {
                match shape.texel_bytes() / u32::from(shape.format.components()) {
                    _ if !shape.format.has_color_aspect() => {
                        bail!(Error::Unsupported("a depth texture cannot be filled from the host".into()))
                    }
                    1 => Self::Texture8(gpu.texture_of_shape(shape)?),
                    2 => Self::Texture16(gpu.texture_of_shape(shape)?),
                    _ => Self::Texture32(gpu.texture_of_shape(shape)?),
                }
            }
            Supply::Memory { bytes, uses: SupplyUse { is_array: true, .. }, .. }
                if needs_managed_memory(gpu, bytes.len() as u64, is_all_managed) =>
            {
                Self::Managed(gpu.managed(bytes.len())?)
            }
            Supply::Memory { bytes, .. } => Self::Buffer(gpu.alloc(bytes.len())?),
        })
    }

    fn upload(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Buffer(buffer) => drop(copy(bytes, buffer)?),
            Self::Managed(buffer) => buffer.write(0, bytes)?,
            Self::Texture8(texture) => drop(copy(bytes, texture)?),
            // Collected, since bytes may not be aligned for a wider channel.
            Self::Texture16(texture) => drop(copy(&bytemuck::pod_collect_to_vec(bytes), texture)?),
            Self::Texture32(texture) => drop(copy(&bytemuck::pod_collect_to_vec(bytes), texture)?),
            Self::Sampler(_) => {}
        }
        Ok(())
    }

    /// Gives new memory, which is zero, its first contents.
    fn initialise(&mut self, mut bytes: Vec<u8>) -> Result<()> {
        let Self::Managed(buffer) = self else {
            return if is_zero(&bytes) { Ok(()) } else { self.upload(&bytes) };
        };
        for start in (0..bytes.len()).step_by(MOVED_BYTES).rev() {
            if !is_zero(&bytes[start..]) {
                buffer.write(start, &bytes[start..])?;
            }
            bytes.truncate(start);
            bytes.shrink_to_fit();
        }
        Ok(())
    }

    /// Uploads the mip levels after the first, and leaves only that one in `texels`.
    fn take_later_levels(&mut self, shape: &TextureShape, texels: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Texture8(texture) => texture.write_later_levels(shape, texels)?,
            Self::Texture16(texture) => texture.write_later_levels(shape, texels)?,
            Self::Texture32(texture) => texture.write_later_levels(shape, texels)?,
            _ => {}
        }
        texels.truncate(shape.level_offset_bytes(1) as usize);
        Ok(())
    }

    fn for_reading(&self) -> Result<Argument<'_>> {
        Ok(match self {
            Self::Buffer(buffer) => buffer.into(),
            Self::Managed(buffer) => buffer.into(),
            Self::Texture8(texture) => texture.view(.., ..)?,
            Self::Texture16(texture) => texture.view(.., ..)?,
            Self::Texture32(texture) => texture.view(.., ..)?,
            Self::Sampler(sampler) => sampler.into(),
        })
    }

    fn for_writing(&mut self) -> Argument<'_> {
        match self {
            Self::Buffer(buffer) => buffer.into(),
            Self::Managed(buffer) => buffer.into(),
            Self::Texture8(texture) => texture.into(),
            Self::Texture16(texture) => texture.into(),
            Self::Texture32(texture) => texture.into(),
            Self::Sampler(sampler) => (&*sampler).into(),
        }
    }
}

pub(super) fn needs_managed_memory(gpu: &Gpu, bytes: u64, is_all_managed: bool) -> bool {
    is_all_managed || bytes > gpu.limits().max_storage_buffer_binding_size.min(gpu.limits().max_buffer_size)
}

pub(super) fn is_zero(bytes: &[u8]) -> bool {
    // A page at a time, which the compiler vectorises.
    bytes.chunks(4096).all(|page| page.iter().fold(0, |any, byte| any | byte) == 0)
}

impl Stage {
    pub(super) fn new(
        gpu: &Gpu,
        supplies: BTreeMap<String, Supply>,
        is_all_managed: bool,
        will_repeat: bool,
    ) -> Result<Self> {
        let mut stage = Self { allocations: BTreeMap::new(), kept_inputs: BTreeMap::new() };
        for (name, supply) in supplies {
            let supply = supply.in_memory()?;
            let mut allocation =
                Allocation::new(gpu, &supply, is_all_managed).with_context(|| format!("cannot make `{name}`"))?;
            if let Supply::Memory { mut bytes, texture, uses: SupplyUse { is_written, is_parameter, .. } } = supply {
                if let Some(shape) = &texture {
                    allocation.take_later_levels(shape, &mut bytes)?;
                }
                if (is_written && will_repeat) || is_parameter {
                    stage.kept_inputs.insert(name.clone(), KeptInput { bytes: bytes.clone(), is_written });
                }
                allocation.initialise(bytes)?;
            }
            stage.allocations.insert(name, allocation);
        }
        Ok(stage)
    }

    pub(super) fn add_managed(&mut self, name: &str, buffer: ManagedBuffer<u8>) {
        self.allocations.insert(name.into(), Allocation::Managed(buffer));
    }

    /// Makes the file of a streamed array whole.
    pub(super) fn write_out(&mut self, name: &str) -> Result<()> {
        let Some(Allocation::Managed(buffer)) = self.allocations.get_mut(name) else { return Ok(()) };
        Ok(buffer.write_out()?)
    }

    /// Puts back the inputs that kernels have changed.
    pub(super) fn restore(&mut self) -> Result<()> {
        for (name, allocation) in &mut self.allocations {
            if let Some(input) = self.kept_inputs.get(name).filter(|input| input.is_written) {
                allocation.upload(&input.bytes)?;
            }
        }
        Ok(())
    }

    pub(super) fn download(&self, name: &str) -> Result<Cow<'_, [u8]>> {
        let names = || list(self.allocations.keys().map(String::as_str));
        let allocation = self.allocations.get(name);
        Ok(match allocation.with_context(|| format!("there is no `{name}`; the kernels use {}", names()))? {
            Allocation::Buffer(buffer) => buffer.to_vec()?.into(),
            Allocation::Managed(buffer) => buffer.host(..)?.into(),
            Allocation::Texture8(texture) => texture.to_vec()?.into(),
            Allocation::Texture16(texture) => bytemuck::pod_collect_to_vec(&texture.to_vec()?).into(),
            Allocation::Texture32(texture) => bytemuck::pod_collect_to_vec(&texture.to_vec()?).into(),
            Allocation::Sampler(_) => bail!("`{name}` is a sampler"),
        })
    }

    pub(super) fn managed(&self) -> Vec<ManagedUse> {
        let managed = self.allocations.iter().filter_map(|(name, allocation)| match allocation {
            Allocation::Managed(buffer) => Some(ManagedUse { name: name.clone(), migrations: buffer.migrations() }),
            _ => None,
        });
        managed.collect()
    }

    /// The launch with its grid, or with the name of the buffer from which the GPU will read that.
    fn with_grid<'p, 'l>(&self, gpu: &Gpu, prepared: &'p PreparedPass<'_>) -> Result<(Launch<'l>, Option<&'p String>)> {
        let launch = prepared.launch(gpu)?;
        Ok(match &prepared.pass.grid {
            PassGrid::Groups(groups) => (launch.groups(*groups), None),
            PassGrid::Threads(threads) => (launch.threads(*threads), None),
            PassGrid::Indirect(name) => match self.allocations.get(name) {
                Some(Allocation::Buffer(_)) => (launch, Some(name)),
                Some(Allocation::Managed(counts)) if counts.len() >= INDIRECT_BYTES => {
                    let groups: [u32; 3] = bytemuck::pod_read_unaligned(counts.host(..INDIRECT_BYTES)?);
                    (launch.groups(groups), None)
                }
                _ => bail!("the indirect counts `{name}` are no buffer of three words that a pass uses"),
            },
        })
    }

    pub(super) fn launch(&mut self, gpu: &Gpu, prepared: &PreparedPass<'_>) -> Result<Launch<'_>> {
        let (mut launch, counts_name) = self.with_grid(gpu, prepared)?;
        for (name, allocation) in &mut self.allocations {
            let is_counts = counts_name == Some(name);
            let variables = prepared.entry.variables.iter();
            let users: Vec<&Variable> =
                variables.filter(|variable| prepared.buffer_of(&variable.name) == name).collect();
            let argument = if users.iter().any(|variable| variable.written) {
                ensure!(!is_counts, "`{}` writes `{name}`, so that cannot hold its own grid", prepared.entry.name);
                allocation.for_writing()
            } else {
                let allocation = &*allocation;
                if is_counts && let Allocation::Buffer(counts) = allocation {
                    launch = launch.indirect(counts.slice(..)?.cast()?);
                }
                allocation.for_reading()?
            };
            let constant_input = self.kept_inputs.get(name).filter(|input| !input.is_written);
            for variable in users {
                let window = prepared.pass.windows.get(&variable.name).cloned();
                let argument = match (constant_input, window) {
                    // By value, where range analysis can see it.
                    (Some(input), window) if is_parameter(variable) => {
                        Argument::bytes(&input.bytes[window.unwrap_or(0..input.bytes.len())])
                    }
                    (_, Some(window)) => argument.window(window)?,
                    (_, None) => argument.for_another_slot().untyped(),
                };
                launch = launch.bind(variable.name.clone(), argument);
            }
        }
        Ok(launch)
    }
}
