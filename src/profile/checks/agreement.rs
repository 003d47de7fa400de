//! Whether two outputs are the same but for rounding.

use half::f16;

use crate::shader::Scalar;

/// Sums in another order differ by less than this many units in the last place of a typical value.
const ROUNDING_UNITS: f64 = 8192.0;
const HALF_ROUNDING_UNITS: f64 = 32.0;

/// The first place where `outputs`, whose numbers are all of `scalar` if that is known, differ by more than rounding.
/// Gives its offset in bytes, and the two values.
pub(crate) fn first_difference(scalar: Option<Scalar>, outputs: [&[u8]; 2]) -> Option<(u64, [f64; 2])> {
    let step_bytes = scalar.map_or(4, |scalar| scalar.bytes() as usize);
    let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, byte| bits << u8::BITS | u64::from(*byte));
    let (number, tolerance): (fn(u64) -> f64, f64) = match scalar {
        Some(Scalar::F16) => (|bits| f16::from_bits(bits as u16).into(), HALF_ROUNDING_UNITS * f64::from(f16::EPSILON)),
        Some(Scalar::F32) => (|bits| f32::from_bits(bits as u32).into(), ROUNDING_UNITS * f64::from(f32::EPSILON)),
        Some(Scalar::F64) => (f64::from_bits, ROUNDING_UNITS * f64::EPSILON),
        Some(Scalar::I32) => (|bits| (bits as i32).into(), 0.0),
        Some(_) => (|bits| bits as f64, 0.0),
        // Of mixed types. Small integers are no normal floats, so they are told apart.
        None => (
            |bits| Some(f32::from_bits(bits as u32)).filter(|float| float.is_normal()).map_or(bits as f64, f64::from),
            ROUNDING_UNITS * f64::from(f32::EPSILON),
        ),
    };
    let pairs = || outputs[0].chunks(step_bytes).zip(outputs[1].chunks(step_bytes)).zip((0..).step_by(step_bytes));
    let changed = || {
        let unequal = pairs().filter(|((one, other), _)| one != other);
        unequal.map(|(pair, offset_bytes)| (offset_bytes, <[_; 2]>::from(pair).map(|bytes| number(bits(bytes)))))
    };
    // A sum that cancels is as uncertain as its terms are large. The median, so that one total does not hide the rest.
    let mut magnitudes =
        Vec::from_iter(changed().map(|(_, [expected, _])| expected.abs()).filter(|magnitude| magnitude.is_finite()));
    let middle = magnitudes.len().saturating_sub(1) / 2;
    let typical =
        if magnitudes.is_empty() { 0.0 } else { *magnitudes.select_nth_unstable_by(middle, f64::total_cmp).1 };
    changed().find(|(_, [expected, found])| {
        let is_close = tolerance > 0.0 && (expected - found).abs() <= tolerance * typical.max(expected.abs());
        !(is_close || (expected.is_nan() && found.is_nan()))
    })
}
