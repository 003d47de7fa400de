//! Inputs that need no file.

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::array::PIECE;
use super::form::{BufferForm, Record, repeated};
use super::number::{Kind, Number, NumberValue};
use crate::shader::{Layout, Shape};

/// 2⁶⁴ over the golden ratio, which spreads neighbouring seeds far apart.
const SEED_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Pattern {
    Zeros,
    /// 0, 1, 2 and so on
    Iota,
    /// Floats from 0 to 1, and integers below the number of elements; the same on every run
    Rand,
}

impl Pattern {
    pub fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "zeros" => Some(Self::Zeros),
            "iota" => Some(Self::Iota),
            "rand" => Some(Self::Rand),
            _ => None,
        }
    }

    /// Fills zeroed `bytes` with elements. Random integers are below `int_limit`.
    pub fn fill(self, bytes: &mut [u8], element: &impl Element, int_limit: u64, seed: u64) -> Result<()> {
        if self == Self::Zeros {
            return Ok(());
        }
        let stride_bytes = element.stride_bytes();
        let mut numbers = 0;
        let mut f32_bytes = 0;
        element.for_each_number(&mut |_, number| {
            numbers += 1;
            f32_bytes += if number == Number::new(Kind::Float, 4) { number.bytes } else { 0 };
            Ok(())
        })?;
        bytes.par_chunks_mut(PIECE * stride_bytes).enumerate().try_for_each(|(piece, bytes)| {
            let mut random = fastrand::Rng::with_seed(seed ^ (piece as u64).wrapping_mul(SEED_STEP));
            // The commonest case, which the general one would spend most of a profile on.
            if self == Self::Rand && f32_bytes == stride_bytes {
                bytes.as_chunks_mut().0.iter_mut().for_each(|number| *number = random.f32().to_le_bytes());
                return Ok(());
            }
            let mut position = piece * PIECE * numbers;
            bytes.chunks_exact_mut(stride_bytes).try_for_each(|bytes| {
                element.for_each_number(&mut |offset_bytes, number| {
                    let value = match (self, number.kind) {
                        (Self::Rand, Kind::Float) => NumberValue::Float(random.f32().into()),
                        (Self::Rand, _) => {
                            let limit = (number.max() + 1).min(int_limit.into());
                            NumberValue::Int(random.u64(..limit as u64).into())
                        }
                        (_, Kind::Float) => NumberValue::Float(position as f64),
                        _ => NumberValue::Int(position as i128),
                    };
                    position += 1;
                    number.write(value, &mut bytes[offset_bytes..]).context("it counts too far")
                })
            })
        })
    }
}

/// What an input is a run of: texels, or the elements of a buffer.
pub trait Element: Sync {
    fn stride_bytes(&self) -> usize;
    /// Gives `visit` the offset and type of each number in turn.
    fn for_each_number(&self, visit: &mut impl FnMut(usize, Number) -> Result<()>) -> Result<()>;
}

impl Element for Record {
    fn stride_bytes(&self) -> usize {
        self.stride_bytes
    }

    fn for_each_number(&self, visit: &mut impl FnMut(usize, Number) -> Result<()>) -> Result<()> {
        self.leaves.iter().try_for_each(|leaf| visit(leaf.offset_bytes, leaf.number))
    }
}

impl Element for BufferForm {
    fn stride_bytes(&self) -> usize {
        self.stride_bytes
    }

    fn for_each_number(&self, visit: &mut impl FnMut(usize, Number) -> Result<()>) -> Result<()> {
        visit_numbers(&self.element, 0, visit)
    }
}

fn visit_numbers(
    layout: &Layout,
    offset_bytes: usize,
    visit: &mut impl FnMut(usize, Number) -> Result<()>,
) -> Result<()> {
    match &layout.shape {
        Shape::Scalar(scalar) => visit(offset_bytes, (*scalar).into()),
        Shape::Struct(members) => members
            .iter()
            .try_for_each(|member| visit_numbers(&member.layout, offset_bytes + member.offset_bytes as usize, visit)),
        _ => repeated(layout).map_or(Ok(()), |(element, count, stride_bytes)| {
            (0..count).try_for_each(|index| visit_numbers(element, offset_bytes + index * stride_bytes, visit))
        }),
    }
}
