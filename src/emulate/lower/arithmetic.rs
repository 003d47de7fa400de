//! Operations on single numbers.

use naga::{BinaryOperator, MathFunction, Scalar, ScalarKind, UnaryOperator};

use super::{Lowering, Value, unsupported};
use crate::emulate::facts::Dependence;
use crate::emulate::functions::{self, LaneFn};
use crate::emulate::program::{Class, Computation, Hazard, Instruction, Marking, Operation, Origin, Register};
use crate::gpu::Result;

/// An odd factor above this is a hash's, which wraps on purpose.
const LEAST_HASH_FACTOR: u64 = 1 << 16;

impl Lowering<'_> {
    fn computation(
        &mut self,
        function: LaneFn,
        operands: &[Value],
        result: Value,
        hazard: Option<Hazard>,
    ) -> Computation {
        let origin = self.program.origins.len() as u32;
        if let Some(hazard) = hazard {
            self.program.origins.push(Origin {
                span: self.span,
                hazard,
                scalar: result.scalar,
                arity: operands.len(),
                is_watched: true,
                may_be_minus_infinity: false,
            });
            self.graph.results.push(result.node);
        }
        let operands = std::array::from_fn(|place| operands.get(place).unwrap_or(&operands[0]).register);
        Computation {
            function,
            operation: Operation::Free,
            target: result.register,
            operands,
            marking: Marking::Drop,
            origin,
        }
    }

    pub(super) fn compute(
        &mut self,
        operation: Operation,
        function: LaneFn,
        operands: &[Value],
        scalar: Scalar,
        marking: Marking,
    ) -> Value {
        let is_arithmetic = matches!(marking, Marking::Keep | Marking::Select);
        let dependence = if is_arithmetic { Dependence::Arithmetic } else { Dependence::Data };
        let node = self.graph.node(operands.iter().map(|operand| operand.node), dependence);
        let result = self.temporary(scalar, node);
        let hazard = (marking == Marking::Float).then_some(Hazard::NonFinite);
        let computation = self.computation(function, operands, result, hazard);
        let operation = if self.is_in_texture_unit { Operation::Free } else { operation };
        self.push(Instruction::Compute(Computation { operation, marking, ..computation }));
        result
    }

    /// Marks `result` with `hazard` wherever `test` of `operands` holds.
    pub(super) fn flag(&mut self, hazard: Hazard, test: LaneFn, operands: &[Value], result: Value) {
        let scratch = self.temporary(Scalar::BOOL, result.node).register;
        self.next_register = scratch.index;
        let test = Computation { target: scratch, ..self.computation(test, operands, result, Some(hazard)) };
        self.push(Instruction::Flag { test, target: result.register });
    }

    /// As [`Self::compute`], for a result that is rounded or wrapped if its type is narrow.
    fn compute_number(
        &mut self,
        operation: Operation,
        function: LaneFn,
        operands: &[Value],
        scalar: Scalar,
        keeps_marks: bool,
    ) -> Value {
        let marking = match scalar.kind {
            ScalarKind::Float => Marking::Float,
            _ if keeps_marks => Marking::Keep,
            _ => Marking::Drop,
        };
        let wide = self.compute(operation, function, operands, scalar, marking);
        self.narrowed(wide)
    }

    pub(super) fn narrowed(&mut self, value: Value) -> Value {
        let (function, marking) = match (value.scalar.kind, value.scalar.width) {
            (ScalarKind::Float, 2) => (functions::ROUND_TO_F16, Marking::Float),
            (ScalarKind::Sint, 2) => (functions::WRAP_TO_I16, Marking::Drop),
            (ScalarKind::Uint, 2) => (functions::WRAP_TO_U16, Marking::Drop),
            _ => return value,
        };
        self.compute(Operation::Free, function, &[value], value.scalar, marking)
    }

    pub(super) fn binary(&mut self, operator: BinaryOperator, left: Value, right: Value) -> Result<Value> {
        use BinaryOperator::*;
        let class = left.register.class;
        if let Some(shifted) = self.by_power_of_two(operator, left, right)? {
            return Ok(shifted);
        }
        let function =
            functions::binary(operator, class).ok_or_else(|| unsupported(&format!("{operator:?} of {class:?}")))?;
        if matches!(operator, Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual) {
            return Ok(self.compute(
                Operation::Binary(operator),
                function,
                &[left, right],
                Scalar::BOOL,
                Marking::Drop,
            ));
        }
        // An unsigned remainder is how a hash is brought into range.
        let keeps_marks =
            matches!(operator, Add | Subtract | Multiply | Divide) || (operator == Modulo && class == Class::I32);
        let result =
            self.compute_number(Operation::Binary(operator), function, &[left, right], left.scalar, keeps_marks);
        let is_hash_factor = |factor: Value| {
            factor.known.is_some_and(|bits| bits % 2 == 1 && class.number(bits).abs() > LEAST_HASH_FACTOR as f64)
        };
        let is_hash = operator == Multiply && (is_hash_factor(left) || is_hash_factor(right));
        if let Some(test) = functions::overflow_test(operator, class).filter(|_| left.scalar.width == 4 && !is_hash) {
            self.flag(Hazard::Overflow, test, &[left, right], result);
        }
        Ok(result)
    }

    /// Division does not vectorise, and most divisors in kernels are constant powers of two.
    fn by_power_of_two(&mut self, operator: BinaryOperator, left: Value, right: Value) -> Result<Option<Value>> {
        let Some(divisor) = right.known.filter(|bits| bits.is_power_of_two() && left.scalar == Scalar::U32) else {
            return Ok(None);
        };
        let (operator, operand, marking) = match operator {
            BinaryOperator::Divide => (BinaryOperator::ShiftRight, divisor.ilog2(), Marking::Keep),
            BinaryOperator::Modulo => (BinaryOperator::And, divisor as u32 - 1, Marking::Drop),
            _ => return Ok(None),
        };
        let operand = self.word(operand);
        Ok(functions::binary(operator, Class::U32).map(|function| {
            self.compute(Operation::Binary(operator), function, &[left, operand], left.scalar, marking)
        }))
    }

    /// With a constant of the left one's type on the right.
    pub(super) fn binary_with(&mut self, operator: BinaryOperator, left: Value, right: f64) -> Result<Value> {
        let is_shift = matches!(operator, BinaryOperator::ShiftLeft | BinaryOperator::ShiftRight);
        let right = self.constant(if is_shift { Scalar::U32 } else { left.scalar }, right);
        self.binary(operator, left, right)
    }

    pub(super) fn add(&mut self, left: Value, right: Value) -> Result<Value> {
        self.binary(BinaryOperator::Add, left, right)
    }

    pub(super) fn subtract(&mut self, left: Value, right: Value) -> Result<Value> {
        self.binary(BinaryOperator::Subtract, left, right)
    }

    pub(super) fn multiply(&mut self, left: Value, right: Value) -> Result<Value> {
        self.binary(BinaryOperator::Multiply, left, right)
    }

    pub(super) fn unary(&mut self, operator: UnaryOperator, operand: Value) -> Result<Value> {
        let class = operand.register.class;
        let function =
            functions::unary(operator, class).ok_or_else(|| unsupported(&format!("{operator:?} of {class:?}")))?;
        Ok(self.compute_number(
            Operation::Unary(operator),
            function,
            &[operand],
            operand.scalar,
            operator == UnaryOperator::Negate,
        ))
    }

    /// A built-in that gives a number of its first operand's type.
    pub(super) fn scalar_math(&mut self, builtin: MathFunction, operands: &[Value]) -> Result<Value> {
        use MathFunction::{Abs, Log, Log2, Max, Min, Sign};
        let scalar = operands[0].scalar;
        let is_short_integer = scalar.width == 2 && scalar.kind != ScalarKind::Float;
        let function = functions::math(builtin, Class::of(scalar));
        let function = function.filter(|_| !is_short_integer || matches!(builtin, Abs | Min | Max | Sign));
        let function = function.ok_or_else(|| unsupported(&format!("{builtin:?} of {}-byte numbers", scalar.width)))?;
        let origin = self.program.origins.len();
        // A minimum, a maximum or a magnitude brings a hash into range.
        let result = self.compute_number(Operation::Math(builtin), function, operands, scalar, false);
        if matches!(builtin, Log | Log2) {
            self.program.origins[origin].may_be_minus_infinity = true;
        }
        Ok(result)
    }

    pub(super) fn clamp(&mut self, value: Value, low: Value, high: Value) -> Result<Value> {
        let raised = self.scalar_math(MathFunction::Max, &[value, low])?;
        self.scalar_math(MathFunction::Min, &[raised, high])
    }

    pub(super) fn clamp_to(&mut self, value: Value, low: f64, high: f64) -> Result<Value> {
        let low = self.constant(value.scalar, low);
        let high = self.constant(value.scalar, high);
        self.clamp(value, low, high)
    }

    pub(super) fn select(&mut self, condition: Value, accept: Value, reject: Value) -> Value {
        let function = functions::select(accept.register.class);
        self.compute(Operation::Select, function, &[condition, accept, reject], accept.scalar, Marking::Select)
    }

    pub(super) fn convert(&mut self, mut value: Value, to: Scalar) -> Result<Value> {
        let from = value.scalar;
        if from == to {
            return Ok(value);
        }
        if to.kind == ScalarKind::Bool {
            return self.binary_with(BinaryOperator::NotEqual, value, 0.0);
        }
        let is_from_float = from.kind == ScalarKind::Float;
        let is_to_float = to.kind == ScalarKind::Float;
        if is_from_float && !is_to_float {
            let (low, high) = convertible_range(from, to);
            value = self.clamp_to(Value { scalar: widened(from), ..value }, low, high)?;
        }
        let [from_class, to_class] = [from, to].map(Class::of);
        if from_class.is_wide() == to_class.is_wide() && is_from_float == is_to_float {
            return Ok(self.narrowed(value.reinterpreted(to)));
        }
        let function = functions::convert(from_class, to_class);
        Ok(self.compute_number(Operation::Convert, function, &[value], to, !is_from_float))
    }

    /// A number as it is in memory, from one as it is in a register.
    pub(super) fn encoded(&mut self, value: Value) -> Value {
        if value.scalar == Scalar::F16 {
            self.compute(Operation::Free, functions::F16_TO_BITS, &[value], Scalar::U32, Marking::Keep)
        } else {
            value
        }
    }

    /// A number of the type `scalar`, from its bits with zeros above.
    pub(super) fn decoded(&mut self, bits: Value, scalar: Scalar) -> Value {
        match (scalar.kind, scalar.width) {
            (ScalarKind::Float, 2) => {
                self.compute(Operation::Free, functions::F16_FROM_BITS, &[bits], scalar, Marking::Keep)
            }
            (ScalarKind::Sint, 2) => self.narrowed(bits.reinterpreted(scalar)),
            _ => bits.reinterpreted(scalar),
        }
    }

    pub(super) fn fold(&mut self, operator: BinaryOperator, values: &[Value]) -> Result<Value> {
        values[1..].iter().try_fold(values[0], |total, value| self.binary(operator, total, *value))
    }

    /// Applies `operation` to the components of `operands`, of which any may be a lone scalar.
    pub(super) fn each<const N: usize>(
        &mut self,
        operands: [&[Value]; N],
        mut operation: impl FnMut(&mut Self, [Value; N]) -> Result<Value>,
    ) -> Result<Vec<Value>> {
        let count = operands.iter().map(|operand| operand.len()).max().unwrap_or(0);
        (0..count).map(|index| operation(self, operands.map(|operand| operand[index % operand.len()]))).collect()
    }

    pub(super) fn dot(&mut self, left: &[Value], right: &[Value]) -> Result<Value> {
        let products = self.each([left, right], |this, [left, right]| this.multiply(left, right))?;
        self.fold(BinaryOperator::Add, &products)
    }
}

impl Value {
    /// The same register, read as another type of the same class's size.
    pub(super) fn reinterpreted(self, scalar: Scalar) -> Self {
        Self { register: Register { class: Class::of(scalar), ..self.register }, scalar, ..self }
    }
}

fn widened(float: Scalar) -> Scalar {
    if float == Scalar::F16 { Scalar::F32 } else { float }
}

/// WGSL clamps a float to the values that both it and the integer type can hold.
fn convertible_range(float: Scalar, integer: Scalar) -> (f64, f64) {
    let is_signed = integer.kind == ScalarKind::Sint;
    let limit = 2_f64.powi(8 * i32::from(integer.width) - i32::from(is_signed));
    let low = if is_signed { -limit } else { 0.0 };
    let below_limit = if float.width == 8 { limit.next_down() } else { (limit as f32).next_down().into() };
    let largest = if float == Scalar::F16 { half::f16::MAX.into() } else { f64::INFINITY };
    (low.max(-largest), below_limit.floor().min(largest))
}
