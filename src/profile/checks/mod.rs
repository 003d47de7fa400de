//! One file for each kind of fault: what is watched as a kernel runs, and the findings that come of it.

pub(super) mod agreement;
pub(super) mod barriers;
pub(super) mod bounds;
pub(super) mod coverage;
pub(super) mod hazards;
pub(super) mod loops;
pub(super) mod portability;
pub(super) mod races;
pub(super) mod uninitialized;
pub(super) mod widths;
