//! A frame loop on the program's own device. No frame waits: results are shown once they are ready.

use gpumem::{Gpu, copy, wgpu};

const FRAMES: usize = 100;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let required_features = adapter.features() & wgpu::Features::TIMESTAMP_QUERY;
    let wanted = wgpu::DeviceDescriptor { required_features, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&wanted))?;

    let gpu = Gpu::from_wgpu(device.clone(), queue.clone());
    let saxpy = gpu.kernel(include_str!("saxpy.wgsl"))?;
    let velocity = gpu.upload(&[1.0_f32; 1024])?;
    let mut position = gpu.alloc::<f32>(1024)?;
    let mut shown = gpu.pinned::<f32>(1024)?;
    let mut frame = || {
        let mut encoder = device.create_command_encoder(&Default::default());
        let step = saxpy.launch().value("a", 0.5_f32).bind("x", &velocity).bind("y", &mut position).threads(1024);
        step.record(&mut encoder)?;
        drop(step);
        // The program's own passes go here.
        queue.submit([encoder.finish()]);
        if shown.is_ready()? {
            assert!(shown.host()?[0] <= FRAMES as f32);
            copy(&position, &mut shown)?;
        }
        Ok::<_, gpumem::Error>(())
    };
    (1..FRAMES).try_for_each(|_| frame())?;

    // One more, to see what its kernels take.
    gpu.start_timeline();
    frame()?;
    let timeline = gpu.stop_timeline();
    assert!(required_features.is_empty() || timeline.activities.iter().any(|activity| activity.name == "saxpy"));
    assert_eq!(position.to_vec()?[0], 50.0);
    Ok(())
}
