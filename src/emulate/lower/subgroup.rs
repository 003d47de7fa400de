//! The subgroup and quad built-ins.

use naga::{BinaryOperator, Direction, GatherMode, Scalar, Statement};

use super::{Lowering, Value, unsupported};
use crate::emulate::facts::{Dependence, NON_UNIFORM};
use crate::emulate::functions;
use crate::emulate::program::{Instruction, Preset, SubgroupInstruction, SubgroupOperation};
use crate::gpu::Result;

const BALLOT_WORDS: u32 = 4;
const QUAD_LANES: u32 = 4;

impl Lowering<'_> {
    /// `None` for any other statement.
    pub(super) fn subgroup_statement(&mut self, statement: &Statement) -> Result<Option<()>> {
        let (result, values) = match *statement {
            Statement::SubgroupBallot { result, predicate } => {
                let vote = match predicate {
                    Some(predicate) => self.scalar(predicate)?,
                    None => self.word(1),
                };
                let vote = vote.reinterpreted(Scalar::U32);
                (
                    result,
                    (0..BALLOT_WORDS).map(|word| self.across_lanes(vote, SubgroupOperation::Ballot { word })).collect(),
                )
            }
            Statement::SubgroupGather { mode, argument, result } => {
                let source = self.source_lane(mode)?;
                let operation = || {
                    source
                        .map_or(SubgroupOperation::BroadcastFirst, |source| SubgroupOperation::Shuffle(source.register))
                };
                (result, self.data(argument)?.iter().map(|value| self.across_lanes(*value, operation())).collect())
            }
            Statement::SubgroupCollectiveOperation { op, collective_op: extent, argument, result } => {
                let operand = self.data(argument)?;
                let values = self.each([&operand], |this, [value]| {
                    let collective = functions::collective(op, value.register.class);
                    let (combine, identity) =
                        collective.ok_or_else(|| unsupported(&format!("a subgroup's {op:?} of floats")))?;
                    let combined =
                        this.across_lanes(value, SubgroupOperation::Collective { combine, identity, extent });
                    Ok(this.narrowed(combined))
                })?;
                (result, values)
            }
            _ => return Ok(None),
        };
        self.define(result, values);
        Ok(Some(()))
    }

    fn across_lanes(&mut self, operand: Value, operation: SubgroupOperation) -> Value {
        let node = self.graph.node([operand.node, NON_UNIFORM], Dependence::Data);
        let result = self.temporary(operand.scalar, node);
        let instruction = SubgroupInstruction { target: result.register, operand: operand.register, operation };
        self.push(Instruction::Subgroup(Box::new(instruction)));
        result
    }

    /// The lane that each takes from. `None` for the first that is active.
    fn source_lane(&mut self, mode: GatherMode) -> Result<Option<Value>> {
        let own = self.by_lane(Preset::SubgroupLane);
        let (operator, base, operand) = match mode {
            GatherMode::BroadcastFirst => return Ok(None),
            GatherMode::Broadcast(lane) | GatherMode::Shuffle(lane) => return self.scalar(lane).map(Some),
            GatherMode::ShuffleDown(distance) => (BinaryOperator::Add, own, self.scalar(distance)?),
            GatherMode::ShuffleUp(distance) => (BinaryOperator::Subtract, own, self.scalar(distance)?),
            GatherMode::ShuffleXor(bits) => (BinaryOperator::ExclusiveOr, own, self.scalar(bits)?),
            GatherMode::QuadBroadcast(lane) => {
                let quad = self.binary_with(BinaryOperator::And, own, (!(QUAD_LANES - 1)).into())?;
                (BinaryOperator::Add, quad, self.scalar(lane)?)
            }
            GatherMode::QuadSwap(direction) => {
                let bits = match direction {
                    Direction::X => 1,
                    Direction::Y => 2,
                    Direction::Diagonal => 3,
                };
                (BinaryOperator::ExclusiveOr, own, self.word(bits))
            }
        };
        self.binary(operator, base, operand).map(Some)
    }
}
