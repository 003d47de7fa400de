//! Every managed buffer's state, and who has it now.
//!
//! Moving pages may wait for a GPU, so it is done under no lock. A thread checks the stores that it needs out of the
//! registry, and puts them back when it is done. Another that needs the same ones waits, within its GPU's timeout.
//!
//! That cannot deadlock. A launch takes its budget and all its stores in one step. After that it waits only for
//! [`Borrower::Brief`] ones, which hold one store and wait for no other.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::store::Store;
use crate::dispatch::ManagedId;
use crate::gpu::{AccessKind, Budget, Error, Gpu, Result, TaskList};

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { slots: BTreeMap::new(), next_id: 0, busy_budgets: Vec::new() });
static RETURNED: Condvar = Condvar::new();

struct Registry {
    slots: BTreeMap<ManagedId, StoreEntry>,
    next_id: u64,
    busy_budgets: Vec<Arc<Budget>>,
}

struct StoreEntry {
    custody: Custody,
    /// What its slabs count against, if not the budget of the GPU that they are on.
    own_budget: Option<Arc<Budget>>,
    tasks: Arc<TaskList>,
}

enum Custody {
    Idle(Box<Store>),
    Out(Borrower),
}

enum Borrower {
    /// A launch or a prefetch.
    Manager,
    /// The host, or an eviction. The store has slabs on these GPUs.
    Brief(Vec<Gpu>),
}

/// A store that is out of the registry until this is dropped.
pub(super) struct Checkout {
    pub(super) id: ManagedId,
    store: Option<Box<Store>>,
}

/// The sole right to add slabs under a budget, until this is dropped.
pub(super) struct BudgetTurn(pub(super) Arc<Budget>);

pub(super) fn insert(store: Store, own_budget: Option<Arc<Budget>>) -> ManagedId {
    let mut registry = REGISTRY.lock();
    let id = ManagedId(registry.next_id);
    registry.next_id += 1;
    registry
        .slots
        .insert(id, StoreEntry { custody: Custody::Idle(Box::new(store)), own_budget, tasks: Arc::default() });
    id
}

/// The launches on a store that have yet to be submitted, and the reads that are being awaited.
pub(super) fn tasks_of(id: ManagedId) -> Arc<TaskList> {
    REGISTRY.lock().slots[&id].tasks.clone()
}

/// A store that an eviction has out is dropped when that ends.
pub(super) fn remove(id: ManagedId) {
    let slot = REGISTRY.lock().slots.remove(&id);
    drop(slot);
    RETURNED.notify_all();
}

fn wait_for_a_return(registry: &mut MutexGuard<'_, Registry>, deadline: &Deadline) -> Result<()> {
    match deadline.0 {
        Some((instant, timeout)) if RETURNED.wait_until(registry, instant).timed_out() => Err(Error::Timeout(timeout)),
        Some(_) => Ok(()),
        None => {
            RETURNED.wait(registry);
            Ok(())
        }
    }
}

/// When a timeout that starts now ends.
struct Deadline(Option<(Instant, Duration)>);

impl Deadline {
    fn after(timeout: Option<Duration>) -> Self {
        Self(timeout.and_then(|timeout| Some((Instant::now().checked_add(timeout)?, timeout))))
    }
}

impl Registry {
    fn is_idle(&self, id: ManagedId) -> bool {
        matches!(self.slots[&id].custody, Custody::Idle(_))
    }

    fn take(&mut self, id: ManagedId, borrower: fn(&Store) -> Borrower) -> Checkout {
        let custody = &mut self.slots.get_mut(&id).expect("a store lives as long as its buffer").custody;
        let Custody::Idle(store) = std::mem::replace(custody, Custody::Out(Borrower::Manager)) else {
            unreachable!("it was seen to be idle under this lock")
        };
        *custody = Custody::Out(borrower(&store));
        Checkout { id, store: Some(store) }
    }
}

fn briefly(store: &Store) -> Borrower {
    let holders = store.body.devices.iter().filter(|device| device.slabs.iter().any(Option::is_some));
    Borrower::Brief(holders.map(|device| device.gpu.clone()).collect())
}

/// One store, for a caller that will take no other meanwhile.
pub(super) fn check_out(id: ManagedId, timeout: Option<Duration>) -> Result<Checkout> {
    // Even a reader moves pages.
    tasks_of(id).wait(AccessKind::Write)?;
    check_out_at_once(id, timeout)
}

/// As [`check_out`], whatever tasks are due first.
pub(super) fn check_out_at_once(id: ManagedId, timeout: Option<Duration>) -> Result<Checkout> {
    let deadline = Deadline::after(timeout);
    let mut registry = REGISTRY.lock();
    while !registry.is_idle(id) {
        wait_for_a_return(&mut registry, &deadline)?;
    }
    Ok(registry.take(id, briefly))
}

/// Waits until some store is put back, unless all are there.
pub(super) fn wait_if_any_is_out(timeout: Option<Duration>) -> Result<()> {
    let mut registry = REGISTRY.lock();
    if registry.slots.keys().all(|id| registry.is_idle(*id)) {
        return Ok(());
    }
    wait_for_a_return(&mut registry, &Deadline::after(timeout))
}

/// The stores `ids`, which must differ, and their budget on `gpu`.
pub(super) fn check_out_with_budget(gpu: &Gpu, ids: &[ManagedId]) -> Result<(BudgetTurn, Vec<Checkout>)> {
    ids.iter().try_for_each(|id| tasks_of(*id).wait(AccessKind::Write))?;
    let deadline = Deadline::after(gpu.timeout());
    let mut registry = REGISTRY.lock();
    let own_budget = ids.iter().find_map(|id| registry.slots[id].own_budget.clone());
    let budget = own_budget.unwrap_or_else(|| gpu.managed_budget().clone());
    while registry.busy_budgets.iter().any(|busy| Arc::ptr_eq(busy, &budget))
        || !ids.iter().all(|id| registry.is_idle(*id))
    {
        wait_for_a_return(&mut registry, &deadline)?;
    }
    registry.busy_budgets.push(budget.clone());
    let stores = ids.iter().map(|id| registry.take(*id, |_| Borrower::Manager)).collect();
    Ok((BudgetTurn(budget), stores))
}

/// The idle store whose `rank` is least, if that is less than `rival`. Where there is no rival either, stores with
/// slabs on `gpu` that are briefly out are waited for.
pub(super) fn check_out_victim<R: Ord + Copy>(
    gpu: &Gpu,
    rival: Option<R>,
    rank: impl Fn(&Store) -> Option<R>,
) -> Result<Option<Checkout>> {
    let deadline = Deadline::after(gpu.timeout());
    let mut registry = REGISTRY.lock();
    loop {
        let ranked = registry.slots.iter().filter_map(|(id, slot)| match &slot.custody {
            Custody::Idle(store) => Some((rank(store)?, *id)),
            Custody::Out(_) => None,
        });
        if let Some((_, id)) = ranked.min().filter(|(least, _)| rival.is_none_or(|rival| *least < rival)) {
            return Ok(Some(registry.take(id, briefly)));
        }
        let is_due_back =
            |slot: &StoreEntry| matches!(&slot.custody, Custody::Out(Borrower::Brief(gpus)) if gpus.contains(gpu));
        if rival.is_some() || !registry.slots.values().any(is_due_back) {
            return Ok(None);
        }
        wait_for_a_return(&mut registry, &deadline)?;
    }
}

impl Deref for Checkout {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.store.as_ref().expect("it is put back only on drop")
    }
}

impl DerefMut for Checkout {
    fn deref_mut(&mut self) -> &mut Store {
        self.store.as_mut().expect("it is put back only on drop")
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        if let Some(slot) = REGISTRY.lock().slots.get_mut(&self.id)
            && let Some(store) = self.store.take()
        {
            slot.custody = Custody::Idle(store);
        }
        RETURNED.notify_all();
    }
}

impl Drop for BudgetTurn {
    fn drop(&mut self) {
        REGISTRY.lock().busy_budgets.retain(|busy| !Arc::ptr_eq(busy, &self.0));
        RETURNED.notify_all();
    }
}
