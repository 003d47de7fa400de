//! Loads, stores and atomics. Out of bounds, a load gives zero and a store is dropped.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::registers::Registers;
use super::{Machine, Stop};
use crate::emulate::functions::BitsFn;
use crate::emulate::mask::Mask;
use crate::emulate::observer::{Observer, OutOfBounds, Request, StoredValues};
use crate::emulate::program::{Access, Class, Field, Hazard, Program, Register, Transfer};
use crate::emulate::resources::Resources;
use crate::emulate::sites::Storage;

const WORD_BYTES: u64 = 4;

/// One variable's memory, with each invocation's offset into it.
#[derive(Clone, Copy)]
struct View<'a> {
    words: &'a [AtomicU32],
    start_bytes: u64,
    /// From one invocation's copy to the next, where each has its own.
    lane_bytes: u64,
    offsets: &'a [u64],
}

impl<'a> View<'a> {
    fn new(
        program: &Program,
        resources: &'a Resources,
        own: &'a [AtomicU32],
        offsets: &'a [u64],
        variable: usize,
    ) -> Self {
        let (words, start_bytes, lane_bytes) = match program.variables[variable].storage {
            Storage::Bound { memory, offset_bytes } => (resources.memories[memory].words(), offset_bytes, 0),
            Storage::Workgroup { offset_bytes } => (own, offset_bytes, 0),
            Storage::Invocation { offset_bytes } => {
                (own, program.workgroup_bytes + offset_bytes, program.invocation_bytes)
            }
            Storage::Registers => (&[][..], 0, 0),
        };
        Self { words, start_bytes, lane_bytes, offsets }
    }

    #[inline(always)]
    fn address(self, lane: usize, within_bytes: u32) -> u64 {
        self.start_bytes + u64::from(within_bytes) + lane as u64 * self.lane_bytes + self.offsets[lane]
    }

    #[inline(always)]
    fn word(self, address: u64) -> &'a AtomicU32 {
        &self.words[(address / WORD_BYTES) as usize]
    }

    fn read(self, address: u64, bytes: u32) -> u64 {
        let low = u64::from(self.word(address).load(Relaxed));
        match bytes {
            8 => u64::from(self.word(address + WORD_BYTES).load(Relaxed)) << u32::BITS | low,
            _ => low >> (address % WORD_BYTES * 8) & low_bytes(bytes),
        }
    }

    fn write(self, address: u64, bytes: u32, bits: u64) {
        let word = self.word(address);
        match bytes {
            4 => word.store(bits as u32, Relaxed),
            8 => {
                word.store(bits as u32, Relaxed);
                self.word(address + WORD_BYTES).store((bits >> u32::BITS) as u32, Relaxed);
            }
            // Another thread may be writing the rest of the word.
            _ => {
                let shift = address % WORD_BYTES * 8;
                word.fetch_and(!(low_bytes(bytes) << shift) as u32, Relaxed);
                word.fetch_or(((bits & low_bytes(bytes)) << shift) as u32, Relaxed);
            }
        }
    }

    /// Replaces the number at `address`, and gives the old one. Programs with wide atomics run on one thread.
    fn update(self, address: u64, class: Class, new: impl Fn(u64) -> u64) -> u64 {
        if class.is_wide() {
            let old = self.read(address, 8);
            self.write(address, 8, new(old));
            return old;
        }
        self.word(address).update(Relaxed, Relaxed, |old| new(old.into()) as u32).into()
    }
}

fn low_bytes(bytes: u32) -> u64 {
    !u64::MAX.unbounded_shl(8 * bytes)
}

struct Values<'a> {
    view: View<'a>,
    registers: &'a Registers,
    transfer: &'a Transfer,
}

impl Values<'_> {
    fn all_fields(&self, holds: impl Fn(&Field) -> bool) -> bool {
        matches!(self.transfer, Transfer::Store(fields) if fields.iter().all(holds))
    }

    fn bits(&self, field: &Field, lane: usize) -> u64 {
        self.registers.bits(field.register, lane) & low_bytes(field.bytes)
    }
}

impl StoredValues for Values<'_> {
    fn matches_memory(&self, lane: usize) -> bool {
        let view = self.view;
        self.all_fields(|field| {
            view.read(view.address(lane, field.offset_bytes), field.bytes) == self.bits(field, lane)
        })
    }

    fn are_equal(&self, lane: usize, other: usize) -> bool {
        self.all_fields(|field| self.bits(field, lane) == self.bits(field, other))
    }
}

impl Machine<'_> {
    pub(super) fn clear(&mut self, variable: usize, active: &Mask) {
        self.offsets.fill(0);
        let bytes = self.program.variables[variable].bytes;
        let view = View::new(self.program, self.resources, &self.own_memory, &self.offsets, variable);
        let words = bytes.div_ceil(WORD_BYTES) as usize;
        active.for_each(|lane| {
            let first = (view.address(lane, 0) / WORD_BYTES) as usize;
            view.words[first..][..words].iter().for_each(|word| word.store(0, Relaxed));
        });
        self.work += (words * active.count()) as u64;
    }

    pub(super) fn access(&mut self, access: &Access, active: &Mask, observer: &mut dyn Observer) -> Result<(), Stop> {
        let variable = &self.program.variables[access.variable];
        let is_bound = matches!(variable.storage, Storage::Bound { .. });
        let is_needed = match access.transfer {
            _ if !self.is_for_traffic => true,
            // Another variable may be bound to the same memory.
            Transfer::Store(_) | Transfer::Atomic { .. } if is_bound => self.program.is_steered_by_outputs,
            _ => variable.steers,
        };
        if !is_needed && !access.site.is_some_and(|site| observer.watches(site)) {
            return Ok(());
        }
        let mut discarded = Mask::default();
        if let Some(kept) = access.kept {
            discarded = *active;
            discarded -= &active.where_set(self.registers.words(kept));
        }
        let inside = &self.locate(access, active, &discarded, observer);
        let view = View::new(self.program, self.resources, &self.own_memory, &self.offsets, access.variable);
        if let Some(site) = access.site {
            let values = &Values { view, registers: &self.registers, transfer: &access.transfer };
            let request = Request { site, active, inside, offsets: &self.offsets, discarded: &discarded, values };
            if access.observed.traffic {
                observer.traffic(&request);
            }
            if access.observed.ordering {
                observer.ordering(&request);
            }
        }
        match &access.transfer {
            Transfer::Nothing => {}
            _ if !is_needed => {}
            Transfer::Load(fields) => {
                fields.iter().for_each(|field| load(view, field, &mut self.registers, active, inside))
            }
            Transfer::Store(fields) => {
                store(view, fields, &self.registers, inside);
                self.changes += u64::from(is_bound);
            }
            &Transfer::Atomic { update, operand, expected, old } => {
                active.for_each(|lane| self.registers.set_bits(old, lane, 0));
                let has_changed = apply_atomic(view, update, [operand, old], expected, &mut self.registers, inside);
                self.changes += u64::from(is_bound && has_changed);
                if is_bound && has_changed && self.allowance.pauses {
                    return Err(Stop::Paused);
                }
            }
        }
        if self.marks.is_following {
            self.follow_marks(access, active, inside, observer);
        }
        Ok(())
    }

    /// Sets the offsets, and gives the invocations that are within bounds.
    fn locate(&mut self, access: &Access, active: &Mask, discarded: &Mask, observer: &mut dyn Observer) -> Mask {
        let offsets = &mut self.offsets[active.span()];
        offsets.fill(access.constant_bytes);
        let mut inside = *active;
        for term in &access.indices {
            let indices = self.registers.words(term.register);
            let mut too_large = 0;
            for (offset, index) in offsets.iter_mut().zip(&indices[active.span()]) {
                *offset = offset.wrapping_add(u64::from(*index) * u64::from(term.stride_bytes));
                too_large |= u32::from(*index >= term.len);
            }
            if too_large == 0 {
                continue;
            }
            let outside = inside.filter(|lane| indices[lane] >= term.len);
            inside -= &outside;
            let Some(site) = access.site.filter(|_| access.observed.bounds) else { continue };
            for is_discarded in [false, true] {
                let lanes = outside.filter(|lane| discarded.contains(lane) == is_discarded);
                let Some(lane) = lanes.lanes().next() else { continue };
                observer.out_of_bounds(OutOfBounds {
                    site,
                    invocation: lane as u32,
                    index: self.registers.number(term.register, lane) as i64,
                    len: term.len,
                    depth: term.depth,
                    is_discarded,
                    count: lanes.count() as u64,
                });
            }
        }
        inside
    }

    fn follow_marks(&mut self, access: &Access, active: &Mask, inside: &Mask, observer: &mut dyn Observer) {
        let view = View::new(self.program, self.resources, &self.own_memory, &self.offsets, access.variable);
        let address = |lane: usize, field: &Field| (access.variable, view.address(lane, field.offset_bytes));
        let is_bound = matches!(self.program.variables[access.variable].storage, Storage::Bound { .. });
        let registers = &self.registers;
        let mut outputs = Vec::new();
        match &access.transfer {
            Transfer::Nothing => {}
            Transfer::Load(fields) => {
                for field in fields {
                    active.for_each(|lane| self.marks.pass(registers, None, field.register, lane));
                    if !is_bound {
                        inside.for_each(|lane| self.marks.load(registers, address(lane, field), field.register, lane));
                    }
                }
            }
            Transfer::Store(fields) if is_bound => outputs.extend(fields.iter().map(|field| field.register)),
            Transfer::Store(fields) => {
                for field in fields {
                    inside.for_each(|lane| self.marks.store(registers, address(lane, field), field.register, lane));
                }
            }
            Transfer::Atomic { operand, old, .. } => {
                active.for_each(|lane| self.marks.pass(registers, None, *old, lane));
                outputs.extend(is_bound.then_some(*operand));
            }
        }
        let Some(site) = access.site else { return };
        let indices = access.indices.iter().map(|term| (term.register, true));
        for (register, is_index) in indices.chain(outputs.into_iter().map(|register| (register, false))) {
            for taint in self.marks.taints(registers, register, if is_index { active } else { inside }) {
                if (self.program.origins[taint.origin].hazard == Hazard::Overflow) == is_index {
                    observer.taint(&crate::emulate::Taint { site, ..taint.clone() });
                }
            }
        }
    }
}

fn load(view: View<'_>, field: &Field, registers: &mut Registers, active: &Mask, inside: &Mask) {
    if inside.count() < active.count() {
        active.for_each(|lane| registers.set_bits(field.register, lane, 0));
    }
    if inside.is_empty() {
        return;
    }
    if field.bytes == 4 {
        let target = registers.words_mut(field.register);
        if inside.is_dense() && view.lane_bytes == 0 {
            let words = &view.words[((view.start_bytes + u64::from(field.offset_bytes)) / WORD_BYTES) as usize..];
            for (target, offset) in target[inside.span()].iter_mut().zip(&view.offsets[inside.span()]) {
                *target = words[(offset / WORD_BYTES) as usize].load(Relaxed);
            }
            return;
        }
        inside.for_each(|lane| target[lane] = view.word(view.address(lane, field.offset_bytes)).load(Relaxed));
    } else {
        inside.for_each(|lane| {
            registers.set_bits(field.register, lane, view.read(view.address(lane, field.offset_bytes), field.bytes));
        });
    }
}

fn store(view: View<'_>, fields: &[Field], registers: &Registers, inside: &Mask) {
    for field in fields {
        if field.bytes == 4 {
            let source = registers.words(field.register);
            inside.for_each(|lane| view.word(view.address(lane, field.offset_bytes)).store(source[lane], Relaxed));
        } else {
            inside.for_each(|lane| {
                view.write(view.address(lane, field.offset_bytes), field.bytes, registers.bits(field.register, lane));
            });
        }
    }
}

/// Tells whether any value changed.
fn apply_atomic(
    view: View<'_>,
    update: BitsFn,
    [operand, old]: [Register; 2],
    expected: Option<Register>,
    registers: &mut Registers,
    inside: &Mask,
) -> bool {
    let mut has_changed = false;
    inside.for_each(|lane| {
        let given = registers.bits(operand, lane);
        let expected = expected.map(|expected| registers.bits(expected, lane));
        let new =
            |found: u64| if expected.is_none_or(|expected| expected == found) { update(found, given) } else { found };
        let found = view.update(view.address(lane, 0), old.class, new);
        has_changed |= new(found) != found;
        registers.set_bits(old, lane, found);
    });
    has_changed
}
