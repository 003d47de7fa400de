//! Streaming: an array passes through the GPU a chunk at a time, so it need not fit there.

fn main() -> gpumem::Result<()> {
    let gpu = gpumem::Gpu::open()?;
    let saxpy = gpu.kernel(include_str!("saxpy.wgsl"))?;
    let xs = vec![2.0_f32; 10_000_000];
    let mut ys = vec![0.0_f32; 10_000_000];
    gpu.stream(&xs, &mut ys, 1 << 20, |mut chunk| {
        chunk.output.fill(1.0)?;
        saxpy
            .launch()
            .value("a", 3.0_f32)
            .threads(chunk.range.len())
            .bind("x", chunk.input)
            .bind("y", chunk.output)
            .run()
    })?;
    assert!(ys.iter().all(|y| *y == 7.0));
    Ok(())
}
