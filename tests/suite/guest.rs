//! gpumem on a device that someone else owns.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use gpumem::wgpu::{self, BufferUsages};
use gpumem::{Error, Gpu};

use crate::support::{SAXPY, assert_says, message};

fn device() -> (wgpu::Device, wgpu::Queue) {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    pollster::block_on(adapter.request_device(&Default::default())).unwrap()
}

fn buffer(device: &wgpu::Device, usage: BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size: 16, usage, mapped_at_creation: false })
}

#[test]
fn records_into_the_callers_encoder_on_the_callers_buffers() {
    let (device, queue) = device();
    let gpu = Gpu::from_wgpu(device.clone(), queue.clone());
    let theirs = buffer(&device, BufferUsages::STORAGE | BufferUsages::COPY_SRC);
    let mut x = gpu.upload(&[1.0_f32; 4]).unwrap();
    let mut y = gpu.wrap_buffer::<f32>(theirs.clone()).unwrap();
    let saxpy = gpu.kernel(SAXPY).unwrap();
    let mut encoder = device.create_command_encoder(&Default::default());
    for a in [2.0_f32, 30.0] {
        saxpy.launch().value("a", a).bind("x", &x).bind("y", &mut y).threads(4).record(&mut encoder).unwrap();
    }
    let out = gpu.alloc::<f32>(4).unwrap();
    encoder.copy_buffer_to_buffer(&theirs, 0, out.as_wgpu().unwrap(), 0, 16);
    // A small write must precede a submission that gpumem never sees.
    x.write(3, &[2.0]).unwrap();
    queue.submit([encoder.finish()]);
    assert_eq!(out.to_vec().unwrap(), [32.0, 32.0, 32.0, 64.0]);

    let mapped = gpu.mapped::<f32>(4).unwrap();
    let mut encoder = device.create_command_encoder(&Default::default());
    let launch = saxpy.launch().value("a", 1.0_f32).bind("x", &mapped).bind("y", &mut y).threads(4);
    assert_says(&message(launch.record(&mut encoder)), &["host memory cannot be recorded"]);
}

#[test]
fn leaves_the_callers_handlers_alone() {
    let (device, queue) = device();
    let errors = Arc::new(AtomicU32::new(0));
    let losses = Arc::new(AtomicU32::new(0));
    let error_count = errors.clone();
    let loss_count = losses.clone();
    device.on_uncaptured_error(Arc::new(move |_| _ = error_count.fetch_add(1, Ordering::SeqCst)));
    device.set_device_lost_callback(move |_, _| _ = loss_count.fetch_add(1, Ordering::SeqCst));
    let gpu = Gpu::from_wgpu(device.clone(), queue);

    let mut ours = gpu.upload(&[7_u32; 4]).unwrap();
    let unreadable = gpu.wrap_buffer::<u32>(buffer(&device, BufferUsages::STORAGE)).unwrap();
    ours.write(0, &[8]).unwrap();
    assert_says(&message(unreadable.to_vec()), &["COPY_SRC"]);
    assert_eq!((errors.load(Ordering::SeqCst), ours.to_vec().unwrap()), (0, vec![8, 7, 7, 7]));
    buffer(&device, BufferUsages::empty());
    assert_eq!(errors.load(Ordering::SeqCst), 1);

    device.destroy();
    assert!(matches!(ours.to_vec(), Err(Error::DeviceLost)));
    device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    assert_eq!(losses.load(Ordering::SeqCst), 1);
}

#[test]
fn cached_bind_groups_do_not_keep_dropped_buffers_alive() {
    let (device, queue) = device();
    let gpu = Gpu::from_wgpu(device.clone(), queue);
    let saxpy = gpu.kernel(SAXPY).unwrap();
    let x = gpu.alloc::<f32>(4).unwrap();
    let mut y = gpu.alloc::<f32>(4).unwrap();
    saxpy.launch().value("a", 1.0_f32).bind("x", &x).bind("y", &mut y).threads(4).run().unwrap();
    // SAFETY: the handle is only counted.
    let watcher = Arc::downgrade(&unsafe { y.as_wgpu().unwrap().as_core() }.unwrap());
    gpu.synchronize().unwrap();
    assert!(watcher.strong_count() > 0);
    drop(y);
    assert_eq!(watcher.strong_count(), 0);
}
