//! `gpumem profile`.

use std::path::PathBuf;

use crate::hardware::Architecture;
use crate::profile::{Finding, Options, Profile, Rule, Severity};
use crate::report::Report;
use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::gpus::ModelChoice;
use super::job::JobArguments;
use super::outputs::Forms;
use super::saved::read_result;
use super::{CheckFailed, interrupt, tell, tell_notes};
use crate::probe::Map;

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:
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
    #[command(flatten)]
    job: JobArguments,
}

fn rule_parser() -> impl TypedValueParser<Value = Rule> {
    let described = |rule: &Rule| Some(rule.to_possible_value()?.help(rule.description()));
    PossibleValuesParser::new(Rule::value_variants().iter().filter_map(described))
        .try_map(|name| Rule::from_str(&name, true))
}

fn allowance(text: &str) -> Result<(Rule, Option<String>)> {
    let (rule, variable) =
        text.split_once(':').map_or((text, None), |(rule, variable)| (rule, Some(variable.trim().into())));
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
    let other_inputs = Vec::from_iter(arguments.models.files().chain(arguments.probe.as_deref()));
    let mut job = arguments.job.read(Forms::BenchmarkAndSarif, &other_inputs)?;
    job.is_timed |= arguments.time || arguments.probe.is_some();
    let options = arguments.options()?;
    let (gpu, prepared) = if job.is_timed {
        // Alone, as every thread that starts meanwhile is taken for the driver's.
        (arguments.job.open_gpu(true)?, job.prepare()?)
    } else {
        // Each can take as long as a small profile.
        let (gpu, prepared) = rayon::join(|| arguments.job.open_gpu(false), || job.prepare());
        (gpu?, prepared?)
    };
    interrupt::watch_for_hangs(&gpu, &job);
    tell_notes(prepared.notes());
    let finished = prepared.profile(&gpu, &options)?;
    tell_notes(&finished.notes);
    let profile = finished.result;
    if let Some(timeline) = &profile.timeline {
        arguments.job.save_trace(timeline)?;
    }
    if arguments.job.takes_stdout(&job) {
        tell_verdict(&profile);
    }
    let passed = profile.passed();
    arguments.job.deliver(&job, Report::Profile(profile))?;
    ensure!(passed, CheckFailed("the profile has errors"));
    Ok(())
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
