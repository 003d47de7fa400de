//! Running, timing and recording a launch.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Launch;
use super::argument::Supplied;
use super::bind::{self, Bound, Reached};
use super::cache::Sets;
use super::grid::{self, Grid, Part};
use super::pipeline::Pipeline;
use crate::gpu::{
    ActivityKind, Builtin, Counter, DeferredCheck, Error, Event, Gpu, OrderToken, Result, Ticket, Timing,
};
use crate::memory::{Access, Region};
use crate::shader::{Entry, Variable, choices};

/// [`Launch::time`] keeps each submission near this, far below the 2 s at which Windows resets a GPU.
const SUBMISSION_SECONDS: f64 = 0.05;
const MAX_LAUNCHES_A_SUBMISSION: u64 = 4096;

/// A launch with everything in place for one submission.
struct Ready<'a> {
    gpu: &'a Gpu,
    entry: &'a Entry,
    pipeline: &'a Pipeline,
    bound: Vec<Bound<'a>>,
    sets: Sets,
    parts: Vec<Part>,
    indirect: Option<Reached<'a>>,
}

/// One compute pass of a launch.
#[derive(Default)]
struct Pass<'a> {
    launches: u32,
    timestamps: Option<wgpu::ComputePassTimestampWrites<'a>>,
    order: Option<&'a OrderToken>,
}

impl Pass<'_> {
    fn of(launches: u32) -> Self {
        Self { launches, ..Self::default() }
    }
}

impl Launch<'_> {
    /// Queues the launch and returns at once. A fault while it runs is reported by a later wait.
    pub fn run(&self) -> Result<Event> {
        if let Some(pager) = self.pager()? {
            let mut last = None;
            pager.run_paged(self, &mut |slice| slice.run().map(|event| last = Some(event)))?;
            return last.map_or_else(|| self.gpu().event(), Ok);
        }
        self.when_ready(false, |ready| {
            let ticket = if ready.gpu.is_recording() { ready.time(1)?.1 } else { ready.submit(Pass::of(1))? };
            Ok(ready.gpu.event_at(ticket))
        })
    }

    /// Runs the launch `launches` times and returns the GPU's time for them all, as criterion's
    /// `iter_custom` wants. Compilation and transfers are left out.
    pub fn time(&self, launches: u64) -> Result<Duration> {
        let (mut done, mut seconds) = (0, 0.0);
        while done < launches {
            let affordable = if done == 0 { 1 } else { (SUBMISSION_SECONDS * done as f64 / seconds) as u64 };
            let batch = affordable.clamp(1, MAX_LAUNCHES_A_SUBMISSION).min(launches - done);
            seconds += self.time_batch(batch as u32)?.seconds;
            done += batch;
        }
        Ok(Duration::from_secs_f64(seconds))
    }

    /// Runs the launch `launches` times in one submission, and tells which clock timed it.
    /// With 0, it times what a submission costs by itself.
    pub fn time_batch(&self, launches: u32) -> Result<Timing> {
        if let Some(pager) = self.pager()? {
            let mut times = Vec::new();
            for _ in 0..launches {
                pager.run_paged(self, &mut |slice| slice.time_batch(1).map(|time| times.push(time)))?;
            }
            return Ok(times.into_iter().sum());
        }
        self.when_ready(false, |ready| {
            let (timing, ticket) = ready.time(launches)?;
            ready.gpu.wait(ticket).map(|()| timing)
        })
    }

    /// Queues `launches` in one pass, which overlaps no other that is given `order`. Memory must not be managed.
    pub(crate) fn queue_in_order(
        &self,
        launches: u32,
        order: &OrderToken,
        timestamps: Option<wgpu::ComputePassTimestampWrites<'_>>,
    ) -> Result<Ticket> {
        self.when_ready(false, |ready| {
            ready.prime()?;
            ready.submit(Pass { launches, timestamps, order: Some(order) })
        })
    }

    /// Records the launch into the caller's encoder, for them to submit. Host memory cannot be bound.
    /// A cut loop is reported by [`Gpu::synchronize`], and indirect counts are left to wgpu.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        self.when_ready(true, |ready| {
            if let Some((_, judge)) = &ready.pipeline.loop_watch {
                ready.gpu.add_standing_check(judge);
            }
            ready.gpu.guarded(|| ready.encode(encoder, Pass::of(1), None))
        })
    }

    fn when_ready<R>(&self, external: bool, action: impl FnOnce(&Ready<'_>) -> Result<R>) -> Result<R> {
        let (kernel, gpu) = (&*self.kernel.0, &self.kernel.0.gpu);
        let variant = self.kernel.variant(self.entry.as_deref(), &self.overrides)?;
        let entry = &*variant.entry;
        self.check(entry)?;
        let (groups, counts) = self.extent(entry)?;
        let range = self.only.clone().unwrap_or(0..grid::volume(groups));
        let parts = grid::cut(groups, range, gpu.limits().max_compute_workgroups_per_dimension)?;
        let pipeline = variant.pipeline(kernel, parts.iter().any(|part| part.count != groups))?;
        let indirect =
            counts.map(|counts| Reached::new(gpu, "the indirect counts", counts, Access::Read, false, external));

        // Held until the work is queued, since the buffers for values are shared between launches.
        let mut values = variant.values.lock();
        let bound = entry.variables.iter().zip(values.iter_mut());
        let bound = bound
            .map(|(variable, value)| Bound::new(kernel, variable, &self.supplied(variable)?.resource, value, external));
        let bound = bound.collect::<Result<Vec<_>>>()?;
        let sets = pipeline.sets(gpu, &bound, groups, &parts)?;
        action(&Ready { gpu, entry, pipeline, bound, sets, parts, indirect: indirect.transpose()? })
    }

    /// The workgroups to launch, or for an indirect launch where their counts are.
    pub(super) fn extent(&self, entry: &Entry) -> Result<([u32; 3], Option<&Region>)> {
        match &self.grid {
            None => Err(Error::Launch("no grid is given; call `threads`, `groups` or `indirect`".into())),
            Some(Grid::Threads(threads)) => Ok((threads.groups(entry.workgroup_size, true)?, None)),
            Some(Grid::Groups(groups)) => Ok((groups.groups(entry.workgroup_size, false)?, None)),
            Some(Grid::Indirect(counts)) if counts.bytes < 12 => {
                Err(Error::Launch("an indirect launch needs three `u32` counts".into()))
            }
            Some(Grid::Indirect(counts)) => Ok(([1; 3], Some(counts))),
        }
    }

    pub(crate) fn check(&self, entry: &Entry) -> Result<()> {
        let (gpu, shader) = (&self.kernel.0.gpu, self.kernel.shader());
        // First, as a misspelt name also leaves a variable unbound.
        if let Some((name, _)) = self
            .arguments
            .iter()
            .find(|(name, _)| !shader.variable_names().any(|known| known == name) && self.kernel.0.rewritten.is_none())
        {
            return Err(Error::UnknownVariable { name: name.to_string(), available: choices(shader.variable_names()) });
        }
        entry.variables.iter().try_for_each(|variable| bind::check(gpu, variable, self.supplied(variable)?))
    }

    pub(crate) fn supplied(&self, variable: &Variable) -> Result<&Supplied> {
        let found = self.arguments.iter().find(|(name, _)| *name == variable.name);
        found.map(|(_, supplied)| supplied).ok_or_else(|| Error::Unbound { name: variable.name.clone() })
    }
}

impl Ready<'_> {
    fn time(&self, launches: u32) -> Result<(Timing, Ticket)> {
        self.prime()?;
        let bytes = self.bound.iter().map(Bound::bytes).sum::<u64>() * u64::from(launches);
        self.gpu.timed_span(ActivityKind::Kernel, &self.entry.name, bytes, || {
            self.gpu.time_pass(|timestamps| self.submit(Pass { launches, timestamps, order: None }))
        })
    }

    /// Keeps compilation out of a timed pass. An empty dispatch is enough to start it.
    fn prime(&self) -> Result<()> {
        if !self.gpu.quirks().compiles_at_dispatch || self.pipeline.primed.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        if !self.gpu.is_gl() {
            return self.submit(Pass::of(0)).map(drop);
        }
        // GL drops an empty dispatch before it reaches the driver, unless it is indirect.
        let zeros = self.gpu.create_buffer(12, wgpu::BufferUsages::INDIRECT)?;
        self.gpu.wait(self.gpu.submit(|encoder| self.begin(encoder, None).dispatch_workgroups_indirect(&zeros, 0))?)
    }

    /// Queues the work, then tells each argument what it must wait for.
    fn submit(&self, pass: Pass<'_>) -> Result<Ticket> {
        let is_empty = pass.launches == 0 || self.parts.is_empty();
        let filler = (is_empty && pass.timestamps.is_some()).then(|| self.gpu.builtin(Builtin::Nothing)).transpose()?;
        // A lone workgroup touches little of what is bound.
        if self.parts.iter().any(|part| part.count != [1; 3]) {
            let host_bytes: u64 = self.bound.iter().map(Bound::host_bytes).sum();
            self.gpu.count(Counter::BusBytes, host_bytes * u64::from(pass.launches));
        }
        let mut judges: Vec<Arc<DeferredCheck>> =
            self.pipeline.loop_watch.iter().map(|(_, judge)| judge.clone()).collect();
        judges.extend(self.indirect.iter().filter_map(|counts| self.indirect_judge(counts)));
        let ticket = self.gpu.submit_checked(&judges, |encoder| self.encode(encoder, pass, filler))?;
        self.bound.iter().for_each(|bound| bound.used_at(self.gpu, ticket));
        self.indirect.iter().for_each(|counts| counts.used_at(self.gpu, ticket));
        Ok(ticket)
    }

    /// wgpu empties an indirect dispatch that is over the limit, and says nothing.
    fn indirect_judge(&self, counts: &Reached<'_>) -> Option<Arc<DeferredCheck>> {
        let (kernel, limit) = (self.entry.name.clone(), self.gpu.limits().max_compute_workgroups_per_dimension);
        let verdict = Box::new(move |groups: [u32; 3]| {
            groups.iter().any(|count| *count > limit).then(|| Error::IndirectTooLarge {
                kernel: kernel.clone(),
                groups,
                limit,
            })
        });
        let judge = DeferredCheck {
            buffer: counts.buffer.clone(),
            offset_bytes: counts.region.offset_bytes,
            bytes: 12,
            reset: false,
            verdict,
        };
        counts.buffer.usage().contains(wgpu::BufferUsages::COPY_SRC).then(|| Arc::new(judge))
    }

    /// `filler` is dispatched too, where the pass would otherwise have no timestamps.
    fn encode(&self, encoder: &mut wgpu::CommandEncoder, pass: Pass<'_>, filler: Option<&wgpu::ComputePipeline>) {
        let Pass { launches, timestamps, order } = pass;
        let keep_order = |encoder: &mut wgpu::CommandEncoder| {
            if let Some((order, output)) =
                order.and_then(|order| Some((order, self.bound.iter().find_map(Bound::output)?)))
            {
                order.take_word_of(encoder, output);
            }
        };
        self.bound.iter().for_each(|bound| bound.before(encoder));
        keep_order(encoder);
        let mut pass = self.begin(encoder, timestamps);
        for (index, Part { count: [x, y, z], .. }) in (0..launches).flat_map(|_| self.parts.iter().enumerate()) {
            if self.parts.len() > 1 {
                self.set_groups(&mut pass, index);
            }
            match &self.indirect {
                Some(counts) => pass.dispatch_workgroups_indirect(&counts.buffer, counts.region.offset_bytes),
                None => pass.dispatch_workgroups(*x, *y, *z),
            }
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
        self.bound.iter().for_each(|bound| bound.after(encoder));
    }

    fn begin<'e>(
        &self,
        encoder: &'e mut wgpu::CommandEncoder,
        timestamp_writes: Option<wgpu::ComputePassTimestampWrites<'_>>,
    ) -> wgpu::ComputePass<'e> {
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        pass.set_pipeline(&self.pipeline.raw);
        if let Some(bytes) = self.bound.iter().find_map(Bound::immediate) {
            pass.set_immediates(0, bytes);
        }
        self.set_groups(&mut pass, 0);
        pass
    }

    fn set_groups(&self, pass: &mut wgpu::ComputePass<'_>, part: usize) {
        for (index, group) in &self.sets[part] {
            pass.set_bind_group(*index, group, &[]);
        }
    }
}
