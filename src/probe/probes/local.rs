//! Local memory: an invocation's own array, by its size and by how it is indexed.

use std::collections::{BTreeMap, HashMap};

use super::compiled::{self, InMemory};
use crate::gpu::Result;
use crate::probe::harness::check::Expected;
use crate::probe::harness::context::Context;
use crate::probe::harness::kernels::wgsl;
use crate::probe::harness::lanes::Spec;
use crate::probe::{Curve, Quantity};
use crate::shader::Entry;

/// The sizes that a driver is asked about, whichever are timed.
pub(crate) const ASKED_WORDS: [u64; 9] = [4, 8, 16, 32, 64, 128, 256, 512, 1024];
/// An array that keeps less of the rate of constant indices is slow.
const KEPT_WHILE_FAST: f64 = 0.5;

/// `INDEX` in `local.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Indices {
    Constant,
    Uniform,
    ByLane,
}

impl Indices {
    #[cfg(all(test, target_os = "linux"))]
    pub(crate) const ALL: [Self; 3] = [Self::Constant, Self::Uniform, Self::ByLane];

    fn curve_id(self) -> &'static str {
        match self {
            Self::Constant => "local.constant",
            Self::Uniform => "local.uniform",
            Self::ByLane => "local.lane",
        }
    }
}

/// The driver's word on each kind of index, once it has been asked.
#[derive(Default)]
struct Placements(HashMap<Indices, InMemory>);

fn array_type(words: u64) -> String {
    format!("array<u32, {words}>")
}

pub(crate) fn entry(words: u64, indices: Indices) -> Result<Entry> {
    wgsl!("local.wgsl").entry(&[("Words", &array_type(words))], &[("WORDS", words), ("INDEX", indices as u64)])
}

fn twin(words: u32, indices: Indices, turns: u32, lane: u32) -> u32 {
    let mut array = vec![0; words as usize];
    let mut x = lane + 1;
    for turn in 0..turns {
        let first = match indices {
            Indices::Constant => 0,
            Indices::Uniform => turn,
            Indices::ByLane => turn + lane * 5,
        };
        for quarter in 0..4 {
            let word = &mut array[((first + quarter * words / 4) & (words - 1)) as usize];
            x = x.wrapping_add(*word ^ turn);
            *word = x;
        }
    }
    x
}

/// The first size from which on an array is slow for good. It may still be in registers, which are costly to select.
fn slow_from(rates: &[(f64, f64)], constant_rate: f64) -> Option<f64> {
    let slow = rates.iter().rev().take_while(|point| point.1 < KEPT_WHILE_FAST * constant_rate);
    slow.last().map(|point| point.0)
}

fn rates(context: &mut Context<'_>, indices: Indices, fraction: f64) -> Result<Curve> {
    let sizes = context.settings.local_words;
    let compile = |words: &u64| Ok((*words, context.kernel(wgsl!("local.wgsl"), &[("Words", &array_type(*words))])?));
    let kernels = sizes.iter().map(compile).collect::<Result<BTreeMap<_, _>>>()?;
    // Fewer than elsewhere, as each first zeroes its array.
    let threads = (context.settings.filling_threads / 8).max(2048);
    let spec = Spec {
        x_unit: "words",
        words: &|_| threads,
        max_turns: &|_| 8192,
        quantity: &|_| Quantity::Bytes(threads * 8 * 4),
        launch: &|words, turns| {
            let launch = kernels[&words].launch().set("WORDS", words as u32).set("INDEX", indices as u32);
            launch.value("given", turns).threads(threads)
        },
        twin: &|words, turns| Expected::repeating(64, |lane| twin(words as u32, indices, turns, lane)),
    };
    context.sweep(indices.curve_id(), &mut spec.on(context.gpu)?, sizes.iter().copied(), fraction)
}

pub(crate) fn all(context: &mut Context<'_>) -> Result<()> {
    let gpu = context.gpu;
    let effort = context.effort();
    let constant = rates(context, Indices::Constant, 0.3)?.points.first().map(|point| point.estimate);
    for (indices, fraction) in [(Indices::Uniform, 0.5), (Indices::ByLane, 1.0)] {
        let curve = rates(context, indices, fraction)?;
        let id = &curve.id;
        let largest = curve.points.last();
        if let Some(constant) = constant {
            context.conclude(&format!("{id}.slow_from"), slow_from(&curve.highs(), constant.value), "words");
        }
        context.compare(&format!("{id}.cost"), constant, largest.map(|point| point.estimate));

        let ask =
            || compiled::in_memory(&compiled::ask_driver(gpu, effort, &ASKED_WORDS, |words| entry(words, indices)));
        let placement = *context.notes::<Placements>().0.entry(indices).or_insert_with(ask);
        let first_in_memory = if let InMemory::From(words) = placement { Some(words) } else { None };
        if placement != InMemory::Unknown {
            context.conclude(&format!("{id}.in_memory_from"), first_in_memory.map(|words| words as f64), "words");
        }
        if indices == Indices::ByLane {
            let is_in_memory = largest.zip(first_in_memory).is_some_and(|(largest, first)| largest.x >= first);
            match placement == InMemory::Unknown || is_in_memory {
                true => context.adopt("local.bandwidth", &curve, largest),
                false => context.skip("local.bandwidth", "the driver kept every array in registers"),
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_array_is_slow_from_where_it_stays_so() {
        let from =
            |rates: [f64; 4]| super::slow_from(&Vec::from_iter([4.0, 16.0, 64.0, 512.0].into_iter().zip(rates)), 100.0);
        let curves = [[93.0, 61.0, 9.0, 4.0], [8.0, 9.0, 8.0, 3.0], [97.0, 40.0, 104.0, 88.0]];
        assert_eq!(curves.map(from), [Some(64.0), Some(4.0), None]);
    }
}
