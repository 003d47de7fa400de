//! Inputs that need no file.

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::array::PIECE;
use super::form::Element;
use super::number::{Kind, Number, NumberValue};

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
