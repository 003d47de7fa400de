//! Tests through the public library and the command line. Those that need an adapter fail without one.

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
mod ladder;
mod launches;
mod levels;
mod limits;
mod managed;
mod managed_model;
mod memory;
mod occupancy;
mod preprocess;
mod probes;
mod profile_checks;
mod profile_cli;
mod profile_counts;
mod profile_language;
mod query;
mod reports;
mod run;
mod studies;
mod support;
