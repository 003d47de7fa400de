//! What each node costs, in machine instructions.

use naga::{BinaryOperator, MathFunction, UnaryOperator};
use serde::{Deserialize, Serialize};

use super::graph::{Graph, Kind};
use crate::emulate::program::{Class, Operation};

/// GPUs have no integer divider. These are about the lengths of the sequences that compilers put in its place.
const DIVISION_INSTRUCTIONS: f64 = 16.0;
const CONSTANT_DIVISION_INSTRUCTIONS: f64 = 3.0;
/// Likewise for an inverse sine or tangent, which is a polynomial.
const POLYNOMIAL_INSTRUCTIONS: f64 = 12.0;

/// Instructions, by the unit that runs them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Operations {
    pub(crate) float: f64,
    pub(crate) integer: f64,
    pub(crate) special: f64,
    pub(crate) double: f64,
    /// Accesses, branches and shuffles.
    pub(crate) other: f64,
    /// Not instructions: the sums and products of floats among them. A multiply-add is two.
    pub(crate) flops: f64,
    /// Those of `other` that are barriers.
    pub(crate) barriers: f64,
}

impl Operations {
    pub(super) fn other(other: f64) -> Self {
        Self { other, ..Self::default() }
    }

    pub(super) fn integer(integer: f64) -> Self {
        Self { integer, ..Self::default() }
    }

    pub(super) fn multiply_adds(count: f64) -> Self {
        Self { float: count, flops: 2.0 * count, ..Self::default() }
    }

    fn float(float: f64, special: f64) -> Self {
        Self { float, special, flops: 1.0, ..Self::default() }
    }

    pub(crate) fn instructions(&self) -> f64 {
        self.float + self.integer + self.special + self.double + self.other
    }

    fn each(self, other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            float: combine(self.float, other.float),
            integer: combine(self.integer, other.integer),
            special: combine(self.special, other.special),
            double: combine(self.double, other.double),
            other: combine(self.other, other.other),
            flops: combine(self.flops, other.flops),
            barriers: combine(self.barriers, other.barriers),
        }
    }
}

impl std::ops::AddAssign for Operations {
    fn add_assign(&mut self, other: Self) {
        *self = self.each(other, |own, other| own + other);
    }
}

impl std::ops::Mul<f64> for Operations {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        self.each(self, |own, _| own * factor)
    }
}

fn float_cost(operation: Operation, has_constant: bool) -> Operations {
    use BinaryOperator::{Add, Divide, Modulo, Multiply, Subtract};
    use MathFunction::*;
    match operation {
        // These are modifiers of another instruction's operand.
        Operation::Unary(UnaryOperator::Negate) | Operation::Math(Abs) => Operations::default(),
        Operation::Binary(Add | Subtract | Multiply) => Operations::float(1.0, 0.0),
        Operation::Binary(Divide) => Operations::float(1.0, f64::from(!has_constant)),
        Operation::Binary(Modulo) => Operations::float(3.0, 1.0),
        Operation::Math(Sqrt | InverseSqrt | Exp2 | Log2) => Operations::float(0.0, 1.0),
        Operation::Math(Exp | Log | Sin | Cos) => Operations::float(1.0, 1.0),
        Operation::Math(Pow) => Operations::float(1.0, 2.0),
        Operation::Math(Tan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh) => Operations::float(3.0, 2.0),
        Operation::Math(Asin | Acos | Atan | Atan2) => Operations::float(POLYNOMIAL_INSTRUCTIONS, 1.0),
        _ => Operations::integer(1.0),
    }
}

fn cost(operation: Operation, class: Class, has_constant: bool) -> Operations {
    let narrow = match operation {
        _ if class.is_float() => float_cost(operation, has_constant),
        Operation::Binary(BinaryOperator::Divide | BinaryOperator::Modulo) => {
            Operations::integer(if has_constant { CONSTANT_DIVISION_INSTRUCTIONS } else { DIVISION_INSTRUCTIONS })
        }
        // A branch or a select tests either way.
        Operation::Unary(UnaryOperator::LogicalNot) => Operations::default(),
        _ => Operations::integer(1.0),
    };
    match class {
        Class::F64 => Operations { double: narrow.instructions(), flops: narrow.flops, ..Operations::default() },
        Class::U64 | Class::I64 => narrow * 2.0,
        _ => narrow,
    }
}

/// By node.
pub(super) fn costs(graph: &Graph, uses: &[u32]) -> Vec<Operations> {
    let is = |kind: Kind, operators: &[BinaryOperator]| matches!(kind, Kind::Compute { operation: Operation::Binary(operator), .. } if operators.contains(&operator));
    let mut costs = vec![Operations::default(); graph.nodes.len()];
    for (index, node) in graph.nodes.iter().enumerate().filter(|(index, _)| uses[*index] > 0) {
        costs[index] = match node.kind {
            Kind::Name | Kind::LoopStart | Kind::LoopEnd => continue,
            Kind::Compute { operation, class, has_constant } => cost(operation, class, has_constant),
            Kind::Work(operations) => operations,
            Kind::Load { .. } | Kind::Store { .. } | Kind::Branch => Operations::other(1.0),
            Kind::Barrier => Operations { barriers: 1.0, ..Operations::other(1.0) },
        };
        let is_fused = |operand: &&super::graph::NodeId| {
            let source = graph.node(**operand);
            uses[operand.index()] == 1 && source.level == node.level && is(source.kind, &[BinaryOperator::Multiply])
        };
        if is(node.kind, &[BinaryOperator::Add, BinaryOperator::Subtract])
            && let Some(product) = node.operands.iter().find(is_fused)
        {
            costs[product.index()] = Operations { flops: costs[product.index()].flops, ..Operations::default() };
        }
    }
    costs
}
