//! What a recorder is told, and what it emits. The Vulkan layer compiles this file too, and `hook/` mirrors it.
//!
//! Each recorder appends to a stream of its own. A record is the length of an event as a `u32`, that of its data as a
//! `u64`, both little-endian, then the event as JSON, and then the data.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::binding::{Binding, Omission, Slot};

/// The environment variable that names the folder of streams.
pub(crate) const FOLDER_VARIABLE: &str = "GPUMEM_CAPTURE";
pub(crate) const SETTINGS_FILE: &str = "settings.json";
pub(crate) const STREAM_EXTENSION: &str = "stream";

/// Which dispatches keep their data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Selection {
    /// And not only the first of each kind.
    pub(crate) all: bool,
    /// Part of a label or an entry point, in lower case.
    pub(crate) name: String,
    /// Of the dispatches that have that name.
    pub(crate) skip: u64,
    pub(crate) count: Option<u64>,
    pub(crate) budget_bytes: u64,
    pub(crate) dispatch_bytes: u64,
    /// Of one kernel, unless `all`.
    pub(crate) most_kinds: u32,
    /// Commands may be recorded and never submitted, so a kind is copied in up to this many before one is.
    pub(crate) most_tries: u32,
    /// The grids of an indirect kind vary, and its first is often empty. So its calls 2, 4, 8 and so on are kept too,
    /// until this much is spent.
    pub(crate) indirect_budget_bytes: u64,
}

/// Ids are a stream's own.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event {
    Device {
        adapter: String,
        /// The name of a native program.
        process: Option<String>,
    },
    /// Its data is its shader.
    Kernel {
        id: u64,
        label: String,
        module_label: String,
        is_spirv: bool,
        entry: Option<String>,
        overrides: BTreeMap<String, f64>,
    },
    Kind {
        id: u64,
        kernel: u64,
    },
    /// The kind of each dispatch that was submitted.
    Submit {
        kinds: Vec<u64>,
    },
    /// The first time that a kernel has a storage buffer or a texture in a slot.
    Use {
        kernel: u64,
        slot: Slot,
        resource: u64,
    },
    /// Something else than a kernel can read it.
    Read {
        resource: u64,
    },
    Frame,
    Omitted {
        kind: u64,
        why: Omission,
    },
    /// Its data is what was copied.
    Snapshot(Snapshot),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub(crate) kind: u64,
    /// How many dispatches were submitted before it.
    pub(crate) number: u64,
    pub(crate) grid: Grid,
    pub(crate) immediates: Vec<u8>,
    /// A texture has rows for each mip level.
    pub(crate) bindings: Vec<Binding<Vec<Rows>>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Grid {
    Direct([u32; 3]),
    /// The counts start at this byte of the data.
    Indirect(u64),
}

/// A part of a record's data. A buffer is one row.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Rows {
    pub(crate) start_bytes: u64,
    pub(crate) count: u64,
    pub(crate) row_bytes: u64,
    pub(crate) pitch_bytes: u64,
}
