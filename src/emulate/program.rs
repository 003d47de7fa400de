//! A kernel as scalar operations on registers, for one launch and one width of subgroup.

use naga::{Barrier, BinaryOperator, MathFunction, Span, UnaryOperator};

use super::functions::{BitsFn, LaneFn, Operands};
use super::sites::{AccessSite, Op, Storage, TrackedVariable};

/// How a register's bits are read. Narrower numbers are kept widened, and a `bool` is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Class {
    U32,
    I32,
    F32,
    U64,
    I64,
    F64,
}

impl Class {
    pub(crate) fn of(scalar: naga::Scalar) -> Self {
        use naga::ScalarKind::{Float, Sint};
        match (scalar.kind, scalar.width) {
            (Float, 8) => Self::F64,
            (Float, _) => Self::F32,
            (Sint, 8) => Self::I64,
            (Sint, _) => Self::I32,
            (_, 8) => Self::U64,
            _ => Self::U32,
        }
    }

    pub(crate) fn is_wide(self) -> bool {
        matches!(self, Self::U64 | Self::I64 | Self::F64)
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The number that `bits` stand for, rounded if need be.
    pub(crate) fn number(self, bits: u64) -> f64 {
        match self {
            Self::U32 | Self::U64 => bits as f64,
            Self::I32 => (bits as i32).into(),
            Self::I64 => bits as i64 as f64,
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
        }
    }
}

/// One value for each invocation. A wide one takes two indices. Those below 0 are set before the program starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Register {
    pub(crate) index: i32,
    pub(crate) class: Class,
}

/// What a register is set to before the program starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Preset {
    Bits(u64),
    LocalIndex,
    LocalId { axis: usize },
    WorkgroupId { axis: usize },
    SubgroupId,
    SubgroupLane,
}

/// A position in [`Program::blocks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BlockId(pub(crate) usize);

pub(crate) enum Instruction {
    Compute(Computation),
    /// Marks `target` with `origin` in the lanes where `test` gives true. The test's target is scratch.
    Flag {
        test: Computation,
        target: Register,
    },
    /// Only in active lanes, unlike the others, whose targets nobody else reads.
    Move {
        target: Register,
        source: Register,
    },
    /// `options[index]`, or zero.
    Pick {
        target: Register,
        index: Register,
        options: Box<[Register]>,
    },
    /// Zeroes a variable in an invocation's memory.
    Clear {
        variable: usize,
    },
    Access(Box<Access>),
    Subgroup(Box<SubgroupInstruction>),
    MatrixProduct(Box<MatrixProduct>),
    If {
        condition: Register,
        accept: BlockId,
        reject: BlockId,
        span: Span,
    },
    /// `index` is a position in [`Program::loops`].
    Loop {
        body: BlockId,
        continuing: BlockId,
        index: usize,
    },
    /// A block that `Break` leaves.
    Switch(BlockId),
    /// A block that `Return` leaves.
    Call(BlockId),
    Break,
    Continue,
    Return,
    Barrier {
        orders: Barrier,
        span: Span,
    },
}

impl Instruction {
    /// Whether other invocations may be active after it than before.
    pub(crate) fn is_control_flow(&self) -> bool {
        matches!(self, Self::If { .. } | Self::Loop { .. } | Self::Switch(_) | Self::Call(_))
    }
}

/// Its target lies above all its operands.
#[derive(Clone, Copy)]
pub(crate) struct Computation {
    pub(super) function: LaneFn,
    pub(crate) operation: Operation,
    pub(crate) target: Register,
    /// Unused places repeat the first.
    pub(crate) operands: [Register; 3],
    pub(crate) marking: Marking,
    /// A position in [`Program::origins`].
    pub(crate) origin: u32,
}

impl Computation {
    /// Its result in one lane.
    pub(crate) fn evaluate(&self, operand_bits: [u64; 3]) -> u64 {
        let mut result = [0_u64];
        let sources = operand_bits.each_ref().map(|bits| bytemuck::cast_slice(std::slice::from_ref(bits)));
        (self.function)(Operands { sources, target: bytemuck::cast_slice_mut(&mut result), lanes: 0..1 });
        result[0]
    }
}

/// What a computation is to a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Binary(BinaryOperator),
    Unary(UnaryOperator),
    Math(MathFunction),
    Select,
    Convert,
    MultiplyAdd,
    /// Only the emulator computes it, such as the rounding of an `f16`, or what a texture unit does.
    Free,
}

/// How a result inherits the marks that trace a [`Hazard`] from where it arose to where it matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Marking {
    Drop,
    Keep,
    /// It keeps them while it is not finite, and is marked if it first is not.
    Float,
    /// From the chosen one of its second and third operands.
    Select,
}

/// What can go wrong in one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hazard {
    NonFinite,
    Overflow,
    /// A built-in is given what some GPUs get wrong.
    Domain {
        problem: &'static str,
        fix: &'static str,
    },
}

/// An operation from which a hazard may start.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub(crate) span: Span,
    pub(crate) hazard: Hazard,
    /// The type of its result.
    pub(crate) scalar: naga::Scalar,
    pub(crate) arity: usize,
    /// An overflow is looked for only on the way to an index.
    pub(crate) is_watched: bool,
    /// `log(0)` is a usual way to write a mask of minus infinity.
    pub(crate) may_be_minus_infinity: bool,
}

#[derive(Clone)]
pub(crate) struct Access {
    pub(crate) variable: usize,
    /// `None` for the further texels of a filtered sample.
    pub(crate) site: Option<usize>,
    pub(crate) constant_bytes: u64,
    pub(crate) indices: Vec<IndexTerm>,
    pub(crate) transfer: Transfer,
    pub(crate) observed: Observed,
    /// The lanes whose value a `select` passes on, where one may discard it.
    pub(crate) kept: Option<Register>,
}

/// What an observer is told of an access. A load that a `select` may discard is checked once that has run.
#[derive(Clone, Copy)]
pub(crate) struct Observed {
    pub(crate) traffic: bool,
    pub(crate) bounds: bool,
    pub(crate) ordering: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct IndexTerm {
    pub(crate) register: Register,
    pub(crate) stride_bytes: u32,
    pub(crate) len: u32,
    /// How many indices come before it.
    pub(crate) depth: usize,
}

/// One number of a value in memory. Narrow ones are loaded without their sign.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub(crate) offset_bytes: u32,
    pub(crate) bytes: u32,
    pub(crate) register: Register,
}

#[derive(Clone)]
pub(crate) enum Transfer {
    /// The variable is in registers, or this is the late check of a load.
    Nothing,
    Load(Vec<Field>),
    Store(Vec<Field>),
    Atomic {
        update: BitsFn,
        operand: Register,
        expected: Option<Register>,
        old: Register,
    },
}

pub(crate) struct SubgroupInstruction {
    pub(crate) target: Register,
    pub(crate) operand: Register,
    pub(crate) operation: SubgroupOperation,
}

pub(crate) enum SubgroupOperation {
    Collective {
        combine: BitsFn,
        identity: u64,
        extent: naga::CollectiveOperation,
    },
    /// One of the four words.
    Ballot {
        word: u32,
    },
    BroadcastFirst,
    /// From the lane that this register names.
    Shuffle(Register),
}

/// A cooperative matrix in row-major order, dealt to a subgroup's lanes in turn.
pub(crate) struct SharedMatrix {
    pub(crate) registers: Vec<Register>,
    pub(crate) columns: usize,
}

/// `target = a × b + c`.
pub(crate) struct MatrixProduct {
    pub(crate) target: SharedMatrix,
    pub(crate) a: SharedMatrix,
    pub(crate) b: SharedMatrix,
    pub(crate) c: SharedMatrix,
    pub(crate) rows: usize,
}

pub(crate) struct LoopSite {
    pub(crate) span: Span,
    /// Whether it reads an atomic that other workgroups can write.
    pub(crate) polls: bool,
}

#[derive(Default)]
pub(crate) struct Program {
    pub(crate) workgroup_size: [u32; 3],
    pub(crate) subgroup_size: usize,
    pub(crate) variables: Vec<TrackedVariable>,
    pub(crate) sites: Vec<AccessSite>,
    pub(crate) loops: Vec<LoopSite>,
    pub(crate) origins: Vec<Origin>,
    /// The barriers that WGSL's uniformity analysis cannot accept.
    pub(crate) non_uniform_barriers: Vec<Span>,
    pub(crate) has_subgroup_barriers: bool,
    /// Whether what it does can depend on the order of its workgroups, even without a race.
    pub(crate) needs_order: bool,
    /// Whether an index or a condition can depend on what it writes to bound memory.
    pub(crate) is_steered_by_outputs: bool,
    /// The last is the entry point.
    pub(crate) blocks: Vec<Vec<Instruction>>,
    pub(crate) presets: Vec<(Register, Preset)>,
    pub(crate) preset_registers: usize,
    pub(crate) temporary_registers: usize,
    pub(crate) workgroup_bytes: u64,
    pub(crate) invocation_bytes: u64,
}

impl Program {
    pub(crate) fn invocations(&self) -> usize {
        self.workgroup_size.iter().product::<u32>() as usize
    }

    pub(crate) fn entry_block(&self) -> BlockId {
        BlockId(self.blocks.len() - 1)
    }

    pub(crate) fn variable_of(&self, site: usize) -> &TrackedVariable {
        &self.variables[self.sites[site].variable]
    }

    /// The bound memories that it may change.
    pub(crate) fn written_memories(&self) -> Vec<usize> {
        let writers = self.sites.iter().filter(|site| site.op != Op::Load);
        let mut memories = Vec::new();
        for site in writers {
            if let Storage::Bound { memory, .. } = self.variables[site.variable].storage
                && !memories.contains(&memory)
            {
                memories.push(memory);
            }
        }
        memories
    }
}
