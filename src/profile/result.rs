//! What a profile found.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{MemorySpace, Op};
use crate::gpu::{AdapterInfo, Timeline, Tuning};
use crate::hardware::Occupancy;
use crate::model::Prediction;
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
}

impl KernelSummary {
    fn merge(&mut self, later: Self) {
        self.calls += later.calls;
        self.seconds = sum_of_times(self.seconds, later.seconds);
        self.workgroups_traced += later.workgroups_traced;
        self.workgroups_launched += later.workgroups_launched;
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
    /// The line itself.
    pub text: String,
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

/// What a finding is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "`Rule::description` has each")]
pub enum Rule {
    Race,
    OutOfBounds,
    BarrierDivergence,
    Uncoalesced,
    BankConflict,
    ConstantDivergence,
    LocalArray,
    LowOccupancy,
    Incomplete,
    EndlessLoop,
    OrderDependent,
    ForwardProgress,
    SubgroupSize,
    NonFinite,
    Overflow,
    Uninitialized,
    Portability,
    Unwritten,
    NotRun,
    AtomicContention,
    Divergence,
    SmallGrid,
    Reuse,
    NotPredicted,
}

impl Rule {
    /// What it finds, in a sentence.
    pub fn description(self) -> &'static str {
        match self {
            Self::Race => "Two invocations touch one element, one of them writing, and nothing orders them.",
            Self::OutOfBounds => "An index lies outside its array or texture.",
            Self::BarrierDivergence => "Only part of a workgroup reaches a barrier.",
            Self::Uncoalesced => "A warp's global accesses are far apart.",
            Self::BankConflict => "A warp's shared accesses crowd into few banks.",
            Self::ConstantDivergence => "A warp reads several constant addresses at once.",
            Self::LocalArray => "An invocation's array cannot stay in registers.",
            Self::LowOccupancy => "Few warps fit on an SM.",
            Self::Incomplete => "Something was not checked.",
            Self::EndlessLoop => "A loop never ends.",
            Self::OrderDependent => "An atomic is read while others may still change it.",
            Self::ForwardProgress => "A workgroup waits for another, with no other way out.",
            Self::SubgroupSize => "The result changes with the width of a subgroup.",
            Self::NonFinite => "An operation on finite values makes a NaN or an infinity that is stored.",
            Self::Overflow => "Arithmetic wraps on the way to an index.",
            Self::Uninitialized => "Workgroup memory is read before anything has written it.",
            Self::Portability => "The kernel runs here, but not on every GPU or in every browser.",
            Self::Unwritten => "Nothing writes a part of an output.",
            Self::NotRun => "An access never ran, and so was not checked.",
            Self::AtomicContention => "Many atomic updates fall on one address.",
            Self::Divergence => "Most lanes of a warp are idle under a condition.",
            Self::SmallGrid => "A long launch has fewer workgroups than the GPU has SMs.",
            Self::Reuse => "A workgroup loads the same elements again and again.",
            Self::NotPredicted => "A launch has no predicted time on a GPU.",
        }
    }

    /// Why that matters, and the usual remedy.
    pub fn help(self) -> &'static str {
        match self {
            Self::Race => "The result depends on timing. Put a barrier between the accesses, or use atomics.",
            Self::OutOfBounds => "The access is dropped or lands on another element. Test the index first.",
            Self::BarrierDivergence => "The workgroup may hang. Move the barrier to where every invocation reaches it.",
            Self::Uncoalesced => "Whole sectors move for a few bytes. Give neighbouring lanes neighbouring elements.",
            Self::BankConflict => "Lanes that share a bank take turns. Pad each row, or change the index.",
            Self::ConstantDivergence => "The addresses are served one by one. Keep such a table in a storage buffer.",
            Self::LocalArray => "It goes to local memory, which is far slower. Index it by constants, or shrink it.",
            Self::LowOccupancy => "Latency is not hidden. Use less shared memory, or another workgroup size.",
            Self::Incomplete => "Faults there go unseen. The finding says what was left out, and why.",
            Self::EndlessLoop => "The GPU hangs until its driver resets it. Check the loop's step and condition.",
            Self::OrderDependent => "The value depends on timing. Read it after a barrier, or in a later launch.",
            Self::ForwardProgress => "Some GPUs hang. Give up after some tries, and compute the value in place.",
            Self::SubgroupSize => "It is wrong on other GPUs. Take the width from the builtin `subgroup_size`.",
            Self::NonFinite => "WGSL leaves such results open. Guard the operation, or use a wider type.",
            Self::Overflow => "The wrong element is used. Reorder the arithmetic, or split the work.",
            Self::Uninitialized => "It is zero only while the runtime clears it. Write it first.",
            Self::Portability => "It may be refused, or give other results. The finding says which rule it breaks.",
            Self::Unwritten => "It keeps what it held. Round the grid up, and check the index in the kernel.",
            Self::NotRun => "Faults there go unseen. Profile with inputs that reach it.",
            Self::AtomicContention => "They take turns. Combine them within each workgroup first.",
            Self::Divergence => "A warp pays for every path that any lane takes. Give neighbours like work.",
            Self::SmallGrid => "The other SMs are idle. Split the work over more workgroups.",
            Self::Reuse => "Even a hit in L1 takes its turn. Keep a tile in shared memory and in registers.",
            Self::NotPredicted => "Advice then has no gains. The finding says why.",
        }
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
    /// For advice, the other accesses that it is about.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<Position>,
    /// For advice, what following it is predicted to gain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gain: Option<Gain>,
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
            && (![Rule::Incomplete, Rule::NotPredicted].contains(&self.rule) || self.message == other.message)
    }
}

/// Keeps only the GPUs that both have.
fn merge_predictions(earlier: &mut Vec<Prediction>, later: &[Prediction]) {
    earlier.retain_mut(|own| {
        let other = later.iter().find(|other| other.gpu == own.gpu);
        other.map(|other| own.merge(other.clone())).is_some()
    });
}

fn sum_of_times(earlier: Option<f64>, later: Option<f64>) -> Option<f64> {
    Some(earlier? + later?)
}

impl Profile {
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
        self.workgroups_traced += later.workgroups_traced;
        self.workgroups_launched += later.workgroups_launched;
        self.kernel_seconds = sum_of_times(self.kernel_seconds, later.kernel_seconds);
        for kernel in later.kernels {
            match self.kernels.iter_mut().find(|known| known.name == kernel.name) {
                Some(known) => known.merge(kernel),
                None => self.kernels.push(kernel),
            }
        }
        let shown: HashSet<_> = self.source.iter().map(|line| (line.file.clone(), line.line)).collect();
        self.source.extend(later.source.into_iter().filter(|line| !shown.contains(&(line.file.clone(), line.line))));
        self.sites.extend(later.sites);
        self.findings.extend(later.findings);
        self.put_in_order();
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
        self.sites.dedup_by(|later, site| (key(later) == key(site)).then(|| site.counts += later.counts).is_some());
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
