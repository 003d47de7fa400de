//! `gpumem profile`.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::hardware::Architecture;
use crate::profile::{Baseline, Finding, Options, Profile, Rule, Severity};
use crate::report::Report;
use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use indicatif::{ProgressBar, ProgressStyle};

use super::capture::{CaptureArguments, ProgramEnd, keep, url_of};
use super::gpus::ModelChoice;
use super::job::JobArguments;
use super::outputs::Forms;
use super::saved::read_result;
use super::{CheckFailed, interrupt, tell, tell_notes};
use crate::capture::Recorded;
use crate::job::files::{check_outputs, read_text, save};
use crate::job::{Capture, Job};
use crate::probe::Map;

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "In place of a file, give the URL of a page, or a command after --, to capture that first.

Examples:
  gpumem profile -- cargo run --release
  gpumem profile http://localhost:5173 --html profile.html
  gpumem profile app.gpumem --baseline known.toml
  gpumem profile transpose.wgsl --groups 32,32 --bind n=1024 --bind a=rand:1Mi --bind out=zeros:1Mi
  gpumem profile blur.wgsl --threads 4096,4096 --fill rand --gpu h100,rx7900xt,m1
  gpumem profile scan.wgsl --threads 64Ki --fill rand --exact --deny bank-conflict --allow uncoalesced:table")]
pub struct Arguments {
    #[command(flatten)]
    models: ModelChoice,
    /// Whose rules to count by, such as sm_86, rdna3, cdna3, intel or apple; by default the first --gpu's, the adapter's or its maker's, or sm_90
    #[arg(long)]
    arch: Option<Architecture>,
    /// Also run each launch on the adapter, for its time and a timeline
    #[arg(long)]
    time: bool,
    /// Check every workgroup, and fail if anything goes unchecked
    #[arg(long)]
    exact: bool,
    /// Fail on this rule's advice and notes
    #[arg(long, value_name = "RULE", value_parser = rule_parser(), value_delimiter = ',', ignore_case = true)]
    deny: Vec<Rule>,
    /// Drop this rule's findings, or only those about one variable
    #[arg(long, value_name = "RULE[:VARIABLE]", value_delimiter = ',', value_parser = allowance)]
    allow: Vec<(Rule, Option<String>)>,
    /// A saved result of `gpumem probe` on this adapter, for its peak rate and its banks
    #[arg(long, value_name = "MAP.json", alias = "map")]
    probe: Option<PathBuf>,
    /// Accept the errors that this file lists, and fail only on others
    #[arg(long, value_name = "FILE.toml", conflicts_with = "save_baseline")]
    baseline: Option<PathBuf>,
    /// Accept all of this profile's errors, and list them in this file
    #[arg(long, value_name = "FILE.toml")]
    save_baseline: Option<PathBuf>,
    #[command(flatten)]
    job: JobArguments,
    #[command(flatten)]
    recording: CaptureArguments,
}

fn rule_parser() -> impl TypedValueParser<Value = Rule> {
    let described = |rule: &Rule| Some(rule.to_possible_value()?.help(rule.description()));
    PossibleValuesParser::new(Rule::value_variants().iter().filter_map(described))
        .try_map(|name| Rule::from_str(&name, true))
}

fn allowance(text: &str) -> Result<(Rule, Option<String>)> {
    let (rule, variable) = match text.split_once(':') {
        Some((rule, variable)) => (rule, Some(variable.trim().to_owned())),
        None => (text, None),
    };
    let names = || {
        Rule::value_variants()
            .iter()
            .filter_map(|rule| Some(rule.to_possible_value()?.get_name().to_owned()))
            .collect::<Vec<_>>()
    };
    Ok((
        Rule::from_str(rule.trim(), true).ok().with_context(|| format!("the rules are {}", names().join(", ")))?,
        variable,
    ))
}

impl Arguments {
    fn map(&self) -> Result<Option<Map>> {
        let Some(path) = &self.probe else { return Ok(None) };
        match read_result(path)?.report {
            Report::Probe(map) => Ok(Some(map)),
            _ => bail!("{} is not a result of `gpumem probe`", path.display()),
        }
    }

    fn baseline(&self) -> Result<Baseline> {
        let Some(path) = &self.baseline else { return Ok(Baseline::default()) };
        let cannot_read = || format!("cannot read the baseline {}; --save-baseline makes one", path.display());
        Baseline::from_toml(&read_text(path).with_context(cannot_read)?).with_context(cannot_read)
    }

    /// Records the program that is to be profiled, if one is named.
    fn record(&self) -> Result<Option<Recorded>> {
        let url = self.job.file.as_deref().and_then(url_of);
        if url.is_none() && !self.recording.has_target() {
            ensure!(!self.recording.is_given(), "the options for capturing need a URL, or a command after --");
            return Ok(None);
        }
        ensure!(url.is_some() || self.job.file.is_none(), "give a file or a command, and not both");
        ensure!(!self.job.describes_launch(), "a program has its own inputs; to change a launch, capture it first");
        self.job.check_no_trace()?;
        let mut selection = self.recording.selection(self.job.choice.kernel_name.as_deref());
        selection.all |= self.exact;
        self.recording.record(url, &selection, &self.job.device.options(), self.job.takes_stdout(None)).map(Some)
    }

    fn recorded_capture(&self, file: File) -> Result<Capture> {
        let capture = self.job.with_timeout(keep(file, self.recording.output())?);
        // The recorder has matched labels, which need not be in the kernels' names.
        Ok(if self.job.choice.kernel_name.is_some() { capture.without_filtered() } else { capture })
    }

    fn options(&self) -> Result<Options> {
        Ok(Options {
            arch: self.arch.clone(),
            gpus: self.models.models()?,
            caches: self.models.caches(),
            exact: self.exact,
            allow: self.allow.clone(),
            deny: self.deny.clone(),
            map: self.map()?,
            ..Options::default()
        })
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let inputs = Vec::from_iter(arguments.models.files().chain(arguments.probe.as_deref()));
    let outputs = arguments.recording.output().into_iter().chain(arguments.save_baseline.as_deref());
    arguments.job.check_reports(Forms::BenchmarkAndSarif, outputs, &inputs)?;
    arguments.job.check_reports(
        Forms::BenchmarkAndSarif,
        std::iter::empty(),
        &Vec::from_iter(arguments.baseline.as_deref()),
    )?;
    let options = arguments.options()?;
    let baseline = arguments.baseline()?;
    if let Some(Recorded { file, ending, status }) = arguments.record()? {
        let capture = file.and_then(|file| arguments.recorded_capture(file));
        let profile = capture.and_then(|capture| profile_capture(arguments, capture, &options));
        let outcome = profile.and_then(|profile| conclude(arguments, profile, baseline, None));
        return ProgramEnd { ending, status }.pass_on(outcome);
    }
    if let Some(capture) = arguments.job.whole_capture()? {
        arguments.job.check_no_trace()?;
        return conclude(arguments, profile_capture(arguments, capture, &options)?, baseline, None);
    }
    let job = read_job(arguments, &inputs)?;
    conclude(arguments, profile_job(arguments, &job, &options)?, baseline, Some(&job))
}

fn read_job(arguments: &Arguments, inputs: &[&Path]) -> Result<Job> {
    let mut job = arguments.job.read(Forms::BenchmarkAndSarif, inputs)?;
    let read = Vec::from_iter(job.source_files().chain(job.data_files().map(|(_, path)| path)));
    check_outputs(arguments.save_baseline.as_deref(), &read)?;
    job.is_timed |= arguments.time || arguments.probe.is_some();
    Ok(job)
}

/// Applies or saves the baseline, delivers the profile, and fails if errors are left.
fn conclude(arguments: &Arguments, mut profile: Profile, baseline: Baseline, job: Option<&Job>) -> Result<()> {
    let baseline = match &arguments.save_baseline {
        Some(path) => {
            let new = Baseline::of(&profile);
            save(path, |file| file.write_all(new.to_toml().as_bytes()))?;
            new
        }
        None => baseline,
    };
    let unused = baseline.apply(&mut profile);
    if unused > 0 {
        tell("note", &format!("{unused} of the baseline's entries matched nothing; --save-baseline drops them"));
    }
    if arguments.job.takes_stdout(job) {
        tell_verdict(&profile);
    }
    let passed = profile.passed();
    arguments.job.deliver(job, Report::Profile(profile))?;
    ensure!(passed, CheckFailed("the profile has errors"));
    Ok(())
}

fn profile_job(arguments: &Arguments, job: &Job, options: &Options) -> Result<Profile> {
    let (gpu, prepared) = if job.is_timed {
        // Alone, as every thread that starts meanwhile is taken for the driver's.
        (arguments.job.open_gpu(true)?, job.prepare()?)
    } else {
        // Each can take as long as a small profile.
        let (gpu, prepared) = rayon::join(|| arguments.job.open_gpu(false), || job.prepare());
        (gpu?, prepared?)
    };
    interrupt::watch_for_hangs(&gpu, job.timeout);
    tell_notes(prepared.notes());
    let finished = prepared.profile(&gpu, options)?;
    tell_notes(&finished.notes);
    if let Some(timeline) = &finished.result.timeline {
        arguments.job.save_trace(timeline)?;
    }
    Ok(finished.result)
}

fn profile_capture(arguments: &Arguments, capture: Capture, options: &Options) -> Result<Profile> {
    let capture = if arguments.time { capture.timed() } else { capture };
    let gpu = arguments.job.open_gpu(arguments.time)?;
    interrupt::watch_for_hangs(&gpu, arguments.job.timeout);
    let style = ProgressStyle::with_template("dispatch {pos} of {len}")?;
    let progress = ProgressBar::new(capture.program().dispatches_kept).with_style(style);
    let profile = capture.profile_with_progress(&gpu, options, || progress.inc(1));
    progress.finish_and_clear();
    profile
}

/// Errors and what went unchecked, for when the text gives way to another output.
fn tell_verdict(profile: &Profile) {
    for Finding { rule, severity, position, message, .. } in &profile.findings {
        let kind = match severity {
            Severity::Error => "error",
            _ if *rule == Rule::Incomplete => "note",
            _ => continue,
        };
        tell(kind, &format!("{}:{}: {message}", position.file, position.line));
    }
}
