//! Brings the GPU's clocks up before measuring, and finds roughly how fast it is, which the probes' sizes follow.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::check::Expected;
use super::kernels::{Kernels, wgsl};
use super::queue::Queue;
use crate::gpu::{Error, Result};
use crate::hardware::MIB;
use crate::launch::{Kernel, Launch};
use crate::memory::{DeviceBuffer, Slice};

const LANES: u32 = 64;
pub(crate) const STEPS_A_TURN: u32 = 4;
/// Within the loop limit of Mesa 22.
pub(crate) const MAX_TURNS: u32 = 32_768;
/// Long enough that submitting is a small part of the wall time.
const RUN_SECONDS: f64 = 0.01;
/// A kernel has settled once a run is no faster than this share of the best so far.
const STEADY: f64 = 0.98;
/// Timestamps that never cover this much of a long run's wall time are wrong.
const LEAST_AGREEMENT: f64 = 0.5;

/// The twin of `ramp.wgsl`, for `threads` invocations.
pub(crate) fn spun(threads: u64, turns: u32, idle_bits: u32) -> Expected {
    // All lanes at once, which the compiler can vectorise.
    let mut spun: Vec<u32> = (1..=LANES).collect();
    for _ in 0..STEPS_A_TURN * turns {
        spun.iter_mut().for_each(|x| *x = (*x ^ (*x >> 13)).wrapping_mul(0x9e37_79b1));
    }
    if idle_bits == 0 {
        return Expected::Repeating(spun);
    }
    Expected::sampled(threads, |id| match (id & idle_bits).count_ones() % 2 {
        0 => spun[(id % LANES) as usize],
        _ => id % LANES + 1,
    })
}

/// Arithmetic that keeps every core busy.
pub(crate) struct Spinner {
    kernel: Kernel,
    ends: DeviceBuffer<u32>,
    pub(crate) turns: u32,
}

impl Spinner {
    pub(crate) fn new(kernels: &Kernels, threads: u64) -> Result<Self> {
        Ok(Self {
            kernel: kernels.get(wgsl!("ramp.wgsl"), &[])?,
            ends: kernels.gpu().alloc(threads as usize)?,
            turns: 1,
        })
    }

    pub(crate) fn launch(&mut self) -> Launch<'_> {
        let threads = self.ends.len();
        self.kernel.launch().value("given", [self.turns, 0]).bind("ends", &mut self.ends).threads(threads)
    }

    /// Makes later launches about `factor` times as long.
    pub(crate) fn scale(&mut self, factor: f64) {
        self.turns = ((f64::from(self.turns) * factor).ceil() as u32).clamp(1, MAX_TURNS);
    }

    /// Its output, and what that must be.
    pub(crate) fn output(&self) -> Result<(Slice<'_, u32>, Expected)> {
        Ok((self.ends.slice(..)?, spun(self.ends.len() as u64, self.turns, 0)))
    }
}

/// Runs a fixed kernel of `threads` until it stops getting faster, and for `least_seconds`. Returns its steps a second.
pub(crate) fn ramp_up(kernels: &Kernels, threads: u64, least_seconds: f64, interrupted: &AtomicBool) -> Result<f64> {
    const MOST_GROWTH: f64 = 8.0;
    let start = Instant::now();
    let mut spinner = Spinner::new(kernels, threads)?;
    spinner.launch().time_batch(1)?;
    let mut best_seconds = f64::INFINITY;
    let mut best_wall_seconds = f64::INFINITY;
    let mut best_agreement = 0.0_f64;
    loop {
        if interrupted.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        let wall = Instant::now();
        let seconds = spinner.launch().time_batch(1)?.seconds;
        let wall_seconds = wall.elapsed().as_secs_f64();
        best_agreement = best_agreement.max(seconds / wall_seconds);
        if wall_seconds < RUN_SECONDS && spinner.turns < MAX_TURNS {
            spinner.scale((1.2 * RUN_SECONDS / wall_seconds).min(MOST_GROWTH));
            best_seconds = f64::INFINITY;
            best_wall_seconds = f64::INFINITY;
            continue;
        }
        let is_steady = seconds > STEADY * best_seconds;
        best_seconds = best_seconds.min(seconds);
        best_wall_seconds = best_wall_seconds.min(wall_seconds);
        if is_steady && start.elapsed().as_secs_f64() >= least_seconds {
            break;
        }
    }
    // Some drivers give a wrong tick length, or stamp the recording of work and not its running.
    if best_agreement < LEAST_AGREEMENT {
        kernels.gpu().distrust_timestamps();
    }
    Ok((threads * u64::from(STEPS_A_TURN * spinner.turns)) as f64 / best_wall_seconds)
}

/// Roughly the bytes a second that a kernel writes to device memory. Round trips count, so it errs on the slow side.
pub(crate) fn write_rate(queue: &mut Queue) -> Result<f64> {
    const BYTES: u64 = 16 * MIB;
    const ENOUGH_SECONDS: f64 = 0.008;
    let mut words = queue.gpu().alloc::<u32>(BYTES as usize / 4)?;
    let mut fill = |queue: &mut Queue, times: u32| {
        let start = Instant::now();
        for _ in 0..times {
            queue.generate(words.slice_mut(..)?, 0, 0, u32::MAX)?;
        }
        words.wait().map(|()| start.elapsed().as_secs_f64())
    };
    // The first compiles the kernel and touches the pages.
    fill(queue, 1)?;
    let mut times = 1;
    loop {
        let seconds = fill(queue, times)?;
        if seconds >= ENOUGH_SECONDS {
            return Ok((u64::from(times) * BYTES) as f64 / seconds.min(fill(queue, times)?));
        }
        times *= 2;
    }
}
