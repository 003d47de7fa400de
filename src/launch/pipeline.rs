//! One entry point with fixed overrides, and the wgpu pipelines made from it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use wgpu::BufferUsages;

use super::cache::BindGroups;
use super::kernel::{Compiled, Kernel};
use super::{hlsl_errors, quirks};
use crate::gpu::{Counter, DeferredCheck, Error, Gpu, Result};
use crate::shader::rewrite::{LOOP_STATUS_CLEAR, Passes, Rewritten, rewrite};
use crate::shader::{Entry, Resource, Space, Variable, on_deep_stack};

/// For a variable that was given a value: the buffer that holds it, and its present bytes.
pub(super) type HeldValue = Option<(wgpu::Buffer, Vec<u8>)>;

pub(super) struct Variant {
    pub(super) entry: Arc<Entry>,
    /// One for each variable.
    pub(super) values: Mutex<Vec<HeldValue>>,
    /// What passes have made of it, by a key of theirs.
    pub(super) rewritings: Mutex<HashMap<String, Kernel>>,
    /// For whole and for sliced grids.
    pipelines: [OnceLock<Pipeline>; 2],
}

pub(super) struct Pipeline {
    pub(super) raw: wgpu::ComputePipeline,
    pub(super) bind_groups: Arc<BindGroups>,
    pub(super) grid_binding: Option<u32>,
    pub(super) loop_watch: Option<(u32, Arc<DeferredCheck>)>,
    /// Whether it has been dispatched, which is when software drivers compile it.
    pub(super) primed: AtomicBool,
}

impl Variant {
    pub(super) fn new(kernel: &Compiled, entry: Entry) -> Result<Self> {
        let limits = kernel.gpu.limits();
        let limit_bytes = limits.max_compute_workgroup_storage_size.into();
        if entry.workgroup_bytes > limit_bytes {
            let what = format!("the shared memory (`var<workgroup>`) of `{}`", entry.name);
            return Err(Error::TooLarge {
                what,
                bytes: entry.workgroup_bytes,
                limit_bytes,
                remedy: "Use smaller tiles",
            });
        }
        let (size, most) = (entry.workgroup_size, limits.max_compute_invocations_per_workgroup);
        let widest = [
            limits.max_compute_workgroup_size_x,
            limits.max_compute_workgroup_size_y,
            limits.max_compute_workgroup_size_z,
        ];
        if size.iter().zip(widest).any(|(extent, limit)| *extent > limit) || entry.invocations() > most {
            return Err(Error::Launch(format!(
                "`{}` has workgroups of {size:?}, but this adapter allows {widest:?} and {most} invocations in all",
                entry.name
            )));
        }
        let is_misread_by_gl = |variable: &&Variable| match &variable.resource {
            Resource::Buffer { space: Space::Uniform, layout, .. } => layout.has_narrow_matrix(),
            _ => false,
        };
        if kernel.gpu.is_gl()
            && let Some(variable) = entry.variables.iter().find(is_misread_by_gl)
        {
            return Err(Error::Unsupported(format!(
                "GL would misread the two-row matrix in the uniform `{}`; make it `var<storage>`, or use another backend",
                variable.name
            )));
        }
        Ok(Self {
            values: Mutex::new(vec![None; entry.variables.len()]),
            entry: Arc::new(entry),
            pipelines: Default::default(),
            rewritings: Mutex::default(),
        })
    }

    pub(super) fn pipeline(&self, kernel: &Compiled, slice_grid: bool) -> Result<&Pipeline> {
        let slot = &self.pipelines[usize::from(slice_grid)];
        if let Some(pipeline) = slot.get() {
            return Ok(pipeline);
        }
        let pipeline = self.build(kernel, slice_grid)?;
        Ok(slot.get_or_init(|| pipeline))
    }

    fn build(&self, Compiled { gpu, checked, .. }: &Compiled, slice_grid: bool) -> Result<Pipeline> {
        let watch_loops = *checked && self.entry.has_loops() && quirks::cuts_loops(gpu)?;
        let (raw, grid_binding, loop_binding) = on_deep_stack(|| {
            let Rewritten { module, grid_binding, loop_binding } =
                rewrite(&self.entry, Passes { slice_grid, watch_loops });
            Ok::<_, Error>((compile(gpu, &self.entry.name, module, *checked)?, grid_binding, loop_binding))
        })?;
        let loop_watch = loop_binding.map(|binding| Ok::<_, Error>((binding, loop_judge(gpu, &self.entry.name)?)));
        Ok(Pipeline {
            raw,
            bind_groups: Arc::default(),
            grid_binding,
            loop_watch: loop_watch.transpose()?,
            primed: AtomicBool::new(false),
        })
    }
}

fn compile(gpu: &Gpu, entry_name: &str, module: naga::Module, checked: bool) -> Result<wgpu::ComputePipeline> {
    gpu.count(Counter::Pipelines, 1);
    let label = Some(entry_name);
    let descriptor = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Naga(Cow::Owned(module)) };
    let checks = wgpu::ShaderRuntimeChecks::all(checked);
    let pipeline = gpu.guarded(|| {
        // SAFETY: checks are off only for `kernel_unchecked`, whose caller vouches for the kernel.
        let module = unsafe { gpu.device().create_shader_module_trusted(descriptor, checks) };
        gpu.device().create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: None,
            module: &module,
            entry_point: label,
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: checked,
            },
            cache: None,
        })
    });
    pipeline.map_err(|error| match error {
        Error::Wgpu(dump) => hlsl_errors::explain(entry_name, &dump).unwrap_or(Error::Wgpu(dump)),
        other => other,
    })
}

fn loop_judge(gpu: &Gpu, kernel: &str) -> Result<Arc<DeferredCheck>> {
    let buffer =
        gpu.create_buffer_with(bytemuck::bytes_of(&LOOP_STATUS_CLEAR), BufferUsages::STORAGE | BufferUsages::COPY_SRC)?;
    let kernel = kernel.to_owned();
    let verdict = Box::new(move |[cut, ..]: [u32; 3]| (cut != 0).then(|| Error::LoopCut { kernel: kernel.clone() }));
    Ok(Arc::new(DeferredCheck { buffer, offset_bytes: 4, bytes: 4, reset: true, verdict }))
}
