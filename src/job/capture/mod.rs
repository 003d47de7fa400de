//! Capture files: the dispatches of a whole program, each of which can become a [`Job`](super::Job).

mod archive;
pub(crate) mod binding;
mod dispatch;
mod edit;
mod export;
mod flows;
mod kernel;
pub(crate) mod manifest;
mod profile;
mod replay;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub(crate) use archive::ArchiveWriter;
pub use replay::{Agreement, KernelReplay};

use super::error::JobError;
use super::prepare::list;
use crate::profile::{CapturedProgram, LeftOut};
use archive::Archive;
use binding::Omission;
use kernel::CapturedKernel;
use manifest::Manifest;

/// A file that `gpumem capture` saved.
///
/// ```
/// use gpumem::job::Capture;
///
/// let capture = Capture::open("tests/fixtures/capture-1.gpumem")?;
/// let profile = capture.profile(&gpumem::Gpu::open()?, &Default::default())?;
/// assert!(profile.kernels.iter().all(|kernel| kernel.calls > 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Capture {
    path: PathBuf,
    archive: Archive,
    manifest: Manifest,
    /// As in the manifest.
    kernels: Vec<CapturedKernel>,
    /// Those of them that are wanted.
    chosen: Vec<usize>,
    is_timed: bool,
    timeout: Option<std::time::Duration>,
}

/// What a capture holds of one kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelCalls {
    /// Its label, or a name made from its source.
    pub name: String,
    /// How often it was dispatched.
    pub calls: u64,
    /// The dispatches whose data was kept, by their numbers.
    pub kept: Vec<usize>,
}

impl Capture {
    /// Reads the index and the shaders. Data is read as it is needed.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, JobError> {
        let path = path.as_ref();
        let capture = File::open(path).map_err(Into::into).and_then(|file| Self::read(file, path));
        capture.with_context(|| format!("cannot read {}", path.display())).map_err(JobError)
    }

    /// Whether the file at `path` is meant to be a capture: by its name, or as it is a zip.
    pub(crate) fn is_at(path: &Path) -> bool {
        let is_zip = || path.is_file() && File::open(path).is_ok_and(|file| zip::ZipArchive::new(file).is_ok());
        super::files::extension(path) == "gpumem" || is_zip()
    }

    pub(crate) fn read(file: File, path: &Path) -> Result<Self> {
        let (archive, manifest) = Archive::open(file)?;
        let kernels = kernel::read_all(&archive, &manifest)?;
        let chosen = (0..kernels.len()).collect();
        Ok(Self { path: path.into(), archive, manifest, kernels, chosen, is_timed: false, timeout: None })
    }

    /// Keeps the kernel called `name`, or else all whose names contain it, in any case.
    pub fn only(mut self, name: &str) -> Result<Self, JobError> {
        let those = |is_wanted: &dyn Fn(&str) -> bool| {
            Vec::from_iter(self.chosen.iter().copied().filter(|kernel| is_wanted(&self.kernels[*kernel].name)))
        };
        let mut chosen = those(&|own| own == name);
        if chosen.is_empty() {
            chosen = those(&|own| own.to_lowercase().contains(&name.to_lowercase()));
        }
        if chosen.is_empty() {
            return Err(JobError(anyhow::anyhow!("no kernel is called `{name}`; there are {}", self.chosen_names())));
        }
        self.chosen = chosen;
        Ok(self)
    }

    /// Drops the kernels that a recorder's filter left out whole, unless those are all.
    pub(crate) fn without_filtered(mut self) -> Self {
        let mut passed = BTreeSet::new();
        for (kind, kept) in self.manifest.kinds.iter().zip(self.kept_counts()) {
            if kept > 0 || kind.omission != Some(Omission::Filter) {
                passed.insert(kind.kernel);
            }
        }
        if !passed.is_empty() {
            self.chosen.retain(|kernel| passed.contains(kernel));
        }
        self
    }

    /// Has a profile time each kept dispatch on the adapter, as it does anyway on a real GPU.
    pub fn timed(mut self) -> Self {
        self.is_timed = true;
        self
    }

    /// Gives up on a kernel after this long.
    pub fn timeout(mut self, timeout: std::time::Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// In the order of their first dispatch.
    pub fn kernels(&self) -> Vec<KernelCalls> {
        let mut all = Vec::from_iter(self.kernels.iter().map(|kernel| KernelCalls {
            name: kernel.name.clone(),
            calls: 0,
            kept: Vec::new(),
        }));
        self.manifest.kinds.iter().for_each(|kind| all[kind.kernel].calls += kind.calls);
        (0..self.manifest.dispatches.len()).for_each(|index| all[self.manifest.kernel_of(index)].kept.push(index + 1));
        self.chosen.iter().map(|kernel| all[*kernel].clone()).collect()
    }

    fn chosen_names(&self) -> String {
        list(self.chosen.iter().map(|kernel| self.kernels[*kernel].name.as_str()))
    }

    /// The number of the largest kept dispatch, if there is only one kernel.
    pub(crate) fn obvious_dispatch(&self) -> Result<usize> {
        let [kernel] = &self.kernels()[..] else {
            bail!(
                "choose one kernel with --kernel-name, or one dispatch with --dispatch; there are {}",
                self.chosen_names()
            )
        };
        let groups = |number: &usize| crate::dispatch::volume(self.manifest.dispatches[number - 1].groups);
        let largest = kernel.kept.iter().copied().rev().max_by_key(groups);
        largest.with_context(|| format!("the capture has no data of `{}`", kernel.name))
    }

    /// By index, those of the chosen kernels.
    fn chosen_dispatches(&self) -> Vec<usize> {
        let is_chosen = |index: &usize| self.chosen.binary_search(&self.manifest.kernel_of(*index)).is_ok();
        (0..self.manifest.dispatches.len()).filter(is_chosen).collect()
    }

    /// By kind.
    fn kept_counts(&self) -> Vec<u64> {
        let mut kept = vec![0; self.manifest.kinds.len()];
        self.manifest.dispatches.iter().for_each(|dispatch| kept[dispatch.kind] += 1);
        kept
    }

    /// By kind: the calls that each of its kept dispatches stands for.
    fn weights(&self) -> Vec<f64> {
        self.manifest.kinds.iter().zip(self.kept_counts()).map(|(kind, kept)| kind.calls as f64 / kept as f64).collect()
    }

    /// What was captured, and what was not.
    pub fn program(&self) -> CapturedProgram {
        let mut left_out: BTreeMap<(usize, Omission), u64> = BTreeMap::new();
        for (kind, kept) in self.manifest.kinds.iter().zip(self.kept_counts()) {
            // Where a kind has data, it is only a repeat that a filter left out.
            let omission = match kind.omission {
                Some(Omission::Filter) | None if kept > 0 => continue,
                omission => omission.unwrap_or(Omission::Unfinished),
            };
            if kind.calls > kept && self.chosen.binary_search(&kind.kernel).is_ok() {
                *left_out.entry((kind.kernel, omission)).or_default() += kind.calls - kept;
            }
        }
        let left_out = left_out.into_iter().map(|((kernel, omission), dispatches)| LeftOut {
            kernel: self.kernels[kernel].name.clone(),
            dispatches,
            reason: omission.reason().into(),
        });
        CapturedProgram {
            name: self.manifest.program.clone(),
            adapters: self.manifest.adapters.clone(),
            ending: self.manifest.ending,
            is_partial: self.manifest.ending.is_early(),
            frames: self.manifest.frames,
            dispatches: self.kernels().iter().map(|kernel| kernel.calls).sum(),
            dispatches_kept: self.chosen_dispatches().len() as u64,
            left_out: left_out.collect(),
        }
    }
}
