//! Self-tests for driver behaviour that would otherwise give wrong results in silence.

use std::sync::{Arc, OnceLock};

use wgpu::BufferUsages;

use super::host::Pages;
use super::{Builtin, Gpu, Result, release_to_host};

const WORD_BYTES: u64 = 4;

fn once(answer: &OnceLock<bool>, test: impl FnOnce() -> Result<bool>) -> Result<bool> {
    match answer.get() {
        Some(known) => Ok(*known),
        None => test().map(|found| *answer.get_or_init(|| found)),
    }
}

impl Gpu {
    /// Whether the driver ends loops after 65,535 iterations, as Mesa 22's software drivers do.
    pub(crate) fn cuts_loops(&self) -> Result<bool> {
        const TURNS: u32 = 70_000;
        once(&self.quirks().cuts_loops, || {
            if !self.quirks().may_cut_loops {
                return Ok(false);
            }
            let pipeline = self.builtin(Builtin::LongLoop)?;
            let total = self.create_buffer(WORD_BYTES, BufferUsages::STORAGE | BufferUsages::COPY_SRC)?;
            let turns = self.create_buffer_with(bytemuck::bytes_of(&TURNS), BufferUsages::UNIFORM)?;
            let readable = self.create_buffer(WORD_BYTES, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
            let test = self.submit(&[], |encoder| {
                let resources = [total.as_entire_binding(), turns.as_entire_binding()];
                self.dispatch_builtin(&mut encoder.begin_compute_pass(&Default::default()), pipeline, resources, 1);
                encoder.copy_buffer_to_buffer(&total, 0, &readable, 0, WORD_BYTES);
            })?;
            self.wait(test.ticket)?;
            let sum: u32 = self.read_mapped(&readable, WORD_BYTES, bytemuck::pod_read_unaligned)?;
            Ok(sum != TURNS / 2 * (TURNS + 1))
        })
    }

    /// Whether host and kernels see each other's writes, atomics included, in host memory that is imported or shared.
    pub(crate) fn has_host_atomics(&self) -> Result<bool> {
        const START: u32 = 7;
        const GROUPS: u32 = 256;
        /// What each workgroup of `count` adds.
        const GROUP_TOTAL: u32 = 96;
        once(&self.quirks().host_atomics, || {
            let pages = match self.imports_host_memory() {
                true => Some(Pages::new(WORD_BYTES)?),
                false => self.shared_pages(WORD_BYTES, BufferUsages::STORAGE),
            };
            let Some(pages) = pages.map(Arc::new) else { return Ok(false) };
            // SAFETY: nothing else has the pages yet.
            unsafe { pages.range(0, WORD_BYTES).as_mut() }.copy_from_slice(&START.to_ne_bytes());
            let Some(total) = self.import(&pages, WORD_BYTES, BufferUsages::STORAGE) else { return Ok(false) };
            let pipeline = self.builtin(Builtin::Count)?;
            let test = self.submit(&[], |encoder| {
                let resources = [total.as_entire_binding()];
                self.dispatch_builtin(
                    &mut encoder.begin_compute_pass(&Default::default()),
                    pipeline,
                    resources,
                    GROUPS,
                );
                release_to_host(encoder, &total);
            })?;
            self.wait(test.ticket)?;
            // SAFETY: the kernel has ended, and nothing else has the pages.
            let count: u32 = bytemuck::pod_read_unaligned(unsafe { pages.range(0, WORD_BYTES).as_ref() });
            Ok(count == START + GROUPS * GROUP_TOTAL)
        })
    }
}
