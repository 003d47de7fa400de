//! Naming what a valid shader needs and an adapter lacks. naga's own errors name neither.

use naga::Module;
use naga::valid::{Capabilities, ValidationFlags, Validator};

/// What WGSL's users call them. Others go by naga's name.
const NAMES: &[(Capabilities, &str)] = &[
    (Capabilities::SHADER_FLOAT16, "`f16`"),
    (Capabilities::FLOAT64, "`f64`"),
    (Capabilities::SHADER_INT16, "16-bit integers"),
    (Capabilities::SHADER_INT64, "64-bit integers"),
    (Capabilities::SUBGROUP, "subgroups"),
    (Capabilities::SUBGROUP_BARRIER, "`subgroupBarrier`"),
    (Capabilities::IMMEDIATES, "`var<immediate>`"),
    (Capabilities::SHADER_FLOAT32_ATOMIC, "`atomic<f32>`"),
    (Capabilities::TEXTURE_ATOMIC, "texture atomics"),
];

/// These need shader model 6, which DX12's built-in compiler FXC lacks.
const NEED_DXC: Capabilities = Capabilities::SHADER_FLOAT16
    .union(Capabilities::SHADER_INT16)
    .union(Capabilities::SHADER_INT64)
    .union(Capabilities::SUBGROUP);

pub(crate) const HOW_TO_GET_DXC: &str = "put DXC's dxcompiler.dll beside the program or on the PATH";

fn is_valid(module: &Module, capabilities: Capabilities) -> bool {
    Validator::new(ValidationFlags::all(), capabilities).validate(module).is_ok()
}

/// What a valid `module` needs beyond `available`.
pub(super) fn needed(module: &Module, available: Capabilities) -> Capabilities {
    let mut enough = Capabilities::all();
    for capability in available.complement().iter() {
        if is_valid(module, enough - capability) {
            enough -= capability;
        }
    }
    enough - available
}

pub(super) fn names(capabilities: Capabilities) -> Vec<String> {
    let name = |(naga_name, capability): (&str, Capabilities)| {
        let known = NAMES.iter().find(|(known, _)| *known == capability);
        known.map_or_else(|| naga_name.to_lowercase().replace('_', " "), |(_, name)| (*name).to_owned())
    };
    capabilities.iter_names().map(name).collect()
}

/// A message, if `module` fails only for want of something that `available` lacks.
pub(super) fn explain_missing(module: &Module, available: Capabilities) -> Option<String> {
    if !is_valid(module, Capabilities::all()) {
        return None;
    }
    let missing = needed(module, available);
    let mut message = format!("the shader is valid, but this adapter lacks {}", names(missing).join(" and "));
    if cfg!(windows) && missing.intersects(NEED_DXC) {
        message += &format!(". On DX12, {HOW_TO_GET_DXC}");
    }
    Some(message)
}
