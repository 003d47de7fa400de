//! How predictions, and the GPUs that they are for, are shown.

use super::document::{Chart, Line, Part, Stage, percent, table, times};
use super::text;
use crate::hardware::{Bytes, GpuModel, Seconds, significant};
use crate::model::{CacheFigures, CacheState, Prediction, Unit};
use crate::profile::Gain;

/// A unit that is less busy than this is not listed.
const LEAST_SHOWN_SHARE: f64 = 0.05;

pub(super) fn unit_name(unit: Unit) -> &'static str {
    match unit {
        Unit::Issue => "instructions",
        Unit::L1 => "L1",
        Unit::Shared => "shared memory",
        Unit::Constant => "constant cache",
        Unit::L2 => "L2",
        Unit::L3 => "L3",
        Unit::Dram => "DRAM",
        Unit::Atomics => "atomics",
        Unit::Dispatch => "dispatch",
        Unit::Latency => "latency",
        Unit::Launch => "launch",
    }
}

pub(super) fn error_note(mean_error: f64) -> String {
    format!(
        "Predicted, not measured. On published measurements the model's times are off by {} on average.",
        percent(mean_error)
    )
}

pub(super) fn gain_text(gain: &Gain) -> String {
    format!("Predicted gain on {}, at full size: up to {}", gain.gpu, times(gain.factor))
}

/// What one source line does in the caches.
pub(super) fn line_remark(gpu: &str, figures: &CacheFigures) -> String {
    let hits = [("L1", figures.l1_hit), ("L2", figures.l2_hit)];
    let mut facts =
        Vec::from_iter(hits.into_iter().filter_map(|(cache, hit)| Some(format!("{cache} hits {}", percent(hit?)))));
    let traffic = [("reads", figures.dram_read_bytes), ("writes", figures.dram_write_bytes)];
    facts.extend(
        traffic.into_iter().filter(|(_, bytes)| *bytes > 0).map(|(way, bytes)| format!("DRAM {way} {}", Bytes(bytes))),
    );
    let facts = if facts.is_empty() { "no traffic to DRAM".into() } else { facts.join(", ") };
    format!("predicted on {gpu}: {facts}")
}

fn dram_bytes(prediction: &Prediction) -> f64 {
    prediction.figures.dram_read_bytes as f64 + prediction.figures.dram_write_bytes as f64
}

/// Operations for each byte of DRAM, and GFLOP/s, if it has both.
fn roofline_point(prediction: &Prediction) -> Option<(f64, f64)> {
    let flops = prediction.roofline.flops;
    (flops > 0.0 && dram_bytes(prediction) > 0.0)
        .then(|| (flops / dram_bytes(prediction), flops / prediction.seconds / 1e9))
}

fn roof(prediction: &Prediction, flops_a_byte: f64) -> f64 {
    prediction.roofline.peak_gflop_per_s.min(flops_a_byte * prediction.roofline.dram_gb_per_s)
}

fn details(prediction: &Prediction) -> String {
    let mut units = Vec::from_iter(prediction.units.iter().filter(|unit| unit.share >= LEAST_SHOWN_SHARE));
    units.sort_by(|a, b| b.share.total_cmp(&a.share));
    let units = Vec::from_iter(units.iter().map(|unit| format!("{} {}", unit_name(unit.unit), percent(unit.share))));
    let mut sentences = vec![
        format!("{}, share of each limit: {}.", prediction.gpu, units.join(", ")),
        format!("About {} registers, and {} of lanes in use.", prediction.registers, percent(prediction.lanes_in_use)),
    ];
    sentences.extend(roofline_point(prediction).map(|(intensity, rate)| {
        let [roof, intensity, rate] = [roof(prediction, intensity), intensity, rate].map(significant);
        format!("At {intensity} flops a byte of DRAM it reaches {rate} GFLOP/s, under a roofline of {roof}.")
    }));
    if !prediction.caveats.is_empty() {
        sentences.push(format!("Outside what was validated: {}.", prediction.caveats.join("; ")));
    }
    sentences.join(" ")
}

fn roofline(prediction: &Prediction) -> Option<Part> {
    /// The roof is drawn this many times further than its ridge and the kernel, either way.
    const MARGIN: f64 = 8.0;
    let (intensity, rate) = roofline_point(prediction)?;
    let ridge = prediction.roofline.peak_gflop_per_s / prediction.roofline.dram_gb_per_s;
    let point = |x: f64, y: f64| [x, y, y, y];
    let corners = [ridge.min(intensity) / MARGIN, ridge, ridge.max(intensity) * MARGIN];
    Some(Part::Chart(Chart {
        title: format!("Roofline on {}, predicted", prediction.gpu),
        caption: "DRAM limits a kernel under the slope, and arithmetic one under the flat. Far below both, something else does.".into(),
        x_unit: "flops a byte".into(),
        y_unit: "GFLOP/s".into(),
        lines: vec![
            Line { name: "limit".into(), points: corners.map(|x| point(x, roof(prediction, x))).into() },
            Line { name: "this kernel".into(), points: vec![point(intensity, rate)] },
        ],
        marks: Vec::new(),
    }))
}

fn flow(prediction: &Prediction) -> Option<Part> {
    let figures = &prediction.figures;
    let stage = |unit: Unit, read_bytes, hit_share| {
        let busy_share = prediction.units.iter().find(|own| own.unit == unit).map_or(0.0, |own| own.share);
        Stage { name: unit_name(unit), read_bytes, hit_share, busy_share }
    };
    let mut stages = vec![
        stage(Unit::L1, figures.l1_read_bytes, figures.l1_hit),
        stage(Unit::L2, figures.l2_read_bytes, figures.l2_hit),
    ];
    if prediction.units.iter().any(|own| own.unit == Unit::L3) {
        stages.push(stage(Unit::L3, figures.l2_missed_bytes, None));
    }
    stages.push(stage(Unit::Dram, figures.dram_read_bytes, None));
    stages.iter().any(|stage| stage.read_bytes > 0).then_some(Part::Flow(stages))
}

/// For one kernel. With `explains`, its terms are explained.
pub(super) fn parts(predictions: &[Prediction], explains: bool) -> Vec<Part> {
    let Some(first) = predictions.first() else { return Vec::new() };
    let row = |Prediction { gpu, seconds, bottleneck, figures, .. }: &Prediction| {
        let [l1_hit, l2_hit] = [figures.l1_hit, figures.l2_hit].map(|hit| hit.map_or("–".into(), percent));
        let [read, written] = [figures.dram_read_bytes, figures.dram_write_bytes].map(|bytes| Bytes(bytes).to_string());
        [gpu.clone(), unit_name(*bottleneck).into(), Seconds(*seconds).to_string(), l1_hit, l2_hit, read, written]
    };
    let header = ["Predicted on", "Limit", "Time", "L1 hits", "L2 hits", "DRAM read", "Written"];
    let caches = if first.caches == CacheState::Cold { "empty" } else { "warm" };
    let mut parts = Vec::from_iter(flow(first));
    if !parts.is_empty() && explains {
        parts.push(Part::Note(format!(
            "What loads ask of each level, predicted on {}. Hits are the share that a cache holds.",
            first.gpu
        )));
    }
    parts.extend(predictions.iter().filter_map(roofline));
    parts.push(table(&header, 2, predictions.iter().map(row)));
    parts.extend(explains.then(|| {
        Part::Note(format!(
            "{} Each launch starts with {caches} caches. Limit is the unit that is busy for longest, and a unit's share \
             is the time that it would take alone, over the kernel's.",
            error_note(first.mean_error)
        ))
    }));
    parts.push(Part::Bullets(predictions.iter().map(details).collect()));
    parts
}

/// A table of `models`, for a terminal.
pub(crate) fn gpu_list(models: &[GpuModel]) -> String {
    let row = |model: &GpuModel| {
        [
            model.name.clone(),
            model.arch.clone(),
            model.sms.to_string(),
            format!("{:.0}", model.clock_mhz),
            Bytes(model.l1.bytes).to_string(),
            Bytes(model.l2.bytes).to_string(),
            model.l3.map(|l3| Bytes(l3.bytes).to_string()).unwrap_or_default(),
            format!("{:.0}", model.dram.gb_per_s),
            if model.is_validated { "yes" } else { "no" }.into(),
        ]
    };
    text::render(&[
        table(&["GPU", "Arch", "SMs", "MHz", "L1", "L2", "L3", "GB/s", "Tested"], 2, models.iter().map(row)),
        Part::Note(
            "GB/s is what DRAM sustains. A tested GPU has measurements that predictions were held against. Some figures \
             are borrowed from a similar GPU: `gpumem gpus NAME` gives the source of each."
                .into(),
        ),
    ])
}
