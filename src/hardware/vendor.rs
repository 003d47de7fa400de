//! GPU makers.

use serde::{Deserialize, Serialize};

/// Who designed a GPU. It settles how caches are named and grouped, never their sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "company names")]
pub enum Vendor {
    Nvidia,
    Amd,
    Intel,
    Apple,
    Qualcomm,
    Arm,
    Imagination,
    Broadcom,
    #[default]
    Other,
}

impl Vendor {
    /// From a PCI vendor id or, as Metal and GL leave that blank, from the adapter's name.
    pub fn identify(pci_id: u32, adapter_name: &str) -> Self {
        const KNOWN: [(Vendor, u32, &[&str]); 8] = [
            (Vendor::Nvidia, 0x10de, &["nvidia", "geforce"]),
            (Vendor::Amd, 0x1002, &["amd", "radeon"]),
            (Vendor::Intel, 0x8086, &["intel"]),
            (Vendor::Apple, 0x106b, &["apple"]),
            (Vendor::Qualcomm, 0x5143, &["adreno"]),
            (Vendor::Arm, 0x13b5, &["mali"]),
            (Vendor::Imagination, 0x1010, &["powervr"]),
            (Vendor::Broadcom, 0x14e4, &["v3d"]),
        ];
        let name = adapter_name.to_lowercase();
        let by_id = KNOWN.iter().find(|(_, id, _)| *id == pci_id);
        let by_name = || KNOWN.iter().find(|(_, _, words)| words.iter().any(|word| name.contains(word)));
        by_id.or_else(by_name).map_or(Self::Other, |(vendor, ..)| *vendor)
    }
}
