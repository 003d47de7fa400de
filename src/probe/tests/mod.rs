//! Every probe under every tuning, on whichever adapter there is, and what those runs show of the code a GPU runs.

mod budget;
mod translation;
#[cfg(windows)]
mod windows_compilers;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::harness::context::Context;
use super::harness::findings::Findings;
use super::harness::settings::Settings;
use super::levels::{Beyond, Cache, Levels};
use super::probes::{self, cache, transfer};
use super::schedule::Schedule;
use super::{Conclusion, Cost, Effort, Map, Plan, cost, run_on_schedule};
use crate::gpu::{Gpu, Options, Tuning};
use crate::hardware::{KIB, MIB};
use crate::launch::Kernel;
use crate::shader::Entry;

/// The work that a run does however late it is.
struct LeastRun {
    map: Map,
    settings: Settings,
    /// With that of `on_demand`.
    cost: Cost,
    /// Each kernel that it compiled, with its file's name.
    entries: Vec<(String, Arc<Entry>)>,
    /// From the probes that need two GPUs, or caches that noise may hide.
    on_demand: Findings,
}

static SOFTWARE: LazyLock<LeastRun> = LazyLock::new(|| least_run(Tuning::Software, Effort::Default, |_| {}));
static INTEGRATED: LazyLock<LeastRun> = LazyLock::new(|| least_run(Tuning::Integrated, Effort::Default, |_| {}));
static DISCRETE: LazyLock<LeastRun> =
    LazyLock::new(|| least_run(Tuning::Discrete, Effort::Default, budget::with_a_quarter_of_the_cards_arrays));
static QUICK_DISCRETE: LazyLock<LeastRun> =
    LazyLock::new(|| least_run(Tuning::Discrete, Effort::Quick, budget::with_the_cards_arrays));

fn all_runs() -> [&'static LeastRun; 4] {
    [&SOFTWARE, &INTEGRATED, &DISCRETE, &QUICK_DISCRETE]
}

fn open(tuning: Tuning) -> Gpu {
    Gpu::open_with(&Options { tuning: Some(tuning), ..Options::default() }).unwrap()
}

fn least_run(tuning: Tuning, effort: Effort, resize: fn(&mut Settings)) -> LeastRun {
    let plan = Plan { effort, ..Plan::default() };
    let schedule = Schedule { planned: Duration::ZERO, limit: Duration::ZERO, ..Schedule::of(effort) };
    let mut inspected = None;
    let outcome = run_on_schedule(&open(tuning), &plan, schedule, &mut (), resize, |context| {
        let on_demand = run_on_demand(context);
        let entries = context.queue().kernels().all().iter().flat_map(named_entries).collect();
        let cost = cost(context.gpu, Default::default(), context.queue());
        inspected = Some((context.settings.clone(), cost, entries, on_demand));
    });
    assert!(outcome.error.is_none(), "{tuning:?}: {:?}", outcome.error);
    let (settings, cost, entries, on_demand) = inspected.unwrap();
    LeastRun { map: outcome.map, settings, cost, entries, on_demand }
}

fn named_entries(kernel: &Kernel) -> Vec<(String, Arc<Entry>)> {
    kernel.entries().into_iter().map(|entry| (kernel.shader().source().name().to_owned(), entry)).collect()
}

fn run_on_demand(context: &mut Context<'_>) -> Findings {
    let cache = |name: &str, bytes: u64, latency: f64| Cache {
        name: name.into(),
        bytes,
        bytes_low: bytes,
        bytes_high: bytes,
        latency,
        far_latency: None,
        confidence: 1.0,
    };
    context.map.levels = Levels {
        caches: vec![cache("L1", 256 * KIB, 20.0), cache("L2", 4 * MIB, 100.0)],
        uncertain: Vec::new(),
        beyond: Some(Beyond { is_memory: true, latency: Some(300.0), reason: None }),
    };
    context.map.conclusions =
        vec![Conclusion { id: "launch.multiprocessors".into(), value: Some(2.0), unit: "SMs".into() }];
    context.sampler.round += 1;
    context.sampler.gauge.wake(&mut context.sampler.queue).unwrap();
    cache::structure(context).unwrap();
    if context.effort() != Effort::Quick {
        transfer::to_peer(context, &open(context.settings.tuning)).unwrap();
    }
    std::mem::take(&mut context.found)
}

/// A wrong result is an error of the run, so each figure here has passed its check against the CPU.
fn assert_every_probe_ran(run: &LeastRun) {
    let map = &run.map;
    let plan = Plan { effort: map.effort, ..Plan::default() };
    for probe in probes::chosen(&plan).filter(|probe| !["cache.structure", "transfer.peer"].contains(&probe.id)) {
        let skipped = map.skipped.iter().find(|skipped| skipped.id == probe.id);
        assert!(skipped.is_none(), "{skipped:?}");
        let group = format!("{:?}.", probe.group).to_lowercase();
        let ids = map.measurements.iter().map(|figure| &figure.id).chain(map.curves.iter().map(|curve| &curve.id));
        assert!(ids.into_iter().any(|id| id.starts_with(&group)), "nothing of {group}");
    }
    let has_curve = |id: &str| run.on_demand.curves.iter().any(|curve| curve.id == id);
    assert!(["cache.after_store", "cache.l1.crowd", "cache.l2.crowd"].into_iter().all(has_curve));
    if map.effort != Effort::Quick {
        assert!(has_curve("cache.pairs") && has_curve("cache.stride"));
        assert!(run.on_demand.measurements.iter().any(|figure| figure.id == "transfer.peer"));
    }
    assert_eq!(map.tuning, Some(run.settings.tuning));
}

#[test]
fn every_probe_passes_its_check_as_tuned_for_software() {
    assert_every_probe_ran(&SOFTWARE);
}

#[test]
fn every_probe_passes_its_check_as_tuned_for_an_integrated_gpu() {
    assert_every_probe_ran(&INTEGRATED);
}

#[test]
fn every_probe_passes_its_check_as_tuned_for_a_discrete_gpu() {
    assert_every_probe_ran(&DISCRETE);
    assert_every_probe_ran(&QUICK_DISCRETE);
}
