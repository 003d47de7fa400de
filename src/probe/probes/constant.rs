//! Uniform buffers: CUDA's constant memory.

use crate::gpu::Result;
use crate::hardware::KIB;
use crate::launch::Argument;
use crate::probe::harness::check::Expected;
use crate::probe::harness::context::Context;
use crate::probe::harness::cycle::{Chases, Cycle};
use crate::probe::harness::data;
use crate::probe::harness::kernels::wgsl;
use crate::probe::harness::lanes::{Lanes, Spec, alternate};
use crate::probe::harness::settings::doubling;
use crate::probe::{Curve, Effort, Quantity};

const LOADS_A_TURN: u32 = 4;
const MAX_TURNS: u32 = 4096;
const SEED: u32 = 4;

pub(crate) fn speed(context: &mut Context<'_>) -> Result<()> {
    latency(context)?;
    with_loads(context, "from_uniform", false, |context, uniform| {
        with_loads(context, "from_storage", false, |context, storage| {
            context.measure_together(
                vec![("constant.bandwidth", uniform, 1), ("constant.storage.bandwidth", storage, 1)],
                0.7,
            )
        })
    })?;
    let uniform = context.estimate("constant.bandwidth");
    context.compare("constant.broadcast.gain", uniform, context.estimate("constant.storage.bandwidth"));
    immediates(context)
}

pub(crate) fn serialisation(context: &mut Context<'_>) -> Result<()> {
    let curve = by_addresses(context, "constant.addresses", "from_uniform", 0.5)?;
    context.compare("constant.serialisation.cost", curve.estimate(1), curve.estimate(32));
    if context.effort() != Effort::Quick {
        by_addresses(context, "constant.storage.addresses", "from_storage", 1.0)?;
    }
    Ok(())
}

/// The rate against the number of distinct addresses in a warp.
fn by_addresses(context: &mut Context<'_>, id: &str, entry: &str, fraction: f64) -> Result<Curve> {
    let counts = doubling(1, 32).step_by(context.effort().pick(5, 1, 1));
    with_loads(context, entry, true, |context, loads| context.sweep(id, loads, counts, fraction))
}

fn immediates(context: &mut Context<'_>) -> Result<()> {
    const ID: &str = "constant.immediate.bandwidth";
    if !context.gpu.device().features().contains(wgpu::Features::IMMEDIATES) {
        context.skip(ID, "this adapter has no immediates");
        return Ok(());
    }
    let threads = context.settings.filling_threads;
    let workgroup = context.workgroup();
    let table = data::words(SEED, 32);
    let kernel = context.kernel(wgsl!("immediate_rate.wgsl"), &[])?;
    let spec = Spec {
        x_unit: "",
        words: &|_| threads * 4,
        max_turns: &|_| MAX_TURNS,
        quantity: &|_| Quantity::Bytes(threads * u64::from(LOADS_A_TURN) * 16),
        launch: &|_, turns| {
            let launch = kernel.launch().set("WORKGROUP", workgroup).value("given", turns);
            launch.bind("table", Argument::bytes(bytemuck::cast_slice(&table))).threads(threads)
        },
        twin: &|_, turns| {
            let loaded = |word: u32, load: u32| {
                let column = load / LOADS_A_TURN % 2 + load % LOADS_A_TURN * 2;
                table[(column * 4 + word % 4) as usize]
            };
            Expected::repeating(workgroup * 4, |word| {
                alternate(word / 4, turns * LOADS_A_TURN, |load| loaded(word, load))
            })
        },
    };
    context.measure(ID, &mut spec.on(context.gpu)?, 0, 1.0)
}

/// A chase over 64-byte lines, as NVIDIA's and AMD's constant caches have, against working set up to CUDA's 64 KiB.
fn latency(context: &mut Context<'_>) -> Result<()> {
    let gpu = context.gpu;
    let table_bytes = 1 << gpu.limits().max_uniform_buffer_binding_size.min(64 * KIB).ilog2();
    let kernel =
        context.kernel(wgsl!("latency.wgsl"), &[("Table", &format!("array<vec4<u32>, {}>", table_bytes / 16))])?;
    let between = doubling(384, table_bytes).filter(|_| context.effort() != Effort::Quick);
    let chases = Chases::new(doubling(256, table_bytes).chain(between), |bytes| {
        let cycle = Cycle::shuffled((0..bytes as u32 / 16).step_by(4));
        let table = gpu.constant(&cycle.table(table_bytes as usize / 4, |vector| vector as usize * 4))?;
        Ok((cycle, table))
    })?;
    let curve = chases.sweep(context, ("constant.chase", "bytes"), 0.6, |table| {
        kernel.launch().entry("in_constant").bind("table", table)
    })?;
    context.adopt("constant.latency", &curve, curve.at(KIB));
    context.conclude_first_cache("constant.cache.bytes", &curve);
    Ok(())
}

/// Gives `take` the benchmark of `entry`, whose `x` is the number of distinct addresses in a warp.
fn with_loads<R>(
    context: &mut Context<'_>,
    entry: &str,
    per_lane: bool,
    take: impl FnOnce(&mut Context<'_>, &mut Lanes<'_>) -> Result<R>,
) -> Result<R> {
    let kernel = context.kernel(wgsl!("constant_rate.wgsl"), &[])?;
    let threads = context.settings.filling_threads;
    let workgroup = context.workgroup();
    let words = data::words(SEED, 256);
    let table = context.gpu.constant(&words)?;
    let spec = Spec {
        x_unit: "distinct addresses",
        words: &|_| threads * 4,
        max_turns: &|_| MAX_TURNS,
        quantity: &|_| Quantity::Bytes(threads * u64::from(LOADS_A_TURN) * 16),
        launch: &|distinct, turns| {
            let launch = kernel.launch().entry(entry).set("WORKGROUP", workgroup).set("PER_LANE", u8::from(per_lane));
            launch
                .value("given", [turns, distinct as u32 - 1])
                .bind("table", &table)
                .bind("stored", &table)
                .threads(threads)
        },
        twin: &|distinct, turns| {
            Expected::repeating(workgroup * 4, |word| {
                alternate(word / 4, turns * LOADS_A_TURN, |load| {
                    let first = (((word / 4) & (distinct as u32 - 1)) + load / LOADS_A_TURN) & 31;
                    words[((first + load % LOADS_A_TURN * 8) * 4 + word % 4) as usize]
                })
            })
        },
    };
    let mut loads = spec.on(context.gpu)?;
    take(context, &mut loads)
}
