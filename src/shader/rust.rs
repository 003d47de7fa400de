//! The Rust types that lie in memory as WGSL's do.

use super::{Layout, Member, Scalar, Shape};

/// Those that WGSL allows as names.
const KEYWORDS: [&str; 6] = ["box", "dyn", "gen", "in", "abstract", "yield"];

/// Members with such names exist only for alignment.
pub(crate) fn is_padding(name: &str) -> bool {
    name.starts_with('_') || name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_') == "pad"
}

impl Layout {
    /// Its Rust type or, for a runtime-sized array, that of an element.
    pub fn rust_type(&self) -> String {
        match &self.shape {
            Shape::Scalar(Scalar::F16) => "half::f16".into(),
            Shape::Scalar(scalar) => scalar.name().into(),
            Shape::Struct(_) => self.wgsl.clone(),
            Shape::Array { element, count: None, stride_bytes } => element.rust_type_of(*stride_bytes),
            Shape::Vector { element, count, stride_bytes }
            | Shape::Array { element, count: Some(count), stride_bytes } => {
                format!("[{}; {count}]", element.rust_type_of(*stride_bytes))
            }
        }
    }

    /// With a fourth number, where a `vec3` is padded to `bytes`.
    fn rust_type_of(&self, bytes: u32) -> String {
        match &self.shape {
            Shape::Vector { element, stride_bytes, .. } if bytes > self.bytes => {
                format!("[{}; {}]", element.rust_type(), bytes / stride_bytes)
            }
            _ => self.rust_type(),
        }
    }

    /// A definition of each struct in it, inner ones first, with its padding spelt out.
    pub fn rust_structs(&self) -> Vec<String> {
        let members = match &self.shape {
            Shape::Array { element, .. } => return element.rust_structs(),
            Shape::Struct(members) => members,
            Shape::Scalar(_) | Shape::Vector { .. } => return Vec::new(),
        };
        let mut structs: Vec<String> = Vec::new();
        for inner in members.iter().flat_map(|member| member.layout.rust_structs()) {
            if !structs.contains(&inner) {
                structs.push(inner);
            }
        }
        structs.push(self.rust_struct(members));
        structs
    }

    fn rust_struct(&self, members: &[Member]) -> String {
        let mut text =
            format!("#[repr(C)]\n#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]\nstruct {} {{\n", self.wgsl);
        for (index, Member { name, offset_bytes, layout }) in members.iter().enumerate() {
            if layout.tail_bytes().is_some() {
                text += &format!(
                    "    // `{name}` follows from byte {offset_bytes}, as a slice of `{}`.\n",
                    layout.rust_type()
                );
                continue;
            }
            let raw = if KEYWORDS.contains(&name.as_str()) { "r#" } else { "" };
            text += &format!("    {raw}{name}: {}, // byte {offset_bytes}\n", layout.rust_type());
            let next_bytes = members.get(index + 1).map_or(self.bytes, |next| next.offset_bytes);
            let padding_bytes = next_bytes - offset_bytes - layout.bytes;
            if padding_bytes > 0 {
                text += &format!("    _after_{name}: [u8; {padding_bytes}],\n");
            }
        }
        text + "}"
    }
}
