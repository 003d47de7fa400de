//! An array in a file, sixteen times as large as what the GPU and the host may each hold of it.

use gpumem::{FileAccess, FileOptions, Gpu};

const LEN: usize = 16 << 20;
const BUDGET_BYTES: u64 = 4 << 20;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("numbers.bin");
    let gpu = Gpu::open()?;
    gpu.set_managed_budget(BUDGET_BYTES)?;
    let number = gpu.kernel(
        "@group(0) @binding(0) var<storage, read_write> a: array<u32>;
         @compute @workgroup_size(256) fn number(@builtin(global_invocation_id) id: vec3u) { a[id.x] = id.x; }",
    )?;

    let options = FileOptions { host_budget_bytes: Some(BUDGET_BYTES), ..FileOptions::default() };
    let mut numbers = gpu.managed_file::<u32>(&path, FileOptions { access: FileAccess::Create(LEN), ..options })?;
    number.launch().bind("a", &mut numbers).threads(LEN).run()?;
    numbers.flush()?;

    let saved = gpu.managed_file::<u32>(&path, options)?;
    assert_eq!(saved.host(LEN - 1..)?, [LEN as u32 - 1]);
    Ok(())
}
