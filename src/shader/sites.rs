//! What a traced kernel records, and how to read it.
//!
//! Each invocation writes a column of words: a header, then its events in order. An event starts with its id.
//! Ids rise in program order with every call written out, and the end of an iteration has an id above all in
//! its loop. So lanes whose next event has the lowest id are at one site, by one call path, in the same iterations.

use serde::{Deserialize, Serialize};

use super::access::{Piece, Step};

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

/// A variable that is accessed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TracedVariable {
    pub(crate) name: String,
    pub(crate) space: MemorySpace,
    /// `None` where the bound memory decides.
    pub(crate) bytes: Option<u32>,
}

/// One access in the source. A texture counts as an array of 4-byte texels, x fastest.
#[derive(Clone, Debug)]
pub(crate) struct AccessSite {
    pub(crate) span: naga::Span,
    /// A position in [`Legend::places`].
    pub(crate) place: usize,
    pub(crate) op: Op,
    pub(crate) path: Vec<Step>,
    pub(crate) bytes: u32,
    pub(crate) pieces: Vec<Piece>,
    /// For a store to one component: the size of the vector, all of which it may write.
    pub(crate) vector_bytes: Option<u32>,
    /// A power of two that divides the offset and size of all that it may touch.
    pub(crate) grain_bytes: u32,
    pub(crate) is_indexed: bool,
    pub(crate) index_is_from_data: bool,
    /// The offset has a word of its own, and is not in the first.
    pub(crate) is_wide: bool,
    /// A last word holds the value stored, or a hash of it.
    pub(crate) has_value: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum TraceEvent {
    /// A position in [`Legend::sites`].
    Access(usize),
    Barrier {
        orders: naga::Barrier,
        span: naga::Span,
    },
    /// The loop's ids start at `first`.
    IterationEnd {
        first: u32,
    },
}

/// The meaning of one traced kernel's words.
#[derive(Clone, Debug, Default)]
pub(crate) struct Legend {
    pub(crate) places: Vec<TracedVariable>,
    pub(crate) sites: Vec<AccessSite>,
    /// By id.
    pub(crate) events: Vec<TraceEvent>,
    pub(crate) format: Format,
    /// Whether the header holds the size of a subgroup.
    pub(crate) uses_subgroups: bool,
    /// What touches memory and is not traced.
    pub(crate) untraced: Vec<(naga::Span, &'static str)>,
}

/// The first word of an event: from the top, its id, two flags and a payload.
///
/// The payload is the byte offset. Out of bounds, its top two bits count the indices before the one at fault,
/// and that index, signed and saturated, takes the offset's place.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Format {
    pub(crate) id_shift: u32,
}

/// In the header, below these bits is the next free row, and in them the subgroup's size as a power of two.
pub(crate) const SUBGROUP_SHIFT: u32 = 29;

impl Format {
    pub(crate) fn out_of_bounds(self) -> u32 {
        1 << (self.id_shift - 1)
    }

    /// Set while no `select` has passed the loaded value on.
    pub(crate) fn discarded(self) -> u32 {
        1 << (self.id_shift - 2)
    }

    pub(crate) fn offset_bits(self) -> u32 {
        self.id_shift - 4
    }
}

impl AccessSite {
    pub(crate) fn words(&self) -> u32 {
        1 + u32::from(self.is_wide) + u32::from(self.has_value)
    }
}
