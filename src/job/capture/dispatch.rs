//! One captured dispatch as a job.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

use super::Capture;
use super::binding::{Binding, SamplerState, TextureView, View};
use super::manifest::{Data, KeptDispatch};
use crate::gpu::host::zeroed_vec;
use crate::job::data::Input;
use crate::job::{Job, JobError, Pass, PassGrid};
use crate::memory::{Sampling, TextureShape};
use crate::shader::{Layout, Resource, Variable};

/// No side of a texture has more than 2³² texels.
const MAX_LEVELS: u32 = u32::BITS;

/// A buffer variable, and the bytes that it sees of the program's buffer.
struct BufferUse<'a> {
    name: &'a str,
    resource: u64,
    bytes: Range<u64>,
    data: &'a Data,
}

/// A value of one of wgpu's enums, from WebGPU's name for it.
pub(super) fn named<T: DeserializeOwned>(name: &str) -> Result<T> {
    serde_json::from_value(name.into()).ok().with_context(|| format!("wgpu has no `{name}`"))
}

fn sampling(state: &SamplerState) -> Result<Sampling> {
    let [u, v, w] = &state.address;
    Ok(Sampling {
        mag_filter: named(&state.mag_filter)?,
        min_filter: named(&state.min_filter)?,
        mipmap_filter: named(&state.mipmap_filter)?,
        address: [named(u)?, named(v)?, named(w)?],
        lod_clamp: state.lod_clamp,
        compare: state.compare.as_deref().map(named).transpose()?,
    })
}

fn shape(view: &TextureView, dimensions: u32, data: &Data) -> Result<TextureShape> {
    let shape = TextureShape {
        format: named(&view.format)?,
        dimensions: dimensions as usize,
        size: view.size,
        levels: view.levels,
    };
    let is_whole = (1..=MAX_LEVELS).contains(&view.levels) && data.bytes > 0 && shape.bytes() == data.bytes;
    ensure!(is_whole && !view.size.contains(&0), "its texels do not fill its size");
    Ok(shape)
}

/// A type of fixed size sees only the start of a larger binding.
fn seen_bytes(layout: &Layout, bound_bytes: u64) -> u64 {
    let fixed_bytes = u64::from(layout.bytes).next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
    if layout.tail_bytes().is_some() { bound_bytes } else { fixed_bytes.min(bound_bytes) }
}

impl KeptDispatch {
    pub(super) fn binding_of(&self, variable: &Variable) -> Option<&Binding<Data>> {
        self.bindings.iter().find(|binding| Some(binding.slot) == variable.slot)
    }
}

impl Capture {
    /// The kept dispatch `number`, counted from 1, with the inputs that it had. Its buffers have the names of its
    /// variables; variables that overlap share the first one's.
    pub fn job(&self, number: usize) -> Result<Job, JobError> {
        self.index_of(number).and_then(|index| self.job_at(index)).map_err(JobError)
    }

    pub(super) fn index_of(&self, number: usize) -> Result<usize> {
        let kept = self.manifest.dispatches.len();
        ensure!((1..=kept).contains(&number), "there is no dispatch {number}; the capture has the data of {kept}");
        Ok(number - 1)
    }

    pub(super) fn job_at(&self, index: usize) -> Result<Job> {
        let dispatch = &self.manifest.dispatches[index];
        let kernel = self.kernels[self.manifest.kernel_of(index)].parsed()?;
        let mut job = Job::without_passes(&self.path);
        job.timeout = self.timeout;
        let mut pass = Pass {
            source: kernel.source.clone(),
            entry: Some(kernel.entry.name.clone()),
            overrides: kernel.overrides.clone(),
            grid: PassGrid::Groups(dispatch.groups.map(u64::from)),
            ambiguous_grid: None,
            aliases: BTreeMap::new(),
            windows: BTreeMap::new(),
            repeat: 1,
        };
        let mut buffers = Vec::new();
        let mut textures: Vec<(&Binding<Data>, &String)> = Vec::new();
        for variable in &kernel.entry.variables {
            let name = &variable.name;
            if let (None, Resource::Buffer { layout, .. }) = (variable.slot, &variable.resource) {
                // Those that a program does not set are zero.
                let mut immediates = zeroed_vec(seen_bytes(layout, u64::MAX) as usize)?;
                immediates.iter_mut().zip(&dispatch.immediates).for_each(|(target, byte)| *target = *byte);
                job.inputs.insert(name.clone(), Input::Captured(immediates.into(), None));
                continue;
            }
            ensure!(!variable.is_binding_array, "`{name}` was not captured, as it is a binding array");
            let binding = dispatch.binding_of(variable).with_context(|| format!("`{name}` was not captured"))?;
            let is_twin =
                |(known, _): &&(&Binding<Data>, _)| (known.resource, &known.view) == (binding.resource, &binding.view);
            match (&variable.resource, &binding.view, &binding.before) {
                (Resource::Buffer { layout, .. }, View::Buffer { offset_bytes }, Some(data)) => {
                    let end = offset_bytes.saturating_add(seen_bytes(layout, data.bytes));
                    buffers.push(BufferUse { name, resource: binding.resource, bytes: *offset_bytes..end, data });
                }
                (Resource::Texture { .. }, ..) if let Some((_, twin)) = textures.iter().find(is_twin) => {
                    pass.aliases.insert(name.clone(), (*twin).clone());
                }
                (Resource::Texture { dimensions, .. }, View::Texture(view), Some(data)) => {
                    let shape = shape(view, *dimensions, data).with_context(|| format!("cannot use `{name}`"))?;
                    job.inputs.insert(name.clone(), Input::Captured(self.archive.data(data)?.into(), Some(shape)));
                    textures.push((binding, name));
                }
                (Resource::Sampler | Resource::ComparisonSampler, View::Sampler(state), _) => {
                    job.inputs.insert(name.clone(), Input::Sampler(sampling(state)?));
                }
                (_, View::Texture(view), None) => {
                    bail!("`{name}` was not captured, as it is multisampled or cannot be copied as {}", view.format)
                }
                _ => bail!("`{name}` was not captured as what the kernel takes it for"),
            }
        }
        self.add_buffers(buffers, &mut job, &mut pass)?;
        job.passes.push(pass);
        Ok(job)
    }

    /// Bindings that overlap become one buffer again, so that races between them show.
    fn add_buffers(&self, mut uses: Vec<BufferUse<'_>>, job: &mut Job, pass: &mut Pass) -> Result<()> {
        uses.sort_by_key(|used| (used.resource, used.bytes.start));
        let mut rest = &uses[..];
        while let Some(first) = rest.first() {
            let mut end = first.bytes.end;
            let mut count = 1;
            while let Some(next) =
                rest.get(count).filter(|next| next.resource == first.resource && next.bytes.start < end)
            {
                end = end.max(next.bytes.end);
                count += 1;
            }
            let mut bytes = zeroed_vec((end - first.bytes.start) as usize)?;
            for used in &rest[..count] {
                let window =
                    (used.bytes.start - first.bytes.start) as usize..(used.bytes.end - first.bytes.start) as usize;
                self.archive.read_into(used.data, &mut bytes[window.clone()])?;
                pass.aliases.insert(used.name.into(), first.name.into());
                pass.windows.insert(used.name.into(), window);
            }
            job.inputs.insert(first.name.into(), Input::Captured(Arc::new(bytes), None));
            rest = &rest[count..];
        }
        Ok(())
    }
}
