//! Pointers, which are resolved while lowering, and the accesses through them.

use naga::{AtomicFunction, BinaryOperator, Expression, Handle, Scalar, TypeInner, UnaryOperator};

use super::{Exits, Lowering, Value, unsupported};
use crate::emulate::facts::{ATOMIC, AccessNodes, Dependence, NON_UNIFORM, Node};
use crate::emulate::functions;
use crate::emulate::program::{Access, Field, IndexTerm, Instruction, Marking, Observed, Operation, Transfer};
use crate::emulate::sites::{AccessSite, AtomicRole, MemorySpace, Op, Storage};
use crate::gpu::Result;
use crate::shader::access::{Piece, Step, parts, pieces, repetition};

/// A part of a variable.
#[derive(Clone)]
pub(super) struct Pointer {
    pub(super) variable: usize,
    pub(super) pointee: TypeInner,
    pub(super) path: Vec<Step>,
    pub(super) constant_bytes: u64,
    pub(super) indices: Vec<(IndexTerm, Value)>,
    /// For a variable in registers: each part that it may point to.
    alternatives: Vec<Alternative>,
    /// Whether WGSL's uniformity analysis takes what is loaded to differ between invocations.
    pub(super) may_differ: bool,
}

#[derive(Clone)]
struct Alternative {
    /// `None` where it is the only one.
    condition: Option<Value>,
    registers: Vec<Value>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct SiteKey {
    span: Option<std::ops::Range<usize>>,
    variable: usize,
    op: Op,
    path: Vec<Step>,
    pieces: Vec<Piece>,
    grain_bytes: u32,
}

/// A load in the block at hand whose value only reaches `select`s.
pub(super) struct GuardedLoad {
    loaded: Handle<Expression>,
    /// Its place among the block's instructions.
    position: usize,
    exits: Exits,
    barriers: u32,
    selects_left: Vec<Handle<Expression>>,
}

const EVERYTHING: Observed = Observed { traffic: true, bounds: true, ordering: true };

impl Pointer {
    pub(super) fn to_memory(variable: usize, pointee: TypeInner) -> Self {
        Self {
            variable,
            pointee,
            path: Vec::new(),
            constant_bytes: 0,
            indices: Vec::new(),
            alternatives: Vec::new(),
            may_differ: false,
        }
    }

    pub(super) fn to_registers(variable: usize, pointee: TypeInner, registers: Vec<Value>) -> Self {
        Self { alternatives: vec![Alternative { condition: None, registers }], ..Self::to_memory(variable, pointee) }
    }

    /// As `workgroupUniformLoad` sees it.
    pub(super) fn uniform(self) -> Self {
        Self { may_differ: false, ..self }
    }

    /// Adds an index into `len` things that lie `stride_bytes` apart.
    pub(super) fn push_index(&mut self, index: Value, stride_bytes: u32, len: u32) {
        let depth = self.path.iter().filter(|step| matches!(step, Step::Index { .. })).count();
        self.indices.push((IndexTerm { register: index.register, stride_bytes, len, depth }, index));
    }
}

impl Lowering<'_> {
    /// Which of a composite's numbers belong to its part `index`.
    pub(super) fn part_range(&self, whole: &TypeInner, count: usize, index: usize) -> std::ops::Range<usize> {
        if let TypeInner::Struct { members, .. } = whole {
            let len = |member: &naga::StructMember| self.leaves(&self.module.types[member.ty].inner).len();
            let start = members[..index].iter().map(len).sum();
            return start..start + len(&members[index]);
        }
        let each = count / repetition(self.module, whole).and_then(|(_, len)| len).unwrap_or(1) as usize;
        index * each..(index + 1) * each
    }

    /// The length of the array, vector or matrix at `pointer`.
    pub(super) fn len_at(&self, pointer: &Pointer) -> u32 {
        let (stride_bytes, len) = repetition(self.module, &pointer.pointee).unwrap_or((1, None));
        let room_bytes = self.program.variables[pointer.variable].bytes.saturating_sub(pointer.constant_bytes);
        len.unwrap_or((room_bytes / u64::from(stride_bytes)).try_into().unwrap_or(u32::MAX))
    }

    pub(super) fn as_index(&mut self, index: Value) -> Value {
        match index.register.class.is_wide() {
            true => self.compute(Operation::Free, functions::SATURATE_TO_WORD, &[index], Scalar::U32, Marking::Drop),
            false => index,
        }
    }

    /// The pointer to a member, element, column or component.
    pub(super) fn index_pointer(&mut self, base: &Pointer, index: Value) -> Result<Pointer> {
        let mut pointer = base.clone();
        if let (TypeInner::Struct { members, .. }, Some(known)) = (&base.pointee, index.known) {
            let member = &members[known as usize];
            pointer.pointee = self.module.types[member.ty].inner.clone();
            pointer.constant_bytes += u64::from(member.offset);
            pointer
                .path
                .push(Step::Member { name: member.name.clone().unwrap_or_default(), offset_bytes: member.offset });
            self.narrow_alternatives(&mut pointer, &base.pointee, known);
            return Ok(pointer);
        }
        let (stride_bytes, declared_len) =
            repetition(self.module, &base.pointee).ok_or_else(|| unsupported("this index"))?;
        let len = self.len_at(base);
        pointer.pointee = match base.pointee {
            TypeInner::Array { base, .. } => self.module.types[base].inner.clone(),
            ref other => parts(self.module, other).swap_remove(0).1,
        };
        match index.known.filter(|known| *known < len.into()) {
            Some(known) => {
                pointer.constant_bytes += known * u64::from(stride_bytes);
                self.narrow_alternatives(&mut pointer, &base.pointee, known);
            }
            None => {
                let index = self.as_index(index);
                pointer.push_index(index, stride_bytes, len);
                pointer.alternatives = self.split_alternatives(base, index, len)?;
            }
        }
        let is_array = matches!(base.pointee, TypeInner::Array { .. });
        pointer.path.push(Step::Index { stride_bytes, len: declared_len, is_array });
        Ok(pointer)
    }

    fn narrow_alternatives(&self, pointer: &mut Pointer, whole: &TypeInner, index: u64) {
        for Alternative { registers, .. } in &mut pointer.alternatives {
            *registers = registers[self.part_range(whole, registers.len(), index as usize)].to_vec();
        }
    }

    fn split_alternatives(&mut self, base: &Pointer, index: Value, len: u32) -> Result<Vec<Alternative>> {
        let mut alternatives = Vec::new();
        for outer in &base.alternatives {
            for (place, registers) in outer.registers.chunks(outer.registers.len() / len as usize).enumerate() {
                let mut condition = self.binary_with(BinaryOperator::Equal, index, place as f64)?;
                if let Some(outer) = outer.condition {
                    condition = self.binary(BinaryOperator::And, condition, outer)?;
                }
                alternatives.push(Alternative { condition: Some(condition), registers: registers.to_vec() });
            }
        }
        Ok(alternatives)
    }

    /// The site of an access to `pointer` at the place at hand. An invocation's own memory has one only where an
    /// index is computed, as it is otherwise in registers on a GPU.
    fn site(&mut self, pointer: &Pointer, op: Op, atomic_role: Option<AtomicRole>) -> Option<usize> {
        let is_indexed = !pointer.indices.is_empty();
        let variable = &self.program.variables[pointer.variable];
        if !is_indexed && (variable.space == MemorySpace::Local || variable.storage == Storage::Registers) {
            return None;
        }
        let strides = pointer.indices.iter().fold(0, |all, (term, _)| all | term.stride_bytes);
        let (bytes, pieces) = match variable.texels {
            Some((_, bytes)) => (bytes, vec![Piece { offset_bytes: 0, bytes }]),
            None => {
                let pieces = pieces(self.module, &pointer.pointee, strides, pointer.constant_bytes as u32);
                (pieces.last().map_or(0, |last| last.offset_bytes + last.bytes), pieces)
            }
        };
        let vector_bytes = match (pointer.path.last(), &pointer.pointee) {
            (Some(Step::Index { stride_bytes, len: Some(len), is_array: false }), TypeInner::Scalar(_))
                if op == Op::Store =>
            {
                Some(stride_bytes * len)
            }
            _ => None,
        };
        let grain_bytes = 1 << (strides | pointer.constant_bytes as u32 | bytes).trailing_zeros();
        let path = pointer.path.clone();
        let key = SiteKey { span: self.span.to_range(), variable: pointer.variable, op, path, pieces, grain_bytes };
        let sites = &mut self.program.sites;
        let site = self.sites.entry(key).or_insert_with_key(|key| {
            sites.push(AccessSite {
                span: self.span,
                variable: key.variable,
                op,
                path: key.path.clone(),
                bytes,
                pieces: key.pieces.clone(),
                vector_bytes,
                grain_bytes,
                is_indexed,
                atomic_role,
                index_is_from_data: false,
                is_scatter: false,
                is_store: op == Op::Store || atomic_role == Some(AtomicRole::Reset),
                value_sources: Vec::new(),
            });
            sites.len() - 1
        });
        Some(*site)
    }

    /// Adds the instruction. `stored` and `loaded` are what it moves.
    pub(super) fn access(
        &mut self,
        pointer: &Pointer,
        site: Option<usize>,
        transfer: Transfer,
        stored: &[Value],
        loaded: Option<Node>,
    ) {
        let indices = Vec::from_iter(pointer.indices.iter().map(|(_, index)| index.node));
        let stored = Vec::from_iter(stored.iter().map(|value| value.node));
        let contents = self.graph.contents[pointer.variable];
        let is_own = self.program.variables[pointer.variable].space == MemorySpace::Local;
        for node in &stored {
            self.graph.connect(*node, contents, if is_own { Dependence::Data } else { Dependence::Contents });
        }
        if is_own && !stored.is_empty() {
            for node in indices.iter().chain([&self.control]) {
                self.graph.connect(*node, contents, Dependence::Control);
            }
        }
        if let Some(site) = site {
            self.graph.accesses.push(AccessNodes { site, indices, stored, loaded, control: self.control });
        } else if matches!(transfer, Transfer::Nothing) {
            return;
        }
        self.push(Instruction::Access(Box::new(Access {
            variable: pointer.variable,
            site,
            constant_bytes: pointer.constant_bytes,
            indices: pointer.indices.iter().map(|(term, _)| *term).collect(),
            transfer,
            observed: EVERYTHING,
            kept: None,
        })));
    }

    /// Tells of an index into registers, which moves nothing.
    pub(super) fn note_access(&mut self, pointer: &Pointer, op: Op) {
        let site = self.site(pointer, op, None);
        self.access(pointer, site, Transfer::Nothing, &[], None);
    }

    fn loaded_node(&mut self, pointer: &Pointer) -> Node {
        let node = self.graph.node(pointer.indices.iter().map(|(_, index)| index.node), Dependence::Data);
        let is_own = self.program.variables[pointer.variable].space == MemorySpace::Local;
        let contents = self.graph.contents[pointer.variable];
        self.graph.connect(contents, node, if is_own { Dependence::Data } else { Dependence::Contents });
        if pointer.may_differ {
            self.graph.connect(NON_UNIFORM, node, Dependence::Control);
        }
        node
    }

    /// Whether other workgroups can see an atomic at `pointer`, so that their order may show.
    fn is_bound(&self, pointer: &Pointer) -> bool {
        matches!(self.program.variables[pointer.variable].storage, Storage::Bound { .. })
    }

    fn note_atomic_read(&mut self, pointer: &Pointer, node: Node) {
        self.graph.connect(ATOMIC, node, Dependence::Contents);
        self.atomic_reads += 1;
        self.program.needs_order |= self.is_bound(pointer);
    }

    pub(super) fn load(&mut self, pointer: &Pointer) -> Vec<Value> {
        if !pointer.alternatives.is_empty() {
            self.note_access(pointer, Op::Load);
            return self.load_registers(pointer);
        }
        let leaves = self.leaves(&pointer.pointee);
        let bits = self.load_fields(pointer, &leaves, true);
        bits.into_iter().zip(leaves).map(|(bits, (_, scalar))| self.decoded(bits, scalar)).collect()
    }

    /// The bits of numbers at these offsets from `pointer`.
    pub(super) fn load_fields(&mut self, pointer: &Pointer, leaves: &[(u32, Scalar)], is_observed: bool) -> Vec<Value> {
        let node = self.loaded_node(pointer);
        let values = Vec::from_iter(leaves.iter().map(|(_, scalar)| self.temporary(*scalar, node)));
        let site = if matches!(pointer.pointee, TypeInner::Atomic(_)) {
            self.note_atomic_read(pointer, node);
            self.site(pointer, Op::Atomic, Some(AtomicRole::Peek))
        } else {
            is_observed.then(|| self.site(pointer, Op::Load, None)).flatten()
        };
        self.access(pointer, site, Transfer::Load(fields(leaves, &values)), &[], Some(node));
        values
    }

    fn load_registers(&mut self, pointer: &Pointer) -> Vec<Value> {
        let mut values = self.zeros(&pointer.pointee);
        for Alternative { condition, registers } in &pointer.alternatives {
            for (value, register) in values.iter_mut().zip(registers) {
                *value = match condition {
                    Some(condition) => self.select(*condition, *register, *value),
                    // A copy, as the variable may change while the value is still in use.
                    None => {
                        let copy = self.temporary(register.scalar, register.node);
                        self.push(Instruction::Move { target: copy.register, source: register.register });
                        copy
                    }
                };
            }
        }
        values
    }

    pub(super) fn assign(&mut self, target: Value, source: Value) {
        self.graph.connect(source.node, target.node, Dependence::Arithmetic);
        self.graph.connect(self.control, target.node, Dependence::Control);
        self.push(Instruction::Move { target: target.register, source: source.register });
    }

    pub(super) fn store(&mut self, pointer: &Pointer, values: &[Value]) -> Result<()> {
        if pointer.alternatives.is_empty() {
            let bits = Vec::from_iter(values.iter().map(|value| self.encoded(*value)));
            self.store_fields(pointer, &self.leaves(&pointer.pointee), &bits);
            return Ok(());
        }
        self.note_access(pointer, Op::Store);
        for Alternative { condition, registers } in &pointer.alternatives {
            for (register, value) in registers.iter().zip(values) {
                let source = condition.map_or(*value, |condition| self.select(condition, *value, *register));
                self.assign(*register, source);
            }
        }
        Ok(())
    }

    pub(super) fn store_fields(&mut self, pointer: &Pointer, leaves: &[(u32, Scalar)], bits: &[Value]) {
        let site = if matches!(pointer.pointee, TypeInner::Atomic(_)) {
            self.program.needs_order |= self.is_bound(pointer);
            self.site(pointer, Op::Atomic, Some(AtomicRole::Reset))
        } else {
            self.site(pointer, Op::Store, None)
        };
        self.access(pointer, site, Transfer::Store(fields(leaves, bits)), bits, None);
    }

    /// Gives the old value, and for a compare-exchange whether it was replaced.
    pub(super) fn atomic(
        &mut self,
        pointer: &Pointer,
        function: AtomicFunction,
        mut operand: Value,
        is_read: bool,
    ) -> Result<Vec<Value>> {
        let class = operand.register.class;
        let update =
            functions::atomic_update(function, class).ok_or_else(|| unsupported(&format!("an atomic {function:?}")))?;
        if function == AtomicFunction::Subtract {
            operand = self.unary(UnaryOperator::Negate, operand)?;
        }
        let (role, expected) = match function {
            AtomicFunction::Exchange { compare } => {
                (AtomicRole::Synchronise, compare.map(|compare| self.scalar(compare)).transpose()?)
            }
            // A way to load.
            AtomicFunction::Add | AtomicFunction::InclusiveOr | AtomicFunction::Max if operand.known == Some(0) => {
                (AtomicRole::Synchronise, None)
            }
            _ => (AtomicRole::Accumulate, None),
        };
        let node = self.loaded_node(pointer);
        let old = self.temporary(operand.scalar, node);
        if is_read {
            self.note_atomic_read(pointer, node);
        }
        let is_unordered = role == AtomicRole::Accumulate && !class.is_float() && !class.is_wide();
        self.program.needs_order |= self.is_bound(pointer) && !is_unordered;
        let site = self.site(pointer, Op::Atomic, Some(role));
        let transfer = Transfer::Atomic {
            update,
            operand: operand.register,
            expected: expected.map(|value| value.register),
            old: old.register,
        };
        self.access(pointer, site, transfer, &[operand], Some(node));
        let is_exchanged = expected.map(|expected| self.binary(BinaryOperator::Equal, old, expected)).transpose()?;
        Ok([old].into_iter().chain(is_exchanged).collect())
    }

    /// Remembers the access since `first_position`, if `select`s may discard all that `loaded` gives.
    pub(super) fn watch_for_selects(&mut self, loaded: Handle<Expression>, first_position: usize) {
        let Some(ways) = self.frame.flow.gates(loaded) else { return };
        let is_observed =
            |instruction: &Instruction| matches!(instruction, Instruction::Access(access) if access.site.is_some());
        if let Some(offset) = self.instructions[first_position..].iter().position(is_observed) {
            self.guarded_loads.push(GuardedLoad {
                loaded,
                position: first_position + offset,
                exits: self.exits,
                barriers: self.barriers,
                selects_left: ways.iter().flatten().map(|gate| gate.select).collect(),
            });
        }
    }

    /// Moves the checks of each load whose last `select` this is to here, where it is known which lanes keep it.
    pub(super) fn check_guarded_loads(&mut self, select: Handle<Expression>) -> Result<()> {
        for load in &mut self.guarded_loads {
            load.selects_left.retain(|left| *left != select);
        }
        let ready = Vec::from_iter(self.guarded_loads.extract_if(.., |load| load.selects_left.is_empty()));
        // Lanes that have left meanwhile would go unchecked.
        let exits = self.exits;
        for load in ready.into_iter().filter(|load| load.exits == exits) {
            let kept = self.kept_lanes(load.loaded)?;
            let has_passed_barrier = load.barriers != self.barriers;
            let Instruction::Access(early) = &mut self.instructions[load.position] else { continue };
            early.observed = Observed { traffic: true, bounds: false, ordering: has_passed_barrier };
            let observed = Observed { traffic: false, bounds: true, ordering: !has_passed_barrier };
            let late = Access { transfer: Transfer::Nothing, observed, kept: Some(kept.register), ..(**early).clone() };
            self.push(Instruction::Access(Box::new(late)));
        }
        Ok(())
    }

    fn kept_lanes(&mut self, loaded: Handle<Expression>) -> Result<Value> {
        let flow = self.frame.flow.clone();
        let mut open_ways = Vec::new();
        for way in flow.gates(loaded).unwrap_or_default() {
            let mut open_gates = Vec::new();
            for gate in way {
                let conditions = self.data(gate.condition)?;
                let open = self.each([&conditions], |this, [condition]| match gate.open_if {
                    true => Ok(condition),
                    false => this.unary(UnaryOperator::LogicalNot, condition),
                })?;
                open_gates.push(self.fold(BinaryOperator::InclusiveOr, &open)?);
            }
            open_ways.push(self.fold(BinaryOperator::And, &open_gates)?);
        }
        self.fold(BinaryOperator::InclusiveOr, &open_ways)
    }
}

fn fields(leaves: &[(u32, Scalar)], values: &[Value]) -> Vec<Field> {
    let field = |(&(offset_bytes, scalar), value): (&(u32, Scalar), &Value)| Field {
        offset_bytes,
        bytes: scalar.width.into(),
        register: value.register,
    };
    leaves.iter().zip(values).map(field).collect()
}
