//! Whether a run would end in time on a PCIe card, estimated from counts, which do not depend on this machine.
//!
//! Only the least work has to fit. The schedule starts no other that would end late.

use super::{DISCRETE, LeastRun, QUICK_DISCRETE};
use crate::gpu::Tuning;
use crate::probe::Effort;
use crate::probe::harness::gauge::FILLER_SECONDS;
use crate::probe::harness::settings::{self, Settings, Speed};

// A modest card, and each cost at the slow end of what is usual.
/// PCIe 3.0 x16 delivers about 12 GB/s.
const BUS_BYTES_A_SECOND: f64 = 10e9;
/// A GTX 1660 is rated at 192 GB/s.
const MEMORY_BYTES_A_SECOND: f64 = 150e9;
/// Each also waits behind one or two of the heartbeat's kernels.
const ROUND_TRIP_SECONDS: f64 = 100e-6 + 1.5 * FILLER_SECONDS;
const SUBMISSION_SECONDS: f64 = 20e-6;
/// An L2 hit. A run that starts with a lap is on average as long again.
const LAP_LOAD_SECONDS: f64 = 2.0 * 150e-9;
/// Four cores that each take 2 ns.
const SUMMED_WORD_SECONDS: f64 = 0.5e-9;
/// Three to ask the driver about registers, and one for a second GPU. A quick run opens none.
const MORE_DEVICES_SECONDS: f64 = 4.0 * 0.5;
/// With nothing in the driver's cache.
const PIPELINE_SECONDS: f64 = 15e-3;
/// Calibration aims a run at the shortest that the timer resolves, and may overshoot. Short runs take a third.
const RUN_OVER_SHORTEST: f64 = 1.5;

fn on_the_card(effort: Effort) -> Settings {
    Settings::for_gpu(Tuning::Discrete, effort, Speed { steps_a_second: 1e12, bytes_a_second: MEMORY_BYTES_A_SECOND })
}

/// In place of the sizes that follow from this adapter's speed.
fn with_arrays(settings: &mut Settings, divisor: u64) {
    const MOST_ARRAYS_AT_ONCE: u64 = 3;
    let card = on_the_card(settings.effort);
    settings.array_bytes = card.array_bytes / divisor;
    settings.pattern_bytes = card.pattern_bytes / divisor;
    settings.chase.largest_bytes = card.chase.largest_bytes / divisor;
    settings.memory_bytes = settings.memory_bytes.max(MOST_ARRAYS_AT_ONCE * settings.array_bytes);
}

pub(super) fn with_the_cards_arrays(settings: &mut Settings) {
    with_arrays(settings, 1);
}

/// A default run's would take 3 GiB, and minutes on a CPU.
pub(super) fn with_a_quarter_of_the_cards_arrays(settings: &mut Settings) {
    with_arrays(settings, 4);
}

fn estimated_seconds(run: &LeastRun) -> f64 {
    let cost = run.cost;
    let effort = run.map.effort;
    let card = on_the_card(effort);
    let array_growth = card.array_bytes as f64 / run.settings.array_bytes as f64;
    let parts = [
        ("raising the clocks", settings::ramp(Tuning::Discrete, effort).1),
        ("round trips", cost.round_trips as f64 * ROUND_TRIP_SECONDS),
        ("submissions", cost.submissions as f64 * SUBMISSION_SECONDS),
        ("timed runs", cost.timed_runs as f64 * RUN_OVER_SHORTEST * card.shortest_run_seconds),
        ("the bus", cost.bus_bytes as f64 / BUS_BYTES_A_SECOND),
        ("arrays", cost.array_bytes as f64 * array_growth / MEMORY_BYTES_A_SECOND),
        ("lone laps", cost.lap_loads as f64 * LAP_LOAD_SECONDS),
        ("the host's sums", cost.summed_words as f64 * array_growth * SUMMED_WORD_SECONDS),
        ("more devices", effort.pick(0.0, MORE_DEVICES_SECONDS, MORE_DEVICES_SECONDS)),
        ("compiling", cost.pipelines as f64 * PIPELINE_SECONDS),
    ];
    let seconds = parts.iter().map(|(_, seconds)| seconds).sum();
    #[expect(clippy::print_stdout, reason = "the manual's figures come from here")]
    {
        println!("{effort:?}: {cost:?}, arrays × {array_growth}\n  estimated {seconds:.1} s: {parts:.2?}");
    }
    seconds
}

#[test]
fn the_least_work_of_a_run_fits_its_time_on_a_pcie_card() {
    let [default_seconds, quick_seconds] = [&DISCRETE, &QUICK_DISCRETE].map(|run| estimated_seconds(run));
    assert!(default_seconds < 20.0 && quick_seconds < 5.0);
}
