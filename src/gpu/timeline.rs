//! A record of every copy and kernel, as nvprof keeps.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::clock::RecordedPasses;
use super::{Clock, Counter, Gpu, Result, Timing};
use crate::shader::{KernelId, KernelNames};

thread_local! {
    /// Whether this thread is doing housekeeping, or the steps of an activity that is recorded as a whole.
    static MUTED: Cell<bool> = const { Cell::new(false) };
}

/// What an [`Activity`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "CUDA's names for them")]
pub enum ActivityKind {
    Kernel,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    Fill,
}

/// One copy or kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Activity {
    /// A kernel, or the direction of a copy.
    pub kind: ActivityKind,
    /// The entry point, or the route of a copy. Another kernel of the same name gets its file or a number added.
    pub name: String,
    /// Counted from [`Gpu::start_timeline`].
    pub start_seconds: f64,
    /// How long it ran.
    pub seconds: f64,
    /// Bytes delivered by a copy, or bound to a kernel.
    pub bytes: u64,
    /// The clock behind `seconds`.
    pub clock: Clock,
}

/// All activities of one kind and name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[expect(missing_docs, reason = "nvprof's summary columns")]
#[non_exhaustive]
pub struct Total {
    pub kind: ActivityKind,
    pub name: String,
    /// Its part of all recorded time, from 0 to 1.
    pub share: f64,
    pub calls: usize,
    pub seconds: f64,
    pub average_seconds: f64,
    pub min_seconds: f64,
    pub max_seconds: f64,
    pub bytes: u64,
}

/// What ran between [`Gpu::start_timeline`] and [`Gpu::stop_timeline`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(transparent)]
#[non_exhaustive]
pub struct Timeline {
    /// In order, and never overlapping.
    pub activities: Vec<Activity>,
}

impl Timeline {
    /// Totals by name, the most costly first.
    pub fn summary(&self) -> Vec<Total> {
        let all_seconds: f64 = self.activities.iter().map(|activity| activity.seconds).sum();
        let mut sorted: Vec<&Activity> = self.activities.iter().collect();
        sorted.sort_by_key(|activity| (activity.kind as u8, &activity.name));
        let mut totals: Vec<Total> = (sorted.chunk_by(|a, b| a.kind == b.kind && a.name == b.name))
            .map(|calls| {
                let times = || calls.iter().map(|call| call.seconds);
                let seconds: f64 = times().sum();
                Total {
                    kind: calls[0].kind,
                    name: calls[0].name.clone(),
                    share: seconds / all_seconds,
                    calls: calls.len(),
                    seconds,
                    average_seconds: seconds / calls.len() as f64,
                    min_seconds: times().fold(f64::INFINITY, f64::min),
                    max_seconds: times().fold(0.0, f64::max),
                    bytes: calls.iter().map(|call| call.bytes).fold(0, u64::saturating_add),
                }
            })
            .collect();
        totals.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        totals
    }
}

#[derive(Default)]
pub(super) struct Recorder {
    on: AtomicBool,
    recording: Mutex<Option<Recording>>,
}

struct Recording {
    origin: Instant,
    timeline: Timeline,
    kernel_names: KernelNames,
    /// Launches in callers' encoders, whose times are read at the end.
    recorded: RecordedPasses,
    untimed: Vec<Activity>,
}

impl Gpu {
    /// Starts recording. Until it stops, each copy and launch finishes before it returns, so that
    /// each is timed alone, unless another thread uses this GPU meanwhile.
    pub fn start_timeline(&self) {
        // If this gives up, the first launch that is recorded does too.
        let _ = self.wait_for_backlog();
        let recorder = &self.0.recorder;
        let recording = Recording {
            origin: Instant::now(),
            timeline: Timeline::default(),
            kernel_names: KernelNames::default(),
            recorded: RecordedPasses::default(),
            untimed: Vec::new(),
        };
        *recorder.recording.lock() = Some(recording);
        recorder.on.store(true, Ordering::Relaxed);
    }

    /// Stops recording, and returns what was recorded. Launches that were recorded into your own encoders are in it if the
    /// device has timestamps, and you have submitted them by now.
    pub fn stop_timeline(&self) -> Timeline {
        let recorder = &self.0.recorder;
        recorder.on.store(false, Ordering::Relaxed);
        let recording = recorder.recording.lock().take();
        let Some(Recording { origin, mut timeline, recorded, untimed, .. }) = recording else {
            return Timeline::default();
        };
        if untimed.is_empty() {
            return timeline;
        }
        let times = recorded.read(self, origin).unwrap_or_default();
        let timed = untimed
            .into_iter()
            .zip(times)
            .filter_map(|(launch, seconds)| Some(Activity { seconds: seconds?, ..launch }));
        timeline.activities.extend(timed);
        timeline.activities.sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
        let mut free_from = 0.0;
        for activity in &mut timeline.activities {
            activity.start_seconds = activity.start_seconds.max(free_from);
            free_from = activity.start_seconds + activity.seconds;
        }
        timeline
    }

    /// For a launch that goes into a caller's encoder: the queries that its pass must write, if it is to be timed.
    pub(crate) fn queries_for_recorded(&self, kernel: &KernelId, bytes: u64) -> Result<Option<(wgpu::QuerySet, u32)>> {
        if !self.is_recording() || self.clock() != Clock::Gpu {
            return Ok(None);
        }
        let Some(recording) = &mut *self.0.recorder.recording.lock() else { return Ok(None) };
        let queries = recording.recorded.add(self)?;
        let name = recording.kernel_names.name_of(kernel);
        let start_seconds = recording.origin.elapsed().as_secs_f64();
        recording.untimed.push(Activity {
            kind: ActivityKind::Kernel,
            name,
            start_seconds,
            seconds: 0.0,
            bytes,
            clock: Clock::Gpu,
        });
        Ok(Some(queries))
    }

    pub(crate) fn is_recording(&self) -> bool {
        self.0.recorder.on.load(Ordering::Relaxed) && !MUTED.get()
    }

    /// Does housekeeping that the user did not ask for, and keeps it off the timeline.
    pub(crate) fn unrecorded<R>(&self, work: impl FnOnce() -> R) -> R {
        let was_muted = MUTED.replace(true);
        let value = work();
        MUTED.set(was_muted);
        value
    }

    /// Does `work`, and records it by the wall clock if the timeline is on.
    pub(crate) fn span<R>(
        &self,
        kind: ActivityKind,
        name: &str,
        bytes: u64,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        if matches!(kind, ActivityKind::HostToDevice | ActivityKind::DeviceToHost) {
            self.count(Counter::BusBytes, bytes);
        }
        if !self.is_recording() {
            return work();
        }
        self.timed_span(kind, name, bytes, || {
            self.wait(self.mark()?)?;
            let start = Instant::now();
            let value = work()?;
            self.wait(self.mark()?)?;
            Ok((Timing { seconds: start.elapsed().as_secs_f64(), clock: Clock::Wall }, value))
        })
        .map(|(_, value)| value)
    }

    /// What the timeline calls a kernel.
    pub(crate) fn timeline_name(&self, kernel: &KernelId) -> String {
        match &mut *self.0.recorder.recording.lock() {
            Some(recording) => recording.kernel_names.name_of(kernel),
            None => kernel.entry.clone(),
        }
    }

    /// Does `work`, which times itself, and records it if the timeline is on.
    pub(crate) fn timed_span<R>(
        &self,
        kind: ActivityKind,
        name: &str,
        bytes: u64,
        work: impl FnOnce() -> Result<(Timing, R)>,
    ) -> Result<(Timing, R)> {
        if !self.is_recording() {
            return work();
        }
        let (timing, value) = self.unrecorded(work)?;
        if let Some(Recording { origin, timeline, .. }) = &mut *self.0.recorder.recording.lock() {
            let Timing { seconds, clock } = timing;
            let free_from = timeline.activities.last().map_or(0.0, |last| last.start_seconds + last.seconds);
            let start_seconds = (origin.elapsed().as_secs_f64() - seconds).max(free_from);
            timeline.activities.push(Activity { kind, name: name.into(), start_seconds, seconds, bytes, clock });
        }
        Ok((timing, value))
    }
}
