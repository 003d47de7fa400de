//! The probes' kernels, each compiled once for a whole run.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::gpu::{Gpu, Result};
use crate::launch::Kernel;
use crate::shader::{Entry, Shader, Source};

/// A file in `shaders/`.
#[derive(Clone, Copy)]
pub(crate) struct Wgsl {
    pub(crate) name: &'static str,
    pub(crate) text: &'static str,
}

macro_rules! wgsl {
    ($file:literal) => {
        $crate::probe::harness::kernels::Wgsl {
            name: $file,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/", $file)),
        }
    };
}
pub(crate) use wgsl;

/// New types for some of a file's `alias`es, which `override`s cannot give.
pub(crate) type Aliases<'a> = &'a [(&'a str, &'a str)];

impl Wgsl {
    pub(crate) fn source(self, aliases: Aliases<'_>) -> Source {
        let retyped = |line: &str| {
            let declared = line.strip_prefix("alias ").and_then(|rest| rest.split(' ').next());
            let new = aliases.iter().find(|(name, _)| declared == Some(name));
            new.map_or_else(|| line.to_owned(), |(name, ty)| format!("alias {name} = {ty};"))
        };
        let text = self.text.replace("#include \"delay.wgsl\"", wgsl!("delay.wgsl").text);
        Source::new(self.name, &text.lines().map(retyped).collect::<Vec<_>>().join("\n"))
    }

    /// Its only entry point, without a GPU.
    pub(crate) fn entry(self, aliases: Aliases<'_>, overrides: &[(&str, u64)]) -> Result<Entry> {
        let overrides: Vec<(String, f64)> =
            overrides.iter().map(|(name, value)| (name.to_string(), *value as f64)).collect();
        Ok(Shader::parse(self.source(aliases), naga::valid::Capabilities::all())?.entry(None, &overrides)?)
    }
}

pub(crate) struct Kernels {
    gpu: Gpu,
    /// By file and aliases.
    compiled: RefCell<BTreeMap<String, Kernel>>,
}

impl Kernels {
    pub(crate) fn new(gpu: &Gpu) -> Self {
        Self { gpu: gpu.clone(), compiled: RefCell::default() }
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// Compiled as CUDA would, since injected checks would be measured along with the memory.
    pub(crate) fn get(&self, wgsl: Wgsl, aliases: Aliases<'_>) -> Result<Kernel> {
        // SAFETY: the probes' kernels bound their loops and fill workgroup memory before they read it, and
        // each probe sizes its buffers for its grid. The tests run them all and check their output.
        self.cached(wgsl, aliases, |source| unsafe { self.gpu.kernel_unchecked(source) })
    }

    /// Compiled with its checks, as a user's kernel is.
    pub(crate) fn get_checked(&self, wgsl: Wgsl) -> Result<Kernel> {
        self.cached(wgsl, &[], |source| self.gpu.kernel(source))
    }

    fn cached(
        &self,
        wgsl: Wgsl,
        aliases: Aliases<'_>,
        compile: impl FnOnce(Source) -> Result<Kernel>,
    ) -> Result<Kernel> {
        let key = format!("{} {aliases:?}", wgsl.name);
        let mut compiled = self.compiled.borrow_mut();
        if !compiled.contains_key(&key) {
            compiled.insert(key.clone(), compile(wgsl.source(aliases))?);
        }
        Ok(compiled[&key].clone())
    }

    #[cfg(test)]
    pub(crate) fn all(&self) -> Vec<Kernel> {
        self.compiled.borrow().values().cloned().collect()
    }
}
