//! Shader text that knows the file and line behind each of its lines, and errors that show them.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::excerpt::{Excerpt, Location};
use super::macros::MacroUse;

/// WGSL ready for parsing.
#[derive(Clone, Debug)]
pub struct Source {
    name: Arc<str>,
    text: String,
    /// One for each line of `text`.
    lines: Vec<Line>,
    /// The directives, and the arms that were not taken.
    left_out: Vec<(Location, String)>,
    pub(super) files: Vec<PathBuf>,
    pub(crate) macros: MacroUse,
}

#[derive(Clone, Debug)]
struct Line {
    origin: Location,
    start_byte: usize,
    /// With its comments, and before any macro was expanded.
    written: String,
    substitutions: Vec<Substitution>,
}

/// The columns of a macro in a line, from 0, and those of what it became.
#[derive(Clone, Debug)]
pub(super) struct Substitution {
    pub(super) written: Range<usize>,
    pub(super) expanded: Range<usize>,
}

/// A line as its author sees it.
pub(crate) struct WrittenLine<'a> {
    pub(crate) location: &'a Location,
    pub(crate) text: &'a str,
    pub(crate) is_left_out: bool,
}

impl Line {
    /// The columns of the written line that the expanded `column` came from.
    fn written_columns(&self, column: usize) -> Range<usize> {
        let start = match self.substitutions.iter().rfind(|substitution| substitution.expanded.start <= column) {
            Some(Substitution { written, expanded }) if expanded.contains(&column) => return written.clone(),
            Some(Substitution { written, expanded }) => written.end + column - expanded.end,
            None => column,
        };
        start..start + 1
    }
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
            source.push_line(text, text, Location { file: source.name.clone(), line }, Vec::new());
        }
        source
    }

    pub(super) fn empty(name: &str) -> Self {
        Self {
            name: name.into(),
            text: String::new(),
            lines: Vec::new(),
            left_out: Vec::new(),
            files: Vec::new(),
            macros: MacroUse::default(),
        }
    }

    pub(super) fn push_line(&mut self, code: &str, written: &str, origin: Location, substitutions: Vec<Substitution>) {
        self.lines.push(Line { origin, start_byte: self.text.len(), written: written.into(), substitutions });
        self.text.push_str(code);
        self.text.push('\n');
    }

    pub(super) fn leave_out(&mut self, written: &str, origin: Location) {
        self.left_out.push((origin, written.into()));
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
        self.lines.iter().map(|line| (&line.origin, line.written.as_str()))
    }

    /// File by file, with the lines that preprocessing left out.
    pub(crate) fn written_lines(&self) -> Vec<WrittenLine<'_>> {
        let kept = self.lines().map(|(location, text)| WrittenLine { location, text, is_left_out: false });
        let left_out = self.left_out.iter().map(|(location, text)| WrittenLine { location, text, is_left_out: true });
        let mut lines = Vec::from_iter(kept.chain(left_out));
        lines.sort_by_key(|line| (line.location.file != self.name, &line.location.file, line.location.line));
        lines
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

    /// The line on which `span` starts, its code, and the columns of that which `span` covers.
    fn locate(&self, span: naga::Span) -> Option<(&Line, &str, Range<usize>)> {
        let range = span.to_range()?;
        // An unexpected end of file points past the last line.
        let start = range.start.min(self.text.len().checked_sub(1)?);
        let line = &self.lines[self.lines.partition_point(|line| line.start_byte <= start) - 1];
        let code = self.text[line.start_byte..].lines().next()?;
        let marked = self.text.get(start..range.end.min(line.start_byte + code.len())).unwrap_or("");
        let column = self.text.get(line.start_byte..start)?.chars().count();
        Some((line, code, column..column + marked.chars().count().max(1)))
    }

    /// The line of `span`, and its columns as that was written.
    pub(crate) fn written_place(&self, span: naga::Span) -> Option<(&Location, Range<usize>)> {
        let (line, _, columns) = self.locate(span)?;
        Some((&line.origin, line.written_columns(columns.start).start..line.written_columns(columns.end - 1).end))
    }

    /// With macros expanded, as a compiler's complaint may be about what one became.
    fn excerpt(&self, span: naga::Span, label: &str) -> Option<Excerpt> {
        let (line, code, columns) = self.locate(span)?;
        let mut excerpt = Excerpt::new(line.origin.clone(), code, columns.start, columns.len());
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
