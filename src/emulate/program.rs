//! A kernel as scalar operations on registers, for one launch and one width of subgroup.

use naga::{Barrier, Span};

use super::functions::{BitsFn, LaneFn};
use super::sites::{AccessSite, Op, Storage, TrackedVariable};

/// How a register's bits are read. Narrower numbers are kept widened, and a `bool` is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Class {
    U32,
    I32,
    F32,
    U64,
    I64,
    F64,
}

impl Class {
    pub(super) fn of(scalar: naga::Scalar) -> Self {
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

    pub(super) fn is_wide(self) -> bool {
        matches!(self, Self::U64 | Self::I64 | Self::F64)
    }

    pub(super) fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The number that `bits` stand for, rounded if need be.
    pub(super) fn number(self, bits: u64) -> f64 {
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
pub(super) struct Register {
    pub(super) index: i32,
    pub(super) class: Class,
}

/// What a register is set to before the program starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Preset {
    Bits(u64),
    LocalIndex,
    LocalId { axis: usize },
    WorkgroupId { axis: usize },
    SubgroupId,
    SubgroupLane,
}

/// A position in [`Program::blocks`].
#[derive(Clone, Copy, Debug)]
pub(super) struct BlockId(pub(super) usize);

pub(super) enum Instruction {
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

/// Its target lies above all its operands.
#[derive(Clone, Copy)]
pub(super) struct Computation {
    pub(super) function: LaneFn,
    pub(super) target: Register,
    /// Unused places repeat the first.
    pub(super) operands: [Register; 3],
    pub(super) marking: Marking,
    /// A position in [`Program::origins`].
    pub(super) origin: u32,
}

/// How a result inherits the marks that trace a [`Hazard`] from where it arose to where it matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Marking {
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
    pub(super) arity: usize,
    /// An overflow is looked for only on the way to an index.
    pub(super) is_watched: bool,
    /// `log(0)` is a usual way to write a mask of minus infinity.
    pub(super) may_be_minus_infinity: bool,
}

#[derive(Clone)]
pub(super) struct Access {
    pub(super) variable: usize,
    /// `None` for the further texels of a filtered sample.
    pub(super) site: Option<usize>,
    pub(super) constant_bytes: u64,
    pub(super) indices: Vec<IndexTerm>,
    pub(super) transfer: Transfer,
    pub(super) observed: Observed,
    /// The lanes whose value a `select` passes on, where one may discard it.
    pub(super) kept: Option<Register>,
}

/// What an observer is told of an access. A load that a `select` may discard is checked once that has run.
#[derive(Clone, Copy)]
pub(super) struct Observed {
    pub(super) traffic: bool,
    pub(super) bounds: bool,
    pub(super) ordering: bool,
}

#[derive(Clone, Copy)]
pub(super) struct IndexTerm {
    pub(super) register: Register,
    pub(super) stride_bytes: u32,
    pub(super) len: u32,
    /// How many indices come before it.
    pub(super) depth: usize,
}

/// One number of a value in memory. Narrow ones are loaded without their sign.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub(super) offset_bytes: u32,
    pub(super) bytes: u32,
    pub(super) register: Register,
}

#[derive(Clone)]
pub(super) enum Transfer {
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

pub(super) struct SubgroupInstruction {
    pub(super) target: Register,
    pub(super) operand: Register,
    pub(super) operation: SubgroupOperation,
}

pub(super) enum SubgroupOperation {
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
pub(super) struct SharedMatrix {
    pub(super) registers: Vec<Register>,
    pub(super) columns: usize,
}

/// `target = a × b + c`.
pub(super) struct MatrixProduct {
    pub(super) target: SharedMatrix,
    pub(super) a: SharedMatrix,
    pub(super) b: SharedMatrix,
    pub(super) c: SharedMatrix,
    pub(super) rows: usize,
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
    /// The last is the entry point.
    pub(super) blocks: Vec<Vec<Instruction>>,
    pub(super) presets: Vec<(Register, Preset)>,
    pub(super) preset_registers: usize,
    pub(super) temporary_registers: usize,
    pub(super) workgroup_bytes: u64,
    pub(super) invocation_bytes: u64,
}

impl Program {
    pub(crate) fn invocations(&self) -> usize {
        self.workgroup_size.iter().product::<u32>() as usize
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
