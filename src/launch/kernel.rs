//! A compiled WGSL source and its pipelines.

use std::sync::Arc;

use parking_lot::Mutex;

use super::pipeline::Variant;
use crate::gpu::{Gpu, Result};
use crate::shader::{Entry, Shader, Source};

/// Variants kept for one kernel. A program that sweeps an override must not grow without end.
const MAX_VARIANTS: usize = 256;

/// A WGSL source that is ready to launch. Clones share its cached pipelines and bind groups.
#[derive(Clone)]
pub struct Kernel(pub(super) Arc<Compiled>);

pub(super) struct Compiled {
    pub(super) gpu: Gpu,
    pub(super) shader: Arc<Shader>,
    /// The only variant of a kernel that a pass made.
    pub(super) rewritten: Option<Arc<Variant>>,
    /// Keeps naga's bounds checks and loop guards.
    pub(super) checked: bool,
    variants: Mutex<Vec<(Choice, Arc<Variant>)>>,
}

/// An entry point's name, if one was given, and overrides sorted by name.
type Choice = (Option<String>, Vec<(String, f64)>);

impl Gpu {
    /// Parses and validates WGSL: a `&str`, or a [`Source`] with its file's name.
    pub fn kernel(&self, source: impl Into<Source>) -> Result<Kernel> {
        self.compile(source.into(), true)
    }

    /// As [`Gpu::kernel`], but without bounds checks, loop guards or zeroed workgroup memory, as CUDA compiles.
    /// Nor is it protected from drivers that cut loops short, or whose atomics fail on mapped memory.
    ///
    /// # Safety
    /// In every launch, the kernel must stay in bounds, end its loops, never divide by zero, and write
    /// workgroup memory before reading it.
    pub unsafe fn kernel_unchecked(&self, source: impl Into<Source>) -> Result<Kernel> {
        self.compile(source.into(), false)
    }

    fn compile(&self, source: Source, checked: bool) -> Result<Kernel> {
        let shader = Shader::parse(source, self.shader_capabilities())?;
        Ok(Kernel(Arc::new(Compiled {
            gpu: self.clone(),
            shader: Arc::new(shader),
            rewritten: None,
            checked,
            variants: Mutex::default(),
        })))
    }
}

impl Kernel {
    /// The parsed source, for reflection.
    pub fn shader(&self) -> &Shader {
        &self.0.shader
    }

    /// Each entry point and set of overrides that has been launched.
    #[cfg(test)]
    pub(crate) fn entries(&self) -> Vec<Arc<Entry>> {
        self.0.variants.lock().iter().map(|(_, variant)| variant.entry.clone()).collect()
    }

    pub(super) fn rewritten(&self, entry: Entry) -> Result<Self> {
        let Compiled { gpu, shader, checked, .. } = &*self.0;
        let rewritten = Some(Arc::new(Variant::new(&self.0, entry)?));
        Ok(Self(Arc::new(Compiled {
            gpu: gpu.clone(),
            shader: shader.clone(),
            rewritten,
            checked: *checked,
            variants: Mutex::default(),
        })))
    }

    pub(super) fn variant(&self, entry: Option<&str>, overrides: &[(String, f64)]) -> Result<Arc<Variant>> {
        if let Some(variant) = &self.0.rewritten {
            return Ok(variant.clone());
        }
        let mut variants = self.0.variants.lock();
        if let Some((_, variant)) =
            variants.iter().find(|((name, set), _)| name.as_deref() == entry && set == overrides)
        {
            return Ok(variant.clone());
        }
        let variant = Arc::new(Variant::new(&self.0, self.0.shader.entry(entry, overrides)?)?);
        if variants.len() == MAX_VARIANTS {
            variants.remove(0);
        }
        variants.push(((entry.map(str::to_owned), overrides.to_vec()), variant.clone()));
        Ok(variant)
    }
}

impl super::Launch<'_> {
    /// What the chosen entry point needs, with this launch's overrides applied.
    pub fn reflect(&self) -> Result<Arc<Entry>> {
        Ok(self.kernel.variant(self.entry.as_deref(), &self.overrides)?.entry.clone())
    }
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Kernel({})", self.0.shader.source().name())
    }
}
