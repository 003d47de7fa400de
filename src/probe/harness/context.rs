//! What a probe works with: the GPU, its share of time and memory, and the map so far.

use std::time::Instant;

use super::sampler::Harness;
use super::sweep::{Family, Rivals, Sweep};
use crate::gpu::{Error, Gpu, Result};
use crate::launch::Kernel;
use crate::probe::infer::levels::{self, Levels};
use crate::probe::{
    Conclusion, Curve, Effort, Estimate, Map, Measurement, Observer, Point, Quantity, Skipped, Workload,
};
use crate::shader::Source;

pub(crate) struct Context<'a> {
    pub(crate) gpu: &'a Gpu,
    pub(crate) harness: Harness<'a>,
    pub(crate) map: Map,
    pub(crate) observer: &'a mut dyn Observer,
    /// What one probe may allocate on the GPU.
    pub(crate) memory_bytes: u64,
    /// The fastest shape for reading, once the `global` probe has found it.
    pub(crate) read_shape: Option<crate::probe::probes::shape::Shape>,
    /// When the present probe's time is up.
    pub(crate) deadline: Instant,
}

/// A file in `shaders/`: its name and text.
#[derive(Clone, Copy)]
pub(crate) struct Wgsl(pub(crate) &'static str, pub(crate) &'static str);

macro_rules! wgsl {
    ($file:literal) => {
        $crate::probe::harness::context::Wgsl(
            $file,
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/", $file)),
        )
    };
}
pub(crate) use wgsl;

impl Wgsl {
    /// The source with new types for some of its `alias`es, which `override`s cannot give.
    pub(crate) fn with_aliases(self, aliases: &[(&str, &str)]) -> Source {
        let retyped = |line: &str| {
            let declared = line.strip_prefix("alias ").and_then(|rest| rest.split(' ').next());
            let new = aliases.iter().find(|(name, _)| declared == Some(name));
            new.map_or_else(|| line.to_owned(), |(name, ty)| format!("alias {name} = {ty};"))
        };
        let text = self.1.replace("#include \"delay.wgsl\"", wgsl!("delay.wgsl").1);
        Source::new(self.0, &text.lines().map(retyped).collect::<Vec<_>>().join("\n"))
    }

    /// Compiles it as CUDA would, since injected checks would be measured along with the memory.
    pub(crate) fn compile(self, gpu: &Gpu, aliases: &[(&str, &str)]) -> Result<Kernel> {
        // SAFETY: the probes' kernels bound their loops and fill workgroup memory before they read it, and
        // each probe sizes its buffers for its grid. The tests run them all and check their output.
        unsafe { gpu.kernel_unchecked(self.with_aliases(aliases)) }
    }
}

impl Context<'_> {
    pub(crate) fn effort(&self) -> Effort {
        self.map.effort
    }

    /// A workgroup size that fills any GPU's cores.
    pub(crate) fn workgroup(&self) -> u32 {
        1 << self.gpu.limits().max_compute_invocations_per_workgroup.min(256).ilog2()
    }

    /// The moment when `fraction` of the probe's remaining time is gone.
    pub(crate) fn share(&self, fraction: f64) -> Instant {
        let now = Instant::now();
        now + self.deadline.saturating_duration_since(now).mul_f64(fraction)
    }

    /// The largest power of two up to `wanted_bytes` of which `count` fit in memory.
    pub(crate) fn affordable(&self, wanted_bytes: u64, count: u64, least_bytes: u64) -> Result<u64> {
        let fitting = doubling(least_bytes, wanted_bytes.min(self.memory_bytes / count)).last();
        fitting.ok_or_else(|| Error::out_of_memory(2 * least_bytes * count, "working room"))
    }

    /// Takes one figure, in `fraction` of the probe's remaining time.
    pub(crate) fn measure(
        &mut self,
        id: &str,
        quantity: Quantity,
        work: &mut dyn Workload,
        fraction: f64,
    ) -> Result<()> {
        let series = self.harness.measure(id, quantity, work, self.share(fraction))?;
        self.offer(id, quantity, work)?;
        self.report(id, quantity.unit(), series.estimate(), None);
        Ok(())
    }

    /// Takes several figures turn and turn about, so that their ratios hold on a noisy machine.
    pub(crate) fn measure_together(
        &mut self,
        rivals: Vec<(&str, Quantity, &mut dyn Workload)>,
        fraction: f64,
    ) -> Result<()> {
        let (ids, all): (Vec<&str>, Vec<_>) =
            rivals.into_iter().map(|(id, quantity, work)| (id, (quantity, work as _))).unzip();
        let (mut family, what) = (Rivals { all, selected: 0 }, ids.join(" or "));
        let mut sweep = Sweep::new(&what, &family, 0..ids.len() as u64);
        sweep.run(&self.harness, &mut family, self.effort().sweeps(), self.share(fraction))?;
        let curve = sweep.curve(&family);
        for ((id, (quantity, work)), x) in ids.into_iter().zip(family.all).zip(0..) {
            self.offer(id, quantity, work)?;
            self.report(id, quantity.unit(), curve.at(x).map(|point| point.estimate), None);
        }
        Ok(())
    }

    /// The observer's time is not the probe's.
    fn offer(&mut self, id: &str, quantity: Quantity, work: &mut dyn Workload) -> Result<()> {
        let start = Instant::now();
        self.observer.workload(id, quantity, work)?;
        self.deadline += start.elapsed();
        Ok(())
    }

    /// A figure that is taken again replaces the earlier one only now, so that an interrupt loses neither.
    fn report(&mut self, id: &str, unit: &str, estimate: Option<Estimate>, method: Option<String>) {
        let taken = estimate.map(|estimate| Measurement {
            id: id.into(),
            unit: unit.into(),
            estimate,
            method,
            issue_bound: false,
        });
        match (taken, self.map.measurements.iter_mut().find(|earlier| earlier.id == id)) {
            (Some(taken), Some(earlier)) => *earlier = taken,
            (Some(taken), None) => self.map.measurements.push(taken),
            (None, Some(_)) => {}
            (None, None) => self.skip(id, "the work was too short to tell from its fixed costs"),
        }
    }

    /// Says how the figure `id` was reached.
    pub(crate) fn describe(&mut self, id: &str, method: String) {
        if let Some(measurement) = self.map.measurements.iter_mut().find(|measurement| measurement.id == id) {
            measurement.method = Some(method);
        }
    }

    /// Reports a curve's point as a figure of its own.
    pub(crate) fn adopt(&mut self, id: &str, curve: &Curve, point: Option<&Point>) {
        match point {
            Some(&Point { x, estimate }) => {
                self.report(id, &curve.unit, Some(estimate), Some(format!("{} at {x} {}", curve.id, curve.x_unit)))
            }
            None => self.skip(id, "its curve has no point there"),
        }
    }

    pub(crate) fn conclude(&mut self, id: &str, value: Option<f64>, unit: &str) {
        self.map.conclusions.push(Conclusion { id: id.into(), value, unit: unit.into() });
    }

    /// Concludes how many times one figure is the other, if both were measured well enough.
    pub(crate) fn compare(&mut self, id: &str, figure: Option<Estimate>, other: Option<Estimate>) {
        if let Some((figure, other)) =
            figure.zip(other).filter(|(figure, other)| crate::probe::infer::effects::can_tell(*figure, *other))
        {
            self.conclude(id, crate::probe::infer::effects::ratio(figure, other), "x");
        }
    }

    pub(crate) fn estimate(&self, id: &str) -> Option<Estimate> {
        self.map.measurement(id).map(|measurement| measurement.estimate)
    }

    /// The caches in a curve of latency against working set.
    pub(crate) fn levels_of(&self, curve: &Curve) -> Levels {
        if !self.gpu.is_software() {
            return levels::detect(&curve.pairs(), self.gpu.info().vendor);
        }
        let mut levels = levels::detect_on_cpu(&curve.pairs());
        let trust = self.harness.yardstick.map_or(1.0, |yardstick| yardstick.trust(curve));
        levels
            .caches
            .iter_mut()
            .for_each(|cache| cache.confidence = (cache.confidence * trust * 100.0).round() / 100.0);
        levels
    }

    /// Concludes the size of the first cache in a latency curve, unless noise could have made its step.
    pub(crate) fn conclude_first_cache(&mut self, id: &str, curve: &Curve) {
        const LEAST_CONFIDENCE: f64 = 0.3;
        match self.levels_of(curve).caches.first() {
            Some(cache) if cache.confidence < LEAST_CONFIDENCE => self.skip(id, "its curve was too noisy"),
            cache => self.conclude(id, cache.map(|cache| cache.bytes as f64), "bytes"),
        }
    }

    pub(crate) fn skip(&mut self, id: &str, reason: impl Into<String>) {
        self.map.skipped.push(Skipped { id: id.into(), reason: reason.into() });
    }

    /// Takes a curve in `fraction` of the probe's remaining time. Whole sweeps are interleaved, so that a
    /// slow spell cannot pass for an edge.
    pub(crate) fn sweep(
        &mut self,
        id: &str,
        family: &mut dyn Family,
        xs: impl IntoIterator<Item = u64>,
        fraction: f64,
    ) -> Result<Curve> {
        let (mut sweep, deadline) = (Sweep::new(id, family, xs), self.share(fraction));
        let outcome = sweep.run(&self.harness, family, self.effort().sweeps(), deadline);
        let curve = sweep.curve(family);
        if !curve.points.is_empty() {
            self.map.curves.push(curve.clone());
        }
        outcome?;
        if let Some(&Point { x, .. }) = curve.points.last().filter(|_| self.observer.wants_workloads()) {
            family.select(x)?;
            self.offer(&format!("{id}/{x}"), family.quantity(x), family.workload())?;
        }
        Ok(curve)
    }
}

/// The powers of two from `first` to `last`.
pub(crate) fn doubling(first: u64, last: u64) -> impl Iterator<Item = u64> + Clone {
    std::iter::successors(Some(first), |x| x.checked_mul(2)).take_while(move |x| *x <= last)
}

/// The error that lists a probe as skipped.
pub(crate) fn unsupported<T>(reason: &str) -> Result<T> {
    Err(Error::Unsupported(reason.into()))
}
