//! A parsed source on one GPU, and the programs that have been made of it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::program::Program;
use crate::gpu::{Gpu, Result};
use crate::shader::{KernelId, Shader, Source};

/// Programs kept for one module. A sweep of an override must not grow without end.
const MAX_PROGRAMS: usize = 256;

pub(crate) struct Module {
    gpu: Gpu,
    pub(crate) shader: Arc<Shader>,
    is_checked: bool,
    programs: Mutex<Vec<CachedProgram>>,
}

struct CachedProgram {
    /// As it was asked for.
    entry: Option<String>,
    overrides: Vec<(String, f64)>,
    program: Arc<Program>,
}

impl Module {
    /// `is_checked` keeps naga's bounds checks and loop guards.
    pub(crate) fn new(gpu: &Gpu, source: Source, is_checked: bool) -> Result<Self> {
        let shader = Arc::new(Shader::parse(source, gpu.shader_capabilities())?);
        Ok(Self { gpu: gpu.clone(), shader, is_checked, programs: Mutex::default() })
    }

    /// The entry point `entry`, or the only one, with `overrides`, which must be sorted by name.
    pub(crate) fn program(&self, entry: Option<&str>, overrides: &[(String, f64)]) -> Result<Arc<Program>> {
        let mut programs = self.programs.lock();
        let is_wanted = |cached: &&CachedProgram| cached.entry.as_deref() == entry && cached.overrides == overrides;
        if let Some(cached) = programs.iter().find(is_wanted) {
            return Ok(cached.program.clone());
        }
        let reflected = self.shader.entry(entry, overrides)?;
        let id = KernelId::new(self.shader.source(), &reflected.name, overrides);
        let program = Program::new(&self.gpu, &self.shader, id, reflected, self.is_checked)?;
        if programs.len() == MAX_PROGRAMS {
            programs.remove(0);
        }
        let entry = entry.map(str::to_owned);
        programs.push(CachedProgram { entry, overrides: overrides.to_vec(), program: program.clone() });
        Ok(program)
    }

    /// Each entry point and set of overrides that has been launched.
    #[cfg(test)]
    pub(crate) fn entries(&self) -> Vec<Arc<crate::shader::Entry>> {
        self.programs.lock().iter().map(|cached| cached.program.entry.clone()).collect()
    }
}
