//! Reading users' text, and writing results so that nothing is ever lost.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use crate::hardware::Bytes;

/// Far above any real shader, curve or pass file.
const MAX_TEXT_BYTES: u64 = 64 << 20;
/// Linux's `MAXSYMLINKS`.
const MAX_LINKS: usize = 40;

/// The temporary files that are being written.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A text file, or stdin for `-`: UTF-8, or UTF-16 with a byte-order mark.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    read_text_up_to(path, MAX_TEXT_BYTES)
}

pub(crate) fn read_text_up_to(path: &Path, limit_bytes: u64) -> io::Result<String> {
    let file: Box<dyn Read> = if is_dash(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    let stated_bytes = fs::metadata(path).map_or(0, |file| file.len());
    if stated_bytes > limit_bytes || file.take(limit_bytes + 1).read_to_end(&mut bytes)? as u64 > limit_bytes {
        return Err(io::Error::other(format!("it is larger than the limit of {}", Bytes(limit_bytes))));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// In lower case, and empty if there is none.
pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub(crate) fn is_dash(path: &Path) -> bool {
    path == Path::new("-")
}

pub(crate) fn is_stdout(path: &Path) -> bool {
    Destination::of(path) == Destination::Stdout
}

pub(crate) fn is_same_file(input: &Path, output: &Path) -> bool {
    !is_dash(input) && Destination::of(input) == Destination::of(output)
}

/// Where a path leads, past all links.
#[derive(PartialEq)]
enum Destination {
    Stdout,
    Stderr,
    /// Another file that the shell opened, as `/dev/fd/3` names it.
    Descriptor(PathBuf),
    Path(PathBuf),
}

impl Destination {
    /// A link at a time, since the last may dangle, and one to an open descriptor must not be followed.
    fn of(path: &Path) -> Self {
        if is_dash(path) {
            return Self::Stdout;
        }
        let descriptors = Path::new("/dev/fd").canonicalize().ok();
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            let Some((folder, name)) = real_folder(&path).zip(path.file_name()) else { break };
            let real = folder.join(name);
            if descriptors.as_ref() == Some(&folder) {
                return match name.to_str() {
                    Some("1") => Self::Stdout,
                    Some("2") => Self::Stderr,
                    _ => Self::Descriptor(real),
                };
            }
            match real.read_link() {
                Ok(target) => path = folder.join(target),
                // With the case that its name has on disk.
                Err(_) => return Self::Path(real.canonicalize().unwrap_or(real)),
            }
        }
        Self::Path(path)
    }
}

fn names_folder(path: &Path) -> bool {
    path.as_os_str().to_string_lossy().ends_with(std::path::is_separator)
}

/// The folder that holds the file `path`, if that exists.
fn real_folder(path: &Path) -> Option<PathBuf> {
    if names_folder(path) {
        return None;
    }
    std::path::absolute(path).ok()?.parent()?.canonicalize().ok()
}

/// A reader that has seen enough, such as `head`, is no error.
pub(crate) fn unless_closed(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// Checks that each of `outputs` can be written, and is neither another of them nor one of `inputs`.
pub(crate) fn check_outputs<'a>(outputs: impl IntoIterator<Item = &'a Path>, inputs: &[&Path]) -> Result<()> {
    let mut taken = Vec::new();
    for path in outputs {
        if inputs.iter().any(|input| is_same_file(input, path)) {
            bail!("{} is also an input; save to another file", path.display());
        }
        let destination = Destination::of(path);
        if taken.contains(&destination) {
            bail!("two outputs would both go to {}; give each its own file", path.display());
        }
        if let Destination::Path(real) = &destination {
            Replacement::of(real)
                .with_context(|| format!("cannot write {}; choose a file in a writable folder", path.display()))?;
        }
        taken.push(destination);
    }
    Ok(())
}

/// Keeps a temporary file in [`UNFINISHED`].
struct Listed(PathBuf);

impl Drop for Listed {
    fn drop(&mut self) {
        UNFINISHED.lock().retain(|path| *path != self.0);
    }
}

/// A temporary file to rename over another.
pub(crate) struct Replacement {
    file: NamedTempFile,
    path: PathBuf,
    _listed: Listed,
}

impl Replacement {
    /// `None` for a device or a pipe, which is written in place.
    fn of(path: &Path) -> io::Result<Option<Self>> {
        if path.is_dir() || names_folder(path) {
            return Err(io::Error::other("it is a folder"));
        }
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        match fs::metadata(path) {
            Ok(existing) if !existing.is_file() => return Ok(None),
            Ok(existing) if existing.permissions().readonly() => return Err(io::Error::other("it is read-only")),
            Ok(existing) => drop(builder.permissions(existing.permissions())),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Err(_) => {}
        }
        let mut unfinished = UNFINISHED.lock();
        let file = builder.prefix(".gpumem").tempfile_in(path.parent().unwrap_or(Path::new(".")));
        // Without the temporary file's name, which would only puzzle.
        let file = file.map_err(|error| io::Error::from(error.kind()))?;
        unfinished.push(file.path().into());
        Ok(Some(Self { _listed: Listed(file.path().into()), path: path.into(), file }))
    }

    /// For an output that is written a piece at a time. `None` for a stream or a device.
    pub(crate) fn begin(path: &Path) -> io::Result<Option<Self>> {
        if let Destination::Path(real) = Destination::of(path) { Self::of(&real) } else { Ok(None) }
    }

    pub(crate) fn file(&self) -> &File {
        self.file.as_file()
    }

    pub(crate) fn finish(self) -> io::Result<()> {
        self.file.persist(self.path).map(drop).map_err(|error| error.error)
    }
}

/// Removes the files that are half written, and lets no more be made. It is for a process that is about to end.
pub(crate) fn abandon_saves() {
    let unfinished = UNFINISHED.lock();
    for path in unfinished.iter() {
        let _ = fs::remove_file(path);
    }
    std::mem::forget(unfinished);
}

/// Replaces the file at `path` atomically with what `write` produces. A stream is added to.
pub(crate) fn save(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    write_to(Destination::of(path), write).with_context(|| format!("cannot write {}", path.display()))
}

fn write_to(destination: Destination, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let buffered = |file: &mut dyn Write| {
        let mut file = BufWriter::new(file);
        write(&mut file)?;
        file.flush()
    };
    let mut stream: Box<dyn Write> = match destination {
        Destination::Stdout => Box::new(io::stdout().lock()),
        Destination::Stderr => Box::new(io::stderr().lock()),
        Destination::Descriptor(path) => Box::new(File::options().append(true).open(path)?),
        Destination::Path(path) => match Replacement::of(&path)? {
            None => Box::new(File::create(&path)?),
            Some(mut replacement) => {
                buffered(replacement.file.as_file_mut())?;
                return replacement.finish();
            }
        },
    };
    unless_closed(buffered(&mut stream))
}
