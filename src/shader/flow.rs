//! Where the values in a function come from and go to.

use naga::{Block, Expression, Function, GatherMode, SampleLevel, Span, Statement};

use super::rewrite::Value;

/// Shows `visit` every statement in `block`, however deep, and whether it is inside a loop.
pub(super) fn walk<'a>(block: &'a Block, in_loop: bool, visit: &mut impl FnMut(&'a Statement, Span, bool)) {
    for (statement, span) in block.span_iter() {
        visit(statement, *span, in_loop);
        match statement {
            Statement::Block(inner) => walk(inner, in_loop, visit),
            Statement::If { accept, reject, .. } => {
                [accept, reject].into_iter().for_each(|inner| walk(inner, in_loop, visit))
            }
            Statement::Switch { cases, .. } => cases.iter().for_each(|case| walk(&case.body, in_loop, visit)),
            Statement::Loop { body, continuing, .. } => {
                [body, continuing].into_iter().for_each(|inner| walk(inner, true, visit))
            }
            _ => {}
        }
    }
}

pub(super) fn operands(expression: &Expression) -> Vec<Value> {
    use Expression as E;
    let some = |values: &[Option<Value>]| values.iter().flatten().copied().collect();
    match *expression {
        E::Compose { ref components, .. } => components.clone(),
        E::Access { base, index } => vec![base, index],
        E::Binary { left, right, .. } => vec![left, right],
        E::Select { condition, accept, reject } => vec![condition, accept, reject],
        E::CooperativeMultiplyAdd { a, b, c } => vec![a, b, c],
        E::CooperativeLoad { data, .. } => vec![data.pointer, data.stride],
        E::Math { arg, arg1, arg2, arg3, .. } => some(&[Some(arg), arg1, arg2, arg3]),
        E::ImageLoad { image, coordinate, array_index, sample, level } => {
            some(&[Some(image), Some(coordinate), array_index, sample, level])
        }
        E::ImageSample { image, coordinate, array_index, level, depth_ref, .. } => {
            let (level, gradient) = match level {
                SampleLevel::Exact(level) | SampleLevel::Bias(level) => (Some(level), None),
                SampleLevel::Gradient { x, y } => (Some(x), Some(y)),
                SampleLevel::Auto | SampleLevel::Zero => (None, None),
            };
            some(&[Some(image), Some(coordinate), array_index, level, gradient, depth_ref])
        }
        E::ImageQuery { query: naga::ImageQuery::Size { level }, .. } => some(&[level]),
        E::AccessIndex { base: only, .. }
        | E::Splat { value: only, .. }
        | E::Swizzle { vector: only, .. }
        | E::Load { pointer: only }
        | E::Unary { expr: only, .. }
        | E::Relational { argument: only, .. }
        | E::As { expr: only, .. }
        | E::Bitcast { expr: only, .. }
        | E::ArrayLength(only) => vec![only],
        _ => Vec::new(),
    }
}

fn statement_operands(statement: &Statement) -> Vec<Value> {
    use Statement as S;
    match *statement {
        S::If { condition: only, .. }
        | S::Switch { selector: only, .. }
        | S::WorkGroupUniformLoad { pointer: only, .. }
        | S::SubgroupCollectiveOperation { argument: only, .. }
        | S::SubgroupBallotFindBit { argument: only, .. } => vec![only],
        S::Loop { break_if: maybe, .. } | S::Return { value: maybe } | S::SubgroupBallot { predicate: maybe, .. } => {
            Vec::from_iter(maybe)
        }
        S::Store { pointer, value } => vec![pointer, value],
        S::Atomic { pointer, fun: naga::AtomicFunction::Exchange { compare: Some(compare) }, value, .. } => {
            vec![pointer, value, compare]
        }
        S::Atomic { pointer, value, .. } => vec![pointer, value],
        S::ImageStore { coordinate, value, .. } | S::ImageAtomic { coordinate, value, .. } => vec![coordinate, value],
        S::Call { ref arguments, .. } | S::DebugPrintf { ref arguments, .. } => arguments.clone(),
        S::CooperativeStore { target, data } => vec![target, data.pointer, data.stride],
        S::SubgroupGather { mode: GatherMode::BroadcastFirst | GatherMode::QuadSwap(_), argument, .. } => {
            vec![argument]
        }
        S::SubgroupGather {
            mode:
                GatherMode::Broadcast(lane)
                | GatherMode::Shuffle(lane)
                | GatherMode::ShuffleDown(lane)
                | GatherMode::ShuffleUp(lane)
                | GatherMode::ShuffleXor(lane)
                | GatherMode::QuadBroadcast(lane),
            argument,
            ..
        } => vec![argument, lane],
        _ => Vec::new(),
    }
}

/// The expression that a chain of indexing starts from.
pub(super) fn root(function: &Function, mut value: Value) -> Value {
    while let Expression::Access { base, .. } | Expression::AccessIndex { base, .. } = function.expressions[value] {
        value = base;
    }
    value
}

/// A `select` on the way of a value, and the condition under which it passes the value on.
#[derive(Clone, Copy)]
pub(crate) struct Gate {
    pub(crate) select: Value,
    pub(crate) condition: Value,
    pub(crate) open_if: bool,
}

/// More ways than this from one load are not followed.
const MAX_WAYS: usize = 8;

/// The uses of each expression in one function.
pub(crate) struct Flow {
    /// Where every way from a value to a statement passes a `select`: those ways, each in order.
    gates: Vec<Option<Vec<Vec<Gate>>>>,
    first_use: Vec<Span>,
    uses: Vec<Uses>,
}

#[derive(Clone, Copy, Default)]
struct Uses {
    all: u32,
    as_base: u32,
}

impl Flow {
    pub(crate) fn of(function: &Function) -> Self {
        let count = function.expressions.len();
        let mut gates = vec![Some(Vec::new()); count];
        let mut first_use = vec![Span::UNDEFINED; count];
        let mut uses = vec![Uses::default(); count];
        walk(&function.body, false, &mut |statement, span, _| {
            for operand in statement_operands(statement) {
                gates[operand.index()] = None;
                first_use[operand.index()] = span;
                uses[operand.index()].all += 1;
            }
        });
        for (user, expression) in function.expressions.iter().rev() {
            // A value that nothing uses is not one that a `select` discards.
            gates[user.index()].take_if(|ways| ways.is_empty() || ways.len() > MAX_WAYS);
            for (position, operand) in operands(expression).into_iter().enumerate() {
                first_use[operand.index()] = function.expressions.get_span(user);
                let is_base =
                    position == 0 && matches!(expression, Expression::Access { .. } | Expression::AccessIndex { .. });
                uses[operand.index()].all += 1;
                uses[operand.index()].as_base += u32::from(is_base);
                let mut onward = gates[user.index()].clone();
                if let (&Expression::Select { condition, .. }, 1..) = (expression, position) {
                    let gate = Gate { select: user, condition, open_if: position == 1 };
                    onward.get_or_insert_with(|| vec![Vec::new()]).iter_mut().for_each(|way| way.insert(0, gate));
                }
                let known = gates[operand.index()].take();
                gates[operand.index()] = known.zip(onward).map(|(known, onward)| [known, onward].concat());
            }
        }
        Self { gates, first_use, uses }
    }

    pub(crate) fn gates(&self, value: Value) -> Option<&[Vec<Gate>]> {
        self.gates[value.index()].as_deref()
    }

    pub(crate) fn first_use(&self, value: Value) -> Span {
        self.first_use[value.index()]
    }

    pub(crate) fn is_used(&self, value: Value) -> bool {
        self.uses[value.index()].all > 0
    }

    /// Whether nothing is done with it but to take a part.
    pub(crate) fn is_only_indexed(&self, value: Value) -> bool {
        let Uses { all, as_base } = self.uses[value.index()];
        all > 0 && all == as_base
    }
}
