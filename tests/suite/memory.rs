use std::time::Duration;

use gpumem::wgpu::{AddressMode, FilterMode, TextureFormat};
use gpumem::{ActivityKind, Error, MemoryKind, Route, Tuning, copy, locate, locate_pointer};

use crate::support::{COUNT, SAXPY, assert_says, both_routes, every_route, gpu, keep_busy, message, open};

#[test]
fn handles_can_be_shared_between_threads() {
    let gpu = gpu();
    let saxpy = gpu.kernel(SAXPY).unwrap();
    let x = gpu.upload(&[1.0_f32; 1000]).unwrap();
    std::thread::scope(|scope| {
        for a in 1..=4 {
            let gpu = &gpu;
            let saxpy = &saxpy;
            let x = &x;
            scope.spawn(move || {
                for _ in 0..100 {
                    let mut y = gpu.upload(&[0.5_f32; 1000]).unwrap();
                    saxpy.launch().value("a", a as f32).bind("x", x).bind("y", &mut y).threads(1000).run().unwrap();
                    assert_eq!(y.to_vec().unwrap(), [a as f32 + 0.5; 1000]);
                }
            });
        }
    });
}

#[test]
fn large_odd_transfers_arrive_whole() {
    let data: Vec<u8> = (0..40_000_003_u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    for gpu in every_route() {
        assert!(gpu.upload(&data).unwrap().to_vec().unwrap() == data);
    }
}

#[test]
fn batched_writes_keep_their_order() {
    for bytes in [1, 4, 16, 1024] {
        let gpu = gpu();
        let mut random = fastrand::Rng::with_seed(3);
        let mut buffer = gpu.alloc::<u8>(50_000).unwrap();
        let mut model = vec![0; 50_000];
        for _ in 0..5000 {
            let start = random.usize(..48_000) & if bytes == 1 { !0 } else { !3 };
            let value = vec![random.u8(..); bytes];
            assert_eq!(buffer.write(start, &value).unwrap(), Route::Batched);
            model[start..start + bytes].copy_from_slice(&value);
        }
        assert!(buffer.to_vec().unwrap() == model, "writes of {bytes}");
    }
}

#[test]
fn scattered_writes_reach_past_one_binding() {
    let mut buffer = gpu().alloc::<u32>(40 << 20).unwrap();
    let places = || (0..400).map(|n| n * 104_729);
    places().for_each(|place| _ = buffer.write(place, &[place as u32 + 1]).unwrap());
    let words = buffer.to_vec().unwrap();
    assert!(
        places().all(|place| words[place] == place as u32 + 1)
            && words.iter().filter(|word| **word != 0).count() == 400
    );
}

#[test]
fn locate_knows_every_kind_and_its_owner() {
    let (gpu, other) = (gpu(), gpu());
    let pinned = gpu.pinned::<u32>(100).unwrap();
    let mapped = other.mapped::<u32>(100).unwrap();
    let inside = &pinned.host().unwrap()[10..20];
    assert_eq!((locate(inside).kind, locate(inside).gpu), (MemoryKind::Pinned, Some(gpu.clone())));
    assert_eq!((locate(&mapped).kind, locate(&mapped).gpu), (MemoryKind::Mapped, Some(other)));
    assert_eq!(locate(&gpu.alloc::<u32>(1).unwrap()).kind, MemoryKind::Device);
    assert_eq!(locate(&gpu.constant(&[1_u32]).unwrap()).kind, MemoryKind::Constant);
    assert_eq!(locate(&gpu.texture::<f32>(TextureFormat::R32Float, &[4]).unwrap()).kind, MemoryKind::Texture);
    assert_eq!((locate(&vec![1_u32]).kind, locate(&vec![1_u32]).gpu), (MemoryKind::Pageable, None));
    assert_eq!(locate_pointer(pinned.host().unwrap().as_ptr_range().end).kind, MemoryKind::Pageable);
}

#[test]
fn pinned_memory_skips_staging_even_as_a_plain_slice() {
    for gpu in every_route() {
        let mut pinned = gpu.pinned::<u32>(1 << 16).unwrap();
        let mut device = gpu.alloc::<u32>(1 << 16).unwrap();
        let is_reached =
            gpu.imports_host_memory() || (gpu.tuning() != Tuning::Discrete && gpu.info().backend == "vulkan");
        let expected = if is_reached { Route::Direct } else { Route::Staged };
        assert_eq!(copy(&pinned, &mut device).unwrap(), expected);
        assert_eq!(copy(pinned.host().unwrap(), &mut device).unwrap(), expected);
        assert_eq!(copy(&device, pinned.host_mut().unwrap()).unwrap(), expected);
        assert_eq!(copy(&vec![0; 1 << 16], &mut device).unwrap(), Route::Staged);
    }
    assert!(!open(Tuning::Discrete, false).imports_host_memory());
}

#[test]
fn bad_sizes_are_typed_errors_and_the_gpu_goes_on() {
    let gpu = gpu();
    let mut buffer = gpu.upload(&[1_u32, 2, 3]).unwrap();
    assert!(matches!(gpu.alloc::<u32>(0), Err(Error::Empty)));
    assert!(matches!(gpu.pinned::<()>(5), Err(Error::Empty)));
    assert!(matches!(gpu.alloc::<u32>(1 << 50), Err(Error::TooLarge { .. })));
    assert!(matches!(gpu.alloc::<u64>(usize::MAX), Err(Error::OutOfMemory { .. })));
    assert!(matches!(gpu.pinned::<u32>(1 << 50), Err(Error::PinnedCap { .. })));
    assert!(matches!(buffer.write(2, &[7, 8]), Err(Error::OutOfRange { start: 2, end: 4, len: 3 })));
    assert!(matches!(copy(&[7], &mut buffer), Err(Error::LengthMismatch { source_len: 1, target_len: 3 })));
    assert_eq!(buffer.to_vec().unwrap(), [1, 2, 3]);
}

#[test]
fn textures_of_every_dimension_copy_to_and_from_every_kind() {
    let [gpu, other] = both_routes(Tuning::Discrete);
    for size in [&[5][..], &[64], &[3, 5], &[256, 3], &[7, 2, 3], &[12, 3], &[256, 2, 2], &[3, 301, 250], &[4100, 4099]]
    {
        let bytes: Vec<u8> =
            (0..size.iter().product::<u32>()).map(|i| (i.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        let mut texture = gpu.texture::<u8>(TextureFormat::R8Uint, size).unwrap();
        let mut twin = other.texture::<u8>(TextureFormat::R8Uint, size).unwrap();
        let mut pinned = gpu.pinned::<u8>(bytes.len()).unwrap();
        let mut device = gpu.alloc::<u8>(bytes.len() + 8).unwrap();
        copy(&bytes, &mut texture).unwrap();
        copy(&texture, &mut twin).unwrap();
        copy(&twin, &mut pinned).unwrap();
        device.write(4, &texture).unwrap();
        assert!(pinned.host().unwrap() == bytes && twin.to_vec().unwrap() == bytes, "{size:?}");
        assert!(device.to_vec().unwrap() == [&[0; 4], &bytes[..], &[0; 4]].concat(), "{size:?}");
    }
    assert_says(&message(gpu.texture::<u16>(TextureFormat::Rgba8Unorm, &[4, 4])), &["u16", "Rgba8Unorm"]);
}

#[test]
fn kernels_sample_and_write_textures() {
    let gpu = gpu();
    let source = "@group(0) @binding(0) var src: texture_2d<f32>; @group(0) @binding(1) var smp: sampler;
        @group(1) @binding(0) var dst: texture_storage_2d<r32float, write>;
        @compute @workgroup_size(1) fn main() { textureStore(dst, vec2(0), textureSampleLevel(src, smp, vec2(0.5), 0.0)); }";
    let mut src = gpu.texture::<u8>(TextureFormat::R8Unorm, &[2, 1]).unwrap();
    let mut dst = gpu.texture::<f32>(TextureFormat::R32Float, &[1, 1]).unwrap();
    copy(&[0, 255], &mut src).unwrap();
    let sampler = gpu.sampler(FilterMode::Linear, AddressMode::ClampToEdge).unwrap();
    gpu.kernel(source)
        .unwrap()
        .launch()
        .bind("src", &src)
        .bind("smp", &sampler)
        .bind("dst", &mut dst)
        .groups(1)
        .run()
        .unwrap();
    assert!((dst.to_vec().unwrap()[0] - 0.5).abs() < 0.01);
}

#[test]
fn atomics_work_on_mapped_memory_on_each_gpu_in_turn() {
    let source = "@group(0) @binding(0) var<storage, read_write> n: atomic<u32>; @compute @workgroup_size(64) fn main() { atomicAdd(&n, 1u); }";
    let gpus = both_routes(Tuning::Discrete);
    let mut count = gpus[0].mapped::<u32>(1).unwrap();
    for gpu in gpus.iter().cycle().take(4) {
        gpu.kernel(source).unwrap().launch().bind("n", &mut count).groups(10).run().unwrap();
    }
    assert_eq!(count.host().unwrap(), [4 * 640]);
}

#[test]
fn after_a_timeout_host_access_fails_until_the_work_ends() {
    for gpu in every_route() {
        let mut out = gpu.mapped::<u32>(8).unwrap();
        let mut idle = gpu.pinned::<u32>(8).unwrap();
        let device = gpu.upload(&[5_u32; 8]).unwrap();
        let mut landing = gpu.pinned::<u32>(8).unwrap();
        let event = keep_busy(&gpu, &mut out);
        gpu.set_timeout(Some(Duration::from_micros(1)));
        assert!(!event.is_done().unwrap() && !out.is_ready().unwrap());
        assert!(matches!(out.host(), Err(Error::Timeout(_))));
        let landed = copy(&device, &mut landing).and_then(|_| landing.host_mut().map(drop));
        assert!(matches!(landed, Err(Error::Timeout(_))));
        assert!(matches!(device.read(0, idle.host_mut().unwrap()), Err(Error::Timeout(_))));
        gpu.set_timeout(None);
        copy(&device, &mut landing).unwrap();
        assert_eq!((out.host().unwrap(), landing.host().unwrap()), (&[60_000; 8][..], &[5; 8][..]));
        assert!(event.is_done().unwrap() && idle.host().unwrap() == [0; 8]);
    }
}

#[test]
fn a_lost_device_gives_errors_and_leaves_finished_host_data() {
    for gpu in every_route() {
        let device = gpu.upload(&[3_u32; 8]).unwrap();
        let mut pinned = gpu.pinned::<u32>(8).unwrap();
        copy(&device, &mut pinned).unwrap();
        pinned.host().unwrap();
        gpu.device().destroy();
        assert!(
            matches!(device.to_vec(), Err(Error::DeviceLost)) && matches!(gpu.alloc::<u32>(1), Err(Error::DeviceLost))
        );
        assert!(matches!(gpu.synchronize(), Err(Error::DeviceLost)));
        assert_eq!(pinned.host().unwrap(), [3; 8]);
    }
}

#[test]
fn streaming_handles_a_last_short_chunk_and_a_wider_output() {
    let source = "@group(0) @binding(0) var<storage> x: array<u32>; @group(0) @binding(1) var<storage, read_write> y: array<vec2u>;
        @group(0) @binding(2) var<uniform> first: u32;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
            if id.x < arrayLength(&x) { y[id.x] = vec2(x[id.x] * 3u, first + id.x); } }";
    for gpu in every_route() {
        let kernel = gpu.kernel(source).unwrap();
        let input = Vec::from_iter(0..100_003_u32);
        let mut output = vec![0_u32; 200_006];
        gpu.stream(&input, &mut output, 9000, |chunk| {
            let launch = kernel.launch().value("first", chunk.range.start as u32).threads(chunk.range.len());
            launch.bind("x", chunk.input).bind("y", chunk.output).run()
        })
        .unwrap();
        assert!(output.into_iter().eq(input.iter().flat_map(|i| [i * 3, *i])));
    }
}

#[test]
fn the_timeline_holds_each_copy_and_kernel_once() {
    let gpu = gpu();
    let count = gpu.kernel(COUNT).unwrap();
    gpu.upload(&[1_u32]).unwrap();
    gpu.start_timeline();
    let mut out = gpu.upload(&vec![0_u32; 1 << 16]).unwrap();
    for _ in 0..3 {
        count.launch().value("turns", 9_u32).bind("out", &mut out).groups(4).run().unwrap();
    }
    out.to_vec().unwrap();
    let timeline = gpu.stop_timeline();
    out.to_vec().unwrap();

    let seen: Vec<_> = timeline.activities.iter().map(|a| (a.kind, a.name.as_str(), a.bytes >> 18)).collect();
    let kernel = (ActivityKind::Kernel, "count", 1);
    assert_eq!(
        seen,
        [(ActivityKind::HostToDevice, "staged", 1), kernel, kernel, kernel, (ActivityKind::DeviceToHost, "staged", 1)]
    );
    let summary = timeline.summary();
    assert_eq!(summary.iter().find(|total| total.name == "count").unwrap().calls, 3);
    assert!(
        (summary.iter().map(|total| total.share).sum::<f64>() - 1.0).abs() < 1e-9
            && gpu.stop_timeline().activities.is_empty()
    );

    let trace: serde_json::Value = serde_json::from_str(&gpumem::report::chrome_trace(&timeline)).unwrap();
    let spans =
        trace["traceEvents"].as_array().unwrap().iter().filter_map(|e| Some((e["ts"].as_f64()?, e["dur"].as_f64()?)));
    let spans: Vec<_> = spans.collect();
    assert!(spans.len() == 5 && spans.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0));
}

#[test]
fn only_the_software_tuning_copies_in_place() {
    for gpu in every_route() {
        let data = vec![7_u32; 1 << 20];
        let in_place = gpu.tuning() == Tuning::Software && gpu.imports_host_memory();
        let route = gpu.alloc(data.len()).unwrap().write(0, &data).unwrap();
        assert_eq!(route, if in_place { Route::InPlace } else { Route::Staged }, "{:?}", gpu.tuning());
    }
}
