//! A model's clock, in place of the adapter's. The adapter only generates data and lays chains.

use std::collections::HashMap;
use std::sync::Arc;

use crate::dispatch::{BoundResource, Dispatch};
use crate::emulate::{Allowance, Binding, Program, Resources, Storage, download, lower, thread_pool};
use crate::gpu::{Clock, Result, Timing};
use crate::hardware::{GpuModel, KIB};
use crate::launch::Launch;
use crate::model::{CacheState, Demand, WorkLimit};
use crate::shader::KernelId;

/// What one launch may cost to simulate, for each SM: a few waves of the probes' workgroups.
const WORK_AN_SM: u64 = 25_000_000;
const LEAST_WORK: u64 = 400_000_000;
/// A launch that more data than this steers is not remembered.
const MOST_REMEMBERED_BYTES: usize = 64 * KIB as usize;

/// All that a launch's time depends on.
#[derive(PartialEq, Eq, Hash)]
struct LaunchKey {
    kernel: KernelId,
    groups: [u32; 3],
    bound_bytes: Vec<u64>,
    steering: Vec<Vec<u8>>,
    caches: CacheState,
}

pub(crate) struct Simulator {
    pub(crate) model: GpuModel,
    /// What was queued to warm the caches for the next timed launch.
    warm_up: Option<Dispatch>,
    known_seconds: HashMap<LaunchKey, f64>,
    /// What all timed launches would have taken.
    pub(crate) seconds: f64,
}

/// A dispatch for the emulator. Only the memories that steer it hold their data.
struct Lowered {
    program: Program,
    inputs: Resources,
    steering: Vec<usize>,
}

impl Simulator {
    pub(crate) fn new(model: GpuModel) -> Self {
        Self { model, warm_up: None, known_seconds: HashMap::new(), seconds: 0.0 }
    }

    pub(super) fn warm_up_with(&mut self, launch: &Launch<'_>) -> Result<()> {
        self.warm_up = Some(launch.dispatch()?);
        Ok(())
    }

    /// `launches` in a row. The first finds in the caches only what a warm-up left.
    pub(super) fn time(&mut self, launch: &Launch<'_>, launches: u32) -> Result<Timing> {
        let warm_up = self.warm_up.take();
        let dispatch = launch.dispatch()?;
        let mut seconds = 0.0;
        if launches > 0 {
            seconds += self.seconds_of(&dispatch, warm_up.as_ref(), CacheState::Cold)?;
        }
        if launches > 1 {
            seconds += f64::from(launches - 1) * self.seconds_of(&dispatch, None, CacheState::Warm)?;
        }
        self.seconds += seconds;
        Ok(Timing { seconds, clock: Clock::Simulated })
    }

    fn lowered(&self, dispatch: &Dispatch) -> Result<Lowered> {
        let (groups, _) = dispatch.workgroups()?;
        let blank = download(dispatch, groups, &|_| false, &mut Vec::new())?;
        let program = lower(&dispatch.program.entry, &blank, self.model.architecture().lanes)?;
        let memories = program.variables.iter().filter(|variable| variable.steers);
        let steering = Vec::from_iter(memories.filter_map(|variable| match variable.storage {
            Storage::Bound { memory, .. } => Some(memory),
            _ => None,
        }));
        let inputs = download(dispatch, groups, &|memory| steering.contains(&memory), &mut Vec::new())?;
        Ok(Lowered { program, inputs, steering })
    }

    fn seconds_of(&mut self, dispatch: &Dispatch, warm_up: Option<&Dispatch>, caches: CacheState) -> Result<f64> {
        let Lowered { program, inputs, steering } = self.lowered(dispatch)?;
        if inputs.groups.contains(&0) {
            return Ok(self.model.launch.overhead_ns * 1e-9);
        }
        let steering = steering.iter().map(|memory| &inputs.memories[*memory]);
        let is_small = steering.clone().all(|memory| memory.len_bytes() <= MOST_REMEMBERED_BYTES);
        let key = (is_small && warm_up.is_none()).then(|| {
            Ok::<_, crate::gpu::Error>(LaunchKey {
                kernel: dispatch.program.id.clone(),
                groups: inputs.groups,
                bound_bytes: dispatch.bindings.iter().map(BoundResource::bytes).collect(),
                steering: steering.map(|memory| memory.to_vec()).collect::<Result<_>>()?,
                caches,
            })
        });
        let key = key.transpose()?;
        if let Some(known) = key.as_ref().and_then(|key| self.known_seconds.get(key)) {
            return Ok(*known);
        }
        let warm_up = warm_up.map(|warm_up| self.placed_like(warm_up, dispatch, &inputs)).transpose()?;
        let work = (WORK_AN_SM * u64::from(self.model.sms)).max(LEAST_WORK);
        let limit = WorkLimit { work, a_group: Allowance::within(None), longest_group: None };
        let earlier = warm_up.as_ref().map(|warm_up| (&warm_up.program, &warm_up.inputs));
        let demand =
            thread_pool()?.install(|| Demand::after(earlier, &program, &inputs, &self.model, caches, limit))?;
        // The launch before it left as much to write back as this one does.
        let seconds = demand.with_all_written_back().seconds(&self.model);
        self.known_seconds.extend(key.map(|key| (key, seconds)));
        Ok(seconds)
    }

    /// `warm_up`, with the buffers that it shares with `timed` at the same addresses.
    fn placed_like(&self, warm_up: &Dispatch, timed: &Dispatch, timed_inputs: &Resources) -> Result<Lowered> {
        let own = self.lowered(warm_up)?.inputs;
        let mut inputs = Resources { memories: timed_inputs.memories.clone(), ..own.clone() };
        for (binding, resource) in inputs.bindings.iter_mut().zip(&warm_up.bindings) {
            let Binding::Buffer { memory, .. } = binding else { continue };
            let is_same = |other: &BoundResource| match (resource, other) {
                (BoundResource::Buffer(own), BoundResource::Buffer(other)) => own.shares_allocation(other),
                _ => false,
            };
            match timed.bindings.iter().position(is_same).map(|slot| timed_inputs.bindings[slot]) {
                Some(Binding::Buffer { memory: shared, .. }) => {
                    inputs.memories[shared] = Arc::clone(&own.memories[*memory]);
                    *memory = shared;
                }
                _ => {
                    inputs.memories.push(Arc::clone(&own.memories[*memory]));
                    *memory = inputs.memories.len() - 1;
                }
            }
        }
        let program = lower(&warm_up.program.entry, &inputs, self.model.architecture().lanes)?;
        Ok(Lowered { program, inputs, steering: Vec::new() })
    }
}
