//! Large arrays that pass between their files and the GPU, and are never whole in memory.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::data::{LargeFile, Output};
use super::files::Replacement;
use super::stage::{is_zero, needs_managed_memory};
use super::supply::Supply;
use crate::gpu::{Gpu, host};
use crate::managed::{Backing, FileSpan, ManagedBuffer, ManagedOptions};

pub(super) struct StreamedArray {
    pub(super) buffer: ManagedBuffer<u8>,
    /// The output that its changes go to, which takes that file's place once it is whole.
    pub(super) output: Option<(PathBuf, Replacement)>,
}

/// A new file beside the output, ready for the array's `bytes`.
fn begin(output: &Output, bytes: u64) -> std::io::Result<Option<(Replacement, FileSpan)>> {
    let Some(header) = output.header_before(bytes) else { return Ok(None) };
    let Some(replacement) = Replacement::begin(&output.path)? else { return Ok(None) };
    let mut file = replacement.file().try_clone()?;
    file.write_all(&header)?;
    let start_bytes = header.len() as u64;
    file.set_len(start_bytes + bytes)?;
    Ok(Some((replacement, FileSpan { path: output.path.clone(), file: file.into(), start_bytes })))
}

impl StreamedArray {
    /// `None` unless it is large, will be managed, and either comes from a file or starts as zeros and goes to one.
    pub(super) fn of(
        gpu: &Gpu,
        supply: &Supply,
        output: Option<&Output>,
        is_all_managed: bool,
    ) -> Result<Option<Self>> {
        let (source, bytes, uses) = match supply {
            Supply::File { file, uses } => (Some(file.span.clone()), file.bytes, uses),
            Supply::Memory { bytes, uses, .. } if output.is_some() && uses.is_array => (None, bytes.len() as u64, uses),
            _ => return Ok(None),
        };
        let is_large = bytes >= LargeFile::LEAST_BYTES && needs_managed_memory(gpu, bytes, is_all_managed);
        if !is_large || matches!(supply, Supply::Memory { bytes, .. } if !is_zero(bytes)) {
            return Ok(None);
        }
        let new_file = match output {
            Some(output) => begin(output, bytes).with_context(|| format!("cannot write {}", output.path.display()))?,
            None => None,
        };
        let (output, target) = match new_file {
            Some((replacement, span)) => (Some((span.path.clone(), replacement)), Some(span)),
            None if source.is_none() => return Ok(None),
            // Its input is never changed.
            None if uses.is_written => {
                let file = tempfile::tempfile().context("cannot make a temporary file")?.into();
                (None, Some(FileSpan { path: std::env::temp_dir(), file, start_bytes: 0 }))
            }
            None => (None, None),
        };
        let backing = Backing::new(bytes, source, target, host::system_memory().available_bytes);
        let buffer = ManagedBuffer::in_files(gpu, bytes, backing, ManagedOptions::default())?.without_saving_on_drop();
        Ok(Some(Self { buffer, output }))
    }
}
