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
use crate::job::{Job, Pass, PassGrid, Setting};
use crate::report::{Report, chrome_trace};
use crate::shader::Preprocessor;

#[derive(clap::Args)]
#[group(skip)]
pub struct JobArguments {
    /// A WGSL file, or a TOML file of passes that share named buffers
    #[arg(value_name = "KERNEL.wgsl|PASSES.toml")]
    file: PathBuf,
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
    timeout: Option<Duration>,
    /// Save the timeline as a Chrome trace, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceChoice,
    #[command(flatten)]
    outputs: Outputs,
}

/// The values of one combination, and the job that they make.
type ReadVariant = (BTreeMap<String, Setting>, Result<Job>);

fn seconds(text: &str) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(text.trim_end_matches('s').parse()?).ok();
    duration.filter(|duration| !duration.is_zero()).context("expected a positive number")
}

impl JobArguments {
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
        let mut job = Job::without_passes(&self.file);
        job.fill = self.fill;
        job.is_all_managed = self.budget.is_some();
        job.is_timed = self.trace.is_some();
        job.timeout = self.timeout;
        for (name, source) in &self.bind {
            let input = Input::parse(source, Path::new("")).with_context(|| format!("--bind {name}"))?;
            ensure!(job.inputs.insert(name.clone(), input).is_none(), "`{name}` is bound twice");
        }
        if extension(&self.file) == "toml" {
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

    fn pass(&self, kernel: &KernelChoice) -> Result<Pass> {
        let source = kernel.preprocessing().source(&self.file, Preprocessor::default())?;
        let typed = self.groups.as_ref().or(self.threads.as_ref());
        let typed = typed.context("say how much to launch, with --threads X[,Y,Z] or --groups X[,Y,Z]")?;
        let flag = if self.groups.is_some() { "--groups" } else { "--threads" };
        let counts = computed_extent(typed, &kernel.settings()).with_context(|| format!("{flag} {typed}"))?;
        Ok(Pass {
            source,
            entry: kernel.entry.clone(),
            overrides: kernel.overrides()?,
            grid: if self.groups.is_some() { PassGrid::Groups(counts) } else { PassGrid::Threads(counts) },
            ambiguous_grid: could_be_one_number(typed).then(|| typed.clone()),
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
    pub fn takes_stdout(&self, job: &Job) -> bool {
        self.reports().chain(job.saved_files()).any(is_stdout)
    }

    pub fn save_trace(&self, timeline: &Timeline) -> Result<()> {
        let Some(path) = &self.trace else { return Ok(()) };
        save(path, |file| file.write_all(chrome_trace(timeline).as_bytes()))
    }

    /// For a command that saves no buffer.
    pub fn deliver_alone(&self, report: Report) -> Result<()> {
        self.outputs.deliver(report)
    }

    pub fn deliver(&self, job: &Job, report: Report) -> Result<()> {
        self.outputs.deliver_saved(&with_command(report), !self.takes_stdout(job))
    }
}
