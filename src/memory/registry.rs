//! Finding an allocation by an address in it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::RwLock;

/// Allocations by start address, with their lengths.
pub(super) struct AddressMap<T>(RwLock<BTreeMap<usize, (usize, Weak<T>)>>);

impl<T> AddressMap<T> {
    pub(super) const fn new() -> Self {
        Self(RwLock::new(BTreeMap::new()))
    }

    pub(super) fn insert(&self, address: usize, bytes: usize, allocation: &Arc<T>) {
        self.0.write().insert(address, (bytes, Arc::downgrade(allocation)));
    }

    /// Forgets what started at `address`, unless another has taken its place.
    pub(super) fn remove_dropped(&self, address: usize) {
        let mut all = self.0.write();
        if all.get(&address).is_some_and(|(_, allocation)| allocation.strong_count() == 0) {
            all.remove(&address);
        }
    }

    /// The allocation that holds all of a range of addresses, and the range's offset in it.
    pub(super) fn containing(&self, address: usize, bytes: usize) -> Option<(Arc<T>, u64)> {
        let all = self.0.read();
        let (start, (length, allocation)) = all.range(..=address).next_back()?;
        let offset = address - start;
        if offset >= *length || bytes > length - offset {
            return None;
        }
        Some((allocation.upgrade()?, offset as u64))
    }

    pub(super) fn all(&self) -> Vec<Arc<T>> {
        self.0.read().values().filter_map(|(_, allocation)| allocation.upgrade()).collect()
    }
}
