//! `gpumem inspect`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::kernel::KernelChoice;
use super::outputs::print;
use crate::job::notation::shell_word;
use crate::job::{Inspection, ShaderContents, Starter};
use crate::report::{inspection_text, printable, rust_structs};
use crate::shader::{Entry, Preprocessor};

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:
  gpumem inspect k.wgsl                      what it needs, and a command to begin with
  gpumem inspect k.wgsl --toml > job.toml    the same launch, as a file to edit
  gpumem inspect k.wgsl --rust               Rust structs that match its own")]
pub struct Arguments {
    /// A WGSL or WESL file
    #[arg(value_name = "KERNEL.wgsl")]
    file: PathBuf,
    /// Print only a TOML job that launches it
    #[arg(long, conflicts_with = "rust")]
    toml: bool,
    /// Print only Rust structs that lie in memory as its own do
    #[arg(long)]
    rust: bool,
    #[command(flatten)]
    kernel: KernelChoice,
}

#[derive(Serialize)]
struct StarterJob {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    include: Vec<PathBuf>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    define: BTreeMap<String, String>,
    buffers: BTreeMap<String, String>,
    pass: [StarterPass; 1],
}

#[derive(Serialize)]
struct StarterPass {
    kernel: PathBuf,
    entry: String,
    threads: Vec<u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    set: BTreeMap<String, f64>,
}

impl StarterJob {
    fn new(arguments: &Arguments, entry: &Entry, contents: &ShaderContents) -> Self {
        let Starter { threads, bindings } = Starter::of(entry);
        let preprocessing = arguments.kernel.preprocessing();
        let set = contents.settings.iter().cloned().collect();
        Self {
            include: preprocessing.folders,
            define: preprocessing.defines.into_iter().collect(),
            buffers: bindings,
            pass: [StarterPass { kernel: arguments.file.clone(), entry: entry.name.clone(), threads, set }],
        }
    }

    fn command(&self) -> String {
        let [pass] = &self.pass;
        let mut options = vec![("entry", pass.entry.clone())];
        options.push(("threads", Vec::from_iter(pass.threads.iter().map(u64::to_string)).join("x")));
        options.extend(self.include.iter().map(|folder| ("include", folder.display().to_string())));
        options.extend(self.define.iter().map(|(name, value)| ("define", format!("{name}={value}"))));
        options.extend(pass.set.iter().map(|(name, value)| ("set", format!("{name}={value}"))));
        options.extend(self.buffers.iter().map(|(name, source)| ("bind", format!("{name}={source}"))));
        let mut command = format!("gpumem profile {}", shell_word(&pass.kernel.to_string_lossy()));
        for (option, value) in options {
            command += &format!(" --{option} {}", shell_word(&value));
        }
        command
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let kernel = &arguments.kernel;
    let source = kernel.preprocessing().survey(&arguments.file, Preprocessor::default())?;
    let inspection = Inspection::of(source, kernel.entry.as_deref(), Vec::from_iter(kernel.overrides()?));
    if !arguments.toml && !arguments.rust {
        print(&inspection_text(&inspection))?;
    }
    let contents = inspection.contents?;
    let entries = Vec::from_iter(contents.entries.iter().filter_map(|(_, entry)| entry.as_ref().ok()));
    if arguments.rust {
        return print(&rust_structs(entries.into_iter()));
    }
    if arguments.toml {
        ensure!(entries.len() == 1, "there are several entry points; choose one with --entry");
        let job = StarterJob::new(arguments, entries[0], &contents);
        return print(&toml::to_string(&job).context("cannot write it as TOML")?);
    }
    print("\nA command to begin with. Replace its zeros with your own values, sizes and data:\n")?;
    for entry in entries {
        print(&printable(&(StarterJob::new(arguments, entry, &contents).command() + "\n")))?;
    }
    Ok(())
}
