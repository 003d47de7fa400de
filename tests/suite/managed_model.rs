//! Random sequences of host access, launches, prefetch and advice, on tiny pages and budgets, against a `Vec`.

use gpumem::{Advice, Error, FileAccess, FileOptions, Gpu, Kernel, Location, ManagedBuffer, ManagedOptions, Tuning};

use crate::support::open;

const KERNELS: &str = "
struct Headed { scale: u32, unused: array<u32, 2>, triples: array<array<u32, 3>> }
@group(0) @binding(0) var<uniform> k: u32;
@group(0) @binding(1) var<storage, read_write> a: array<u32>;
@group(0) @binding(2) var<storage, read> b: array<u32>;
@group(0) @binding(3) var<storage, read_write> bins: array<atomic<u32>>;
@group(0) @binding(4) var<storage, read_write> headed: Headed;
fn n() -> u32 { return arrayLength(&b); }
@compute @workgroup_size(64) fn stream(@builtin(global_invocation_id) id: vec3u) { if id.x < n() { a[id.x] += b[id.x] + k; } }
@compute @workgroup_size(64) fn stencil(@builtin(global_invocation_id) id: vec3u) {
    if id.x > 0u && id.x < n() { a[id.x] = b[id.x - 1u] ^ b[min(id.x + k % 900u, n() - 1u)]; }
}
@compute @workgroup_size(64) fn reverse(@builtin(global_invocation_id) id: vec3u) { if id.x < n() { a[id.x] = b[n() - 1u - id.x]; } }
@compute @workgroup_size(64) fn chase(@builtin(global_invocation_id) id: vec3u) { if id.x < n() { a[id.x] = b[b[b[id.x] % n()] % n()] + id.x; } }
@compute @workgroup_size(64) fn scatter(@builtin(global_invocation_id) id: vec3u) { if id.x < 5u { a[(k + id.x * 7919u) % n()] = b[id.x] + 1u; } }
@compute @workgroup_size(64) fn histogram(@builtin(global_invocation_id) id: vec3u) { if id.x < n() { atomicAdd(&bins[b[id.x] % n()], id.x); } }
@compute @workgroup_size(64) fn grid_stride(@builtin(global_invocation_id) id: vec3u) {
    if id.x < 128u { for (var i = id.x; i < n(); i += 128u) { a[i] = a[i] * 3u + b[i]; } }
}
@compute @workgroup_size(64) fn triples(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&headed.triples) { headed.triples[id.x][id.x % 3u] += headed.scale + b[id.x]; }
}";

fn reference(entry: &str, a: &mut [u32], b: &[u32], k: u32) {
    let n = a.len();
    let at = |word: u32| word as usize % b.len();
    for i in 0..n {
        match entry {
            "stream" => a[i] = a[i].wrapping_add(b[i]).wrapping_add(k),
            "stencil" if i > 0 => a[i] = b[i - 1] ^ b[(i + k as usize % 900).min(n - 1)],
            "reverse" => a[i] = b[n - 1 - i],
            "chase" => a[i] = b[at(b[at(b[i])])].wrapping_add(i as u32),
            "scatter" if i < 5 => a[at(k + i as u32 * 7919)] = b[i].wrapping_add(1),
            "histogram" => a[at(b[i])] = a[at(b[i])].wrapping_add(i as u32),
            "grid_stride" => a[i] = a[i].wrapping_mul(3).wrapping_add(b[i]),
            "triples" if i < n / 3 - 1 => {
                a[3 + 3 * i + i % 3] = a[3 + 3 * i + i % 3].wrapping_add(a[0]).wrapping_add(b[i])
            }
            _ => {}
        }
    }
}

fn sequence(gpus: &[(Gpu, Kernel)], seed: u64) -> [u32; 2] {
    let mut random = fastrand::Rng::with_seed(seed);
    let n = 3 * random.choice([700, 11_003, 20_011]).unwrap();
    let mut launched = [0; 2];
    let options = ManagedOptions {
        page_bytes: 1024,
        binding_bytes: if seed.is_multiple_of(3) { u64::MAX } else { 64 << 10 },
        eager: seed % 7 == 6,
    };
    // One sequence in four is on files, of which the host's budget can hold all or only a part.
    let folder = tempfile::tempdir().unwrap();
    let is_in_files = seed % 4 == 1;
    let host_budget_bytes = (seed % 8 == 1).then_some(128 << 10);
    let make = |name| match is_in_files {
        true => {
            let options =
                FileOptions { access: FileAccess::Create(n), host_budget_bytes, paging: options, ..Default::default() };
            gpus[0].0.managed_file(folder.path().join(name), options)
        }
        false => gpus[0].0.managed_with(n, options),
    };
    let mut pairs: [(ManagedBuffer<u32>, Vec<u32>); 2] = ["a", "b"].map(|name| (make(name).unwrap(), vec![0; n]));
    for step in 0..60 {
        if random.bool() {
            pairs.swap(0, 1);
        }
        let [(a, model), (b, other)] = &mut pairs;
        let (gpu, kernel) = &gpus[random.usize(..gpus.len() * 3) % 3 / 2 % gpus.len()];
        let start = random.usize(..n) * random.usize(..2);
        let place = if random.bool() { Location::Host } else { Location::Gpu(gpu) };
        let range = start..if random.bool() { n } else { random.usize(start..=n) };
        match random.u32(..10) {
            0 if host_budget_bytes.is_some() => {
                let mut read = vec![0; range.len()];
                a.read(range.start, &mut read).unwrap();
                assert!(read == model[range], "seed {seed} step {step}");
            }
            0 => assert!(a.host(range.clone()).unwrap() == &model[range], "seed {seed} step {step}"),
            1 if host_budget_bytes.is_some() => {
                model[range.clone()].fill_with(|| random.u32(..));
                a.write(range.start, &model[range]).unwrap();
            }
            1 => a
                .host_mut(range.clone())
                .unwrap()
                .iter_mut()
                .zip(&mut model[range])
                .for_each(|(a, model)| [*a, *model] = [random.u32(..); 2]),
            2 => a.prefetch(range, place).unwrap(),
            3 => {
                let advice = [
                    Advice::ReadMostly(random.bool()),
                    Advice::PreferredLocation(random.bool().then_some(place)),
                    Advice::AccessedBy(gpu, random.bool()),
                ];
                a.advise(range, random.choice(advice).unwrap()).unwrap();
            }
            4 => gpu.set_managed_budget(random.choice([0, 20 << 10, 100 << 10, 300 << 10, 1 << 30]).unwrap()).unwrap(),
            _ => {
                let entry = random
                    .choice(["stream", "stencil", "reverse", "chase", "scatter", "histogram", "grid_stride", "triples"])
                    .unwrap();
                let k = random.u32(..100_000);
                let name = [("histogram", "bins"), ("triples", "headed")]
                    .iter()
                    .find(|(of, _)| *of == entry)
                    .map_or("a", |(_, name)| name);
                let outcome =
                    kernel.launch().entry(entry).value("k", k).bind(name, &mut *a).bind("b", &*b).threads(n).run();
                // Behind other work a refusal comes with the event. Where there can be none, launches pile up.
                let may_refuse =
                    options.eager || is_in_files || !gpu.imports_host_memory() || options.binding_bytes < u64::MAX;
                let outcome = outcome.and_then(|event| if may_refuse { event.wait() } else { Ok(()) });
                match &outcome {
                    Ok(_) => reference(entry, model, other, k),
                    // Only what must be on the GPU whole can be refused, and then nothing has changed.
                    Err(Error::Launch(_)) if may_refuse => {}
                    Err(error) => panic!("seed {seed} step {step} {entry}: {error}"),
                }
                launched[usize::from(outcome.is_err())] += 1;
            }
        }
        assert!(step % 8 != 0 || gpu.managed_bytes() <= gpu.managed_budget_bytes(), "seed {seed} step {step}");
    }
    for (buffer, model) in &mut pairs {
        buffer.flush().unwrap();
        let is_in = |name| std::fs::read(folder.path().join(name)).unwrap() == bytemuck::cast_slice::<u32, u8>(model);
        assert!(if is_in_files { is_in("a") || is_in("b") } else { buffer.host(..).unwrap() == model }, "seed {seed}");
    }
    launched
}

fn sequences(imports: &[bool]) {
    for tuning in Tuning::ALL {
        let gpus: Vec<_> = imports
            .iter()
            .map(|imports| open(tuning, *imports))
            .map(|gpu| (gpu.clone(), gpu.kernel(KERNELS).unwrap()))
            .collect();
        let seeds = std::env::var("GPUMEM_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
        let [ran, refused] =
            (0..seeds).map(|seed| sequence(&gpus, seed)).fold([0, 0], |a, b| [a[0] + b[0], a[1] + b[1]]);
        assert!(ran > refused, "{ran} launches ran, and {refused} were refused");
    }
}

#[test]
fn with_imported_host_memory() {
    sequences(&[true]);
}

#[test]
fn without_imported_host_memory() {
    sequences(&[false]);
}

#[test]
fn on_two_gpus_in_turn() {
    sequences(&[true, false]);
}
