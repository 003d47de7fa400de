//! Values in, text out. Nothing here measures, prints or touches a file.

mod advice;
mod compare;
mod compared;
mod comparison;
mod csv;
mod curve_csv;
mod curves;
mod document;
mod figures;
mod html;
mod inspection;
mod interchange;
mod kinds;
mod ladder;
mod levels;
mod line_changes;
mod markdown;
mod migrate;
mod noise;
mod occupancy;
mod plot;
mod predictions;
mod profile;
mod program;
mod query;
mod ranking;
mod run;
mod saved;
mod terminal;
mod text;
mod timeline;

pub use compare::CompareError;
pub use compared::{AccessChange, AccessCost, Better, Compared, Comparison, Row, Verdict};
pub(crate) use curve_csv::read_curve_from;
pub use curve_csv::{CurveError, LatencyCurve, read_curve};
pub(crate) use inspection::{inspection_text, rust_structs};
pub use kinds::Report;
pub use levels::CurveLevels;
pub use occupancy::KernelOccupancy;
pub(crate) use predictions::gpu_list;
pub(crate) use program::capture_list;
pub use saved::{FORMAT, ReadError, Saved};
pub(crate) use terminal::printable;
pub use timeline::{chrome_trace, summary_text};

pub use crate::job::{ManagedUse, Run};
