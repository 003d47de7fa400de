//! Kernels with their inputs and outputs, as `gpumem run` and `gpumem profile` take them.
//!
//! ```
//! use gpumem::job::Job;
//!
//! let gpu = gpumem::Gpu::open()?;
//! let job = Job::open("examples/passes.toml")?.without_saves();
//! let finished = job.prepare()?.run(&gpu)?;
//! assert_eq!(finished.read::<f32>("z")?[..2], [0.0, 20.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub(crate) mod capture;
pub(crate) mod data;
mod description;
mod emulated;
mod error;
mod execute;
pub(crate) mod files;
mod host;
mod inspect;
pub(crate) mod notation;
mod passes_file;
mod prepare;
mod ranking;
mod result;
mod stage;
mod streamed;
mod supply;
mod tune;

pub use capture::{Agreement, Capture, KernelCalls, KernelReplay};
pub use description::Job;
pub(crate) use description::{Pass, PassGrid, Preprocessing};
pub use error::JobError;
pub use execute::Finished;
pub(crate) use inspect::{Inspection, ShaderContents, Starter};
pub use prepare::PreparedJob;
pub use ranking::{DroppedVariant, Ranking, Setting, Variant, VariantTime};
pub use result::{ManagedUse, Run};
pub use tune::Tuner;
