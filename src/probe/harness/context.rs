//! What a probe works with: the GPU, its share of time, the samples of earlier rounds, and what other probes found.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::benchmark::{Awaited, Benchmark, Rivals};
use super::findings::Findings;
use super::kernels::{Aliases, Wgsl};
use super::queue::Queue;
use super::sampler::{SampleRequest, Sweep, TimeSampler};
use super::settings::Settings;
use crate::gpu::{Error, Gpu, Result};
use crate::launch::Kernel;
use crate::probe::infer::effects::{self, Ratio};
use crate::probe::levels::{self, Levels};
use crate::probe::{Conclusion, Curve, Effort, Estimate, Map, Measurement, Observer, Point, Skipped};

pub(crate) struct Context<'a> {
    pub(crate) gpu: &'a Gpu,
    pub(crate) settings: &'a Settings,
    pub(crate) sampler: TimeSampler<'a>,
    pub(crate) observer: &'a mut dyn Observer,
    /// What all probes had found when this one started.
    pub(crate) map: Map,
    pub(crate) found: Findings,
    /// When the present probe's time is up.
    pub(crate) deadline: Instant,
    /// The time that the observer has taken, which is not the run's.
    pub(crate) observed: Duration,
    sweeps: HashMap<String, Sweep>,
    notes: HashMap<TypeId, Box<dyn Any>>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(gpu: &'a Gpu, sampler: TimeSampler<'a>, observer: &'a mut dyn Observer, map: Map) -> Self {
        Self {
            gpu,
            settings: sampler.settings,
            sampler,
            observer,
            map,
            found: Findings::default(),
            deadline: Instant::now(),
            observed: Duration::ZERO,
            sweeps: HashMap::new(),
            notes: HashMap::new(),
        }
    }

    pub(crate) fn effort(&self) -> Effort {
        self.settings.effort
    }

    pub(crate) fn queue(&mut self) -> &mut Queue {
        &mut self.sampler.queue
    }

    pub(crate) fn kernel(&self, wgsl: Wgsl, aliases: Aliases<'_>) -> Result<Kernel> {
        self.sampler.queue.kernels().get(wgsl, aliases)
    }

    /// A workgroup size that fills any GPU's cores.
    pub(crate) fn workgroup(&self) -> u32 {
        1 << self.gpu.limits().max_compute_invocations_per_workgroup.min(256).ilog2()
    }

    /// What a probe keeps from round to round, found by its type.
    pub(crate) fn notes<T: Default + 'static>(&mut self) -> &mut T {
        let notes = self.notes.entry(TypeId::of::<T>()).or_insert_with(|| Box::new(T::default()));
        notes.downcast_mut().expect("each is stored under its own type")
    }

    /// The moment when `fraction` of the probe's remaining time is gone.
    pub(crate) fn share(&self, fraction: f64) -> Instant {
        let now = Instant::now();
        now + self.deadline.saturating_duration_since(now).mul_f64(fraction)
    }

    /// Adds samples of `xs`, in `fraction` of the probe's remaining time, and gives the curve of all so far.
    pub(crate) fn sample(
        &mut self,
        id: &str,
        benchmark: &mut dyn Benchmark,
        xs: &[u64],
        fraction: f64,
    ) -> Result<Curve> {
        let request = SampleRequest { id, xs, deadline: self.share(fraction), checks: true };
        let sweep = self.sweeps.entry(id.into()).or_default();
        self.sampler.sample(sweep, benchmark, &request)?;
        let points = self.sampler.estimates(sweep, xs).into_iter().map(|(x, estimate)| Point { x, estimate });
        let unit = xs.first().map_or("", |x| benchmark.quantity(*x).unit());
        Ok(Curve { id: id.into(), x_unit: benchmark.x_unit().into(), unit: unit.into(), points: points.collect() })
    }

    /// A rough figure from the fewest samples, which are neither checked nor kept.
    pub(crate) fn try_out(&mut self, id: &str, benchmark: &mut dyn Benchmark, x: u64) -> Result<Option<Estimate>> {
        let mut sweep = Sweep::default();
        self.sampler.sample(
            &mut sweep,
            benchmark,
            &SampleRequest { id, xs: &[x], deadline: Instant::now(), checks: false },
        )?;
        Ok(self.sampler.estimates(&sweep, &[x]).pop().map(|(_, estimate)| estimate))
    }

    /// Drops the samples of `id`, whose work has changed.
    pub(crate) fn forget(&mut self, id: &str) {
        self.sweeps.remove(id);
    }

    /// [`Self::sample`], and the curve becomes part of the map.
    pub(crate) fn sweep(
        &mut self,
        id: &str,
        benchmark: &mut dyn Benchmark,
        xs: impl IntoIterator<Item = u64>,
        fraction: f64,
    ) -> Result<Curve> {
        let curve = self.sample(id, benchmark, &Vec::from_iter(xs), fraction)?;
        if let Some(&Point { x, .. }) = curve.points.last() {
            self.found.curves.push(curve.clone());
            if self.observer.wants_workloads() {
                self.offer(&format!("{id}/{x}"), benchmark, x)?;
            }
        }
        Ok(curve)
    }

    /// Takes the one figure at `x`.
    pub(crate) fn measure(&mut self, id: &str, benchmark: &mut dyn Benchmark, x: u64, fraction: f64) -> Result<()> {
        let curve = self.sample(id, benchmark, &[x], fraction)?;
        self.report(id, &curve.unit, curve.estimate(x), None);
        self.offer(id, benchmark, x)
    }

    /// Takes several figures turn and turn about, so that their ratios hold on a noisy machine. Each has its id, its
    /// benchmark and its point.
    pub(crate) fn measure_together(&mut self, all: Vec<(&str, &mut dyn Benchmark, u64)>, fraction: f64) -> Result<()> {
        let ids: Vec<&str> = all.iter().map(|(id, ..)| *id).collect();
        let mut rivals = Rivals::new(all.into_iter().map(|(_, benchmark, x)| (benchmark as _, x)).collect());
        let curve = self.sample(&ids.join(" or "), &mut rivals, &Vec::from_iter(0..ids.len() as u64), fraction)?;
        for (id, x) in ids.into_iter().zip(0..) {
            self.report(id, rivals.quantity(x).unit(), curve.estimate(x), None);
            self.offer(id, &mut rivals, x)?;
        }
        Ok(())
    }

    /// Shows the observer the work behind a figure, once in a run.
    pub(crate) fn offer(&mut self, id: &str, benchmark: &mut dyn Benchmark, x: u64) -> Result<()> {
        if self.sampler.round > 0 {
            return Ok(());
        }
        let start = Instant::now();
        let quantity = benchmark.quantity(x);
        self.observer.workload(id, quantity, &mut Awaited::new(benchmark, x, &mut self.sampler.queue))?;
        self.observed += start.elapsed();
        self.deadline += start.elapsed();
        Ok(())
    }

    pub(crate) fn report(&mut self, id: &str, unit: &str, estimate: Option<Estimate>, method: Option<String>) {
        let Some(estimate) = estimate else {
            return self.skip(id, "the work was too short to tell from its fixed costs");
        };
        self.found.measurements.push(Measurement {
            id: id.into(),
            unit: unit.into(),
            estimate,
            method,
            shape: None,
            array_bytes: None,
            issue_bound: false,
        });
    }

    /// Says how the figure `id` was reached.
    pub(crate) fn describe(&mut self, id: &str, method: String) {
        if let Some(measurement) = self.found.measurements.iter_mut().find(|measurement| measurement.id == id) {
            measurement.method = Some(method);
        }
    }

    /// Says which shape of kernel reached the figure `id`, and on arrays of what size.
    pub(crate) fn describe_kernel(&mut self, id: &str, shape: String, array_bytes: u64) {
        if let Some(measurement) = self.found.measurements.iter_mut().find(|measurement| measurement.id == id) {
            measurement.method = Some(format!("{shape}, over arrays of {}", crate::hardware::Bytes(array_bytes)));
            measurement.shape = Some(shape);
            measurement.array_bytes = Some(array_bytes);
        }
    }

    /// Reports a curve's point as a figure of its own.
    pub(crate) fn adopt(&mut self, id: &str, curve: &Curve, point: Option<&Point>) {
        let Some(&Point { x, estimate }) = point else { return self.skip(id, "its curve has no point there") };
        self.report(id, &curve.unit, Some(estimate), Some(format!("{} at {x} {}", curve.id, curve.x_unit)));
    }

    pub(crate) fn conclude(&mut self, id: &str, value: Option<f64>, unit: &str) {
        self.found.conclusions.push(Conclusion { id: id.into(), value, unit: unit.into() });
    }

    /// Concludes how many times one figure is the other, if both were measured well enough.
    pub(crate) fn compare(&mut self, id: &str, figure: Option<Estimate>, other: Option<Estimate>) {
        match figure.zip(other).map(|(figure, other)| effects::ratio(figure, other)) {
            Some(Ratio::Times(ratio)) => self.conclude(id, Some(ratio), "x"),
            Some(Ratio::Equal) => self.conclude(id, None, "x"),
            Some(Ratio::Unknown) => self.skip(id, "the samples are too few or too scattered to tell"),
            None => {}
        }
    }

    /// A figure that this probe has reported.
    pub(crate) fn estimate(&self, id: &str) -> Option<Estimate> {
        self.found.measurements.iter().find(|measurement| measurement.id == id).map(|measurement| measurement.estimate)
    }

    /// The caches in a curve of latency against working set.
    pub(crate) fn levels_of(&self, curve: &Curve) -> Levels {
        let mut levels = match self.settings.tuning.runs_on_cpu() {
            true => levels::detect_on_cpu(&curve.pairs()),
            false => levels::detect(&curve.pairs(), self.map.adapter.vendor),
        };
        levels.weigh_evidence(&curve.points);
        levels
    }

    /// Concludes the size of the first cache in a latency curve, unless noise could have made its step.
    pub(crate) fn conclude_first_cache(&mut self, id: &str, curve: &Curve) {
        let levels = self.levels_of(curve);
        match levels.steps().first() {
            Some(first) if !levels.caches.contains(first) => self.skip(id, "its curve was too noisy"),
            first => self.conclude(id, first.map(|cache| cache.bytes as f64), "bytes"),
        }
    }

    pub(crate) fn skip(&mut self, id: &str, reason: impl Into<String>) {
        self.found.skipped.push(Skipped { id: id.into(), reason: reason.into() });
    }
}

/// The error that lists a probe as skipped.
pub(crate) fn unsupported<T>(reason: &str) -> Result<T> {
    Err(Error::Unsupported(reason.into()))
}
