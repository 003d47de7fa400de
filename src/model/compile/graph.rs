//! Machine instructions in the order that they run, and the algebra that avoids making them.

use std::ops::Range;

use naga::{BinaryOperator, FastHashMap, Span};

use super::operations::Operations;
use crate::emulate::program::{Class, Computation, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct NodeId(u32);

impl NodeId {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A node's result plus a constant, or the constant alone. Only a 32-bit integer has both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Value {
    pub(super) base: Option<NodeId>,
    pub(super) bits: u64,
}

impl Value {
    pub(super) fn constant(bits: u64) -> Self {
        Self { base: None, bits }
    }

    pub(super) fn known(self) -> Option<u64> {
        self.base.is_none().then_some(self.bits)
    }
}

impl From<NodeId> for Value {
    fn from(node: NodeId) -> Self {
        Self { base: Some(node), bits: 0 }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A builtin, a variable where paths join, or a part of what a load gave. It costs nothing.
    Name,
    Compute {
        operation: Operation,
        class: Class,
        has_constant: bool,
    },
    /// Any other work whose result may be needed.
    Work(Operations),
    /// Its first operand is its address, as a store's is. A near one never leaves the SM.
    Load {
        site: usize,
        /// The stretch where the program has it, even if it is hoisted.
        written_in: usize,
        is_near: bool,
    },
    Store {
        site: usize,
    },
    Branch,
    Barrier,
    /// Around a loop that stays a loop.
    LoopStart,
    LoopEnd,
}

pub(super) struct Node {
    pub(super) kind: Kind,
    /// Earlier nodes, but that a variable of a loop also has its value at the loop's end.
    pub(super) operands: Vec<NodeId>,
    /// What it is charged to.
    pub(super) stretch: usize,
    /// How many of the loops around it, from the outside, it changes in.
    pub(super) level: usize,
    pub(super) is_hoisted: bool,
    /// Whether it must run even if nothing uses it.
    pub(super) has_effect: bool,
    pub(super) is_uniform: bool,
    /// The greatest `level` of a load that it depends on.
    pub(super) load_level: Option<usize>,
    /// How many of its low bits are known to be 0.
    pub(super) zero_bits: u32,
}

/// What makes two nodes one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Compute(Operation, Class, [Value; 3]),
    /// A variable, and each index with its stride.
    Address(usize, Vec<(NodeId, u32)>),
    /// An aligned span of bytes from an address, as of the last write or barrier.
    Load {
        address: NodeId,
        window: u64,
        version: Option<NodeId>,
    },
    /// Likewise, within one stretch and as of the last read or barrier.
    Store {
        address: NodeId,
        window: u64,
        version: Option<NodeId>,
        stretch: usize,
    },
    Part {
        load: NodeId,
        offset_bytes: u64,
    },
}

/// A site's claim on some bytes of a machine access.
pub(super) struct Touch {
    pub(super) site: usize,
    pub(super) access: NodeId,
    pub(super) bytes: Range<u64>,
    pub(super) needed_by: NodeId,
}

#[derive(Default)]
pub(super) struct Graph {
    pub(super) nodes: Vec<Node>,
    pub(super) touches: Vec<Touch>,
    /// The stretches, once for each copy.
    pub(super) visits: Vec<usize>,
    /// Likewise the sites that reach memory.
    pub(super) site_visits: Vec<usize>,
    /// By stretch.
    pub(super) conditions: Vec<Option<Span>>,
    /// By stretch: the one that ends in the branch which leads to it, within its loop.
    pub(super) branched_from: Vec<Option<usize>>,
    pub(super) has_matrix_products: bool,
    /// The stretch at hand.
    pub(super) stretch: usize,
    /// The stretch before each loop around it that stays a loop.
    pub(super) before_loops: Vec<usize>,
    known: FastHashMap<Key, NodeId>,
    /// The keys of `known`, oldest first.
    keys: Vec<Key>,
}

/// How far a graph had grown.
#[derive(Clone, Copy)]
pub(super) struct Checkpoint {
    nodes: usize,
    touches: usize,
    visits: usize,
    site_visits: usize,
    keys: usize,
    stretch: usize,
}

impl Graph {
    pub(super) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    pub(super) fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.index()]
    }

    /// A node that runs in the outermost loop where its operands change.
    pub(super) fn pure(&mut self, kind: Kind, operands: Vec<NodeId>) -> NodeId {
        let sources = || operands.iter().map(|operand| self.node(*operand));
        let level = sources().map(|source| source.level).max().unwrap_or(0).min(self.before_loops.len());
        let hoisted_to = self.before_loops.get(level).copied();
        let node = Node {
            kind,
            stretch: hoisted_to.unwrap_or(self.stretch),
            level,
            is_hoisted: hoisted_to.is_some(),
            has_effect: false,
            is_uniform: sources().all(|source| source.is_uniform),
            load_level: sources().filter_map(|source| source.load_level).max(),
            zero_bits: 0,
            operands,
        };
        self.nodes.push(node);
        NodeId(self.nodes.len() as u32 - 1)
    }

    /// A node that runs here.
    pub(super) fn pinned(&mut self, kind: Kind, operands: Vec<NodeId>) -> NodeId {
        let id = self.pure(kind, operands);
        let node = &mut self.nodes[id.index()];
        node.stretch = self.stretch;
        node.level = self.before_loops.len();
        node.is_hoisted = false;
        id
    }

    pub(super) fn effect(&mut self, kind: Kind, operands: Vec<NodeId>) -> NodeId {
        let id = self.pinned(kind, operands);
        self.node_mut(id).has_effect = true;
        id
    }

    pub(super) fn shared(&mut self, key: Key, make: impl FnOnce(&mut Self) -> NodeId) -> NodeId {
        if let Some(known) = self.known.get(&key) {
            return *known;
        }
        let id = make(self);
        self.keys.push(key.clone());
        self.known.insert(key, id);
        id
    }

    pub(super) fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            nodes: self.nodes.len(),
            touches: self.touches.len(),
            visits: self.visits.len(),
            site_visits: self.site_visits.len(),
            keys: self.keys.len(),
            stretch: self.stretch,
        }
    }

    /// Shares nothing that was made since, as it may not have run.
    pub(super) fn end_scope(&mut self, start: Checkpoint) {
        for key in self.keys.drain(start.keys..) {
            self.known.remove(&key);
        }
    }

    pub(super) fn roll_back(&mut self, to: Checkpoint) {
        self.end_scope(to);
        self.nodes.truncate(to.nodes);
        self.touches.truncate(to.touches);
        self.visits.truncate(to.visits);
        self.site_visits.truncate(to.site_visits);
        self.stretch = to.stretch;
        // An earlier store may have been given more to write.
        for node in self.nodes.iter_mut().filter(|node| matches!(node.kind, Kind::Store { .. })) {
            node.operands.retain(|operand| operand.index() < to.nodes);
        }
    }

    pub(super) fn zero_bits(&self, value: Value) -> u32 {
        let of_base = value.base.map_or(u32::BITS, |base| self.node(base).zero_bits);
        of_base.min(value.bits.trailing_zeros())
    }

    /// The node that holds `value`, unless it is a constant.
    pub(super) fn in_register(&mut self, value: Value) -> Option<NodeId> {
        let base = value.base?;
        if value.bits == 0 {
            return Some(base);
        }
        let add = Operation::Binary(BinaryOperator::Add);
        Some(self.instruction(add, Class::U32, &[base.into(), Value::constant(value.bits)], self.zero_bits(value)))
    }

    fn instruction(&mut self, operation: Operation, class: Class, operands: &[Value], zero_bits: u32) -> NodeId {
        let all = std::array::from_fn(|place| operands.get(place).copied().unwrap_or_default());
        self.shared(Key::Compute(operation, class, all), |graph| {
            let has_constant = operands.get(1).is_some_and(|second| second.base.is_none());
            let registers = operands.iter().filter_map(|operand| graph.in_register(*operand)).collect();
            let id = graph.pure(Kind::Compute { operation, class, has_constant }, registers);
            graph.node_mut(id).zero_bits = zero_bits.min(u32::BITS);
            id
        })
    }

    pub(super) fn compute(&mut self, computation: &Computation, operands: [Value; 3]) -> Value {
        if let [Some(a), Some(b), Some(c)] = operands.map(Value::known) {
            return Value::constant(computation.evaluate([a, b, c]));
        }
        let [first, second, third] = operands;
        let class = computation.operands[0].class;
        let is_word = matches!(class, Class::U32 | Class::I32);
        match computation.operation {
            Operation::Free => {
                let registers = operands.iter().filter_map(|operand| self.in_register(*operand)).collect();
                self.pure(Kind::Name, registers).into()
            }
            Operation::Select if let Some(condition) = first.known() => {
                if condition != 0 {
                    second
                } else {
                    third
                }
            }
            Operation::MultiplyAdd => {
                let product = self.multiply(first, second);
                self.add(product, third)
            }
            Operation::Binary(operator) if is_word => self.integer(operator, class, first, second),
            operation @ Operation::Binary(_) => self.instruction(operation, class, &[first, second], 0).into(),
            operation => {
                // Unused places repeat the first.
                let is_given = |place: &usize| *place == 0 || computation.operands[*place] != computation.operands[0];
                let given = Vec::from_iter((0..operands.len()).filter(is_given).map(|place| operands[place]));
                self.instruction(operation, computation.target.class, &given, 0).into()
            }
        }
    }

    fn integer(&mut self, operator: BinaryOperator, class: Class, left: Value, right: Value) -> Value {
        let mut zero_bits = 0;
        match (operator, right.known()) {
            (BinaryOperator::Add, _) => return self.add(left, right),
            (BinaryOperator::Multiply, _) => return self.multiply(left, right),
            (BinaryOperator::Subtract, Some(bits)) => return self.add(left, Value::constant(bits.wrapping_neg())),
            (BinaryOperator::ShiftLeft, Some(bits)) => {
                return self.multiply(left, Value::constant(1 << (bits % u64::from(u32::BITS))));
            }
            (BinaryOperator::And, _) => zero_bits = self.zero_bits(left).max(self.zero_bits(right)),
            _ => {}
        }
        self.instruction(Operation::Binary(operator), class, &[left, right], zero_bits).into()
    }

    fn add(&mut self, left: Value, right: Value) -> Value {
        let base = match (left.base, right.base) {
            (Some(a), Some(b)) => {
                let terms = [a.min(b).into(), a.max(b).into()];
                let zero_bits = self.zero_bits(terms[0]).min(self.zero_bits(terms[1]));
                Some(self.instruction(Operation::Binary(BinaryOperator::Add), Class::U32, &terms, zero_bits))
            }
            (a, b) => a.or(b),
        };
        Value { base, bits: (left.bits as u32).wrapping_add(right.bits as u32).into() }
    }

    fn multiply(&mut self, left: Value, right: Value) -> Value {
        let multiply = Operation::Binary(BinaryOperator::Multiply);
        let [lesser, greater] = [left.min(right), left.max(right)];
        let Some(factor) = lesser.known() else {
            let zero_bits = self.zero_bits(left) + self.zero_bits(right);
            return self.instruction(multiply, Class::U32, &[greater, lesser], zero_bits).into();
        };
        let base = greater.base.filter(|_| factor != 0).map(|base| match factor {
            1 => base,
            _ => {
                let zero_bits = self.zero_bits(base.into()) + factor.trailing_zeros();
                self.instruction(multiply, Class::U32, &[base.into(), lesser], zero_bits)
            }
        });
        Value { base, bits: (greater.bits as u32).wrapping_mul(factor as u32).into() }
    }

    /// By node: how many live nodes use it, and one more if it has an effect. 0 marks dead code.
    pub(super) fn count_uses(&self) -> Vec<u32> {
        let mut uses = vec![0; self.nodes.len()];
        let mut unvisited = Vec::from_iter((0..self.nodes.len()).filter(|index| self.nodes[*index].has_effect));
        while let Some(index) = unvisited.pop() {
            uses[index] += 1;
            if uses[index] == 1 {
                unvisited.extend(self.nodes[index].operands.iter().map(|operand| operand.index()));
            }
        }
        uses
    }
}
