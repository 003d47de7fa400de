//! WGSL's numeric built-ins, by the formulas of its specification.

use naga::{BinaryOperator, MathFunction, Scalar, TypeInner, UnaryOperator};

use super::{Lowering, Value, unsupported};
use crate::emulate::functions::{self, LaneFn};
use crate::emulate::program::{Class, Hazard, Marking, Operation};
use crate::gpu::Result;

const TANH: Hazard = Hazard::Domain {
    problem: "`tanh` gives NaN on Apple's GPUs once its argument passes 44",
    fix: "clamp the argument to ±15, where the result is already ±1",
};
const POW: Hazard = Hazard::Domain {
    problem: "`pow` of a negative base gives NaN on most GPUs, whatever the exponent",
    fix: "multiply the base out, or take `abs` of it and restore the sign",
};
const SMOOTHSTEP: Hazard = Hazard::Domain {
    problem: "`smoothstep` with its low edge above its high one differs between GPUs",
    fix: "swap the edges, and subtract the result from 1",
};
const CLAMP: Hazard = Hazard::Domain {
    problem: "`clamp` with its low bound above its high one differs between GPUs",
    fix: "write `min(max(x, low), high)`, which says which bound wins",
};

impl Lowering<'_> {
    /// `first_type` is that of the first operand.
    pub(super) fn math(
        &mut self,
        builtin: MathFunction,
        operands: &[&[Value]],
        first_type: &TypeInner,
    ) -> Result<Vec<Value>> {
        use MathFunction::*;
        match (builtin, operands) {
            (Clamp, &[x, low, high]) => self.each([x, low, high], |this, [x, low, high]| {
                let clamped = this.clamp(x, low, high)?;
                if x.register.class.is_float() && (low.known.is_none() || high.known.is_none()) {
                    this.flag_where(CLAMP, BinaryOperator::Greater, [low, high], clamped);
                }
                Ok(clamped)
            }),
            (Saturate, &[x]) => self.each([x], |this, [x]| this.clamp_to(x, 0.0, 1.0)),
            (Fma, &[a, b, c]) => self.each([a, b, c], |this, [a, b, c]| {
                let product = this.multiply(a, b)?;
                this.add(product, c)
            }),
            (Mix, &[a, b, share]) => self.each([a, b, share], |this, [a, b, share]| this.mix(a, b, share)),
            (SmoothStep, &[low, high, x]) => {
                self.each([low, high, x], |this, [low, high, x]| this.smoothstep(low, high, x))
            }
            (Tanh, &[x]) => self.each([x], |this, [x]| {
                let result = this.scalar_math(Tanh, &[x])?;
                if x.register.class == Class::F32 {
                    this.flag(TANH, functions::OVERFLOWS_FAST_TANH, &[x], result);
                }
                Ok(result)
            }),
            (Pow, &[base, exponent]) => self.each([base, exponent], |this, [base, exponent]| {
                let result = this.scalar_math(Pow, &[base, exponent])?;
                let zero = this.constant(base.scalar, 0.0);
                this.flag_where(POW, BinaryOperator::Less, [base, zero], result);
                Ok(result)
            }),
            (QuantizeToF16, &[x]) => self.each([x], |this, [x]| {
                Ok(this.compute(Operation::Math(builtin), functions::ROUND_TO_F16, &[x], x.scalar, Marking::Float))
            }),
            (Modf, &[x]) => {
                let whole = self.each([x], |this, [x]| this.scalar_math(Trunc, &[x]))?;
                let fraction = self.each([x, &whole], |this, [x, whole]| this.subtract(x, whole))?;
                Ok([fraction, whole].concat())
            }
            (Frexp, &[x]) => {
                let fraction = self.each([x], |this, [x]| this.scalar_math(Frexp, &[x]))?;
                let exponent = self.each([x], |this, [x]| {
                    Ok(this.compute(
                        Operation::Convert,
                        functions::exponent(x.register.class),
                        &[x],
                        Scalar::I32,
                        Marking::Drop,
                    ))
                })?;
                Ok([fraction, exponent].concat())
            }
            (InsertBits, &[x, new, offset, count]) => self.each([x, new, offset, count], Self::insert_bits),
            (Dot | Length | Distance | Normalize | Cross | FaceForward | Reflect | Refract, _) => {
                self.geometry(builtin, operands)
            }
            (Transpose | Determinant, &[matrix]) => {
                let TypeInner::Matrix { rows, .. } = *first_type else { return Err(unsupported("this matrix")) };
                let columns = Vec::from_iter(matrix.chunks(rows as usize).map(<[Value]>::to_vec));
                if builtin == Transpose {
                    Ok(transposed(&columns).concat())
                } else {
                    Ok(vec![self.determinant(&columns)?])
                }
            }
            _ if let Some(packed) = self.packing(builtin, operands)? => Ok(packed),
            (_, &[x]) => self.each([x], |this, operands| this.scalar_math(builtin, &operands)),
            (_, &[a, b]) => self.each([a, b], |this, operands| this.scalar_math(builtin, &operands)),
            (_, &[a, b, c]) => self.each([a, b, c], |this, operands| this.scalar_math(builtin, &operands)),
            _ => Err(unsupported(&format!("{builtin:?}"))),
        }
    }

    fn flag_where(&mut self, hazard: Hazard, comparison: BinaryOperator, operands: [Value; 2], result: Value) {
        let test: Option<LaneFn> = functions::binary(comparison, operands[0].register.class);
        if let Some(test) = test {
            self.flag(hazard, test, &operands, result);
        }
    }

    pub(super) fn mix(&mut self, a: Value, b: Value, share: Value) -> Result<Value> {
        let one = self.constant(a.scalar, 1.0);
        let rest = self.subtract(one, share)?;
        self.dot(&[a, b], &[rest, share])
    }

    fn smoothstep(&mut self, low: Value, high: Value, x: Value) -> Result<Value> {
        let rise = self.subtract(x, low)?;
        let run = self.subtract(high, low)?;
        let ratio = self.binary(BinaryOperator::Divide, rise, run)?;
        let t = self.clamp_to(ratio, 0.0, 1.0)?;
        let square = self.multiply(t, t)?;
        let slope = self.binary_with(BinaryOperator::Multiply, t, -2.0)?;
        let factor = self.binary_with(BinaryOperator::Add, slope, 3.0)?;
        let result = self.multiply(square, factor)?;
        self.flag_where(SMOOTHSTEP, BinaryOperator::Greater, [low, high], result);
        Ok(result)
    }

    fn insert_bits(&mut self, [x, new, offset, count]: [Value; 4]) -> Result<Value> {
        let field = self.compute(
            Operation::Math(MathFunction::InsertBits),
            functions::bit_field(x.register.class),
            &[offset, count],
            x.scalar,
            Marking::Drop,
        );
        let moved = self.binary(BinaryOperator::ShiftLeft, new, offset)?;
        let different = self.binary(BinaryOperator::ExclusiveOr, x, moved)?;
        let changed = self.binary(BinaryOperator::And, different, field)?;
        self.binary(BinaryOperator::ExclusiveOr, x, changed)
    }

    fn length(&mut self, vector: &[Value]) -> Result<Value> {
        if let [scalar] = vector {
            return self.scalar_math(MathFunction::Abs, &[*scalar]);
        }
        let square = self.dot(vector, vector)?;
        self.scalar_math(MathFunction::Sqrt, &[square])
    }

    /// `vector − factor × direction`.
    fn less_multiple(&mut self, vector: &[Value], factor: Value, direction: &[Value]) -> Result<Vec<Value>> {
        self.each([vector, direction], |this, [component, along]| {
            let step = this.multiply(factor, along)?;
            this.subtract(component, step)
        })
    }

    fn geometry(&mut self, builtin: MathFunction, operands: &[&[Value]]) -> Result<Vec<Value>> {
        use MathFunction::*;
        match (builtin, operands) {
            (Dot, &[a, b]) => Ok(vec![self.dot(a, b)?]),
            (Length, &[vector]) => Ok(vec![self.length(vector)?]),
            (Distance, &[a, b]) => {
                let difference = self.each([a, b], |this, [a, b]| this.subtract(a, b))?;
                Ok(vec![self.length(&difference)?])
            }
            (Normalize, &[vector]) => {
                let length = self.length(vector)?;
                self.each([vector], |this, [component]| this.binary(BinaryOperator::Divide, component, length))
            }
            (Cross, &[a, b]) => {
                let minors = [[1, 2], [2, 0], [0, 1]].map(|[i, j]| [vec![a[i], a[j]], vec![b[i], b[j]]]);
                minors.iter().map(|minor| self.determinant(minor)).collect()
            }
            (FaceForward, &[normal, incident, reference]) => {
                let along = self.dot(incident, reference)?;
                let faces = self.binary_with(BinaryOperator::Less, along, 0.0)?;
                self.each([normal], |this, [component]| {
                    let opposite = this.unary(UnaryOperator::Negate, component)?;
                    Ok(this.select(faces, component, opposite))
                })
            }
            (Reflect, &[incident, normal]) => {
                let along = self.dot(normal, incident)?;
                let twice = self.add(along, along)?;
                self.less_multiple(incident, twice, normal)
            }
            (Refract, &[incident, normal, &[ratio]]) => self.refract(incident, normal, ratio),
            _ => Err(unsupported(&format!("{builtin:?}"))),
        }
    }

    fn refract(&mut self, incident: &[Value], normal: &[Value], ratio: Value) -> Result<Vec<Value>> {
        let zero = self.constant(ratio.scalar, 0.0);
        let one = self.constant(ratio.scalar, 1.0);
        let cosine = self.dot(normal, incident)?;
        let sine_squared = self.less_multiple(&[one], cosine, &[cosine])?;
        let ratio_squared = self.multiply(ratio, ratio)?;
        let discriminant = self.less_multiple(&[one], ratio_squared, &sine_squared)?[0];
        let is_reflected = self.binary(BinaryOperator::Less, discriminant, zero)?;
        let root = self.scalar_math(MathFunction::Sqrt, &[discriminant])?;
        let factor = self.dot(&[ratio, root], &[cosine, one])?;
        let scaled = self.each([incident], |this, [component]| this.multiply(ratio, component))?;
        let refracted = self.less_multiple(&scaled, factor, normal)?;
        Ok(refracted.into_iter().map(|component| self.select(is_reflected, zero, component)).collect())
    }

    /// By expansion along the first row.
    fn determinant(&mut self, columns: &[Vec<Value>]) -> Result<Value> {
        if columns.len() == 1 {
            return Ok(columns[0][0]);
        }
        let mut total = None;
        for (index, column) in columns.iter().enumerate() {
            let others = columns.iter().enumerate().filter(|(other, _)| *other != index);
            let minor = self.determinant(&Vec::from_iter(others.map(|(_, column)| column[1..].to_vec())))?;
            let term = self.multiply(column[0], minor)?;
            total = Some(match total {
                None => term,
                Some(total) if index % 2 == 1 => self.subtract(total, term)?,
                Some(total) => self.add(total, term)?,
            });
        }
        total.ok_or_else(|| unsupported("an empty matrix"))
    }

    /// The product of two matrices. A vector is one row on the left, and one column on the right.
    pub(super) fn matrix_product(&mut self, left: &[Value], left_rows: usize, right: &[Value]) -> Result<Vec<Value>> {
        let rows = transposed(&Vec::from_iter(left.chunks(left_rows).map(<[Value]>::to_vec)));
        let mut product = Vec::new();
        for column in right.chunks(left.len() / left_rows) {
            for row in &rows {
                product.push(self.dot(row, column)?);
            }
        }
        Ok(product)
    }
}

fn transposed(columns: &[Vec<Value>]) -> Vec<Vec<Value>> {
    (0..columns[0].len()).map(|row| columns.iter().map(|column| column[row]).collect()).collect()
}
