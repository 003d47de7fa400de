//! For each case, the launches of its WGSL twin.

use std::path::Path;

use crate::cases::Case;

/// One pass of a job, as TOML.
pub struct Launch {
    buffers: Vec<String>,
    pass: Vec<String>,
    /// What its time and bytes count for in the case's.
    pub weight: f64,
}

pub struct Twin {
    pub launches: Vec<Launch>,
    /// The bytes or operations that the case's rate counts.
    pub amount: f64,
}

impl Launch {
    fn new(kernel: &str, entry: &str, groups: [u64; 3]) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("benches/twins/kernels/{kernel}.wgsl"));
        let pass = vec![format!("kernel = {path:?}\nentry = '{entry}'\ngroups = {groups:?}")];
        Self { buffers: Vec::new(), pass, weight: 1.0 }
    }

    fn set(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.pass.push(format!("set.{name} = {value}"));
        self
    }

    fn define(mut self, name: &str, value: &str) -> Self {
        self.pass.push(format!("define.{name} = '{value}'"));
        self
    }

    fn bind(mut self, name: &str, source: impl std::fmt::Display) -> Self {
        self.buffers.push(format!("{name} = '{source}'"));
        self
    }

    fn zeros(self, names: &str, len: u64) -> Self {
        names.split(' ').fold(self, |launch, name| launch.bind(name, format!("zeros:{len}")))
    }

    fn weighted(self, weight: f64) -> Self {
        Self { weight, ..self }
    }

    fn counting(self, amount: u64) -> Twin {
        Twin { launches: vec![self], amount: amount as f64 }
    }

    fn timed(self) -> Twin {
        self.counting(0)
    }

    pub fn toml(&self) -> String {
        format!("fill = 'zeros'\n[buffers]\n{}\n[[pass]]\n{}\n", self.buffers.join("\n"), self.pass.join("\n"))
    }
}

/// The largest cases are shortened along a loop or an axis that does not change their rate.
pub fn twin(case: &Case, folder: &Path) -> Twin {
    match case.family {
        "stream" | "wrap" | "small" => stream(case),
        "reread" => reread(case),
        "l2sweep" => {
            let [tiles, groups] = ["tiles", "groups"].map(|key| case.number(key));
            let launch = Launch::new("l2sweep", "main", [groups, 1, 1]).set("TILES", tiles);
            launch.zeros("b", tiles << 16).zeros("out", 1024).counting(groups << 19)
        }
        "l1stride" => l1stride(case),
        "chase" => chase(case, folder),
        "fma" => {
            const M: u64 = 400;
            let [groups, chain] = ["groups", "chain"].map(|key| case.number(key));
            let launch = Launch::new("fma", "main", [groups, 1, 1]).set("M", M).set("CHAIN", chain);
            launch.zeros("first second", 256 * M * groups).counting((2 + 2 * chain) * 256 * M * groups)
        }
        "sgemm" => sgemm(case),
        "transpose" => {
            let n = case.number("n");
            let kernel = case.text("kernel");
            let launch = Launch::new("transpose", kernel.trim_end_matches("_padded"), [n / 32, n / 32, 1]);
            let launch = launch.set("N", n).set("ROWS", case.extent("block")[1]);
            launch.set("PITCH", 32 + u32::from(kernel.ends_with("padded"))).zeros("source out", n * n).timed()
        }
        "aos" => {
            let threads = case.number("threads");
            let members = if case.text("kernel") == "triple" { 3 } else { 1 };
            let launch = Launch::new("aos", "main", [threads / 256, 1, 1]).set("MEMBERS", members);
            launch.zeros("source out", members * threads).timed()
        }
        "sobel" => {
            let n = case.number("n");
            Launch::new("sobel", "main", [n / 16, n / 16, 1])
                .bind("n", n)
                .bind("image", format!("iota:{}", n * n))
                .timed()
        }
        "walsh" => walsh(case),
        "backprop" => {
            let launch = Launch::new("backprop", case.text("kernel"), case.extent("groups"));
            launch.zeros("weights", 2 << 20).zeros("arrays", 6 << 20).timed()
        }
        "laplace" => laplace(case),
        "yax" => yax(case),
        "chunk" => chunk(case),
        "conv" => conv(case),
        "wgsl-scan" => {
            let launch = |entry, groups| {
                Launch::new("scan", entry, [groups, 1, 1]).zeros("source out", 8 << 20).zeros("totals", 8192)
            };
            Twin {
                launches: vec![launch("reduce", 8192), launch("scan_totals", 1), launch("scan_tiles", 8192)],
                amount: 0.0,
            }
        }
        "wgsl-gemm" => {
            Launch::new("vector_product", "main", case.extent("groups")).zeros("a b c", 1 << 18).counting(2 << 30)
        }
        "d3dload" => {
            let launch = Launch::new("d3dload", "main", case.extent("groups")).define("ELEMENT", case.text("type"));
            launch.set("IS_LINEAR", case.text("pattern") == "linear").zeros("source out", 1024).timed()
        }
        other => panic!("`{other}` has no twin"),
    }
}

fn stream(case: &Case) -> Twin {
    const MOST_ELEMENTS: u64 = 1 << 27;
    let (entry, arrays) = match case.text("kernel") {
        "init" | "write" => ("init", 1),
        "read" => ("read", 1),
        "triad" => ("triad", 4),
        "5pt" => ("five_points", 2),
        _ => ("scale", 2),
    };
    let wraps = case.family == "wrap";
    let len = ["n", "length", "length_within_32"].map(|key| case.number(key)).iter().sum::<u64>().min(MOST_ELEMENTS);
    let threads = if wraps { case.number("threads") } else { len };
    let block = case.number("block");
    let launch = Launch::new("stream", entry, [threads / block + 1, 1, 1]).set("BLOCK", block).set("WRAPS", wraps);
    launch.bind("n", len).zeros("a b c d", len).counting(arrays * 8 * threads)
}

fn reread(case: &Case) -> Twin {
    const MOST_ELEMENTS: u64 = 1 << 23;
    let [n, groups, block] = ["n", "groups", "block"].map(|key| case.number(key));
    let is_pair = case.text("variant") == "pair";
    let len = n << u32::from(is_pair);
    let passes = MOST_ELEMENTS / len;
    let launch = Launch::new("reread", "main", [groups, 1, 1]).set("BLOCK", block).set("N", n).set("PASSES", passes);
    launch.set("IS_PAIR", is_pair).zeros("b", len).counting(4 * len * groups * passes)
}

fn l1stride(case: &Case) -> Twin {
    const ITERATIONS: u64 = 512;
    let element = if case.text("type") == "f64" { "vec2f" } else { "f32" };
    let launch = Launch::new("l1stride", "main", [1; 3]).define("ELEMENT", element).set("ITERATIONS", ITERATIONS);
    let launch = launch.set("STRIDE", case.number("stride")).set("WIDTH", case.number("width").max(1));
    launch.zeros("b", 1 << 18).weighted((case.number("loads_per_thread") / 8) as f64 / ITERATIONS as f64).timed()
}

fn chase(case: &Case, folder: &Path) -> Twin {
    const SLOTS_A_LINE: usize = 16;
    let mut order = Vec::from_iter(0..case.number("lines") as usize);
    fastrand::Rng::with_seed(1).shuffle(&mut order[1..]);
    let chain =
        Vec::from_iter((0..SLOTS_A_LINE).flat_map(|slot| order.iter().map(move |line| line * SLOTS_A_LINE + slot)));
    let mut next = vec![0_u64; chain.len()];
    chain.windows(2).for_each(|link| next[link[0]] = link[1] as u64);
    let path = folder.join("chain.bin");
    std::fs::write(&path, bytemuck::cast_slice(&next)).unwrap();
    Launch::new("chase", "main", [1; 3]).set("STEPS", case.number("steps")).bind("next", path.display()).timed()
}

fn sgemm(case: &Case) -> Twin {
    let n = case.number("n");
    let (entry, side) = match case.text("kernel") {
        "1" => ("down_columns", 32),
        "2" => ("flat", 32),
        "2x" => ("along_rows", 32),
        "5" => ("blocks", 128),
        _ => ("vectors", 128),
    };
    let launch = Launch::new("sgemm", entry, [n / side, n / side, 1]);
    let launch = match entry {
        "vectors" => launch.define("VECTORS", "1").define("ELEMENT", "vec4f").zeros("a b c", n * n / 4),
        _ => launch.define("ELEMENT", "f32").zeros("a b c", n * n),
    };
    launch.counting(2 * n.pow(3))
}

fn walsh(case: &Case) -> Twin {
    let launch = |entry| Launch::new("walsh", entry, case.extent("groups")).zeros("data", case.number("n"));
    if case.text("kernel") == "shared" {
        return launch("in_shared").timed();
    }
    let strides = [21, 19, 17, 15, 13, 11].map(|bits| launch("in_global").set("STRIDE", 1 << bits).weighted(1.0 / 6.0));
    Twin { launches: strides.into(), amount: 0.0 }
}

fn laplace(case: &Case) -> Twin {
    const MOST_POINTS: u64 = 1 << 27;
    let [n, m] = ["n", "m"].map(|key| case.number(key));
    let [width, _, depth] = case.extent("block");
    let planes = MOST_POINTS / (n * n);
    let is_regridded = case.text("kernel") == "ordered_regrid";
    let mut groups = [n / width, n / m, planes / depth];
    groups.rotate_left(usize::from(is_regridded));
    let launch = Launch::new("laplace", "main", groups).set("N", n).set("PLANES", planes).set("M", m);
    let launch = launch.set("WIDTH", width).set("DEPTH", depth).set("IS_REGRIDDED", is_regridded);
    let launch = launch.set("IS_ORDERED", case.text("kernel").starts_with("ordered")).zeros("u f", MOST_POINTS);
    let read = n.pow(3) - 12 * (n - 2) - 8;
    launch.weighted((n - 2) as f64 / (planes - 2) as f64).counting(8 * (read + (n - 2).pow(3)))
}

fn yax(case: &Case) -> Twin {
    const COLUMNS: u64 = 4096;
    let n = case.number("n");
    let entry = if case.text("kernel") == "group_per_row" { "group_per_row" } else { "thread_per_row" };
    let launch = Launch::new("yax", entry, case.extent("groups")).set("J", COLUMNS);
    let launch = launch.set("IS_TRANSPOSED", case.text("kernel") == "columns");
    launch.zeros("a", n * COLUMNS).zeros("x y", n).weighted((n / COLUMNS) as f64).timed()
}

fn chunk(case: &Case) -> Twin {
    let [threads, m] = ["threads", "m"].map(|key| case.number(key));
    let (layout, entry) = case.text("kernel").split_once('_').unwrap();
    let launch = |entry, is_planar: bool| {
        let launch = Launch::new("chunk", entry, [threads / 64, 1, 1]).set("THREADS", threads);
        launch.set("IS_PLANAR", is_planar).zeros("data", m * threads)
    };
    let mut twin = launch(entry, layout == "planar").counting(4 * m * threads);
    if entry == "read" {
        // The source takes off the time of storing the sums.
        twin.launches.push(launch("write", true).weighted(-1.0 / m as f64));
    }
    twin
}

fn conv(case: &Case) -> Twin {
    const HALO: u64 = 14;
    const PADDED_PITCH: u64 = 48;
    let n = case.number("n");
    let [width, height, _] = case.extent("block");
    let outputs = case.extent("tile")[1];
    let launch =
        Launch::new("conv", "main", [n / width, n / height / outputs, 1]).set("WIDTH", width).set("HEIGHT", height);
    let launch =
        launch.set("OUTPUTS", outputs).set("PITCH", if case.number("pad") == 1 { PADDED_PITCH } else { width + HALO });
    launch.zeros("source", (n + HALO).pow(2)).zeros("out", n * n).timed()
}
