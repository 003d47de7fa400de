//! Statements, and with them calls and control flow.

use std::rc::Rc;

use naga::{
    Barrier, BinaryOperator, Block, Expression, Function, Handle, Statement, SwitchCase, SwitchValue, UnaryOperator,
};

use super::pointer::Pointer;
use super::{Exits, Frame, Lowering, Value, unsupported};
use crate::emulate::facts::{Dependence, Node};
use crate::emulate::program::{BlockId, Instruction, LoopSite};
use crate::gpu::Result;
use crate::shader::flow::Flow;

/// The name of a statement's or an expression's variant.
pub(super) fn kind_of(node: &impl std::fmt::Debug) -> String {
    format!("naga's {}", format!("{node:?}").split(|letter: char| !letter.is_alphanumeric()).next().unwrap_or_default())
}

impl Lowering<'_> {
    pub(super) fn function_body(&mut self) -> Result<()> {
        self.declare_locals()?;
        self.statements(&self.frame.typed.function.body)
    }

    fn statements(&mut self, block: &Block) -> Result<()> {
        for (statement, span) in block.span_iter() {
            self.span = *span;
            self.statement(statement)?;
            // As after a `return` that an override has made certain.
            if matches!(
                self.instructions.last(),
                Some(Instruction::Return | Instruction::Break | Instruction::Continue)
            ) {
                break;
            }
        }
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        match *statement {
            Statement::Emit(ref expressions) => expressions.clone().try_for_each(|handle| self.emit(handle))?,
            Statement::Block(ref inner) => self.statements(inner)?,
            Statement::If { condition, ref accept, ref reject } => {
                let condition = self.scalar(condition)?;
                self.branch(condition, |this| this.statements(accept), |this| this.statements(reject))?;
            }
            Statement::Switch { selector, ref cases } => self.switch(selector, cases)?,
            Statement::Loop { ref body, ref continuing, break_if } => self.repeat(body, continuing, break_if)?,
            Statement::Break => self.leave_loop(),
            Statement::Continue => {
                self.exits.continues += 1;
                self.push(Instruction::Continue);
            }
            Statement::Return { value } => {
                if let Some(value) = value {
                    for (target, source) in self.frame.result.clone().iter().zip(self.data(value)?.iter()) {
                        self.assign(*target, *source);
                    }
                }
                self.exits.returns += 1;
                self.push(Instruction::Return);
            }
            Statement::Call { function, ref arguments, result } => self.call(function, arguments, result)?,
            Statement::ControlBarrier(orders) => self.barrier(orders),
            Statement::MemoryBarrier(_) | Statement::DebugPrintf { .. } => {}
            Statement::WorkGroupUniformLoad { pointer, result } => {
                let pointer = Pointer::clone(&*self.pointer(pointer)?).uniform();
                self.barrier(Barrier::WORK_GROUP);
                let values = self.load(&pointer);
                self.barrier(Barrier::WORK_GROUP);
                self.define(result, values);
            }
            Statement::Store { pointer, value } => {
                let pointer = self.pointer(pointer)?;
                let values = self.data(value)?;
                self.store(&pointer, &values)?;
            }
            Statement::Atomic { pointer, fun, value, result } => {
                let pointer = self.pointer(pointer)?;
                let operand = self.scalar(value)?;
                let is_read = result.is_some_and(|result| self.frame.flow.is_used(result));
                let values = self.atomic(&pointer, fun, operand, is_read)?;
                if let Some(result) = result {
                    self.define(result, values);
                }
            }
            Statement::ImageStore { .. } | Statement::ImageAtomic { .. } => {
                self.in_texture_unit(|this| this.texture_statement(statement))?
            }
            Statement::CooperativeStore { target, data } => self.cooperative_store(target, data)?,
            _ => self.subgroup_statement(statement)?.ok_or_else(|| unsupported(&kind_of(statement)))?,
        }
        Ok(())
    }

    fn leave_loop(&mut self) {
        self.exits.breaks += 1;
        self.push(Instruction::Break);
    }

    fn barrier(&mut self, orders: Barrier) {
        self.barriers += 1;
        if orders == Barrier::SUB_GROUP {
            self.program.has_subgroup_barriers = true;
        } else {
            self.graph.barriers.push((self.span, self.control));
        }
        self.push(Instruction::Barrier { orders, span: self.span });
    }

    /// A block that runs under `control`, and what decides whether its end is reached.
    fn arm(&mut self, control: Node, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<(BlockId, Node)> {
        self.control = control;
        let block = self.nested(fill)?;
        Ok((block, self.control))
    }

    pub(super) fn branch(
        &mut self,
        condition: Value,
        accept: impl FnOnce(&mut Self) -> Result<()>,
        reject: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        // What an override switches off is no part of the kernel.
        if let Some(known) = condition.known {
            return if known != 0 { accept(self) } else { reject(self) };
        }
        let span = self.span;
        let outer = self.control;
        let exits = self.exits;
        self.graph.conditions.push(condition.node);
        let inner = self.graph.node([outer, condition.node], Dependence::Control);
        let (accept, after_accept) = self.arm(inner, accept)?;
        let (reject, after_reject) = self.arm(inner, reject)?;
        let do_all_go_on = self.exits == exits;
        self.control =
            if do_all_go_on { outer } else { self.graph.node([after_accept, after_reject], Dependence::Control) };
        self.push(Instruction::If { condition: condition.register, accept, reject, span });
        Ok(())
    }

    fn switch(&mut self, selector: Handle<Expression>, cases: &[SwitchCase]) -> Result<()> {
        let span = self.span;
        let selector = self.scalar(selector)?;
        let outer = self.control;
        let before = self.exits;
        let block = self.nested(|this| {
            // naga writes a case of several values as empty ones that fall through to it.
            for group in cases.split_inclusive(|case| !case.fall_through) {
                // All arms are chosen by the one condition.
                this.span = span;
                let matches = group.iter().map(|case| this.matches(selector, case.value, cases));
                let matches = matches.collect::<Result<Vec<_>>>()?;
                let mut is_chosen = this.fold(BinaryOperator::InclusiveOr, &matches)?;
                is_chosen.known = selector.known.map(|known| {
                    let chosen = cases.iter().find(|case| case_bits(case.value) == Some(known));
                    let chosen = chosen.map_or(SwitchValue::Default, |case| case.value);
                    group.iter().any(|case| case.value == chosen).into()
                });
                this.branch(
                    is_chosen,
                    |this| group.iter().try_for_each(|case| this.statements(&case.body)),
                    |_| Ok(()),
                )?;
            }
            Ok(())
        })?;
        self.exits.breaks = before.breaks;
        if self.exits == before {
            self.control = outer;
        }
        self.push(Instruction::Switch(block));
        Ok(())
    }

    fn matches(&mut self, selector: Value, value: SwitchValue, cases: &[SwitchCase]) -> Result<Value> {
        let listed = match case_bits(value) {
            Some(bits) => vec![bits],
            None => cases.iter().filter_map(|case| case_bits(case.value)).collect(),
        };
        let mut is_listed = self.constant(naga::Scalar::BOOL, 0.0);
        for bits in listed {
            let listed = self.constant_bits(selector.scalar, bits);
            let is_equal = self.binary(BinaryOperator::Equal, selector, listed)?;
            is_listed = self.binary(BinaryOperator::InclusiveOr, is_listed, is_equal)?;
        }
        if value == SwitchValue::Default { self.unary(UnaryOperator::LogicalNot, is_listed) } else { Ok(is_listed) }
    }

    fn repeat(&mut self, body: &Block, continuing: &Block, break_if: Option<Handle<Expression>>) -> Result<()> {
        let span = self.span;
        let outer = self.control;
        let before = self.exits;
        let atomic_reads = self.atomic_reads;
        let first_register = self.next_register;
        let head = self.graph.node([outer], Dependence::Control);
        self.control = head;
        // The continuing block sees the body's values.
        let body = self.nested_keeping_registers(|this| this.statements(body))?;
        let continuing = self.nested(|this| {
            this.statements(continuing)?;
            let Some(condition) = break_if else { return Ok(()) };
            let condition = this.scalar(condition)?;
            let leave = |this: &mut Self| {
                this.leave_loop();
                Ok(())
            };
            this.branch(condition, leave, |_| Ok(()))
        })?;
        self.next_register = first_register;
        self.graph.connect(self.control, head, Dependence::Control);
        self.exits = Exits { returns: self.exits.returns, ..before };
        if self.exits == before {
            self.control = outer;
        }
        self.program.loops.push(LoopSite { span, polls: self.atomic_reads != atomic_reads });
        self.push(Instruction::Loop { body, continuing, index: self.program.loops.len() - 1 });
        Ok(())
    }

    fn call(
        &mut self,
        function: Handle<Function>,
        arguments: &[Handle<Expression>],
        result: Option<Handle<Expression>>,
    ) -> Result<()> {
        let arguments = arguments.iter().map(|argument| self.lowered(*argument)).collect::<Result<_>>()?;
        let returned: Rc<[Value]> =
            result.map(|result| self.variable_registers(self.type_of(result))).unwrap_or_default().into();
        let typed = self.entry.typed(Some(function));
        let flow = self.flows.entry(Some(function)).or_insert_with(|| Flow::of(typed.function).into()).clone();
        let caller =
            std::mem::replace(&mut self.frame, Frame::new(Some(function), typed, flow, arguments, returned.clone()));
        let control = self.control;
        let exits = self.exits;
        let body = self.nested(Self::function_body)?;
        self.frame = caller;
        self.control = control;
        self.exits = exits;
        self.push(Instruction::Call(body));
        if let Some(result) = result {
            self.define(result, super::Lowered::Data(returned));
        }
        Ok(())
    }
}

fn case_bits(value: SwitchValue) -> Option<u64> {
    match value {
        SwitchValue::I32(number) => Some((number as u32).into()),
        SwitchValue::U32(number) => Some(number.into()),
        SwitchValue::Default => None,
    }
}
