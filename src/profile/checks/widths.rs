//! Results that change with the width of a subgroup.

use super::agreement::OutputType;
use crate::emulate::{Allowance, Binding, Machine, Resources, Stop, Storage, lower};
use crate::gpu::Result;
use crate::profile::result::{Finding, Rule, Severity};
use crate::profile::subject::Subject;

/// Those of GPUs in use: Intel's and ARM's, NVIDIA's and Apple's, AMD's, and Qualcomm's.
pub(in crate::profile) const WIDTHS: [u32; 5] = [8, 16, 32, 64, 128];

const FIX: &str = "take the width from @builtin(subgroup_size), and size shared arrays for the narrowest";

/// Of a run at one width.
enum Outcome {
    Ended(Resources),
    /// In this loop.
    Endless(naga::Span),
    TooLong,
    /// The emulator cannot run it so, as with matrices that a subgroup shares.
    Unknown,
}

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
) -> Result<(Vec<u32>, Vec<Finding>)> {
    let own = subject.program.subgroup_size as u32;
    let outcome_at = |width: u32| -> Result<Outcome> {
        let resources = inputs.fork(&subject.program.written_memories())?;
        let Ok(program) = lower(subject.entry, &resources, width) else { return Ok(Outcome::Unknown) };
        let mut machine = Machine::new(&program, &resources)?;
        Ok(match (0..groups).try_for_each(|group| machine.run(group, allowance, &mut ())) {
            Ok(()) => Outcome::Ended(resources.clone()),
            Err(Stop::Stuck { in_loop }) => Outcome::Endless(program.loops[in_loop].span),
            Err(_) => Outcome::TooLong,
        })
    };
    let mut compared = vec![own];
    let mut findings = Vec::new();
    let Outcome::Ended(expected) = outcome_at(own)? else { return Ok((compared, findings)) };
    let mut differing = Vec::new();
    let mut too_long = Vec::new();
    let mut endless = Vec::new();
    for width in WIDTHS.into_iter().filter(|width| *width != own) {
        match outcome_at(width)? {
            Outcome::Ended(found) => {
                compared.push(width);
                differing.extend(differing_output(subject, [&expected, &found])?.map(|difference| (width, difference)));
            }
            Outcome::Endless(span) => endless.push((width, span)),
            Outcome::TooLong => too_long.push(width),
            Outcome::Unknown => {}
        }
    }
    compared.sort_unstable();
    findings.extend(finding(subject, own, &differing));
    if let Some((_, span)) = endless.first() {
        let widths = listed(endless.iter().map(|(width, _)| *width));
        let message = format!("this loop never ends with subgroups of {widths} lanes");
        findings
            .push(Finding::new(Rule::SubgroupSize, Severity::Advice, subject.position(*span), message).fixed_by(FIX));
    }
    if !too_long.is_empty() {
        let widths = listed(too_long.into_iter());
        let message = format!("with subgroups of {widths} lanes, `{}` ran too long to be compared", subject.entry.name);
        findings.push(Finding::new(Rule::Incomplete, Severity::Note, subject.entry_position(), message));
    }
    Ok((compared, findings))
}

fn listed(widths: impl Iterator<Item = u32>) -> String {
    Vec::from_iter(widths.map(|width| width.to_string())).join(", ")
}

fn output_type(subject: &Subject<'_>, resources: &Resources, name: &str) -> Option<OutputType> {
    let mut slots = subject.entry.variables.iter().zip(&resources.bindings);
    let (variable, binding) = slots.find(|(variable, _)| variable.name == name)?;
    let format = if let Binding::Texture { shape, .. } = binding { Some(shape.format) } else { None };
    OutputType::of(variable, format)
}

fn differing_output(subject: &Subject<'_>, outputs: [&Resources; 2]) -> Result<Option<Difference>> {
    let written = subject.program.written_memories();
    for (index, variable) in subject.program.variables.iter().enumerate() {
        let Storage::Bound { memory, offset_bytes } = variable.storage else { continue };
        if !written.contains(&memory) {
            continue;
        }
        let memories = [outputs[0].memories[memory].to_vec()?, outputs[1].memories[memory].to_vec()?];
        let sides = memories.each_ref().map(|bytes| &bytes[offset_bytes as usize..][..variable.bytes as usize]);
        let Some(output) = output_type(subject, outputs[0], &variable.name) else { continue };
        if let Some((offset_bytes, values)) = output.first_difference(sides) {
            return Ok(Some(Difference { variable: index, offset_bytes, values }));
        }
    }
    Ok(None)
}

fn finding(subject: &Subject<'_>, own: u32, differing: &[(u32, Difference)]) -> Option<Finding> {
    let (width, Difference { variable, offset_bytes, values: [expected, found] }) = differing.first()?;
    let sites = &subject.program.sites;
    let site = sites.iter().position(|site| site.variable == *variable && site.op != crate::emulate::Op::Load)?;
    let widths = listed(differing.iter().map(|(width, _)| *width));
    let message = format!(
        "the result with subgroups of {own} lanes is not that with {widths}: `{}` is {expected} with {own}, and {found} with {width}",
        subject.element(site, *offset_bytes)
    );
    Some(subject.finding(Rule::SubgroupSize, Severity::Advice, site, message, FIX.into()))
}
