//! How many registers an invocation needs: the most values that are live at once.

use super::graph::{Graph, Kind};

/// For addresses, predicates and loads in flight. NVIDIA's compiler gives a bare copy about this many.
const SPARE_REGISTERS: i32 = 12;

pub(super) fn estimate(graph: &Graph, uses: &[u32]) -> u32 {
    let count = graph.nodes.len();
    let live = || graph.nodes.iter().enumerate().filter(|(index, _)| uses[*index] > 0);
    let mut loop_ends = vec![0; count];
    let mut open_loops = Vec::new();
    for (index, node) in live() {
        match node.kind {
            Kind::LoopStart => open_loops.push(index),
            Kind::LoopEnd => loop_ends[open_loops.pop().unwrap_or_default()] = index,
            _ => {}
        }
    }

    let mut last_uses = Vec::from_iter(0..count);
    for (index, node) in live() {
        match node.kind {
            Kind::LoopStart => open_loops.push(index),
            Kind::LoopEnd => drop(open_loops.pop()),
            _ => {}
        }
        for operand in node.operands.iter().map(|operand| operand.index()) {
            let end = match open_loops.iter().find(|start| operand < **start) {
                // A variable of the loop takes over its first value's register.
                Some(start) if node.kind != Kind::Name => loop_ends[*start],
                _ if operand > index && node.kind == Kind::Name => {
                    open_loops.last().map_or(operand, |start| loop_ends[*start])
                }
                _ => index,
            };
            last_uses[operand] = last_uses[operand].max(end);
        }
    }

    let mut changes = vec![0; count + 1];
    // What is the same in all lanes has registers of another kind, and a hoisted value can be computed again.
    for (index, node) in live().filter(|(_, node)| !node.is_uniform && !node.is_hoisted) {
        let words = match node.kind {
            Kind::Compute { class, .. } => 1 + i32::from(class.is_wide()),
            Kind::Name | Kind::Work(_) => 1,
            _ => 0,
        };
        changes[index] += words;
        changes[last_uses[index]] -= words;
    }
    let mut now_live = 0;
    let mut most_live = 0;
    for change in changes {
        now_live += change;
        most_live = now_live.max(most_live);
    }
    (most_live + SPARE_REGISTERS) as u32
}
