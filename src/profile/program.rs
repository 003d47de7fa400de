//! The profile of a captured program, put together from those of its dispatches.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::Op;
use super::assess::Assessment;
use super::options::Options;
use super::result::{Finding, Gain, KernelSummary, Position, Profile, Rule, Severity};
use super::subject::counted;
use crate::gpu::Gpu;
use crate::model::Unit;

/// With fewer calls of a kernel in a frame, or in a program without frames, joining them is seldom worth the work.
const LEAST_TINY_CALLS: u64 = 32;

/// How a capture ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Ending {
    /// The program finished, or its page fell quiet or was closed.
    Finished,
    /// Its time was up, while the program went on.
    Stopped,
    /// By Ctrl-C, or another signal.
    Interrupted,
    /// The program crashed, or exited with an error.
    Failed,
}

impl Ending {
    pub(crate) fn is_early(self) -> bool {
        matches!(self, Self::Interrupted | Self::Failed)
    }

    /// What a reader must be told.
    pub(crate) fn caveat(self) -> Option<&'static str> {
        match self {
            Self::Finished => None,
            Self::Stopped => {
                Some("the program was still running when the capture ended; --seconds sets how long it lasts")
            }
            Self::Interrupted => Some("the capture is partial, as it was interrupted"),
            Self::Failed => Some("the capture is partial, as the program crashed or exited with an error"),
        }
    }
}

/// What a capture holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CapturedProgram {
    /// The command's name, or the page's address.
    pub name: String,
    /// Where it ran.
    pub adapters: Vec<String>,
    /// How the capture ended.
    pub ending: Ending,
    /// Whether that was by a crash or Ctrl-C.
    pub is_partial: bool,
    /// Images that it showed.
    pub frames: u64,
    /// All that it submitted.
    pub dispatches: u64,
    /// Those whose data was kept.
    pub dispatches_kept: u64,
    /// Those that have no data for another reason than that they repeat one that has.
    pub left_out: Vec<LeftOut>,
}

/// Dispatches that were counted, but whose data was not kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct LeftOut {
    /// Whose they are.
    pub kernel: String,
    /// How many.
    pub dispatches: u64,
    /// Why, with any remedy.
    pub reason: String,
}

/// How much of a captured kernel's calls a profile covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Coverage {
    /// Those that were run in the emulator. Counts and findings are theirs.
    pub checked_calls: u64,
    /// Those that have the grid and the sizes of one of them. Times and predictions are theirs.
    pub timed_calls: f64,
}

pub(crate) struct ProgramAssessment {
    profile: Profile,
    has_worked: bool,
}

impl ProgramAssessment {
    pub(crate) fn new(gpu: &Gpu, options: &Options, program: CapturedProgram) -> Self {
        let profile = Profile::blank(gpu, options, &options.architecture(gpu.info(), None));
        Self { profile: Profile { program: Some(program), ..profile }, has_worked: false }
    }

    pub(crate) fn add_kernel(&mut self, name: &str, file: &str, calls: u64) {
        let kernel = KernelSummary { calls, coverage: Some(Coverage::default()), ..KernelSummary::blank(name, file) };
        self.profile.kernels.push(kernel);
    }

    fn kernel(&mut self, name: &str) -> &mut KernelSummary {
        self.profile.kernels.iter_mut().find(|kernel| kernel.name == name).expect("kernels are added first")
    }

    /// Adds a dispatch of the kernel `name` that stands for `weight` calls.
    pub(crate) fn add_dispatch(&mut self, name: &str, assessment: Assessment, weight: f64) {
        self.has_worked |= assessment.has_worked;
        let was_run = assessment.was_run;
        let mut later = assessment.profile;
        for finding in &mut later.findings {
            finding.kernel = Some(name.into());
            finding.gain.iter_mut().for_each(|gain| gain.seconds *= weight);
            if finding.rule == Rule::Incomplete {
                finding.severity = Severity::Note;
            }
        }
        later.sites.iter_mut().for_each(|site| site.kernel = name.into());
        let mut dispatch = later.kernels.remove(0);
        dispatch.seconds = dispatch.seconds.map(|seconds| seconds * weight);
        dispatch.predictions.iter_mut().for_each(|prediction| prediction.repeat(weight));
        let kernel = self.kernel(name);
        let calls = kernel.calls;
        let known = kernel.coverage.unwrap_or_default();
        if known.timed_calls == 0.0 {
            *kernel = KernelSummary { name: name.into(), ..dispatch };
        } else {
            kernel.merge(dispatch);
        }
        kernel.calls = calls;
        kernel.coverage = Some(Coverage {
            checked_calls: known.checked_calls + u64::from(was_run),
            timed_calls: known.timed_calls + weight,
        });
        self.profile.arch.clone_from(&later.arch);
        self.profile.absorb(later);
    }

    /// At the first access to `variable` that `is_wanted`, or else at the kernel's file.
    fn position(&mut self, kernel: &str, variable: &str, is_wanted: impl Fn(Op) -> bool) -> Position {
        let sites = self.profile.sites.iter().filter(|site| site.kernel == kernel && site.variable == variable);
        let first = sites.filter(|site| is_wanted(site.op)).map(|site| site.position.clone()).min();
        first.unwrap_or_else(|| self.file_position(kernel))
    }

    fn file_position(&mut self, kernel: &str) -> Position {
        Position { file: self.kernel(kernel).file.clone(), ..Position::default() }
    }

    fn add(&mut self, kernel: &str, variable: Option<&str>, finding: Finding) {
        self.profile.findings.push(Finding {
            kernel: Some(kernel.into()),
            variable: variable.map(String::from),
            ..finding
        });
    }

    pub(crate) fn add_gap(&mut self, kernel: &str, message: String, fix: Option<&str>) {
        let gap = Finding::new(Rule::Incomplete, Severity::Note, self.file_position(kernel), message);
        self.add(kernel, None, Finding { fix: fix.map(String::from), ..gap });
    }

    pub(crate) fn add_oversized_binding(&mut self, kernel: &str, variable: &str, message: String) {
        let finding =
            Finding::new(Rule::OversizedBinding, Severity::Note, self.position(kernel, variable, |_| true), message);
        self.add(
            kernel,
            Some(variable),
            finding.fixed_by("size the buffer for the work at hand, if its memory matters"),
        );
    }

    pub(crate) fn add_unused_result(&mut self, kernel: &str, variable: &str, is_all_unused: bool) {
        let message =
            format!("no other kernel, copy or draw in the capture reads what `{kernel}` writes to `{variable}`");
        let position = self.position(kernel, variable, |op| op != Op::Load);
        let dropped = if is_all_unused { "dispatch" } else { "stores" };
        let fix = format!("drop the {dropped}, unless the host maps that buffer or the result is read later");
        let finding = Finding::new(Rule::UnusedResult, Severity::Advice, position, message);
        self.add(kernel, Some(variable), finding.fixed_by(&fix));
    }

    fn add_tiny_dispatches(&mut self, frames: u64) {
        for kernel in self.profile.kernels.clone() {
            let timed_calls = kernel.coverage.unwrap_or_default().timed_calls;
            let calls_a_frame = timed_calls as u64 / frames.max(1);
            let Some(prediction) = kernel.predictions.first() else { continue };
            let Some(launch) = prediction.units.iter().find(|unit| unit.unit == Unit::Launch) else { continue };
            if prediction.bottleneck != Unit::Launch || calls_a_frame < LEAST_TINY_CALLS {
                continue;
            }
            let message = format!(
                "`{}` is dispatched {calls_a_frame} times{}, and launching is predicted to take {:.0}% of its time on {}",
                kernel.name,
                if frames > 0 { " a frame" } else { "" },
                100.0 * launch.share,
                prediction.gpu
            );
            let saved_share = launch.share * (1.0 - (calls_a_frame as f64).recip());
            let gain = Gain {
                gpu: prediction.gpu.clone(),
                factor: (1.0 - saved_share).recip(),
                seconds: prediction.seconds * saved_share,
            };
            let finding =
                Finding::new(Rule::TinyDispatches, Severity::Advice, self.file_position(&kernel.name), message);
            let finding =
                finding.fixed_by("give each dispatch more work: batch them, or fuse the kernel with its neighbours");
            self.add(&kernel.name, None, Finding { gain: Some(gain), ..finding });
        }
    }

    /// An access that one dispatch passed over may have run in another.
    fn drop_accesses_that_ran(&mut self) {
        let ran: HashSet<_> =
            self.profile.sites.iter().map(|site| (&site.kernel, &site.position, &site.variable)).collect();
        let has_run = |finding: &Finding| {
            let Some((kernel, variable)) = finding.kernel.as_ref().zip(finding.variable.as_ref()) else { return false };
            finding.also.iter().chain([&finding.position]).all(|position| ran.contains(&(kernel, position, variable)))
        };
        self.profile.findings.retain(|finding| finding.rule != Rule::NotRun || !has_run(finding));
    }

    pub(crate) fn conclude(mut self, options: &Options) -> Profile {
        let program = self.profile.program.clone().expect("it is a program's");
        for LeftOut { kernel, dispatches, reason } in &program.left_out {
            let dispatches = counted(*dispatches, "call");
            self.add_gap(kernel, format!("{dispatches} of `{kernel}` went unchecked, as {reason}"), None);
        }
        let caveat = program.ending.caveat().filter(|_| program.is_partial);
        let idleness = (!self.has_worked).then_some("no dispatch that was checked touched any buffer or texture");
        let left_out: u64 = program.left_out.iter().map(|left_out| left_out.dispatches).sum();
        let has_repeats = program.dispatches_kept + left_out < program.dispatches;
        let repeats =
            (options.exact && has_repeats).then_some("calls that repeat a grid went unchecked; capture with --all");
        for gap in caveat.into_iter().chain(idleness).chain(repeats) {
            let position = Position { file: program.name.clone(), ..Position::default() };
            self.profile.findings.push(Finding::new(Rule::Incomplete, Severity::Note, position, gap.into()));
        }
        self.add_tiny_dispatches(program.frames);
        self.drop_accesses_that_ran();
        let mut profile = self.profile;
        profile.kernel_seconds = profile.kernels.iter().map(|kernel| kernel.seconds).sum();
        let is_measured = profile.kernels.iter().any(|kernel| kernel.seconds.is_some());
        profile.kernels.sort_by(|a, b| {
            b.telling_seconds(is_measured).unwrap_or(0.0).total_cmp(&a.telling_seconds(is_measured).unwrap_or(0.0))
        });
        Assessment::judge(profile, self.has_worked, options)
    }
}
