//! Reused staging buffers, through which ordinary host memory reaches the GPU and comes back.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use wgpu::{BufferUsages, WriteOnly};

use super::host::Pages;
use super::{Access, AccessKind, BufferOffset, Error, Gpu, Result, Submission, Ticket, release_to_host};

/// Slots of one size and direction that are kept, which is also how many chunks can be in flight.
pub(crate) const DEPTH: usize = 4;
const SMALLEST_SLOT_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SlotDirection {
    Up,
    Down,
}

/// Idle slots, oldest first.
#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<Slot>>);

/// Imported pages where possible: wgpu's `MAP_WRITE` buffers may lie across the bus.
struct Slot {
    buffer: wgpu::Buffer,
    pages: Option<Arc<Pages>>,
    direction: SlotDirection,
    busy_until: Ticket,
}

/// A chunk on its way to the host.
pub(crate) struct Arrival {
    slot: Slot,
    bytes: u64,
    pub(crate) submission: Submission,
}

impl Gpu {
    /// Queues a write of `bytes`, which `fill` produces, to a word-aligned range of `target`.
    pub(crate) fn stage_up(
        &self,
        target: BufferOffset<'_>,
        bytes: u64,
        fill: impl FnOnce(WriteOnly<'_, [u8]>),
    ) -> Result<()> {
        let mut slot = self.take_slot(SlotDirection::Up, bytes)?;
        self.wait(slot.busy_until)?;
        match &slot.pages {
            // SAFETY: the slot has left the pool, so it is ours alone, and the GPU has finished with it.
            Some(pages) => fill(unsafe { WriteOnly::new(pages.range(0, bytes)) }),
            None => {
                self.map(&slot.buffer, wgpu::MapMode::Write, bytes)?;
                fill(slot.buffer.get_mapped_range_mut(..bytes).map_err(|_| Error::DeviceLost)?.slice(..));
                self.guarded(|| slot.buffer.unmap())?;
            }
        }
        let submission = self.submit(&[target.access(bytes, AccessKind::Overwrite)], |encoder| {
            encoder.copy_buffer_to_buffer(&slot.buffer, 0, target.buffer, target.offset_bytes, bytes);
        })?;
        self.occupy(&mut slot, submission.ticket);
        self.return_slot(slot);
        Ok(())
    }

    /// Queues a read of a word-aligned range of `source`. `accesses` say which of its bytes are wanted, and where for.
    pub(crate) fn stage_down(&self, source: BufferOffset<'_>, bytes: u64, accesses: &[Access<'_>]) -> Result<Arrival> {
        let mut slot = self.take_slot(SlotDirection::Down, bytes)?;
        let submission = self.submit(accesses, |encoder| {
            encoder.copy_buffer_to_buffer(source.buffer, source.offset_bytes, &slot.buffer, 0, bytes);
            if slot.pages.is_some() {
                release_to_host(encoder, &slot.buffer);
            }
        })?;
        self.occupy(&mut slot, submission.ticket);
        Ok(Arrival { slot, bytes, submission })
    }

    /// Waits for a chunk and shows it to `read`.
    pub(crate) fn receive<R>(&self, arrival: Arrival, read: impl FnOnce(&[u8]) -> R) -> Result<R> {
        let Arrival { slot, bytes, .. } = arrival;
        self.wait(slot.busy_until)?;
        let value = match &slot.pages {
            // SAFETY: as in `stage_up`.
            Some(pages) => read(unsafe { pages.range(0, bytes).as_ref() }),
            None => self.read_mapped(&slot.buffer, bytes, read)?,
        };
        self.return_slot(slot);
        Ok(value)
    }

    /// An idle slot, a new one, or, when [`DEPTH`] are in flight, the one that will be idle first.
    fn take_slot(&self, direction: SlotDirection, bytes: u64) -> Result<Slot> {
        let capacity = bytes.next_power_of_two().max(SMALLEST_SLOT_BYTES);
        {
            let mut pool = self.0.staging.0.lock();
            let fits = |slot: &Slot| slot.is_class(direction, capacity);
            if let Some(oldest) = pool.iter().position(fits)
                && (pool.iter().filter(|slot| fits(slot)).count() >= DEPTH || self.is_done(pool[oldest].busy_until)?)
            {
                return Ok(pool.remove(oldest));
            }
        }
        let (copy, map) = match direction {
            SlotDirection::Up => (BufferUsages::COPY_SRC, BufferUsages::MAP_WRITE),
            SlotDirection::Down => (BufferUsages::COPY_DST, BufferUsages::MAP_READ),
        };
        let pages = self.imports_host_memory().then(|| Pages::new(capacity).map(Arc::new)).transpose()?;
        let (buffer, pages) = match pages.as_ref().and_then(|pages| self.import(pages, capacity, copy)) {
            Some(buffer) => (buffer, pages),
            None => (self.create_buffer(capacity, copy | map)?, None),
        };
        Ok(Slot { buffer, pages, direction, busy_until: Ticket::default() })
    }

    fn occupy(&self, slot: &mut Slot, ticket: Ticket) {
        slot.busy_until = ticket;
        self.0.stream.last_staged.fetch_max(ticket.0, Ordering::Relaxed);
    }

    fn return_slot(&self, slot: Slot) {
        let mut pool = self.0.staging.0.lock();
        if pool.iter().filter(|other| other.is_class(slot.direction, slot.buffer.size())).count() < DEPTH {
            pool.push(slot);
        }
    }
}

impl Slot {
    fn is_class(&self, direction: SlotDirection, capacity_bytes: u64) -> bool {
        self.direction == direction && self.buffer.size() == capacity_bytes
    }
}
