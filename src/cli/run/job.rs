//! What to launch, from the command line or a file of passes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gpumem::shader::{Preprocessor, Source};
use serde::Deserialize;

use crate::cli::data::{Input, Pattern};
use crate::cli::files::{extension, read_text};
use crate::cli::kernel::{KernelChoice, assignment, override_value};
use crate::cli::{count, size};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A WGSL file, or a TOML file of passes that share named buffers
    #[arg(value_name = "KERNEL.wgsl|PASSES.toml")]
    file: PathBuf,
    /// Workgroups to launch
    #[arg(long, value_name = "X[,Y,Z]", value_parser = extent, conflicts_with = "threads")]
    groups: Option<[u64; 3]>,
    /// Invocations to launch, rounded up to whole workgroups
    #[arg(long, value_name = "X[,Y,Z]", value_parser = extent)]
    threads: Option<[u64; 3]>,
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
    pub budget: Option<u64>,
    /// Give up on a kernel after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
}

fn extent(text: &str) -> Result<[u64; 3]> {
    let parts: Vec<&str> = text.split([',', 'x', 'X']).collect();
    ensure!(
        parts[1..].iter().all(|part| !part.starts_with('0')),
        "commas separate dimensions; write 1000000 or 1M, without them"
    );
    three(&parts.into_iter().map(count).collect::<Result<Vec<_>>>()?)
}

fn three(extents: &[u64]) -> Result<[u64; 3]> {
    ensure!(
        (1..=3).contains(&extents.len()) && !extents.contains(&0),
        "a grid has one to three dimensions, each at least 1"
    );
    Ok(std::array::from_fn(|axis| *extents.get(axis).unwrap_or(&1)))
}

fn seconds(text: &str) -> Result<Duration> {
    Duration::try_from_secs_f64(text.trim_end_matches('s').parse()?)
        .ok()
        .filter(|time| !time.is_zero())
        .context("expected a positive number")
}

pub struct Job {
    pub passes: Vec<Pass>,
    pub inputs: BTreeMap<String, Input>,
    pub saves: Vec<(String, PathBuf)>,
    pub fill: Option<Pattern>,
    /// The shaders and the file of passes, which no output may replace.
    pub files: Vec<PathBuf>,
}

pub struct Pass {
    pub source: Source,
    pub entry: Option<String>,
    pub overrides: BTreeMap<String, f64>,
    pub grid: PassGrid,
    /// Variables that take a buffer of another name.
    pub aliases: BTreeMap<String, String>,
    pub repeat: u32,
}

pub enum PassGrid {
    Groups([u64; 3]),
    Threads([u64; 3]),
    /// The name of the buffer that holds the counts.
    Indirect(String),
}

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
    repeat: Option<std::num::NonZeroU32>,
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

impl Arguments {
    pub fn job(&self) -> Result<Job> {
        let mut job = Job {
            passes: Vec::new(),
            inputs: BTreeMap::new(),
            saves: Vec::new(),
            fill: self.fill,
            files: vec![self.file.clone()],
        };
        let mut given = BTreeMap::new();
        for (name, source) in &self.bind {
            let input = Input::parse(source, Path::new("")).with_context(|| format!("--bind {name}"))?;
            ensure!(given.insert(name.clone(), input).is_none(), "`{name}` is bound twice");
        }
        job.inputs = given;
        if extension(&self.file) == "toml" {
            self.read_passes(&mut job).with_context(|| self.file.display().to_string())?;
        } else {
            let source = self.kernel.source(&self.file, Preprocessor::default())?;
            let grid = self.groups.map(PassGrid::Groups).or(self.threads.map(PassGrid::Threads));
            let grid = grid.context("say how much to launch, with --threads X[,Y,Z] or --groups X[,Y,Z]")?;
            let overrides = self.kernel.overrides()?;
            job.passes.push(Pass {
                source,
                entry: self.kernel.entry.clone(),
                overrides,
                grid,
                aliases: BTreeMap::new(),
                repeat: 1,
            });
        }
        job.files.extend(job.passes.iter().flat_map(|pass| pass.source.files()).map(PathBuf::from));
        job.saves.extend(self.save.iter().map(|(name, path)| (name.clone(), path.into())));
        Ok(job)
    }

    fn read_passes(&self, job: &mut Job) -> Result<()> {
        if self.groups.is_some() || self.threads.is_some() || self.kernel.entry.is_some() || !self.kernel.set.is_empty()
        {
            bail!(
                "each [[pass]] has its own groups, threads, entry and set, so they cannot be given on the command line"
            );
        }
        let file: PassesFile = toml::from_str(&read_text(&self.file)?)?;
        ensure!(!file.pass.is_empty(), "there is no [[pass]]");
        let folder = self.file.parent().unwrap_or(Path::new(""));
        job.fill = job.fill.or(file.fill);
        job.saves.extend(
            file.save
                .iter()
                .map(|(name, path)| (name.clone(), if path == "-" { path.clone() } else { folder.join(path) })),
        );
        for (name, source) in &file.buffers {
            job.inputs
                .entry(name.clone())
                .or_insert(Input::parse(&typed(source), folder).with_context(|| format!("buffer `{name}`"))?);
        }
        let preprocessor =
            file.include.iter().fold(Preprocessor::default(), |all, include| all.include(folder.join(include)));
        for (table, number) in file.pass.iter().zip(1..) {
            let defines = file.define.iter().chain(&table.define);
            let preprocessor = defines.fold(preprocessor.clone(), |all, (name, value)| all.define(name, &typed(value)));
            let path = folder.join(&table.kernel);
            let pass = self
                .kernel
                .source(&path, preprocessor)
                .and_then(|source| table.pass(source, number, folder, &mut job.inputs));
            job.passes.push(pass.with_context(|| format!("pass {number}"))?);
        }
        Ok(())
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
        let overrides =
            self.set.iter().map(|(name, value)| override_value(name, &typed(value))).collect::<Result<_>>()?;
        Ok(Pass {
            source,
            entry: self.entry.clone(),
            overrides,
            grid,
            aliases,
            repeat: self.repeat.map_or(1, Into::into),
        })
    }
}
