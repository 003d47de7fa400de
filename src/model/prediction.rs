//! What is predicted of a kernel on one GPU.

use serde::{Deserialize, Serialize};

use super::demand::{CacheState, Demand};
use super::hierarchy::Traffic;
use super::timing::Unit;
use crate::hardware::GpuModel;

/// A kernel's launches on one GPU. Nothing in it is measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Prediction {
    /// The model's name.
    pub gpu: String,
    /// Of all the launches.
    pub seconds: f64,
    /// The unit that is busy for longest.
    pub bottleneck: Unit,
    /// Hit rates and traffic.
    #[serde(flatten)]
    pub figures: CacheFigures,
    /// What the caches held at the start of each launch.
    pub caches: CacheState,
    /// Each unit that has any work.
    pub units: Vec<UnitShare>,
    /// Arithmetic against DRAM traffic.
    pub roofline: Roofline,
    /// Machine instructions, each of one warp.
    pub instructions: f64,
    /// The share of their lanes that are active.
    pub lanes_in_use: f64,
    /// An estimate, for one invocation.
    pub registers: u32,
    /// Workgroups on an SM at once.
    pub blocks_per_sm: u32,
    /// Each source line that reaches the caches.
    pub lines: Vec<LinePrediction>,
    /// The model's mean error on published measurements, as a share of the time.
    pub mean_error: f64,
    /// How this case lies outside those measurements.
    pub caveats: Vec<String>,
}

/// What loads find in the caches, and what reaches main memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CacheFigures {
    /// The share of the sectors that loads ask of L1 and find there, if they ask for any.
    pub l1_hit: Option<f64>,
    /// Likewise for what L1 then asks of L2.
    pub l2_hit: Option<f64>,
    /// What loads ask of L1, in whole sectors.
    pub l1_read_bytes: u64,
    /// What L1 asks of L2.
    pub l2_read_bytes: u64,
    /// What L2 lacks of that.
    pub l2_missed_bytes: u64,
    /// What comes from main memory.
    pub dram_read_bytes: u64,
    /// What reaches it before the launch ends.
    pub dram_write_bytes: u64,
}

/// One source line's part of a [`Prediction`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct LinePrediction {
    /// The original file.
    pub file: String,
    /// From 1.
    pub line: u32,
    /// Of its accesses together.
    #[serde(flatten)]
    pub figures: CacheFigures,
}

/// How busy one unit is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct UnitShare {
    /// Which.
    pub unit: Unit,
    /// The share of its peak that it reaches: the time that it would take alone, over the kernel's.
    pub share: f64,
}

/// The two limits that no kernel passes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Roofline {
    /// The kernel's operations on floats. A multiply-add is two.
    pub flops: f64,
    /// The GPU's peak, in `f32`.
    pub peak_gflop_per_s: f64,
    /// What its DRAM sustains.
    pub dram_gb_per_s: f64,
}

impl CacheFigures {
    fn of(traffic: &Traffic) -> Self {
        let mut figures = Self::default();
        figures.add(Self {
            l1_read_bytes: traffic.l1_bytes.max(traffic.l2_read_bytes).round() as u64,
            l2_read_bytes: traffic.l2_read_bytes.round() as u64,
            l2_missed_bytes: traffic.l2_missed_bytes.round() as u64,
            dram_read_bytes: traffic.dram_read_bytes.round() as u64,
            dram_write_bytes: traffic.dram_write_bytes.round() as u64,
            ..Self::default()
        });
        figures
    }

    fn repeat(&mut self, times: f64) {
        let Self { l1_read_bytes, l2_read_bytes, l2_missed_bytes, dram_read_bytes, dram_write_bytes, .. } = self;
        for bytes in [l1_read_bytes, l2_read_bytes, l2_missed_bytes, dram_read_bytes, dram_write_bytes] {
            *bytes = (*bytes as f64 * times).round() as u64;
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        let hit_rate = |missed: u64, asked: u64| (asked > 0).then(|| 1.0 - missed as f64 / asked as f64);
        self.l1_read_bytes = self.l1_read_bytes.saturating_add(other.l1_read_bytes);
        self.l2_read_bytes = self.l2_read_bytes.saturating_add(other.l2_read_bytes);
        self.l2_missed_bytes = self.l2_missed_bytes.saturating_add(other.l2_missed_bytes);
        self.dram_read_bytes = self.dram_read_bytes.saturating_add(other.dram_read_bytes);
        self.dram_write_bytes = self.dram_write_bytes.saturating_add(other.dram_write_bytes);
        self.l1_hit = hit_rate(self.l2_read_bytes, self.l1_read_bytes);
        self.l2_hit = hit_rate(self.l2_missed_bytes, self.l2_read_bytes);
    }
}

fn busiest(units: &[UnitShare]) -> Unit {
    units.iter().max_by(|a, b| a.share.total_cmp(&b.share)).map_or(Unit::Launch, |busiest| busiest.unit)
}

impl Demand {
    /// `model` is the one that it was made for, or differs from that only in its rates, latencies and fit.
    pub fn predict(&self, model: &GpuModel) -> Prediction {
        let timing = self.timing(model);
        let units = timing.units.iter().map(|&(unit, seconds)| UnitShare { unit, share: seconds / timing.seconds });
        let units = Vec::from_iter(units);
        let instructions = self.operations.instructions();
        let untested = (!model.is_validated).then(|| "no measurement of this GPU has tested the model".into());
        Prediction {
            gpu: model.name.clone(),
            seconds: timing.seconds,
            bottleneck: busiest(&units),
            figures: CacheFigures::of(&self.traffic()),
            caches: self.caches,
            units,
            roofline: Roofline {
                flops: self.lane_operations.flops.round(),
                peak_gflop_per_s: 2.0 * model.issue.float_lanes * f64::from(model.sms) * model.clock_mhz / 1e3,
                dram_gb_per_s: model.dram.gb_per_s,
            },
            instructions: instructions.round(),
            lanes_in_use: self.lane_operations.instructions() / f64::from(self.lanes) / instructions.max(1.0),
            registers: self.block.registers.unwrap_or(0),
            blocks_per_sm: self.resident,
            lines: Vec::new(),
            mean_error: model.fit.mean_error,
            caveats: untested.into_iter().chain(self.caveats.iter().cloned()).collect(),
        }
    }

    /// As [`Demand::predict`], with the lines that `line_of` gives for the sites.
    pub(crate) fn predict_by_line(&self, model: &GpuModel, line_of: impl Fn(usize) -> (String, u32)) -> Prediction {
        let mut prediction = self.predict(model);
        for (index, site) in self.sites.iter().enumerate().filter(|(_, site)| site.traffic.requests > 0.0) {
            let (file, line) = line_of(index);
            // A load that was joined to another is a hit, as far as its own line goes.
            let figures = CacheFigures::of(&Traffic { l1_bytes: site.traffic.l1_bytes, ..self.issued_traffic(site) });
            prediction.lines.push(LinePrediction { file, line, figures });
        }
        prediction.join_lines();
        prediction
    }
}

impl Prediction {
    fn join_lines(&mut self) {
        self.lines.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        self.lines.dedup_by(|later, line| {
            let is_same = later.line == line.line && later.file == line.file;
            if is_same {
                line.figures.add(later.figures);
            }
            is_same
        });
    }

    /// Makes it that of `times` such launches.
    pub(crate) fn repeat(&mut self, times: f64) {
        self.seconds *= times;
        self.instructions *= times;
        self.roofline.flops *= times;
        self.figures.repeat(times);
        self.lines.iter_mut().for_each(|line| line.figures.repeat(times));
    }

    /// Adds a later launch on the same GPU.
    pub(crate) fn merge(&mut self, later: Self) {
        let seconds = self.seconds + later.seconds;
        self.units.iter_mut().for_each(|own| own.share *= self.seconds / seconds);
        for UnitShare { unit, share } in later.units {
            let share = share * later.seconds / seconds;
            match self.units.iter_mut().find(|own| own.unit == unit) {
                Some(own) => own.share += share,
                None => self.units.push(UnitShare { unit, share }),
            }
        }
        self.seconds = seconds;
        self.bottleneck = busiest(&self.units);
        self.figures.add(later.figures);
        self.roofline.flops += later.roofline.flops;
        let active_lanes = self.lanes_in_use * self.instructions + later.lanes_in_use * later.instructions;
        self.instructions += later.instructions;
        self.lanes_in_use = active_lanes / self.instructions.max(1.0);
        self.lines.extend(later.lines);
        self.join_lines();
        let new_caveats = Vec::from_iter(later.caveats.into_iter().filter(|caveat| !self.caveats.contains(caveat)));
        self.caveats.extend(new_caveats);
    }
}
