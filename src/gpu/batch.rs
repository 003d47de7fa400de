//! Small writes, held back until the next submission and then sent together.

use std::collections::HashMap;

use bytemuck::{Pod, Zeroable};
use wgpu::BufferUsages;

use super::{AccessKind, BufferOffset, Builtin, Error, Gpu, Result, Ticket};

/// The largest write that joins a batch.
pub(crate) const MAX_BATCHED_BYTES: usize = 16 << 10;
/// A batch is sent once it holds this much. It also keeps a scatter within one dispatch.
const FULL_BYTES: usize = 2 << 20;
/// What each buffer in a batch costs until it is submitted: wgpu gives its writes a page of staging.
const TARGET_BYTES: usize = 4 << 10;
/// The least that one write counts for, which is what it costs to list.
const LEAST_WRITE_BYTES: usize = 8;
/// Up to this many writes to a buffer cost less as wgpu's own than as a batch.
const FEW_WRITES: usize = 4;
/// A kernel beats copy commands for many writes of up to this mean size.
const SCATTER_MEAN_BYTES: usize = 128;
const SCATTER_MIN_WRITES: usize = 256;
/// How much of a target is bound at once; within every adapter's binding limit.
const WINDOW_WORDS: u64 = 1 << 24;

#[derive(Default)]
pub(super) struct Batch {
    targets: HashMap<wgpu::Buffer, Writes>,
    /// The memory that writes hold until the next submission, here or in wgpu's queue.
    unsent_bytes: usize,
    /// The last submission that a full batch caused.
    last_full: Ticket,
}

/// Writes to one buffer, in order: their offsets and lengths, and their bytes end to end.
#[derive(Default)]
struct Writes {
    places: Vec<(u64, usize)>,
    data: Vec<u8>,
}

/// `Patch` in `scatter.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Patch {
    word: u32,
    keep: u32,
    bits: u32,
}

impl Gpu {
    /// Writes `data` at any byte offset. With `at_once`, it also precedes submissions made directly to wgpu.
    pub(crate) fn write_small(&self, target: BufferOffset<'_>, data: &[u8], at_once: bool) -> Result<()> {
        self.check_alive()?;
        let is_aligned = is_aligned(target.offset_bytes, data.len());
        let needed = if is_aligned { BufferUsages::COPY_DST } else { BufferUsages::STORAGE };
        if !target.buffer.usage().contains(needed) {
            return Err(Error::Unsupported(format!("this write needs a wgpu buffer created with {needed:?}")));
        }
        self.catch_up(target.tracker)?;
        let mut batch = self.0.stream.batch.lock();
        batch.push(target.buffer, target.offset_bytes, data);
        target.access(data.len() as u64, AccessKind::Overwrite).record_batched_write(self);
        let is_full = batch.unsent_bytes >= FULL_BYTES;
        drop(batch);
        if is_full {
            self.send_full_batch()
        } else if at_once {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Waits for the full batch before it, so that a host that only writes cannot run ahead without bound.
    fn send_full_batch(&self) -> Result<()> {
        let ticket = self.mark()?;
        let earlier = std::mem::replace(&mut self.0.stream.batch.lock().last_full, ticket);
        self.wait(earlier)
    }

    /// Hands batched writes to wgpu, before a buffer is used behind gpumem's back.
    pub(crate) fn flush(&self) -> Result<()> {
        self.flush_batch(&mut *self.lock_stream()?)
    }

    pub(super) fn flush_batch(&self, batch: &mut Batch) -> Result<()> {
        self.guarded(|| match batch.flush(self)? {
            Some(commands) => self.send(batch, Some(commands)).map(drop),
            None => Ok(()),
        })?
    }
}

fn is_aligned(offset_bytes: u64, bytes: usize) -> bool {
    offset_bytes.is_multiple_of(4) && bytes.is_multiple_of(4)
}

impl Batch {
    fn push(&mut self, target: &wgpu::Buffer, offset_bytes: u64, data: &[u8]) {
        self.unsent_bytes += data.len().max(LEAST_WRITE_BYTES);
        match self.targets.get_mut(target) {
            Some(writes) => writes.push(offset_bytes, data),
            None => {
                self.unsent_bytes += TARGET_BYTES;
                self.targets.entry(target.clone()).or_default().push(offset_bytes, data);
            }
        }
    }

    /// Whether there are writes that wgpu has not been given.
    pub(super) fn has_writes(&self) -> bool {
        !self.targets.is_empty()
    }

    pub(super) fn has_unsent_writes(&self) -> bool {
        self.unsent_bytes > 0
    }

    /// Every submission follows a flush, and takes the writes in wgpu's queue with it.
    pub(super) fn note_sent(&mut self) {
        self.unsent_bytes = 0;
    }

    /// Empties the batch into wgpu's queue, and returns any commands that must be submitted next. If that fails, all
    /// writes are kept for another try.
    pub(super) fn flush(&mut self, gpu: &Gpu) -> Result<Option<wgpu::CommandBuffer>> {
        let mut encoder = None;
        for (target, writes) in &self.targets {
            let count = writes.places.len();
            let aligned = writes.places.iter().all(|&(offset, bytes)| is_aligned(offset, bytes));
            if aligned && count <= FEW_WRITES {
                writes.iter().for_each(|(offset, data)| gpu.queue().write_buffer(target, offset, data));
                continue;
            }
            let encoder = encoder.get_or_insert_with(|| gpu.device().create_command_encoder(&Default::default()));
            let tiny = count >= SCATTER_MIN_WRITES && writes.data.len() <= count * SCATTER_MEAN_BYTES;
            if !aligned || (tiny && target.usage().contains(BufferUsages::STORAGE)) {
                scatter(gpu, encoder, target, writes)?;
                continue;
            }
            let staged = gpu.create_buffer_with(&writes.data, BufferUsages::COPY_SRC)?;
            let mut from = 0;
            for &(offset, bytes) in &writes.places {
                encoder.copy_buffer_to_buffer(&staged, from, target, offset, bytes as u64);
                from += bytes as u64;
            }
        }
        self.targets.clear();
        Ok(encoder.map(wgpu::CommandEncoder::finish))
    }
}

impl Writes {
    fn push(&mut self, offset_bytes: u64, data: &[u8]) {
        self.data.extend_from_slice(data);
        match self.places.last_mut() {
            Some((start, bytes)) if *start + *bytes as u64 == offset_bytes => *bytes += data.len(),
            _ => self.places.push((offset_bytes, data.len())),
        }
    }

    fn iter(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.places.iter().scan(&self.data[..], |rest, &(offset, bytes)| Some((offset, rest.split_off(..bytes)?)))
    }

    /// One patch for each word touched, in address order, with the window that holds it. Later writes win.
    fn patches(&self) -> Vec<(u32, Patch)> {
        let mut patches = Vec::with_capacity(self.data.len() / 4 + self.places.len());
        for (mut offset, mut data) in self.iter() {
            while !data.is_empty() {
                let start = (offset % 4) as usize;
                let end = 4.min(start + data.len());
                let mut keep = [0xff; 4];
                let mut bits = [0; 4];
                keep[start..end].fill(0);
                bits[start..end].copy_from_slice(&data[..end - start]);
                let word = (offset / 4 % WINDOW_WORDS) as u32;
                let patch = Patch { word, keep: u32::from_le_bytes(keep), bits: u32::from_le_bytes(bits) };
                patches.push(((offset / 4 / WINDOW_WORDS) as u32, patch));
                offset += (end - start) as u64;
                data = &data[end - start..];
            }
        }
        patches.sort_by_key(|(window, patch)| (*window, patch.word));
        patches.dedup_by(|(later_window, later), (window, earlier)| {
            let same = (*window, earlier.word) == (*later_window, later.word);
            if same {
                earlier.keep &= later.keep;
                earlier.bits = (earlier.bits & later.keep) | later.bits;
            }
            same
        });
        patches
    }
}

fn scatter(gpu: &Gpu, encoder: &mut wgpu::CommandEncoder, target: &wgpu::Buffer, writes: &Writes) -> Result<()> {
    let pipeline = gpu.builtin(Builtin::Scatter)?;
    let mut pass = encoder.begin_compute_pass(&Default::default());
    for window in writes.patches().chunk_by(|a, b| a.0 == b.0) {
        let patches: Vec<Patch> = window.iter().map(|(_, patch)| *patch).collect();
        let source = gpu.create_buffer_with(bytemuck::cast_slice(&patches), BufferUsages::STORAGE)?;
        let offset = u64::from(window[0].0) * WINDOW_WORDS * 4;
        let size = wgpu::BufferSize::new((target.size() - offset).min(WINDOW_WORDS * 4));
        let words = wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: target, offset, size });
        let groups = patches.len().div_ceil(64) as u32;
        gpu.dispatch_builtin(&mut pass, pipeline, [source.as_entire_binding(), words], groups);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_bytes_win_within_a_word() {
        let mut writes = Writes::default();
        writes.push(3, &[1, 2, 3]);
        writes.push(WINDOW_WORDS * 4 + 4, &[9]);
        writes.push(5, &[4, 5]);
        let patch = |word, keep, bits| Patch { word, keep, bits };
        let expected =
            [(0, patch(0, 0x00ff_ffff, 0x0100_0000)), (0, patch(1, 0xff00_0000, 0x05_0402)), (1, patch(1, !0xff, 9))];
        assert_eq!(writes.patches(), expected);
    }
}
