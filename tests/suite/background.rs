//! Launches that return at once, and waits that can be awaited.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use gpumem::{ActivityKind, Clock, Error, Gpu, ManagedBuffer, Tuning, copy};

use crate::support::{COUNT, SAXPY, every_route, gpu, keep_busy, open, skip};

const LEN: usize = 1 << 18;

/// Four times the budget.
fn oversubscribed(gpu: &Gpu) -> ManagedBuffer<f32> {
    gpu.set_managed_budget(LEN as u64).unwrap();
    let options = gpumem::ManagedOptions { page_bytes: 4096, ..Default::default() };
    let mut array = gpu.managed_with(LEN, options).unwrap();
    array.fill(1.0).unwrap();
    array
}

/// Polls only when it is woken, and tells how often that was.
fn run_counting<F: IntoFuture>(future: F) -> (F::Output, usize) {
    struct Counter(std::thread::Thread, AtomicUsize);
    impl Wake for Counter {
        fn wake(self: Arc<Self>) {
            self.1.fetch_add(1, Ordering::SeqCst);
            self.0.unpark();
        }
    }
    let counter = Arc::new(Counter(std::thread::current(), AtomicUsize::new(0)));
    let mut future = std::pin::pin!(future.into_future());
    loop {
        let wakes = counter.1.load(Ordering::SeqCst);
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&Waker::from(counter.clone()))) {
            return (output, wakes);
        }
        while counter.1.load(Ordering::SeqCst) == wakes {
            std::thread::park();
        }
    }
}

#[test]
fn a_launch_that_must_page_and_all_behind_it_return_while_the_gpu_is_busy_and_keep_their_order() {
    for gpu in [open(Tuning::Discrete, true), open(Tuning::Integrated, false)] {
        let saxpy = gpu.kernel(SAXPY).unwrap();
        let x = oversubscribed(&gpu);
        let [mut y, mut z] = [(); 2].map(|()| gpu.alloc::<f32>(LEN).unwrap());
        let mut landing = gpu.pinned::<f32>(LEN).unwrap();
        let mut out = gpu.mapped(8).unwrap();
        let busy = keep_busy(&gpu, &mut out);

        let first = saxpy.launch().value("a", 2.0_f32).bind("x", &x).bind("y", &mut y).threads(LEN).run().unwrap();
        y.write(0, &[10.0]).unwrap();
        y.slice_mut(1..2).unwrap().fill(20.0).unwrap();
        saxpy.launch().value("a", 3.0_f32).bind("x", &y).bind("y", &mut z).threads(LEN).run().unwrap();
        saxpy.launch().value("a", 1.0_f32).bind("x", &x).bind("y", &mut z).threads(LEN).run().unwrap();
        copy(&z, &mut landing).unwrap();
        assert!(!busy.is_done().unwrap() && !first.is_done().unwrap() && !landing.is_ready().unwrap());

        assert_eq!([0, 1, 2, LEN - 1].map(|at| landing.host().unwrap()[at]), [31.0, 61.0, 7.0, 7.0]);
        assert!(first.is_done().unwrap());
    }
}

#[test]
fn a_launch_on_the_callers_buffer_is_submitted_when_it_returns() {
    let gpu = gpu();
    let x = oversubscribed(&gpu);
    let [mut y, z] = [(); 2].map(|()| gpu.alloc::<f32>(LEN).unwrap());
    let [from, to] = [&y, &z].map(|buffer| buffer.as_wgpu().unwrap().clone());
    gpu.kernel(SAXPY).unwrap().launch().value("a", 2.0_f32).bind("x", &x).bind("y", &mut y).threads(LEN).run().unwrap();
    let mut encoder = gpu.device().create_command_encoder(&Default::default());
    encoder.copy_buffer_to_buffer(&from, 0, &to, 0, None);
    gpu.queue().submit([encoder.finish()]);
    assert!(z.to_vec().unwrap() == vec![2.0; LEN]);
}

#[test]
fn a_refusal_behind_other_work_comes_once_and_loses_nothing() {
    let gpu = open(Tuning::Discrete, true);
    let saxpy = gpu.kernel(SAXPY).unwrap();
    let x = oversubscribed(&gpu);
    let mut y = gpu.alloc::<f32>(LEN).unwrap();
    let mut eager = gpu.managed_with::<f32>(LEN, gpumem::ManagedOptions { eager: true, ..Default::default() }).unwrap();
    eager.fill(5.0).unwrap();
    let mut out = gpu.mapped(8).unwrap();
    keep_busy(&gpu, &mut out);
    saxpy.launch().value("a", 2.0_f32).bind("x", &x).bind("y", &mut y).threads(LEN).run().unwrap();
    saxpy.launch().value("a", 2.0_f32).bind("x", &y).bind("y", &mut eager).threads(LEN).run().unwrap();
    assert!(matches!(pollster::block_on(eager.host_async(..)), Err(Error::Launch(_))));
    assert_eq!(eager.host(..1).unwrap(), [5.0]);
    gpu.synchronize().unwrap();
}

#[test]
fn a_future_is_woken_once_when_the_gpu_is_done() {
    let gpu = gpu();
    let mut out = gpu.mapped(8).unwrap();
    let (outcome, wakes) = run_counting(keep_busy(&gpu, &mut out));
    assert_eq!((outcome.is_ok(), wakes), (true, 1));
    keep_busy(&gpu, &mut out);
    let (first, wakes) = run_counting(async { out.host_async().await.unwrap()[0] });
    assert_eq!((first, wakes), (60_000, 1));
}

#[test]
fn every_kind_of_memory_can_be_awaited_and_a_dropped_future_does_no_harm() {
    fn sendable<F: Future + Send>(future: F) -> F {
        future
    }
    for gpu in every_route() {
        pollster::block_on(sendable(async {
            let saxpy = gpu.kernel(SAXPY).unwrap();
            let x = oversubscribed(&gpu);
            let mut mapped = gpu.mapped::<f32>(LEN).unwrap();
            let mut managed = gpu.managed::<f32>(LEN).unwrap();
            for round in 1..=2 {
                saxpy.launch().value("a", 2.0_f32).bind("x", &x).bind("y", &mut mapped).threads(LEN).run().unwrap();
                let _ = std::pin::pin!(mapped.host_async()).poll(&mut Context::from_waker(Waker::noop()));
                assert!(round == 1 || mapped.host_mut_async().await.unwrap()[LEN - 1] == 4.0);
            }
            let device = gpu.upload(&[3.0_f32; 4]).unwrap();
            let mut two = [0.0; 2];
            device.read_async(1, &mut two).await.unwrap();
            assert_eq!(two, [3.0; 2]);
            managed.host_mut_async(..1).await.unwrap()[0] = 9.0;
            assert_eq!(managed.host_async(..2).await.unwrap(), [9.0, 0.0]);
            let texture = gpu.texture::<u32>(gpumem::wgpu::TextureFormat::R32Uint, &[2, 2]).unwrap();
            assert_eq!(texture.to_vec_async().await.unwrap(), [0; 4]);
            gpu.event().unwrap().await.unwrap();
        }));
    }
}

#[test]
fn recorded_launches_are_in_the_timeline_if_they_were_submitted() {
    let gpu = gpu();
    if gpu.clock() != Clock::Gpu {
        return skip("no timestamps");
    }
    let count = gpu.kernel(COUNT).unwrap();
    let mut out = gpu.alloc::<u32>(8).unwrap();
    gpu.start_timeline();
    let mut encoders = [(); 3].map(|()| gpu.device().create_command_encoder(&Default::default()));
    for encoder in &mut encoders {
        count.launch().value("turns", 1000_u32).bind("out", &mut out).groups(4).record(encoder).unwrap();
    }
    let [first, _never_submitted, last] = encoders;
    gpu.queue().submit([last.finish(), first.finish()]);
    let kernels =
        Vec::from_iter(gpu.stop_timeline().activities.into_iter().filter(|one| one.kind == ActivityKind::Kernel));
    assert!(
        kernels.len() == 2 && kernels.iter().all(|kernel| kernel.name == "count" && kernel.seconds > 0.0),
        "{kernels:?}"
    );
}

#[test]
fn on_unified_memory_that_cannot_be_imported_nothing_is_copied() {
    for (tuning, is_unified) in [(Tuning::Integrated, true), (Tuning::Discrete, false)] {
        let gpu = open(tuning, false);
        if is_unified && gpu.info().backend != "vulkan" && gpu.info().backend != "metal" {
            return skip("no shared buffers");
        }
        let x = gpu.upload(&vec![1.0_f32; LEN]).unwrap();
        let mut y = gpu.mapped::<f32>(LEN).unwrap();
        y.host_mut().unwrap().fill(10.0);
        gpu.start_timeline();
        gpu.kernel(SAXPY)
            .unwrap()
            .launch()
            .value("a", 2.0_f32)
            .bind("x", &x)
            .bind("y", &mut y)
            .threads(LEN)
            .run()
            .unwrap();
        assert_eq!(y.host().unwrap()[LEN - 1], 12.0);
        let copies = gpu.stop_timeline().activities.iter().filter(|one| one.kind != ActivityKind::Kernel).count();
        assert_eq!(copies, if is_unified { 0 } else { 2 });
        assert_eq!(copy(&x, &mut gpu.pinned(LEN).unwrap()).unwrap() == gpumem::Route::Direct, is_unified);
        assert_eq!(gpumem::locate(gpu.managed::<f32>(4).unwrap().host(..).unwrap()).direct, is_unified);

        let held = y.host().unwrap();
        gpu.device().destroy();
        let _ = gpu.synchronize();
        assert_eq!(held[0], 12.0);
    }
}

#[test]
fn a_write_behind_a_dropped_read_is_seen_by_the_next_read() {
    let gpu = open(Tuning::Discrete, true);
    let mut out = gpu.mapped(8).unwrap();
    let source = gpu.upload(&[7_u32; 64]).unwrap();
    for is_fill in [true, false] {
        let mut buffer = gpu.alloc::<u32>(64).unwrap();
        keep_busy(&gpu, &mut out);
        _ = std::pin::pin!(buffer.to_vec_async()).poll(&mut Context::from_waker(Waker::noop()));
        match is_fill {
            true => buffer.fill(7).unwrap(),
            false => _ = copy(&source, &mut buffer).unwrap(),
        }
        assert_eq!(buffer.to_vec().unwrap(), [7; 64]);
    }
}

#[test]
fn a_recorded_launch_sees_what_a_deferred_one_wrote_to_a_texture() {
    let gpu = gpu();
    let x = oversubscribed(&gpu);
    let mut texture = gpu.texture::<f32>(wgpu::TextureFormat::R32Float, &[1, 1]).unwrap();
    let mut out = gpu.alloc::<f32>(1).unwrap();
    let kernel = |variables: &str, body: &str| gpu.kernel(&crate::support::kernel(variables, 64, body)).unwrap();
    let reader = kernel(
        "@group(0) @binding(0) var t: texture_2d<f32>; @group(0) @binding(1) var<storage, read_write> out: f32;",
        "if id.x == 0u { out = textureLoad(t, vec2u(), 0).x; }",
    );
    let writer = kernel(
        "@group(0) @binding(0) var t: texture_storage_2d<r32float, write>; @group(0) @binding(1) var<storage> x: array<f32>;",
        "let value = x[id.x]; if id.x == arrayLength(&x) - 1u { textureStore(t, vec2u(), vec4f(value)); }",
    );
    let mut encoder = gpu.device().create_command_encoder(&Default::default());
    reader.launch().bind("t", &texture).bind("out", &mut out).groups(1).record(&mut encoder).unwrap();
    writer.launch().bind("t", &mut texture).bind("x", &x).threads(LEN).run().unwrap();
    gpu.queue().submit([encoder.finish()]);
    assert_eq!(out.to_vec().unwrap(), [1.0]);
}

#[test]
fn a_lower_budget_holds_at_once_while_another_gpu_has_the_array() {
    let [first, second] = [(); 2].map(|()| open(Tuning::Discrete, true));
    let x = oversubscribed(&second);
    x.advise(.., gpumem::Advice::ReadMostly(true)).unwrap();
    x.prefetch(.., gpumem::Location::Gpu(&first)).unwrap();
    assert!(first.managed_bytes() > 0);
    let saxpy = second.kernel(SAXPY).unwrap();
    let mut y = second.alloc::<f32>(LEN).unwrap();
    let mut out = second.mapped(8).unwrap();
    keep_busy(&second, &mut out);
    saxpy.launch().value("a", 2.0_f32).bind("x", &x).bind("y", &mut y).threads(LEN).run().unwrap();
    // Time for the launch's thread to take the array.
    std::thread::sleep(std::time::Duration::from_millis(20));
    first.set_managed_budget(0).unwrap();
    assert_eq!(first.managed_bytes(), 0);
}
