//! Whether Rust data has the layout that a WGSL variable expects.

use crate::shader::{Layout, Member, Scalar, Shape};

/// A Rust element type.
#[derive(Clone, Copy, Debug)]
pub(super) struct Element {
    pub(super) name: &'static str,
    pub(super) bytes: u64,
}

impl Element {
    pub(super) fn of<T>() -> Self {
        Self { name: std::any::type_name::<T>(), bytes: size_of::<T>() as u64 }
    }

    /// The number inside a primitive or a nest of arrays. Other types say nothing about their fields.
    pub(super) fn scalar(self) -> Option<Scalar> {
        let innermost = self.name.trim_start_matches('[').split(';').next()?;
        Scalar::from_name(innermost.strip_prefix("half::binary16::").unwrap_or(innermost))
    }
}

/// As [`check`], for bytes that are already in `layout`.
pub(crate) fn check_untyped(bytes: u64, layout: &Layout, may_have_remainder: bool) -> Result<(), String> {
    check(None, bytes, layout, may_have_remainder)
}

/// Checks `bytes` of `element`s against `layout`, and explains a mismatch in terms of both.
pub(super) fn check(
    element: Option<Element>,
    bytes: u64,
    layout: &Layout,
    may_have_remainder: bool,
) -> Result<(), String> {
    let checked = element.map_or(Ok(()), |element| check_element(element, layout));
    checked
        .and_then(|()| check_size(element, bytes, layout, may_have_remainder))
        .map_err(|problem| with_rust(problem, layout))
}

/// Adds the offsets of `layout`'s members, and Rust structs that match.
pub(super) fn with_rust(problem: String, layout: &Layout) -> String {
    match member_offsets(layout) {
        Some(offsets) => format!("{problem}. {offsets}. In Rust that is:\n\n{}", layout.rust_structs().join("\n\n")),
        None => problem,
    }
}

fn check_size(element: Option<Element>, bytes: u64, layout: &Layout, may_have_remainder: bool) -> Result<(), String> {
    let wgsl = &layout.wgsl;
    let least = u64::from(layout.bytes);
    let given = element.map_or_else(String::new, |element| format!(" of `{}`", element.name));
    if bytes < least {
        return Err(format!("WGSL's `{wgsl}` needs at least {least} bytes, but it is given {bytes} bytes{given}"));
    }
    if let Some((header, stride)) = layout.tail_bytes()
        && !may_have_remainder
        && !(bytes - u64::from(header)).is_multiple_of(stride.into())
    {
        return Err(format!(
            "WGSL's `{wgsl}` is a header of {header} bytes and elements of {stride}, which {bytes} bytes{given} do not fill evenly"
        ));
    }
    if !bytes.is_multiple_of(4) {
        return Err(format!("a binding is whole 4-byte words, but it is given {bytes} bytes{given}; add an element"));
    }
    Ok(())
}

fn check_element(element: Element, layout: &Layout) -> Result<(), String> {
    let Element { name: rust, bytes: rust_bytes } = element;
    let wgsl = &layout.wgsl;
    if let (Some(given), Some(wanted)) = (element.scalar(), layout.only_scalar())
        && given != wanted
    {
        return Err(format!(
            "Rust's `{rust}` holds {}-byte `{}`, but WGSL's `{wgsl}` holds {}-byte `{}`; \
             convert the values, or `cast` to reinterpret them",
            given.bytes(),
            given.name(),
            wanted.bytes(),
            wanted.name()
        ));
    }
    if fits(element, layout, layout.bytes) {
        return Ok(());
    }
    let expected = match &layout.shape {
        Shape::Array { element, stride_bytes, .. } => format!("has one `{}` every {stride_bytes} bytes", element.wgsl),
        _ => format!("is {} bytes", layout.bytes),
    };
    let remedy = match member_offsets(layout) {
        Some(_) => "give each Rust field its member's offset".into(),
        None => format!("WGSL aligns `vec3` and `vec4` to 16 bytes, so use `{}`", layout.rust_type()),
    };
    Err(format!("Rust's `{rust}` is {rust_bytes} bytes, but WGSL's `{wgsl}` {expected}; {remedy}"))
}

/// Where the members of a struct, or of an array's, start. Equal sizes do not make two layouts the same.
fn member_offsets(layout: &Layout) -> Option<String> {
    match &layout.shape {
        Shape::Array { element, .. } => member_offsets(element),
        Shape::Struct(members) => {
            let describe = |member: &Member| {
                let Member { name, offset_bytes, layout } = member;
                let inner = member_offsets(layout).map_or_else(String::new, |inner| format!(" ({inner})"));
                format!("`{name}: {}` at byte {offset_bytes}{inner}", layout.wgsl)
            };
            Some(format!("`{}` has {}", layout.wgsl, members.iter().map(describe).collect::<Vec<_>>().join(", ")))
        }
        Shape::Scalar(_) | Shape::Vector { .. } => None,
    }
}

/// Whether a run of `element`s can stand for a `layout` that is given `room_bytes`.
fn fits(element: Element, layout: &Layout, room_bytes: u32) -> bool {
    let unpadded = layout.data_bytes() == room_bytes;
    let number = element.scalar().is_some_and(|scalar| u64::from(scalar.bytes()) == element.bytes);
    match &layout.shape {
        Shape::Array { element: inner, count: None, stride_bytes } => fits(element, inner, *stride_bytes),
        _ if element.bytes == u64::from(room_bytes) && layout.tail_bytes().is_none() => true,
        // A flat run of numbers, where nothing lies between them.
        _ if number && unpadded && layout.only_scalar().is_some() => true,
        Shape::Array { element: inner, stride_bytes, .. } => fits(element, inner, *stride_bytes),
        Shape::Vector { element: inner, stride_bytes, .. } if matches!(inner.shape, Shape::Vector { .. }) => {
            element.bytes == u64::from(*stride_bytes)
        }
        Shape::Struct(members) => match (layout.tail_bytes(), &members[..]) {
            (_, [only]) => fits(element, &only.layout, room_bytes),
            // No Rust element type spells a header and then an array, so words may carry it.
            (Some((_, stride)), _) => [4, stride.into()].contains(&element.bytes),
            (None, _) => false,
        },
        _ => false,
    }
}
