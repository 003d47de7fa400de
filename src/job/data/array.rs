//! An n-dimensional array on the host, and its conversion to other records.

use crate::Error;
use anyhow::{Context, Result, bail};
use rayon::prelude::*;

use super::form::{Leaf, Record};
use super::number::{Kind, Number, NumberValue};
use crate::shader::is_padding;

/// Records that one thread converts at a time.
pub const PIECE: usize = 1 << 14;

/// In C order.
pub struct NdArray {
    pub shape: Vec<usize>,
    /// One leaf with no path, unless the array is structured.
    pub record: Record,
    pub bytes: Vec<u8>,
}

/// `bytes` zeroes, or an error in place of an abort.
pub fn zeroed(bytes: Option<usize>) -> Result<Vec<u8>> {
    Ok(crate::gpu::host::zeroed_vec(bytes.ok_or(Error::OutOfMemory { what: "the array".into() })?)?)
}

/// As NumPy prints a shape.
pub fn shape_text(shape: &[usize]) -> String {
    let dimensions: Vec<String> = shape.iter().map(ToString::to_string).collect();
    format!("({}{})", dimensions.join(", "), if shape.len() == 1 { "," } else { "" })
}

/// Lays the records of `bytes` out as `to`, where each pair is a number's leaf in the old and the new.
pub fn remap(
    bytes: &[u8],
    from_stride_bytes: usize,
    to_stride_bytes: usize,
    pairs: &[(&Leaf, &Leaf)],
    adjust: impl Fn(NumberValue) -> NumberValue + Sync,
) -> Result<Vec<u8>> {
    let mut converted = zeroed((bytes.len() / from_stride_bytes).checked_mul(to_stride_bytes))?;
    let pieces = converted.par_chunks_mut(PIECE * to_stride_bytes).zip(bytes.par_chunks(PIECE * from_stride_bytes));
    let convert = |(piece, (new, old)): (usize, (&mut [u8], &[u8]))| {
        for (index, (new, old)) in
            new.chunks_exact_mut(to_stride_bytes).zip(old.chunks_exact(from_stride_bytes)).enumerate()
        {
            for (from, to) in pairs {
                let value = adjust(from.number.read(&old[from.offset_bytes..]));
                (to.number.write(value, &mut new[to.offset_bytes..]))
                    .with_context(|| format!("element {}{}", piece * PIECE + index, to.path))?;
            }
        }
        Ok(())
    };
    pieces.enumerate().map(convert).find_map_first(Result::err).map_or(Ok(converted), Err)
}

impl NdArray {
    pub fn plain(shape: Vec<usize>, number: Number, bytes: Vec<u8>) -> Self {
        Self { shape, record: Record::packed(number, 1), bytes }
    }

    /// The type of its numbers, unless it is structured.
    pub fn number(&self) -> Option<Number> {
        self.record.leaves.first().filter(|leaf| leaf.path.is_empty()).map(|leaf| leaf.number)
    }

    /// Its numbers, in order, as those of records like `to`.
    pub fn regrouped(
        self,
        number: Number,
        to: &Record,
        adjust: Option<&(dyn Fn(NumberValue) -> NumberValue + Sync)>,
    ) -> Result<Vec<u8>> {
        let from = Record::packed(number, to.leaves.len());
        let pairs: Vec<_> = from.leaves.iter().zip(&to.leaves).collect();
        match adjust {
            None if to.flat_number() == Some(number) => Ok(self.bytes),
            None => remap(&self.bytes, from.stride_bytes, to.stride_bytes, &pairs, |value| value),
            Some(adjust) => remap(&self.bytes, from.stride_bytes, to.stride_bytes, &pairs, adjust),
        }
    }

    /// Its records as `to`, matched by the names of their fields.
    pub fn matched(&self, to: &Record, wgsl: &str) -> Result<Vec<u8>> {
        let by_path: std::collections::HashMap<&str, &Leaf> =
            self.record.leaves.iter().map(|leaf| (leaf.path.as_str(), leaf)).collect();
        let is_needed = |leaf: &&Leaf| !leaf.path.split(['.', '[']).any(is_padding);
        if let Some(missing) = to.leaves.iter().filter(is_needed).find(|leaf| !by_path.contains_key(leaf.path.as_str()))
        {
            bail!("the file has no field `{}`, which `{wgsl}` has", missing.path.trim_start_matches('.'));
        }
        let pairs: Vec<_> =
            to.leaves.iter().filter_map(|leaf| Some((*by_path.get(leaf.path.as_str())?, leaf))).collect();
        let used: std::collections::HashSet<&str> = pairs.iter().map(|(from, _)| from.path.as_str()).collect();
        if let Some(extra) = self.record.leaves.iter().filter(is_needed).find(|leaf| !used.contains(leaf.path.as_str()))
        {
            bail!("the file has a field `{}`, which `{wgsl}` lacks", extra.path.trim_start_matches('.'));
        }
        remap(&self.bytes, self.record.stride_bytes, to.stride_bytes, &pairs, |value| value)
    }

    /// The same values in C order, taking the bytes to be in Fortran order now.
    pub fn transposed_from_fortran(self) -> Result<Self> {
        let width = self.record.stride_bytes;
        let mut bytes = zeroed(Some(self.bytes.len()))?;
        let strides: Vec<usize> =
            self.shape.iter().scan(width, |stride, extent| Some(std::mem::replace(stride, *stride * extent))).collect();
        let Some((&row_len, outer)) = self.shape.split_last() else { return Ok(self) };
        // Several rows at once, since neighbouring rows are near each other in the source.
        const ROWS: usize = 16;
        bytes.par_chunks_mut(ROWS * row_len * width).enumerate().for_each(|(band, rows)| {
            let start_of = |row: usize| {
                outer
                    .iter()
                    .zip(&strides)
                    .rev()
                    .fold((0, row), |(at, rest), (extent, stride)| (at + rest % extent * stride, rest / extent))
                    .0
            };
            let starts: Vec<usize> =
                (0..rows.len() / (row_len * width)).map(|row| start_of(band * ROWS + row)).collect();
            for column in 0..row_len {
                for (row, start) in starts.iter().enumerate() {
                    let from = start + column * strides[outer.len()];
                    rows[(row * row_len + column) * width..][..width].copy_from_slice(&self.bytes[from..from + width]);
                }
            }
        });
        Ok(Self { bytes, ..self })
    }

    /// Pixels of `have` channels as pixels of `want`: grey fills red, green and blue, and a missing alpha is opaque.
    pub fn with_channels(self, number: Number, have: usize, want: usize) -> Result<Self> {
        let picks: &[Option<usize>] = match (have, want) {
            _ if have == want => return Ok(self),
            (1, 3 | 4) => &[Some(0), Some(0), Some(0), None],
            (2, 4) => &[Some(0), Some(0), Some(0), Some(1)],
            (3, 4) => &[Some(0), Some(1), Some(2), None],
            _ => bail!("it has {have} channels, but {want} are wanted"),
        };
        let width = number.bytes;
        let mut opaque = [0; 8];
        number.write(
            if number.kind == Kind::Float { NumberValue::Float(1.0) } else { NumberValue::Int(number.max()) },
            &mut opaque,
        )?;
        if number.big_endian {
            opaque[..width].reverse();
        }
        let mut bytes = zeroed((self.bytes.len() / have).checked_mul(want))?;
        for (new, old) in bytes.chunks_exact_mut(want * width).zip(self.bytes.chunks_exact(have * width)) {
            for (channel, pick) in new.chunks_exact_mut(width).zip(picks) {
                channel.copy_from_slice(&pick.map_or(&opaque[..], |pick| &old[pick * width..])[..width]);
            }
        }
        Ok(Self { bytes, ..self })
    }
}
