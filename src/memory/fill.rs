//! Setting a range to one repeated value.

use super::region::Region;
use super::route::DeviceEnd;
use super::transfer::{WORD_BYTES, whole_words};
use crate::gpu::{AccessKind, ActivityKind, Result};
use crate::hardware::MIB;

/// About how much of the pattern is made once, and then copied.
const BLOCK_BYTES: u64 = MIB;

/// Repeats `value` over `region`, whose size is a multiple of it.
pub(super) fn fill(region: &Region, value: &[u8]) -> Result<()> {
    if region.usage().is_some() && region.can_defer() && !region.tasks().is_clear(AccessKind::Overwrite) {
        let (later, value) = (region.clone(), value.to_vec());
        return region.defer_write(None, move || fill(&later, &value));
    }
    region.tasks().wait(AccessKind::Overwrite)?;
    match DeviceEnd::of(region) {
        Some(target) => {
            let fill = || fill_on_device(&target, region.bytes, value);
            target.gpu().span(ActivityKind::Fill, "fill", region.bytes, fill)
        }
        None => {
            // SAFETY: it is settled, and the caller holds the only borrow of the buffer.
            let bytes = unsafe { region.for_host(AccessKind::Overwrite)?.as_mut() };
            let block = pattern(value, 0, block_bytes(value).min(region.bytes));
            for chunk in bytes.chunks_mut(block.len().max(1)) {
                chunk.copy_from_slice(&block[..chunk.len()]);
            }
            Ok(())
        }
    }
}

/// A multiple of both the value and a word, so that every block starts in the same phase.
fn block_bytes(value: &[u8]) -> u64 {
    BLOCK_BYTES.next_multiple_of(WORD_BYTES * value.len() as u64)
}

/// `bytes` of `value` repeated, from `start_bytes` on.
fn pattern(value: &[u8], start_bytes: u64, bytes: u64) -> Vec<u8> {
    let mut rotated = value.to_vec();
    rotated.rotate_left(start_bytes as usize % value.len());
    let mut repeated = rotated.repeat((bytes as usize).div_ceil(value.len()));
    repeated.truncate(bytes as usize);
    repeated
}

fn fill_on_device(target: &DeviceEnd, all_bytes: u64, value: &[u8]) -> Result<()> {
    let gpu = target.gpu();
    let body = whole_words(target.offset_bytes, all_bytes);
    for edge in [0..body.start, body.end..all_bytes].into_iter().filter(|edge| !edge.is_empty()) {
        target.upload(edge.start, &pattern(value, edge.start, edge.end - edge.start))?;
    }
    if body.is_empty() {
        return Ok(());
    }
    let bytes = body.end - body.start;
    let start = target.start().advanced(body.start);
    let overwrite = start.access(bytes, AccessKind::Overwrite);
    if value.iter().all(|byte| *byte == 0) {
        gpu.submit(&[overwrite], |encoder| encoder.clear_buffer(start.buffer, start.offset_bytes, Some(bytes)))?;
        return Ok(());
    }
    let block_bytes = block_bytes(value).min(bytes);
    let block = DeviceEnd::allocate(gpu, block_bytes)?;
    block.upload(0, &pattern(value, body.start, block_bytes))?;
    gpu.submit(&[block.start().access(block_bytes, AccessKind::Read), overwrite], |encoder| {
        for done in (0..bytes).step_by(block_bytes as usize) {
            let to = start.offset_bytes + done;
            encoder.copy_buffer_to_buffer(block.start().buffer, 0, start.buffer, to, block_bytes.min(bytes - done));
        }
    })?;
    Ok(())
}
