//! Whether two outputs are the same but for rounding.

use half::f16;
use wgpu::TextureFormat;

use crate::shader::{Layout, Resource, Scalar, Shape, Variable};

/// Sums in another order differ by less than this many units in the last place of a typical value.
const ROUNDING_UNITS: f64 = 8192.0;
const HALF_ROUNDING_UNITS: f64 = 32.0;
/// GPUs filter with 8 bits of weight, and round to a normalised channel as they like.
const ROUNDING_STEPS: f64 = 2.0;
/// Outputs are compared in pieces of this size first, as most are equal.
const BLOCK_BYTES: usize = 4096;

/// What the bytes of an output stand for.
#[derive(Clone)]
pub(crate) enum OutputType {
    Buffer(Layout),
    Texture(TextureFormat),
}

#[derive(Clone, Copy)]
enum Tolerance {
    Steps(f64),
    /// As a share of the value, or of a typical one.
    Relative(f64),
}

#[derive(Clone, Copy)]
struct NumberType {
    bytes: usize,
    decode: fn(u64) -> f64,
    tolerance: Tolerance,
}

impl NumberType {
    fn of(scalar: Scalar) -> Self {
        use Tolerance::{Relative, Steps};
        let (decode, tolerance): (fn(u64) -> f64, _) = match scalar {
            Scalar::F16 => {
                (|bits| f16::from_bits(bits as u16).into(), Relative(HALF_ROUNDING_UNITS * f64::from(f16::EPSILON)))
            }
            Scalar::F32 => {
                (|bits| f32::from_bits(bits as u32).into(), Relative(ROUNDING_UNITS * f64::from(f32::EPSILON)))
            }
            Scalar::F64 => (f64::from_bits, Relative(ROUNDING_UNITS * f64::EPSILON)),
            Scalar::I16 => (|bits| (bits as i16).into(), Steps(0.0)),
            Scalar::I32 => (|bits| (bits as i32).into(), Steps(0.0)),
            Scalar::I64 => (|bits| bits as i64 as f64, Steps(0.0)),
            Scalar::U16 | Scalar::U32 | Scalar::U64 => (|bits| bits as f64, Steps(0.0)),
        };
        Self { bytes: scalar.bytes() as usize, decode, tolerance }
    }

    /// A format whose channels are packed is compared exactly, by its bytes.
    fn of_channel(format: TextureFormat) -> Self {
        use TextureFormat::*;
        let byte = Self { bytes: 1, ..Self::of(Scalar::U32) };
        let normalised = |number: Self| Self { tolerance: Tolerance::Steps(ROUNDING_STEPS), ..number };
        match format {
            R32Float | Rg32Float | Rgba32Float => Self::of(Scalar::F32),
            R16Float | Rg16Float | Rgba16Float => Self::of(Scalar::F16),
            R32Uint | Rg32Uint | Rgba32Uint => Self::of(Scalar::U32),
            R32Sint | Rg32Sint | Rgba32Sint => Self::of(Scalar::I32),
            R16Unorm | Rg16Unorm | Rgba16Unorm => normalised(Self::of(Scalar::U16)),
            R16Snorm | Rg16Snorm | Rgba16Snorm => normalised(Self::of(Scalar::I16)),
            R8Unorm | Rg8Unorm | Rgba8Unorm | Bgra8Unorm => normalised(byte),
            R8Snorm | Rg8Snorm | Rgba8Snorm => normalised(Self { decode: |bits| (bits as i8).into(), ..byte }),
            _ => byte,
        }
    }

    fn read(self, bytes: &[u8], offset_bytes: usize) -> Option<f64> {
        let mut bits = [0; size_of::<u64>()];
        bits[..self.bytes].copy_from_slice(bytes.get(offset_bytes..offset_bytes + self.bytes)?);
        Some((self.decode)(u64::from_le_bytes(bits)))
    }
}

/// The type of the number that holds this byte. `None` in padding.
fn scalar_at(layout: &Layout, offset_bytes: usize) -> Option<Scalar> {
    match &layout.shape {
        Shape::Scalar(scalar) => (offset_bytes < scalar.bytes() as usize).then_some(*scalar),
        Shape::Array { element, count: None, stride_bytes } => {
            scalar_at(element, offset_bytes % *stride_bytes as usize)
        }
        Shape::Vector { element, count, stride_bytes } | Shape::Array { element, count: Some(count), stride_bytes } => {
            let is_within = offset_bytes / (*stride_bytes as usize) < *count as usize;
            scalar_at(element, offset_bytes % *stride_bytes as usize).filter(|_| is_within)
        }
        Shape::Struct(members) => {
            let member = members.iter().rfind(|member| member.offset_bytes as usize <= offset_bytes)?;
            scalar_at(&member.layout, offset_bytes - member.offset_bytes as usize)
        }
    }
}

/// One number whose bits differ between two outputs.
struct Change {
    offset_bytes: usize,
    tolerance: Tolerance,
    expected: f64,
    found: f64,
}

impl Change {
    fn is_rounding(&self, typical: f64) -> bool {
        let distance = (self.expected - self.found).abs();
        match self.tolerance {
            _ if self.expected.is_nan() && self.found.is_nan() => true,
            // Two 64-bit integers may be one `f64`.
            Tolerance::Steps(steps) => steps > 0.0 && distance <= steps,
            Tolerance::Relative(share) => distance.is_finite() && distance <= share * typical.max(self.expected.abs()),
        }
    }
}

impl OutputType {
    /// `format` is that of what is bound, if it is a texture.
    pub(crate) fn of(variable: &Variable, format: Option<TextureFormat>) -> Option<Self> {
        match &variable.resource {
            Resource::Buffer { layout, .. } => Some(Self::Buffer(layout.clone())),
            _ => format.map(Self::Texture),
        }
    }

    /// The number that holds this byte, and where it starts. Every number is aligned to its size.
    fn number_at(&self, offset_bytes: usize) -> Option<(usize, NumberType)> {
        let number = match self {
            Self::Buffer(layout) => NumberType::of(scalar_at(layout, offset_bytes)?),
            Self::Texture(format) => NumberType::of_channel(*format),
        };
        Some((offset_bytes - offset_bytes % number.bytes, number))
    }

    fn changes(&self, [expected, found]: [&[u8]; 2]) -> impl Iterator<Item = Change> {
        let blocks = expected.chunks(BLOCK_BYTES).zip(found.chunks(BLOCK_BYTES)).zip((0..).step_by(BLOCK_BYTES));
        let changed_blocks = blocks.filter(|((one, other), _)| one != other);
        let offsets = changed_blocks.flat_map(|((one, other), start)| start..start + one.len().min(other.len()));
        let mut done_bytes = 0;
        offsets.filter_map(move |offset_bytes| {
            if offset_bytes < done_bytes || expected[offset_bytes] == found[offset_bytes] {
                return None;
            }
            let (offset_bytes, number) = self.number_at(offset_bytes)?;
            done_bytes = offset_bytes + number.bytes;
            let [expected, found] = [number.read(expected, offset_bytes)?, number.read(found, offset_bytes)?];
            Some(Change { offset_bytes, tolerance: number.tolerance, expected, found })
        })
    }

    /// The first place where `outputs` differ by more than rounding: its offset in bytes, and the two values.
    pub(crate) fn first_difference(&self, outputs: [&[u8]; 2]) -> Option<(u64, [f64; 2])> {
        // Most outputs pass this stricter test, and then need no second look.
        self.changes(outputs).find(|change| !change.is_rounding(0.0))?;
        // A sum that cancels is as uncertain as its terms are large. The median, so that one total does not hide the rest.
        let floats = self.changes(outputs).filter(|change| matches!(change.tolerance, Tolerance::Relative(_)));
        let mut magnitudes = Vec::from_iter(floats.map(|change| change.expected.abs()).filter(|size| size.is_finite()));
        let middle = magnitudes.len().saturating_sub(1) / 2;
        let typical =
            if magnitudes.is_empty() { 0.0 } else { *magnitudes.select_nth_unstable_by(middle, f64::total_cmp).1 };
        let change = self.changes(outputs).find(|change| !change.is_rounding(typical))?;
        Some((change.offset_bytes as u64, [change.expected, change.found]))
    }

    /// The NaNs and infinities in `output`.
    pub(crate) fn non_finite_count(&self, output: &[u8]) -> usize {
        let mut count = 0;
        let mut offset_bytes = 0;
        while offset_bytes < output.len() {
            let number = self.number_at(offset_bytes).map(|(_, number)| number);
            let value = number.and_then(|number| number.read(output, offset_bytes));
            count += usize::from(value.is_some_and(|value| !value.is_finite()));
            offset_bytes += number.map_or(1, |number| number.bytes);
        }
        count
    }
}
