//! Runs a program for one workgroup at a time. This file has its control flow.

mod marks;
mod memory;
mod registers;
mod subgroup;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::mask::Mask;
use super::observer::Observer;
use super::program::{BlockId, Instruction, Preset, Program, Register};
use super::resources::Resources;
use crate::dispatch::position;
use crate::gpu::Result;
use crate::gpu::host::zeroed_vec;
use marks::Marks;
use registers::Registers;

/// Work is counted in lanes of one arithmetic operation. Starting any instruction costs about this many.
const INSTRUCTION_WORK: u64 = 48;
/// A lane of an access, with its checks and counts.
const ACCESS_WORK: u64 = 16;
/// A loop is first tested for being stuck after this many iterations, and then whenever they have doubled.
const FIRST_STUCK_TEST: u64 = 256;
/// The clock is read once in this much work.
const CLOCK_WORK: u64 = 1 << 24;

/// What one workgroup may spend.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    pub(crate) work: u64,
    pub(crate) deadline: Option<Instant>,
    /// Whether it stops after it has first changed an atomic that other workgroups see.
    pub(crate) pauses: bool,
}

impl Allowance {
    pub(crate) fn within(timeout: Option<Duration>) -> Self {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Self { work: u64::MAX, deadline, pauses: false }
    }
}

/// Why a workgroup did not reach its end. Loops are positions in [`Program::loops`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    OutOfWork {
        in_loop: usize,
    },
    /// An iteration changed nothing, so neither will any other.
    Stuck {
        in_loop: usize,
    },
    TimedOut,
    Paused,
}

pub(crate) struct Machine<'a> {
    program: &'a Program,
    resources: &'a Resources,
    registers: Registers,
    marks: Marks,
    /// Whether only addresses and conditions matter, so that hazards are not followed.
    is_for_traffic: bool,
    /// By loop, if there are any: the iterations after which it is left.
    most_iterations: &'a [u64],
    /// The workgroup's memory, and then each invocation's.
    own_memory: Vec<AtomicU32>,
    /// By invocation, of the access at hand.
    offsets: Vec<u64>,
    /// The invocations that have left the innermost loop or switch, and those that have ended their iteration.
    broken: Mask,
    continued: Mask,
    /// How often bound memory has been changed.
    changes: u64,
    allowance: Allowance,
    work: u64,
    work_to_clock: u64,
    /// What snapshots have cost this workgroup.
    snapshot_work: u64,
}

/// All that an iteration can change.
#[derive(PartialEq)]
struct Snapshot {
    registers: Vec<u32>,
    own_memory: Vec<u32>,
    changes: u64,
    active: Mask,
}

impl<'a> Machine<'a> {
    pub(crate) fn new(program: &'a Program, resources: &'a Resources) -> Result<Self> {
        let own_bytes = program.workgroup_bytes + program.invocation_bytes * program.invocations() as u64;
        let mut machine = Self {
            program,
            resources,
            registers: Registers::new(program)?,
            marks: Marks::default(),
            is_for_traffic: false,
            most_iterations: &[],
            own_memory: zeroed_vec(own_bytes as usize / size_of::<u32>())?,
            offsets: vec![0; program.invocations()],
            broken: Mask::default(),
            continued: Mask::default(),
            changes: 0,
            allowance: Allowance::within(None),
            work: 0,
            work_to_clock: 0,
            snapshot_work: 0,
        };
        for (register, preset) in &program.presets {
            machine.preset(*register, *preset);
        }
        Ok(machine)
    }

    /// One that only shows where a kernel goes. It leaves bound memory alone, unless the program
    /// [is steered by it](Program::is_steered_by_outputs).
    pub(crate) fn for_traffic(
        program: &'a Program,
        resources: &'a Resources,
        most_iterations: &'a [u64],
    ) -> Result<Self> {
        Ok(Self { is_for_traffic: true, most_iterations, ..Self::new(program, resources)? })
    }

    fn preset(&mut self, register: Register, preset: Preset) {
        let program = self.program;
        for lane in 0..program.invocations() {
            let bits = match preset {
                Preset::Bits(bits) => bits,
                Preset::LocalIndex => lane as u64,
                Preset::LocalId { axis } => position(lane as u64, program.workgroup_size)[axis].into(),
                Preset::SubgroupId => (lane / program.subgroup_size) as u64,
                Preset::SubgroupLane => (lane % program.subgroup_size) as u64,
                Preset::WorkgroupId { .. } => return,
            };
            self.registers.set_bits(register, lane, bits);
        }
    }

    /// What the last workgroup cost.
    pub(crate) fn work(&self) -> u64 {
        self.work
    }

    /// Runs the workgroup that is `group` in linear order.
    pub(crate) fn run(&mut self, group: u64, allowance: Allowance, observer: &mut dyn Observer) -> Result<(), Stop> {
        let program = self.program;
        self.work_to_clock = self.work_to_clock.saturating_sub(self.work);
        self.work = 0;
        self.snapshot_work = 0;
        self.allowance = allowance;
        self.check_clock()?;
        self.marks.forget();
        let id = position(group, self.resources.groups);
        // They come first.
        for (register, preset) in program.presets.iter().take(id.len()) {
            if let Preset::WorkgroupId { axis } = preset {
                self.registers.words_mut(*register).fill(id[*axis]);
            }
        }
        let workgroup_words = program.workgroup_bytes as usize / size_of::<u32>();
        self.own_memory[..workgroup_words].fill_with(AtomicU32::default);
        self.work += workgroup_words as u64 + INSTRUCTION_WORK;
        observer.start_workgroup(group);
        self.block(program.entry_block(), &mut Mask::first(program.invocations()), observer)
    }

    fn check_clock(&mut self) -> Result<(), Stop> {
        if self.work >= self.work_to_clock {
            self.work_to_clock = self.work + CLOCK_WORK;
            if self.allowance.deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Err(Stop::TimedOut);
            }
        }
        Ok(())
    }

    /// Leaves in `active` the invocations that reach the block's end.
    fn block(&mut self, block: BlockId, active: &mut Mask, observer: &mut dyn Observer) -> Result<(), Stop> {
        let program = self.program;
        let mut starts_straight_line = true;
        for (position, instruction) in program.blocks[block.0].iter().enumerate() {
            if active.is_empty() {
                break;
            }
            if std::mem::replace(&mut starts_straight_line, instruction.is_control_flow()) {
                observer.straight_line(block, position, active);
            }
            self.work += INSTRUCTION_WORK + active.span().len() as u64;
            match instruction {
                Instruction::Compute(computation) => {
                    self.registers.compute(computation, active);
                    if !self.is_for_traffic {
                        self.marks.after_computation(&self.registers, computation, &program.origins, active);
                    }
                }
                Instruction::Flag { test, target } => {
                    let origin = &program.origins[test.origin as usize];
                    if origin.is_watched && !self.is_for_traffic {
                        self.registers.compute(test, active);
                        self.marks.after_flag(&self.registers, test, origin, *target, active);
                    }
                }
                Instruction::Move { target, source } => {
                    self.registers.copy(*source, *target, active);
                    self.marks.after_move(&self.registers, *source, *target, active);
                }
                Instruction::Pick { target, index, options } => self.pick(*target, *index, options, active),
                Instruction::Clear { variable } => self.clear(*variable, active),
                Instruction::Access(access) => {
                    self.work += ACCESS_WORK * active.count() as u64;
                    self.access(access, active, observer)?;
                }
                Instruction::Subgroup(instruction) => self.subgroup(instruction, active),
                Instruction::MatrixProduct(product) => self.matrix_product(product, active),
                Instruction::If { condition, accept, reject, .. } => {
                    self.branch(*condition, [*accept, *reject], active, observer)?;
                }
                Instruction::Loop { body, continuing, index } => {
                    self.iterate([*body, *continuing], *index, active, observer)?;
                }
                Instruction::Switch(cases) => {
                    let outer = std::mem::take(&mut self.broken);
                    self.block(*cases, active, observer)?;
                    *active |= &std::mem::replace(&mut self.broken, outer);
                }
                Instruction::Call(body) => self.block(*body, &mut active.clone(), observer)?,
                Instruction::Break => self.broken |= &std::mem::take(active),
                Instruction::Continue => self.continued |= &std::mem::take(active),
                Instruction::Return => *active = Mask::default(),
                Instruction::Barrier { orders, span } => observer.barrier(*orders, *span, active),
            }
        }
        Ok(())
    }

    fn pick(&mut self, target: Register, index: Register, options: &[Register], active: &Mask) {
        active.for_each(|lane| {
            let chosen = options.get(self.registers.bits(index, lane) as usize);
            let bits = chosen.map_or(0, |option| self.registers.bits(*option, lane));
            self.registers.set_bits(target, lane, bits);
            self.marks.pass(&self.registers, chosen.map(|option| (*option, lane)), target, lane);
        });
    }

    fn branch(
        &mut self,
        condition: Register,
        [accept, reject]: [BlockId; 2],
        active: &mut Mask,
        observer: &mut dyn Observer,
    ) -> Result<(), Stop> {
        let mut accepting = active.where_set(self.registers.words(condition));
        if accepting.is_empty() {
            return self.block(reject, active, observer);
        }
        if accepting.count() == active.count() {
            return self.block(accept, active, observer);
        }
        *active -= &accepting;
        self.block(accept, &mut accepting, observer)?;
        self.block(reject, active, observer)?;
        *active |= &accepting;
        Ok(())
    }

    fn iterate(
        &mut self,
        [body, continuing]: [BlockId; 2],
        index: usize,
        active: &mut Mask,
        observer: &mut dyn Observer,
    ) -> Result<(), Stop> {
        let outer_broken = std::mem::take(&mut self.broken);
        let outer_continued = std::mem::take(&mut self.continued);
        let mut iterations = 0_u64;
        let mut before = None;
        observer.start_loop(index, self.work);
        while !active.is_empty() {
            self.block(body, active, observer)?;
            if !self.continued.is_empty() {
                *active |= &std::mem::take(&mut self.continued);
            }
            self.block(continuing, active, observer)?;

            iterations += 1;
            self.work += INSTRUCTION_WORK;
            observer.end_iteration(iterations);
            if self.most_iterations.get(index) == Some(&iterations) {
                self.broken |= &std::mem::take(active);
            }
            if before.take().is_some_and(|before| before == self.snapshot(active)) {
                return Err(Stop::Stuck { in_loop: index });
            }
            if iterations >= FIRST_STUCK_TEST && iterations.is_power_of_two() && self.afford_snapshot() {
                before = Some(self.snapshot(active));
            }
            if self.work > self.allowance.work {
                return Err(Stop::OutOfWork { in_loop: index });
            }
            self.check_clock()?;
        }
        observer.end_loop(self.work);
        *active = std::mem::replace(&mut self.broken, outer_broken);
        self.continued = outer_continued;
        Ok(())
    }

    /// Counts the cost of a snapshot, unless snapshots would then be more than a small share of the work.
    fn afford_snapshot(&mut self) -> bool {
        const MOST_SHARE: u64 = 16;
        let words = (self.registers.all().len() + self.own_memory.len()) as u64;
        let is_affordable = self.snapshot_work + words <= self.work / MOST_SHARE;
        if is_affordable {
            self.snapshot_work += words;
        }
        is_affordable
    }

    fn snapshot(&self, active: &Mask) -> Snapshot {
        Snapshot {
            registers: self.registers.all().to_vec(),
            own_memory: self.own_memory.iter().map(|word| word.load(Relaxed)).collect(),
            changes: self.changes,
            active: *active,
        }
    }
}
