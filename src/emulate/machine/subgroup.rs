//! Operations between the lanes of a subgroup, which are neighbours in the workgroup's linear order.

use naga::CollectiveOperation;

use super::Machine;
use crate::emulate::functions::BitsFn;
use crate::emulate::mask::Mask;
use crate::emulate::program::{Class, MatrixProduct, Register, SharedMatrix, SubgroupInstruction, SubgroupOperation};

/// A lane of one of these, which are not vectorised, in the units of [`Machine::work`].
const LANE_WORK: u64 = 16;

impl Machine<'_> {
    /// The first lane of each subgroup that has any active.
    fn subgroups(&self, active: &Mask) -> impl Iterator<Item = usize> + use<> {
        let width = self.program.subgroup_size;
        let span = active.span();
        let active = *active;
        (span.start / width * width..span.end).step_by(width).filter(move |first| active.warp(*first, width) != 0)
    }

    pub(super) fn subgroup(&mut self, instruction: &SubgroupInstruction, active: &Mask) {
        let SubgroupInstruction { target, operand, ref operation } = *instruction;
        let width = self.program.subgroup_size;
        self.work += LANE_WORK * active.count() as u64;
        let mut members = Vec::with_capacity(width);
        for first in self.subgroups(active) {
            members.clear();
            members.extend((first..first + width).filter(|lane| active.contains(*lane)));
            match *operation {
                SubgroupOperation::Collective { combine, identity, extent } => {
                    self.collective(instruction, &members, combine, identity, extent);
                }
                SubgroupOperation::Ballot { word } => {
                    let voters = members.iter().filter(|lane| self.registers.bits(operand, **lane) != 0);
                    let votes = voters.fold(0_u128, |votes, lane| votes | 1 << (lane - first));
                    for &lane in &members {
                        self.registers.set_bits(target, lane, (votes >> (u32::BITS * word)) as u64);
                        self.marks.pass(&self.registers, None, target, lane);
                    }
                }
                SubgroupOperation::BroadcastFirst => {
                    members.iter().for_each(|lane| self.take_from(Some(members[0]), operand, target, *lane));
                }
                SubgroupOperation::Shuffle(sources) => {
                    for &lane in &members {
                        // WGSL leaves the value open where the source is inactive.
                        let source = self.registers.bits(sources, lane) as usize;
                        let source = (source < width).then(|| first + source).filter(|lane| active.contains(*lane));
                        self.take_from(source, operand, target, lane);
                    }
                }
            }
        }
    }

    fn take_from(&mut self, source: Option<usize>, operand: Register, target: Register, lane: usize) {
        let bits = source.map_or(0, |source| self.registers.bits(operand, source));
        self.registers.set_bits(target, lane, bits);
        self.marks.pass(&self.registers, source.map(|source| (operand, source)), target, lane);
    }

    fn collective(
        &mut self,
        &SubgroupInstruction { target, operand, .. }: &SubgroupInstruction,
        members: &[usize],
        combine: BitsFn,
        identity: u64,
        extent: CollectiveOperation,
    ) {
        let mut total = identity;
        for &lane in members {
            let before = total;
            total = combine(total, self.registers.bits(operand, lane));
            let bits = if extent == CollectiveOperation::ExclusiveScan { before } else { total };
            self.registers.set_bits(target, lane, bits);
        }
        let marked = members.iter().find(|lane| self.marks.is_marked(&self.registers, operand, **lane));
        for &lane in members {
            if extent == CollectiveOperation::Reduce {
                self.registers.set_bits(target, lane, total);
            }
            let source = marked.filter(|_| !self.registers.number(target, lane).is_finite());
            self.marks.pass(&self.registers, source.map(|source| (operand, *source)), target, lane);
        }
    }

    pub(super) fn matrix_product(&mut self, product: &MatrixProduct, active: &Mask) {
        let MatrixProduct { target, a, b, c, rows } = product;
        let holders = self.program.subgroup_size.min(self.program.invocations());
        let elements = rows * target.columns;
        for first in self.subgroups(active) {
            let place = |matrix: &SharedMatrix, element: usize| {
                (matrix.registers[element / holders], first + element % holders)
            };
            let read = |matrix: &SharedMatrix, count: usize| -> Vec<f64> {
                let places = (0..count).map(|element| place(matrix, element));
                places.map(|(register, lane)| self.registers.number(register, lane)).collect()
            };
            let left = read(a, rows * a.columns);
            let right = read(b, a.columns * b.columns);
            for (element, addend) in read(c, elements).into_iter().enumerate() {
                let row = &left[element / target.columns * a.columns..][..a.columns];
                let column = right[element % target.columns..].iter().step_by(b.columns);
                let sum = addend + row.iter().zip(column).map(|(left, right)| left * right).sum::<f64>();
                let (register, lane) = place(target, element);
                let bits = if register.class == Class::F64 { sum.to_bits() } else { (sum as f32).to_bits().into() };
                self.registers.set_bits(register, lane, bits);
                self.marks.pass(&self.registers, None, register, lane);
            }
            self.work += (elements * (a.columns + LANE_WORK as usize)) as u64 * 4;
        }
    }
}
