//! A latency curve in braille dots, on logarithmic axes.

use super::terminal::{WIDTH, dim};
use crate::hardware::{Bytes, significant};
use crate::probe::levels::Cache;

const ROWS: usize = 8;
const MARGIN: usize = 8;
const COLUMNS: usize = WIDTH - MARGIN - 2;

/// Draws `points` of bytes and latency, with each cache's end marked. Empty if they span nothing.
pub(super) fn latency_plot(points: &[(f64, f64)], caches: &[Cache], unit: &str) -> String {
    let mut logs: Vec<(f64, f64)> =
        points.iter().map(|(x, y)| (x.log2(), y.ln())).filter(|(x, y)| (x + y).is_finite()).collect();
    logs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (Some(&(left, _)), Some(&(right, _))) = (logs.first(), logs.last()) else { return String::new() };
    if right <= left {
        return String::new();
    }
    let bottom = logs.iter().map(|point| point.1).fold(f64::INFINITY, f64::min);
    // At least a doubling, or noise on a flat curve would fill the plot.
    let top = logs.iter().map(|point| point.1).fold(bottom + 2_f64.ln(), f64::max);
    let across = |octave: f64| (octave - left) / (right - left) * (2 * COLUMNS - 1) as f64;
    let down = |log: f64| (top - log) / (top - bottom) * (4 * ROWS - 1) as f64;

    let mut cells = [[0_u8; COLUMNS]; ROWS];
    for pair in logs.windows(2) {
        let [(x0, y0), (x1, y1)] = [pair[0], pair[1]].map(|(x, y)| (across(x), down(y)));
        let steps = (x1 - x0).max((y1 - y0).abs()).ceil().max(1.0);
        for along in (0..=steps as usize).map(|step| step as f64 / steps) {
            let x = (x0 + along * (x1 - x0)).round() as usize;
            let y = (y0 + along * (y1 - y0)).round() as usize;
            // Unicode numbers a cell's dots down each column, with the bottom row last.
            cells[y / 4][x / 2] |= [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]][y % 4][x % 2];
        }
    }

    let mut text = String::new();
    for (row, cells) in cells.iter().enumerate() {
        let label = match row {
            0 => significant(top.exp()),
            1 => unit.chars().take(MARGIN - 1).collect(),
            _ if row == ROWS - 1 => significant(bottom.exp()),
            _ => String::new(),
        };
        let dots =
            cells.iter().map(|dots| char::from_u32(0x2800 + u32::from(*dots)).filter(|_| *dots != 0).unwrap_or(' '));
        text += &format!("{}{}\n", dim(&format!("{label:>0$} │", MARGIN - 1)), dots.collect::<String>().trim_end());
    }
    let column = |octave: f64| (across(octave) / 2.0) as usize;
    let marks = caches.iter().map(|cache| (column((cache.bytes as f64).log2()), format!("┴{}", cache.name)));
    let every = ((right - left) / 6.0).ceil().max(1.0) as usize;
    let ticks = (left.ceil().max(0.0) as u32..=(right as u32).min(62))
        .step_by(every)
        .map(|octave| (column(octave.into()), Bytes(1 << octave).to_string()));
    let margin = " ".repeat(MARGIN);
    text + &dim(&format!("{margin}└{}", place('─', marks)))
        + "\n"
        + &dim(format!("{margin} {}", place(' ', ticks)).trim_end())
        + "\n"
}

/// A line of `fill` with each label starting at its column, unless it would not fit there.
fn place(fill: char, labels: impl Iterator<Item = (usize, String)>) -> String {
    let mut line = [fill; COLUMNS];
    let mut free_from = 0;
    for (column, label) in labels {
        let end = column + label.chars().count();
        if column >= free_from && end <= COLUMNS {
            line[column..end].iter_mut().zip(label.chars()).for_each(|(cell, c)| *cell = c);
            free_from = end + 1;
        }
    }
    line.iter().collect()
}
