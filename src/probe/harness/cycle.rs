//! Small pointer chases, whose links the host lays out.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::benchmark::Quantity;
use super::check::Expected;
use super::context::Context;
use super::lanes::Spec;
use crate::gpu::Result;
use crate::launch::Launch;
use crate::probe::Curve;

const LOADS_A_TURN: u32 = 16;
pub(crate) const A_TURN: Quantity = Quantity::Steps(LOADS_A_TURN as u64);
/// With the lap that warms up, within the loop limit of Mesa 22.
pub(crate) const MAX_TURNS: u32 = 32_768;
/// In `latency.wgsl`, how far each lane's addresses are from the one before's.
pub(crate) const LANE_STEP: u32 = 4;

pub(crate) struct Cycle {
    /// In the order that a chase visits them.
    pub(crate) addresses: Vec<u32>,
    /// Lanes that follow it side by side.
    lanes: u32,
}

/// `Work` in the latency kernels.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Work {
    turns: u32,
    start: u32,
    chasers: u32,
    pub(crate) aside: u32,
}

impl Cycle {
    pub(crate) fn in_order(addresses: impl IntoIterator<Item = u32>) -> Self {
        Self { addresses: addresses.into_iter().collect(), lanes: 1 }
    }

    pub(crate) fn shuffled(addresses: impl IntoIterator<Item = u32>) -> Self {
        let mut cycle = Self::in_order(addresses);
        fastrand::Rng::with_seed(cycle.addresses.len() as u64).shuffle(&mut cycle.addresses);
        cycle
    }

    pub(crate) fn with_lanes(self, lanes: u32) -> Self {
        Self { lanes, ..self }
    }

    /// `words` words in which word `place(address)` holds the next address.
    pub(crate) fn table(&self, words: usize, place: impl Fn(u32) -> usize) -> Vec<u32> {
        let mut table = vec![0; words];
        for (address, next) in self.addresses.iter().zip(self.addresses.iter().cycle().skip(1)) {
            for offset in (0..self.lanes).map(|lane| lane * LANE_STEP) {
                table[place(address + offset)] = next + offset;
            }
        }
        table
    }

    pub(crate) fn work(&self, turns: u32) -> Work {
        Work { turns: self.with_lap(turns), start: self.addresses[0], chasers: self.lanes, aside: 0 }
    }

    /// The kernels add their count of turns, since a chase that lost whole laps would end in the right place.
    pub(crate) fn end(&self, turns: u32) -> u32 {
        let turns = self.with_lap(turns);
        self.addresses[(turns * LOADS_A_TURN) as usize % self.addresses.len()] + turns
    }

    /// Turns of the kernel for `turns` that count: a lap comes first, to warm the caches.
    fn with_lap(&self, turns: u32) -> u32 {
        turns + (self.addresses.len() as u32).div_ceil(LOADS_A_TURN)
    }
}

/// For each `x`, a cycle and the memory that holds its links.
pub(crate) struct Chases<M>(BTreeMap<u64, (Cycle, M)>);

impl<M> Chases<M> {
    pub(crate) fn new(xs: impl IntoIterator<Item = u64>, lay: impl Fn(u64) -> Result<(Cycle, M)>) -> Result<Self> {
        xs.into_iter().map(|x| Ok((x, lay(x)?))).collect::<Result<_>>().map(Self)
    }

    /// Takes the latency curve. `launch` binds the links of one cycle.
    pub(crate) fn sweep<'a>(
        &'a self,
        context: &mut Context<'_>,
        (id, x_unit): (&str, &'static str),
        fraction: f64,
        launch: impl Fn(&'a M) -> Launch<'a>,
    ) -> Result<Curve> {
        let cycle = |x: u64| &self.0[&x].0;
        let lap_loads = Cell::new(0);
        let spec = Spec {
            x_unit,
            words: &|x| cycle(x).lanes.into(),
            max_turns: &|_| MAX_TURNS,
            quantity: &|_| A_TURN,
            launch: &|x, turns| {
                lap_loads.update(|loads| loads + cycle(x).addresses.len() as u64);
                launch(&self.0[&x].1).value("given", cycle(x).work(turns)).groups(1)
            },
            twin: &|x, turns| Expected::repeating(cycle(x).lanes, |lane| cycle(x).end(turns) + lane * LANE_STEP),
        };
        let curve = context.sweep(id, &mut spec.on(context.gpu)?, self.0.keys().copied(), fraction);
        context.queue().tally.lap_loads += lap_loads.get();
        curve
    }
}
