//! A launch as plain data, and its way to the GPU.
//!
//! The builder and jobs make a [`Dispatch`]. Paging and profiling turn one into several. [`execute`] cuts its grid into
//! what the adapter allows, and hands it to the executor with every access that it makes.

mod bind;
mod cache;
mod description;
mod execute;
mod facts;
mod grid;
mod hlsl_errors;
mod layout;
mod module;
mod pipeline;
mod program;
mod validate;

pub(crate) use description::{BoundResource, Dispatch, Grid, ManagedId};
pub(crate) use grid::{position, volume};
pub(crate) use module::Module;
pub(crate) use program::Program;
pub(crate) use validate::validate;
