//! Saving a variable in the format that a file's name asks for.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use npyz::DType;

use super::form::{BufferForm, Element, Form, Record, Texel};
use super::number::{Kind, Number};
use super::{Contents, image, json, npy};
use crate::job::files::{extension, is_stdout, save};

/// A file to write. Planning it before the run finds what would otherwise fail after.
pub struct Output {
    pub path: PathBuf,
    encoding: Encoding,
}

enum Encoding {
    Raw,
    Json(Box<crate::shader::Layout>),
    Npy { element: NumberRuns, count: usize, dtype: DType, shape: Vec<usize> },
    Png { record: Record, size: [usize; 2], channel: Number },
}

impl Output {
    /// `grid` gives an image its size where a buffer's input had no shape.
    pub fn plan(path: &Path, form: &Form, contents: &Contents, grid: [u64; 3]) -> Result<Self> {
        let kind = if is_stdout(path) { "json".into() } else { extension(path) };
        let encoding = match (kind.as_str(), form, &contents.texture) {
            ("bin" | "raw", ..) => Encoding::Raw,
            ("json", Form::Buffer(form), _) => Encoding::Json(Box::new(form.layout.clone())),
            ("npy" | "png", Form::Buffer(form), _) => {
                ensure!(
                    form.header_bytes == 0,
                    "`{}` has other members before its array; save it as .json or .bin",
                    form.layout.wgsl
                );
                let count = form.count.unwrap_or(contents.len_bytes() / form.stride_bytes);
                let shape = contents.shape.as_deref();
                if kind == "npy" { buffer_npy(form, count, shape)? } else { buffer_png(form, count, contents, grid)? }
            }
            ("npy", _, Some(texture)) => {
                let texel = Texel::of(texture.format)?;
                let size = if texture.size[2] > 1 { &texture.size } else { texture.extents() };
                let extents: Vec<usize> = size.iter().rev().map(|extent| *extent as usize).collect();
                let count = extents.iter().product();
                let shape = shaped(
                    &extents,
                    (texel.channels > 1).then_some(texel.channels).as_slice(),
                    contents.shape.as_deref(),
                );
                Encoding::Npy {
                    element: NumberRuns::of(&texel.record())?,
                    count,
                    dtype: npy::plain_dtype(texel.number),
                    shape,
                }
            }
            ("png", _, Some(texture)) => {
                let [width, height, depth] = texture.size.map(|extent| extent as usize);
                ensure!(texture.dimensions <= 2 && depth == 1, "a 3D texture is no image; save it as .npy");
                png(Texel::of(texture.format)?.record(), [width, height], contents)?
            }
            _ => bail!("the name must end in .npy, .png, .bin or, for a buffer, .json"),
        };
        Ok(Self { path: path.into(), encoding })
    }

    /// What comes before the `bytes` of a variable, if its file then holds just those.
    pub fn header_before(&self, bytes: u64) -> Option<Vec<u8>> {
        let mut header = Vec::new();
        match &self.encoding {
            Encoding::Raw => {}
            Encoding::Npy { element, count, dtype, shape }
                if !element.has_padding() && (count * element.stride_bytes) as u64 == bytes =>
            {
                npy::write(&mut header, dtype.clone(), shape, &[]).ok()?;
            }
            _ => return None,
        }
        Some(header)
    }

    /// Saves `bytes`, and says what the format could not hold of them.
    pub fn write(&self, bytes: &[u8]) -> Result<Vec<String>> {
        let path = &self.path;
        match &self.encoding {
            Encoding::Raw => save(path, |file| file.write_all(bytes))?,
            Encoding::Json(layout) => save(path, |file| json::write(file, bytes, layout))?,
            Encoding::Npy { element, count, dtype, shape } => {
                let bytes = &bytes[..count * element.stride_bytes];
                let unpadded = element.has_padding().then(|| element.without_padding(bytes));
                save(path, |file| npy::write(file, dtype.clone(), shape, unpadded.as_deref().unwrap_or(bytes)))?;
            }
            Encoding::Png { record, size, channel } => {
                let bytes = &bytes[..size[0] * size[1] * record.stride_bytes];
                let pixels = image::quantised(bytes, record, *channel)?;
                save(path, |file| image::write(file, *size, *channel, pixels))?;
                return Ok(image::losses(bytes, record, *channel));
            }
        }
        Ok(Vec::new())
    }
}

/// The bytes of an element that hold numbers.
struct NumberRuns {
    runs: Vec<Range<usize>>,
    stride_bytes: usize,
}

impl NumberRuns {
    fn of(element: &impl Element) -> Result<Self> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        element.for_each_number(&mut |offset_bytes, number| {
            match runs.last_mut().filter(|run| run.end == offset_bytes) {
                Some(run) => run.end += number.bytes,
                None => runs.push(offset_bytes..offset_bytes + number.bytes),
            }
            Ok(())
        })?;
        Ok(Self { runs, stride_bytes: element.stride_bytes() })
    }

    fn has_padding(&self) -> bool {
        self.runs.first() != Some(&(0..self.stride_bytes))
    }

    fn without_padding(&self, bytes: &[u8]) -> Vec<u8> {
        let mut packed = Vec::with_capacity(bytes.len());
        for element in bytes.chunks_exact(self.stride_bytes) {
            for run in &self.runs {
                packed.extend_from_slice(&element[run.clone()]);
            }
        }
        packed
    }
}

/// The input's shape if it covers the same numbers or the same elements, and otherwise `outer` then `inner`.
fn shaped(outer: &[usize], inner: &[usize], input: Option<&[usize]>) -> Vec<usize> {
    let size = |shape: &[usize]| shape.iter().product::<usize>();
    match input {
        Some(shape) if size(shape) == size(outer) * size(inner) => shape.to_vec(),
        Some(shape) if size(shape) == size(outer) => [shape, inner].concat(),
        _ => [outer, inner].concat(),
    }
}

fn buffer_npy(form: &BufferForm, count: usize, input_shape: Option<&[usize]>) -> Result<Encoding> {
    let mut dtype = npy::packed_dtype(&form.element);
    while let DType::Array(_, inner) = dtype {
        dtype = *inner;
    }
    let outer = if form.layout == form.element { Vec::new() } else { vec![count] };
    let shape = shaped(&outer, &form.element_shape(), input_shape);
    Ok(Encoding::Npy { element: NumberRuns::of(form)?, count, dtype, shape })
}

fn buffer_png(form: &BufferForm, count: usize, contents: &Contents, grid: [u64; 3]) -> Result<Encoding> {
    let from_input = contents.shape.as_ref().and_then(|shape| Some([*shape.get(1)?, shape[0]]));
    let from_grid = (grid[1] > 1).then_some([grid[0] as usize, grid[1] as usize]);
    let size =
        from_input.into_iter().chain(from_grid).find(|[width, height]| width.checked_mul(*height) == Some(count));
    let size = size.context("its width and height are unknown; bind it as zeros:WxH")?;
    png(
        if form.is_packed_pixel() { Record::packed(Number::new(Kind::Uint, 1), 4) } else { form.record() },
        size,
        contents,
    )
}

fn png(record: Record, size: [usize; 2], contents: &Contents) -> Result<Encoding> {
    let is_colour = |number: Number| number.kind == Kind::Float || number == Number::new(Kind::Uint, 1);
    let fits = matches!(record.leaves.len(), 1 | 3 | 4) && record.only_number().is_some_and(is_colour);
    ensure!(fits, "an image needs 1, 3 or 4 channels of floats or bytes, or packed u32 pixels; save it as .npy");
    let is_deep = contents.is_deep_image && record.leaves[0].number.kind == Kind::Float;
    Ok(Encoding::Png { record, size, channel: Number::new(Kind::Uint, 1 + usize::from(is_deep)) })
}
