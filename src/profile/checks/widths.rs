//! Results that change with the width of a subgroup.

use super::agreement::first_difference;
use crate::emulate::{Allowance, Machine, Resources, Storage, lower};
use crate::gpu::Result;
use crate::profile::result::{Finding, Rule, Severity};
use crate::profile::subject::Subject;

/// Those of GPUs in use: Intel's and ARM's, NVIDIA's and Apple's, AMD's, and Qualcomm's.
pub(in crate::profile) const WIDTHS: [u32; 5] = [8, 16, 32, 64, 128];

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
        differing.extend(differing_output(subject, [&expected, &found])?.map(|difference| (width, difference)));
    }
    compared.sort_unstable();
    Ok((compared, finding(subject, own, &differing)))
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
        if let Some((offset_bytes, values)) = first_difference(variable.scalar, sides) {
            return Ok(Some(Difference { variable: index, offset_bytes, values }));
        }
    }
    Ok(None)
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
