//! Standard WGSL that naga does not take as it is.

use std::ops::Range;

use naga::front::wgsl::{ParseError, parse_str};
use naga::{Binding, Block, BuiltIn, EntryPoint, Expression, Function, GatherMode, Literal, Module, Statement};

const ELECT: &str = "subgroupElect";
const ELECT_DEFINITION: &str = "fn subgroupElect() -> bool { return subgroupExclusiveAdd(1u) == 0u; }";

/// Parses `text`. What is changed on the way keeps every other token in its place, so spans still fit `text`.
pub(super) fn parse(mut text: String) -> Result<Module, ParseError> {
    loop {
        let error = match parse_str(&text) {
            Ok(module) => return Ok(adapted(module)),
            Err(error) => error,
        };
        let Some(culprit) = error.labels().next().and_then(|(span, _)| span.to_range()) else { return Err(error) };
        match text.get(culprit.clone()) {
            Some("subgroups") if let Some(directive) = to_blank(&text, culprit.clone()) => {
                text.replace_range(directive.clone(), &" ".repeat(directive.len()));
            }
            // As wgpu called it before version 28.
            Some("push_constant") if text[..culprit.start].trim_end().ends_with('<') => {
                text.replace_range(culprit, "immediate    ");
            }
            Some(ELECT) if !text.ends_with(ELECT_DEFINITION) => text += ELECT_DEFINITION,
            _ => return Err(error),
        }
    }
}

/// What to blank so that an `enable` no longer names the extension at `name`. naga has subgroups without it.
fn to_blank(text: &str, name: Range<usize>) -> Option<Range<usize>> {
    let before = text[..name.start].trim_end();
    let after = text[name.end..].trim_start();
    let after_comma = after.strip_prefix(',').map_or(after, str::trim_start);
    let start_of = |rest: &str| text.len() - rest.len();
    if let Some(earlier) = before.strip_suffix(',') {
        return Some(earlier.len()..name.end);
    }
    let outside = before.strip_suffix("enable")?;
    Some(match after_comma.strip_prefix(';') {
        Some(rest) => outside.len()..start_of(rest),
        None => name.start..start_of(after_comma),
    })
}

fn adapted(mut module: Module) -> Module {
    let signed_constant = |module: &Module, constant: naga::Handle<naga::Constant>| match module.global_expressions
        [module.constants[constant].init]
    {
        Expression::Literal(Literal::I32(number)) => Some(number),
        _ => None,
    };
    let constants = Vec::from_iter(module.constants.iter().map(|(constant, _)| signed_constant(&module, constant)));
    module.entry_points.iter_mut().for_each(drop_unused_subgroup_builtins);
    let helpers = module.functions.iter_mut().map(|(_, function)| function);
    for function in helpers.chain(module.entry_points.iter_mut().map(|entry| &mut entry.function)) {
        let Function { body, expressions, .. } = function;
        make_lane_indices_unsigned(body, expressions, &constants);
    }
    module
}

/// naga wants a `u32` where WGSL also takes an `i32`, as a plain literal is.
fn make_lane_indices_unsigned(block: &mut Block, expressions: &mut naga::Arena<Expression>, constants: &[Option<i32>]) {
    for statement in block.iter_mut() {
        let inner_blocks = match statement {
            Statement::SubgroupGather { mode, .. } => {
                use GatherMode::{Broadcast, QuadBroadcast, Shuffle, ShuffleDown, ShuffleUp, ShuffleXor};
                let (Broadcast(lane) | QuadBroadcast(lane) | Shuffle(lane) | ShuffleDown(lane) | ShuffleUp(lane)
                | ShuffleXor(lane)) = mode
                else {
                    continue;
                };
                let signed = match expressions[*lane] {
                    Expression::Literal(Literal::I32(number)) => Some(number),
                    Expression::Constant(constant) => constants[constant.index()],
                    _ => None,
                };
                if let Some(number) = signed.and_then(|number| u32::try_from(number).ok()) {
                    *lane = expressions.append(Expression::Literal(Literal::U32(number)), expressions.get_span(*lane));
                }
                continue;
            }
            Statement::Block(inner) => vec![inner],
            Statement::If { accept, reject, .. } => vec![accept, reject],
            Statement::Loop { body, continuing, .. } => vec![body, continuing],
            Statement::Switch { cases, .. } => cases.iter_mut().map(|case| &mut case.body).collect(),
            _ => continue,
        };
        inner_blocks.into_iter().for_each(|inner| make_lane_indices_unsigned(inner, expressions, constants));
    }
}

/// Generators declare these whether or not they use them. naga refuses them in a workgroup of two dimensions, and
/// on an adapter without subgroups.
fn drop_unused_subgroup_builtins(entry: &mut EntryPoint) {
    use BuiltIn::{NumSubgroups, SubgroupId, SubgroupInvocationId, SubgroupSize};
    let function = &mut entry.function;
    let is_of_subgroups = |argument: &naga::FunctionArgument| {
        matches!(
            argument.binding,
            Some(Binding::BuiltIn(NumSubgroups | SubgroupId | SubgroupInvocationId | SubgroupSize))
        )
    };
    if !function.arguments.iter().any(is_of_subgroups) {
        return;
    }
    let flow = super::flow::Flow::of(function);
    let mut is_kept = Vec::from_iter(function.arguments.iter().map(|argument| !is_of_subgroups(argument)));
    for (value, expression) in function.expressions.iter() {
        if let Expression::FunctionArgument(index) = expression {
            is_kept[*index as usize] |= flow.is_used(value);
        }
    }
    for (_, expression) in function.expressions.iter_mut() {
        if let Expression::FunctionArgument(index) = *expression {
            let kept_before = is_kept[..index as usize].iter().filter(|is_kept| **is_kept).count();
            *expression = match is_kept[index as usize] {
                true => Expression::FunctionArgument(kept_before as u32),
                false => Expression::Literal(Literal::U32(0)),
            };
        }
    }
    let mut is_kept = is_kept.into_iter();
    function.arguments.retain(|_| is_kept.next().unwrap_or(true));
}

/// A message, if `cause` is naga's refusal of what the standard allows.
pub(super) fn explain_beyond_naga(cause: &str) -> Option<String> {
    let (feature, remedy) = match cause {
        _ if cause.contains("Workgroup size is multi dimensional") => (
            "`subgroup_id` or `subgroup_invocation_id` in a workgroup of more than one dimension",
            "make the workgroup one-dimensional",
        ),
        _ if cause.contains("Subgroup operation is invalid") && cause.contains("invalid type") => {
            ("a lane index that is a computed `i32`", "convert it with `u32(…)`")
        }
        _ => return None,
    };
    Some(format!("this may be valid WGSL, but naga, wgpu's compiler, lacks {feature}; {remedy}"))
}
