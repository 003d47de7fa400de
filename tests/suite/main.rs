//! Tests through the public library and the command line. Those that need an adapter fail without one.

mod bindings;
#[path = "../../benches/studies/cases.rs"]
mod cases;
mod cli;
mod compare;
mod compiler;
mod copies;
mod curves;
mod docs;
mod drivers;
mod faults;
mod guest;
mod jobs;
mod ladder;
mod launches;
mod levels;
mod limits;
mod managed;
mod managed_model;
mod memory;
mod occupancy;
mod ordering;
mod paging;
mod preprocess;
mod probes;
mod profile_checks;
mod profile_cli;
mod profile_counts;
mod profile_language;
mod query;
mod random_kernels;
mod reports;
mod run;
mod saving;
mod studies;
mod support;
