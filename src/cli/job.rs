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
use crate::job::notation::{could_be_one_number, extent};
use crate::job::{Job, Pass, PassGrid};
use crate::report::{Report, chrome_trace};
use crate::shader::Preprocessor;

#[derive(clap::Args)]
#[group(skip)]
pub struct JobArguments {
    /// A WGSL file, or a TOML file of passes that share named buffers
    #[arg(value_name = "KERNEL.wgsl|PASSES.toml")]
    file: PathBuf,
    /// Workgroups to launch
    #[arg(long, value_name = "X[,Y,Z]", value_parser = typed_extent, conflicts_with = "threads")]
    groups: Option<TypedExtent>,
    /// Invocations to launch, rounded up to whole workgroups
    #[arg(long, value_name = "X[,Y,Z]", value_parser = typed_extent)]
    threads: Option<TypedExtent>,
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

#[derive(Clone)]
struct TypedExtent {
    counts: [u64; 3],
    text: String,
}

fn typed_extent(text: &str) -> Result<TypedExtent> {
    Ok(TypedExtent { counts: extent(text)?, text: text.into() })
}

fn seconds(text: &str) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(text.trim_end_matches('s').parse()?).ok();
    duration.filter(|duration| !duration.is_zero()).context("expected a positive number")
}

impl JobArguments {
    /// Reads the job, and checks that all its outputs can be written. The command also reads `other_inputs`.
    pub fn read(&self, forms: Forms, other_inputs: &[&Path]) -> Result<Job> {
        self.outputs.check(forms, &[])?;
        let job = self.job()?;
        let never_replaced = job.source_files().chain(other_inputs.iter().copied());
        check_outputs(self.reports().chain(job.saved_files()), &Vec::from_iter(never_replaced))?;
        check_outputs(self.reports(), &Vec::from_iter(job.data_files().map(|(_, path)| path)))?;
        Ok(job)
    }

    fn job(&self) -> Result<Job> {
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
                self.groups.is_none() && self.threads.is_none() && self.kernel.is_default(),
                "each [[pass]] has its own groups, threads, entry and set, so they cannot be given on the command line"
            );
            job.read_passes(&self.kernel.preprocessing())?;
        } else {
            job.passes.push(self.pass()?);
        }
        job.saves.extend(self.save.iter().map(|(name, path)| (name.clone(), path.into())));
        Ok(job)
    }

    fn pass(&self) -> Result<Pass> {
        let source = self.kernel.preprocessing().source(&self.file, Preprocessor::default())?;
        let typed = self.groups.as_ref().or(self.threads.as_ref());
        let typed = typed.context("say how much to launch, with --threads X[,Y,Z] or --groups X[,Y,Z]")?;
        Ok(Pass {
            source,
            entry: self.kernel.entry.clone(),
            overrides: self.kernel.overrides()?,
            grid: if self.groups.is_some() { PassGrid::Groups(typed.counts) } else { PassGrid::Threads(typed.counts) },
            ambiguous_grid: could_be_one_number(&typed.text).then(|| typed.text.clone()),
            aliases: BTreeMap::new(),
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

    pub fn deliver(&self, job: &Job, report: Report) -> Result<()> {
        self.outputs.deliver_saved(&with_command(report), !self.takes_stdout(job))
    }
}
