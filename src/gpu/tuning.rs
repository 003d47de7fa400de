//! Everything that depends on the kind of adapter.
//!
//! A [`Tuning`] holds the choices that only change speed or method, so any adapter can run under any tuning.
//! [`Quirks`] are what a driver needs for right results, and cannot be overridden.

use std::ops::RangeInclusive;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::{AdapterInfo, AdapterKind, Gpu};
use crate::hardware::MIB;

/// The kind of adapter that probes, transfers, paging and reports are suited to.
///
/// By default it is the adapter's own. Another runs that kind's code on this adapter: the results are the same, but
/// the speeds say nothing about either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Tuning {
    /// A driver that runs on the CPU
    Software,
    /// A GPU that shares the host's memory
    Integrated,
    /// A card with its own memory, across a bus
    Discrete,
}

impl Tuning {
    /// Every tuning.
    pub const ALL: [Self; 3] = [Self::Software, Self::Integrated, Self::Discrete];

    /// The default for an adapter. One that does not say what it is counts as a card, as those of hypervisors and
    /// GL mostly are.
    pub fn of(kind: AdapterKind) -> Self {
        match kind {
            AdapterKind::Software => Self::Software,
            AdapterKind::Integrated => Self::Integrated,
            AdapterKind::Discrete | AdapterKind::Virtual | AdapterKind::Unknown => Self::Discrete,
        }
    }

    /// The tuning of a saved result, which release 0.1 did not record.
    pub(crate) fn recorded(tuning: Option<Self>, adapter: &AdapterInfo) -> Self {
        tuning.unwrap_or(Self::of(adapter.kind))
    }

    /// Whether this is the default for `adapter`.
    pub(crate) fn suits(self, adapter: &AdapterInfo) -> bool {
        self == Self::of(adapter.kind)
    }

    /// Whether kernels run on the host's cores. Its caches are then the CPU's, and it has no memories of a GPU's own.
    pub(crate) fn runs_on_cpu(self) -> bool {
        self == Self::Software
    }

    /// Whether a copy to the device crosses a bus. If not, device memory is taken from the host's.
    pub(crate) fn has_bus(self) -> bool {
        self == Self::Discrete
    }

    /// Whether large device buffers are host pages, which a `memcpy` reaches in place. Huge pages also spare a CPU
    /// most TLB misses.
    pub(crate) fn copies_in_place(self) -> bool {
        self.runs_on_cpu()
    }

    /// Whether `tune` and the profile of a program time kernels on the adapter. A CPU's times say nothing of a GPU's.
    pub(crate) fn measures_kernels(self) -> bool {
        !self.runs_on_cpu()
    }

    /// The chunks of a download that are queued at once. A CPU's driver holds up each submission until the last has
    /// run, so more would keep the host idle at first.
    pub(crate) fn download_depth(self) -> usize {
        if self.runs_on_cpu() { 2 } else { super::staging::DEPTH }
    }

    /// The sizes that a staged copy's chunks may have. A smaller one takes less time than its submission does. A
    /// software driver wants chunks to stay in cache.
    pub(crate) fn chunk_bytes(self) -> RangeInclusive<u64> {
        if self.runs_on_cpu() { 4 * MIB..=4 * MIB } else { 4 * MIB..=8 * MIB }
    }

    /// Up to this many bindings, a paged load reads each and selects one. A CPU's vector lanes do that faster than
    /// they branch.
    pub(crate) fn most_selected_bindings(self) -> usize {
        if self.runs_on_cpu() { 4 } else { 0 }
    }
}

/// Driver behaviour that no feature flag reports.
pub(crate) struct Quirks {
    /// It may end long loops in silence, so that is worth a self-test.
    pub(crate) may_cut_loops: bool,
    /// It takes a submission only once the last has run, and waits for that past any timeout.
    pub(crate) blocks_in_submit: bool,
    /// It takes one of the host's cores while it copies.
    pub(crate) copies_on_host: bool,
    /// It compiles a pipeline at its first dispatch.
    pub(crate) compiles_at_dispatch: bool,
    /// The answers of self-tests, each found when first needed.
    pub(crate) cuts_loops: OnceLock<bool>,
    pub(crate) host_atomics: OnceLock<bool>,
}

impl Quirks {
    pub(super) fn of(kind: AdapterKind) -> Self {
        let is_cpu_driver = kind == AdapterKind::Software;
        Self {
            may_cut_loops: is_cpu_driver,
            blocks_in_submit: is_cpu_driver,
            copies_on_host: is_cpu_driver,
            compiles_at_dispatch: is_cpu_driver,
            cuts_loops: OnceLock::new(),
            host_atomics: OnceLock::new(),
        }
    }
}

impl Gpu {
    /// What this GPU is tuned as: its own kind, unless [`Options::tuning`](super::Options::tuning) says otherwise.
    pub fn tuning(&self) -> Tuning {
        self.0.tuning
    }

    /// Whether kernels run on the CPU, whatever the tuning.
    pub fn is_software(&self) -> bool {
        self.info().kind == AdapterKind::Software
    }

    pub(crate) fn quirks(&self) -> &Quirks {
        &self.0.quirks
    }
}
