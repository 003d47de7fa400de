//! Which loads a warp waits for together, and so how often it waits.

use super::CompiledSite;
use super::graph::{Graph, Kind, Node};

/// Each load in flight holds registers, so compilers start no more than about this many bytes a lane at once.
const MOST_BYTES_IN_FLIGHT: u32 = 256;

/// A stretch, and the share of its runs that are of one copy.
type StretchCopy = (usize, f64);

/// Loads that are in flight together.
#[derive(Clone, Default)]
pub(in crate::model) struct Round {
    /// Whether they never leave the SM.
    pub(in crate::model) is_near: bool,
    /// Each load's site, and the stretch where the program has it.
    pub(in crate::model) loads: Vec<(usize, usize)>,
    /// The stretches that they run in.
    stretches: Vec<StretchCopy>,
    /// Those that branch to them.
    branches: Vec<StretchCopy>,
    bytes: u32,
}

impl Round {
    /// How often it happens, given how often each stretch runs. Its loads may lie in different arms of a branch.
    pub(in crate::model) fn runs(&self, runs_of: impl Fn(usize) -> f64) -> f64 {
        let runs = |(stretch, share): &StretchCopy| share * runs_of(*stretch);
        let most = |copies: &[StretchCopy]| copies.iter().map(runs).fold(0.0, f64::max);
        most(&self.stretches).max(most(&self.branches).min(self.stretches.iter().map(runs).sum()))
    }
}

/// The rounds of one kind of load.
#[derive(Default)]
struct Sequence {
    rounds: Vec<Round>,
    /// No load from here on can be in a round before this one.
    floor: usize,
    /// By node: how many rounds must be over before its result is there.
    ready: Vec<usize>,
}

impl Sequence {
    fn operands_ready(&self, node: &Node) -> usize {
        node.operands.iter().filter_map(|operand| self.ready.get(operand.index()).copied()).max().unwrap_or(0)
    }

    /// The round that a load of `bytes` is in, if it can start once `ready` rounds are over.
    fn place(&mut self, ready: usize, bytes: u32) -> usize {
        let mut place = ready.max(self.floor);
        while self.rounds.get(place).is_some_and(|round| round.bytes + bytes > MOST_BYTES_IN_FLIGHT) {
            place += 1;
            self.floor = place;
        }
        if place == self.rounds.len() {
            self.rounds.push(Round::default());
        }
        self.rounds[place].bytes += bytes;
        place
    }
}

pub(super) fn find(graph: &Graph, uses: &[u32], copies: &[f64], sites: &mut [CompiledSite]) -> Vec<Round> {
    let mut rounds = Vec::new();
    for wants_near in [false, true] {
        let mut sequence = Sequence::default();
        for (node, uses) in graph.nodes.iter().zip(uses) {
            let mut ready = sequence.operands_ready(node);
            // Nothing waits for an atomic whose result is not used.
            let is_awaited = *uses > u32::from(node.has_effect);
            match node.kind {
                Kind::Load { site, written_in, is_near } if is_near == wants_near && is_awaited => {
                    let place = sequence.place(ready, sites[site].width_bytes);
                    let round = &mut sequence.rounds[place];
                    round.is_near = is_near;
                    round.loads.push((site, written_in));
                    let copy_of = |stretch: usize| (stretch, copies[stretch].recip());
                    if !round.stretches.contains(&copy_of(node.stretch)) {
                        round.stretches.push(copy_of(node.stretch));
                        round.branches.extend(graph.branched_from[node.stretch].map(copy_of));
                    }
                    ready = place + 1;
                }
                Kind::Branch => sequence.floor = sequence.floor.max(ready),
                Kind::Barrier | Kind::LoopStart | Kind::LoopEnd => sequence.floor = sequence.rounds.len(),
                _ => {}
            }
            sequence.ready.push(ready);
        }
        rounds.extend(sequence.rounds);
    }
    let mut visits = vec![0_usize; sites.len()];
    graph.site_visits.iter().for_each(|site| visits[*site] += 1);
    let mut started = vec![0; sites.len()];
    rounds.iter().filter(|round| !round.is_near).for_each(|round| started[round.loads[0].0] += 1);
    for ((site, visits), started) in sites.iter_mut().zip(visits).zip(started) {
        site.runs_a_round = visits.checked_div(started).map(|runs| runs.max(1));
    }
    rounds
}
