//! What a launch costs, and how the GPU spreads it: the size of a warp and the number of SMs.

use crate::gpu::{Result, Timing};
use crate::launch::Kernel;
use crate::memory::DeviceBuffer;
use crate::probe::Quantity;
use crate::probe::harness::benchmark::Benchmark;
use crate::probe::harness::check::Expected;
use crate::probe::harness::context::Context;
use crate::probe::harness::kernels::wgsl;
use crate::probe::harness::lanes::Spec;
use crate::probe::harness::queue::Queue;
use crate::probe::harness::ramp::{MAX_TURNS, STEPS_A_TURN, spun};
use crate::probe::harness::settings::doubling;
use crate::probe::infer::effects;

pub(crate) fn all(context: &mut Context<'_>) -> Result<()> {
    let kernel = context.kernel(wgsl!("ramp.wgsl"), &[])?;
    warp_size(context, &kernel)?;
    multiprocessors(context, &kernel)?;
    let kernel = context.kernel(wgsl!("empty.wgsl"), &[])?;
    for (id, round_trip, fraction) in [("launch.empty", false, 0.5), ("launch.round_trip", true, 1.0)] {
        let mut empty = Empty { kernel: &kernel, counter: context.gpu.alloc(1)?, launched: 0, round_trip };
        context.measure(id, &mut empty, 0, fraction)?;
    }
    Ok(())
}

/// Launches of next to nothing: back to back, or each submitted and waited for.
struct Empty<'a> {
    kernel: &'a Kernel,
    counter: DeviceBuffer<u32>,
    launched: u32,
    round_trip: bool,
}

impl Benchmark for Empty<'_> {
    fn quantity(&self, _: u64) -> Quantity {
        Quantity::Steps(1)
    }

    fn run(&mut self, queue: &mut Queue, launches: u32) -> Result<()> {
        self.launched += launches;
        let launch = self.kernel.launch().bind("launches", &mut self.counter).groups(1);
        match self.round_trip {
            true => queue.time_on_host(|| Timing::wall(|| (0..launches).try_for_each(|_| launch.run()?.wait()))),
            false => queue.time(&launch, launches),
        }
    }

    fn check(&mut self, queue: &mut Queue) -> Result<()> {
        queue.expect(self.counter.slice(..)?, &Expected::Repeating(vec![self.launched]))
    }

    fn is_whole_job(&self) -> bool {
        self.round_trip
    }
}

/// Half of the lanes idle, in runs. That saves time only once whole warps are idle.
fn warp_size(context: &mut Context<'_>, kernel: &Kernel) -> Result<()> {
    /// Idle warps should double the rate.
    const LEAST_STEP: f64 = 1.4;
    const OPERATIONS_A_STEP: u64 = 3;
    let threads = context.settings.filling_threads;
    let workgroup = context.workgroup();
    let idle_bits = |run: u64| !(run as u32 - 1);
    let spec = Spec {
        x_unit: "lanes in a run",
        words: &|_| threads,
        max_turns: &|_| MAX_TURNS,
        quantity: &|_| Quantity::Operations(threads / 2 * u64::from(STEPS_A_TURN) * OPERATIONS_A_STEP),
        launch: &|run, turns| {
            kernel.launch().set("WORKGROUP", workgroup).value("given", [turns, idle_bits(run)]).threads(threads)
        },
        twin: &|run, turns| spun(threads, turns, idle_bits(run)),
    };
    let curve = context.sweep("launch.divergence", &mut spec.on(context.gpu)?, doubling(2, 128), 0.4)?;
    context.conclude("launch.warp_size", effects::step_up(&curve.highs(), LEAST_STEP), "lanes");
    Ok(())
}

/// One workgroup keeps an SM busy, so time holds until there are more workgroups than SMs.
fn multiprocessors(context: &mut Context<'_>, kernel: &Kernel) -> Result<()> {
    const ID: &str = "launch.multiprocessors";
    let workgroup = context.settings.sm_workgroup;
    let threads = |groups: u64| groups * u64::from(workgroup);
    let spec = Spec {
        x_unit: "workgroups",
        words: &threads,
        max_turns: &|_| MAX_TURNS,
        quantity: &|_| Quantity::Steps(1),
        launch: &|groups, turns| kernel.launch().set("WORKGROUP", workgroup).value("given", [turns, 0]).groups(groups),
        twin: &|groups, turns| spun(threads(groups), turns, 0),
    };
    let mut stairs = spec.on(context.gpu)?;
    stairs.refine = effects::within_first_stair;
    let curve = context.sweep("launch.workgroups", &mut stairs, doubling(1, context.settings.most_sms), 0.8)?;
    match effects::first_stair(&curve.pairs()) {
        Some((fits, queues)) if queues > fits + 1 => {
            context.skip(ID, format!("noise hid the step, between {fits} and {queues}"))
        }
        stair => context.conclude(ID, stair.map(|(fits, _)| fits as f64), "SMs"),
    }
    Ok(())
}
