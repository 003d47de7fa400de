//! The result of `gpumem occupancy`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::csv::Tidy;
use super::document::{Describe, Part, table, word};
use crate::gpu::KernelResources;
use crate::hardware::{Bytes, Limit, Occupancy};

/// A kernel's occupancy, and what a driver's compiler said of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KernelOccupancy {
    /// How well it fills an SM.
    #[serde(flatten)]
    pub occupancy: Occupancy,
    /// Where the register count came from, if from a driver.
    pub compiled: Option<KernelResources>,
}

/// Such as `32 of 48 warps (67%), limited by registers`.
pub(super) fn summary(occupancy: &Occupancy) -> String {
    let name = |limit: &Limit| match limit {
        Limit::Warps => "warp slots",
        Limit::Blocks => "block slots",
        Limit::Registers => "registers",
        Limit::Shared => "shared memory",
    };
    let limits = occupancy.limited_by.iter().map(name).collect::<Vec<_>>().join(" and ");
    let Occupancy { warps_per_sm, max_warps_per_sm, occupancy: share, reason, .. } = occupancy;
    match reason {
        Some(reason) => format!("cannot launch: {reason}"),
        None => format!("{warps_per_sm} of {max_warps_per_sm} warps ({:.0}%), limited by {limits}", share * 100.0),
    }
}

impl Describe for KernelOccupancy {
    fn parts(&self) -> Vec<Part> {
        let o = &self.occupancy;
        let block = self.occupancy.block;
        let told = |count: Option<u32>| count.map_or_else(|| "unknown".into(), |count| count.to_string());
        let mut rows = vec![
            ["Threads".into(), block.threads.to_string()],
            ["Registers a thread".into(), told(block.registers)],
            [
                "Shared memory".into(),
                format!("{} of the SM's {}", Bytes(block.shared_bytes.into()), Bytes(o.shared_per_sm_bytes.into())),
            ],
            ["Blocks an SM".into(), o.blocks_per_sm.to_string()],
        ];
        if let Some(compiled) = &self.compiled {
            rows.push(["Compiled for".into(), compiled.device.clone()]);
            rows.push(["Spilled registers".into(), told(compiled.spills)]);
            rows.push(["Scratch bytes".into(), told(compiled.scratch_bytes)]);
        }
        let advice = match (o.launchable, o.best_threads, o.largest_threads) {
            (true, Some(best), _) if o.best_occupancy > o.occupancy => {
                format!("Blocks of {best} threads would reach {:.0}%.", o.best_occupancy * 100.0)
            }
            (true, ..) => "No other block size does better.".into(),
            (false, _, Some(largest)) => format!("The largest block that can launch has {largest} threads."),
            (false, _, None) => "No block size can launch.".into(),
        };
        let mut parts = vec![
            Part::Title(format!("{}: {}", o.arch, summary(o))),
            table(&["Block", ""], 2, rows),
            Part::Paragraph(advice),
        ];
        parts.extend(
            block.registers.is_none().then(|| {
                Part::Note("The register count is unknown, so this is an upper bound; give --registers.".into())
            }),
        );
        parts
    }

    fn tidy(&self) -> Tidy {
        let o = &self.occupancy;
        let block = self.occupancy.block;
        let limits = o.limited_by.iter().map(word).collect::<Vec<_>>().join(" ");
        Tidy {
            header: &[
                "arch",
                "threads",
                "registers",
                "shared_bytes",
                "launchable",
                "occupancy",
                "blocks_per_sm",
                "warps_per_sm",
                "limited_by",
                "best_threads",
            ],
            rows: vec![json!([
                o.arch,
                block.threads,
                block.registers,
                block.shared_bytes,
                o.launchable,
                o.occupancy,
                o.blocks_per_sm,
                o.warps_per_sm,
                limits,
                o.best_threads
            ])],
        }
    }
}
