//! One entry point with fixed overrides, and all that is cached for it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use wgpu::BufferUsages;

use super::pipeline::{Pipeline, PipelineKey};
use crate::gpu::{Error, Gpu, Result, WorkgroupLimits};
use crate::shader::{Entry, KernelId, Resource, Shader, Space, Variable};

pub(super) const VALUE_USAGE: BufferUsages = BufferUsages::UNIFORM.union(BufferUsages::STORAGE);

pub(crate) struct Program {
    pub(super) gpu: Gpu,
    pub(crate) shader: Arc<Shader>,
    /// What a pass makes of a program keeps its id.
    pub(crate) id: KernelId,
    pub(crate) entry: Arc<Entry>,
    pub(super) is_checked: bool,
    /// For each variable that has been given a value.
    value_buffers: Mutex<Vec<Option<Arc<ValueBuffer>>>>,
    /// What passes have made of it, by a key of theirs.
    rewritings: Mutex<HashMap<String, Arc<Program>>>,
    pipelines: Mutex<Vec<(PipelineKey, Arc<Pipeline>)>>,
}

/// Holds one variable's value for launch after launch, so that their bind groups are the same.
pub(super) struct ValueBuffer {
    pub(super) buffer: wgpu::Buffer,
    contents: Mutex<Vec<u8>>,
}

impl ValueBuffer {
    /// The stream must stay locked from here until the launch is submitted.
    pub(super) fn set(&self, gpu: &Gpu, value: &[u8]) {
        let mut contents = self.contents.lock();
        if *contents != value {
            gpu.queue().write_buffer(&self.buffer, 0, value);
            contents.copy_from_slice(value);
        }
    }
}

impl Program {
    pub(super) fn new(
        gpu: &Gpu,
        shader: &Arc<Shader>,
        id: KernelId,
        entry: Entry,
        is_checked: bool,
    ) -> Result<Arc<Self>> {
        check_workgroup(gpu, &entry)?;
        if gpu.is_gl() {
            check_uniforms_for_gl(&entry)?;
        }
        Ok(Arc::new(Self {
            gpu: gpu.clone(),
            shader: shader.clone(),
            id,
            is_checked,
            value_buffers: Mutex::new(vec![None; entry.variables.len()]),
            entry: Arc::new(entry),
            rewritings: Mutex::default(),
            pipelines: Mutex::default(),
        }))
    }

    /// The program of what a pass made of this entry point.
    pub(crate) fn rewritten(&self, entry: Entry) -> Result<Arc<Self>> {
        Self::new(&self.gpu, &self.shader, self.id.clone(), entry, self.is_checked)
    }

    /// As [`Self::rewritten`], but `rewrite` runs only once for each `key`.
    pub(crate) fn cached_rewriting(
        &self,
        key: String,
        rewrite: impl FnOnce(&Entry) -> Result<Entry>,
    ) -> Result<Arc<Self>> {
        if let Some(known) = self.rewritings.lock().get(&key) {
            return Ok(known.clone());
        }
        let program = self.rewritten(rewrite(&self.entry)?)?;
        Ok(self.rewritings.lock().entry(key).or_insert(program).clone())
    }

    pub(super) fn pipeline(&self, key: PipelineKey) -> Result<Arc<Pipeline>> {
        if let Some((_, pipeline)) = self.pipelines.lock().iter().find(|(known, _)| *known == key) {
            return Ok(pipeline.clone());
        }
        let pipeline = Arc::new(Pipeline::new(&self.gpu, &self.entry, self.is_checked, &key)?);
        self.pipelines.lock().push((key, pipeline.clone()));
        Ok(pipeline)
    }

    /// The buffer for a value of the variable at `index`.
    pub(super) fn value_buffer(&self, index: usize, value: &[u8]) -> Result<Arc<ValueBuffer>> {
        let held = &mut self.value_buffers.lock()[index];
        if let Some(held) = held.as_ref().filter(|held| held.buffer.size() == value.len() as u64) {
            return Ok(held.clone());
        }
        let buffer = self.gpu.create_buffer_with(value, VALUE_USAGE)?;
        Ok(held.insert(Arc::new(ValueBuffer { buffer, contents: Mutex::new(value.to_vec()) })).clone())
    }

    /// wgpu empties an indirect dispatch that is over the limit, and says nothing.
    pub(super) fn refuse_indirect(&self, groups: [u32; 3]) -> Option<Error> {
        refuse_indirect(&self.entry.name, groups, self.gpu.limits().max_compute_workgroups_per_dimension)
    }
}

pub(super) fn refuse_indirect(kernel: &str, groups: [u32; 3], limit: u32) -> Option<Error> {
    let is_too_large = groups.iter().any(|count| *count > limit);
    is_too_large.then(|| Error::IndirectTooLarge { kernel: kernel.into(), groups, limit })
}

fn check_workgroup(gpu: &Gpu, entry: &Entry) -> Result<()> {
    let limits = gpu.limits();
    let allowed = WorkgroupLimits {
        shared_bytes: limits.max_compute_workgroup_storage_size,
        invocations: limits.max_compute_invocations_per_workgroup,
        size: [
            limits.max_compute_workgroup_size_x,
            limits.max_compute_workgroup_size_y,
            limits.max_compute_workgroup_size_z,
        ],
    };
    allowed.check(entry)
}

fn check_uniforms_for_gl(entry: &Entry) -> Result<()> {
    let is_misread = |variable: &&Variable| match &variable.resource {
        Resource::Buffer { space: Space::Uniform, layout, .. } => layout.has_narrow_matrix(),
        _ => false,
    };
    match entry.variables.iter().find(is_misread) {
        Some(variable) => Err(Error::Unsupported(format!(
            "GL would misread the two-row matrix in the uniform `{}`; make it `var<storage>`, or use another backend",
            variable.name
        ))),
        None => Ok(()),
    }
}
