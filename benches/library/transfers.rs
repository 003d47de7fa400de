//! Copies and launches, beside hand-written wgpu.

use std::hint::black_box;

use criterion::Throughput;
use gpumem::hardware::{Bytes, GIB, KIB, MIB};
use gpumem::wgpu::{self, BufferUsages};
use gpumem::{Gpu, Options, Result};

use crate::{Duels, as_a_gpu};

const SAXPY: &str = include_str!("../../examples/saxpy.wgsl");
const SIZES: [u64; 15] = [
    4,
    1020,
    4 * KIB,
    20 * KIB,
    64 * KIB,
    300 * KIB + 4,
    MIB,
    2 * MIB,
    4 * MIB,
    7 * MIB + 12,
    16 * MIB,
    30 * MIB,
    33 * MIB + 4,
    128 * MIB,
    GIB,
];

fn plain_buffer(gpu: &Gpu, size: u64, usage: BufferUsages) -> wgpu::Buffer {
    gpu.device().create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}

fn finish(gpu: &Gpu, commands: Option<wgpu::CommandBuffer>) {
    gpu.queue().submit(commands);
    gpu.device().poll(wgpu::PollType::wait_indefinitely()).expect("the device lives");
}

/// A copy into a fresh staging buffer, whose bytes `read` is given.
fn plain_download<T>(gpu: &Gpu, source: &wgpu::Buffer, read: impl FnOnce(&[u8]) -> T) -> T {
    let staging = plain_buffer(gpu, source.size(), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
    let mut encoder = gpu.device().create_command_encoder(&Default::default());
    encoder.copy_buffer_to_buffer(source, 0, &staging, 0, source.size());
    encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Read, .., |_| {});
    finish(gpu, Some(encoder.finish()));
    read(&staging.get_mapped_range(..).expect("it is mapped"))
}

fn transfers(duels: &mut Duels, gpu: &Gpu, device: &str, bytes: u64) -> Result<()> {
    let mut data = vec![0_u8; bytes as usize];
    fastrand::fill(&mut data);
    let mut ours = gpu.upload(&data)?;
    let mut existing = data.clone();
    let theirs = plain_buffer(gpu, bytes, BufferUsages::STORAGE | BufferUsages::COPY_DST | BufferUsages::COPY_SRC);
    let name = Bytes(bytes).to_string();
    let rate = Throughput::BytesDecimal(bytes);
    let plain_upload = || {
        gpu.queue().write_buffer(&theirs, 0, &data);
        finish(gpu, None);
    };
    plain_upload();
    let up = ours.write(0, &data)?.name();
    let down = ours.read(0, &mut existing)?.name();
    duels.duel(
        &format!("upload{device} {up}"),
        &name,
        rate.clone(),
        || ours.write(0, &data).and_then(|_| gpu.synchronize()),
        plain_upload,
    );
    let mut their_existing = data.clone();
    let plain = || plain_download(gpu, &theirs, |bytes| their_existing.copy_from_slice(bytes));
    duels.duel(
        &format!("download{device} {down}"),
        &name,
        rate.clone(),
        || ours.read(0, &mut existing).map(drop),
        plain,
    );
    let plain = || drop(black_box(plain_download(gpu, &theirs, <[u8]>::to_vec)));
    duels.duel(
        &format!("download_vec{device} {down}"),
        &name,
        rate,
        || ours.to_vec().map(|vec| drop(black_box(vec))),
        plain,
    );
    assert!(existing == data && their_existing == data && ours.to_vec()? == data);
    Ok(())
}

fn small_writes(duels: &mut Duels, gpu: &Gpu, words: usize) -> Result<()> {
    const WORDS: usize = 1 << 22;
    let writes: Vec<(usize, Vec<u32>)> =
        (0..10_000).map(|_| (fastrand::usize(..WORDS - words), vec![fastrand::u32(..); words])).collect();
    let mut ours = gpu.alloc::<u32>(WORDS)?;
    let theirs =
        plain_buffer(gpu, 4 * WORDS as u64, BufferUsages::STORAGE | BufferUsages::COPY_DST | BufferUsages::COPY_SRC);
    let mut batched = || {
        writes.iter().try_for_each(|(start, data)| ours.write(*start, data).map(drop)).and_then(|()| gpu.synchronize())
    };
    let plain = || {
        writes
            .iter()
            .for_each(|(start, data)| gpu.queue().write_buffer(&theirs, 4 * *start as u64, bytemuck::cast_slice(data)));
        finish(gpu, None);
    };
    batched()?;
    plain();
    duels.duel("10000_writes", &Bytes(4 * words as u64).to_string(), Throughput::Elements(10_000), batched, plain);
    assert!(bytemuck::cast_slice::<u32, u8>(&ours.to_vec()?) == plain_download(gpu, &theirs, <[u8]>::to_vec));
    Ok(())
}

/// `launches` of a tiny saxpy, each submitted at once, and then one wait.
fn launches(duels: &mut Duels, gpu: &Gpu, launches: u64) -> Result<()> {
    let device = gpu.device();
    let saxpy = gpu.kernel(SAXPY)?;
    let x = gpu.alloc::<f32>(256)?;
    let mut y = gpu.alloc::<f32>(256)?;
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl(SAXPY.into()),
    });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &module,
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let buffers = [BufferUsages::UNIFORM, BufferUsages::STORAGE, BufferUsages::STORAGE]
        .map(|usage| plain_buffer(gpu, 1024, usage));
    let entries = [0, 1, 2]
        .map(|binding| wgpu::BindGroupEntry { binding, resource: buffers[binding as usize].as_entire_binding() });
    let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &entries,
    });
    let ours = || {
        let mut last = None;
        for _ in 0..launches {
            last = Some(saxpy.launch().value("a", 2.0_f32).bind("x", &x).bind("y", &mut y).threads(256).run()?);
        }
        last.map_or(Ok(()), |event| event.wait())
    };
    let plain = || {
        for _ in 0..launches {
            let mut encoder = device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(&pipeline);
            pass.set_bind_group(0, &group, &[]);
            pass.dispatch_workgroups(1, 1, 1);
            drop(pass);
            gpu.queue().submit([encoder.finish()]);
        }
        device.poll(wgpu::PollType::wait_indefinitely()).expect("the device lives");
    };
    duels.duel("launch", &launches.to_string(), Throughput::Elements(launches), ours, plain);
    Ok(())
}

pub fn all(duels: &mut Duels) -> Result<()> {
    let gpu = Gpu::open_with(&as_a_gpu())?;
    let fitting = SIZES.into_iter().filter(|bytes| *bytes <= gpu.limits().max_buffer_size);
    fitting.clone().try_for_each(|bytes| transfers(duels, &gpu, "", bytes))?;
    [1, 16, 64, 256].into_iter().try_for_each(|words| small_writes(duels, &gpu, words))?;
    [1, 100].into_iter().try_for_each(|count| launches(duels, &gpu, count))?;
    let middling = fitting.filter(|bytes| (64 * KIB..GIB).contains(bytes));
    if gpu.imports_host_memory() {
        // The routes of Metal, DX12 and a caller's own device.
        let gpu = Gpu::open_with(&Options { import_host_memory: false, ..as_a_gpu() })?;
        middling.clone().try_for_each(|bytes| transfers(duels, &gpu, "_no_import", bytes))?;
    }
    if gpu.is_software() {
        // Its own routes, which copy in place.
        let gpu = Gpu::open()?;
        middling.into_iter().try_for_each(|bytes| transfers(duels, &gpu, "_software", bytes))?;
    }
    Ok(())
}
