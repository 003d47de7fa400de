//! What `program.js` does, on wgpu, and with immediates too.

use wgpu::util::DeviceExt;
use wgpu::{BindingResource, BufferUsages, TextureUsages};

/// Gives the sum of its results.
pub fn run(flags: wgpu::InstanceFlags) -> u32 {
    let descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor { flags, ..descriptor });
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    let wanted = wgpu::DeviceDescriptor {
        required_features: wgpu::Features::IMMEDIATES,
        required_limits: wgpu::Limits { max_immediate_size: 4, ..Default::default() },
        ..Default::default()
    };
    let (device, queue) = pollster::block_on(adapter.request_device(&wanted)).unwrap();
    let code = include_str!("kernels.wgsl").replace("+ BIAS", "+ BIAS + bias") + "var<immediate> bias: u32;";
    let source = wgpu::ShaderSource::Wgsl(code.into());
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor { label: Some("kernels.wgsl"), source });
    let buffer = |usage, words: Vec<u32>| {
        let contents = bytemuck::cast_slice(&words);
        device.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage })
    };
    let input = buffer(BufferUsages::STORAGE, (0..256).collect());
    let steps = buffer(BufferUsages::UNIFORM, (0..256).map(|index| index / 64 + 1).collect());
    let output = buffer(BufferUsages::STORAGE | BufferUsages::COPY_SRC, vec![0; 128]);
    let counts = buffer(BufferUsages::STORAGE | BufferUsages::INDIRECT, vec![0; 4]);
    let spare = buffer(BufferUsages::STORAGE, vec![0; 1 << 20]);
    let results = buffer(BufferUsages::MAP_READ | BufferUsages::COPY_DST, vec![0; 128]);
    let texture = |width, height, mip_level_count, usage| {
        device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d { width, height, depth_or_array_layers: 1 },
            mip_level_count,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: wgpu::TextureFormat::Rgba8Unorm,
            usage,
            view_formats: &[],
            texture_binding_view_dimension: None,
        })
    };
    let picture =
        texture(10, 6, 2, TextureUsages::TEXTURE_BINDING | TextureUsages::RENDER_ATTACHMENT | TextureUsages::COPY_DST);
    let shrunk = texture(8, 8, 1, TextureUsages::STORAGE_BINDING).create_view(&Default::default());
    let rows = wgpu::TexelCopyBufferLayout { bytes_per_row: Some(40), ..Default::default() };
    queue.write_texture(picture.as_image_copy(), &Vec::from_iter(0..240), rows, picture.size());

    let entry = |binding, ty, has_dynamic_offset| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset, min_binding_size: None },
        count: None,
    };
    let entries = [
        entry(7, wgpu::BufferBindingType::Uniform, true),
        entry(2, wgpu::BufferBindingType::Storage { read_only: true }, false),
        entry(4, wgpu::BufferBindingType::Storage { read_only: false }, false),
    ];
    let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
    let whole = wgpu::PipelineLayoutDescriptor { label: None, bind_group_layouts: &[Some(&layout)], immediate_size: 4 };
    let whole = device.create_pipeline_layout(&whole);
    let pipeline = |label, entry, layout, constants| {
        device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout,
            module: &module,
            entry_point: Some(entry),
            compilation_options: wgpu::PipelineCompilationOptions { constants, ..Default::default() },
            cache: None,
        })
    };
    let bind = |layout: &wgpu::BindGroupLayout, resources: &[(u32, BindingResource<'_>)]| {
        let entries = resources.iter().cloned().map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource });
        device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &Vec::from_iter(entries) })
    };
    let part = |buffer, offset, size| {
        BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size: wgpu::BufferSize::new(size) })
    };
    let rows = bind(&layout, &[(2, part(&input, 256, 512)), (4, output.as_entire_binding()), (7, part(&steps, 0, 16))]);
    let sampler = device.create_sampler(&wgpu::SamplerDescriptor {
        mag_filter: wgpu::FilterMode::Linear,
        address_mode_u: wgpu::AddressMode::Repeat,
        ..Default::default()
    });

    let mut encoder = device.create_command_encoder(&Default::default());
    let view = picture.create_view(&wgpu::TextureViewDescriptor { base_mip_level: 1, ..Default::default() });
    let load = wgpu::LoadOp::Clear(wgpu::Color { r: 1.0, g: 0.0, b: 0.2, a: 1.0 });
    let ops = wgpu::Operations { load, store: wgpu::StoreOp::Store };
    let target = wgpu::RenderPassColorAttachment { view: &view, depth_slice: None, resolve_target: None, ops };
    encoder.begin_render_pass(&wgpu::RenderPassDescriptor { color_attachments: &[Some(target)], ..Default::default() });
    let mut pass = encoder.begin_compute_pass(&Default::default());
    let choose = |pass: &mut wgpu::ComputePass<'_>, entry, resources: &[(u32, BindingResource<'_>)]| {
        let made = pipeline(None, entry, None, &[]);
        pass.set_pipeline(&made);
        pass.set_bind_group(0, &bind(&made.get_bind_group_layout(0), resources), &[]);
    };
    pass.set_pipeline(&pipeline(Some("accumulate rows"), "accumulate", Some(&whole), &[("3", 5.0), ("WIDTH", 32.0)]));
    pass.set_immediates(0, &9_u32.to_le_bytes());
    pass.set_bind_group(0, &rows, &[256]);
    (0..40).for_each(|_| pass.dispatch_workgroups(4, 1, 1));
    pass.set_bind_group(0, &rows, &[512]);
    pass.dispatch_workgroups(2, 1, 1);
    choose(&mut pass, "plan", &[(0, counts.as_entire_binding())]);
    pass.dispatch_workgroups(1, 1, 1);
    choose(&mut pass, "overrun", &[(4, output.as_entire_binding()), (5, spare.as_entire_binding())]);
    pass.dispatch_workgroups_indirect(&counts, 4);
    let picture = picture.create_view(&Default::default());
    let [picture, shrunk] = [&picture, &shrunk].map(BindingResource::TextureView);
    choose(
        &mut pass,
        "shrink",
        &[(4, output.as_entire_binding()), (8, picture), (9, BindingResource::Sampler(&sampler)), (10, shrunk)],
    );
    pass.dispatch_workgroups(1, 1, 1);
    drop(pass);
    encoder.copy_buffer_to_buffer(&output, 0, &results, 0, output.size());
    queue.submit([encoder.finish()]);

    results.map_async(wgpu::MapMode::Read, .., Result::unwrap);
    device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    bytemuck::cast_slice::<u8, u32>(&results.get_mapped_range(..).unwrap()).iter().sum()
}
