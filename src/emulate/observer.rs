//! What the emulator tells of a workgroup as it runs.

use naga::{Barrier, Span};

use super::mask::Mask;
use super::program::BlockId;

/// One access by all of a workgroup's active invocations, before it takes effect.
pub(crate) struct Request<'a> {
    pub(crate) site: usize,
    pub(crate) active: &'a Mask,
    /// Those of them that are within bounds.
    pub(crate) inside: &'a Mask,
    /// By invocation, from the start of the variable.
    pub(crate) offsets: &'a [u64],
    /// Those whose value a `select` throws away.
    pub(crate) discarded: &'a Mask,
    pub(crate) values: &'a dyn StoredValues,
}

/// The values of a store.
pub(crate) trait StoredValues {
    /// Whether `lane` stores what the memory already holds.
    fn matches_memory(&self, lane: usize) -> bool;
    fn are_equal(&self, lane: usize, other: usize) -> bool;
}

/// The first invocation of a request whose index is too large, and how many were.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OutOfBounds {
    pub(crate) site: usize,
    pub(crate) invocation: u32,
    pub(crate) index: i64,
    pub(crate) len: u32,
    /// How many indices come before this one.
    pub(crate) depth: usize,
    pub(crate) is_discarded: bool,
    pub(crate) count: u64,
}

/// The result of a hazard has been stored, or used as an index.
#[derive(Clone, Debug)]
pub(crate) struct Taint {
    /// A position in [`Program::origins`](super::Program::origins).
    pub(crate) origin: usize,
    /// Where it ended.
    pub(crate) site: usize,
    /// The first invocation in which the hazard arose, with its operands and result there.
    pub(crate) invocation: u32,
    pub(crate) operands: Vec<f64>,
    pub(crate) result: f64,
}

pub(crate) trait Observer {
    fn start_workgroup(&mut self, _group: u64) {}
    /// The instructions of `block` from `position` to its next control flow are about to run.
    fn straight_line(&mut self, _block: BlockId, _position: usize, _active: &Mask) {}
    /// A loop starts, once the workgroup has done this much work.
    fn start_loop(&mut self, _index: usize, _work: u64) {}
    /// The innermost loop has done this many iterations.
    fn end_iteration(&mut self, _iterations: u64) {}
    fn end_loop(&mut self, _work: u64) {}
    /// Whether it cares about a site. A machine that runs for traffic alone may pass over any other.
    fn watches(&self, _site: usize) -> bool {
        true
    }
    /// For counting.
    fn traffic(&mut self, _request: &Request<'_>) {}
    /// For checking against other accesses.
    fn ordering(&mut self, _request: &Request<'_>) {}
    fn out_of_bounds(&mut self, _access: OutOfBounds) {}
    fn barrier(&mut self, _orders: Barrier, _span: Span, _arrived: &Mask) {}
    fn taint(&mut self, _taint: &Taint) {}
}

impl Observer for () {}
