//! `gpumem gpus`, and the models that other commands take.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::outputs::print;
use super::saved::read_result;
use crate::hardware::GpuModel;
use crate::job::files::{extension, read_text};
use crate::model::CacheState;
use crate::report::{Report, gpu_list};

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:
  gpumem gpus                          list them
  gpumem gpus h100                     print one, with the source of each figure
  gpumem gpus map.json > laptop.toml   turn a saved map into a model to edit")]
pub struct Arguments {
    /// A GPU's name, a model file, or a saved map
    #[arg(value_name = "MODEL")]
    model: Option<String>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    match &arguments.model {
        Some(model) => print(&read_model(model)?.to_toml()),
        None => print(&gpu_list(GpuModel::built_in())),
    }
}

/// No GPU's name has a folder or an extension.
fn is_file(model: &str) -> bool {
    model.contains(['/', '\\', '.'])
}

pub fn read_model(model: &str) -> Result<GpuModel> {
    if !is_file(model) {
        return Ok(GpuModel::named(model)?);
    }
    let path = Path::new(model);
    if extension(path) == "json" {
        let Report::Probe(map) = read_result(path)?.report else { bail!("{model} is not a result of `gpumem probe`") };
        return map.to_model().context(model.to_owned());
    }
    let text = read_text(path).with_context(|| format!("cannot read {model}"))?;
    GpuModel::from_toml(&text, &path.file_stem().unwrap_or_default().to_string_lossy()).context(model.to_owned())
}

#[derive(clap::Args)]
pub struct ModelChoice {
    /// Predict for these GPUs: names from `gpumem gpus`, model files or saved maps
    #[arg(long, value_name = "MODEL,...", value_delimiter = ',')]
    gpu: Vec<String>,
    /// Predict with the caches as the same launch leaves them, and not empty
    #[arg(long)]
    warm: bool,
}

impl ModelChoice {
    fn given(&self) -> impl Iterator<Item = &str> {
        self.gpu.iter().map(|model| model.trim())
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.given().filter(|model| is_file(model)).map(Path::new)
    }

    pub fn models(&self) -> Result<Vec<GpuModel>> {
        let mut models: Vec<GpuModel> = Vec::new();
        for given in self.given() {
            let model = read_model(given)?;
            ensure!(models.iter().all(|other| other.name != model.name), "two of the GPUs are called {}", model.name);
            models.push(model);
        }
        Ok(models)
    }

    pub fn caches(&self) -> CacheState {
        if self.warm { CacheState::Warm } else { CacheState::Cold }
    }
}
