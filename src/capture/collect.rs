//! The recorders' streams, as one capture file.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::binding::{Binding, Omission, Slot};
use super::event::{Event, Grid, Rows, STREAM_EXTENSION, Selection, Snapshot};
use super::recover::recover;
use crate::gpu::host::zeroed_vec;
use crate::job::capture::ArchiveWriter;
use crate::job::capture::manifest::{Data, FORMAT, Flow, KeptDispatch, Kernel, Kind, Language, Manifest};
use crate::profile::Ending;

/// No stream has 2⁴⁰ resources, so the bits above tell streams apart.
const STREAM_SHIFT: u32 = 40;

pub(super) struct Collector {
    archive: ArchiveWriter,
    pub(super) manifest: Manifest,
    /// Each recorder keeps to the budget, but a program may have many.
    budget_bytes: u64,
}

/// What one stream's ids stand for.
#[derive(Default)]
struct Stream {
    first_resource: u64,
    kernels: HashMap<u64, StreamKernel>,
    /// Each one's kernel, and its place in the manifest once it has one.
    kinds: HashMap<u64, (u64, Option<usize>)>,
    omissions: HashMap<u64, Omission>,
    flows: HashMap<u64, Flow>,
    dispatches: Vec<(u64, KeptDispatch)>,
}

struct StreamKernel {
    kernel: Kernel,
    /// Its place in the manifest, once it has been submitted.
    index: Option<usize>,
    /// Where wgpu has renumbered them.
    slots: Option<HashMap<Slot, Slot>>,
}

impl StreamKernel {
    fn slot_in_source(&self, slot: Slot) -> Option<Slot> {
        self.slots.as_ref().map_or(Some(slot), |slots| slots.get(&slot).copied())
    }
}

/// `None` at the end, which a crash may have put within a record.
fn read_record(stream: &mut io::Take<BufReader<File>>) -> Result<Option<(Event, Vec<u8>)>> {
    let mut event_bytes = [0; size_of::<u32>()];
    let mut data_bytes = [0; size_of::<u64>()];
    if stream.limit() < (event_bytes.len() + data_bytes.len()) as u64 {
        return Ok(None);
    }
    stream.read_exact(&mut event_bytes)?;
    stream.read_exact(&mut data_bytes)?;
    let lengths = [u32::from_le_bytes(event_bytes).into(), u64::from_le_bytes(data_bytes)];
    if stream.limit() < lengths[0].saturating_add(lengths[1]) {
        return Ok(None);
    }
    let mut event = vec![0; lengths[0] as usize];
    let mut data = zeroed_vec(lengths[1] as usize)?;
    stream.read_exact(&mut event)?;
    stream.read_exact(&mut data)?;
    Ok(Some((serde_json::from_slice(&event)?, data)))
}

/// Without the padding between rows.
fn gather<'a>(pieces: &[Rows], data: &'a [u8]) -> Option<Cow<'a, [u8]>> {
    let row = |rows: &Rows, row: u64| {
        let start = rows.start_bytes.checked_add(row.checked_mul(rows.pitch_bytes)?)?;
        data.get(start as usize..)?.get(..rows.row_bytes as usize)
    };
    if let [only @ Rows { count: 1, .. }] = pieces {
        return row(only, 0).map(Cow::from);
    }
    let mut bytes = Vec::new();
    for rows in pieces {
        for index in 0..rows.count.min(data.len() as u64) {
            bytes.extend_from_slice(row(rows, index)?);
        }
    }
    Some(bytes.into())
}

/// Oldest first. Their names start with the time, or with a count.
fn streams_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == STREAM_EXTENSION));
    paths.sort();
    Ok(paths)
}

impl Collector {
    pub(super) fn read(folder: &Path, selection: &Selection, program: String, ending: Ending) -> Result<Self> {
        let manifest = Manifest {
            format: FORMAT,
            gpumem: env!("CARGO_PKG_VERSION").into(),
            program,
            adapters: Vec::new(),
            ending,
            frames: 0,
            kernels: Vec::new(),
            kinds: Vec::new(),
            dispatches: Vec::new(),
            flows: Vec::new(),
        };
        let archive = ArchiveWriter::new(tempfile::tempfile()?);
        let mut collector = Self { archive, manifest, budget_bytes: selection.budget_bytes };
        for (path, number) in streams_in(folder)?.iter().zip(0_u64..) {
            let file = File::open(path)?;
            let stream_bytes = file.metadata()?.len();
            let mut records = BufReader::new(file).take(stream_bytes);
            let mut stream = Stream { first_resource: number << STREAM_SHIFT, ..Stream::default() };
            while let Some((event, data)) = read_record(&mut records).context("a recorder's stream is damaged")? {
                collector.take(&mut stream, event, &data).context("cannot store what was recorded")?;
            }
            collector.close(stream);
            std::fs::remove_file(path)?;
        }
        Ok(collector)
    }

    /// A file that has no name, and so goes when it is closed.
    pub(super) fn finish(self) -> Result<File> {
        self.archive.finish(&self.manifest)
    }

    fn take(&mut self, stream: &mut Stream, event: Event, data: &[u8]) -> Result<()> {
        match event {
            Event::Device { adapter, process } => {
                if !self.manifest.adapters.contains(&adapter) {
                    self.manifest.adapters.push(adapter);
                }
                // Which says more than what ran it.
                if let Some(process) = process.filter(|_| self.manifest.program == "cargo") {
                    self.manifest.program = process;
                }
            }
            Event::Kernel { id, label, module_label, is_spirv, entry, overrides } => {
                let language = if is_spirv { Language::Spirv } else { Language::Wgsl };
                let kernel = Kernel { label, module_label, language, shader: String::new(), entry, overrides };
                stream.kernels.insert(id, self.with_shader(kernel, data)?);
            }
            Event::Kind { id, kernel } => drop(stream.kinds.insert(id, (kernel, None))),
            Event::Submit { kinds } => {
                for kind in kinds {
                    let index = self.index_of_kind(stream, kind)?;
                    self.manifest.kinds[index].calls += 1;
                }
            }
            Event::Use { kernel, slot, resource } => {
                stream.flows.entry(resource).or_default().uses.push((kernel as usize, slot));
            }
            Event::Read { resource } => stream.flows.entry(resource).or_default().is_read_elsewhere = true,
            Event::Frame => self.manifest.frames += 1,
            Event::Omitted { kind, why } => drop(stream.omissions.insert(kind, why)),
            Event::Snapshot(snapshot) if data.len() as u64 > self.budget_bytes => {
                stream.omissions.insert(snapshot.kind, Omission::Budget);
            }
            Event::Snapshot(snapshot) => {
                self.budget_bytes -= data.len() as u64;
                let dispatch = (snapshot.number, self.keep(stream, snapshot, data)?);
                stream.dispatches.push(dispatch);
            }
        }
        Ok(())
    }

    fn with_shader(&mut self, mut kernel: Kernel, shader: &[u8]) -> Result<StreamKernel> {
        let recovered = (kernel.language == Language::Spirv).then(|| recover(shader, kernel.entry.as_deref()));
        let Some(recovered) = recovered.flatten() else {
            kernel.shader = self.archive.add_shader(kernel.language, shader)?;
            return Ok(StreamKernel { kernel, index: None, slots: None });
        };
        kernel.language = Language::Wgsl;
        kernel.shader = self.archive.add_shader(Language::Wgsl, recovered.wgsl.as_bytes())?;
        kernel.module_label = recovered.file;
        kernel.overrides = recovered.overrides;
        Ok(StreamKernel { kernel, index: None, slots: Some(recovered.slots) })
    }

    /// Only what is submitted enters the manifest.
    fn index_of_kind(&mut self, stream: &mut Stream, kind: u64) -> Result<usize> {
        let (kernel, index) = stream.kinds.get_mut(&kind).context("a kind of dispatch was never announced")?;
        if let Some(index) = index {
            return Ok(*index);
        }
        let StreamKernel { kernel, index: kernel_index, .. } =
            stream.kernels.get_mut(kernel).context("a kernel was never announced")?;
        let kernels = &mut self.manifest.kernels;
        let is_same = |known: &Kernel| {
            (&known.shader, &known.entry, &known.overrides) == (&kernel.shader, &kernel.entry, &kernel.overrides)
        };
        let kernel = *kernel_index.get_or_insert_with(|| {
            kernels.iter().position(is_same).unwrap_or_else(|| {
                kernels.push(kernel.clone());
                kernels.len() - 1
            })
        });
        self.manifest.kinds.push(Kind { kernel, calls: 0, omission: None });
        Ok(*index.insert(self.manifest.kinds.len() - 1))
    }

    fn keep(&mut self, stream: &mut Stream, snapshot: Snapshot, data: &[u8]) -> Result<KeptDispatch> {
        const OUTSIDE: &str = "a copy lies outside its record";
        let kind = self.index_of_kind(stream, snapshot.kind)?;
        let kernel = &stream.kernels[&stream.kinds[&snapshot.kind].0];
        let groups = match snapshot.grid {
            Grid::Direct(groups) => groups,
            Grid::Indirect(start_bytes) => {
                stream.omissions.entry(snapshot.kind).or_insert(Omission::Indirect);
                let counts = data.get(start_bytes as usize..).and_then(|rest| rest.get(..size_of::<[u32; 3]>()));
                bytemuck::pod_read_unaligned(counts.context(OUTSIDE)?)
            }
        };
        let mut store = |pieces: Option<Vec<Rows>>| -> Result<Option<Data>> {
            pieces.map(|pieces| self.archive.add_data(&gather(&pieces, data).context(OUTSIDE)?)).transpose()
        };
        let mut bindings = Vec::new();
        for Binding { slot, resource, view, before, after } in snapshot.bindings {
            let Some(slot) = kernel.slot_in_source(slot) else { continue };
            let resource = stream.first_resource | resource;
            bindings.push(Binding { slot, resource, view, before: store(before)?, after: store(after)? });
        }
        Ok(KeptDispatch { kind, groups, immediates: snapshot.immediates, bindings })
    }

    fn close(&mut self, mut stream: Stream) {
        for (kind, why) in stream.omissions {
            if let Some((_, Some(index))) = stream.kinds.get(&kind) {
                self.manifest.kinds[*index].omission = Some(why);
            }
        }
        stream.dispatches.sort_by_key(|(number, _)| *number);
        self.manifest.dispatches.extend(stream.dispatches.into_iter().map(|(_, dispatch)| dispatch));
        let in_manifest = |(kernel, slot): (usize, Slot)| {
            let kernel = stream.kernels.get(&(kernel as u64))?;
            kernel.index.zip(kernel.slot_in_source(slot))
        };
        let mut flows = BTreeSet::new();
        for flow in stream.flows.into_values() {
            let uses = BTreeSet::from_iter(flow.uses.into_iter().filter_map(in_manifest));
            flows.insert(Flow { uses: uses.into_iter().collect(), ..flow });
        }
        self.manifest.flows.extend(flows.into_iter().filter(|flow| !flow.uses.is_empty()));
    }
}
