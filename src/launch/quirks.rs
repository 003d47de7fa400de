//! Self-tests for driver behaviour that would otherwise give wrong results in silence.

use std::sync::OnceLock;

use super::Kernel;
use crate::gpu::{Gpu, Result};
use crate::memory::locate;

/// Unchecked kernels skip the self-tests, so these do not recurse.
fn self_test(gpu: &Gpu) -> Result<Kernel> {
    // SAFETY: its one loop is bounded, and it indexes nothing.
    unsafe { gpu.kernel_unchecked(include_str!("../../shaders/self_test.wgsl")) }
}

fn once(answer: &OnceLock<bool>, test: impl FnOnce() -> Result<bool>) -> Result<bool> {
    match answer.get() {
        Some(known) => Ok(*known),
        None => test().map(|found| *answer.get_or_init(|| found)),
    }
}

/// Whether the driver ends loops after 65,535 iterations, as Mesa 22's software drivers do.
pub(super) fn cuts_loops(gpu: &Gpu) -> Result<bool> {
    const TURNS: u32 = 70_000;
    once(&gpu.quirks().cuts_loops, || {
        if !gpu.quirks().may_cut_loops {
            return Ok(false);
        }
        let kernel = self_test(gpu)?;
        let mut total = gpu.alloc::<u32>(1)?;
        gpu.unrecorded(|| {
            kernel.launch().entry("long_loop").value("turns", TURNS).bind("total", &mut total).groups(1).run()?;
            Ok(total.to_vec()? != [TURNS / 2 * (TURNS + 1)])
        })
    })
}

/// Whether kernels can use atomics on imported host memory.
pub(crate) fn host_atomics_work(gpu: &Gpu) -> Result<bool> {
    const GROUPS: u32 = 256;
    once(&gpu.quirks().host_atomics, || {
        let mut total = gpu.mapped::<u32>(1)?;
        if !locate(&total).direct {
            return Ok(false);
        }
        let kernel = self_test(gpu)?;
        gpu.unrecorded(|| {
            kernel.launch().entry("count").bind("total", &mut total).groups(GROUPS).run()?;
            Ok(total.host()? == [GROUPS * 96])
        })
    })
}
