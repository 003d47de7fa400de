//! Kernels that run here, and that a browser or a small device would refuse.

use super::barriers::Divergences;
use crate::profile::result::{Finding, Rule, Severity};
use crate::profile::subject::Subject;
use crate::shader::{Resource, Space};

pub(in crate::profile) fn findings(subject: &Subject<'_>, divergences: &Divergences) -> Vec<Finding> {
    let barriers = subject.program.non_uniform_barriers.iter().filter(|span| !divergences.has(**span));
    let barrier = barriers.take(1).map(|span| {
        let message = "browsers refuse this barrier: whether it is reached depends on a value that WGSL's uniformity \
                       analysis takes to differ between invocations";
        Finding::new(Rule::Portability, Severity::Advice, subject.position(*span), message.into()).fixed_by(
            "decide by a uniform or the workgroup's id, read a shared value with workgroupUniformLoad, and guard \
             the work in place of returning early",
        )
    });
    barrier.chain(over_default_limits(subject)).collect()
}

fn over_default_limits(subject: &Subject<'_>) -> Option<Finding> {
    let entry = subject.entry;
    let limits = wgpu::Limits::defaults();
    let is_storage = |resource: &Resource| matches!(resource, Resource::Buffer { space: Space::Storage, .. });
    let storage_buffers = entry.variables.iter().filter(|variable| is_storage(&variable.resource)).count();
    let needs = [
        ("invocations a workgroup", entry.invocations().into(), limits.max_compute_invocations_per_workgroup),
        ("invocations along z", entry.workgroup_size[2].into(), limits.max_compute_workgroup_size_z),
        ("bytes of workgroup memory", entry.workgroup_bytes, limits.max_compute_workgroup_storage_size),
        ("storage buffers", storage_buffers as u64, limits.max_storage_buffers_per_shader_stage),
    ];
    let excesses = needs.into_iter().filter(|(_, needed, limit)| *needed > u64::from(*limit));
    let excesses =
        Vec::from_iter(excesses.map(|(what, needed, limit)| format!("{needed} {what}, where they allow {limit}")));
    (!excesses.is_empty()).then(|| {
        let message = format!("it passes WebGPU's default limits: {}", excesses.join("; "));
        Finding::new(Rule::Portability, Severity::Advice, subject.entry_position(), message).fixed_by(
            "stay within them, or ask for higher limits and keep a smaller variant for devices that lack them",
        )
    })
}
