//! What a launch needs of its managed buffers, as far as can be told before it runs.

use std::cell::OnceCell;
use std::ops::Range;

use super::array::PagedArray;
use super::geometry::{ElementLayout, Geometry};
use super::manager::{ArrayId, PageManager};
use super::plan::Need;
use super::store::{Section, Store};
use crate::dispatch::{BoundResource, Dispatch};
use crate::gpu::host::IMPORT_ALIGNMENT;
use crate::gpu::{Error, Result};
use crate::memory::pinnable_bytes;
use crate::shader::ranges::{AccessRange, Facts};
use crate::shader::{Resource, Space, Variable};

/// Where fewer elements than one in this many are touched, most pages may not be.
const SPARSEST: u64 = 32;

/// One array, and the variables that it is bound to.
pub(super) struct ArrayUse<'a> {
    pub(super) id: ArrayId,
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

fn element_layout(variable: &Variable) -> Option<ElementLayout> {
    let Resource::Buffer { space: Space::Storage, layout } = &variable.resource else { return None };
    let (header_bytes, stride_bytes) = layout.tail_bytes()?;
    Some(ElementLayout { header_bytes: header_bytes.into(), stride_bytes: stride_bytes.into() })
}

/// The layout by which a buffer can be paged, if all its `variables` have the same.
fn common_layout(variables: &[&Variable]) -> Option<ElementLayout> {
    let layout = element_layout(variables[0])?;
    let is_common = variables.iter().all(|other| element_layout(other) == Some(layout));
    (is_common && layout.header_bytes.is_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT)).then_some(layout)
}

/// Cuts `store` anew where a kernel with `layout` needs that. `has_room` if the launch's buffers fit the budget.
fn repage_for(store: &mut Store, layout: Option<ElementLayout>, has_room: bool) -> Result<()> {
    // Re-paging sends every page home, which costs more than binding a resident array whole.
    let is_resident = store.body.devices.iter().any(|device| device.layout.is_some());
    let is_one_binding = store.header_bytes() == 0 && store.body.geometry.segments() == 1;
    let may_stay = has_room && is_resident && is_one_binding;
    match layout {
        Some(layout) if !store.suits(layout) && !may_stay => store.repage(layout),
        None if store.header_bytes() > 0 => store.repage(ElementLayout::WORDS),
        _ => Ok(()),
    }
}

/// The arrays of one of the manager's stores in a launch.
fn uses_of<'a>(manager: &mut PageManager, index: usize, dispatch: &'a Dispatch) -> Result<Vec<ArrayUse<'a>>> {
    let has_room = manager.stores.iter().map(|store| store.bytes).sum::<u64>() <= manager.budget_bytes();
    let store = &mut manager.stores[index];
    let is_bound = |resource: &BoundResource| matches!(resource, BoundResource::Managed { id, .. } if *id == store.id);
    let variables: Vec<&Variable> =
        dispatch.slots().filter(|(_, resource)| is_bound(resource)).map(|(variable, _)| variable).collect();
    let refuse = |problem: &str| Err(Error::binding(&variables[0].name, problem));
    if variables.iter().any(|variable| variable.written) {
        store.begin_writing()?;
    }
    let layout = common_layout(&variables);
    if layout.is_some_and(|layout| (store.bytes - layout.header_bytes) / layout.stride_bytes > u32::MAX.into()) {
        return refuse("WGSL indexes at most 2³² − 1 elements; use wider ones");
    }
    repage_for(store, layout, has_room)?;
    let stride_bytes = layout.filter(|layout| store.suits(*layout)).map(|layout| layout.stride_bytes);
    let geometry = store.body.geometry;
    if stride_bytes.is_none() && geometry.segments() > 1 {
        return refuse(
            "past one binding, a managed buffer must be a runtime-sized storage array, of one type in the whole kernel",
        );
    }
    if geometry.segment_bytes().min(geometry.bytes) > dispatch.gpu().limits().max_storage_buffer_binding_size {
        return refuse(
            "it was made through a GPU with larger bindings; set `ManagedOptions::binding_bytes` to this one's limit",
        );
    }

    let mut uses = Vec::new();
    for &section in store.sections() {
        let id = manager.array_id(index, section)?;
        let store = &manager.stores[index];
        let is_header = section == Section::Header;
        uses.push(ArrayUse {
            id,
            geometry: store.array(section).geometry,
            variables: variables.clone(),
            stride_bytes: stride_bytes.filter(|_| !is_header),
            is_plain: is_header || store.header_bytes() == 0,
            is_eager: is_header || store.options.eager,
        });
    }
    Ok(uses)
}

/// The pages that some workgroups may touch, and whether they will touch most of them.
#[derive(Clone, Debug)]
pub(super) struct Footprint {
    pub(super) pages: Range<usize>,
    is_dense: bool,
}

pub(super) struct LaunchAnalysis<'a> {
    pub(super) dispatch: &'a Dispatch,
    pub(super) groups: [u32; 3],
    pub(super) running: Range<u64>,
    pub(super) uses: Vec<ArrayUse<'a>>,
    /// For range analysis, which is only set up if its answer could change something.
    facts: OnceCell<Facts<'a>>,
    of_whole_grid: OnceCell<Vec<Footprint>>,
    /// Of the first, the middle and the last workgroup.
    of_samples: OnceCell<[Vec<Footprint>; 3]>,
}

impl<'a> LaunchAnalysis<'a> {
    /// Cuts each buffer so that its pages hold whole elements, where that is needed.
    pub(super) fn new(
        manager: &mut PageManager,
        dispatch: &'a Dispatch,
        groups: [u32; 3],
        running: Range<u64>,
    ) -> Result<Self> {
        let mut uses = Vec::new();
        for index in 0..manager.stores.len() {
            uses.extend(uses_of(manager, index, dispatch)?);
        }
        Ok(Self {
            dispatch,
            groups,
            running,
            uses,
            facts: OnceCell::new(),
            of_whole_grid: OnceCell::new(),
            of_samples: OnceCell::new(),
        })
    }

    /// For each use.
    pub(super) fn footprints(&self, workgroups: &Range<u64>) -> Vec<Footprint> {
        let ranges = self.facts.get().and_then(|facts| self.dispatch.access_ranges(facts, workgroups));
        let footprint = |used: &ArrayUse<'_>| {
            let Some((ranges, stride_bytes)) = ranges.as_ref().zip(used.stride_bytes) else {
                return Footprint { pages: 0..used.geometry.pages(), is_dense: used.stride_bytes.is_none() };
            };
            let mut of_variables = used.variables.iter().filter_map(|variable| ranges.get(variable.name.as_str()));
            let mut all = of_variables.next().cloned().unwrap_or(AccessRange { elements: 0..0, count: Some(0) });
            of_variables.for_each(|other| all.join(other));
            let AccessRange { elements, count } = all;
            let pages = used.geometry.pages_of(elements.start * stride_bytes..elements.end * stride_bytes);
            let covers_enough =
                count.is_some_and(|count| count.saturating_mul(SPARSEST) >= elements.end - elements.start);
            Footprint { is_dense: pages.len() <= 1 || covers_enough, pages }
        };
        self.uses.iter().map(footprint).collect()
    }

    fn whole_footprint(&self, index: usize) -> Result<Footprint> {
        if self.facts.get().is_none() {
            let facts = self.dispatch.facts(self.groups)?;
            self.facts.get_or_init(|| facts);
        }
        Ok(self.of_whole_grid.get_or_init(|| self.footprints(&self.running))[index].clone())
    }

    /// The most pages of a use that one workgroup touches, by a sample.
    fn group_pages(&self, index: usize) -> Option<usize> {
        let Range { start, end } = self.running;
        let sample = || [start, start.midpoint(end), end - 1].map(|group| self.footprints(&(group..group + 1)));
        self.of_samples.get_or_init(sample).iter().map(|footprints| footprints[index].pages.len()).max()
    }

    /// Whether a use is known to touch most of its pages in turn.
    pub(super) fn marches(&self, index: usize) -> bool {
        self.of_whole_grid.get().is_some_and(|footprints| footprints[index].is_dense)
    }

    /// For each use. With `may_stream`, arrays that workgroups march through are found.
    pub(super) fn needs(&self, manager: &PageManager, may_stream: bool) -> Result<Vec<Need>> {
        let all_fit = self.uses.iter().map(|used| used.geometry.bytes).sum::<u64>() <= manager.budget_bytes();
        let mut pinnable_bytes = pinnable_bytes();
        let mut needs = Vec::new();
        for (index, used) in self.uses.iter().enumerate() {
            let array = manager.array(used.id);
            let geometry = used.geometry;
            let gpu = used.id.gpu;
            let is_one_slab = all_fit && geometry.segments() == 1 && array.slab_pages(gpu) == geometry.segment_pages;
            let is_settled = || {
                let is_all_there = array.absent(gpu, 0..geometry.pages()).next().is_none();
                is_all_there && (!used.is_written() || array.table.pages.iter().all(|page| page.dirty_on.is_some()))
            };
            let Footprint { pages, is_dense } = match used.is_eager || (is_one_slab && is_settled()) {
                true => Footprint { pages: 0..geometry.pages(), is_dense: true },
                false => self.whole_footprint(index)?,
            };
            let reaches_home = geometry.bytes <= pinnable_bytes && self.can_use_home(used, array)?;
            if reaches_home {
                pinnable_bytes -= geometry.bytes;
            }
            // Pages that were never written cost nothing to move, but only a table tells which of them become dirty.
            let is_worth_moving = |page: usize| {
                let page = array.table.pages[page];
                !page.stays_home(gpu) && (is_dense || !(page.is_populated || used.is_written()))
            };
            let marches = may_stream && is_dense && !is_one_slab && !used.is_eager;
            needs.push(Need {
                geometry,
                layout: array.devices[gpu].layout,
                moves_ahead: !reaches_home || array.absent(gpu, pages.clone()).all(is_worth_moving),
                pages,
                group_pages: if marches { self.group_pages(index) } else { None },
                reaches_home,
                is_pageable: used.stride_bytes.is_some(),
            });
        }
        Ok(needs)
    }

    /// Whether the kernel can use an array's pages in host memory, if they are pinned.
    fn can_use_home(&self, used: &ArrayUse<'_>, array: &PagedArray) -> Result<bool> {
        let gpu = self.dispatch.gpu();
        let geometry = used.geometry;
        let is_aligned = geometry.segments() == 1 || geometry.segment_bytes().is_multiple_of(IMPORT_ALIGNMENT as u64);
        if used.is_eager || !is_aligned || !array.has_home_for(gpu) {
            return Ok(false);
        }
        let has_atomics = used.variables.iter().any(|variable| variable.atomic);
        Ok(!has_atomics || gpu.has_host_atomics()?)
    }
}
