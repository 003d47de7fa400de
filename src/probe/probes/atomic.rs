//! Atomic additions in shared and global memory, with and without contention.

use crate::gpu::Result;
use crate::probe::Quantity;
use crate::probe::harness::check::Expected;
use crate::probe::harness::context::Context;
use crate::probe::harness::kernels::wgsl;
use crate::probe::harness::lanes::Spec;

pub(crate) fn all(context: &mut Context<'_>) -> Result<()> {
    let workgroup = u64::from(context.workgroup());
    let kernel = context.kernel(wgsl!("atomic.wgsl"), &[])?;
    // Fewer than elsewhere, as all of them may queue at one address.
    let threads = (context.settings.filling_threads / 8).max(2048);
    for (space, sharers, fraction) in [("shared", workgroup, 0.5), ("global", threads, 1.0)] {
        let spec = Spec {
            x_unit: "addresses",
            words: &|_| threads,
            max_turns: &|_| 16_384,
            quantity: &|_| Quantity::Operations(threads),
            launch: &|addresses, turns| {
                let launch = kernel.launch().entry(&format!("in_{space}")).set("WORKGROUP", workgroup as u32);
                launch.value("given", [turns, addresses as u32 - 1]).threads(threads)
            },
            twin: &|addresses, turns| {
                let total = (u64::from(turns * (turns + 1) / 2) * (sharers / addresses)) as u32;
                Expected::repeating(sharers as u32, |index| if u64::from(index) < addresses { total } else { 0 })
            },
        };
        let id = format!("atomic.{space}");
        let curve = context.sweep(&format!("{id}.addresses"), &mut spec.on(context.gpu)?, [1, sharers], fraction)?;
        context.adopt(&id, &curve, curve.at(sharers));
        context.adopt(&format!("{id}.contended"), &curve, curve.at(1));
        context.compare(&format!("{id}.contention.cost"), curve.estimate(sharers), curve.estimate(1));
    }
    Ok(())
}
