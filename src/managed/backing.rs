//! The files behind a managed array. They are read and written by calls, and never mapped, so that a short file or a
//! full disk is an error and not a signal.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::Arc;

use rangemap::RangeSet;

use crate::gpu::host::{IMPORT_ALIGNMENT, Pages, in_parallel};
use crate::gpu::{AccessKind, Error, Result};
use crate::hardware::Bytes;

/// Where an array starts in a file.
#[derive(Clone, Debug)]
pub(crate) struct FileSpan {
    /// For messages.
    pub(crate) path: PathBuf,
    pub(crate) file: Arc<File>,
    pub(crate) start_bytes: u64,
}

/// A copy of some of the array, which the host has borrowed.
struct Window {
    bytes: Range<u64>,
    pages: Pages,
    is_unsaved: bool,
}

pub(crate) struct Backing {
    bytes: u64,
    source: Option<FileSpan>,
    /// Where changes go, which may be the source itself. `None` if the array is read-only.
    target: Option<FileSpan>,
    /// The bytes that only the source has yet.
    in_source: RangeSet<u64>,
    /// Bytes that a faulty launch wrote, or whose saving failed part of the way.
    spoilt: RangeSet<u64>,
    fault: Option<Error>,
    windows: Vec<Window>,
    pub(super) host_budget_bytes: u64,
}

impl FileSpan {
    pub(crate) fn error(&self, action: &str, cause: &io::Error) -> Error {
        let cause = if cause.kind() == io::ErrorKind::UnexpectedEof {
            "it has been cut short".into()
        } else {
            cause.to_string()
        };
        Error::File { path: self.path.clone(), problem: format!("cannot {action} it: {cause}") }
    }

    pub(crate) fn read(&self, offset_bytes: u64, target: &mut [u8]) -> Result<()> {
        in_parallel(target, |start, piece| read_at(&self.file, self.start_bytes + offset_bytes + start as u64, piece))
            .map_err(|cause| self.error("read", &cause))
    }

    fn write(&self, offset_bytes: u64, data: &[u8]) -> Result<()> {
        write_at(&self.file, self.start_bytes + offset_bytes, data).map_err(|cause| self.error("write", &cause))
    }
}

#[cfg(unix)]
fn read_at(file: &File, offset_bytes: u64, target: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, target, offset_bytes)
}

#[cfg(windows)]
fn read_at(file: &File, offset_bytes: u64, target: &mut [u8]) -> io::Result<()> {
    let mut done = 0;
    while done < target.len() {
        match std::os::windows::fs::FileExt::seek_read(file, &mut target[done..], offset_bytes + done as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            bytes => done += bytes,
        }
    }
    Ok(())
}

fn write_at(mut file: &File, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
    io::Seek::seek(&mut file, io::SeekFrom::Start(offset_bytes))?;
    io::Write::write_all(&mut file, data)
}

impl Backing {
    /// An array of `bytes` that starts as `source` or, without one, as `target`.
    pub(crate) fn new(bytes: u64, source: Option<FileSpan>, target: Option<FileSpan>, host_budget_bytes: u64) -> Self {
        let in_source = source.iter().map(|_| 0..bytes).collect();
        Self {
            bytes,
            source,
            target,
            in_source,
            spoilt: RangeSet::new(),
            fault: None,
            windows: Vec::new(),
            host_budget_bytes,
        }
    }

    fn problem(&self, problem: String) -> Error {
        let path = self.source.iter().chain(&self.target).map(|span| span.path.clone()).next().unwrap_or_default();
        Error::File { path, problem }
    }

    pub(super) fn target(&self) -> Result<&FileSpan> {
        self.target.as_ref().ok_or_else(|| self.problem("it is open only for reading".into()))
    }

    /// A device's copy is whole words, and so may pass the array's end.
    fn within(&self, start_bytes: u64, len: usize) -> Range<u64> {
        start_bytes.min(self.bytes)..(start_bytes + len as u64).min(self.bytes)
    }

    fn check(&self, bytes: &Range<u64>) -> Result<()> {
        self.fault.clone().filter(|_| self.spoilt.overlaps(bytes)).map_or(Ok(()), Err)
    }

    pub(super) fn read(&mut self, start_bytes: u64, target: &mut [u8]) -> Result<()> {
        let bytes = self.within(start_bytes, target.len());
        self.check(&bytes)?;
        self.save_windows()?;
        self.read_files(&bytes, target)
    }

    fn read_files(&self, bytes: &Range<u64>, target: &mut [u8]) -> Result<()> {
        let original = self
            .in_source
            .overlapping(bytes)
            .map(|part| (&self.source, part.start.max(bytes.start)..part.end.min(bytes.end)));
        let changed = self.in_source.gaps(bytes).map(|part| (&self.target, part));
        for (span, part) in original.chain(changed) {
            let piece = &mut target[(part.start - bytes.start) as usize..(part.end - bytes.start) as usize];
            span.as_ref().expect("each byte is in one of the files").read(part.start, piece)?;
        }
        Ok(())
    }

    /// If it fails, the caller still has the data, and can try again.
    pub(super) fn write(&mut self, start_bytes: u64, data: &[u8]) -> Result<()> {
        let bytes = self.within(start_bytes, data.len());
        if !bytes.is_empty() {
            self.target()?.write(bytes.start, &data[..(bytes.end - bytes.start) as usize])?;
            self.in_source.remove(bytes.clone());
            self.spoilt.remove(bytes);
        }
        Ok(())
    }

    /// The file keeps what it had there.
    pub(super) fn spoil(&mut self, start_bytes: u64, bytes: u64, fault: Error) {
        let range = self.within(start_bytes, bytes as usize);
        if !range.is_empty() {
            self.spoilt.insert(range);
        }
        self.fault = Some(fault);
    }

    fn save_windows(&mut self) -> Result<()> {
        let Some(target) = &self.target else { return Ok(()) };
        for window in self.windows.iter_mut().filter(|window| window.is_unsaved) {
            // SAFETY: whoever could write it had the buffer by `&mut`, and so has finished.
            target.write(window.bytes.start, unsafe {
                window.pages.range(0, window.bytes.end - window.bytes.start).as_ref()
            })?;
            self.in_source.remove(window.bytes.clone());
            window.is_unsaved = false;
        }
        Ok(())
    }

    /// For a caller that has the buffer by `&mut`, so that the host holds no slices of it.
    pub(super) fn close_windows(&mut self) -> Result<()> {
        self.save_windows()?;
        self.windows.clear();
        Ok(())
    }

    /// What a window on `bytes` holds. It starts where any type is aligned.
    pub(super) fn window_for(&self, bytes: &Range<u64>) -> Range<u64> {
        let unit = IMPORT_ALIGNMENT as u64;
        bytes.start / unit * unit..bytes.end.next_multiple_of(unit).min(self.bytes)
    }

    /// `bytes` in host memory, until the windows are closed. No GPU may have changed their window.
    pub(super) fn lend(&mut self, bytes: &Range<u64>, kind: AccessKind) -> Result<NonNull<[u8]>> {
        if kind != AccessKind::Overwrite {
            self.check(bytes)?;
        }
        let holds = |window: &Window| window.bytes.start <= bytes.start && bytes.end <= window.bytes.end;
        if kind.writes() {
            self.target()?;
            // One is left, so that no other copy of these bytes goes stale.
            let kept = self.windows.iter().position(holds).map(|index| self.windows.swap_remove(index));
            let closed = self.close_windows();
            self.windows.extend(kept);
            closed?;
        }
        let index = match self.windows.iter().position(holds) {
            Some(index) => index,
            None => self.open_window(self.window_for(bytes))?,
        };
        let window = &mut self.windows[index];
        if kind.writes() && !bytes.is_empty() {
            window.is_unsaved = true;
            self.spoilt.remove(bytes.clone());
        }
        Ok(window.pages.range(bytes.start - window.bytes.start, bytes.end - bytes.start))
    }

    fn open_window(&mut self, bytes: Range<u64>) -> Result<usize> {
        let len = bytes.end - bytes.start;
        let lent_bytes: u64 = self.windows.iter().map(|window| window.bytes.end - window.bytes.start).sum();
        if lent_bytes + len > self.host_budget_bytes.max(2 * IMPORT_ALIGNMENT as u64) {
            return Err(self.problem(format!(
                "the host would hold {} of it, past its budget of {}. Copy with `read` and `write`, take smaller ranges, \
                 or `flush`, which ends those that were taken",
                Bytes(lent_bytes + len),
                Bytes(self.host_budget_bytes)
            )));
        }
        self.save_windows()?;
        let pages = Pages::new(len.max(1))?;
        // SAFETY: nobody else has the pages yet.
        self.read_files(&bytes, unsafe { pages.range(0, len).as_mut() })?;
        self.windows.push(Window { bytes, pages, is_unsaved: false });
        Ok(self.windows.len() - 1)
    }

    /// Makes the target hold all of the array. GPUs must have written their changes.
    pub(super) fn complete(&mut self) -> Result<()> {
        /// What is copied from the source at a time.
        const PIECE_BYTES: u64 = 8 << 20;
        self.close_windows()?;
        while let Some(part) = self.in_source.first().filter(|_| self.target.is_some()).cloned() {
            let mut piece = vec![0; (part.end - part.start).min(PIECE_BYTES) as usize];
            self.read(part.start, &mut piece)?;
            self.write(part.start, &piece)?;
        }
        // Windows does not let a file be replaced while it is open.
        self.source.take_if(|_| self.in_source.is_empty());
        self.check(&(0..self.bytes))
    }

    /// Waits until the disk has what was written.
    pub(super) fn sync(&self) -> Result<()> {
        self.target.iter().try_for_each(|target| target.file.sync_data().map_err(|cause| target.error("write", &cause)))
    }
}
