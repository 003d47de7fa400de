//! Which accesses can race with which, and where each keeps its records.

use crate::emulate::{AccessSite, AtomicRole, Op, Program, Storage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Touch {
    Write,
    Read,
    Atomic(AtomicRole),
}

/// Why two accesses that nothing orders matter, or do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Clash {
    Race,
    /// An atomic is read while others still add to it.
    ReadEarly,
    SameValue,
    DiscardedLoad,
}

impl Touch {
    pub(super) fn of(site: &AccessSite) -> Self {
        match (site.atomic_role, site.op) {
            (Some(role), _) => Self::Atomic(role),
            (None, Op::Load) => Self::Read,
            (None, _) => Self::Write,
        }
    }

    pub(super) fn clash_with(self, other: Self) -> Option<Clash> {
        use AtomicRole::{Accumulate, Peek, Reset};
        match (self.min(other), self.max(other)) {
            (Self::Read, Self::Read | Self::Atomic(Peek)) => None,
            (Self::Write | Self::Read, _) => Some(Clash::Race),
            // The store can wipe out what was added.
            (Self::Atomic(Reset), Self::Atomic(Accumulate)) => Some(Clash::Race),
            (Self::Atomic(Peek), Self::Atomic(Accumulate)) => Some(Clash::ReadEarly),
            _ => None,
        }
    }
}

/// The memory of one variable, or of all that share a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    Bound { memory: usize },
    Workgroup { variable: usize },
}

/// One record for each grain of a target, of some kinds of touch.
pub(super) struct Shadow {
    pub(super) grains: usize,
    pub(super) is_bound: bool,
}

pub(super) struct WatchedSite {
    pub(super) touch: Touch,
    /// Positions in [`Watch::shadows`]: where it is recorded, and the others that it can clash with.
    pub(super) shadow: usize,
    pub(super) rival_shadows: Vec<usize>,
    /// Its target is only ever touched in aligned blocks of this size, as a power of two.
    pub(super) grain_bits: u32,
    /// It covers `grains` of them, from its offset with only the bits of `start_mask`, plus `base_bytes`.
    pub(super) grains: usize,
    start_mask: u64,
    base_bytes: u64,
}

impl WatchedSite {
    #[inline(always)]
    pub(super) fn first_grain(&self, offset_bytes: u64) -> usize {
        (((offset_bytes & self.start_mask) + self.base_bytes) >> self.grain_bits) as usize
    }
}

pub(in crate::profile) struct Watch {
    pub(super) shadows: Vec<Shadow>,
    pub(super) sites: Vec<Option<WatchedSite>>,
    /// By site.
    pub(super) touches: Vec<Touch>,
}

fn target_of(program: &Program, site: &AccessSite) -> Option<(Target, u64)> {
    match program.variables[site.variable].storage {
        Storage::Bound { memory, offset_bytes } => Some((Target::Bound { memory }, offset_bytes)),
        Storage::Workgroup { .. } => Some((Target::Workgroup { variable: site.variable }, 0)),
        Storage::Invocation { .. } | Storage::Registers => None,
    }
}

impl Watch {
    pub(in crate::profile) fn of(program: &Program) -> Self {
        let mut by_target: Vec<(Target, Vec<(usize, u64)>)> = Vec::new();
        for (index, site) in program.sites.iter().enumerate() {
            let Some((target, base_bytes)) = target_of(program, site) else { continue };
            match by_target.iter_mut().find(|(known, _)| *known == target) {
                Some((_, sites)) => sites.push((index, base_bytes)),
                None => by_target.push((target, vec![(index, base_bytes)])),
            }
        }
        let mut watch = Self {
            shadows: Vec::new(),
            sites: program.sites.iter().map(|_| None).collect(),
            touches: program.sites.iter().map(Touch::of).collect(),
        };
        for (target, sites) in by_target {
            watch.add_target(program, matches!(target, Target::Bound { .. }), &sites);
        }
        watch
    }

    /// Each of `sites` comes with the offset of its variable in the target.
    fn add_target(&mut self, program: &Program, is_bound: bool, sites: &[(usize, u64)]) {
        let mut touches = Vec::from_iter(sites.iter().map(|(site, _)| self.touches[*site]));
        touches.sort();
        touches.dedup();
        let rivals_of = |touch: Touch| touches.iter().copied().filter(move |other| touch.clash_with(*other).is_some());
        // A write clashes with all that a read does, so its record can replace a read's. That fails only where a
        // subgroup's barrier lets a read follow a write that others still race with.
        let shares_records = is_bound || !program.has_subgroup_barriers;
        let kind_of = |touch: Touch| if touch == Touch::Read && shares_records { Touch::Write } else { touch };
        let mut kinds =
            Vec::from_iter(touches.iter().copied().filter(|touch| rivals_of(*touch).next().is_some()).map(kind_of));
        kinds.dedup();

        let alignments =
            sites.iter().map(|(site, base_bytes)| u64::from(program.sites[*site].grain_bytes) | base_bytes);
        let grain_bits = alignments.fold(0, |all, alignment| all | alignment).trailing_zeros();
        let end_bytes = sites.iter().map(|(site, base_bytes)| base_bytes + program.variable_of(*site).bytes).max();
        let first_shadow = self.shadows.len();
        let grains = end_bytes.unwrap_or(0).div_ceil(1 << grain_bits) as usize;
        self.shadows.extend(kinds.iter().map(|_| Shadow { grains, is_bound }));

        let shadow_of =
            |touch: Touch| kinds.iter().position(|kind| *kind == kind_of(touch)).map(|kind| first_shadow + kind);
        for &(index, base_bytes) in sites {
            let site = &program.sites[index];
            let touch = self.touches[index];
            let Some(shadow) = shadow_of(touch) else { continue };
            let mut rival_shadows =
                Vec::from_iter(rivals_of(touch).filter_map(shadow_of).filter(|rival| *rival != shadow));
            rival_shadows.dedup();
            self.sites[index] = Some(WatchedSite {
                touch,
                shadow,
                rival_shadows,
                grain_bits,
                grains: (site.vector_bytes.unwrap_or(site.bytes) >> grain_bits) as usize,
                start_mask: !(u64::from(site.vector_bytes.unwrap_or(1).next_power_of_two()) - 1),
                base_bytes,
            });
        }
    }
}
