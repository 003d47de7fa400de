//! A timeline as nvprof's summary table, and as a Chrome trace.

use serde_json::{Value, json};

use super::document::{Part, table};
use crate::gpu::{ActivityKind, Timeline};
use crate::hardware::{Bytes, Seconds, significant};

pub(super) fn title(kind: ActivityKind, name: &str) -> String {
    match kind {
        ActivityKind::Kernel => name.into(),
        ActivityKind::HostToDevice => format!("[HtoD {name}]"),
        ActivityKind::DeviceToHost => format!("[DtoH {name}]"),
        ActivityKind::DeviceToDevice => format!("[DtoD {name}]"),
        ActivityKind::HostToHost => "[HtoH]".into(),
        ActivityKind::Fill => "[fill]".into(),
    }
}

/// One row for each kernel and each kind of copy, the most costly first.
pub fn summary_text(timeline: &Timeline) -> String {
    super::text::render(&[summary_table(timeline)])
}

pub(super) fn summary_table(timeline: &Timeline) -> Part {
    let rows = timeline.summary().into_iter().map(|total| {
        let [average, least, most] =
            [total.average_seconds, total.min_seconds, total.max_seconds].map(|s| Seconds(s).to_string());
        let share = format!("{:.1}%", total.share * 100.0);
        let rate = significant(total.bytes as f64 / total.seconds / 1e9);
        [
            title(total.kind, &total.name),
            share,
            total.calls.to_string(),
            average,
            least,
            most,
            Bytes(total.bytes).to_string(),
            rate,
        ]
    });
    table(&["Name", "Share", "Calls", "Average", "Min", "Max", "Bytes", "GB/s"], 1, rows)
}

/// The Trace Event format, which Perfetto and `chrome://tracing` open: kernels on one track, copies on another.
pub fn chrome_trace(timeline: &Timeline) -> String {
    let track_names = [(1, "Kernels"), (2, "Copies")]
        .map(|(tid, name)| json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": {"name": name}}));
    let events = timeline.activities.iter().map(|activity| {
        // Whole nanoseconds, rounded inwards: Perfetto drops events that overlap on a track.
        let start_ns = (activity.start_seconds * 1e9).ceil();
        let end_ns = (((activity.start_seconds + activity.seconds) * 1e9).floor() - 1.0).max(start_ns);
        json!({
            "ph": "X",
            "name": title(activity.kind, &activity.name),
            "cat": activity.kind,
            "pid": 1,
            "tid": if activity.kind == ActivityKind::Kernel { 1 } else { 2 },
            "ts": start_ns / 1e3,
            "dur": (end_ns - start_ns) / 1e3,
            "args": {"bytes": activity.bytes, "GB/s": activity.bytes as f64 / activity.seconds / 1e9, "clock": activity.clock},
        })
    });
    let events: Vec<Value> = track_names.into_iter().chain(events).collect();
    json!({"traceEvents": events, "displayTimeUnit": "ns"}).to_string() + "\n"
}
