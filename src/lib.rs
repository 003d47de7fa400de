#![doc = include_str!("../README.md")]
// Lower layers have helpers that only jobs, reports or the command use.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

#[cfg(feature = "cli")]
mod capture;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod dispatch;
mod emulate;
mod gpu;
pub mod hardware;
#[cfg(feature = "job")]
pub mod job;
mod launch;
mod managed;
mod memory;
pub mod model;
pub mod probe;
pub mod profile;
#[cfg(feature = "report")]
pub mod report;
pub mod shader;

pub use gpu::{
    Activity, ActivityKind, AdapterInfo, AdapterKind, Clock, Error, Event, Gpu, KernelResources, Options, Result,
    Timeline, Timing, Total, Tuning, adapters, kernel_resources,
};
#[doc(hidden)]
pub use launch::fields;
pub use launch::{Argument, Chunk, Extent, Field, Kernel, Launch, Members};
pub use managed::{Advice, FileAccess, FileOptions, Location, ManagedBuffer, ManagedOptions, Migrations, Residency};
pub use memory::{
    Buffer, ConstantBuffer, CopySource, CopyTarget, DeviceBuffer, MappedBuffer, MemoryKind, PinnedBuffer, Place, Route,
    Sampler, Slice, SliceMut, Texture, copy, locate, locate_pointer, pinned_bytes, set_pinned_cap,
};
pub use {bytemuck, wgpu};

/// What adapters say of themselves, as CUDA's deviceQuery shows it.
pub mod query {
    pub use crate::gpu::{CudaFeature, Heap, MemoryType, Properties, Property, Query, Support, query};
}

/// The second parameter of [`Buffer`], for code that is generic over kinds of memory.
pub mod kind {
    pub use crate::memory::{Constant, Device, HostVisible, Mapped, Pinned};
}

#[cfg(doctest)]
#[doc = concat!(include_str!("../docs/library.md"), include_str!("../docs/profiling.md"))]
#[cfg_attr(feature = "job", doc = include_str!("../docs/running.md"))]
struct ExamplesInDocs;

#[cfg(doctest)]
#[doc = include_str!("../tests/refused_programs.md")]
struct RefusedPrograms;
