//! A dispatch on managed memory, as plain dispatches with migrations between them.

use std::ops::Range;

use super::analysis::{ArrayUse, LaunchAnalysis};
use super::array::PagedArray;
use super::geometry::FrameLayout;
use super::manager::PageManager;
use super::plan::{Mode, slabs_of};
use super::registry;
use super::schedule::PagingPlan;
use crate::dispatch::{BoundResource, Dispatch, Grid, ManagedId};
use crate::gpu::{AccessKind, Error, Event, Result, Submission, Timing};
use crate::hardware::MIB;
use crate::memory::{DeviceBuffer, Region};
use crate::shader::on_deep_stack;
use crate::shader::rewrite::paging::{Scheme, page};

/// The largest block that faults grow into, as in CUDA.
const PREFETCH_BLOCK_BYTES: u64 = 2 * MIB;
/// The same in pages, which bounds the work where pages are small.
const PREFETCH_BLOCK_PAGES: u64 = 32;
const ON_DEMAND: &str = "managed on demand";

/// Queues a dispatch, whether or not it binds managed memory. One that would have to wait is left to the GPU's backlog.
pub(crate) fn run(dispatch: Dispatch) -> Result<Event> {
    let gpu = dispatch.gpu().clone();
    let ids = managed_ids(&dispatch);
    let must_wait = !dispatch.task_lists().all(|(tasks, kind)| tasks.is_clear(kind));
    if gpu.is_recording() || (ids.is_empty() && !must_wait) || dispatch.has_exposed_memory() {
        return Ok(Event::new(&gpu, run_now(&dispatch, &ids)?));
    }
    let stores = Vec::from_iter(ids.iter().map(|id| (registry::tasks_of(*id), use_of(&dispatch, *id))));
    let is_busy = must_wait
        || gpu.last_deferred().is_some()
        || stores.iter().any(|(tasks, _)| !tasks.is_clear(AccessKind::Write));
    if !is_busy && let Some(submission) = run_if_resident(&dispatch, &ids)? {
        return Ok(Event::new(&gpu, submission));
    }
    let uses = Vec::from_iter(dispatch.task_lists().chain(stores.iter().map(|(tasks, kind)| (&**tasks, *kind))));
    let later = dispatch.clone();
    Ok(Event::deferred(&gpu, gpu.defer(&uses, move || run_now(&later, &ids))?))
}

fn use_of(dispatch: &Dispatch, id: ManagedId) -> AccessKind {
    let is_bound =
        |resource: &BoundResource| matches!(resource, BoundResource::Managed { id: bound, .. } if *bound == id);
    let is_written = dispatch.slots().any(|(variable, resource)| variable.written && is_bound(resource));
    if is_written { AccessKind::Write } else { AccessKind::Read }
}

fn run_now(dispatch: &Dispatch, ids: &[ManagedId]) -> Result<Submission> {
    if ids.is_empty() {
        return dispatch.run();
    }
    let mut last = None;
    run_paged(dispatch, ids, &mut |plain| plain.run().map(|submission| last = Some(submission)))?;
    last.map_or_else(|| dispatch.gpu().mark().map(Submission::at), Ok)
}

/// `None` if it would have to wait for the GPU. It is planned either way, so that a refusal is the caller's own error.
fn run_if_resident(dispatch: &Dispatch, ids: &[ManagedId]) -> Result<Option<Submission>> {
    let Grid::Direct { groups, running } = dispatch.grid.clone() else { return Ok(None) };
    if running.is_empty() {
        return run_now(dispatch, ids).map(Some);
    }
    dispatch.wait_for_tasks()?;
    let manager = &mut PageManager::new(dispatch.gpu(), ids)?;
    let analysis = LaunchAnalysis::new(manager, dispatch, groups, running)?;
    let plan = match PagingPlan::new(manager, &analysis) {
        Err(_) if manager.stores.iter().any(|store| store.can_load_file()) => return Ok(None),
        plan => plan?,
    };
    let mut last = None;
    if plan.moves_nothing(manager, &analysis) {
        run_plan(manager, &analysis, &plan, &mut |plain| plain.run().map(|submission| last = Some(submission)))?;
    }
    Ok(last)
}

/// Runs a dispatch `launches` times, and gives the time of its kernels alone.
pub(crate) fn time(dispatch: &Dispatch, launches: u32) -> Result<Timing> {
    dispatch.gpu().wait_for_backlog()?;
    let ids = managed_ids(dispatch);
    if ids.is_empty() {
        return dispatch.time(launches);
    }
    let mut times = Vec::new();
    for _ in 0..launches {
        run_paged(dispatch, &ids, &mut |plain| plain.time(1).map(|time| times.push(time)))?;
    }
    Ok(times.into_iter().sum())
}

fn managed_ids(dispatch: &Dispatch) -> Vec<ManagedId> {
    let mut ids = Vec::new();
    for resource in &dispatch.bindings {
        if let BoundResource::Managed { id, .. } = resource
            && !ids.contains(id)
        {
            ids.push(*id);
        }
    }
    ids
}

/// Has `execute` run plain dispatches that together do the work of `dispatch`, and moves pages between them.
fn run_paged(dispatch: &Dispatch, ids: &[ManagedId], execute: &mut dyn FnMut(&Dispatch) -> Result<()>) -> Result<()> {
    dispatch.wait_for_tasks()?;
    let (groups, running) = dispatch.workgroups()?;
    if running.is_empty() {
        return Ok(());
    }
    let manager = &mut PageManager::new(dispatch.gpu(), ids)?;
    loop {
        let analysis = LaunchAnalysis::new(manager, dispatch, groups, running.clone())?;
        let refusal = match PagingPlan::new(manager, &analysis) {
            Ok(plan) => return run_plan(manager, &analysis, &plan, execute),
            Err(refusal) => refusal,
        };
        // Look-ups need a home in memory. Arrays that can be streamed are the last to be given one.
        let can_stream = |store: usize| {
            analysis.uses.iter().enumerate().any(|(index, used)| used.id.store == store && analysis.marches(index))
        };
        let loadable = (0..manager.stores.len()).filter(|store| manager.stores[*store].can_load_file());
        let store = loadable.min_by_key(|store| can_stream(*store)).ok_or(refusal)?;
        manager.stores[store].load_file()?;
    }
}

fn run_plan(
    manager: &mut PageManager,
    analysis: &LaunchAnalysis<'_>,
    plan: &PagingPlan,
    execute: &mut dyn FnMut(&Dispatch) -> Result<()>,
) -> Result<()> {
    manager.revisits = plan.revisits;
    for (used, mode) in analysis.uses.iter().zip(&plan.modes) {
        let array = manager.array_mut(used.id);
        array.launches += 1;
        array.lay_out(used.id.gpu, mode.layout(used.geometry))?;
    }
    for (done, workgroups) in plan.slices.iter().enumerate() {
        if let Err(error) = run_slice(manager, analysis, plan, workgroups, execute) {
            if done > 0 {
                spoil_outputs(manager, analysis, plan, &error);
            }
            return Err(error);
        }
    }
    Ok(())
}

fn run_slice(
    manager: &mut PageManager,
    analysis: &LaunchAnalysis<'_>,
    plan: &PagingPlan,
    workgroups: &Range<u64>,
    execute: &mut dyn FnMut(&Dispatch) -> Result<()>,
) -> Result<()> {
    let bound = prepare_slice(manager, analysis, plan, workgroups)?;
    let mut outcome = plain_dispatch(manager, analysis, &bound, workgroups).and_then(|plain| execute(&plain));
    for (used, bound) in analysis.uses.iter().zip(&bound) {
        if let Some(table) = &bound.table {
            outcome = read_marks(manager, used, table, outcome);
        }
    }
    outcome
}

/// Half of a launch's results must not pass for the whole.
fn spoil_outputs(manager: &mut PageManager, analysis: &LaunchAnalysis<'_>, plan: &PagingPlan, error: &Error) {
    let all_workgroups = plan.slices[0].start..plan.slices[plan.slices.len() - 1].end;
    for (used, pages) in analysis.uses.iter().zip(plan.pages_for(analysis, &all_workgroups)) {
        if used.is_written() {
            manager.array(used.id).spoil(pages, error);
        }
    }
    for (variable, resource) in analysis.dispatch.slots() {
        if let (true, BoundResource::Buffer(region)) = (variable.written, resource) {
            region.memory.tracker().spoil(region.byte_range(), error.clone());
        }
    }
}

/// What one slice binds for one array.
struct BoundPages {
    regions: Vec<Region>,
    /// The first page in them, where there is no table.
    first_page: usize,
    table: Option<DeviceBuffer<u32>>,
}

/// Moves the pages that must be there before `workgroups` run.
fn prepare_slice(
    manager: &mut PageManager,
    analysis: &LaunchAnalysis<'_>,
    plan: &PagingPlan,
    workgroups: &Range<u64>,
) -> Result<Vec<BoundPages>> {
    manager.next_slice();
    let pages = plan.pages_for(analysis, workgroups);
    let mut slabs = Vec::new();
    // All are pinned first, so that room for one array is not taken from the next.
    for (index, used) in analysis.uses.iter().enumerate() {
        let array = manager.array(used.id);
        slabs.push(match plan.modes[index] {
            Mode::Stream { .. } | Mode::Whole => slabs_of(&pages[index], array.slab_pages(used.id.gpu)),
            Mode::Table(_) | Mode::Home => 0..array.devices[used.id.gpu].slabs.len(),
        });
        manager.pin(used.id, slabs[index].clone());
    }
    let mut bound = Vec::new();
    for (index, used) in analysis.uses.iter().enumerate() {
        bound.push(prepare_array(manager, used, plan.modes[index], pages[index].clone(), slabs[index].clone())?);
    }
    Ok(bound)
}

fn prepare_array(
    manager: &mut PageManager,
    used: &ArrayUse<'_>,
    mode: Mode,
    pages: Range<usize>,
    slabs: Range<usize>,
) -> Result<BoundPages> {
    let regions = slabs.clone().map(|index| manager.slab(used.id, index)).collect::<Result<Vec<_>>>()?;
    let array = manager.array_mut(used.id);
    let gpu = used.id.gpu;
    let mut absent: Vec<usize> = array.absent(gpu, pages.clone()).collect();
    match mode {
        Mode::Stream { .. } | Mode::Whole => {
            array.migrations.faults += absent.len() as u64;
            array.bring_in_order(gpu, &absent, ON_DEMAND)?;
            note_writes(array, used, pages);
            Ok(BoundPages { regions, first_page: slabs.start * array.slab_pages(gpu), table: None })
        }
        Mode::Home => {
            array.write_back(absent.into_iter(), ON_DEMAND)?;
            note_writes(array, used, pages);
            Ok(BoundPages { regions: array.home.clone(), first_page: 0, table: None })
        }
        Mode::Table(layout) => {
            // The kernel may use any absent page at home.
            array.write_back(absent.iter().copied(), ON_DEMAND)?;
            if let FrameLayout::InOrder { .. } = layout {
                // These cost nothing to move.
                absent
                    .retain(|page| !array.table.pages[*page].is_populated && !array.table.pages[*page].stays_home(gpu));
                array.bring_in_order(gpu, &absent, ON_DEMAND)?;
            }
            let table = Some(upload_table(array, gpu)?);
            Ok(BoundPages { regions: [array.home.clone(), regions].concat(), first_page: 0, table })
        }
    }
}

fn note_writes(array: &mut PagedArray, used: &ArrayUse<'_>, pages: Range<usize>) {
    if used.is_written() {
        pages.for_each(|page| array.table.note_gpu_write(page, used.id.gpu));
    }
}

/// The page table as [`Scheme::table`] describes it. The home's pages come first among those of the bindings.
fn upload_table(array: &PagedArray, gpu: usize) -> Result<DeviceBuffer<u32>> {
    let count = array.geometry.pages();
    let first_frame = array.home.len() * array.geometry.segment_pages;
    let place = |page| array.table.frames[gpu].frame_of(page).map_or(page, |frame| first_frame + frame) as u32;
    let mut words: Vec<u32> = (0..count).map(place).collect();
    words.resize(3 * count, 0);
    let gpu = &array.devices[gpu].gpu;
    gpu.unrecorded(|| gpu.upload(&words))
}

/// The dispatch of `workgroups` on `bound`: of the user's own kernel if each array is in one piece.
fn plain_dispatch(
    manager: &PageManager,
    analysis: &LaunchAnalysis<'_>,
    bound: &[BoundPages],
    workgroups: &Range<u64>,
) -> Result<Dispatch> {
    let mut replacements = Vec::new();
    let mut schemes = Vec::new();
    for (used, bound) in analysis.uses.iter().zip(bound) {
        let is_one_piece =
            bound.table.is_none() && matches!(&bound.regions[..], [only] if only.bytes >= used.geometry.bytes);
        let paged_stride_bytes = used.stride_bytes.filter(|_| !(used.is_plain && is_one_piece));
        let slab_pages = manager.array(used.id).slab_pages(used.id.gpu);
        for variable in &used.variables {
            match paged_stride_bytes {
                Some(stride_bytes) => {
                    let paged = PagedVariable { used, bound, stride_bytes, slab_pages };
                    let scheme = paged.scheme(&variable.name);
                    replacements.extend(paged.resources(&scheme));
                    schemes.push(scheme);
                }
                None => replacements.push((variable.name.clone(), BoundResource::Buffer(bound.regions[0].clone()))),
            }
        }
    }
    let mut program = analysis.dispatch.program.clone();
    if !schemes.is_empty() {
        let most_selected = manager.gpu.tuning().most_selected_bindings();
        let rewrite = |entry: &_| Ok(on_deep_stack(|| page(entry, &schemes, most_selected))?);
        program = program.cached_rewriting(format!("{schemes:?}"), rewrite)?;
    }
    let grid = Grid::Direct { groups: analysis.groups, running: workgroups.clone() };
    Ok(Dispatch { grid, ..analysis.dispatch.rebound(program, &replacements)? })
}

/// An array whose elements a rewritten kernel finds among several bindings.
struct PagedVariable<'a> {
    used: &'a ArrayUse<'a>,
    bound: &'a BoundPages,
    stride_bytes: u64,
    slab_pages: usize,
}

impl PagedVariable<'_> {
    fn scheme(&self, name: &str) -> Scheme {
        let BoundPages { regions, table, .. } = self.bound;
        let page_bits = (self.used.geometry.page_bytes / self.stride_bytes).ilog2();
        let is_one_binding = regions.len() == 1 && table.is_none();
        Scheme {
            variable: name.into(),
            bindings: regions.len() as u32,
            binding_bits: if is_one_binding { 0 } else { page_bits + self.slab_pages.ilog2() },
            page_bits: table.as_ref().map(|_| page_bits),
        }
    }

    /// What the variables of `scheme` are bound to.
    fn resources(&self, scheme: &Scheme) -> Vec<(String, BoundResource)> {
        let BoundPages { regions, first_page, table } = self.bound;
        let geometry = self.used.geometry;
        let held = match table {
            Some(_) => 0..geometry.bytes,
            None => geometry.bytes_of(*first_page..first_page + regions.len() * self.slab_pages),
        };
        let elements = |bytes: u64| (bytes / self.stride_bytes) as u32;
        let window =
            [elements(held.start), elements(held.end - held.start), elements(geometry.bytes), geometry.pages() as u32];
        let mut resources = vec![(scheme.window(), BoundResource::value(window))];
        for (index, region) in (0..).zip(regions) {
            resources.push((scheme.binding(index), BoundResource::Buffer(region.clone())));
        }
        resources.extend(table.iter().map(|table| (scheme.table(), BoundResource::Buffer(table.region.clone()))));
        resources
    }
}

/// Serves the faults that a slice has marked in `table`. Where it or that fails, it may have written any page.
fn read_marks(
    manager: &mut PageManager,
    used: &ArrayUse<'_>,
    table: &DeviceBuffer<u32>,
    so_far: Result<()>,
) -> Result<()> {
    let pages = used.geometry.pages();
    let marks = so_far.and_then(|()| manager.gpu.unrecorded(|| table.slice(pages..)?.to_vec()));
    let array = manager.array_mut(used.id);
    match marks {
        Ok(marks) => serve_faults(array, used.id.gpu, &marks[..pages], &marks[pages..]),
        Err(error) => {
            note_writes(array, used, 0..pages);
            Err(error)
        }
    }
}

/// Notes which pages a slice has `read` and `written`, and moves those that it had to use at home.
fn serve_faults(array: &mut PagedArray, gpu: usize, read: &[u32], written: &[u32]) -> Result<()> {
    let mut faults = Vec::new();
    for page in (0..read.len()).filter(|page| read[*page] != 0 || written[*page] != 0) {
        if array.table.frames[gpu].frame_of(page).is_none() {
            array.migrations.faults += u64::from(!array.table.pages[page].stays_home(gpu));
            // A page that the kernel has only begun is not worth an upload.
            faults.extend(array.table.pages[page].is_populated.then_some(page));
        }
        array.table.note_hit(page, gpu, array.launches);
        if written[page] != 0 {
            array.table.note_gpu_write(page, gpu);
        }
    }
    let block_pages = (PREFETCH_BLOCK_BYTES / array.geometry.page_bytes).clamp(1, PREFETCH_BLOCK_PAGES);
    let pages = array.table.after_faults(gpu, &faults, block_pages as usize);
    match array.devices[gpu].layout {
        Some(FrameLayout::Pool { .. }) => array.bring_to_pool(gpu, &pages, array.launches, ON_DEMAND),
        _ => array.bring_in_order(gpu, &pages, ON_DEMAND),
    }
}
