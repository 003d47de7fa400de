//! The registers of one workgroup.

use crate::emulate::functions::Operands;
use crate::emulate::mask::Mask;
use crate::emulate::program::{Computation, Program, Register};
use crate::gpu::Result;
use crate::gpu::host::zeroed_vec;

/// So that every register starts on a vector's boundary, and a wide one is aligned.
const LANE_MULTIPLE: usize = 8;

pub(super) struct Registers {
    storage: Vec<u64>,
    /// The words of a narrow register.
    stride: usize,
    /// The place of index 0.
    zero: isize,
}

impl Registers {
    pub(super) fn new(program: &Program) -> Result<Self> {
        let stride = program.invocations().next_multiple_of(LANE_MULTIPLE);
        let words = stride * (program.preset_registers + program.temporary_registers);
        Ok(Self { storage: zeroed_vec(words / 2)?, stride, zero: program.preset_registers as isize })
    }

    /// Where a register's words lie in [`Self::all`].
    pub(super) fn place(&self, register: Register) -> std::ops::Range<usize> {
        let start = (self.zero + register.index as isize) as usize * self.stride;
        start..start + (self.stride << usize::from(register.class.is_wide()))
    }

    pub(super) fn all(&self) -> &[u32] {
        bytemuck::cast_slice(&self.storage)
    }

    pub(super) fn words(&self, register: Register) -> &[u32] {
        &self.all()[self.place(register)]
    }

    pub(super) fn words_mut(&mut self, register: Register) -> &mut [u32] {
        let place = self.place(register);
        &mut bytemuck::cast_slice_mut(&mut self.storage)[place]
    }

    pub(super) fn bits(&self, register: Register, lane: usize) -> u64 {
        let start = self.place(register).start;
        if register.class.is_wide() { self.storage[start / 2 + lane] } else { self.all()[start + lane].into() }
    }

    pub(super) fn set_bits(&mut self, register: Register, lane: usize, bits: u64) {
        if register.class.is_wide() {
            let start = self.place(register).start;
            self.storage[start / 2 + lane] = bits;
        } else {
            self.words_mut(register)[lane] = bits as u32;
        }
    }

    pub(super) fn number(&self, register: Register, lane: usize) -> f64 {
        register.class.number(self.bits(register, lane))
    }

    pub(super) fn compute(&mut self, computation: &Computation, active: &Mask) {
        let target = self.place(computation.target);
        let [a, b, c] = computation.operands;
        let [a, b, c] = [self.place(a), self.place(b), self.place(c)];
        let words: &mut [u32] = bytemuck::cast_slice_mut(&mut self.storage);
        let (below, above) = words.split_at_mut(target.start);
        let sources = [&below[a], &below[b], &below[c]];
        (computation.function)(Operands { sources, target: &mut above[..target.len()], lanes: active.span() });
    }

    pub(super) fn copy(&mut self, source: Register, target: Register, active: &Mask) {
        let from = self.place(source).start;
        let to = self.place(target).start;
        if target.class.is_wide() {
            copy_lanes(&mut self.storage, from / 2, to / 2, active);
        } else {
            copy_lanes(bytemuck::cast_slice_mut::<u64, u32>(&mut self.storage), from, to, active);
        }
    }
}

/// Copies the active lanes of the run at `from` to that at `to`.
pub(super) fn copy_lanes<T: Copy>(values: &mut [T], from: usize, to: usize, active: &Mask) {
    let span = active.span();
    if active.is_dense() {
        values.copy_within(from + span.start..from + span.end, to + span.start);
    } else {
        active.for_each(|lane| values[to + lane] = values[from + lane]);
    }
}
