//! NumPy's `.npy` files.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use crate::shader::{Layout, Shape};
use anyhow::{Context, Result, bail, ensure};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, WriterBuilder};

use super::array::{NdArray, shape_text, zeroed};
use super::form::{Leaf, Record, repeated};
use super::number::{Kind, Number};

const MAGIC: &[u8; 6] = b"\x93NUMPY";

/// Reads a file into C order, and says what had to change for that.
pub fn read(path: &Path, notes: &mut Vec<String>) -> Result<NdArray> {
    let mut file = File::open(path)?;
    let header = read_header(&mut file).context("it is not a .npy file as numpy.save writes them")?;
    let mut shape = header.shape().iter().map(|extent| usize::try_from(*extent)).collect::<Result<Vec<_>, _>>()?;
    let dtype = header.dtype();
    ensure!(!dtype.uses_pickled_array(), "it holds Python objects; convert it with `astype` before saving");
    ensure!(!shape.contains(&0), "it is empty: its shape is {}", shape_text(&shape));
    let wanted =
        dtype.num_bytes().and_then(|bytes| shape.iter().try_fold(bytes, |total, extent| total.checked_mul(*extent)));
    let present = file.metadata()?.len() - file.stream_position()?;
    if wanted.is_none_or(|wanted| wanted as u64 != present || wanted == 0) {
        bail!(
            "its header promises shape {} of {}, but {present} bytes follow: it is cut short or holds more",
            shape_text(&shape),
            dtype.descr()
        );
    }
    let mut record = Record { leaves: Vec::new(), stride_bytes: 0 };
    collect(&dtype, String::new(), &mut record)?;
    let mut bytes = zeroed(wanted)?;
    file.read_exact(&mut bytes)?;

    let mut array = NdArray { shape: shape.clone(), record, bytes };
    if header.order() == Order::Fortran && shape.len() > 1 {
        notes.push("put from Fortran order into C order".into());
        array = array.transposed_from_fortran()?;
    }
    if matches!(&dtype, DType::Plain(ty) if ty.type_char() == TypeChar::Complex) {
        notes.push("read as pairs of real and imaginary parts".into());
        shape.push(2);
        array = NdArray::plain(shape, array.record.leaves[0].number, array.bytes);
    }
    Ok(array)
}

/// The shape and the type of number of a file that holds just those in C order, which is left at the first of them.
pub fn open_plain(path: &Path) -> Option<(File, Vec<usize>, Number)> {
    let mut file = File::open(path).ok()?;
    let header = read_header(&mut file).ok().filter(|header| header.order() == Order::C)?;
    let shape = header.shape().iter().map(|extent| usize::try_from(*extent).ok()).collect::<Option<Vec<_>>>()?;
    let mut record = Record { leaves: Vec::new(), stride_bytes: 0 };
    collect(&header.dtype(), String::new(), &mut record).ok()?;
    let [Leaf { path, number, .. }] = &record.leaves[..] else { return None };
    let wanted = shape.iter().try_fold(number.bytes, |total, extent| total.checked_mul(*extent))?;
    let present = file.metadata().ok()?.len() - file.stream_position().ok()?;
    (path.is_empty() && wanted as u64 == present).then_some((file, shape, *number))
}

/// Versions 1 and 2 of the format have their header in Latin-1, and npyz reads only UTF-8, as version 3 has.
fn read_header(file: &mut File) -> Result<NpyHeader> {
    let mut start = [0; 8];
    file.read_exact(&mut start)?;
    let [magic @ .., version, _] = start;
    if magic != *MAGIC || version >= 3 {
        return Ok(NpyHeader::from_reader(start.chain(file))?);
    }
    let mut length = [0; 4];
    file.read_exact(&mut length[..if version == 1 { 2 } else { 4 }])?;
    let mut latin1 = Vec::new();
    file.take(u32::from_le_bytes(length).into()).read_to_end(&mut latin1)?;
    let text = encoding_rs::mem::decode_latin1(&latin1);
    let length = u32::try_from(text.len())?.to_le_bytes();
    let as_version_3 = [&MAGIC[..], &[3, 0], &length, text.as_bytes()].concat();
    Ok(NpyHeader::from_reader(&as_version_3[..])?)
}

/// Appends the numbers of `dtype` to `record`.
fn collect(dtype: &DType, path: String, record: &mut Record) -> Result<()> {
    let ty = match dtype {
        DType::Array(count, inner) if inner.num_bytes() != Some(0) => {
            return (0..*count).try_for_each(|index| collect(inner, format!("{path}[{index}]"), record));
        }
        DType::Array(..) => return Ok(()),
        DType::Record(fields) => {
            return fields.iter().try_for_each(|field| collect(&field.dtype, format!("{path}.{}", field.name), record));
        }
        DType::Plain(ty) => ty,
    };
    let bytes = ty.num_bytes().context("a field is too large")?;
    let (kind, parts) = match (ty.type_char(), bytes) {
        // The gaps of an aligned struct.
        (TypeChar::RawData, _) if !path.is_empty() => (Kind::Uint, 0),
        (TypeChar::Bool | TypeChar::Uint, 1 | 2 | 4 | 8) => (Kind::Uint, 1),
        (TypeChar::Int, 1 | 2 | 4 | 8) => (Kind::Int, 1),
        (TypeChar::Float, 2 | 4 | 8) => (Kind::Float, 1),
        (TypeChar::Complex, 8 | 16) => (Kind::Float, 2),
        _ => bail!("its type `{ty}` is not a number that a kernel can use; convert it with `astype` before saving"),
    };
    for part in 0..parts {
        let number = Number { kind, bytes: bytes / parts, big_endian: ty.endianness() == Endianness::Big };
        let path = if parts == 1 { path.clone() } else { format!("{path}[{part}]") };
        record.leaves.push(Leaf { path, offset_bytes: record.stride_bytes + part * number.bytes, number });
    }
    record.stride_bytes += bytes;
    Ok(())
}

pub fn plain_dtype(number: Number) -> DType {
    let letter = match number.kind {
        Kind::Int => 'i',
        Kind::Uint => 'u',
        Kind::Float => 'f',
    };
    DType::Plain(format!("<{letter}{}", number.bytes).parse().expect("every `Number` is a NumPy type"))
}

/// The numbers of `layout` in order, without its padding.
pub fn packed_dtype(layout: &Layout) -> DType {
    match (&layout.shape, repeated(layout)) {
        (_, Some((element, count, _))) => DType::Array(count as u64, Box::new(packed_dtype(element))),
        (Shape::Scalar(scalar), _) => plain_dtype((*scalar).into()),
        (Shape::Struct(members), _) => DType::Record(
            members
                .iter()
                .map(|member| npyz::Field { name: member.name.clone(), dtype: packed_dtype(&member.layout) })
                .collect(),
        ),
        (Shape::Vector { .. } | Shape::Array { .. }, None) => unreachable!("an element holds no runtime-sized array"),
    }
}

pub fn write(file: &mut dyn Write, dtype: DType, shape: &[usize], bytes: &[u8]) -> io::Result<()> {
    let shape: Vec<u64> = shape.iter().map(|extent| *extent as u64).collect();
    npyz::WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(file).write_header_only()?.write_all(bytes)
}
