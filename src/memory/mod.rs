//! CUDA's kinds of memory, typed, and the one [`copy()`] between them.
//!
//! Safe code never sees host and GPU touch memory at once. A GPU write needs `&mut` when it is queued,
//! and the memory itself, not a guard that could be forgotten, remembers what to wait for.

mod background;
mod buffer;
mod cap;
mod constant;
mod copy;
mod device;
mod fill;
mod global;
mod host;
mod identity;
mod image;
mod kinds;
mod locate;
mod mapped;
mod piecewise;
mod pinned;
mod region;
mod registry;
mod route;
mod rows;
mod shape;
mod slice;
mod texture;
mod transfer;

pub use buffer::{Buffer, HostVisible};
pub use cap::{pinned_bytes, set_pinned_cap};
pub use constant::{Constant, ConstantBuffer};
pub use copy::{CopySource, CopyTarget, copy};
pub use device::{Device, DeviceBuffer};
pub use kinds::MemoryKind;
pub use locate::{Place, locate, locate_pointer};
pub use mapped::{Mapped, MappedBuffer};
pub use pinned::{Pinned, PinnedBuffer};
pub use route::Route;
pub use slice::{Slice, SliceMut};
pub use texture::{Sampler, Texture};

pub(crate) use background::reported;
pub(crate) use buffer::bytes_of;
pub(crate) use cap::pinnable_bytes;
pub(crate) use host::HostMemory;
pub(crate) use identity::{Dependent, Identity};
pub(crate) use image::ImageRange;
pub(crate) use kinds::USAGE;
pub(crate) use region::{Memory, Region, within};
pub(crate) use shape::{CUBE_FACES, TextureShape};
pub(crate) use texture::Sampling;
