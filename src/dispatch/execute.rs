//! Running, timing and recording a dispatch on plain memory.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::bind::{self, Bindings, Submitter};
use super::cache::{BindGroupKey, BindGroups, Handle, SlicedGrid};
use super::description::{Dispatch, Grid, INDIRECT_BYTES};
use super::grid::{self, GridPart};
use super::pipeline::{Pipeline, PipelineKey};
use super::program::refuse_indirect;
use crate::gpu::{
    ActivityKind, Builtin, Counter, DeferredCheck, EvidenceKind, Gpu, OrderToken, Result, Submission, Timing,
};

/// A dispatch with everything in place for one submission.
struct Ready<'a> {
    dispatch: &'a Dispatch,
    gpu: &'a Gpu,
    pipeline: Arc<Pipeline>,
    bindings: Bindings<'a>,
    bind_groups: BindGroups,
    parts: Vec<GridPart>,
    loop_check: Option<Arc<DeferredCheck>>,
}

/// One compute pass of a dispatch.
#[derive(Default)]
struct ComputePass<'a> {
    launches: u32,
    timestamps: Option<wgpu::ComputePassTimestampWrites<'a>>,
    order: Option<&'a OrderToken>,
}

impl ComputePass<'_> {
    fn of(launches: u32) -> Self {
        Self { launches, ..Self::default() }
    }
}

impl Dispatch {
    /// Queues it. While a timeline is recorded, it is also timed.
    pub(crate) fn run(&self) -> Result<Submission> {
        let ready = Ready::new(self, Submitter::Executor)?;
        if ready.gpu.is_recording() {
            return ready.time(1).map(|(_, submission)| submission);
        }
        ready.submit(ComputePass::of(1))
    }

    /// Runs it `launches` times in one submission, and waits for that.
    pub(crate) fn time(&self, launches: u32) -> Result<Timing> {
        let (timing, submission) = Ready::new(self, Submitter::Executor)?.time(launches)?;
        submission.finish(self.gpu())?;
        Ok(timing)
    }

    /// Queues `launches` in one pass, which overlaps no other that is given `order`.
    pub(crate) fn queue_in_order(
        &self,
        launches: u32,
        order: &OrderToken,
        timestamps: Option<wgpu::ComputePassTimestampWrites<'_>>,
    ) -> Result<Submission> {
        let ready = Ready::new(self, Submitter::Executor)?;
        ready.prime()?;
        ready.submit(ComputePass { launches, timestamps, order: Some(order) })
    }

    /// Records it into the caller's encoder.
    pub(crate) fn record(&self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        let ready = Ready::new(self, Submitter::Caller)?;
        if let Some(check) = &ready.loop_check {
            ready.gpu.add_standing_check(check, &ready.bindings.accesses);
        }
        let queries = ready.gpu.queries_for_recorded(&self.program.id, self.bound_bytes())?;
        let timestamps = queries.as_ref().map(|(query_set, first)| wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: Some(*first),
            end_of_pass_write_index: Some(first + 1),
        });
        ready.gpu.guarded(|| ready.encode(encoder, ComputePass { timestamps, ..ComputePass::of(1) }, None))
    }

    fn bound_bytes(&self) -> u64 {
        self.slots().map(|(variable, resource)| resource.bytes_seen_by(variable)).sum()
    }
}

impl<'a> Ready<'a> {
    fn new(dispatch: &'a Dispatch, submitter: Submitter) -> Result<Self> {
        let gpu = dispatch.gpu();
        dispatch.wait_for_tasks()?;
        let (groups, running) = match &dispatch.grid {
            Grid::Direct { groups, running } => (*groups, running.clone()),
            Grid::Indirect(_) => ([1; 3], 0..1),
        };
        let parts = grid::cut(groups, running, gpu.limits().max_compute_workgroups_per_dimension)?;
        let mut bindings = Bindings::new(dispatch, submitter)?;
        let slices_grid = parts.iter().any(|part| part.count != groups);
        let unfilterable = std::mem::take(&mut bindings.unfilterable);
        let pipeline = dispatch.program.pipeline(PipelineKey { slices_grid, unfilterable })?;

        let mut handles = std::mem::take(&mut bindings.handles);
        let mut loop_check = None;
        if let Some(watch) = &pipeline.loop_watch {
            let check = if submitter == Submitter::Caller { &watch.of_recorded } else { &watch.of_queued };
            handles.push(((0, watch.binding), Handle::whole(&check.buffer)));
            loop_check = Some(check.clone());
        }
        let sliced_grid = pipeline.grid_binding.map(|binding| SlicedGrid { binding, groups, parts: parts.clone() });
        let key = BindGroupKey { handles, sliced_grid };
        let bind_groups = match pipeline.bind_groups.get(&key) {
            Some(cached) => cached,
            None => {
                let created = key.create(gpu, &pipeline.raw)?;
                if !bindings.is_transient {
                    pipeline.bind_groups.insert(key, created.clone(), &bind::owners(dispatch));
                }
                created
            }
        };
        Ok(Self { dispatch, gpu, pipeline, bindings, bind_groups, parts, loop_check })
    }

    fn time(&self, launches: u32) -> Result<(Timing, Submission)> {
        self.prime()?;
        let bound_bytes = self.dispatch.bound_bytes();
        let name = self.gpu.timeline_name(&self.dispatch.program.id);
        self.gpu.timed_span(ActivityKind::Kernel, &name, bound_bytes * u64::from(launches), || {
            self.gpu.time_pass(|timestamps| self.submit(ComputePass { launches, timestamps, order: None }))
        })
    }

    /// Keeps compilation out of a timed pass. An empty dispatch is enough to start it.
    fn prime(&self) -> Result<()> {
        if !self.gpu.quirks().compiles_at_dispatch || self.pipeline.is_primed.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        if !self.gpu.is_gl() {
            return self.submit(ComputePass::of(0)).map(drop);
        }
        // GL drops an empty dispatch before it reaches the driver, unless it is indirect.
        let zeros = self.gpu.create_buffer(INDIRECT_BYTES, wgpu::BufferUsages::INDIRECT)?;
        let empty =
            self.gpu.submit(&[], |encoder| self.begin(encoder, None).dispatch_workgroups_indirect(&zeros, 0))?;
        self.gpu.wait(empty.ticket)
    }

    fn submit(&self, pass: ComputePass<'_>) -> Result<Submission> {
        let is_empty = pass.launches == 0 || self.parts.is_empty();
        let filler = (is_empty && pass.timestamps.is_some()).then(|| self.gpu.builtin(Builtin::Nothing)).transpose()?;
        // A lone workgroup touches little of what is bound.
        if self.parts.iter().any(|part| part.count != [1; 3]) {
            self.gpu.count(Counter::BusBytes, self.bindings.host_bytes() * u64::from(pass.launches));
        }
        let encode = |encoder: &mut wgpu::CommandEncoder| self.encode(encoder, pass, filler);
        if is_empty {
            // It overwrites nothing, and can go wrong in no way.
            let mut accesses = self.bindings.accesses.clone();
            accesses.iter_mut().filter(|access| access.kind.writes()).for_each(|access| access.bytes = 0..0);
            return self.gpu.submit(&accesses, encode);
        }
        let checks: Vec<_> = self.loop_check.iter().cloned().chain(self.indirect_check()).collect();
        self.gpu.submit_checked(&self.bindings.accesses, &checks, encode)
    }

    fn indirect_check(&self) -> Option<Arc<DeferredCheck>> {
        let (buffer, offset_bytes) = self.bindings.indirect_source()?;
        if !buffer.usage().contains(wgpu::BufferUsages::COPY_SRC) {
            return None;
        }
        let kernel = self.dispatch.entry().name.clone();
        let limit = self.gpu.limits().max_compute_workgroups_per_dimension;
        Some(Arc::new(DeferredCheck {
            buffer: buffer.clone(),
            offset_bytes,
            bytes: INDIRECT_BYTES,
            kind: EvidenceKind::Input,
            find_error: Box::new(move |groups| refuse_indirect(&kernel, groups, limit)),
        }))
    }

    /// `filler` is dispatched too, where the pass would otherwise have no timestamps.
    fn encode(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        pass: ComputePass<'_>,
        filler: Option<&wgpu::ComputePipeline>,
    ) {
        let ComputePass { launches, timestamps, order } = pass;
        let keep_order = |encoder: &mut wgpu::CommandEncoder| {
            if let Some((order, output)) = order.zip(self.bindings.any_output()) {
                order.take_word_of(encoder, output);
            }
        };
        self.bindings.encode_before(self.gpu, encoder);
        keep_order(encoder);
        let mut pass = self.begin(encoder, timestamps);
        for _ in 0..launches {
            self.dispatch_parts(&mut pass);
        }
        if launches == 0 {
            pass.dispatch_workgroups(0, 1, 1);
        }
        if let Some(filler) = filler {
            pass.set_pipeline(filler);
            pass.dispatch_workgroups(1, 1, 1);
        }
        drop(pass);
        keep_order(encoder);
        self.bindings.encode_after(encoder);
    }

    fn dispatch_parts(&self, pass: &mut wgpu::ComputePass<'_>) {
        if let Some((buffer, offset_bytes)) = &self.bindings.indirect {
            return pass.dispatch_workgroups_indirect(buffer, *offset_bytes);
        }
        for (index, GridPart { count: [x, y, z], .. }) in self.parts.iter().enumerate() {
            if self.parts.len() > 1 {
                self.set_bind_groups(pass, index);
            }
            pass.dispatch_workgroups(*x, *y, *z);
        }
    }

    fn begin<'e>(
        &self,
        encoder: &'e mut wgpu::CommandEncoder,
        timestamp_writes: Option<wgpu::ComputePassTimestampWrites<'_>>,
    ) -> wgpu::ComputePass<'e> {
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        pass.set_pipeline(&self.pipeline.raw);
        if let Some(bytes) = self.bindings.immediate {
            pass.set_immediates(0, bytes);
        }
        self.set_bind_groups(&mut pass, 0);
        pass
    }

    fn set_bind_groups(&self, pass: &mut wgpu::ComputePass<'_>, part: usize) {
        for (index, group) in &self.bind_groups[part] {
            pass.set_bind_group(*index, group, &[]);
        }
    }
}
