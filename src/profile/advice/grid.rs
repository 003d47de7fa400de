//! Advice on the size and the number of workgroups.

use super::{Adviser, Forecast};
use crate::hardware::{Block, Bytes, Limit, Occupancy};
use crate::model::Remedy;
use crate::profile::subject::counted;
use crate::profile::{Finding, Rule, Severity};

/// Under this share of an SM's lanes, latency is seldom hidden.
const LEAST_OCCUPANCY: f64 = 0.5;
/// WebGPU's default limit.
const MOST_PORTABLE_THREADS: u32 = 256;
/// A smaller workgroup suffices if it comes this close to the best.
const SUFFICIENT_SHARE: f64 = 0.95;
/// A small grid matters only if the kernel takes this many times as long as any launch does, which a test's seldom will.
const LEAST_LAUNCH_MULTIPLE: f64 = 10.0;
const LEAST_SPREAD_GAIN: f64 = 2.0;

impl Adviser<'_> {
    /// The smallest portable workgroup that suffices, with its occupancy.
    fn better_threads(&self, block: Block) -> Option<(u32, f64)> {
        let arch = self.subject.arch;
        let sizes = std::iter::successors(Some(arch.lanes), |threads| Some(2 * threads));
        let sizes =
            sizes.take_while(|threads| *threads <= MOST_PORTABLE_THREADS).filter(|threads| *threads > block.threads);
        let candidates = Vec::from_iter(sizes.filter_map(|threads| {
            let occupancy = arch.occupancy(Block { threads, ..block })?.occupancy;
            let merit = self.forecast.map_or(occupancy, |forecast| forecast.gain(&Remedy::Regroup(threads)).factor);
            (occupancy >= LEAST_OCCUPANCY).then_some((threads, occupancy, merit))
        }));
        let best = candidates.iter().map(|(.., merit)| *merit).fold(0.0, f64::max);
        let (threads, occupancy, _) = candidates.into_iter().find(|(.., merit)| *merit >= SUFFICIENT_SHARE * best)?;
        Some((threads, occupancy))
    }

    /// Few of an SM's lanes can be at work, whether for few warps or for thin ones.
    pub(super) fn low_occupancy(&self, occupancy: &Occupancy) -> Option<Finding> {
        let threads = occupancy.block.threads;
        let lanes = self.subject.arch.lanes;
        let filled = f64::from(threads) / f64::from(threads.next_multiple_of(lanes));
        // A lone workgroup is seldom small by mistake, as when one invocation finishes a sum.
        let counted_share = if self.subject.groups == [1; 3] { 1.0 } else { filled };
        let message = match &occupancy.reason {
            Some(reason) => format!("this kernel cannot launch on {}: {reason}", occupancy.arch),
            None if occupancy.occupancy * counted_share >= LEAST_OCCUPANCY => return None,
            None => format!(
                "workgroups of {threads} with {} of shared memory fill {:.0}% of an SM's lanes ({} of {} warps), too few to hide latency",
                Bytes(occupancy.block.shared_bytes.into()),
                occupancy.occupancy * filled * 100.0,
                occupancy.warps_per_sm,
                occupancy.max_warps_per_sm
            ),
        };
        let (fix, remedy) = match self.better_threads(occupancy.block) {
            Some((better, reached)) => (
                format!(
                    "use larger workgroups, in whole warps of {lanes}: {better} invocations reach {:.0}%",
                    reached * 100.0
                ),
                Some(Remedy::Regroup(better)),
            ),
            None if occupancy.limited_by.contains(&Limit::Registers) => ("keep fewer values live at once".into(), None),
            None => ("use less shared memory".into(), Some(Remedy::ShrinkShared)),
        };
        Some(Finding {
            fix: Some(fix),
            gain: self.forecast.zip(remedy).map(|(forecast, remedy)| forecast.gain(&remedy)),
            ..Finding::new(Rule::LowOccupancy, Severity::Advice, self.subject.entry_position(), message)
        })
    }

    pub(super) fn small_grid(&self, forecast: &Forecast<'_>) -> Option<Finding> {
        let Forecast { model, launched, .. } = forecast;
        let groups = crate::dispatch::volume(self.subject.groups);
        let factor = launched.gain(&Remedy::Spread, model);
        let is_long = launched.seconds(model) >= LEAST_LAUNCH_MULTIPLE * model.launch.overhead_ns * 1e-9;
        if groups >= model.sms.into() || !is_long || factor < LEAST_SPREAD_GAIN {
            return None;
        }
        let message = format!(
            "with {}, {} of the {} SMs of {} have nothing to do",
            counted(groups, "workgroup"),
            u64::from(model.sms) - groups,
            model.sms,
            model.name
        );
        Some(Finding {
            fix: Some("split the work of each workgroup over many, and join their results in a second launch".into()),
            gain: Some(forecast.gain_of(factor)),
            ..Finding::new(Rule::SmallGrid, Severity::Advice, self.subject.entry_position(), message)
        })
    }
}
