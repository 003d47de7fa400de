//! A guest in a wgpu program: its device, its buffer and its encoder.

use gpumem::{Gpu, wgpu};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC;
    let buffer =
        device.create_buffer(&wgpu::BufferDescriptor { label: None, size: 16, usage, mapped_at_creation: false });
    let mut encoder = device.create_command_encoder(&Default::default());

    let gpu = Gpu::from_wgpu(device, queue.clone());
    let x = gpu.upload(&[1.0_f32; 4])?;
    let mut y = gpu.wrap_buffer::<f32>(buffer)?;
    let saxpy = gpu.kernel(include_str!("saxpy.wgsl"))?;
    saxpy.launch().value("a", 5.0_f32).bind("x", &x).bind("y", &mut y).threads(4).record(&mut encoder)?;

    queue.submit([encoder.finish()]);
    assert_eq!(y.to_vec()?, [5.0; 4]);
    Ok(())
}
