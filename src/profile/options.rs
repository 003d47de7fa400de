//! The choices that a caller has in profiling.

use std::time::Duration;

use super::result::{Finding, Rule, Severity};
use crate::gpu::AdapterInfo;
use crate::hardware::{Architecture, Banks, GpuModel};
use crate::model::CacheState;
use crate::probe::Map;

const DEFAULT_PATIENCE: Duration = Duration::from_secs(5);

/// How to profile.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whose rules to count by. By default the adapter's own, or else a recent one of its maker's, or else `sm_90`.
    pub arch: Option<Architecture>,
    /// The GPUs to predict for. The first also gives the default `arch`, and the gains of advice. By default the
    /// adapter's own model, or one that fits `arch`.
    pub gpus: Vec<GpuModel>,
    /// What predictions take the caches to hold at the start.
    pub caches: CacheState,
    /// Check every workgroup however long it takes, and make whatever is [`Rule::Incomplete`] an error.
    pub exact: bool,
    /// Otherwise, about how long checking may take on two cores. A larger launch is sampled, the same way on any machine.
    pub patience: Duration,
    /// Findings to drop: all of a rule, or only those about one variable.
    pub allow: Vec<(Rule, Option<String>)>,
    /// Rules whose advice and notes count as an error.
    pub deny: Vec<Rule>,
    /// Variables that hold made-up data, which findings then name as a possible cause.
    pub generated: Vec<String>,
    /// Those of them whose size is made up too, so that it means nothing if parts go unwritten.
    pub filled: Vec<String>,
    /// A map of this adapter: it gives the peak rate, and the banks where none are published.
    pub map: Option<Map>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            arch: None,
            gpus: Vec::new(),
            caches: CacheState::default(),
            exact: false,
            patience: DEFAULT_PATIENCE,
            allow: Vec::new(),
            deny: Vec::new(),
            generated: Vec::new(),
            filled: Vec::new(),
            map: None,
        }
    }
}

impl Options {
    pub(super) fn chosen_arch(&self) -> Option<Architecture> {
        self.arch.clone().or_else(|| self.gpus.first().map(GpuModel::architecture))
    }

    pub(super) fn models(&self, adapter: &AdapterInfo, arch: &Architecture) -> Vec<GpuModel> {
        if !self.gpus.is_empty() {
            return self.gpus.clone();
        }
        let own = GpuModel::of_adapter(&adapter.name).filter(|_| self.arch.is_none()).cloned();
        Vec::from_iter(own.or_else(|| GpuModel::typical_of(arch)))
    }

    /// `compiled_lanes` is the warp size that the adapter's driver chose for the kernel, where it tells.
    pub(super) fn architecture(&self, adapter: &AdapterInfo, compiled_lanes: Option<u32>) -> Architecture {
        let mut arch = self.chosen_arch().unwrap_or_else(|| {
            let own =
                Architecture::of_adapter(&adapter.name).unwrap_or_else(|| Architecture::typical_of(adapter.vendor));
            own.with_lanes(compiled_lanes.unwrap_or(0))
        });
        let measured =
            self.map.as_ref().filter(|map| map.adapter.vendor == arch.vendor).and_then(|map| map.value("shared.banks"));
        let measured = measured.map(|count| count as u32).filter(|count| count.is_power_of_two() && *count <= 64);
        arch.banks = arch.banks.or(measured.map(Banks::new));
        arch
    }

    pub(super) fn judge(&self, findings: &mut Vec<Finding>) {
        let is_allowed = |f: &Finding| {
            self.allow.iter().any(|(rule, variable)| *rule == f.rule && (variable.is_none() || *variable == f.variable))
        };
        findings.retain(|finding| !is_allowed(finding));
        for finding in findings {
            if (finding.rule == Rule::Incomplete && self.exact) || self.deny.contains(&finding.rule) {
                finding.severity = Severity::Error;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::AdapterKind;
    use crate::hardware::Vendor;

    fn card(name: &str) -> AdapterInfo {
        AdapterInfo {
            name: name.into(),
            vendor: Vendor::identify(0, name),
            kind: AdapterKind::Discrete,
            backend: "vulkan".into(),
            driver: String::new(),
        }
    }

    #[test]
    fn the_default_rules_are_the_adapters_at_the_width_that_its_driver_compiles() {
        let chosen = |name: &str, lanes, arch: Option<&str>| {
            let options = Options { arch: arch.map(|arch| arch.parse().unwrap()), ..Options::default() };
            options.architecture(&card(name), lanes).name
        };
        assert_eq!(chosen("AMD Radeon RX 6800 (RADV NAVI21)", Some(64), None), "gfx1030-wave64");
        assert_eq!(chosen("AMD Radeon RX 6800 (RADV NAVI21)", Some(64), Some("rdna2")), "gfx1030");
        assert_eq!(chosen("AMD Radeon 8060S", None, None), "gfx1100");
    }

    #[test]
    fn a_card_is_predicted_by_its_own_model_unless_an_architecture_is_chosen() {
        let adapter = card("NVIDIA GeForce RTX 4090");
        let predicted_on = |options: Options| {
            let models = options.models(&adapter, &options.architecture(&adapter, None));
            Vec::from_iter(models.into_iter().map(|model| model.name))
        };
        assert_eq!(predicted_on(Options::default()), ["RTX4090"]);
        assert_eq!(predicted_on(Options { arch: Some("sm_90".parse().unwrap()), ..Options::default() }), ["H100-SXM"]);
    }
}
