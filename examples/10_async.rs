//! Awaiting the GPU. Any executor will do: nothing here polls, or needs a runtime.

use gpumem::{Gpu, Result};

async fn scale(gpu: &Gpu) -> Result<f32> {
    let saxpy = gpu.kernel(include_str!("saxpy.wgsl"))?;
    let x = gpu.upload(&[1.0_f32, 2.0, 3.0])?;
    let mut y = gpu.managed::<f32>(3)?;
    let event = saxpy.launch().value("a", 2.0_f32).bind("x", &x).bind("y", &mut y).threads(3).run()?;
    event.await?;
    assert_eq!(x.to_vec_async().await?, [1.0, 2.0, 3.0]);
    Ok(y.host_async(..).await?.iter().sum())
}

fn main() -> Result<()> {
    assert_eq!(pollster::block_on(scale(&Gpu::open()?))?, 12.0);
    Ok(())
}
