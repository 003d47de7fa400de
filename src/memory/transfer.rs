//! Staged transfers, in chunks, so that the host copies one while the GPU copies another.

use std::collections::VecDeque;
use std::ops::Range;

use wgpu::WriteOnly;

use crate::gpu::staging::{Arrival, DEPTH};
use crate::gpu::{Gpu, MAX_BATCHED_BYTES, Result, Ticket, host};

const WORD_BYTES: u64 = wgpu::COPY_BUFFER_ALIGNMENT;

/// A position in a wgpu buffer.
#[derive(Clone, Copy)]
pub(super) struct BufferOffset<'a> {
    pub(super) gpu: &'a Gpu,
    pub(super) buffer: &'a wgpu::Buffer,
    pub(super) offset_bytes: u64,
}

impl<'a> BufferOffset<'a> {
    pub(super) fn new(gpu: &'a Gpu, buffer: &'a wgpu::Buffer, offset_bytes: u64) -> Self {
        Self { gpu, buffer, offset_bytes }
    }

    pub(super) fn advanced(self, bytes: u64) -> Self {
        Self { offset_bytes: self.offset_bytes + bytes, ..self }
    }
}

/// The part of a range that lies on whole words, as GPU copies must, relative to the range's start.
pub(super) fn whole_words(offset_bytes: u64, bytes: u64) -> Range<u64> {
    let head = (offset_bytes.next_multiple_of(WORD_BYTES) - offset_bytes).min(bytes);
    head..head + (bytes - head) / WORD_BYTES * WORD_BYTES
}

/// Enough chunks to hide the first and last, each large enough to hide its submission.
fn chunk_bytes(gpu: &Gpu, bytes: u64) -> u64 {
    const CHUNKS: u64 = 8;
    let allowed = gpu.tuning().chunk_bytes();
    (bytes / CHUNKS).next_power_of_two().clamp(*allowed.start(), *allowed.end())
}

/// Queues a write of `data` at any offset. With `at_once`, no part of it is held back in the batch.
pub(super) fn upload(data: &[u8], target: BufferOffset<'_>, at_once: bool) -> Result<Ticket> {
    let BufferOffset { gpu, buffer, offset_bytes } = target;
    if data.len() <= MAX_BATCHED_BYTES {
        return gpu.write_small(buffer, offset_bytes, data, at_once).map(|()| Ticket::BATCHED);
    }
    let body = whole_words(offset_bytes, data.len() as u64);
    for edge in [0..body.start, body.end..data.len() as u64].into_iter().filter(|edge| !edge.is_empty()) {
        gpu.write_small(buffer, offset_bytes + edge.start, &data[edge.start as usize..edge.end as usize], false)?;
    }
    let (mut at, mut ticket) = (offset_bytes + body.start, Ticket::default());
    for chunk in data[body.start as usize..body.end as usize].chunks(chunk_bytes(gpu, data.len() as u64) as usize) {
        ticket =
            gpu.stage_up(buffer, at, chunk.len() as u64, |slot| host::copy(chunk, slot, gpu.tuning().copying_cores()))?;
        at += chunk.len() as u64;
    }
    Ok(ticket)
}

/// A read of any range of a GPU buffer, with some of its chunks already queued.
pub(super) struct Download {
    gpu: Gpu,
    buffer: wgpu::Buffer,
    wanted: Range<u64>,
    /// The rest of `wanted`, widened to whole words.
    unqueued: Range<u64>,
    chunk_bytes: u64,
    queued: VecDeque<(u64, Arrival)>,
}

impl Download {
    pub(super) fn new(source: BufferOffset<'_>, bytes: u64) -> Self {
        let wanted = source.offset_bytes..source.offset_bytes + bytes;
        Self {
            gpu: source.gpu.clone(),
            buffer: source.buffer.clone(),
            unqueued: wanted.start / WORD_BYTES * WORD_BYTES..wanted.end.next_multiple_of(WORD_BYTES),
            wanted,
            chunk_bytes: chunk_bytes(source.gpu, bytes),
            queued: VecDeque::new(),
        }
    }

    /// Queues chunks until `depth` are in flight.
    pub(super) fn queue(&mut self, depth: usize) -> Result<()> {
        while self.queued.len() < depth && !self.unqueued.is_empty() {
            let (start, bytes) = (self.unqueued.start, self.chunk_bytes.min(self.unqueued.end - self.unqueued.start));
            self.queued.push_back((start, self.gpu.stage_down(&self.buffer, start, bytes)?));
            self.unqueued.start += bytes;
        }
        Ok(())
    }

    pub(super) fn last_queued(&self) -> (&Gpu, Ticket) {
        (&self.gpu, self.queued.back().map(|(_, arrival)| arrival.ticket()).unwrap_or_default())
    }

    /// Waits for the chunks that are queued.
    pub(super) fn wait(&self) -> Result<()> {
        self.gpu.wait(self.last_queued().1)
    }

    /// Shows the wanted bytes to `consume`, in order.
    pub(super) fn finish(&mut self, mut consume: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        loop {
            self.queue(DEPTH)?;
            let Some((start, arrival)) = self.queued.pop_front() else { return Ok(()) };
            self.gpu.receive(arrival, |chunk| {
                let end = (self.wanted.end - start).min(chunk.len() as u64);
                consume(&chunk[self.wanted.start.saturating_sub(start) as usize..end as usize])
            })??;
        }
    }

    pub(super) fn finish_into(&mut self, mut target: WriteOnly<'_, [u8]>) -> Result<()> {
        // Where all chunks are queued at once, a software driver soon finishes, and its core is free for full ones.
        let is_brief =
            (self.chunk_bytes..=DEPTH as u64 * self.chunk_bytes).contains(&(self.wanted.end - self.wanted.start));
        let busy_cores = if is_brief { 0 } else { self.gpu.tuning().copying_cores() };
        self.finish(|chunk| {
            let part;
            (part, target) = std::mem::take(&mut target).split_at(chunk.len());
            host::copy(chunk, part, busy_cores);
            Ok(())
        })
    }
}
