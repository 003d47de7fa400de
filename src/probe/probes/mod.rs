//! What is measured: a file for each probe, and the workloads that they share.

pub(crate) mod atomic;
pub(crate) mod baseline;
pub(crate) mod cache;
pub(crate) mod chain;
pub(crate) mod chase;
pub(crate) mod compiled;
pub(crate) mod constant;
pub(crate) mod launch;
pub(crate) mod link;
pub(crate) mod local;
pub(crate) mod managed;
pub(crate) mod mapped;
pub(crate) mod overlap;
pub(crate) mod pattern;
pub(crate) mod register;
pub(crate) mod reread;
pub(crate) mod shape;
pub(crate) mod shared;
pub(crate) mod stream;
pub(crate) mod streamer;
pub(crate) mod texture;
pub(crate) mod transfer;

use Rounds::{Alternate, Every, First};

use super::harness::context::Context;
use super::{Effort, Group, Plan};
use crate::gpu::Result;

/// Which rounds of a run a probe takes part in.
#[derive(Clone, Copy)]
pub(super) enum Rounds {
    /// Those behind the ladder's figures.
    Every,
    Alternate,
    First,
}

pub(super) struct Probe {
    pub(super) group: Group,
    pub(super) id: &'static str,
    /// Its part of a round's time.
    pub(super) weight: f64,
    pub(super) rounds: Rounds,
    pub(super) is_in_quick_runs: bool,
    /// Takes one round's samples, and reports what all rounds so far show.
    pub(super) run: Measure,
}

type Measure = fn(&mut Context<'_>) -> Result<()>;

impl Probe {
    const fn new(group: Group, id: &'static str, weight: f64, rounds: Rounds, run: Measure) -> Self {
        Self { group, id, weight, rounds, is_in_quick_runs: true, run }
    }

    const fn unless_quick(self) -> Self {
        Self { is_in_quick_runs: false, ..self }
    }

    /// Whether it needs the clocks up. The host times the others, on a GPU that is otherwise idle.
    pub(super) fn is_timed_by_gpu(&self) -> bool {
        !matches!(self.group, Group::Transfer | Group::Managed)
    }
}

/// The probes that `plan` asks for.
pub(super) fn chosen(plan: &Plan) -> impl Iterator<Item = &'static Probe> {
    let is_wanted = |probe: &&Probe| plan.groups.is_empty() || plan.groups.contains(&probe.group);
    PROBES.iter().filter(is_wanted).filter(|probe| probe.is_in_quick_runs || plan.effort != Effort::Quick)
}

/// In running order. Streaming comes first, as some cards raise their memory clock only under load.
const PROBES: &[Probe] = &[
    Probe::new(Group::Global, "global", 2.0, Every, stream::global),
    Probe::new(Group::Global, "global.patterns", 0.7, Alternate, pattern::all),
    Probe::new(Group::Launch, "launch", 0.5, Every, launch::all),
    Probe::new(Group::Cache, "cache.latency", 3.0, Every, chase::latency),
    Probe::new(Group::Cache, "cache.bandwidth", 0.5, Every, reread::by_working_set),
    Probe::new(Group::Cache, "cache.structure", 1.2, Alternate, cache::structure),
    Probe::new(Group::Register, "register", 0.3, Every, register::all),
    Probe::new(Group::Local, "local", 0.3, Every, local::all),
    Probe::new(Group::Shared, "shared", 0.3, Every, shared::speed),
    Probe::new(Group::Shared, "shared.stride", 0.7, Alternate, shared::banks),
    Probe::new(Group::Constant, "constant", 0.4, Every, constant::speed),
    Probe::new(Group::Constant, "constant.addresses", 0.2, Alternate, constant::serialisation),
    Probe::new(Group::Texture, "texture", 0.3, Every, texture::cached),
    Probe::new(Group::Texture, "texture.patterns", 0.4, Alternate, texture::patterns),
    Probe::new(Group::Atomic, "atomic", 0.2, Every, atomic::all),
    Probe::new(Group::Mapped, "mapped", 0.6, Every, mapped::all),
    Probe::new(Group::Transfer, "transfer", 1.0, Every, transfer::own),
    Probe::new(Group::Transfer, "transfer.wgpu", 0.5, Alternate, transfer::plain),
    Probe::new(Group::Transfer, "transfer.small", 0.5, Alternate, transfer::small),
    Probe::new(Group::Transfer, "transfer.overlap", 0.2, Alternate, overlap::measure).unless_quick(),
    Probe::new(Group::Transfer, "transfer.peer", 0.1, First, transfer::between_gpus).unless_quick(),
    Probe::new(Group::Managed, "managed", 0.4, Every, managed::common),
    Probe::new(Group::Managed, "managed.advice", 0.5, Alternate, managed::others).unless_quick(),
];
