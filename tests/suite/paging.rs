//! Kernels and types that are awkward to page.

use gpumem::{Argument, ManagedOptions};

use crate::support::{Folder, arrays, each_tuning, gpu, kernel};

const SMALL_BINDINGS: u64 = 256 << 10;

fn small_bindings() -> ManagedOptions {
    ManagedOptions { binding_bytes: SMALL_BINDINGS, ..ManagedOptions::default() }
}

#[test]
fn pointers_that_are_named_or_dropped_do_not_stop_paging() {
    const LEN: usize = 200_000;
    let bodies = [
        "let p = &y[id.x]; *p += 1u;",
        "_ = &y; y[id.x] += 1u;",
        "let whole = &y; let unused = &y[0]; if id.x < arrayLength(whole) { (*whole)[id.x] += 1u; }",
    ];
    let gpu = gpu();
    for body in bodies {
        let mut y = gpu.managed_with::<u32>(LEN, small_bindings()).unwrap();
        let adding = gpu.kernel(&kernel(&arrays(&[("y", "u32")]), 64, body)).unwrap();
        adding.launch().bind("y", &mut y).threads(LEN).run().unwrap();
        assert!(y.host(..).unwrap().iter().all(|word| *word == 1), "{body}");
    }
    let mut y = gpu.managed_with::<u32>(LEN, small_bindings()).unwrap();
    let idle = gpu.kernel(&kernel(&arrays(&[("y", "u32")]), 64, "_ = &y;")).unwrap();
    idle.launch().bind("y", &mut y).threads(LEN).run().unwrap().wait().unwrap();
}

#[test]
fn a_header_may_cut_through_an_element_of_the_hosts_type() {
    const LEN: usize = 100_000;
    let list = "struct List { n: u32, a: array<u32> } @group(0) @binding(0) var<storage, read_write> list: List;";
    let body = "if id.x < arrayLength(&list.a) { list.a[id.x] = id.x + 1u; } if id.x == 0u { list.n = 0u; }";
    for gpu in each_tuning() {
        let counting = gpu.kernel(&kernel(list, 64, body)).unwrap();
        for options in [ManagedOptions::default(), small_bindings()] {
            let mut pairs = gpu.managed_with::<u64>(LEN, options).unwrap();
            counting.launch().bind("list", Argument::from(&mut pairs).untyped()).threads(2 * LEN).run().unwrap();
            let words: &[u32] = bytemuck::cast_slice(pairs.host(..).unwrap());
            assert!(words.iter().copied().eq(0..2 * LEN as u32));
        }
    }
}

#[test]
fn workgroups_that_alternate_between_two_places_move_each_page_about_once() {
    let body = "o[id.x] = a[(group.x % 2u) * 524288u + (group.x / 2u) * 64u + lane];";
    let folder = Folder::new().with("k.wgsl", kernel(&arrays(&[("a", "u32"), ("o", "u32")]), 64, body));
    let line = "run k.wgsl --threads 1Mi --bind a=iota:1Mi --fill zeros --budget 2MiB --save o=o.bin --json -";
    let run = folder.run(line).json();
    let uploaded_bytes = run["managed"][0]["bytes_to_device"].as_u64().unwrap();
    assert!(uploaded_bytes <= 8 << 20, "{uploaded_bytes}");
    let expected = (0..1_u32 << 20).map(|id| (id / 64 % 2) * 524_288 + id / 128 * 64 + id % 64);
    assert!(bytemuck::pod_collect_to_vec::<u8, u32>(&folder.read("o.bin")).into_iter().eq(expected));
}
