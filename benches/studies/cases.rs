//! The case studies: for each a problem, its answer from the CPU, and the kernels that solve it.

use gpumem::shader::Source;
use gpumem::wgpu::TextureFormat;
use gpumem::{ConstantBuffer, DeviceBuffer, Gpu, Kernel, Launch, Result, Texture, copy};

/// One kernel of a study.
#[derive(Clone, Copy)]
pub struct Variant {
    pub name: &'static str,
    entry: &'static str,
    groups: [usize; 2],
    pitch: Option<u32>,
}

pub struct Study {
    pub name: &'static str,
    pub variants: Vec<Variant>,
    /// Elements transposed, added or multiplied.
    pub operations: u64,
    kernel: Kernel,
    expected: Vec<f32>,
    n: u32,
    a: DeviceBuffer<f32>,
    b: DeviceBuffer<f32>,
    weights: ConstantBuffer<[f32; 4]>,
    image: Texture<f32>,
    out: DeviceBuffer<f32>,
}

/// Small whole numbers, so that every sum is exact in any order.
fn numbers(seed: u64, len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| f32::from(random.i8(-8..8))).collect()
}

fn variant(entry: &'static str, groups: [usize; 2]) -> Variant {
    Variant { name: entry, entry, groups, pitch: None }
}

pub const NAMES: [&str; 4] = ["transpose", "reduction", "sgemm", "stencil"];

impl Study {
    /// The study `name` on `n` × `n` elements, a multiple of 64.
    pub fn new(gpu: &Gpu, name: &'static str, n: usize) -> Result<Self> {
        let a = numbers(1, n * n);
        let b = numbers(2, n * n);
        let weights = numbers(3, 25);
        let cells = (0..n * n).map(|index| (index / n, index % n));
        let rows = [n / 32, n / 8];
        let (wgsl, variants, each, expected): (_, _, _, Vec<f32>) = match name {
            "transpose" => {
                let tiled = variant("tiled", [n / 32; 2]);
                let variants =
                    vec![variant("naive", tiled.groups), tiled, Variant { name: "padded", pitch: Some(33), ..tiled }];
                (include_str!("../../shaders/transpose.wgsl"), variants, 1, cells.map(|(y, x)| a[x * n + y]).collect())
            }
            "reduction" => {
                let variants = ["interleaved", "sequential"].map(|entry| variant(entry, [n * n / 256, 1])).into();
                (
                    include_str!("../../shaders/reduction.wgsl"),
                    variants,
                    1,
                    a.chunks(256).map(|run| run.iter().sum()).collect(),
                )
            }
            "sgemm" => {
                let grids = [
                    ("naive", rows),
                    ("coalesced", rows),
                    ("shared_tiles", [n / 16; 2]),
                    ("register_tiles", [n / 64; 2]),
                ];
                let mut product = vec![0.0; n * n];
                for (y, k) in cells {
                    product[y * n..][..n].iter_mut().zip(&b[k * n..]).for_each(|(sum, b)| *sum += a[y * n + k] * b);
                }
                (
                    include_str!("../../shaders/sgemm.wgsl"),
                    grids.map(|(entry, groups)| variant(entry, groups)).into(),
                    n,
                    product,
                )
            }
            _ => {
                let variants =
                    ["all_in_storage", "constant_weights", "from_texture"].map(|entry| variant(entry, rows)).into();
                let near = |at: usize, offset: usize| (at + offset).clamp(2, n + 1) - 2;
                let blur = |(y, x)| (0..25).map(|tap| weights[tap] * a[near(y, tap / 5) * n + near(x, tap % 5)]).sum();
                (include_str!("../../shaders/stencil.wgsl"), variants, 25, cells.map(blur).collect())
            }
        };
        let mut image = gpu.texture(TextureFormat::R32Float, &[n as u32; 2])?;
        copy(&a, &mut image)?;
        Ok(Self {
            name,
            variants,
            operations: (n * n * each) as u64,
            kernel: gpu.kernel(Source::new(&format!("{name}.wgsl"), wgsl))?,
            n: n as u32,
            a: gpu.upload(&a)?,
            b: gpu.upload(&b)?,
            weights: gpu.constant(&weights.iter().map(|weight| [*weight; 4]).collect::<Vec<_>>())?,
            image,
            out: gpu.alloc(expected.len())?,
            expected,
        })
    }

    pub fn launch(&mut self, variant: Variant) -> Launch<'_> {
        let launch = self
            .kernel
            .launch()
            .entry(variant.entry)
            .groups(variant.groups)
            .bind("a", &self.a)
            .bind("out", &mut self.out);
        let launch = variant.pitch.into_iter().fold(launch, |launch, pitch| launch.set("PITCH", pitch));
        match self.name {
            "reduction" => launch,
            "transpose" => launch.value("n", self.n),
            "sgemm" => launch.value("n", self.n).bind("b", &self.b),
            _ => launch
                .value("n", self.n)
                .bind("weights", &self.weights)
                .bind("stored_weights", &self.weights)
                .bind("image", &self.image),
        }
    }

    /// Whether `variant` turns a spoilt output into the CPU's answer.
    pub fn is_solved_by(&mut self, variant: Variant) -> Result<bool> {
        self.out.fill(f32::MAX)?;
        self.launch(variant).run()?;
        Ok(self.out.to_vec()? == self.expected)
    }
}
