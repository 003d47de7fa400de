//! Follows the result of a hazard, such as a NaN, from the operation that made it to where it matters.
//!
//! Most workgroups have none, and then nothing is followed.

use naga::FastHashMap;

use super::registers::{Registers, copy_lanes};
use crate::emulate::mask::Mask;
use crate::emulate::observer::Taint;
use crate::emulate::program::{Class, Computation, Hazard, Marking, Origin, Register};

/// A position in the program's origins, plus one. 0 is none.
type Mark = u32;

#[derive(Default)]
pub(super) struct Marks {
    pub(super) is_following: bool,
    /// Laid out as the registers are.
    in_registers: Vec<Mark>,
    /// By variable and address, in workgroups' and invocations' memory.
    in_memory: FastHashMap<(usize, u64), Mark>,
    /// The first case of each origin.
    examples: FastHashMap<Mark, Taint>,
}

impl Marks {
    pub(super) fn forget(&mut self) {
        self.is_following = false;
    }

    fn start_following(&mut self, registers: &Registers) {
        if !self.is_following {
            self.is_following = true;
            self.in_registers.clear();
            self.in_registers.resize(registers.all().len(), 0);
            self.in_memory.clear();
            self.examples.clear();
        }
    }

    fn get(&self, registers: &Registers, register: Register, lane: usize) -> Mark {
        self.in_registers[registers.place(register).start + lane]
    }

    fn set(&mut self, registers: &Registers, register: Register, lane: usize, mark: Mark) {
        self.in_registers[registers.place(register).start + lane] = mark;
    }

    /// Marks `target` in one lane as the result of the hazard in `cause`.
    fn raise(&mut self, registers: &Registers, cause: &Computation, origin: &Origin, target: Register, lane: usize) {
        self.start_following(registers);
        let mark = cause.origin + 1;
        self.set(registers, target, lane, mark);
        self.examples.entry(mark).or_insert_with(|| Taint {
            origin: cause.origin as usize,
            site: 0,
            invocation: lane as u32,
            operands: cause.operands[..origin.arity].iter().map(|operand| registers.number(*operand, lane)).collect(),
            result: registers.number(target, lane),
        });
    }

    pub(super) fn after_flag(
        &mut self,
        registers: &Registers,
        test: &Computation,
        origin: &Origin,
        target: Register,
        active: &Mask,
    ) {
        let failing = active.where_set(registers.words(test.target));
        for lane in failing.lanes() {
            // What follows from an earlier hazard is not news.
            if !self.is_following || self.get(registers, target, lane) == 0 {
                self.raise(registers, test, origin, target, lane);
            }
        }
    }

    #[inline]
    pub(super) fn after_computation(
        &mut self,
        registers: &Registers,
        done: &Computation,
        origins: &[Origin],
        active: &Mask,
    ) {
        if self.is_following {
            self.inherit(registers, done, origins, active);
        }
        if done.marking == Marking::Float && has_non_finite(registers, done.target, active) {
            self.find_new_non_finite(registers, done, &origins[done.origin as usize], active);
        }
    }

    fn inherit(&mut self, registers: &Registers, done: &Computation, origins: &[Origin], active: &Mask) {
        let [a, b, c] = done.operands.map(|operand| registers.place(operand).start);
        let target = registers.place(done.target).start;
        let marks = &mut self.in_registers;
        let either = |marks: &[Mark], lane: usize| marks[a + lane].max(marks[b + lane]).max(marks[c + lane]);
        match done.marking {
            Marking::Drop => marks[target..][active.span()].fill(0),
            Marking::Keep => active.for_each(|lane| marks[target + lane] = either(marks, lane)),
            Marking::Select => {
                let conditions = registers.words(done.operands[0]);
                active.for_each(|lane| marks[target + lane] = marks[if conditions[lane] != 0 { b } else { c } + lane]);
            }
            Marking::Float => active.for_each(|lane| {
                let mark = either(marks, lane);
                let persists = mark != 0
                    && match origins[mark as usize - 1].hazard {
                        Hazard::NonFinite => !registers.number(done.target, lane).is_finite(),
                        Hazard::Overflow => false,
                        Hazard::Domain { .. } => true,
                    };
                marks[target + lane] = if persists { mark } else { 0 };
            }),
        }
    }

    fn find_new_non_finite(&mut self, registers: &Registers, done: &Computation, origin: &Origin, active: &Mask) {
        for lane in active.lanes() {
            let result = registers.number(done.target, lane);
            let is_mask = origin.may_be_minus_infinity && result == f64::NEG_INFINITY;
            let is_from_finite = || done.operands.iter().all(|operand| registers.number(*operand, lane).is_finite());
            if !result.is_finite() && !is_mask && is_from_finite() {
                self.raise(registers, done, origin, done.target, lane);
            }
        }
    }

    pub(super) fn after_move(&mut self, registers: &Registers, source: Register, target: Register, active: &Mask) {
        if self.is_following {
            copy_lanes(&mut self.in_registers, registers.place(source).start, registers.place(target).start, active);
        }
    }

    /// Gives one lane of `target` the mark of one lane of another register, or none.
    pub(super) fn pass(
        &mut self,
        registers: &Registers,
        source: Option<(Register, usize)>,
        target: Register,
        lane: usize,
    ) {
        if self.is_following {
            let mark = source.map_or(0, |(source, lane)| self.get(registers, source, lane));
            self.set(registers, target, lane, mark);
        }
    }

    /// Whether one lane of a register is marked.
    pub(super) fn is_marked(&self, registers: &Registers, register: Register, lane: usize) -> bool {
        self.is_following && self.get(registers, register, lane) != 0
    }

    pub(super) fn load(&mut self, registers: &Registers, address: (usize, u64), target: Register, lane: usize) {
        let mark = self.in_memory.get(&address).copied().unwrap_or(0);
        self.set(registers, target, lane, mark);
    }

    pub(super) fn store(&mut self, registers: &Registers, address: (usize, u64), source: Register, lane: usize) {
        match self.get(registers, source, lane) {
            0 => self.in_memory.remove(&address),
            mark => self.in_memory.insert(address, mark),
        };
    }

    /// An example of each hazard that has reached `register`.
    pub(super) fn taints(&self, registers: &Registers, register: Register, active: &Mask) -> Vec<&Taint> {
        let mut marks = Vec::new();
        active.for_each(|lane| {
            let mark = self.get(registers, register, lane);
            if mark != 0 && !marks.contains(&mark) {
                marks.push(mark);
            }
        });
        marks.iter().filter_map(|mark| self.examples.get(mark)).collect()
    }
}

fn has_non_finite(registers: &Registers, register: Register, active: &Mask) -> bool {
    const EXPONENT: u32 = f32::INFINITY.to_bits();
    if register.class == Class::F64 {
        return active.lanes().any(|lane| !registers.number(register, lane).is_finite());
    }
    // Without an early exit, so that it is vectorised.
    let words = &registers.words(register)[active.span()];
    words.iter().fold(0, |found, bits| found | u32::from(bits & EXPONENT == EXPONENT)) != 0
}
