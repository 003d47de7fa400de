//! How many registers an invocation needs: the most values that are live at once.

use super::graph::{Graph, Kind};

/// For addresses, predicates and loads in flight. NVIDIA's compiler gives a bare copy about this many.
const SPARE_REGISTERS: i32 = 12;

/// Until which node a value is needed.
#[derive(Clone, Copy, Default)]
struct Lifetime {
    last_use: usize,
    /// For a loop's variable, the end of its loop. Its register holds the next value until then, and it again afterwards.
    loop_end: Option<usize>,
    last_use_after_loop: usize,
}

impl Lifetime {
    fn extend_to(&mut self, index: usize) {
        let is_after_loop = self.loop_end.is_some_and(|end| index > end);
        let last = if is_after_loop { &mut self.last_use_after_loop } else { &mut self.last_use };
        *last = index.max(*last);
    }
}

/// By node: for the start of a loop, its end.
fn loop_ends(graph: &Graph) -> Vec<usize> {
    let mut ends = vec![0; graph.nodes.len()];
    let mut starts = Vec::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        match node.kind {
            Kind::LoopStart => starts.push(index),
            Kind::LoopEnd => ends[starts.pop().unwrap_or_default()] = index,
            _ => {}
        }
    }
    ends
}

fn lifetimes(graph: &Graph, uses: &[u32]) -> Vec<Lifetime> {
    let ends = loop_ends(graph);
    let mut lifetimes = Vec::from_iter((0..ends.len()).map(|last_use| Lifetime { last_use, ..Lifetime::default() }));
    let mut starts = Vec::new();
    for (index, node) in graph.nodes.iter().enumerate().filter(|(index, _)| uses[*index] > 0) {
        match node.kind {
            Kind::LoopStart => starts.push(index),
            Kind::LoopEnd => _ = starts.pop(),
            _ => {}
        }
        for operand in node.operands.iter().map(|operand| operand.index()) {
            let needed_until = match starts.last() {
                Some(start) if node.kind == Kind::Name && operand > index => {
                    lifetimes[index].loop_end = Some(ends[*start]);
                    ends[*start]
                }
                _ if node.kind == Kind::Name => index,
                // What comes from before a loop is needed in every iteration.
                _ => starts.iter().find(|start| operand < **start).map_or(index, |start| ends[*start]),
            };
            lifetimes[operand].extend_to(needed_until);
        }
    }
    lifetimes
}

pub(super) fn estimate(graph: &Graph, uses: &[u32]) -> u32 {
    let mut changes = vec![0; graph.nodes.len()];
    for (index, (node, lifetime)) in graph.nodes.iter().zip(lifetimes(graph, uses)).enumerate() {
        let words = match node.kind {
            // What is the same in all lanes has registers of another kind, and a hoisted value can be computed again.
            _ if uses[index] == 0 || node.is_uniform || node.is_hoisted => continue,
            Kind::Compute { class, .. } => 1 + i32::from(class.is_wide()),
            Kind::Name | Kind::Work(_) => 1,
            _ => continue,
        };
        let after_loop = lifetime.loop_end.map(|end| (end, lifetime.last_use_after_loop.max(end)));
        for (start, end) in after_loop.into_iter().chain([(index, lifetime.last_use)]) {
            changes[start] += words;
            changes[end] -= words;
        }
    }
    let mut now_live = 0;
    let mut most_live = 0;
    for change in changes {
        now_live += change;
        most_live = now_live.max(most_live);
    }
    (most_live + SPARE_REGISTERS) as u32
}
