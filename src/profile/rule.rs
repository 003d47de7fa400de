//! The kinds of finding.

use serde::{Deserialize, Serialize};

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
    OversizedBinding,
    UnusedResult,
    TinyDispatches,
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
            Self::OversizedBinding => "A program binds far more of a buffer than its kernels use.",
            Self::UnusedResult => "Nothing in a program reads what a kernel writes.",
            Self::TinyDispatches => "A kernel is dispatched many times, each too small to outweigh its launch.",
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
            Self::OversizedBinding => "The rest takes memory for nothing. Size the buffer for the work at hand.",
            Self::UnusedResult => "Its time is spent for nothing. Drop the stores, or the whole dispatch.",
            Self::TinyDispatches => "The GPU mostly waits. Batch the work, or fuse neighbouring kernels.",
        }
    }
}
