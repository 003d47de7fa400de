//! The map of an adapter on one screen.

use serde_json::json;

use super::advice::{advice, disturbance};
use super::csv::Tidy;
use super::document::{Describe, Part, Tone, figure, foreign_tuning, table, word};
use super::levels::MEDIUM_CONFIDENCE;
use crate::hardware::{Bytes, Tier, significant};
use crate::probe::{Conclusion, Estimate, Map, Measurement};

pub(super) const CACHE: &str = "Cache";
const UNKNOWN: &str = "unknown";

/// One level of the hierarchy, as it is shown. What was not measured is empty.
#[derive(Clone, Debug)]
pub(super) struct Rung {
    pub(super) name: String,
    pub(super) tier: Tier,
    pub(super) size: String,
    pub(super) latency: String,
    pub(super) bandwidth: String,
}

const TERMS: &str = "Latency is the wait for one load, and rate is what the whole GPU moves. An SM is one of its cores. \
    A size with ~ is uncertain.";

/// What it is of, and any doubt about it.
fn opening(map: &Map) -> Vec<Part> {
    let facts = format!("{}, {} run of {:.1} s", map.adapter.driver, word(map.effort), map.seconds);
    let mut parts = vec![Part::Title(map.adapter.to_string()), Part::Note(facts.trim_start_matches(", ").into())];
    let warning = |text: &str| Part::Verdict(Tone::Fair, text.into());
    if map.simulated {
        parts.push(warning("Simulated: every time is a model's prediction, and nothing was measured."));
    }
    parts.extend(foreign_tuning(map.tuning(), &map.adapter));
    if map.partial {
        parts.push(warning("Partial result: not every probe finished."));
    }
    parts.extend(disturbance(map).as_deref().map(warning));
    parts
}

fn footnotes(map: &Map) -> Vec<Part> {
    let mut parts = Vec::new();
    if ["constant.latency", "texture.latency"].iter().any(|id| map.measurement(id).is_some()) {
        parts.push(Part::Note("The figures of constant and texture memory are those of their caches.".into()));
    }
    if map.tuning().runs_on_cpu() {
        let note = "This is a software adapter, so the levels are the CPU's. * marks a figure that is bound by instruction issue, not memory.";
        parts.push(Part::Note(note.into()));
    }
    parts
}

/// What the figures mean, and which are lacking.
fn closing(map: &Map) -> Vec<Part> {
    let mut parts = vec![Part::Bullets(advice(map))];
    let mut skipped: Vec<_> = map.skipped.iter().collect();
    skipped.sort_by_key(|one| map.skipped.iter().position(|first| first.reason == one.reason));
    parts.extend(skipped.chunk_by(|a, b| a.reason == b.reason).map(|same| {
        let ids: Vec<&str> = same.iter().map(|skipped| skipped.id.as_str()).collect();
        Part::Note(format!("Skipped {}: {}.", ids.join(", "), same[0].reason))
    }));
    parts
}

impl Describe for Map {
    /// The ladder from registers to the host link, the latency curve, and what they mean.
    fn parts(&self) -> Vec<Part> {
        let row = |Rung { name, tier, size, latency, bandwidth }| {
            [name, tier.wgsl.into(), tier.scope.into(), size, latency, bandwidth]
        };
        let mut parts = opening(self);
        let header = ["CUDA", "WGSL", "Scope", "Size", "Latency ", "Bandwidth "];
        parts.push(table(&header, 3, rungs(self).into_iter().map(row)));
        parts.extend(footnotes(self));
        if let Some(curve) = self.curve("cache.latency") {
            parts.push(Part::Heading("Latency against working set".into()));
            parts.push(Part::LatencyPlot {
                points: curve.pairs(),
                caches: self.levels.caches.clone(),
                unit: curve.unit.clone(),
            });
        }
        parts.extend(closing(self));
        parts
    }

    /// A diagram in place of the ladder, then every curve, and the details folded away.
    fn page(&self) -> Vec<Part> {
        let mut parts = opening(self);
        parts.extend([Part::Diagram(rungs(self)), Part::Note(TERMS.into())]);
        parts.extend(footnotes(self));
        parts.push(Part::Heading("What the figures mean".into()));
        parts.extend(closing(self));
        parts.push(Part::Heading("Curves".into()));
        parts.extend(super::curves::charts(&[("", self)]).into_iter().map(Part::Chart));
        let conclusion = |c: &Conclusion| {
            [c.id.clone(), c.value.map_or("no such effect here".into(), |value| figure(value, &c.unit))]
        };
        let measurement = |m: &Measurement| {
            let Estimate { value, low, high, samples, clock, .. } = m.estimate;
            let interval = format!("{} to {}", significant(low), significant(high));
            [
                m.id.clone(),
                m.method.clone().unwrap_or_default(),
                figure(value, &m.unit) + if m.estimate.disturbed { "?" } else { "" },
                interval,
                samples.to_string(),
                word(clock),
            ]
        };
        let conclusions = table(&["Id", "Value"], 1, self.conclusions.iter().map(conclusion));
        let header = ["Id", "Method", "Value", "Interval", "Samples", "Clock"];
        let measurements = table(&header, 2, self.measurements.iter().map(measurement));
        parts.extend([
            Part::Heading("By id, as in the JSON".into()),
            Part::Fold { summary: "Conclusions".into(), parts: vec![conclusions] },
            Part::Fold { summary: "Measurements, with their intervals".into(), parts: vec![measurements] },
        ]);
        parts
    }

    fn tidy(&self) -> Tidy {
        let name = &self.adapter.name;
        let backend = &self.adapter.backend;
        let figure = |kind: &str, id: &str, x: Option<(u64, &str)>, unit: &str, e: &Estimate| {
            json!([
                name,
                backend,
                kind,
                id,
                x.map(|x| x.0),
                x.map(|x| x.1),
                e.value,
                unit,
                e.low,
                e.high,
                e.samples,
                e.clock
            ])
        };
        let mut rows: Vec<_> =
            self.measurements.iter().map(|m| figure("measurement", &m.id, None, &m.unit, &m.estimate)).collect();
        for cache in &self.levels.caches {
            let id = cache.id("bytes");
            rows.push(json!([
                name,
                backend,
                "cache",
                id,
                null,
                null,
                cache.bytes,
                "bytes",
                cache.bytes_low,
                cache.bytes_high,
                null,
                null
            ]));
        }
        let conclusions = self.conclusions.iter();
        rows.extend(
            conclusions.map(|c| {
                json!([name, backend, "conclusion", c.id, null, null, c.value, c.unit, null, null, null, null])
            }),
        );
        for curve in &self.curves {
            rows.extend(
                curve
                    .points
                    .iter()
                    .map(|p| figure("point", &curve.id, Some((p.x, &curve.x_unit)), &curve.unit, &p.estimate)),
            );
        }
        Tidy {
            header: &[
                "adapter", "backend", "kind", "id", "x", "x_unit", "value", "unit", "low", "high", "samples", "clock",
            ],
            rows,
        }
    }
}

/// What follows a figure that is not to be taken as it stands.
fn mark(measurement: &Measurement) -> &'static str {
    match (measurement.estimate.disturbed, measurement.issue_bound) {
        (true, _) => "?",
        (_, true) => "*",
        _ => " ",
    }
}

pub(super) fn rungs(map: &Map) -> Vec<Rung> {
    let figure = |id: &str| {
        let cell = |m: &Measurement| format!("{} {}{}", significant(m.estimate.value), m.unit, mark(m));
        map.measurement(id).map_or_else(String::new, cell)
    };
    let rung = |tier: Tier, bytes: Option<u64>, latency: &str, bandwidth: &str| Rung {
        name: tier.cuda.into(),
        tier,
        size: bytes.map_or_else(String::new, |bytes| Bytes(bytes).to_string()),
        latency: figure(latency),
        bandwidth: figure(bandwidth),
    };
    let limits = map.limits;
    let cache_bytes = |group: &str| map.value(&format!("{group}.cache.bytes")).map(|bytes| bytes as u64);
    let budget = map.value("register.budget").map_or_else(String::new, |values| format!("{values} words"));
    let mut rungs = vec![
        Rung { size: budget, ..rung(Tier::REGISTERS, None, "", "register.rate") },
        rung(Tier::LOCAL, None, "", "local.bandwidth"),
        rung(Tier::SHARED, Some(limits.workgroup_bytes), "shared.latency", "shared.bandwidth"),
        rung(Tier::CONSTANT, cache_bytes("constant"), "constant.latency", "constant.bandwidth"),
        rung(Tier::TEXTURE, cache_bytes("texture"), "texture.latency", "texture.bandwidth"),
    ];
    let steps = map.levels.steps();
    for (index, cache) in steps.iter().enumerate() {
        if !map.levels.caches.contains(cache) {
            let tier = Tier { cuda: CACHE, wgsl: "(automatic)", scope: UNKNOWN };
            rungs.push(Rung {
                name: format!("{} cache?", cache.name),
                size: UNKNOWN.into(),
                ..rung(tier, None, "", "")
            });
            continue;
        }
        let scope = match map.value(&cache.id("private")) {
            Some(1.0) => "SM",
            Some(_) if index + 1 == steps.len() => "device",
            Some(_) => "SMs",
            None if map.levels.first_cache() == Some(cache) => "SM",
            None => UNKNOWN,
        };
        let doubt = if cache.confidence < MEDIUM_CONFIDENCE { "~" } else { "" };
        rungs.push(Rung {
            name: format!("{} cache", cache.name),
            size: format!("{doubt}{}", Bytes(cache.bytes)),
            ..rung(Tier { cuda: CACHE, wgsl: "(automatic)", scope }, None, &cache.id("latency"), &cache.id("bandwidth"))
        });
    }
    let mut global = rung(Tier::GLOBAL, limits.memory_bytes, "global.latency", "global.read");
    if let Some(at_least) =
        map.levels.beyond.as_ref().filter(|beyond| !beyond.is_memory).and_then(|beyond| beyond.latency)
    {
        global.latency = format!("≥ {} ns ", significant(at_least));
    }
    rungs.extend([
        global,
        rung(Tier::MANAGED, None, "", "managed.demand"),
        rung(Tier::MAPPED, None, "mapped.latency", "mapped.read"),
        rung(Tier::HOST_TO_DEVICE, None, "", "transfer.pinned.h2d"),
        rung(Tier::DEVICE_TO_HOST, None, "", "transfer.pinned.d2h"),
    ]);
    rungs.retain(|rung| !rung.latency.is_empty() || !rung.bandwidth.is_empty() || rung.size == UNKNOWN);
    rungs
}
