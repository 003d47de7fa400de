//! The device memory that managed buffers may hold, and how much they do.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::{Gpu, host};
use crate::hardware::GIB;

/// The share of a device's free memory that is the default budget. The rest is left to other buffers.
const DEFAULT_SHARE: f64 = 0.8;
/// For a card whose driver tells nothing: half of the least that cards now come with.
const UNKNOWN_CARD_BYTES: u64 = 2 * GIB;

#[derive(Default)]
pub(crate) struct Budget {
    /// `None` until it is set or first needed.
    limit_bytes: Mutex<Option<u64>>,
    used_bytes: AtomicU64,
}

impl Budget {
    pub(crate) fn limit_bytes(&self, gpu: &Gpu) -> u64 {
        *self.limit_bytes.lock().get_or_insert_with(|| default_limit_bytes(gpu))
    }

    pub(crate) fn set_limit(&self, bytes: u64) {
        *self.limit_bytes.lock() = Some(bytes);
    }

    pub(crate) fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Ordering::Acquire)
    }

    pub(crate) fn charge(self: &Arc<Self>, bytes: u64) -> BudgetCharge {
        self.used_bytes.fetch_add(bytes, Ordering::AcqRel);
        BudgetCharge { budget: self.clone(), bytes }
    }
}

fn default_limit_bytes(gpu: &Gpu) -> u64 {
    let free_bytes = gpu.free_memory_bytes().or_else(|| gpu.memory_bytes());
    let told_bytes = free_bytes.map(|bytes| (bytes as f64 * DEFAULT_SHARE) as u64);
    if gpu.tuning().has_bus() {
        return told_bytes.unwrap_or(UNKNOWN_CARD_BYTES);
    }
    // Each page on the device has its home in the same memory.
    let host_share_bytes = host::system_memory().available_bytes / 2;
    told_bytes.unwrap_or(u64::MAX).min(host_share_bytes)
}

/// A part of a budget, given back on drop.
pub(crate) struct BudgetCharge {
    budget: Arc<Budget>,
    bytes: u64,
}

impl BudgetCharge {
    pub(crate) fn is_against(&self, budget: &Arc<Budget>) -> bool {
        Arc::ptr_eq(&self.budget, budget)
    }
}

impl Drop for BudgetCharge {
    fn drop(&mut self) {
        self.budget.used_bytes.fetch_sub(self.bytes, Ordering::AcqRel);
    }
}
