//! Random data that can be computed again at any position, so that no copy of it need be kept.

use std::ops::Range;

use rayon::prelude::*;

use crate::gpu::Result;
use crate::memory::Buffer;

/// Elements made or checked at once: enough for a fast transfer, and few enough to stay in cache.
const PIECE: usize = 1 << 19;
const PART: usize = 1 << 15;

/// Eight bytes that no memory compression can shrink.
pub(crate) fn noise(seed: u64, index: usize) -> u64 {
    let x = (index as u64).wrapping_add(seed << 40).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ (x >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
    x ^ (x >> 32)
}

/// Fills `elements` with `value` of each index, counted from `first`.
pub(crate) fn generate(elements: &mut [u64], first: usize, value: impl Fn(usize) -> u64 + Sync) {
    elements.par_chunks_mut(PART).enumerate().for_each(|(part, elements)| {
        elements.iter_mut().zip(first + part * PART..).for_each(|(element, index)| *element = value(index));
    });
}

/// Whether `elements` are `value` of each index, counted from `first`.
pub(crate) fn matches(elements: &[u64], first: usize, value: impl Fn(usize) -> u64 + Sync) -> bool {
    elements.par_chunks(PART).enumerate().all(|(part, elements)| {
        elements.iter().zip(first + part * PART..).fold(0, |wrong, (element, index)| wrong | (element ^ value(index)))
            == 0
    })
}

/// Sets each element of `buffer` to `value` of its index.
pub(crate) fn write<K>(buffer: &mut Buffer<u64, K>, value: impl Fn(usize) -> u64 + Sync) -> Result<()> {
    let (len, mut piece) = (buffer.len(), vec![0; PIECE.min(buffer.len())]);
    (0..len).step_by(PIECE).try_for_each(|first| {
        let piece = &mut piece[..PIECE.min(len - first)];
        generate(piece, first, &value);
        buffer.write(first, &*piece).map(drop)
    })
}

/// Whether each element in `range` of `buffer` is `value` of its index.
pub(crate) fn holds<K>(
    buffer: &Buffer<u64, K>,
    range: Range<usize>,
    value: impl Fn(usize) -> u64 + Sync,
) -> Result<bool> {
    let mut piece = vec![0; PIECE.min(range.len())];
    for first in range.clone().step_by(PIECE) {
        let piece = &mut piece[..PIECE.min(range.end - first)];
        buffer.read(first, &mut *piece)?;
        if !matches(piece, first, &value) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// `len` random words.
pub(crate) fn words(seed: u64, len: usize) -> Vec<u32> {
    (0..len).map(|index| noise(seed, index) as u32).collect()
}
