//! What callers can ask of managed memory.

use crate::gpu::Gpu;
use crate::hardware::KIB;

/// How a [`ManagedBuffer`](crate::ManagedBuffer) is paged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ManagedOptions {
    /// Move all of it to the GPU at each launch, as CUDA did before Pascal. It must then fit the budget.
    pub eager: bool,
    /// A page is the largest power-of-two count of elements within this. By default 64 KiB.
    pub page_bytes: u64,
    /// The most to put in one binding, if that is less than the adapter's limit.
    pub binding_bytes: u64,
}

impl Default for ManagedOptions {
    fn default() -> Self {
        Self { eager: false, page_bytes: 64 * KIB, binding_bytes: u64::MAX }
    }
}

/// Where pages can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location<'a> {
    /// In host memory.
    Host,
    /// In this GPU's memory.
    Gpu(&'a Gpu),
}

/// As for `cudaMemAdvise`. Advice moves nothing by itself, and never changes a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice<'a> {
    /// Several GPUs keep copies, until one side writes. This overrides the other two kinds.
    ReadMostly(bool),
    /// A GPU's own pages are evicted last, and kernels use pages that prefer another place in host memory.
    PreferredLocation(Option<Location<'a>>),
    /// This GPU's kernels use the pages in host memory, unless they prefer it.
    AccessedBy(&'a Gpu, bool),
}
