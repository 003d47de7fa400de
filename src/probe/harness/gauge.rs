//! The reference kernel's readings over a whole run: what is normal for it, and when it was slow.

use std::time::{Duration, Instant};

use super::contention::Contention;
use super::heartbeat::Heartbeat;
use super::queue::{Queue, Readings, TimedRun};
use super::series::SLOW;
use super::settings::Settings;
use super::stats::sorted;
use super::yardstick::{REST, ReferenceKernel};
use crate::gpu::{Error, Result};
use crate::probe::Disturbance;

/// On a GPU: long enough to time well.
const GPU_SECONDS: f64 = 4e-4;
/// Long enough for the host to queue another behind it. Every wait for a result is up to two of these longer.
pub(crate) const FILLER_SECONDS: f64 = 2e-4;
/// The normal time is this far up the sorted readings. The very best may be a moment of boosted clocks.
const NORMAL_QUANTILE: f64 = 0.1;
/// How long clocks that have fallen are given to rise further. Governors act every few milliseconds.
const PATIENCE: Duration = Duration::from_millis(40);

pub(crate) struct Gauge {
    reference: ReferenceKernel,
    /// With the round of each.
    readings: Vec<(u32, f64)>,
    normal_seconds: f64,
    /// The reference time that went with each sample.
    of_samples: Vec<f64>,
    pub(crate) contention: Contention,
    queued: Vec<TimedRun>,
    /// When the last reading was queued, and how much work has been since.
    last_queued: Instant,
    unread_seconds: f64,
}

impl Gauge {
    /// On a GPU, this also starts the heartbeat.
    pub(crate) fn new(queue: &mut Queue, settings: &Settings) -> Result<Self> {
        let is_gpu = !settings.tuning.runs_on_cpu();
        let threads = if is_gpu { settings.filling_threads / 4 } else { settings.filling_threads };
        let mut reference = ReferenceKernel::new(queue.kernels(), threads)?;
        if is_gpu {
            reference.turns = turns_for_gpu(queue, &mut reference)?;
        }
        let normal_seconds = queue.time_now(|queue| queue.time(&reference.launch(), 1))?.seconds;
        let (ends, expected) = reference.output()?;
        queue.expect(ends, &expected)?;
        if !queue.collect()?.is_correct {
            return Err(Error::WrongResult { what: "the reference kernel".into() });
        }
        // GL takes one thread at a time, and gives up on one that waits for another's compilation.
        if is_gpu && !queue.gpu().is_gl() {
            let mut filler = ReferenceKernel::new(queue.kernels(), threads)?;
            filler.turns = (f64::from(reference.turns) * FILLER_SECONDS / normal_seconds).ceil() as u32;
            let gpu = queue.gpu().clone();
            queue.start_heartbeat(|order| Heartbeat::start(&gpu, filler, order));
        }
        Ok(Self {
            reference,
            readings: Vec::new(),
            normal_seconds,
            of_samples: Vec::new(),
            contention: if is_gpu { Contention::default() } else { Contention::watch() },
            queued: Vec::new(),
            last_queued: Instant::now(),
            unread_seconds: 0.0,
        })
    }

    /// The longest reading that is not slow.
    pub(crate) fn quiet_seconds(&self) -> f64 {
        SLOW * self.normal_seconds
    }

    /// Queues a reading if the last is too old to go with `work_seconds` of work that follow. Returns the index in this
    /// batch of the one that does.
    pub(crate) fn read_if_due(&mut self, queue: &mut Queue, work_seconds: f64) -> Result<usize> {
        let age_seconds = self.last_queued.elapsed().as_secs_f64().max(self.unread_seconds);
        if self.queued.is_empty() || age_seconds >= f64::from(REST) * self.normal_seconds {
            self.read(queue)?;
        }
        self.unread_seconds += work_seconds;
        Ok(self.queued.len() - 1)
    }

    /// Queues the reading that follows the batch's last sample.
    pub(crate) fn close_batch(&mut self, queue: &mut Queue) -> Result<()> {
        if self.queued.is_empty() { Ok(()) } else { self.read(queue) }
    }

    fn read(&mut self, queue: &mut Queue) -> Result<()> {
        self.queued.push(queue.run(|queue| queue.time(&self.reference.launch(), 1))?);
        self.last_queued = Instant::now();
        self.unread_seconds = 0.0;
        Ok(())
    }

    /// The seconds of each reading in `batch`.
    pub(crate) fn take_readings(&mut self, batch: &Readings, round: u32) -> Vec<Option<f64>> {
        let readings: Vec<Option<f64>> = self.queued.drain(..).map(|run| Some(batch.timing(&run)?.seconds)).collect();
        self.readings.extend(readings.iter().flatten().map(|seconds| (round, *seconds)));
        self.normal_seconds = self.normal_of(|_| true).unwrap_or(self.normal_seconds);
        readings
    }

    pub(crate) fn note_sample(&mut self, reference_seconds: Option<f64>) {
        self.of_samples.extend(reference_seconds);
    }

    pub(crate) fn forget_queued(&mut self) {
        self.queued.clear();
    }

    fn normal_of(&self, is_wanted: impl Fn(u32) -> bool) -> Option<f64> {
        let all = sorted(self.readings.iter().filter(|(round, _)| is_wanted(*round)).map(|(_, seconds)| *seconds));
        all.get((all.len() as f64 * NORMAL_QUANTILE) as usize).copied()
    }

    /// After pauses in the heartbeat, waits while the clocks rise again.
    pub(crate) fn wake(&mut self, queue: &mut Queue) -> Result<()> {
        /// A smaller gain is noise.
        const RISING: f64 = 0.97;
        if !queue.has_idled() {
            return Ok(());
        }
        let mut best_seconds = f64::INFINITY;
        let mut last_rise = Instant::now();
        while best_seconds * RISING > self.normal_seconds && last_rise.elapsed() < PATIENCE {
            let seconds = queue.time_now(|queue| queue.time(&self.reference.launch(), 1))?.seconds;
            if seconds < RISING * best_seconds {
                last_rise = Instant::now();
            }
            best_seconds = best_seconds.min(seconds);
        }
        Ok(())
    }

    /// The normal time in the last round, over that in the first.
    pub(crate) fn drift(&self) -> Option<f64> {
        let (last_round, _) = *self.readings.last().filter(|(round, _)| *round > 0)?;
        Some(self.normal_of(|round| round == last_round)? / self.normal_of(|round| round == 0)?)
    }

    /// `None` before any sample that has a reference time.
    pub(crate) fn disturbance(&self) -> Option<Disturbance> {
        let slow = sorted(self.of_samples.iter().copied().filter(|seconds| *seconds > self.quiet_seconds()));
        (!self.of_samples.is_empty()).then(|| Disturbance {
            slow_share: slow.len() as f64 / self.of_samples.len() as f64,
            slowdown: slow.get(slow.len() / 2).map_or(1.0, |seconds| seconds / self.normal_seconds),
        })
    }
}

fn turns_for_gpu(queue: &mut Queue, reference: &mut ReferenceKernel) -> Result<u32> {
    const MOST_TURNS: u32 = 8192;
    const MOST_GROWTH: f64 = 8.0;
    reference.turns = 1;
    loop {
        let seconds = queue.time_now(|queue| queue.time(&reference.launch(), 1))?.seconds;
        if seconds >= GPU_SECONDS || reference.turns == MOST_TURNS {
            return Ok(reference.turns);
        }
        let growth = (1.1 * GPU_SECONDS / seconds).min(MOST_GROWTH);
        reference.turns = ((f64::from(reference.turns) * growth).ceil() as u32).min(MOST_TURNS);
    }
}
