//! What each named buffer, texture or sampler starts as.

use anyhow::{Context, Result, bail, ensure};
use wgpu::{AddressMode, FilterMode};

use super::data::{Contents, Form, Input, LargeFile, Pattern};
use super::description::Job;
use crate::memory::{Sampling, TextureShape};
use crate::shader::{Resource, Scalar, Space, Variable};

/// No adapter takes a larger buffer that is not an array.
const MAX_FIXED_BYTES: u64 = 4 << 30;

pub(super) enum Supply {
    Memory {
        bytes: Vec<u8>,
        texture: Option<TextureShape>,
        uses: SupplyUse,
    },
    /// An array that has not been read.
    File {
        file: LargeFile,
        uses: SupplyUse,
    },
    Sampler(Sampling),
}

#[derive(Clone, Copy)]
pub(super) struct SupplyUse {
    pub(super) is_written: bool,
    /// Only runtime-sized arrays can be managed memory, and so be of any size.
    pub(super) is_array: bool,
    /// Whether a kernel takes it as a uniform or an immediate.
    pub(super) is_parameter: bool,
}

/// An input as it was read, which also tells how to save it.
pub(super) enum Loaded {
    Memory { contents: Contents, uses: SupplyUse },
    Sampler(Sampling),
}

impl From<Loaded> for Supply {
    fn from(loaded: Loaded) -> Self {
        match loaded {
            Loaded::Memory { contents: Contents { file: Some(file), .. }, uses } => Self::File { file, uses },
            Loaded::Memory { contents: Contents { bytes, texture, .. }, uses, .. } => {
                Self::Memory { bytes, texture, uses }
            }
            Loaded::Sampler(sampling) => Self::Sampler(sampling),
        }
    }
}

impl Supply {
    /// With any file read.
    pub(super) fn in_memory(self) -> Result<Self> {
        Ok(match self {
            Self::File { file, uses } => Self::Memory { bytes: file.read()?, texture: None, uses },
            other => other,
        })
    }
}

/// Everything that the passes do with one name.
#[derive(Default)]
pub(super) struct Uses<'a> {
    pub(super) variables: Vec<&'a Variable>,
    /// The largest grid among them.
    pub(super) threads: [u64; 3],
}

pub(super) fn volume(extents: [u64; 3]) -> u64 {
    extents.into_iter().fold(1, u64::saturating_mul)
}

pub(super) fn is_parameter(variable: &Variable) -> bool {
    matches!(variable.resource, Resource::Buffer { space: Space::Uniform | Space::Immediate, .. })
}

fn is_array(variable: &Variable) -> bool {
    matches!(&variable.resource, Resource::Buffer { layout, .. } if layout.tail_bytes().is_some())
}

impl Uses<'_> {
    /// A storage texture comes first, as only it declares a format.
    pub(super) fn forms(&self) -> Result<Vec<Form>> {
        let forms = self.variables.iter().filter_map(|variable| Form::of(&variable.resource).transpose());
        let mut forms = forms.collect::<Result<Vec<_>>>()?;
        forms.sort_by_key(|form| !matches!(form, Form::Texture(texture) if texture.format.is_some()));
        Ok(forms)
    }

    fn filler(&self, pattern: Pattern, form: Option<&Form>) -> Input {
        let extents = match form {
            None => return Input::Sampler(Sampling::new(FilterMode::Linear, AddressMode::ClampToEdge)),
            Some(Form::Buffer(buffer)) if buffer.count.is_some() => Vec::new(),
            // A binding is whole words, so elements that end in half a word come in pairs.
            Some(Form::Buffer(buffer)) if !buffer.stride_bytes.is_multiple_of(size_of::<u32>()) => {
                vec![volume(self.threads).checked_next_multiple_of(2).unwrap_or(u64::MAX)]
            }
            Some(Form::Buffer(_)) => vec![volume(self.threads)],
            Some(Form::Texture(texture)) if texture.is_cube => Input::CUBE_EXTENTS.into(),
            Some(Form::Texture(texture)) => self.threads[..texture.dimensions].to_vec(),
        };
        // Random loop bounds and sizes would only make a kernel hang or stray.
        let pattern = if is_parameter(self.variables[0]) { Pattern::Zeros } else { pattern };
        Input::Generated(pattern, extents.into_iter().map(|extent| extent as usize).collect())
    }

    /// Reads or generates the input of `name`, and adds to `notes` what its user should know of that.
    pub(super) fn load(&self, job: &Job, name: &str, seed: u64, notes: &mut Vec<String>) -> Result<Loaded> {
        let is_array = self.variables.iter().copied().all(is_array);
        let uses = SupplyUse {
            is_written: self.variables.iter().any(|variable| variable.written),
            is_array,
            is_parameter: self.variables.iter().copied().any(is_parameter),
        };
        let given = job.inputs.get(name);
        if let Some(Input::Captured(bytes, texture)) = given {
            // It needs no form, which spares textures that no file could fill.
            return Ok(Loaded::Memory { contents: Contents::of(bytes.to_vec(), *texture), uses });
        }
        let forms = self.forms().with_context(|| format!("cannot bind `{name}`"))?;
        let input = given.cloned().unwrap_or_else(|| self.filler(job.fill.unwrap_or(Pattern::Zeros), forms.first()));
        let Some((form, others)) = forms.split_first() else {
            let Input::Sampler(sampling) = input else { bail!("`{name}` is a sampler; bind it to linear or nearest") };
            return Ok(Loaded::Sampler(sampling));
        };
        ensure!(
            input.is_untyped() || others.iter().all(|other| form.agrees_with(other)),
            "the passes declare `{name}` with different types, so {input} would mean different values to them; \
             give each its own `bind`"
        );
        let limit_bytes = if is_array { u64::MAX } else { MAX_FIXED_BYTES };
        if let Some(contents) = input.left_in_file(form).filter(|_| is_array) {
            return Ok(Loaded::Memory { contents, uses });
        }
        let contents =
            input.load(form, seed, limit_bytes).with_context(|| format!("cannot bind `{name}` to {input}"))?;
        if !contents.notes.is_empty() {
            notes.push(format!("`{name}` from {input}: {}", contents.notes.join("; ")));
        }
        if given.is_none() && matches!(&input, Input::Generated(Pattern::Zeros, extents) if extents.is_empty()) {
            notes.push(format!("`{name}` is left zero; if it holds a size, bind it, or the kernel may do nothing"));
        }
        let has_integers =
            matches!(form, Form::Buffer(buffer) if !buffer.layout.only_scalar().is_some_and(Scalar::is_float));
        let is_typed_parameter = uses.is_parameter && matches!(input, Input::Json(_));
        if is_typed_parameter && has_integers && contents.bytes.iter().all(|byte| *byte == 0) {
            notes.push(format!("`{name}` is zero; if it holds a size, the kernel may do nothing, or seem to race"));
        }
        Ok(Loaded::Memory { contents, uses })
    }
}
