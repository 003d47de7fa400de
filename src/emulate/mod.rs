//! Runs a kernel on the CPU, and tells an [`Observer`] what it does. It needs no adapter.
//!
//! [`lower`] turns naga's IR into a [`Program`] of scalar operations, with every call written out. A [`Machine`] runs
//! that for one workgroup at a time. Each register holds one value for every invocation, and control flow is a mask. So
//! all warps of a workgroup move in step, which is one of the orders that a GPU may take, and the width of a subgroup
//! matters only to the operations that name it.

mod facts;
mod functions;
mod grid;
mod inputs;
mod lower;
mod machine;
mod mask;
mod observer;
pub(crate) mod program;
mod resources;
mod sites;
mod texel;

pub(crate) use grid::{check_subgroup_size, run, thread_pool};
pub(crate) use inputs::download;
pub(crate) use lower::lower;
pub(crate) use machine::{Allowance, Machine, Stop};
pub(crate) use mask::Mask;
pub(crate) use observer::{Observer, OutOfBounds, Request, Taint};
pub(crate) use program::{Hazard, Program};
pub(crate) use resources::{Binding, Memory, Resources};
pub(crate) use sites::{AccessSite, AtomicRole, Storage, TrackedVariable};
pub use sites::{MemorySpace, Op};
