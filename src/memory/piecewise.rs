//! Copies between device memory and what the host can only produce or take a piece at a time, such as a file.

use super::region::Region;
use super::route::DeviceEnd;
use super::transfer::{Download, chunk_bytes};
use crate::gpu::{AccessKind, Result};

impl Region {
    fn device_end(&self) -> DeviceEnd {
        DeviceEnd::of(self).expect("pieces go to and from device memory")
    }

    /// Has `produce` fill each piece of these whole words, given its offset.
    pub(crate) fn write_pieces(&self, mut produce: impl FnMut(u64, &mut [u8]) -> Result<()>) -> Result<()> {
        let end = self.device_end();
        let mut outcome = Ok(());
        if end.memory.has_own_pages() {
            end.memory.tracker.wait(None, AccessKind::Overwrite)?;
            end.memory.tracker.clear_faults(&self.byte_range());
            // SAFETY: all work on the buffer has ended, and the caller has it to itself.
            let fill = |mut pages: std::ptr::NonNull<[u8]>| outcome = produce(0, unsafe { pages.as_mut() });
            if end.memory.with_own_pages(self.offset_bytes, self.bytes, fill) {
                return outcome;
            }
        }
        let piece_bytes = chunk_bytes(end.gpu(), self.bytes);
        for start in (0..self.bytes).step_by(piece_bytes as usize) {
            end.gpu().stage_up(end.start().advanced(start), piece_bytes.min(self.bytes - start), |mut slot| {
                // SAFETY: a slot's bytes are initialised, and ours alone. A file's reader only writes them.
                let piece = unsafe { std::slice::from_raw_parts_mut(slot.as_raw_element_ptr().as_ptr(), slot.len()) };
                outcome = produce(start, piece);
            })?;
            outcome.clone()?;
        }
        Ok(())
    }

    /// Shows `consume` each piece, with its offset. The writes to it must have been waited for.
    pub(crate) fn read_pieces(&self, mut consume: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let end = self.device_end();
        let mut outcome = Ok(());
        // SAFETY: all writes to the buffer have ended, and the caller keeps new ones away.
        let show = |pages: std::ptr::NonNull<[u8]>| outcome = consume(0, unsafe { pages.as_ref() });
        if end.memory.has_own_pages() && end.memory.with_own_pages(self.offset_bytes, self.bytes, show) {
            return outcome;
        }
        let mut start = 0;
        Download::new(end.start(), self.bytes).finish(|piece| {
            consume(start, piece)?;
            start += piece.len() as u64;
            Ok(())
        })
    }
}
