//! What an optimising compiler would leave of a kernel.
//!
//! The program is interpreted once, on symbols. Short loops are unrolled, constants folded, equal values shared,
//! invariants hoisted, neighbouring accesses joined and dead code dropped. What remains is charged to the stretch of
//! the program that it came from, so that counting those stretches in the emulator counts machine instructions.

mod accesses;
mod graph;
mod operations;
mod registers;
mod rounds;
mod walk;

use naga::{FastHashMap, Span};

use crate::emulate::Program;
use crate::emulate::program::BlockId;
use crate::hardware::GpuModel;
use graph::{Graph, Kind};
pub(crate) use operations::Operations;
pub(super) use rounds::Round;

/// The widest load or store.
const WIDEST_ACCESS_BYTES: u32 = 16;

/// Instructions with no control flow between them.
#[derive(Clone, Default)]
pub(super) struct Stretch {
    /// The condition that decides which lanes run it, if that differs between lanes.
    pub(super) condition: Option<Span>,
    /// What one run of it costs a warp, on average over the copies that unrolling made.
    pub(super) operations: Operations,
    /// Each site, with the machine accesses that one run issues for it.
    pub(super) accesses: Vec<(usize, f64)>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct CompiledSite {
    /// Whether it touches memory, by its own access or by another's.
    pub(super) is_live: bool,
    /// What a lane moves at once, with the neighbours that were joined to it.
    pub(super) width_bytes: u32,
    /// Whether all lanes are known to have one address.
    pub(super) is_uniform: bool,
    /// If it can start only once earlier loads are back: how many of its runs are then in flight together.
    pub(super) runs_a_round: Option<usize>,
}

pub(super) struct Code {
    /// By block: the number of its first instruction. A stretch has the number of its own first.
    first_instructions: Vec<usize>,
    pub(super) stretches: Vec<Stretch>,
    pub(super) sites: Vec<CompiledSite>,
    pub(super) rounds: Vec<Round>,
    /// Numbers each site and stretch that a round waits for. A function's loads may hit in one call and miss in another.
    pub(super) awaited: FastHashMap<(usize, usize), usize>,
    /// An estimate, for one invocation.
    pub(super) registers: u32,
    pub(super) has_matrix_products: bool,
}

impl Code {
    pub(super) fn of(program: &Program, model: &GpuModel) -> Self {
        let graph = walk::interpret(program, model);
        let uses = graph.count_uses();
        let mut copies = vec![0.0; graph.conditions.len()];
        graph.visits.iter().for_each(|stretch| copies[*stretch] += 1.0);
        let stretch = |condition: &Option<Span>| Stretch { condition: *condition, ..Stretch::default() };
        let mut code = Self {
            first_instructions: first_instructions(program),
            stretches: graph.conditions.iter().map(stretch).collect(),
            sites: vec![CompiledSite { is_uniform: true, ..CompiledSite::default() }; program.sites.len()],
            rounds: Vec::new(),
            awaited: FastHashMap::default(),
            registers: registers::estimate(&graph, &uses),
            has_matrix_products: graph.has_matrix_products,
        };
        for (node, cost) in graph.nodes.iter().zip(operations::costs(&graph, &uses)) {
            code.stretches[node.stretch].operations += cost * f64::max(copies[node.stretch], 1.0).recip();
        }
        code.describe_accesses(&graph, &uses, &copies);
        code.rounds = rounds::find(&graph, &uses, &copies, &mut code.sites);
        for load in code.rounds.iter().filter(|round| !round.is_near).flat_map(|round| &round.loads) {
            let number = code.awaited.len();
            code.awaited.entry(*load).or_insert(number);
        }
        code
    }

    pub(super) fn stretch_at(&self, block: BlockId, position: usize) -> usize {
        self.first_instructions[block.0] + position
    }

    fn describe_accesses(&mut self, graph: &Graph, uses: &[u32], copies: &[f64]) {
        let mut spans_bytes = vec![(u64::MAX, 0); graph.nodes.len()];
        for touch in graph.touches.iter().filter(|touch| uses[touch.needed_by.index()] > 0) {
            let (start, end) = &mut spans_bytes[touch.access.index()];
            *start = touch.bytes.start.min(*start);
            *end = touch.bytes.end.max(*end);
            self.sites[touch.site].is_live = true;
        }
        for (node, (start, end)) in graph.nodes.iter().zip(spans_bytes).filter(|(_, (start, end))| start < end) {
            let (Kind::Load { site, .. } | Kind::Store { site }) = node.kind else { continue };
            let compiled = &mut self.sites[site];
            compiled.width_bytes = compiled.width_bytes.max(((end - start) as u32).next_power_of_two());
            compiled.is_uniform &= graph.node(node.operands[0]).is_uniform;
            let accesses = &mut self.stretches[node.stretch].accesses;
            let share = copies[node.stretch].recip();
            match accesses.iter_mut().rfind(|(known, _)| *known == site) {
                Some((_, count)) => *count += share,
                None => accesses.push((site, share)),
            }
        }
    }
}

/// With the count of all instructions at the end.
fn first_instructions(program: &Program) -> Vec<usize> {
    let mut firsts = vec![0];
    for block in &program.blocks {
        firsts.push(firsts[firsts.len() - 1] + block.len());
    }
    firsts
}
