//! Single numbers in any of the encodings that files and kernels use.

use std::fmt;

use crate::shader::Scalar;
use anyhow::{Result, bail};
use half::f16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Int,
    Uint,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number {
    pub kind: Kind,
    pub bytes: usize,
    pub big_endian: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NumberValue {
    Int(i128),
    Float(f64),
}

impl NumberValue {
    pub fn as_float(self) -> f64 {
        match self {
            // Through 64 bits, as converting 128 is a library call.
            Self::Int(int) => i64::try_from(int).map_or_else(|_| int as u64 as f64, |int| int as f64),
            Self::Float(float) => float,
        }
    }
}

impl From<Scalar> for Number {
    fn from(scalar: Scalar) -> Self {
        let kind = match scalar {
            Scalar::F16 | Scalar::F32 | Scalar::F64 => Kind::Float,
            Scalar::I16 | Scalar::I32 | Scalar::I64 => Kind::Int,
            Scalar::U16 | Scalar::U32 | Scalar::U64 => Kind::Uint,
        };
        Self::new(kind, scalar.bytes() as usize)
    }
}

impl Number {
    pub const fn new(kind: Kind, bytes: usize) -> Self {
        Self { kind, bytes, big_endian: false }
    }

    /// The largest integer of this type.
    pub fn max(self) -> i128 {
        (1 << (8 * self.bytes - usize::from(self.kind == Kind::Int))) - 1
    }

    #[inline]
    pub fn read(self, bytes: &[u8]) -> NumberValue {
        let spare_bits = 64 - 8 * self.bytes as u32;
        let bits = match self.bytes {
            1 => bytes[0].into(),
            2 => u16::from_le(bytemuck::pod_read_unaligned(&bytes[..2])).into(),
            4 => u32::from_le(bytemuck::pod_read_unaligned(&bytes[..4])).into(),
            _ => u64::from_le(bytemuck::pod_read_unaligned(&bytes[..8])),
        };
        let bits = if self.big_endian { bits.swap_bytes() >> spare_bits } else { bits };
        match (self.kind, self.bytes) {
            (Kind::Uint, _) => NumberValue::Int(bits.into()),
            (Kind::Int, _) => NumberValue::Int(((bits << spare_bits) as i64 >> spare_bits).into()),
            (Kind::Float, 2) => NumberValue::Float(f16::from_bits(bits as u16).into()),
            (Kind::Float, 4) => NumberValue::Float(f32::from_bits(bits as u32).into()),
            (Kind::Float, _) => NumberValue::Float(f64::from_bits(bits)),
        }
    }

    /// Writes `value` in little-endian order. A float may be rounded to a narrower float; nothing else may change.
    #[inline]
    pub fn write(self, value: NumberValue, bytes: &mut [u8]) -> Result<()> {
        let bits = match (self.kind, value) {
            (Kind::Float, _) => {
                let float = value.as_float();
                let (bits, kept) = match self.bytes {
                    2 => (f16::from_f64(float).to_bits().into(), f16::from_f64(float).into()),
                    4 => ((float as f32).to_bits().into(), (float as f32).into()),
                    _ => (float.to_bits(), float),
                };
                let faithful = match value {
                    NumberValue::Int(int) => kept as i128 == int,
                    NumberValue::Float(_) => kept.is_finite() == float.is_finite(),
                };
                faithful.then_some(bits)
            }
            (_, NumberValue::Int(int)) => self.integer_bits(int),
            (_, NumberValue::Float(float)) => self.integer_bits(float as i128).filter(|_| float.fract() == 0.0),
        };
        let Some(bits) = bits else { bail!("{self} cannot hold {value}") };
        match self.bytes {
            4 => bytes[..4].copy_from_slice(&(bits as u32).to_le_bytes()),
            width => bytes[..width].copy_from_slice(&bits.to_le_bytes()[..width]),
        }
        Ok(())
    }

    fn integer_bits(self, int: i128) -> Option<u64> {
        let least = if self.kind == Kind::Int { -self.max() - 1 } else { 0 };
        (least..=self.max()).contains(&int).then_some(int as u64)
    }
}

impl fmt::Display for Number {
    /// NumPy's name for it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = if self.big_endian { "big-endian " } else { "" };
        write!(f, "{order}{}{}", format!("{:?}", self.kind).to_lowercase(), 8 * self.bytes)
    }
}

impl fmt::Display for NumberValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(int) => write!(f, "{int}"),
            Self::Float(float) => write!(f, "{float:?}"),
        }
    }
}
