//! The source of each captured kernel, and a name for it.

use std::collections::hash_map::Entry as MapEntry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};

use super::archive::Archive;
use super::manifest::{Kernel, Language, Manifest};
use crate::hardware::Bytes;
use crate::shader::{Entry, Resource, Shader, Source, Space, on_deep_stack};

/// What the shaders of one capture may unpack to.
const MAX_SHADERS_BYTES: u64 = 256 << 20;
/// Entry points that say nothing of what they do.
const BLAND_NAMES: [&str; 7] = ["main", "_start", "cs", "cs_main", "compute", "compute_main", "computemain"];
/// A label may be the name of a class, after a minifier has had it.
const MOST_MINIFIED_CHARS: usize = 2;
/// The variables that a name lists, of inputs and of outputs.
const MOST_NAMED_VARIABLES: usize = 2;
const MOST_NAME_CHARS: usize = 64;

pub(super) struct CapturedKernel {
    pub(super) name: String,
    pub(super) file: String,
    recorded: Kernel,
    shader: Arc<Vec<u8>>,
    parsed: OnceLock<Result<ParsedKernel, String>>,
}

pub(super) struct ParsedKernel {
    pub(super) source: Source,
    pub(super) entry: Entry,
    /// By name.
    pub(super) overrides: BTreeMap<String, f64>,
}

impl CapturedKernel {
    pub(super) fn has_source(&self) -> bool {
        self.recorded.language == Language::Wgsl
    }

    pub(super) fn parsed(&self) -> Result<&ParsedKernel> {
        let parsed = self.parsed.get_or_init(|| self.parse().map_err(|error| format!("{error:#}")));
        parsed.as_ref().map_err(|cause| anyhow!("{cause}"))
    }

    fn parse(&self) -> Result<ParsedKernel> {
        let entry = self.recorded.entry.as_deref();
        let (text, entry) = match self.recorded.language {
            Language::Wgsl => (String::from_utf8_lossy(&self.shader).into_owned(), entry),
            Language::Spirv => (decompile(&self.shader, entry)?, None),
        };
        let source = Source::new(&self.file, &text);
        let shader = Shader::parse(source.clone(), naga::valid::Capabilities::all())?;
        let named = |(key, value): (&String, &f64)| shader.override_as_webgpu_sets_it(key, *value);
        let overrides = Vec::from_iter(self.recorded.overrides.iter().map(named));
        let entry = shader.entry(entry, &overrides)?;
        Ok(ParsedKernel { source, entry, overrides: overrides.into_iter().collect() })
    }

    /// Its label, its entry point, its module's label or its variables: the first that says something.
    fn telling_name(&self) -> String {
        let Kernel { label, module_label, entry, .. } = &self.recorded;
        if is_telling(label) {
            return label.clone();
        }
        let parsed = self.parsed().ok();
        let entry = entry.as_deref().or(parsed.map(|parsed| parsed.entry.name.as_str())).unwrap_or("main");
        match parsed {
            _ if is_telling(entry) => entry.into(),
            _ if is_telling(module_label) => module_label.clone(),
            Some(parsed) if self.has_source() && BLAND_NAMES.contains(&entry.to_lowercase().as_str()) => {
                signature(&parsed.entry)
            }
            _ => entry.into(),
        }
    }
}

fn is_telling(name: &str) -> bool {
    name.trim().chars().count() > MOST_MINIFIED_CHARS && !BLAND_NAMES.contains(&name.to_lowercase().as_str())
}

/// Such as `main(a, b → c)`.
fn signature(entry: &Entry) -> String {
    let names = |is_written: bool| {
        let data = entry.variables.iter().filter(|variable| {
            matches!(variable.resource, Resource::Buffer { space: Space::Storage, .. } | Resource::Texture { .. })
        });
        let names = data.filter(|variable| variable.written == is_written).map(|variable| variable.name.as_str());
        Vec::from_iter(names.take(MOST_NAMED_VARIABLES)).join(", ")
    };
    format!("{}({})", entry.name, format!("{} → {}", names(false), names(true)).trim())
}

/// One entry point of SPIR-V, as WGSL.
fn decompile(spirv: &[u8], entry: Option<&str>) -> Result<String> {
    let translate = || {
        let options = naga::front::spv::Options { strict_capabilities: false, ..Default::default() };
        let mut module = naga::front::spv::parse_u8_slice(spirv, &options)?;
        module.entry_points.retain(|known| entry.is_none_or(|entry| entry == known.name));
        let mut validator =
            naga::valid::Validator::new(naga::valid::ValidationFlags::all(), naga::valid::Capabilities::all());
        let info = validator.validate(&module)?;
        anyhow::Ok(naga::back::wgsl::write_string(&module, &info, naga::back::wgsl::WriterFlags::empty())?)
    };
    // naga's reader trusts its input in places.
    let translated =
        on_deep_stack(|| std::panic::catch_unwind(translate).unwrap_or_else(|_| Err(anyhow!("it is malformed"))));
    translated.context("it has no WGSL, and naga cannot read its SPIR-V")
}

/// On one line, and short enough for a table.
fn tidy(name: &str) -> String {
    Vec::from_iter(name.split_whitespace()).join(" ").chars().take(MOST_NAME_CHARS).collect()
}

/// Gives each of a run of names a number, from the second on.
#[derive(Default)]
struct Numbering {
    taken: HashSet<String>,
    last: HashMap<String, u32>,
}

impl Numbering {
    fn unique(&mut self, name: String, numbered: impl Fn(&str, u32) -> String) -> String {
        let last = self.last.entry(name.clone()).or_insert(1);
        let mut unique = name.clone();
        while !self.taken.insert(unique.clone()) {
            *last += 1;
            unique = numbered(&name, *last);
        }
        unique
    }
}

/// Its module's label where that names a file, so that an editor can follow a finding.
fn file_stem(kernel: &Kernel) -> String {
    let labels = [&kernel.module_label, &kernel.label].into_iter().chain(&kernel.entry);
    let label = labels.map(|label| label.trim()).find(|label| is_telling(label)).unwrap_or("shader");
    let stem = label.strip_suffix(".wgsl").map_or_else(|| tidy(label).replace(' ', "-"), String::from);
    if kernel.language == Language::Spirv { stem + ".spv" } else { stem }
}

pub(super) fn read_all(archive: &Archive, manifest: &Manifest) -> Result<Vec<CapturedKernel>> {
    let mut files = Numbering::default();
    let mut shaders = HashMap::new();
    let mut total_bytes = 0;
    let mut kernels = Vec::new();
    for recorded in &manifest.kernels {
        let (file, shader) = match shaders.entry(&recorded.shader) {
            MapEntry::Occupied(known) => known.into_mut(),
            MapEntry::Vacant(new) => {
                let stem = files.unique(file_stem(recorded), |stem, number| format!("{stem}-{number}"));
                new.insert((stem + ".wgsl", Arc::new(archive.shader(recorded)?)))
            }
        };
        total_bytes += shader.len() as u64;
        ensure!(total_bytes <= MAX_SHADERS_BYTES, "its kernels pass the limit of {}", Bytes(MAX_SHADERS_BYTES));
        kernels.push(CapturedKernel {
            name: String::new(),
            file: file.clone(),
            recorded: recorded.clone(),
            shader: shader.clone(),
            parsed: OnceLock::new(),
        });
    }
    name_all(&mut kernels);
    Ok(kernels)
}

fn name_all(kernels: &mut [CapturedKernel]) {
    let telling = Vec::from_iter(kernels.iter().map(|kernel| tidy(&kernel.telling_name())));
    let mut entries: HashMap<&str, HashSet<Option<String>>> = HashMap::new();
    for (name, kernel) in telling.iter().zip(&*kernels) {
        entries.entry(name).or_default().insert(kernel.recorded.entry.clone());
    }
    let mut names = Numbering::default();
    for (name, kernel) in telling.iter().zip(kernels) {
        let name = match &kernel.recorded.entry {
            Some(entry) if entries[name.as_str()].len() > 1 => format!("{name}: {entry}"),
            _ => name.clone(),
        };
        kernel.name = names.unique(name, |name, number| format!("{name} #{number}"));
    }
}
