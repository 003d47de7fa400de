//! Seeded kernels with pointers, structs, helpers and control flow give the same bytes plain, sliced, paged and emulated.

use gpumem::wgpu::{self, Limits};
use gpumem::{Argument, Gpu, Kernel, ManagedOptions, Tuning};

use crate::support::{Folder, open};

const GROUPS: [u32; 3] = [41, 9, 2];
const LANES: u32 = 32;
const INVOCATIONS: usize = (GROUPS[0] * GROUPS[1] * GROUPS[2] * LANES) as usize;
const ITEM_WORDS: usize = 12;
const HELPERS: u32 = 3;

/// Each invocation writes only its own item, and reads `table` anywhere, so the result has no race.
const DECLARATIONS: &str = "
struct Inner { v: vec3u, w: u32 }
struct Item { inner: Inner, row: array<u32, 5>, x: u32, pair: vec2u }
struct Table { bias: u32, words: array<u32> }
struct Ids { @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u }
@group(0) @binding(0) var<storage, read_write> items: array<Item>;
@group(0) @binding(1) var<storage> table: Table;
var<private> state: u32;
fn mix_in(target_word: ptr<function, u32>, value: u32) { *target_word = *target_word * 31u + value; }
fn linear(ids: Ids) -> u32 { return (ids.group.z * ids.groups.y + ids.group.y) * ids.groups.x + ids.group.x; }
";

struct Generator(fastrand::Rng);

impl Generator {
    fn place(&mut self) -> String {
        let small = self.0.u32(..3);
        match self.0.u32(..6) {
            0 => "items[own].x".into(),
            1 => "items[own].inner.w".into(),
            2 => format!("items[own].row[(x + {small}u) % 5u]"),
            3 => "(*item).row[4]".into(),
            4 => "(*item).inner.w".into(),
            _ => "state".into(),
        }
    }

    fn value(&mut self, depth: u32) -> String {
        let number = self.0.u32(1..50);
        match self.0.u32(..if depth == 0 { 6 } else { 9 }) {
            0 => format!("(own + {number}u)"),
            1 => "x".into(),
            2 => self.place(),
            3 => format!("table.words[own + {number}u]"),
            4 => "(table.bias + arrayLength(&items))".into(),
            5 => "items[own].inner.v[x % 3u]".into(),
            6 => format!("table.words[{} % arrayLength(&table.words)]", self.value(depth - 1)),
            7 => format!("({} * {number}u)", self.value(depth - 1)),
            _ => format!("({} ^ {})", self.value(depth - 1), self.value(depth - 1)),
        }
    }

    fn block(&mut self, depth: u32, helpers: u32) -> String {
        (0..self.0.u32(2..5)).map(|_| self.statement(depth, helpers) + "\n").collect()
    }

    fn statement(&mut self, depth: u32, helpers: u32) -> String {
        let value = self.value(2);
        let place = self.place();
        let kind = self.0.u32(..if depth == 0 { 8 } else { 11 });
        let mut inner = || self.block(depth - 1, helpers);
        match kind {
            0 => format!("{place} += {value};"),
            1 => format!("{{ let p = &{place}; *p ^= {value}; x += *p; }}"),
            2 => format!("mix_in(&x, {value});"),
            3 => format!("{{ var copied = items[own]; copied.pair.y += {value}; items[own] = copied; }}"),
            4 => format!("(*item).inner = Inner(items[own].inner.v.zxy + {value}, x);"),
            5 => format!("if {value} % 7u == 0u {{ {place} = x; return x; }}"),
            6 | 7 if helpers > 0 => format!("x += helper{}(own, {value});", kind % helpers),
            6 | 7 => format!("items[own].pair[x % 2u] = {value};"),
            8 => format!("if {value} % 2u == 0u {{ {} }} else {{ {} }}", inner(), inner()),
            9 => format!("for (var n = {value} % 4u; n > 0u; n--) {{ if x % 5u == 0u {{ continue; }} {} }}", inner()),
            _ => format!("switch {value} % 3u {{ case 0u {{ {} }} default {{ {place} += 1u; }} }}", inner()),
        }
    }

    fn kernel(&mut self) -> String {
        let mut wgsl = DECLARATIONS.to_owned();
        for helper in 0..HELPERS {
            let body = self.block(helper.min(2), helper);
            let start = "var x = seed; let item = &items[own];";
            wgsl += &format!("fn helper{helper}(own: u32, seed: u32) -> u32 {{ {start}\n{body} return x; }}\n");
        }
        let last = HELPERS - 1;
        wgsl + &format!(
            "@compute @workgroup_size({LANES}) fn main(ids: Ids, @builtin(local_invocation_index) lane: u32) {{
                let own = linear(ids) * {LANES}u + lane;
                let x = helper{last}(own, table.words[own]);
                items[own].x += x + state + 1u;
            }}"
        )
    }
}

/// A device that allows so few workgroups a dimension that the grid is cut.
fn slicing_gpu() -> Gpu {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    let required_limits = Limits { max_compute_workgroups_per_dimension: 7, ..Limits::default() };
    let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
    Gpu::from_wgpu(device, queue)
}

fn launch<'a>(kernel: &Kernel, items: impl Into<Argument<'a>>, table: impl Into<Argument<'a>>) {
    let launch = kernel.launch().bind("items", items.into().untyped()).bind("table", table.into().untyped());
    launch.groups(GROUPS).run().unwrap();
}

fn on_device(gpu: &Gpu, wgsl: &str, items: &[u32], table: &[u32]) -> Vec<u32> {
    let mut items = gpu.upload(items).unwrap();
    launch(&gpu.kernel(wgsl).unwrap(), &mut items, &gpu.upload(table).unwrap());
    items.to_vec().unwrap()
}

fn paged(gpu: &Gpu, wgsl: &str, items: &[u32], table: &[u32]) -> Vec<u32> {
    let [mut items, table] = [items, table].map(|words| {
        let options = ManagedOptions { binding_bytes: 384 << 10, ..ManagedOptions::default() };
        let mut array = gpu.managed_with(words.len(), options).unwrap();
        array.write(0, words).unwrap();
        array
    });
    launch(&gpu.kernel(wgsl).unwrap(), &mut items, &table);
    items.host(..).unwrap().to_vec()
}

fn emulated(wgsl: &str, items: &[u32], table: &[u32]) -> Vec<u32> {
    let folder = Folder::new().with("k.wgsl", wgsl);
    let folder = folder.with("items.bin", bytemuck::cast_slice(items)).with("table.bin", bytemuck::cast_slice(table));
    let [x, y, z] = GROUPS;
    let bindings = "--bind items=items.bin --bind table=table.bin --save items=items.bin";
    folder.run(&format!("run k.wgsl --emulate --groups {x},{y},{z} {bindings}")).ok();
    bytemuck::pod_collect_to_vec(&folder.read("items.bin"))
}

#[test]
fn plain_sliced_paged_and_emulated_launches_agree() {
    let seeds = std::env::var("GPUMEM_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    let plain_gpu = open(Tuning::Discrete, true);
    let staging_gpu = open(Tuning::Integrated, false);
    let slicing_gpu = slicing_gpu();
    for seed in 0..seeds {
        let mut generator = Generator(fastrand::Rng::with_seed(seed));
        let wgsl = generator.kernel();
        let [items, table] =
            [INVOCATIONS * ITEM_WORDS, 200_000].map(|len| Vec::from_iter((0..len).map(|_| generator.0.u32(..))));
        let plain = on_device(&plain_gpu, &wgsl, &items, &table);
        assert!(plain != items);
        assert!(on_device(&slicing_gpu, &wgsl, &items, &table) == plain, "sliced, seed {seed}:\n{wgsl}");
        assert!(emulated(&wgsl, &items, &table) == plain, "emulated, seed {seed}:\n{wgsl}");
        let paging_gpu = [&plain_gpu, &staging_gpu, &slicing_gpu][seed as usize % 3];
        assert!(paged(paging_gpu, &wgsl, &items, &table) == plain, "paged, seed {seed}:\n{wgsl}");
    }
}
