//! Refuses shaders that would overflow a stack or never finish compiling. Real ones are far within these limits.

use naga::{Module, Statement};

use super::flow::walk;
use super::preprocess::blank_comments;
use super::{ShaderError, Source};

const MAX_BYTES: usize = 16 << 20;
/// Operators on the longest way from an expression to one of its leaves: a sum of n terms has n − 1.
const MAX_EXPRESSION_DEPTH: u32 = 2048;
/// naga nests each `else if` in the one before.
const MAX_BLOCK_DEPTH: u32 = 256;
/// naga's parser gives up past this, with a note and no place.
const MAX_PARSER_DEPTH: u32 = 199;
pub(super) const NAGA_RECURSION_NOTE: &str = "Parser recursion limit exceeded";
const MAX_CALL_DEPTH: u32 = 64;
/// Drivers write every call out, and abort when memory runs out. Mesa 22 takes 5 GB for 128,000 statements.
const MAX_INLINED_STATEMENTS: u64 = 200_000;

pub(super) fn check_size(source: &Source) -> Result<(), ShaderError> {
    if source.text().len() > MAX_BYTES {
        Err(source.error(format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20)))
    } else {
        Ok(())
    }
}

pub(super) fn nested_too_deeply(source: &Source) -> ShaderError {
    source.error(format!("blocks and expressions nest more than {MAX_PARSER_DEPTH} deep; split them with `let`"))
}

/// What is open within one pair of brackets.
#[derive(Clone, Copy, Default)]
struct Bracket {
    /// Of the expression being read: its operators, and its deepest bracketed part.
    operators: u32,
    deepest_part: u32,
    /// Members and indices of the term being read.
    links: u32,
    /// Of those before it.
    deepest: u32,
    /// The `else`s of the statement being read.
    arms: u32,
}

/// Before parsing, since naga recurses.
pub(super) fn check_text(source: &Source) -> Result<(), ShaderError> {
    check_size(source)?;
    let mut levels = vec![Bracket::default()];
    let mut comment_depth = 0;
    let mut last_word_was_else = false;
    for ((location, shown), line) in source.lines().zip(source.text().lines()) {
        let code = blank_comments(line, &mut comment_depth);
        let mut rest = code.as_str();
        let mut previous = ' ';
        while let Some(first) = rest.chars().next() {
            let token;
            (token, rest) = rest.split_at(super::preprocess::split_word(rest).0.len().max(first.len_utf8()));
            let top = levels.len() - 1;
            let level = &mut levels[top];
            match token {
                "(" | "[" | "{" => {
                    level.links += u32::from(token == "[");
                    levels.push(Bracket::default());
                }
                ")" | "]" | "}" if top > 0 => {
                    let depth = 1 + level.deepest.max(level.operators + level.deepest_part);
                    levels.truncate(top);
                    let outer = &mut levels[top - 1];
                    (outer.operators, outer.deepest_part) =
                        if token == "}" { (0, 0) } else { (outer.operators, outer.deepest_part.max(depth)) };
                }
                "," | ";" => {
                    *level = Bracket {
                        deepest: level.deepest.max(level.operators + level.deepest_part),
                        ..Bracket::default()
                    }
                }
                "else" => level.arms += 1,
                "if" if !last_word_was_else => level.arms = 0,
                "." => level.links += 1,
                "+" | "-" | "*" | "/" | "%" | "&" | "|" | "^" | "<" | ">" | "!" | "~" => {
                    (level.operators, level.links) =
                        (level.operators + u32::from(previous != first || "-!~*".contains(first)), 0)
                }
                _ => {}
            }
            if !first.is_whitespace() {
                previous = first;
                last_word_was_else = token == "else";
            }
            let level = levels[levels.len() - 1];
            let problem = match token {
                "{" | "(" | "[" if levels.iter().map(|level| 1 + level.arms).sum::<u32>() > MAX_BLOCK_DEPTH => {
                    format!("brackets and `else if`s nest more than {MAX_BLOCK_DEPTH} deep")
                }
                _ if level.operators + level.links + level.deepest_part > MAX_EXPRESSION_DEPTH => {
                    format!("an expression has more than {MAX_EXPRESSION_DEPTH} operators; split it with `let`")
                }
                _ => continue,
            };
            return Err(ShaderError::on_line(problem, location.clone(), shown));
        }
    }
    Ok(())
}

pub(super) fn check_calls(source: &Source, module: &Module) -> Result<(), ShaderError> {
    let mut callees: Vec<(u32, u64)> = Vec::new();
    for function in module
        .functions
        .iter()
        .map(|(_, function)| function)
        .chain(module.entry_points.iter().map(|entry| &entry.function))
    {
        let mut depth = 0;
        let mut statements = 0;
        walk(&function.body, false, &mut |statement, _, _| {
            let (inner_depth, inner) =
                if let Statement::Call { function, .. } = statement { callees[function.index()] } else { (0, 0) };
            depth = depth.max(inner_depth);
            statements = statements + 1 + inner;
        });
        if depth >= MAX_CALL_DEPTH || statements > MAX_INLINED_STATEMENTS {
            let name = function.name.as_deref().unwrap_or_default();
            return Err(source.error(format!(
                "`{name}` passes the limits of {MAX_CALL_DEPTH} nested calls, \
                 or {MAX_INLINED_STATEMENTS} statements with its calls written out"
            )));
        }
        callees.push((depth + 1, statements));
    }
    Ok(())
}
