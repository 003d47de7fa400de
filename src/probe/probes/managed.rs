//! Managed memory, each way of using it beside the same job with copies placed by hand.

use crate::gpu::{Gpu, Result, Timing};
use crate::hardware::Bytes;
use crate::launch::{Argument, Kernel, Launch};
use crate::managed::{Advice, Location, ManagedBuffer};
use crate::memory::{DeviceBuffer, PinnedBuffer, copy};
use crate::probe::Quantity;
use crate::probe::harness::benchmark::Benchmark;
use crate::probe::harness::check::{Expected, sum};
use crate::probe::harness::context::Context;
use crate::probe::harness::data::{TestArray, noise, segment_limit_bytes};
use crate::probe::harness::kernels::wgsl;
use crate::probe::harness::queue::Queue;

const SEED: u32 = 11;
/// What one workgroup of `sum` reads: a page.
const GROUP_BYTES: u64 = 64 << 10;
/// The sparse case touches one page in this many.
const SPARSENESS: u64 = 100;

/// What happens to the data before and while a kernel reads all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Case {
    /// The host has written it.
    Demand,
    Prefetch,
    /// Nothing has, since the last launch.
    Resident,
    /// It is this many times the budget.
    Oversubscribed(u64),
    /// A kernel writes it, in fresh memory.
    GpuInit,
    WarpAPage,
    /// The host has read it.
    ReadMostly,
    PreferredHost,
    AccessedBy,
    /// The kernel reads only a word here and there.
    Sparse,
}

/// What most programs do.
const COMMON_CASES: [(&str, Case); 4] = [
    ("demand", Case::Demand),
    ("prefetch", Case::Prefetch),
    ("resident", Case::Resident),
    ("oversubscribed", Case::Oversubscribed(4)),
];
const OTHER_CASES: [(&str, Case); 7] = [
    ("oversubscribed.2x", Case::Oversubscribed(2)),
    ("gpu_init", Case::GpuInit),
    ("warp_a_page", Case::WarpAPage),
    ("read_mostly", Case::ReadMostly),
    ("preferred_host", Case::PreferredHost),
    ("accessed_by", Case::AccessedBy),
    ("sparse", Case::Sparse),
];

/// What both sides of a case share.
struct Scenario<'a> {
    gpu: &'a Gpu,
    kernel: &'a Kernel,
    case: Case,
    bytes: u64,
}

enum Placement<'a> {
    Managed(ManagedBuffer<u32>),
    /// One device buffer, or two that chunks pass through in turn.
    Explicit(&'a PinnedBuffer<u32>, Vec<DeviceBuffer<u32>>),
}

struct Contender<'a> {
    scenario: &'a Scenario<'a>,
    memory: Placement<'a>,
    ends: DeviceBuffer<u32>,
}

impl Scenario<'_> {
    fn managed(&self) -> Result<ManagedBuffer<u32>> {
        let budget_bytes = if let Case::Oversubscribed(times) = self.case { self.bytes / times } else { self.bytes };
        self.gpu.managed_within(self.bytes as usize / 4, budget_bytes)
    }

    fn workgroup(&self) -> u32 {
        if self.case == Case::WarpAPage { 32 } else { 256 }
    }

    fn launch<'b>(&self, entry: &str, bytes: u64) -> Launch<'b> {
        let launch = self.kernel.launch().entry(entry).set("WORKGROUP", self.workgroup());
        launch.set("RUN", GROUP_BYTES as u32 / 16 / self.workgroup()).groups(bytes / GROUP_BYTES)
    }

    fn read(&self, source: Argument<'_>, start_bytes: u64, bytes: u64, ends: &mut DeviceBuffer<u32>) -> Result<()> {
        let launch = match self.case {
            Case::Sparse => self.launch("gather", bytes.next_multiple_of(SPARSENESS * GROUP_BYTES) / SPARSENESS),
            _ => self.launch("sum", bytes),
        };
        let work = [start_bytes / GROUP_BYTES, SPARSENESS * GROUP_BYTES / 16].map(|value| value as u32);
        launch.value("given", work).bind("source", source.untyped()).bind("ends", ends).run().map(drop)
    }
}

impl<'a> Contender<'a> {
    fn new(scenario: &'a Scenario<'a>, memory: Placement<'a>) -> Result<Self> {
        Ok(Self {
            scenario,
            memory,
            ends: scenario.gpu.alloc((scenario.bytes / GROUP_BYTES) as usize * scenario.workgroup() as usize)?,
        })
    }

    /// One whole job. What the host does to the data first is not timed.
    fn once(&mut self) -> Result<Timing> {
        let scenario = self.scenario;
        let Scenario { gpu, case, bytes, .. } = *scenario;
        let ends = &mut self.ends;
        match (&mut self.memory, case) {
            (Placement::Managed(buffer), Case::ReadMostly) => _ = buffer.host(..)?,
            (Placement::Managed(buffer), Case::Demand | Case::Prefetch | Case::WarpAPage | Case::Sparse) => {
                _ = buffer.host_mut(..)?
            }
            _ => {}
        }
        ends.fill(0)?;
        gpu.synchronize()?;
        Timing::wall(|| {
            match &mut self.memory {
                Placement::Managed(buffer) => {
                    if case == Case::GpuInit {
                        *buffer = scenario.managed()?;
                        scenario
                            .launch("count_up", bytes)
                            .bind("goal", Argument::from(&mut *buffer).untyped())
                            .run()?;
                    } else if case == Case::Prefetch {
                        buffer.prefetch(.., Location::Gpu(gpu))?;
                    }
                    scenario.read((&*buffer).into(), 0, bytes, ends)?;
                }
                Placement::Explicit(home, buffers) => {
                    let len = buffers[0].len();
                    for (start, turn) in (0..home.len()).step_by(len).zip((0..buffers.len()).cycle()) {
                        match case {
                            Case::Resident | Case::ReadMostly => {}
                            Case::GpuInit => {
                                buffers[turn] = gpu.alloc(len)?;
                                scenario
                                    .launch("count_up", bytes)
                                    .bind("goal", Argument::from(&mut buffers[turn]).untyped())
                                    .run()?;
                            }
                            _ => drop(copy(home.slice(start..start + len)?, &mut buffers[turn])?),
                        }
                        scenario.read((&buffers[turn]).into(), 4 * start as u64, 4 * len as u64, ends)?;
                    }
                }
            }
            ends.wait()
        })
    }
}

impl Benchmark for Contender<'_> {
    fn quantity(&self, _: u64) -> Quantity {
        if self.scenario.case == Case::Sparse { Quantity::Steps(1) } else { Quantity::Bytes(self.scenario.bytes) }
    }

    fn run(&mut self, queue: &mut Queue, rounds: u32) -> Result<()> {
        queue.time_on_host(|| (0..rounds).map(|_| self.once()).sum())
    }

    fn check(&mut self, queue: &mut Queue) -> Result<()> {
        let words = (self.scenario.bytes / 4) as u32;
        let total = match self.scenario.case {
            Case::GpuInit => sum(words / 4, |vector| vector.wrapping_mul(0x9e37_79b1)),
            Case::Sparse => {
                let apart_words = (SPARSENESS * GROUP_BYTES / 4) as u32;
                sum(words.div_ceil(apart_words), |index| noise(SEED, index * apart_words))
            }
            _ => queue.remembered(format!("the sum of {words} managed words"), words, || {
                sum(words, |index| noise(SEED, index))
            }),
        };
        queue.expect(self.ends.slice(..)?, &Expected::Sum(total))
    }

    fn is_whole_job(&self) -> bool {
        true
    }
}

pub(crate) fn common(context: &mut Context<'_>) -> Result<()> {
    contests(context, &COMMON_CASES)
}

pub(crate) fn others(context: &mut Context<'_>) -> Result<()> {
    contests(context, &OTHER_CASES)
}

fn contests(context: &mut Context<'_>, cases: &[(&str, Case)]) -> Result<()> {
    /// Each side has its data at home and on the device.
    const COPIES: u64 = 4;
    let gpu = context.gpu;
    let settings = context.settings;
    let bytes = settings.affordable(settings.managed_bytes.min(segment_limit_bytes(gpu)), COPIES)?;
    let mut home = gpu.pinned(bytes as usize / 4)?;
    copy(&TestArray::of_noise(context.queue(), bytes, SEED)?.segments[0], &mut home)?;
    let kernel = context.queue().kernels().get_checked(wgsl!("managed.wgsl"))?;
    for (&(name, case), left) in cases.iter().zip((1..=cases.len()).rev()) {
        contest(context, name, &Scenario { gpu, kernel: &kernel, case, bytes }, &home, 1.0 / left as f64)?;
    }
    Ok(())
}

fn contest(
    context: &mut Context<'_>,
    name: &str,
    scenario: &Scenario<'_>,
    home: &PinnedBuffer<u32>,
    fraction: f64,
) -> Result<()> {
    let gpu = scenario.gpu;
    let id = format!("managed.{name}");
    let twin = format!("managed.{name}.explicit");
    if matches!(scenario.case, Case::PreferredHost | Case::AccessedBy) && !gpu.imports_host_memory() {
        context.skip(&id, "kernels cannot use managed pages in host memory on this adapter");
        return Ok(());
    }
    let mut managed = scenario.managed()?;
    copy(home.host()?, managed.host_mut(..)?)?;
    match scenario.case {
        Case::ReadMostly => managed.advise(.., Advice::ReadMostly(true))?,
        Case::PreferredHost => managed.advise(.., Advice::PreferredLocation(Some(Location::Host)))?,
        Case::AccessedBy => managed.advise(.., Advice::AccessedBy(gpu, true))?,
        _ => {}
    }
    let (count, len) = if let Case::Oversubscribed(times) = scenario.case {
        (2, home.len() / times as usize / 2)
    } else {
        (1, home.len())
    };
    let buffers = (0..count).map(|_| gpu.upload(&home.host()?[..len])).collect::<Result<_>>()?;
    let mut ours = Contender::new(scenario, Placement::Managed(managed))?;
    let mut theirs = Contender::new(scenario, Placement::Explicit(home, buffers))?;
    // The first run compiles, and makes the pages resident.
    ours.once()?;
    theirs.once()?;
    context.measure_together(vec![(&id, &mut ours, 0), (&twin, &mut theirs, 0)], fraction)?;
    [&id, &twin]
        .into_iter()
        .for_each(|id| context.describe(id, format!("a kernel on {}, with its copies", Bytes(scenario.bytes))));
    Ok(())
}
