//! Lets caches refer to memory without keeping it alive.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// A cache that holds wgpu objects made from some memory.
pub(crate) trait Dependent: Send + Sync {
    /// Drops whatever was made from the memory with this id.
    fn forget(&self, id: u64);
}

/// Part of each allocation. When it drops, its dependents let go, so the GPU memory is freed too.
pub(crate) struct Identity {
    pub(crate) id: u64,
    dependents: Mutex<Vec<Weak<dyn Dependent>>>,
}

impl Default for Identity {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT.fetch_add(1, Ordering::Relaxed), dependents: Mutex::default() }
    }
}

impl Identity {
    pub(crate) fn add_dependent(&self, dependent: &Arc<impl Dependent + 'static>) {
        let new: Weak<dyn Dependent> = Arc::downgrade(dependent) as _;
        let mut dependents = self.dependents.lock();
        dependents.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&new));
        dependents.push(new);
    }

    /// Has every cache drop what it made from this memory.
    pub(super) fn release_dependents(&self) {
        let dependents = std::mem::take(&mut *self.dependents.lock());
        for dependent in dependents.iter().filter_map(Weak::upgrade) {
            dependent.forget(self.id);
        }
    }
}

impl Drop for Identity {
    fn drop(&mut self) {
        self.release_dependents();
    }
}
