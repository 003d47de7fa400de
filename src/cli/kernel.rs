//! The arguments that turn a WGSL file into one entry point.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::job::Preprocessing;
use crate::job::notation::override_value;

#[derive(clap::Args)]
pub struct KernelChoice {
    /// The entry point, where there are several
    #[arg(long, value_name = "NAME")]
    pub entry: Option<String>,
    /// Set an override
    #[arg(long, value_name = "OVERRIDE=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Define a preprocessor macro
    #[arg(long, value_name = "NAME[=VALUE]")]
    define: Vec<String>,
    /// Search this folder for #import and #include
    #[arg(long, value_name = "DIR")]
    include: Vec<PathBuf>,
}

pub fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.trim().into(), value.trim().into()))
}

impl KernelChoice {
    /// Whether it names no entry point and no override.
    pub fn is_default(&self) -> bool {
        self.entry.is_none() && self.set.is_empty()
    }

    pub fn overrides(&self) -> Result<BTreeMap<String, f64>> {
        self.set.iter().map(|(name, value)| override_value(name, value)).collect()
    }

    pub fn preprocessing(&self) -> Preprocessing {
        let defines = self.define.iter().map(|define| define.split_once('=').unwrap_or((define, "1")));
        Preprocessing {
            defines: defines.map(|(name, value)| (name.trim().into(), value.into())).collect(),
            folders: self.include.clone(),
        }
    }
}
