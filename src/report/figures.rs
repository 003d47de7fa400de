//! The figures of a result that can be set beside another's, each with the noise that is expected of it.

use super::compared::Better;
use super::document::word;
use super::kinds::Report;
use super::noise::{self, Exposure};
use super::profile::scaled;
use crate::gpu::{AdapterInfo, Tuning};
use crate::hardware::Bytes;
use crate::probe::{Estimate, Map};
use crate::profile::{Counts, KernelSummary, MemorySpace, Profile, Severity};

#[derive(Clone, Debug)]
pub(super) struct Figure {
    pub(super) id: String,
    pub(super) unit: String,
    pub(super) value: f64,
    pub(super) better: Better,
    /// Half of its own interval, as a share of it.
    pub(super) spread: f64,
    /// What is assumed of it between unchanged runs: see [`noise`].
    pub(super) noise: f64,
    pub(super) yardstick_seconds: Option<f64>,
    pub(super) is_disturbed: bool,
    pub(super) is_predicted: bool,
    /// What must be alike for two values to be of the same thing: the clock, the route and the size.
    pub(super) conditions: String,
}

/// Figures by the start of their ids. The first match counts, and any other is exposed only to the cores.
const EXPOSURES: &[(&str, Exposure)] = &[
    ("launch.", Exposure::Scheduler),
    ("transfer.small.", Exposure::Scheduler),
    ("transfer.pageable.", Exposure::Placement),
    ("transfer.wgpu.", Exposure::Placement),
    ("managed.", Exposure::Placement),
    ("mapped.", Exposure::Placement),
    // Threads that other work keeps apart do not contend.
    ("atomic.global.contended", Exposure::Placement),
    ("cache.last.", Exposure::Placement),
    ("global.latency", Exposure::Placement),
    ("kernel", Exposure::OneSpell),
];

/// Groups whose figures compare only if they were taken by the same route and at the same size.
const METHOD_MATTERS: [&str; 4] = ["transfer.", "mapped.", "managed.", "local."];

fn exposure(id: &str, estimate: &Estimate) -> Exposure {
    /// With fewer, one slow round is not outvoted.
    const FEWEST_ROUNDS: u32 = 3;
    match EXPOSURES.iter().find(|(start, _)| id.starts_with(start)) {
        Some((_, exposure)) => *exposure,
        // Such long runs are never all interrupted, and their yardstick tells the rest.
        None if id.starts_with("global.") && !id.ends_with("gather") => Exposure::Cores,
        None if estimate.rounds.is_some_and(|rounds| rounds < FEWEST_ROUNDS) => Exposure::Placement,
        None => Exposure::Cores,
    }
}

/// The adapter's kind, and the tuning if that is another's.
#[derive(Clone, Copy)]
struct Tunings {
    own: Tuning,
    used: Tuning,
}

impl Tunings {
    fn on(adapter: &AdapterInfo, tuning: Option<Tuning>) -> Self {
        Self { own: Tuning::of(adapter.kind), used: Tuning::recorded(tuning, adapter) }
    }

    fn timed(self, id: &str, unit: &str, estimate: &Estimate, method: &str) -> Figure {
        let clock = format!("{} clock", word(estimate.clock));
        let tuning = if self.used == self.own { String::new() } else { format!("tuned as {}", word(self.used)) };
        let conditions: Vec<&str> = [&clock, &tuning, method].into_iter().filter(|part| !part.is_empty()).collect();
        Figure {
            id: id.into(),
            unit: unit.into(),
            value: estimate.value,
            better: if unit.ends_with("/s") { Better::Higher } else { Better::Lower },
            spread: noise::spread(estimate),
            noise: noise::assumed(self.own, exposure(id, estimate), estimate),
            yardstick_seconds: estimate.yardstick_seconds,
            is_disturbed: estimate.disturbed,
            is_predicted: false,
            conditions: conditions.join(", "),
        }
    }
}

fn exact(id: String, unit: &str, value: f64, better: Better, conditions: &str) -> Figure {
    Figure {
        id,
        unit: unit.into(),
        value,
        better,
        spread: 0.0,
        noise: 0.0,
        is_disturbed: false,
        is_predicted: false,
        yardstick_seconds: None,
        conditions: conditions.into(),
    }
}

fn of_map(map: &Map) -> Vec<Figure> {
    // Vendors number their caches differently, and have different numbers of them.
    let ends = [("first", map.levels.first_cache()), ("last", map.levels.last_cache())];
    let tunings = Tunings::on(&map.adapter, map.tuning);
    let ends = ends.into_iter().filter_map(|(end, cache)| Some((end, cache?)));
    let mut figures = Vec::new();
    for (end, cache) in ends {
        figures.push(exact(format!("cache.{end}.bytes"), "bytes", cache.bytes as f64, Better::Neither, ""));
        // A last level that one run found and another missed is not the same cache.
        let method = if end == "last" { format!("of {} levels", map.levels.steps().len()) } else { String::new() };
        let measured =
            ["latency", "bandwidth"].into_iter().filter_map(|what| Some((what, map.measurement(&cache.id(what))?)));
        figures.extend(
            measured.map(|(what, m)| tunings.timed(&format!("cache.{end}.{what}"), &m.unit, &m.estimate, &method)),
        );
    }
    for m in map.measurements.iter().filter(|m| !m.id.starts_with("cache.")) {
        // A kernel's winning shape may change; a transfer's route and any size may not.
        let method = match m.array_bytes {
            Some(bytes) => format!("arrays of {}", Bytes(bytes)),
            None if METHOD_MATTERS.iter().any(|group| m.id.starts_with(group)) => m.method.clone().unwrap_or_default(),
            None => String::new(),
        };
        figures.push(tunings.timed(&m.id, &m.unit, &m.estimate, &method));
    }
    let facts = map.conclusions.iter().filter(|conclusion| {
        !["x", "share"].contains(&conclusion.unit.as_str()) && !conclusion.id.ends_with(".private")
    });
    figures.extend(facts.filter_map(|c| Some(exact(c.id.clone(), &c.unit, c.value?, Better::Neither, ""))));
    figures
}

fn of_profile(profile: &Profile) -> Vec<Figure> {
    let is_sampled = profile.workgroups_traced < profile.workgroups_launched;
    let conditions = format!("{}, {}", profile.arch, if is_sampled { "sampled" } else { "exact" });
    let time = |seconds| Figure { noise: f64::INFINITY, ..exact("kernel".into(), "s", seconds, Better::Lower, "") };
    let errors = profile.findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    let mut figures = Vec::from_iter(profile.kernel_seconds.map(time));
    figures.extend(profile.predictions().iter().map(|prediction| {
        let conditions = format!("{} caches", word(prediction.caches));
        let id = format!("predicted.{}", prediction.gpu);
        Figure { is_predicted: true, ..exact(id, "s", prediction.seconds, Better::Lower, &conditions) }
    }));
    figures.push(exact("errors".into(), "", errors as f64, Better::Lower, ""));
    for space in
        [MemorySpace::Global, MemorySpace::Shared, MemorySpace::Constant, MemorySpace::Local, MemorySpace::Texture]
    {
        let total = |count: fn(Counts) -> u64| {
            let of_kernel = |kernel: &KernelSummary| {
                let own = profile.sites.iter().filter(|site| site.space == space && site.kernel == kernel.name);
                scaled(count(own.map(|site| site.counts).sum()), kernel) as f64
            };
            profile.kernels.iter().map(of_kernel).fold(0.0, |all, own| all + own)
        };
        let (cost_name, cost) = match space {
            MemorySpace::Global | MemorySpace::Local => ("sectors", total(|counts| counts.sectors)),
            MemorySpace::Shared => ("conflicts", total(|counts| counts.conflicts)),
            _ => ("addresses", total(|counts| counts.addresses)),
        };
        // Moving traffic from one space to another is no fault in itself.
        let better =
            if matches!(space, MemorySpace::Constant | MemorySpace::Texture) { Better::Neither } else { Better::Lower };
        let figure =
            |name: &str, count: f64, better| exact(format!("{}.{name}", word(space)), "", count, better, &conditions);
        figures.push(figure("requests", total(|counts| counts.requests), Better::Neither));
        figures.push(figure(cost_name, cost, better));
    }
    figures
}

/// `None` for a kind of result that has none.
pub(super) fn of(report: &Report) -> Option<(&AdapterInfo, Vec<Figure>)> {
    match report {
        Report::Probe(map) => Some((&map.adapter, of_map(map))),
        Report::Run(run) => Some((
            &run.adapter,
            vec![Tunings::on(&run.adapter, run.tuning).timed(
                "kernel",
                "s",
                &Estimate { value: run.kernel_seconds, ..run.kernel },
                "",
            )],
        )),
        Report::Profile(profile) => Some((&profile.adapter, of_profile(profile))),
        _ => None,
    }
}
