//! Turns an entry point into a [`Program`]. Vectors, matrices and structs become lists of scalars, calls are written
//! out, and pointers are resolved.

mod arithmetic;
mod cooperative;
mod cube;
mod expression;
mod math;
mod packing;
mod pointer;
mod sample;
mod statement;
mod subgroup;
mod texture;
mod variables;

use std::collections::HashMap;
use std::rc::Rc;

use naga::{Expression, Function, Handle, Module, Scalar, Span, TypeInner};

use super::facts::{CONSTANT, Graph, Node};
use super::grid::check_subgroup_size;
use super::mask::MAX_INVOCATIONS;
use super::program::{BlockId, Class, Instruction, Preset, Program, Register};
use super::resources::Resources;
use crate::gpu::{Error, Result};
use crate::memory::Sampling;
use crate::shader::access::{Typed, parts};
use crate::shader::flow::Flow;
use crate::shader::{Entry, on_deep_stack};
use pointer::{GuardedLoad, Pointer, SiteKey};
use texture::TextureHandle;

/// One number in every invocation.
#[derive(Clone, Copy)]
struct Value {
    register: Register,
    scalar: Scalar,
    node: Node,
    /// Its bits, if it is a constant.
    known: Option<u64>,
}

/// What an expression stands for.
#[derive(Clone)]
enum Lowered {
    /// Its numbers, in the order that they have in memory.
    Data(Rc<[Value]>),
    Pointer(Rc<Pointer>),
    Texture(Rc<TextureHandle>),
    Sampler(Sampling),
    /// A binding array, all of whose elements are this one.
    Bindings(Rc<Lowered>),
}

/// One call of a function.
struct Frame<'a> {
    handle: Option<Handle<Function>>,
    typed: Typed<'a>,
    flow: Rc<Flow>,
    expressions: Vec<Option<Lowered>>,
    arguments: Vec<Lowered>,
    locals: Vec<Rc<Pointer>>,
    /// Where `return` leaves its value.
    result: Rc<[Value]>,
}

/// How many statements of each kind have been lowered, to tell what a stretch of code holds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Exits {
    breaks: u32,
    continues: u32,
    returns: u32,
}

struct Lowering<'a> {
    entry: &'a Entry,
    module: &'a Module,
    resources: &'a Resources,
    program: Program,
    graph: Graph,
    frame: Frame<'a>,
    flows: HashMap<Option<Handle<Function>>, Rc<Flow>>,
    globals: Vec<Lowered>,
    /// Positions in the program's variables, for what is not global.
    local_variables: HashMap<variables::LocalKey, usize>,
    constants: HashMap<Handle<naga::Constant>, Rc<[Value]>>,
    presets: HashMap<(Preset, bool), i32>,
    sites: HashMap<SiteKey, usize>,
    /// The block that is being built.
    instructions: Vec<Instruction>,
    guarded_loads: Vec<GuardedLoad>,
    /// Registers are taken as from a stack, and given back at the end of each block.
    next_register: i32,
    /// What decides whether this place is reached.
    control: Node,
    span: Span,
    exits: Exits,
    barriers: u32,
    atomic_reads: u32,
    is_in_texture_unit: bool,
}

pub(crate) fn lower(entry: &Entry, resources: &Resources, subgroup_size: u32) -> Result<Program> {
    check_subgroup_size(subgroup_size)?;
    let invocations = entry.workgroup_size.iter().fold(1_u64, |all, extent| all.saturating_mul((*extent).into()));
    if invocations > MAX_INVOCATIONS as u64 {
        return Err(unsupported(&format!("a workgroup of more than {MAX_INVOCATIONS} invocations")));
    }
    let lower_here = || Lowering::new(entry, resources, subgroup_size).entry_point();
    if entry.nests_deeply() { on_deep_stack(lower_here) } else { lower_here() }
}

fn unsupported(what: &str) -> Error {
    Error::Unsupported(format!("the emulator cannot run {what}"))
}

impl<'a> Lowering<'a> {
    fn new(entry: &'a Entry, resources: &'a Resources, subgroup_size: u32) -> Self {
        let typed = entry.typed(None);
        let flow = Rc::new(Flow::of(typed.function));
        Self {
            entry,
            module: typed.module,
            resources,
            program: Program {
                workgroup_size: entry.workgroup_size,
                subgroup_size: subgroup_size as usize,
                ..Program::default()
            },
            graph: Graph::new(),
            frame: Frame::new(None, typed, flow, Vec::new(), Rc::default()),
            flows: HashMap::new(),
            globals: Vec::new(),
            local_variables: HashMap::new(),
            constants: HashMap::new(),
            presets: HashMap::new(),
            sites: HashMap::new(),
            instructions: Vec::new(),
            guarded_loads: Vec::new(),
            next_register: 0,
            control: CONSTANT,
            span: Span::UNDEFINED,
            exits: Exits::default(),
            barriers: 0,
            atomic_reads: 0,
            is_in_texture_unit: false,
        }
    }

    fn entry_point(mut self) -> Result<Program> {
        // The machine looks for these first among the presets.
        for axis in 0..3 {
            self.preset(Preset::WorkgroupId { axis }, Scalar::U32, CONSTANT);
        }
        self.nested(|this| {
            this.declare_globals()?;
            this.frame.arguments = this.builtin_arguments()?;
            this.function_body()
        })?;
        self.graph.conclude(&mut self.program);
        Ok(self.program)
    }

    fn push(&mut self, instruction: Instruction) {
        self.instructions.push(instruction);
    }

    /// A block of what `fill` pushes. Its registers are free again afterwards.
    fn nested(&mut self, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<BlockId> {
        let first_register = self.next_register;
        let block = self.nested_keeping_registers(fill)?;
        self.next_register = first_register;
        Ok(block)
    }

    fn nested_keeping_registers(&mut self, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<BlockId> {
        let outer = std::mem::take(&mut self.instructions);
        let outer_loads = std::mem::take(&mut self.guarded_loads);
        fill(self)?;
        self.guarded_loads = outer_loads;
        self.program.blocks.push(std::mem::replace(&mut self.instructions, outer));
        Ok(BlockId(self.program.blocks.len() - 1))
    }

    /// For addressing, filtering and converting texels, which cost a GPU no instructions.
    fn in_texture_unit<T>(&mut self, fill: impl FnOnce(&mut Self) -> T) -> T {
        self.is_in_texture_unit = true;
        let result = fill(self);
        self.is_in_texture_unit = false;
        result
    }

    fn temporary(&mut self, scalar: Scalar, node: Node) -> Value {
        let class = Class::of(scalar);
        let register = Register { index: self.next_register, class };
        self.next_register += 1 + i32::from(class.is_wide());
        self.program.temporary_registers = self.program.temporary_registers.max(self.next_register as usize);
        Value { register, scalar, node, known: None }
    }

    fn preset(&mut self, preset: Preset, scalar: Scalar, node: Node) -> Value {
        let class = Class::of(scalar);
        let program = &mut self.program;
        let index = *self.presets.entry((preset, class.is_wide())).or_insert_with(|| {
            program.preset_registers += 1 + usize::from(class.is_wide());
            let index = -(program.preset_registers as i32);
            program.presets.push((Register { index, class }, preset));
            index
        });
        let known = if let Preset::Bits(bits) = preset { Some(bits) } else { None };
        Value { register: Register { index, class }, scalar, node, known }
    }

    fn constant_bits(&mut self, scalar: Scalar, bits: u64) -> Value {
        self.preset(Preset::Bits(bits), scalar, CONSTANT)
    }

    /// `number` as a constant of the type `scalar`.
    fn constant(&mut self, scalar: Scalar, number: f64) -> Value {
        let bits = match Class::of(scalar) {
            Class::F32 => (number as f32).to_bits().into(),
            Class::F64 => number.to_bits(),
            Class::I32 => u64::from(number as i32 as u32),
            Class::I64 => number as i64 as u64,
            Class::U32 | Class::U64 => number as u64,
        };
        self.constant_bits(scalar, bits)
    }

    fn word(&mut self, number: u32) -> Value {
        self.constant_bits(Scalar::U32, number.into())
    }

    /// The numbers of a type, each with its offset in memory.
    fn leaves(&self, inner: &TypeInner) -> Vec<(u32, Scalar)> {
        match *inner {
            TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar) => vec![(0, scalar)],
            TypeInner::CooperativeMatrix { columns, rows, scalar, .. } => {
                let held = (columns as u32 * rows as u32).div_ceil(self.matrix_holders() as u32);
                (0..held).map(|index| (index * u32::from(scalar.width), scalar)).collect()
            }
            _ => {
                let mut leaves = Vec::new();
                for (start, part) in parts(self.module, inner) {
                    leaves.extend(self.leaves(&part).into_iter().map(|(within, scalar)| (start + within, scalar)));
                }
                leaves
            }
        }
    }

    fn zeros(&mut self, inner: &TypeInner) -> Vec<Value> {
        self.leaves(inner).into_iter().map(|(_, scalar)| self.constant_bits(scalar, 0)).collect()
    }

    /// Registers for a variable of the type `inner`.
    fn variable_registers(&mut self, inner: &TypeInner) -> Vec<Value> {
        let leaves = self.leaves(inner);
        let mut registers = Vec::new();
        for (_, scalar) in leaves {
            let node = self.graph.node([], super::facts::Dependence::Data);
            registers.push(self.temporary(scalar, node));
        }
        registers
    }

    fn type_of(&self, expression: Handle<Expression>) -> &'a TypeInner {
        self.frame.typed.type_of(expression)
    }
}

impl<'a> Frame<'a> {
    fn new(
        handle: Option<Handle<Function>>,
        typed: Typed<'a>,
        flow: Rc<Flow>,
        arguments: Vec<Lowered>,
        result: Rc<[Value]>,
    ) -> Self {
        let expressions = vec![None; typed.function.expressions.len()];
        Self { handle, typed, flow, expressions, arguments, locals: Vec::new(), result }
    }
}

impl From<Vec<Value>> for Lowered {
    fn from(values: Vec<Value>) -> Self {
        Self::Data(values.into())
    }
}
