//! Atomic additions in shared and global memory, with and without contention.

use crate::gpu::Result;
use crate::probe::Quantity;
use crate::probe::harness::context::{Context, wgsl};
use crate::probe::harness::lanes::{Spec, filling_threads};

pub(crate) fn all(context: &mut Context<'_>) -> Result<()> {
    let (gpu, workgroup) = (context.gpu, u64::from(context.workgroup()));
    // Fewer than elsewhere, as all of them may queue at one address.
    let (kernel, threads) =
        (wgsl!("atomic.wgsl").compile(gpu, &[])?, (filling_threads(gpu) / 8).max(2048).next_power_of_two());
    for (space, sharers, fraction) in [("shared", workgroup, 0.5), ("global", threads, 1.0)] {
        let spec = Spec {
            x_unit: "addresses",
            words: threads,
            max_turns: 16_384,
            quantity: &|_| Quantity::Operations(threads),
            launch: &|addresses, turns| {
                let launch = kernel.launch().entry(&format!("in_{space}")).set("WORKGROUP", workgroup as u32);
                Ok(launch.value("given", [turns, addresses as u32 - 1]).threads(threads))
            },
            check: &|addresses, turns, ends| {
                let total = (u64::from(turns * (turns + 1) / 2) * (sharers / addresses)) as u32;
                ends.iter().zip(0..).all(|(end, index)| *end == if index % sharers < addresses { total } else { 0 })
            },
        };
        let curve =
            context.sweep(&format!("atomic.{space}.addresses"), &mut spec.at(gpu, 0)?, [1, sharers], fraction)?;
        context.adopt(&format!("atomic.{space}"), &curve, curve.at(sharers));
        context.adopt(&format!("atomic.{space}.contended"), &curve, curve.at(1));
        context.compare(&format!("atomic.{space}.contention.cost"), curve.estimate(sharers), curve.estimate(1));
    }
    Ok(())
}
