//! Textures, as arrays of texels that are decoded by ordinary arithmetic.

use std::rc::Rc;

use naga::{
    BinaryOperator, Expression, Handle, ImageClass, ImageDimension, ImageQuery, MathFunction, Scalar, Statement,
    TypeInner, VectorSize,
};

use super::pointer::Pointer;
use super::{Lowered, Lowering, Value, unsupported};
use crate::emulate::sites::{MemorySpace, Storage};
use crate::emulate::texel::{Channel, Encoding, TexelLayout};
use crate::gpu::Result;
use crate::memory::{CUBE_FACES, TextureShape};
use crate::shader::access::Step;

const CHANNELS: usize = 4;
const ALPHA: usize = 3;

/// Reads a texel from the first mip level of a texture.
type LevelReader<'a, L> = dyn Fn(&mut L, &TextureHandle) -> Result<Vec<Value>> + 'a;

/// A texture, from one of its mip levels on.
#[derive(Clone)]
pub(super) struct TextureHandle {
    variable: usize,
    pub(super) shape: TextureShape,
    first_level: u32,
    offset_bytes: u64,
    layout: TexelLayout,
    is_writable: bool,
    is_depth: bool,
    pub(super) is_cube: bool,
}

impl TextureHandle {
    fn without_first_level(&self) -> Self {
        Self {
            shape: TextureShape { levels: self.shape.levels - 1, ..self.shape.level(1) },
            first_level: self.first_level + 1,
            offset_bytes: self.offset_bytes + self.shape.level_offset_bytes(1),
            ..self.clone()
        }
    }

    pub(super) fn scalar(&self) -> Scalar {
        match self.layout.encoding {
            Encoding::Uint => Scalar::U32,
            Encoding::Sint => Scalar::I32,
            _ => Scalar::F32,
        }
    }

    /// What a kernel sees of a texel's four channels.
    pub(super) fn seen(&self, mut channels: Vec<Value>) -> Vec<Value> {
        channels.truncate(if self.is_depth { 1 } else { CHANNELS });
        channels
    }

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
        shape: TextureShape,
    ) -> Result<Lowered> {
        let TypeInner::Image { dim, class, .. } = *ty else { return Err(unsupported(&format!("`{name}`"))) };
        let dimensions = match dim {
            ImageDimension::D1 => 1,
            ImageDimension::D2 | ImageDimension::Cube => 2,
            ImageDimension::D3 => 3,
        };
        let is_cube = dim == ImageDimension::Cube;
        if is_cube && (shape.size[0] != shape.size[1] || !shape.size[2].is_multiple_of(CUBE_FACES)) {
            return Err(unsupported(&format!("`{name}`, a cube that is not six squares")));
        }
        let is_multisampled =
            matches!(class, ImageClass::Sampled { multi: true, .. } | ImageClass::Depth { multi: true });
        let layout = TexelLayout::of(shape.format).filter(|_| !is_multisampled);
        let layout = layout.ok_or_else(|| {
            unsupported(&format!("`{name}`, a multisampled or compressed texture, or one of 24-bit depth"))
        })?;
        let shape = TextureShape { dimensions, ..shape };
        let variable =
            self.track(name, MemorySpace::Texture, Storage::Bound { memory, offset_bytes: 0 }, shape.bytes());
        self.program.variables[variable].texels = Some((shape.size, layout.bytes));
        let is_writable =
            matches!(class, ImageClass::Storage { access, .. } if access.contains(naga::StorageAccess::STORE));
        let is_depth = matches!(class, ImageClass::Depth { .. });
        let texture =
            TextureHandle { variable, shape, first_level: 0, offset_bytes: 0, layout, is_writable, is_depth, is_cube };
        Ok(Lowered::Texture(texture.into()))
    }

    pub(super) fn texture_of(&mut self, image: Handle<Expression>) -> Result<Rc<TextureHandle>> {
        let Lowered::Texture(texture) = self.lowered(image)? else { return Err(unsupported("this texture")) };
        Ok(texture)
    }

    /// The texel at x, y, z or layer, and mip level, of which later ones may be left out.
    pub(super) fn texel(&mut self, texture: &TextureHandle, place: [Option<Value>; 4]) -> Pointer {
        let mut pointer = Pointer::to_memory(texture.variable, TypeInner::Scalar(Scalar::U32));
        pointer.constant_bytes = texture.offset_bytes;
        pointer.may_differ = texture.is_writable;
        let mut stride_bytes = texture.layout.bytes;
        for (index, len) in place.into_iter().zip(texture.shape.size.into_iter().chain([texture.shape.levels])) {
            if let Some(index) = index {
                pointer.push_index(index, stride_bytes, len);
            }
            pointer.path.push(Step::Index { stride_bytes, len: Some(len), is_array: true });
            // Only that of mip levels can pass 32 bits, and only the first level or a stray one is given here.
            stride_bytes = stride_bytes.saturating_mul(len);
        }
        pointer
    }

    fn addressed_texel(
        &mut self,
        texture: &TextureHandle,
        coordinate: Handle<Expression>,
        layer: Option<Handle<Expression>>,
        level: Option<Value>,
    ) -> Result<Pointer> {
        let coordinate = self.data(coordinate)?;
        let layer = layer.map(|layer| self.scalar(layer)).transpose()?;
        let level = level.filter(|level| level.known != Some(0));
        let along = |axis: usize| coordinate.get(axis).copied();
        Ok(self.texel(texture, [along(0), along(1), along(2).or(layer), level]))
    }

    pub(super) fn read_texel(
        &mut self,
        texture: &TextureHandle,
        texel: &Pointer,
        is_observed: bool,
    ) -> Result<Vec<Value>> {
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
                let load = |this: &mut Self, texture: &TextureHandle, level| {
                    let texel = this.addressed_texel(texture, coordinate, array_index, level)?;
                    this.read_texel(texture, &texel, true)
                };
                let channels = match level.map(|level| self.scalar(level)).transpose()? {
                    Some(level) if texture.shape.levels > 1 => {
                        // So that a level past the last is found, as it is where there is only one.
                        let is_stray = self.is_at_least(level, texture.shape.levels)?;
                        self.either_texel(
                            &texture,
                            is_stray,
                            |this| load(this, &texture, Some(level)),
                            |this| this.on_level(&texture, level, &|this, level| load(this, level, None)),
                        )?
                    }
                    level => load(self, &texture, level)?,
                };
                Ok(texture.seen(channels))
            }
            Expression::ImageQuery { image, query } => {
                let TextureHandle { shape, is_cube, .. } = *self.texture_of(image)?;
                let counts = match query {
                    ImageQuery::Size { level: Some(level) } if shape.levels > 1 => {
                        return self.level_size(shape, level);
                    }
                    ImageQuery::Size { .. } => shape.extents(),
                    ImageQuery::NumLayers if is_cube => &[shape.size[2] / CUBE_FACES],
                    ImageQuery::NumLayers => &shape.size[2..],
                    ImageQuery::NumLevels => &[shape.levels],
                    ImageQuery::NumSamples => &[1],
                };
                Ok(counts.iter().map(|count| Value { known: None, ..self.word(*count) }).collect())
            }
            _ => self.sample(expression),
        }
    }

    fn level_size(&mut self, shape: TextureShape, level: Handle<Expression>) -> Result<Vec<Value>> {
        let level = self.scalar(level)?.reinterpreted(Scalar::U32);
        let mut size = Vec::new();
        for extent in shape.extents() {
            let extent = Value { known: None, ..self.word(*extent) };
            let halved = self.binary(BinaryOperator::ShiftRight, extent, level)?;
            let one = self.word(1);
            size.push(self.scalar_math(MathFunction::Max, &[halved, one])?);
        }
        Ok(size)
    }

    /// A negative `level` counts as a large one.
    fn is_at_least(&mut self, level: Value, least: u32) -> Result<Value> {
        self.binary_with(BinaryOperator::GreaterEqual, level.reinterpreted(Scalar::U32), least.into())
    }

    /// The texel that `accept` reads where `condition` holds, and elsewhere that which `reject` reads.
    pub(super) fn either_texel(
        &mut self,
        texture: &TextureHandle,
        condition: Value,
        accept: impl FnOnce(&mut Self) -> Result<Vec<Value>>,
        reject: impl FnOnce(&mut Self) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let texel = self.variable_registers(&TypeInner::Vector { size: VectorSize::Quad, scalar: texture.scalar() });
        let keep = |this: &mut Self, channels: Vec<Value>| {
            texel.iter().zip(channels).for_each(|(target, source)| this.assign(*target, source));
        };
        self.branch(
            condition,
            |this| accept(this).map(|channels| keep(this, channels)),
            |this| reject(this).map(|channels| keep(this, channels)),
        )?;
        Ok(texel)
    }

    /// What `read` gives on the mip level `level`, or on the last. Each level has its own size, and so its own branch.
    pub(super) fn on_level(
        &mut self,
        texture: &TextureHandle,
        level: Value,
        read: &LevelReader<'_, Self>,
    ) -> Result<Vec<Value>> {
        if texture.shape.levels == 1 {
            return read(self, texture);
        }
        let is_later = self.is_at_least(level, texture.first_level + 1)?;
        self.either_texel(
            texture,
            is_later,
            |this| this.on_level(&texture.without_first_level(), level, read),
            |this| read(this, texture),
        )
    }
}
