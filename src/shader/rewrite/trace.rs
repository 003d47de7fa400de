//! The pass that makes a kernel record its own accesses, in the form that [`sites`](crate::shader::sites) describes.

use std::collections::HashMap;

use naga::{
    AddressSpace, BinaryOperator, BuiltIn, Expression, Function, Handle, MathFunction, Module, Span, Statement,
    TypeInner, VectorSize,
};

use super::builder::{Builder, READ_WRITE, Value, Visitor, WORD, array, declare, intern, words, wrap};
use super::record::{Address, TraceWriter};
use crate::shader::access::{AccessChain, Piece, Step, Typed};
use crate::shader::flow::{Flow, Gate};
use crate::shader::sites::{AccessSite, Format, Legend, MemorySpace, Op, SUBGROUP_SHIFT, TraceEvent, TracedVariable};
use crate::shader::{Entry, ShaderError};

/// The `array<u32>` that takes the trace: for each workgroup, rows of one word an invocation.
pub(crate) const TRACE: &str = "gpumem_trace";
/// A `vec2<u32>`: the first workgroup that has rows, and how many each has. The last row takes what overflows.
pub(crate) const ROOM: &str = "gpumem_room";

/// Leaves room for a 64 KiB offset.
const FEW_ID_BITS: u32 = 12;
const MOST_ID_BITS: u32 = 22;

/// What takes ids in a function, in order.
enum Item {
    TraceEvent(TraceEvent),
    /// An access to whichever texture is passed as this argument.
    ThroughArgument {
        site: usize,
        argument: u32,
    },
    Call {
        function: Handle<Function>,
        arguments: Vec<Expression>,
    },
}

#[derive(Default)]
struct Outline {
    items: Vec<Item>,
    ids: u32,
}

/// `entry` with two more variables, [`TRACE`] and [`ROOM`]. It needs, changes and leaves the same memory.
pub(crate) fn trace(entry: &Entry) -> Result<(Entry, Legend), ShaderError> {
    let mut id_bits = FEW_ID_BITS;
    loop {
        let (module, mut legend, outlines) = instrument(entry, Format { id_shift: 32 - id_bits });
        let main = outlines.last().expect("the entry point comes last");
        // The id of all ones is kept to mean that a lane has ended.
        match u32::BITS - main.ids.leading_zeros() {
            needed if needed <= id_bits => {
                expand(&entry.module, &outlines, main, &[], &mut legend, &mut HashMap::new());
                return Ok((entry.rewritten(module)?, legend));
            }
            needed @ ..=MOST_ID_BITS => id_bits = needed,
            _ => {
                return Err(ShaderError::plain(format!(
                    "with its calls written out, it has over {} accesses",
                    1 << MOST_ID_BITS
                )));
            }
        }
    }
}

fn instrument(entry: &Entry, format: Format) -> (Module, Legend, Vec<Outline>) {
    let mut module = entry.module.clone();
    let mut legend = Legend { format, ..Legend::default() };
    let mut outlines = Vec::new();
    let trace = array(&mut module, WORD, 0);
    let recorder = TraceWriter {
        trace: declare(&mut module, TRACE, READ_WRITE, trace),
        column: declare(&mut module, "gpumem_column", AddressSpace::Private, WORD),
        row: declare(&mut module, "gpumem_row", AddressSpace::Private, WORD),
        last_row: declare(&mut module, "gpumem_last_row", AddressSpace::Private, WORD),
        invocations: entry.invocations(),
        format,
    };
    for (handle, typed) in entry.functions() {
        let mut builder = Builder::new(&mut module, typed.function.clone());
        let flow = Flow::of(typed.module, typed.function);
        let word = intern(builder.module, WORD);
        let base = builder.argument(word, None);
        let mut tracer = TracingPass {
            typed,
            flow,
            recorder,
            base,
            legend: &mut legend,
            callees: &outlines,
            outline: Default::default(),
            loops: Default::default(),
            waiting: Default::default(),
        };
        builder.rebuild(&mut tracer);
        builder.replace(handle);
        let outline = tracer.outline;
        outlines.push(outline);
    }
    legend.uses_subgroups = entry.uses_subgroups();
    wrap(&mut module, |builder, function, mut arguments| {
        open_column(builder, recorder);
        arguments.push(builder.number(0));
        builder.push(Statement::Call { function, arguments, result: None });
        write_header(builder, recorder, legend.uses_subgroups);
    });
    (module, legend, outlines)
}

fn open_column(builder: &mut Builder<'_>, recorder: TraceWriter) {
    let room = declare(builder.module, ROOM, AddressSpace::Uniform, words(VectorSize::Bi));
    let room = builder.global(room);
    let [first, rows] = [0, 1].map(|index| builder.load_part(room, index));
    let [group, groups] = [BuiltIn::WorkGroupId, BuiltIn::NumWorkGroups].map(|builtin| {
        let vector = builder.builtin(builtin, words(VectorSize::Tri));
        [0, 1, 2].map(|axis| builder.part(vector, axis))
    });
    let layer = builder.scaled_onto(group[2], groups[1], group[1]);
    let linear = builder.scaled_onto(layer, groups[0], group[0]);
    let slot = builder.binary(BinaryOperator::Subtract, linear, first);
    let lane = builder.builtin(BuiltIn::LocalInvocationIndex, WORD);
    let words_a_group = builder.by(BinaryOperator::Multiply, rows, recorder.invocations);
    let starts = [
        (recorder.column, builder.scaled_onto(slot, words_a_group, lane)),
        (recorder.row, builder.number(1)),
        (recorder.last_row, builder.by(BinaryOperator::Subtract, rows, 1)),
    ];
    for (global, value) in starts {
        let pointer = builder.global(global);
        builder.store(pointer, value);
    }
}

fn write_header(builder: &mut Builder<'_>, recorder: TraceWriter, uses_subgroups: bool) {
    let row = TraceWriter::read(builder, recorder.row);
    let most = builder.number((1 << SUBGROUP_SHIFT) - 1);
    let mut header = builder.math(MathFunction::Min, row, &[most]);
    if uses_subgroups {
        let size = builder.builtin(BuiltIn::SubgroupSize, WORD);
        let bits = builder.math(MathFunction::FirstLeadingBit, size, &[]);
        let scale = builder.number(1 << SUBGROUP_SHIFT);
        header = builder.scaled_onto(bits, scale, header);
    }
    let column = TraceWriter::read(builder, recorder.column);
    recorder.overwrite(builder, column, header);
}

/// Lists the events of one call. `textures` are the places that its arguments stand for.
fn expand(
    module: &Module,
    outlines: &[Outline],
    outline: &Outline,
    textures: &[Option<usize>],
    legend: &mut Legend,
    copies: &mut HashMap<(usize, usize), usize>,
) {
    let base = legend.events.len() as u32;
    for item in &outline.items {
        match *item {
            Item::TraceEvent(TraceEvent::IterationEnd { first }) => {
                legend.events.push(TraceEvent::IterationEnd { first: base + first })
            }
            Item::TraceEvent(event) => legend.events.push(event),
            Item::ThroughArgument { site, argument } => {
                let place = textures[argument as usize].unwrap_or(legend.sites[site].place);
                let site = *copies.entry((site, place)).or_insert_with(|| {
                    legend.sites.push(AccessSite { place, ..legend.sites[site].clone() });
                    legend.sites.len() - 1
                });
                legend.events.push(TraceEvent::Access(site));
            }
            Item::Call { function, ref arguments } if outlines[function.index()].ids > 0 => {
                let texture = |argument: &Expression| match *argument {
                    Expression::FunctionArgument(outer) => textures.get(outer as usize).copied().flatten(),
                    Expression::GlobalVariable(global) => {
                        let name = module.global_variables[global].name.clone()?;
                        Some(place_of(legend, TracedVariable { name, space: MemorySpace::Texture, bytes: None }))
                    }
                    _ => None,
                };
                let textures: Vec<_> = arguments.iter().map(texture).collect();
                expand(module, outlines, &outlines[function.index()], &textures, legend, copies);
            }
            Item::Call { .. } => {}
        }
    }
}

fn place_of(legend: &mut Legend, place: TracedVariable) -> usize {
    legend.places.iter().position(|known| *known == place).unwrap_or_else(|| {
        legend.places.push(place);
        legend.places.len() - 1
    })
}

/// A load that counts as discarded until a way through `select`s turns out to be open.
struct Waiting {
    way: Vec<Gate>,
    slot: Value,
    word: Value,
}

struct OpenLoop {
    first_id: u32,
    depth: u32,
    /// Whether iterations can differ in their events. If not, lanes keep in step with no event to end one.
    is_uneven: bool,
}

struct TracingPass<'a> {
    typed: Typed<'a>,
    flow: Flow,
    recorder: TraceWriter,
    /// The first id of this call, shifted into place.
    base: Value,
    legend: &'a mut Legend,
    callees: &'a [Outline],
    outline: Outline,
    loops: Vec<OpenLoop>,
    waiting: Vec<Waiting>,
}

/// What an access does besides its address.
#[derive(Clone, Copy)]
enum TracedOperation {
    /// With the loaded value, where a `select` might discard it.
    Load(Option<Value>),
    Store(Value),
    Atomic,
}

impl Visitor for TracingPass<'_> {
    fn statement(&mut self, builder: &mut Builder<'_>, mut statement: Statement, span: Span) {
        match statement {
            Statement::Emit(ref range) => {
                let values = range.clone();
                builder.keep(statement, span);
                return values.for_each(|value| self.expression(builder, value));
            }
            Statement::Store { pointer, value } => self.access(builder, pointer, span, TracedOperation::Store(value)),
            Statement::Atomic { pointer, .. } => self.access(builder, pointer, span, TracedOperation::Atomic),
            Statement::ImageStore { image, coordinate, value, .. } => {
                self.texel(builder, image, coordinate, None, span, TracedOperation::Store(value))
            }
            Statement::ImageAtomic { image, coordinate, .. } => {
                self.texel(builder, image, coordinate, None, span, TracedOperation::Atomic)
            }
            Statement::ControlBarrier(orders) => self.mark(builder, TraceEvent::Barrier { orders, span }),
            Statement::WorkGroupUniformLoad { pointer, .. } => {
                let barrier = TraceEvent::Barrier { orders: naga::Barrier::WORK_GROUP, span };
                self.mark(builder, barrier);
                self.access(builder, pointer, span, TracedOperation::Load(None));
                self.mark(builder, barrier);
            }
            Statement::Call { function, ref mut arguments, .. } => {
                let passed =
                    arguments.iter().map(|argument| self.typed.function.expressions[*argument].clone()).collect();
                arguments.push(self.take_ids(
                    builder,
                    Item::Call { function, arguments: passed },
                    self.callees[function.index()].ids,
                ));
            }
            Statement::Continue => self.loops.last_mut().into_iter().for_each(|open| open.is_uneven = true),
            Statement::CooperativeStore { .. } => self.legend.untraced.push((span, "a cooperative store")),
            Statement::RayQuery { .. } => self.legend.untraced.push((span, "a ray query")),
            _ => {}
        }
        builder.keep(statement, span);
    }

    fn loop_starts(&mut self, depth: u32) {
        self.loops.push(OpenLoop { first_id: self.outline.ids, depth, is_uneven: false });
    }

    fn iteration_ends(&mut self, builder: &mut Builder<'_>) {
        if let Some(open) = self.loops.pop().filter(|open| open.is_uneven && open.first_id < self.outline.ids) {
            self.mark(builder, TraceEvent::IterationEnd { first: open.first_id });
        }
    }
}

impl TracingPass<'_> {
    /// The first of `count` new ids, shifted into place.
    fn take_ids(&mut self, builder: &mut Builder<'_>, item: Item, count: u32) -> Value {
        let first = self.outline.ids;
        let is_call = matches!(item, Item::Call { .. });
        self.loops.iter_mut().for_each(|open| open.is_uneven |= count > 0 && (is_call || open.depth < builder.depth));
        self.outline.items.push(item);
        self.outline.ids = first.saturating_add(count);
        builder.by(BinaryOperator::Add, self.base, first << self.recorder.format.id_shift)
    }

    fn mark(&mut self, builder: &mut Builder<'_>, event: TraceEvent) {
        let word = self.take_ids(builder, Item::TraceEvent(event), 1);
        self.recorder.append(builder, word);
    }

    fn expression(&mut self, builder: &mut Builder<'_>, value: Value) {
        let function = self.typed.function;
        let load = TracedOperation::Load(Some(value));
        let span = function.expressions.get_span(value);
        match function.expressions[value] {
            Expression::Load { pointer } => {
                // naga gives a load the span of its pointer, which a `let` or a parameter may have named elsewhere.
                let is_elsewhere =
                    function.named_expressions.contains_key(&pointer) && self.flow.first_use(value).is_defined();
                self.access(builder, pointer, if is_elsewhere { self.flow.first_use(value) } else { span }, load);
            }
            Expression::Access { .. } if self.typed.type_of(value).pointer_space().is_none() => {
                self.access(builder, value, span, load)
            }
            Expression::ImageLoad { image, coordinate, level, .. } => {
                self.texel(builder, image, coordinate, level, span, load)
            }
            Expression::ImageSample { image, coordinate, .. } => {
                self.texel(builder, image, coordinate, None, span, load)
            }
            Expression::CooperativeLoad { .. } => self.legend.untraced.push((span, "a cooperative load")),
            Expression::Select { .. } => {
                for Waiting { way, slot, word } in
                    self.waiting.extract_if(.., |load| load.way.last().is_some_and(|gate| gate.select == value))
                {
                    self.recorder.overwrite_if_open(builder, self.typed, &way, slot, word);
                }
            }
            _ => {}
        }
    }

    fn place(&self, root: Value) -> TracedVariable {
        let Typed { module, function, .. } = self.typed;
        let (name, space) = match function.expressions[root] {
            Expression::GlobalVariable(global) => {
                (module.global_variables[global].name.clone(), Some(module.global_variables[global].space))
            }
            Expression::LocalVariable(local) => (function.local_variables[local].name.clone(), None),
            Expression::FunctionArgument(index) => (function.arguments[index as usize].name.clone(), None),
            Expression::Constant(constant) => (module.constants[constant].name.clone(), Some(AddressSpace::Uniform)),
            _ => (function.named_expressions.get(&root).cloned(), None),
        };
        let inner = self.typed.pointee(root);
        let space = match space {
            _ if matches!(inner, TypeInner::Image { .. }) => MemorySpace::Texture,
            Some(AddressSpace::Storage { .. }) => MemorySpace::Global,
            Some(AddressSpace::WorkGroup) => MemorySpace::Shared,
            Some(AddressSpace::Uniform | AddressSpace::Immediate) => MemorySpace::Constant,
            _ => MemorySpace::Local,
        };
        let is_fixed = space != MemorySpace::Texture && !inner.is_dynamically_sized(&module.types);
        TracedVariable {
            name: name.unwrap_or_else(|| "a value".into()),
            space,
            bytes: is_fixed.then(|| inner.size(module.to_ctx())),
        }
    }

    /// `accessed` is a pointer, or a part of a value.
    fn access(&mut self, builder: &mut Builder<'_>, accessed: Value, span: Span, operation: TracedOperation) {
        let module = self.typed.module;
        let chain = self.typed.chain(accessed);
        let inner = self.typed.pointee(accessed);
        let place = self.place(chain.root);
        let is_indexed = chain.computed().next().is_some();
        if place.space == MemorySpace::Local && !is_indexed {
            return;
        }
        let bytes = inner.size(module.to_ctx());
        let vector_bytes = self.written_vector_bytes(&chain, operation);
        let grain_bytes = vector_bytes.unwrap_or(bytes | chain.constant_bytes() | chain.alignment_bytes());
        let site = AccessSite {
            span,
            op: Op::Load,
            path: chain.links.iter().map(|link| link.step.clone()).collect(),
            bytes,
            pieces: chain.pieces(module, &inner),
            vector_bytes,
            grain_bytes: 1 << grain_bytes.trailing_zeros(),
            is_indexed,
            index_is_from_data: chain.computed().any(|index| self.flow.is_from_data(index)),
            is_wide: place.bytes.is_none_or(|bytes| bytes > 1 << self.recorder.format.offset_bits()),
            has_value: false,
            place: place_of(self.legend, place),
        };
        let address = Address::in_memory(builder, self.typed, &chain);
        self.record(
            builder,
            site,
            None,
            address,
            if matches!(inner, TypeInner::Atomic(_)) { TracedOperation::Atomic } else { operation },
        );
    }

    fn written_vector_bytes(&self, chain: &AccessChain, operation: TracedOperation) -> Option<u32> {
        let last = chain.links.last().filter(|_| matches!(operation, TracedOperation::Store(_)))?;
        let Step::Index { stride_bytes, len, .. } = last.step else { return None };
        matches!(self.typed.pointee(last.base), TypeInner::Vector { .. }).then_some(stride_bytes * len?)
    }

    fn texel(
        &mut self,
        builder: &mut Builder<'_>,
        image: Value,
        coordinate: Value,
        level: Option<Value>,
        span: Span,
        operation: TracedOperation,
    ) {
        let site = AccessSite {
            span,
            place: place_of(self.legend, self.place(image)),
            op: Op::Load,
            path: Vec::new(),
            bytes: 4,
            pieces: vec![Piece { offset_bytes: 0, bytes: 4 }],
            vector_bytes: None,
            grain_bytes: 4,
            is_indexed: true,
            index_is_from_data: self.flow.is_from_data(coordinate),
            is_wide: true,
            has_value: false,
        };
        let argument = if let Expression::FunctionArgument(index) = self.typed.function.expressions[image] {
            Some(index)
        } else {
            None
        };
        let address = Address::in_texture(builder, self.typed, image, coordinate, level);
        self.record(builder, site, argument, address, operation);
    }

    fn record(
        &mut self,
        builder: &mut Builder<'_>,
        mut site: AccessSite,
        argument: Option<u32>,
        address: Address,
        operation: TracedOperation,
    ) {
        let can_race = self.legend.places[site.place].space != MemorySpace::Local;
        let (op, stored, ways) = match operation {
            TracedOperation::Load(value) => {
                (Op::Load, None, value.and_then(|value| self.flow.gates(value)).map(<[_]>::to_vec))
            }
            TracedOperation::Store(value) => {
                (Op::Store, can_race.then(|| super::record::digest(builder, self.typed, value)).flatten(), None)
            }
            TracedOperation::Atomic => (Op::Atomic, None, None),
        };
        site.op = op;
        site.has_value = stored.is_some();
        let index = self.legend.sites.len();
        let is_wide = site.is_wide;
        self.legend.sites.push(site);
        let item = argument.map_or(Item::TraceEvent(TraceEvent::Access(index)), |argument| Item::ThroughArgument {
            site: index,
            argument,
        });
        let id = self.take_ids(builder, item, 1);
        let (word, offset) = address.encode(builder, id, self.recorder.format, is_wide);
        let first =
            if ways.is_some() { builder.by(BinaryOperator::Add, word, self.recorder.format.discarded()) } else { word };
        let slot = self.recorder.append(builder, first);
        self.waiting.extend(ways.into_iter().flatten().map(|way| Waiting { way, slot, word }));
        for word in offset.into_iter().chain(stored) {
            self.recorder.append(builder, word);
        }
    }
}
