//! A launch on managed memory, as plain launches with migrations between them.

use std::ops::Range;
use std::sync::Arc;

use super::analysis::{self, ArrayUse, LaunchAnalysis};
use super::array::FrameLayout;
use super::manager::{MANAGER, PageManager};
use super::plan::{self, Mode, Need, Shortage};
use super::store::Store;
use crate::gpu::{Error, Result};
use crate::hardware::{Bytes, MIB};
use crate::launch::{BoundResource, Launch, Pager, volume};
use crate::memory::{DeviceBuffer, Region};
use crate::shader::rewrite::paging::{Scheme, page};
use crate::shader::{Resource, Space, Variable, on_deep_stack};

/// The largest block that faults grow into, as in CUDA.
const PREFETCH_BLOCK_BYTES: u64 = 2 * MIB;
const ON_DEMAND: &str = "managed on demand";

impl Pager for Store {
    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn duplicate(&self) -> Result<Arc<dyn Pager>> {
        Ok(Arc::new(self.duplicate()?))
    }

    fn run_paged(&self, launch: &Launch<'_>, run: &mut dyn FnMut(&Launch<'_>) -> Result<()>) -> Result<()> {
        let ((launch, groups), entry) = (launch.settled()?, launch.reflect()?);
        let range = launch.range().unwrap_or(0..volume(groups));
        if range.is_empty() {
            return Ok(());
        }
        let manager = &mut *MANAGER.lock();
        let uses = analysis::uses(manager, &launch, &entry)?;
        let analysis =
            LaunchAnalysis { launch: &launch, entry: &entry, groups, uses: &uses, facts: Default::default() };
        // All that can refuse the launch comes before anything runs.
        let may_slice = !entry.may_spin();
        let plan = match PagingPlan::new(manager, &analysis, range.clone(), may_slice)? {
            Some(plan) => plan,
            None => PagingPlan::new(manager, &analysis, range, false)?.expect("one slice always fits"),
        };
        manager.begin(uses.iter().map(|used| used.key).collect());
        for ((used, mode), need) in uses.iter().zip(&plan.modes).zip(&plan.needs) {
            let array = manager.array(used.key);
            array.launches += 1;
            array.lay_out(used.gpu, mode.layout(need.geometry))?;
        }
        plan.slices.iter().try_for_each(|slice| plan.run_slice(manager, &analysis, slice.clone(), run))
    }
}

struct PagingPlan {
    needs: Vec<Need>,
    modes: Vec<Mode>,
    slices: Vec<Range<u64>>,
}

/// The slabs of `slab_pages` that hold `pages`. A kernel binds one even if it touches none.
fn slabs_of(pages: &Range<usize>, slab_pages: usize) -> Range<usize> {
    pages.start / slab_pages..pages.end.div_ceil(slab_pages).max(pages.start / slab_pages + 1)
}

/// What one slice binds for one array.
struct Bindings {
    regions: Vec<Region>,
    /// The first page in them, where there is no table.
    first_page: usize,
    table: Option<DeviceBuffer<u32>>,
}

impl PagingPlan {
    /// `None` if some workgroup spreads too widely for a stream.
    fn new(
        manager: &mut PageManager,
        analysis: &LaunchAnalysis<'_>,
        groups: Range<u64>,
        may_slice: bool,
    ) -> Result<Option<Self>> {
        let (gpu, needs) = (analysis.launch.gpu(), analysis.needs(manager, groups.clone(), may_slice)?);
        let is_other_storage = |variable: &&Variable| {
            matches!(variable.resource, Resource::Buffer { space: Space::Storage, .. })
                && !analysis.uses.iter().any(|used| used.variables[0].name == variable.name)
        };
        // One more may watch the loops.
        let taken =
            analysis.entry.variables.iter().filter(is_other_storage).count() + usize::from(gpu.quirks().may_cut_loops);
        let (free, budget_bytes) = (
            (gpu.limits().max_storage_buffers_per_shader_stage as usize).saturating_sub(taken),
            gpu.managed_budget_bytes(),
        );
        let header_bytes: u64 =
            analysis.uses.iter().filter(|used| used.key.is_header).map(|used| used.geometry.bytes).sum();
        let modes = plan::modes(&needs, budget_bytes.saturating_add(header_bytes), free).map_err(|shortage| {
            let (name, size) = (&analysis.entry.name, Bytes(needs.iter().map(|need| need.geometry.bytes).sum()));
            Error::Launch(match shortage {
                Shortage::Budget => format!(
                    "`{name}` needs {size} of managed memory on the GPU at once, as it is eager or host memory is out of reach, \
                     but the budget is {}. Raise it, or index the arrays by invocation so that they can be streamed",
                    Bytes(budget_bytes)
                ),
                Shortage::Bindings => format!(
                    "`{name}` may touch any of {size} of managed memory, which takes more than its {free} free bindings. \
                     Index the arrays by invocation so that they can be streamed, or use smaller ones"
                ),
            })
        })?;
        let most_slabs = |groups: Range<u64>| {
            let streamed = |(footprint, mode): (analysis::Footprint, &Mode)| {
                if let Mode::Stream { slab_pages } = mode { slabs_of(&footprint.pages, *slab_pages).len() } else { 1 }
            };
            analysis.footprints(groups).into_iter().zip(&modes).map(streamed).max().unwrap_or(1)
        };
        let slices = match modes.iter().any(|mode| matches!(mode, Mode::Stream { .. })) {
            true => plan::slices(groups, most_slabs),
            false if may_slice && modes.iter().any(|mode| matches!(mode, Mode::Table(_))) => {
                Some(plan::with_pauses(groups))
            }
            false => Some(vec![groups]),
        };
        Ok(slices.map(|slices| Self { needs, modes, slices }))
    }

    fn run_slice(
        &self,
        manager: &mut PageManager,
        analysis: &LaunchAnalysis<'_>,
        groups: Range<u64>,
        run: &mut dyn FnMut(&Launch<'_>) -> Result<()>,
    ) -> Result<()> {
        let streamed = self
            .modes
            .iter()
            .any(|mode| matches!(mode, Mode::Stream { .. }))
            .then(|| analysis.footprints(groups.clone()));
        let pages = |index: usize| match (&streamed, self.modes[index]) {
            (Some(footprints), Mode::Stream { .. }) => footprints[index].pages.clone(),
            _ => self.needs[index].pages.clone(),
        };
        manager.next_slice();
        let mut slabs = Vec::new();
        for (index, used) in analysis.uses.iter().enumerate() {
            let array = manager.array(used.key);
            slabs.push(match self.modes[index] {
                Mode::Stream { .. } | Mode::Whole => slabs_of(&pages(index), array.slab_pages(used.gpu)),
                Mode::Table(_) | Mode::Home => 0..array.devices[used.gpu].slabs.len(),
            });
            manager.pin(used.key, used.gpu, slabs[index].clone());
        }
        let bound = analysis
            .uses
            .iter()
            .enumerate()
            .map(|(index, used)| prepare(manager, used, self.modes[index], pages(index), slabs[index].clone()));
        let bound = bound.collect::<Result<Vec<_>>>()?;
        let ran = launch_on(manager, analysis, &bound).and_then(|launch| run(&launch.only(groups)));
        // Even after a failure, as the kernel may have written.
        let tables = analysis.uses.iter().zip(&bound).filter_map(|(used, bound)| Some((used, bound.table.as_ref()?)));
        tables.fold(ran, |so_far, (used, table)| {
            let marks = so_far
                .and_then(|()| analysis.launch.gpu().unrecorded(|| table.slice(used.geometry.pages()..)?.to_vec()));
            marks
                .inspect_err(|_| note_writes(manager, used, 0..used.geometry.pages()))
                .and_then(|marks| serve_faults(manager, used, &marks))
        })
    }
}

fn note_writes(manager: &mut PageManager, used: &ArrayUse<'_>, pages: impl Iterator<Item = usize>) {
    let table = &mut manager.array(used.key).table;
    pages.filter(|_| used.is_written()).for_each(|page| table.note_gpu_write(page, used.gpu));
}

/// Moves the pages that must be there before a slice runs.
fn prepare(
    manager: &mut PageManager,
    used: &ArrayUse<'_>,
    mode: Mode,
    pages: Range<usize>,
    slabs: Range<usize>,
) -> Result<Bindings> {
    let regions = slabs.clone().map(|index| manager.slab(used.key, used.gpu, index)).collect::<Result<Vec<_>>>()?;
    let (array, gpu) = (manager.array(used.key), used.gpu);
    let absent: Vec<usize> = array.absent(gpu, pages.clone()).collect();
    if let Mode::Stream { .. } | Mode::Whole = mode {
        array.migrations.faults += absent.len() as u64;
        array.bring(gpu, &Vec::from_iter(absent.into_iter().map(|page| (page, page))), ON_DEMAND)?;
        let first_page = slabs.start * array.slab_pages(gpu);
        note_writes(manager, used, pages);
        return Ok(Bindings { regions, first_page, table: None });
    }
    // The kernel may use any absent page at home.
    array.write_back(absent.iter().copied(), ON_DEMAND)?;
    if mode == Mode::Home {
        let regions = array.home.clone();
        note_writes(manager, used, pages);
        return Ok(Bindings { regions, first_page: 0, table: None });
    }
    if let Mode::Table(FrameLayout::InOrder { .. }) = mode {
        let is_free =
            |page: &usize| !array.table.pages[*page].is_populated && !array.table.pages[*page].stays_home(gpu);
        array.bring(gpu, &Vec::from_iter(absent.into_iter().filter(is_free).map(|page| (page, page))), ON_DEMAND)?;
    }
    let (count, first_frame) = (used.geometry.pages(), array.home.len() * used.geometry.segment_pages);
    let mut words = vec![0; 3 * count];
    (0..count).for_each(|page| {
        words[page] = array.table.frames[gpu].frame_of(page).map_or(page, |frame| first_frame + frame) as u32
    });
    let gpu = &array.devices[gpu].gpu;
    Ok(Bindings {
        regions: [array.home.clone(), regions].concat(),
        first_page: 0,
        table: Some(gpu.unrecorded(|| gpu.upload(&words))?),
    })
}

/// The launch on `bound`: of the user's own kernel if each array is in one piece.
fn launch_on<'a>(manager: &mut PageManager, analysis: &LaunchAnalysis<'a>, bound: &[Bindings]) -> Result<Launch<'a>> {
    let (mut launch, mut schemes) = (analysis.launch.copied(), Vec::new());
    for (used, Bindings { regions, first_page, table }) in analysis.uses.iter().zip(bound) {
        let (geometry, slab_pages) = (used.geometry, manager.array(used.key).slab_pages(used.gpu));
        let is_whole = used.is_plain && table.is_none() && regions.len() == 1 && regions[0].bytes >= geometry.bytes;
        for variable in &used.variables {
            let Some(stride_bytes) = used.stride_bytes.filter(|_| !is_whole) else {
                launch = launch.with_resource(&variable.name, BoundResource::Region(regions[0].clone()));
                continue;
            };
            let page_bits = (geometry.page_bytes / stride_bytes).ilog2();
            let binding_bits = if regions.len() == 1 && table.is_none() { 0 } else { page_bits + slab_pages.ilog2() };
            let scheme = Scheme {
                variable: variable.name.clone(),
                bindings: regions.len() as u32,
                binding_bits,
                page_bits: table.as_ref().map(|_| page_bits),
            };
            let held = if table.is_some() {
                0..geometry.bytes
            } else {
                geometry.bytes_of(*first_page..first_page + regions.len() * slab_pages)
            };
            let [first, count, len] =
                [held.start, held.end - held.start, geometry.bytes].map(|bytes| (bytes / stride_bytes) as u32);
            launch = launch.value(scheme.window(), [first, count, len, geometry.pages() as u32]);
            let named = regions.iter().zip(0..).map(|(region, index)| (scheme.binding(index), region));
            let named = named.chain(table.iter().map(|table| (scheme.table(), &table.region)));
            launch = named.fold(launch, |launch, (name, region)| {
                launch.with_resource(&name, BoundResource::Region(region.clone()))
            });
            schemes.push(scheme);
        }
    }
    if schemes.is_empty() {
        return Ok(launch);
    }
    let most_selected = launch.gpu().tuning().most_selected_bindings();
    let kernel = launch.cached_kernel_of(format!("{schemes:?}"), |entry| {
        Ok(on_deep_stack(|| page(entry, &schemes, most_selected))?)
    })?;
    Ok(launch.of(&kernel))
}

/// Reads the marks that a slice left, and moves the pages that it had to use at home.
fn serve_faults(manager: &mut PageManager, used: &ArrayUse<'_>, marks: &[u32]) -> Result<()> {
    let ((read, written), array, gpu) = (marks.split_at(used.geometry.pages()), manager.array(used.key), used.gpu);
    let mut faults = Vec::new();
    for page in (0..read.len()).filter(|page| read[*page] | written[*page] != 0) {
        let is_absent = array.table.frames[gpu].frame_of(page).is_none();
        // A page that the kernel has only begun is not worth an upload.
        faults.extend((is_absent && array.table.pages[page].is_populated).then_some(page));
        array.migrations.faults += u64::from(is_absent && !array.table.pages[page].stays_home(gpu));
        array.table.note_hit(page, gpu, array.launches);
        if written[page] != 0 {
            array.table.note_gpu_write(page, gpu);
        }
    }
    let pages =
        array.table.after_faults(gpu, &faults, (PREFETCH_BLOCK_BYTES / used.geometry.page_bytes).clamp(1, 32) as usize);
    match array.devices[gpu].layout {
        Some(FrameLayout::Pool { .. }) => array.bring_to_pool(gpu, &pages, array.launches, ON_DEMAND),
        _ => array.bring(gpu, &Vec::from_iter(pages.into_iter().map(|page| (page, page))), ON_DEMAND),
    }
}
