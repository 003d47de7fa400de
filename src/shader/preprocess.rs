//! The C-like directives that WGSL projects commonly use.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::source::{Substitution, lines_of};
use super::{Location, ShaderError, Source, condition};

const SUPPORTED: &str =
    "#import name, #include \"file\", #define, #undef, #if, #ifdef, #ifndef, #elif, #else and #endif, or WESL";
pub(super) const MAX_FILES: usize = 1000;
/// Bounds on macros that expand into other macros.
const MAX_MACRO_DEPTH: usize = 64;
const MAX_EXPANSIONS_A_LINE: usize = 100_000;

/// Expands `#import`, `#include`, `#define` and conditionals. Each file is included once. With the feature `wesl`, it
/// also links WESL, whose features and constants are the macros, and whose packages are in the include folders.
#[derive(Clone, Debug)]
pub struct Preprocessor {
    pub(super) defines: HashMap<String, String>,
    pub(super) folders: Vec<PathBuf>,
    pub(super) read: fn(&Path) -> io::Result<String>,
}

impl Default for Preprocessor {
    fn default() -> Self {
        Self { defines: HashMap::new(), folders: Vec::new(), read: |path| std::fs::read_to_string(path) }
    }
}

impl Preprocessor {
    /// Defines a macro. It wins over a `#define` of the same name, which thus serves as a default.
    pub fn define(mut self, name: &str, value: &str) -> Self {
        self.defines.insert(name.into(), value.into());
        self
    }

    /// Adds a folder to search after that of the including file.
    pub fn include(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folders.push(folder.into());
        self
    }

    /// Reads included files with `read` in place of [`std::fs::read_to_string`].
    pub fn reader(mut self, read: fn(&Path) -> io::Result<String>) -> Self {
        self.read = read;
        self
    }

    /// Expands `text`, the contents of the file at `path`.
    pub fn expand(&self, path: impl AsRef<Path>, text: &str) -> Result<Source, ShaderError> {
        self.survey(path.as_ref(), text)?.with_every_macro_defined()
    }

    /// As [`Self::expand`], but only notes the macros that are lacking.
    pub(crate) fn survey(&self, path: &Path, text: &str) -> Result<Source, ShaderError> {
        #[cfg(feature = "wesl")]
        if is_wesl(path, text) {
            return super::wesl::link(self, path, text);
        }
        let mut run = Expansion {
            options: self,
            macros: self.defines.clone(),
            included: path.canonicalize().into_iter().collect(),
            output: Source::empty(&path.display().to_string()),
        };
        run.file(path, text)?;
        Ok(run.output)
    }
}

struct Expansion<'a> {
    options: &'a Preprocessor,
    macros: HashMap<String, String>,
    included: HashSet<PathBuf>,
    output: Source,
}

/// An open `#if`.
struct Branch<'a> {
    opened_at: (Location, &'a str),
    active: bool,
    /// No later arm may be taken: one was, or the whole `#if` is switched off.
    settled: bool,
    in_else: bool,
}

impl Expansion<'_> {
    fn file(&mut self, path: &Path, text: &str) -> Result<(), ShaderError> {
        let file: Arc<str> = path.display().to_string().into();
        self.output.files.push(path.into());
        let mut branches: Vec<Branch<'_>> = Vec::new();
        let mut comment_depth = 0;
        let mut lines = lines_of(text).zip(1..);
        while let Some((text, line)) = lines.next() {
            let location = Location { file: file.clone(), line };
            let fail = |message| ShaderError::on_line(message, location.clone(), text);
            let mut code = blank_comments(text, &mut comment_depth);
            let mut continued = Vec::new();
            while code.trim_start().starts_with('#')
                && let Some(begun) = code.trim_end().strip_suffix('\\')
            {
                code.truncate(begun.len());
                if let Some((next, line)) = lines.next() {
                    code += &format!(" {}", blank_comments(next, &mut comment_depth));
                    continued.push((next, line));
                }
            }
            let active = branches.last().is_none_or(|branch| branch.active);
            match code.trim().strip_prefix('#').filter(|rest| !rest.starts_with('{')) {
                Some(directive) => {
                    for (text, line) in [(text, line)].into_iter().chain(continued) {
                        self.output.leave_out(text, Location { file: file.clone(), line });
                    }
                    let (name, argument) = split_word(directive.trim_start());
                    let argument = argument.trim();
                    if matches!(name, "if" | "ifdef" | "ifndef" | "elif" | "else") {
                        self.output.macros.note_condition(argument);
                    }
                    if matches!(name, "if" | "ifdef" | "ifndef") {
                        let taken = active && self.test(name, argument).map_err(fail)?;
                        let opened_at = (location, text);
                        branches.push(Branch { opened_at, active: taken, settled: taken || !active, in_else: false });
                    } else if matches!(name, "elif" | "else" | "endif") {
                        self.next_arm(&mut branches, name, argument).map_err(fail)?;
                    } else if active && let Some((path, text)) = self.directive(path, name, argument).map_err(fail)? {
                        if self.included.len() > MAX_FILES {
                            return Err(fail(format!("more than {MAX_FILES} files are included")));
                        }
                        self.file(&path, &text)?;
                    }
                }
                None if active => {
                    if let Some(dialect) = foreign_syntax(&code) {
                        return Err(fail(other_dialect(dialect)));
                    }
                    for name in values_asked_for(&code).filter(|name| !self.macros.contains_key(*name)) {
                        self.output.macros.lacking.entry(name.into()).or_insert_with(|| Some(location.clone()));
                    }
                    let (expanded, substitutions) = self.substitute(&code).map_err(fail)?;
                    super::limits::check_size(&self.output)?;
                    self.output.push_line(&expanded, text, location, substitutions);
                }
                None => self.output.leave_out(text, location),
            }
        }
        match branches.pop() {
            Some(Branch { opened_at: (location, text), .. }) => {
                Err(ShaderError::on_line("this conditional has no #endif".into(), location, text))
            }
            None => Ok(()),
        }
    }

    fn next_arm(&self, branches: &mut Vec<Branch<'_>>, name: &str, argument: &str) -> Result<(), String> {
        let branch = branches.last_mut().ok_or_else(|| format!("#{name} has no #if"))?;
        if name == "endif" {
            branches.pop();
            return Ok(());
        }
        if branch.in_else {
            return Err(format!("#{name} follows #else"));
        }
        branch.in_else = name == "else" && argument.is_empty();
        // Bevy writes `#else ifdef NAME`.
        let (test, argument) = if name == "elif" { ("if", argument) } else { split_word(argument) };
        branch.active = !branch.settled && (branch.in_else || self.test(test, argument.trim())?);
        branch.settled |= branch.active;
        Ok(())
    }

    fn test(&self, kind: &str, argument: &str) -> Result<bool, String> {
        match (kind, split_word(argument)) {
            ("if", _) if let Some(name) = values_asked_for(argument).find(|name| !self.macros.contains_key(*name)) => {
                Err(format!("`{name}` is not defined; define it"))
            }
            ("if", _) => condition::evaluate(&self.substitute(&self.resolve_defined(argument))?.0),
            ("ifdef" | "ifndef", (name, "")) if !name.is_empty() => {
                Ok(self.macros.contains_key(name) == (kind == "ifdef"))
            }
            _ => Err("expected `if CONDITION`, `ifdef NAME` or `ifndef NAME`".into()),
        }
    }

    /// Replaces `defined(NAME)` and `defined NAME` with 1 or 0, keeping any brackets.
    fn resolve_defined(&self, condition: &str) -> String {
        let mut after_defined = false;
        let resolve = |piece| match piece {
            "defined" => {
                after_defined = true;
                ""
            }
            name if after_defined && name.starts_with(is_word_char) => {
                after_defined = false;
                if self.macros.contains_key(name) { "1" } else { "0" }
            }
            other => other,
        };
        pieces(condition).map(resolve).collect()
    }

    /// Carries out a directive that is not a conditional, and returns any file to include.
    fn directive(&mut self, from: &Path, name: &str, argument: &str) -> Result<Option<(PathBuf, String)>, String> {
        let (word, value) = split_word(argument);
        match name {
            "define" | "undef" if word.is_empty() => return Err(format!("#{name} needs a name")),
            "define" if value.starts_with('(') => return Err(other_dialect("a macro with parameters")),
            "define" if self.options.defines.contains_key(word) => {}
            "define" => drop(self.macros.insert(word.into(), value.trim().into())),
            "undef" => drop(self.macros.remove(word)),
            "pragma" if argument == "once" => {}
            "error" => return Err(format!("#error {argument}")),
            "import" if argument.contains("::") || argument.contains(" as ") => {
                return Err(other_dialect("naga_oil's module import"));
            }
            "import" | "include" => {
                return self.open(from, argument.trim_end_matches(';').trim_matches(['"', '<', '>']));
            }
            _ => return Err(other_dialect(&format!("#{name}"))),
        }
        Ok(None)
    }

    fn open(&mut self, from: &Path, name: &str) -> Result<Option<(PathBuf, String)>, String> {
        let beside = from.parent().unwrap_or(Path::new(""));
        let folders = std::iter::once(beside).chain(self.options.folders.iter().map(PathBuf::as_path));
        let mut candidates = folders.flat_map(|folder| [folder.join(name), folder.join(format!("{name}.wgsl"))]);
        let path = (candidates.find(|path| path.is_file()))
            .ok_or_else(|| format!("cannot find `{name}` beside this file or in an include folder; add its folder"))?;
        let unreadable = |error: io::Error| format!("cannot read {}: {error}", path.display());
        if !self.included.insert(path.canonicalize().map_err(unreadable)?) {
            return Ok(None);
        }
        let text = (self.options.read)(&path).map_err(unreadable)?;
        Ok(Some((path, text)))
    }

    fn substitute(&self, code: &str) -> Result<(String, Vec<Substitution>), String> {
        let mut output = String::with_capacity(code.len());
        let mut substitutions = Vec::new();
        let mut allowance = MAX_EXPANSIONS_A_LINE;
        let mut columns = Substitution { written: 0..0, expanded: 0..0 };
        let mut rest = code;
        while let Some(first) = rest.chars().next() {
            // Bevy writes a macro's value as `#{NAME}`.
            let (name, after) = match rest.strip_prefix("#{") {
                Some(inner) => inner.split_once('}').ok_or("`#{` has no `}`")?,
                None => rest.split_at(split_word(rest).0.len().max(first.len_utf8())),
            };
            let written = &rest[..rest.len() - after.len()];
            let start = output.len();
            self.expand_into(&mut output, name, &mut Vec::new(), &mut allowance)?;
            columns.written = columns.written.end..columns.written.end + written.chars().count();
            columns.expanded = columns.expanded.end..columns.expanded.end + output[start..].chars().count();
            if output[start..] != *written {
                substitutions.push(columns.clone());
            }
            rest = after;
        }
        Ok((output, substitutions))
    }

    fn expand_into<'a>(
        &'a self,
        output: &mut String,
        text: &'a str,
        open: &mut Vec<&'a str>,
        allowance: &mut usize,
    ) -> Result<(), String> {
        for piece in pieces(text) {
            match self.macros.get(piece).filter(|_| !open.contains(&piece)) {
                Some(_) if *allowance == 0 || open.len() == MAX_MACRO_DEPTH => {
                    return Err(format!("`{piece}` expands too far"));
                }
                Some(value) => {
                    *allowance -= 1;
                    open.push(piece);
                    self.expand_into(output, value, open, allowance)?;
                    open.pop();
                }
                None => output.push_str(piece),
            }
        }
        Ok(())
    }
}

/// The names in `#{NAME}`.
fn values_asked_for(code: &str) -> impl Iterator<Item = &str> {
    code.split("#{").skip(1).filter_map(|part| Some(part.split_once('}')?.0))
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Splits off the identifier or number that starts `text`, which may be empty.
pub(super) fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c| !is_word_char(c)).unwrap_or(text.len()))
}

/// Words, and the runs of other characters between them.
fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let word = is_word_char(text.chars().next()?);
        let piece;
        (piece, text) = text.split_at(text.find(|c| is_word_char(c) != word).unwrap_or(text.len()));
        Some(piece)
    })
}

/// Replaces comments with spaces, so that columns stay. WGSL's block comments nest.
pub(super) fn blank_comments(line: &str, depth: &mut u32) -> String {
    let mut code = String::with_capacity(line.len());
    let mut chars = line.chars().peekable();
    while let Some(c) = chars.next() {
        match (c, chars.peek(), *depth) {
            ('/', Some('/'), 0) => break,
            ('/', Some('*'), _) | ('*', Some('/'), 1..) => {
                *depth = if c == '/' { *depth + 1 } else { *depth - 1 };
                chars.next();
                code.push_str("  ");
            }
            (_, _, 0) => code.push(c),
            _ => code.push(' '),
        }
    }
    code
}

fn has_wesl_syntax(code: &str) -> bool {
    code.trim_start().starts_with("import ") || code.contains("@if(")
}

/// WESL may also be kept in `.wgsl` files.
#[cfg(feature = "wesl")]
fn is_wesl(path: &Path, text: &str) -> bool {
    let mut comment_depth = 0;
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("wesl"))
        || lines_of(text).any(|line| has_wesl_syntax(&blank_comments(line, &mut comment_depth)))
}

fn foreign_syntax(code: &str) -> Option<&'static str> {
    if has_wesl_syntax(code) {
        Some(if cfg!(feature = "wesl") { "WESL within an included file" } else { "WESL, without the feature `wesl`," })
    } else if code.contains("${") || code.contains("{%") || is_template_field(code) {
        Some("a text template")
    } else {
        None
    }
}

/// `{{ name }}`, which as WGSL would be two blocks around a bare name.
fn is_template_field(code: &str) -> bool {
    let inner = code.split_once("{{").and_then(|(_, rest)| rest.split_once("}}"));
    inner.is_some_and(|(inner, _)| !inner.trim().is_empty() && !inner.contains([';', '{']))
}

fn other_dialect(what: &str) -> String {
    format!(
        "{what} belongs to another preprocessor dialect; expand the file with its own tool first, or record the program that \
         uses it with `gpumem capture`. Supported here: {SUPPORTED}"
    )
}
