//! PNG images.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;

use anyhow::Result;
use png::{BitDepth, ColorType};

use rayon::prelude::*;

use super::array::{NdArray, PIECE, remap, zeroed};
use super::form::Record;
use super::number::{Kind, Number, NumberValue};

/// How far from a level, in levels, a float that came from an image can be. An `f32` is within 0.004 at 16 bits.
const LEVEL_TOLERANCE: f64 = 0.01;

/// Pixels of shape (height, width, channels), as 8- or 16-bit integers. Palettes are expanded.
pub fn read(path: &Path) -> Result<NdArray> {
    let mut decoder = png::Decoder::new(BufReader::new(File::open(path)?));
    decoder.set_transformations(png::Transformations::EXPAND);
    let mut reader = decoder.read_info()?;
    let mut bytes = zeroed(reader.output_buffer_size())?;
    let frame = reader.next_frame(&mut bytes)?;
    bytes.truncate(frame.buffer_size());
    let wide = frame.bit_depth == BitDepth::Sixteen;
    let number = Number { kind: Kind::Uint, bytes: 1 + usize::from(wide), big_endian: wide };
    Ok(NdArray::plain(vec![frame.height as usize, frame.width as usize, frame.color_type.samples()], number, bytes))
}

/// Pixels laid out as `record`, with channels of the type `channel`, as a display would show them.
pub fn quantised(bytes: &[u8], record: &Record, channel: Number) -> Result<Vec<u8>> {
    let pixel = Record::packed(channel, record.leaves.len());
    let pairs = Vec::from_iter(record.leaves.iter().zip(&pixel.leaves));
    let full_scale = channel.max() as f64;
    let to_level = |value| match value {
        NumberValue::Float(fraction) => NumberValue::Int((fraction.clamp(0.0, 1.0) * full_scale).round() as i128),
        level => level,
    };
    remap(bytes, record.stride_bytes, pixel.stride_bytes, &pairs, to_level)
}

/// Counts of the values that [`quantised`] changes.
#[derive(Default)]
struct Losses {
    nan: u64,
    clipped: u64,
    rounded: u64,
}

impl Losses {
    fn of(pixels: &[u8], record: &Record, full_scale: f64) -> Self {
        let mut losses = Self::default();
        for pixel in pixels.chunks_exact(record.stride_bytes) {
            for leaf in record.leaves.iter().filter(|leaf| leaf.number.kind == Kind::Float) {
                let level = leaf.number.read(&pixel[leaf.offset_bytes..]).as_float() * full_scale;
                if level.is_nan() {
                    losses.nan += 1;
                } else if level < -LEVEL_TOLERANCE || level > full_scale + LEVEL_TOLERANCE {
                    losses.clipped += 1;
                } else if (level - level.round()).abs() > LEVEL_TOLERANCE {
                    losses.rounded += 1;
                }
            }
        }
        losses
    }

    fn plus(self, other: Self) -> Self {
        Self { nan: self.nan + other.nan, clipped: self.clipped + other.clipped, rounded: self.rounded + other.rounded }
    }
}

/// What [`quantised`] loses, in words.
pub fn losses(bytes: &[u8], record: &Record, channel: Number) -> Vec<String> {
    let pieces = bytes.par_chunks(PIECE * record.stride_bytes);
    let losses = pieces.map(|pixels| Losses::of(pixels, record, channel.max() as f64));
    let Losses { nan, clipped, rounded } = losses.reduce(Losses::default, Losses::plus);
    let values = bytes.len() / record.stride_bytes * record.leaves.len();
    let mut notes = Vec::new();
    if nan > 0 {
        notes.push(format!("NaN became 0 in {nan} of {values} values"));
    }
    if clipped > 0 {
        notes.push(format!("{clipped} of {values} values lay outside 0 to 1, and were clipped"));
    }
    if rounded > 0 {
        notes.push(format!("rounded to {} bits a channel", 8 * channel.bytes));
    }
    if !notes.is_empty() {
        notes.push("a .npy file keeps every value".into());
    }
    notes
}

/// Writes pixels of 1, 3 or 4 channels, of 8 bits or of 16 in little-endian order.
pub fn write(
    file: &mut dyn Write,
    [width, height]: [usize; 2],
    channel: Number,
    mut pixels: Vec<u8>,
) -> io::Result<()> {
    let mut encoder = png::Encoder::new(file, width as u32, height as u32);
    encoder.set_compression(png::Compression::Fast);
    if channel.bytes == 2 {
        encoder.set_depth(BitDepth::Sixteen);
        pixels.as_chunks_mut::<2>().0.iter_mut().for_each(|channel| channel.reverse());
    }
    encoder.set_color(match pixels.len() / (width * height * channel.bytes) {
        1 => ColorType::Grayscale,
        3 => ColorType::Rgb,
        _ => ColorType::Rgba,
    });
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    Ok(writer.finish()?)
}
