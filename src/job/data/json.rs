//! JSON values to and from WGSL's layouts.

use std::io::{self, BufWriter, Write};

use crate::shader::{Layout, Member, Shape, is_padding};
use anyhow::{Context, Result, bail, ensure};
use serde::{Serialize, Serializer};
use serde_json::Value as Json;

use super::form::repeated;
use super::number::{Kind, Number, NumberValue};

pub fn parse(text: &str) -> Result<Json> {
    serde_json::from_str(text).map_err(|error| match bare_non_finite(text, &error) {
        Some(cause) => anyhow::anyhow!(cause),
        None => error.into(),
    })
}

/// The cause of `error`, if that is a word such as Python's `json` writes for a number that is not finite.
pub fn bare_non_finite(text: &str, error: &serde_json::Error) -> Option<String> {
    let line = text.lines().nth(error.line().checked_sub(1)?)?;
    let is_in_word = |letter: char| letter.is_ascii_alphabetic() || letter == '-';
    let before = line.get(..error.column().checked_sub(1)?)?.trim_end_matches(is_in_word);
    let word = line[before.len()..].split([',', ']', '}', ' ']).next()?;
    let value = word.parse::<f64>().ok().filter(|value| !value.is_finite())?;
    Some(format!("line {}: JSON has no number {word}; write it as the string \"{value}\", or use .npy", error.line()))
}

pub fn encode(json: &Json, layout: &Layout) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    put(json, layout, 0, &mut bytes, "")?;
    if layout.tail_bytes().is_none() {
        bytes.resize((layout.bytes as usize).next_multiple_of(4), 0);
    }
    Ok(bytes)
}

fn put(json: &Json, layout: &Layout, offset: usize, bytes: &mut Vec<u8>, path: &str) -> Result<()> {
    let at = || if path.is_empty() { String::new() } else { format!("at `{}`: ", path.trim_start_matches('.')) };
    let wgsl = &layout.wgsl;
    let reach = |bytes: &mut Vec<u8>, end: usize| bytes.resize(bytes.len().max(end), 0);
    let mut write = |number: Number, value| {
        reach(bytes, offset + number.bytes);
        number.write(value, &mut bytes[offset..]).map_err(|error| anyhow::anyhow!("{}{error}", at()))
    };
    match (&layout.shape, json) {
        (Shape::Scalar(scalar), Json::Number(_) | Json::Bool(_)) => {
            let number = Number::from(*scalar);
            let int = json.as_number().and_then(serde_json::Number::as_i128).or(json.as_bool().map(i128::from));
            // JSON does not tell 16777217 from 16777217.0, so for a float both are rounded.
            let float = json.as_f64().filter(|_| number.kind == Kind::Float || int.is_none());
            write(number, float.map(NumberValue::Float).or(int.map(NumberValue::Int)).context("not a number")?)
        }
        // As they are saved.
        (Shape::Scalar(scalar), Json::String(text)) if ["NaN", "inf", "-inf"].contains(&text.as_str()) => {
            write(Number::from(*scalar), NumberValue::Float(text.parse()?))
        }
        (
            Shape::Vector { element, stride_bytes, .. } | Shape::Array { element, stride_bytes, .. },
            Json::Array(items),
        ) => {
            let wanted = repeated(layout).map_or(items.len().max(1), |(_, count, _)| count);
            ensure!(items.len() == wanted, "{}`{wgsl}` needs {wanted} elements, not {}", at(), items.len());
            reach(bytes, offset + wanted * *stride_bytes as usize * usize::from(layout.tail_bytes().is_some()));
            let mut items = items.iter().enumerate();
            items.try_for_each(|(index, item)| {
                put(item, element, offset + index * *stride_bytes as usize, bytes, &format!("{path}[{index}]"))
            })
        }
        (Shape::Struct(members), Json::Object(fields)) => {
            let names = || members.iter().map(|member| format!("`{}`", member.name)).collect::<Vec<_>>().join(", ");
            if let Some(extra) = fields.keys().find(|key| members.iter().all(|member| member.name != **key)) {
                bail!("{}`{wgsl}` has no member `{extra}`; it has {}", at(), names());
            }
            members.iter().try_for_each(|member| match fields.get(&member.name) {
                Some(field) => put(
                    field,
                    &member.layout,
                    offset + member.offset_bytes as usize,
                    bytes,
                    &format!("{path}.{}", member.name),
                ),
                None if is_padding(&member.name) => Ok(()),
                None => bail!("{}`{}` is missing; `{wgsl}` has {}", at(), member.name, names()),
            })
        }
        (Shape::Struct(members), _) if members.len() == 1 => put(json, &members[0].layout, offset, bytes, path),
        _ => {
            let such_as = example(layout).map(|example| format!(", such as {example}")).unwrap_or_default();
            bail!("{}expected `{wgsl}`{such_as}", at())
        }
    }
}

/// Zeroes in the shape of `layout`, unless it has an array that is too long to type.
pub fn example(layout: &Layout) -> Option<String> {
    const MOST_ELEMENTS: u32 = 16;
    let list = |element: &Layout, count: u32| Some(format!("[{}]", vec![example(element)?; count as usize].join(",")));
    match &layout.shape {
        Shape::Scalar(_) => Some("0".into()),
        Shape::Vector { element, count, .. } => list(element, *count),
        Shape::Array { element, count, .. } => list(element, count.filter(|count| *count <= MOST_ELEMENTS)?),
        Shape::Struct(members) => {
            let field = |member: &Member| Some(format!("\"{}\":{}", member.name, example(&member.layout)?));
            let fields: Vec<String> = members.iter().map(field).collect::<Option<_>>()?;
            Some(format!("{{{}}}", fields.join(",")))
        }
    }
}

/// Writes as it decodes, since a tree of values would take many times the buffer's size.
pub fn write(file: &mut dyn Write, bytes: &[u8], layout: &Layout) -> io::Result<()> {
    let mut file = BufWriter::new(file);
    serde_json::to_writer(&mut file, &Decoded { bytes, layout })?;
    writeln!(file)?;
    file.flush()
}

struct Decoded<'a> {
    bytes: &'a [u8],
    layout: &'a Layout,
}

impl Serialize for Decoded<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.layout.shape {
            Shape::Scalar(scalar) => match Number::from(*scalar).read(self.bytes) {
                NumberValue::Int(int) => serializer.serialize_i128(int),
                // JSON has no such numbers, and `null` would lose which it was.
                NumberValue::Float(float) if !float.is_finite() => serializer.collect_str(&float),
                NumberValue::Float(float) => serializer.serialize_f64(float),
            },
            Shape::Vector { element, stride_bytes, .. } | Shape::Array { element, stride_bytes, .. } => {
                let count =
                    repeated(self.layout).map_or(self.bytes.len() / *stride_bytes as usize, |(_, count, _)| count);
                let elements = self.bytes.chunks(*stride_bytes as usize).take(count);
                serializer.collect_seq(elements.map(|bytes| Decoded { bytes, layout: element }))
            }
            Shape::Struct(members) => serializer.collect_map(members.iter().map(|member| {
                let bytes = &self.bytes[member.offset_bytes as usize..];
                (&member.name, Decoded { bytes, layout: &member.layout })
            })),
        }
    }
}
