//! Safe code sees each write whole and in order, and a faulty launch's results are never taken for good ones.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use gpumem::{DeviceBuffer, Error, Gpu, Launch, ManagedOptions, Tuning, copy};

use crate::support::{COUNT, SAXPY, arrays, both_routes, each_tuning, every_route, gpu, keep_busy, kernel, open};

#[test]
fn a_copy_behind_a_slow_kernel_holds_the_bytes_of_its_own_time() {
    const LEN: usize = 8 << 20;
    for gpu in every_route() {
        let mut device = gpu.upload(&vec![1_u8; LEN]).unwrap();
        let mut pinned = [0, 1, 3].map(|start| (start, gpu.pinned::<u8>(LEN).unwrap()));
        keep_busy(&gpu, &mut gpu.mapped(8).unwrap());
        for (start, pinned) in &mut pinned {
            copy(device.slice(*start..).unwrap(), pinned.slice_mut(*start..).unwrap()).unwrap();
        }
        device.write(0, &vec![2_u8; LEN]).unwrap();
        for (start, pinned) in &pinned {
            assert!(pinned.host().unwrap()[*start..].iter().all(|byte| *byte == 1), "from {start}");
        }
    }
}

#[test]
fn another_threads_own_passes_cannot_tear_a_read() {
    const LEN: usize = 16 << 20;
    for gpu in each_tuning() {
        let buffer = gpu.alloc::<u32>(LEN).unwrap();
        let sources = [1_u32, 2].map(|word| gpu.upload(&vec![word; LEN]).unwrap());
        let is_done = AtomicBool::new(false);
        let reads = std::thread::scope(|scope| {
            scope.spawn(|| {
                for source in sources.iter().cycle().take_while(|_| !is_done.load(Ordering::Relaxed)) {
                    let mut encoder = gpu.device().create_command_encoder(&Default::default());
                    encoder.copy_buffer_to_buffer(source.as_wgpu().unwrap(), 0, buffer.as_wgpu().unwrap(), 0, None);
                    gpu.queue().submit([encoder.finish()]);
                    gpu.event().unwrap().wait().unwrap();
                }
            });
            let is_whole = |words: Vec<u32>| words.iter().all(|word| *word == words[0]);
            let reads = Vec::from_iter((0..6).map(|_| buffer.to_vec().is_ok_and(is_whole)));
            is_done.store(true, Ordering::Relaxed);
            reads
        });
        assert_eq!(reads, [true; 6], "{:?}", gpu.tuning());
    }
}

#[test]
fn a_launch_that_times_out_keeps_the_host_from_its_buffers() {
    for gpu in every_route() {
        let count = gpu.kernel(COUNT).unwrap();
        let mut out = gpu.mapped::<u32>(8).unwrap();
        let launch = |turns: u32| count.launch().value("turns", turns).groups(1);
        launch(1).bind("out", &mut out).time(1).unwrap();
        keep_busy(&gpu, &mut gpu.mapped(8).unwrap());
        gpu.set_timeout(Some(Duration::from_millis(1)));
        assert!(matches!(launch(7).bind("out", &mut out).time_batch(1), Err(Error::Timeout(_))));
        let seen_early = out.host().map(<[u32]>::to_vec);
        gpu.set_timeout(None);
        gpu.event().unwrap().wait().unwrap();
        assert!(seen_early.is_err() || seen_early.unwrap() == out.host().unwrap());
    }
}

#[test]
fn forgetting_a_launch_or_its_event_frees_nothing_early() {
    for gpu in every_route() {
        let saxpy = gpu.kernel(SAXPY).unwrap();
        let mut x = gpu.pinned::<f32>(1 << 16).unwrap();
        let mut y = gpu.mapped::<f32>(x.len()).unwrap();
        x.host_mut().unwrap().fill(1.0);
        keep_busy(&gpu, &mut gpu.mapped(8).unwrap());
        let launch = saxpy.launch().value("a", 2.0_f32).bind("x", &x).bind("y", &mut y).threads(x.len());
        std::mem::forget(launch.run().unwrap());
        std::mem::forget(launch);
        x.host_mut().unwrap().fill(100.0);
        drop(x);
        assert!(y.host().unwrap().iter().all(|y| *y == 2.0));
    }
}

/// A launch that is found to be faulty only once it has been queued.
fn faulty<'a>(gpu: &Gpu, counts: &'a DeviceBuffer<u32>) -> Launch<'a> {
    gpu.kernel(COUNT).unwrap().launch().value("turns", 3_u32).indirect(counts.slice(..).unwrap())
}

#[test]
fn a_fault_stays_with_what_it_wrote_and_what_is_made_of_that_until_it_is_overwritten() {
    let is_faulty = |read: gpumem::Result<Vec<u32>>| matches!(read, Err(Error::IndirectTooLarge { .. }));
    for gpu in every_route() {
        let counts = gpu.upload(&[1, gpu.limits().max_compute_workgroups_per_dimension + 1, 1]).unwrap();
        let [mut out, mut copied, mut derived] = [(); 3].map(|()| gpu.alloc::<u32>(8).unwrap());
        let bystander = gpu.upload(&[5_u32; 8]).unwrap();
        faulty(&gpu, &counts).bind("out", &mut out).run().unwrap();
        copy(&out, &mut copied).unwrap();
        let doubling =
            gpu.kernel(&kernel(&arrays(&[("a", "u32"), ("b", "u32")]), 8, "b[id.x] = 2u * a[id.x];")).unwrap();
        doubling.launch().bind("a", &out).bind("b", &mut derived).groups(1).run().unwrap();

        assert_eq!(bystander.to_vec().unwrap(), [5; 8]);
        assert!(gpu.event().unwrap().wait().is_err());
        for _ in 0..2 {
            assert!([&out, &copied, &derived].iter().all(|buffer| is_faulty(buffer.to_vec())));
        }
        out.write(0, &[1; 4]).unwrap();
        assert!(is_faulty(out.to_vec()));
        out.fill(1).unwrap();
        copy(&bystander, &mut copied).unwrap();
        assert_eq!([out.to_vec().unwrap(), copied.to_vec().unwrap()], [[1; 8], [5; 8]]);
    }
}

#[test]
fn a_managed_launch_that_waits_on_one_gpu_does_not_block_another() {
    let [slow, other] = both_routes(Tuning::Discrete);
    let add_one = |gpu: &Gpu| {
        let adding = gpu.kernel(&kernel(&arrays(&[("a", "u32")]), 64, "a[id.x] += 1u;")).unwrap();
        let mut array = gpu.managed::<u32>(1 << 20).unwrap();
        array.fill(1).unwrap();
        gpu.set_managed_budget(1 << 20).unwrap();
        (adding, array)
    };
    let [(slow_kernel, mut slow_array), (other_kernel, mut other_array)] = [add_one(&slow), add_one(&other)];
    other_kernel.launch().bind("a", &mut other_array).threads(1 << 20).run().unwrap();
    let busy = keep_busy(&slow, &mut slow.mapped(8).unwrap());
    std::thread::scope(|scope| {
        let blocked = scope.spawn(|| slow_kernel.launch().bind("a", &mut slow_array).threads(1 << 20).run().map(drop));
        std::thread::sleep(Duration::from_millis(50));
        assert_eq!(other_array.host(..1).unwrap(), [2]);
        assert!(!busy.is_done().unwrap());
        blocked.join().unwrap().unwrap();
    });
    assert!(slow_array.host(..).unwrap().iter().all(|word| *word == 2) && busy.is_done().unwrap());
}

#[test]
fn a_managed_launch_keeps_the_timeout() {
    let gpu = open(Tuning::Discrete, false);
    let adding = gpu.kernel(&kernel(&arrays(&[("a", "u32")]), 64, "a[id.x] += 1u;")).unwrap();
    let mut array = gpu.managed::<u32>(1 << 20).unwrap();
    gpu.set_managed_budget(1 << 20).unwrap();
    adding.launch().bind("a", &mut array).threads(1 << 20).run().unwrap();
    keep_busy(&gpu, &mut gpu.mapped(8).unwrap());
    gpu.set_timeout(Some(Duration::from_millis(1)));
    let launched = adding.launch().bind("a", &mut array).threads(1 << 20).run();
    assert!(matches!(launched.and_then(|event| event.wait()), Err(Error::Timeout(_))));
    gpu.set_timeout(None);
    array.fill(9).unwrap();
    assert_eq!(array.host(..1).unwrap(), [9]);
}

#[test]
fn a_look_back_across_many_workgroups_and_bindings_sums_them_all() {
    const GROUPS: u32 = 3000;
    const LANES: u32 = 64;
    let declarations = arrays(&[("a", "u32"), ("sums", "atomic<u32>")]) + "var<workgroup> before: u32;";
    // A sum is never 0, so 0 means that it is not there yet.
    let body = "if lane == 0u {
            var sum = 0u;
            while group.x > 0u && sum == 0u { sum = atomicLoad(&sums[group.x - 1u]); }
            before = sum;
            atomicStore(&sums[group.x], sum + a[id.x]);
        }
        a[id.x] = workgroupUniformLoad(&before);";
    let gpu = gpu();
    let scan = gpu.kernel(&kernel(&declarations, LANES, body)).unwrap();
    let options = ManagedOptions { binding_bytes: 128 << 10, ..ManagedOptions::default() };
    let mut a = gpu.managed_with::<u32>((GROUPS * LANES) as usize, options).unwrap();
    let mut sums = gpu.alloc::<u32>(GROUPS as usize).unwrap();
    a.fill(2).unwrap();
    scan.launch().bind("a", &mut a).bind("sums", &mut sums).groups(GROUPS).run().unwrap();
    match a.host(..) {
        Ok(found) => assert!(found.iter().zip(0..).all(|(sum, index)| *sum == 2 * (index / LANES))),
        // Mesa 22 ends the wait of a workgroup whose neighbour's thread is held up.
        Err(error) => assert!(matches!(error, Error::LoopCut { .. }), "{error}"),
    }
}
