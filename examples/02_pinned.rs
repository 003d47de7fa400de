//! Pinned memory: copies that need no staging, and that the host does not wait for.

use gpumem::{Gpu, copy};

fn main() -> gpumem::Result<()> {
    let gpu = Gpu::open()?;
    let mut outbound = gpu.pinned::<f32>(1 << 20)?;
    let mut inbound = gpu.pinned::<f32>(1 << 20)?;
    let mut device = gpu.alloc::<f32>(1 << 20)?;
    outbound.host_mut()?.fill(1.5);

    copy(&outbound, &mut device)?;
    copy(&device, &mut inbound)?;
    // Both copies are queued, and the host is free until it asks for the data.
    assert_eq!(inbound.host()?[123], 1.5);
    Ok(())
}
