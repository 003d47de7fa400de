//! Small pointer chases, whose links the host lays out.

use std::collections::BTreeMap;

use super::context::Context;
use super::lanes::Spec;
use crate::gpu::Result;
use crate::launch::Launch;
use crate::probe::{Curve, Quantity};

const LOADS_A_TURN: u32 = 16;
pub(crate) const A_TURN: Quantity = Quantity::Steps(LOADS_A_TURN as u64);
/// With the lap that warms up, within the loop limit of Mesa 22.
pub(crate) const MAX_TURNS: u32 = 32_768;

/// Addresses in the order that a chase visits them.
pub(crate) struct Cycle(pub(crate) Vec<u32>);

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
    /// `addresses` in a random order.
    pub(crate) fn shuffled(addresses: impl IntoIterator<Item = u32>) -> Self {
        let mut addresses: Vec<u32> = addresses.into_iter().collect();
        fastrand::Rng::with_seed(addresses.len() as u64).shuffle(&mut addresses);
        Self(addresses)
    }

    /// `words` words in which word `place(address)` holds the next address.
    pub(crate) fn table(&self, words: usize, place: impl Fn(u32) -> usize) -> Vec<u32> {
        let mut table = vec![0; words];
        for (address, next) in self.0.iter().zip(self.0.iter().cycle().skip(1)) {
            table[place(*address)] = *next;
        }
        table
    }

    pub(crate) fn work(&self, turns: u32) -> Work {
        Work { turns: self.with_lap(turns), start: self.0[0], chasers: 1, aside: 0 }
    }

    /// The kernels add their count of turns, since a chase that lost whole laps would end in the right place.
    pub(crate) fn end(&self, turns: u32) -> u32 {
        let turns = self.with_lap(turns);
        self.0[(turns * LOADS_A_TURN) as usize % self.0.len()] + turns
    }

    /// Turns of the kernel for `turns` that count: a lap comes first, to warm the caches.
    fn with_lap(&self, turns: u32) -> u32 {
        turns + (self.0.len() as u32).div_ceil(LOADS_A_TURN)
    }
}

/// For each `x`, a cycle and the memory that holds its links.
pub(crate) struct Chases<M>(pub(crate) BTreeMap<u64, (Cycle, M)>);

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
        let spec = Spec {
            x_unit,
            words: 1,
            max_turns: MAX_TURNS,
            quantity: &|_| A_TURN,
            launch: &|x, turns| Ok(launch(&self.0[&x].1).value("given", self.0[&x].0.work(turns)).groups(1)),
            check: &|x, turns, ends| ends == [self.0[&x].0.end(turns)],
        };
        context.sweep(id, &mut spec.at(context.gpu, 0)?, self.0.keys().copied(), fraction)
    }
}
