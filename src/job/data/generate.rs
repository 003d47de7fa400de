//! Inputs that need no file.

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::array::PIECE;
use super::form::Record;
use super::number::{Kind, Number, NumberValue};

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

    /// Fills zeroed `bytes` with records. Random integers are below `int_limit`.
    pub fn fill(self, bytes: &mut [u8], record: &Record, int_limit: u64, seed: u64) -> Result<()> {
        if self == Self::Zeros {
            return Ok(());
        }
        bytes.par_chunks_mut(PIECE * record.stride_bytes).enumerate().try_for_each(|(piece, bytes)| {
            let mut random = fastrand::Rng::with_seed(seed ^ (piece as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
            // The commonest case, which the general one would spend most of a profile on.
            if self == Self::Rand && record.flat_number() == Some(Number::new(Kind::Float, 4)) {
                bytes.as_chunks_mut().0.iter_mut().for_each(|number| *number = random.f32().to_le_bytes());
                return Ok(());
            }
            let mut position = piece * PIECE * record.leaves.len();
            for element in bytes.chunks_exact_mut(record.stride_bytes) {
                for leaf in &record.leaves {
                    let value = match (self, leaf.number.kind) {
                        (Self::Rand, Kind::Float) => NumberValue::Float(random.f32().into()),
                        (Self::Rand, _) => NumberValue::Int(
                            random.u64(..int_limit.min(leaf.number.max().min(u64::MAX as i128 - 1) as u64 + 1)).into(),
                        ),
                        (_, Kind::Float) => NumberValue::Float(position as f64),
                        _ => NumberValue::Int(position as i128),
                    };
                    leaf.number.write(value, &mut element[leaf.offset_bytes..]).context("it counts too far")?;
                    position += 1;
                }
            }
            Ok(())
        })
    }
}
