//! Staged transfers, in chunks, so that the host copies one while the GPU copies another.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use wgpu::WriteOnly;

use crate::gpu::staging::Arrival;
use crate::gpu::{AccessKind, BufferOffset, Gpu, MAX_BATCHED_BYTES, Result, Ticket, Tracker, host};

pub(super) const WORD_BYTES: u64 = wgpu::COPY_BUFFER_ALIGNMENT;

/// The part of a range that lies on whole words, as GPU copies must, relative to the range's start.
pub(super) fn whole_words(offset_bytes: u64, bytes: u64) -> Range<u64> {
    let head = (offset_bytes.next_multiple_of(WORD_BYTES) - offset_bytes).min(bytes);
    head..head + (bytes - head) / WORD_BYTES * WORD_BYTES
}

/// Enough chunks to hide the first and last, each large enough to hide its submission.
pub(super) fn chunk_bytes(gpu: &Gpu, bytes: u64) -> u64 {
    const CHUNKS: u64 = 32;
    let allowed = gpu.tuning().chunk_bytes();
    (bytes / CHUNKS).next_power_of_two().clamp(*allowed.start(), *allowed.end())
}

/// Queues a write of `data` at any offset. With `at_once`, no part of it is held back in the batch.
pub(super) fn upload(data: &[u8], target: BufferOffset<'_>, at_once: bool) -> Result<()> {
    let gpu = target.gpu;
    if data.len() <= MAX_BATCHED_BYTES {
        return gpu.write_small(target, data, at_once);
    }
    let bytes = data.len() as u64;
    let part = |range: &Range<u64>| &data[range.start as usize..range.end as usize];
    let body = whole_words(target.offset_bytes, bytes);
    for edge in [0..body.start, body.end..bytes].into_iter().filter(|edge| !edge.is_empty()) {
        gpu.write_small(target.advanced(edge.start), part(&edge), false)?;
    }
    let mut next = target.advanced(body.start);
    for chunk in part(&body).chunks(chunk_bytes(gpu, bytes) as usize) {
        gpu.stage_up(next, chunk.len() as u64, |slot| host::copy(chunk, slot, gpu.busy_cores()))?;
        next = next.advanced(chunk.len() as u64);
    }
    Ok(())
}

/// A read of any range of a GPU buffer, with some of its chunks already queued.
pub(super) struct Download {
    gpu: Gpu,
    buffer: wgpu::Buffer,
    tracker: Arc<Tracker>,
    /// The tracked memory that it is for, and the offset there. Faults then pass to that memory, and do not end the read.
    target: Option<(Arc<Tracker>, u64)>,
    wanted: Range<u64>,
    /// The rest of `wanted`, widened to whole words.
    unqueued: Range<u64>,
    chunk_bytes: u64,
    /// Each with the part of it that is wanted.
    queued: VecDeque<(Arrival, Range<usize>)>,
}

impl Download {
    pub(super) fn new(source: BufferOffset<'_>, bytes: u64) -> Self {
        let wanted = source.offset_bytes..source.offset_bytes + bytes;
        Self {
            gpu: source.gpu.clone(),
            buffer: source.buffer.clone(),
            tracker: source.tracker.clone(),
            target: None,
            unqueued: wanted.start / WORD_BYTES * WORD_BYTES..wanted.end.next_multiple_of(WORD_BYTES),
            wanted,
            chunk_bytes: chunk_bytes(source.gpu, bytes),
            queued: VecDeque::new(),
        }
    }

    pub(super) fn towards(self, tracker: &Arc<Tracker>, offset_bytes: u64) -> Self {
        Self { target: Some((tracker.clone(), offset_bytes)), ..self }
    }

    pub(super) fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// Whether it takes one submission, so that no other work can come between its parts.
    pub(super) fn is_one_chunk(&self) -> bool {
        self.unqueued.end - self.unqueued.start <= self.chunk_bytes
    }

    pub(super) fn queue_all(&mut self) -> Result<()> {
        self.queue(usize::MAX)
    }

    /// Queues chunks until `depth` are in flight.
    fn queue(&mut self, depth: usize) -> Result<()> {
        while self.queued.len() < depth && !self.unqueued.is_empty() {
            let chunk = self.unqueued.start..self.unqueued.end.min(self.unqueued.start + self.chunk_bytes);
            let wanted = chunk.start.max(self.wanted.start)..chunk.end.min(self.wanted.end);
            let mut accesses = vec![self.tracker.access(wanted.clone(), AccessKind::Read)];
            if let Some((tracker, offset_bytes)) = &self.target {
                let start = offset_bytes + (wanted.start - self.wanted.start);
                accesses.push(tracker.access(start..start + (wanted.end - wanted.start), AccessKind::Overwrite));
            }
            let source = BufferOffset {
                gpu: &self.gpu,
                buffer: &self.buffer,
                tracker: &self.tracker,
                offset_bytes: chunk.start,
            };
            let arrival = self.gpu.stage_down(source, chunk.end - chunk.start, &accesses)?;
            self.queued
                .push_back((arrival, (wanted.start - chunk.start) as usize..(wanted.end - chunk.start) as usize));
            self.unqueued.start = chunk.end;
        }
        Ok(())
    }

    pub(super) fn last_ticket(&self) -> Ticket {
        self.queued.back().map(|(arrival, _)| arrival.submission.ticket).unwrap_or_default()
    }

    /// Shows the wanted bytes to `consume`, in order.
    pub(super) fn finish(&mut self, mut consume: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let depth = self.gpu.tuning().download_depth();
        loop {
            self.queue(depth)?;
            let Some((arrival, wanted)) = self.queued.pop_front() else { return Ok(()) };
            if self.target.is_none() {
                arrival.submission.finish(&self.gpu)?;
            }
            self.gpu.receive(arrival, |chunk| consume(&chunk[wanted]))??;
        }
    }

    pub(super) fn finish_into(&mut self, mut target: WriteOnly<'_, [u8]>) -> Result<()> {
        let gpu = self.gpu.clone();
        self.finish(|chunk| {
            let part;
            (part, target) = std::mem::take(&mut target).split_at(chunk.len());
            host::copy(chunk, part, gpu.busy_cores());
            Ok(())
        })
    }
}
