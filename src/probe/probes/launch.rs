//! What a launch costs, and how the GPU spreads it: the size of a warp and the number of SMs.

use crate::gpu::{Result, Timing};
use crate::launch::Kernel;
use crate::memory::DeviceBuffer;
use crate::probe::harness::context::{Context, doubling, wgsl};
use crate::probe::harness::lanes::{Spec, filling_threads};
use crate::probe::harness::ramp::{MAX_TURNS, has_spun};
use crate::probe::infer::effects;
use crate::probe::{Quantity, Workload};

pub(crate) fn all(context: &mut Context<'_>) -> Result<()> {
    let gpu = context.gpu;
    let kernel = wgsl!("empty.wgsl").compile(gpu, &[])?;
    for (id, round_trip) in [("launch.empty", false), ("launch.round_trip", true)] {
        let mut work = Empty { kernel: &kernel, counter: gpu.alloc(1)?, launched: 0, round_trip };
        context.measure(id, Quantity::Steps(1), &mut work, 0.06)?;
    }
    let kernel = wgsl!("ramp.wgsl").compile(gpu, &[])?;
    warp_size(context, &kernel)?;
    multiprocessors(context, &kernel)
}

/// Launches of next to nothing: back to back, or each submitted and waited for.
struct Empty<'a> {
    kernel: &'a Kernel,
    counter: DeviceBuffer<u32>,
    launched: u32,
    round_trip: bool,
}

impl Workload for Empty<'_> {
    fn run(&mut self, launches: u32) -> Result<Timing> {
        self.launched += launches;
        let launch = self.kernel.launch().bind("launches", &mut self.counter).groups(1);
        match self.round_trip {
            true => Timing::wall(|| (0..launches).try_for_each(|_| launch.run()?.wait())),
            false => launch.time_batch(launches),
        }
    }

    fn is_correct(&mut self) -> Result<bool> {
        Ok(self.counter.to_vec()? == [self.launched])
    }
}

/// Half of the lanes idle, in runs. That saves time only once whole warps are idle.
fn warp_size(context: &mut Context<'_>, kernel: &Kernel) -> Result<()> {
    let (gpu, workgroup, threads) = (context.gpu, context.workgroup(), filling_threads(context.gpu));
    let idle_bits = |run: u64| !(run as u32 - 1);
    let spec = Spec {
        x_unit: "lanes in a run",
        words: threads,
        max_turns: MAX_TURNS,
        quantity: &|_| Quantity::Operations(threads / 2 * 12),
        launch: &|run, turns| {
            Ok(kernel.launch().set("WORKGROUP", workgroup).value("given", [turns, idle_bits(run)]).threads(threads))
        },
        check: &|run, turns, ends| has_spun(ends, turns, idle_bits(run)),
    };
    let curve = context.sweep("launch.divergence", &mut spec.at(gpu, 0)?, doubling(2, 128), 0.45)?;
    context.conclude("launch.warp_size", effects::step_up(&curve.highs(), 1.4), "lanes");
    Ok(())
}

/// One workgroup keeps an SM busy, so time holds until there are more workgroups than SMs.
fn multiprocessors(context: &mut Context<'_>, kernel: &Kernel) -> Result<()> {
    const ID: &str = "launch.multiprocessors";
    let (gpu, limits) = (context.gpu, context.gpu.limits());
    let largest = limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x).min(1024);
    let workgroup = if gpu.is_software() { context.workgroup() } else { 1 << largest.ilog2() };
    let most = if gpu.is_software() { filling_threads(gpu) / 256 } else { 1024 };
    let spec = Spec {
        x_unit: "workgroups",
        words: most * u64::from(workgroup),
        max_turns: MAX_TURNS,
        quantity: &|_| Quantity::Steps(1),
        launch: &|groups, turns| {
            Ok(kernel.launch().set("WORKGROUP", workgroup).value("given", [turns, 0]).groups(groups))
        },
        check: &|groups, turns, ends| has_spun(&ends[..groups as usize * workgroup as usize], turns, 0),
    };
    let mut family = spec.at(gpu, 0)?;
    family.refine = |times| {
        let inside =
            |(fits, queues): (u64, u64)| (fits..queues).step_by((queues - fits).div_ceil(8) as usize).collect();
        effects::first_stair(times).map_or_else(Vec::new, inside)
    };
    let curve = context.sweep("launch.workgroups", &mut family, doubling(1, most), 1.0)?;
    match effects::first_stair(&curve.pairs()) {
        Some((fits, queues)) if queues > fits + 1 => {
            context.skip(ID, format!("time ran out between {fits} and {queues}"))
        }
        stair => context.conclude(ID, stair.map(|(fits, _)| fits as f64), "SMs"),
    }
    Ok(())
}
