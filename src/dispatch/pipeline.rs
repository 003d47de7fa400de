//! From an entry point to a wgpu pipeline.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use wgpu::BufferUsages;

use super::cache::BindGroupCache;
use super::hlsl_errors;
use super::layout::{self, GroupEntries};
use crate::gpu::{Counter, DeferredCheck, Error, EvidenceKind, Gpu, Result};
use crate::shader::rewrite::{LOOP_STATUS_CLEAR, Passes, Rewritten, rewrite};
use crate::shader::{Entry, Space, on_deep_stack_within};

/// What makes two launches of one program need different pipelines.
#[derive(Clone, PartialEq)]
pub(super) struct PipelineKey {
    pub(super) slices_grid: bool,
    /// As for [`layout::group_entries`].
    pub(super) unfilterable: Vec<usize>,
}

pub(super) struct Pipeline {
    pub(super) raw: wgpu::ComputePipeline,
    pub(super) bind_groups: Arc<BindGroupCache>,
    /// Where a part of a grid is told its place, in group 0.
    pub(super) grid_binding: Option<u32>,
    pub(super) loop_watch: Option<LoopWatch>,
    /// Whether it has been dispatched, which is when software drivers compile it.
    pub(super) is_primed: AtomicBool,
}

/// Tells that the driver cut a loop short.
pub(super) struct LoopWatch {
    /// In group 0.
    pub(super) binding: u32,
    pub(super) of_queued: Arc<DeferredCheck>,
    /// Launches in callers' encoders run at any time, and must not be blamed on the others.
    pub(super) of_recorded: Arc<DeferredCheck>,
}

impl Pipeline {
    pub(super) fn new(gpu: &Gpu, entry: &Arc<Entry>, is_checked: bool, key: &PipelineKey) -> Result<Self> {
        let watch_loops = is_checked && entry.has_loops() && gpu.cuts_loops()?;
        let passes = Passes { slice_grid: key.slices_grid, watch_loops };
        let groups = layout::group_entries(entry, &key.unfilterable);
        let build = {
            let gpu = gpu.clone();
            let entry = entry.clone();
            move || Self::build(&gpu, &entry, passes, groups, is_checked)
        };
        let timeout = gpu.timeout();
        on_deep_stack_within(timeout, build)?.unwrap_or_else(|| Err(Error::Timeout(timeout.unwrap_or_default())))
    }

    fn build(gpu: &Gpu, entry: &Entry, passes: Passes, mut groups: GroupEntries, is_checked: bool) -> Result<Self> {
        let Rewritten { module, grid_binding, loop_binding } = rewrite(entry, passes);
        for (binding, space) in [(grid_binding, Space::Uniform), (loop_binding, Space::Storage)] {
            if let Some(binding) = binding {
                groups.entry(0).or_default().push(layout::layout_entry(binding, layout::buffer_type(space, true, 0)));
            }
        }
        let raw = compile(gpu, entry, module, &groups, is_checked).map_err(|error| match error {
            Error::Wgpu(dump) => hlsl_errors::explain(&entry.name, &dump).unwrap_or(Error::Wgpu(dump)),
            other => other,
        })?;
        let loop_watch = match loop_binding {
            Some(binding) => Some(LoopWatch {
                binding,
                of_queued: loop_check(gpu, &entry.name)?,
                of_recorded: loop_check(gpu, &entry.name)?,
            }),
            None => None,
        };
        Ok(Self { raw, bind_groups: Arc::default(), grid_binding, loop_watch, is_primed: AtomicBool::new(false) })
    }
}

fn compile(
    gpu: &Gpu,
    entry: &Entry,
    module: naga::Module,
    groups: &GroupEntries,
    is_checked: bool,
) -> Result<wgpu::ComputePipeline> {
    gpu.count(Counter::Pipelines, 1);
    let device = gpu.device();
    let label = Some(entry.name.as_str());
    let group_count = groups.keys().next_back().map_or(0, |last| last.saturating_add(1));
    let max_groups = gpu.limits().max_bind_groups;
    if group_count > max_groups {
        let last = group_count - 1;
        let problem = format!("`{}` uses @group({last}), but this adapter has {max_groups} groups", entry.name);
        return Err(Error::Launch(problem));
    }
    gpu.guarded(|| {
        let create_group =
            |entries: &Vec<_>| device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries });
        let group_layouts: Vec<_> = (0..group_count).map(|group| groups.get(&group).map(create_group)).collect();
        let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &Vec::from_iter(group_layouts.iter().map(Option::as_ref)),
            immediate_size: layout::immediate_bytes(entry),
        });
        let source = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Naga(Cow::Owned(module)) };
        // SAFETY: checks are off only for `kernel_unchecked`, whose caller vouches for the kernel.
        let module = unsafe { device.create_shader_module_trusted(source, wgpu::ShaderRuntimeChecks::all(is_checked)) };
        device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&layout),
            module: &module,
            entry_point: label,
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: is_checked,
            },
            cache: None,
        })
    })
}

fn loop_check(gpu: &Gpu, kernel: &str) -> Result<Arc<DeferredCheck>> {
    let status = bytemuck::bytes_of(&LOOP_STATUS_CLEAR);
    let buffer = gpu.create_buffer_with(status, BufferUsages::STORAGE | BufferUsages::COPY_SRC)?;
    let kernel = kernel.to_owned();
    let find_error =
        Box::new(move |[flag, ..]: [u32; 3]| (flag != 0).then(|| Error::LoopCut { kernel: kernel.clone() }));
    // The flag is the second word.
    Ok(Arc::new(DeferredCheck { buffer, offset_bytes: 4, bytes: 4, kind: EvidenceKind::Output, find_error }))
}
