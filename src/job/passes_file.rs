//! Reading a job from TOML.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::data::{Input, Pattern};
use super::description::{Job, Pass, PassGrid, Preprocessing};
use super::error::JobError;
use super::files::{is_dash, read_text};
use super::notation::{could_be_one_number, extent, override_value};
use crate::shader::{Preprocessor, Source};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PassesFile {
    fill: Option<Pattern>,
    #[serde(default)]
    include: Vec<PathBuf>,
    #[serde(default)]
    define: BTreeMap<String, toml::Value>,
    #[serde(default)]
    buffers: BTreeMap<String, toml::Value>,
    #[serde(default)]
    save: BTreeMap<String, PathBuf>,
    pass: Vec<PassTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PassTable {
    kernel: PathBuf,
    entry: Option<String>,
    groups: Option<toml::Value>,
    threads: Option<toml::Value>,
    indirect: Option<String>,
    repeat: Option<NonZeroU32>,
    #[serde(default)]
    set: BTreeMap<String, toml::Value>,
    #[serde(default)]
    define: BTreeMap<String, toml::Value>,
    #[serde(default)]
    bind: BTreeMap<String, toml::Value>,
}

/// A TOML value as it would be typed on the command line.
fn typed(value: &toml::Value) -> String {
    value.as_str().map_or_else(|| serde_json::json!(value).to_string(), String::from)
}

impl Job {
    /// Reads a TOML file of passes, and their shaders. Data files are read by [`Job::prepare`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, JobError> {
        let mut job = Self::without_passes(path.as_ref());
        job.read_passes(&Preprocessing::default()).map_err(JobError)?;
        Ok(job)
    }

    /// The inputs and the fill that the job already has win over the file's.
    pub(crate) fn read_passes(&mut self, preprocessing: &Preprocessing) -> Result<()> {
        let path = self.path.clone();
        self.add_passes_file(&path, preprocessing).with_context(|| path.display().to_string())
    }

    fn add_passes_file(&mut self, path: &Path, preprocessing: &Preprocessing) -> Result<()> {
        let file: PassesFile = toml::from_str(&read_text(path)?)?;
        ensure!(!file.pass.is_empty(), "there is no [[pass]]");
        let folder = path.parent().unwrap_or(Path::new(""));
        self.fill = self.fill.or(file.fill);
        for (name, target) in &file.save {
            let target = if is_dash(target) { target.clone() } else { folder.join(target) };
            self.saves.push((name.clone(), target));
        }
        for (name, source) in &file.buffers {
            let input = Input::parse(&typed(source), folder).with_context(|| format!("buffer `{name}`"))?;
            self.inputs.entry(name.clone()).or_insert(input);
        }
        for (table, number) in file.pass.iter().zip(1..) {
            let source = preprocessing.source(&folder.join(&table.kernel), file.preprocessor(table, folder));
            let pass = source.and_then(|source| table.pass(source, number, folder, &mut self.inputs));
            self.passes.push(pass.with_context(|| format!("pass {number}"))?);
        }
        Ok(())
    }
}

impl PassesFile {
    fn preprocessor(&self, pass: &PassTable, folder: &Path) -> Preprocessor {
        let mut preprocessor = Preprocessor::default();
        for include in &self.include {
            preprocessor = preprocessor.include(folder.join(include));
        }
        for (name, value) in self.define.iter().chain(&pass.define) {
            preprocessor = preprocessor.define(name, &typed(value));
        }
        preprocessor
    }
}

impl PassTable {
    /// A `bind` that is no buffer's name is an input for this pass alone, and joins `inputs`.
    fn pass(&self, source: Source, number: usize, folder: &Path, inputs: &mut BTreeMap<String, Input>) -> Result<Pass> {
        let dimensions = |value| extent(typed(value).trim_matches(['[', ']']));
        let grid = match (&self.groups, &self.threads, &self.indirect) {
            (Some(groups), None, None) => PassGrid::Groups(dimensions(groups)?),
            (None, Some(threads), None) => PassGrid::Threads(dimensions(threads)?),
            (None, None, Some(buffer)) => PassGrid::Indirect(buffer.clone()),
            _ => bail!("give exactly one of groups, threads and indirect"),
        };
        let grid_text = self.groups.as_ref().or(self.threads.as_ref()).and_then(toml::Value::as_str);
        let mut aliases = BTreeMap::new();
        for (variable, value) in &self.bind {
            let mut buffer = typed(value);
            if !inputs.contains_key(&buffer) {
                let input = Input::parse(&buffer, folder)
                    .with_context(|| format!("`{variable}` is not bound to one of [buffers]"))?;
                buffer = format!("{variable} of pass {number}");
                inputs.insert(buffer.clone(), input);
            }
            aliases.insert(variable.clone(), buffer);
        }
        let overrides = self.set.iter().map(|(name, value)| override_value(name, &typed(value)));
        Ok(Pass {
            source,
            entry: self.entry.clone(),
            overrides: overrides.collect::<Result<_>>()?,
            grid,
            ambiguous_grid: grid_text.filter(|text| could_be_one_number(text)).map(String::from),
            aliases,
            windows: BTreeMap::new(),
            repeat: self.repeat.map_or(1, Into::into),
        })
    }
}
