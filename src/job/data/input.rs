//! The sources that `--bind` takes, and loading one for a variable.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use wgpu::{AddressMode, FilterMode, TextureFormat};

use super::array::{NdArray, shape_text, zeroed};
use super::form::{BufferForm, Form, Record, Texel, TextureForm};
use super::number::{Kind, Number, NumberValue};
use super::{Pattern, image, json, npy};
use crate::job::files::{extension, read_text};
use crate::managed::FileSpan;
use crate::memory::{CUBE_FACES, Sampling, TextureShape};
use crate::shader::{Scalar, Shape};

#[derive(Clone, Debug)]
pub enum Input {
    File(PathBuf),
    /// With its extents, width first; none for a variable of fixed size.
    Generated(Pattern, Vec<usize>),
    Json(serde_json::Value),
    Sampler(Sampling),
    /// What a program had there.
    Captured(Arc<Vec<u8>>, Option<TextureShape>),
}

/// A variable's bytes, ready to upload.
pub struct Contents {
    pub bytes: Vec<u8>,
    /// In place of `bytes`, where a large file holds them just as they are needed.
    pub file: Option<LargeFile>,
    /// The NumPy shape that the input had, to give to the output.
    pub shape: Option<Vec<usize>>,
    pub texture: Option<TextureShape>,
    /// Whether it came from an image of 16 bits a channel, to give to the output.
    pub is_deep_image: bool,
    /// What was converted on the way.
    pub notes: Vec<String>,
}

pub struct LargeFile {
    pub span: FileSpan,
    pub bytes: u64,
}

impl LargeFile {
    /// A smaller one is read whole, as that costs little memory.
    pub const LEAST_BYTES: u64 = 16 << 20;

    pub fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = zeroed(usize::try_from(self.bytes).ok())?;
        self.span.read(0, &mut bytes)?;
        Ok(bytes)
    }
}

impl Contents {
    pub fn len_bytes(&self) -> usize {
        self.file.as_ref().map_or(self.bytes.len(), |file| file.bytes as usize)
    }

    pub fn of(bytes: Vec<u8>, texture: Option<TextureShape>) -> Self {
        Self { bytes, file: None, shape: None, texture, is_deep_image: false, notes: Vec::new() }
    }
}

const BYTE: Number = Number::new(Kind::Uint, 1);

impl Input {
    /// Of a generated cube, which no grid gives a size.
    pub const CUBE_EXTENTS: [u64; 2] = [64, 64 * CUBE_FACES as u64];

    /// Reads a source as it is typed. A relative path starts from `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        let text = text.trim();
        let (head, tail) = text.split_once(':').unwrap_or((text, ""));
        if let Some(pattern) = Pattern::named(head) {
            let extents = tail.split(['x', 'X', '×']).filter(|_| !tail.is_empty()).map(crate::job::notation::count);
            return Ok(Self::Generated(
                pattern,
                extents.map(|extent| Ok(usize::try_from(extent?)?)).collect::<Result<_>>()?,
            ));
        }
        if let Some(filter) = [("linear", FilterMode::Linear), ("nearest", FilterMode::Nearest)]
            .into_iter()
            .find(|(name, _)| *name == head)
        {
            let address = match tail {
                "" | "clamp" => AddressMode::ClampToEdge,
                "repeat" => AddressMode::Repeat,
                "mirror" => AddressMode::MirrorRepeat,
                _ => bail!("a sampler's address mode is clamp, repeat or mirror, not `{tail}`"),
            };
            return Ok(Self::Sampler(Sampling::new(filter.1, address)));
        }
        match serde_json::from_str(text) {
            Ok(json) => Ok(Self::Json(json)),
            Err(error) if let Some(cause) = json::bare_non_finite(text, &error) => bail!(cause),
            Err(error) if text.starts_with(['{', '[']) => {
                bail!("`{text}` is not JSON ({error}); quote it for the shell, as in '{{\"n\":1024}}'")
            }
            Err(_) if ["npy", "png", "json", "bin", "raw"].contains(&extension(Path::new(text)).as_str()) => {
                Ok(Self::File(folder.join(text)))
            }
            Err(_) => bail!(
                "`{text}` is not a .npy, .png, .json or .bin file, nor zeros:N, iota:N, rand:N, a sampler or a JSON value"
            ),
        }
    }

    /// What to suggest for a variable that is unbound.
    pub fn example(form: Option<&Form>, threads: u64) -> String {
        match form {
            None => "linear".into(),
            Some(Form::Texture(TextureForm { is_cube: true, .. })) => {
                format!("zeros:{}x{}", Self::CUBE_EXTENTS[0], Self::CUBE_EXTENTS[1])
            }
            Some(Form::Texture(texture)) => format!("zeros:{}", vec!["256"; texture.dimensions].join("x")),
            Some(Form::Buffer(BufferForm { count: None, .. })) => format!("zeros:{threads}"),
            Some(Form::Buffer(BufferForm { count: Some(2..), .. })) => "zeros".into(),
            Some(Form::Buffer(buffer)) => json::example(&buffer.layout).unwrap_or_else(|| "zeros".into()),
        }
    }

    /// Whether its bytes mean the same under any type.
    pub fn is_untyped(&self) -> bool {
        match self {
            Self::File(path) => matches!(extension(path).as_str(), "bin" | "raw"),
            other => matches!(other, Self::Generated(Pattern::Zeros, _)),
        }
    }

    /// The contents of a large file that needs no conversion for an array of `form`, without reading them.
    pub fn left_in_file(&self, form: &Form) -> Option<Contents> {
        let (Self::File(path), Form::Buffer(form)) = (self, form) else { return None };
        let file_bytes = path.metadata().ok().filter(|file| file.is_file())?.len();
        let (mut file, shape) = match extension(path).as_str() {
            _ if file_bytes < LargeFile::LEAST_BYTES => return None,
            "bin" | "raw" => (std::fs::File::open(path).ok()?, None),
            "npy" => {
                let (file, shape, number) = npy::open_plain(path)?;
                let is_plain = form.header_bytes == 0 && !form.has_structs() && form.element_shape().len() <= 1;
                let record = is_plain.then(|| form.record())?;
                let has_whole_rows = shape.last()?.is_multiple_of(record.leaves.len());
                (has_whole_rows && record.flat_number() == Some(number)).then_some((file, Some(shape)))?
            }
            _ => return None,
        };
        let start_bytes = std::io::Seek::stream_position(&mut file).ok()?;
        let span = FileSpan { path: path.clone(), file: file.into(), start_bytes };
        Some(Contents {
            file: Some(LargeFile { span, bytes: file_bytes - start_bytes }),
            shape,
            ..Contents::of(Vec::new(), None)
        })
    }

    /// `seed` makes random inputs differ from each other. `limit_bytes` refuses a size before it is allocated.
    pub fn load(&self, form: &Form, seed: u64, limit_bytes: u64) -> Result<Contents> {
        let mut contents = Contents::of(Vec::new(), None);
        let allocate = |bytes: Option<usize>| match bytes.filter(|bytes| *bytes as u64 <= limit_bytes) {
            Some(_) => zeroed(bytes),
            None => {
                bail!("it is larger than the limit of {} for what is not an array", crate::hardware::Bytes(limit_bytes))
            }
        };
        let kind = if let Self::File(path) = self { extension(path) } else { String::new() };
        contents.bytes = match (self, form) {
            (Self::Sampler(..), _) => bail!("the variable is not a sampler"),
            (Self::Captured(bytes, texture), _) => return Ok(Contents::of(bytes.to_vec(), *texture)),
            (Self::Generated(pattern, extents), Form::Buffer(form)) => {
                let given =
                    extents.iter().try_fold(1_usize, |count, extent| count.checked_mul(*extent)).unwrap_or(usize::MAX);
                let count =
                    if extents.is_empty() { form.count.context("give a count, as in zeros:1024")? } else { given };
                form.check_count(count)?;
                let mut bytes = allocate(form.bytes(count))?;
                pattern.fill(&mut bytes[form.header_bytes..][..count * form.stride_bytes], form, count as u64, seed)?;
                contents.notes.extend((form.header_bytes > 0).then(|| "the members before its array are zero".into()));
                contents.shape = (extents.len() > 1).then(|| extents.iter().rev().copied().collect());
                bytes
            }
            (Self::Generated(pattern, extents), Form::Texture(form)) => {
                let format = form.format_for(4, true);
                let record = Texel::of(format)?.record();
                let shape = form.shape(format, extents.iter().copied())?;
                let mut bytes =
                    allocate(extents.iter().try_fold(record.stride_bytes, |bytes, extent| bytes.checked_mul(*extent)))?;
                pattern.fill(&mut bytes, &record, 256, seed)?;
                contents.texture = Some(shape);
                bytes
            }
            (Self::File(path), Form::Buffer(form)) if kind == "npy" => {
                form.take_array(npy::read(path, &mut contents.notes)?, &mut contents)?
            }
            (Self::File(path), Form::Buffer(form)) if kind == "png" => {
                form.take_image(read_image(path, &mut contents)?, &mut contents)?
            }
            (Self::File(path), Form::Texture(form)) if kind == "npy" => {
                form.take(npy::read(path, &mut contents.notes)?, false, &mut contents)?
            }
            (Self::File(path), Form::Texture(form)) if kind == "png" => {
                form.take(read_image(path, &mut contents)?, true, &mut contents)?
            }
            (_, Form::Texture(_)) => bail!("a texture takes a .png or .npy file, or zeros:WxH or rand:WxH"),
            (Self::File(path), Form::Buffer(form)) if kind == "json" => {
                json::encode(&json::parse(&read_text(path)?)?, &form.layout)?
            }
            (Self::File(path), Form::Buffer(_)) => std::fs::read(path)?,
            (Self::Json(value), Form::Buffer(form)) => json::encode(value, &form.layout)?,
        };
        Ok(contents)
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Generated(..) => f.write_str("a generated input"),
            Self::Json(_) => f.write_str("a JSON value"),
            Self::Captured(..) => f.write_str("captured data"),
            Self::Sampler(..) => f.write_str("a sampler"),
        }
    }
}

fn read_image(path: &Path, contents: &mut Contents) -> Result<NdArray> {
    image::read(path).inspect(|image| contents.is_deep_image = image.number() != Some(BYTE))
}

fn note_conversion(from: &Record, to: &Record, notes: &mut Vec<String>) {
    let names = |record: &Record| {
        record.leaves.iter().map(|leaf| leaf.number.to_string()).collect::<std::collections::BTreeSet<_>>()
    };
    let [from, to] = [from, to].map(|record| Vec::from_iter(names(record)).join(" and "));
    notes.extend((from != to).then(|| format!("converted from {from} to {to}")));
}

fn fraction_of(number: Number) -> impl Fn(NumberValue) -> NumberValue + Sync {
    move |value| NumberValue::Float(value.as_float() / number.max() as f64)
}

impl BufferForm {
    fn check_count(&self, count: usize) -> Result<()> {
        ensure!(count > 0, crate::Error::Empty);
        let wanted = self.count.unwrap_or(count);
        ensure!(count == wanted, "it has {count} elements, but `{}` has {wanted}", self.layout.wgsl);
        Ok(())
    }

    fn whole(&self, mut elements: Vec<u8>) -> Result<Vec<u8>> {
        ensure!(
            self.header_bytes == 0,
            "`{}` has other members before its array; give it JSON or a .bin file",
            self.layout.wgsl
        );
        let count = elements.len() / self.stride_bytes;
        self.check_count(count)?;
        elements.resize(self.bytes(count).unwrap_or(elements.len()), 0);
        Ok(elements)
    }

    fn take_array(&self, array: NdArray, contents: &mut Contents) -> Result<Vec<u8>> {
        let wgsl = &self.element.wgsl;
        let record = self.record();
        let each = record.leaves.len();
        let shape = array.shape.clone();
        note_conversion(&array.record, &record, &mut contents.notes);
        contents.shape = Some(shape.clone());
        let Some(number) = array.number() else {
            ensure!(self.has_structs(), "it is a structured array, but `{wgsl}` is not a struct");
            return self.whole(array.matched(&record, wgsl)?);
        };
        ensure!(
            !self.has_structs() || each == 1,
            "`{wgsl}` is a struct; give it a structured array with the same field names, or JSON"
        );
        // An element may take whole rows or part of a row, but never parts of two.
        let inner = self.element_shape();
        let is_cut_from_rows = record.flat_number().is_some() && shape.last().is_some_and(|last| last % each == 0);
        let fits = each == 1 || shape.ends_with(&inner) || shape.last() == Some(&each) || is_cut_from_rows;
        ensure!(fits, "its shape {} does not end in {}, as `{wgsl}` needs", shape_text(&shape), shape_text(&inner));
        if let Shape::Vector { element, .. } = &self.element.shape
            && matches!(element.shape, Shape::Vector { .. })
        {
            contents.notes.push("the last axis runs down each column of a matrix".into());
        }
        contents.notes.extend(
            (record.flat_number().is_none()).then(|| format!("padded to {} bytes an element", record.stride_bytes)),
        );
        self.whole(array.regrouped(number, &record, None)?)
    }

    fn take_image(&self, image: NdArray, contents: &mut Contents) -> Result<Vec<u8>> {
        let from = image.record.leaves[0].number;
        let have = image.shape[2];
        let record = self.record();
        let each = record.leaves.len();
        contents.shape = Some(image.shape[..2].to_vec());
        let to = record.only_number().filter(|_| each <= 4 && !self.has_structs());
        let to = to.with_context(|| format!("an image cannot fill `{}`", self.layout.wgsl))?;
        if self.is_packed_pixel() {
            ensure!(from == BYTE, "it has 16-bit channels, which do not pack into a u32; use an array of floats");
            contents.notes.push("each u32 is one pixel, as unpack4x8unorm reads it".into());
            return self.whole(image.with_channels(from, have, 4)?.bytes);
        }
        let fraction = fraction_of(from);
        contents.notes.extend((to.kind == Kind::Float).then(|| "channels run from 0 to 1".into()));
        self.whole(image.with_channels(from, have, each)?.regrouped(
            from,
            &record,
            (to.kind == Kind::Float).then_some(&fraction),
        )?)
    }

    pub(super) fn is_packed_pixel(&self) -> bool {
        self.element.shape == Shape::Scalar(Scalar::U32)
    }
}

impl TextureForm {
    fn shape(&self, format: TextureFormat, extents: impl ExactSizeIterator<Item = usize>) -> Result<TextureShape> {
        ensure!(
            extents.len() == self.dimensions,
            "a {0}D texture needs {0} extents, such as {1}",
            self.dimensions,
            vec!["256"; self.dimensions].join("x")
        );
        let mut shape = TextureShape::plain(format, &extents.map(u32::try_from).collect::<Result<Vec<_>, _>>()?);
        if self.is_cube {
            let [side, height, _] = shape.size;
            ensure!(
                height > 0 && height.is_multiple_of(side.saturating_mul(CUBE_FACES)),
                "a cube is six squares, one below another, so it cannot be {side} wide and {height} high"
            );
            shape.size = [side, side, height / side];
        }
        Ok(shape)
    }

    fn take(&self, mut array: NdArray, is_image: bool, contents: &mut Contents) -> Result<Vec<u8>> {
        let from = array.number().context("a structured array cannot fill a texture")?;
        if is_image && self.dimensions == 1 && array.shape[0] == 1 {
            array.shape.remove(0);
        }
        // A stack of faces lies in memory as one tall image does.
        if self.is_cube
            && let [faces, height, width, channels] = array.shape[..]
        {
            array.shape = vec![faces * height, width, channels];
        }
        let (extents, have) = match array.shape.split_at_checked(self.dimensions) {
            Some((extents, [])) if !is_image => (extents, 1),
            Some((extents, &[channels @ 1..=4])) => (extents, channels),
            _ => {
                bail!("its shape {} is not {} extents and up to 4 channels", shape_text(&array.shape), self.dimensions)
            }
        };
        let format = self.format_for(if is_image { 4 } else { have }, from == BYTE);
        let texel = Texel::of(format)?;
        let to = texel.number;
        let record = texel.record();
        contents.texture = Some(self.shape(format, extents.iter().rev().copied())?);
        contents.shape = (!is_image).then(|| array.shape.clone());
        ensure!(
            is_image || have == texel.channels || have == 3,
            "it has {have} channels, but {format:?} has {}",
            texel.channels
        );
        note_conversion(&array.record, &record, &mut contents.notes);

        // Integers in an image are fractions of full scale, and so are those in a normalised texture.
        let from_scale = if is_image { from.max() as f64 } else { 1.0 };
        let to_scale = to.max() as f64;
        let rescale = move |value: NumberValue| NumberValue::Float((value.as_float() / from_scale * to_scale).round());
        let fraction = fraction_of(from);
        let adjust: Option<&(dyn Fn(NumberValue) -> NumberValue + Sync)> = match texel.normalised {
            true if from.kind == Kind::Float || (is_image && from != to) => Some(&rescale),
            false if is_image && to.kind == Kind::Float => Some(&fraction),
            _ => None,
        };
        array.with_channels(from, have, texel.channels)?.regrouped(from, &record, adjust)
    }
}
