//! Holding a Rust struct against a WGSL one, member by member.

use std::marker::PhantomData;

use super::fit::Element;
use crate::shader::{Layout, Member, Shape, is_padding};

/// A struct that tells where its fields are. [`members!`](crate::members) implements it.
pub trait Members {
    /// Each field that is not padding.
    fn members() -> Vec<Field>;
}

impl<T: Members, const N: usize> Members for [T; N] {
    fn members() -> Vec<Field> {
        T::members()
    }
}

/// One field of a Rust struct.
#[derive(Clone, Debug)]
pub struct Field {
    name: &'static str,
    offset_bytes: usize,
    element: Element,
    /// If it is such a struct too, or an array of them.
    members: Option<Vec<Field>>,
}

/// Lists the fields of a `#[repr(C)]` struct, so that [`Launch::check`](crate::Launch::check) can hold them against WGSL's.
/// Leave padding out. A field that is a struct is checked within too, if that struct is listed.
///
/// ```
/// #[repr(C)]
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// struct Particle {
///     position: [f32; 3],
///     mass: f32,
/// }
/// gpumem::members!(Particle { position, mass });
/// ```
#[macro_export]
macro_rules! members {
    ($type:ty { $($field:ident),+ $(,)? }) => {
        impl $crate::Members for $type {
            fn members() -> ::std::vec::Vec<$crate::Field> {
                #[allow(unused_imports)]
                use $crate::fields::{Listed as _, Unlisted as _};
                ::std::vec![$({
                    let field = $crate::fields::TypeOf::of(|whole: &Self| &whole.$field);
                    field.describe(stringify!($field), ::std::mem::offset_of!(Self, $field), (&field).members())
                }),+]
            }
        }
    };
}

/// What [`members!`](crate::members) is made of. A method is sought on `&TypeOf<F>` before `&&TypeOf<F>`, which tells
/// whether `F` is listed.
#[doc(hidden)]
pub mod fields {
    use super::*;

    pub struct TypeOf<F>(PhantomData<F>);

    impl<F> TypeOf<F> {
        pub fn of<T>(_: fn(&T) -> &F) -> Self {
            Self(PhantomData)
        }

        pub fn describe(&self, name: &'static str, offset_bytes: usize, members: Option<Vec<Field>>) -> Field {
            Field { name: name.trim_start_matches("r#"), offset_bytes, element: Element::of::<F>(), members }
        }
    }

    pub trait Listed {
        fn members(&self) -> Option<Vec<Field>>;
    }

    impl<F: Members> Listed for TypeOf<F> {
        fn members(&self) -> Option<Vec<Field>> {
            Some(F::members())
        }
    }

    pub trait Unlisted {
        fn members(&self) -> Option<Vec<Field>> {
            None
        }
    }

    impl<F> Unlisted for &TypeOf<F> {}
}

/// `inner_radius` is `innerRadius`.
fn is_same_name(rust: &str, wgsl: &str) -> bool {
    rust.replace('_', "").eq_ignore_ascii_case(&wgsl.replace('_', ""))
}

/// The struct that `layout` is, or holds an array of.
fn struct_in(layout: &Layout) -> Option<(&Layout, &[Member])> {
    match &layout.shape {
        Shape::Array { element, .. } => struct_in(element),
        Shape::Struct(members) => match members.last() {
            // The header before an array is no element.
            Some(last) if layout.tail_bytes().is_some() => struct_in(&last.layout),
            _ => Some((layout, members)),
        },
        Shape::Scalar(_) | Shape::Vector { .. } => None,
    }
}

/// The first way in which `fields` differ from the struct in `layout`.
pub(super) fn compare(fields: &[Field], layout: &Layout) -> Result<(), String> {
    let (whole, members) = struct_in(layout).ok_or_else(|| format!("WGSL's `{}` holds no struct", layout.wgsl))?;
    if let Some(extra) = fields
        .iter()
        .find(|field| !is_padding(field.name) && !members.iter().any(|member| is_same_name(field.name, &member.name)))
    {
        return Err(format!("Rust has a field `{}`, which WGSL's `{}` lacks", extra.name, whole.wgsl));
    }
    for (index, member) in members.iter().enumerate().filter(|(_, member)| !is_padding(&member.name)) {
        let field = fields.iter().find(|field| is_same_name(field.name, &member.name));
        let field =
            field.ok_or_else(|| format!("Rust has no field for `{}` of WGSL's `{}`", member.name, whole.wgsl))?;
        let room_bytes = members.get(index + 1).map_or(whole.bytes, |next| next.offset_bytes) - member.offset_bytes;
        compare_one(field, member, room_bytes).map_err(|problem| format!("in `{}`, {problem}", whole.wgsl))?;
    }
    Ok(())
}

fn compare_one(field: &Field, Member { name, offset_bytes, layout }: &Member, room_bytes: u32) -> Result<(), String> {
    let Element { name: rust, bytes } = field.element;
    let wgsl = &layout.wgsl;
    if field.offset_bytes != *offset_bytes as usize {
        return Err(format!("`{name}` is at byte {} in Rust, but at byte {offset_bytes} in WGSL", field.offset_bytes));
    }
    // A `vec3` may be given as four numbers, where the fourth falls on padding.
    let is_widened = matches!(layout.shape, Shape::Vector { count: 3, .. })
        && bytes == u64::from(room_bytes.min(layout.bytes / 3 * 4));
    let is_other_number =
        field.element.scalar().zip(layout.only_scalar()).is_some_and(|(given, wanted)| given != wanted);
    if (bytes != u64::from(layout.bytes) && !is_widened) || is_other_number {
        return Err(format!(
            "`{name}` is `{rust}` of {bytes} bytes in Rust, but `{wgsl}` of {} bytes in WGSL",
            layout.bytes
        ));
    }
    field.members.as_ref().map_or(Ok(()), |fields| compare(fields, layout))
}
