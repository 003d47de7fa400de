//! Counts of what a program has asked of a GPU. Unlike times, they carry over to another machine.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Gpu;

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    /// Waits for work that the host had not waited for before.
    RoundTrips,
    Submissions,
    /// The submissions that only keep the clocks up, from a thread of their own.
    Heartbeats,
    /// Bytes copied between host and device, and those of host memory that grids had bound.
    BusBytes,
    Pipelines,
}

#[derive(Default)]
pub(super) struct Counters([AtomicU64; 5]);

impl Gpu {
    pub(crate) fn count(&self, counter: Counter, amount: u64) {
        self.0.counters.0[counter as usize].fetch_add(amount, Ordering::Relaxed);
    }

    /// The total since the GPU was opened.
    pub(crate) fn counted(&self, counter: Counter) -> u64 {
        self.0.counters.0[counter as usize].load(Ordering::Relaxed)
    }
}
