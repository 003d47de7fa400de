//! Runs a grid on scratch memory, slice by slice, tracing all of its workgroups or a sample of them.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Options;
use super::analysis::{Analysis, Evidence};
use super::races::{Between, Watch};
use super::replay::GroupTrace;
use super::scratch::Scratch;
use crate::dispatch::{BoundResource, Dispatch, Grid, Program, volume};
use crate::gpu::Result;
use crate::hardware::{Architecture, MIB};
use crate::managed;
use crate::memory::DeviceBuffer;
use crate::shader::rewrite::trace::{ROOM, TRACE};
use crate::shader::sites::{Legend, TraceEvent};

/// A slice's trace stays in the last cache of a CPU.
const SLICE_WORDS: u64 = 2 * MIB;
/// Its analysis can take ten times as much again.
pub(super) const GROUP_LIMIT_BYTES: u64 = 32 * MIB;
/// What two slow cores trace and analyse in a second.
const WORDS_A_SECOND: f64 = 3e7;
/// A sample is this many runs of neighbouring workgroups.
const RUNS: u64 = 16;
/// The first slices are short, so that too few rows cost little. Each is this many times the one before.
const FIRST_SLICE_GROUPS: u64 = 2;
const SLICE_GROWTH: u64 = 8;
/// A first guess at the rows of a kernel with loops.
const ROWS_WITH_LOOPS: u32 = 256;

/// The end of tracing.
pub(super) struct Traced {
    pub(super) evidence: Evidence,
    /// Workgroups whose trace passed [`GROUP_LIMIT_BYTES`].
    pub(super) too_long: u64,
}

pub(super) struct Tracer<'a> {
    pub(super) dispatch: &'a Dispatch,
    pub(super) traced_program: Arc<Program>,
    pub(super) legend: &'a Legend,
    pub(super) arch: &'a Architecture,
    pub(super) watch: &'a Watch,
    pub(super) groups: [u32; 3],
    pub(super) options: &'a Options,
}

/// The time that counts against [`Options::patience`].
struct Spent {
    since: Instant,
    /// The first, shortest slice. Sampling would save none of it, and a driver may compile a large kernel for seconds.
    compiling: Option<Duration>,
}

impl Spent {
    fn tracing(&self) -> Duration {
        self.since.elapsed() - self.compiling.unwrap_or_default()
    }
}

/// About `affordable` of `groups` workgroups, in evenly spread runs of at least two, with the first and the last.
fn sample(groups: u64, affordable: u64) -> Vec<Range<u64>> {
    let runs = (affordable / 2).clamp(2, RUNS);
    let len = (affordable / runs).max(2);
    if groups <= affordable.max(runs * len) {
        return std::iter::once(0..groups).collect();
    }
    let start = |run: u64| (u128::from(groups - len) * u128::from(run) / u128::from(runs - 1)) as u64;
    (0..runs).map(|run| start(run)..start(run) + len).collect()
}

impl Tracer<'_> {
    pub(super) fn run(&self) -> Result<Traced> {
        let words = |event: &TraceEvent| {
            if let TraceEvent::Access(site) = event { self.legend.sites[*site].words() } else { 1 }
        };

        // Without loops, no event happens twice.
        let once = self.legend.events.iter().map(words).sum::<u32>() + 2;
        let mut rows =
            (if self.dispatch.entry().has_loops() { once.max(ROWS_WITH_LOOPS) } else { once }).min(self.most_rows());
        let mut spent = Spent { since: Instant::now(), compiling: None };
        loop {
            match self.attempt(rows, &mut spent)? {
                Ok(traced) => return Ok(traced),
                Err(more_rows) => rows = more_rows,
            }
        }
    }

    fn most_rows(&self) -> u32 {
        (GROUP_LIMIT_BYTES.min(self.dispatch.gpu().limits().max_storage_buffer_binding_size) / 4) as u32
            / self.dispatch.entry().invocations()
    }

    fn part(&self, dispatch: &Dispatch, running: Range<u64>) -> Dispatch {
        Dispatch { grid: Grid::Direct { groups: self.groups, running }, ..dispatch.clone() }
    }

    /// Runs the whole grid from fresh copies, or gives up with the rows that another attempt needs. A second
    /// run may differ from the first, so nothing of the first is kept.
    fn attempt(&self, mut rows: u32, spent: &mut Spent) -> Result<Result<Traced, u32>> {
        let scratch = Scratch::of(self.dispatch)?;
        let invocations = self.dispatch.entry().invocations();
        let all_groups = volume(self.groups);
        let patience = if self.options.exact { Duration::MAX } else { self.options.patience };
        let affordable = (patience.as_secs_f64() * WORDS_A_SECOND / f64::from(rows * invocations)) as u64;
        // Waiting for a neighbour in the same dispatch would fill the trace with a software driver's idle turns.
        let one_by_one = self.dispatch.gpu().quirks().spins_for_long && self.dispatch.entry().may_spin();
        let mut analysis = Analysis::new(self.legend, self.arch, self.watch, invocations);
        let mut room = TraceRoom::default();
        let mut max_groups = FIRST_SLICE_GROUPS;
        let mut done = 0;
        let mut too_long = 0;
        for run in sample(all_groups, affordable.min(Between::most_groups(invocations))) {
            let mut next = run.start;
            loop {
                if spent.tracing() > patience {
                    // Out of time: straight to the end of the grid.
                    next = next.max(all_groups.saturating_sub(2));
                }
                if next >= run.end {
                    break;
                }
                if done < next {
                    managed::run(&self.part(&scratch.dispatch, done..next))?;
                }
                let group_words = u64::from(rows * invocations);
                let count = if one_by_one { 1 } else { (SLICE_WORDS / group_words).clamp(1, max_groups) };
                let slice = next..run.end.min(next + count);
                let launched = Instant::now();
                let words = self.trace(&scratch.dispatch, slice.clone(), rows, &mut room)?;
                spent.compiling.get_or_insert(launched.elapsed());

                let traces = words
                    .chunks(group_words as usize)
                    .map(|words| GroupTrace { words, invocations: invocations as usize });
                let (whole, cut): (Vec<_>, Vec<_>) =
                    slice.clone().zip(traces).partition(|(_, trace)| trace.rows_needed() <= rows);
                let needs = cut.iter().map(|(_, trace)| trace.rows_needed());
                too_long += needs.clone().filter(|needed| *needed > self.most_rows()).count() as u64;
                if let Some(needed) = needs.filter(|needed| *needed <= self.most_rows()).max() {
                    // Workgroups that are alike need no margin, and others should cause few attempts.
                    rows = if done == 0 { needed.max(rows + rows / 2) } else { 2 * needed }.min(self.most_rows());
                    if spent.tracing() < patience / 3 {
                        return Ok(Err(rows));
                    }
                }
                analysis.add(&whole);
                done = slice.end;
                next = slice.end;
                max_groups = max_groups.saturating_mul(SLICE_GROWTH);
            }
        }
        Ok(Ok(Traced { evidence: analysis.finish(), too_long }))
    }

    /// Runs the traced kernel on `slice`, and gives `rows` words for each invocation.
    fn trace<'r>(
        &self,
        scratch: &Dispatch,
        slice: Range<u64>,
        rows: u32,
        room: &'r mut TraceRoom,
    ) -> Result<&'r [u32]> {
        let group_words = u64::from(rows * self.dispatch.entry().invocations());
        let len = ((slice.end - slice.start) * group_words) as usize;
        let buffer = match room.buffer.take().filter(|buffer| buffer.len() >= len) {
            Some(enough) => enough,
            None => {
                let likely_len = SLICE_WORDS.min(volume(self.groups).saturating_mul(group_words)) as usize;
                self.dispatch.gpu().alloc(len.max(likely_len))?
            }
        };
        let added = [
            (ROOM.into(), BoundResource::value([slice.start as u32, rows])),
            (TRACE.into(), BoundResource::Buffer(buffer.region.clone())),
        ];
        managed::run(&self.part(&scratch.rebound(self.traced_program.clone(), &added)?, slice))?;
        room.words.resize(len.max(room.words.len()), 0);
        buffer.read(0, &mut room.words[..len])?;
        room.buffer = Some(buffer);
        Ok(&room.words[..len])
    }
}

/// Where one slice after another leaves its trace.
#[derive(Default)]
struct TraceRoom {
    buffer: Option<DeviceBuffer<u32>>,
    words: Vec<u32>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_runs_of_neighbours_with_the_first_and_last() {
        for (groups, affordable) in [(5, 0), (1000, 7), (1000, 999), (u64::MAX, 1 << 20)] {
            let runs = sample(groups, affordable);
            assert!(
                runs[0].start == 0
                    && runs[runs.len() - 1].end == groups
                    && runs.iter().all(|run| run.end - run.start >= 2)
            );
            assert!(runs.windows(2).all(|pair| pair[0].end <= pair[1].start), "{runs:?}");
            assert!(runs.iter().map(|run| run.end - run.start).sum::<u64>() <= affordable.max(4));
        }
        assert_eq!([sample(9, 9), sample(3, 0)].concat(), [0..9, 0..3]);
    }
}
