//! A job with its kernels compiled and its inputs read, before anything runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use gpumem::shader::{Entry, Resource, Space, Variable};
use gpumem::wgpu::{AddressMode, FilterMode};
use gpumem::{Gpu, Kernel, Launch};

use super::job::{Job, Pass, PassGrid};
use crate::cli::data::{Contents, Form, Input, Output, Pattern};
use crate::cli::tell;

pub struct PreparedJob<'a> {
    pub steps: Vec<PreparedPass<'a>>,
    pub outputs: Vec<(&'a str, Output)>,
}

pub struct PreparedPass<'a> {
    pub pass: &'a Pass,
    pub entry: Arc<Entry>,
    kernel: Kernel,
}

pub type Supplies = BTreeMap<String, Supply>;

/// What one named buffer, texture or sampler starts as.
pub enum Supply {
    Memory { form: Box<Form>, contents: Contents, written: bool, is_array: bool },
    Sampler(FilterMode, AddressMode),
}

impl<'a> PreparedPass<'a> {
    fn new(gpu: &Gpu, pass: &'a Pass) -> Result<Self> {
        let kernel = gpu.kernel(pass.source.clone())?;
        if let Some(unknown) =
            pass.aliases.keys().find(|name| !kernel.shader().variable_names().any(|known| known == *name))
        {
            bail!(
                "{} has no variable `{unknown}`; it has {}",
                pass.source.name(),
                list(kernel.shader().variable_names())
            );
        }
        Ok(Self { entry: configure(&kernel, pass).reflect()?, pass, kernel })
    }

    /// The launch, less its arguments and grid.
    pub fn launch<'b>(&self) -> Launch<'b> {
        configure(&self.kernel, self.pass)
    }

    /// The name of what is bound to `variable`.
    pub fn buffer_of<'b>(&'b self, variable: &'b str) -> &'b str {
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

fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: std::collections::BTreeSet<String> = names.map(|name| format!("`{name}`")).collect();
    if names.is_empty() { "none".into() } else { Vec::from_iter(names).join(", ") }
}

/// Everything that the passes do with one name.
#[derive(Default)]
struct Uses<'a> {
    variables: Vec<&'a Variable>,
    /// The largest grid among them.
    threads: [u64; 3],
}

fn volume(extents: [u64; 3]) -> u64 {
    extents.into_iter().fold(1, u64::saturating_mul)
}

impl Uses<'_> {
    /// A storage texture comes first, as only it declares a format.
    fn forms(&self) -> Result<Vec<Form>> {
        let mut forms = self
            .variables
            .iter()
            .filter_map(|variable| Form::of(&variable.resource).transpose())
            .collect::<Result<Vec<_>>>()?;
        forms.sort_by_key(|form| !matches!(form, Form::Texture(texture) if texture.format.is_some()));
        Ok(forms)
    }

    fn filler(&self, pattern: Pattern, form: Option<&Form>) -> Input {
        // Random loop bounds and sizes would only make a kernel hang or stray.
        let is_parameter =
            matches!(self.variables[0].resource, Resource::Buffer { space: Space::Uniform | Space::Immediate, .. });
        let extents = match form {
            None => return Input::Sampler(FilterMode::Linear, AddressMode::ClampToEdge),
            Some(Form::Buffer(buffer)) if buffer.count.is_some() => Vec::new(),
            // A binding is whole words.
            Some(Form::Buffer(buffer)) if buffer.record.stride_bytes % 4 != 0 => {
                vec![volume(self.threads).saturating_add(1) & !1]
            }
            Some(Form::Buffer(_)) => vec![volume(self.threads)],
            Some(Form::Texture(texture)) => self.threads[..texture.dimensions].to_vec(),
        };
        Input::Generated(
            if is_parameter { Pattern::Zeros } else { pattern },
            extents.into_iter().map(|extent| extent as usize).collect(),
        )
    }
}

impl<'a> PreparedJob<'a> {
    pub fn new(gpu: &Gpu, job: &'a Job) -> Result<(Self, Supplies)> {
        let steps = job.passes.iter().map(|pass| PreparedPass::new(gpu, pass)).collect::<Result<Vec<_>>>()?;
        let mut uses: BTreeMap<String, Uses<'_>> = BTreeMap::new();
        for step in &steps {
            for variable in &step.entry.variables {
                let uses = uses.entry(step.buffer_of(&variable.name).into()).or_default();
                uses.variables.push(variable);
                uses.threads = std::cmp::max_by_key(uses.threads, step.threads(), |threads| volume(*threads));
            }
        }
        for pass in &job.passes {
            if let PassGrid::Indirect(name) = &pass.grid
                && !uses.contains_key(name)
            {
                bail!("no pass uses the indirect counts `{name}`; give counts that no kernel computes as `groups`");
            }
        }
        let declared =
            || steps.iter().flat_map(|step| step.kernel.shader().variable_names().map(|name| step.buffer_of(name)));
        if let Some(unknown) = job.inputs.keys().find(|name| !declared().any(|known| known == *name)) {
            bail!("no kernel has a variable `{unknown}`; there are {}", list(declared()));
        }
        if job.fill.is_none() {
            check_all_bound(job, &uses)?;
        }

        let mut supplies = BTreeMap::new();
        for ((name, uses), seed) in uses.iter().zip(1..) {
            supplies.insert(name.clone(), supply(gpu, job, name, uses, seed)?);
        }
        let outputs = job.saves.iter().map(|(name, path)| {
            let Some(Supply::Memory { form, contents, .. }) = supplies.get(name) else {
                bail!("cannot save `{name}`: the kernels use only {}", list(supplies.keys().map(String::as_str)));
            };
            let output = Output::plan(path, form, contents, uses[name].threads);
            Ok((name.as_str(), output.with_context(|| format!("cannot save `{name}` as {}", path.display()))?))
        });
        let outputs = outputs.collect::<Result<_>>()?;
        Ok((Self { steps, outputs }, supplies))
    }
}

fn check_all_bound(job: &Job, uses: &BTreeMap<String, Uses<'_>>) -> Result<()> {
    let unbound: Vec<_> = uses.iter().filter(|(name, _)| !job.inputs.contains_key(*name)).collect();
    let hint = |(name, uses): &(&String, &Uses<'_>)| {
        Ok(format!("  --bind {name}={}\n", Input::example(uses.forms()?.first(), volume(uses.threads))))
    };
    let hints = unbound.iter().map(hint).collect::<Result<String>>()?;
    let names = list(unbound.iter().map(|(name, _)| name.as_str()));
    ensure!(
        unbound.is_empty(),
        "nothing is bound to {names}. Add, with your own data:\n{hints}or supply all that is unbound with --fill zeros or --fill rand"
    );
    Ok(())
}

fn supply(gpu: &Gpu, job: &Job, name: &str, uses: &Uses<'_>, seed: u64) -> Result<Supply> {
    let forms = uses.forms().with_context(|| format!("cannot bind `{name}`"))?;
    let input =
        job.inputs.get(name).cloned().unwrap_or_else(|| uses.filler(job.fill.unwrap_or(Pattern::Zeros), forms.first()));
    let Some((form, others)) = forms.split_first() else {
        let Input::Sampler(filter, address) = input else {
            bail!("`{name}` is a sampler; bind it to linear or nearest")
        };
        return Ok(Supply::Sampler(filter, address));
    };
    ensure!(
        input.is_untyped() || others.iter().all(|other| form.agrees_with(other)),
        "the passes declare `{name}` with different types, so {input} would mean different values to them; give each its own `bind`"
    );
    // Only these can be managed memory, and so be of any size.
    let is_array = uses
        .variables
        .iter()
        .all(|variable| matches!(&variable.resource, Resource::Buffer { layout, .. } if layout.tail_bytes().is_some()));
    let contents = input
        .load(form, seed, if is_array { u64::MAX } else { gpu.limits().max_buffer_size })
        .with_context(|| format!("cannot bind `{name}` to {input}"))?;
    if !contents.notes.is_empty() {
        tell("note", &format!("`{name}` from {input}: {}", contents.notes.join("; ")));
    }
    if !job.inputs.contains_key(name)
        && matches!(input, Input::Generated(Pattern::Zeros, ref extents) if extents.is_empty())
    {
        tell("note", &format!("`{name}` is left zero; if it holds a size, bind it, or the kernel may do nothing"));
    }
    Ok(Supply::Memory {
        form: Box::new(form.clone()),
        contents,
        written: uses.variables.iter().any(|variable| variable.written),
        is_array,
    })
}
