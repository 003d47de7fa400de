//! The diagram of a GPU, the way of loads through it, the lanes of a request, and a timeline.

use maud::{Html, html};

use crate::gpu::{Activity, ActivityKind, Timeline};
use crate::hardware::{Bytes, Seconds, Tier};
use crate::profile::{RequestShape, Rule};
use crate::report::document::{Stage, percent};
use crate::report::ladder::{CACHE, Rung};

/// Each part of the machine: its class and title.
const UNITS: [(&str, &str); 4] =
    [("sm", "EACH SM"), ("device", "THE WHOLE GPU"), ("bus", "THE LINK"), ("host", "HOST MEMORY")];

fn unit_of(rung: &Rung) -> usize {
    match rung.tier {
        Tier::HOST_TO_DEVICE | Tier::DEVICE_TO_HOST => 2,
        // Only its scope is a thread. It lies in the device's memory.
        Tier::LOCAL => 1,
        Tier::CONSTANT | Tier::TEXTURE | Tier { scope: "thread" | "block" | "SM", .. } => 0,
        Tier { scope: "system", .. } => 3,
        _ => 1,
    }
}

/// Caches come before the memory behind them.
fn in_unit(rungs: &[Rung], unit: usize) -> Vec<&Rung> {
    let mut inside: Vec<&Rung> = rungs.iter().filter(|rung| unit_of(rung) == unit).collect();
    inside.sort_by_key(|rung| rung.tier == Tier::LOCAL);
    inside
}

pub(super) fn diagram(rungs: &[Rung]) -> Html {
    let units = UNITS.iter().enumerate().filter(|(index, _)| rungs.iter().any(|rung| unit_of(rung) == *index));
    html! {
        .diagram {
            @for (shown, (index, (class, title))) in units.enumerate() {
                @if shown > 0 { .wire {} }
                section class={ "unit " (class) } {
                    h3 { (title) }
                    @let inside = in_unit(rungs, index);
                    @for row in inside.chunk_by(|a, b| a.tier.wgsl == b.tier.wgsl || (a.tier.cuda != CACHE && b.tier.cuda != CACHE)) { .boxes { @for rung in row {
                        .box {
                            b { (rung.name) }
                            code { (rung.tier.wgsl) }
                            @for (label, value) in [("size", &rung.size), ("latency", &rung.latency), ("rate", &rung.bandwidth)] {
                                @if !value.is_empty() { span { i { (label) } (value) } }
                            }
                        }
                    } } }
                }
            }
        }
    }
}

/// From the SM to DRAM. An arrow is as thick as the bytes that are asked along it.
pub(super) fn flow(stages: &[Stage]) -> Html {
    const THICKEST_PIXELS: f64 = 18.0;
    let most_bytes = stages.iter().map(|stage| stage.read_bytes).max().unwrap_or(0).max(1);
    html! {
        .flow {
            .box { b { "Loads" } }
            @for Stage { name, read_bytes, hit_share, busy_share } in stages {
                @let pixels = (THICKEST_PIXELS * *read_bytes as f64 / most_bytes as f64).ceil();
                .link style={ "--thickness:" (pixels) "px" } { (Bytes(*read_bytes)) }
                .box {
                    b { (name) }
                    @if let Some(share) = hit_share { span { i { "hits" } (percent(*share)) } }
                    span { i { "busy" } (percent(*busy_share)) }
                }
            }
        }
        p.note { "Busy is the share of the kernel's time for which a level works." }
    }
}

/// Lanes above, the sectors, banks or addresses that they touch below, and a ray from each to its own.
pub(super) fn request(request: &RequestShape, rule: Rule) -> Html {
    const WIDTH: f64 = 680.0;
    let unit = |offset: u32| offset / request.unit_bytes.max(1);
    let mut units: Vec<u32> = request.lanes.iter().map(|(_, offset)| unit(*offset)).collect();
    units.sort_unstable();
    units.dedup();
    let banks = request.banks.map(|banks| banks.clamp(1, 64));
    let cell_of = |offset: u32| {
        banks.map_or_else(
            || units.partition_point(|known| *known < unit(offset)),
            |banks| (unit(offset) % banks) as usize,
        )
    };
    let cells = banks.map_or(units.len(), |banks| banks as usize);
    let lanes = request.lanes.iter().map(|(lane, _)| lane % 64 + 1).max().unwrap_or(1);
    let lane_width = WIDTH / f64::from(lanes);
    let cell_width = WIDTH / cells.max(lanes as usize) as f64;
    let load =
        |cell: usize| banks.map_or(1, |banks| units.iter().filter(|unit| (*unit % banks) as usize == cell).count());
    let what = match rule {
        Rule::BankConflict => format!("{cells} banks, with the distinct words that each must serve"),
        Rule::Uncoalesced => format!("{cells} sectors of {} bytes", request.unit_bytes),
        _ => format!("{cells} addresses"),
    };
    html! {
        .scroll { svg viewBox={ "0 0 " (WIDTH) " 122" } role="img" aria-label="Where the lanes of the worst request fall" {
            text y="11" { "The lanes of the worst request" }
            @for &(lane, offset) in &request.lanes {
                @let left = f64::from(lane % 64) * lane_width;
                rect.cell x=(left) y="17" width=(lane_width) height="16" { title { "lane " (lane) ": byte " (offset) } }
                @if lanes <= 32 { text x=(left + lane_width / 2.0) y="29" text-anchor="middle" { (lane) } }
                line.ray x1=(left + lane_width / 2.0) y1="33" x2=((cell_of(offset) as f64 + 0.5) * cell_width) y2="88" {}
            }
            @for cell in 0..cells {
                rect.cell x=(cell as f64 * cell_width) y="88" width=(cell_width) height="16" {}
                @if banks.is_some() {
                    @if load(cell) > 0 { text.tinted x=((cell as f64 + 0.5) * cell_width) y="100" text-anchor="middle" { (load(cell)) } }
                } @else {
                    @for &(_, offset) in request.lanes.iter().filter(|(_, offset)| cell_of(*offset) == cell) {
                        @let within = f64::from(offset % request.unit_bytes.max(1)) / f64::from(request.unit_bytes.max(1));
                        rect.tinted x=((cell as f64 + within) * cell_width) y="89" width=(cell_width / 8.0) height="14" {}
                    }
                }
            }
            text y="118" { (what) }
        } }
    }
}

/// Activities end to end, since the gaps between them are the host's and may be far longer.
pub(super) fn timeline(timeline: &Timeline) -> Html {
    const TRACKS: [&str; 3] = ["Kernels", "Copies", "Page migrations"];
    const LABELS: f64 = 100.0;
    const SPAN: f64 = 800.0;
    const MOST_SHOWN: usize = 5000;
    let shown = &timeline.activities[..timeline.activities.len().min(MOST_SHOWN)];
    let track = |activity: &Activity| {
        if activity.kind == ActivityKind::Kernel { 0 } else { 1 + usize::from(activity.name.starts_with("managed")) }
    };
    let total = shown.iter().map(|activity| activity.seconds).sum::<f64>();
    let tracks = shown.iter().map(track).max().unwrap_or(0) + 1;
    let starts = shown.iter().scan(0.0, |done, activity| Some(std::mem::replace(done, *done + activity.seconds)));
    html! {
        figure.timeline {
            .scroll { svg viewBox={ "0 0 " (LABELS + SPAN) " " (26 * tracks) } role="img" aria-label="Timeline" {
                @for (row, name) in TRACKS.iter().take(tracks).enumerate() { text y=(26 * row + 15) { (name) } }
                @for (activity, start) in shown.iter().zip(starts) {
                    rect class={ "c" (activity.kind as usize) } x=(format!("{:.1}", LABELS + SPAN * start / total)) y=(26 * track(activity))
                        width=(format!("{:.1}", (SPAN * activity.seconds / total - 0.5).max(0.5))) height="21" {
                        title { (crate::report::timeline::title(activity.kind, &activity.name)) ": " (Seconds(activity.seconds)) ", " (Bytes(activity.bytes)) }
                    }
                }
            } }
            figcaption { p { (shown.len()) " of " (timeline.activities.len()) " activities in order, " (Seconds(total)) " in all, without the gaps between them. Hover for each." } }
        }
    }
}
