//! The plan of one launch: a mode for each array, and the slices of its grid. All that can refuse a launch is here.

use std::ops::Range;

use super::analysis::LaunchAnalysis;
use super::manager::PageManager;
use super::plan::{self, MOST_STRADDLING_SLICES, Mode, Need, Shortage};
use super::store::Section;
use crate::dispatch::BoundResource;
use crate::gpu::{Error, Result};
use crate::hardware::Bytes;
use crate::shader::{Resource, Space};

/// A stream that comes to each slab more often than this is hopping about, and look-ups serve it better.
const MOST_VISITS_A_SLAB: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Streaming {
    WhereItPays,
    Never,
    AtAnyCost,
}

pub(super) struct PagingPlan {
    pub(super) needs: Vec<Need>,
    pub(super) modes: Vec<Mode>,
    pub(super) slices: Vec<Range<u64>>,
    /// Its slices keep coming back to slabs.
    pub(super) revisits: bool,
}

impl PagingPlan {
    pub(super) fn new(manager: &PageManager, analysis: &LaunchAnalysis<'_>) -> Result<Self> {
        if let Some(plan) = Self::with(manager, analysis, Streaming::WhereItPays)? {
            return Ok(plan);
        }
        match Self::with(manager, analysis, Streaming::Never) {
            Ok(plan) => Ok(plan.expect("only a stream can fail to be sliced")),
            Err(refusal) => Self::with(manager, analysis, Streaming::AtAnyCost)?.ok_or(refusal),
        }
    }

    /// `None` if workgroups spread too widely, or hop about too much, for the streams that were chosen.
    fn with(manager: &PageManager, analysis: &LaunchAnalysis<'_>, streaming: Streaming) -> Result<Option<Self>> {
        // A workgroup that waits for a later one would wait for ever in a slice.
        let may_slice = !analysis.dispatch.entry().may_spin();
        let needs = analysis.needs(manager, may_slice && streaming != Streaming::Never)?;
        let modes = choose_modes(manager, analysis, &needs)?;
        let running = analysis.running.clone();
        let streamed_slabs: usize =
            needs.iter().zip(&modes).map(|(need, mode)| streamed_slabs(&need.pages, *mode)).sum();
        let slices = if streamed_slabs > 0 {
            let most_slices = match streaming {
                Streaming::AtAnyCost => usize::MAX,
                _ => MOST_STRADDLING_SLICES as usize + MOST_VISITS_A_SLAB * streamed_slabs,
            };
            plan::slices(running, most_slices, |workgroups| most_streamed_slabs(analysis, &modes, &workgroups))
        } else if may_slice && modes.iter().any(|mode| matches!(mode, Mode::Table(_))) {
            Some(plan::with_pauses(running))
        } else {
            Some(vec![running])
        };
        Ok(slices.map(|slices| Self { needs, modes, slices, revisits: streaming == Streaming::AtAnyCost }))
    }

    /// Whether every page is in place, so that it can be queued without waiting for the GPU.
    pub(super) fn moves_nothing(&self, manager: &PageManager, analysis: &LaunchAnalysis<'_>) -> bool {
        analysis.uses.iter().zip(&self.needs).zip(&self.modes).all(|((used, need), mode)| {
            let is_in_order =
                matches!(mode, Mode::Whole | Mode::Stream { .. }) && need.layout == Some(mode.layout(need.geometry));
            is_in_order && manager.array(used.id).absent(used.id.gpu, need.pages.clone()).next().is_none()
        })
    }

    /// For each array, the pages that `workgroups` need.
    pub(super) fn pages_for(&self, analysis: &LaunchAnalysis<'_>, workgroups: &Range<u64>) -> Vec<Range<usize>> {
        let mut pages: Vec<_> = self.needs.iter().map(|need| need.pages.clone()).collect();
        let is_stream = |mode: &Mode| matches!(mode, Mode::Stream { .. });
        if self.modes.iter().any(is_stream) {
            for (index, footprint) in analysis.footprints(workgroups).into_iter().enumerate() {
                if is_stream(&self.modes[index]) {
                    pages[index] = footprint.pages;
                }
            }
        }
        pages
    }
}

/// The slabs that hold `pages` of a streamed array, and 0 of any other.
fn streamed_slabs(pages: &Range<usize>, mode: Mode) -> usize {
    if let Mode::Stream { slab_pages } = mode { plan::slabs_of(pages, slab_pages).len() } else { 0 }
}

fn most_streamed_slabs(analysis: &LaunchAnalysis<'_>, modes: &[Mode], workgroups: &Range<u64>) -> usize {
    let footprints = analysis.footprints(workgroups);
    footprints.iter().zip(modes).map(|(footprint, mode)| streamed_slabs(&footprint.pages, *mode)).max().unwrap_or(0)
}

fn choose_modes(manager: &PageManager, analysis: &LaunchAnalysis<'_>, needs: &[Need]) -> Result<Vec<Mode>> {
    let gpu = &manager.gpu;
    let other_storage = analysis.dispatch.slots().filter(|(variable, resource)| {
        matches!(variable.resource, Resource::Buffer { space: Space::Storage, .. })
            && !matches!(resource, BoundResource::Managed { .. })
    });
    // One more may watch the loops.
    let taken_bindings = other_storage.count() + usize::from(gpu.quirks().may_cut_loops);
    let free_bindings = (gpu.limits().max_storage_buffers_per_shader_stage as usize).saturating_sub(taken_bindings);
    let headers = analysis.uses.iter().filter(|used| used.id.section == Section::Header);
    let header_bytes: u64 = headers.map(|used| used.geometry.bytes).sum();

    plan::modes(needs, manager.budget_bytes().saturating_add(header_bytes), free_bindings).map_err(|shortage| {
        let name = &analysis.dispatch.entry().name;
        let size = Bytes(needs.iter().map(|need| need.geometry.bytes).sum());
        Error::Launch(match shortage {
            Shortage::Budget => format!(
                "`{name}` needs {size} of managed memory on the GPU at once, as it is eager, or host memory is out of reach \
                 or past the cap on pinned memory or a file's host budget, but the budget is {}. Raise it, or index the arrays by invocation so \
                 that they can be streamed",
                Bytes(manager.budget_bytes())
            ),
            Shortage::Bindings => format!(
                "`{name}` may touch any of {size} of managed memory, which takes more than its {free_bindings} free \
                 bindings. Index the arrays by invocation so that they can be streamed, or use smaller ones"
            ),
        })
    })
}
