//! In a process of its own, since it watches the whole process's memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use gpumem::{Argument, Gpu, Kernel, ManagedOptions, copy};

static ALONE: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

struct Counted(AtomicUsize);

#[global_allocator]
static HEAP_BYTES: Counted = Counted(AtomicUsize::new(0));

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn cycle(gpu: &Gpu, saxpy: &Kernel, round: usize) -> gpumem::Result<()> {
    let len = 1000 + round % 7 * 9000;
    let x = gpu.upload(&vec![1.0_f32; len])?;
    let mut pinned = gpu.pinned::<f32>(len)?;
    let mut managed = gpu.managed::<f32>(len)?;
    saxpy.launch().value("a", round as f32).bind("x", &x).bind("y", &mut managed).threads(len).run()?;
    copy(&x, &mut pinned)?;
    assert_eq!([managed.host(..)?[len - 1], pinned.host()?[0]], [round as f32, 1.0]);
    Ok(())
}

fn resident_bytes() -> u64 {
    let mut system = sysinfo::System::new().unwrap();
    let own = sysinfo::get_current_pid().unwrap();
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[own]), false);
    system.process(own).unwrap().memory()
}

#[test]
fn ten_thousand_cycles_from_four_threads_leak_nothing() {
    let _alone = ALONE.lock();
    let gpu = Gpu::open().unwrap();
    let saxpy = gpu.kernel(include_str!("../examples/saxpy.wgsl")).unwrap();
    let after = |cycles: usize| {
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..cycles / 4).for_each(|round| cycle(&gpu, &saxpy, round).unwrap()));
            }
        });
        gpu.event().unwrap().wait().unwrap();
        assert_eq!((gpumem::pinned_bytes(), gpu.managed_bytes()), (0, 0));
        let allocations = gpu.device().generate_allocator_report().map_or(0, |report| report.allocations.len());
        (resident_bytes(), HEAP_BYTES.0.load(Ordering::Relaxed), allocations)
    };
    let warm = after(2000);
    let end = after(10_000);
    assert!(end.1 < warm.1 + (256 << 10) && end.2 <= warm.2 + 16, "{warm:?} to {end:?}");
    // A kibibyte a cycle would show. The validation layer's own records grow by more than that.
    assert!(end.0 < warm.0 + (8 << 20) || std::env::var_os("VK_INSTANCE_LAYERS").is_some(), "{warm:?} to {end:?}");
}

/// Fails if memory grows while `work` is done many more times than it took to warm up.
fn assert_flat(warm_up: usize, rounds: usize, most_bytes: u64, mut work: impl FnMut(usize)) {
    (0..warm_up).for_each(&mut work);
    let before_bytes = resident_bytes();
    (0..rounds).for_each(work);
    let grown_bytes = resident_bytes().saturating_sub(before_bytes);
    assert!(grown_bytes < most_bytes, "it grew by {grown_bytes} bytes");
}

#[test]
fn a_million_small_uploads_with_no_launch_leak_nothing() {
    let _alone = ALONE.lock();
    let gpu = Gpu::open().unwrap();
    // 16 bytes an upload would show.
    assert_flat(50_000, 1_000_000, 16_000_000, |_| drop(gpu.upload(&[7_u32; 100]).unwrap()));
}

#[test]
fn a_hundred_changes_of_element_type_leak_nothing() {
    let _alone = ALONE.lock();
    let gpu = Gpu::open().unwrap();
    let adding = |element: &str, place: &str| {
        let variable = format!("@group(0) @binding(0) var<storage, read_write> a: array<{element}>;");
        let entry = "@compute @workgroup_size(256) fn main(@builtin(global_invocation_id) id: vec3u)";
        gpu.kernel(&format!("{variable} {entry} {{ {place} += 1u; }}")).unwrap()
    };
    let len = 3 << 20;
    let launches = [(adding("u32", "a[id.x]"), len), (adding("array<u32, 3>", "a[id.x][0]"), len / 3)];
    let options = ManagedOptions { binding_bytes: 8 << 20, ..ManagedOptions::default() };
    let mut array = gpu.managed_with::<u32>(len, options).unwrap();
    let array_bytes = 4 * len as u64;
    assert_flat(10, 100, 2 * array_bytes, |round| {
        let (kernel, threads) = &launches[round % 2];
        kernel
            .launch()
            .bind("a", Argument::from(&mut array).untyped())
            .threads(*threads)
            .run()
            .unwrap()
            .wait()
            .unwrap();
    });
    assert!(gpu.managed_bytes() < 2 * array_bytes);
    assert!(array.host(..).unwrap().chunks(3).all(|element| element == [110, 55, 55]));
}
