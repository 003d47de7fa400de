//! Shader text that knows the file and line behind each of its lines, and errors that show them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::excerpt::{Excerpt, Location};
use super::macros::MacroUse;

/// WGSL ready for parsing.
#[derive(Clone, Debug)]
pub struct Source {
    name: Arc<str>,
    text: String,
    origins: Vec<Location>,
    line_starts: Vec<usize>,
    /// Each line as people should see it, which keeps comments that `text` may have lost.
    shown: Vec<String>,
    pub(super) files: Vec<PathBuf>,
    pub(crate) macros: MacroUse,
}

/// The lines of a file, whether they end in LF, CR LF or CR.
pub(super) fn lines_of(text: &str) -> impl Iterator<Item = &str> {
    // `include_str!` keeps the byte-order mark that Windows editors write.
    let text = text.trim_start_matches('\u{feff}');
    text.lines().flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'))
}

impl Source {
    /// Plain WGSL, called `name` in messages.
    pub fn new(name: &str, text: &str) -> Self {
        let mut source = Self::empty(name);
        for (text, line) in lines_of(text).zip(1..) {
            source.push_line(text, text, Location { file: source.name.clone(), line });
        }
        source
    }

    pub(super) fn empty(name: &str) -> Self {
        Self {
            name: name.into(),
            text: String::new(),
            origins: Vec::new(),
            line_starts: Vec::new(),
            shown: Vec::new(),
            files: Vec::new(),
            macros: MacroUse::default(),
        }
    }

    pub(super) fn push_line(&mut self, text: &str, shown: &str, origin: Location) {
        self.shown.push(shown.into());
        self.line_starts.push(self.text.len());
        self.text.push_str(text);
        self.text.push('\n');
        self.origins.push(origin);
    }

    /// The name of the outermost file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The files that a preprocessor made it from.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(PathBuf::as_path)
    }

    /// The WGSL, after any preprocessing.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Each line, and where it came from.
    pub fn lines(&self) -> impl Iterator<Item = (&Location, &str)> {
        self.origins.iter().zip(self.shown.iter().map(String::as_str))
    }

    pub(super) fn error(&self, message: String) -> ShaderError {
        ShaderError::plain(format!("{}: {message}", self.name))
    }

    pub(super) fn error_at<'a>(
        &self,
        message: String,
        labels: impl IntoIterator<Item = (naga::Span, &'a str)>,
    ) -> ShaderError {
        let excerpts: Vec<_> = labels.into_iter().filter_map(|(span, label)| self.excerpt(span, label)).collect();
        if excerpts.is_empty() { self.error(message) } else { ShaderError { message, excerpts } }
    }

    pub(crate) fn excerpt(&self, span: naga::Span, label: &str) -> Option<Excerpt> {
        let range = span.to_range()?;
        // An unexpected end of file points past the last line.
        let start = range.start.min(self.text.len().checked_sub(1)?);
        let before = self.text.get(..start)?;
        let line = self.line_starts.partition_point(|first| *first <= start) - 1;
        let line_start = self.line_starts[line];
        let text = self.text[line_start..].lines().next()?;
        let marked = self.text.get(start..range.end.min(line_start + text.len())).unwrap_or("");
        let column = before[line_start..].chars().count();
        let mut excerpt = Excerpt::new(self.origins[line].clone(), text, column, marked.chars().count().max(1));
        // The validator's labels are names of IR nodes, which mean nothing to users.
        if !label.starts_with("naga::") {
            excerpt.label = label.into();
        }
        Some(excerpt)
    }
}

impl From<&str> for Source {
    fn from(text: &str) -> Self {
        Self::new("kernel.wgsl", text)
    }
}

impl From<&String> for Source {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

/// A shader that cannot be compiled. It displays as a compiler diagnostic with the source line.
#[derive(Clone, Debug)]
pub struct ShaderError {
    message: String,
    excerpts: Vec<Excerpt>,
}

impl ShaderError {
    pub(super) fn plain(message: String) -> Self {
        Self { message, excerpts: Vec::new() }
    }

    pub(super) fn on_line(message: String, location: Location, text: &str) -> Self {
        let column = text.chars().take_while(|c| c.is_whitespace()).count();
        let width = text.trim().chars().count().max(1);
        Self { message, excerpts: vec![Excerpt::new(location, text, column, width)] }
    }

    /// The line at fault in the original file, where there is one.
    pub fn location(&self) -> Option<&Location> {
        self.excerpts.first().map(|excerpt| &excerpt.location)
    }
}

impl fmt::Display for ShaderError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.excerpts.iter().try_for_each(|excerpt| write!(f, "\n{excerpt}"))
    }
}

impl std::error::Error for ShaderError {}
