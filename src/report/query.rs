//! The result of `gpumem query`.

use serde_json::json;

use super::csv::Tidy;
use super::document::{Describe, Part, table, word};
use crate::gpu::{MemoryType, Properties, Property, Query};
use crate::hardware::Bytes;

fn flags(kind: &MemoryType) -> String {
    let flags = [
        (kind.device_local, "device-local"),
        (kind.host_visible, "host-visible"),
        (kind.host_coherent, "coherent"),
        (kind.host_cached, "cached"),
    ];
    flags.iter().filter(|(set, _)| *set).map(|(_, name)| *name).collect::<Vec<_>>().join(", ")
}

fn adapter_parts(properties: &Properties) -> Vec<Part> {
    let Properties { index, adapter, limits, features, heaps, memory_types, cuda } = properties;
    let row = |property: &Property, show: &dyn Fn(u64) -> String| {
        [
            property.name.clone(),
            property.cuda.clone().unwrap_or_default(),
            property.value.map_or("unknown".into(), show),
        ]
    };
    let limit = |limit: &Property| {
        row(limit, &|value| if limit.is_bytes { Bytes(value).to_string() } else { value.to_string() })
    };
    let feature = |feature: &Property| row(feature, &|value| if value > 0 { "yes" } else { "no" }.into());
    let memory_type = |kind: &MemoryType| {
        let size = heaps.get(kind.heap as usize).map(|heap| Bytes(heap.bytes).to_string());
        [flags(kind), kind.heap.to_string(), size.unwrap_or_default()]
    };
    vec![
        Part::Title(format!("{index}: {adapter}")),
        Part::Note(format!("{} adapter, {}", word(adapter.kind), adapter.driver).trim_end_matches(", ").into()),
        table(&["Limit", "CUDA", "Reported"], 2, limits.iter().map(limit)),
        table(&["Feature", "CUDA", "Reported"], 2, features.iter().map(feature)),
        match heaps.is_empty() {
            true => Part::Paragraph("Memory types and heaps are unknown: only Vulkan tells.".into()),
            false => table(&["Memory type", "Heap", "Size"], 1, memory_types.iter().map(memory_type)),
        },
        table(
            &["CUDA feature", "Here", "Why"],
            3,
            cuda.iter().map(|f| [f.name.clone(), word(f.support), f.reason.clone()]),
        ),
    ]
}

impl Describe for Query {
    fn parts(&self) -> Vec<Part> {
        let closing = Part::Paragraph(
            "These are the drivers' own claims. `gpumem` measures caches, registers and the number of SMs.".into(),
        );
        self.adapters.iter().flat_map(adapter_parts).chain([closing]).collect()
    }

    fn tidy(&self) -> Tidy {
        let mut rows = Vec::new();
        for Properties { index, adapter, limits, features, heaps, memory_types, cuda } in &self.adapters {
            let mut push = |section: &str,
                            name: &str,
                            cuda: Option<&str>,
                            value: Option<u64>,
                            status: &str,
                            detail: &str| {
                rows.push(json!([index, adapter.name, adapter.backend, section, name, cuda, value, status, detail]));
            };
            for (section, p) in limits.iter().map(|p| ("limit", p)).chain(features.iter().map(|p| ("feature", p))) {
                let status = if p.value.is_some() { "reported" } else { "unknown" };
                push(section, &p.name, p.cuda.as_deref(), p.value, status, if p.is_bytes { "bytes" } else { "" });
            }
            for (number, heap) in heaps.iter().enumerate() {
                push(
                    "heap",
                    &number.to_string(),
                    None,
                    Some(heap.bytes),
                    "reported",
                    if heap.device_local { "device-local" } else { "" },
                );
            }
            for (number, kind) in memory_types.iter().enumerate() {
                push("memory_type", &number.to_string(), None, Some(kind.heap.into()), "reported", &flags(kind));
            }
            cuda.iter()
                .for_each(|feature| push("cuda", &feature.name, None, None, &word(feature.support), &feature.reason));
        }
        Tidy { header: &["index", "adapter", "backend", "section", "name", "cuda", "value", "status", "detail"], rows }
    }
}
