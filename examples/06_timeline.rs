//! The timeline: where a program's time went, as nvprof tells it.

use std::io::Write;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let gpu = gpumem::Gpu::open()?;
    let saxpy = gpu.kernel(include_str!("saxpy.wgsl"))?;
    gpu.start_timeline();
    let x = gpu.upload(&vec![1.0_f32; 1 << 20])?;
    let mut y = gpu.alloc::<f32>(1 << 20)?;
    for _ in 0..10 {
        saxpy.launch().value("a", 1.0_f32).bind("x", &x).bind("y", &mut y).threads(1 << 20).run()?;
    }
    assert_eq!(y.to_vec()?[0], 10.0);
    // `report::chrome_trace` gives the same for Perfetto.
    Ok(std::io::stdout().write_all(gpumem::report::summary_text(&gpu.stop_timeline()).as_bytes())?)
}
