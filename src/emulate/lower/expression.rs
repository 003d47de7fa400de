//! Expressions.

use std::rc::Rc;

use naga::{BinaryOperator, Expression, Handle, Literal, RelationalFunction, Scalar, TypeInner};

use super::pointer::Pointer;
use super::{Lowered, Lowering, Value, unsupported};
use crate::emulate::facts::Dependence;
use crate::emulate::program::Instruction;
use crate::emulate::sites::Op;
use crate::gpu::Result;
use crate::shader::access::Index;

impl Lowering<'_> {
    /// What an expression that is in scope stands for.
    pub(super) fn lowered(&mut self, handle: Handle<Expression>) -> Result<Lowered> {
        match &self.frame.expressions[handle.index()] {
            Some(known) => Ok(known.clone()),
            // Constants, arguments and variables, which no statement evaluates.
            None => self.evaluate(handle),
        }
    }

    pub(super) fn data(&mut self, handle: Handle<Expression>) -> Result<Rc<[Value]>> {
        let Lowered::Data(values) = self.lowered(handle)? else { return Err(unsupported("a value of this type")) };
        Ok(values)
    }

    pub(super) fn scalar(&mut self, handle: Handle<Expression>) -> Result<Value> {
        Ok(self.data(handle)?[0])
    }

    pub(super) fn pointer(&mut self, handle: Handle<Expression>) -> Result<Rc<Pointer>> {
        let Lowered::Pointer(pointer) = self.lowered(handle)? else {
            return Err(unsupported("a pointer of this kind"));
        };
        Ok(pointer)
    }

    pub(super) fn define(&mut self, handle: Handle<Expression>, lowered: impl Into<Lowered>) {
        self.frame.expressions[handle.index()] = Some(lowered.into());
    }

    pub(super) fn emit(&mut self, handle: Handle<Expression>) -> Result<()> {
        let function = self.frame.typed.function;
        let expression = &function.expressions[handle];
        self.span = function.expressions.get_span(handle);
        // naga gives a load the span of its pointer, which a `let` may have named elsewhere.
        if let Expression::Load { pointer } = expression
            && function.named_expressions.contains_key(pointer)
            && self.frame.flow.first_use(handle).is_defined()
        {
            self.span = self.frame.flow.first_use(handle);
        }
        let first_position = self.instructions.len();
        let lowered = self.evaluate(handle)?;
        self.define(handle, lowered);
        match expression {
            Expression::Select { .. } => self.check_guarded_loads(handle)?,
            _ => self.watch_for_selects(handle, first_position),
        }
        Ok(())
    }

    pub(super) fn global_constant(&mut self, handle: Handle<Expression>) -> Result<Rc<[Value]>> {
        let expression = &self.module.global_expressions[handle];
        self.construct(expression, Self::global_constant)?.ok_or_else(|| unsupported("this constant"))
    }

    /// The expressions that only gather numbers, of which constants are made. `None` for any other.
    fn construct(
        &mut self,
        expression: &Expression,
        part: impl Fn(&mut Self, Handle<Expression>) -> Result<Rc<[Value]>>,
    ) -> Result<Option<Rc<[Value]>>> {
        Ok(Some(match *expression {
            Expression::Literal(literal) => [self.literal(literal)?].into(),
            Expression::ZeroValue(ty) => self.zeros(&self.module.types[ty].inner).into(),
            Expression::Splat { size, value } => vec![part(self, value)?[0]; size as usize].into(),
            Expression::Compose { ref components, .. } => {
                components.iter().map(|component| part(self, *component)).collect::<Result<Vec<_>>>()?.concat().into()
            }
            Expression::Constant(constant) if let Some(known) = self.constants.get(&constant) => known.clone(),
            Expression::Constant(constant) => {
                let values = self.global_constant(self.module.constants[constant].init)?;
                self.constants.insert(constant, values.clone());
                values
            }
            _ => return Ok(None),
        }))
    }

    fn literal(&mut self, literal: Literal) -> Result<Value> {
        let bits = match literal {
            Literal::F64(number) => number.to_bits(),
            Literal::F32(number) => number.to_bits().into(),
            Literal::F16(number) => number.to_f32().to_bits().into(),
            Literal::U16(number) => number.into(),
            Literal::I16(number) => (i32::from(number) as u32).into(),
            Literal::U32(number) => number.into(),
            Literal::I32(number) => (number as u32).into(),
            Literal::U64(number) => number,
            Literal::I64(number) => number as u64,
            Literal::Bool(truth) => truth.into(),
            Literal::AbstractInt(_) | Literal::AbstractFloat(_) => return Err(unsupported("an abstract number")),
        };
        Ok(self.constant_bits(literal.scalar(), bits))
    }

    fn evaluate(&mut self, handle: Handle<Expression>) -> Result<Lowered> {
        let expression = &self.frame.typed.function.expressions[handle];
        if let Some(values) = self.construct(expression, Self::data)? {
            return Ok(Lowered::Data(values));
        }
        let values = match *expression {
            Expression::FunctionArgument(index) => return Ok(self.frame.arguments[index as usize].clone()),
            Expression::GlobalVariable(global) => return Ok(self.globals[global.index()].clone()),
            Expression::LocalVariable(local) => return Ok(Lowered::Pointer(self.frame.locals[local.index()].clone())),
            Expression::Access { base, index } => {
                let index = self.scalar(index)?;
                return self.part(handle, base, index);
            }
            Expression::AccessIndex { base, index } => {
                let index = self.word(index);
                return self.part(handle, base, index);
            }
            Expression::Load { pointer } => {
                let pointer = self.pointer(pointer)?;
                self.load(&pointer)
            }
            Expression::ArrayLength(pointer) => {
                let pointer = self.pointer(pointer)?;
                // Not known, so that a branch on it stays among the accesses that could have run.
                vec![Value { known: None, ..self.word(self.len_at(&pointer)) }]
            }
            Expression::ImageLoad { .. } | Expression::ImageSample { .. } | Expression::ImageQuery { .. } => {
                self.in_texture_unit(|this| this.texture_expression(expression))?
            }
            Expression::CooperativeLoad { columns, rows, data, .. } => self.cooperative_load([rows, columns], data)?,
            Expression::CooperativeMultiplyAdd { a, b, c } => self.cooperative_product([a, b, c])?,
            _ => self.operation(expression)?,
        };
        Ok(values.into())
    }

    fn operation(&mut self, expression: &Expression) -> Result<Vec<Value>> {
        match *expression {
            Expression::Swizzle { size, vector, pattern } => {
                let vector = self.data(vector)?;
                Ok(pattern[..size as usize].iter().map(|component| vector[*component as usize]).collect())
            }
            Expression::Unary { op, expr } => {
                let operand = self.data(expr)?;
                self.each([&operand], |this, [operand]| this.unary(op, operand))
            }
            Expression::Binary { op, left, right } => {
                let left_rows = match (op, self.type_of(left), self.type_of(right)) {
                    (
                        BinaryOperator::Multiply,
                        TypeInner::Matrix { rows, .. },
                        TypeInner::Matrix { .. } | TypeInner::Vector { .. },
                    ) => Some(*rows as usize),
                    (BinaryOperator::Multiply, TypeInner::Vector { .. }, TypeInner::Matrix { .. }) => Some(1),
                    _ => None,
                };
                let left = self.data(left)?;
                let right = self.data(right)?;
                match left_rows {
                    Some(rows) => self.matrix_product(&left, rows, &right),
                    None => self.each([&left, &right], |this, [left, right]| this.binary(op, left, right)),
                }
            }
            Expression::Select { condition, accept, reject } => {
                let operands = [self.data(condition)?, self.data(accept)?, self.data(reject)?];
                let operands = operands.each_ref().map(|operand| &**operand);
                self.each(operands, |this, [condition, accept, reject]| Ok(this.select(condition, accept, reject)))
            }
            Expression::Relational { fun: fun @ (RelationalFunction::All | RelationalFunction::Any), argument } => {
                let operator =
                    if fun == RelationalFunction::All { BinaryOperator::And } else { BinaryOperator::InclusiveOr };
                let truths = self.data(argument)?;
                Ok(vec![self.fold(operator, &truths)?])
            }
            Expression::Math { fun, arg, arg1, arg2, arg3 } => {
                let operands = [Some(arg), arg1, arg2, arg3].into_iter().flatten().map(|operand| self.data(operand));
                let operands = operands.collect::<Result<Vec<_>>>()?;
                self.math(fun, &Vec::from_iter(operands.iter().map(|operand| &**operand)), self.type_of(arg))
            }
            Expression::As { expr, target } => {
                let operand = self.data(expr)?;
                self.each([&operand], |this, [operand]| this.convert(operand, target))
            }
            Expression::Bitcast { expr, ty } => {
                let operand = self.data(expr)?;
                self.bitcast(&operand, self.module.types[ty].inner.scalar().unwrap_or(Scalar::U32))
            }
            _ => Err(unsupported(&super::statement::kind_of(expression))),
        }
    }

    /// The expression `handle`, which is part `index` of `base`.
    fn part(&mut self, handle: Handle<Expression>, base: Handle<Expression>, index: Value) -> Result<Lowered> {
        let whole = match self.lowered(base)? {
            Lowered::Pointer(pointer) => return Ok(Lowered::Pointer(self.index_pointer(&pointer, index)?.into())),
            Lowered::Data(values) => values,
            Lowered::Bindings(element) => return Ok(Lowered::clone(&element)),
            Lowered::Texture(_) | Lowered::Sampler(_) => return Err(unsupported("this index")),
        };
        if !self.frame.flow.is_only_indexed(handle) {
            self.note_index_into_value(handle)?;
        }
        let whole_type = self.type_of(base);
        let known_part = index.known.map(|known| self.part_range(whole_type, whole.len(), known as usize));
        if let Some(part) = known_part.and_then(|part| whole.get(part)) {
            return Ok(part.to_vec().into());
        }
        let index = self.as_index(index);
        let each = self.part_range(whole_type, whole.len(), 0).len();
        let mut part = Vec::new();
        for leaf in 0..each {
            let options = || whole[leaf..].iter().step_by(each);
            let node = self.graph.node(options().map(|option| option.node), Dependence::Arithmetic);
            self.graph.connect(index.node, node, Dependence::Data);
            let picked = self.temporary(whole[leaf].scalar, node);
            let options = options().map(|option| option.register).collect();
            self.push(Instruction::Pick { target: picked.register, index: index.register, options });
            part.push(picked);
        }
        Ok(part.into())
    }

    /// A computed index into a value is checked and counted like one into a variable.
    fn note_index_into_value(&mut self, handle: Handle<Expression>) -> Result<()> {
        let chain = self.frame.typed.chain(handle);
        if chain.computed().next().is_none() {
            return Ok(());
        }
        let mut pointer = Pointer::to_memory(self.track_value(chain.root), self.type_of(chain.root).clone());
        for link in &chain.links {
            let index = match link.index {
                Index::Constant(index) => self.word(index),
                Index::Computed(index) => self.scalar(index)?,
            };
            pointer = self.index_pointer(&pointer, index)?;
        }
        self.note_access(&pointer, Op::Load);
        Ok(())
    }
}
