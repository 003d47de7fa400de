//! The cap on host memory that the system can never page out.

use parking_lot::Mutex;

use crate::gpu::{Error, Result, host};

struct Ledger {
    used_bytes: u64,
    /// The part of that which pinned and mapped buffers hold.
    fixed_bytes: u64,
    cap_bytes: Option<u64>,
}

impl Ledger {
    fn cap_bytes(&mut self) -> u64 {
        *self.cap_bytes.get_or_insert_with(|| host::system_memory().total_bytes / 2)
    }
}

static LEDGER: Mutex<Ledger> = Mutex::new(Ledger { used_bytes: 0, fixed_bytes: 0, cap_bytes: None });

/// The host memory that this process has locked: its pinned and mapped buffers in whole pages, and the parts of
/// managed buffers that a GPU has imported.
pub fn pinned_bytes() -> u64 {
    LEDGER.lock().used_bytes
}

/// Limits [`pinned_bytes`]. `None` restores the default, half of the system's memory.
pub fn set_pinned_cap(cap_bytes: Option<u64>) {
    LEDGER.lock().cap_bytes = cap_bytes;
}

/// How much can be locked beside the pinned and mapped buffers.
pub(crate) fn pinnable_bytes() -> u64 {
    let mut ledger = LEDGER.lock();
    ledger.cap_bytes().saturating_sub(ledger.fixed_bytes)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lease {
    Fixed,
    /// Of managed memory, which works without it.
    Revocable,
}

/// A share of the cap, given back on drop.
pub(super) struct Allowance {
    bytes: u64,
    fixed_bytes: u64,
}

impl Allowance {
    pub(super) fn take(bytes: u64, lease: Lease) -> Result<Self> {
        let mut ledger = LEDGER.lock();
        let cap_bytes = ledger.cap_bytes();
        if bytes > cap_bytes.saturating_sub(ledger.used_bytes) {
            return Err(Error::PinnedCap { bytes, cap_bytes });
        }
        let fixed_bytes = if lease == Lease::Fixed { bytes } else { 0 };
        ledger.used_bytes += bytes;
        ledger.fixed_bytes += fixed_bytes;
        Ok(Self { bytes, fixed_bytes })
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        let mut ledger = LEDGER.lock();
        ledger.used_bytes -= self.bytes;
        ledger.fixed_bytes -= self.fixed_bytes;
    }
}
