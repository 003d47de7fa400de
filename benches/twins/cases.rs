//! The published measurements in `cases.tsv`.

use std::collections::BTreeMap;

use gpumem::hardware::GpuModel;

pub struct Case {
    pub id: &'static str,
    pub family: &'static str,
    pub gpu: &'static str,
    parameters: BTreeMap<&'static str, &'static str>,
    pub quantity: &'static str,
    pub measured: f64,
}

pub fn all() -> Vec<Case> {
    let case = |line: &'static str| {
        let [id, family, gpu, parameters, quantity, value, _source] = Vec::from_iter(line.split('\t'))[..] else {
            panic!("a row has seven columns: {line}");
        };
        let parameters = parameters.split("; ").filter_map(|parameter| parameter.split_once('=')).collect();
        Case { id, family, gpu, parameters, quantity, measured: value.parse().unwrap() }
    };
    include_str!("cases.tsv").lines().skip(1).map(case).collect()
}

impl Case {
    /// Empty if it has no such parameter.
    pub fn text(&self, key: &str) -> &'static str {
        self.parameters.get(key).copied().unwrap_or_default()
    }

    /// 0 if it has no such parameter.
    pub fn number(&self, key: &str) -> u64 {
        self.extent(key)[0]
    }

    /// A parameter such as `32x8`.
    pub fn extent(&self, key: &str) -> [u64; 3] {
        let mut counts = self.text(key).split('x').map(|count| count.parse().unwrap_or(0));
        std::array::from_fn(|_| counts.next().unwrap_or(1))
    }

    /// Whether it tests the model. A row that gave a GPU's file a figure cannot, and the other counters are not ours.
    pub fn is_test(&self) -> bool {
        let is_other_counter = self.quantity.ends_with("_hit") && !self.text("scope").ends_with("_sectors");
        self.text("role") != "calibration" && !is_other_counter
    }

    /// Grade C has a known flaw.
    pub fn is_sound(&self) -> bool {
        self.text("grade") != "C"
    }

    pub fn is_timed(&self) -> bool {
        ["seconds", "GB/s", "GFLOP/s"].contains(&self.quantity)
    }

    /// The GPU as the source ran it.
    pub fn model(&self) -> GpuModel {
        let mut model = GpuModel::named(self.gpu).unwrap();
        model.max_blocks_per_sm = self.text("blocks_per_sm").parse().ok();
        model.clock_mhz = self.text("clock_mhz").parse().unwrap_or(model.clock_mhz);
        model
    }
}
