//! A texture and a sampler: the hardware interpolates between texels.

use gpumem::wgpu::{AddressMode, FilterMode, TextureFormat};

const RESAMPLE: &str = "
@group(0) @binding(0) var image: texture_2d<f32>;
@group(0) @binding(1) var blend: sampler;
@group(0) @binding(2) var<storage, read_write> middle: f32;

@compute @workgroup_size(1)
fn resample() {
    middle = textureSampleLevel(image, blend, vec2(0.5), 0.0).r;
}";

fn main() -> gpumem::Result<()> {
    let gpu = gpumem::Gpu::open()?;
    let mut image = gpu.texture::<u8>(TextureFormat::R8Unorm, &[2, 2])?;
    gpumem::copy(&[0, 255, 0, 255], &mut image)?;
    let blend = gpu.sampler(FilterMode::Linear, AddressMode::ClampToEdge)?;
    let mut middle = gpu.alloc::<f32>(1)?;
    gpu.kernel(RESAMPLE)?
        .launch()
        .bind("image", &image)
        .bind("blend", &blend)
        .bind("middle", &mut middle)
        .groups(1)
        .run()?;
    assert!((middle.to_vec()?[0] - 0.5).abs() < 0.01);
    Ok(())
}
