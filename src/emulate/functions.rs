//! WGSL's operators and scalar built-ins, each as a loop over lanes that the compiler vectorises.

use std::ops::Range;

use bytemuck::Pod;
use half::f16;
use naga::{AtomicFunction, BinaryOperator, MathFunction, SubgroupOperation, UnaryOperator};
use num_traits::{AsPrimitive, Float, PrimInt, WrappingAdd, WrappingMul, WrappingNeg, WrappingSub};

use super::program::Class;

/// The registers of one operation. Each slice starts at lane 0.
pub(super) struct Operands<'a> {
    pub(super) sources: [&'a [u32]; 3],
    pub(super) target: &'a mut [u32],
    pub(super) lanes: Range<usize>,
}

pub(super) type LaneFn = fn(Operands<'_>);
/// Of two numbers, given by their bits.
pub(crate) type BitsFn = fn(u64, u64) -> u64;

impl Operands<'_> {
    #[inline(always)]
    fn ternary<A: Pod, B: Pod, C: Pod, R: Pod>(self, operation: impl Fn(A, B, C) -> R) {
        let [a, b, c] = self.sources;
        let a: &[A] = &bytemuck::cast_slice(a)[self.lanes.clone()];
        let b: &[B] = &bytemuck::cast_slice(b)[self.lanes.clone()];
        let c: &[C] = &bytemuck::cast_slice(c)[self.lanes.clone()];
        let results: &mut [R] = &mut bytemuck::cast_slice_mut(self.target)[self.lanes];
        for (result, ((a, b), c)) in results.iter_mut().zip(a.iter().zip(b).zip(c)) {
            *result = operation(*a, *b, *c);
        }
    }

    #[inline(always)]
    fn binary<A: Pod, B: Pod, R: Pod>(self, operation: impl Fn(A, B) -> R) {
        self.ternary(|a, b, _: u32| operation(a, b));
    }

    #[inline(always)]
    fn unary<A: Pod, R: Pod>(self, operation: impl Fn(A) -> R) {
        self.ternary(|a, _: u32, _: u32| operation(a));
    }

    #[inline(always)]
    fn test<A: Pod>(self, holds: impl Fn(A, A) -> bool) {
        self.binary(|a, b| u32::from(holds(a, b)));
    }
}

trait Integer: Pod + PrimInt + WrappingAdd + WrappingSub + WrappingMul + WrappingNeg + AsPrimitive<u64> {
    const BITS: u32 = 8 * size_of::<Self>() as u32;
    fn truncated(bits: u64) -> Self;
}

impl<T> Integer for T
where
    T: Pod + PrimInt + WrappingAdd + WrappingSub + WrappingMul + WrappingNeg + AsPrimitive<u64>,
    u64: AsPrimitive<T>,
{
    fn truncated(bits: u64) -> Self {
        bits.as_()
    }
}

trait Real: Pod + Float {
    fn rounded_to_even(self) -> Self;
}

impl Real for f32 {
    fn rounded_to_even(self) -> Self {
        self.round_ties_even()
    }
}

impl Real for f64 {
    fn rounded_to_even(self) -> Self {
        self.round_ties_even()
    }
}

/// Calls the generic function for the integers or for the floats, by `class`.
macro_rules! by_class {
    ($class:expr, $integer:ident, $float:ident, $argument:expr) => {
        match $class {
            Class::U32 => $integer::<u32>($argument),
            Class::I32 => $integer::<i32>($argument),
            Class::U64 => $integer::<u64>($argument),
            Class::I64 => $integer::<i64>($argument),
            Class::F32 => $float::<f32>($argument),
            Class::F64 => $float::<f64>($argument),
        }
    };
}

pub(super) fn binary(operator: BinaryOperator, class: Class) -> Option<LaneFn> {
    by_class!(class, integer_binary, float_binary, operator)
}

fn comparison<T: Pod + PartialOrd>(operator: BinaryOperator) -> Option<LaneFn> {
    Some(match operator {
        BinaryOperator::Equal => |lanes| lanes.test(|a: T, b| a == b),
        BinaryOperator::NotEqual => |lanes| lanes.test(|a: T, b| a != b),
        BinaryOperator::Less => |lanes| lanes.test(|a: T, b| a < b),
        BinaryOperator::LessEqual => |lanes| lanes.test(|a: T, b| a <= b),
        BinaryOperator::Greater => |lanes| lanes.test(|a: T, b| a > b),
        BinaryOperator::GreaterEqual => |lanes| lanes.test(|a: T, b| a >= b),
        _ => return None,
    })
}

fn integer_binary<T: Integer>(operator: BinaryOperator) -> Option<LaneFn> {
    use BinaryOperator::*;
    Some(match operator {
        Add => |lanes| lanes.binary(|a: T, b: T| a.wrapping_add(&b)),
        Subtract => |lanes| lanes.binary(|a: T, b: T| a.wrapping_sub(&b)),
        Multiply => |lanes| lanes.binary(|a: T, b: T| a.wrapping_mul(&b)),
        // WGSL defines both where the quotient does not exist.
        Divide => |lanes| lanes.binary(|a: T, b: T| a.checked_div(&b).unwrap_or(a)),
        Modulo => |lanes| lanes.binary(|a: T, b: T| a.checked_div(&b).map_or(T::zero(), |quotient| a - quotient * b)),
        And | LogicalAnd => |lanes| lanes.binary(|a: T, b: T| a & b),
        InclusiveOr | LogicalOr => |lanes| lanes.binary(|a: T, b: T| a | b),
        ExclusiveOr => |lanes| lanes.binary(|a: T, b: T| a ^ b),
        ShiftLeft => |lanes| lanes.binary(|a: T, b: u32| a << (b % T::BITS) as usize),
        ShiftRight => |lanes| lanes.binary(|a: T, b: u32| a >> (b % T::BITS) as usize),
        _ => return comparison::<T>(operator),
    })
}

fn float_binary<T: Real>(operator: BinaryOperator) -> Option<LaneFn> {
    Some(match operator {
        BinaryOperator::Add => |lanes| lanes.binary(|a: T, b: T| a + b),
        BinaryOperator::Subtract => |lanes| lanes.binary(|a: T, b: T| a - b),
        BinaryOperator::Multiply => |lanes| lanes.binary(|a: T, b: T| a * b),
        BinaryOperator::Divide => |lanes| lanes.binary(|a: T, b: T| a / b),
        BinaryOperator::Modulo => |lanes| lanes.binary(|a: T, b: T| a - b * (a / b).trunc()),
        _ => return comparison::<T>(operator),
    })
}

/// A test of whether `operator` wraps by mistake. Unsigned sums wrap on purpose, as in `i - 1u`, and so does a
/// product of such a "negative" number.
pub(super) fn overflow_test(operator: BinaryOperator, class: Class) -> Option<LaneFn> {
    use BinaryOperator::{Add, Multiply, Subtract};
    Some(match (class, operator) {
        (Class::I32, Add) => |lanes| lanes.test(|a: i32, b| (a.wrapping_add(b) < a) != (b < 0)),
        (Class::I32, Subtract) => |lanes| lanes.test(|a: i32, b| (a.wrapping_sub(b) < a) != (b > 0)),
        (Class::I32, Multiply) => {
            |lanes| lanes.test(|a: i32, b| i64::from(a) * i64::from(b) != i64::from(a.wrapping_mul(b)))
        }
        (Class::U32, Multiply) => {
            |lanes| lanes.test(|a: u32, b| ((a | b) as i32 >= 0) & (u64::from(a) * u64::from(b) > u32::MAX.into()))
        }
        _ => return None,
    })
}

pub(super) fn unary(operator: UnaryOperator, class: Class) -> Option<LaneFn> {
    fn integer<T: Integer>(operator: UnaryOperator) -> Option<LaneFn> {
        Some(match operator {
            UnaryOperator::Negate => |lanes| lanes.unary(|a: T| a.wrapping_neg()),
            UnaryOperator::BitwiseNot => |lanes| lanes.unary(|a: T| !a),
            UnaryOperator::LogicalNot => |lanes| lanes.unary(|a: T| a ^ T::one()),
        })
    }
    fn float<T: Real>(operator: UnaryOperator) -> Option<LaneFn> {
        (operator == UnaryOperator::Negate).then_some(|lanes| lanes.unary(|a: T| -a))
    }
    by_class!(class, integer, float, operator)
}

/// The built-ins that map scalars to a scalar.
pub(super) fn math(function: MathFunction, class: Class) -> Option<LaneFn> {
    by_class!(class, integer_math, float_math, function)
}

fn integer_math<T: Integer>(function: MathFunction) -> Option<LaneFn> {
    use MathFunction::*;
    fn count<T: Integer>(count: u32) -> T {
        T::truncated(count.into())
    }
    fn or_all_ones<T: Integer>(a: T, position: impl Fn(T) -> u32) -> T {
        if a.is_zero() { !T::zero() } else { count(position(a)) }
    }
    Some(match function {
        Abs => |lanes| lanes.unary(|a: T| if a < T::zero() { a.wrapping_neg() } else { a }),
        Min => |lanes| lanes.binary(|a: T, b: T| a.min(b)),
        Max => |lanes| lanes.binary(|a: T, b: T| a.max(b)),
        Sign => |lanes| lanes.unary(|a: T| if a < T::zero() { !T::zero() } else { a.min(T::one()) }),
        CountTrailingZeros => |lanes| lanes.unary(|a: T| count::<T>(a.trailing_zeros())),
        CountLeadingZeros => |lanes| lanes.unary(|a: T| count::<T>(a.leading_zeros())),
        CountOneBits => |lanes| lanes.unary(|a: T| count::<T>(a.count_ones())),
        ReverseBits => |lanes| lanes.unary(|a: T| a.reverse_bits()),
        FirstTrailingBit => |lanes| lanes.unary(|a: T| or_all_ones(a, T::trailing_zeros)),
        FirstLeadingBit => |lanes| {
            lanes.unary(|a: T| or_all_ones(if a < T::zero() { !a } else { a }, |a| T::BITS - 1 - a.leading_zeros()));
        },
        ExtractBits => |lanes| {
            lanes.ternary(|a: T, offset: u32, count: u32| {
                let offset = offset.min(T::BITS);
                match count.min(T::BITS - offset) {
                    0 => T::zero(),
                    count => (a << (T::BITS - offset - count) as usize) >> (T::BITS - count) as usize,
                }
            });
        },
        _ => return None,
    })
}

/// The bits that `insertBits` replaces, from an offset and a count.
pub(super) fn bit_field(class: Class) -> LaneFn {
    fn field<T: Integer>(offset: u32, count: u32) -> T {
        T::truncated((!u64::MAX.unbounded_shl(count)).unbounded_shl(offset))
    }
    if class.is_wide() { |lanes| lanes.binary(field::<u64>) } else { |lanes| lanes.binary(field::<u32>) }
}

fn float_math<T: Real>(function: MathFunction) -> Option<LaneFn> {
    use MathFunction::*;
    Some(match function {
        Abs => |lanes| lanes.unary(T::abs),
        Min => |lanes| lanes.binary(T::min),
        Max => |lanes| lanes.binary(T::max),
        Cos => |lanes| lanes.unary(T::cos),
        Cosh => |lanes| lanes.unary(T::cosh),
        Sin => |lanes| lanes.unary(T::sin),
        Sinh => |lanes| lanes.unary(T::sinh),
        Tan => |lanes| lanes.unary(T::tan),
        Tanh => |lanes| lanes.unary(T::tanh),
        Acos => |lanes| lanes.unary(T::acos),
        Asin => |lanes| lanes.unary(T::asin),
        Atan => |lanes| lanes.unary(T::atan),
        Atan2 => |lanes| lanes.binary(T::atan2),
        Asinh => |lanes| lanes.unary(T::asinh),
        Acosh => |lanes| lanes.unary(T::acosh),
        Atanh => |lanes| lanes.unary(T::atanh),
        Radians => |lanes| lanes.unary(T::to_radians),
        Degrees => |lanes| lanes.unary(T::to_degrees),
        Ceil => |lanes| lanes.unary(T::ceil),
        Floor => |lanes| lanes.unary(T::floor),
        Round => |lanes| lanes.unary(T::rounded_to_even),
        Fract => |lanes| lanes.unary(|a: T| a - a.floor()),
        Trunc => |lanes| lanes.unary(T::trunc),
        Exp => |lanes| lanes.unary(T::exp),
        Exp2 => |lanes| lanes.unary(T::exp2),
        Log => |lanes| lanes.unary(T::ln),
        Log2 => |lanes| lanes.unary(T::log2),
        Pow => |lanes| lanes.binary(T::powf),
        Sign => |lanes| lanes.unary(|a: T| if a.is_zero() { T::zero() } else { a.signum() }),
        Step => |lanes| lanes.binary(|edge: T, x: T| if edge <= x { T::one() } else { T::zero() }),
        Sqrt => |lanes| lanes.unary(T::sqrt),
        InverseSqrt => |lanes| lanes.unary(|a: T| a.sqrt().recip()),
        Ldexp => |lanes| lanes.binary(|a: T, exponent: i32| narrowed::<T>(libm::ldexp(widened(a), exponent))),
        Frexp => |lanes| lanes.unary(|a: T| narrowed::<T>(libm::frexp(widened(a)).0)),
        _ => return None,
    })
}

fn widened<T: Real>(value: T) -> f64 {
    value.to_f64().unwrap_or(f64::NAN)
}

fn narrowed<T: Real>(value: f64) -> T {
    T::from(value).unwrap_or(T::nan())
}

/// The other half of `frexp`.
pub(super) fn exponent(class: Class) -> LaneFn {
    match class {
        Class::F64 => |lanes| lanes.unary(|a: f64| libm::frexp(a).1),
        _ => |lanes| lanes.unary(|a: f32| libm::frexpf(a).1),
    }
}

/// Of a condition, the value if it holds, and the value if not.
pub(super) fn select(class: Class) -> LaneFn {
    fn choose<T>(condition: u32, accept: T, reject: T) -> T {
        if condition != 0 { accept } else { reject }
    }
    if class.is_wide() { |lanes| lanes.ternary(choose::<u64>) } else { |lanes| lanes.ternary(choose::<u32>) }
}

pub(super) fn convert(from: Class, to: Class) -> LaneFn {
    macro_rules! cast_from {
        ($from:ty) => {
            match to {
                Class::U32 => |lanes| lanes.unary(|a: $from| a as u32),
                Class::I32 => |lanes| lanes.unary(|a: $from| a as i32),
                Class::U64 => |lanes| lanes.unary(|a: $from| a as u64),
                Class::I64 => |lanes| lanes.unary(|a: $from| a as i64),
                Class::F32 => |lanes| lanes.unary(|a: $from| a as f32),
                Class::F64 => |lanes| lanes.unary(|a: $from| a as f64),
            }
        };
    }
    match from {
        Class::U32 => cast_from!(u32),
        Class::I32 => cast_from!(i32),
        Class::U64 => cast_from!(u64),
        Class::I64 => cast_from!(i64),
        Class::F32 => cast_from!(f32),
        Class::F64 => cast_from!(f64),
    }
}

pub(super) const ROUND_TO_F16: LaneFn = |lanes| lanes.unary(|a: f32| f16::from_f32(a).to_f32());
pub(super) const F16_TO_BITS: LaneFn = |lanes| lanes.unary(|a: f32| u32::from(f16::from_f32(a).to_bits()));
pub(super) const F16_FROM_BITS: LaneFn = |lanes| lanes.unary(|a: u32| f16::from_bits(a as u16).to_f32());
pub(super) const WRAP_TO_I16: LaneFn = |lanes| lanes.unary(|a: u32| i32::from(a as i16));
pub(super) const WRAP_TO_U16: LaneFn = |lanes| lanes.unary(|a: u32| u32::from(a as u16));
pub(super) const MULTIPLY_ADD: LaneFn = |lanes| lanes.ternary(|a: u32, b, c| a.wrapping_mul(b).wrapping_add(c));
/// An index past 32 bits is out of any bounds.
pub(super) const SATURATE_TO_WORD: LaneFn = |lanes| lanes.unary(|a: u64| a.min(u32::MAX.into()) as u32);
/// IEC 61966-2-1.
pub(super) const SRGB_TO_LINEAR: LaneFn =
    |lanes| lanes.unary(|a: f32| if a <= 0.04045 { a / 12.92 } else { ((a + 0.055) / 1.055).powf(2.4) });

fn on_bits<T: Pod>(a: u64, b: u64, operation: impl Fn(T, T) -> T) -> u64 {
    let [a, b] = [a, b].map(|bits| bytemuck::pod_read_unaligned(&bits.to_le_bytes()[..size_of::<T>()]));
    bits_of(operation(a, b))
}

fn bits_of<T: Pod>(value: T) -> u64 {
    let mut bytes = [0; size_of::<u64>()];
    bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    u64::from_le_bytes(bytes)
}

/// How a subgroup combines two values, and the value that changes nothing.
pub(super) fn collective(operation: SubgroupOperation, class: Class) -> Option<(BitsFn, u64)> {
    use SubgroupOperation::*;
    fn integer<T: Integer>(operation: SubgroupOperation) -> Option<(BitsFn, u64)> {
        let (combine, identity): (BitsFn, T) = match operation {
            Add => (|a, b| on_bits(a, b, |a: T, b| a.wrapping_add(&b)), T::zero()),
            Mul => (|a, b| on_bits(a, b, |a: T, b| a.wrapping_mul(&b)), T::one()),
            Min => (|a, b| on_bits(a, b, T::min), T::max_value()),
            Max => (|a, b| on_bits(a, b, T::max), T::min_value()),
            All => (|a, b| a & b, T::one()),
            And => (|a, b| a & b, !T::zero()),
            Any | Or => (|a, b| a | b, T::zero()),
            Xor => (|a, b| a ^ b, T::zero()),
        };
        Some((combine, bits_of(identity)))
    }
    fn float<T: Real>(operation: SubgroupOperation) -> Option<(BitsFn, u64)> {
        let (combine, identity): (BitsFn, T) = match operation {
            Add => (|a, b| on_bits(a, b, |a: T, b| a + b), T::zero()),
            Mul => (|a, b| on_bits(a, b, |a: T, b| a * b), T::one()),
            Min => (|a, b| on_bits(a, b, T::min), T::infinity()),
            Max => (|a, b| on_bits(a, b, T::max), T::neg_infinity()),
            _ => return None,
        };
        Some((combine, bits_of(identity)))
    }
    by_class!(class, integer, float, operation)
}

/// The new value, from the old one and the operand. A subtraction is given its operand negated.
pub(super) fn atomic_update(function: AtomicFunction, class: Class) -> Option<BitsFn> {
    let operation = match function {
        AtomicFunction::Add | AtomicFunction::Subtract => SubgroupOperation::Add,
        AtomicFunction::And => SubgroupOperation::And,
        AtomicFunction::ExclusiveOr => SubgroupOperation::Xor,
        AtomicFunction::InclusiveOr => SubgroupOperation::Or,
        AtomicFunction::Min => SubgroupOperation::Min,
        AtomicFunction::Max => SubgroupOperation::Max,
        AtomicFunction::Exchange { .. } => return Some(|_, new| new),
    };
    collective(operation, class).map(|(combine, _)| combine)
}

/// Metal's fast `tanh` divides two exponentials of twice the argument, which overflow past half of `ln(f32::MAX)`.
pub(super) const OVERFLOWS_FAST_TANH: LaneFn = |lanes| lanes.unary(|a: f32| u32::from(2.0 * a.abs() > f32::MAX.ln()));
