//! Results that change with the width of a subgroup.

use std::sync::atomic::Ordering::Relaxed;

use half::f16;

use crate::emulate::{Allowance, Machine, Resources, Storage, TrackedVariable, lower};
use crate::gpu::Result;
use crate::profile::result::{Finding, Rule, Severity};
use crate::profile::subject::Subject;
use crate::shader::Scalar;

/// Those of GPUs in use: Intel's and ARM's, NVIDIA's and Apple's, AMD's, and Qualcomm's.
pub(in crate::profile) const WIDTHS: [u32; 5] = [8, 16, 32, 64, 128];
/// Sums in another order differ by less than this many units in the last place of a typical value.
const ROUNDING_UNITS: f64 = 8192.0;
const HALF_ROUNDING_UNITS: f64 = 32.0;

struct Difference {
    variable: usize,
    offset_bytes: u64,
    values: [f64; 2],
}

/// Runs the first `groups` workgroups at each width. Gives the widths that were compared, and what differs.
pub(in crate::profile) fn compare(
    subject: &Subject<'_>,
    inputs: &Resources,
    groups: u64,
    allowance: Allowance,
) -> Result<(Vec<u32>, Option<Finding>)> {
    let own = subject.program.subgroup_size as u32;
    let outputs_at = |width: u32| -> Result<Option<Resources>> {
        let resources = inputs.fork(&subject.program.written_memories())?;
        let Ok(program) = lower(subject.entry, &resources, width) else { return Ok(None) };
        let mut machine = Machine::new(&program, &resources)?;
        let has_ended = (0..groups).all(|group| machine.run(group, allowance, &mut ()).is_ok());
        Ok(has_ended.then(|| resources.clone()))
    };
    let mut compared = vec![own];
    let Some(expected) = outputs_at(own)? else { return Ok((compared, None)) };
    let mut differing = Vec::new();
    for width in WIDTHS.into_iter().filter(|width| *width != own) {
        let Some(found) = outputs_at(width)? else { continue };
        compared.push(width);
        differing.extend(first_difference(subject, [&expected, &found]).map(|difference| (width, difference)));
    }
    compared.sort_unstable();
    Ok((compared, finding(subject, own, &differing)))
}

fn first_difference(subject: &Subject<'_>, outputs: [&Resources; 2]) -> Option<Difference> {
    let written = subject.program.written_memories();
    subject.program.variables.iter().enumerate().find_map(|(index, variable)| {
        let Storage::Bound { memory, .. } = variable.storage else { return None };
        let (offset_bytes, values) = written.contains(&memory).then(|| difference_in(variable, outputs))??;
        Some(Difference { variable: index, offset_bytes, values })
    })
}

fn difference_in(variable: &TrackedVariable, outputs: [&Resources; 2]) -> Option<(u64, [f64; 2])> {
    let Storage::Bound { memory, offset_bytes } = variable.storage else { return None };
    let step_bytes = variable.scalar.map_or(4, |scalar| u64::from(scalar.bytes()));
    let bits = |side: usize, at_bytes: u64| {
        let words = &outputs[side].memories[memory].words()[((offset_bytes + at_bytes) / 4) as usize..];
        let pair = words.iter().take(2).rev().fold(0, |bits, word| bits << u32::BITS | u64::from(word.load(Relaxed)));
        pair >> (at_bytes % 4 * 8) & !u64::MAX.unbounded_shl(8 * step_bytes as u32)
    };
    let (number, tolerance): (fn(u64) -> f64, f64) = match variable.scalar {
        Some(Scalar::F16) => (|bits| f16::from_bits(bits as u16).into(), HALF_ROUNDING_UNITS * f64::from(f16::EPSILON)),
        Some(Scalar::F32) => (|bits| f32::from_bits(bits as u32).into(), ROUNDING_UNITS * f64::from(f32::EPSILON)),
        Some(Scalar::F64) => (f64::from_bits, ROUNDING_UNITS * f64::EPSILON),
        Some(Scalar::I32) => (|bits| (bits as i32).into(), 0.0),
        Some(_) => (|bits| bits as f64, 0.0),
        // Of mixed types. Small integers are no normal floats, so they are told apart.
        None => (
            |bits| Some(f32::from_bits(bits as u32)).filter(|float| float.is_normal()).map_or(bits as f64, f64::from),
            ROUNDING_UNITS * f64::from(f32::EPSILON),
        ),
    };
    let places = || (0..variable.bytes / step_bytes).map(|index| index * step_bytes);
    let changed = || places().filter(|at| bits(0, *at) != bits(1, *at));
    // A sum that cancels is as uncertain as its terms are large.
    let magnitudes =
        Vec::from_iter(changed().map(|at| number(bits(0, at)).abs()).filter(|magnitude| magnitude.is_finite()));
    let typical = magnitudes.iter().sum::<f64>() / magnitudes.len().max(1) as f64;
    changed().map(|at| (at, [0, 1].map(|side| number(bits(side, at))))).find(|(_, [expected, found])| {
        let is_close = tolerance > 0.0 && (expected - found).abs() <= tolerance * typical.max(expected.abs());
        !(is_close || (expected.is_nan() && found.is_nan()))
    })
}

fn finding(subject: &Subject<'_>, own: u32, differing: &[(u32, Difference)]) -> Option<Finding> {
    let (width, Difference { variable, offset_bytes, values: [expected, found] }) = differing.first()?;
    let sites = &subject.program.sites;
    let site = sites.iter().position(|site| site.variable == *variable && site.op != crate::emulate::Op::Load)?;
    let widths = Vec::from_iter(differing.iter().map(|(width, _)| width.to_string())).join(", ");
    let message = format!(
        "the result with subgroups of {own} lanes is not that with {widths}: `{}` is {expected} with {own}, and {found} with {width}",
        subject.element(site, *offset_bytes)
    );
    let fix = "take the width from @builtin(subgroup_size), and size shared arrays for the narrowest".into();
    Some(subject.finding(Rule::SubgroupSize, Severity::Advice, site, message, fix))
}
