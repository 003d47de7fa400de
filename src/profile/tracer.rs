//! Runs a grid on scratch memory, slice by slice, tracing all of its workgroups or a sample of them.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::Options;
use super::analysis::{Analysis, Evidence};
use super::races::{Between, Watch};
use super::replay::GroupTrace;
use crate::gpu::Result;
use crate::hardware::{Architecture, MIB};
use crate::launch::{BoundResource, Kernel, Launch};
use crate::memory::{Device, Region, Slice, copy};
use crate::shader::Entry;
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
/// A first guess at the rows of a kernel with loops.
const ROWS_WITH_LOOPS: u32 = 256;

/// The end of tracing.
pub(super) struct Traced {
    pub(super) evidence: Evidence,
    /// Workgroups whose trace passed [`GROUP_LIMIT_BYTES`].
    pub(super) too_long: u64,
}

pub(super) struct Tracer<'a> {
    pub(super) launch: &'a Launch<'a>,
    pub(super) entry: &'a Entry,
    pub(super) traced_kernel: Kernel,
    pub(super) legend: &'a Legend,
    pub(super) arch: &'a Architecture,
    pub(super) watch: &'a Watch,
    pub(super) groups: u64,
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

impl<'a> Tracer<'a> {
    pub(super) fn run(&self) -> Result<Traced> {
        let words = |event: &TraceEvent| {
            if let TraceEvent::Access(site) = event { self.legend.sites[*site].words() } else { 1 }
        };

        // Without loops, no event happens twice.
        let once = self.legend.events.iter().map(words).sum::<u32>() + 2;
        let mut rows = (if self.entry.has_loops() { once.max(ROWS_WITH_LOOPS) } else { once }).min(self.most_rows());
        let mut spent = Spent { since: Instant::now(), compiling: None };
        loop {
            match self.attempt(rows, &mut spent)? {
                Ok(traced) => return Ok(traced),
                Err(more_rows) => rows = more_rows,
            }
        }
    }

    fn most_rows(&self) -> u32 {
        (GROUP_LIMIT_BYTES.min(self.launch.gpu().limits().max_storage_buffer_binding_size) / 4) as u32
            / self.entry.invocations()
    }

    /// The launch on copies of all that it writes, and of managed memory, whose pages must not move yet.
    fn on_scratch(&self) -> Result<Launch<'a>> {
        let mut launch = self.launch.copied();
        for variable in &self.entry.variables {
            let scratch = match &self.launch.supplied(variable)?.resource {
                BoundResource::Region(region) if variable.written => BoundResource::Region(self.duplicate(region)?),
                BoundResource::Texture(image) if variable.written => BoundResource::Texture(image.duplicate()?),
                BoundResource::Paged(pager) => BoundResource::Paged(pager.duplicate()?),
                _ => continue,
            };
            launch = launch.with_resource(&variable.name, scratch);
        }
        Ok(launch)
    }

    fn duplicate(&self, region: &Region) -> Result<Region> {
        let mut scratch = self.launch.gpu().alloc::<u8>(region.bytes as usize)?;
        copy(Slice::<u8>::new(region.clone()), &mut scratch)?;
        Ok(scratch.region)
    }

    /// Runs the whole grid from fresh copies, or gives up with the rows that another attempt needs. A second
    /// run may differ from the first, so nothing of the first is kept.
    fn attempt(&self, mut rows: u32, spent: &mut Spent) -> Result<Result<Traced, u32>> {
        let (gpu, scratch, invocations) = (self.launch.gpu(), self.on_scratch()?, self.entry.invocations());
        let patience = if self.options.exact { Duration::MAX } else { self.options.patience };
        let affordable = (patience.as_secs_f64() * WORDS_A_SECOND / f64::from(rows * invocations)) as u64;
        let runs = sample(self.groups, affordable.min(Between::most_groups(invocations)));
        // Waiting for a neighbour in the same dispatch would fill the trace with a software driver's idle turns.
        let one_by_one = gpu.quirks().spins_for_long && self.entry.may_spin();
        let mut analysis = Analysis::new(self.legend, self.arch, self.watch, invocations);
        let (mut done, mut too_long, mut slices) = (0, 0, 0);
        let (mut trace, mut words): (Option<crate::memory::Buffer<u32, Device>>, _) = (None, Vec::new());
        for run in &runs {
            let mut next = run.start;
            while next < run.end {
                if spent.tracing() > patience {
                    // Out of time: straight to the end of the grid.
                    next = next.max(self.groups.saturating_sub(2));
                    if next >= run.end {
                        break;
                    }
                }
                let group_words = u64::from(rows * invocations);
                // The first slices are short, so that too few rows cost little.
                let count =
                    if one_by_one { 1 } else { (SLICE_WORDS / group_words).clamp(1, 2 << (3 * slices).min(30)) }
                        .min(run.end - next);
                let len = (count * group_words) as usize;
                if done < next {
                    scratch.copied().only(done..next).run()?;
                }
                let trace = match trace.take().filter(|trace| trace.len() >= len) {
                    Some(enough) => trace.insert(enough),
                    None => trace
                        .insert(gpu.alloc(len.max(SLICE_WORDS.min(self.groups.saturating_mul(group_words)) as usize))?),
                };
                let slice =
                    scratch.copied().of(&self.traced_kernel).only(next..next + count).value(ROOM, [next as u32, rows]);
                let launched = Instant::now();
                slice.with_resource(TRACE, BoundResource::Region(trace.region.clone())).run()?;
                words.resize(len.max(words.len()), 0);
                trace.read(0, &mut words[..len])?;
                spent.compiling.get_or_insert(launched.elapsed());
                let groups = words[..len]
                    .chunks(group_words as usize)
                    .map(|words| GroupTrace { words, invocations: invocations as usize });
                let (whole, cut): (Vec<_>, Vec<_>) =
                    (next..).zip(groups).partition(|(_, group)| group.rows_needed() <= rows);
                let needs = cut.iter().map(|(_, group)| group.rows_needed());
                too_long += needs.clone().filter(|needed| *needed > self.most_rows()).count() as u64;
                if let Some(needed) = needs.filter(|needed| *needed <= self.most_rows()).max() {
                    // Workgroups that are alike need no margin, and others should cause few attempts.
                    rows = if done == 0 { needed.max(rows + rows / 2) } else { 2 * needed }.min(self.most_rows());
                    if spent.tracing() < patience / 3 {
                        return Ok(Err(rows));
                    }
                }
                analysis.add(&whole);
                (done, next, slices) = (next + count, next + count, slices + 1);
            }
        }
        Ok(Ok(Traced { evidence: analysis.finish(), too_long }))
    }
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
