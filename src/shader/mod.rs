//! WGSL to naga IR, with no GPU: preprocessing, diagnostics, reflection and rewriting.
//!
//! A [`Source`] remembers where each line came from, a [`Shader`] is a source that naga accepted,
//! and an [`Entry`] is one of its compute entry points with every `override` fixed.

pub(crate) mod access;
mod condition;
mod entry;
mod excerpt;
mod features;
pub(crate) mod flow;
mod identity;
mod interval;
mod known;
mod layout;
mod limits;
mod macros;
mod preprocess;
pub(crate) mod ranges;
pub(crate) mod rewrite;
mod rust;
mod source;
mod stack;
mod standard;
mod subgroup_matrix;
mod tokens;
#[cfg(feature = "wesl")]
mod wesl;

pub use entry::{Entry, Resource, Space, Variable};
pub(crate) use excerpt::Excerpt;
pub use excerpt::Location;
pub(crate) use features::HOW_TO_GET_DXC;
pub(crate) use identity::{KernelId, KernelNames};
pub use layout::{Layout, Member, Scalar, Shape};
pub use preprocess::Preprocessor;
pub(crate) use rust::is_padding;
pub use source::{ShaderError, Source};
pub(crate) use stack::{on_deep_stack, on_deep_stack_within};

use naga::common::wgsl::TypeContext;
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

/// A parsed and validated WGSL module.
#[derive(Debug)]
pub struct Shader {
    source: Source,
    module: naga::Module,
    info: ModuleInfo,
}

/// An `override` declaration.
pub(crate) struct Override {
    pub(crate) name: String,
    /// Its type.
    pub(crate) wgsl: String,
    pub(crate) default: Option<String>,
}

impl Shader {
    /// Parses and validates `source` for a device with `capabilities`.
    pub fn parse(source: Source, capabilities: Capabilities) -> Result<Self, ShaderError> {
        limits::check_text(&source)?;
        on_deep_stack(|| Self::parse_here(source, capabilities))
    }

    fn parse_here(source: Source, capabilities: Capabilities) -> Result<Self, ShaderError> {
        let text = subgroup_matrix::translate(source.text())
            .map_err(|refusal| source.error_at(refusal.message.into(), [(refusal.span, "")]))?;
        let module = standard::parse(text).map_err(|error| {
            let notes: Vec<&str> = error.notes().collect();
            if notes == [limits::NAGA_RECURSION_NOTE] {
                return limits::nested_too_deeply(&source);
            }
            let mut message = [&[error.message()], &notes[..]].concat().join("; ");
            if let Some(lack) = source.lack_of_macros() {
                message = format!("{}. In all, {lack}", message.trim_end_matches('.'));
            }
            source.error_at(message, error.labels())
        })?;
        let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module).map_err(|error| {
            // naga lists the enclosing function first and the culprit last.
            let mut labels: Vec<_> = error.spans().map(|(s, l)| (*s, l.as_str())).collect();
            labels.reverse();
            labels.truncate(1);
            let message = features::explain_missing(&module, capabilities);
            let causes = with_causes(error.as_inner());
            source.error_at(message.or_else(|| standard::explain_beyond_naga(&causes)).unwrap_or(causes), labels)
        })?;
        limits::check_calls(&source, &module)?;
        Ok(Self { source, module, info })
    }

    /// The text that was parsed.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Names of the compute entry points, in source order.
    pub fn entry_names(&self) -> impl Iterator<Item = &str> {
        let entries = self.module.entry_points.iter();
        entries.filter(|entry| entry.stage == naga::ShaderStage::Compute).map(|entry| entry.name.as_str())
    }

    /// Names of all variables that a launch can bind, whichever entry point uses them.
    pub fn variable_names(&self) -> impl Iterator<Item = &str> {
        let globals = self.module.global_variables.iter().map(|(_, global)| global);
        globals
            .filter(|global| global.binding.is_some() || global.space == naga::AddressSpace::Immediate)
            .filter_map(|global| global.name.as_deref())
    }

    /// Where the source has the value of the `const` called `name`: the first, if functions have others.
    pub(crate) fn constant_initialiser(&self, name: &str) -> Option<std::ops::Range<usize>> {
        // By its text, as naga keeps nothing of a constant of an abstract type.
        let code = tokens::without_comments(self.source.text());
        code.match_indices("const").find_map(|(start, keyword)| {
            let declaration = &code[start + keyword.len()..];
            let (head, _) = declaration.split_once('=')?;
            let is_wanted = head.starts_with(char::is_whitespace) && head.split(':').next()?.trim() == name;
            let value_start = start + keyword.len() + head.len() + 1;
            is_wanted.then_some(value_start..value_start + code[value_start..].find(';')?)
        })
    }

    pub(crate) fn overrides(&self) -> Vec<Override> {
        let describe = |(_, declared): (_, &naga::Override)| {
            let written = |value| self.source.text().get(self.module.global_expressions.get_span(value).to_range()?);
            Some(Override {
                name: declared.name.clone()?,
                wgsl: self.module.to_ctx().type_to_string(declared.ty),
                default: declared.init.map(|value| written(value).unwrap_or("computed").into()),
            })
        };
        self.module.overrides.iter().filter_map(describe).collect()
    }

    /// What an adapter must have for it, beyond WebGPU's core.
    pub(crate) fn needed_features(&self) -> Vec<String> {
        features::names(features::needed(&self.module, Capabilities::default()))
    }

    /// Names of the `override` declarations.
    pub fn override_names(&self) -> impl Iterator<Item = &str> {
        self.module.overrides.iter().filter_map(|(_, declared)| declared.name.as_deref())
    }
}

/// An error and its chain of causes on one line.
fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Lists `names` for a message that rejects some other name.
pub(crate) fn choices<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let quoted: Vec<String> = names.into_iter().map(|name| format!("`{name}`")).collect();
    if quoted.is_empty() { "none".into() } else { quoted.join(", ") }
}
