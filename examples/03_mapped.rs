//! Mapped memory: the kernel works on host memory, and the program has no copy in it.

fn main() -> gpumem::Result<()> {
    let gpu = gpumem::Gpu::open()?;
    let saxpy = gpu.kernel(include_str!("saxpy.wgsl"))?;
    let mut x = gpu.mapped::<f32>(1000)?;
    let mut y = gpu.mapped::<f32>(1000)?;
    x.host_mut()?.fill(3.0);
    saxpy.launch().value("a", 2.0_f32).bind("x", &x).bind("y", &mut y).threads(1000).run()?;
    assert_eq!(y.host()?, [6.0; 1000]);
    Ok(())
}
