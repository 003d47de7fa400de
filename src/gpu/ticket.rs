//! Places in the order of a GPU's work.

/// A place in a stream. The default lies before all work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(super) u64);
