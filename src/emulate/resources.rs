//! The memory that an emulated launch works on.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;

use crate::gpu::Result;
use crate::gpu::host::zeroed_vec;
use crate::memory::{Sampling, TextureShape};

/// What one thread copies at a time.
const COPIED_BYTES: usize = 1 << 20;

fn is_zero(bytes: &[u8]) -> bool {
    const ZEROS: [u8; 4096] = [0; _];
    bytes.chunks(ZEROS.len()).all(|chunk| *chunk == ZEROS[..chunk.len()])
}

/// Bytes that workgroups on several threads may touch at once.
pub(crate) struct Memory {
    words: Vec<AtomicU32>,
    bytes: usize,
}

impl Memory {
    pub(crate) fn zeroed(bytes: usize) -> Result<Self> {
        Ok(Self { words: zeroed_vec(bytes.div_ceil(size_of::<u32>()))?, bytes })
    }

    pub(crate) fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut memory = Self::zeroed(bytes.len())?;
        let pieces = memory.bytes_mut().par_chunks_mut(COPIED_BYTES).zip(bytes.par_chunks(COPIED_BYTES));
        // Zeros that are never written take no memory.
        pieces.filter(|(_, source)| !is_zero(source)).for_each(|(target, source)| target.copy_from_slice(source));
        Ok(memory)
    }

    pub(crate) fn words(&self) -> &[AtomicU32] {
        &self.words
    }

    pub(crate) fn len_bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: an `AtomicU32` is laid out as a `u32`, any bytes are valid for both, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.words.as_mut_ptr().cast(), self.bytes) }
    }

    pub(crate) fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = zeroed_vec(self.words.len() * size_of::<u32>())?;
        let words = bytes.as_chunks_mut().0.par_iter_mut().zip(&self.words);
        words.with_min_len(COPIED_BYTES).for_each(|(target, word)| *target = word.load(Relaxed).to_ne_bytes());
        bytes.truncate(self.bytes);
        Ok(bytes)
    }

    fn duplicate(&self) -> Result<Self> {
        let mut twin = Self::zeroed(self.bytes)?;
        let words = COPIED_BYTES / size_of::<u32>();
        twin.words.par_chunks_mut(words).zip(self.words.par_chunks(words)).for_each(|(target, source)| {
            for (target, source) in target.iter_mut().zip(source) {
                *target.get_mut() = source.load(Relaxed);
            }
        });
        Ok(twin)
    }
}

/// What is in one slot. `memory` is a position in [`Resources::memories`].
#[derive(Clone, Copy, Debug)]
pub(crate) enum Binding {
    Buffer { memory: usize, offset_bytes: u64, bytes: u64 },
    Texture { memory: usize, shape: TextureShape },
    Sampler(Sampling),
}

/// All that a launch runs on.
#[derive(Clone)]
pub(crate) struct Resources {
    /// One for each of the entry point's variables, in their order.
    pub(crate) bindings: Vec<Binding>,
    pub(crate) memories: Vec<Arc<Memory>>,
    pub(crate) groups: [u32; 3],
}

impl Resources {
    /// The same, with its own copies of the memories that are `written`.
    pub(crate) fn fork(&self, written: &[usize]) -> Result<Self> {
        let mut fork = self.clone();
        for memory in written {
            fork.memories[*memory] = Arc::new(self.memories[*memory].duplicate()?);
        }
        Ok(fork)
    }
}
