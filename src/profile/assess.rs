//! The profile of one launch whose inputs are on the host.

use std::collections::HashMap;
use std::time::Duration;

use super::analysis::Evidence;
use super::checks::races::{self, MAX_SITES};
use super::checks::{coverage, loops, portability, widths};
use super::options::Options;
use super::predict::{Predictions, predict, refusal};
use super::result::{Finding, KernelSummary, Position, Profile, Rule, Severity, Site, SourceLine};
use super::subject::Subject;
use super::survey::{Budget, Survey, mean_work, survey};
use super::traffic::Tally;
use super::{MemorySpace, Op, advice};
use crate::dispatch::volume;
use crate::emulate::{Resources, Stop, lower, thread_pool};
use crate::gpu::{AdapterInfo, Error, Gpu, KernelResources, Result};
use crate::hardware::{Architecture, Block, Occupancy};
use crate::shader::{Entry, KernelId, Source, choices};

/// All other widths together may take this share of the budget. They run on one thread, but without checks.
const WIDTHS_BUDGET_DIVISOR: u64 = 2 * widths::WIDTHS.len() as u64;

/// What is profiled, and for which adapter.
pub(crate) struct Candidate<'a> {
    pub(crate) gpu: &'a Gpu,
    pub(crate) source: &'a Source,
    pub(crate) entry: &'a Entry,
    pub(crate) id: &'a KernelId,
    pub(crate) options: &'a Options,
    pub(crate) groups: [u32; 3],
    /// Whether its inputs are a program's own, so that doing nothing is no sign of a slip.
    pub(crate) is_captured: bool,
}

pub(crate) struct Assessment {
    /// Its findings are not yet judged by the options, and it has no time.
    pub(crate) profile: Profile,
    /// What the launch leaves, if all of it ran.
    pub(crate) outputs: Option<Resources>,
    /// Whether it touched any element of a buffer or texture.
    pub(crate) has_worked: bool,
    /// Whether it would hang an adapter.
    pub(crate) is_endless: bool,
    /// Whether the emulator took it.
    pub(super) was_run: bool,
    /// By variable, where the last byte that it touched ends. Empty unless all of it ran.
    used_bytes: HashMap<String, u64>,
}

impl Candidate<'_> {
    /// `inputs` is an [`Error::Unsupported`] where they cannot be emulated, which makes the profile incomplete.
    pub(crate) fn assess(&self, inputs: Result<Resources>, timeout: Option<Duration>) -> Result<Assessment> {
        let adapter = self.gpu.info();
        if let Some(map) = self.options.map.as_ref().filter(|map| map.adapter.name != adapter.name) {
            return Err(Error::Unsupported(format!(
                "the map is of {}, but the kernel runs on {}",
                map.adapter.name, adapter.name
            )));
        }
        let compiled = self.compiled_for_adapter();
        let arch = self.options.architecture(adapter, compiled.as_ref().map(|compiled| compiled.lanes));
        let occupancy = occupancy(adapter, self.entry, &arch, compiled.as_ref());
        let mut assessment = Assessment {
            profile: self.blank(&arch, occupancy),
            outputs: None,
            has_worked: false,
            is_endless: false,
            was_run: false,
            used_bytes: HashMap::new(),
        };
        let examine = |inputs| thread_pool()?.install(|| self.examine(&inputs, &arch, timeout, &mut assessment));
        match inputs.and_then(examine) {
            Err(Error::Unsupported(cause)) => {
                let position = Position { file: self.source.name().into(), ..Position::default() };
                let message = format!("nothing of `{}` was checked: {cause}", self.entry.name);
                assessment.profile.findings.push(Finding::new(Rule::Incomplete, Severity::Error, position, message));
            }
            Err(Error::Timeout(_)) => return Err(Error::Timeout(timeout.unwrap_or_default())),
            outcome => outcome?,
        }
        Ok(assessment)
    }

    /// What the adapter's driver makes of the kernel, unless another maker's rules are asked for.
    fn compiled_for_adapter(&self) -> Option<KernelResources> {
        let adapter = self.gpu.info();
        let is_relevant = self.options.chosen_arch().is_none_or(|arch| arch.vendor == adapter.vendor);
        is_relevant.then(|| self.gpu.compiled(self.id, self.entry))?
    }

    fn blank(&self, arch: &Architecture, occupancy: Option<Occupancy>) -> Profile {
        let lines = self.source.written_lines().into_iter().map(|written| SourceLine {
            file: written.location.file.to_string(),
            line: written.location.line,
            text: written.text.into(),
            left_out: written.is_left_out,
        });
        let workgroups_launched = volume(self.groups);
        let kernel = KernelSummary {
            fingerprint: self.id.fingerprint.clone(),
            calls: 1,
            workgroups_launched,
            lanes: arch.lanes,
            occupancy,
            ..KernelSummary::blank(&self.entry.name, self.source.name())
        };
        let blank = Profile::blank(self.gpu, self.options, arch);
        Profile { workgroups_launched, kernels: vec![kernel], source: lines.collect(), ..blank }
    }

    fn examine(
        &self,
        inputs: &Resources,
        arch: &Architecture,
        timeout: Option<Duration>,
        assessment: &mut Assessment,
    ) -> Result<()> {
        let program = lower(self.entry, inputs, arch.lanes)?;
        if program.sites.len() > MAX_SITES {
            return Err(Error::Unsupported(format!("it has more than {MAX_SITES} accesses")));
        }
        assessment.was_run = true;
        if volume(self.groups) == 0 {
            assessment.outputs = Some(inputs.clone());
            return Ok(());
        }
        let budget = Budget::of(self.options, timeout);
        let survey = survey(&program, inputs, arch, budget)?;
        if survey.has_timed_out() {
            return Err(Error::Timeout(Duration::ZERO));
        }
        let subject = Subject {
            source: self.source,
            entry: self.entry,
            program: &program,
            arch,
            options: self.options,
            groups: self.groups,
        };
        let profile = &mut assessment.profile;
        profile.findings = findings(&subject, &survey, self.is_captured);
        // Predicting needs the room that the race check took.
        let Survey { evidence, outputs, records, .. } = survey;
        drop(records);
        assessment.has_worked = has_worked(&subject, &evidence.tallies);
        assessment.is_endless =
            matches!(evidence.stopped, Some((_, Stop::Stuck { in_loop })) if !program.loops[in_loop].polls);
        assessment.outputs = (evidence.groups == volume(self.groups)).then_some(outputs);
        if assessment.outputs.is_some() {
            assessment.used_bytes = used_bytes(&subject, &evidence.tallies);
        }
        profile.workgroups_traced = evidence.groups;
        let kernel = &mut profile.kernels[0];
        kernel.workgroups_traced = evidence.groups;
        let models = self.options.models(self.gpu.info(), arch);
        let predictions = match evidence.stopped {
            None => predict(&subject, inputs, &models, evidence.longest.1, timeout)?,
            Some(_) => {
                let refused = |model| refusal(&subject, model, "a workgroup was not run to its end");
                Predictions { refusals: self.options.gpus.iter().map(refused).collect(), ..Predictions::default() }
            }
        };
        kernel.predictions = predictions.each;
        profile.findings.extend(predictions.refusals);
        let forecast = predictions.for_advice.map(|(model, demand)| advice::Forecast::new(model, demand));
        profile.sites = sites(&subject, &evidence.tallies, forecast.as_ref());
        profile.findings.extend(advice::findings(
            &subject,
            &evidence.tallies,
            kernel.occupancy.as_ref(),
            forecast.as_ref(),
        ));
        if evidence.stopped.is_some() {
            return Ok(());
        }
        profile.findings.extend(loops::waits_for_others(&subject, inputs, budget.a_group)?);
        if self.entry.uses_subgroups() {
            let groups = (budget.work / WIDTHS_BUDGET_DIVISOR / mean_work(&evidence)).clamp(1, volume(self.groups));
            let (compared, findings) = widths::compare(&subject, inputs, groups, budget.a_group)?;
            kernel.widths_compared = compared;
            profile.findings.extend(findings);
        }
        Ok(())
    }
}

fn findings(subject: &Subject<'_>, survey: &Survey, is_captured: bool) -> Vec<Finding> {
    let evidence = &survey.evidence;
    let mut findings = races::findings(subject, &evidence.races);
    findings.extend(evidence.early_reads.findings(subject, &findings));
    findings.extend(evidence.out_of_bounds.findings(subject));
    findings.extend(evidence.divergences.findings(subject));
    findings.extend(evidence.taints.findings(subject));
    findings.extend(portability::findings(subject, &evidence.divergences));
    match evidence.stopped {
        Some((group, stop)) => findings.extend(loops::stopped(subject, group, stop)),
        None => {
            findings.extend(coverage::not_run(subject, &evidence.tallies, evidence.groups < volume(subject.groups)))
        }
    }
    if evidence.groups == volume(subject.groups) {
        findings.extend(coverage::unwritten(subject, &evidence.tallies, &survey.watch, &survey.records));
    }
    let gaps = what_was_missed(subject, evidence, is_captured).into_iter();
    findings.extend(gaps.map(|gap| Finding::new(Rule::Incomplete, Severity::Note, subject.entry_position(), gap)));
    findings
}

fn has_worked(subject: &Subject<'_>, tallies: &[Tally]) -> bool {
    tallies.iter().enumerate().any(|(index, tally)| {
        let (site, variable) = subject.site(index);
        let is_element = site.is_indexed || site.op != Op::Load;
        tally.counts.requests > 0 && is_element && matches!(variable.space, MemorySpace::Global | MemorySpace::Texture)
    })
}

fn used_bytes(subject: &Subject<'_>, tallies: &[Tally]) -> HashMap<String, u64> {
    let mut by_variable: HashMap<String, u64> = HashMap::new();
    for (index, tally) in tallies.iter().enumerate().filter(|(_, tally)| tally.counts.asked_bytes > 0) {
        let (site, variable) = subject.site(index);
        let end = by_variable.entry(variable.name.clone()).or_default();
        *end = (tally.last_offset_bytes + u64::from(site.bytes)).max(*end);
    }
    by_variable
}

fn what_was_missed(subject: &Subject<'_>, evidence: &Evidence, is_captured: bool) -> Vec<String> {
    let launched = volume(subject.groups);
    let name = &subject.entry.name;
    let mut gaps = Vec::new();
    if evidence.groups + u64::from(evidence.stopped.is_some()) < launched {
        gaps.push(format!(
            "only {} of the {launched} workgroups of `{name}` were checked to their end, so the others may race or \
             go out of bounds unseen",
            evidence.groups
        ));
    }
    let arrays = subject.entry.variables.iter().filter(|variable| variable.is_binding_array);
    let arrays = Vec::from_iter(arrays.map(|variable| variable.name.as_str()));
    if !arrays.is_empty() {
        gaps.push(format!(
            "each binding array has one input for all its elements, so the choice of an element was not checked, and \
             caches may hit more than they will: {}",
            choices(arrays)
        ));
    }
    if !has_worked(subject, &evidence.tallies) && evidence.stopped.is_none() && !is_captured {
        gaps.push(format!("`{name}` touched no element of any buffer or texture, so nothing was checked; is a size or count left zero?"));
    }
    gaps
}

/// With the driver's register count where the model is this very adapter.
fn occupancy(
    adapter: &AdapterInfo,
    entry: &Entry,
    arch: &Architecture,
    compiled: Option<&KernelResources>,
) -> Option<Occupancy> {
    let is_own = |compiled: &&KernelResources| {
        let own = Architecture::of_adapter(&adapter.name);
        own.is_some_and(|own| own.name == arch.name || own.with_lanes(compiled.lanes).name == arch.name)
    };
    let compiled = compiled.filter(is_own);
    let block = Block {
        threads: entry.invocations(),
        registers: compiled.and_then(|compiled| compiled.registers),
        shared_bytes: entry.workgroup_bytes as u32,
        carveout_bytes: None,
    };
    arch.clone().with_lanes(compiled.map_or(0, |compiled| compiled.lanes)).occupancy(block)
}

fn sites(subject: &Subject<'_>, tallies: &[Tally], forecast: Option<&advice::Forecast<'_>>) -> Vec<Site> {
    let in_local_memory = advice::in_local_memory(subject, tallies, forecast);
    let ran = tallies.iter().enumerate().filter(|(_, tally)| tally.counts.requests > 0);
    let site = |(index, tally): (usize, &Tally)| {
        let (site, variable) = subject.site(index);
        // An array in registers has no traffic.
        (variable.space != MemorySpace::Local || in_local_memory[index]).then(|| Site {
            kernel: subject.entry.name.clone(),
            position: subject.position(site.span),
            variable: variable.name.clone(),
            space: variable.space,
            op: site.op,
            counts: tally.counts,
        })
    };
    ran.filter_map(site).collect()
}

impl Assessment {
    /// How much of `variable`, from its start, the launch touched. `None` unless all of it ran.
    pub(crate) fn used_bytes(&self, variable: &str) -> Option<u64> {
        self.outputs.as_ref().map(|_| self.used_bytes.get(variable).copied().unwrap_or(0))
    }

    pub(crate) fn set_time(&mut self, seconds: f64) {
        self.profile.kernel_seconds = Some(seconds);
        self.profile.kernels[0].seconds = Some(seconds);
    }

    pub(crate) fn add_gap(&mut self, message: String) {
        let position = Position { file: self.profile.kernels[0].file.clone(), ..Position::default() };
        self.profile.findings.push(Finding::new(Rule::Incomplete, Severity::Note, position, message));
    }

    /// Adds a later launch.
    pub(crate) fn merge(&mut self, later: Self) {
        self.profile.merge(later.profile);
        self.has_worked |= later.has_worked;
    }

    /// For a job that could not go on.
    pub(crate) fn fail_as_incomplete(self) -> Self {
        Self { has_worked: false, ..self }
    }

    /// The profile, judged by `options`. One that checked nothing fails.
    pub(crate) fn conclude(self, options: &Options) -> Profile {
        let mut profile = self.profile;
        if profile.workgroups_launched == 0 {
            let message = "no workgroup was launched, so nothing was checked".into();
            let position = Position { file: profile.kernels[0].file.clone(), ..Position::default() };
            profile.findings.push(Finding::new(Rule::Incomplete, Severity::Error, position, message));
        }
        Self::judge(profile, self.has_worked, options)
    }

    pub(super) fn judge(mut profile: Profile, has_worked: bool, options: &Options) -> Profile {
        if !has_worked {
            let gaps = profile.findings.iter_mut().filter(|finding| finding.rule == Rule::Incomplete);
            gaps.for_each(|gap| gap.severity = Severity::Error);
        }
        options.judge(&mut profile.findings);
        profile.put_in_order();
        profile
    }
}
