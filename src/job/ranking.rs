//! What tuning found.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::gpu::AdapterInfo;
use crate::model::Unit;

/// The variants of a job, fastest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Ranking {
    /// The adapter at hand.
    pub adapter: AdapterInfo,
    /// The GPUs that times are predicted for. The first gives the order. With none, times are measured on the adapter.
    pub gpus: Vec<String>,
    /// The model's mean error, as a share, if times are predicted.
    pub mean_error: Option<f64>,
    /// Those that have no error and agree on their output.
    pub variants: Vec<Variant>,
    /// The others.
    pub dropped: Vec<DroppedVariant>,
    /// What was not checked, and where predictions are untested.
    pub caveats: Vec<String>,
}

/// One combination of values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Variant {
    /// Its overrides and macros.
    pub set: BTreeMap<String, Setting>,
    /// Measured, or predicted for the first GPU.
    pub seconds: f64,
    /// One for each GPU that it can run on.
    pub predictions: Vec<VariantTime>,
}

/// The value of an override or a macro.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(untagged)]
#[expect(missing_docs, reason = "each holds what it says")]
pub enum Setting {
    Integer(i64),
    Number(f64),
    Text(String),
}

impl From<&str> for Setting {
    /// A number if it reads back the same, and otherwise the text as it is.
    fn from(text: &str) -> Self {
        let numbers =
            [text.parse().ok().map(Self::Integer), text.parse().ok().filter(|n: &f64| n.is_finite()).map(Self::Number)];
        numbers
            .into_iter()
            .flatten()
            .find(|number| number.to_string() == text)
            .unwrap_or_else(|| Self::Text(text.into()))
    }
}

impl std::fmt::Display for Setting {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Integer(number) => number.fmt(formatter),
            Self::Number(number) => number.fmt(formatter),
            Self::Text(text) => text.fmt(formatter),
        }
    }
}

/// What is predicted of a variant on one GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct VariantTime {
    /// The model's name.
    pub gpu: String,
    /// Of all its launches.
    pub seconds: f64,
    /// What limits them.
    pub bottleneck: Unit,
}

/// A variant that is not ranked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct DroppedVariant {
    /// Its overrides and macros.
    pub set: BTreeMap<String, Setting>,
    /// Why.
    pub reason: String,
}
