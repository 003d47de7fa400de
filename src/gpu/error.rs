//! Everything that can go wrong, each with its remedy.

use std::time::Duration;

use crate::hardware::Bytes;
use crate::shader::ShaderError;

/// The result of any call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The [`Gpu`](super::Gpu) stays usable after all but [`Error::DeviceLost`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    #[error("{}: {problem}", path.display())]
    File { path: std::path::PathBuf, problem: String },
    #[error(
        "no GPU adapter was found. Install a Vulkan, Metal or DX12 driver, or on Linux without a GPU \
         Mesa's lavapipe (Debian: mesa-vulkan-drivers), and check WGPU_BACKEND and VK_DRIVER_FILES if they are set"
    )]
    NoAdapter,

    #[error("no adapter matches `{wanted}`. Give an index or part of a name:\n{}", available.join("\n"))]
    UnknownAdapter { wanted: String, available: Vec<String> },

    #[error("cannot open {adapter}: {cause}. Try another adapter, or update its driver")]
    Open { adapter: String, cause: String },

    #[error("the device was lost: the driver reset or crashed. Close other GPU programs and start again")]
    DeviceLost,

    #[error("out of memory for {what}. Close other programs, or ask for less")]
    OutOfMemory { what: String },

    #[error("{what} takes {} ({bytes} bytes), but this adapter allows {} ({limit_bytes} bytes). {remedy}", Bytes(*bytes), Bytes(*limit_bytes))]
    TooLarge { what: String, bytes: u64, limit_bytes: u64, remedy: &'static str },

    #[error(
        "pinning {} more would pass the cap of {}, which keeps the system from starving. \
         Drop other pinned buffers, or raise it with `set_pinned_cap`", Bytes(*bytes), Bytes(*cap_bytes)
    )]
    PinnedCap { bytes: u64, cap_bytes: u64 },

    #[error("a buffer or texture cannot be empty; give it at least one element")]
    Empty,

    #[error("elements {start}..{end} are not within the {len} that there are")]
    OutOfRange { start: usize, end: usize, len: usize },

    #[error("cannot copy {source_len} elements into {target_len}; slice one side so that they match")]
    LengthMismatch { source_len: usize, target_len: usize },

    #[error(transparent)]
    Shader(#[from] ShaderError),

    #[error("the kernel has no variable `{name}`; it has {available}")]
    UnknownVariable { name: String, available: String },

    #[error("nothing is bound to `{name}`; bind a buffer, texture, sampler or value to it")]
    Unbound { name: String },

    #[error("cannot bind `{name}`: {problem}")]
    Binding { name: String, problem: String },

    #[error("`{kernel}` is valid WGSL, but {compiler} refuses it: {cause}. {remedy}")]
    Compile { kernel: String, compiler: &'static str, cause: String, remedy: String },

    #[error("cannot launch: {0}")]
    Launch(String),

    #[error("{0}")]
    Unsupported(String),

    #[error(
        "the GPU, or its driver's compiler, did not finish within {0:?}, and may still be running. \
         Look for a loop that never ends or a very large local array, or allow more time"
    )]
    Timeout(Duration),

    #[error(
        "a loop in `{kernel}` was cut short, so its results are wrong. This driver (Mesa 22's lavapipe) ends \
         loops after 65,535 iterations, summed over all loops of 8 neighbouring invocations. \
         Use a newer Mesa, or spread the work over more invocations or launches"
    )]
    LoopCut { kernel: String },

    #[error(
        "`{kernel}` did not run: its indirect counts {groups:?} pass the limit of {limit} workgroups a dimension. \
         Spread the grid over y and z"
    )]
    IndirectTooLarge { kernel: String, groups: [u32; 3], limit: u32 },

    #[error(
        "{what} gave a wrong result, so its time means nothing. This points to a fault in the driver or the hardware"
    )]
    WrongResult { what: String },

    #[error("interrupted")]
    Interrupted,

    #[error("wgpu refused: {0}")]
    Wgpu(String),
}

impl Error {
    /// Whether no later work could run either.
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self, Self::Interrupted | Self::DeviceLost | Self::Timeout(_))
    }

    pub(crate) fn binding(name: &str, problem: impl Into<String>) -> Self {
        Self::Binding { name: name.into(), problem: problem.into() }
    }

    pub(crate) fn out_of_memory(bytes: u64, kind: &str) -> Self {
        Self::OutOfMemory { what: format!("{} of {kind}", Bytes(bytes)) }
    }
}
