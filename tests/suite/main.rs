//! Tests through the public library and the command line. Those that need an adapter fail without one.

mod bindings;
mod capture_files;
mod capturing;
#[path = "../../benches/studies/cases.rs"]
mod cases;
mod cli;
mod compare;
mod compiler;
mod copies;
mod curves;
mod docs;
mod drivers;
mod emulator;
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
#[path = "../programs/native.rs"]
mod native;
mod occupancy;
mod ordering;
mod paging;
mod predictions;
mod preprocess;
mod probes;
mod profile_checks;
mod profile_cli;
mod profile_counts;
mod profile_hazards;
mod profile_language;
mod query;
mod random_kernels;
mod reports;
mod run;
mod saving;
mod simulated_maps;
mod studies;
mod support;
mod tune;
