//! A map as a model, so that a GPU which was measured once can be predicted for anywhere.

use super::Map;
use super::levels::Cache;
use crate::gpu::Tuning;
use crate::hardware::{Architecture, GpuModel, KIB, L3Cache, ModelError};

/// No SM's own cache is larger.
const MOST_L1_BYTES: u64 = 512 * KIB;
/// Stands in for a maker of whom there is no model. Like most of those, it shares the host's memory.
const OTHER_MAKERS: &str = "m2pro";

impl Map {
    /// What the map did not measure, such as the clock, is borrowed from the nearest built-in GPU.
    pub fn to_model(&self) -> Result<GpuModel, ModelError> {
        let name = &self.adapter.name;
        if Tuning::of(self.adapter.kind).runs_on_cpu() {
            return Err(ModelError(format!("{name} is a software adapter, so its map tells nothing of any GPU")));
        }
        if self.simulated {
            return Err(ModelError(format!(
                "the map of {name} holds no measurement; use the model that it was made from"
            )));
        }
        let lacking =
            |what: &str| ModelError(format!("the map of {name} lacks {what}; take a whole one, with `gpumem --json`"));
        let needed = |id: &str| self.value(id).ok_or_else(|| lacking(&format!("`{id}`")));
        let caches = &self.levels.caches;
        let mut outer = caches.iter().filter(|cache| cache.bytes > MOST_L1_BYTES || cache.name == "L2");
        let l2 = outer.next().ok_or_else(|| lacking("a cache that SMs share"))?;

        let base = self.nearest_model()?;
        let mut model = base.lent_to(name);
        if let Some(arch) = Architecture::of_adapter(name) {
            model.banks = arch.banks.map_or(model.banks, |banks| banks.count);
            model.arch = arch.name;
        }
        let cycles_a_ns = model.clock_mhz / 1e3;
        let cycles = |id: &str| self.value(id).map(|ns| ns * cycles_a_ns);
        let bandwidth = |cache: &Cache| self.value(&cache.id("bandwidth"));
        model.sms = needed("launch.multiprocessors")? as u32;
        model.banks = self.value("shared.banks").map_or(model.banks, |banks| banks as u32);
        model.launch.overhead_ns = self.value("launch.empty").unwrap_or(model.launch.overhead_ns);
        model.shared.latency_cycles = cycles("shared.latency").unwrap_or(model.shared.latency_cycles);
        if let Some(l1) = caches.first().filter(|first| first.bytes < l2.bytes) {
            model.l1.bytes = l1.bytes;
            model.l1.latency_cycles = l1.latency * cycles_a_ns;
        }
        model.l2.bytes = l2.bytes;
        model.l2.latency_cycles = l2.latency * cycles_a_ns;
        model.l2.parts = 1 + u32::from(l2.far_latency.is_some());
        model.l2.gb_per_s = bandwidth(l2).unwrap_or(base.l2.gb_per_s);
        model.l2.write_gb_per_s *= model.l2.gb_per_s / base.l2.gb_per_s;
        model.l3 = outer.next_back().and_then(|l3| {
            Some(L3Cache { bytes: l3.bytes, latency_cycles: l3.latency * cycles_a_ns, gb_per_s: bandwidth(l3)? })
        });
        let [read, write, copy] = [needed("global.read")?, needed("global.write")?, needed("global.copy")?];
        model.dram.gb_per_s = read;
        model.dram.write_ratio = write / read;
        model.dram.mixed_ratio = (copy * (read.recip() + write.recip()) / 2.0).min(1.0);
        model.dram.latency_cycles = cycles("global.latency").unwrap_or(model.dram.latency_cycles);
        // On the map's second plateau, half of the loads hit in the far part and half reach DRAM.
        let far_cycles =
            |plateau_ns: f64| (2.0 * plateau_ns * cycles_a_ns - model.dram.latency_cycles).max(model.l2.latency_cycles);
        model.l2.far_latency_cycles = l2.far_latency.map(far_cycles);
        let mut model = model.with_source_of_changes(&base, "from its map")?;
        // An L2 that is little larger than L1 has no rate of its own to measure. It stays marked as borrowed.
        if bandwidth(l2).is_none() {
            let sm_ratio = f64::from(model.sms) / f64::from(base.sms);
            model.l2.gb_per_s *= sm_ratio;
            model.l2.write_gb_per_s *= sm_ratio;
        }
        Ok(model)
    }

    fn nearest_model(&self) -> Result<GpuModel, ModelError> {
        let arch = Architecture::of_adapter(&self.adapter.name)
            .unwrap_or_else(|| Architecture::typical_of(self.adapter.vendor));
        let of_maker = || GpuModel::typical_of(&arch).filter(|_| arch.vendor == self.adapter.vendor);
        let nearest = GpuModel::of_adapter(&self.adapter.name).cloned().or_else(of_maker);
        nearest.map_or_else(|| GpuModel::named(OTHER_MAKERS), Ok)
    }
}
