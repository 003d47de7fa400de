//! What `gpumem inspect` prints.

use std::collections::BTreeSet;

use naga::common::wgsl::ToWgsl;

use super::document::{Part, table};
use super::text;
use crate::hardware::Bytes;
use crate::job::{Inspection, ShaderContents};
use crate::shader::{Entry, Layout, Member, Resource, Shape, Space, Variable};

fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    Vec::from_iter(names.into_iter().map(String::as_str)).join(", ")
}

fn layouts(entry: &Entry) -> impl Iterator<Item = &Layout> {
    entry.variables.iter().filter_map(|variable| match &variable.resource {
        Resource::Buffer { layout, .. } => Some(layout),
        _ => None,
    })
}

fn kind_and_type(resource: &Resource) -> [String; 2] {
    match resource {
        Resource::Buffer { space, layout } => {
            let space = match space {
                Space::Storage => "storage",
                Space::Uniform => "uniform",
                Space::Immediate => "immediate",
            };
            [space.into(), layout.wgsl.clone()]
        }
        Resource::Texture { class, view, .. } => {
            let texel = match class {
                naga::ImageClass::Storage { format, .. } => format.to_wgsl().into(),
                naga::ImageClass::Sampled { kind, .. } => format!("{kind:?}").to_lowercase(),
                _ => "depth".into(),
            };
            ["texture".into(), format!("{}, {texel}", super::document::word(view))]
        }
        Resource::Sampler => ["sampler".into(), String::new()],
        Resource::ComparisonSampler => ["sampler".into(), "comparison".into()],
    }
}

fn binding_row(variable: &Variable) -> [String; 6] {
    let [mut kind, wgsl] = kind_and_type(&variable.resource);
    if variable.is_binding_array {
        kind += " array";
    }
    let usage = match (variable.is_read, variable.written) {
        (true, true) => "both",
        (false, true) => "writes",
        _ => "reads",
    };
    let bytes = match &variable.resource {
        Resource::Buffer { layout, .. } => match layout.tail_bytes() {
            Some((0, stride_bytes)) => format!("{stride_bytes} each"),
            Some((header_bytes, stride_bytes)) => format!("{header_bytes} + {stride_bytes} each"),
            None => layout.bytes.to_string(),
        },
        _ => String::new(),
    };
    let slot = variable.slot.map(|(group, binding)| format!("{group}, {binding}")).unwrap_or_default();
    [variable.name.clone(), slot, kind, usage.into(), wgsl, bytes]
}

fn entry_parts(entry: &Entry) -> Vec<Part> {
    let [x, y, z] = entry.workgroup_size;
    let shared = Bytes(entry.workgroup_bytes);
    vec![
        Part::Heading(format!("{}: workgroups of {x} × {y} × {z}, with {shared} of shared memory", entry.name)),
        table(&["Variable", "Slot", "Kind", "Use", "Type", "Bytes"], 5, entry.variables.iter().map(binding_row)),
    ]
}

/// Adds each struct in `layout` that is not there yet.
fn add_structs<'a>(layout: &'a Layout, structs: &mut Vec<(&'a str, &'a [Member])>) {
    match &layout.shape {
        Shape::Array { element, .. } => add_structs(element, structs),
        Shape::Struct(members) if structs.iter().all(|(name, _)| *name != layout.wgsl) => {
            structs.push((&layout.wgsl, members));
            members.iter().for_each(|member| add_structs(&member.layout, structs));
        }
        _ => {}
    }
}

fn struct_table((name, members): (&str, &[Member])) -> Part {
    let row = |Member { name, offset_bytes, layout }: &Member| {
        [name.clone(), layout.wgsl.clone(), offset_bytes.to_string(), layout.bytes.to_string()]
    };
    table(&[&format!("struct {name}"), "Type", "Offset", "Bytes"], 2, members.iter().map(row))
}

fn content_parts(contents: &ShaderContents) -> Vec<Part> {
    let features = if contents.features.is_empty() { "none".into() } else { listed(&contents.features) };
    let mut parts = vec![Part::Paragraph(format!("Features needed: {}.", features.replace('`', "")))];
    let overrides = contents.overrides.iter().map(|declared| {
        let set = contents.settings.iter().find(|(name, _)| *name == declared.name);
        let set = set.map(|(_, value)| value.to_string()).unwrap_or_default();
        [declared.name.clone(), declared.wgsl.clone(), declared.default.clone().unwrap_or("none".into()), set]
    });
    parts.push(table(&["Override", "Type", "Default", "Taken here"], 4, overrides));
    let mut structs = Vec::new();
    for (name, entry) in &contents.entries {
        match entry {
            Ok(entry) => {
                parts.extend(entry_parts(entry));
                layouts(entry).for_each(|layout| add_structs(layout, &mut structs));
            }
            Err(error) => parts.extend([Part::Heading(name.clone()), Part::Paragraph(error.to_string())]),
        }
    }
    parts.extend(structs.into_iter().map(struct_table));
    parts
}

/// For a terminal.
pub(crate) fn inspection_text(inspection: &Inspection) -> String {
    let mut parts = vec![Part::Title(inspection.file.clone())];
    for (verb, names) in [("tests", &inspection.tested_macros), ("lacks", &inspection.lacking_macros)] {
        parts
            .extend((!names.is_empty()).then(|| Part::Paragraph(format!("Macros that it {verb}: {}.", listed(names)))));
    }
    parts.extend(inspection.contents.iter().flat_map(content_parts));
    text::render(&parts)
}

/// A Rust struct for each that `entries` bind, inner ones first.
pub(crate) fn rust_structs<'a>(entries: impl Iterator<Item = &'a Entry>) -> String {
    let mut seen = BTreeSet::new();
    let structs = entries.flat_map(layouts).flat_map(Layout::rust_structs).filter(|text| seen.insert(text.clone()));
    Vec::from_iter(structs.map(|text| text + "\n")).join("\n")
}
