//! Upload, launch, read back.

fn main() -> gpumem::Result<()> {
    let gpu = gpumem::Gpu::open()?;
    let saxpy = gpu.kernel(include_str!("saxpy.wgsl"))?;
    let x = gpu.upload(&[1.0_f32, 2.0, 3.0])?;
    let mut y = gpu.upload(&[10.0_f32; 3])?;
    saxpy.launch().value("a", 2.0_f32).bind("x", &x).bind("y", &mut y).threads(3).run()?;
    assert_eq!(y.to_vec()?, [12.0, 14.0, 16.0]);
    Ok(())
}
