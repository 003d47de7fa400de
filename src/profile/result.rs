//! What a profile found.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

pub use super::rule::Rule;
use super::{CapturedProgram, Coverage, MemorySpace, Op, Options};
use crate::gpu::{AdapterInfo, Gpu, Timeline, Tuning};
use crate::hardware::{Architecture, Occupancy};
use crate::model::Prediction;
use crate::probe::Map;
use crate::shader::{KernelId, KernelNames};

/// How one or more kernels use memory. Counts are a model of the source on [`Profile::arch`], not hardware
/// counters, and cover the workgroups that were checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Profile {
    /// Where the kernels ran, or would have.
    pub adapter: AdapterInfo,
    /// Whose code paths were taken. Release 0.1 did not record it, and took those of the adapter's own kind.
    pub tuning: Option<Tuning>,
    /// Whose rules the counts follow.
    pub arch: String,
    /// Workgroups whose every access was analysed.
    pub workgroups_traced: u64,
    /// All workgroups.
    pub workgroups_launched: u64,
    /// The time of the kernels on the adapter, if it ran them all.
    pub kernel_seconds: Option<f64>,
    /// The adapter's best measured rate of global memory in GB/s, if a map was given.
    pub peak_rate: Option<f64>,
    /// One for each entry point.
    pub kernels: Vec<KernelSummary>,
    /// Each access in the source that ran.
    pub sites: Vec<Site>,
    /// Errors, then advice by the time that it would save, then notes.
    pub findings: Vec<Finding>,
    /// The kernels' lines, after preprocessing.
    pub source: Vec<SourceLine>,
    /// The plain launches and the copies, where a timeline was taken.
    pub timeline: Option<Timeline>,
    /// Where the kernels are those of a capture. They then come slowest first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<CapturedProgram>,
}

/// All launches of one entry point.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct KernelSummary {
    /// The entry point. If another kernel has that name, its file or a number follows.
    pub name: String,
    /// Its outermost file.
    pub file: String,
    /// Tells it from the same entry point with other macros or overrides. Release 0.1 did not record it.
    #[serde(default)]
    pub fingerprint: String,
    /// How often it was launched. Release 0.1 did not record it.
    #[serde(default)]
    pub calls: u64,
    /// The time of those launches on the adapter, if it ran them all.
    pub seconds: Option<f64>,
    /// As in [`Profile`].
    pub workgroups_traced: u64,
    /// As in [`Profile`].
    pub workgroups_launched: u64,
    /// Lanes in a warp.
    pub lanes: u32,
    /// For a kernel that uses subgroups, the widths at which its results were compared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub widths_compared: Vec<u32>,
    /// `None` where too little is published.
    pub occupancy: Option<Occupancy>,
    /// One for each GPU for which all its launches could be predicted.
    #[serde(default)]
    pub predictions: Vec<Prediction>,
    /// For a captured kernel, which of its calls the rest is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
}

impl KernelSummary {
    pub(super) fn blank(name: &str, file: &str) -> Self {
        Self {
            name: name.into(),
            file: file.into(),
            fingerprint: String::new(),
            calls: 0,
            seconds: None,
            workgroups_traced: 0,
            workgroups_launched: 0,
            lanes: 0,
            widths_compared: Vec::new(),
            occupancy: None,
            predictions: Vec::new(),
            coverage: None,
        }
    }

    /// Its measured time, or that predicted on the first GPU.
    pub(crate) fn telling_seconds(&self, is_measured: bool) -> Option<f64> {
        if is_measured { self.seconds } else { self.predictions.first().map(|prediction| prediction.seconds) }
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.calls += later.calls;
        self.seconds = sum_of_times(self.seconds, later.seconds);
        self.workgroups_traced += later.workgroups_traced;
        self.workgroups_launched = self.workgroups_launched.saturating_add(later.workgroups_launched);
        if self.workgroups_launched == later.workgroups_launched {
            self.predictions = later.predictions;
        } else if later.workgroups_launched > 0 {
            merge_predictions(&mut self.predictions, &later.predictions);
        }
    }

    fn id(&self) -> KernelId {
        let entry = self.name.split(' ').next().unwrap_or_default();
        KernelId { entry: entry.into(), file: self.file.clone(), fingerprint: self.fingerprint.clone() }
    }
}

/// A stretch of one line of source.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
pub struct Position {
    /// The original file.
    pub file: String,
    /// From 1, or 0 for the whole file.
    pub line: u32,
    /// In characters, from 1.
    pub column: u32,
    /// In characters.
    pub width: u32,
}

/// One line of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
pub struct SourceLine {
    /// The original file.
    pub file: String,
    /// From 1.
    pub line: u32,
    /// The line as it was written.
    pub text: String,
    /// Whether it is a directive, or lies in an arm of one that was not taken.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_out: bool,
}

/// One access in the source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Site {
    /// The entry point that reached it.
    pub kernel: String,
    /// Where it is.
    #[serde(flatten)]
    pub position: Position,
    /// What it accesses.
    pub variable: String,
    /// The variable's kind of memory.
    pub space: MemorySpace,
    /// What it does.
    pub op: Op,
    /// How often, and at what cost.
    #[serde(flatten)]
    pub counts: Counts,
}

/// Sums over the requests of a [`Site`]. What does not apply to its space is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Counts {
    /// One for each machine access of a warp, which moves at most 16 bytes a lane.
    pub requests: u64,
    /// Lanes that took part.
    pub active_lanes: u64,
    /// What those lanes asked for.
    pub asked_bytes: u64,
    /// What the hardware moves to serve them, before caches.
    pub moved_bytes: u64,
    /// Distinct sectors of global or local memory.
    pub sectors: u64,
    /// The sectors that the same bytes would fill side by side.
    pub ideal_sectors: u64,
    /// Passes over the banks of shared memory.
    pub wavefronts: u64,
    /// Wavefronts that bank conflicts added.
    pub conflicts: u64,
    /// Distinct constant addresses, or texels.
    pub addresses: u64,
    /// For atomics, the most lanes on one address.
    pub contention: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        macro_rules! add {
            ($($field:ident),*) => { *self = Self { $($field: self.$field.saturating_add(other.$field)),* } };
        }
        add!(
            requests,
            active_lanes,
            asked_bytes,
            moved_bytes,
            sectors,
            ideal_sectors,
            wavefronts,
            conflicts,
            addresses,
            contention
        );
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut total = Self::default();
        all.for_each(|counts| total += counts);
        total
    }
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The check fails.
    Error,
    /// The kernel could be faster, or may be wrong elsewhere.
    Advice,
    /// Harmless, or a limit of the check.
    Note,
}

/// Something that the kernel's author should know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Finding {
    /// What it is about.
    pub rule: Rule,
    /// How much it matters.
    pub severity: Severity,
    /// Where it is.
    #[serde(flatten)]
    pub position: Position,
    /// The variable, where there is one.
    pub variable: Option<String>,
    /// What happens, and why.
    pub message: String,
    /// What to do about it.
    pub fix: Option<String>,
    /// The other access of a race.
    pub other: Option<Position>,
    /// For advice, roughly the bytes that are moved for nothing.
    pub waste_bytes: u64,
    /// The worst request behind it.
    pub request: Option<RequestShape>,
    /// The other accesses that it is about.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<Position>,
    /// For advice, what following it is predicted to gain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gain: Option<Gain>,
    /// In a captured program, the kernel that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// Whether it is an error that a [`Baseline`](super::Baseline) has made a note.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accepted: bool,
}

/// What a fix is predicted to gain, if it works perfectly and costs nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Gain {
    /// The model that it is predicted on.
    pub gpu: String,
    /// The time now over the time then, for a launch that fills the GPU many times.
    pub factor: f64,
    /// What that factor would take off the launches of this profile.
    pub seconds: f64,
}

/// Where the lanes of one request fall.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RequestShape {
    /// Each active lane, with its byte offset in the variable.
    pub lanes: Vec<(u32, u32)>,
    /// The size of a sector, a bank or a constant.
    pub unit_bytes: u32,
    /// The number of banks, for shared memory.
    pub banks: Option<u32>,
}

impl Finding {
    pub(super) fn new(rule: Rule, severity: Severity, position: Position, message: String) -> Self {
        Self {
            rule,
            severity,
            position,
            variable: None,
            message,
            fix: None,
            other: None,
            waste_bytes: 0,
            request: None,
            also: Vec::new(),
            gain: None,
            kernel: None,
            accepted: false,
        }
    }

    pub(super) fn fixed_by(self, fix: &str) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    fn saved_seconds(&self) -> f64 {
        self.gain.as_ref().map_or(0.0, |gain| gain.seconds)
    }

    fn absorb(&mut self, like: &Self) {
        self.waste_bytes += like.waste_bytes;
        if let Some(gain) = &mut self.gain {
            gain.seconds += like.saved_seconds();
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        let lines = |finding: &Self| (finding.position.line, finding.other.as_ref().map(|other| other.line));
        (self.rule, self.severity, &self.variable, &self.position.file, lines(self))
            == (other.rule, other.severity, &other.variable, &other.position.file, lines(other))
            && self.kernel == other.kernel
            && (![Rule::Incomplete, Rule::NotPredicted].contains(&self.rule) || self.message == other.message)
    }
}

/// Keeps only the GPUs that both have.
fn merge_predictions(earlier: &mut Vec<Prediction>, later: &[Prediction]) {
    earlier.retain_mut(|own| {
        let Some(other) = later.iter().find(|other| other.gpu == own.gpu) else { return false };
        own.merge(other.clone());
        true
    });
}

fn sum_of_times(earlier: Option<f64>, later: Option<f64>) -> Option<f64> {
    Some(earlier? + later?)
}

impl Profile {
    /// With no kernels yet.
    pub(super) fn blank(gpu: &Gpu, options: &Options, arch: &Architecture) -> Self {
        Self {
            adapter: gpu.info().clone(),
            tuning: Some(gpu.tuning()),
            arch: arch.name.clone(),
            workgroups_traced: 0,
            workgroups_launched: 0,
            kernel_seconds: None,
            peak_rate: options.map.as_ref().and_then(Map::peak_rate),
            kernels: Vec::new(),
            sites: Vec::new(),
            findings: Vec::new(),
            source: Vec::new(),
            timeline: None,
            program: None,
        }
    }

    /// Whether there is no finding of [`Severity::Error`].
    pub fn passed(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity != Severity::Error)
    }

    /// The sum over the sites that do `op` to `variable`.
    pub fn counts(&self, variable: &str, op: Op) -> Counts {
        self.sites.iter().filter(|site| site.variable == variable && site.op == op).map(|site| site.counts).sum()
    }

    /// For each GPU that has a prediction of every kernel: all their launches together.
    pub fn predictions(&self) -> Vec<Prediction> {
        let mut launched = self.kernels.iter().filter(|kernel| kernel.workgroups_launched > 0);
        let mut all = launched.next().map(|first| first.predictions.clone()).unwrap_or_default();
        launched.for_each(|kernel| merge_predictions(&mut all, &kernel.predictions));
        all
    }

    /// Adds the profile of a later launch, for one report of several passes.
    pub fn merge(&mut self, mut later: Self) {
        later.rename_kernels_apart_from(self);
        self.kernel_seconds = sum_of_times(self.kernel_seconds, later.kernel_seconds);
        for kernel in std::mem::take(&mut later.kernels) {
            match self.kernels.iter_mut().find(|known| known.name == kernel.name) {
                Some(known) => known.merge(kernel),
                None => self.kernels.push(kernel),
            }
        }
        self.absorb(later);
        self.put_in_order();
    }

    /// Takes all but the kernels of a later launch.
    pub(super) fn absorb(&mut self, mut later: Self) {
        self.workgroups_traced += later.workgroups_traced;
        self.workgroups_launched = self.workgroups_launched.saturating_add(later.workgroups_launched);
        let files: HashSet<&String> = later.source.iter().map(|line| &line.file).collect();
        let in_those_files =
            self.source.chunk_by(|a, b| a.file == b.file).filter(|lines| files.contains(&lines[0].file));
        let shown: HashSet<_> = in_those_files.flatten().map(|line| (line.file.as_str(), line.line)).collect();
        later.source.retain(|line| !shown.contains(&(line.file.as_str(), line.line)));
        self.source.extend(later.source);
        self.sites.extend(later.sites);
        self.findings.extend(later.findings);
    }

    fn rename_kernels_apart_from(&mut self, earlier: &Self) {
        let mut names = KernelNames::default();
        for kernel in &earlier.kernels {
            names.name_of(&kernel.id());
        }
        let mut renamed = HashMap::new();
        for kernel in &mut self.kernels {
            let name = names.name_of(&kernel.id());
            renamed.insert(std::mem::replace(&mut kernel.name, name.clone()), name);
        }
        for site in &mut self.sites {
            if let Some(name) = renamed.get(&site.kernel) {
                site.kernel.clone_from(name);
            }
        }
    }

    /// Joins sites that are the same, and findings that say the same of one line.
    pub(super) fn put_in_order(&mut self) {
        let key = |site: &Site| (site.position.clone(), site.kernel.clone(), site.variable.clone(), site.op);
        self.sites.sort_by_cached_key(key);
        self.sites.dedup_by(|later, site| {
            let is_same = key(later) == key(site);
            if is_same {
                site.counts += later.counts;
            }
            is_same
        });
        self.findings.sort_by_key(|finding| std::cmp::Reverse(finding.waste_bytes));
        for finding in std::mem::take(&mut self.findings) {
            match self.findings.iter_mut().find(|known| known.is_like(&finding)) {
                Some(known) => known.absorb(&finding),
                None => self.findings.push(finding),
            }
        }
        self.findings
            .sort_by_cached_key(|f| (f.severity, std::cmp::Reverse(f.waste_bytes), f.rule, f.position.clone()));
        self.findings.sort_by(|a, b| a.severity.cmp(&b.severity).then(b.saved_seconds().total_cmp(&a.saved_seconds())));
    }
}
