//! All that a compute shader can bind.

use gpumem::wgpu::{self, BufferUsages, Extent3d, TextureFormat, TextureUsages};
use gpumem::{Argument, Gpu, Launch, Sampler, Texture};

use crate::support::{arrays, assert_says, gpu, kernel, message};

const SIDE: u32 = 4;

fn texture(gpu: &Gpu, format: TextureFormat, layers: u32, levels: u32, samples: u32) -> wgpu::Texture {
    let is_storage = format == TextureFormat::R32Float;
    let writing = if is_storage { TextureUsages::STORAGE_BINDING } else { TextureUsages::empty() };
    gpu.device().create_texture(&wgpu::TextureDescriptor {
        label: None,
        size: Extent3d { width: SIDE, height: SIDE, depth_or_array_layers: layers },
        mip_level_count: levels,
        sample_count: samples,
        dimension: wgpu::TextureDimension::D2,
        format,
        usage: TextureUsages::TEXTURE_BINDING | TextureUsages::RENDER_ATTACHMENT | writing,
        view_formats: &[],
        texture_binding_view_dimension: None,
    })
}

/// What a render pass leaves in one level of one layer.
fn shade(level: u32, layer: u32) -> f32 {
    (1 + 16 * level + layer) as f32 / 64.0
}

fn rendered(gpu: &Gpu, format: TextureFormat, layers: u32, levels: u32, samples: u32) -> Texture<u32> {
    let texture = texture(gpu, format, layers, levels, samples);
    let mut encoder = gpu.device().create_command_encoder(&Default::default());
    for (level, layer) in (0..levels).flat_map(|level| (0..layers).map(move |layer| (level, layer))) {
        let view = &texture.create_view(&wgpu::TextureViewDescriptor {
            dimension: Some(wgpu::TextureViewDimension::D2),
            base_mip_level: level,
            mip_level_count: Some(1),
            base_array_layer: layer,
            array_layer_count: Some(1),
            ..Default::default()
        });
        let store = wgpu::StoreOp::Store;
        let value = shade(level, layer);
        let ops = wgpu::Operations {
            load: wgpu::LoadOp::Clear(wgpu::Color { r: value.into(), ..Default::default() }),
            store,
        };
        let colour = [Some(wgpu::RenderPassColorAttachment { view, depth_slice: None, resolve_target: None, ops })];
        let depth_ops = Some(wgpu::Operations { load: wgpu::LoadOp::Clear(value), store });
        let depth = Some(wgpu::RenderPassDepthStencilAttachment { view, depth_ops, stencil_ops: None });
        encoder.begin_render_pass(&match format.has_depth_aspect() {
            true => wgpu::RenderPassDescriptor { depth_stencil_attachment: depth, ..Default::default() },
            false => wgpu::RenderPassDescriptor { color_attachments: &colour, ..Default::default() },
        });
    }
    gpu.queue().submit([encoder.finish()]);
    gpu.wrap_texture(texture).unwrap()
}

/// A launch that writes `expression` to `out`, where `t` is of the type `ty`.
fn evaluating<'a>(gpu: &Gpu, ty: &str, expression: &str) -> Launch<'a> {
    let declarations = format!(
        "{} @group(0) @binding(1) var t: {ty}; @group(0) @binding(2) var s: sampler;
        @group(1) @binding(0) var less: sampler_comparison;",
        arrays(&[("out", "f32")])
    );
    gpu.kernel(&kernel(&declarations, 1, &format!("out[0] = {expression};"))).unwrap().launch().groups(1)
}

#[test]
fn textures_of_every_kind_are_read_through_every_kind_of_sampler() {
    let gpu = gpu();
    let colour = rendered(&gpu, TextureFormat::Rg16Float, 12, 3, 1);
    let multisampled = rendered(&gpu, TextureFormat::Rg16Float, 1, 1, 4);
    let unfilterable = rendered(&gpu, TextureFormat::R32Float, 1, 1, 1);
    let depth = rendered(&gpu, TextureFormat::Depth32Float, 6, 1, 1);
    let nearest = gpu.sampler(wgpu::FilterMode::Nearest, wgpu::AddressMode::Repeat).unwrap();
    let comparing = wgpu::SamplerDescriptor { compare: Some(wgpu::CompareFunction::Less), ..Default::default() };
    let less = Sampler::from(gpu.device().create_sampler(&comparing));
    let cases = [
        ("texture_2d<f32>", "textureLoad(t, vec2u(), 1).r", colour.view(1.., 7..8), shade(2, 7)),
        ("texture_2d_array<f32>", "textureSampleLevel(t, s, vec2f(), 3, 1.0).r", colour.view(.., 2..), shade(1, 5)),
        ("texture_cube<f32>", "textureSampleLevel(t, s, vec3f(0, -1, 0), 0.0).r", colour.view(.., 6..), shade(0, 9)),
        (
            "texture_cube_array<f32>",
            "textureSampleLevel(t, s, vec3f(0, 0, 1), 1, 0.0).r",
            colour.view(.., ..),
            shade(0, 10),
        ),
        ("texture_multisampled_2d<f32>", "textureLoad(t, vec2u(), 3).r", Ok((&multisampled).into()), shade(0, 0)),
        ("texture_2d<f32>", "textureSampleLevel(t, s, vec2f(), 0.0).r", Ok((&unfilterable).into()), shade(0, 0)),
        ("texture_depth_2d", "textureLoad(t, vec2u(), 0)", depth.view(.., 4..5), shade(0, 4)),
        ("texture_depth_2d_array", "textureSampleCompareLevel(t, less, vec2f(), 5, 0.05)", depth.view(.., ..), 1.0),
        ("texture_depth_cube", "textureSampleCompareLevel(t, less, vec3f(1, 0, 0), 0.05)", depth.view(.., ..), 0.0),
    ];
    for (ty, expression, view, expected) in cases {
        if expression.contains("textureLoad")
            && !ty.contains("multisampled")
            && gpu.info().backend == "dx12"
            && std::env::var_os("WINEPREFIX").is_some()
        {
            crate::support::skip("Wine's DX12 reads zeros through a 2D view of a later layer");
            continue;
        }
        let mut out = gpu.upload(&[-1.0_f32]).unwrap();
        let launch = evaluating(&gpu, ty, expression).bind("t", view.unwrap()).bind("s", &nearest).bind("less", &less);
        launch.bind("out", &mut out).run().unwrap();
        assert_eq!(out.to_vec().unwrap(), [expected], "{ty}: {expression}");
    }

    let mut out = gpu.alloc::<f32>(1).unwrap();
    let mut refusal = |ty: &str, texture: Argument<'_>| {
        message(evaluating(&gpu, ty, "f32(textureDimensions(t).x)").bind("t", texture).bind("out", &mut out).run())
    };
    assert_says(&refusal("texture_cube<f32>", colour.view(.., ..5).unwrap()), &["`t`", "6 layers"]);
    assert_says(&refusal("texture_2d<f32>", (&multisampled).into()), &["`t`", "one sample"]);
    assert_says(&refusal("texture_depth_2d", (&unfilterable).into()), &["`t`", "depth format"]);
}

#[test]
fn a_kernel_reads_one_mip_level_and_writes_the_next() {
    let gpu = gpu();
    let mut pyramid = rendered(&gpu, TextureFormat::R32Float, 1, 3, 1);
    let variables = "@group(0) @binding(0) var fine: texture_2d<f32>;
        @group(0) @binding(1) var coarse: texture_storage_2d<r32float, write>;";
    let body = "textureStore(coarse, id.xy, 4.0 * textureLoad(fine, 2u * id.xy, 0));";
    let halve = gpu.kernel(&kernel(variables, 1, body)).unwrap();
    for level in 0..2 {
        let [fine, coarse] = pyramid.level_pair(level, level + 1).unwrap();
        let side = SIDE >> (level + 1);
        halve.launch().bind("fine", fine).bind("coarse", coarse).groups([side, side]).run().unwrap();
    }
    let mut out = gpu.alloc::<f32>(1).unwrap();
    let top = evaluating(&gpu, "texture_2d<f32>", "textureLoad(t, vec2u(), 2).r");
    top.bind("t", pyramid.view(.., ..).unwrap()).bind("out", &mut out).run().unwrap();
    assert_eq!(out.to_vec().unwrap(), [16.0 * shade(0, 0)]);
}

#[test]
fn ranges_of_one_buffer_fill_two_slots() {
    let gpu = gpu();
    let variables = "@group(0) @binding(0) var<storage> a: array<u32>;
        @group(0) @binding(1) var<storage, read_write> b: array<u32>;";
    let adding = gpu.kernel(&kernel(variables, 3, "b[id.x] = a[id.x] + arrayLength(&a);")).unwrap();
    for start in [3, 64, 65] {
        let mut words = gpu.upload(&Vec::from_iter(0..100_u32)).unwrap();
        adding.launch().bind_ranges(&mut words, [("a", 0..3), ("b", start..start + 3)]).groups(1).run().unwrap();
        assert_eq!(words.to_vec().unwrap()[start..start + 4], [3, 4, 5, start as u32 + 3]);
    }
}

#[test]
fn bytes_after_the_last_whole_element_are_refused_unless_they_are_expected() {
    let gpu = gpu();
    let counting = gpu.kernel(&kernel(&arrays(&[("a", "vec4u")]), 1, "a[0].x = arrayLength(&a);")).unwrap();
    let mut words = gpu.alloc::<u32>(11).unwrap();
    assert_says(&message(counting.launch().bind("a", &mut words).groups(1).run()), &["`a`", "44 bytes"]);
    counting.launch().bind("a", Argument::from(&mut words).with_remainder()).groups(1).run().unwrap();
    assert_eq!(words.to_vec().unwrap()[0], 2);
}

#[test]
fn a_layout_error_shows_where_the_members_lie() {
    #[repr(C)]
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    struct Packed {
        position: [f32; 3],
        velocity: [f32; 3],
    }
    let gpu = gpu();
    let declarations = format!("struct P {{ position: vec3f, velocity: vec3f }} {}", arrays(&[("a", "P")]));
    let launch = gpu.kernel(&kernel(&declarations, 1, "_ = &a;")).unwrap().launch().groups(1);
    assert_says(
        &message(launch.bind("a", &gpu.alloc::<Packed>(4).unwrap()).run()),
        &["`velocity: vec3<f32>` at byte 16"],
    );
}

#[test]
fn wrapped_buffers_are_profiled_whatever_their_usage_and_two_wraps_of_one_race() {
    let gpu = gpu();
    let shifting = gpu.kernel(&kernel(&arrays(&[("a", "u32"), ("b", "u32")]), 8, "a[id.x] = b[id.x + 1u];")).unwrap();
    let buffer = |usage| {
        gpu.device().create_buffer(&wgpu::BufferDescriptor { label: None, size: 64, usage, mapped_at_creation: false })
    };
    let shared = buffer(BufferUsages::STORAGE | BufferUsages::COPY_SRC);
    for (a, b, passes) in [(buffer(BufferUsages::STORAGE), shared.clone(), true), (shared.clone(), shared, false)] {
        let [mut a, b] = [a, b].map(|buffer| gpu.wrap_buffer::<u32>(buffer).unwrap());
        let profile = shifting.launch().bind("a", &mut a).bind("b", &b).groups(1).profile().unwrap();
        assert!(profile.passed() == passes && profile.workgroups_traced == 1, "{:?}", profile.findings);
    }
}

#[test]
fn cache_hints_run_where_the_query_says_so() {
    let gpu = gpu();
    let features = gpumem::query::query(None).unwrap().adapters.swap_remove(0).cuda;
    let is_native =
        features.iter().any(|row| row.name == "Cache hints" && row.support == gpumem::query::Support::Native);
    let hinted = gpu.kernel(&kernel(&format!("@coherent {}", arrays(&[("a", "u32")])), 1, "a[0] = 7u;"));
    assert_eq!(hinted.is_ok(), is_native);
    if let Ok(hinted) = hinted {
        let mut a = gpu.alloc::<u32>(1).unwrap();
        hinted.launch().bind("a", &mut a).groups(1).run().unwrap();
        assert_eq!(a.to_vec().unwrap(), [7]);
    }
}

#[test]
fn a_profile_sees_the_values_in_a_uniform_that_cannot_be_copied_from() {
    let gpu = gpu();
    let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
    let uniform =
        gpu.device().create_buffer(&wgpu::BufferDescriptor { label: None, size: 24, usage, mapped_at_creation: false });
    gpu.queue().write_buffer(&uniform, 0, bytemuck::bytes_of(&[0_u32, 30, 0, 0, 0, 70]));
    let uniform = gpu.wrap_buffer::<u32>(uniform).unwrap();
    let parameters = "struct P { a: vec2u, b: vec2u, c: vec2u } @group(1) @binding(0) var<uniform> p: P;";
    let writing = gpu.kernel(&kernel(&(arrays(&[("a", "u32")]) + parameters), 1, "a[p.a.y + p.c.y] = 1u;")).unwrap();
    let mut a = gpu.alloc::<u32>(8).unwrap();
    let profile = writing.launch().bind("p", &uniform).bind("a", &mut a).groups(1).profile().unwrap();
    assert_says(&profile.findings[0].message, &["index 100 of `a`"]);
}
