//! Local memory: an invocation's own array, by its size and by how it is indexed.

use std::collections::BTreeMap;

use crate::gpu::Result;
use crate::probe::harness::context::{Context, wgsl};
use crate::probe::harness::lanes::{Spec, filling_threads, repeats};
use crate::probe::{Curve, Quantity};

/// In the order of `INDEX` in `local.wgsl`.
const INDICES: [&str; 3] = ["constant", "uniform", "lane"];
/// An array that keeps less of the rate of constant indices is not being used as registers are.
const KEPT_IN_REGISTERS: f64 = 0.5;

fn twin(words: u32, index: u32, turns: u32, lane: u32) -> u32 {
    let (mut array, mut x) = (vec![0; words as usize], lane + 1);
    for turn in 0..turns {
        let first = if index > 0 { turn } else { 0 } + if index > 1 { lane * 5 } else { 0 };
        for quarter in 0..4 {
            let word = &mut array[((first + quarter * words / 4) & (words - 1)) as usize];
            x = x.wrapping_add(*word ^ turn);
            *word = x;
        }
    }
    x
}

/// The first size from which on an array is slow for good.
fn leaves_registers(rates: &[(f64, f64)], constant_rate: f64) -> Option<f64> {
    let slow = rates.iter().rev().take_while(|point| point.1 < KEPT_IN_REGISTERS * constant_rate);
    slow.last().map(|point| point.0)
}

pub(crate) fn all(context: &mut Context<'_>) -> Result<()> {
    let (gpu, effort) = (context.gpu, context.effort());
    let sizes: &[u64] = match gpu.is_software() {
        true => effort.pick(&[32], &[4, 16, 64], &[4, 8, 16, 32, 64, 128, 256]),
        false => effort.pick(&[8, 256], &[4, 16, 64, 512], &[4, 8, 16, 32, 64, 128, 256, 512, 1024]),
    };
    let compile =
        |words: &u64| Ok((*words, wgsl!("local.wgsl").compile(gpu, &[("Words", &format!("array<u32, {words}>"))])?));
    let kernels = sizes.iter().map(compile).collect::<Result<BTreeMap<_, _>>>()?;
    // Fewer than elsewhere, as each first zeroes its array.
    let threads = (filling_threads(gpu) / 8).max(2048);
    let mut curves: Vec<Curve> = Vec::new();
    for (name, index) in INDICES.into_iter().zip(0_u32..) {
        let spec = Spec {
            x_unit: "words",
            words: threads,
            max_turns: 8192,
            quantity: &|_| Quantity::Bytes(threads * 8 * 4),
            launch: &|words, turns| {
                Ok(kernels[&words]
                    .launch()
                    .set("WORDS", words as u32)
                    .set("INDEX", index)
                    .value("given", turns)
                    .threads(threads))
            },
            check: &|words, turns, ends| repeats(ends, 64, |lane| twin(words as u32, index, turns, lane)),
        };
        let fraction = 1.0 / f64::from(3 - index);
        curves.push(context.sweep(&format!("local.{name}"), &mut spec.at(gpu, 0)?, sizes.iter().copied(), fraction)?);
    }
    let Some(constant) = curves[0].points.first().map(|point| point.estimate) else { return Ok(()) };
    for curve in &curves[1..] {
        context.conclude(
            &format!("{}.leaves_registers", curve.id),
            leaves_registers(&curve.highs(), constant.value),
            "words",
        );
        context.compare(&format!("{}.cost", curve.id), Some(constant), curve.points.last().map(|point| point.estimate));
    }
    context.adopt("local.bandwidth", &curves[2], curves[2].points.last());
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_array_leaves_registers_where_it_stays_slow() {
        let leaves = |rates: [f64; 4]| {
            super::leaves_registers(&Vec::from_iter([4.0, 16.0, 64.0, 512.0].into_iter().zip(rates)), 100.0)
        };
        let curves = [[93.0, 61.0, 9.0, 4.0], [8.0, 9.0, 8.0, 3.0], [97.0, 40.0, 104.0, 88.0]];
        assert_eq!(curves.map(leaves), [Some(64.0), Some(4.0), None]);
    }
}
