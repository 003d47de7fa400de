//! A kernel's time and bottleneck on a GPU that need not be there. Every figure here is a prediction.
//!
//! A [`Demand`] is what one launch asks of each unit of one [`GpuModel`](crate::hardware::GpuModel). It is made in
//! three steps. The kernel is compiled, roughly. Some whole workgroups are emulated, to count instructions and requests.
//! Then whole waves of workgroups go through the GPU's caches, in the order of the launch. A [`Prediction`] follows
//! from the demand by arithmetic alone.

mod cache;
mod census;
mod compile;
mod demand;
mod hierarchy;
mod prediction;
mod remedy;
mod requests;
mod sampling;
mod setup;
mod timing;
mod trace;
mod waves;

pub(crate) use demand::WorkLimit;
pub use demand::{CacheState, Demand};
pub use prediction::{CacheFigures, LinePrediction, Prediction, Roofline, UnitShare};
pub(crate) use remedy::{IdleLanes, Remedy};
pub use timing::Unit;
