//! Running, timing and recording a launch.

use std::time::Duration;

use super::builder::Launch;
use crate::gpu::{Event, OrderToken, Result, Ticket, Timing};
use crate::managed;

/// [`Launch::time`] keeps each submission near this, far below the 2 s at which Windows resets a GPU.
const SUBMISSION_SECONDS: f64 = 0.05;
const MAX_LAUNCHES_A_SUBMISSION: u64 = 4096;

impl Launch<'_> {
    /// Queues the launch and returns at once. If it goes wrong as it runs, reading what it wrote is an error until that
    /// is overwritten.
    ///
    /// Where pages of managed memory must move, another thread moves them. This still waits for that if the launch binds
    /// a buffer or texture that you also use through wgpu, since your own next submission must follow it.
    pub fn run(&self) -> Result<Event> {
        managed::run(self.dispatch()?)
    }

    /// Runs the launch `launches` times and returns the GPU's time for them all, as criterion's
    /// `iter_custom` wants. Compilation and transfers are left out.
    pub fn time(&self, launches: u64) -> Result<Duration> {
        let mut done = 0;
        let mut seconds = 0.0;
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
        managed::time(&self.dispatch()?, launches)
    }

    /// Queues `launches` in one pass, which overlaps no other that is given `order`. Memory must not be managed.
    pub(crate) fn queue_in_order(
        &self,
        launches: u32,
        order: &OrderToken,
        timestamps: Option<wgpu::ComputePassTimestampWrites<'_>>,
    ) -> Result<Ticket> {
        Ok(self.dispatch()?.queue_in_order(launches, order, timestamps)?.ticket)
    }

    /// Records the launch into the caller's encoder, for them to submit. Host memory cannot be bound, and indirect
    /// counts are left to wgpu.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        self.dispatch()?.record(encoder)
    }
}
