//! How every figure is taken: calibration, sampling, checks and statistics.
//!
//! A probe describes a [`benchmark::Benchmark`] and hands it to its [`context::Context`]. The [`sampler::Sampler`] puts
//! runs of it on the [`queue::Queue`], and keeps the times in a [`series::Series`] for each point, which grows from
//! round to round.

pub(crate) mod benchmark;
pub(crate) mod calibrate;
pub(crate) mod check;
pub(crate) mod contention;
pub(crate) mod context;
pub(crate) mod cycle;
pub(crate) mod data;
pub(crate) mod findings;
pub(crate) mod gauge;
pub(crate) mod heartbeat;
pub(crate) mod kernels;
pub(crate) mod lanes;
pub(crate) mod queue;
pub(crate) mod ramp;
pub(crate) mod sampler;
pub(crate) mod series;
pub(crate) mod settings;
pub(crate) mod simulator;
pub(crate) mod stats;
pub(crate) mod yardstick;
