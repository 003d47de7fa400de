//! Loads, stores and atomics on symbols: which are joined, which are repeats, and which stay in registers.

use std::ops::Range;

use super::WIDEST_ACCESS_BYTES;
use super::graph::{Graph, Key, Kind, NodeId, Touch, Value};
use super::operations::Operations;
use super::walk::{State, Walk};
use crate::emulate::program::{Access, Field, Transfer};
use crate::emulate::{MemorySpace, Op, Program, Storage};
use crate::shader::access::Step;

/// An array's slot holds one number, and the narrowest has this size.
const SLOT_BYTES: u64 = 2;
/// No GPU has more registers for an invocation, so arrays past this much are in memory however they are indexed.
const MOST_ARRAY_BYTES: u64 = 2048;

/// By variable: the last nodes that an access cannot be moved across.
#[derive(Clone)]
pub(super) struct Versions {
    is_written: Vec<bool>,
    for_loads: Vec<Option<NodeId>>,
    for_stores: Vec<Option<NodeId>>,
}

impl Versions {
    pub(super) fn new(program: &Program) -> Self {
        let mut is_written = vec![false; program.variables.len()];
        program.sites.iter().filter(|site| site.op != Op::Load).for_each(|site| is_written[site.variable] = true);
        Self { for_loads: vec![None; is_written.len()], for_stores: vec![None; is_written.len()], is_written }
    }

    /// Adds a node past which whatever can change must be loaded again.
    pub(super) fn forget_all(&mut self, graph: &mut Graph, kind: Kind) {
        let fence = Some(graph.effect(kind, Vec::new()));
        for variable in (0..self.is_written.len()).filter(|variable| self.is_written[*variable]) {
            self.for_loads[variable] = fence;
            self.for_stores[variable] = fence;
        }
    }
}

/// Where an access goes: a constant, and the indices that are computed, each with its stride.
struct Address {
    constant_bytes: u64,
    indices: Vec<(NodeId, u32)>,
}

/// One access in the source, on its way to machine accesses.
struct Target {
    site: usize,
    variable: usize,
    address: NodeId,
    constant_bytes: u64,
    /// The most that can be joined.
    window_bytes: u64,
}

impl Target {
    fn bytes_of(&self, field: &Field) -> Range<u64> {
        let start = self.constant_bytes + u64::from(field.offset_bytes);
        start..start + u64::from(field.bytes)
    }
}

impl Walk<'_> {
    pub(super) fn first_array_slot(&self) -> usize {
        self.program.preset_registers + self.program.temporary_registers
    }

    pub(super) fn array_slots(&self) -> usize {
        (self.program.invocation_bytes.min(MOST_ARRAY_BYTES) / SLOT_BYTES) as usize
    }

    /// None for a variable that is not an array in registers.
    pub(super) fn slots_of(&self, variable: usize) -> Range<usize> {
        let tracked = &self.program.variables[variable];
        match tracked.storage {
            Storage::Invocation { offset_bytes }
                if !self.is_in_local_memory[variable] && offset_bytes + tracked.bytes <= MOST_ARRAY_BYTES =>
            {
                let first = self.first_array_slot() + (offset_bytes / SLOT_BYTES) as usize;
                first..first + (tracked.bytes / SLOT_BYTES) as usize
            }
            _ => 0..0,
        }
    }

    fn address(&self, access: &Access, state: &State) -> Address {
        let mut address = Address { constant_bytes: access.constant_bytes, indices: Vec::new() };
        for term in &access.indices {
            let index = self.read(state, term.register);
            address.constant_bytes += u64::from((index.bits as u32).wrapping_mul(term.stride_bytes));
            address.indices.extend(index.base.map(|base| (base, term.stride_bytes)));
        }
        address
    }

    pub(super) fn access(&mut self, access: &Access, state: &mut State) {
        if !access.observed.traffic {
            return;
        }
        let variable = &self.program.variables[access.variable];
        let address = self.address(access, state);
        let slots = self.slots_of(access.variable);
        if !slots.is_empty() && address.indices.is_empty() {
            return self.access_registers(access, &address, slots, state);
        }
        let is_small = variable.bytes <= WIDEST_ACCESS_BYTES.into();
        if !slots.is_empty() && is_small {
            return self.select_among_registers(access, &address, slots, state);
        }
        if !slots.is_empty() {
            self.is_in_local_memory[access.variable] = true;
        }
        let is_in_registers = variable.storage == Storage::Registers && (is_small || address.indices.is_empty());
        let is_operand = variable.space == MemorySpace::Constant && address.indices.is_empty();
        match access.site.filter(|_| !is_in_registers && !is_operand) {
            Some(site) => {
                self.graph.site_visits.push(site);
                let target = self.target(site, access.variable, address);
                self.access_memory(&access.transfer, &target, state);
            }
            None => self.load_for_nothing(access, address, state),
        }
    }

    fn access_registers(&mut self, access: &Access, address: &Address, slots: Range<usize>, state: &mut State) {
        let slot = |field: &Field| {
            let slot = slots.start + ((address.constant_bytes + u64::from(field.offset_bytes)) / SLOT_BYTES) as usize;
            slots.contains(&slot).then_some(slot)
        };
        match &access.transfer {
            Transfer::Load(fields) => {
                for field in fields {
                    state[self.slot(field.register)] = slot(field).and_then(|slot| state[slot]);
                }
            }
            Transfer::Store(fields) => {
                for (field, slot) in fields.iter().filter_map(|field| Some((field, slot(field)?))) {
                    state[slot] = Some(self.read(state, field.register));
                }
            }
            _ => {}
        }
    }

    fn select_among_registers(&mut self, access: &Access, address: &Address, slots: Range<usize>, state: &mut State) {
        let (Transfer::Load(fields) | Transfer::Store(fields)) = &access.transfer else { return };
        let mut operands = Vec::from_iter(address.indices.iter().map(|(index, _)| *index));
        operands.extend(state[slots.clone()].iter().filter_map(|value| (*value)?.base));
        let is_store = matches!(access.transfer, Transfer::Store(_));
        if is_store {
            operands.extend(fields.iter().filter_map(|field| self.read(state, field.register).base));
        }
        let selects = self.program.variables[access.variable].bytes / size_of::<u32>() as u64;
        let chosen = Some(self.graph.pure(Kind::Work(Operations::integer(selects as f64)), operands).into());
        if is_store {
            state[slots].fill(chosen);
        } else {
            fields.iter().for_each(|field| state[self.slot(field.register)] = chosen);
        }
    }

    /// A constant at a fixed place is an operand, and the further texels of a sample come with the first.
    fn load_for_nothing(&mut self, access: &Access, address: Address, state: &mut State) {
        let Transfer::Load(fields) = &access.transfer else { return };
        let is_local = self.program.variables[access.variable].space == MemorySpace::Local;
        let version = self.versions.for_loads[access.variable];
        let mut operands = Vec::from_iter(address.indices.iter().map(|(index, _)| *index));
        operands.extend(version);
        let key = Key::Address(access.variable, address.indices);
        let name = |graph: &mut Graph| graph.pure(Kind::Name, operands);
        let load = if is_local { name(&mut self.graph) } else { self.graph.shared(key, name) };
        for field in fields {
            let offset_bytes = address.constant_bytes + u64::from(field.offset_bytes);
            state[self.slot(field.register)] = Some(self.part(load, offset_bytes).into());
        }
    }

    fn part(&mut self, load: NodeId, offset_bytes: u64) -> NodeId {
        self.graph.shared(Key::Part { load, offset_bytes }, |graph| graph.pure(Kind::Name, vec![load]))
    }

    fn target(&mut self, site: usize, variable: usize, Address { constant_bytes, indices }: Address) -> Target {
        let step_bits = |(index, stride_bytes): &(NodeId, u32)| {
            self.graph.zero_bits(Value::from(*index)) + stride_bytes.trailing_zeros()
        };
        let aligned_bits = indices.iter().map(step_bits).min().unwrap_or(u32::BITS);
        let element_bytes = self.program.sites[site].path.iter().rev().find_map(|step| match step {
            Step::Index { stride_bytes, is_array: true, .. } => Some(*stride_bytes),
            _ => None,
        });
        let element_bits = element_bytes.map_or(u32::BITS, u32::trailing_zeros);
        let space = self.program.variables[variable].space;
        let window_bits = match space {
            MemorySpace::Global if self.model.merges_array_accesses => u32::BITS,
            MemorySpace::Shared => aligned_bits,
            _ => element_bits.min(aligned_bits),
        };
        // An index is scaled and added to the base by one instruction, and a constant is part of the access.
        let cost = Operations::integer(if space == MemorySpace::Texture { 0.0 } else { indices.len() as f64 });
        let operands = indices.iter().map(|(index, _)| *index).collect();
        let address =
            self.graph.shared(Key::Address(variable, indices), |graph| graph.pure(Kind::Work(cost), operands));
        let window_bytes = match self.program.variables[variable].texels {
            Some((_, texel_bytes)) => texel_bytes.into(),
            None => 1 << window_bits.min(WIDEST_ACCESS_BYTES.ilog2()),
        };
        Target { site, variable, address, constant_bytes, window_bytes }
    }

    fn access_memory(&mut self, transfer: &Transfer, target: &Target, state: &mut State) {
        let is_atomic = self.program.sites[target.site].op == Op::Atomic;
        match *transfer {
            Transfer::Load(ref fields) if is_atomic => {
                state[self.slot(fields[0].register)] = Some(self.ordered_load(target, Vec::new()).into());
            }
            Transfer::Load(ref fields) => {
                for field in fields {
                    state[self.slot(field.register)] = Some(self.load(target, field).into());
                }
            }
            Transfer::Store(ref fields) => fields.iter().for_each(|field| self.store(target, field, state)),
            Transfer::Atomic { operand, expected, old, .. } => {
                let operands = self.nodes_of(state, &Vec::from_iter([operand].into_iter().chain(expected)));
                state[self.slot(old)] = Some(self.ordered_load(target, operands).into());
            }
            Transfer::Nothing => drop(self.ordered_load(target, Vec::new())),
        }
    }

    fn load_kind(&self, target: &Target) -> Kind {
        let is_near =
            matches!(self.program.variables[target.variable].space, MemorySpace::Shared | MemorySpace::Constant);
        Kind::Load { site: target.site, written_in: self.graph.stretch, is_near }
    }

    fn load(&mut self, target: &Target, field: &Field) -> NodeId {
        let bytes = target.bytes_of(field);
        let version = self.versions.for_loads[target.variable];
        let kind = self.load_kind(target);
        let key = Key::Load { address: target.address, window: bytes.start / target.window_bytes, version };
        let load = self.graph.shared(key, |graph| {
            let id = graph.pure(kind, [target.address].into_iter().chain(version).collect());
            let is_uniform = graph.node(target.address).is_uniform;
            let node = graph.node_mut(id);
            node.load_level = Some(node.level);
            node.is_uniform = is_uniform;
            id
        });
        self.versions.for_stores[target.variable] = Some(load);
        let part = self.part(load, bytes.start);
        self.graph.touches.push(Touch { site: target.site, access: load, bytes, needed_by: part });
        part
    }

    /// An access that is never joined, dropped or moved. Gives its result.
    fn ordered_load(&mut self, target: &Target, operands: Vec<NodeId>) -> NodeId {
        let load = self.graph.effect(self.load_kind(target), [vec![target.address], operands].concat());
        let node = self.graph.node_mut(load);
        node.load_level = Some(node.level);
        node.is_uniform = false;
        let bytes = 0..self.program.sites[target.site].bytes.min(WIDEST_ACCESS_BYTES).into();
        self.graph.touches.push(Touch { site: target.site, access: load, bytes, needed_by: load });
        self.graph.pinned(Kind::Name, vec![load])
    }

    fn store(&mut self, target: &Target, field: &Field, state: &State) {
        let bytes = target.bytes_of(field);
        let value = self.nodes_of(state, &[field.register]);
        let key = Key::Store {
            address: target.address,
            window: bytes.start / target.window_bytes,
            version: self.versions.for_stores[target.variable],
            stretch: self.graph.stretch,
        };
        let kind = Kind::Store { site: target.site };
        let store = self.graph.shared(key, |graph| graph.effect(kind, vec![target.address]));
        self.graph.node_mut(store).operands.extend(value);
        self.versions.for_loads[target.variable] = Some(store);
        self.graph.touches.push(Touch { site: target.site, access: store, bytes, needed_by: store });
    }
}
