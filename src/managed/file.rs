//! Opening a managed array that lives in a file.

use std::fs::File;
use std::path::Path;

use bytemuck::Pod;

use super::backing::{Backing, FileSpan};
use super::buffer::ManagedBuffer;
use super::options::ManagedOptions;
use crate::gpu::{Error, Gpu, Result, host};
use crate::memory::bytes_of;

/// What may be done with the file of a managed array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileAccess {
    /// It is never changed: a launch or a host access that would write it is refused.
    #[default]
    ReadOnly,
    /// It is changed in place.
    ReadWrite,
    /// It is made, with this many zeroed elements, and must not exist yet.
    Create(usize),
}

/// How a file holds a managed array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileOptions {
    /// Read-only by default.
    pub access: FileAccess,
    /// What comes before the elements, such as a header. It is left alone.
    pub offset_bytes: u64,
    /// The number of elements, if not all that follow.
    pub len: Option<usize>,
    /// The most of the array to hold in host memory. By default, half of what the system has free.
    pub host_budget_bytes: Option<u64>,
    /// How it is paged.
    pub paging: ManagedOptions,
}

impl Gpu {
    /// A managed array whose home is a file of raw elements, which may be larger than the host's memory. Pages pass
    /// between the file and the GPU as kernels need them. [`ManagedBuffer::flush`] saves what has changed.
    pub fn managed_file<T: Pod>(&self, path: impl AsRef<Path>, options: FileOptions) -> Result<ManagedBuffer<T>> {
        let path = path.as_ref();
        let refuse = |problem: String| Error::File { path: path.into(), problem };
        let cannot_open = |cause: std::io::Error| refuse(format!("cannot open it: {cause}"));
        let is_writable = options.access != FileAccess::ReadOnly;
        let file = match options.access {
            FileAccess::Create(len) => {
                let file_bytes = options.offset_bytes.saturating_add(bytes_of::<T>(len)?);
                let file = File::create_new(path).map_err(cannot_open)?;
                file.set_len(file_bytes).inspect_err(|_| drop(std::fs::remove_file(path))).map_err(cannot_open)?;
                file
            }
            _ => File::options().read(true).write(is_writable).open(path).map_err(cannot_open)?,
        };
        let present_bytes = file.metadata().map_err(cannot_open)?.len().saturating_sub(options.offset_bytes);
        let element_bytes = bytes_of::<T>(1)?;
        let bytes = match options.len {
            Some(len) => bytes_of::<T>(len)?,
            // Rounded up, so that an empty file or a partial last element is refused below.
            None => present_bytes.next_multiple_of(element_bytes).max(element_bytes),
        };
        if bytes > present_bytes {
            let name = std::any::type_name::<T>();
            let len = bytes / element_bytes;
            return Err(refuse(format!(
                "it is too short: {len} of `{name}` take {bytes} bytes, but it has {present_bytes}"
            )));
        }
        let span = Some(FileSpan { path: path.into(), file: file.into(), start_bytes: options.offset_bytes });
        let [source, target] = if is_writable { [None, span] } else { [span, None] };
        let host_budget_bytes = options.host_budget_bytes.unwrap_or_else(|| host::system_memory().available_bytes / 2);
        ManagedBuffer::in_files(self, bytes, Backing::new(bytes, source, target, host_budget_bytes), options.paging)
    }
}
