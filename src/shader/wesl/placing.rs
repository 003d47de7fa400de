//! Putting each printed token at the line and column where it was written.
//!
//! The tokens and their order are those of `wesl`, so a poor match can only misplace one, and never change the program.

use std::collections::BTreeSet;
use std::ops::Range;

use similar::{Algorithm, DiffTag};
use wesl::pass::Visit;
use wesl::syntax::{GlobalDeclaration, StatementNode};

use super::Linked;
use crate::shader::source::Substitution;
use crate::shader::tokens::{Token, is_operator_sign, tokens, without_comments};

/// The statements or members of a declaration, at any depth.
fn parts(declaration: &GlobalDeclaration) -> Vec<Range<usize>> {
    fn add(statement: &StatementNode, parts: &mut Vec<Range<usize>>) {
        parts.push(statement.span().range());
        Visit::<StatementNode>::visit(statement.node()).for_each(|inner| add(inner, parts));
    }
    let mut parts = Vec::new();
    match declaration {
        GlobalDeclaration::Struct(whole) => parts.extend(whole.members.iter().map(|member| member.span().range())),
        GlobalDeclaration::Function(function) => function.body.statements.iter().for_each(|own| add(own, &mut parts)),
        _ => {}
    }
    parts
}

/// Its tokens as written, but for the arms that were not taken. Those often look much like the one that was.
fn living_tokens<'a>(all: &[Token<'a>], linked: &Linked) -> Vec<Token<'a>> {
    let index_at = |place: usize| all.partition_point(|token| token.start < place);
    let span = linked.original.span();
    let first = index_at(span.start);
    let mut living = Vec::from_iter(all[first..index_at(span.end)].iter().copied().map(Some));
    let kept_starts = BTreeSet::from_iter(parts(&linked.syntax).into_iter().map(|part| part.start));
    for dead in parts(&linked.original).into_iter().filter(|part| kept_starts.range(part.clone()).next().is_none()) {
        living[index_at(dead.start) - first..index_at(dead.end) - first].fill(None);
    }
    living.into_iter().flatten().collect()
}

/// What one line becomes.
#[derive(Clone, Default)]
pub(super) struct PlacedLine {
    pub(super) code: String,
    /// One for each token from the first that is not just where it was written.
    pub(super) substitutions: Vec<Substitution>,
}

struct Page<'a> {
    text: &'a str,
    line_starts: Vec<usize>,
    lines: Vec<Option<PlacedLine>>,
}

impl Page<'_> {
    fn line_at(&self, place: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= place) - 1
    }

    /// Writes `token` for the bytes `written` of the text: at their start or, where the line has passed that, at its end.
    fn write(&mut self, written: Range<usize>, token: &str) {
        let index = self.line_at(written.start);
        let column = self.text[self.line_starts[index]..written.start].chars().count();
        let width = self.text[written].chars().take_while(|letter| *letter != '\n').count();
        let PlacedLine { code: line, substitutions } = self.lines[index].get_or_insert_default();
        let is_in_word = |sign: char| sign.is_alphanumeric() || sign == '_';
        let would_join = |kind: fn(char) -> bool| line.ends_with(kind) && token.starts_with(kind);
        let least_gap = usize::from(would_join(is_in_word) || would_join(is_operator_sign));
        let end_column = line.chars().count();
        let gap = column.saturating_sub(end_column).max(least_gap);
        let expanded = end_column + gap..end_column + gap + token.chars().count();
        let written = column..column + width;
        if expanded != written || !substitutions.is_empty() {
            substitutions.push(Substitution { written, expanded });
        }
        line.extend(std::iter::repeat_n(' ', gap));
        line.push_str(token);
    }
}

/// What each line of `text` becomes, or `None` where it lies outside `declarations`.
pub(super) fn lines(text: &str, declarations: &[&Linked]) -> Vec<Option<PlacedLine>> {
    let code = without_comments(text);
    let all = tokens(&code);
    let line_starts = Vec::from_iter([0].into_iter().chain(text.match_indices('\n').map(|(end, _)| end + 1)));
    let mut page = Page { text, lines: vec![None; line_starts.len()], line_starts };
    for linked in declarations {
        let span = linked.original.span();
        for index in page.line_at(span.start)..=page.line_at(span.end) {
            page.lines[index].get_or_insert_default();
        }
        let written = living_tokens(&all, linked);
        let printed = tokens(&linked.printed);
        let [old, new] = [&written, &printed].map(|tokens| Vec::from_iter(tokens.iter().map(|token| token.text)));
        let mut place = span.start..span.start;
        for step in similar::capture_diff_slices(Algorithm::Myers, &old, &new) {
            let (tag, old_range, new_range) = step.as_tag_tuple();
            for (offset, token) in new[new_range.clone()].iter().enumerate() {
                if tag != DiffTag::Insert && offset < old_range.len() {
                    let first = old_range.start + offset;
                    // A name may stand for a whole path.
                    let last = if offset + 1 == new_range.len() { old_range.end - 1 } else { first };
                    place = written[first].start..written[last].end();
                }
                page.write(place.clone(), token);
            }
        }
    }
    page.lines
}
