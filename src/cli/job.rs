//! The arguments that `run` and `profile` share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::kernel::{KernelChoice, assignment};
use super::outputs::{Forms, Outputs, with_command};
use super::{DeviceChoice, size};
use crate::gpu::{Gpu, Options, Timeline};
use crate::job::data::{Input, Pattern};
use crate::job::files::{check_outputs, extension, is_stdout, save};
use crate::job::notation::{computed_extent, could_be_one_number};
use crate::job::{Capture, Job, Pass, PassGrid, Setting};
use crate::report::{Report, chrome_trace};
use crate::shader::Preprocessor;

#[derive(clap::Args)]
#[group(skip)]
pub struct JobArguments {
    /// A WGSL file, a TOML file of passes that share named buffers, or a capture
    #[arg(value_name = "KERNEL.wgsl|PASSES.toml|FILE.gpumem")]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub choice: DispatchChoice,
    /// Workgroups to launch
    #[arg(long, value_name = "X[,Y,Z]", conflicts_with = "threads")]
    groups: Option<String>,
    /// Invocations to launch, rounded up to whole workgroups
    #[arg(long, value_name = "X[,Y,Z]")]
    threads: Option<String>,
    #[command(flatten)]
    kernel: KernelChoice,
    /// Give a variable a .npy, .png, .json or .bin file, zeros:N, iota:N, rand:N (WxH for a texture), a JSON
    /// value, or for a sampler linear or nearest
    #[arg(long, value_name = "NAME=SOURCE", value_parser = assignment)]
    bind: Vec<(String, String)>,
    /// Supply whatever is left unbound: one element an invocation, and zero for uniforms
    #[arg(long, value_enum)]
    fill: Option<Pattern>,
    /// Save a variable as .npy, .png, .json or .bin; "-" prints it as JSON
    #[arg(long, value_name = "NAME=FILE", value_parser = assignment)]
    save: Vec<(String, String)>,
    /// Use managed memory for all arrays, and at most this much of the GPU's, such as 256MiB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    budget: Option<u64>,
    /// Give up on a kernel after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// Save the timeline as a Chrome trace, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    pub device: DeviceChoice,
    #[command(flatten)]
    outputs: Outputs,
}

/// A part of a capture.
#[derive(clap::Args)]
pub struct DispatchChoice {
    /// Of a captured program, only the kernel of this name, or those whose names contain it
    #[arg(long, value_name = "NAME", alias = "kernel")]
    pub kernel_name: Option<String>,
    /// Of a capture, only this dispatch, by the number that `gpumem export FILE` lists
    #[arg(long, value_name = "N", conflicts_with = "kernel_name")]
    dispatch: Option<usize>,
}

impl DispatchChoice {
    pub fn narrow(&self, capture: Capture) -> Result<Capture> {
        Ok(match &self.kernel_name {
            Some(name) => capture.only(name)?,
            None => capture,
        })
    }

    /// `capture` has been narrowed.
    pub fn number(&self, capture: &Capture) -> Result<usize> {
        self.dispatch.map_or_else(|| capture.obvious_dispatch(), Ok)
    }
}

/// The values of one combination, and the job that they make.
type ReadVariant = (BTreeMap<String, Setting>, Result<Job>);

pub fn seconds(text: &str) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(text.trim_end_matches('s').parse()?).ok();
    duration.filter(|duration| !duration.is_zero()).context("expected a positive number")
}

impl JobArguments {
    fn file(&self) -> Result<&Path> {
        self.file.as_deref().context("give a WGSL file, a TOML file of passes or a capture; see --help")
    }

    fn is_capture(&self) -> bool {
        self.file.as_deref().is_some_and(Capture::is_at)
    }

    /// Whether anything is given that is about one launch.
    pub fn describes_launch(&self) -> bool {
        let has_grid = self.groups.is_some() || self.threads.is_some();
        let has_data = !self.bind.is_empty() || !self.save.is_empty() || self.fill.is_some() || self.budget.is_some();
        let has_settings = !self.kernel.is_default() || self.kernel.has_defines();
        has_grid || has_data || has_settings || self.choice.dispatch.is_some()
    }

    /// Checks that the reports can be written, and replace none of `inputs`.
    pub fn check_reports<'a>(
        &'a self,
        forms: Forms,
        more: impl Iterator<Item = &'a Path>,
        inputs: &[&Path],
    ) -> Result<()> {
        self.outputs.check(forms, &[])?;
        let inputs = Vec::from_iter(inputs.iter().copied().chain(self.file.as_deref()));
        check_outputs(self.reports().chain(more), &inputs)
    }

    /// The capture, if the file is one and no single launch of it is meant.
    pub fn whole_capture(&self) -> Result<Option<Capture>> {
        if !self.is_capture() || self.describes_launch() {
            return Ok(None);
        }
        Ok(Some(self.with_timeout(self.choice.narrow(Capture::open(self.file()?)?)?)))
    }

    pub fn with_timeout(&self, capture: Capture) -> Capture {
        self.timeout.into_iter().fold(capture, Capture::timeout)
    }

    /// Reads the job, and checks that all its outputs can be written. The command also reads `other_inputs`.
    pub fn read(&self, forms: Forms, other_inputs: &[&Path]) -> Result<Job> {
        self.read_with(&self.kernel, forms, other_inputs)
    }

    /// As [`Self::read`], for each combination of the values that overrides and macros list.
    pub fn read_variants(&self, forms: Forms, other_inputs: &[&Path]) -> Result<Vec<ReadVariant>> {
        ensure!(
            self.save.is_empty() && self.trace.is_none(),
            "variants are not saved or traced; run the best one for that"
        );
        let choices = self.kernel.combinations()?;
        ensure!(
            choices.len() > 1,
            "there is nothing to try; list values, as in --set TILE=8,16,32 or --define ITEMS=1,4"
        );
        // A value that is no number is a slip in typing, and not a variant that fails.
        choices.iter().try_for_each(|choice| choice.overrides().map(drop))?;
        let variant = |choice: &KernelChoice| {
            let set = choice.settings().into_iter().map(|(name, value)| (name, value.as_str().into())).collect();
            (set, self.read_with(choice, forms, other_inputs))
        };
        Ok(choices.iter().map(variant).collect())
    }

    fn read_with(&self, kernel: &KernelChoice, forms: Forms, other_inputs: &[&Path]) -> Result<Job> {
        self.outputs.check(forms, &[])?;
        let job = self.job(kernel)?;
        let never_replaced = job.source_files().chain(other_inputs.iter().copied());
        check_outputs(self.reports().chain(job.saved_files()), &Vec::from_iter(never_replaced))?;
        check_outputs(self.reports(), &Vec::from_iter(job.data_files().map(|(_, path)| path)))?;
        Ok(job)
    }

    fn job(&self, kernel: &KernelChoice) -> Result<Job> {
        let file = self.file()?;
        let mut job = Job::without_passes(file);
        job.fill = self.fill;
        job.is_all_managed = self.budget.is_some();
        job.is_timed = self.trace.is_some();
        job.timeout = self.timeout;
        for (name, source) in &self.bind {
            let input = Input::parse(source, Path::new("")).with_context(|| format!("--bind {name}"))?;
            ensure!(job.inputs.insert(name.clone(), input).is_none(), "`{name}` is bound twice");
        }
        ensure!(
            self.is_capture() || (self.choice.kernel_name.is_none() && self.choice.dispatch.is_none()),
            "--kernel-name and --dispatch are for a capture; choose an entry point with --entry"
        );
        if self.is_capture() {
            self.add_captured_pass(kernel, &mut job)?;
        } else if extension(file) == "toml" {
            ensure!(
                self.groups.is_none() && self.threads.is_none() && kernel.is_default(),
                "each [[pass]] has its own groups, threads, entry and set, so they cannot be given on the command line"
            );
            job.read_passes(&kernel.preprocessing())?;
        } else {
            job.passes.push(self.pass(kernel)?);
        }
        job.saves.extend(self.save.iter().map(|(name, path)| (name.clone(), path.into())));
        Ok(job)
    }

    /// What `job` has already wins over what was captured.
    fn add_captured_pass(&self, kernel: &KernelChoice, job: &mut Job) -> Result<()> {
        ensure!(kernel.entry.is_none(), "choose a captured kernel with --kernel-name");
        let capture = self.choice.narrow(Capture::open(&job.path)?)?;
        let captured = capture.job(self.choice.number(&capture)?)?;
        job.add_captured(captured, &kernel.settings(), self.grid(kernel)?)
    }

    fn typed_grid(&self) -> Option<&String> {
        self.groups.as_ref().or(self.threads.as_ref())
    }

    fn grid(&self, kernel: &KernelChoice) -> Result<Option<PassGrid>> {
        let Some(typed) = self.typed_grid() else { return Ok(None) };
        let flag = if self.groups.is_some() { "--groups" } else { "--threads" };
        let counts = computed_extent(typed, &kernel.settings()).with_context(|| format!("{flag} {typed}"))?;
        Ok(Some(if self.groups.is_some() { PassGrid::Groups(counts) } else { PassGrid::Threads(counts) }))
    }

    fn pass(&self, kernel: &KernelChoice) -> Result<Pass> {
        let source = kernel.preprocessing().source(self.file()?, Preprocessor::default())?;
        Ok(Pass {
            source,
            entry: kernel.entry.clone(),
            overrides: kernel.overrides()?,
            grid: self.grid(kernel)?.context("say how much to launch, with --threads X[,Y,Z] or --groups X[,Y,Z]")?,
            ambiguous_grid: self.typed_grid().filter(|typed| could_be_one_number(typed)).cloned(),
            aliases: BTreeMap::new(),
            windows: BTreeMap::new(),
            repeat: 1,
        })
    }

    pub fn open_gpu(&self, is_for_timing: bool) -> Result<Gpu> {
        let gpu = Gpu::open_with(&Options { pin_driver_threads: is_for_timing, ..self.device.options() })?;
        if let Some(bytes) = self.budget {
            gpu.set_managed_budget(bytes)?;
        }
        Ok(gpu)
    }

    fn reports(&self) -> impl Iterator<Item = &Path> {
        self.outputs.paths().chain(self.trace.as_deref())
    }

    /// Whether an output takes the place of the text.
    pub fn takes_stdout(&self, job: Option<&Job>) -> bool {
        self.reports().chain(job.into_iter().flat_map(Job::saved_files)).any(is_stdout)
    }

    pub fn check_no_trace(&self) -> Result<()> {
        ensure!(self.trace.is_none(), "the profile of a program has no timeline; trace `gpumem run` of its capture");
        Ok(())
    }

    pub fn save_trace(&self, timeline: &Timeline) -> Result<()> {
        let Some(path) = &self.trace else { return Ok(()) };
        save(path, |file| file.write_all(chrome_trace(timeline).as_bytes()))
    }

    pub fn deliver(&self, job: Option<&Job>, report: Report) -> Result<()> {
        self.outputs.deliver_saved(&with_command(report), !self.takes_stdout(job))
    }
}
