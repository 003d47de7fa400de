//! Unified memory: `cudaMallocManaged`, for unmodified WGSL.
//!
//! An invocation cannot wait for a page, and replaying a kernel would repeat its side effects. So pages move
//! ahead of a slice of the grid where range analysis proves which it touches. Otherwise the kernel looks pages
//! up, uses absent ones in host memory and marks them, and they move once the slice is done.

mod analysis;
mod array;
mod backing;
mod buffer;
mod file;
mod geometry;
mod manager;
mod options;
mod pages;
mod plan;
mod registry;
mod run;
mod schedule;
mod statistics;
mod store;

pub use buffer::ManagedBuffer;
pub use file::{FileAccess, FileOptions};
pub use options::{Advice, Location, ManagedOptions};
pub use statistics::{Migrations, Residency};

pub(crate) use backing::{Backing, FileSpan};
pub(crate) use buffer::read;
pub(crate) use run::{run, time};
