//! Numbers in parts of a word: the `pack` and `unpack` built-ins, texels' channels, and `bitcast`.

use naga::{BinaryOperator, MathFunction, Scalar};

use super::{Lowering, Value, unsupported};
use crate::emulate::functions;
use crate::emulate::program::{Marking, Operation};
use crate::emulate::texel::{Channel, Encoding};
use crate::gpu::Result;

/// Of an `f16`. The unsigned floats of 10 and 11 bits are its top bits, less the sign.
const F16_BITS: u32 = 16;

fn largest_level(encoding: Encoding, bits: u32) -> f64 {
    let is_signed = matches!(encoding, Encoding::Snorm | Encoding::Sint);
    2_f64.powi((bits - u32::from(is_signed)) as i32) - 1.0
}

fn even_channels(count: u32) -> impl Iterator<Item = Channel> {
    let bits = u32::BITS / count;
    (0..count).map(move |index| Channel { first_bit: index * bits, bits })
}

impl Lowering<'_> {
    /// `None` if `builtin` is not one of these.
    pub(super) fn packing(&mut self, builtin: MathFunction, operands: &[&[Value]]) -> Result<Option<Vec<Value>>> {
        use Encoding::{Float, Sint, Snorm, Uint, Unorm};
        use MathFunction::*;
        let first = operands[0];
        Ok(Some(match builtin {
            Pack4x8snorm | Pack2x16snorm => vec![self.pack(first, Snorm)?],
            Pack4x8unorm | Pack2x16unorm => vec![self.pack(first, Unorm)?],
            Pack2x16float => vec![self.pack(first, Float)?],
            Pack4xI8 | Pack4xU8 => vec![self.pack(first, Uint)?],
            Pack4xI8Clamp | Pack4xU8Clamp => {
                let (low, high) =
                    if builtin == Pack4xI8Clamp { (i8::MIN.into(), i8::MAX.into()) } else { (0.0, u8::MAX.into()) };
                let clamped = self.each([first], |this, [x]| this.clamp_to(x, low, high))?;
                vec![self.pack(&clamped, Uint)?]
            }
            Unpack4x8snorm => self.unpack(first[0], 4, Snorm)?,
            Unpack4x8unorm => self.unpack(first[0], 4, Unorm)?,
            Unpack2x16snorm => self.unpack(first[0], 2, Snorm)?,
            Unpack2x16unorm => self.unpack(first[0], 2, Unorm)?,
            Unpack2x16float => self.unpack(first[0], 2, Float)?,
            Unpack4xI8 => self.unpack(first[0], 4, Sint)?,
            Unpack4xU8 => self.unpack(first[0], 4, Uint)?,
            Dot4I8Packed | Dot4U8Packed => {
                let encoding = if builtin == Dot4I8Packed { Sint } else { Uint };
                let left = self.unpack(first[0], 4, encoding)?;
                let right = self.unpack(operands[1][0], 4, encoding)?;
                vec![self.dot(&left, &right)?]
            }
            _ => return Ok(None),
        }))
    }

    fn pack(&mut self, values: &[Value], encoding: Encoding) -> Result<Value> {
        let channels = values.iter().zip(even_channels(values.len() as u32));
        let placed = channels.map(|(value, channel)| self.encode_channel(*value, channel, encoding));
        let placed = placed.collect::<Result<Vec<_>>>()?;
        self.join_channels(&placed)
    }

    /// One word of channels that are each in their place.
    pub(super) fn join_channels(&mut self, placed: &[Value]) -> Result<Value> {
        // They have no bit in common, and a sum keeps the marks that an `or` would drop.
        self.fold(BinaryOperator::Add, placed)
    }

    fn unpack(&mut self, word: Value, count: u32, encoding: Encoding) -> Result<Vec<Value>> {
        even_channels(count).map(|channel| self.decode_channel(word, channel, encoding)).collect()
    }

    /// A word that holds `value` at `channel`, and zeros elsewhere.
    pub(super) fn encode_channel(&mut self, value: Value, channel: Channel, encoding: Encoding) -> Result<Value> {
        let Channel { first_bit, bits } = channel;
        let level = match encoding {
            _ if bits >= u32::BITS => return Ok(value),
            Encoding::Uint | Encoding::Sint => value,
            Encoding::Float if bits == F16_BITS => {
                let half = self.convert(value, Scalar::F16)?;
                let low = self.encoded(half);
                // A product keeps the marks that a shift would drop.
                return self.binary_with(BinaryOperator::Multiply, low, 2_f64.powi(first_bit as i32));
            }
            Encoding::Float => {
                let positive = self.clamp_to(value, 0.0, half::f16::MAX.into())?;
                let half = self.encoded(Value { scalar: Scalar::F16, ..positive });
                self.binary_with(BinaryOperator::ShiftRight, half, (F16_BITS - 1 - bits).into())?
            }
            Encoding::Unorm | Encoding::Srgb | Encoding::Snorm => {
                let fraction = self.clamp_to(value, if encoding == Encoding::Snorm { -1.0 } else { 0.0 }, 1.0)?;
                let scaled = self.binary_with(BinaryOperator::Multiply, fraction, largest_level(encoding, bits))?;
                let raised = self.binary_with(BinaryOperator::Add, scaled, 0.5)?;
                let rounded = self.scalar_math(MathFunction::Floor, &[raised])?;
                self.convert(rounded, Scalar::I32)?
            }
        };
        let low = self.binary_with(
            BinaryOperator::And,
            level.reinterpreted(Scalar::U32),
            largest_level(Encoding::Uint, bits),
        )?;
        self.binary_with(BinaryOperator::ShiftLeft, low, first_bit.into())
    }

    pub(super) fn decode_channel(&mut self, word: Value, channel: Channel, encoding: Encoding) -> Result<Value> {
        let Channel { first_bit, bits } = channel;
        if bits > u32::BITS {
            return Ok(word);
        }
        let is_signed = matches!(encoding, Encoding::Snorm | Encoding::Sint);
        let mut level = word.reinterpreted(if is_signed { Scalar::I32 } else { Scalar::U32 });
        if bits < u32::BITS {
            let operands = [level, self.word(first_bit), self.word(bits)];
            level = self.scalar_math(MathFunction::ExtractBits, &operands)?;
        }
        match encoding {
            Encoding::Uint | Encoding::Sint => Ok(level),
            Encoding::Float if bits == u32::BITS => Ok(level.reinterpreted(Scalar::F32)),
            Encoding::Float => {
                let half =
                    self.binary_with(BinaryOperator::ShiftLeft, level, (F16_BITS - 1).saturating_sub(bits).into())?;
                Ok(Value { scalar: Scalar::F32, ..self.decoded(half, Scalar::F16) })
            }
            Encoding::Unorm | Encoding::Srgb | Encoding::Snorm => {
                let float = self.convert(level, Scalar::F32)?;
                let fraction = self.binary_with(BinaryOperator::Divide, float, largest_level(encoding, bits))?;
                match encoding {
                    Encoding::Snorm => self.clamp_to(fraction, -1.0, 1.0),
                    Encoding::Srgb => Ok(self.compute(
                        Operation::Free,
                        functions::SRGB_TO_LINEAR,
                        &[fraction],
                        Scalar::F32,
                        Marking::Drop,
                    )),
                    _ => Ok(fraction),
                }
            }
        }
    }

    /// The bits of `values` as numbers of the type `to`.
    pub(super) fn bitcast(&mut self, values: &[Value], to: Scalar) -> Result<Vec<Value>> {
        let unsigned = |width| Scalar { kind: naga::ScalarKind::Uint, width };
        let width = values[0].scalar.width;
        let mut bits = Vec::new();
        for value in values {
            let encoded = self.encoded(*value).reinterpreted(unsigned(width));
            bits.push(self.narrowed(encoded));
        }
        let bits = match (width, to.width) {
            _ if width == to.width => bits,
            (2, 4) => bits.chunks(2).map(|pair| self.pack(pair, Encoding::Uint)).collect::<Result<_>>()?,
            (4, 2) => {
                bits.iter().map(|word| self.unpack(*word, 2, Encoding::Uint)).collect::<Result<Vec<_>>>()?.concat()
            }
            _ => return Err(unsupported("a bitcast between 64-bit numbers and narrower ones")),
        };
        Ok(bits.into_iter().map(|bits| self.decoded(bits, to)).collect())
    }
}
