//! Memory accesses: the chain of indexing that leads to each, and the pieces that a machine moves for it.

use naga::valid::FunctionInfo;
use naga::{Expression, Function, Module, TypeInner};

use super::rewrite::Value;

/// A function with the types of its expressions.
#[derive(Clone, Copy)]
pub(crate) struct Typed<'a> {
    pub(crate) module: &'a Module,
    pub(crate) function: &'a Function,
    pub(crate) info: &'a FunctionInfo,
}

/// One step from a variable towards the part of it that is accessed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    Member {
        name: String,
        offset_bytes: u32,
    },
    /// Into an array, or with `is_array` false a vector or matrix. `len` is `None` for a runtime-sized array.
    Index {
        stride_bytes: u32,
        len: Option<u32>,
        is_array: bool,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum Index {
    Constant(u32),
    Computed(Value),
}

#[derive(Clone)]
pub(crate) struct ChainLink {
    pub(crate) index: Index,
    pub(crate) step: Step,
}

/// A pointer or value, as a root and the indexing of it, outermost first.
pub(crate) struct AccessChain {
    pub(crate) root: Value,
    pub(crate) links: Vec<ChainLink>,
}

impl<'a> Typed<'a> {
    pub(crate) fn type_of(&self, value: Value) -> &'a TypeInner {
        self.info[value].ty.inner_with(&self.module.types)
    }

    /// What a pointer points to; any other type as it is.
    pub(crate) fn pointee(&self, value: Value) -> TypeInner {
        match *self.type_of(value) {
            TypeInner::Pointer { base, .. } => self.module.types[base].inner.clone(),
            TypeInner::ValuePointer { size: Some(size), scalar, .. } => TypeInner::Vector { size, scalar },
            TypeInner::ValuePointer { size: None, scalar, .. } => TypeInner::Scalar(scalar),
            ref other => other.clone(),
        }
    }

    pub(crate) fn chain(&self, mut value: Value) -> AccessChain {
        let mut links = Vec::new();
        loop {
            let (base, index) = match self.function.expressions[value] {
                Expression::Access { base, index } => (base, Index::Computed(index)),
                Expression::AccessIndex { base, index } => (base, Index::Constant(index)),
                _ => break,
            };
            let step = match (self.pointee(base), index) {
                (TypeInner::Struct { members, .. }, Index::Constant(index)) => {
                    let member = &members[index as usize];
                    Step::Member { name: member.name.clone().unwrap_or_default(), offset_bytes: member.offset }
                }
                (other, _) => {
                    let (stride_bytes, len) = repetition(self.module, &other).unwrap_or_default();
                    Step::Index { stride_bytes, len, is_array: matches!(other, TypeInner::Array { .. }) }
                }
            };
            links.push(ChainLink { index, step });
            value = base;
        }
        links.reverse();
        AccessChain { root: value, links }
    }
}

/// The stride and length of an array, vector or matrix.
pub(crate) fn repetition(module: &Module, inner: &TypeInner) -> Option<(u32, Option<u32>)> {
    Some(match *inner {
        TypeInner::Array { size, stride, .. } => match size.resolve(module.to_ctx()) {
            Ok(naga::proc::IndexableLength::Known(len)) => (stride, Some(len)),
            _ => (stride, None),
        },
        TypeInner::Vector { size, scalar } => (scalar.width.into(), Some(size.into())),
        TypeInner::Matrix { columns, rows, scalar } => {
            (u32::from(rows).next_power_of_two() * u32::from(scalar.width), Some(columns.into()))
        }
        _ => return None,
    })
}

/// The types of the parts of a composite, each with its offset. Empty for a scalar.
pub(crate) fn parts(module: &Module, inner: &TypeInner) -> Vec<(u32, TypeInner)> {
    let element = match *inner {
        TypeInner::Struct { ref members, .. } => {
            return members.iter().map(|m| (m.offset, module.types[m.ty].inner.clone())).collect();
        }
        TypeInner::Array { base, .. } => module.types[base].inner.clone(),
        TypeInner::Matrix { rows, scalar, .. } => TypeInner::Vector { size: rows, scalar },
        TypeInner::Vector { scalar, .. } => TypeInner::Scalar(scalar),
        _ => return Vec::new(),
    };
    let (stride, len) = repetition(module, inner).unwrap_or_default();
    (0..len.unwrap_or(0)).map(|index| (index * stride, element.clone())).collect()
}

/// What one machine instruction moves, relative to the start of an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Piece {
    pub(crate) offset_bytes: u32,
    pub(crate) bytes: u32,
}

const WIDEST_PIECE_BYTES: u32 = 16;

impl AccessChain {
    /// The part of the offset that is the same for every access.
    pub(super) fn constant_bytes(&self) -> u32 {
        let bytes = |link: &ChainLink| match (&link.step, link.index) {
            (Step::Member { offset_bytes, .. }, _) => *offset_bytes,
            (Step::Index { stride_bytes, .. }, Index::Constant(index)) => stride_bytes.wrapping_mul(index),
            _ => 0,
        };
        self.links.iter().map(bytes).fold(0, u32::wrapping_add)
    }

    pub(crate) fn computed(&self) -> impl Iterator<Item = Value> + '_ {
        self.links.iter().filter_map(|link| if let Index::Computed(index) = link.index { Some(index) } else { None })
    }
}

/// A value of type `inner` in pieces, each within one block that is aligned in every access. `strides_bytes` has the
/// bits of every computed index's stride, and `constant_bytes` is the rest of the offset.
pub(crate) fn pieces(module: &Module, inner: &TypeInner, strides_bytes: u32, constant_bytes: u32) -> Vec<Piece> {
    let alignment = 1 << (strides_bytes | WIDEST_PIECE_BYTES).trailing_zeros();
    let start = constant_bytes % WIDEST_PIECE_BYTES;
    let mut pieces = Vec::<Piece>::new();
    let mut unsplit = vec![(0, inner.clone())];
    while let Some((offset_bytes, inner)) = unsplit.pop() {
        let (TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar)) = inner else {
            unsplit.extend(parts(module, &inner).into_iter().rev().map(|(within, part)| (offset_bytes + within, part)));
            continue;
        };
        let bytes = scalar.width.into();
        match pieces
            .last_mut()
            .filter(|last| (start + last.offset_bytes) / alignment == (start + offset_bytes) / alignment)
        {
            Some(last) => last.bytes = offset_bytes + bytes - last.offset_bytes,
            None => pieces.push(Piece { offset_bytes, bytes }),
        }
    }
    pieces
}
