//! What moves, and what does not.

use gpumem::{Advice, Error, Gpu, Location, ManagedBuffer, ManagedOptions, MemoryKind, Tuning, locate};

use crate::support::{Folder, SAXPY, arrays, assert_says, each_tuning, every_route, gpu, kernel, message, open};

const PAGE: usize = 16 << 10;
const PAGE_BYTES: u64 = 64 << 10;

/// Pages of words that count up, in bindings of 16 pages.
fn counting(gpu: &Gpu, pages: usize) -> ManagedBuffer<u32> {
    let mut buffer = gpu
        .managed_with(pages * PAGE, ManagedOptions { binding_bytes: 16 * PAGE_BYTES, ..Default::default() })
        .unwrap();
    buffer.host_mut(..).unwrap().iter_mut().zip(0..).for_each(|(word, index)| *word = index);
    buffer
}

/// Runs `body` with `a` and a plain buffer `b` that starts as `b`, and returns that.
fn run(gpu: &Gpu, a: &mut ManagedBuffer<u32>, b: &[u32], threads: usize, body: &str) -> gpumem::Result<Vec<u32>> {
    let kernel = gpu.kernel(&kernel(&arrays(&[("a", "u32"), ("b", "u32")]), 64, body))?;
    let mut b = gpu.upload(b)?;
    kernel.launch().bind("a", a).bind("b", &mut b).threads(threads).run()?;
    b.to_vec()
}

fn pages_moved(buffer: &ManagedBuffer<u32>) -> [u64; 2] {
    [buffer.migrations().bytes_to_device, buffer.migrations().bytes_to_host].map(|bytes| bytes / PAGE_BYTES)
}

#[test]
fn what_a_kernel_initialises_is_never_uploaded_and_only_what_is_read_comes_back() {
    for (gpu, index) in every_route().flat_map(|gpu| ["id.x", "(id.x + b[0]) ^ 1u"].map(|index| (gpu.clone(), index))) {
        let gpu = &gpu;
        let mut a = gpu.managed(40 * PAGE).unwrap();
        run(gpu, &mut a, &[0], 40 * PAGE, &format!("let i = {index}; a[i] = i;")).unwrap();
        assert_eq!((a.host(3 * PAGE..3 * PAGE + 1).unwrap(), pages_moved(&a)), (&[3 * PAGE as u32][..], [0, 1]));
        let residency = a.residency(.., gpu).unwrap();
        assert_eq!(
            (residency.populated, residency.on_host, residency.on_gpu, a.migrations().host_faults),
            (40, 1, 40, 1)
        );
        assert_eq!(locate(a.host(..1).unwrap()).kind, MemoryKind::Managed);
    }
}

#[test]
fn only_touched_pages_go_up_and_only_dirty_ones_come_back() {
    for gpu in every_route() {
        let mut a = counting(&gpu, 48);
        run(&gpu, &mut a, &[0], 2 * PAGE, &format!("a[id.x + {}u] += 1u;", 15 * PAGE)).unwrap();
        assert!(
            a.host(..)
                .unwrap()
                .iter()
                .zip(0..)
                .all(|(word, index)| *word as usize == index + usize::from((15..17).contains(&(index / PAGE))))
        );
        assert_eq!((pages_moved(&a), a.migrations().faults), ([2, 2], 2));
    }
}

#[test]
fn a_gather_from_one_page_in_a_hundred_moves_under_two() {
    for gpu in each_tuning() {
        let mut a = gpu.managed(1000 * PAGE).unwrap();
        a.host_mut(..).unwrap().fill(7);
        let mut random = fastrand::Rng::with_seed(3);
        let hot: Vec<usize> = (0..10).map(|_| random.usize(..1000)).collect();
        let places: Vec<u32> =
            (0..1 << 16).map(|index| (hot[index % 10] * PAGE + random.usize(..PAGE)) as u32).collect();
        for _ in 0..2 {
            assert!(
                run(&gpu, &mut a, &places, places.len(), "b[id.x] = a[b[id.x]];")
                    .unwrap()
                    .iter()
                    .all(|word| *word == 7)
            );
            assert_eq!(pages_moved(&a), [if gpu.imports_host_memory() { 10 } else { 1000 }, 0]);
        }
    }
}

#[test]
fn three_bindings_cross_the_bus_once_and_out_of_bounds_reaches_nothing() {
    for gpu in every_route() {
        let mut a = counting(&gpu, 48);
        let len = 48 * PAGE as u32;
        for _ in 0..2 {
            run(&gpu, &mut a, &[0], 48 * PAGE + 640, "a[id.x] += 1u;").unwrap();
            let gathered = run(&gpu, &mut a, &[len - 1, len, u32::MAX, 5], 4, "if id.x < 4u { let i = b[id.x]; b[id.x] = a[i]; if i > 5u && i != arrayLength(&a) - 1u { a[i] = 0u; } }").unwrap();
            assert_eq!([gathered[0] - gathered[3], gathered[1], gathered[2]], [len - 6, 0, 0]);
        }
        assert_eq!((pages_moved(&a), a.migrations().migrations_to_device), ([48, 0], 3));
        assert!(a.host(..).unwrap().iter().zip(2..).all(|(word, expected)| *word == expected));
    }
}

#[test]
fn a_cyclic_scan_keeps_a_part_and_a_hot_set_settles() {
    for gpu in each_tuning() {
        gpu.set_managed_budget(32 * PAGE_BYTES).unwrap();
        let mut a = counting(&gpu, 64);
        (0..4).for_each(|_| drop(run(&gpu, &mut a, &[0], 64 * PAGE, "if a[id.x] != id.x { b[0] = 1u; }").unwrap()));
        // Evicting the oldest would upload all 64 pages every time.
        assert!(
            pages_moved(&a)[0] <= 64 + 3 * 48 && a.migrations().evictions > 0 && gpu.managed_bytes() <= 32 * PAGE_BYTES,
            "{:?}",
            a.migrations()
        );
        if gpu.imports_host_memory() {
            let everywhere: Vec<u32> = (0..64).map(|page| page * PAGE as u32).collect();
            let moved = [(); 5].map(|()| {
                run(&gpu, &mut a, &everywhere, 64, "b[id.x] = a[b[id.x]];")
                    .map(|found| (found == everywhere, pages_moved(&a)[0]))
                    .unwrap()
            });
            assert!(moved[0].0 && moved.iter().all(|round| *round == moved[0]), "{moved:?}");
        }
    }
}

#[test]
fn prefetch_and_advice_decide_where_pages_are() {
    let (gpu, other) = (gpu(), gpu());
    let read = |gpu: &Gpu, a: &mut ManagedBuffer<u32>| {
        assert_eq!(run(gpu, a, &[0], 8 * PAGE, "if a[id.x] != id.x { b[0] = 1u; }").unwrap(), [0])
    };
    let on = |a: &ManagedBuffer<u32>| [&gpu, &other].map(|gpu| a.residency(.., gpu).unwrap().on_gpu);
    let mut a = counting(&gpu, 8);
    a.prefetch(..2 * PAGE, Location::Gpu(&gpu)).unwrap();
    assert_eq!((on(&a), a.migrations().faults), ([2, 0], 0));
    read(&other, &mut a);
    assert_eq!(on(&a), [0, 8]);
    a.advise(..4 * PAGE, Advice::ReadMostly(true)).unwrap();
    read(&gpu, &mut a);
    assert_eq!(on(&a), [8, 4]);
    run(&gpu, &mut a, &[0], PAGE, "a[id.x] = id.x;").unwrap();
    assert_eq!(on(&a), [8, 3]);
    if gpu.imports_host_memory() {
        let mut a = counting(&gpu, 8);
        a.advise(.., Advice::PreferredLocation(Some(Location::Host))).unwrap();
        a.advise(..PAGE, Advice::ReadMostly(true)).unwrap();
        read(&gpu, &mut a);
        assert_eq!(on(&a), [1, 0]);
        a.prefetch(.., Location::Gpu(&gpu)).unwrap();
        assert_eq!(on(&a), [8, 0]);
    }
}

#[test]
fn what_cannot_run_is_refused_with_the_data_intact_and_a_lost_device_gives_errors() {
    let gpu = open(Tuning::Discrete, false);
    gpu.set_managed_budget(8 * PAGE_BYTES).unwrap();
    let mut a = counting(&gpu, 32);
    assert_says(
        &message(run(&gpu, &mut a, &[9], 1, "a[b[0]] = 0u;")),
        &["2 MiB of managed memory", "budget is 512 KiB"],
    );
    let mut eager = gpu.managed_with::<u32>(4 * PAGE, ManagedOptions { eager: true, ..Default::default() }).unwrap();
    eager.host_mut(..).unwrap().fill(1);
    run(&gpu, &mut eager, &[0], 1, "if id.x == 0u { b[0] = a[0]; }").unwrap();
    run(&gpu, &mut a, &[0], PAGE, "a[id.x] = 0u;").unwrap();
    assert_eq!(pages_moved(&eager), [4, 0]);
    gpu.synchronize().unwrap();
    gpu.device().destroy();
    assert!(matches!([a.host(..1), a.host(..1)], [Err(Error::DeviceLost), Err(Error::DeviceLost)]));
    assert_eq!(a.host(PAGE..).unwrap()[0], PAGE as u32);
}

#[test]
fn barriers_look_back_and_profiles_work_across_bindings() {
    let gpu = gpu();
    let declarations = arrays(&[("a", "u32"), ("sums", "atomic<u32>")]) + "var<workgroup> tile: array<u32, 64>;";
    let body = "tile[lane] = a[id.x * 9000u]; workgroupBarrier(); a[id.x * 9000u] = tile[63u - lane];
        if lane == 0u { var before = 1u; while group.x > 0u { before = atomicLoad(&sums[group.x - 1u]); if before > 0u { break; } } atomicStore(&sums[group.x], before + 1u); }";
    let mut a = counting(&gpu, 40);
    let mut sums = gpu.managed::<u32>(1).unwrap();
    let launch = gpu
        .kernel(&kernel(&declarations, 64, body))
        .unwrap()
        .launch()
        .bind("a", &mut a)
        .bind("sums", &mut sums)
        .groups(1);
    let profile = launch.profile().unwrap();
    drop(launch);
    assert!(
        profile.passed()
            && profile.workgroups_traced == 1
            && profile.counts("a", gpumem::profile::Op::Load).active_lanes == 64
    );
    assert_eq!((a.host(..1).unwrap(), sums.host(..).unwrap()), (&[63 * 9000][..], &[2][..]));
}

#[test]
fn an_array_past_4_gib_is_indexed_to_its_end() {
    let gpu = gpu();
    let len = (1 << 30) + 3 * PAGE;
    gpu.set_managed_budget(64 << 20).unwrap();
    let mut a = gpu.managed(len).unwrap();
    a.host_mut(len - 1..).unwrap()[0] = 41;
    let found = run(
        &gpu,
        &mut a,
        &[0],
        2 * PAGE,
        "let i = arrayLength(&a) - 1u - id.x; a[i] += 1u; if id.x == 0u { b[0] = i; }",
    )
    .unwrap();
    assert_eq!((found[0] as usize, a.host(len - 2..).unwrap(), pages_moved(&a)), (len - 1, &[1, 42][..], [1, 1]));
}

#[test]
fn run_uses_managed_memory_under_a_budget_and_reports_it() {
    let folder = Folder::new().with("saxpy.wgsl", SAXPY);
    let json = folder.run("run saxpy.wgsl --threads 1Mi --bind a=2 --bind x=iota:1Mi --bind y=zeros:1Mi --budget 1MiB --save y=y.bin --json -").json();
    let moved = |index: usize| {
        ["bytes_to_device", "bytes_to_host"].map(|field| json["managed"][index][field].as_u64().unwrap() >> 20)
    };
    assert!(
        json["managed"][0]["name"] == "x"
            && json["managed"][1]["evictions"].as_u64() > Some(0)
            && [moved(0), moved(1)] == [[4, 0], [0, 4]],
        "{}",
        json["managed"]
    );
    assert!(json["summary"].as_array().unwrap().iter().any(|total| total["name"] == "managed eviction"));
    assert!(
        bytemuck::pod_collect_to_vec::<u8, f32>(&folder.read("y.bin"))
            .into_iter()
            .zip(0..)
            .all(|(y, index)| y == 2.0 * index as f32)
    );
}
