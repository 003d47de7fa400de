//! A compiled WGSL source and its pipelines.

use std::sync::Arc;

use crate::dispatch::Module;
use crate::gpu::{Gpu, Result};
use crate::shader::{Shader, Source};

/// A WGSL source that is ready to launch. Clones share its cached pipelines and bind groups.
#[derive(Clone)]
pub struct Kernel(pub(super) Arc<Module>);

impl Gpu {
    /// Parses and validates WGSL: a `&str`, or a [`Source`] with its file's name.
    pub fn kernel(&self, source: impl Into<Source>) -> Result<Kernel> {
        self.compile(source.into(), true)
    }

    /// As [`Gpu::kernel`], but without bounds checks, loop guards or zeroed workgroup memory, as CUDA compiles.
    /// Nor is it protected from drivers that cut loops short, or whose atomics fail on mapped memory.
    ///
    /// # Safety
    /// In every launch, the kernel must stay in bounds, end its loops, and write workgroup memory before reading it.
    /// No integer `/` or `%` may have a divisor of zero, or divide the most negative value by −1.
    pub unsafe fn kernel_unchecked(&self, source: impl Into<Source>) -> Result<Kernel> {
        self.compile(source.into(), false)
    }

    fn compile(&self, source: Source, is_checked: bool) -> Result<Kernel> {
        Ok(Kernel(Arc::new(Module::new(self, source, is_checked)?)))
    }
}

impl Kernel {
    /// The parsed source, for reflection.
    pub fn shader(&self) -> &Shader {
        &self.0.shader
    }

    /// Each entry point and set of overrides that has been launched.
    #[cfg(test)]
    pub(crate) fn entries(&self) -> Vec<Arc<crate::shader::Entry>> {
        self.0.entries()
    }
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Kernel({})", self.0.shader.source().name())
    }
}
