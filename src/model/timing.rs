//! From a demand to a time.
//!
//! Each unit has a time that it would take alone. Units overlap, but not perfectly, so their times are joined by a
//! norm. So is the time that workgroups would take if only latency held them up.

use serde::{Deserialize, Serialize};

use super::compile::Operations;
use super::demand::{Demand, SiteLoad, Wait};
use super::hierarchy::{Depth, Traffic};
use crate::emulate::MemorySpace;
use crate::hardware::GpuModel;

const NS: f64 = 1e-9;
const GB: f64 = 1e9;
/// What passes between one SM and L2 in a cycle.
const PORT_BYTES: f64 = 64.0;
/// An SM with this many lanes of multiply-adds has one for every slot that it can issue.
const WIDE_FLOAT_LANES: f64 = 128.0;

/// What can limit a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Unit {
    /// Instructions.
    Issue,
    /// Requests to L1.
    L1,
    /// Requests to shared memory.
    Shared,
    /// Requests to the constant cache.
    Constant,
    /// Bytes to and from L2.
    L2,
    /// Bytes to and from L3.
    L3,
    /// Bytes to and from main memory.
    Dram,
    /// Updates that take turns on one address.
    Atomics,
    /// Starting workgroups.
    Dispatch,
    /// Too few warps to cover their own waits.
    Latency,
    /// The fixed cost of any launch.
    Launch,
}

pub(super) struct UnitTimes {
    pub(super) seconds: f64,
    /// What each would take alone.
    pub(super) units: Vec<(Unit, f64)>,
}

fn norm(exponent: f64, times: impl IntoIterator<Item = f64> + Clone) -> f64 {
    let longest = times.clone().into_iter().fold(f64::MIN_POSITIVE, f64::max);
    longest * times.into_iter().map(|time| (time / longest).powf(exponent)).sum::<f64>().powf(exponent.recip())
}

impl Demand {
    /// All sites together, as the compiled kernel moves it.
    pub(super) fn traffic(&self) -> Traffic {
        let mut all = Traffic::default();
        self.sites.iter().for_each(|site| all.add(&self.issued_traffic(site), 1.0));
        all
    }

    /// What was joined to another access asks nothing of its own, though its misses still happen.
    pub(super) fn issued_traffic(&self, site: &SiteLoad) -> Traffic {
        let traffic = site.traffic;
        Traffic {
            l1_bytes: traffic.l1_bytes * site.issued_share,
            l2_write_lines: traffic.l2_write_lines * site.issued_share,
            l2_write_bytes: traffic.l2_write_bytes * site.issued_share,
            dram_write_bytes: traffic.dram_write_bytes * (1.0 - self.lingering_share),
            ..traffic
        }
    }

    fn cycles_of(&self, is_served: impl Fn(MemorySpace) -> bool) -> f64 {
        self.sites.iter().filter(|site| is_served(site.space)).map(|site| site.cycles).sum()
    }

    fn issue_cycles(&self, operations: Operations, model: &GpuModel) -> f64 {
        let rates = model.issue;
        let efficiency = if rates.float_lanes >= WIDE_FLOAT_LANES { model.fit.wide_float_efficiency } else { 1.0 };
        let pipes = [
            operations.instructions() / rates.lanes,
            operations.float / (rates.float_lanes * efficiency),
            operations.integer / rates.integer_lanes,
            operations.special / rates.special_lanes,
            operations.double / rates.double_lanes,
        ];
        f64::from(self.lanes) * pipes.into_iter().fold(0.0, f64::max)
    }

    /// How long a mean workgroup would hold its place on an idle GPU, less its turnaround.
    fn life_cycles(&self, model: &GpuModel) -> f64 {
        let waiting: f64 = self.waits.iter().map(|wait| wait.times_a_group * wait_cycles(wait, model)).sum();
        let own_requests = self.cycles_of(|_| true) / self.groups / self.warps_a_group();
        // A barrier is a round trip through the SM, as a shared load is.
        let barriers = self.serial_operations.barriers * model.shared.latency_cycles;
        let last_stores = if model.launch.waits_for_stores && self.traffic().l2_write_bytes > 0.0 {
            model.l2.latency_cycles
        } else {
            0.0
        };
        waiting
            + last_stores
            + own_requests
            + barriers
            + self.serial_operations.instructions() * model.fit.cycles_per_instruction
    }

    /// The part of that life in which its SM has nothing else to do: barriers keep the workgroup's other warps from
    /// working through a lone warp's waits, so only other workgroups can.
    fn exposed_cycles(&self, model: &GpuModel) -> f64 {
        if self.serial_operations.barriers == 0.0 || self.warps_a_group() == 1.0 {
            return 0.0;
        }
        let lone = self.waits.iter().filter(|wait| wait.is_lone);
        let neighbours = (self.groups / f64::from(model.sms)).ceil().min(self.resident.into());
        lone.map(|wait| wait.times_a_group * wait_cycles(wait, model)).sum::<f64>() / neighbours
    }

    fn l2_seconds(&self, traffic: &Traffic, model: &GpuModel, busiest_sm_seconds: f64) -> f64 {
        let overhead = model.fit.write_overhead;
        let charged_bytes = overhead * traffic.l2_write_lines * f64::from(model.l1.line_bytes)
            + (1.0 - overhead) * traffic.l2_write_bytes;
        let reading = traffic.l2_read_bytes / (model.l2.gb_per_s * GB);
        let writing = charged_bytes / (model.l2.write_gb_per_s * GB);
        // The SMs together can always take what the model says that L2 gives.
        let share_bytes =
            model.l2.gb_per_s.max(model.l2.write_gb_per_s) * GB / (f64::from(model.sms) * model.clock_mhz * 1e6);
        let port_bytes = PORT_BYTES.max(share_bytes);
        let through_port = traffic.l2_read_bytes.max(traffic.l2_write_bytes) / port_bytes * busiest_sm_seconds;
        norm(model.fit.throughput_exponent, [reading, writing]).max(through_port)
    }

    pub(super) fn timing(&self, model: &GpuModel) -> UnitTimes {
        let cycle_seconds = 1e-6 / model.clock_mhz;
        let sms = f64::from(model.sms);
        // What a cycle of the whole launch costs the SM that has the most to do.
        let busiest_sm_seconds = (self.groups / sms).ceil().max(self.longest) / self.groups * cycle_seconds;
        let traffic = self.traffic();
        let shared = self.cycles_of(|space| space == MemorySpace::Shared) * busiest_sm_seconds;
        let constant = self.cycles_of(|space| space == MemorySpace::Constant) * busiest_sm_seconds;
        let l1 =
            self.cycles_of(|space| !matches!(space, MemorySpace::Shared | MemorySpace::Constant)) * busiest_sm_seconds;
        let pipes = match model.l1.holds_shared {
            true => vec![(if shared > l1 { Unit::Shared } else { Unit::L1 }, shared + l1)],
            false => vec![(Unit::L1, l1), (Unit::Shared, shared)],
        };
        let starting_warps = model.launch.warps_per_ns.map_or(0.0, |rate| self.warps_a_group() / rate);
        let mut units = vec![
            (Unit::Issue, self.issue_cycles(self.operations, model) * busiest_sm_seconds),
            (Unit::Constant, constant),
            (Unit::L2, self.l2_seconds(&traffic, model, busiest_sm_seconds)),
            (Unit::L3, model.l3.map_or(0.0, |l3| traffic.l3_bytes / (l3.gb_per_s * GB))),
            (Unit::Dram, dram_seconds(&traffic, model)),
            // L2 updates an address once a cycle.
            (Unit::Atomics, self.sites.iter().map(|site| site.serial_turns).sum::<f64>() * cycle_seconds),
            (Unit::Dispatch, self.groups * model.launch.workgroups_per_ns.recip().max(starting_warps) * NS),
        ];
        units.extend(pipes);
        let working = norm(model.fit.throughput_exponent, units.iter().map(|(_, seconds)| *seconds));

        let waves = (self.groups / (sms * f64::from(self.resident))).ceil();
        let turnaround = (model.launch.turnaround_ns + self.warps_a_group() * model.fit.warp_start_ns) * NS;
        let waiting = waves * turnaround + waves.max(self.longest) * self.life_cycles(model) * cycle_seconds;
        let launch = model.launch.overhead_ns * NS;
        units.extend([(Unit::Latency, waiting), (Unit::Launch, launch)]);
        units.retain(|(_, seconds)| *seconds > 0.0);
        units.sort_by_key(|(unit, _)| *unit);
        let exposed = waves * self.exposed_cycles(model) * cycle_seconds;
        UnitTimes { seconds: launch + exposed + norm(model.fit.latency_exponent, [working, waiting - exposed]), units }
    }
}

/// It lasts as long as its slowest load.
fn wait_cycles(wait: &Wait, model: &GpuModel) -> f64 {
    let Some(chances) = wait.chances else { return model.shared.latency_cycles };
    let mut cycles = model.l1.latency_cycles;
    let mut reached_cycles = cycles;
    for (depth, chance) in Depth::ALL.into_iter().zip(chances) {
        cycles += chance * (depth.latency_cycles(model) - reached_cycles).max(0.0);
        reached_cycles = reached_cycles.max(depth.latency_cycles(model));
    }
    cycles
}

fn dram_seconds(traffic: &Traffic, model: &GpuModel) -> f64 {
    /// The mixed rate is measured with this share of writes.
    const MIXED_SHARE: f64 = 0.25;
    let Traffic { dram_read_bytes: read, dram_write_bytes: written, .. } = *traffic;
    let mixing = (read.min(written) / (read + written).max(1.0) / MIXED_SHARE).min(1.0);
    let efficiency = 1.0 - mixing * (1.0 - model.dram.mixed_ratio);
    (read + written / model.dram.write_ratio) / (model.dram.gb_per_s * GB * efficiency)
}
