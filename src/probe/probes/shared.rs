//! Workgroup memory: CUDA's shared memory.

use crate::gpu::Result;
use crate::launch::Argument;
use crate::probe::harness::check::Expected;
use crate::probe::harness::context::Context;
use crate::probe::harness::cycle::{Chases, Cycle};
use crate::probe::harness::data;
use crate::probe::harness::kernels::wgsl;
use crate::probe::harness::lanes::{Lanes, Spec, alternate};
use crate::probe::harness::settings::doubling;
use crate::probe::infer::effects::{self, FEW_STRIDES};
use crate::probe::{Effort, Quantity};

/// `APART` in `shared_rate.wgsl`.
const APART: u32 = 32;
const LOADS_A_TURN: u32 = 8;

pub(crate) fn speed(context: &mut Context<'_>) -> Result<()> {
    latency(context)?;
    bandwidth(context)?;
    barrier(context)
}

/// The rate of 32-bit loads against the stride between lanes, and the banks that explain it.
pub(crate) fn banks(context: &mut Context<'_>) -> Result<()> {
    let strides =
        if context.effort() == Effort::Quick { FEW_STRIDES.map(u64::from).to_vec() } else { (0..=64).collect() };
    let curve = with_loads(context, 1, |context, loads| context.sweep("shared.stride", loads, strides, 1.0))?;
    let rates = curve.highs();
    let Some(model) = effects::banks(&rates) else {
        if effects::has_conflicts(&rates) {
            context.skip("shared.banks", "some strides conflict, but as no known layout of banks would");
            context.compare("shared.padding.gain", curve.estimate(33), curve.estimate(32));
        } else {
            context.conclude("shared.banks", None, "banks");
        }
        return Ok(());
    };
    context.conclude("shared.banks", Some(model.count.into()), "banks");
    context.conclude("shared.bank.bytes", Some((4 * model.words).into()), "bytes");
    for ways in doubling(2, model.count.into()) {
        let conflicting = curve.estimate(ways * u64::from(model.words));
        context.compare(&format!("shared.conflict.{ways}.cost"), curve.estimate(1), conflicting);
    }
    context.compare("shared.padding.gain", curve.estimate(33), curve.estimate(32));
    context.compare("shared.broadcast.gain", curve.estimate(0), curve.estimate(1));
    Ok(())
}

/// One workgroup passing values round, with a barrier at each step.
fn barrier(context: &mut Context<'_>) -> Result<()> {
    let workgroup = context.workgroup();
    let kernel = context.kernel(wgsl!("barrier.wgsl"), &[])?;
    let spec = Spec {
        x_unit: "",
        words: &|_| workgroup.into(),
        max_turns: &|_| 16_384,
        quantity: &|_| Quantity::Steps(2),
        launch: &|_, turns| kernel.launch().set("WORKGROUP", workgroup).value("given", turns).groups(1),
        twin: &|_, turns| Expected::repeating(workgroup, |lane| (lane + 66 * turns) % workgroup + 2 * turns),
    };
    context.measure("shared.barrier", &mut spec.on(context.gpu)?, 0, 1.0)?;
    context.describe("shared.barrier", format!("a store, a barrier and a load in a workgroup of {workgroup}"));
    Ok(())
}

fn latency(context: &mut Context<'_>) -> Result<()> {
    let gpu = context.gpu;
    let kernel = context.kernel(wgsl!("latency.wgsl"), &[])?;
    let chases = Chases::new([1024], |bytes| {
        let cycle = Cycle::shuffled(0..bytes as u32 / 4);
        let links = gpu.upload(&cycle.table(cycle.addresses.len(), |word| word as usize))?;
        Ok((cycle, links))
    })?;
    let curve = chases.sweep(context, ("shared.chase", "bytes"), 0.2, |links| {
        kernel.launch().entry("in_shared").bind("links", links)
    })?;
    context.adopt("shared.latency", &curve, curve.points.first());
    Ok(())
}

/// Loads of 32, 64 and 128 bits without conflicts, and the best of them.
fn bandwidth(context: &mut Context<'_>) -> Result<()> {
    let widths: &[u32] = context.effort().pick(&[4], &[1, 2, 4], &[1, 2, 4]);
    let id = |words: &u32| format!("shared.bandwidth.{}", words * 32);
    for words in widths {
        with_loads(context, *words, |context, loads| context.measure(&id(words), loads, 1, 0.3))?;
    }
    let figures = widths.iter().filter_map(|words| Some((words, context.estimate(&id(words))?)));
    if let Some((words, best)) = figures.max_by(|a, b| a.1.value.total_cmp(&b.1.value)) {
        context.report("shared.bandwidth", "GB/s", Some(best), Some(format!("{}-bit loads", words * 32)));
    }
    Ok(())
}

/// Gives `take` the benchmark of loads `words` wide, whose `x` is the stride between lanes.
fn with_loads<R>(
    context: &mut Context<'_>,
    words: u32,
    take: impl FnOnce(&mut Context<'_>, &mut Lanes<'_>) -> Result<R>,
) -> Result<R> {
    let gpu = context.gpu;
    let vector = if words == 1 { "u32".into() } else { format!("vec{words}<u32>") };
    let kernel = context.kernel(wgsl!("shared_rate.wgsl"), &[("Vector", &vector)])?;
    // Room for 64 lanes at a stride of 64 words, or else for 32.
    let span_words = if gpu.limits().max_compute_workgroup_storage_size >= 32 << 10 { 4096 } else { 2048 };
    let span = span_words / words;
    let threads = context.settings.filling_threads;
    let workgroup = context.workgroup();
    let tile = data::words(3, (span + 7 * APART) * words);
    let source = gpu.upload(&tile)?;
    let spec = Spec {
        x_unit: "words between lanes",
        words: &|_| threads * u64::from(words),
        max_turns: &|_| 2048,
        quantity: &|_| Quantity::Bytes(threads * u64::from(LOADS_A_TURN * words * 4)),
        launch: &|stride, turns| {
            let launch =
                kernel.launch().set("WORKGROUP", workgroup).set("SPAN", span).value("given", [turns, stride as u32]);
            launch.bind("source", Argument::from(&source).untyped()).threads(threads)
        },
        twin: &|stride, turns| {
            Expected::repeating(workgroup * words, |word| {
                alternate(0, turns * LOADS_A_TURN, |load| {
                    let first =
                        (word / words * stride as u32 + load / LOADS_A_TURN * LOADS_A_TURN * APART) & (span - 1);
                    tile[((first + load % LOADS_A_TURN * APART) * words + word % words) as usize]
                })
            })
        },
    };
    take(context, &mut spec.on(gpu)?)
}
