//! What a launch would gain from a change, by timing its demand with that change made.

use naga::Span;

use super::demand::{Demand, SiteLoad};
use super::hierarchy::Traffic;
use super::timing::Unit;
use crate::emulate::{MemorySpace, Op};
use crate::hardware::{Block, GpuModel};

/// A smaller launch is judged as if it had this many waves, since tests are small.
const FULL_SIZE_WAVES: f64 = 32.0;
/// From a tile, an invocation that makes several outputs uses each value about this often.
const REGISTER_REUSE: f64 = 4.0;

/// A change to a kernel. Numbers are of sites.
pub(crate) enum Remedy<'a> {
    /// Their lanes touch neighbouring elements, or different banks.
    SideBySide(&'a [usize]),
    /// They are gone, as for an array that moves to registers.
    Remove(&'a [usize]),
    /// They read a tile in shared memory.
    Tile(&'a [usize]),
    /// Each workgroup sums its updates first.
    Combine(&'a [usize]),
    /// No lane is idle under this condition.
    Converge(Span),
    /// The same invocations, in workgroups of this size.
    Regroup(u32),
    /// Its shared memory no longer limits how many workgroups an SM holds.
    ShrinkShared,
    /// The same work, over the whole GPU.
    Spread,
}

/// A condition under which lanes are idle.
pub(crate) struct IdleLanes {
    pub(crate) condition: Span,
    pub(crate) active_share: f64,
}

impl SiteLoad {
    fn scale(&mut self, factor: f64) {
        self.requests *= factor;
        self.cycles *= factor;
        self.ideal_cycles *= factor;
        self.asked_bytes *= factor;
        self.serial_turns *= factor;
        self.traffic = self.traffic.times(factor);
    }
}

impl Demand {
    fn wave(&self, model: &GpuModel) -> f64 {
        f64::from(model.sms) * f64::from(self.resident)
    }

    /// With more workgroups like its own, if it has few.
    pub(crate) fn at_full_size(&self, model: &GpuModel) -> Self {
        let mut full = self.clone();
        let factor = (FULL_SIZE_WAVES * self.wave(model) / self.groups).max(1.0);
        if factor > 1.0 {
            full.groups *= factor;
            full.lingering_share = 0.0;
            full.operations = self.operations * factor;
            for site in &mut full.sites {
                // More workgroups add nothing to an address that each has to itself.
                let own_turns = site.asked_bytes / size_of::<u32>() as f64 / self.groups;
                let is_private = self.groups > 1.0 && site.serial_turns <= own_turns;
                let serial_turns = site.serial_turns;
                site.scale(factor);
                if is_private {
                    site.serial_turns = serial_turns;
                }
            }
            for divergence in &mut full.divergences {
                divergence.operations = divergence.operations * factor;
                divergence.packed = divergence.packed * factor;
            }
        }
        full
    }

    pub(crate) fn seconds(&self, model: &GpuModel) -> f64 {
        self.timing(model).seconds
    }

    /// The time now, over the time with `remedy`.
    pub(crate) fn gain(&self, remedy: &Remedy<'_>, model: &GpuModel) -> f64 {
        let mut changed = self.clone();
        changed.apply(remedy, model);
        (self.seconds(model) / changed.seconds(model)).max(1.0)
    }

    /// As [`Demand::gain`], if nothing but the caches and DRAM limited the kernel.
    pub(crate) fn gain_in_memory(&self, remedy: &Remedy<'_>, model: &GpuModel) -> f64 {
        let memory_seconds = |demand: &Self| {
            let units = demand.timing(model).units.into_iter();
            let in_memory =
                units.filter(|(unit, _)| matches!(unit, Unit::L1 | Unit::Shared | Unit::L2 | Unit::L3 | Unit::Dram));
            in_memory.map(|(_, seconds)| seconds).fold(f64::MIN_POSITIVE, f64::max)
        };
        let mut changed = self.clone();
        changed.apply(remedy, model);
        memory_seconds(self) / memory_seconds(&changed)
    }

    /// Keeps `share` of a site's instructions.
    fn thin_out(&mut self, site: usize, share: f64) {
        self.operations.other -= (1.0 - share) * self.sites[site].requests;
    }

    fn apply(&mut self, remedy: &Remedy<'_>, model: &GpuModel) {
        let line_bytes = f64::from(model.l1.line_bytes);
        match *remedy {
            Remedy::SideBySide(sites) => {
                self.pack(sites, line_bytes);
                sites.iter().for_each(|site| self.sites[*site].cycles = self.sites[*site].ideal_cycles);
            }
            Remedy::Remove(sites) => {
                for site in sites {
                    self.thin_out(*site, 0.0);
                    self.sites[*site].scale(0.0);
                }
                self.waits.retain(|wait| !wait.sites.iter().all(|site| sites.contains(site)));
            }
            Remedy::Tile(sites) => self.tile(sites),
            Remedy::Combine(sites) => {
                for site in sites {
                    let load = &mut self.sites[*site];
                    load.serial_turns = load.serial_turns.min(self.groups);
                    load.cycles = load.ideal_cycles;
                }
            }
            Remedy::Converge(condition) => self.converge(condition, line_bytes),
            Remedy::Regroup(threads) => self.regroup(threads, model),
            Remedy::ShrinkShared => {
                self.resident = model.resident_blocks(Block { shared_bytes: 0, ..self.block }, self.lanes)
            }
            Remedy::Spread => {
                let share = (self.groups / self.wave(model)).min(1.0);
                self.groups /= share;
                self.serial_operations = self.serial_operations * share;
                self.waits.iter_mut().for_each(|wait| wait.times_a_group *= share);
            }
        }
    }

    /// Leaves `sites` moving no more than they ask for. They are taken together, as one's miss is another's hit.
    fn pack(&mut self, sites: &[usize], line_bytes: f64) {
        let mut moved = Traffic::default();
        let mut loaded_bytes = 0.0;
        let mut stored_bytes = 0.0;
        for site in sites.iter().map(|site| &self.sites[*site]) {
            moved.add(&self.issued_traffic(site), 1.0);
            if site.op == Op::Load {
                loaded_bytes += site.asked_bytes;
            } else {
                stored_bytes += site.asked_bytes;
            }
        }
        let needed = |asked_bytes: f64, moved_bytes: f64| (asked_bytes / moved_bytes.max(1.0)).min(1.0);
        for site in sites {
            let traffic = &mut self.sites[*site].traffic;
            traffic.l2_read_bytes *= needed(loaded_bytes, moved.l2_read_bytes);
            traffic.dram_read_bytes *= needed(loaded_bytes, moved.dram_read_bytes);
            traffic.l2_write_bytes *= needed(stored_bytes, moved.l2_write_bytes);
            traffic.l2_write_lines *= needed(stored_bytes, moved.l2_write_lines * line_bytes);
            traffic.dram_write_bytes *= needed(stored_bytes, moved.dram_write_bytes);
            traffic.l3_bytes *= needed(loaded_bytes + stored_bytes, moved.l3_bytes);
        }
    }

    fn tile(&mut self, sites: &[usize]) {
        let all_requests: f64 = self.sites.iter().map(|site| site.requests).sum();
        let before = self.operations;
        for site in sites {
            let share = self.sites[*site].reuse.clamp(1.0, REGISTER_REUSE).recip();
            self.thin_out(*site, share);
            let load = &mut self.sites[*site];
            load.cycles = load.ideal_cycles * share;
            // Most integer arithmetic makes indices, and goes with its loads.
            self.operations.integer -= before.integer * (1.0 - share) * load.requests / all_requests;
        }
        self.serial_operations = self.serial_operations * (self.operations.instructions() / before.instructions());
        let waits = self.waits.iter_mut().filter(|wait| wait.sites.iter().all(|site| sites.contains(site)));
        waits.for_each(|wait| {
            wait.times_a_group = (wait.times_a_group / REGISTER_REUSE).max(wait.times_a_group.min(1.0))
        });
    }

    fn converge(&mut self, condition: Span, line_bytes: f64) {
        let Some(divergence) = self.divergences.iter().find(|known| known.condition == condition) else { return };
        let share = divergence.packed.instructions() / divergence.operations.instructions();
        let saved_share = (1.0 - share) * divergence.operations.instructions() / self.operations.instructions();
        self.operations += divergence.operations * (share - 1.0);
        self.serial_operations = self.serial_operations * (1.0 - saved_share);
        let mut sites = divergence.sites.clone();
        sites.sort_unstable();
        sites.dedup();
        self.pack(&sites, line_bytes);
        sites.iter().for_each(|site| self.sites[*site].cycles *= share);
        let waits = self.waits.iter_mut().filter(|wait| wait.sites.iter().all(|site| sites.contains(site)));
        waits.for_each(|wait| wait.times_a_group *= share);
    }

    fn regroup(&mut self, threads: u32, model: &GpuModel) {
        let warps_before = self.groups * self.warps_a_group();
        self.groups *= f64::from(self.block.threads) / f64::from(threads);
        self.block.threads = threads;
        self.resident = model.resident_blocks(self.block, self.lanes).max(1);
        let share = self.groups * self.warps_a_group() / warps_before;
        self.operations = self.operations * share;
        for site in &mut self.sites {
            site.cycles *= share;
            site.traffic.l2_write_lines *= share;
        }
    }

    pub(crate) fn idle_lanes(&self) -> impl Iterator<Item = IdleLanes> {
        let working = self.divergences.iter().filter(|divergence| divergence.operations.instructions() > 0.0);
        working.map(|divergence| IdleLanes {
            condition: divergence.condition,
            active_share: divergence.packed.instructions() / divergence.operations.instructions(),
        })
    }

    /// For a load from global memory: how often a workgroup loads each byte that it touches of that variable.
    pub(crate) fn reuse(&self, site: usize) -> f64 {
        let load = &self.sites[site];
        if load.space == MemorySpace::Global && load.op == Op::Load && load.requests > 0.0 { load.reuse } else { 0.0 }
    }

    /// The updates of a site that take turns on the launch's busiest address.
    pub(crate) fn serial_turns(&self, site: usize) -> f64 {
        self.sites[site].serial_turns
    }
}
