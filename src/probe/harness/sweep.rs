//! Curves: a workload with a parameter, sampled at all its points in turn.

use std::time::Instant;

use super::sampler::{Harness, Series};
use super::stats::median;
use crate::gpu::Result;
use crate::probe::{Curve, Point, Quantity, Workload};

/// A workload with a parameter.
pub(crate) trait Family {
    /// What the parameter counts.
    fn x_unit(&self) -> &'static str;

    /// What a unit of work amounts to at `x`.
    fn quantity(&self, x: u64) -> Quantity;

    /// Makes later runs those of `x`.
    fn select(&mut self, x: u64) -> Result<()>;

    /// The work of the `x` that is selected.
    fn workload(&mut self) -> &mut dyn Workload;

    /// New points to add, given the curve so far.
    fn refine(&self, _curve: &[(f64, f64)]) -> Vec<u64> {
        Vec::new()
    }
}

pub(crate) struct Sweep<'a> {
    id: &'a str,
    points: Vec<(u64, Series)>,
}

impl<'a> Sweep<'a> {
    pub(crate) fn new(id: &'a str, family: &dyn Family, xs: impl IntoIterator<Item = u64>) -> Self {
        let mut sweep = Self { id, points: Vec::new() };
        sweep.add(family, xs);
        sweep
    }

    fn add(&mut self, family: &dyn Family, xs: impl IntoIterator<Item = u64>) {
        for x in xs {
            if let Err(index) = self.points.binary_search_by_key(&x, |(known, _)| *known) {
                self.points.insert(index, (x, Series::new(family.quantity(x))));
            }
        }
    }

    /// The first sweep is always whole, and for a short curve a few more. Later ones stop at `deadline`.
    pub(crate) fn run(
        &mut self,
        harness: &Harness<'_>,
        family: &mut dyn Family,
        sweeps: usize,
        deadline: Instant,
    ) -> Result<()> {
        let mut last_to_refine = deadline;
        let whole_sweeps = if self.points.len() <= 8 { harness.whole_sweeps } else { 1 };
        for round in 0..sweeps {
            // Costly points sit out until the others have caught up.
            let allowance_seconds = 2.0 * median(self.points.iter().map(|(_, series)| series.spent.as_secs_f64()));
            let mut neighbour_units = 1;
            for (x, series) in &mut self.points {
                if series.len() == 0 {
                    series.units = neighbour_units;
                }
                if round >= whole_sweeps && Instant::now() >= deadline {
                    return Ok(());
                }
                if series.spent.as_secs_f64() <= allowance_seconds {
                    let selecting = Instant::now();
                    family.select(*x)?;
                    series.spent += selecting.elapsed();
                    // Points that joined late catch up, and those that are costly to select make the most of it.
                    let extra =
                        usize::from(series.len() <= round) + (selecting.elapsed().as_millis() / 25).min(4) as usize;
                    harness.sample(self.id, series, family.workload(), 1 + extra)?;
                }
                // Work is cheap to calibrate from a neighbour's, but it may be many times slower here.
                neighbour_units = series.units.div_ceil(2);
            }
            // Points that came in the last third would have too few samples.
            if round == 0 {
                last_to_refine -= deadline.saturating_duration_since(Instant::now()) / 3;
            }
            if round + 2 < sweeps && (round + 1 < whole_sweeps || Instant::now() < last_to_refine) {
                self.add(family, family.refine(&self.curve(family).pairs()));
            }
        }
        Ok(())
    }

    pub(crate) fn curve(&self, family: &dyn Family) -> Curve {
        let points = self.points.iter().filter_map(|(x, series)| Some(Point { x: *x, estimate: series.estimate()? }));
        let unit = self.points.first().map_or("", |(x, _)| family.quantity(*x).unit());
        Curve { id: self.id.into(), x_unit: family.x_unit().into(), unit: unit.into(), points: points.collect() }
    }
}

/// Unlike workloads as one family, so that they meet the same conditions: `x` is a position in the list.
pub(crate) struct Rivals<'a> {
    pub(crate) all: Vec<(Quantity, &'a mut dyn Workload)>,
    pub(crate) selected: usize,
}

impl Family for Rivals<'_> {
    fn x_unit(&self) -> &'static str {
        "rival"
    }

    fn quantity(&self, x: u64) -> Quantity {
        self.all[x as usize].0
    }

    fn select(&mut self, x: u64) -> Result<()> {
        self.selected = x as usize;
        Ok(())
    }

    fn workload(&mut self) -> &mut dyn Workload {
        self.all[self.selected].1
    }
}
