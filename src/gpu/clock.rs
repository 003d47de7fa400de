//! Timing a compute pass: GPU timestamps while they make sense, and otherwise the wall clock.

use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wgpu::BufferUsages;

use super::{Gpu, Result, Submission, Ticket};

/// Bad readings in a row after which timestamps are no longer tried.
const STRIKES: u32 = 3;

/// What a time was read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Clock {
    /// The GPU's timestamps around the work.
    Gpu,
    /// The host's clock, from submission to completion.
    Wall,
    /// No clock: the time is predicted by a model.
    Simulated,
}

/// One timed piece of work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// How long it took.
    pub seconds: f64,
    /// Which clock says so.
    pub clock: Clock,
}

impl Timing {
    /// Times `work` by the wall clock.
    pub fn wall(work: impl FnOnce() -> Result<()>) -> Result<Self> {
        let start = Instant::now();
        work()?;
        Ok(Self { seconds: start.elapsed().as_secs_f64(), clock: Clock::Wall })
    }
}

impl std::iter::Sum for Timing {
    /// The total counts as wall time if any part is.
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self { seconds: 0.0, clock: Clock::Gpu }, |total, part| Self {
            seconds: total.seconds + part.seconds,
            clock: if total.clock == Clock::Wall { Clock::Wall } else { part.clock },
        })
    }
}

pub(super) struct Stopwatch(Mutex<StopwatchState>);

struct StopwatchState {
    validator: TimestampValidator,
    /// Sets are reused, as Metal runs out of them. There is one for each thread that times a pass at once.
    idle_queries: Vec<Queries>,
}

struct Queries {
    set: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    readable: wgpu::Buffer,
    /// The end of the last pass that was timed alone with this set. A driver may resolve it again.
    last_end_ticks: u64,
}

/// Two 64-bit timestamps.
const PASS_BYTES: u64 = 16;

impl Queries {
    fn new(gpu: &Gpu, passes: u32) -> Result<Self> {
        let descriptor =
            wgpu::QuerySetDescriptor { label: Some("gpumem"), ty: wgpu::QueryType::Timestamp, count: 2 * passes };
        let bytes = u64::from(passes) * PASS_BYTES;
        Ok(Self {
            set: gpu.guarded(|| gpu.device().create_query_set(&descriptor))?,
            resolved: gpu.create_buffer(bytes, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?,
            readable: gpu.create_buffer(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?,
            last_end_ticks: 0,
        })
    }

    fn writes(&self, pass: u32) -> wgpu::ComputePassTimestampWrites<'_> {
        wgpu::ComputePassTimestampWrites {
            query_set: &self.set,
            beginning_of_pass_write_index: Some(2 * pass),
            end_of_pass_write_index: Some(2 * pass + 1),
        }
    }

    /// The ticks at which each of the first `passes` began and ended. They must have finished.
    fn read(&self, gpu: &Gpu, passes: u32) -> Result<Vec<[u64; 2]>> {
        let bytes = u64::from(passes) * PASS_BYTES;
        // In a submission of its own, as Metal and some Vulkan drivers resolve too early.
        let resolve = gpu.submit(&[], |encoder| {
            encoder.resolve_query_set(&self.set, 0..2 * passes, &self.resolved, 0);
            encoder.copy_buffer_to_buffer(&self.resolved, 0, &self.readable, 0, bytes);
        })?;
        gpu.wait(resolve.ticket)?;
        gpu.read_mapped(&self.readable, bytes, bytemuck::pod_collect_to_vec)
    }
}

impl Stopwatch {
    pub(super) fn new(device: &wgpu::Device) -> Self {
        let strikes = if device.features().contains(wgpu::Features::TIMESTAMP_QUERY) { 0 } else { STRIKES };
        Self(Mutex::new(StopwatchState {
            validator: TimestampValidator { last_end_ticks: 0, strikes },
            idle_queries: Vec::new(),
        }))
    }
}

/// Decides, from numbers alone, whether a pair of timestamps can be true.
#[derive(Debug)]
struct TimestampValidator {
    last_end_ticks: u64,
    strikes: u32,
}

impl TimestampValidator {
    fn validate(&mut self, [begin, end]: [u64; 2], tick_seconds: f64, wall_seconds: f64) -> Timing {
        let seconds = end.saturating_sub(begin) as f64 * tick_seconds;
        let fresh = begin != 0 && begin >= self.last_end_ticks;
        /// The GPU's clock may run this much faster than the host's.
        const MAX_CLOCK_RATIO: f64 = 1.02;
        let possible = seconds <= wall_seconds * MAX_CLOCK_RATIO + tick_seconds;
        // Taken even from a bad pair, so that a counter that wraps costs one reading and not all.
        if begin != 0 && begin <= end && possible {
            self.last_end_ticks = end;
        }
        if fresh && possible && seconds > 0.0 {
            self.strikes = 0;
            return Timing { seconds, clock: Clock::Gpu };
        }
        // Work shorter than a tick is no fault of the clock's.
        self.strikes += u32::from(!(fresh && begin == end));
        Timing { seconds: wall_seconds, clock: Clock::Wall }
    }

    /// The times of passes that ran one after another within `wall_seconds`. They have no wall times of their own to
    /// fall back on. They cost one strike if most are bad, and no more, since a counter that wraps spoils all that follow.
    fn validate_queued(&mut self, passes: &[[u64; 2]], tick_seconds: f64, wall_seconds: f64) -> Vec<Option<Timing>> {
        let earlier_end = self.last_end_ticks;
        let earlier_strikes = self.strikes;
        let mut timings = Vec::new();
        for &[begin, end] in passes {
            // A driver may stamp a pass's start while the one before still runs.
            let is_early = begin != 0 && (begin..end).contains(&self.last_end_ticks);
            let begin = if is_early { self.last_end_ticks } else { begin };
            let timing = self.validate([begin, end], tick_seconds, wall_seconds);
            let is_below_a_tick = begin == end && begin == self.last_end_ticks;
            let timing = if is_below_a_tick { Timing { seconds: 0.0, clock: Clock::Gpu } } else { timing };
            timings.push(Some(timing).filter(|timing| timing.clock == Clock::Gpu && end > earlier_end));
        }
        let bad = timings.iter().filter(|timing| timing.is_none()).count();
        self.strikes = if 2 * bad >= timings.len() { earlier_strikes + 1 } else { 0 };
        timings
    }
}

/// Keeps passes that share no buffer from overlapping, as Metal would let them: a word of each one's output is
/// copied here before and after it.
#[derive(Clone)]
pub(crate) struct OrderToken(wgpu::Buffer);

impl OrderToken {
    pub(crate) fn new(gpu: &Gpu) -> Result<Self> {
        gpu.create_buffer(wgpu::COPY_BUFFER_ALIGNMENT, BufferUsages::COPY_DST).map(Self)
    }

    pub(crate) fn take_word_of(&self, encoder: &mut wgpu::CommandEncoder, output: &wgpu::Buffer) {
        encoder.copy_buffer_to_buffer(output, 0, &self.0, 0, wgpu::COPY_BUFFER_ALIGNMENT);
    }
}

/// Timestamps for passes that are queued back to back, and read together once all have run.
pub(crate) struct PassTimer {
    gpu: Gpu,
    queries: Queries,
    passes: u32,
    /// When the first was queued, and where the last is in the stream.
    started: Instant,
    last: Ticket,
}

impl PassTimer {
    const CAPACITY: u32 = 256;

    /// `None` where kernels are timed by the wall clock.
    pub(crate) fn new(gpu: &Gpu) -> Result<Option<Self>> {
        if gpu.clock() == Clock::Wall {
            return Ok(None);
        }
        let queries = Queries::new(gpu, Self::CAPACITY)?;
        Ok(Some(Self { gpu: gpu.clone(), queries, passes: 0, started: Instant::now(), last: Ticket::default() }))
    }

    pub(crate) fn is_full(&self) -> bool {
        self.passes == Self::CAPACITY
    }

    /// Has `submit` queue one pass with the given timestamp writes.
    pub(crate) fn queue(
        &mut self,
        submit: impl FnOnce(wgpu::ComputePassTimestampWrites<'_>) -> Result<Ticket>,
    ) -> Result<Ticket> {
        if self.passes == 0 {
            self.started = Instant::now();
        }
        self.last = submit(self.queries.writes(self.passes))?;
        self.passes += 1;
        Ok(self.last)
    }

    /// Waits for the passes, and gives the time of each whose timestamps can be true.
    pub(crate) fn read(&mut self) -> Result<Vec<Option<Timing>>> {
        let passes = std::mem::take(&mut self.passes);
        if passes == 0 {
            return Ok(Vec::new());
        }
        self.gpu.wait(self.last)?;
        let wall_seconds = self.started.elapsed().as_secs_f64();
        let ticks = self.queries.read(&self.gpu, passes)?;
        Ok(self.gpu.0.stopwatch.0.lock().validator.validate_queued(&ticks, self.gpu.tick_seconds(), wall_seconds))
    }
}

/// Timestamps for passes in callers' encoders, which may be submitted in any order, or never.
#[derive(Default)]
pub(super) struct RecordedPasses {
    sets: Vec<Queries>,
    passes: u32,
}

impl RecordedPasses {
    /// As many as one set can hold, as Metal has few sets.
    const IN_A_SET: u32 = wgpu::QUERY_SET_MAX_QUERIES / 2;

    /// The set for one more pass, and the first of its two queries.
    pub(super) fn add(&mut self, gpu: &Gpu) -> Result<(wgpu::QuerySet, u32)> {
        let place = self.passes % Self::IN_A_SET;
        if place == 0 {
            self.sets.push(Queries::new(gpu, Self::IN_A_SET)?);
        }
        self.passes += 1;
        Ok((self.sets[self.sets.len() - 1].set.clone(), 2 * place))
    }

    /// The seconds of each that has run, if its timestamps can be true. All ran after `start`.
    pub(super) fn read(&self, gpu: &Gpu, start: Instant) -> Result<Vec<Option<f64>>> {
        gpu.wait(gpu.mark()?)?;
        let mut ticks = Vec::new();
        for queries in &self.sets {
            ticks.extend(queries.read(gpu, (self.passes - ticks.len() as u32).min(Self::IN_A_SET))?);
        }
        let mut order = Vec::from_iter(0..ticks.len());
        order.sort_by_key(|pass| ticks[*pass][1]);
        let in_order = Vec::from_iter(order.iter().map(|pass| ticks[*pass]));
        let mut validator = TimestampValidator { last_end_ticks: 0, strikes: 0 };
        let timings = validator.validate_queued(&in_order, gpu.tick_seconds(), start.elapsed().as_secs_f64());
        let mut seconds = vec![None; ticks.len()];
        order.into_iter().zip(timings).for_each(|(pass, timing)| seconds[pass] = timing.map(|timing| timing.seconds));
        Ok(seconds)
    }
}

impl Gpu {
    /// The clock that kernels are timed on now.
    pub fn clock(&self) -> Clock {
        if self.0.stopwatch.0.lock().validator.strikes < STRIKES { Clock::Gpu } else { Clock::Wall }
    }

    pub(crate) fn tick_seconds(&self) -> f64 {
        f64::from(self.queue().get_timestamp_period()) * 1e-9
    }

    /// Times kernels by the wall clock from now on.
    pub(crate) fn distrust_timestamps(&self) {
        self.0.stopwatch.0.lock().validator.strikes = STRIKES;
    }

    /// Has `submit` queue one pass, with the given timestamp writes, on an idle GPU, and waits for it.
    pub(crate) fn time_pass(
        &self,
        submit: impl FnOnce(Option<wgpu::ComputePassTimestampWrites<'_>>) -> Result<Submission>,
    ) -> Result<(Timing, Submission)> {
        let queries = self.take_queries()?;
        // Vulkan stamps the start without waiting for earlier work.
        self.drain()?;
        let start = Instant::now();
        let submission = submit(queries.as_ref().map(|queries| queries.writes(0)))?;
        self.wait(submission.ticket)?;
        let wall_seconds = start.elapsed().as_secs_f64();
        let Some(mut queries) = queries else {
            return Ok((Timing { seconds: wall_seconds, clock: Clock::Wall }, submission));
        };
        let ticks = queries.read(self, 1)?[0];

        // Threads come here in any order, so each reading is held against the last of its own set.
        let mut state = self.0.stopwatch.0.lock();
        let mut validator =
            TimestampValidator { last_end_ticks: queries.last_end_ticks, strikes: state.validator.strikes };
        let timing = validator.validate(ticks, self.tick_seconds(), wall_seconds);
        state.validator.strikes = validator.strikes;
        queries.last_end_ticks = validator.last_end_ticks;
        state.idle_queries.push(queries);
        Ok((timing, submission))
    }

    /// `None` on the wall clock.
    fn take_queries(&self) -> Result<Option<Queries>> {
        if self.clock() == Clock::Wall {
            return Ok(None);
        }
        let idle = self.0.stopwatch.0.lock().idle_queries.pop();
        idle.map_or_else(|| Queries::new(self, 1), Ok).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clocks(pairs: &[[u64; 2]]) -> Vec<Clock> {
        let mut validator = TimestampValidator { last_end_ticks: 0, strikes: 0 };
        pairs.iter().map(|&pair| validator.validate(pair, 1e-6, 1e-3).clock).collect()
    }

    #[test]
    fn sound_timestamps_are_used() {
        let timing = TimestampValidator { last_end_ticks: 10, strikes: 2 }.validate([100, 600], 1e-6, 1e-3);
        assert_eq!((timing.clock, (timing.seconds * 1e6).round()), (Clock::Gpu, 500.0));
    }

    #[test]
    fn zero_reversed_stale_and_impossible_timestamps_fall_back() {
        for bad in [[0, 0], [0, 900], [900, 800], [900, 900], [100, 600], [700, 9000]] {
            assert_eq!(clocks(&[[100, 600], bad, [1000, 1100]]), [Clock::Gpu, Clock::Wall, Clock::Gpu], "{bad:?}");
        }
    }

    #[test]
    fn queued_passes_are_not_charged_for_each_other_and_stale_ones_are_dropped() {
        let mut validator = TimestampValidator { last_end_ticks: 50, strikes: 0 };
        let mut ticks = |passes: &[[u64; 2]]| {
            let timings = validator.validate_queued(passes, 1.0, 1000.0);
            (Vec::from_iter(timings.into_iter().map(|timing| Some(timing?.seconds))), validator.strikes)
        };
        let passes = [[100, 200], [150, 230], [240, 240], [300, 400]];
        assert_eq!(ticks(&passes), (vec![Some(100.0), Some(30.0), Some(0.0), Some(100.0)], 0));
        assert_eq!(ticks(&passes), (vec![None; 4], 1));
        assert_eq!(ticks(&[[0, 0], [500, 600]]), (vec![None, Some(100.0)], 2));
        assert_eq!(ticks(&[[700, 800], [0, 0], [900, 1000]]), (vec![Some(100.0), None, Some(100.0)], 0));
    }

    #[test]
    fn a_counter_that_wraps_costs_one_reading() {
        assert_eq!(clocks(&[[9000, 9100], [5, 50], [60, 90]]), [Clock::Gpu, Clock::Wall, Clock::Gpu]);
    }
}
