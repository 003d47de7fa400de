//! A job with its kernels parsed and its inputs read, before anything runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::data::{Input, Output};
use super::description::{Job, Pass, PassGrid};
use super::error::JobError;
use super::supply::{Supply, Uses, volume};
use crate::gpu::Gpu;
use crate::launch::{Kernel, Launch};
use crate::shader::Entry;

/// A job whose kernels, inputs and outputs have been checked, ready to run or to profile.
pub struct PreparedJob<'a> {
    pub(super) gpu: &'a Gpu,
    pub(super) job: &'a Job,
    pub(super) passes: Vec<PreparedPass<'a>>,
    pub(super) supplies: BTreeMap<String, Supply>,
    pub(super) outputs: Vec<(&'a str, Output)>,
    notes: Vec<String>,
}

pub(super) struct PreparedPass<'a> {
    pub(super) pass: &'a Pass,
    pub(super) entry: Arc<Entry>,
    kernel: Kernel,
}

impl<'a> PreparedPass<'a> {
    fn new(gpu: &Gpu, pass: &'a Pass) -> Result<Self> {
        let kernel = gpu.kernel(pass.source.clone())?;
        let declared = || kernel.shader().variable_names();
        if let Some(unknown) = pass.aliases.keys().find(|name| !declared().any(|known| known == *name)) {
            bail!("{} has no variable `{unknown}`; it has {}", pass.source.name(), list(declared()));
        }
        let entry = configure(&kernel, pass).reflect()?;
        if let Some(text) = &pass.ambiguous_grid
            && !entry.reads_y_or_z()
        {
            bail!(
                "commas separate dimensions, but `{}` never reads its y or z; write `{text}` as {}, or as {} for a grid",
                entry.name,
                text.replace(',', ""),
                text.replace(',', "x")
            );
        }
        Ok(Self { pass, entry, kernel })
    }

    /// The launch, less its arguments and grid.
    pub(super) fn launch<'b>(&self) -> Launch<'b> {
        configure(&self.kernel, self.pass)
    }

    /// The name of what is bound to `variable`.
    pub(super) fn buffer_of<'b>(&'b self, variable: &'b str) -> &'b str {
        self.pass.aliases.get(variable).map_or(variable, String::as_str)
    }

    fn threads(&self) -> [u64; 3] {
        match self.pass.grid {
            PassGrid::Threads(threads) => threads,
            PassGrid::Groups(groups) => {
                std::array::from_fn(|axis| groups[axis].saturating_mul(self.entry.workgroup_size[axis].into()))
            }
            PassGrid::Indirect(_) => self.entry.workgroup_size.map(u64::from),
        }
    }
}

fn configure<'a>(kernel: &Kernel, pass: &Pass) -> Launch<'a> {
    let launch = pass.entry.iter().fold(kernel.launch(), |launch, entry| launch.entry(entry));
    pass.overrides.iter().fold(launch, |launch, (name, value)| launch.set(name, *value))
}

pub(super) fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: BTreeSet<String> = names.map(|name| format!("`{name}`")).collect();
    if names.is_empty() { "none".into() } else { Vec::from_iter(names).join(", ") }
}

impl Job {
    /// Reads the inputs, and finds all that would stop the job, such as an output that cannot be written.
    pub fn prepare<'a>(&'a self, gpu: &'a Gpu) -> Result<PreparedJob<'a>, JobError> {
        PreparedJob::new(gpu, self).map_err(JobError)
    }
}

impl<'a> PreparedJob<'a> {
    fn new(gpu: &'a Gpu, job: &'a Job) -> Result<Self> {
        job.check_saves()?;
        let passes = job.passes.iter().map(|pass| PreparedPass::new(gpu, pass)).collect::<Result<Vec<_>>>()?;
        let uses = uses_by_name(&passes);
        check_names(job, &passes, &uses)?;
        if job.fill.is_none() {
            check_all_bound(job, &uses)?;
        }
        let mut notes = Vec::new();
        let mut supplies = BTreeMap::new();
        for ((name, uses), seed) in uses.iter().zip(1..) {
            supplies.insert(name.clone(), uses.supply(gpu, job, name, seed, &mut notes)?);
        }
        let mut outputs = Vec::new();
        for (name, path) in &job.saves {
            let Some(Supply::Memory { form, contents, .. }) = supplies.get(name) else {
                bail!("cannot save `{name}`: the kernels use only {}", list(supplies.keys().map(String::as_str)));
            };
            let output = Output::plan(path, form, contents, uses[name].threads)
                .with_context(|| format!("cannot save `{name}` as {}", path.display()))?;
            outputs.push((name.as_str(), output));
        }
        Ok(Self { gpu, job, passes, supplies, outputs, notes })
    }

    /// What was converted in the inputs, and which were left zero.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

fn uses_by_name<'a>(passes: &'a [PreparedPass<'_>]) -> BTreeMap<String, Uses<'a>> {
    let mut by_name: BTreeMap<String, Uses<'a>> = BTreeMap::new();
    for pass in passes {
        for variable in &pass.entry.variables {
            let uses = by_name.entry(pass.buffer_of(&variable.name).into()).or_default();
            uses.variables.push(variable);
            uses.threads = std::cmp::max_by_key(uses.threads, pass.threads(), |threads| volume(*threads));
        }
    }
    by_name
}

fn check_names(job: &Job, passes: &[PreparedPass<'_>], uses: &BTreeMap<String, Uses<'_>>) -> Result<()> {
    for pass in &job.passes {
        if let PassGrid::Indirect(name) = &pass.grid
            && !uses.contains_key(name)
        {
            bail!("no pass uses the indirect counts `{name}`; give counts that no kernel computes as `groups`");
        }
    }
    let declared =
        passes.iter().flat_map(|pass| pass.kernel.shader().variable_names().map(|name| pass.buffer_of(name)));
    let declared: Vec<&str> = declared.collect();
    if let Some(unknown) = job.inputs.keys().find(|name| !declared.contains(&name.as_str())) {
        bail!("no kernel has a variable `{unknown}`; there are {}", list(declared.into_iter()));
    }
    Ok(())
}

fn check_all_bound(job: &Job, uses: &BTreeMap<String, Uses<'_>>) -> Result<()> {
    let unbound: Vec<_> = uses.iter().filter(|(name, _)| !job.inputs.contains_key(*name)).collect();
    let mut hints = String::new();
    for (name, uses) in &unbound {
        let example = Input::example(uses.forms()?.first(), volume(uses.threads));
        hints += &format!("  --bind {name}={example}\n");
    }
    ensure!(
        unbound.is_empty(),
        "nothing is bound to {}. Add, with your own data:\n{hints}\
         or supply all that is unbound with --fill zeros or --fill rand",
        list(unbound.iter().map(|(name, _)| name.as_str()))
    );
    Ok(())
}
