//! The library's own small kernels, which run below the layer of launches. Each is compiled when first needed.

use std::sync::OnceLock;

use super::{Gpu, Result};

/// An entry point in `shaders/`, whose bindings are all in group 0.
#[derive(Clone, Copy)]
pub(crate) enum Builtin {
    Count,
    LongLoop,
    Nothing,
    Repitch,
    Scatter,
}

#[derive(Default)]
pub(super) struct Builtins([OnceLock<wgpu::ComputePipeline>; 5]);

impl Builtin {
    fn source(self) -> wgpu::ShaderModuleDescriptor<'static> {
        match self {
            Self::Count | Self::LongLoop => wgpu::include_wgsl!("../../shaders/self_test.wgsl"),
            Self::Nothing => wgpu::include_wgsl!("../../shaders/nothing.wgsl"),
            Self::Repitch => wgpu::include_wgsl!("../../shaders/repitch.wgsl"),
            Self::Scatter => wgpu::include_wgsl!("../../shaders/scatter.wgsl"),
        }
    }

    /// `None` where the file has only one.
    fn entry_point(self) -> Option<&'static str> {
        match self {
            Self::Count => Some("count"),
            Self::LongLoop => Some("long_loop"),
            Self::Nothing | Self::Repitch | Self::Scatter => None,
        }
    }
}

impl Gpu {
    pub(crate) fn builtin(&self, builtin: Builtin) -> Result<&wgpu::ComputePipeline> {
        let slot = &self.0.builtins.0[builtin as usize];
        if let Some(pipeline) = slot.get() {
            return Ok(pipeline);
        }
        let pipeline = self.guarded(|| {
            self.device().create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some("gpumem"),
                layout: None,
                module: &self.device().create_shader_module(builtin.source()),
                entry_point: builtin.entry_point(),
                compilation_options: Default::default(),
                cache: None,
            })
        })?;
        Ok(slot.get_or_init(|| pipeline))
    }

    /// Records `groups` workgroups of a builtin's `pipeline`, with `resources` at bindings 0, 1 and so on.
    pub(crate) fn dispatch_builtin<const N: usize>(
        &self,
        pass: &mut wgpu::ComputePass<'_>,
        pipeline: &wgpu::ComputePipeline,
        resources: [wgpu::BindingResource<'_>; N],
        groups: u32,
    ) {
        let entries = (0..).zip(resources).map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource });
        let group = self.device().create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &entries.collect::<Vec<_>>(),
        });
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(groups, 1, 1);
    }
}
