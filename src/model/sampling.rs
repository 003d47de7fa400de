//! How much of a launch can go through the caches. Long workgroups have their outer loops cut short, so that whole waves
//! still meet there.

use super::census::Census;
use super::setup::Setup;
use super::trace::Cuts;

/// What one line costs to record and to simulate, in the emulator's units of work.
const LINE_WORK: f64 = 100.0;
/// Loops are cut until this many waves can be afforded: half to warm the caches, and half to count.
pub(super) const WANTED_WAVES: u64 = 4;
/// A loop is worth cutting if it holds this share of the work.
const LEAST_CUT_SHARE: f64 = 0.2;

pub(super) struct SamplingPlan {
    pub(super) cuts: Cuts,
    /// What a workgroup costs with them.
    pub(super) group_work: f64,
    pub(super) affordable_groups: u64,
    /// Whether it may end once the caches have settled.
    pub(super) may_stop_early: bool,
}

/// By loop, and then for the whole workgroup: the work that is left if each loop runs only `shares` of its iterations.
fn work_left(census: &Census, shares: &[f64]) -> Vec<f64> {
    let mut work = Vec::from_iter(census.loops.iter().map(|runs| runs.work).chain([census.work]));
    // Inner loops come first.
    for (index, runs) in census.loops.iter().enumerate() {
        work[index] *= shares[index];
        work[runs.outer.unwrap_or(census.loops.len())] -= runs.work - work[index];
    }
    work
}

impl SamplingPlan {
    pub(super) fn new(setup: &Setup<'_>, census: &Census, most_work: u64) -> Self {
        let lines: f64 = census.sites.iter().map(|requests| requests.lines).sum();
        let with_lines = 1.0 + lines * LINE_WORK / census.work;
        let allowed_work = most_work as f64 / with_lines / setup.groups().min(WANTED_WAVES * setup.wave()) as f64;
        let count = census.loops.len();
        let iterations = |index: usize| census.loops[index].iterations / census.loops[index].starts;
        // The later half must last while a lane walks through a whole sector, word by word or tile by tile.
        let sector_words = u64::from(setup.model.l1.sector_bytes.max(setup.model.dram.fetch_bytes) / 4);
        let fewest = |index| match census.loops.iter().any(|runs| runs.outer == Some(index)) {
            true => (sector_words / 4).max(4),
            false => 2 * sector_words,
        };
        let mut cuts = Cuts { most_iterations: vec![u64::MAX; count], weights: vec![1.0; count] };
        let mut shares = vec![1.0; count];
        loop {
            let work = work_left(census, &shares);
            let halved = |index: usize| ((iterations(index) * shares[index] / 2.0) as u64).next_power_of_two();
            let outer_share = |index: usize| {
                let outer = |index: &usize| census.loops[*index].outer;
                std::iter::successors(outer(&index), outer).map(|outer| shares[outer]).product::<f64>()
            };
            let can_cut = |index: &usize| {
                work[*index] * outer_share(*index) >= LEAST_CUT_SHARE * work[count] && halved(*index) >= fewest(*index)
            };
            let Some(index) = (0..count).rfind(can_cut).filter(|_| work[count] > allowed_work) else {
                let group_work = work[count] * with_lines;
                let affordable_groups = ((most_work as f64 / group_work) as u64).max(1);
                return Self { cuts, group_work, affordable_groups, may_stop_early: most_work < u64::MAX };
            };
            let kept = halved(index).min(cuts.most_iterations[index] / 2);
            cuts.most_iterations[index] = kept;
            cuts.weights[index] = (2.0 * iterations(index) / kept as f64 - 1.0).max(1.0) as f32;
            shares[index] = kept as f64 / iterations(index);
        }
    }

    pub(super) fn has_cuts(&self) -> bool {
        self.cuts.weights.iter().any(|weight| *weight > 1.0)
    }
}
