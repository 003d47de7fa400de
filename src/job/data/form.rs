//! What a variable's memory holds: a run of like elements, each a list of numbers.

use crate::memory::TextureShape;
use crate::shader::{Layout, Resource, Shape};
use anyhow::{Result, bail};
use naga::{ImageClass, ScalarKind};
use wgpu::{TextureFormat, TextureViewDimension};

use super::number::{Kind, Number};

/// One number within an element.
#[derive(Clone, Debug, PartialEq)]
pub struct Leaf {
    /// Such as `.position[2]`; empty if the element is just this number.
    pub path: String,
    pub offset_bytes: usize,
    pub number: Number,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub leaves: Vec<Leaf>,
    pub stride_bytes: usize,
}

impl Record {
    /// `count` numbers in a row.
    pub fn packed(number: Number, count: usize) -> Self {
        let leaf = |index| Leaf {
            path: if count == 1 { String::new() } else { format!("[{index}]") },
            offset_bytes: index * number.bytes,
            number,
        };
        Self { leaves: (0..count).map(leaf).collect(), stride_bytes: count * number.bytes }
    }

    /// The type of every number, if they are alike.
    pub fn only_number(&self) -> Option<Number> {
        let first = self.leaves.first()?.number;
        self.leaves.iter().all(|leaf| leaf.number == first).then_some(first)
    }

    /// The type of every number, if they are alike and nothing lies between them.
    pub fn flat_number(&self) -> Option<Number> {
        self.only_number().filter(|number| number.bytes * self.leaves.len() == self.stride_bytes)
    }
}

/// How the host must lay out a buffer or texture.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Buffer(BufferForm),
    Texture(TextureForm),
}

#[derive(Clone, Debug, PartialEq)]
pub struct BufferForm {
    pub layout: Layout,
    /// Other members that come before the elements.
    pub header_bytes: usize,
    pub element: Layout,
    pub stride_bytes: usize,
    /// `None` where the input decides.
    pub count: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TextureForm {
    pub dimensions: usize,
    /// That of a storage or depth texture. A sampled one takes its format from its input.
    pub format: Option<TextureFormat>,
    pub sampled: Kind,
    /// Its input then has the faces one below another.
    pub is_cube: bool,
}

impl Form {
    /// `None` for a sampler.
    pub fn of(resource: &Resource) -> Result<Option<Self>> {
        let (dimensions, class, view) = match resource {
            Resource::Sampler | Resource::ComparisonSampler => return Ok(None),
            Resource::Buffer { layout, .. } => return Ok(Some(Self::Buffer(BufferForm::of(layout)))),
            Resource::Texture { dimensions, class, view } => (*dimensions as usize, *class, *view),
        };
        let (format, sampled) = match class {
            ImageClass::Storage { format, .. } => {
                (Some(wgpu_naga_bridge::map_storage_format_from_naga(format)), Kind::Float)
            }
            ImageClass::Sampled { kind: ScalarKind::Uint, multi: false } => (None, Kind::Uint),
            ImageClass::Sampled { kind: ScalarKind::Sint, multi: false } => (None, Kind::Int),
            ImageClass::Sampled { multi: false, .. } => (None, Kind::Float),
            ImageClass::Depth { multi: false } => (Some(TextureFormat::Depth32Float), Kind::Float),
            _ => bail!("multisampled and external textures cannot be made from files"),
        };
        let is_cube = matches!(view, TextureViewDimension::Cube | TextureViewDimension::CubeArray);
        Ok(Some(Self::Texture(TextureForm { dimensions, format, sampled, is_cube })))
    }

    /// Whether bytes laid out for `self` mean the same numbers to `other`.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let (Self::Buffer(a), Self::Buffer(b)) = (self, other) else {
            return matches!((self, other), (Self::Texture(_), Self::Texture(_)));
        };
        if a.layout == b.layout {
            return true;
        }
        let [first, second] = [a, b].map(BufferForm::record);
        let numbers =
            |record: &Record| Vec::from_iter(record.leaves.iter().map(|leaf| (leaf.offset_bytes, leaf.number)));
        let are_flat_alike = first.flat_number().is_some() && first.flat_number() == second.flat_number();
        let are_elements_alike = a.stride_bytes == b.stride_bytes && numbers(&first) == numbers(&second);
        a.header_bytes == b.header_bytes && (are_flat_alike || are_elements_alike)
    }
}

impl BufferForm {
    fn of(layout: &Layout) -> Self {
        let mut inner = layout;
        let mut header_bytes = 0;
        // Through structs that only wrap an array, or that end in a runtime-sized one.
        while let Shape::Struct(members) = &inner.shape
            && let Some(last) = members.last()
            && (inner.tail_bytes().is_some()
                || (members.len() == 1 && matches!(last.layout.shape, Shape::Array { .. })))
        {
            inner = &last.layout;
            header_bytes += last.offset_bytes as usize;
        }
        let (element, count, stride_bytes) = match &inner.shape {
            Shape::Array { element, count, stride_bytes } => {
                (&**element, count.map(|count| count as usize), *stride_bytes)
            }
            _ => (inner, Some(1), inner.bytes),
        };
        let stride_bytes = stride_bytes as usize;
        Self { layout: layout.clone(), header_bytes, element: element.clone(), stride_bytes, count }
    }

    /// It names every number, which is slow for a struct of large arrays. So only a conversion asks for it.
    pub fn record(&self) -> Record {
        let mut record = Record { leaves: Vec::new(), stride_bytes: self.stride_bytes };
        collect(&self.element, String::new(), 0, &mut record.leaves);
        record
    }

    /// Bytes of `count` elements with their header, in whole words.
    pub fn bytes(&self, count: usize) -> Option<usize> {
        let bytes = count.checked_mul(self.stride_bytes)?.checked_add(self.header_bytes)?;
        Some(if self.count.is_some() { bytes.max(self.layout.bytes as usize).next_multiple_of(4) } else { bytes })
    }

    pub fn has_structs(&self) -> bool {
        self.nested_layouts().any(|layout| matches!(layout.shape, Shape::Struct(_)))
    }

    /// The element, its own element, and so on.
    fn nested_layouts(&self) -> impl Iterator<Item = &Layout> {
        std::iter::successors(Some(&self.element), |layout| repeated(layout).map(|(element, ..)| element))
    }

    /// The NumPy shape of one element, down to any structs.
    pub fn element_shape(&self) -> Vec<usize> {
        self.nested_layouts().filter_map(|layout| Some(repeated(layout)?.1)).collect()
    }
}

/// The element, count and stride of a vector, matrix or fixed array.
pub fn repeated(layout: &Layout) -> Option<(&Layout, usize, usize)> {
    match &layout.shape {
        Shape::Vector { element, count, stride_bytes } | Shape::Array { element, count: Some(count), stride_bytes } => {
            Some((element, *count as usize, *stride_bytes as usize))
        }
        _ => None,
    }
}

fn collect(layout: &Layout, path: String, offset_bytes: usize, leaves: &mut Vec<Leaf>) {
    if let Some((element, count, stride_bytes)) = repeated(layout) {
        (0..count).for_each(|index| {
            collect(element, format!("{path}[{index}]"), offset_bytes + index * stride_bytes, leaves)
        });
    } else if let Shape::Struct(members) = &layout.shape {
        for member in members {
            collect(
                &member.layout,
                format!("{path}.{}", member.name),
                offset_bytes + member.offset_bytes as usize,
                leaves,
            );
        }
    } else if let Shape::Scalar(scalar) = layout.shape {
        leaves.push(Leaf { path, offset_bytes, number: scalar.into() });
    }
}

/// What a variable is a run of: texels, or the elements of a buffer.
pub trait Element: Sync {
    fn stride_bytes(&self) -> usize;
    /// Gives `visit` the offset and type of each number in turn.
    fn for_each_number(&self, visit: &mut impl FnMut(usize, Number) -> Result<()>) -> Result<()>;
}

impl Element for Record {
    fn stride_bytes(&self) -> usize {
        self.stride_bytes
    }

    fn for_each_number(&self, visit: &mut impl FnMut(usize, Number) -> Result<()>) -> Result<()> {
        self.leaves.iter().try_for_each(|leaf| visit(leaf.offset_bytes, leaf.number))
    }
}

impl Element for BufferForm {
    fn stride_bytes(&self) -> usize {
        self.stride_bytes
    }

    fn for_each_number(&self, visit: &mut impl FnMut(usize, Number) -> Result<()>) -> Result<()> {
        visit_numbers(&self.element, 0, visit)
    }
}

fn visit_numbers(
    layout: &Layout,
    offset_bytes: usize,
    visit: &mut impl FnMut(usize, Number) -> Result<()>,
) -> Result<()> {
    match &layout.shape {
        Shape::Scalar(scalar) => visit(offset_bytes, (*scalar).into()),
        Shape::Struct(members) => members
            .iter()
            .try_for_each(|member| visit_numbers(&member.layout, offset_bytes + member.offset_bytes as usize, visit)),
        _ => repeated(layout).map_or(Ok(()), |(element, count, stride_bytes)| {
            (0..count).try_for_each(|index| visit_numbers(element, offset_bytes + index * stride_bytes, visit))
        }),
    }
}

/// The channels of a texture format.
#[derive(Clone, Copy, Debug)]
pub struct Texel {
    pub number: Number,
    pub channels: usize,
    /// Kernels see its integers as fractions of the largest.
    pub normalised: bool,
}

impl Texel {
    pub fn of(format: TextureFormat) -> Result<Self> {
        let format = if format == TextureFormat::Depth32Float { TextureFormat::R32Float } else { format };
        let name = format!("{format:?}");
        let channels = usize::from(format.components());
        let bytes = format.block_copy_size(None).unwrap_or(0) as usize / channels;
        let encoding = name.strip_prefix(&format!("{}{}", &"Rgba"[..channels], 8 * bytes));
        let (kind, normalised) = match encoding {
            Some("Unorm") => (Kind::Uint, true),
            Some("Snorm") => (Kind::Int, true),
            Some("Uint") => (Kind::Uint, false),
            Some("Sint") => (Kind::Int, false),
            Some("Float") => (Kind::Float, false),
            _ => bail!("{name} has packed or reordered channels, which files cannot fill; use an r, rg or rgba format"),
        };
        Ok(Self { number: Number::new(kind, bytes), channels, normalised })
    }

    pub fn record(self) -> Record {
        Record::packed(self.number, self.channels)
    }
}

impl TextureForm {
    /// Whether a file of the numbers in such a texture gives a kernel the same texels.
    pub fn reads_back(&self, shape: TextureShape) -> bool {
        // A sampled texture takes its format from the file, in which only bytes stand for fractions.
        let is_told_by_file = |texel: Texel| !texel.normalised || texel.number == Number::new(Kind::Uint, 1);
        shape.is_plain() && (self.format.is_some() || Texel::of(shape.format).is_ok_and(is_told_by_file))
    }

    /// The format for an input of `channels`, which are bytes or something wider.
    pub fn format_for(&self, channels: usize, of_bytes: bool) -> TextureFormat {
        use TextureFormat::*;
        let choices = match (self.sampled, of_bytes) {
            (Kind::Float, true) => [R8Unorm, Rg8Unorm, Rgba8Unorm],
            (Kind::Float, false) => [R32Float, Rg32Float, Rgba32Float],
            (Kind::Uint, _) => [R32Uint, Rg32Uint, Rgba32Uint],
            (Kind::Int, _) => [R32Sint, Rg32Sint, Rgba32Sint],
        };
        self.format.unwrap_or(choices[channels.clamp(1, 3) - 1])
    }
}
