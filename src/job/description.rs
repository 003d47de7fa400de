//! What a job launches, reads and saves. Nothing here needs a GPU.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::data::{Input, Pattern};
use super::error::JobError;
use super::files::{check_outputs, is_same_file, read_text};
use crate::shader::{Preprocessor, Source};

/// Passes that share named buffers.
#[derive(Clone, Debug)]
pub struct Job {
    pub(crate) passes: Vec<Pass>,
    pub(crate) inputs: BTreeMap<String, Input>,
    pub(crate) saves: Vec<(String, PathBuf)>,
    pub(crate) fill: Option<Pattern>,
    /// The grid that `fill` sizes arrays for, if not the job's own.
    pub(crate) fill_threads: Option<[u64; 3]>,
    /// A random input's seed is its place among these and the job's own. Variants of a job thus get the same data.
    pub(crate) seeded_names: BTreeSet<String>,
    /// Whether a profile must leave the results, even if nothing saves them.
    pub(crate) keeps_results: bool,
    /// The file that it was read from.
    pub(crate) path: PathBuf,
    pub(crate) is_all_managed: bool,
    pub(crate) is_timed: bool,
    pub(crate) timeout: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(crate) struct Pass {
    pub(crate) source: Source,
    pub(crate) entry: Option<String>,
    pub(crate) overrides: BTreeMap<String, f64>,
    pub(crate) grid: PassGrid,
    /// The grid as it was typed, if that reads as one number too.
    pub(crate) ambiguous_grid: Option<String>,
    /// Variables that take a buffer of another name.
    pub(crate) aliases: BTreeMap<String, String>,
    /// Variables that see only these bytes of their buffer, which need not be whole elements.
    pub(crate) windows: BTreeMap<String, Range<usize>>,
    pub(crate) repeat: u32,
}

#[derive(Clone, Debug)]
pub(crate) enum PassGrid {
    Groups([u64; 3]),
    Threads([u64; 3]),
    /// The name of the buffer that holds the counts.
    Indirect(String),
}

/// Macros and folders that win over those which a file of passes gives.
#[derive(Default)]
pub(crate) struct Preprocessing {
    pub(crate) defines: Vec<(String, String)>,
    pub(crate) folders: Vec<PathBuf>,
}

impl Pass {
    /// The name of what is bound to `variable`.
    pub(super) fn buffer_of<'a>(&'a self, variable: &'a str) -> &'a str {
        self.aliases.get(variable).map_or(variable, String::as_str)
    }
}

impl Preprocessing {
    pub(crate) fn source(&self, path: &Path, preprocessor: Preprocessor) -> Result<Source> {
        Ok(self.survey(path, preprocessor)?.with_every_macro_defined()?)
    }

    /// As [`Self::source`], whatever macros it lacks.
    pub(crate) fn survey(&self, path: &Path, mut preprocessor: Preprocessor) -> Result<Source> {
        for (name, value) in &self.defines {
            preprocessor = preprocessor.define(name, value);
        }
        for folder in &self.folders {
            preprocessor = preprocessor.include(folder);
        }
        let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(preprocessor.reader(read_text).survey(path, &text)?)
    }
}

impl Job {
    pub(crate) fn without_passes(path: &Path) -> Self {
        Self {
            passes: Vec::new(),
            inputs: BTreeMap::new(),
            saves: Vec::new(),
            fill: None,
            fill_threads: None,
            seeded_names: BTreeSet::new(),
            keeps_results: false,
            path: path.into(),
            is_all_managed: false,
            is_timed: false,
            timeout: None,
        }
    }

    /// Gives the buffer `name` another input, written as for `--bind`: a file, `rand:1M` or a JSON value.
    pub fn bind(mut self, name: &str, source: &str) -> Result<Self, JobError> {
        let input = Input::parse(source, Path::new("")).with_context(|| format!("buffer `{name}`"));
        self.inputs.insert(name.into(), input.map_err(JobError)?);
        Ok(self)
    }

    /// Sets an override in every pass.
    pub fn set(mut self, name: &str, value: f64) -> Self {
        self.passes.iter_mut().for_each(|pass| _ = pass.overrides.insert(name.into(), value));
        self
    }

    /// Ignores the file's `[save]`, so that nothing is written or printed.
    pub fn without_saves(mut self) -> Self {
        self.saves.clear();
        self
    }

    /// Uses managed memory for every array, and not only for those that are too large to bind.
    pub fn in_managed_memory(mut self) -> Self {
        self.is_all_managed = true;
        self
    }

    /// Has a profile also run each launch on the adapter, for its time and a timeline.
    pub fn timed(mut self) -> Self {
        self.is_timed = true;
        self
    }

    /// Gives up on a kernel after this long. Copies may take longer.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// The shaders and the file of passes.
    pub(crate) fn source_files(&self) -> impl Iterator<Item = &Path> {
        self.passes.iter().flat_map(|pass| pass.source.files()).chain([self.path.as_path()])
    }

    /// Each with the buffer that it fills.
    pub(crate) fn data_files(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.inputs.iter().filter_map(|(name, input)| match input {
            Input::File(path) => Some((name.as_str(), path.as_path())),
            _ => None,
        })
    }

    pub(crate) fn saved_files(&self) -> impl Iterator<Item = &Path> {
        self.saves.iter().map(|(_, path)| path.as_path())
    }

    /// A buffer may be saved over its own input, to update it in place, and over no other file that the job reads.
    pub(crate) fn check_saves(&self) -> Result<()> {
        check_outputs(self.saved_files(), &Vec::from_iter(self.source_files()))?;
        for (saved, path) in &self.saves {
            let readers = Vec::from_iter(self.data_files().filter(|(_, input)| is_same_file(input, path)));
            let is_own_input = readers.iter().any(|(reader, _)| reader == saved);
            if !is_own_input && let Some((reader, _)) = readers.first() {
                bail!("{} is the input of `{reader}`; save `{saved}` to another file", path.display());
            }
        }
        Ok(())
    }
}
