//! Registers: the rate of arithmetic against the number of values that are live.

use crate::gpu::Result;
use crate::probe::Quantity;
use crate::probe::harness::context::{Context, wgsl};
use crate::probe::harness::lanes::{Spec, filling_threads, repeats};
use crate::probe::infer::effects;

/// Fewer resident warps cost less than this leaves, and a spilled value far more.
const KEPT_WITHOUT_SPILLS: f64 = 0.6;

/// The twin of `register.wgsl`.
pub(crate) fn has_stirred(live: u64, turns: u32, ends: &[u32]) -> bool {
    repeats(ends, 64 * 4, |mut carry| {
        let mut values = vec![0; live as usize / 4];
        for turn in 0..turns {
            for value in &mut values {
                carry = carry.wrapping_add(*value ^ turn);
                *value = carry;
            }
        }
        carry
    })
}

pub(crate) fn all(context: &mut Context<'_>) -> Result<()> {
    let (gpu, effort) = (context.gpu, context.effort());
    let counts: &[u64] = match gpu.is_software() {
        true => effort.pick(&[8, 24, 64], &[8, 16, 24, 32, 64, 128], &[4, 8, 12, 16, 20, 24, 28, 32, 48, 64, 128, 256]),
        false => effort.pick(
            &[32, 112, 224, 384],
            &[16, 48, 112, 160, 192, 224, 240, 288, 384, 512],
            &[16, 24, 32, 48, 56, 64, 96, 112, 128, 160, 192, 224, 240, 256, 288, 384, 512],
        ),
    };
    let (kernel, threads) = (wgsl!("register.wgsl").compile(gpu, &[])?, (filling_threads(gpu) / 4).max(2048));
    let spec = Spec {
        x_unit: "live values",
        words: threads * 4,
        max_turns: 8192,
        quantity: &|live| Quantity::Operations(threads * live * 2),
        launch: &|live, turns| Ok(kernel.launch().set("LIVE", live as u32).value("given", turns).threads(threads)),
        check: &has_stirred,
    };
    let curve = context.sweep("register.live", &mut spec.at(gpu, 0)?, counts.iter().copied(), 1.0)?;
    context.adopt(
        "register.rate",
        &curve,
        curve.points.iter().max_by(|a, b| a.estimate.value.total_cmp(&b.estimate.value)),
    );
    let budget = effects::knee(&curve.highs(), KEPT_WITHOUT_SPILLS);
    context.conclude("register.budget", budget, "values");
    if budget.is_some() {
        context.compare(
            "register.spill.cost",
            context.estimate("register.rate"),
            curve.points.last().map(|point| point.estimate),
        );
    }
    Ok(())
}
