//! The arguments that turn a WGSL file into one entry point.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::job::Preprocessing;
use crate::job::notation::override_value;

#[derive(Clone, clap::Args)]
pub struct KernelChoice {
    /// The entry point, where there are several
    #[arg(long, value_name = "NAME")]
    pub entry: Option<String>,
    /// Set an override
    #[arg(long, value_name = "OVERRIDE=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Define a preprocessor macro, or a WESL feature or constant
    #[arg(long, value_name = "NAME[=VALUE]")]
    define: Vec<String>,
    /// Search this folder for #import and #include, and for WESL packages
    #[arg(long, value_name = "DIR")]
    include: Vec<PathBuf>,
}

/// Each takes a profile, so more would take hours.
const MOST_VARIANTS: usize = 10_000;

pub fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.trim().into(), value.trim().into()))
}

impl KernelChoice {
    /// Whether it names no entry point and no override.
    pub fn is_default(&self) -> bool {
        self.entry.is_none() && self.set.is_empty()
    }

    pub fn has_defines(&self) -> bool {
        !self.define.is_empty()
    }

    pub fn overrides(&self) -> Result<BTreeMap<String, f64>> {
        self.set.iter().map(|(name, value)| override_value(name, value)).collect()
    }

    fn defines(&self) -> Vec<(String, String)> {
        let defines = self.define.iter().map(|define| define.split_once('=').unwrap_or((define, "1")));
        defines.map(|(name, value)| (name.trim().into(), value.into())).collect()
    }

    pub fn preprocessing(&self) -> Preprocessing {
        Preprocessing { defines: self.defines(), folders: self.include.clone() }
    }

    /// Its macros and overrides, as they were typed.
    pub fn settings(&self) -> Vec<(String, String)> {
        [self.defines(), self.set.clone()].concat()
    }

    /// One choice for each combination, taking every value as a list. The last name changes fastest.
    pub fn combinations(&self) -> Result<Vec<Self>> {
        let mut choices = vec![Self { set: Vec::new(), define: Vec::new(), ..self.clone() }];
        for (place, (name, values)) in self.settings().into_iter().enumerate() {
            let values = list_items(&values);
            ensure!(choices.len() * values.len() <= MOST_VARIANTS, "that makes more than {MOST_VARIANTS} variants");
            let with = |mut choice: Self, value: &str| {
                match place < self.define.len() {
                    true => choice.define.push(format!("{name}={value}")),
                    false => choice.set.push((name.clone(), value.into())),
                }
                choice
            };
            choices =
                choices.iter().flat_map(|choice| values.iter().map(|value| with(choice.clone(), value))).collect();
        }
        Ok(choices)
    }
}

/// Commas in brackets, as in `array<f32, 4>`, are part of an item.
fn list_items(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |letter: char| {
        depth += i32::from("(<[".contains(letter)) - i32::from(")>]".contains(letter));
        letter == ',' && depth <= 0
    };
    list.split(is_separator).map(str::trim).collect()
}
