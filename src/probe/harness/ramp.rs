//! Brings the GPU's clocks up before measuring, and sees afterwards whether they stayed there.

use std::time::Instant;

use super::context::{Context, wgsl};
use super::lanes::filling_threads;
use crate::gpu::{Error, Gpu, Result};
use crate::launch::{Kernel, Launch};
use crate::memory::DeviceBuffer;

const LANES: u32 = 64;
/// Within the loop limit of Mesa 22.
pub(crate) const MAX_TURNS: u32 = 32_768;
/// Long enough that submitting is a small part of the wall time.
const RUN_SECONDS: f64 = 0.01;

/// The twin of `ramp.wgsl`.
pub(crate) fn has_spun(ends: &[u32], turns: u32, idle_bits: u32) -> bool {
    let spin = |x: u32, _| (x ^ (x >> 13)).wrapping_mul(0x9e37_79b1);
    let spun: Vec<u32> = (1..=LANES).map(|start| (0..4 * turns).fold(start, spin)).collect();
    ends.iter().zip(0_u32..).all(|(end, id)| match (id & idle_bits).count_ones() % 2 {
        0 => *end == spun[(id % LANES) as usize],
        _ => *end == id % LANES + 1,
    })
}

/// Arithmetic that keeps every core busy.
pub(crate) struct Spinner {
    kernel: Kernel,
    ends: DeviceBuffer<u32>,
    turns: u32,
}

impl Spinner {
    pub(crate) fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self {
            kernel: wgsl!("ramp.wgsl").compile(gpu, &[])?,
            ends: gpu.alloc(filling_threads(gpu) as usize)?,
            turns: 64,
        })
    }

    pub(crate) fn launch(&mut self) -> Launch<'_> {
        let threads = self.ends.len();
        self.kernel.launch().value("given", [self.turns, 0]).bind("ends", &mut self.ends).threads(threads)
    }

    /// Makes later launches about `factor` times as long.
    pub(crate) fn scale(&mut self, factor: f64) {
        self.turns = ((f64::from(self.turns) * factor) as u32).clamp(1, MAX_TURNS);
    }

    pub(crate) fn is_correct(&self) -> Result<bool> {
        Ok(has_spun(&self.ends.to_vec()?, self.turns, 0))
    }

    fn least_seconds(&mut self) -> Result<f64> {
        let least = (0..3)
            .try_fold(f64::INFINITY, |least, _| Ok::<_, Error>(least.min(self.launch().time_batch(1)?.seconds)))?;
        self.is_correct()?.then_some(least).ok_or_else(|| Error::WrongResult { what: "the warm-up kernel".into() })
    }
}

pub(crate) struct Ramp {
    spinner: Spinner,
    settled_seconds: f64,
}

impl Ramp {
    /// Runs a fixed kernel until it stops getting faster.
    pub(crate) fn up(context: &Context<'_>) -> Result<Self> {
        let (gpu, start) = (context.gpu, Instant::now());
        let least_seconds = if gpu.is_software() { 0.0 } else { context.effort().pick(0.15, 0.4, 1.0) };
        let mut spinner = Spinner::new(gpu)?;
        spinner.launch().time_batch(1)?;
        let (mut best_seconds, mut steady, mut best_agreement) = (f64::INFINITY, false, 0.0_f64);
        while !steady || start.elapsed().as_secs_f64() < least_seconds {
            context.harness.check_interrupt()?;
            let wall = Instant::now();
            let seconds = spinner.launch().time_batch(1)?.seconds;
            let wall_seconds = wall.elapsed().as_secs_f64();
            best_agreement = best_agreement.max(seconds / wall_seconds);
            (steady, best_seconds) = (seconds > 0.98 * best_seconds, best_seconds.min(seconds));
            if wall_seconds < RUN_SECONDS && spinner.turns < MAX_TURNS {
                spinner.scale((1.2 * RUN_SECONDS / wall_seconds).min(8.0));
                (steady, best_seconds) = (false, f64::INFINITY);
            }
        }
        // Some drivers give a wrong tick length, or stamp the recording of work and not its running.
        if best_agreement < 0.5 {
            gpu.distrust_timestamps();
        }
        Ok(Self { settled_seconds: spinner.least_seconds()?, spinner })
    }

    /// The kernel's time now, over its time once the clocks had settled.
    pub(crate) fn drift(mut self) -> Result<f64> {
        Ok(self.spinner.least_seconds()? / self.settled_seconds)
    }
}
