//! In a process of its own, since the cap is the process's.

use gpumem::{Error, Gpu, Options, Tuning, pinned_bytes, set_pinned_cap};

const PAGE_BYTES: u64 = 64 << 10;

#[test]
fn locked_memory_of_every_kind_shares_a_cap_in_whole_pages() {
    let gpu = Gpu::open_with(&Options { tuning: Some(Tuning::Discrete), ..Options::default() }).unwrap();
    let kernel = gpu.kernel(include_str!("../examples/saxpy.wgsl")).unwrap();
    let saxpy = || kernel.launch().value("a", 1.0_f32);
    set_pinned_cap(Some(2 * PAGE_BYTES));

    let x = gpu.pinned::<f32>(100).unwrap();
    let mut y = gpu.mapped::<f32>(100).unwrap();
    assert_eq!(pinned_bytes(), 2 * PAGE_BYTES);
    assert!(matches!(gpu.pinned::<f32>(1), Err(Error::PinnedCap { cap_bytes, .. }) if cap_bytes == 2 * PAGE_BYTES));
    saxpy().bind("x", &x).bind("y", &mut y).threads(100).run().unwrap();
    drop((x, y));
    assert_eq!(pinned_bytes(), 0);

    // Managed memory works without locking what the cap has no room for.
    let len = 4 << 20;
    let x = gpu.upload(&vec![1.0_f32; len]).unwrap();
    let mut managed = gpu.managed::<f32>(len).unwrap();
    managed.host_mut(..).unwrap().fill(2.0);
    saxpy().bind("x", &x).bind("y", &mut managed).threads(len).run().unwrap();
    assert!(managed.host(..).unwrap().iter().all(|y| *y == 3.0));
    assert!(pinned_bytes() <= 2 * PAGE_BYTES);

    // What it does lock gives way to pinned memory.
    set_pinned_cap(Some(32 << 20));
    saxpy().bind("x", &x).bind("y", &mut managed).threads(len).run().unwrap();
    assert_eq!(managed.host(..).unwrap()[len - 1], 4.0);
    assert_eq!(gpu.pinned::<u8>(32 << 20).unwrap().len(), 32 << 20);
}
