//! `gpumem profile`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use gpumem::hardware::Architecture;
use gpumem::profile::{Finding, Options, Profile, Rule, Severity};
use gpumem::report::Report;

use super::Common;
use super::job::Job;
use super::plan::{PreparedJob, PreparedPass};
use super::stage::Stage;
use crate::cli::data::Input;
use crate::cli::files::{is_dash, read_result};
use crate::cli::outputs::Forms;
use crate::cli::{CheckFailed, tell};

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:
  gpumem profile transpose.wgsl --groups 32,32 --bind n=1024 --bind a=rand:1Mi --bind out=zeros:1Mi
  gpumem profile scan.wgsl --threads 64Ki --fill rand --exact --deny bank-conflict --allow uncoalesced:table")]
pub struct Arguments {
    /// Whose rules to count by, such as sm_86, rdna3, cdna3, intel or apple; by default the adapter's or its maker's, or sm_90
    #[arg(long)]
    arch: Option<Architecture>,
    /// Trace every workgroup, and fail if anything goes unchecked
    #[arg(long)]
    exact: bool,
    /// Fail on this rule's advice
    #[arg(long, value_name = "RULE", value_enum, value_delimiter = ',', ignore_case = true)]
    deny: Vec<Rule>,
    /// Drop this rule's findings, or only those about one variable
    #[arg(long, value_name = "RULE[:VARIABLE]", value_delimiter = ',', value_parser = allowance)]
    allow: Vec<(Rule, Option<String>)>,
    /// A saved result of `gpumem probe` on this adapter, for its peak rate and its banks
    #[arg(long, value_name = "MAP.json", alias = "map")]
    probe: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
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

pub fn run(arguments: &Arguments) -> Result<()> {
    let common = &arguments.common;
    let job = common.job(Forms::BenchmarkAndSarif, arguments.probe.as_deref().as_slice())?;
    let map = arguments.probe.as_ref().map(|path| match read_result(path)?.report {
        Report::Probe(map) => Ok(map),
        _ => bail!("{} is not a result of `gpumem probe`", path.display()),
    });
    let (arch, allow, deny) = (arguments.arch.clone(), arguments.allow.clone(), arguments.deny.clone());
    let options = Options { arch, exact: arguments.exact, allow, deny, map: map.transpose()?, ..Options::default() };
    let gpu = common.device.open()?;
    let (plan, supplies) = PreparedJob::new(&gpu, &job)?;
    let (_, profile, timeline) =
        common.execute(&gpu, &plan, supplies, false, |stage| profile_passes(stage, &plan, &job, options))?;
    let passed = profile.passed();
    if common.written(&job).any(is_dash) {
        // The text report gives way to that output.
        for Finding { position, message, .. } in profile.findings.iter().filter(|f| f.severity == Severity::Error) {
            tell("error", &format!("{}:{}: {message}", position.file, position.line));
        }
    }
    common.deliver(&job, Report::Profile(Profile { timeline: Some(timeline), ..profile }))?;
    ensure!(passed, CheckFailed("the profile has errors"));
    Ok(())
}

fn profile_passes(stage: &mut Stage, plan: &PreparedJob<'_>, job: &Job, mut options: Options) -> Result<Profile> {
    options.patience /= plan.steps.iter().map(|step| step.pass.repeat).fold(0, u32::saturating_add);
    let mut whole: Option<Profile> = None;
    for step in &plan.steps {
        options.generated = generated(job, step);
        let launch = stage.launch(step)?;
        for _ in 0..step.pass.repeat {
            let profile = launch.profile_with(&options)?;
            match &mut whole {
                Some(whole) => whole.merge(profile),
                None => whole = Some(profile),
            }
        }
    }
    whole.context("nothing ran")
}

/// The variables of a pass whose data is made up.
fn generated(job: &Job, step: &PreparedPass<'_>) -> Vec<String> {
    let is_generated =
        |name: &String| matches!(job.inputs.get(step.buffer_of(name)), None | Some(Input::Generated(..)));
    step.entry.variables.iter().map(|variable| variable.name.clone()).filter(is_generated).collect()
}
