//! What is measured: a file for each probe, and the workloads that they share.

pub(crate) mod atomic;
pub(crate) mod baseline;
pub(crate) mod cache;
pub(crate) mod chase;
pub(crate) mod constant;
pub(crate) mod launch;
pub(crate) mod link;
pub(crate) mod local;
pub(crate) mod managed;
pub(crate) mod mapped;
pub(crate) mod overlap;
pub(crate) mod pattern;
pub(crate) mod register;
pub(crate) mod shape;
pub(crate) mod shared;
pub(crate) mod stream;
pub(crate) mod streamer;
pub(crate) mod texture;
pub(crate) mod transfer;
