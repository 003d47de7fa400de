//! CUDA's kinds of memory, typed, and the one [`copy`] between them.
//!
//! Safe code never sees host and GPU touch memory at once. A GPU write needs `&mut` when it is queued,
//! and the memory itself, not a guard that could be forgotten, remembers what to wait for.

mod buffer;
mod constant;
mod copy;
mod device;
mod fill;
mod host;
mod identity;
mod locate;
mod mapped;
mod pinned;
mod rows;
mod slice;
mod texture;
mod transfer;

pub use buffer::{Buffer, HostVisible};
pub use constant::{Constant, ConstantBuffer};
pub use copy::{CopySource, CopyTarget, Route, copy};
pub use device::{Device, DeviceBuffer};
pub use locate::{MemoryKind, Place, locate, locate_pointer};
pub use mapped::{Mapped, MappedBuffer};
pub use pinned::{Pinned, PinnedBuffer, pinned_bytes, set_pinned_cap};
pub use slice::{Slice, SliceMut};
pub use texture::{Sampler, Texture};

pub(crate) use buffer::bytes_of;
pub(crate) use device::DeviceMemory;
pub(crate) use host::{Access, HostMemory};
pub(crate) use identity::{Dependent, Identity};
pub(crate) use slice::{Memory, Region, within};
pub(crate) use texture::Image;
