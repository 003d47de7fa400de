//! Running a whole grid for its outputs.

use std::sync::LazyLock;
use std::time::Duration;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};

use super::lower::lower;
use super::machine::{Allowance, Machine, Stop};
use super::resources::Resources;
use crate::dispatch::volume;
use crate::gpu::{Error, Result};
use crate::shader::{Entry, Source};

/// Blocks are run by recursion, as deeply as they nest.
const STACK_BYTES: usize = 64 << 20;
/// WGSL allows any power of two in this range.
const SUBGROUP_SIZES: std::ops::RangeInclusive<u32> = 4..=128;

pub(crate) fn thread_pool() -> Result<&'static ThreadPool> {
    static POOL: LazyLock<Result<ThreadPool, ThreadPoolBuildError>> =
        LazyLock::new(|| ThreadPoolBuilder::new().stack_size(STACK_BYTES).build());
    POOL.as_ref().map_err(|error| Error::Unsupported(format!("cannot start threads to emulate on: {error}")))
}

pub(crate) fn check_subgroup_size(lanes: u32) -> Result<()> {
    if lanes.is_power_of_two() && SUBGROUP_SIZES.contains(&lanes) {
        return Ok(());
    }
    Err(Error::Launch(format!("a subgroup has 4, 8, 16, 32, 64 or 128 lanes, not {lanes}")))
}

/// Runs every workgroup on `resources`.
pub(crate) fn run(
    source: &Source,
    entry: &Entry,
    resources: &Resources,
    subgroup_size: u32,
    timeout: Option<Duration>,
) -> Result<()> {
    let program = lower(entry, resources, subgroup_size)?;
    let allowance = Allowance::within(timeout);
    let groups = 0..volume(resources.groups);
    let new_machine = || Machine::new(&program, resources);
    let run_group = |machine: &mut Result<Machine<'_>>, group| {
        let machine = machine.as_mut().map_err(|error| error.clone())?;
        machine.run(group, allowance, &mut ()).map_err(|stop| match stop {
            Stop::Stuck { in_loop } => {
                let place = source.written_place(program.loops[in_loop].span);
                let place = place.map_or_else(String::new, |(location, _)| format!(" at {}", location));
                let cause = if program.loops[in_loop].polls { "waits for a later workgroup" } else { "never ends" };
                Error::Launch(format!("the loop{place} {cause}, in workgroup {group} of `{}`", entry.name))
            }
            _ => Error::Timeout(timeout.unwrap_or_default()),
        })
    };
    thread_pool()?.install(|| {
        if program.needs_order {
            let mut machine = new_machine();
            groups.into_iter().try_for_each(|group| run_group(&mut machine, group))
        } else {
            groups.into_par_iter().try_for_each_init(new_machine, run_group)
        }
    })
}
