//! PNG images.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;

use anyhow::Result;
use png::{BitDepth, ColorType};

use super::array::{NdArray, zeroed};
use super::number::{Kind, Number};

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
