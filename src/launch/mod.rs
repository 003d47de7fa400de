//! Kernels from plain WGSL, bound by variable name and launched on any grid. The builder only builds a dispatch.

mod argument;
mod builder;
mod extent;
mod fit;
mod kernel;
mod members;
mod run;
mod stream;

pub use argument::Argument;
pub use builder::Launch;
pub use extent::Extent;
pub(crate) use fit::check_untyped;
pub use kernel::Kernel;
pub use members::{Field, Members, fields};
pub use stream::Chunk;
