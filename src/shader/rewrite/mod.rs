//! The one rewriter. Each pass turns an entry point into another that computes the same, so passes can be stacked.
//!
//! Those in this file only build a new entry point around the old one, whose early returns then need no care.

mod builder;
pub(crate) mod paging;
mod pointers;

pub(super) use builder::Value;
use builder::{Builder, READ_WRITE, WORD, array, declare, intern, words, wrap};
use naga::{
    AddressSpace, AtomicFunction, BinaryOperator, Binding, Block, BuiltIn, Expression, Handle, Module, Statement, Type,
    TypeInner, VectorSize,
};
pub(super) use pointers::whole_pointers;

use super::Entry;

/// Which passes to apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Passes {
    /// Makes one dispatch stand for a part of a larger grid. It adds a uniform of two `vec4<u32>`:
    /// the part's first workgroup, and the size of the whole grid.
    pub(crate) slice_grid: bool,
    /// Notices that Mesa 22 cut a loop short. All loops of a shader share one iteration allowance,
    /// and once it is spent each later loop runs once. So a last loop of a few turns tells whether
    /// any earlier one, in any lane, may have ended without taking an exit. It adds a storage
    /// pair of words that must hold [`LOOP_STATUS_CLEAR`]; the second becomes nonzero on a cut.
    pub(crate) watch_loops: bool,
}

/// More than a compiler takes out of a loop by peeling it, as Mesa's for GL does with the first.
const SENTINEL_TURNS: u32 = 4;
/// The sentinel loop's turns, which the compiler must not know, and the flag.
pub(crate) const LOOP_STATUS_CLEAR: [u32; 2] = [SENTINEL_TURNS, 0];

/// A rewritten module, and the `@binding`s that its passes added to group 0.
pub(crate) struct Rewritten {
    pub(crate) module: Module,
    pub(crate) grid_binding: Option<u32>,
    pub(crate) loop_binding: Option<u32>,
}

/// Applies `passes`. The user's variables keep their slots, and the entry point its name.
pub(crate) fn rewrite(entry: &Entry, passes: Passes) -> Rewritten {
    let mut module = entry.module.clone();
    let mut added = [None, None];
    if passes != Passes::default() || has_grid_size_in_struct(&module) {
        added = wrap(&mut module, |builder, function, mut arguments| {
            let grid = passes.slice_grid.then(|| slice_grid(builder, &mut arguments, entry.workgroup_size));
            let call = Statement::Call { function, arguments, result: None };
            if !passes.watch_loops {
                builder.push(call);
                return [grid, None];
            }
            [grid, Some(watch_loops(builder, call, entry.workgroup_size[0]))]
        });
    }
    let [grid_binding, loop_binding] = added.map(|global| Some(module.global_variables[global?].binding?.binding));
    Rewritten { module, grid_binding, loop_binding }
}

/// Such a kernel is right on DX12 only behind [`wrap`], which passes it a copy of the struct.
fn has_grid_size_in_struct(module: &Module) -> bool {
    let grid_size = Some(Binding::BuiltIn(BuiltIn::NumWorkGroups));
    module.entry_points[0].function.arguments.iter().any(|argument| match &module.types[argument.ty].inner {
        TypeInner::Struct { members, .. } => members.iter().any(|member| member.binding == grid_size),
        _ => false,
    })
}

/// What a slice adds to, or puts in place of, the builtins of its own dispatch.
struct GridValues {
    first_group: Value,
    first_invocation: Value,
    all_groups: Value,
}

fn slice_grid(builder: &mut Builder<'_>, arguments: &mut [Value], workgroup_size: [u32; 3]) -> builder::Global {
    let rows = array(builder.module, words(VectorSize::Quad), 2);
    let global = declare(builder.module, "gpumem_grid", AddressSpace::Uniform, rows);
    let rows = builder.global(global);
    let [first_group, all_groups] = [0, 1].map(|index| {
        let vector = builder.load_part(rows, index);
        builder.value(Expression::Swizzle { size: VectorSize::Tri, vector, pattern: naga::SwizzleComponent::XYZW })
    });
    let components = workgroup_size.map(|extent| builder.number(extent)).to_vec();
    let ty = intern(builder.module, words(VectorSize::Tri));
    let extents = builder.value(Expression::Compose { ty, components });
    let first_invocation = builder.binary(BinaryOperator::Multiply, first_group, extents);
    let grid = GridValues { first_group, first_invocation, all_groups };
    for (value, argument) in arguments.iter_mut().zip(builder.function.arguments.clone()) {
        *value = in_whole_grid(builder, *value, argument.ty, argument.binding.as_ref(), &grid);
    }
    global
}

fn in_whole_grid(
    builder: &mut Builder<'_>,
    value: Value,
    ty: Handle<Type>,
    binding: Option<&Binding>,
    grid: &GridValues,
) -> Value {
    match (binding, builder.module.types[ty].inner.clone()) {
        (Some(Binding::BuiltIn(BuiltIn::WorkGroupId)), _) => builder.add(value, grid.first_group),
        (Some(Binding::BuiltIn(BuiltIn::GlobalInvocationId)), _) => builder.add(value, grid.first_invocation),
        (Some(Binding::BuiltIn(BuiltIn::NumWorkGroups)), _) => grid.all_groups,
        (None, TypeInner::Struct { members, .. }) => {
            let components = members.iter().zip(0..).map(|(member, index)| {
                let part = builder.part(value, index);
                in_whole_grid(builder, part, member.ty, member.binding.as_ref(), grid)
            });
            let components = components.collect();
            builder.value(Expression::Compose { ty, components })
        }
        _ => value,
    }
}

/// Mesa 22 runs each row of a workgroup in vectors of this many lanes.
const VECTOR_LANES: u32 = 8;

/// Makes `call` in real invocations only. The lanes that pad a vector load zeros, with which a loop such as a walk along
/// links never ends, and they would spend the allowance. They get zero from an atomic too, which tells them apart.
fn without_padding(builder: &mut Builder<'_>, call: Statement, nonzero: Value) {
    let ty = intern(builder.module, WORD);
    let zero = builder.number(0);
    let found = builder.value(Expression::AtomicResult { ty, comparison: false });
    builder.push(Statement::Atomic {
        pointer: nonzero,
        fun: AtomicFunction::InclusiveOr,
        value: zero,
        result: Some(found),
    });
    let is_real = builder.binary(BinaryOperator::NotEqual, found, zero);
    builder.when(is_real, |builder| builder.push(call));
}

/// `call`, then `var n = 0; loop { n += 1; if n >= status[0] { break } }  if n != status[0] { status[1] = 1 }`,
/// except that the evidence is a second counter, which the exit's condition says nothing about.
fn watch_loops(builder: &mut Builder<'_>, call: Statement, row_invocations: u32) -> builder::Global {
    let pair = array(builder.module, TypeInner::Atomic(naga::Scalar::U32), 2);
    let global = declare(builder.module, "gpumem_loops", READ_WRITE, pair);
    let status = builder.global(global);
    let one = builder.number(1);
    let word = intern(builder.module, WORD);
    if row_invocations.is_multiple_of(VECTOR_LANES) {
        builder.push(call);
    } else {
        let turns = builder.part(status, 0);
        without_padding(builder, call, turns);
    }
    let turns = builder.load_part(status, 0);
    let turn = builder.local(word);
    let sum = builder.local(word);
    let body = builder.nested(|builder| {
        let mut add_to = |pointer, amount| {
            let old = builder.load(pointer);
            let new = builder.add(old, amount);
            builder.store(pointer, new);
            new
        };
        let turn = add_to(turn, one);
        add_to(sum, turn);
        let done = builder.binary(BinaryOperator::GreaterEqual, turn, turns);
        builder.when(done, |builder| builder.push(Statement::Break));
    });
    builder.push(Statement::Loop { body, continuing: Block::new(), break_if: None });
    let sum = builder.load(sum);
    let cut = builder.by(BinaryOperator::NotEqual, sum, (1..=SENTINEL_TURNS).sum());
    builder.when(cut, |builder| {
        let flag = builder.part(status, 1);
        builder.store(flag, one);
    });
    global
}
