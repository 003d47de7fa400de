//! Where a command's result goes, and in which forms.

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::report::{Report, Saved};
use anyhow::{Context, Result, ensure};

use super::privacy::{public_arguments, without_home};
use crate::job::files::{check_outputs, is_stdout, save, unless_closed};

#[derive(clap::Args)]
#[command(next_help_heading = "Output (\"-\" is stdout, in place of the text)")]
pub struct Outputs {
    /// Save everything as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Save the figures as tidy CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Save one page with pictures, which needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Save Markdown, for the summary of a CI job
    #[arg(long, value_name = "FILE", alias = "md")]
    markdown: Option<PathBuf>,
    /// Save a probe, run or profile for github-action-benchmark
    #[arg(long, value_name = "FILE")]
    benchmark_json: Option<PathBuf>,
    /// Save a profile's findings as SARIF
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
}

/// The forms, beyond those of all results, that a command's result has.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Forms {
    Common,
    Benchmark,
    BenchmarkAndSarif,
}

type Render = fn(&Saved) -> Option<String>;

impl Outputs {
    fn wanted(&self) -> impl Iterator<Item = (&Path, Render)> {
        let forms: [(&Option<PathBuf>, Render); 6] = [
            (&self.json, |saved| Some(saved.json())),
            (&self.csv, |saved| Some(saved.csv())),
            (&self.html, |saved| Some(saved.html())),
            (&self.markdown, |saved| Some(saved.markdown())),
            (&self.benchmark_json, Saved::benchmark_json),
            (&self.sarif, Saved::sarif),
        ];
        forms.into_iter().filter_map(|(path, form)| Some((path.as_deref()?, form)))
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.wanted().map(|(path, _)| path)
    }

    /// Fails now if the result could not be saved later, or would replace one of `inputs`.
    pub fn check(&self, forms: Forms, inputs: &[&Path]) -> Result<()> {
        ensure!(self.sarif.is_none() || forms >= Forms::BenchmarkAndSarif, "only a profile can be saved with --sarif");
        ensure!(
            self.benchmark_json.is_none() || forms >= Forms::Benchmark,
            "only one probe, run or profile can be saved with --benchmark-json"
        );
        check_outputs(self.paths(), inputs)
    }

    /// Prints and saves a new result.
    pub fn deliver(&self, report: Report) -> Result<()> {
        self.deliver_saved(&with_command(report), true)
    }

    /// Each output is tried even if another fails, since the result may have been costly.
    pub fn deliver_saved(&self, saved: &Saved, is_stdout_free: bool) -> Result<()> {
        let printed = if is_stdout_free && !self.paths().any(is_stdout) { print(&saved.text()) } else { Ok(()) };
        let private = self.paths().next().and_then(|_| without_home(saved));
        let write = |(path, render): (&Path, Render)| {
            let text = render(private.as_ref().unwrap_or(saved))
                .with_context(|| format!("this kind of result cannot be saved as {}", path.display()))?;
            save(path, |file| file.write_all(text.as_bytes()))
        };
        self.wanted().map(write).fold(Ok(()), Result::and).and(printed)
    }
}

pub fn print(text: &str) -> Result<()> {
    let mut stdout = anstream::stdout();
    unless_closed(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())).context("cannot write to stdout")
}

pub fn with_command(report: Report) -> Saved {
    let arguments = std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
    Saved { command: ["gpumem".into()].into_iter().chain(public_arguments(arguments)).collect(), ..report.into() }
}
