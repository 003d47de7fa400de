//! Writing naga IR. Expressions are only ever appended, so the user's keep their handles.

use naga::{
    AddressSpace, BinaryOperator, Binding, Block, Expression, Function, FunctionArgument, GlobalVariable, Handle,
    Literal, LocalVariable, Module, ResourceBinding, Scalar, Span, Statement, StorageAccess, Type, TypeInner,
    VectorSize,
};

pub(in crate::shader) type Value = Handle<Expression>;
pub(super) type Global = Handle<GlobalVariable>;

pub(super) const READ_WRITE: AddressSpace =
    AddressSpace::Storage { access: StorageAccess::LOAD.union(StorageAccess::STORE) };

/// A function that is being built or rebuilt, outside its module.
pub(super) struct Builder<'m> {
    pub(super) module: &'m mut Module,
    pub(super) function: Function,
    /// Where what is added seems to come from.
    pub(super) span: Span,
    /// How many branches and loops of the user's enclose what is pushed.
    pub(super) depth: u32,
    block: Block,
}

/// A pass over the statements of a function.
pub(super) trait Visitor {
    /// Pushes what takes the place of a statement that holds no blocks.
    fn statement(&mut self, builder: &mut Builder<'_>, statement: Statement, span: Span);

    /// `depth` is that of the statements in the loop.
    fn loop_starts(&mut self, _depth: u32) {}

    /// Pushes what follows each iteration.
    fn iteration_ends(&mut self, _builder: &mut Builder<'_>) {}
}

/// Declares a variable, at the first free binding of group 0 unless it is private.
pub(super) fn declare(module: &mut Module, name: &str, space: AddressSpace, inner: TypeInner) -> Global {
    let ty = intern(module, inner);
    declare_typed(module, name, space, ty)
}

pub(super) fn declare_typed(module: &mut Module, name: &str, space: AddressSpace, ty: Handle<Type>) -> Global {
    let mut slot = ResourceBinding { group: 0, binding: 0 };
    while module.global_variables.iter().any(|(_, global)| global.binding == Some(slot)) {
        slot.binding += 1;
    }
    let binding = (space != AddressSpace::Private).then_some(slot);
    let memory_decorations = naga::MemoryDecorations::empty();
    let global = GlobalVariable { name: Some(name.into()), space, binding, ty, init: None, memory_decorations };
    module.global_variables.append(global, Span::UNDEFINED)
}

pub(super) fn intern(module: &mut Module, inner: TypeInner) -> Handle<Type> {
    module.types.insert(Type { name: None, inner }, Span::UNDEFINED)
}

pub(super) const WORD: TypeInner = TypeInner::Scalar(Scalar::U32);

pub(super) const fn words(size: VectorSize) -> TypeInner {
    TypeInner::Vector { size, scalar: Scalar::U32 }
}

/// An array of `count` elements, or with 0 a runtime-sized one.
pub(super) fn array(module: &mut Module, element: TypeInner, count: u32) -> TypeInner {
    let stride = element.size(module.to_ctx());
    let size = count.try_into().map_or(naga::ArraySize::Dynamic, naga::ArraySize::Constant);
    TypeInner::Array { base: intern(module, element), size, stride }
}

/// Demotes the entry point to an ordinary function, and has `build` write a new one around the call to it.
/// `build` is given the function and the arguments that it would have had.
pub(super) fn wrap<R>(
    module: &mut Module,
    build: impl FnOnce(&mut Builder<'_>, Handle<Function>, Vec<Value>) -> R,
) -> R {
    let mut kernel = std::mem::take(&mut module.entry_points[0].function);
    // A pass may have added arguments of its own, which it supplies.
    let is_builtin = |argument: &&FunctionArgument| {
        argument.binding.is_some() || matches!(module.types[argument.ty].inner, TypeInner::Struct { .. })
    };
    let arguments = kernel.arguments.iter().filter(is_builtin).cloned().collect();
    let outer = Function { name: kernel.name.take(), arguments, ..Function::default() };
    kernel.arguments.iter_mut().for_each(|argument| argument.binding = None);
    let kernel = module.functions.append(kernel, Span::UNDEFINED);
    let mut builder = Builder::new(module, outer);
    let arguments =
        (0..builder.function.arguments.len() as u32).map(|index| builder.own_copy_of_argument(index)).collect();
    let outcome = build(&mut builder, kernel, arguments);
    builder.replace(None);
    outcome
}

impl<'m> Builder<'m> {
    pub(super) fn new(module: &'m mut Module, function: Function) -> Self {
        Self { module, function, span: Span::UNDEFINED, depth: 0, block: Block::new() }
    }

    /// Puts the function in the place of `handle`, or with `None` of the entry point.
    pub(super) fn replace(self, handle: Option<Handle<Function>>) {
        let function = Function { body: self.block, ..self.function };
        match handle {
            Some(handle) => self.module.functions[handle] = function,
            None => self.module.entry_points[0].function = function,
        }
    }

    pub(super) fn append(self) -> Handle<Function> {
        self.module.functions.append(Function { body: self.block, ..self.function }, Span::UNDEFINED)
    }

    /// Pushes the function's own statements, as `visitor` changes them.
    pub(super) fn rebuild(&mut self, visitor: &mut impl Visitor) {
        let body = std::mem::take(&mut self.function.body);
        self.visit(body, visitor);
    }

    fn visit<V: Visitor>(&mut self, block: Block, visitor: &mut V) {
        for (mut statement, span) in block.span_into_iter() {
            let outer_depth = self.depth;
            let is_scope = matches!(statement, Statement::Block(_));
            let mut inner = |block: &mut Block, visitor: &mut V, ends_iteration: bool| {
                *block = self.nested(|this| {
                    this.depth = outer_depth + u32::from(!is_scope);
                    this.visit(std::mem::take(block), visitor);
                    if ends_iteration {
                        visitor.iteration_ends(this);
                    }
                });
            };
            match &mut statement {
                Statement::Block(block) => inner(block, visitor, false),
                Statement::If { accept, reject, .. } => {
                    [accept, reject].into_iter().for_each(|block| inner(block, visitor, false))
                }
                Statement::Switch { cases, .. } => {
                    cases.iter_mut().for_each(|case| inner(&mut case.body, visitor, false))
                }
                Statement::Loop { body, continuing, .. } => {
                    visitor.loop_starts(outer_depth + 1);
                    inner(body, visitor, false);
                    inner(continuing, visitor, true);
                }
                _ => {
                    visitor.statement(self, statement, span);
                    continue;
                }
            }
            self.depth = outer_depth;
            self.block.push(statement, span);
        }
    }

    pub(super) fn argument(&mut self, ty: Handle<Type>, binding: Option<Binding>) -> Value {
        self.function.arguments.push(FunctionArgument { name: None, ty, binding });
        self.value(Expression::FunctionArgument(self.function.arguments.len() as u32 - 1))
    }

    /// An entry point's argument, safe to pass on. naga's HLSL gives `num_workgroups` its value only where it is
    /// read straight from the argument, and leaves the workgroup's id in a struct that is used whole.
    fn own_copy_of_argument(&mut self, index: u32) -> Value {
        let argument = self.value(Expression::FunctionArgument(index));
        let ty = self.function.arguments[index as usize].ty;
        let TypeInner::Struct { members, .. } = &self.module.types[ty].inner else { return argument };
        let components = (0..members.len() as u32).map(|member| self.part(argument, member)).collect();
        self.value(Expression::Compose { ty, components })
    }

    /// Appends an expression, and emits it if it is of a kind that must be.
    pub(super) fn value(&mut self, expression: Expression) -> Value {
        let is_result = matches!(expression, Expression::CallResult(_) | Expression::AtomicResult { .. });
        let emit = !expression.needs_pre_emit() && !is_result;
        let value = self.function.expressions.append(expression, self.span);
        if emit {
            self.emit(value);
        }
        value
    }

    pub(super) fn emit(&mut self, value: Value) {
        self.push(Statement::Emit(naga::Range::new_from_bounds(value, value)));
    }

    pub(super) fn number(&mut self, number: u32) -> Value {
        self.value(Expression::Literal(Literal::U32(number)))
    }

    pub(super) fn global(&mut self, global: Global) -> Value {
        self.value(Expression::GlobalVariable(global))
    }

    /// A variable that starts at zero.
    pub(super) fn local(&mut self, ty: Handle<Type>) -> Value {
        let init = Some(self.value(Expression::ZeroValue(ty)));
        let local = self.function.local_variables.append(LocalVariable { name: None, ty, init }, Span::UNDEFINED);
        self.value(Expression::LocalVariable(local))
    }

    pub(super) fn binary(&mut self, op: BinaryOperator, left: Value, right: Value) -> Value {
        self.value(Expression::Binary { op, left, right })
    }

    /// `left op number`.
    pub(super) fn by(&mut self, op: BinaryOperator, left: Value, number: u32) -> Value {
        let right = self.number(number);
        self.binary(op, left, right)
    }

    pub(super) fn add(&mut self, left: Value, right: Value) -> Value {
        self.binary(BinaryOperator::Add, left, right)
    }

    /// `value * factor + addend`.
    pub(super) fn scaled_onto(&mut self, value: Value, factor: Value, addend: Value) -> Value {
        let product = self.binary(BinaryOperator::Multiply, value, factor);
        self.add(product, addend)
    }

    pub(super) fn select(&mut self, reject: Value, accept: Value, condition: Value) -> Value {
        self.value(Expression::Select { condition, accept, reject })
    }

    pub(super) fn convert(&mut self, expr: Value, target: Scalar) -> Value {
        self.value(Expression::As { expr, target })
    }

    pub(super) fn part(&mut self, base: Value, index: u32) -> Value {
        self.value(Expression::AccessIndex { base, index })
    }

    pub(super) fn element(&mut self, base: Value, index: Value) -> Value {
        self.value(Expression::Access { base, index })
    }

    pub(super) fn load(&mut self, pointer: Value) -> Value {
        self.value(Expression::Load { pointer })
    }

    pub(super) fn load_part(&mut self, base: Value, index: u32) -> Value {
        let pointer = self.part(base, index);
        self.load(pointer)
    }

    pub(super) fn store(&mut self, pointer: Value, value: Value) {
        self.push(Statement::Store { pointer, value });
    }

    pub(super) fn when(&mut self, condition: Value, build: impl FnOnce(&mut Self)) {
        let accept = self.nested(build);
        self.push(Statement::If { condition, accept, reject: Block::new() });
    }

    pub(super) fn nested(&mut self, build: impl FnOnce(&mut Self)) -> Block {
        let outer = std::mem::take(&mut self.block);
        build(self);
        std::mem::replace(&mut self.block, outer)
    }

    pub(super) fn push(&mut self, statement: Statement) {
        self.keep(statement, self.span);
    }

    pub(super) fn keep(&mut self, statement: Statement, span: Span) {
        self.block.push(statement, span);
    }
}
