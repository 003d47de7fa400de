//! One launch on one GPU, and running its workgroups.

use rayon::prelude::*;

use super::compile::Code;
use crate::dispatch::volume;
use crate::emulate::{Allowance, Machine, Observer, Program, Resources, Stop};
use crate::gpu::{Error, Result};
use crate::hardware::{Architecture, Block, GpuModel};

pub(super) struct Setup<'a> {
    pub(super) program: &'a Program,
    pub(super) inputs: &'a Resources,
    pub(super) model: &'a GpuModel,
    pub(super) arch: Architecture,
    pub(super) code: Code,
    pub(super) block: Block,
    /// Workgroups on an SM at once.
    pub(super) resident: u32,
    pub(super) a_group: Allowance,
}

/// Memory for workgroups to run on, which is a copy only if what they write can matter.
pub(super) struct WorkgroupRunner<'a> {
    setup: &'a Setup<'a>,
    resources: Resources,
    most_iterations: &'a [u64],
}

impl<'a> Setup<'a> {
    pub(super) fn new(
        program: &'a Program,
        inputs: &'a Resources,
        model: &'a GpuModel,
        a_group: Allowance,
    ) -> Result<Self> {
        if volume(inputs.groups) == 0 {
            return Err(Error::Unsupported("no workgroup is launched".into()));
        }
        let arch = model.architecture().with_lanes(program.subgroup_size as u32);
        let code = Code::of(program, model);
        let threads = program.invocations() as u32;
        let block = Block {
            threads,
            // A compiler spills what would keep the workgroup from launching.
            registers: Some(code.registers.min(arch.most_registers(threads).unwrap_or(u32::MAX))),
            shared_bytes: program.workgroup_bytes.try_into().unwrap_or(u32::MAX),
            carveout_bytes: None,
        };
        let resident = model.resident_blocks(block, arch.lanes);
        if resident == 0 {
            let reason = arch.occupancy(block).and_then(|occupancy| occupancy.reason);
            return Err(Error::Unsupported(reason.unwrap_or("a workgroup does not fit on an SM".into())));
        }
        Ok(Self { program, inputs, model, arch, code, block, resident, a_group })
    }

    pub(super) fn groups(&self) -> u64 {
        volume(self.inputs.groups)
    }

    /// The workgroups that the whole GPU holds.
    pub(super) fn wave(&self) -> u64 {
        u64::from(self.model.sms) * u64::from(self.resident)
    }

    /// `most_iterations` is by loop, or empty.
    pub(super) fn runner(&'a self, most_iterations: &'a [u64]) -> Result<WorkgroupRunner<'a>> {
        let written = if self.program.is_steered_by_outputs { self.program.written_memories() } else { Vec::new() };
        Ok(WorkgroupRunner { setup: self, resources: self.inputs.fork(&written)?, most_iterations })
    }
}

impl WorkgroupRunner<'_> {
    /// Runs each of `groups` under an observer of its own. Gives the observers, each with its workgroup's work.
    pub(super) fn run<O: Observer + Send>(&self, groups: &[u64], new: impl Fn() -> O + Sync) -> Result<Vec<(O, u64)>> {
        let Setup { program, a_group, .. } = self.setup;
        let new_machine = || Machine::for_traffic(program, &self.resources, self.most_iterations);
        let run_group = |machine: &mut Result<Machine<'_>>, group: &u64| {
            let machine = machine.as_mut().map_err(|error| error.clone())?;
            let mut observer = new();
            machine.run(*group, *a_group, &mut observer).map_err(|stop| match stop {
                Stop::TimedOut => Error::Timeout(Default::default()),
                _ => Error::Unsupported("a workgroup runs too long to emulate".into()),
            })?;
            Ok((observer, machine.work()))
        };
        if program.is_steered_by_outputs {
            let mut machine = new_machine();
            return groups.iter().map(|group| run_group(&mut machine, group)).collect();
        }
        // Each piece has a machine to set up.
        let piece = groups.len().div_ceil(4 * rayon::current_num_threads());
        groups.par_iter().with_min_len(piece).map_init(new_machine, run_group).collect()
    }
}
