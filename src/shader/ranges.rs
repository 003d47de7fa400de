//! Range analysis: which elements of each runtime-sized array a box of workgroups can touch.
//!
//! It runs the kernel on intervals. The answer may be too wide, but is never too narrow.

use std::collections::HashMap;

use naga::{
    Arena, BinaryOperator, Binding, Block, BuiltIn, Expression, Handle, Literal, MathFunction, ScalarKind, Statement,
    Type, TypeInner, UnaryOperator,
};

use super::access::{Index, Step, Typed, parts};
use super::interval::Interval;
use super::known::{self, Known};
use super::rewrite::Value;
use super::{Entry, ShaderError, on_deep_stack};

/// Statements and expressions that one analysis may run.
const FUEL: u32 = 200_000;
/// A loop whose count is known is followed for this many iterations before it is summed up.
const MOST_UNROLLED: u32 = 16;
/// Nothing is tracked of a larger value.
const LARGEST_KNOWN_BYTES: u32 = 256;

/// What is known of a launch before it runs.
#[derive(Default)]
pub(crate) struct Facts<'a> {
    /// The contents of uniforms and other values.
    pub(crate) contents: HashMap<&'a str, Vec<u8>>,
    /// The length of each runtime-sized array.
    pub(crate) lens: HashMap<&'a str, u64>,
    pub(crate) groups: [u32; 3],
}

/// The elements of one array that may be touched.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AccessRange {
    pub(crate) elements: std::ops::Range<u64>,
    /// At most how many of them are, or `None` where that is up to data.
    pub(crate) count: Option<u64>,
}

impl AccessRange {
    pub(crate) fn join(&mut self, other: &Self) {
        self.elements = self.elements.start.min(other.elements.start)..self.elements.end.max(other.elements.end);
        self.count = self.count.zip(other.count).map(|(a, b)| a.saturating_add(b));
    }
}

/// What the workgroups from `first` to `last` along each axis can touch. An array that they cannot is left out.
/// `None` if the kernel is too long to tell.
pub(crate) fn access_ranges<'a>(
    entry: &'a Entry,
    facts: &Facts<'_>,
    first: [u32; 3],
    last: [u32; 3],
) -> Option<HashMap<&'a str, AccessRange>> {
    let functions: Vec<Typed<'a>> = entry.functions().map(|(_, typed)| typed).collect();
    let builtin = |binding: &Option<Binding>| {
        let axes = |of: &dyn Fn(usize, i64) -> (i64, i64)| {
            let ranges = (0..3).map(|axis| of(axis, entry.workgroup_size[axis].into()));
            Known::Parts(ranges.map(|(low, high)| Known::Integer(Interval::all_of(low, high))).collect())
        };
        let [first, last, groups] = [first, last, facts.groups].map(|ids| ids.map(i64::from));
        match binding {
            Some(Binding::BuiltIn(BuiltIn::GlobalInvocationId)) => {
                axes(&|axis, size| (first[axis] * size, (last[axis] + 1) * size - 1))
            }
            Some(Binding::BuiltIn(BuiltIn::WorkGroupId)) => axes(&|axis, _| (first[axis], last[axis])),
            Some(Binding::BuiltIn(BuiltIn::NumWorkGroups)) => axes(&|axis, _| (groups[axis], groups[axis])),
            Some(Binding::BuiltIn(BuiltIn::LocalInvocationId)) => axes(&|_, size| (0, size - 1)),
            Some(Binding::BuiltIn(BuiltIn::LocalInvocationIndex)) => {
                Known::Integer(Interval::all_of(0, entry.invocations() - 1))
            }
            _ => Known::Nothing,
        }
    };
    let main = *functions.last()?;
    let arguments = main.function.arguments.iter().map(|argument| match &entry.module.types[argument.ty].inner {
        TypeInner::Struct { members, .. } => {
            Known::Parts(members.iter().map(|member| builtin(&member.binding)).collect())
        }
        _ => builtin(&argument.binding),
    });
    let mut analysis = RangeAnalysis { functions: &functions, facts, found: HashMap::new(), fuel: FUEL };
    let arguments = arguments.collect();
    // This runs for each slice of a launch, so the usual kernel must not pay for a thread.
    if entry.nests_deeply {
        on_deep_stack(|| Ok::<_, ShaderError>(analysis.call(main, arguments))).ok()?;
    } else {
        analysis.call(main, arguments);
    }
    (analysis.fuel > 0).then_some(analysis.found)
}

struct RangeAnalysis<'a, 'f> {
    functions: &'f [Typed<'a>],
    facts: &'f Facts<'f>,
    found: HashMap<&'a str, AccessRange>,
    fuel: u32,
}

/// The local variables at one point, or `None` where it cannot be reached.
type KnownLocals = Option<Vec<Known>>;

fn joined(a: KnownLocals, b: KnownLocals) -> KnownLocals {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.iter().zip(&b).map(|(a, b)| a.join(b)).collect()),
        (a, b) => a.or(b),
    }
}

/// The states in which control leaves a block early.
#[derive(Default)]
struct Exits {
    breaks: KnownLocals,
    continues: KnownLocals,
}

struct Call<'a> {
    typed: Typed<'a>,
    arguments: Vec<Known>,
    values: Vec<Option<Known>>,
    /// The loads of whole local variables since the last statement that may have changed one.
    fresh_loads: Vec<(Value, usize)>,
    returned: Option<Known>,
}

/// Whether a type is a signed or an unsigned 32-bit integer, or a vector of them, and its components (0 for a scalar).
fn integer(inner: &TypeInner) -> Option<(bool, u32)> {
    let (size, scalar) = inner.vector_size_and_scalar()?;
    matches!((scalar.kind, scalar.width), (ScalarKind::Sint | ScalarKind::Uint, 4))
        .then(|| (scalar.kind == ScalarKind::Sint, size.map_or(0, u32::from)))
}

/// A value of type `inner` whose every integer is `word` of its offset.
fn filled(module: &naga::Module, inner: &TypeInner, offset_bytes: u32, word: &dyn Fn(u32) -> Option<u32>) -> Known {
    match (integer(inner), inner) {
        (Some((_, 0)), _) => {
            word(offset_bytes).map_or(Known::Nothing, |word| Known::Integer(Interval::exactly(word as i32)))
        }
        (_, TypeInner::Vector { .. } | TypeInner::Array { .. } | TypeInner::Struct { .. })
            if inner.size(module.to_ctx()) <= LARGEST_KNOWN_BYTES =>
        {
            Known::Parts(
                parts(module, inner)
                    .iter()
                    .map(|(within, part)| filled(module, part, offset_bytes + within, word))
                    .collect(),
            )
        }
        _ => Known::Nothing,
    }
}

/// An expression that only puts values together. `operand` gives its operands, which are in `arena`.
fn composed(
    module: &naga::Module,
    arena: &Arena<Expression>,
    value: Value,
    operand: &mut dyn FnMut(Value) -> Known,
) -> Known {
    let zero = |ty: Handle<Type>| filled(module, &module.types[ty].inner, 0, &|_| Some(0));
    fn global(module: &naga::Module, value: Value) -> Known {
        composed(module, &module.global_expressions, value, &mut |operand| global(module, operand))
    }
    match arena[value] {
        Expression::Literal(Literal::U32(number)) => Known::Integer(Interval::exactly(number as i32)),
        Expression::Literal(Literal::I32(number)) => Known::Integer(Interval::exactly(number)),
        Expression::Literal(Literal::Bool(truth)) => Known::Integer(Interval::exactly(truth)),
        Expression::Constant(constant) => global(module, module.constants[constant].init),
        Expression::ZeroValue(ty) => zero(ty),
        Expression::Splat { size, value } => Known::Parts(vec![operand(value); size as usize]),
        Expression::Compose { ty, ref components } => match module.types[ty].inner {
            // A vector made of vectors has fewer operands than components.
            TypeInner::Vector { size, .. } if components.len() != size as usize => Known::Nothing,
            _ => Known::Parts(components.iter().map(|component| operand(*component)).collect()),
        },
        _ => Known::Nothing,
    }
}

impl Call<'_> {
    fn get(&self, value: Value) -> Known {
        let Typed { module, function, .. } = self.typed;
        self.values[value.index()].clone().unwrap_or_else(|| match function.expressions[value] {
            Expression::FunctionArgument(index) => self.arguments[index as usize].clone(),
            _ => composed(module, &function.expressions, value, &mut |operand| self.get(operand)),
        })
    }

    fn index(&self, index: Index) -> Interval {
        match index {
            Index::Constant(index) => Interval::exactly(index),
            Index::Computed(value) => self.get(value).interval(),
        }
    }

    /// An expression that touches no memory.
    fn compute(&self, value: Value) -> Known {
        let Typed { module, function, .. } = self.typed;
        let integers = |operand| integer(self.typed.type_of(operand));
        let known = || {
            Some(match function.expressions[value] {
                Expression::AccessIndex { base, index } => self.get(base).part(Some(index)),
                Expression::Access { base, index } => self.get(base).part(self.get(index).interval().only()),
                Expression::Swizzle { size, vector, pattern } => Known::Parts(
                    pattern[..size as usize].iter().map(|at| self.get(vector).part(Some(*at as u32))).collect(),
                ),
                Expression::As { expr, .. } | Expression::Bitcast { expr, .. } => {
                    integers(value).and(integers(expr)).map(|_| self.get(expr))?
                }
                Expression::Unary { op: UnaryOperator::Negate, expr } => {
                    self.get(expr).zip(&Known::Nothing, integers(expr)?.1, |a, _| a.negated())
                }
                Expression::Binary { op, left, right } => {
                    let (signed, count) = integers(left)?;
                    let (_, other_count) = integers(right)?;
                    self.get(left).zip(&self.get(right), count.max(other_count), |a, b| known::binary(op, a, b, signed))
                }
                Expression::Select { condition, accept, reject } => match self.get(condition).interval().only() {
                    Some(truth) => self.get(if truth != 0 { accept } else { reject }),
                    None => self.get(accept).join(&self.get(reject)),
                },
                Expression::Math { fun, arg, arg1: Some(second), arg2, .. } => {
                    let (signed, count) = integers(arg)?;
                    let extreme =
                        |fun, a: Known, b| a.zip(&self.get(b), count, |a, b| known::extreme(fun, a, b, signed));
                    match fun {
                        MathFunction::Min | MathFunction::Max => extreme(fun, self.get(arg), second),
                        MathFunction::Clamp => {
                            extreme(MathFunction::Min, extreme(MathFunction::Max, self.get(arg), second), arg2?)
                        }
                        _ => return None,
                    }
                }
                _ => composed(module, &function.expressions, value, &mut |operand| self.get(operand)),
            })
        };
        known().unwrap_or_default()
    }

    /// `state` on the side of a branch where `condition` is `holds`.
    fn assuming(&self, condition: Value, holds: bool, state: &KnownLocals) -> KnownLocals {
        let mut locals = state
            .clone()
            .filter(|_| self.get(condition).interval().only().is_none_or(|truth| (truth != 0) == holds))?;
        let Expression::Binary { op, left, right } = self.typed.function.expressions[condition] else {
            return Some(locals);
        };
        let Some((signed, 0)) = integer(self.typed.type_of(left)) else { return Some(locals) };
        let mirrored = match op {
            BinaryOperator::Less => BinaryOperator::Greater,
            BinaryOperator::LessEqual => BinaryOperator::GreaterEqual,
            BinaryOperator::Greater => BinaryOperator::Less,
            BinaryOperator::GreaterEqual => BinaryOperator::LessEqual,
            other => other,
        };
        for (op, own, other) in [(op, left, right), (mirrored, right, left)] {
            if let Some((_, local)) = self.fresh_loads.iter().find(|(load, _)| *load == own) {
                locals[*local] = Known::Integer(known::refined(
                    op,
                    locals[*local].interval(),
                    self.get(other).interval(),
                    signed,
                    holds,
                )?);
            }
        }
        Some(locals)
    }

    fn store(&self, locals: &mut [Known], pointer: Value, value: Known) {
        let chain = self.typed.chain(pointer);
        let Expression::LocalVariable(local) = self.typed.function.expressions[chain.root] else { return };
        let mut place = &mut locals[local.index()];
        for link in &chain.links {
            let index = self.index(link.index).only().map(|index| index as usize);
            place = match (place, index) {
                (Known::Parts(parts), Some(index)) if index < parts.len() => &mut parts[index],
                _ => return locals[local.index()] = Known::Nothing,
            };
        }
        *place = value;
    }
}

impl<'a> RangeAnalysis<'a, '_> {
    fn call(&mut self, typed: Typed<'a>, arguments: Vec<Known>) -> Known {
        let Typed { module, function, .. } = typed;
        let mut call = Call {
            typed,
            arguments,
            values: vec![None; function.expressions.len()],
            fresh_loads: Vec::new(),
            returned: None,
        };
        let start = |local: &naga::LocalVariable| {
            local
                .init
                .map_or_else(|| filled(module, &module.types[local.ty].inner, 0, &|_| Some(0)), |init| call.get(init))
        };
        let locals = function.local_variables.iter().map(|(_, local)| start(local)).collect();
        self.block(&mut call, &function.body, Some(locals), &mut Exits::default());
        call.returned.unwrap_or_default()
    }

    fn block(&mut self, call: &mut Call<'a>, block: &Block, mut state: KnownLocals, exits: &mut Exits) -> KnownLocals {
        for statement in block {
            self.fuel = self.fuel.checked_sub(1)?;
            state = self.statement(call, statement, state?, exits);
        }
        state
    }

    fn statement(
        &mut self,
        call: &mut Call<'a>,
        statement: &Statement,
        mut locals: Vec<Known>,
        exits: &mut Exits,
    ) -> KnownLocals {
        let fresh_loads = std::mem::take(&mut call.fresh_loads);
        match *statement {
            Statement::Emit(ref range) => {
                call.fresh_loads = fresh_loads;
                for value in range.clone() {
                    self.fuel = self.fuel.saturating_sub(1);
                    call.values[value.index()] = Some(self.expression(call, value, &locals));
                }
            }
            Statement::Block(ref inner) => return self.block(call, inner, Some(locals), exits),
            Statement::If { condition, ref accept, ref reject } => {
                call.fresh_loads = fresh_loads;
                let state = Some(locals);
                let sides = [(accept, true), (reject, false)]
                    .map(|(side, holds)| (side, call.assuming(condition, holds, &state)));
                let [a, b] = sides.map(|(side, state)| {
                    call.fresh_loads.clear();
                    self.block(call, side, state, exits)
                });
                call.fresh_loads.clear();
                return joined(a, b);
            }
            Statement::Switch { ref cases, .. } => {
                let mut inner = Exits::default();
                let mut fallen = None;
                for case in cases {
                    call.fresh_loads.clear();
                    fallen = self.block(call, &case.body, joined(Some(locals.clone()), fallen), &mut inner);
                    inner.breaks = joined(inner.breaks, fallen.take_if(|_| !case.fall_through));
                }
                exits.continues = joined(exits.continues.take(), inner.continues);
                call.fresh_loads.clear();
                return inner.breaks;
            }
            Statement::Loop { ref body, ref continuing, break_if } => {
                return self.repeat(call, [body, continuing], break_if, locals);
            }
            Statement::Break | Statement::Continue => {
                let exit = if matches!(statement, Statement::Break) { &mut exits.breaks } else { &mut exits.continues };
                *exit = joined(exit.take(), Some(locals));
                return None;
            }
            Statement::Return { value } => {
                let value = value.map_or(Known::Nothing, |value| call.get(value));
                call.returned = Some(call.returned.as_ref().map_or(value.clone(), |earlier| earlier.join(&value)));
                return None;
            }
            Statement::Store { pointer, value } => {
                self.touch(call, pointer);
                call.store(&mut locals, pointer, call.get(value));
            }
            Statement::Atomic { pointer, .. } => self.touch(call, pointer),
            Statement::Call { function, ref arguments, result } => {
                let returned = self.call(
                    self.functions[function.index()],
                    arguments.iter().map(|argument| call.get(*argument)).collect(),
                );
                arguments.iter().for_each(|pointer| call.store(&mut locals, *pointer, Known::Nothing));
                result.into_iter().for_each(|result| call.values[result.index()] = Some(returned.clone()));
            }
            // It covers elements that its pointer does not show.
            Statement::CooperativeStore { .. } => self.fuel = 0,
            _ => {}
        }
        Some(locals)
    }

    fn repeat(
        &mut self,
        call: &mut Call<'a>,
        [body, continuing]: [&Block; 2],
        break_if: Option<Value>,
        mut head: Vec<Known>,
    ) -> KnownLocals {
        let mut after = None;
        let mut is_counted = true;
        for round in 0.. {
            let mut exits = Exits::default();
            call.fresh_loads.clear();
            let end = self.block(call, body, Some(head.clone()), &mut exits);
            call.fresh_loads.clear();
            let mut end = self.block(call, continuing, joined(end, exits.continues.take()), &mut exits);
            if let Some(condition) = break_if {
                exits.breaks = joined(exits.breaks, call.assuming(condition, true, &end));
                end = call.assuming(condition, false, &end);
            }
            is_counted &= exits.breaks.is_none() && round < MOST_UNROLLED;
            after = joined(after, exits.breaks);
            let Some(end) = end.filter(|_| self.fuel > 0) else { break };
            let types = call
                .typed
                .function
                .local_variables
                .iter()
                .map(|(_, local)| integer(&call.typed.module.types[local.ty].inner));
            let widened = || {
                head.iter()
                    .zip(&end)
                    .zip(types)
                    .map(|((head, end), ty)| head.widen(end, ty.map(|(signed, _)| signed)))
                    .collect()
            };
            let next = if is_counted { end.clone() } else { widened() };
            if std::mem::replace(&mut head, next) == head {
                break;
            }
        }
        call.fresh_loads.clear();
        after
    }

    fn expression(&mut self, call: &mut Call<'a>, value: Value, locals: &[Known]) -> Known {
        let Typed { module, function, .. } = call.typed;
        let name = |root: Value| {
            if let Expression::GlobalVariable(global) = function.expressions[root] {
                module.global_variables[global].name.as_deref()
            } else {
                None
            }
        };
        match function.expressions[value] {
            Expression::Load { pointer } => {
                self.touch(call, pointer);
                let chain = call.typed.chain(pointer);
                if let Expression::LocalVariable(local) = function.expressions[chain.root] {
                    call.fresh_loads.extend(chain.links.is_empty().then_some((value, local.index())));
                    return chain
                        .links
                        .iter()
                        .fold(locals[local.index()].clone(), |known, link| known.part(call.index(link.index).only()));
                }
                let bytes = name(chain.root)
                    .and_then(|name| self.facts.contents.get(name))
                    .filter(|_| chain.computed().next().is_none());
                let word = |at: u32| Some(u32::from_le_bytes(*bytes?.get(at as usize..)?.first_chunk()?));
                filled(module, call.typed.type_of(value), chain.constant_bytes(), &word)
            }
            Expression::ArrayLength(array) => {
                let len = name(call.typed.chain(array).root).and_then(|name| self.facts.lens.get(name));
                len.map_or(Known::Nothing, |len| Known::Integer(Interval::exactly(*len as i32)))
            }
            Expression::CooperativeLoad { .. } => {
                self.fuel = 0;
                Known::Nothing
            }
            _ => call.compute(value),
        }
    }

    fn touch(&mut self, call: &Call<'a>, pointer: Value) {
        let Typed { module, function, .. } = call.typed;
        let chain = call.typed.chain(pointer);
        if let Expression::GlobalVariable(global) = function.expressions[chain.root]
            && let Some(name) = module.global_variables[global].name.as_deref()
            && let Some(link) = chain.links.iter().find(|link| matches!(link.step, Step::Index { len: None, .. }))
            && let Some((low, high)) =
                call.index(link.index).below(self.facts.lens.get(name).copied().unwrap_or(1 << 32))
        {
            let access_ranges = AccessRange { elements: low..high + 1, count: call.index(link.index).count };
            self.found.entry(name).and_modify(|known| known.join(&access_ranges)).or_insert(access_ranges);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shader::Shader;

    /// What workgroups 2 and 3 of 10, with 64 invocations each, reach of 10,000 elements, and whether that is regular.
    fn reached(body: &str) -> Option<(u64, u64, bool)> {
        let wgsl = format!(
            "struct P {{ n: u32, back: i32 }} @group(0) @binding(0) var<uniform> p: P;
            @group(0) @binding(1) var<storage, read_write> a: array<u32>; @group(0) @binding(2) var<storage> b: array<u32>;
            fn twice(i: u32) -> u32 {{ if i > 5000u {{ return 0u; }} return 2u * i; }} fn spoil(i: ptr<function, u32>) {{ *i = 9000u; }}
            @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {{ {body} }}"
        );
        let entry = Shader::parse((&wgsl).into(), Default::default()).unwrap().entry(None, &[]).unwrap();
        let facts = Facts {
            contents: [("p", bytemuck::bytes_of(&[30, -130_i32]).to_vec())].into(),
            lens: [("a", 10_000)].into(),
            groups: [10, 1, 1],
        };
        access_ranges(&entry, &facts, [2, 0, 0], [3, 0, 0]).unwrap().get("a").map(|access_ranges| {
            (access_ranges.elements.start, access_ranges.elements.end, access_ranges.count.is_some())
        })
    }

    #[test]
    fn streams_stencils_and_rows_are_bounded_and_all_else_is_not() {
        let all = Some((0, 10_000, false));
        for (body, expected) in [
            ("if id.x < arrayLength(&a) { a[id.x] += 1u; }", Some((128, 256, true))),
            ("a[id.x] = a[id.x - 1u] + a[min(id.x + p.n, 260u)];", Some((127, 261, true))),
            ("a[i32(id.x) + p.back] = 1u;", Some((0, 126, true))),
            ("a[twice(id.x)] = 1u;", Some((256, 511, true))),
            ("for (var k = 0u; k < p.n; k++) { a[id.x * p.n + k] = 1u; }", Some((3840, 7680, true))),
            ("var i = id.x; for (var k = 0; k < 3; k++) { a[i] = 1u; i += 1000u; }", Some((128, 2256, true))),
            ("for (var i = id.x; i < 9000u; i += groups.x * 64u) { a[i] = 1u; }", Some((128, 8576, true))),
            ("for (var i = id.x; i < 9000u; i += 64u) { a[i] = 1u; }", Some((128, 9000, true))),
            ("if id.x == 0u { a[9999] = 1u; }", None),
            ("a[id.x + 20000u] = 1u;", None),
            ("a[b[id.x]] = 1u;", all),
            ("a[id.x * 0x9e3779b1u] = 1u;", all),
            ("var i = id.x; spoil(&i); a[i] = 1u;", all),
            // The data say where this ends, so it may reach everything, but in even steps.
            ("var i = 0u; loop { a[i] = 1u; i += 7u; if b[i] == 0u { break; } }", Some((0, 10_000, true))),
            // The comparison is of a value that the variable no longer has.
            ("var i = b[0]; let old = i; i = b[1]; if old < 5u { a[i] = 1u; }", all),
            ("var i = 1u; switch b[0] { case 0u: { i = 70u; } default: {} } a[i] = 1u;", Some((1, 71, true))),
        ] {
            assert_eq!(reached(body), expected, "{body}");
        }
    }
}
