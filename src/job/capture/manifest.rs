//! The index of a capture file. Every later release must read what this one writes.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::binding::{Binding, Omission, Slot};
use crate::profile::Ending;

/// The version of capture files. It rises only when a field changes meaning or goes away.
pub(crate) const FORMAT: u32 = 1;
/// Bytes are stored in chunks of this size, each distinct one once.
pub(crate) const CHUNK_BYTES: usize = 64 << 10;
/// What all the inputs of one dispatch may take: twice the largest binding of any wgpu backend but Metal's.
pub(crate) const MAX_DISPATCH_BYTES: u64 = 4 << 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) format: u32,
    /// The release that wrote it.
    pub(crate) gpumem: String,
    /// A command's name without its folder and arguments, or a page's address without its query.
    pub(crate) program: String,
    pub(crate) adapters: Vec<String>,
    pub(crate) ending: Ending,
    /// Images shown.
    pub(crate) frames: u64,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) kinds: Vec<Kind>,
    /// Those whose data was kept, in the order that they ran.
    pub(crate) dispatches: Vec<KeptDispatch>,
    /// Each distinct way in which a storage buffer or a texture was used.
    pub(crate) flows: Vec<Flow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Kernel {
    /// Of its pipeline. Both labels may be empty.
    pub(crate) label: String,
    pub(crate) module_label: String,
    pub(crate) language: Language,
    /// The hash of its shader.
    pub(crate) shader: String,
    pub(crate) entry: Option<String>,
    /// By name or by `@id`.
    pub(crate) overrides: BTreeMap<String, f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Language {
    Wgsl,
    Spirv,
}

/// The dispatches of a kernel that share a grid and the sizes of their bindings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Kind {
    pub(crate) kernel: usize,
    pub(crate) calls: u64,
    /// Why some have no data, other than that they repeat the first.
    pub(crate) omission: Option<Omission>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KeptDispatch {
    pub(crate) kind: usize,
    /// For an indirect dispatch, as the GPU read them.
    pub(crate) groups: [u32; 3],
    pub(crate) immediates: Vec<u8>,
    pub(crate) bindings: Vec<Binding<Data>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Data {
    pub(crate) bytes: u64,
    /// The hash of each, or nothing for one of zeros.
    pub(crate) chunks: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Flow {
    /// Kernels, each with the slot in which it had the resource.
    pub(crate) uses: Vec<(usize, Slot)>,
    /// Whether a copy, a draw or the host could read it.
    pub(crate) is_read_elsewhere: bool,
}

impl Omission {
    /// Completes "no data was kept, as".
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::Filter => "--kernel-name, --launch-skip or --launch-count left them out",
            Self::Budget => "they did not fit the budget; raise --max-bytes",
            Self::ManyKinds => "the kernel has many grids or sizes; capture with --all",
            Self::Refused => "the device refused the program's commands, or the memory for a copy",
            Self::Unfinished => "the program ended before they did",
            Self::Indirect => "they are indirect, and may each have another grid; capture with --all",
            Self::Untracked => "they use what was made before the recorder started, or in a way that wgpu never does",
        }
    }
}

impl Manifest {
    /// Whatever a file says, nothing later indexes out of range or allocates without limit.
    pub(super) fn check(&self) -> Result<()> {
        let used_kernels = self.flows.iter().flat_map(|flow| &flow.uses).map(|(kernel, _)| *kernel);
        let mut kernels = self.kinds.iter().map(|kind| kind.kernel).chain(used_kernels);
        ensure!(kernels.all(|kernel| kernel < self.kernels.len()), "it names a kernel that it lacks");
        let calls = self.kinds.iter().try_fold(0_u64, |calls, kind| calls.checked_add(kind.calls));
        ensure!(calls.is_some_and(|calls| calls > 0), "its count of dispatches is none, or past all bounds");
        let mut kept = vec![0; self.kinds.len()];
        for dispatch in &self.dispatches {
            ensure!(dispatch.kind < self.kinds.len(), "it names a kind of dispatch that it lacks");
            kept[dispatch.kind] += 1;
            ensure!(kept[dispatch.kind] <= self.kinds[dispatch.kind].calls, "it holds more dispatches than it counts");
            check_data(dispatch.bindings.iter().filter_map(|binding| binding.before.as_ref()))?;
            check_data(dispatch.bindings.iter().filter_map(|binding| binding.after.as_ref()))?;
        }
        Ok(())
    }

    pub(crate) fn calls(&self) -> u64 {
        self.kinds.iter().map(|kind| kind.calls).sum()
    }

    pub(crate) fn kernel_of(&self, dispatch: usize) -> usize {
        self.kinds[self.dispatches[dispatch].kind].kernel
    }
}

fn check_data<'a>(all: impl Iterator<Item = &'a Data>) -> Result<()> {
    let mut total_bytes = 0_u64;
    for data in all {
        total_bytes = total_bytes.saturating_add(data.bytes);
        let limit = crate::hardware::Bytes(MAX_DISPATCH_BYTES);
        ensure!(total_bytes <= MAX_DISPATCH_BYTES, "a dispatch claims more than the limit of {limit}");
        let chunks = data.bytes.div_ceil(CHUNK_BYTES as u64);
        ensure!(data.chunks.len() as u64 == chunks, "a binding's size does not match its chunks");
    }
    Ok(())
}
