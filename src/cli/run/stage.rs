//! A plan's memory on the GPU, and its launches.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use gpumem::report::ManagedUse;
use gpumem::shader::{Resource, Space, Variable};
use gpumem::{Argument, DeviceBuffer, Gpu, Launch, ManagedBuffer, Sampler, Texture, copy};

use super::job::PassGrid;
use super::plan::{PreparedJob, PreparedPass, Supplies, Supply};
use crate::cli::data::Contents;

/// An input moves into managed memory this much at a time, so that it is never held twice.
const MOVED_BYTES: usize = 64 << 20;

enum Held {
    Buffer(DeviceBuffer<u8>),
    Managed(ManagedBuffer<u8>),
    /// By the size of a channel.
    Texture1(Texture<u8>),
    Texture2(Texture<u16>),
    Texture4(Texture<u32>),
    Sampler(Sampler),
}

/// Runs `$body` on whichever kind of texture or plain buffer `$held` is.
macro_rules! with_memory {
    ($held:expr, |$memory:ident| $body:expr, $($other:pat => $otherwise:expr),+) => {
        match $held {
            Held::Buffer($memory) => $body,
            Held::Texture1($memory) => $body,
            Held::Texture2($memory) => $body,
            Held::Texture4($memory) => $body,
            $($other => $otherwise),+
        }
    };
}

pub struct Stage {
    held: BTreeMap<String, Held>,
    /// The inputs that are still needed: parameters, and what a repeat must put back.
    kept: BTreeMap<String, Kept>,
}

struct Kept {
    bytes: Vec<u8>,
    written: bool,
}

impl Held {
    fn allocate(gpu: &Gpu, supply: &Supply, has_budget: bool) -> Result<Self> {
        let limit_bytes = gpu.limits().max_storage_buffer_binding_size.min(gpu.limits().max_buffer_size);
        Ok(match supply {
            Supply::Sampler(filter, address) => Self::Sampler(gpu.sampler(*filter, *address)?),
            Supply::Memory { contents: Contents { texture: Some((format, size)), .. }, .. } => {
                match format.block_copy_size(None).unwrap_or(0) / u32::from(format.components()) {
                    1 => Self::Texture1(gpu.texture(*format, size)?),
                    2 => Self::Texture2(gpu.texture(*format, size)?),
                    _ => Self::Texture4(gpu.texture(*format, size)?),
                }
            }
            Supply::Memory { contents, is_array: true, .. }
                if has_budget || contents.bytes.len() as u64 > limit_bytes =>
            {
                Self::Managed(gpu.managed(contents.bytes.len())?)
            }
            Supply::Memory { contents, .. } => Self::Buffer(gpu.alloc(contents.bytes.len())?),
        })
    }

    fn upload(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Buffer(buffer) => drop(copy(bytes, buffer)?),
            Self::Managed(buffer) => drop(copy(bytes, buffer.host_mut(..)?)?),
            // Texels are copied, since bytes may not be aligned for a wider channel.
            other => with_memory!(other, |memory| drop(copy(&bytemuck::pod_collect_to_vec(bytes), memory)?), _ => {}),
        }
        Ok(())
    }

    /// Fills zeroed memory.
    fn take(&mut self, mut bytes: Vec<u8>) -> Result<()> {
        let Self::Managed(buffer) = self else { return if is_zero(&bytes) { Ok(()) } else { self.upload(&bytes) } };
        for start in (0..bytes.len()).step_by(MOVED_BYTES).rev() {
            if !is_zero(&bytes[start..]) {
                copy(&bytes[start..], buffer.host_mut(start..bytes.len())?)?;
            }
            bytes.truncate(start);
            bytes.shrink_to_fit();
        }
        Ok(())
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(4096).all(|chunk| chunk.iter().fold(0, |any, byte| any | byte) == 0)
}

/// A parameter is passed by value, where range analysis can see it.
fn is_parameter(variable: &Variable) -> bool {
    matches!(variable.resource, Resource::Buffer { space: Space::Uniform | Space::Immediate, .. })
}

impl Stage {
    pub fn new(
        gpu: &Gpu,
        plan: &PreparedJob<'_>,
        supplies: Supplies,
        has_budget: bool,
        will_repeat: bool,
    ) -> Result<Self> {
        let mut stage = Self { held: BTreeMap::new(), kept: BTreeMap::new() };
        for (name, supply) in supplies {
            let mut held = Held::allocate(gpu, &supply, has_budget).with_context(|| format!("cannot make `{name}`"))?;
            if let Supply::Memory { contents: Contents { bytes, .. }, written, .. } = supply {
                let passes_it = |step: &PreparedPass<'_>| {
                    step.entry
                        .variables
                        .iter()
                        .any(|variable| is_parameter(variable) && step.buffer_of(&variable.name) == name)
                };
                if (written && will_repeat) || plan.steps.iter().any(passes_it) {
                    stage.kept.insert(name.clone(), Kept { bytes: bytes.clone(), written });
                }
                held.take(bytes)?;
            }
            stage.held.insert(name, held);
        }
        Ok(stage)
    }

    /// Puts back the inputs that kernels have changed.
    pub fn restore(&mut self) -> Result<()> {
        let changed = self
            .held
            .iter_mut()
            .filter_map(|(name, held)| Some((held, self.kept.get(name).filter(|kept| kept.written)?)));
        changed.into_iter().try_for_each(|(held, kept)| held.upload(&kept.bytes))
    }

    pub fn download(&self, name: &str) -> Result<Cow<'_, [u8]>> {
        Ok(match &self.held[name] {
            Held::Buffer(buffer) => buffer.to_vec()?.into(),
            Held::Managed(buffer) => buffer.host(..)?.into(),
            other => {
                with_memory!(other, |memory| bytemuck::pod_collect_to_vec(&memory.to_vec()?).into(), _ => bail!("`{name}` is a sampler"))
            }
        })
    }

    pub fn managed(&self) -> Vec<ManagedUse> {
        let managed = |(name, held): (&String, &Held)| match held {
            Held::Managed(buffer) => Some(ManagedUse { name: name.clone(), migrations: buffer.migrations() }),
            _ => None,
        };
        self.held.iter().filter_map(managed).collect()
    }

    pub fn launch(&mut self, step: &PreparedPass<'_>) -> Result<Launch<'_>> {
        let (mut launch, counts) = match &step.pass.grid {
            PassGrid::Groups(groups) => (step.launch().groups(*groups), None),
            PassGrid::Threads(threads) => (step.launch().threads(*threads), None),
            PassGrid::Indirect(name) => match self.held.get(name) {
                Some(Held::Buffer(_)) => (step.launch(), Some(name)),
                Some(Held::Managed(counts)) if counts.len() >= 12 => {
                    (step.launch().groups(bytemuck::pod_read_unaligned::<[u32; 3]>(counts.host(..12)?)), None)
                }
                _ => bail!("the indirect counts `{name}` are no buffer of three words that a pass uses"),
            },
        };
        for (name, held) in &mut self.held {
            let users: Vec<&Variable> =
                step.entry.variables.iter().filter(|variable| step.buffer_of(&variable.name) == name).collect();
            if let Some(writer) = users.iter().find(|variable| variable.written) {
                if users.len() > 1 || counts == Some(name) {
                    bail!("`{}` writes `{name}`, so nothing else in its launch can use that buffer", step.entry.name);
                }
                let argument = with_memory!(held, |memory| Argument::from(memory), Held::Managed(buffer) => buffer.into(), Held::Sampler(sampler) => (&*sampler).into());
                launch = launch.bind(writer.name.clone(), argument.untyped());
                continue;
            }
            let held = &*held;
            for variable in users {
                let argument = match self.kept.get(name).filter(|kept| is_parameter(variable) && !kept.written) {
                    Some(kept) => Argument::bytes(&kept.bytes),
                    None => {
                        with_memory!(held, |memory| Argument::from(memory), Held::Managed(buffer) => buffer.into(), Held::Sampler(sampler) => sampler.into())
                    }
                };
                launch = launch.bind(variable.name.clone(), argument.untyped());
            }
            if let (Held::Buffer(buffer), true) = (held, counts == Some(name)) {
                launch = launch.indirect(buffer.slice(..)?.cast()?);
            }
        }
        Ok(launch)
    }
}
