//! Cube textures, by the rules of Vulkan's "Cube Map Face Selection" and "Cube Map Edge Handling".

use naga::{BinaryOperator, MathFunction, Scalar};

use super::{Lowering, Value};
use crate::gpu::Result;
use crate::memory::CUBE_FACES;

/// For each face, the axis and sign of its width, of its height, and of the way out through it.
const FACE_AXES: [[(usize, f64); 3]; CUBE_FACES as usize] = [
    [(2, -1.0), (1, -1.0), (0, 1.0)],
    [(2, 1.0), (1, -1.0), (0, -1.0)],
    [(0, 1.0), (2, 1.0), (1, 1.0)],
    [(0, 1.0), (2, -1.0), (1, -1.0)],
    [(0, 1.0), (1, -1.0), (2, 1.0)],
    [(0, -1.0), (1, -1.0), (2, -1.0)],
];

/// Where a direction meets a cube.
pub(super) struct FacePoint {
    pub(super) face: Value,
    /// Along its width and height, from 0 to 1.
    pub(super) fractions: Vec<Value>,
}

impl Lowering<'_> {
    pub(super) fn face_point(&mut self, direction: &[Value]) -> Result<FacePoint> {
        let mut face = self.word(0);
        // A direction of zero then meets the middle of the first face.
        let mut on_face = [0.0, 0.0, f32::MIN_POSITIVE.into()].map(|number| self.constant(Scalar::F32, number));
        for (axes, index) in FACE_AXES.iter().zip(0..) {
            let turned = axes.map(|(axis, sign)| self.binary_with(BinaryOperator::Multiply, direction[axis], sign));
            let turned = turned.into_iter().collect::<Result<Vec<_>>>()?;
            let is_nearer = self.binary(BinaryOperator::GreaterEqual, turned[2], on_face[2])?;
            let index = self.word(index);
            face = self.select(is_nearer, index, face);
            on_face = std::array::from_fn(|axis| self.select(is_nearer, turned[axis], on_face[axis]));
        }
        let fractions = self.each([&on_face[..2]], |this, [across]| {
            let centred = this.binary(BinaryOperator::Divide, across, on_face[2])?;
            let halved = this.binary_with(BinaryOperator::Multiply, centred, 0.5)?;
            this.binary_with(BinaryOperator::Add, halved, 0.5)
        })?;
        Ok(FacePoint { face, fractions })
    }

    /// A texel that lies past two edges is on no face, and takes the mean of the three that meet there.
    pub(super) fn blend_cube_corner(
        &mut self,
        texels: &mut [Vec<Value>],
        positions: &[[Value; 2]],
        side: u32,
    ) -> Result<()> {
        let read = texels.to_vec();
        for (index, position) in positions.iter().enumerate() {
            let is_past_edge = self.each([position], |this, [along]| {
                let within = this.clamp_to(along, 0.0, (side - 1).into())?;
                this.binary(BinaryOperator::NotEqual, along, within)
            })?;
            let is_corner = self.fold(BinaryOperator::And, &is_past_edge)?;
            for (channel, value) in texels[index].iter_mut().enumerate() {
                let others = (0..read.len()).filter(|other| *other != index).map(|other| read[other][channel]);
                let others = Vec::from_iter(others);
                let sum = self.fold(BinaryOperator::Add, &others)?;
                let mean = self.binary_with(BinaryOperator::Divide, sum, others.len() as f64)?;
                *value = self.select(is_corner, mean, *value);
            }
        }
        Ok(())
    }

    /// The x, y and face of the texel at a whole `position` on `face`, which may lie one past an edge.
    pub(super) fn cube_texel(&mut self, face: Value, position: [Value; 2], side: u32) -> Result<[Value; 3]> {
        let side = f64::from(side);
        let mut on_face = self.each([&position], |this, [texel]| {
            let from_middle = this.binary_with(BinaryOperator::Add, texel, 0.5 - side / 2.0)?;
            this.binary_with(BinaryOperator::Divide, from_middle, side / 2.0)
        })?;
        on_face.push(self.constant(Scalar::F32, 1.0));
        let mut direction = [on_face[2]; 3];
        for (axes, index) in FACE_AXES.iter().zip(0..) {
            let is_this_face = self.binary_with(BinaryOperator::Equal, face, f64::from(index))?;
            for (&(axis, sign), along) in axes.iter().zip(&on_face) {
                let turned = self.binary_with(BinaryOperator::Multiply, *along, sign)?;
                direction[axis] = self.select(is_this_face, turned, direction[axis]);
            }
        }
        let FacePoint { face, fractions } = self.face_point(&direction)?;
        let texel = self.each([&fractions], |this, [fraction]| {
            let scaled = this.binary_with(BinaryOperator::Multiply, fraction, side)?;
            let last = this.constant(Scalar::F32, side - 1.0);
            let within = this.scalar_math(MathFunction::Min, &[scaled, last])?;
            this.convert(within, Scalar::U32)
        })?;
        Ok([texel[0], texel[1], face])
    }
}
