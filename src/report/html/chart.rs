//! Curves as SVG, with their intervals, and values on hover.

use maud::{Html, html};

use crate::hardware::{Bytes, significant};
use crate::report::document::{Chart, Line};

const WIDTH: f64 = 360.0;
const HEIGHT: f64 = 215.0;
/// The plotting area, from the left and from the top.
const ACROSS: [f64; 2] = [44.0, WIDTH - 16.0];
const DOWN: [f64; 2] = [HEIGHT - 34.0, 18.0];
/// A denser curve is thinned to about this many points.
const MOST_POINTS: usize = 400;

struct Axis {
    least: f64,
    most: f64,
    is_logarithmic: bool,
    pixels: [f64; 2],
}

impl Axis {
    /// Logarithmic where the values span `wide` times or more; otherwise from zero.
    fn over(values: impl Iterator<Item = f64>, wide: f64, pixels: [f64; 2]) -> Self {
        let (least, most) =
            values.fold((f64::INFINITY, 0.0_f64), |(least, most), value| (least.min(value), most.max(value)));
        let is_logarithmic = least > 0.0 && most >= wide * least;
        Self {
            least: if is_logarithmic { least } else { 0.0 },
            most: most.max(f64::MIN_POSITIVE),
            is_logarithmic,
            pixels,
        }
    }

    fn pixel(&self, value: f64) -> f64 {
        let share = if self.is_logarithmic {
            (value / self.least).ln() / (self.most / self.least).ln()
        } else {
            value / self.most
        };
        ((self.pixels[0] + share.clamp(0.0, 1.0) * (self.pixels[1] - self.pixels[0])) * 10.0).round() / 10.0
    }

    /// Up to six round values: powers of two or their multiples if `binary`, and otherwise ones, twos and fives.
    fn ticks(&self, binary: bool) -> Vec<f64> {
        let round = |step: i32| {
            if binary {
                2_f64.powi(step)
            } else {
                [1.0, 2.0, 5.0][step.rem_euclid(3) as usize] * 10_f64.powi(step.div_euclid(3))
            }
        };
        let rounds = (if binary { 0 } else { -36 }..64).map(round);
        if self.is_logarithmic {
            let inside: Vec<f64> = rounds.filter(|value| (self.least..=self.most).contains(value)).collect();
            return inside.iter().copied().step_by(inside.len().div_ceil(6).max(1)).collect();
        }
        let step = rounds.into_iter().find(|step| self.most / step < 6.0).unwrap_or(self.most);
        (0..6).map(|count| f64::from(count) * step).filter(|value| *value <= self.most).collect()
    }
}

fn short(value: f64) -> String {
    let (scale, suffix) = match value {
        1e9.. => (1e9, "G"),
        1e6.. => (1e6, "M"),
        // Four digits still fit beside the axis.
        1e4.. => (1e3, "k"),
        _ => (1.0, ""),
    };
    let text = significant(value / scale);
    format!("{}{suffix}", if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { &text })
}

pub(super) fn draw(chart: &Chart) -> Html {
    let drawn = |line: &Line| {
        let mut points: Vec<[f64; 4]> =
            line.points.iter().copied().filter(|point| point.iter().all(|value| (0.0..1e30).contains(value))).collect();
        points.sort_by(|a, b| a[0].total_cmp(&b[0]));
        Vec::from_iter(points.iter().copied().step_by(points.len().div_ceil(MOST_POINTS).max(1)))
    };
    let lines: Vec<Vec<[f64; 4]>> = chart.lines.iter().map(drawn).collect();
    /// An axis is logarithmic where its values span this factor.
    const LOGARITHMIC_SPAN: f64 = 8.0;
    /// A wide interval may stretch the axis by at most this factor.
    const MOST_STRETCH: f64 = 2.0;
    /// Factors that keep the curves off the edges.
    const ROOM_BELOW: f64 = 1.15;
    const ROOM_ABOVE: f64 = 1.1;
    let points = || lines.iter().flatten().copied();
    let x = Axis::over(points().map(|[at, ..]| at), LOGARITHMIC_SPAN, ACROSS);
    let mut y = Axis::over(points().map(|[_, value, ..]| value), LOGARITHMIC_SPAN, DOWN);
    let highest = points().map(|[.., high]| high.min(MOST_STRETCH * y.most)).fold(y.most, f64::max);
    y.least /= ROOM_BELOW;
    y.most = highest * ROOM_ABOVE;
    let is_bytes = chart.x_unit == "bytes";
    let x_text = |value: f64| if is_bytes { Bytes(value as u64).to_string() } else { value.to_string() };
    let path = |points: &mut dyn Iterator<Item = (f64, f64)>| {
        points.map(|(at, value)| format!("{},{} ", x.pixel(at), y.pixel(value))).collect::<String>()
    };
    html! {
        figure {
            h3 { (chart.title) }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(chart.title) {
                @for tick in y.ticks(false) {
                    line.grid x1=(ACROSS[0]) x2=(ACROSS[1]) y1=(y.pixel(tick)) y2=(y.pixel(tick)) {}
                    text x=(ACROSS[0] - 6.0) y=(y.pixel(tick) + 4.0) text-anchor="end" { (short(tick)) }
                }
                @for tick in x.ticks(true) {
                    line.grid x1=(x.pixel(tick)) x2=(x.pixel(tick)) y1=(DOWN[0]) y2=(DOWN[0] + 4.0) {}
                    text x=(x.pixel(tick).min(WIDTH - 24.0)) y=(DOWN[0] + 16.0) text-anchor="middle" { (x_text(tick)) }
                }
                text x="0" y="11" { (chart.y_unit) }
                text x=(ACROSS[0].midpoint(ACROSS[1])) y=(HEIGHT - 3.0) text-anchor="middle" { (chart.x_unit) }
                @for (at, label) in &chart.marks {
                    line.mark x1=(x.pixel(*at)) x2=(x.pixel(*at)) y1=(DOWN[0]) y2=(DOWN[1]) {}
                    text x=(x.pixel(*at)) y=(DOWN[1] - 5.0) text-anchor="middle" { (label) " " (x_text(*at)) }
                }
                @for (index, (points, line)) in lines.iter().zip(&chart.lines).enumerate() {
                    g class={ "c" (index % 8) } {
                        polygon.band points=(path(&mut points.iter().map(|p| (p[0], p[2])).chain(points.iter().rev().map(|p| (p[0], p[3]))))) {}
                        polyline.curve points=(path(&mut points.iter().map(|p| (p[0], p[1])))) {}
                        @for [at, value, low, high] in points {
                            circle.dot cx=(x.pixel(*at)) cy=(y.pixel(*value)) r="2.2" {
                                title { (line.name) " at " (x_text(*at)) ": " (significant(*value)) " " (chart.y_unit) @if low < high { " (" (significant(*low)) " to " (significant(*high)) ")" } }
                            }
                        }
                    }
                }
            }
            figcaption {
                @if chart.lines.len() > 1 { .legend { @for (index, line) in chart.lines.iter().enumerate() { span class={ "c" (index % 8) } { (line.name) } } } }
                p { (chart.caption) }
            }
        }
    }
}
