//! From curves to conclusions. Everything here is a pure function, and needs no GPU.

pub(crate) mod effects;
pub mod levels;
