//! Workgroup memory: CUDA's shared memory.

use crate::gpu::Result;
use crate::launch::Argument;
use crate::probe::harness::context::{Context, doubling, wgsl};
use crate::probe::harness::cycle::{Chases, Cycle};
use crate::probe::harness::data;
use crate::probe::harness::lanes::{self, Lanes, Spec, alternate, repeats};
use crate::probe::infer::effects;
use crate::probe::{Effort, Quantity};

/// `APART` in `shared_rate.wgsl`.
const APART: u32 = 32;
const LOADS_A_TURN: u32 = 8;
/// Enough to tell the bank models apart.
pub(crate) const FEW_STRIDES: [u32; 10] = [0, 1, 2, 3, 4, 8, 16, 32, 33, 64];

pub(crate) fn all(context: &mut Context<'_>) -> Result<()> {
    latency(context)?;
    bandwidth(context)?;
    barrier(context)?;
    banks(context)
}

/// The rate of 32-bit loads against the stride between lanes, and the banks that explain it.
fn banks(context: &mut Context<'_>) -> Result<()> {
    let strides = if context.effort() == Effort::Quick { FEW_STRIDES.to_vec() } else { (0..=64).collect() };
    let curve = with_loads(context, 1, |context, loads| {
        context.sweep("shared.stride", loads, strides.into_iter().map(u64::from), 1.0)
    })?;
    let model = effects::banks(&curve.highs());
    context.conclude("shared.banks", model.map(|model| model.count.into()), "banks");
    let Some(model) = model else { return Ok(()) };
    context.conclude("shared.bank.bytes", Some((4 * model.words).into()), "bytes");
    for ways in doubling(2, model.count.into()) {
        context.compare(
            &format!("shared.conflict.{ways}.cost"),
            curve.estimate(1),
            curve.estimate(ways * u64::from(model.words)),
        );
    }
    context.compare("shared.padding.gain", curve.estimate(33), curve.estimate(32));
    context.compare("shared.broadcast.gain", curve.estimate(0), curve.estimate(1));
    Ok(())
}

/// One workgroup passing values round, with a barrier at each step.
fn barrier(context: &mut Context<'_>) -> Result<()> {
    let (gpu, workgroup) = (context.gpu, context.workgroup());
    let kernel = wgsl!("barrier.wgsl").compile(gpu, &[])?;
    let spec = Spec {
        x_unit: "",
        words: workgroup.into(),
        max_turns: 16_384,
        quantity: &|_| Quantity::Steps(2),
        launch: &|_, turns| Ok(kernel.launch().set("WORKGROUP", workgroup).value("given", turns).groups(1)),
        check: &|_, turns, ends| repeats(ends, workgroup, |lane| (lane + 66 * turns) % workgroup + 2 * turns),
    };
    context.measure("shared.barrier", Quantity::Steps(2), &mut spec.at(gpu, 0)?, 0.03)?;
    context.describe("shared.barrier", format!("a store, a barrier and a load in a workgroup of {workgroup}"));
    Ok(())
}

fn latency(context: &mut Context<'_>) -> Result<()> {
    let gpu = context.gpu;
    let kernel = wgsl!("latency.wgsl").compile(gpu, &[])?;
    let chases = Chases::new([1024], |bytes| {
        let cycle = Cycle::shuffled(0..bytes as u32 / 4);
        let links = gpu.upload(&cycle.table(cycle.0.len(), |word| word as usize))?;
        Ok((cycle, links))
    })?;
    let curve = chases.sweep(context, ("shared.chase", "bytes"), 0.03, |links| {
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
        with_loads(context, *words, |context, loads| context.measure(&id(words), loads.quantity_now(), loads, 0.03))?;
    }
    let figures = widths.iter().filter_map(|words| Some((words, context.map.measurement(&id(words))?)));
    if let Some((words, best)) = figures.max_by(|a, b| a.1.estimate.value.total_cmp(&b.1.estimate.value)) {
        let method = Some(format!("{}-bit loads", words * 32));
        context.map.measurements.push(crate::probe::Measurement {
            id: "shared.bandwidth".into(),
            method,
            ..best.clone()
        });
    }
    Ok(())
}

/// Gives `take` the workload of loads `words` wide, whose `x` is the stride between lanes, at first 1.
fn with_loads<R>(
    context: &mut Context<'_>,
    words: u32,
    take: impl FnOnce(&mut Context<'_>, &mut Lanes<'_>) -> Result<R>,
) -> Result<R> {
    let gpu = context.gpu;
    let vector = if words == 1 { "u32".into() } else { format!("vec{words}<u32>") };
    let kernel = wgsl!("shared_rate.wgsl").compile(gpu, &[("Vector", &vector)])?;
    // Room for 64 lanes at a stride of 64 words, or else for 32.
    let span_words = if gpu.limits().max_compute_workgroup_storage_size >= 32 << 10 { 4096 } else { 2048 };
    let (threads, workgroup, span) = (lanes::filling_threads(gpu), context.workgroup(), span_words / words);
    let tile = data::words(3, ((span + 7 * APART) * words) as usize);
    let source = gpu.upload(&tile)?;
    let spec = Spec {
        x_unit: "words between lanes",
        words: threads * u64::from(words),
        max_turns: 2048,
        quantity: &|_| Quantity::Bytes(threads * u64::from(LOADS_A_TURN * words * 4)),
        launch: &|stride, turns| {
            let launch =
                kernel.launch().set("WORKGROUP", workgroup).set("SPAN", span).value("given", [turns, stride as u32]);
            Ok(launch.bind("source", Argument::from(&source).untyped()).threads(threads))
        },
        check: &|stride, turns, ends| {
            repeats(ends, workgroup * words, |word| {
                alternate(0, turns * LOADS_A_TURN, |load| {
                    let first =
                        (word / words * stride as u32 + load / LOADS_A_TURN * LOADS_A_TURN * APART) & (span - 1);
                    tile[((first + load % LOADS_A_TURN * APART) * words + word % words) as usize]
                })
            })
        },
    };
    take(context, &mut spec.at(gpu, 1)?)
}
