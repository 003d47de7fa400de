//! Findings about the buffers that pass between a program's kernels.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::Capture;
use super::binding::{Slot, View};
use crate::hardware::Bytes;
use crate::job::supply::is_parameter;
use crate::profile::{Assessment, ProgramAssessment};
use crate::shader::Variable;

/// Pools round sizes up, and small buffers cost little.
const LEAST_OVERSIZE_FACTOR: u64 = 8;
const LEAST_UNUSED_BYTES: u64 = 1 << 20;

/// How far into one binding of one buffer the checked dispatches went.
pub(super) struct UsedRange {
    kernel: usize,
    variable: String,
    bound_bytes: u64,
    /// `None` if some workgroups were not run.
    used_bytes: Option<u64>,
}

/// By resource and offset.
type UsedRanges = HashMap<(u64, u64), UsedRange>;

impl UsedRange {
    pub(super) fn note_all(
        capture: &Capture,
        index: usize,
        assessment: &Assessment,
        all: &mut UsedRanges,
    ) -> Result<()> {
        let kernel = capture.manifest.kernel_of(index);
        for variable in &capture.kernels[kernel].parsed()?.entry.variables {
            let Some(binding) = capture.manifest.dispatches[index].binding_of(variable) else { continue };
            let (View::Buffer { offset_bytes }, Some(data)) = (&binding.view, &binding.before) else { continue };
            let used_bytes = assessment.used_bytes(&variable.name).filter(|_| !is_parameter(variable));
            let new = Self { kernel, variable: variable.name.clone(), bound_bytes: data.bytes, used_bytes };
            // An unknown use may reach the end, so it outranks any that is known.
            let goes_further = |known: &Self| match (known.used_bytes, new.used_bytes) {
                (None, _) => false,
                (Some(_), None) => true,
                (Some(known_bytes), Some(new_bytes)) => new_bytes > known_bytes,
            };
            let key = (binding.resource, *offset_bytes);
            if all.get(&key).is_none_or(goes_further) {
                all.insert(key, new);
            }
        }
        Ok(())
    }
}

impl Capture {
    pub(super) fn find_oversized_bindings(&self, used_ranges: &UsedRanges, whole: &mut ProgramAssessment) {
        // By kernel and variable, the worst: bytes bound and used.
        let mut oversized = BTreeMap::new();
        for UsedRange { kernel, variable, bound_bytes, used_bytes } in used_ranges.values() {
            let Some(used_bytes) = used_bytes.filter(|bytes| *bytes > 0) else { continue };
            if *bound_bytes >= LEAST_OVERSIZE_FACTOR * used_bytes && bound_bytes - used_bytes >= LEAST_UNUSED_BYTES {
                let worst = oversized.entry((*kernel, variable)).or_insert((0, 0));
                *worst = (*bound_bytes, used_bytes).max(*worst);
            }
        }
        for ((kernel, variable), (bound_bytes, used_bytes)) in oversized {
            let [bound, used] = [bound_bytes, used_bytes].map(Bytes);
            let message = format!(
                "`{variable}` is bound to {bound}, but no dispatch that was checked goes past its first {used}"
            );
            whole.add_oversized_binding(&self.kernels[kernel].name, variable, message);
        }
    }

    /// `Err` if the kernel cannot be read, and so may do anything.
    fn variable_in(&self, (kernel, slot): (usize, Slot)) -> Result<Option<&Variable>> {
        Ok(self.kernels[kernel].parsed()?.entry.variables.iter().find(|variable| variable.slot == Some(slot)))
    }

    /// A result is unused if nothing but its own variable reads any buffer that it was ever written to.
    pub(super) fn find_unused_results(&self, whole: &mut ProgramAssessment) {
        if self.manifest.ending.is_early() {
            return;
        }
        let mut is_used: BTreeMap<(usize, Slot), bool> = BTreeMap::new();
        for flow in &self.manifest.flows {
            let may_read = |used: &&(usize, Slot)| match self.variable_in(**used) {
                Ok(variable) => variable.is_some_and(|variable| variable.is_read),
                Err(_) => true,
            };
            let readers = Vec::from_iter(flow.uses.iter().filter(may_read));
            for used in &flow.uses {
                *is_used.entry(*used).or_default() |=
                    flow.is_read_elsewhere || readers.iter().any(|reader| *reader != used);
            }
        }
        for &kernel in &self.chosen {
            let Ok(parsed) = self.kernels[kernel].parsed() else { continue };
            let outputs = Vec::from_iter(parsed.entry.variables.iter().filter(|variable| variable.written));
            let is_unused =
                |variable: &Variable| variable.slot.and_then(|slot| is_used.get(&(kernel, slot))) == Some(&false);
            let are_all_unused = outputs.iter().all(|output| is_unused(output));
            // One that the kernel reads too may be its scratch space.
            for output in outputs.iter().filter(|output| is_unused(output) && (are_all_unused || !output.is_read)) {
                whole.add_unused_result(&self.kernels[kernel].name, &output.name, are_all_unused);
            }
        }
    }
}
