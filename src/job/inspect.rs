//! What a kernel needs before it can be launched.

use std::collections::{BTreeMap, BTreeSet};

use naga::valid::Capabilities;

use super::data::{Form, Input};
use crate::shader::{Entry, Override, Shader, ShaderError, Source};

/// The invocations that a starter launches along one axis, and along each of two or three.
const STARTER_EXTENTS: [u64; 3] = [1 << 16, 256, 64];
/// For an override that has no default. It is a fair size for a workgroup, and for a tile.
const STARTER_OVERRIDE: f64 = 16.0;

pub(crate) struct Inspection {
    pub(crate) file: String,
    pub(crate) tested_macros: BTreeSet<String>,
    pub(crate) lacking_macros: BTreeSet<String>,
    /// What needs it to compile.
    pub(crate) contents: Result<ShaderContents, ShaderError>,
}

pub(crate) struct ShaderContents {
    pub(crate) features: Vec<String>,
    pub(crate) overrides: Vec<Override>,
    /// The values that were given for overrides, and those that had to be made up.
    pub(crate) settings: Vec<(String, f64)>,
    pub(crate) entries: Vec<(String, Result<Entry, ShaderError>)>,
}

/// A launch to begin with.
pub(crate) struct Starter {
    pub(crate) threads: Vec<u64>,
    /// Each variable with a source, as `--bind` takes it.
    pub(crate) bindings: BTreeMap<String, String>,
}

impl Inspection {
    /// Of the entry point `wanted`, or of all.
    pub(crate) fn of(source: Source, wanted: Option<&str>, settings: Vec<(String, f64)>) -> Self {
        let contents = Self::contents(source.clone(), wanted, settings);
        let lacking_macros = if contents.is_ok() { BTreeSet::new() } else { source.lacking_macros() };
        Self { file: source.name().into(), tested_macros: source.macros.tested, lacking_macros, contents }
    }

    fn contents(
        source: Source,
        wanted: Option<&str>,
        mut settings: Vec<(String, f64)>,
    ) -> Result<ShaderContents, ShaderError> {
        let shader = Shader::parse(source.with_every_macro_defined()?, Capabilities::all())?;
        let overrides = shader.overrides();
        for unset in overrides.iter().filter(|declared| declared.default.is_none()) {
            if settings.iter().all(|(name, _)| *name != unset.name) {
                settings.push((unset.name.clone(), if unset.wgsl == "bool" { 0.0 } else { STARTER_OVERRIDE }));
            }
        }
        let names = wanted.map_or_else(|| Vec::from_iter(shader.entry_names()), |wanted| vec![wanted]);
        let entries = if names.len() > 1 {
            names.iter().map(|name| ((*name).to_owned(), shader.entry(Some(name), &settings))).collect()
        } else {
            let only = shader.entry(wanted, &settings)?;
            vec![(only.name.clone(), Ok(only))]
        };
        Ok(ShaderContents { features: shader.needed_features(), overrides, settings, entries })
    }
}

impl Starter {
    pub(crate) fn of(entry: &Entry) -> Self {
        let dimensions = match entry.workgroup_size {
            [_, _, (2..)] => 3,
            [_, (2..), _] => 2,
            _ => 1,
        };
        let threads = vec![STARTER_EXTENTS[dimensions - 1]; dimensions];
        let bindings = entry.variables.iter().filter_map(|variable| {
            let form = Form::of(&variable.resource).ok()?;
            Some((variable.name.clone(), Input::example(form.as_ref(), threads.iter().product())))
        });
        Self { bindings: bindings.collect(), threads }
    }
}
