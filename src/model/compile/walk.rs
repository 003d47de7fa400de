//! Interprets a program on symbols. This file has its control flow.

use naga::{Barrier, CollectiveOperation, Span};

use super::accesses::Versions;
use super::graph::{Graph, Kind, NodeId, Value};
use super::operations::Operations;
use crate::emulate::Program;
use crate::emulate::program::{BlockId, Instruction, Preset, Register, SubgroupOperation, Transfer};
use crate::hardware::GpuModel;

/// A loop whose count is known is unrolled whole up to this many iterations, and this many instructions of the source.
const MOST_UNROLLED_ITERATIONS: usize = 64;
const MOST_UNROLLED_STEPS: usize = 1 << 15;
/// Any other innermost loop is copied a few times, if its body is no longer than this.
const MOST_COPIED_STEPS: usize = 256;
/// Up to a vector's worth, a computed index is a chain of selects.
const MOST_SELECTS: usize = 4;

/// The registers, and then the words of the arrays that are kept in registers. `None` has not been written.
pub(super) type State = Vec<Option<Value>>;

/// The states with which a statement has been left early.
#[derive(Default)]
struct Exits {
    breaks: Vec<State>,
    continues: Vec<State>,
    returns: Vec<State>,
}

/// What keeps a loop from being copied.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Obstacles {
    loops: usize,
    barriers: usize,
    /// Exits that depend on a load within the loop.
    waiting_exits: usize,
}

pub(super) struct Walk<'a> {
    pub(super) program: &'a Program,
    pub(super) model: &'a GpuModel,
    pub(super) graph: Graph,
    pub(super) versions: Versions,
    /// By variable: whether it is an invocation's array with a computed index.
    pub(super) is_in_local_memory: Vec<bool>,
    first_instructions: Vec<usize>,
    exits: Exits,
    obstacles: Obstacles,
    /// By loop: whether unrolling it whole has failed.
    stays_rolled: Vec<bool>,
    /// In the further copies of a loop's body, which have no test of their own.
    ignores_breaks: bool,
    condition: Option<Span>,
    branched_from: Option<usize>,
    steps: usize,
}

pub(super) fn interpret(program: &Program, model: &GpuModel) -> Graph {
    let mut is_in_local_memory = vec![false; program.variables.len()];
    // Only unrolling tells which arrays have a computed index, and what was assumed of those must then be undone.
    loop {
        let first_instructions = super::first_instructions(program);
        let mut graph = Graph::default();
        graph.conditions = vec![None; first_instructions[program.blocks.len()] + 1];
        graph.branched_from = vec![None; graph.conditions.len()];
        let mut walk = Walk {
            program,
            model,
            graph,
            versions: Versions::new(program),
            is_in_local_memory: is_in_local_memory.clone(),
            first_instructions,
            exits: Exits::default(),
            obstacles: Obstacles::default(),
            stays_rolled: vec![false; program.loops.len()],
            ignores_breaks: false,
            condition: None,
            branched_from: None,
            steps: 0,
        };
        let state = walk.first_state();
        walk.block(program.entry_block(), state);
        if walk.is_in_local_memory == is_in_local_memory {
            return walk.graph;
        }
        is_in_local_memory = walk.is_in_local_memory;
    }
}

impl Walk<'_> {
    fn first_state(&mut self) -> State {
        let program = self.program;
        self.graph.stretch = self.first_instructions[program.entry_block().0];
        let mut state = vec![None; self.first_array_slot() + self.array_slots()];
        for &(register, preset) in &program.presets {
            let value = match preset {
                Preset::Bits(bits) => Value::constant(bits),
                Preset::LocalId { axis } if program.workgroup_size[axis] == 1 => Value::constant(0),
                _ => {
                    let id = self.graph.pinned(Kind::Work(Operations::other(1.0)), Vec::new());
                    self.graph.node_mut(id).is_uniform =
                        matches!(preset, Preset::WorkgroupId { .. } | Preset::SubgroupId);
                    id.into()
                }
            };
            state[self.slot(register)] = Some(value);
        }
        state
    }

    pub(super) fn slot(&self, register: Register) -> usize {
        (self.program.preset_registers as isize + register.index as isize) as usize
    }

    pub(super) fn read(&self, state: &State, register: Register) -> Value {
        state[self.slot(register)].unwrap_or_default()
    }

    pub(super) fn nodes_of(&mut self, state: &State, registers: &[Register]) -> Vec<NodeId> {
        registers.iter().filter_map(|register| self.graph.in_register(self.read(state, *register))).collect()
    }

    /// Gives the state at its end, if that can be reached.
    fn block(&mut self, block: BlockId, mut state: State) -> Option<State> {
        let mut starts_stretch = true;
        for (position, instruction) in self.program.blocks[block.0].iter().enumerate() {
            if std::mem::replace(&mut starts_stretch, instruction.is_control_flow()) {
                self.graph.stretch = self.first_instructions[block.0] + position;
                self.graph.visits.push(self.graph.stretch);
                self.graph.conditions[self.graph.stretch] = self.condition;
                self.graph.branched_from[self.graph.stretch] = self.branched_from;
            }
            self.steps += 1;
            state = self.instruction(instruction, state)?;
        }
        Some(state)
    }

    fn instruction(&mut self, instruction: &Instruction, mut state: State) -> Option<State> {
        match instruction {
            Instruction::Compute(computation) => {
                let operands = computation.operands.map(|operand| self.read(&state, operand));
                state[self.slot(computation.target)] = Some(self.graph.compute(computation, operands));
            }
            Instruction::Flag { .. } => {}
            Instruction::Move { target, source } => state[self.slot(*target)] = Some(self.read(&state, *source)),
            Instruction::Pick { target, index, options } => {
                state[self.slot(*target)] = Some(self.pick(&state, *index, options));
            }
            Instruction::Clear { variable } if self.slots_of(*variable).is_empty() => {
                let stores = self.program.variables[*variable].bytes.div_ceil(super::WIDEST_ACCESS_BYTES.into());
                self.graph.effect(Kind::Work(Operations::other(stores as f64)), Vec::new());
            }
            Instruction::Clear { variable } => state[self.slots_of(*variable)].fill(Some(Value::default())),
            Instruction::Access(access) => self.access(access, &mut state),
            Instruction::Subgroup(instruction) => {
                let mut inputs = vec![instruction.operand];
                let cost = match instruction.operation {
                    SubgroupOperation::Collective { extent, .. } => {
                        let steps = f64::from(self.program.subgroup_size.ilog2());
                        let shifts = f64::from(extent == CollectiveOperation::ExclusiveScan);
                        Operations::other(2.0 * steps + shifts)
                    }
                    SubgroupOperation::Shuffle(lane) => {
                        inputs.push(lane);
                        Operations::other(1.0)
                    }
                    _ => Operations::other(1.0),
                };
                self.work(cost, &inputs, &[instruction.target], &mut state);
            }
            Instruction::MatrixProduct(product) => {
                self.graph.has_matrix_products = true;
                let inputs = [&product.a, &product.b, &product.c].map(|matrix| matrix.registers.as_slice()).concat();
                let multiply_adds = product.target.registers.len() * product.a.columns;
                self.work(
                    Operations::multiply_adds(multiply_adds as f64),
                    &inputs,
                    &product.target.registers,
                    &mut state,
                );
            }
            Instruction::Barrier { orders, .. } if *orders == Barrier::SUB_GROUP => {
                self.versions.forget_all(&mut self.graph, Kind::Name)
            }
            Instruction::Barrier { .. } => {
                self.obstacles.barriers += 1;
                self.versions.forget_all(&mut self.graph, Kind::Barrier);
            }
            Instruction::If { condition, accept, reject, span } => {
                return self.branch(*condition, [*accept, *reject], *span, state);
            }
            Instruction::Loop { body, continuing, index } => return self.repeat([*body, *continuing], *index, state),
            Instruction::Switch(cases) => return self.until_exit(*cases, state, |exits| &mut exits.breaks),
            Instruction::Call(body) => return self.until_exit(*body, state, |exits| &mut exits.returns),
            Instruction::Break => return leave(&mut self.exits.breaks, state),
            Instruction::Continue => return leave(&mut self.exits.continues, state),
            Instruction::Return => return leave(&mut self.exits.returns, state),
        }
        Some(state)
    }

    fn work(&mut self, cost: Operations, inputs: &[Register], targets: &[Register], state: &mut State) {
        let operands = self.nodes_of(state, inputs);
        let id = self.graph.pinned(Kind::Work(cost), operands);
        self.graph.node_mut(id).is_uniform = false;
        targets.iter().for_each(|target| state[self.slot(*target)] = Some(id.into()));
    }

    fn pick(&mut self, state: &State, index: Register, options: &[Register]) -> Value {
        if let Some(known) = self.read(state, index).known() {
            return options.get(known as usize).map_or_else(Value::default, |option| self.read(state, *option));
        }
        let operands = self.nodes_of(state, &[&[index], options].concat());
        // A larger table is read from memory, by an access of its own.
        let selects = if options.len() <= MOST_SELECTS { options.len() } else { 0 };
        self.graph.pure(Kind::Work(Operations::integer(selects as f64)), operands).into()
    }

    /// One state for several that reach the same place.
    fn join(&mut self, states: impl IntoIterator<Item = State>) -> Option<State> {
        states.into_iter().reduce(|mut joined, other| {
            for (slot, other) in joined.iter_mut().zip(other).filter(|(slot, other)| **slot != *other) {
                *slot = match (*slot, other) {
                    (Some(own), Some(other)) => Some(self.either(own, other)),
                    (own, other) => own.or(other),
                };
            }
            joined
        })
    }

    fn either(&mut self, one: Value, other: Value) -> Value {
        let operands = [one, other].into_iter().filter_map(|value| self.graph.in_register(value)).collect();
        let id = self.graph.pinned(Kind::Name, operands);
        let zero_bits = self.graph.zero_bits(one).min(self.graph.zero_bits(other));
        let node = self.graph.node_mut(id);
        node.zero_bits = zero_bits;
        node.is_uniform &= self.condition.is_none();
        id.into()
    }

    fn until_exit(&mut self, block: BlockId, state: State, exit: fn(&mut Exits) -> &mut Vec<State>) -> Option<State> {
        let outer = std::mem::take(exit(&mut self.exits));
        let condition = self.condition;
        let end = self.block(block, state);
        let early = std::mem::replace(exit(&mut self.exits), outer);
        let joined = self.join(early.into_iter().chain(end));
        self.condition = condition;
        joined
    }

    fn branch(&mut self, condition: Register, arms: [BlockId; 2], span: Span, state: State) -> Option<State> {
        let condition = self.read(&state, condition);
        let Some(tested) = self.graph.in_register(condition) else {
            return self.block(arms[usize::from(condition.bits == 0)], state);
        };
        let only_breaks = |arm: &BlockId| matches!(self.program.blocks[arm.0][..], [Instruction::Break]);
        if let Some(breaking) = arms.iter().position(only_breaks).filter(|_| self.ignores_breaks) {
            return self.block(arms[1 - breaking], state);
        }
        self.graph.effect(Kind::Branch, vec![tested]);
        let outer = self.condition;
        let inner = if self.graph.node(tested).is_uniform { outer } else { Some(span) };
        let outer_branch = self.branched_from.replace(self.graph.stretch);
        let mut ends = Vec::new();
        for (arm, state) in arms.into_iter().zip([state.clone(), state]) {
            let scope = self.graph.checkpoint();
            self.condition = inner;
            ends.extend(self.block(arm, state));
            self.graph.end_scope(scope);
        }
        self.branched_from = outer_branch;
        let has_exit = ends.len() < arms.len();
        if has_exit && self.graph.node(tested).load_level == Some(self.graph.before_loops.len()) {
            self.obstacles.waiting_exits += 1;
        }
        self.condition = inner;
        let joined = self.join(ends);
        if !has_exit {
            self.condition = outer;
        }
        joined
    }

    fn repeat(&mut self, blocks: [BlockId; 2], index: usize, state: State) -> Option<State> {
        let outer_breaks = std::mem::take(&mut self.exits.breaks);
        let outer_ignores_breaks = std::mem::take(&mut self.ignores_breaks);
        let condition = self.condition;
        if self.stays_rolled[index] || !self.unroll(blocks, &state) {
            self.stays_rolled[index] = true;
            self.keep_rolled(blocks, state);
        }
        let breaks = std::mem::replace(&mut self.exits.breaks, outer_breaks);
        let joined = self.join(breaks);
        self.ignores_breaks = outer_ignores_breaks;
        self.condition = condition;
        joined
    }

    fn iteration(&mut self, [body, continuing]: [BlockId; 2], state: State) -> Option<State> {
        let outer = std::mem::take(&mut self.exits.continues);
        let end = self.block(body, state);
        let early = std::mem::replace(&mut self.exits.continues, outer);
        let state = self.join(early.into_iter().chain(end))?;
        self.block(continuing, state)
    }

    /// Tells whether it could. If not, nothing has changed.
    fn unroll(&mut self, blocks: [BlockId; 2], start: &State) -> bool {
        let checkpoint = self.graph.checkpoint();
        let versions = self.versions.clone();
        let returns = self.exits.returns.len();
        let obstacles = self.obstacles;
        let condition = self.condition;
        let first_step = self.steps;
        let mut state = start.clone();
        // The last turn only finds that the loop is over.
        for _ in 0..=MOST_UNROLLED_ITERATIONS {
            let Some(next) = self.iteration(blocks, state) else { return true };
            if !self.exits.breaks.is_empty() || self.steps - first_step > MOST_UNROLLED_STEPS {
                break;
            }
            state = next;
        }
        self.graph.roll_back(checkpoint);
        self.versions = versions;
        self.exits.breaks.clear();
        self.exits.returns.truncate(returns);
        self.obstacles = obstacles;
        self.condition = condition;
        false
    }

    fn keep_rolled(&mut self, blocks: [BlockId; 2], mut state: State) {
        let scope = self.graph.checkpoint();
        let mut changed = Vec::new();
        blocks.iter().for_each(|block| self.find_changed_slots(*block, &mut changed));
        changed.sort_unstable();
        changed.dedup();
        let outer_branch = self.branched_from.take();
        let before_loop = self.graph.stretch;
        self.graph.before_loops.push(before_loop);
        self.versions.forget_all(&mut self.graph, Kind::LoopStart);
        let variables = Vec::from_iter(changed.into_iter().filter_map(|slot| {
            let variable = self.loop_variable(state[slot]?);
            state[slot] = Some(variable.into());
            Some((slot, variable))
        }));

        let obstacles = self.obstacles;
        let first_step = self.steps;
        let mut end = self.iteration(blocks, state);
        if self.obstacles == obstacles && self.steps - first_step <= MOST_COPIED_STEPS {
            self.ignores_breaks = true;
            for _ in 1..self.model.loop_copies {
                end = end.and_then(|state| self.iteration(blocks, state));
            }
        }
        for (slot, variable) in variables {
            let next = end.as_ref().and_then(|end| self.graph.in_register(end[slot]?));
            self.graph.node_mut(variable).operands.extend(next);
        }
        self.versions.forget_all(&mut self.graph, Kind::LoopEnd);
        self.graph.before_loops.pop();
        self.graph.end_scope(scope);
        self.branched_from = outer_branch;
        self.obstacles.loops += 1;
    }

    fn loop_variable(&mut self, first: Value) -> NodeId {
        let id = self.graph.pinned(Kind::Name, Vec::from_iter(first.base));
        // All copies together step it by a multiple of their number.
        let zero_bits = self.graph.zero_bits(first).min(self.model.loop_copies.trailing_zeros());
        let node = self.graph.node_mut(id);
        node.zero_bits = zero_bits;
        node.load_level = None;
        id
    }

    fn find_changed_slots(&self, block: BlockId, slots: &mut Vec<usize>) {
        for instruction in &self.program.blocks[block.0] {
            match instruction {
                Instruction::Move { target, .. } => slots.push(self.slot(*target)),
                Instruction::Clear { variable } => slots.extend(self.slots_of(*variable)),
                Instruction::Access(access) if matches!(access.transfer, Transfer::Store(_)) => {
                    slots.extend(self.slots_of(access.variable));
                }
                Instruction::If { accept: one, reject: other, .. }
                | Instruction::Loop { body: one, continuing: other, .. } => {
                    self.find_changed_slots(*one, slots);
                    self.find_changed_slots(*other, slots);
                }
                Instruction::Switch(inner) | Instruction::Call(inner) => self.find_changed_slots(*inner, slots),
                _ => {}
            }
        }
    }
}

fn leave(exit: &mut Vec<State>, state: State) -> Option<State> {
    exit.push(state);
    None
}
