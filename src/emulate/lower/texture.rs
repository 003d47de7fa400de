//! Textures, as arrays of texels that are decoded and filtered by ordinary arithmetic.

use std::rc::Rc;

use naga::{
    BinaryOperator, Expression, Handle, ImageClass, ImageDimension, ImageQuery, MathFunction, Scalar, Statement,
    TypeInner,
};
use wgpu::{AddressMode, FilterMode, TextureFormat};

use super::pointer::Pointer;
use super::{Lowered, Lowering, Value, unsupported};
use crate::emulate::sites::{MemorySpace, Storage};
use crate::emulate::texel::{Channel, Encoding, TexelLayout};
use crate::gpu::Result;
use crate::memory::Sampling;
use crate::shader::access::Step;

const CHANNELS: usize = 4;
const ALPHA: usize = 3;

pub(super) struct TextureHandle {
    variable: usize,
    /// The third is its depth or its layers.
    size: [u32; 3],
    dimensions: usize,
    layout: TexelLayout,
    is_writable: bool,
}

impl TextureHandle {
    /// The parts of a texel that are loaded as one: words, unless it is smaller or has a wider channel.
    fn words(&self) -> Vec<(u32, Scalar)> {
        let width = self.layout.bytes.min(4).max(self.layout.channels[0].bits / 8);
        let scalar = Scalar { kind: naga::ScalarKind::Uint, width: width as u8 };
        (0..self.layout.bytes / width).map(|index| (index * width, scalar)).collect()
    }
}

/// The word that holds `channel`, and its place there.
fn within_word(channel: Channel) -> (usize, Channel) {
    ((channel.first_bit / u32::BITS) as usize, Channel { first_bit: channel.first_bit % u32::BITS, ..channel })
}

impl Lowering<'_> {
    pub(super) fn texture(
        &mut self,
        name: &str,
        ty: &TypeInner,
        memory: usize,
        format: TextureFormat,
        size: [u32; 3],
    ) -> Result<Lowered> {
        let (dimensions, class) = match *ty {
            TypeInner::Image { dim: ImageDimension::D1, class, .. } => (1, class),
            TypeInner::Image { dim: ImageDimension::D2, class, .. } => (2, class),
            TypeInner::Image { dim: ImageDimension::D3, class, .. } => (3, class),
            _ => return Err(unsupported(&format!("the cube texture `{name}`"))),
        };
        let is_colour = matches!(class, ImageClass::Sampled { multi: false, .. } | ImageClass::Storage { .. });
        let layout = TexelLayout::of(format).filter(|_| is_colour);
        let layout =
            layout.ok_or_else(|| unsupported(&format!("`{name}`, a depth, multisampled or compressed texture")))?;
        let bytes = size.map(u64::from).iter().product::<u64>() * u64::from(layout.bytes);
        let variable = self.track(name, MemorySpace::Texture, Storage::Bound { memory, offset_bytes: 0 }, bytes);
        self.program.variables[variable].texels = Some((size, layout.bytes));
        self.program.variables[variable].scalar = match (layout.encoding, layout.channels[0].bits) {
            (Encoding::Float, 32) => Some(crate::shader::Scalar::F32),
            (Encoding::Float, 16) => Some(crate::shader::Scalar::F16),
            (Encoding::Uint | Encoding::Sint, _) => Some(crate::shader::Scalar::U32),
            _ => None,
        };
        let is_writable =
            matches!(class, ImageClass::Storage { access, .. } if access.contains(naga::StorageAccess::STORE));
        Ok(Lowered::Texture(TextureHandle { variable, size, dimensions, layout, is_writable }.into()))
    }

    fn texture_of(&mut self, image: Handle<Expression>) -> Result<Rc<TextureHandle>> {
        let Lowered::Texture(texture) = self.lowered(image)? else { return Err(unsupported("this texture")) };
        Ok(texture)
    }

    /// The texel at x, y, z or layer, and mip level, of which later ones may be left out.
    fn texel(&mut self, texture: &TextureHandle, place: [Option<Value>; 4]) -> Pointer {
        let mut pointer = Pointer::to_memory(texture.variable, TypeInner::Scalar(Scalar::U32));
        pointer.may_differ = texture.is_writable;
        let mut stride_bytes = texture.layout.bytes;
        for (index, len) in place.into_iter().zip(texture.size.into_iter().chain([1])) {
            if let Some(index) = index {
                pointer.push_index(index, stride_bytes, len);
            }
            pointer.path.push(Step::Index { stride_bytes, len: Some(len), is_array: true });
            // Only that of mip levels can pass 32 bits, and there is one level.
            stride_bytes = stride_bytes.saturating_mul(len);
        }
        pointer
    }

    fn addressed_texel(
        &mut self,
        texture: &TextureHandle,
        coordinate: Handle<Expression>,
        layer: Option<Handle<Expression>>,
        level: Option<Handle<Expression>>,
    ) -> Result<Pointer> {
        let coordinate = self.data(coordinate)?;
        let layer = layer.map(|layer| self.scalar(layer)).transpose()?;
        let level = level.map(|level| self.scalar(level)).transpose()?.filter(|level| level.known != Some(0));
        let along = |axis: usize| coordinate.get(axis).copied();
        Ok(self.texel(texture, [along(0), along(1), along(2).or(layer), level]))
    }

    fn read_texel(&mut self, texture: &TextureHandle, texel: &Pointer, is_observed: bool) -> Result<Vec<Value>> {
        let words = self.load_fields(texel, &texture.words(), is_observed);
        let mut channels = Vec::new();
        for (index, channel) in texture.layout.channels.iter().enumerate() {
            let (word, channel) = within_word(*channel);
            let is_linear_alpha = texture.layout.encoding == Encoding::Srgb && index == ALPHA;
            let encoding = if is_linear_alpha { Encoding::Unorm } else { texture.layout.encoding };
            channels.push(self.decode_channel(words[word], channel, encoding)?);
        }
        for missing in channels.len()..CHANNELS {
            channels.push(self.constant(channels[0].scalar, f64::from(missing == ALPHA)));
        }
        Ok(channels)
    }

    pub(super) fn texture_statement(&mut self, statement: &Statement) -> Result<()> {
        let (Statement::ImageStore { image, coordinate, array_index, value }
        | Statement::ImageAtomic { image, coordinate, array_index, value, .. }) = *statement
        else {
            return Ok(());
        };
        let texture = self.texture_of(image)?;
        let texel = self.addressed_texel(&texture, coordinate, array_index, None)?;
        let values = self.data(value)?;
        if let Statement::ImageAtomic { fun, .. } = *statement {
            return self.atomic(&texel, fun, values[0], false).map(drop);
        }
        let leaves = texture.words();
        let mut by_word = vec![Vec::new(); leaves.len()];
        for (channel, value) in texture.layout.channels.iter().zip(&*values) {
            let (word, channel) = within_word(*channel);
            by_word[word].push(self.encode_channel(*value, channel, texture.layout.encoding)?);
        }
        let words = by_word.iter().map(|placed| self.join_channels(placed)).collect::<Result<Vec<_>>>()?;
        self.store_fields(&texel, &leaves, &words);
        Ok(())
    }

    pub(super) fn texture_expression(&mut self, expression: &Expression) -> Result<Vec<Value>> {
        match *expression {
            Expression::ImageLoad { image, coordinate, array_index, level, .. } => {
                let texture = self.texture_of(image)?;
                let texel = self.addressed_texel(&texture, coordinate, array_index, level)?;
                self.read_texel(&texture, &texel, true)
            }
            Expression::ImageQuery { image, query } => {
                let texture = self.texture_of(image)?;
                let counts = match query {
                    ImageQuery::Size { .. } => &texture.size[..texture.dimensions],
                    ImageQuery::NumLayers => &texture.size[2..],
                    ImageQuery::NumLevels | ImageQuery::NumSamples => &[1],
                };
                Ok(counts.iter().map(|count| Value { known: None, ..self.word(*count) }).collect())
            }
            // There is one mip level, so the level asked for does not matter.
            Expression::ImageSample {
                image, sampler, gather, coordinate, array_index, offset, clamp_to_edge, ..
            } => {
                let texture = self.texture_of(image)?;
                let Lowered::Sampler(mut sampling) = self.lowered(sampler)? else {
                    return Err(unsupported("this sampler"));
                };
                if clamp_to_edge {
                    sampling.address = AddressMode::ClampToEdge;
                }
                if gather.is_some() {
                    sampling.filter = FilterMode::Linear;
                }
                let footprint = self.footprint(&texture, sampling, coordinate, offset)?;
                let corners = self.read_corners(&texture, &footprint, array_index)?;
                match gather {
                    // In the order of WGSL's specification.
                    Some(channel) => Ok([2, 3, 1, 0].map(|corner| corners[corner][channel as usize]).into()),
                    None => self.filter(corners, &footprint),
                }
            }
            _ => Err(unsupported("this use of a texture")),
        }
    }

    fn footprint(
        &mut self,
        texture: &TextureHandle,
        sampling: Sampling,
        coordinate: Handle<Expression>,
        offset: Option<Handle<Expression>>,
    ) -> Result<Vec<AxisFootprint>> {
        let offset = offset.map(|offset| self.data(offset)).transpose()?;
        let is_linear = sampling.filter == FilterMode::Linear;
        let mut footprint = Vec::new();
        for (axis, fraction) in self.data(coordinate)?.iter().enumerate() {
            let len = texture.size[axis];
            let scaled = self.binary_with(BinaryOperator::Multiply, *fraction, len.into())?;
            // From the centre of the first texel.
            let position = self.binary_with(BinaryOperator::Subtract, scaled, if is_linear { 0.5 } else { 0.0 })?;
            let mut first = self.scalar_math(MathFunction::Floor, &[position])?;
            let share = self.subtract(position, first)?;
            if let Some(offset) = &offset {
                let offset = self.convert(offset[axis], Scalar::F32)?;
                first = self.add(first, offset)?;
            }
            let mut texels = vec![self.addressed(first, len, sampling.address)?];
            if is_linear {
                let second = self.binary_with(BinaryOperator::Add, first, 1.0)?;
                texels.push(self.addressed(second, len, sampling.address)?);
            }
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
        layer: Option<Handle<Expression>>,
    ) -> Result<Vec<Vec<Value>>> {
        let layer = layer.map(|layer| self.scalar(layer)).transpose()?;
        let layer = layer.map(|layer| self.clamp_to(layer, 0.0, (texture.size[2] - 1).into())).transpose()?;
        let count = footprint.iter().map(|axis| axis.texels.len()).product();
        let mut corners = Vec::new();
        for corner in 0..count {
            let along = |axis: usize| footprint.get(axis).map(|footprint| footprint.texels[corner >> axis & 1]);
            let texel = self.texel(texture, [along(0), along(1), along(2).or(layer), None]);
            corners.push(self.read_texel(texture, &texel, corner == 0)?);
        }
        Ok(corners)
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
    /// One, or two to blend.
    texels: Vec<Value>,
    /// Of the second.
    share: Value,
}
