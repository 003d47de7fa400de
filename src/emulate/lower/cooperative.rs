//! Cooperative matrices. A subgroup's lanes hold the elements of one in turn, in row-major order.

use naga::{BinaryOperator, CooperativeData, CooperativeSize, Expression, Handle, Scalar, TypeInner};

use super::pointer::Pointer;
use super::{Lowering, Value, unsupported};
use crate::emulate::facts::Dependence;
use crate::emulate::program::{Instruction, MatrixProduct, Preset, SharedMatrix};
use crate::gpu::Result;

impl Lowering<'_> {
    /// The lanes that share a matrix.
    pub(super) fn matrix_holders(&self) -> usize {
        self.program.subgroup_size.min(self.program.invocations())
    }

    fn shape_of(&self, matrix: Handle<Expression>) -> Result<[CooperativeSize; 2]> {
        match *self.type_of(matrix) {
            TypeInner::CooperativeMatrix { rows, columns, .. } => Ok([rows, columns]),
            _ => Err(unsupported("this cooperative matrix")),
        }
    }

    /// Calls `transfer` for each register of a matrix, with the place of its element in the lanes that hold one.
    fn for_each_register(
        &mut self,
        [rows, columns]: [CooperativeSize; 2],
        data: CooperativeData,
        mut transfer: impl FnMut(&mut Self, usize, &Pointer) -> Result<()>,
    ) -> Result<()> {
        let holders = self.matrix_holders();
        if !self.program.invocations().is_multiple_of(holders) {
            return Err(unsupported("cooperative matrices in a workgroup that is not whole subgroups"));
        }
        let (array, first) = self.array_and_index(data.pointer)?;
        let stride = self.scalar(data.stride)?;
        let stride = self.convert(stride, Scalar::U32)?;
        let lane = self.by_lane(Preset::SubgroupLane);
        let elements = rows as usize * columns as usize;
        for register in 0..elements.div_ceil(holders) {
            let element = self.binary_with(BinaryOperator::Add, lane, (register * holders) as f64)?;
            let exists = self.binary_with(BinaryOperator::Less, element, elements as f64)?;
            let transfer_one = |this: &mut Self| {
                let row = this.binary_with(BinaryOperator::Divide, element, columns as u32 as f64)?;
                let column = this.binary_with(BinaryOperator::Modulo, element, columns as u32 as f64)?;
                let (line, along) = if data.row_major { (row, column) } else { (column, row) };
                let line_start = this.multiply(line, stride)?;
                let index = this.fold(BinaryOperator::Add, &[first, line_start, along])?;
                let pointer = this.index_pointer(&array, index)?;
                transfer(this, register, &pointer)
            };
            self.branch(exists, transfer_one, |_| Ok(()))?;
        }
        Ok(())
    }

    /// The array of scalars in which `pointer` lies, and its index there.
    fn array_and_index(&mut self, pointer: Handle<Expression>) -> Result<(std::rc::Rc<Pointer>, Value)> {
        let is_scalar = matches!(self.pointer(pointer)?.pointee, TypeInner::Scalar(_));
        let (array, index) = match self.frame.typed.function.expressions[pointer] {
            Expression::Access { base, index } if is_scalar => (base, self.scalar(index)?),
            Expression::AccessIndex { base, index } if is_scalar => (base, self.word(index)),
            _ => return Err(unsupported("a cooperative matrix that is not given as `&array[index]` of scalars")),
        };
        Ok((self.pointer(array)?, self.convert(index, Scalar::U32)?))
    }

    pub(super) fn cooperative_load(
        &mut self,
        [rows, columns]: [CooperativeSize; 2],
        data: CooperativeData,
    ) -> Result<Vec<Value>> {
        let scalar = self.pointer(data.pointer)?.pointee.scalar().unwrap_or(Scalar::F32);
        let matrix = TypeInner::CooperativeMatrix { columns, rows, scalar, role: naga::CooperativeRole::C };
        let registers = self.variable_registers(&matrix);
        for (register, zero) in registers.iter().zip(self.zeros(&matrix)) {
            self.assign(*register, zero);
        }
        self.for_each_register([rows, columns], data, |this, register, pointer| {
            let element = this.load(pointer)[0];
            this.assign(registers[register], element);
            Ok(())
        })?;
        Ok(registers)
    }

    pub(super) fn cooperative_store(&mut self, matrix: Handle<Expression>, data: CooperativeData) -> Result<()> {
        let registers = self.data(matrix)?;
        self.for_each_register(self.shape_of(matrix)?, data, |this, register, pointer| {
            this.store(pointer, &registers[register..=register])
        })
    }

    pub(super) fn cooperative_product(&mut self, [a, b, c]: [Handle<Expression>; 3]) -> Result<Vec<Value>> {
        let [rows, columns] = self.shape_of(c)?;
        let [_, inner] = self.shape_of(a)?;
        let [a, b, c] = [self.data(a)?, self.data(b)?, self.data(c)?];
        let node = self.graph.node(a.iter().chain(&*b).chain(&*c).map(|value| value.node), Dependence::Data);
        let product = Vec::from_iter(c.iter().map(|addend| self.temporary(addend.scalar, node)));
        for (register, addend) in product.iter().zip(&*c) {
            // For lanes that hold no element.
            self.push(Instruction::Move { target: register.register, source: addend.register });
        }
        let shared = |values: &[Value], columns: CooperativeSize| SharedMatrix {
            registers: values.iter().map(|value| value.register).collect(),
            columns: columns as usize,
        };
        self.push(Instruction::MatrixProduct(Box::new(MatrixProduct {
            target: shared(&product, columns),
            a: shared(&a, inner),
            b: shared(&b, columns),
            c: shared(&c, columns),
            rows: rows as usize,
        })));
        Ok(product.into_iter().map(|value| self.narrowed(value)).collect())
    }
}
