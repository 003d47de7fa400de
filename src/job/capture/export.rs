//! One captured dispatch as files to edit: WGSL, data, and a TOML job that runs them.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use toml::{Table, Value};
use wgpu::{AddressMode, FilterMode};

use super::Capture;
use crate::job::data::{Contents, Form, Input, Output};
use crate::job::files::save;
use crate::job::supply::is_parameter;
use crate::job::{JobError, Pass};
use crate::memory::Sampling;
use crate::shader::Variable;

const KERNEL_FILE: &str = "kernel.wgsl";
const JOB_FILE: &str = "job.toml";
/// More is of no use as text.
const MOST_JSON_BYTES: usize = 64 << 10;

/// The files and the tables of one export.
#[derive(Default)]
struct Export {
    files: Vec<(Output, Vec<u8>)>,
    stems: HashSet<String>,
    buffers: Table,
    aliases: Table,
    notes: Vec<String>,
}

impl Capture {
    /// Writes the kept dispatch `number` into `folder`, as `job.toml` and the files that it names. No file is replaced.
    /// Gives what the files could not hold.
    pub fn export(&self, number: usize, folder: impl AsRef<Path>) -> Result<Vec<String>, JobError> {
        self.index_of(number).and_then(|index| self.export_at(index, folder.as_ref())).map_err(JobError)
    }

    fn export_at(&self, index: usize, folder: &Path) -> Result<Vec<String>> {
        let job = self.job_at(index)?;
        let pass = &job.passes[0];
        let variables = &self.kernels[self.manifest.kernel_of(index)].parsed()?.entry.variables;
        let mut export = Export::default();
        for (name, input) in &job.inputs {
            let is_user = |variable: &&Variable| pass.buffer_of(&variable.name) == name;
            export.add(input, &Vec::from_iter(variables.iter().filter(is_user)), pass, folder)?;
        }
        let job_text = export.job_text(pass, self.manifest.dispatches[index].groups);
        let texts = [(folder.join(KERNEL_FILE), pass.source.text()), (folder.join(JOB_FILE), &job_text)];
        for path in texts.iter().map(|(path, _)| path).chain(export.files.iter().map(|(output, _)| &output.path)) {
            ensure!(path.symlink_metadata().is_err(), "{} exists already; export to another folder", path.display());
        }
        std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        for (output, bytes) in &export.files {
            output.write(bytes)?;
        }
        for (path, text) in texts {
            save(&path, |file| file.write_all(text.as_bytes()))?;
        }
        Ok(export.notes)
    }
}

impl Export {
    fn add(&mut self, input: &Input, users: &[&Variable], pass: &Pass, folder: &Path) -> Result<()> {
        let first = &users[0].name;
        match input {
            Input::Sampler(sampling) => self.add_sampler(first, *sampling),
            Input::Captured(bytes, texture) => {
                let window = |user: &Variable| pass.windows.get(&user.name).cloned().unwrap_or(0..bytes.len());
                let alike = Vec::from_iter(users.chunk_by(|a, b| window(a) == window(b)));
                if alike.len() > 1 {
                    self.notes.push(format!(
                        "`{first}` overlaps other variables in the program, but is apart from them here"
                    ));
                }
                for users in alike {
                    self.add_file(users, Contents::of(bytes[window(users[0])].to_vec(), *texture), folder)?;
                }
            }
            _ => unreachable!("a capture has no other inputs"),
        }
        Ok(())
    }

    fn add_sampler(&mut self, name: &str, sampling: Sampling) {
        let filter = if sampling.mag_filter == FilterMode::Linear { "linear" } else { "nearest" };
        let address = match sampling.address[0] {
            AddressMode::Repeat => "repeat",
            AddressMode::MirrorRepeat => "mirror",
            _ => "clamp",
        };
        if sampling.min_filter != sampling.mag_filter || sampling.address[1] != sampling.address[0] {
            self.notes
                .push(format!("`{name}` has several filters or address modes in the program, but only its first here"));
        }
        self.buffers.insert(name.into(), format!("{filter}:{address}").into());
    }

    /// A variable's name has no separator or dot, but some systems ignore case, or keep short names for devices.
    fn stem_for(&mut self, variable: &str) -> String {
        let is_device = ["con", "prn", "aux", "nul"].contains(&variable.to_lowercase().as_str());
        let mut stem = format!("{variable}{}", if is_device { "_" } else { "" });
        while !self.stems.insert(stem.to_lowercase()) {
            stem += "_";
        }
        stem
    }

    fn add_file(&mut self, users: &[&Variable], mut contents: Contents, folder: &Path) -> Result<()> {
        let name = &users[0].name;
        let forms = users.iter().map(|user| Form::of(&user.resource)).collect::<Result<Option<Vec<_>>>>();
        let Ok(Some(forms)) = forms else { return self.leave_unbound(name) };
        let extension = match &forms[0] {
            Form::Texture(form) if contents.texture.is_some_and(|shape| !form.reads_back(shape)) => {
                return self.leave_unbound(name);
            }
            Form::Texture(_) => "npy",
            Form::Buffer(_) if forms.iter().any(|form| !forms[0].agrees_with(form)) => "bin",
            Form::Buffer(form) => {
                // WGSL ignores what follows the last whole element.
                let elements = contents.bytes.len().saturating_sub(form.header_bytes) / form.stride_bytes;
                contents.bytes.truncate(form.bytes(form.count.unwrap_or(elements)).unwrap_or(usize::MAX));
                let is_array = form.header_bytes == 0 && form.layout != form.element;
                match contents.bytes.len() <= MOST_JSON_BYTES {
                    true if !is_array || is_parameter(users[0]) => "json",
                    _ if form.header_bytes == 0 => "npy",
                    _ => "bin",
                }
            }
        };
        ensure!(
            !matches!(&forms[0], Form::Buffer(form) if contents.bytes.len() < form.layout.bytes as usize),
            "`{name}` is smaller than its type"
        );
        let file = format!("{}.{extension}", self.stem_for(name));
        let Ok(output) = Output::plan(&folder.join(&file), &forms[0], &contents, [1; 3]) else {
            return self.leave_unbound(name);
        };
        self.files.push((output, contents.bytes));
        self.buffers.insert(name.clone(), file.into());
        self.aliases.extend(users[1..].iter().map(|user| (user.name.clone(), name.as_str().into())));
        Ok(())
    }

    fn leave_unbound(&mut self, name: &str) -> Result<()> {
        self.notes.push(format!("`{name}` is left unbound, as no file holds its layers, mip levels or format"));
        Ok(())
    }

    fn job_text(&self, pass: &Pass, groups: [u32; 3]) -> String {
        let overrides = Table::from_iter(pass.overrides.iter().map(|(name, value)| (name.clone(), (*value).into())));
        let mut table = Table::new();
        table.insert("kernel".into(), KERNEL_FILE.into());
        table.extend(pass.entry.clone().map(|entry| ("entry".into(), entry.into())));
        table.insert("groups".into(), groups.to_vec().into());
        let tables = [("set", overrides), ("bind", self.aliases.clone())];
        table.extend(
            tables.into_iter().filter(|(_, inner)| !inner.is_empty()).map(|(key, inner)| (key.into(), inner.into())),
        );
        let job = [("buffers".into(), self.buffers.clone().into()), ("pass".into(), Value::Array(vec![table.into()]))];
        Table::from_iter(job).to_string()
    }
}
