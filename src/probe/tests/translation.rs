//! Every shader, in each variant and as each pass rewrites it, in the language of each backend.

use std::path::Path;
use std::sync::Arc;

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

use super::all_runs;
use crate::gpu::Tuning;
use crate::probe::harness::kernels::wgsl;
use crate::probe::probes::shape::Vector;
use crate::shader::rewrite::paging::{Scheme, page};
use crate::shader::rewrite::{Passes, rewrite};
use crate::shader::{Entry, Preprocessor, Resource, Shader, Source};

/// A module with one entry point, as wgpu would be given it.
pub(super) struct Translation {
    pub(super) name: String,
    module: naga::Module,
    info: ModuleInfo,
}

impl Translation {
    fn new(name: String, entry: &Entry, passes: Passes) -> Self {
        let module = rewrite(entry, passes).module;
        let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).expect(&name);
        Self { name, module, info }
    }

    fn spirv(&self) -> Vec<u32> {
        spv::write_vec(&self.module, &self.info, &spv::Options::default(), None).expect(&self.name)
    }

    fn msl(&self) -> String {
        let options = msl::Options { lang_version: (2, 3), ..Default::default() };
        let (text, names) =
            msl::write_string(&self.module, &self.info, &options, &Default::default()).expect(&self.name);
        assert!(names.entry_point_names[0].is_ok(), "{}", self.name);
        text
    }

    /// The text, and the entry point's name in it.
    pub(super) fn hlsl(&self, shader_model: hlsl::ShaderModel) -> (String, String) {
        let in_space = |space| Some(hlsl::BindTarget { space, ..Default::default() });
        let options = hlsl::Options {
            shader_model,
            immediates_target: in_space(8),
            special_constants_binding: in_space(9),
            ..Default::default()
        };
        let mut text = String::new();
        let written = hlsl::Writer::new(&mut text, &options, &Default::default()).write(&self.module, &self.info, None);
        let entry_name = written.expect(&self.name).entry_point_names.remove(0).expect(&self.name);
        (text, entry_name)
    }

    /// Whether it does without 64-bit integers, f16 and subgroups, which FXC lacks.
    #[cfg(windows)]
    pub(super) fn suits_fxc(&self) -> bool {
        let capabilities = Capabilities::default() | Capabilities::IMMEDIATES;
        Validator::new(ValidationFlags::all(), capabilities).validate(&self.module).is_ok()
    }
}

fn parse(source: impl Into<Source>) -> Shader {
    Shader::parse(source.into(), Capabilities::all()).unwrap()
}

fn entry_names(source: &Source) -> Vec<String> {
    naga::front::wgsl::parse_str(source.text()).unwrap().entry_points.into_iter().map(|entry| entry.name).collect()
}

fn entries_of(source: Source, overrides: &[(String, f64)]) -> Vec<(String, Arc<Entry>)> {
    let shader = parse(source.clone());
    let entry = |name: &String| (source.name().to_owned(), Arc::new(shader.entry(Some(name), overrides).unwrap()));
    entry_names(&source).iter().map(entry).collect()
}

/// Those of the repository's files as they stand.
fn entries_in_files() -> Vec<(String, Arc<Entry>)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["shaders", "examples"].into_iter().flat_map(|folder| std::fs::read_dir(root.join(folder)).unwrap());
    let paths = files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|end| end == "wgsl"));
    let sources = paths.map(|path| Preprocessor::default().expand(&path, &std::fs::read_to_string(&path).unwrap()));
    sources.flat_map(|source| entries_of(source.unwrap(), &[])).collect()
}

/// Those that the probes ran, and the streaming kernels that their search may reach on another adapter.
fn entries_of_probes() -> Vec<(String, Arc<Entry>)> {
    let mut entries: Vec<_> = all_runs().into_iter().flat_map(|run| run.entries.clone()).collect();
    for vector in Vector::ALL {
        for (run, coalesced) in [(1.0, 1.0), (4.0, 1.0), (64.0, 0.0)] {
            let overrides = [("COALESCED".into(), coalesced), ("RUN".into(), run)];
            entries.extend(entries_of(wgsl!("stream.wgsl").source(&vector.aliases()), &overrides));
        }
    }
    entries
}

/// `entry` with each array of runtime length in two bindings. `None` if it has no such array.
fn paged(entry: &Entry, page_bits: Option<u32>, tuning: Tuning) -> Option<Entry> {
    let arrays = entry.variables.iter().filter(
        |variable| matches!(&variable.resource, Resource::Buffer { layout, .. } if layout.tail_bytes().is_some()),
    );
    let scheme = |name: &String| Scheme { variable: name.clone(), bindings: 2, binding_bits: 20, page_bits };
    let schemes: Vec<Scheme> = arrays.map(|variable| scheme(&variable.name)).collect();
    (!schemes.is_empty()).then(|| page(entry, &schemes, tuning.most_selected_bindings()).unwrap())
}

/// Each distinct kernel whole, sliced, split over bindings, and behind a page table.
pub(super) fn all_forms() -> Vec<Translation> {
    let sliced = Passes { slice_grid: true, watch_loops: false };
    let mut seen = std::collections::HashSet::new();
    let mut forms = Vec::new();
    for (file, entry) in entries_in_files().into_iter().chain(entries_of_probes()) {
        let name = |form: &str| format!("{file} {} {:?}, {form}", entry.name, entry.workgroup_size);
        let whole = Translation::new(name("whole"), &entry, Passes::default());
        if !seen.insert(whole.spirv()) {
            continue;
        }
        forms.extend([whole, Translation::new(name("sliced"), &entry, sliced)]);
        let pagings = [("split", None, Tuning::Software), ("paged", Some(14), Tuning::Discrete)];
        for (form, page_bits, tuning) in pagings {
            forms.extend(paged(&entry, page_bits, tuning).map(|entry| Translation::new(name(form), &entry, sliced)));
        }
    }
    assert!(forms.len() > 500, "only {} forms", forms.len());
    forms
}

#[test]
fn every_form_translates_to_spirv_msl_and_hlsl() {
    for form in all_forms() {
        assert!(form.spirv().len() > 5, "{}", form.name);
        assert!(form.msl().contains("kernel void"), "{}", form.name);
        assert!(form.hlsl(hlsl::ShaderModel::V6_0).0.contains("numthreads"), "{}", form.name);
    }
}

/// Whether a barrier orders memory for the whole device. NVIDIA's compilers then empty the SM's L1.
fn has_device_barrier(entry: &Entry) -> bool {
    // From the SPIR-V specification.
    const HEADER_WORDS: usize = 5;
    const OP_CONSTANT: u32 = 43;
    const OP_CONTROL_BARRIER: u32 = 224;
    const OP_MEMORY_BARRIER: u32 = 225;
    const WORKGROUP_AND_SUBGROUP_SCOPES: [u32; 2] = [2, 3];

    let words = Translation::new(entry.name.clone(), entry, Passes::default()).spirv();
    let mut constants = std::collections::HashMap::new();
    let mut rest = &words[HEADER_WORDS..];
    while let Some(first) = rest.first() {
        let (instruction, after) = rest.split_at((first >> 16) as usize);
        rest = after;
        match (first & 0xffff, &instruction[1..]) {
            (OP_CONSTANT, [_, id, value, ..]) => drop(constants.insert(id, value)),
            (OP_CONTROL_BARRIER, [_, scope, _]) | (OP_MEMORY_BARRIER, [scope, _])
                if !WORKGROUP_AND_SUBGROUP_SCOPES.contains(constants[scope]) =>
            {
                return true;
            }
            _ => {}
        }
    }
    false
}

#[test]
fn no_kernel_of_the_probes_has_a_device_scope_barrier() {
    let with = |barrier: &str| parse(&*format!("@compute @workgroup_size(8) fn main() {{ {barrier}(); }}"));
    assert!(has_device_barrier(&with("storageBarrier").entry(None, &[]).unwrap()));
    assert!(!has_device_barrier(&with("workgroupBarrier").entry(None, &[]).unwrap()));
    for (file, entry) in entries_of_probes() {
        assert!(!has_device_barrier(&entry), "{file} {}", entry.name);
    }
}

#[test]
fn hlsl_takes_the_grids_size_from_its_constants_where_its_struct_is_used_whole() {
    let shader = parse(
        "struct Place { @builtin(num_workgroups) groups: vec3u, @builtin(workgroup_id) group: vec3u }
        @group(0) @binding(0) var<storage, read_write> out: array<u32>;
        fn width(place: Place) -> u32 { return place.groups.x; }
        @compute @workgroup_size(1) fn main(place: Place) { out[0] = width(place); }",
    );
    let form = Translation::new("grid".into(), &shader.entry(None, &[]).unwrap(), Passes::default());
    let (text, _) = form.hlsl(hlsl::ShaderModel::V5_1);
    assert!(text.contains("_NagaConstants.first_vertex"), "{text}");
}
