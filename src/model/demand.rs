//! What one launch asks of each unit of one GPU.

use std::collections::BTreeMap;

use naga::Span;
use serde::{Deserialize, Serialize};

use super::census::Census;
use super::compile::{Code, Operations};
use super::hierarchy::{Depth, Hierarchy, Traffic};
use super::requests::MemoryMap;
use super::setup::Setup;
use super::waves::{Simulation, simulate};
use crate::emulate::{Allowance, MemorySpace, Op, Program, Resources};
use crate::gpu::Result;
use crate::hardware::{Block, GpuModel};

/// What is in the caches when a launch starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum CacheState {
    /// Nothing, as when Nsight Compute measures.
    #[default]
    Cold,
    /// What the same launch has just left, as in a benchmark's loop.
    Warm,
}

/// What making a demand may spend, in the emulator's units of work. `u64::MAX` follows all of the launch.
#[derive(Clone, Copy)]
pub(crate) struct WorkLimit {
    pub(crate) work: u64,
    pub(crate) a_group: Allowance,
    /// A workgroup that is known to be the longest, which a sample would miss.
    pub(crate) longest_group: Option<u64>,
}

/// The requests of one site, over the whole launch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SiteLoad {
    pub(super) space: MemorySpace,
    pub(super) op: Op,
    /// The share of its requests that are left once the compiler has joined and dropped some.
    pub(super) issued_share: f64,
    /// These three are of the requests that are left.
    pub(super) requests: f64,
    pub(super) cycles: f64,
    pub(super) ideal_cycles: f64,
    /// These two are of all requests in the source.
    pub(super) asked_bytes: f64,
    pub(super) traffic: Traffic,
    /// The updates that take turns on the launch's busiest line, if they are this site's.
    pub(super) serial_turns: f64,
    /// How often a workgroup loads each byte that it touches of this variable.
    pub(super) reuse: f64,
}

/// Loads that a warp waits for together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Wait {
    pub(super) times_a_group: f64,
    /// Whether one warp waits alone, while any others of its workgroup are idle.
    pub(super) is_lone: bool,
    /// By depth: how likely one of them is to go that far. `None` for loads that never leave the SM.
    pub(super) chances: Option<[f64; Depth::ALL.len()]>,
    pub(super) sites: Vec<usize>,
}

/// All that runs under one condition that differs between lanes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Divergence {
    pub(super) condition: Span,
    pub(super) operations: Operations,
    /// What those operations would be if no lane were idle.
    pub(super) packed: Operations,
    pub(super) sites: Vec<usize>,
}

/// What one launch asks of each unit of one GPU. [`Demand::predict`] turns it into a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub(super) caches: CacheState,
    pub(super) groups: f64,
    pub(super) lanes: u32,
    pub(super) block: Block,
    /// Workgroups on an SM at once.
    pub(super) resident: u32,
    /// The longest workgroup over the mean one.
    pub(super) longest: f64,
    /// Of warps.
    pub(super) operations: Operations,
    /// Of lanes.
    pub(super) lane_operations: Operations,
    /// The instructions of a workgroup's busiest warp.
    pub(super) serial_operations: Operations,
    pub(super) sites: Vec<SiteLoad>,
    pub(super) waits: Vec<Wait>,
    /// The share of what is written that is still in the caches at the end.
    pub(super) lingering_share: f64,
    pub(super) caveats: Vec<String>,
    #[serde(skip)]
    pub(super) divergences: Vec<Divergence>,
}

impl Demand {
    /// Whether a compiler leaves any access of `site`, and does not keep its values in registers.
    pub(crate) fn reaches_memory(&self, site: usize) -> bool {
        self.sites[site].requests > 0.0
    }

    /// `program` is lowered for the model's warp. An unsupported error says why there can be no prediction.
    pub(crate) fn of(
        program: &Program,
        inputs: &Resources,
        model: &GpuModel,
        caches: CacheState,
        limit: WorkLimit,
    ) -> Result<Self> {
        Self::after(None, program, inputs, model, caches, limit)
    }

    /// As [`Demand::of`], with the caches as an `earlier` launch left them. The two have their memories in one order.
    pub(crate) fn after(
        earlier: Option<(&Program, &Resources)>,
        program: &Program,
        inputs: &Resources,
        model: &GpuModel,
        caches: CacheState,
        limit: WorkLimit,
    ) -> Result<Self> {
        let setup = Setup::new(program, inputs, model, limit.a_group)?;
        let mut hierarchy = Hierarchy::new(model, program.workgroup_bytes * u64::from(setup.resident));
        if let Some((program, inputs)) = earlier {
            observe(&Setup::new(program, inputs, model, limit.a_group)?, &mut hierarchy, CacheState::Cold, limit)?;
        }
        let (census, simulation) = observe(&setup, &mut hierarchy, caches, limit)?;
        let sites = site_loads(&setup, &census, &simulation);
        let written_bytes: f64 = sites.iter().map(|site| site.traffic.dram_write_bytes).sum();
        let mut demand = Self {
            caches,
            groups: setup.groups() as f64,
            lanes: program.subgroup_size as u32,
            block: setup.block,
            resident: setup.resident,
            longest: census.longest,
            operations: Operations::default(),
            lane_operations: Operations::default(),
            serial_operations: Operations::default(),
            waits: waits(&setup.code, &census, &simulation, &sites),
            lingering_share: (simulation.lingering_bytes / written_bytes.max(1.0)).min(1.0),
            caveats: caveats(&setup, &sites, &simulation),
            divergences: Vec::new(),
            sites,
        };
        demand.count_operations(&setup.code, &census);
        Ok(demand)
    }

    fn count_operations(&mut self, code: &Code, census: &Census) {
        for (stretch, runs) in code.stretches.iter().zip(&census.stretches).filter(|(_, runs)| runs.by_groups > 0.0) {
            let operations = stretch.operations * (runs.by_warps * self.groups);
            self.operations += operations;
            self.lane_operations += stretch.operations * (runs.by_lanes * self.groups);
            self.serial_operations += stretch.operations * runs.by_groups;
            let Some(condition) = stretch.condition else { continue };
            let known = self.divergences.iter().position(|known| known.condition == condition);
            let place = known.unwrap_or_else(|| {
                self.divergences.push(Divergence { condition, ..Divergence::default() });
                self.divergences.len() - 1
            });
            let divergence = &mut self.divergences[place];
            divergence.operations += operations;
            divergence.packed += operations * (runs.by_lanes / runs.available_lanes);
            divergence.sites.extend(stretch.accesses.iter().map(|(site, _)| *site));
        }
    }

    pub(crate) fn with_all_written_back(self) -> Self {
        Self { lingering_share: 0.0, ..self }
    }

    pub(super) fn warps_a_group(&self) -> f64 {
        self.block.threads.div_ceil(self.lanes).into()
    }
}

fn observe(
    setup: &Setup<'_>,
    caches: &mut Hierarchy<'_>,
    state: CacheState,
    limit: WorkLimit,
) -> Result<(Census, Simulation)> {
    let memory = MemoryMap::new(setup);
    let census = Census::take(setup, &memory, limit)?;
    let simulation = simulate(setup, &memory, &census, caches, state, limit.work)?;
    Ok((census, simulation))
}

fn site_loads(setup: &Setup<'_>, census: &Census, simulation: &Simulation) -> Vec<SiteLoad> {
    let groups = setup.groups() as f64;
    let mut issued = vec![0.0; census.sites.len()];
    for (stretch, runs) in setup.code.stretches.iter().zip(&census.stretches) {
        stretch.accesses.iter().for_each(|(site, count)| issued[*site] += count * runs.by_warps);
    }
    let load = |index: usize| {
        let site = &setup.program.sites[index];
        let requests = census.sites[index];
        let issued_share = if requests.count > 0.0 { f64::min(issued[index] / requests.count, 1.0) } else { 0.0 };
        let simulated = &simulation.traffic[index];
        // The census has seen all parts of the grid, and whole workgroups.
        let is_scaled = requests.count > 0.0 && !simulation.is_complete;
        let scale = if is_scaled { groups * requests.count / simulated.requests.max(1.0) } else { 1.0 };
        SiteLoad {
            space: setup.program.variable_of(index).space,
            op: site.op,
            issued_share,
            requests: groups * issued_share * requests.count,
            cycles: groups * issued_share * requests.cycles,
            ideal_cycles: groups * issued_share * requests.ideal_cycles,
            asked_bytes: groups * requests.asked_bytes,
            traffic: simulated.times(scale),
            serial_turns: simulation.hottest.filter(|(_, site)| *site == index).map_or(0.0, |(turns, _)| turns * scale),
            reuse: census.reuse[site.variable],
        }
    };
    (0..census.sites.len()).map(load).collect()
}

fn waits(code: &Code, census: &Census, simulation: &Simulation, sites: &[SiteLoad]) -> Vec<Wait> {
    let mut by_loads = BTreeMap::new();
    for round in &code.rounds {
        let times = round.runs(|stretch| census.stretches[stretch].by_groups);
        let is_lone = round.runs(|stretch| census.stretches[stretch].by_warps) <= times;
        *by_loads.entry((round.is_near, is_lone, &round.loads)).or_insert(0.0) += times;
    }
    let mut waits = Vec::new();
    for ((is_near, is_lone, loads), times_a_group) in by_loads {
        let mut chances = [0.0; Depth::ALL.len()];
        for load in loads.iter().filter(|_| !is_near) {
            let traffic = simulation.awaited[code.awaited[load]];
            // A load that others were joined to takes their misses.
            let issued = (traffic.accesses * sites[load.0].issued_share).max(f64::MIN_POSITIVE);
            chances
                .iter_mut()
                .zip(traffic.reaching)
                .for_each(|(chance, reaching)| *chance = f64::min(*chance + reaching / issued, 1.0));
        }
        waits.push(Wait {
            times_a_group,
            is_lone,
            chances: (!is_near).then_some(chances),
            sites: loads.iter().map(|(site, _)| *site).collect(),
        });
    }
    waits
}

/// What the launch does that no measurement has tested.
fn caveats(setup: &Setup<'_>, sites: &[SiteLoad], simulation: &Simulation) -> Vec<String> {
    let any = |is_so: fn(&SiteLoad) -> bool| sites.iter().any(|site| site.requests > 0.0 && is_so(site));
    let caveats = [
        (any(|site| site.space == MemorySpace::Texture), "it uses textures"),
        (any(|site| site.space == MemorySpace::Local), "it uses local memory"),
        (any(|site| site.space == MemorySpace::Constant), "it indexes constants"),
        (any(|site| site.op == Op::Atomic), "it uses atomics"),
        (setup.code.has_matrix_products, "its cooperative matrices are priced as plain multiply-adds"),
        (Some(setup.code.registers) > setup.block.registers, "it may spill registers, which is not priced"),
        (setup.program.loops.iter().any(|site| site.polls), "it may wait for other workgroups, which is not priced"),
        (simulation.has_gaps, "some of its accesses did not go through the caches, so it may take longer"),
        (simulation.is_short, "less than one wave went through the caches"),
    ];
    caveats.into_iter().filter(|(applies, _)| *applies).map(|(_, caveat)| caveat.into()).collect()
}
