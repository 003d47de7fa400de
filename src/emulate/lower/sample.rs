//! Sampling a texture: choosing mip levels, addressing texels, and filtering them.

use naga::{BinaryOperator, Expression, Handle, MathFunction, SampleLevel, Scalar};
use wgpu::{AddressMode, FilterMode, MipmapFilterMode};

use super::cube::FacePoint;
use super::texture::TextureHandle;
use super::{Lowered, Lowering, Value, unsupported};
use crate::gpu::Result;
use crate::memory::{CUBE_FACES, Sampling};

/// One call that samples, apart from its texture and its level of detail.
struct Sample {
    sampling: Sampling,
    /// From 0 to 1 along each axis.
    fractions: Vec<Value>,
    /// Of a cube.
    face: Option<Value>,
    layer: Option<Handle<Expression>>,
    offset: Option<Handle<Expression>>,
}

impl Lowering<'_> {
    pub(super) fn sample(&mut self, expression: &Expression) -> Result<Vec<Value>> {
        let Expression::ImageSample {
            image,
            sampler,
            gather,
            coordinate,
            array_index: layer,
            offset,
            level,
            depth_ref: None,
            clamp_to_edge,
        } = *expression
        else {
            return Err(unsupported("a comparison of depths"));
        };
        let texture = self.texture_of(image)?;
        let Lowered::Sampler(mut sampling) = self.lowered(sampler)? else { return Err(unsupported("this sampler")) };
        if clamp_to_edge {
            sampling.address = [AddressMode::ClampToEdge; 3];
        }
        let coordinate = self.data(coordinate)?;
        let sample = if texture.is_cube {
            let FacePoint { face, fractions } = self.face_point(&coordinate)?;
            Sample { sampling, fractions, face: Some(face), layer, offset }
        } else {
            Sample { sampling, fractions: coordinate.to_vec(), face: None, layer, offset }
        };
        if let Some(channel) = gather {
            let footprint = self.footprint(&texture, &sample, FilterMode::Linear)?;
            let corners = self.read_corners(&texture, &footprint, &sample)?;
            // In the order of WGSL's specification.
            return Ok([2, 3, 1, 0].map(|corner| corners[corner][channel as usize]).into());
        }
        let is_level_moot = texture.shape.levels == 1 && sampling.min_filter == sampling.mag_filter;
        let channels = match level {
            _ if is_level_moot => self.sample_level(&texture, &sample, sampling.mag_filter)?,
            SampleLevel::Zero => {
                let zero = self.constant(Scalar::F32, 0.0);
                self.sample_at(&texture, &sample, zero)?
            }
            SampleLevel::Exact(level) => {
                let level = self.scalar(level)?;
                let level = self.convert(level, Scalar::F32)?;
                self.sample_at(&texture, &sample, level)?
            }
            _ => return Err(unsupported("a mip level that is chosen by gradients")),
        };
        Ok(texture.seen(channels))
    }

    /// At a level of detail, by Vulkan's rules, which WebGPU's follow.
    fn sample_at(&mut self, texture: &TextureHandle, sample: &Sample, detail: Value) -> Result<Vec<Value>> {
        let Sampling { mag_filter, min_filter, lod_clamp: [least, most], .. } = sample.sampling;
        let detail = self.clamp_to(detail, least.into(), most.into())?;
        if mag_filter == min_filter {
            return self.sample_mipmap(texture, sample, detail);
        }
        let is_minified = self.binary_with(BinaryOperator::Greater, detail, 0.0)?;
        self.either_texel(
            texture,
            is_minified,
            |this| this.sample_mipmap(texture, sample, detail),
            |this| this.sample_level(texture, sample, mag_filter),
        )
    }

    fn sample_mipmap(&mut self, texture: &TextureHandle, sample: &Sample, detail: Value) -> Result<Vec<Value>> {
        let last_level = f64::from(texture.shape.levels - 1);
        let sample_whole_level = |this: &mut Self, level: Value| {
            let level = this.clamp_to(level, 0.0, last_level)?;
            let level = this.convert(level, Scalar::U32)?;
            this.on_level(texture, level, &|this, level| this.sample_level(level, sample, sample.sampling.min_filter))
        };
        if sample.sampling.mipmap_filter == MipmapFilterMode::Nearest {
            let lowered = self.binary_with(BinaryOperator::Subtract, detail, 0.5)?;
            let nearest = self.scalar_math(MathFunction::Ceil, &[lowered])?;
            return sample_whole_level(self, nearest);
        }
        let finer_level = self.scalar_math(MathFunction::Floor, &[detail])?;
        let coarser_level = self.scalar_math(MathFunction::Ceil, &[detail])?;
        let share = self.subtract(detail, finer_level)?;
        let finer = sample_whole_level(self, finer_level)?;
        let coarser = sample_whole_level(self, coarser_level)?;
        self.each([&finer, &coarser], |this, [a, b]| this.mix(a, b, share))
    }

    /// The first mip level of `texture`.
    fn sample_level(&mut self, texture: &TextureHandle, sample: &Sample, filter: FilterMode) -> Result<Vec<Value>> {
        let footprint = self.footprint(texture, sample, filter)?;
        let corners = self.read_corners(texture, &footprint, sample)?;
        self.filter(corners, &footprint)
    }

    fn footprint(
        &mut self,
        texture: &TextureHandle,
        sample: &Sample,
        filter: FilterMode,
    ) -> Result<Vec<AxisFootprint>> {
        let Sample { sampling, offset, .. } = *sample;
        let offset = offset.map(|offset| self.data(offset)).transpose()?;
        let is_linear = filter == FilterMode::Linear;
        let mut footprint = Vec::new();
        for (axis, fraction) in sample.fractions.iter().enumerate() {
            let len = texture.shape.size[axis];
            let scaled = self.binary_with(BinaryOperator::Multiply, *fraction, len.into())?;
            // From the centre of the first texel.
            let position = self.binary_with(BinaryOperator::Subtract, scaled, if is_linear { 0.5 } else { 0.0 })?;
            let mut first = self.scalar_math(MathFunction::Floor, &[position])?;
            let share = self.subtract(position, first)?;
            if let Some(offset) = &offset {
                let offset = self.convert(offset[axis], Scalar::F32)?;
                first = self.add(first, offset)?;
            }
            let mut positions = vec![first];
            if is_linear {
                positions.push(self.binary_with(BinaryOperator::Add, first, 1.0)?);
            }
            let texels = self.each([&positions], |this, [position]| match texture.is_cube {
                // Past an edge lies the next face.
                true if is_linear => Ok(position),
                true => this.clamp_to(position, 0.0, (len - 1).into()),
                false => this.addressed(position, len, sampling.address[axis]),
            })?;
            footprint.push(AxisFootprint { texels, share });
        }
        Ok(footprint)
    }

    /// The texel that a whole `position` names along an axis of `len`.
    fn addressed(&mut self, position: Value, len: u32, mode: AddressMode) -> Result<Value> {
        let len = f64::from(len);
        let within = match mode {
            AddressMode::Repeat => self.wrapped(position, len)?,
            AddressMode::MirrorRepeat => {
                let forward = self.wrapped(position, 2.0 * len)?;
                let last = self.constant(Scalar::F32, 2.0 * len - 1.0);
                let backward = self.subtract(last, forward)?;
                self.scalar_math(MathFunction::Min, &[forward, backward])?
            }
            AddressMode::ClampToEdge => position,
            AddressMode::ClampToBorder => return Err(unsupported("a sampler with a border colour")),
        };
        let clamped = self.clamp_to(within, 0.0, len - 1.0)?;
        self.convert(clamped, Scalar::U32)
    }

    fn wrapped(&mut self, position: Value, period: f64) -> Result<Value> {
        let quotient = self.binary_with(BinaryOperator::Divide, position, period)?;
        let periods = self.scalar_math(MathFunction::Floor, &[quotient])?;
        let start = self.binary_with(BinaryOperator::Multiply, periods, period)?;
        self.subtract(position, start)
    }

    /// The texels of a footprint, x fastest. Hardware fetches them as one, so only the first is counted.
    fn read_corners(
        &mut self,
        texture: &TextureHandle,
        footprint: &[AxisFootprint],
        sample: &Sample,
    ) -> Result<Vec<Vec<Value>>> {
        let layer = sample.layer.map(|layer| self.first_layer(texture, layer)).transpose()?;
        let count = footprint.iter().map(|axis| axis.texels.len()).product();
        let mut corners = Vec::new();
        let mut cube_positions = Vec::new();
        for corner in 0..count {
            let along = |axis: usize| footprint.get(axis).map(|footprint| footprint.texels[corner >> axis & 1]);
            let place = match (sample.face, along(0), along(1)) {
                (Some(face), Some(x), Some(y)) => {
                    cube_positions.push([x, y]);
                    let [x, y, face] = self.cube_texel(face, [x, y], texture.shape.size[0])?;
                    let layer = layer.map_or(Ok(face), |first| self.add(face, first))?;
                    [Some(x), Some(y), Some(layer), None]
                }
                (_, x, y) => [x, y, along(2).or(layer), None],
            };
            let texel = self.texel(texture, place);
            corners.push(self.read_texel(texture, &texel, corner == 0)?);
        }
        if cube_positions.len() > 1 && texture.scalar() == Scalar::F32 {
            self.blend_cube_corner(&mut corners, &cube_positions, texture.shape.size[0])?;
        }
        Ok(corners)
    }

    /// The layer at which the image or cube `index` of an array starts.
    fn first_layer(&mut self, texture: &TextureHandle, index: Handle<Expression>) -> Result<Value> {
        let layers_each = if texture.is_cube { CUBE_FACES } else { 1 };
        let index = self.scalar(index)?;
        let index = self.clamp_to(index, 0.0, (texture.shape.size[2] / layers_each - 1).into())?;
        self.binary_with(BinaryOperator::Multiply, index.reinterpreted(Scalar::U32), layers_each.into())
    }

    fn filter(&mut self, mut corners: Vec<Vec<Value>>, footprint: &[AxisFootprint]) -> Result<Vec<Value>> {
        for axis in footprint.iter().filter(|axis| axis.texels.len() > 1) {
            let blend =
                |pair: &[Vec<Value>]| self.each([&pair[0], &pair[1]], |this, [a, b]| this.mix(a, b, axis.share));
            corners = corners.chunks(2).map(blend).collect::<Result<_>>()?;
        }
        Ok(corners.swap_remove(0))
    }
}

/// Where a sample lies along one axis.
struct AxisFootprint {
    /// One, or two to blend. On a cube they are whole floats, which may lie past an edge.
    texels: Vec<Value>,
    /// Of the second.
    share: Value,
}
