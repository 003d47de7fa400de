//! The pass that spreads a runtime-sized array over several bindings.
//!
//! Each access to an element becomes a call that finds its binding. Out of bounds, a load gives zero and a store
//! does nothing. The members before the array stay in the original variable.

use std::collections::HashMap;

use naga::{
    AddressSpace, AtomicFunction, BinaryOperator, Expression, Function, Handle, Module, Span, Statement, SwitchCase,
    SwitchValue, Type, TypeInner, VectorSize,
};

use super::builder::{Builder, Global, READ_WRITE, Value, Visitor, WORD, array, declare, declare_typed, intern, words};
use crate::shader::access::{Index, Step, Typed};
use crate::shader::{Entry, ShaderError};

/// How the elements of one variable are found. Sizes count elements, as powers of two.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Scheme {
    pub(crate) variable: String,
    pub(crate) bindings: u32,
    pub(crate) binding_bits: u32,
    /// With a page table. Without, the bindings hold neighbouring elements from the window's start on.
    pub(crate) page_bits: Option<u32>,
}

impl Scheme {
    pub(crate) fn binding(&self, index: u32) -> String {
        format!("gpumem_{}_{index}_of", self.variable)
    }

    /// A `vec4<u32>`: the first element that the bindings hold, how many they do, the array's length, and its pages.
    pub(crate) fn window(&self) -> String {
        format!("gpumem_{}_window", self.variable)
    }

    /// An `array<u32>` in three runs of one word a page: its place among the bindings' pages, then the
    /// marks that it was read, and that it was written.
    pub(crate) fn table(&self) -> String {
        format!("gpumem_{}_table", self.variable)
    }
}

struct Paged<'a> {
    scheme: &'a Scheme,
    bindings: Vec<Global>,
    window: Global,
    table: Option<Global>,
}

/// `entry` with the variables that `schemes` name. Up to `most_selected` bindings, a load reads each and does not branch.
pub(crate) fn page(entry: &Entry, schemes: &[Scheme], most_selected: usize) -> Result<Entry, ShaderError> {
    let mut module = entry.module.clone();
    let mut paged = HashMap::new();
    for (original, global) in entry.module.global_variables.iter() {
        let Some(scheme) = schemes.iter().find(|scheme| global.name.as_ref() == Some(&scheme.variable)) else {
            continue;
        };
        let elements = match &module.types[global.ty].inner {
            TypeInner::Struct { members, .. } => members.last().map_or(global.ty, |last| last.ty),
            _ => global.ty,
        };
        let mut binding = |index| {
            let binding = declare_typed(&mut module, &scheme.binding(index), global.space, elements);
            module.global_variables[binding].memory_decorations = global.memory_decorations;
            binding
        };
        let bindings = (0..scheme.bindings).map(&mut binding).collect();
        let table = array(&mut module, WORD, 0);
        let table = scheme.page_bits.map(|_| declare(&mut module, &scheme.table(), READ_WRITE, table));
        let window = declare(&mut module, &scheme.window(), AddressSpace::Uniform, words(VectorSize::Quad));
        paged.insert(original, Paged { scheme, bindings, window, table });
    }
    // Callees must come first, so the functions are laid out anew, each after its helpers.
    module.functions.clear();
    let mut moved: Vec<Handle<Function>> = Vec::new();
    for (handle, typed) in entry.functions() {
        let mut builder = Builder::new(&mut module, typed.function.clone());
        for (_, expression) in builder.function.expressions.iter_mut() {
            if let Expression::CallResult(function) = expression {
                *function = moved[function.index()];
            }
        }
        let mut pager = PagingPass { typed, paged: &paged, moved: &moved, most_selected, is_refused: false };
        // A pointer with a name, as in `let p = &a[i]`, would keep the original variable in use.
        builder.function.named_expressions.retain(|value, _| pager.paged(*value).is_none());
        builder.rebuild(&mut pager);
        if pager.is_refused {
            return Err(ShaderError::plain(
                "cooperative matrices cannot be loaded from or stored to a paged array".into(),
            ));
        }
        match handle {
            Some(_) => moved.push(builder.append()),
            None => builder.replace(None),
        }
    }
    entry.rewritten(module)
}

struct PagingPass<'a> {
    typed: Typed<'a>,
    paged: &'a HashMap<Global, Paged<'a>>,
    moved: &'a [Handle<Function>],
    most_selected: usize,
    is_refused: bool,
}

/// An access, with the caller's values.
#[derive(Clone, Copy)]
enum PagedOperation {
    Load(Value),
    Store(Value),
    Atomic { fun: AtomicFunction, value: Value, result: Option<Value> },
}

impl Visitor for PagingPass<'_> {
    fn statement(&mut self, builder: &mut Builder<'_>, mut statement: Statement, span: Span) {
        let is_replaced = match statement {
            Statement::Emit(ref range) => {
                for value in range.clone() {
                    if !self.expression(builder, value) {
                        builder.emit(value);
                    }
                }
                true
            }
            Statement::Store { pointer, value } => self.access(builder, pointer, PagedOperation::Store(value)),
            Statement::Atomic { pointer, fun, value, result } => {
                self.access(builder, pointer, PagedOperation::Atomic { fun, value, result })
            }
            Statement::Call { ref mut function, .. } => {
                *function = self.moved[function.index()];
                false
            }
            Statement::CooperativeStore { data, .. } => self.refuse_if_paged(data.pointer),
            _ => false,
        };
        if !is_replaced {
            builder.keep(statement, span);
        }
    }
}

impl<'a> PagingPass<'a> {
    fn paged(&self, pointer: Value) -> Option<&'a Paged<'a>> {
        let Expression::GlobalVariable(global) = self.typed.function.expressions[self.typed.chain(pointer).root] else {
            return None;
        };
        self.paged.get(&global)
    }

    fn refuse_if_paged(&mut self, pointer: Value) -> bool {
        self.is_refused |= self.paged(pointer).is_some();
        false
    }

    /// Whether `value` has become the result of a call.
    fn expression(&mut self, builder: &mut Builder<'_>, value: Value) -> bool {
        match self.typed.function.expressions[value] {
            Expression::Load { pointer } => self.access(builder, pointer, PagedOperation::Load(value)),
            Expression::ArrayLength(pointer) => self.paged(pointer).is_some_and(|paged| {
                let ty = intern(builder.module, WORD);
                let mut helper = helper(builder.module, Some(ty));
                let window = helper.global(paged.window);
                let len = helper.load_part(window, 2);
                helper.push(Statement::Return { value: Some(len) });
                let function = helper.append();
                call(builder, function, Vec::new(), Some(value));
                true
            }),
            Expression::CooperativeLoad { data, .. } => self.refuse_if_paged(data.pointer),
            _ => false,
        }
    }

    fn type_of(&self, module: &mut Module, value: Value) -> Handle<Type> {
        self.typed.info[value].ty.handle().unwrap_or_else(|| intern(module, self.typed.type_of(value).clone()))
    }

    /// Whether the access was to an element of a paged array, and has been replaced.
    fn access(&self, builder: &mut Builder<'_>, pointer: Value, operation: PagedOperation) -> bool {
        let chain = self.typed.chain(pointer);
        let first = chain.links.iter().position(|link| matches!(link.step, Step::Index { len: None, .. }));
        let Some((paged, links)) = self.paged(pointer).zip(first.map(|first| &chain.links[first..])) else {
            return false;
        };
        let result = match operation {
            PagedOperation::Load(result) => Some(result),
            PagedOperation::Store(_) => None,
            PagedOperation::Atomic { result, .. } => result,
        };
        let mut indices: Vec<Index> = links.iter().map(|link| link.index).collect();
        if let Index::Constant(index) = indices[0] {
            indices[0] = Index::Computed(builder.number(index));
        }
        let is_new = |value: Value| value.index() >= self.typed.function.expressions.len();
        let computed =
            indices.iter_mut().filter_map(|index| if let Index::Computed(value) = index { Some(value) } else { None });
        let mut computed: Vec<&mut Value> = computed.collect();
        computed
            .iter_mut()
            .filter(|value| !is_new(***value))
            .for_each(|value| **value = unsigned(builder, self.typed, **value));

        // From here on, each of the caller's values is swapped for the helper's parameter.
        let word = intern(builder.module, WORD);
        let result_type = result.map(|result| self.type_of(builder.module, result));
        let mut helper = helper(builder.module, result_type);
        let mut arguments = Vec::new();
        let mut operation = operation;
        let operands = match &mut operation {
            PagedOperation::Load(_) => Vec::new(),
            PagedOperation::Atomic { fun: AtomicFunction::Exchange { compare: Some(compare) }, value, .. } => {
                vec![value, compare]
            }
            PagedOperation::Store(value) | PagedOperation::Atomic { value, .. } => vec![value],
        };
        for (value, is_index) in
            computed.into_iter().map(|value| (value, true)).chain(operands.into_iter().map(|value| (value, false)))
        {
            let ty = if is_index { word } else { self.type_of(helper.module, *value) };
            arguments.push(std::mem::replace(value, helper.argument(ty, None)));
        }
        let is_plain = matches!(self.typed.pointee(pointer), TypeInner::Scalar(_) | TypeInner::Vector { .. });
        let selects =
            is_plain && matches!(operation, PagedOperation::Load(_)) && paged.bindings.len() <= self.most_selected;
        PagedAccess { paged, indices, operation, result_type }.write(&mut helper, selects);
        let function = helper.append();
        call(builder, function, arguments, result);
        true
    }
}

fn helper(module: &mut Module, result: Option<Handle<Type>>) -> Builder<'_> {
    Builder::new(
        module,
        Function { result: result.map(|ty| naga::FunctionResult { ty, binding: None }), ..Function::default() },
    )
}

/// The expression `result` keeps its handle, so its users need no change.
fn call(builder: &mut Builder<'_>, function: Handle<Function>, arguments: Vec<Value>, result: Option<Value>) {
    if let Some(result) = result {
        builder.function.expressions[result] = Expression::CallResult(function);
    }
    builder.push(Statement::Call { function, arguments, result });
}

/// One access, in terms of its helper's parameters.
struct PagedAccess<'a> {
    paged: &'a Paged<'a>,
    /// The element, and then the way into it.
    indices: Vec<Index>,
    operation: PagedOperation,
    result_type: Option<Handle<Type>>,
}

impl PagedAccess<'_> {
    fn write(&self, builder: &mut Builder<'_>, selects: bool) {
        let Index::Computed(element) = self.indices[0] else { unreachable!("the element is always a parameter") };
        let window = builder.global(self.paged.window);
        let [first, count] = [0, 1].map(|part| builder.load_part(window, part));
        let element = builder.binary(BinaryOperator::Subtract, element, first);
        let is_inside = builder.binary(BinaryOperator::Less, element, count);
        let result = self.result_type.map(|ty| builder.local(ty));
        builder.when(is_inside, |builder| {
            let (binding, within) = self.locate(builder, window, element);
            let keep = |builder: &mut Builder<'_>, value: Option<Value>| {
                result.zip(value).into_iter().for_each(|(result, value)| builder.store(result, value))
            };
            if selects || self.paged.bindings.len() == 1 {
                let value = self.in_each(builder, binding, within);
                return keep(builder, value);
            }
            let last = self.paged.bindings.len() as u32 - 1;
            let case = |(global, index): (&Global, u32)| SwitchCase {
                value: if index == last { SwitchValue::Default } else { SwitchValue::U32(index) },
                body: builder.nested(|builder| {
                    let value = self.in_binding(builder, *global, within);
                    keep(builder, value);
                }),
                fall_through: false,
            };
            let cases = self.paged.bindings.iter().zip(0..).map(case).collect();
            builder.push(Statement::Switch { selector: binding, cases });
        });
        let value = result.map(|result| builder.load(result));
        builder.push(Statement::Return { value });
    }

    /// The binding that holds an element, and its index there. With a table, this also marks its page.
    fn locate(&self, builder: &mut Builder<'_>, window: Value, element: Value) -> (Value, Value) {
        let split = |builder: &mut Builder<'_>, value, bits: u32| {
            (
                builder.by(BinaryOperator::ShiftRight, value, bits),
                builder.by(BinaryOperator::And, value, (1 << bits) - 1),
            )
        };
        let Scheme { binding_bits, page_bits, bindings, .. } = *self.paged.scheme;
        let Some((table, page_bits)) = self.paged.table.zip(page_bits) else {
            return if bindings == 1 { (element, element) } else { split(builder, element, binding_bits) };
        };
        let table = builder.global(table);
        let pages = builder.load_part(window, 3);
        let (page, in_page) = split(builder, element, page_bits);
        let run = builder.number(if matches!(self.operation, PagedOperation::Load(_)) { 1 } else { 2 });
        let one = builder.number(1);
        let mark = builder.scaled_onto(pages, run, page);
        let [mark, place] = [mark, page].map(|index| builder.element(table, index));
        // Only once, or every lane would keep taking the line from the others.
        let marked = builder.load(mark);
        let is_new = builder.binary(BinaryOperator::NotEqual, marked, one);
        builder.when(is_new, |builder| builder.store(mark, one));
        let place = builder.load(place);
        let (binding, frame) = split(builder, place, binding_bits - page_bits);
        let page_len = builder.number(1 << page_bits);
        (binding, builder.scaled_onto(frame, page_len, in_page))
    }

    /// Loads from every binding, the wrong ones at their first element, and selects.
    fn in_each(&self, builder: &mut Builder<'_>, binding: Value, within: Value) -> Option<Value> {
        if let [only] = self.paged.bindings[..] {
            return self.in_binding(builder, only, within);
        }
        let zero = builder.number(0);
        let mut chosen = None;
        for (global, index) in self.paged.bindings.iter().zip(0..) {
            let is_here = builder.by(BinaryOperator::Equal, binding, index);
            let index = builder.select(zero, within, is_here);
            let value = self.in_binding(builder, *global, index)?;
            chosen = Some(chosen.map_or(value, |other| builder.select(other, value, is_here)));
        }
        chosen
    }

    fn in_binding(&self, builder: &mut Builder<'_>, global: Global, within: Value) -> Option<Value> {
        let elements = builder.global(global);
        let element = builder.element(elements, within);
        let pointer = self.indices[1..].iter().fold(element, |base, index| match *index {
            Index::Constant(index) => builder.part(base, index),
            Index::Computed(index) => builder.element(base, index),
        });
        match self.operation {
            PagedOperation::Load(_) => Some(builder.load(pointer)),
            PagedOperation::Store(value) => {
                builder.store(pointer, value);
                None
            }
            PagedOperation::Atomic { fun, value, .. } => {
                let comparison = matches!(fun, AtomicFunction::Exchange { compare: Some(_) });
                let result = self.result_type.map(|ty| builder.value(Expression::AtomicResult { ty, comparison }));
                builder.push(Statement::Atomic { pointer, fun, value, result });
                result
            }
        }
    }
}

/// An index as a `u32`. A negative one becomes huge.
fn unsigned(builder: &mut Builder<'_>, typed: Typed<'_>, index: Value) -> Value {
    if typed.type_of(index).scalar() == Some(naga::Scalar::U32) {
        index
    } else {
        builder.convert(index, naga::Scalar::U32)
    }
}
