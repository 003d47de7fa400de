//! Loops that never end, and workgroups that wait for each other.

use crate::dispatch::volume;
use crate::emulate::{Allowance, Machine, Resources, Stop};
use crate::gpu::Result;
use crate::profile::result::{Finding, Rule, Severity};
use crate::profile::subject::Subject;

/// A wait that gives up has done so within this much work, which is about a second's.
const PATIENT_WORK: u64 = 1 << 31;

const WAIT_FIX: &str = "give up after some tries and compute the value here, or split the work into two launches";

/// What stopped `group` before its end.
pub(in crate::profile) fn stopped(subject: &Subject<'_>, group: u64, stop: Stop) -> Vec<Finding> {
    let (Stop::Stuck { in_loop } | Stop::OutOfWork { in_loop }) = stop else { return Vec::new() };
    let site = &subject.program.loops[in_loop];
    let at_loop = |rule, severity, message| Finding::new(rule, severity, subject.position(site.span), message);
    let group = subject.workgroup(group);
    let unchecked = |cause: &str| {
        at_loop(Rule::Incomplete, Severity::Note, format!("{group} was checked only as far as this loop, {cause}"))
    };
    match stop {
        Stop::Stuck { .. } if site.polls => {
            let message =
                format!("{group} waits here for an invocation that has yet to run, which no GPU promises to start");
            vec![
                at_loop(Rule::ForwardProgress, Severity::Advice, message).fixed_by(WAIT_FIX),
                unchecked("in which it waits"),
            ]
        }
        Stop::Stuck { .. } => {
            let message = format!("this loop never ends in {group}: an iteration changes nothing");
            vec![
                at_loop(Rule::EndlessLoop, Severity::Error, message)
                    .fixed_by("check that each way round the loop brings its end nearer"),
            ]
        }
        _ => vec![
            unchecked("which was still running when its time was up")
                .fixed_by("check that the loop ends, or profile a smaller input"),
        ],
    }
}

/// Runs the last workgroup as if the others had been held up, to see whether it can end without them. It may take its
/// place in line from a counter, so it is also run after the first has only just done that.
pub(in crate::profile) fn waits_for_others(
    subject: &Subject<'_>,
    inputs: &Resources,
    allowance: Allowance,
) -> Result<Option<Finding>> {
    let program = subject.program;
    let groups = volume(inputs.groups);
    if groups < 2 || !program.needs_order || !program.loops.iter().any(|site| site.polls) {
        return Ok(None);
    }
    let allowance = Allowance { work: PATIENT_WORK, ..allowance };
    for has_first_started in [false, true] {
        let resources = inputs.fork(&program.written_memories())?;
        let mut machine = Machine::new(program, &resources)?;
        if has_first_started && machine.run(0, Allowance { pauses: true, ..allowance }, &mut ()) != Err(Stop::Paused) {
            break;
        }
        if let Err(Stop::Stuck { in_loop } | Stop::OutOfWork { in_loop }) = machine.run(groups - 1, allowance, &mut ())
            && program.loops[in_loop].polls
        {
            let message = format!(
                "{} waits here for an earlier one, with no other way out. WGSL does not promise that the other \
                 runs meanwhile, and Apple's and ARM's GPUs can hang",
                subject.workgroup(groups - 1)
            );
            let position = subject.position(program.loops[in_loop].span);
            return Ok(Some(
                Finding::new(Rule::ForwardProgress, Severity::Advice, position, message).fixed_by(WAIT_FIX),
            ));
        }
    }
    Ok(None)
}
