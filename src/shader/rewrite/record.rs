//! The code that a traced kernel gains at each access: its address, the value stored, and the writing of both.

use naga::{BinaryOperator, Expression, Literal, MathFunction, Scalar, ScalarKind, TypeInner};

use super::builder::{Builder, Global, Value};
use crate::shader::access::{AccessChain, Index, Step, Typed, parts};
use crate::shader::flow::Gate;
use crate::shader::sites::Format;

/// The variables through which an invocation writes its column.
#[derive(Clone, Copy)]
pub(super) struct TraceWriter {
    pub(super) trace: Global,
    /// The index of its header.
    pub(super) column: Global,
    pub(super) row: Global,
    pub(super) last_row: Global,
    pub(super) invocations: u32,
    pub(super) format: Format,
}

impl TraceWriter {
    pub(super) fn read(builder: &mut Builder<'_>, global: Global) -> Value {
        let pointer = builder.global(global);
        builder.load(pointer)
    }

    /// Writes the next word, and returns its index. It has no branch, and rows are counted even past the last.
    pub(super) fn append(self, builder: &mut Builder<'_>, word: Value) -> Value {
        let [column, row, last_row] = [self.column, self.row, self.last_row].map(|global| Self::read(builder, global));
        let kept_row = builder.math(MathFunction::Min, row, &[last_row]);
        let width = builder.number(self.invocations);
        let slot = builder.scaled_onto(kept_row, width, column);
        self.overwrite(builder, slot, word);
        let pointer = builder.global(self.row);
        let next = builder.by(BinaryOperator::Add, row, 1);
        builder.store(pointer, next);
        slot
    }

    pub(super) fn overwrite(self, builder: &mut Builder<'_>, slot: Value, word: Value) {
        let trace = builder.global(self.trace);
        let pointer = builder.element(trace, slot);
        builder.store(pointer, word);
    }

    pub(super) fn overwrite_if_open(
        self,
        builder: &mut Builder<'_>,
        typed: Typed<'_>,
        way: &[Gate],
        slot: Value,
        word: Value,
    ) {
        let mut all_open = builder.value(Expression::Literal(Literal::Bool(true)));
        for &Gate { condition, open_if, .. } in way {
            let mut open = if open_if {
                condition
            } else {
                builder.value(Expression::Unary { op: naga::UnaryOperator::LogicalNot, expr: condition })
            };
            if matches!(typed.type_of(condition), TypeInner::Vector { .. }) {
                open = builder.value(Expression::Relational { fun: naga::RelationalFunction::Any, argument: open });
            }
            all_open = builder.binary(BinaryOperator::LogicalAnd, all_open, open);
        }
        builder.when(all_open, |builder| self.overwrite(builder, slot, word));
    }
}

/// Where an access falls, as values in the kernel.
pub(super) struct Address {
    offset_bytes: Value,
    /// For each index that can be out of bounds: how many come before it, its value and its limit.
    bounds: Vec<(u32, Value, Value)>,
}

/// An index as a `u32`. A negative one becomes huge.
pub(super) fn unsigned(builder: &mut Builder<'_>, typed: Typed<'_>, index: Value) -> Value {
    if typed.type_of(index).scalar() == Some(Scalar::U32) { index } else { builder.convert(index, Scalar::U32) }
}

impl Address {
    pub(super) fn in_memory(builder: &mut Builder<'_>, typed: Typed<'_>, chain: &AccessChain) -> Self {
        let mut address = Self { offset_bytes: builder.number(chain.constant_bytes()), bounds: Vec::new() };
        let indexed = chain.links.iter().filter_map(|link| match link.step {
            Step::Index { stride_bytes, len, .. } => Some((link, stride_bytes, len)),
            Step::Member { .. } => None,
        });
        for ((link, stride_bytes, len), depth) in indexed.zip(0..) {
            let index = match (link.index, len) {
                (Index::Constant(_), Some(_)) => continue,
                (Index::Constant(index), None) => builder.number(index),
                (Index::Computed(index), _) => {
                    let index = unsigned(builder, typed, index);
                    let stride = builder.number(stride_bytes);
                    address.offset_bytes = builder.scaled_onto(index, stride, address.offset_bytes);
                    index
                }
            };
            let len = builder
                .value(len.map_or(Expression::ArrayLength(link.base), |len| Expression::Literal(Literal::U32(len))));
            address.bounds.push((depth, index, len));
        }
        address
    }

    /// A sample counts as the texel under it, with the edges clamped. Kernels see one mip level, which is index 3.
    pub(super) fn in_texture(
        builder: &mut Builder<'_>,
        typed: Typed<'_>,
        image: Value,
        coordinate: Value,
        level: Option<Value>,
    ) -> Self {
        let size = builder.value(Expression::ImageQuery { image, query: naga::ImageQuery::Size { level: None } });
        let axes = parts(typed.module, typed.type_of(coordinate)).len() as u32;
        let mut texel = builder.number(0);
        let mut bounds = Vec::new();
        for axis in (0..axes.max(1)).rev() {
            let [at, len] =
                [coordinate, size].map(|vector| if axes == 0 { vector } else { builder.part(vector, axis) });
            let at = if typed.type_of(coordinate).scalar_kind() == Some(ScalarKind::Float) {
                let fraction = builder.math(MathFunction::Saturate, at, &[]);
                let texels = builder.convert(len, Scalar::F32);
                let scaled = builder.binary(BinaryOperator::Multiply, fraction, texels);
                let at = builder.convert(scaled, Scalar::U32);
                let last = builder.by(BinaryOperator::Subtract, len, 1);
                builder.math(MathFunction::Min, at, &[last])
            } else {
                let at = builder.convert(at, Scalar::U32);
                bounds.insert(0, (axis, at, len));
                at
            };
            texel = builder.scaled_onto(texel, len, at);
        }
        bounds.extend(level.map(|level| (3, unsigned(builder, typed, level), builder.number(1))));
        Self { offset_bytes: builder.by(BinaryOperator::Multiply, texel, 4), bounds }
    }

    /// The event's first word, and if `is_wide` its second.
    pub(super) fn encode(
        self,
        builder: &mut Builder<'_>,
        id: Value,
        format: Format,
        is_wide: bool,
    ) -> (Value, Option<Value>) {
        let mut flags = builder.number(0);
        let mut offset = self.offset_bytes;
        for (depth, mut index, len) in self.bounds.into_iter().rev() {
            let is_out = builder.binary(BinaryOperator::GreaterEqual, index, len);
            if !is_wide {
                let half = 1 << (format.offset_bits() - 1);
                let signed = builder.bits_as(index, Scalar::I32);
                let limits = [-half, half - 1].map(|limit| builder.value(Expression::Literal(Literal::I32(limit))));
                let saturated = builder.math(MathFunction::Clamp, signed, &limits);
                let bits = builder.bits_as(saturated, Scalar::U32);
                index = builder.by(BinaryOperator::And, bits, 2 * half as u32 - 1);
            }
            let fault = builder.number(format.out_of_bounds() | depth.min(3) << format.offset_bits());
            flags = builder.select(flags, fault, is_out);
            offset = builder.select(offset, index, is_out);
        }
        let word = builder.add(id, flags);
        if is_wide { (word, Some(offset)) } else { (builder.add(word, offset), None) }
    }
}

/// A word that is equal for equal values: a 32-bit number itself, and otherwise a hash. `None` for a large value.
pub(super) fn digest(builder: &mut Builder<'_>, typed: Typed<'_>, value: Value) -> Option<Value> {
    const LARGEST_BYTES: u32 = 256;
    match typed.type_of(value) {
        _ if matches!(typed.function.expressions[value], Expression::ZeroValue(_)) => Some(builder.number(0)),
        inner if inner.size(typed.module.to_ctx()) <= LARGEST_BYTES => Some(hash(builder, typed.module, value, inner)),
        _ => None,
    }
}

fn hash(builder: &mut Builder<'_>, module: &naga::Module, value: Value, inner: &TypeInner) -> Value {
    let words = match *inner {
        TypeInner::Scalar(Scalar { kind: ScalarKind::Float, width }) => {
            let near = builder.convert(value, Scalar::F32);
            let rest = (width == 8).then(|| {
                let back = builder.convert(near, Scalar::F64);
                let rest = builder.binary(BinaryOperator::Subtract, value, back);
                builder.convert(rest, Scalar::F32)
            });
            std::iter::once(near).chain(rest).map(|float| builder.bits_as(float, Scalar::U32)).collect()
        }
        TypeInner::Scalar(Scalar { width, .. }) => {
            let high = (width == 8).then(|| builder.by(BinaryOperator::ShiftRight, value, 32));
            std::iter::once(value).chain(high).map(|whole| builder.convert(whole, Scalar::U32)).collect()
        }
        _ => Vec::from_iter(parts(module, inner).into_iter().zip(0..).map(|((_, inner), index)| {
            let part = builder.part(value, index);
            hash(builder, module, part, &inner)
        })),
    };
    let mix = |all, word| {
        let high = builder.by(BinaryOperator::ShiftRight, all, 15);
        let odd = builder.number(0x9e37_79b1);
        let folded = builder.binary(BinaryOperator::ExclusiveOr, all, high);
        builder.scaled_onto(folded, odd, word)
    };
    words.into_iter().reduce(mix).unwrap_or(value)
}
