//! WGSL's words, numbers and signs, for the passes that work on text.

use super::preprocess::{blank_comments, split_word};

/// Any run of these is one token, so that `>>=` is never taken apart.
const OPERATOR_SIGNS: &str = "<>=!&|+-*/%^:";

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub(super) text: &'a str,
    pub(super) start: usize,
}

impl Token<'_> {
    pub(super) fn end(self) -> usize {
        self.start + self.text.len()
    }
}

/// `text` with spaces for its comments, byte for byte, so that places hold.
pub(super) fn without_comments(text: &str) -> String {
    let mut comment_depth = 0;
    let mut code = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let blanked = blank_comments(line, &mut comment_depth);
        for (letter, kept) in line.chars().zip(blanked.chars().chain(std::iter::repeat(' '))) {
            code.extend(std::iter::repeat_n(kept, letter.len_utf8() / kept.len_utf8()));
        }
    }
    code
}

pub(super) fn is_operator_sign(sign: char) -> bool {
    OPERATOR_SIGNS.contains(sign)
}

fn number_bytes(code: &str) -> usize {
    let exponents = if code.starts_with("0x") || code.starts_with("0X") { "pP" } else { "eE" };
    let mut previous = ' ';
    let ends_it = |next: char| {
        let is_exponents_sign = "+-".contains(next) && exponents.contains(previous);
        previous = next;
        !(next.is_ascii_alphanumeric() || next == '.' || is_exponents_sign)
    };
    code.find(ends_it).unwrap_or(code.len())
}

/// Of `code`, which has no comments.
pub(super) fn tokens(code: &str) -> Vec<Token<'_>> {
    let mut found = Vec::new();
    let mut rest = code.trim_start();
    while let Some(first) = rest.chars().next() {
        let bytes = if rest.strip_prefix('.').unwrap_or(rest).starts_with(|digit: char| digit.is_ascii_digit()) {
            number_bytes(rest)
        } else if is_operator_sign(first) {
            rest.find(|sign| !is_operator_sign(sign)).unwrap_or(rest.len())
        } else {
            split_word(rest).0.len().max(first.len_utf8())
        };
        found.push(Token { text: &rest[..bytes], start: code.len() - rest.len() });
        rest = rest[bytes..].trim_start();
    }
    found
}

/// A name in the code that is not a member's after a dot.
#[derive(Clone, Copy)]
pub(super) struct Mention<'a> {
    pub(super) name: Token<'a>,
    /// Whether this is where it is declared.
    pub(super) is_declaration: bool,
    #[cfg_attr(not(feature = "wesl"), expect(dead_code))]
    pub(super) is_call: bool,
}

pub(super) fn mentions<'a>(tokens: &[Token<'a>]) -> Vec<Mention<'a>> {
    let text_at = |index: Option<usize>| index.and_then(|index| tokens.get(index)).map_or("", |token| token.text);
    let mention = |(index, &name): (usize, &Token<'a>)| {
        let before = text_at(index.checked_sub(1));
        let after = text_at(Some(index + 1));
        let is_name = name.text.starts_with(|first: char| first.is_alphabetic() || first == '_');
        let follows_keyword = ["let", "var", "const", "override", "alias", "struct", "fn"].contains(&before);
        // As in `var<private> N = 1`.
        let follows_space = before == ">" && after.starts_with('=') && after != "==";
        let is_declaration = follows_keyword || follows_space || (after == ":" && before != "case");
        (is_name && before != ".").then_some(Mention { name, is_declaration, is_call: after == "(" })
    };
    tokens.iter().enumerate().filter_map(mention).collect()
}
