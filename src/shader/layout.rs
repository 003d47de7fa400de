//! How a WGSL type lies in memory.

use naga::common::wgsl::TypeContext;
use naga::{ArraySize, ScalarKind, TypeInner};

/// A number that host and kernel can share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the WGSL type of that name")]
pub enum Scalar {
    F16,
    F32,
    F64,
    I16,
    I32,
    I64,
    U16,
    U32,
    U64,
}

impl Scalar {
    /// The type's name, which is the same in WGSL and Rust.
    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::U64 => "u64",
        }
    }

    /// Size of one value.
    pub fn bytes(self) -> u32 {
        match self {
            Self::F16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    /// The scalar called `name`.
    pub fn from_name(name: &str) -> Option<Self> {
        use Scalar::*;
        [F16, F32, F64, I16, I32, I64, U16, U32, U64].into_iter().find(|scalar| scalar.name() == name)
    }

    fn of(scalar: naga::Scalar) -> Option<Self> {
        let letter = match scalar.kind {
            ScalarKind::Float => 'f',
            ScalarKind::Sint => 'i',
            ScalarKind::Uint => 'u',
            _ => return None,
        };
        Self::from_name(&format!("{letter}{}", scalar.width * 8))
    }
}

/// A host-shareable WGSL type.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    /// The type as WGSL spells it.
    pub wgsl: String,
    /// Its size, counting one element of a runtime-sized array.
    pub bytes: u32,
    /// What it is made of.
    pub shape: Shape,
}

/// The parts of a [`Layout`].
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    /// A number, atomic or not.
    Scalar(Scalar),
    /// The components of a vector, or the columns of a matrix.
    Vector {
        /// One component or column.
        element: Box<Layout>,
        /// How many there are.
        count: u32,
        /// Distance between two of them.
        stride_bytes: u32,
    },
    /// An array.
    Array {
        /// One element.
        element: Box<Layout>,
        /// `None` where the bound buffer decides.
        count: Option<u32>,
        /// Distance between two elements.
        stride_bytes: u32,
    },
    /// A struct's members in order.
    Struct(Vec<Member>),
}

/// A member of a struct.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// Its name in the source.
    pub name: String,
    /// Distance from the start of the struct.
    pub offset_bytes: u32,
    /// Its type.
    pub layout: Layout,
}

impl Layout {
    /// Whether it holds a matrix whose columns lie closer than GLSL's `std140` puts them.
    pub(crate) fn has_narrow_matrix(&self) -> bool {
        match &self.shape {
            Shape::Scalar(_) => false,
            Shape::Vector { element, stride_bytes, .. } => {
                matches!(element.shape, Shape::Vector { .. }) && *stride_bytes < 16
            }
            Shape::Array { element, .. } => element.has_narrow_matrix(),
            Shape::Struct(members) => members.iter().any(|member| member.layout.has_narrow_matrix()),
        }
    }

    /// `None` for types that only a kernel can hold, such as `bool` and binding arrays.
    pub(super) fn of(module: &naga::Module, ty: naga::Handle<naga::Type>) -> Option<Self> {
        let inner = &module.types[ty].inner;
        let shape = match *inner {
            TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar) => Shape::Scalar(Scalar::of(scalar)?),
            TypeInner::Vector { size, scalar } => Self::vector(Scalar::of(scalar)?, size.into()).shape,
            TypeInner::Matrix { columns, rows, scalar } => Shape::Vector {
                element: Box::new(Self::vector(Scalar::of(scalar)?, rows.into())),
                count: columns.into(),
                stride_bytes: u32::from(rows).next_power_of_two() * u32::from(scalar.width),
            },
            TypeInner::Array { base, size, stride } => Shape::Array {
                element: Box::new(Self::of(module, base)?),
                count: match size {
                    ArraySize::Constant(count) => Some(count.get()),
                    ArraySize::Dynamic => None,
                    ArraySize::Pending(_) => return None,
                },
                stride_bytes: stride,
            },
            TypeInner::Struct { ref members, .. } => {
                let member = |member: &naga::StructMember| {
                    let layout = Self::of(module, member.ty)?;
                    Some(Member { name: member.name.clone()?, offset_bytes: member.offset, layout })
                };
                Shape::Struct(members.iter().map(member).collect::<Option<_>>()?)
            }
            _ => return None,
        };
        let context = module.to_ctx();
        Some(Self { wgsl: context.type_to_string(ty), bytes: inner.size(context), shape })
    }

    /// The layout of one `scalar`.
    pub fn scalar(scalar: Scalar) -> Self {
        Self { wgsl: scalar.name().into(), bytes: scalar.bytes(), shape: Shape::Scalar(scalar) }
    }

    /// The layout of a vector of `count` components.
    pub fn vector(scalar: Scalar, count: u32) -> Self {
        Self {
            wgsl: format!("vec{count}<{}>", scalar.name()),
            bytes: count * scalar.bytes(),
            shape: Shape::Vector { element: Box::new(Self::scalar(scalar)), count, stride_bytes: scalar.bytes() },
        }
    }

    /// Offset and stride of the runtime-sized array that ends this type, if one does.
    pub fn tail_bytes(&self) -> Option<(u32, u32)> {
        match &self.shape {
            Shape::Array { count: None, stride_bytes, .. } => Some((0, *stride_bytes)),
            Shape::Struct(members) => {
                let last = members.last()?;
                Some((last.offset_bytes, last.layout.tail_bytes()?.1))
            }
            _ => None,
        }
    }

    /// The one kind of number in this type, unless it mixes several.
    pub fn only_scalar(&self) -> Option<Scalar> {
        match &self.shape {
            Shape::Scalar(scalar) => Some(*scalar),
            Shape::Vector { element, .. } | Shape::Array { element, .. } => element.only_scalar(),
            Shape::Struct(members) => {
                let first = members.first()?.layout.only_scalar()?;
                members.iter().all(|member| member.layout.only_scalar() == Some(first)).then_some(first)
            }
        }
    }

    /// Bytes that hold numbers, which is `bytes` less any padding.
    pub fn data_bytes(&self) -> u32 {
        match &self.shape {
            Shape::Scalar(scalar) => scalar.bytes(),
            Shape::Vector { element, count, .. } => count * element.data_bytes(),
            Shape::Array { element, count, .. } => count.unwrap_or(1) * element.data_bytes(),
            Shape::Struct(members) => members.iter().map(|member| member.layout.data_bytes()).sum(),
        }
    }
}
