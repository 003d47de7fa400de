//! How a kernel uses memory, by source line, and whether it races or strays out of bounds.
//!
//! The kernel runs in an emulator, on copies of its buffers, and its accesses are counted by the rules of an
//! [`Architecture`](crate::hardware::Architecture). So nothing in a profile but its time depends on the adapter.
//!
//! ```
//! use gpumem::profile::Op;
//!
//! let gpu = gpumem::Gpu::open()?;
//! let saxpy = gpu.kernel(include_str!("../../examples/saxpy.wgsl"))?;
//! let (x, mut y) = (gpu.upload(&[1.0_f32; 1024])?, gpu.alloc::<f32>(1024)?);
//! let profile = saxpy.launch().value("a", 2.0_f32).bind("x", &x).bind("y", &mut y).threads(1024).profile()?;
//! let loads = profile.counts("x", Op::Load);
//! assert!(profile.findings.is_empty() && loads.sectors == loads.ideal_sectors);
//! # Ok::<(), gpumem::Error>(())
//! ```

mod advice;
mod analysis;
mod assess;
mod baseline;
mod checks;
#[cfg(test)]
mod generated;
mod options;
mod predict;
mod program;
mod result;
mod rule;
mod subject;
mod survey;
mod traffic;

pub(crate) use assess::{Assessment, Candidate};
pub use baseline::Baseline;
pub(crate) use checks::agreement::OutputType;
pub use options::Options;
pub(crate) use predict::demand;
pub(crate) use program::ProgramAssessment;
pub use program::{CapturedProgram, Coverage, Ending, LeftOut};
pub use result::{
    Counts, Finding, Gain, KernelSummary, Position, Profile, RequestShape, Rule, Severity, Site, SourceLine,
};
pub(crate) use subject::counted;

use crate::dispatch::{Dispatch, Grid};
pub use crate::emulate::{MemorySpace, Op};
use crate::gpu::{Error, Result};
use crate::launch::Launch;
use crate::managed;

impl Launch<'_> {
    /// In place of [`Launch::run`]: afterwards, the buffers hold what one plain run leaves. A kernel with an endless
    /// loop, or one that the adapter cannot run, is profiled but leaves no results.
    pub fn profile(&self) -> Result<Profile> {
        self.profile_with(&Options::default())
    }

    /// As [`Launch::profile`], as `options` say.
    pub fn profile_with(&self, options: &Options) -> Result<Profile> {
        let dispatch = self.dispatch()?;
        dispatch.gpu().wait_for_backlog()?;
        let (groups, _) = dispatch.workgroups()?;
        let dispatch = Dispatch { grid: Grid::whole(groups), ..dispatch };
        let gpu = dispatch.gpu();
        let program = &dispatch.program;
        let candidate = Candidate {
            gpu,
            source: program.shader.source(),
            entry: &program.entry,
            id: &program.id,
            options,
            groups,
            is_captured: false,
        };
        let mut gaps = Vec::new();
        let inputs = gpu.unrecorded(|| crate::emulate::download(&dispatch, groups, &|_| true, &mut gaps));
        let mut assessment = candidate.assess(inputs, gpu.timeout())?;
        assessment.outputs = None;
        if !assessment.is_endless {
            match managed::time(&dispatch, 1) {
                Ok(timing) => assessment.set_time(timing.seconds),
                Err(refusal @ (Error::Compile { .. } | Error::LoopCut { .. })) => {
                    gaps.push(format!("its buffers do not hold its results: {refusal}"));
                }
                Err(error) => return Err(error),
            }
        }
        gaps.into_iter().for_each(|gap| assessment.add_gap(gap));
        Ok(assessment.conclude(options))
    }
}
