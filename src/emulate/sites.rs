//! The variables of a kernel, and the places in its source that access them.

use serde::{Deserialize, Serialize};

use crate::shader::access::{Piece, Step};

/// A kind of memory, by CUDA's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum MemorySpace {
    /// `var<storage>`.
    Global,
    /// `var<workgroup>`.
    Shared,
    /// `var<uniform>`, `var<immediate>` and `const` arrays.
    Constant,
    /// An invocation's own arrays, where an index is computed.
    Local,
    /// Sampled and storage textures.
    Texture,
}

/// What an access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Op {
    /// Reads, or samples.
    Load,
    /// Writes.
    Store,
    /// Any atomic function, `atomicLoad` and `atomicStore` among them.
    Atomic,
}

/// Where a variable's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    /// In one of the launch's memories, which other variables may share.
    Bound { memory: usize, offset_bytes: u64 },
    /// In each workgroup's memory.
    Workgroup { offset_bytes: u64 },
    /// In each invocation's memory.
    Invocation { offset_bytes: u64 },
    /// Nowhere: its values are in registers.
    Registers,
}

#[derive(Clone, Debug)]
pub(crate) struct TrackedVariable {
    pub(crate) name: String,
    pub(crate) space: MemorySpace,
    pub(crate) storage: Storage,
    pub(crate) bytes: u64,
    /// For a texture, its texels along each axis and the bytes of one.
    pub(crate) texels: Option<([u32; 3], u32)>,
    /// Whether an index or a condition can depend on what it holds.
    pub(crate) steers: bool,
}

/// What an atomic access is for, as far as the flow of its values tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AtomicRole {
    /// A load whose value is stored without ever being tested.
    Peek,
    /// A store that no atomic's result guards.
    Reset,
    /// Adding, or taking the least, and the like.
    Accumulate,
    /// Flags, locks and tickets, which are meant to be used at any time.
    Synchronise,
}

/// One access in the source.
#[derive(Clone, Debug)]
pub(crate) struct AccessSite {
    pub(crate) span: naga::Span,
    /// A position in [`Program::variables`](super::Program::variables).
    pub(crate) variable: usize,
    pub(crate) op: Op,
    pub(crate) path: Vec<Step>,
    pub(crate) bytes: u32,
    pub(crate) pieces: Vec<Piece>,
    /// For a store to one component: the size of the vector, all of which it may write.
    pub(crate) vector_bytes: Option<u32>,
    /// A power of two that divides the offset and size of all that it may touch.
    pub(crate) grain_bytes: u32,
    pub(crate) is_indexed: bool,
    /// Whether it replaces what was there, as a plain or an atomic store does.
    pub(crate) is_store: bool,
    pub(crate) atomic_role: Option<AtomicRole>,
    pub(crate) index_is_from_data: bool,
    /// Whether an index depends on more than parameters: on an element of some array, or on an atomic.
    pub(crate) is_scatter: bool,
    /// The bound variables on whose contents a stored value depends.
    pub(crate) value_sources: Vec<usize>,
}
