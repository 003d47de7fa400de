//! A job with its kernels parsed and its inputs read, before anything runs.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use super::data::{Input, Output};
use super::description::{Job, Pass, PassGrid};
use super::error::JobError;
use super::notation::shell_word;
use super::supply::{Loaded, Supply, Uses, volume};
use crate::gpu::Gpu;
use crate::launch::{Kernel, Launch};
use crate::shader::{Entry, KernelId, Shader};

/// A job whose kernels, inputs and outputs have been checked, ready to run or to profile.
pub struct PreparedJob<'a> {
    pub(super) job: &'a Job,
    pub(super) passes: Vec<PreparedPass<'a>>,
    pub(super) supplies: BTreeMap<String, Supply>,
    pub(super) outputs: Vec<(&'a str, Output)>,
    notes: Vec<String>,
}

pub(super) struct PreparedPass<'a> {
    pub(super) pass: &'a Pass,
    pub(super) entry: Entry,
    pub(super) id: KernelId,
    /// As any adapter might take it.
    shader: Shader,
    /// As the adapter at hand does, once it is needed.
    kernel: OnceCell<Kernel>,
}

impl<'a> PreparedPass<'a> {
    pub(super) fn new(pass: &'a Pass) -> Result<Self> {
        let shader = Shader::parse(pass.source.clone(), naga::valid::Capabilities::all())?;
        let declared = || shader.variable_names();
        if let Some(unknown) = pass.aliases.keys().find(|name| !declared().any(|known| known == *name)) {
            bail!("{} has no variable `{unknown}`; it has {}", pass.source.name(), list(declared()));
        }
        let overrides = Vec::from_iter(pass.overrides.clone());
        let entry = shader.entry(pass.entry.as_deref(), &overrides)?;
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
        let id = KernelId::new(&pass.source, &entry.name, &overrides);
        Ok(Self { pass, entry, id, shader, kernel: OnceCell::new() })
    }

    /// The launch, less its arguments and grid. A job only ever has one `gpu`.
    pub(super) fn launch<'b>(&self, gpu: &Gpu) -> Result<Launch<'b>> {
        let kernel = match self.kernel.get() {
            Some(kernel) => kernel,
            None => {
                let kernel = gpu.kernel(self.pass.source.clone())?;
                self.kernel.get_or_init(|| kernel)
            }
        };
        let mut launch = kernel.launch();
        if let Some(entry) = &self.pass.entry {
            launch = launch.entry(entry);
        }
        for (name, value) in &self.pass.overrides {
            launch = launch.set(name, *value);
        }
        Ok(launch)
    }

    pub(super) fn written_names(&self) -> Vec<&str> {
        let written = self.entry.variables.iter().filter(|variable| variable.written);
        written.map(|variable| self.buffer_of(&variable.name)).collect()
    }

    pub(super) fn buffer_names(&self) -> impl Iterator<Item = &str> {
        self.entry.variables.iter().map(|variable| self.buffer_of(&variable.name))
    }

    pub(super) fn buffer_of<'b>(&'b self, variable: &'b str) -> &'b str {
        self.pass.buffer_of(variable)
    }

    pub(super) fn threads(&self) -> [u64; 3] {
        match self.pass.grid {
            PassGrid::Threads(threads) => threads,
            PassGrid::Groups(groups) => {
                std::array::from_fn(|axis| groups[axis].saturating_mul(self.entry.workgroup_size[axis].into()))
            }
            PassGrid::Indirect(_) => self.entry.workgroup_size.map(u64::from),
        }
    }
}

pub(super) fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: BTreeSet<String> = names.map(|name| format!("`{name}`")).collect();
    if names.is_empty() { "none".into() } else { Vec::from_iter(names).join(", ") }
}

impl Job {
    /// Reads the inputs, and finds all that would stop the job, such as an output that cannot be written.
    pub fn prepare(&self) -> Result<PreparedJob<'_>, JobError> {
        PreparedJob::new(self).map_err(JobError)
    }
}

impl<'a> PreparedJob<'a> {
    fn new(job: &'a Job) -> Result<Self> {
        job.check_saves()?;
        let passes = job.passes.iter().map(PreparedPass::new).collect::<Result<Vec<_>>>()?;
        let mut uses = uses_by_name(&passes);
        if let Some(threads) = job.fill_threads {
            uses.values_mut().for_each(|uses| uses.threads = threads);
        }
        check_names(job, &passes, &uses)?;
        if job.fill.is_none() {
            check_all_bound(job, &uses)?;
        }
        let mut notes = Vec::new();
        let mut inputs = BTreeMap::new();
        for (name, seed) in BTreeSet::from_iter(uses.keys().chain(&job.seeded_names)).into_iter().zip(1..) {
            let Some(uses) = uses.get(name) else { continue };
            inputs.insert(name.clone(), uses.load(job, name, seed, &mut notes)?);
        }
        let mut outputs = Vec::new();
        for (name, path) in &job.saves {
            let Some(Loaded::Memory { contents, .. }) = inputs.get(name) else {
                bail!("cannot save `{name}`: the kernels use only {}", list(inputs.keys().map(String::as_str)));
            };
            let output = uses[name]
                .forms()
                .and_then(|forms| Output::plan(path, &forms[0], contents, uses[name].threads))
                .with_context(|| format!("cannot save `{name}` as {}", path.display()))?;
            outputs.push((name.as_str(), output));
        }
        let supplies = inputs.into_iter().map(|(name, loaded)| (name, loaded.into())).collect();
        Ok(Self { job, passes, supplies, outputs, notes })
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
    let declared = passes.iter().flat_map(|pass| pass.shader.variable_names().map(|name| pass.buffer_of(name)));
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
        hints += &format!("  --bind {name}={}\n", shell_word(&example));
    }
    ensure!(
        unbound.is_empty(),
        "nothing is bound to {}. Add, with your own data:\n{hints}\
         or supply all that is unbound with --fill zeros or --fill rand",
        list(unbound.iter().map(|(name, _)| name.as_str()))
    );
    Ok(())
}
