//! Telling kernels apart. Many are called `main`, so a name alone does not.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::Source;

/// One entry point of one source, with its overrides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KernelId {
    pub(crate) entry: String,
    pub(crate) file: String,
    /// A hash of all three.
    pub(crate) fingerprint: String,
}

impl KernelId {
    pub(crate) fn new(source: &Source, entry: &str, overrides: &[(String, f64)]) -> Self {
        let mut hasher = DefaultHasher::new();
        (source.name(), source.text(), entry).hash(&mut hasher);
        for (name, value) in overrides {
            (name, value.to_bits()).hash(&mut hasher);
        }
        Self { entry: entry.into(), file: source.name().into(), fingerprint: format!("{:016x}", hasher.finish()) }
    }
}

/// The names of the kernels in one report: `main`, then `main (b.wgsl)` for another file's, then `main #2`.
#[derive(Default)]
pub(crate) struct KernelNames(Vec<(KernelId, String)>);

impl KernelNames {
    pub(crate) fn name_of(&mut self, kernel: &KernelId) -> String {
        let is_same = |known: &KernelId| known == kernel;
        if let Some((_, name)) = self.0.iter().find(|(known, _)| is_same(known)) {
            return name.clone();
        }
        let first = self.0.iter().map(|(known, _)| known).find(|known| known.entry == kernel.entry);
        let stem = match first {
            Some(first) if first.file != kernel.file => format!("{} ({})", kernel.entry, kernel.file),
            _ => kernel.entry.clone(),
        };
        let mut name = stem.clone();
        let mut number = 1;
        while self.0.iter().any(|(_, taken)| *taken == name) {
            number += 1;
            name = format!("{stem} #{number}");
        }
        self.0.push((kernel.clone(), name.clone()));
        name
    }
}
