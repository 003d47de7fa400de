//! A result with what made it, and the forms that it can be saved in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::document::Describe;
use super::kinds::Report;
use super::migrate::migrate;
use super::{csv, figures, html, interchange, markdown, text};

/// The version of the saved form. It rises only when a field changes meaning or goes away.
pub const FORMAT: u32 = 1;

/// A result of gpumem, with what made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Saved {
    /// The version of this form.
    pub format: u32,
    /// gpumem's version.
    pub gpumem: String,
    /// wgpu's major version.
    pub wgpu: String,
    /// The operating system and the kind of CPU.
    pub os: String,
    /// The arguments, where it comes from the command line.
    pub command: Vec<String>,
    /// The result itself.
    #[serde(flatten)]
    pub report: Report,
}

/// Text that is no saved result of this release or an earlier one.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum ReadError {
    #[error("it is not a result that gpumem saved with --json: {0}")]
    Malformed(serde_json::Error),
    #[error("it is in format {0}, and this gpumem reads up to format {FORMAT}; install a newer one")]
    Newer(u32),
}

impl From<Report> for Saved {
    fn from(report: Report) -> Self {
        let system = sysinfo::System::long_os_version().unwrap_or_else(|_| std::env::consts::OS.into());
        let os = format!("{system}, {}", std::env::consts::ARCH);
        Self {
            format: FORMAT,
            gpumem: env!("CARGO_PKG_VERSION").into(),
            wgpu: "31".into(),
            os,
            command: Vec::new(),
            report,
        }
    }
}

fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("every key is a string") + "\n"
}

impl Saved {
    /// Reads what [`Saved::json`] wrote.
    pub fn from_json(text: &str) -> Result<Self, ReadError> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let Version { format } = serde_json::from_str(text).map_err(ReadError::Malformed)?;
        if format > FORMAT {
            return Err(ReadError::Newer(format));
        }
        let mut saved: Self = serde_json::from_str(text).map_err(ReadError::Malformed)?;
        migrate(&mut saved.report);
        Ok(saved)
    }

    /// The JSON Schema of [`Saved::json`].
    pub fn schema() -> String {
        pretty(&schemars::schema_for!(Self))
    }

    fn subject(&self) -> &dyn Describe {
        match &self.report {
            Report::Probe(map) => map,
            Report::Query(query) => query,
            Report::Levels(levels) => levels,
            Report::Occupancy(occupancy) => occupancy,
            Report::Run(run) => run,
            Report::Profile(profile) => profile,
            Report::Compare(comparison) => comparison,
            Report::Tune(ranking) => ranking,
        }
    }

    /// All of it.
    pub fn json(&self) -> String {
        pretty(self)
    }

    /// For a terminal. It carries ANSI styles; write it through a stream that strips them where they are unwanted.
    pub fn text(&self) -> String {
        text::render(&self.subject().parts())
    }

    /// Its figures, one a row.
    pub fn csv(&self) -> String {
        csv::render(&self.subject().tidy())
    }

    /// As [`Saved::text`], for the summary of a CI job.
    pub fn markdown(&self) -> String {
        markdown::render(&self.subject().parts())
    }

    /// One page that needs no other file.
    pub fn html(&self) -> String {
        let made_by = format!("gpumem {} on wgpu {}, {}. {}", self.gpumem, self.wgpu, self.os, self.command.join(" "));
        html::render(&self.subject().page(), &made_by)
    }

    /// A profile's findings, for code scanning.
    pub fn sarif(&self) -> Option<String> {
        if let Report::Profile(profile) = &self.report { Some(pretty(&interchange::sarif(profile))) } else { None }
    }

    /// For github-action-benchmark: a map's rates, or the time and counts of a run or a profile.
    pub fn benchmark_json(&self) -> Option<String> {
        // Its format has no place to say that a figure is simulated.
        let is_simulated = matches!(&self.report, Report::Probe(map) if map.simulated);
        figures::of(&self.report)
            .filter(|_| !is_simulated)
            .map(|(_, figures)| pretty(&interchange::benchmark(&figures)))
    }
}
