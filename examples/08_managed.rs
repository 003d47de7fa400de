//! Managed memory: the host builds a linked list, a kernel walks it, and the program has no copy in it.

const WALK: &str = "
struct Node { value: u32, next: u32 }
@group(0) @binding(0) var<storage, read> nodes: array<Node>;
@group(0) @binding(1) var<storage, read_write> total: array<u32>;
@compute @workgroup_size(1)
fn walk() {
    for (var at = 0u; at < arrayLength(&nodes); at = nodes[at].next) {
        total[0] += nodes[at].value;
    }
}";

fn main() -> gpumem::Result<()> {
    let gpu = gpumem::Gpu::open()?;
    // 256 MiB, of which only the pages that hold nodes ever move.
    let mut nodes = gpu.managed::<[u32; 2]>(1 << 25)?;
    let mut total = gpu.managed::<u32>(1)?;
    let place = |node: u32| node * 331_777;
    for node in 0..100 {
        let at = place(node) as usize;
        nodes.host_mut(at..=at)?[0] = [node + 1, if node < 99 { place(node + 1) } else { u32::MAX }];
    }
    gpu.kernel(WALK)?.launch().bind("nodes", &nodes).bind("total", &mut total).groups(1).run()?;
    assert_eq!(total.host(..)?, [5050]);
    Ok(())
}
