//! What can go wrong with a job.

use crate::gpu::Error;

/// Its message names the file, the pass and the variable.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct JobError(pub(super) anyhow::Error);

impl JobError {
    /// The cause, if it is the GPU's or a kernel's and not a file's.
    pub fn gpu_error(&self) -> Option<&Error> {
        self.0.downcast_ref()
    }
}
