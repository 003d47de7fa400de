//! How every figure is taken: calibration, sampling, checks and statistics.

pub(crate) mod context;
pub(crate) mod cycle;
pub(crate) mod data;
pub(crate) mod lanes;
pub(crate) mod ramp;
pub(crate) mod sampler;
pub(crate) mod stats;
pub(crate) mod sweep;
pub(crate) mod yardstick;
