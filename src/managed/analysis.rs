//! What a launch needs of its managed buffers, as far as can be told before it runs.

use std::any::Any;
use std::cell::OnceCell;
use std::ops::Range;

use super::array::Geometry;
use super::manager::{ArrayId, PageManager};
use super::plan::Need;
use super::store::{ElementLayout, Store};
use crate::gpu::host::IMPORT_ALIGNMENT;
use crate::gpu::{Error, Result};
use crate::launch::{BoundResource, Launch, host_atomics_work, position};
use crate::memory::Slice;
use crate::shader::ranges::{AccessRange, Facts, access_ranges};
use crate::shader::{Entry, Resource, Space, Variable};

/// Where fewer elements than one in this many are touched, most pages may not be.
const SPARSEST: u64 = 32;
/// A uniform up to this size is read back to bound the kernel's indices.
const LARGEST_READ_BYTES: u64 = 1024;

/// One array, and the variables that it is bound to.
pub(super) struct ArrayUse<'a> {
    pub(super) key: ArrayId,
    /// The launch's GPU in its table.
    pub(super) gpu: usize,
    pub(super) geometry: Geometry,
    pub(super) variables: Vec<&'a Variable>,
    /// `None` where the kernel sees it only whole.
    pub(super) stride_bytes: Option<u64>,
    /// Whether the kernel's own code can use a slab that holds all of it.
    pub(super) is_plain: bool,
    is_eager: bool,
}

impl ArrayUse<'_> {
    pub(super) fn is_written(&self) -> bool {
        self.variables.iter().any(|variable| variable.written)
    }
}

fn form_of(variable: &Variable) -> Option<ElementLayout> {
    let Resource::Buffer { space: Space::Storage, layout } = &variable.resource else { return None };
    layout
        .tail_bytes()
        .map(|(header, stride)| ElementLayout { header_bytes: header.into(), stride_bytes: stride.into() })
}

/// The arrays of a launch, with each buffer cut so that its pages hold whole elements where that is needed.
pub(super) fn uses<'a>(manager: &mut PageManager, launch: &Launch<'_>, entry: &'a Entry) -> Result<Vec<ArrayUse<'a>>> {
    let mut stores: Vec<(&Store, Vec<&Variable>)> = Vec::new();
    for variable in &entry.variables {
        if let BoundResource::Paged(pager) = &launch.supplied(variable)?.resource
            && let Some(store) = (&**pager as &dyn Any).downcast_ref::<Store>()
        {
            match stores.iter_mut().find(|(known, _)| known.id == store.id) {
                Some((_, variables)) => variables.push(variable),
                None => stores.push((store, vec![variable])),
            }
        }
    }
    let has_room = stores.iter().map(|(store, _)| store.bytes).sum::<u64>() <= launch.gpu().managed_budget_bytes();
    let mut uses = Vec::new();
    for (store, variables) in stores {
        let refuse = |problem: &str| Err(Error::Binding { name: variables[0].name.clone(), problem: problem.into() });
        let form = form_of(variables[0]).filter(|form| {
            form.header_bytes.is_multiple_of(4) && variables.iter().all(|other| form_of(other) == Some(*form))
        });
        if form.is_some_and(|form| (store.bytes - form.header_bytes) / form.stride_bytes > u32::MAX.into()) {
            return refuse("WGSL indexes at most 2³² − 1 elements; use wider ones");
        }
        let suits = |manager: &PageManager, form: &ElementLayout| {
            let page_bytes = manager.arrays[&store.key(false)].geometry.page_bytes;
            let has_slack =
                manager.arrays.get(&store.key(true)).is_none_or(|header| header.slack_bytes >= form.stride_bytes);
            form.header_bytes == store.header_bytes()
                && has_slack
                && page_bytes.is_multiple_of(form.stride_bytes)
                && (page_bytes / form.stride_bytes).is_power_of_two()
        };
        // Moving house for each kernel that sees another type would cost more than moving all pages.
        let body = &manager.arrays[&store.key(false)];
        let may_stay = has_room
            && store.header_bytes() == 0
            && body.geometry.segments() == 1
            && body.devices.iter().any(|device| device.layout.is_some());
        match form {
            Some(form) if !suits(manager, &form) && !may_stay => store.reshape(manager, form)?,
            None if store.header_bytes() > 0 => {
                store.reshape(manager, ElementLayout { header_bytes: 0, stride_bytes: 4 })?
            }
            _ => {}
        }
        let stride_bytes = form.filter(|form| suits(manager, form)).map(|form| form.stride_bytes);
        for is_header in [false, true].into_iter().take(1 + usize::from(store.header_bytes() > 0)) {
            let (key, is_plain) = (store.key(is_header), is_header || store.header_bytes() == 0);
            let array = manager.array(key);
            let (gpu, geometry, stride_bytes) =
                (array.number_of(launch.gpu())?, array.geometry, stride_bytes.filter(|_| !is_header));
            if stride_bytes.is_none() && geometry.segments() > 1 {
                return refuse(
                    "past one binding, a managed buffer must be a runtime-sized storage array, of one type in the whole kernel",
                );
            }
            if geometry.bytes_of(0..geometry.segment_pages).end > launch.gpu().limits().max_storage_buffer_binding_size
            {
                return refuse(
                    "it was made through a GPU with larger bindings; set `ManagedOptions::binding_bytes` to this one's limit",
                );
            }
            uses.push(ArrayUse {
                key,
                gpu,
                geometry,
                variables: variables.clone(),
                stride_bytes,
                is_plain,
                is_eager: store.options.eager || is_header,
            });
        }
    }
    Ok(uses)
}

/// Range analysis of one launch. It is only set up if it is asked for.
pub(super) struct LaunchAnalysis<'a> {
    pub(super) launch: &'a Launch<'a>,
    pub(super) entry: &'a Entry,
    pub(super) groups: [u32; 3],
    pub(super) uses: &'a [ArrayUse<'a>],
    pub(super) facts: OnceCell<Facts<'a>>,
}

/// The pages that some workgroups may touch, and whether they will touch most of them.
#[derive(Clone, Debug)]
pub(super) struct Footprint {
    pub(super) pages: Range<usize>,
    is_dense: bool,
}

impl<'a> LaunchAnalysis<'a> {
    /// Reads back small uniforms, unless that has been done.
    fn gather_facts(&self) -> Result<()> {
        if self.facts.get().is_none() {
            let mut facts = Facts { groups: self.groups, ..Facts::default() };
            for (variable, supplied) in self
                .entry
                .variables
                .iter()
                .filter_map(|variable| Some((variable, self.launch.supplied(variable).ok()?)))
            {
                let (name, form) = (variable.name.as_str(), form_of(variable));
                facts.lens.extend(
                    form.map(|form| (name, (supplied.resource.bytes() - form.header_bytes) / form.stride_bytes)),
                );
                let contents = match &supplied.resource {
                    BoundResource::Value(bytes) => Some(bytes.clone()),
                    BoundResource::Region(region)
                        if !variable.written && form.is_none() && region.bytes <= LARGEST_READ_BYTES =>
                    {
                        Some(self.launch.gpu().unrecorded(|| Slice::<u8>::new(region.clone()).to_vec())?)
                    }
                    _ => None,
                };
                facts.contents.extend(contents.map(|contents| (name, contents)));
            }
            self.facts.get_or_init(|| facts);
        }
        Ok(())
    }

    /// For each use.
    pub(super) fn footprints(&self, groups: Range<u64>) -> Vec<Footprint> {
        let (mut first, mut last) = (position(groups.start, self.groups), position(groups.end - 1, self.groups));
        for axis in (0..2).rev() {
            if first[axis + 1..] != last[axis + 1..] {
                (first[axis], last[axis]) = (0, self.groups[axis] - 1);
            }
        }
        let found = self.facts.get().and_then(|facts| access_ranges(self.entry, facts, first, last));
        let footprint = |used: &ArrayUse<'_>| {
            let Some((found, stride_bytes)) = found.as_ref().zip(used.stride_bytes) else {
                return Footprint { pages: 0..used.geometry.pages(), is_dense: used.stride_bytes.is_none() };
            };
            let mut reaches = used.variables.iter().filter_map(|variable| found.get(variable.name.as_str()));
            let mut all = reaches.next().cloned().unwrap_or(AccessRange { elements: 0..0, count: Some(0) });
            reaches.for_each(|other| all.join(other));
            let pages = used.geometry.pages_of(all.elements.start * stride_bytes..all.elements.end * stride_bytes);
            let is_dense = pages.len() <= 1
                || all
                    .count
                    .is_some_and(|count| count.saturating_mul(SPARSEST) >= all.elements.end - all.elements.start);
            Footprint { pages, is_dense }
        };
        self.uses.iter().map(footprint).collect()
    }

    /// For each use. With `may_slice`, arrays that workgroups march through are found.
    pub(super) fn needs(&self, manager: &mut PageManager, groups: Range<u64>, may_slice: bool) -> Result<Vec<Need>> {
        let (gpu, whole, samples) = (self.launch.gpu(), OnceCell::new(), OnceCell::new());
        let all_fit = self.uses.iter().map(|used| used.geometry.bytes).sum::<u64>() <= gpu.managed_budget_bytes();
        let need = |(index, used): (usize, &ArrayUse<'_>)| {
            let (array, geometry) = (&manager.arrays[&used.key], used.geometry);
            let (all, is_one_slab) =
                (0..geometry.pages(), geometry.segments() == 1 && array.slab_pages(used.gpu) == geometry.segment_pages);
            let is_settled = || {
                array.absent(used.gpu, all.clone()).next().is_none()
                    && (!used.is_written() || array.table.pages.iter().all(|page| page.dirty_on.is_some()))
            };
            // Where the answer could change nothing, the analysis is spared.
            let Footprint { pages, is_dense } = match used.is_eager || (all_fit && is_one_slab && is_settled()) {
                true => Footprint { pages: all.clone(), is_dense: true },
                false => self
                    .gather_facts()
                    .map(|()| whole.get_or_init(|| self.footprints(groups.clone()))[index].clone())?,
            };
            let is_aligned = geometry.segments() == 1
                || (geometry.page_bytes * geometry.segment_pages as u64).is_multiple_of(IMPORT_ALIGNMENT as u64);
            let has_atomics = used.variables.iter().any(|variable| variable.atomic);
            let reaches_home =
                gpu.imports_host_memory() && is_aligned && !used.is_eager && (!has_atomics || host_atomics_work(gpu)?);
            let mut absent = array.absent(used.gpu, pages.clone()).map(|page| array.table.pages[page]);
            // Pages that were never written cost nothing to move, but only a table tells which of them become dirty.
            let moves_ahead = !reaches_home
                || absent
                    .all(|page| !page.stays_home(used.gpu) && (is_dense || !(page.is_populated || used.is_written())));
            let is_cut = !(all_fit && is_one_slab);
            let group_pages = (may_slice && is_cut && is_dense && !used.is_eager).then(|| {
                let picks = [groups.start, groups.start.midpoint(groups.end), groups.end - 1];
                samples
                    .get_or_init(|| picks.map(|group| self.footprints(group..group + 1)))
                    .iter()
                    .map(|sample| sample[index].pages.len())
                    .max()
            });
            let layout = array.devices[used.gpu].layout;
            Ok(Need {
                geometry,
                layout,
                pages,
                moves_ahead,
                group_pages: group_pages.flatten(),
                reaches_home,
                is_pageable: used.stride_bytes.is_some(),
            })
        };
        self.uses.iter().enumerate().map(need).collect()
    }
}
