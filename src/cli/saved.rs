//! Reading a result that a command saved.

use std::path::Path;

use anyhow::{Context, Result};

use crate::job::files::read_text_up_to;
use crate::report::Saved;

/// A timeline of four million launches.
const MAX_RESULT_BYTES: u64 = 1 << 30;

pub fn read_result(path: &Path) -> Result<Saved> {
    let cannot_read = || format!("cannot read {}", path.display());
    let text = read_text_up_to(path, MAX_RESULT_BYTES).with_context(cannot_read)?;
    Saved::from_json(&text).with_context(cannot_read)
}
