//! A kernel's WGSL, from the SPIR-V that wgpu made of it. wgpu renumbers bindings and bakes overrides in, and both are
//! found again by their names.

use std::collections::{BTreeMap, HashMap};

use super::binding::Slot;
use super::reflect::{Constant, reflect};
use crate::shader::{Shader, Source};

pub(super) struct Recovered {
    pub(super) file: String,
    pub(super) wgsl: String,
    pub(super) overrides: BTreeMap<String, f64>,
    /// From Vulkan's to WGSL's.
    pub(super) slots: HashMap<Slot, Slot>,
}

/// `None` unless there is WGSL, and it declares all that the SPIR-V does.
pub(super) fn recover(spirv: &[u8], entry: Option<&str>) -> Option<Recovered> {
    let compiled = reflect(&bytemuck::pod_collect_to_vec(spirv));
    let (file, wgsl) = compiled.wgsl?;
    let shader = Shader::parse(Source::new(&file, &wgsl), naga::valid::Capabilities::all()).ok()?;
    let value_of = |name: &str| {
        let value = match *compiled.constants.get(name)? {
            Constant::Integer(number) => number as f64,
            Constant::Half(bits) => half::f16::from_bits(bits).into(),
            Constant::Float(number) => number,
        };
        Some((name.to_owned(), value))
    };
    let overrides = Vec::from_iter(shader.override_names().filter_map(value_of));
    let entry = shader.entry(entry, &overrides).ok()?;
    if compiled.workgroup_size != Some(entry.workgroup_size) {
        return None;
    }
    let mut slots = HashMap::new();
    for variable in &entry.variables {
        let Some(slot) = variable.slot else { continue };
        let (compiled_slot, _) = compiled.variables.iter().find(|(_, compiled)| compiled.name == variable.name)?;
        slots.insert(*compiled_slot, slot);
    }
    Some(Recovered { file, wgsl, overrides: overrides.into_iter().collect(), slots })
}
