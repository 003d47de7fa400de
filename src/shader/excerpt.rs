//! A marked stretch of one line of source, drawn as compilers draw it.

use std::fmt;
use std::ops::Range;

use codespan_reporting::diagnostic::{Diagnostic, Label};
use codespan_reporting::files::{Error, Files, column_index};
use codespan_reporting::term::{self, Chars, Config};

/// Characters shown each side of the mark's start, since a minified shader is one long line.
const CONTEXT: usize = 100;

/// A line of a user's file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The file's name as the user gave it.
    pub file: std::sync::Arc<str>,
    /// Counted from 1.
    pub line: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Excerpt {
    pub(crate) location: Location,
    /// In characters, from 0.
    pub(crate) column: usize,
    pub(crate) width: usize,
    pub(super) label: String,
    /// The part of the line around the mark.
    shown: String,
    /// The characters before that part.
    skipped: usize,
}

impl Excerpt {
    pub(crate) fn new(location: Location, line: &str, column: usize, width: usize) -> Self {
        let skipped = column.saturating_sub(CONTEXT);
        let shown = line.chars().skip(skipped).take(2 * CONTEXT).collect();
        Self { location, column, width, label: String::new(), shown, skipped }
    }

    fn marked_bytes(&self) -> Range<usize> {
        let byte_at = |column: usize| self.shown.char_indices().nth(column).map_or(self.shown.len(), |(at, _)| at);
        let start = self.column - self.skipped;
        byte_at(start)..byte_at(start.saturating_add(self.width))
    }
}

/// A file of one line, which keeps the numbers that it had in the whole.
impl<'a> Files<'a> for Excerpt {
    type FileId = ();
    type Name = &'a str;
    type Source = &'a str;

    fn name(&'a self, (): ()) -> Result<&'a str, Error> {
        Ok(&self.location.file)
    }

    fn source(&'a self, (): ()) -> Result<&'a str, Error> {
        Ok(&self.shown)
    }

    fn line_index(&'a self, (): (), _: usize) -> Result<usize, Error> {
        Ok(0)
    }

    fn line_number(&'a self, (): (), _: usize) -> Result<usize, Error> {
        Ok(self.location.line as usize)
    }

    fn column_number(&'a self, (): (), _: usize, byte: usize) -> Result<usize, Error> {
        Ok(self.skipped + column_index(&self.shown, 0..self.shown.len(), byte) + 1)
    }

    fn line_range(&'a self, (): (), _: usize) -> Result<Range<usize>, Error> {
        Ok(0..self.shown.len())
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let config = Config { chars: Chars::ascii(), ..Config::default() };
        let label = Label::primary((), self.marked_bytes()).with_message(&self.label);
        let drawn = term::emit_into_string(&config, self, &Diagnostic::note().with_label(label));
        let drawn = drawn.map_err(|_| fmt::Error)?;
        // Whoever shows it has a heading of its own.
        let (_heading, lines) = drawn.split_once('\n').unwrap_or_default();
        f.write_str(lines.trim_end())
    }
}
