//! What vendors publish about their chips. Nothing here feeds a measurement.
//!
//! NVIDIA's figures are from `cuda_occupancy.h` 12.9, CCCL's `arch_traits.h` and the occupancy calculator;
//! AMD's from LLVM's `AMDGPUBaseInfo.cpp`; Intel's banks from the oneAPI GPU Optimization Guide.

use super::{Banks, Vendor};

/// A family of chips that share their rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Architecture {
    /// Such as `sm_90` or `gfx1100`.
    pub name: String,
    /// Its maker.
    pub vendor: Vendor,
    /// Invocations that run in step: CUDA's warp size.
    pub lanes: u32,
    /// The least that one request moves between global memory and an SM.
    pub sector_bytes: u32,
    /// `None` where they are not published.
    pub banks: Option<Banks>,
    pub(super) sm: Option<Multiprocessor>,
}

/// What the blocks on one SM share. On AMD that is a CU, or on RDNA a WGP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Multiprocessor {
    pub(super) warps: u32,
    pub(super) blocks: u32,
    /// AMD's limit on blocks comes from its barriers, which a block of one warp does not need.
    pub(super) lone_warps_are_free: bool,
    /// A warp's registers all lie in one partition.
    pub(super) partitions: u32,
    pub(super) registers: u32,
    pub(super) registers_a_block: u32,
    pub(super) registers_a_thread: u32,
    /// A warp is given registers in multiples of this.
    pub(super) register_unit: u32,
    /// The sizes that shared memory can take from L1, ascending.
    pub(super) carveouts_kib: &'static [u32],
    pub(super) shared_a_block_bytes: u32,
    pub(super) shared_unit_bytes: u32,
    /// What the CUDA driver adds to each block's shared memory.
    pub(super) reserved_bytes: u32,
}

const RDNA_SHARED_KIB: &[u32] = &[128];
const TO_100: &[u32] = &[0, 8, 16, 32, 64, 100];
const TO_164: &[u32] = &[0, 8, 16, 32, 64, 100, 132, 164];
const TO_228: &[u32] = &[0, 8, 16, 32, 64, 100, 132, 164, 196, 228];

/// Compute capabilities, then warps and blocks an SM, and the sizes of its shared memory.
const NVIDIA: &[(&[u32], u32, u32, &[u32])] = &[
    (&[35], 64, 16, &[16, 32, 48]),
    (&[37], 64, 16, &[80, 96, 112]),
    (&[50, 53, 60, 62], 64, 32, &[64]),
    (&[52, 61], 64, 32, &[96]),
    (&[70, 72], 64, 32, &[0, 8, 16, 32, 64, 96]),
    (&[75], 32, 16, &[32, 64]),
    (&[80], 64, 32, TO_164),
    (&[86, 88], 48, 16, TO_100),
    (&[87], 48, 16, TO_164),
    (&[89, 120, 121], 48, 24, TO_100),
    (&[90, 100, 103], 64, 32, TO_228),
    (&[101, 110], 48, 24, TO_228),
];

/// Chips, then lanes, waves a SIMD, and a SIMD's vector registers with their unit.
const AMD: &[(&[&str], u32, u32, u32, u32)] = &[
    (&["gfx900", "gfx906", "gfx908"], 64, 10, 256, 4),
    (&["gfx90a", "gfx942"], 64, 8, 512, 8),
    (&["gfx1010", "gfx1011", "gfx1012"], 32, 20, 1024, 8),
    (&["gfx1030", "gfx1031", "gfx1032", "gfx1034", "gfx1102", "gfx1103"], 32, 16, 1024, 16),
    (&["gfx1100", "gfx1101", "gfx1200", "gfx1201"], 32, 16, 1536, 24),
];

const FAMILIES: &[(&str, &str)] = &[
    ("nvidia", "sm_90"),
    ("amd", "gfx1100"),
    ("rdna", "gfx1100"),
    ("rdna1", "gfx1010"),
    ("rdna2", "gfx1030"),
    ("rdna3", "gfx1100"),
    ("rdna4", "gfx1201"),
    ("cdna", "gfx942"),
    ("cdna1", "gfx908"),
    ("cdna2", "gfx90a"),
    ("cdna3", "gfx942"),
];

/// Words of adapters' names that settle the architecture. The first match counts. A last word that ends in `*` may
/// go on, as `30*` does in `3080`. Mesa adds the chip's code name.
const PRODUCTS: &[(&str, &[&str])] = &[
    ("sm_61", &["gtx 10*", "titan xp", "tesla p4", "tesla p40", "quadro p*"]),
    ("sm_60", &["p100"]),
    ("sm_70", &["v100*", "gv100", "titan v"]),
    ("sm_89", &["ada generation", "geforce rtx 40*", "l4", "l40*", "l20"]),
    ("sm_86", &["geforce rtx 2050", "geforce rtx 30*", "nvidia rtx a*", "nvidia a2"]),
    ("sm_86", &["nvidia a10", "nvidia a10g", "nvidia a16", "nvidia a40"]),
    ("sm_75", &["geforce rtx 20*", "gtx 16*", "tesla t4", "quadro rtx", "titan rtx"]),
    ("sm_80", &["nvidia a100", "nvidia a800", "nvidia a30"]),
    ("sm_90", &["h100", "h200", "gh200", "h800", "h20"]),
    ("sm_100", &["b200", "gb200"]),
    ("sm_120", &["geforce rtx 50*", "nvidia rtx pro"]),
    ("gfx1010", &["navi10", "rx 5700", "rx 5600"]),
    ("gfx1030", &["navi21", "navi22", "navi23", "navi24", "rx 69*", "rx 68*", "rx 67*", "rx 66*", "rx 65*", "rx 6400"]),
    ("gfx1030", &["vangogh", "rembrandt", "radeon 680m", "radeon 660m"]),
    ("gfx1102", &["navi33", "rx 76*", "rx 7700s"]),
    ("gfx1100", &["navi31", "navi32", "rx 79*", "rx 78*", "rx 7700", "pro w7900", "pro w7800"]),
    ("gfx1103", &["phoenix*", "radeon 780m", "radeon 760m", "radeon 740m"]),
    ("gfx1201", &["navi48", "navi44", "rx 9070", "rx 9060"]),
    ("gfx90a", &["mi210", "mi250*"]),
    ("gfx942", &["mi300*", "mi325*"]),
    ("intel", &["intel"]),
    ("apple", &["apple"]),
];

pub(super) fn words_of(lowercase_name: &str) -> Vec<&str> {
    lowercase_name.split(|c: char| !c.is_alphanumeric()).filter(|word| !["", "tm"].contains(word)).collect()
}

/// Whether `words` hold those of a product, written as in [`PRODUCTS`], side by side.
pub(super) fn names_product(words: &[&str], product: &str) -> bool {
    let wanted: Vec<&str> = product.split(' ').collect();
    let fits = |(word, wanted): (&&str, &&str)| match wanted.strip_suffix('*') {
        Some(start) => word.starts_with(start),
        None => word == wanted,
    };
    words.windows(wanted.len()).any(|run| run.iter().zip(&wanted).all(fits))
}

/// A name that is no known architecture.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a known architecture. Use one of {names}, intel and apple", names = known_names())]
pub struct UnknownArchitecture(String);

fn known_names() -> String {
    let mut capabilities: Vec<u32> = NVIDIA.iter().flat_map(|row| row.0).copied().collect();
    capabilities.sort_unstable();
    let nvidia = capabilities.into_iter().map(|capability| format!("sm_{capability}"));
    let others = AMD.iter().flat_map(|row| row.0).chain(FAMILIES.iter().map(|(family, _)| family));
    nvidia.chain(others.map(ToString::to_string)).collect::<Vec<_>>().join(", ")
}

impl std::str::FromStr for Architecture {
    type Err = UnknownArchitecture;

    /// Takes `sm_86`, `8.6`, `gfx1100`, `gfx1100-wave64`, a family such as `rdna3`, `intel` or `apple`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let lower = text.trim().to_lowercase();
        let (name, wide) = lower.strip_suffix("-wave64").map_or((&*lower, false), |name| (name, true));
        let name = FAMILIES.iter().find(|(family, _)| *family == name).map_or(name, |(_, chip)| chip);
        let unpublished = |vendor, lanes, sector_bytes, banks| Self {
            name: name.into(),
            vendor,
            lanes,
            sector_bytes,
            banks,
            sm: None,
        };
        match name {
            _ if wide => Self::amd(name).map(|chip| chip.with_lanes(64)),
            "intel" => Some(unpublished(Vendor::Intel, 16, 64, Some(Banks::new(16)))),
            "apple" => Some(unpublished(Vendor::Apple, 32, 128, None)),
            _ => Self::amd(name).or_else(|| Self::nvidia(name)),
        }
        .ok_or_else(|| UnknownArchitecture(text.into()))
    }
}

impl Architecture {
    /// The architecture of the adapter called `name`, where that settles it.
    pub fn of_adapter(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let words = words_of(&name);
        let by_code_name = words.iter().find_map(|word| Self::amd(word));
        let by_product =
            PRODUCTS.iter().find(|(_, products)| products.iter().any(|product| names_product(&words, product)));
        by_code_name.or_else(|| by_product?.0.parse().ok())
    }

    /// A recent architecture of `vendor`, to stand in for one that is not known.
    pub(crate) fn typical_of(vendor: Vendor) -> Self {
        let family = match vendor {
            Vendor::Amd => "amd",
            Vendor::Intel => "intel",
            Vendor::Apple => "apple",
            _ => "nvidia",
        };
        family.parse().expect("each is in the tables")
    }

    /// The same chip with warps of `lanes`, where it has a choice: RDNA also runs waves of 64.
    pub fn with_lanes(self, lanes: u32) -> Self {
        match (self.vendor, self.lanes, lanes) {
            (Vendor::Amd, 32, 64) => Self { name: format!("{}-wave64", self.name), lanes, ..self },
            _ => self,
        }
    }

    /// Whether it is RDNA in its wider mode, and not a chip whose warps are always that wide.
    pub(crate) fn is_widened(&self) -> bool {
        self.lanes == 64 && self.sms_a_unit() > 1
    }

    /// The most shared memory that one SM has, where that is published.
    pub fn shared_per_sm_bytes(&self) -> Option<u32> {
        Some(self.sm?.carveouts_kib.last()? << 10)
    }

    /// The SMs that share the limits of occupancy: RDNA's two CUs, and otherwise one.
    pub(super) fn sms_a_unit(&self) -> u32 {
        if self.sm.is_some_and(|sm| self.vendor == Vendor::Amd && sm.carveouts_kib == RDNA_SHARED_KIB) { 2 } else { 1 }
    }

    /// The most registers that each of a block's `threads` can have, where that is published.
    pub(crate) fn most_registers(&self, threads: u32) -> Option<u32> {
        let sm = self.sm?;
        let warps = threads.div_ceil(self.lanes).next_multiple_of(4);
        let a_warp = sm.registers_a_block / warps / sm.register_unit * sm.register_unit;
        Some(sm.registers_a_thread.min(a_warp / self.lanes))
    }

    fn nvidia(name: &str) -> Option<Self> {
        let digits = name.trim_start_matches("sm").trim_start_matches("compute").trim_start_matches('_');
        let capability: u32 = digits.trim_end_matches(['a', 'f']).replace('.', "").parse().ok()?;
        let &(_, warps, blocks, carveouts_kib) = NVIDIA.iter().find(|row| row.0.contains(&capability))?;
        let reserved_bytes = if capability >= 80 { 1024 } else { 0 };
        let sm = Multiprocessor {
            warps,
            blocks,
            lone_warps_are_free: false,
            partitions: if capability == 60 { 2 } else { 4 },
            registers: if capability == 37 { 128 << 10 } else { 64 << 10 },
            registers_a_block: if [53, 62].contains(&capability) { 32 << 10 } else { 64 << 10 },
            registers_a_thread: 255,
            register_unit: 256,
            carveouts_kib,
            shared_a_block_bytes: if capability >= 70 {
                (carveouts_kib.last()? << 10) - reserved_bytes
            } else {
                48 << 10
            },
            shared_unit_bytes: if capability >= 80 { 128 } else { 256 },
            reserved_bytes,
        };
        let name = format!("sm_{capability}");
        Some(Self {
            name,
            vendor: Vendor::Nvidia,
            lanes: 32,
            sector_bytes: 32,
            banks: Some(Banks::new(32)),
            sm: Some(sm),
        })
    }

    fn amd(name: &str) -> Option<Self> {
        let &(_, lanes, waves, vgprs, unit) = AMD.iter().find(|row| row.0.contains(&name))?;
        let rdna = lanes == 32;
        let registers = 4 * vgprs * lanes;
        let sm = Multiprocessor {
            warps: 4 * waves,
            blocks: if rdna { 32 } else { 16 },
            lone_warps_are_free: true,
            partitions: 4,
            registers,
            registers_a_block: registers,
            registers_a_thread: if rdna { 256 } else { vgprs },
            register_unit: unit * lanes,
            carveouts_kib: if rdna { RDNA_SHARED_KIB } else { &[64] },
            shared_a_block_bytes: 64 << 10,
            shared_unit_bytes: 512,
            reserved_bytes: 0,
        };
        let banks = Some(Banks { crossed: !name.starts_with("gfx12"), ..Banks::new(32) });
        let sector_bytes = if rdna || name == "gfx942" { 128 } else { 64 };
        Some(Self { name: name.into(), vendor: Vendor::Amd, lanes, sector_bytes, banks, sm: Some(sm) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_as_people_type_them() {
        let name = |text: &str| text.parse::<Architecture>().map(|arch| arch.name).ok();
        for text in ["sm_86", "SM86", "8.6", " compute_86"] {
            assert_eq!(name(text).unwrap(), "sm_86");
        }
        assert_eq!(["sm_90a", "RDNA2-wave64"].map(|text| name(text).unwrap()), ["sm_90", "gfx1030-wave64"]);
        assert_eq!(["sm_91", "gfx1", "sm_90-wave64", ""].map(name), [None, None, None, None]);
        assert!(
            FAMILIES.iter().map(|row| row.1).chain(PRODUCTS.iter().map(|row| row.0)).all(|text| name(text).is_some())
        );
    }

    #[test]
    fn an_adapter_is_known_only_by_a_telling_name() {
        let of = |name| Architecture::of_adapter(name).map(|arch| arch.name).unwrap_or_default();
        for (name, expected) in [
            ("NVIDIA GeForce RTX 4090", "sm_89"),
            ("NVIDIA GeForce RTX 2050", "sm_86"),
            ("NVIDIA GeForce RTX 2060 SUPER", "sm_75"),
            ("Quadro RTX 4000", "sm_75"),
            ("NVIDIA RTX 4000 Ada Generation", "sm_89"),
            ("NVIDIA RTX A1000", "sm_86"),
            ("NVIDIA A10", "sm_86"),
            ("NVIDIA A40/PCIe/SSE2", "sm_86"),
            ("NVIDIA A100-SXM4", "sm_80"),
            ("NVIDIA L40S", "sm_89"),
            ("NVIDIA GH200 480GB", "sm_90"),
            ("AMD Radeon 780M Graphics", "gfx1103"),
            ("AMD Radeon(TM) 780M", "gfx1103"),
            ("AMD Radeon Graphics (RADV GFX1103_R1)", "gfx1103"),
            ("AMD Radeon RX 7700S", "gfx1102"),
            ("AMD Radeon RX 6900 XT (RADV NAVI21)", "gfx1030"),
            ("AMD Radeon RX 580 Series", ""),
            ("Intel(R) Arc(TM) A770 Graphics", "intel"),
            ("llvmpipe", ""),
        ] {
            assert_eq!(of(name), expected, "{name}");
        }
    }

    #[test]
    fn an_unknown_chip_is_stood_in_for_by_its_makers_own() {
        let vendors = [Vendor::Amd, Vendor::Intel, Vendor::Nvidia, Vendor::Other];
        assert_eq!(vendors.map(|vendor| Architecture::typical_of(vendor).name), ["gfx1100", "intel", "sm_90", "sm_90"]);
    }
}
