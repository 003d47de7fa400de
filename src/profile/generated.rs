//! Random kernels with divergent branches, loops, calls and returns, against a reference that runs each
//! invocation alone and groups its accesses by brute force.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::gpu::Gpu;

const INVOCATIONS: u32 = 80;
const GROUPS: u32 = 3;
const WORDS: u32 = 1024;
const FUNCTIONS: usize = 3;

/// `(lane * a + x * b + c) % modulus`, where `x` sums all that was loaded.
#[derive(Clone, Copy)]
struct Term([u32; 4]);

enum Node {
    Load { variable: &'static str, index: Term, line: u32 },
    If(Term, Vec<Node>, Vec<Node>),
    Loop(Term, Vec<Node>),
    Call(usize, u32),
    Break,
    Continue,
    Return,
}

struct Writer {
    random: fastrand::Rng,
    lines: Vec<String>,
}

impl Writer {
    fn term(&mut self, modulus: u32) -> (Term, String) {
        let a = self.random.choice([0, 1, 1, 2, 7, 32, 33]).unwrap();
        let b = self.random.u32(..4) / 3;
        let c = self.random.u32(..40);
        (Term([a, b, c, modulus]), format!("(lane * {a}u + x * {b}u + {c}u) % {modulus}u"))
    }

    fn line(&mut self, text: String) -> u32 {
        self.lines.push(text);
        self.lines.len() as u32
    }

    fn block(&mut self, depth: u32, callees: usize, in_loop: bool) -> Vec<Node> {
        let mut nodes: Vec<Node> = (0..self.random.u32(1..4)).map(|_| self.node(depth, callees, in_loop)).collect();
        let exits = [("return;", Node::Return), ("break;", Node::Break), ("continue;", Node::Continue)];
        if let Some((text, exit)) = exits.into_iter().take(if in_loop { 3 } else { 1 }).nth(self.random.usize(..5)) {
            let (term, condition) = self.term(3);
            self.line(format!("if {condition} == 0u {{ {text} }}"));
            nodes.extend([Node::If(term, vec![exit], Vec::new()), self.node(0, 0, in_loop)]);
        }
        nodes
    }

    fn node(&mut self, depth: u32, callees: usize, in_loop: bool) -> Node {
        match self.random.u32(..if depth > 0 { 5 } else { 2 }) {
            2 => {
                let (term, condition) = self.term(2);
                self.line(format!("if {condition} == 0u {{"));
                let accept = self.block(depth - 1, callees, in_loop);
                self.line("} else {".into());
                let reject = self.block(depth - 1, callees, in_loop);
                self.line("}".into());
                Node::If(term, accept, reject)
            }
            3 => {
                let (term, count) = self.term(4);
                self.line(format!("for (var left = {count}; left > 0u; left--) {{"));
                let body = self.block(depth - 1, callees, true);
                self.line("}".into());
                Node::Loop(term, body)
            }
            4 | 1 if callees > 0 => {
                let callee = self.random.usize(..callees);
                Node::Call(callee, self.line(format!("f{callee}();")))
            }
            _ => {
                let variable = self.random.choice(["data", "tile"]).unwrap();
                let (index, text) = self.term(WORDS);
                Node::Load { variable, index, line: self.line(format!("x += {variable}[{text}];")) }
            }
        }
    }
}

/// By workgroup, warp, line and the path of calls and iterations: the words that were loaded.
type Requests = BTreeMap<(u32, u32, u32, &'static str, Vec<u32>), Vec<u32>>;

struct Invocation<'a> {
    functions: &'a [Vec<Node>],
    data: &'a [u32],
    group: u32,
    lane: u32,
    x: u32,
    path: Vec<u32>,
    requests: &'a mut Requests,
}

impl Invocation<'_> {
    fn value(&self, Term([a, b, c, modulus]): Term) -> u32 {
        (self.lane * a + self.x * b + c) % modulus
    }

    /// The statement that left the block early, if one did.
    fn run<'n>(&mut self, nodes: &'n [Node]) -> Option<&'n Node> {
        nodes.iter().find_map(|node| match node {
            Node::Load { variable, index, line } => {
                let word = self.value(*index);
                self.requests
                    .entry((self.group, self.lane / 32, *line, variable, self.path.clone()))
                    .or_default()
                    .push(word);
                self.x += self.data[word as usize];
                None
            }
            Node::If(term, accept, reject) => self.run(if self.value(*term) == 0 { accept } else { reject }),
            Node::Loop(term, body) => {
                let mut exits = (0..self.value(*term)).filter_map(|iteration| self.within(iteration, body));
                exits.find(|exit| !matches!(exit, Node::Continue)).filter(|exit| matches!(exit, Node::Return))
            }
            Node::Call(callee, line) => self.within(1000 + line, &self.functions[*callee]).and(None),
            exit => Some(exit),
        })
    }

    fn within<'n>(&mut self, step: u32, nodes: &'n [Node]) -> Option<&'n Node> {
        self.path.push(step);
        let exit = self.run(nodes);
        self.path.pop();
        exit
    }
}

#[test]
fn outputs_and_counts_equal_the_reference() {
    let gpu = Gpu::open().unwrap();
    let mut divergent_requests = 0;
    for seed in 0..16 {
        let mut writer = Writer { random: fastrand::Rng::with_seed(seed), lines: Vec::new() };
        let function = |index| {
            writer.line(format!("fn f{index}() {{"));
            let body = writer.block(if index == 0 { 1 } else { 2 }, index, false);
            writer.line("}".into());
            body
        };
        let functions: Vec<Vec<Node>> = (0..FUNCTIONS).map(function).collect();
        let generated_lines = writer.line(format!(
            "@group(0) @binding(0) var<storage> data: array<u32>; @group(0) @binding(1) var<storage, read_write> out: array<u32>;
            var<workgroup> tile: array<u32, {WORDS}>; var<private> x: u32; var<private> lane: u32;
            @compute @workgroup_size({INVOCATIONS}) fn main(@builtin(global_invocation_id) id: vec3u) {{
                lane = id.x % {INVOCATIONS}u; x = id.x / {INVOCATIONS}u;
                for (var i = lane; i < {WORDS}u; i += {INVOCATIONS}u) {{ tile[i] = data[i]; }}
                workgroupBarrier(); f{}(); out[id.x] = x;
            }}",
            FUNCTIONS - 1
        ));
        let data: Vec<u32> = (0..WORDS).map(|_| writer.random.u32(..100)).collect();
        let mut requests = Requests::new();
        let reference = |id| {
            let group = id / INVOCATIONS;
            let lane = id % INVOCATIONS;
            let mut invocation = Invocation {
                functions: &functions,
                data: &data,
                group,
                lane,
                x: group,
                path: Vec::new(),
                requests: &mut requests,
            };
            invocation.run(&functions[FUNCTIONS - 1]);
            invocation.x
        };
        let outputs: Vec<u32> = (0..GROUPS * INVOCATIONS).map(reference).collect();
        let mut expected: BTreeMap<u32, [u64; 4]> = BTreeMap::new();
        for ((_, _, line, variable, _), words) in requests {
            let distinct = |keep: &dyn Fn(u32) -> Option<u32>| {
                words.iter().filter_map(|word| keep(*word)).collect::<BTreeSet<_>>().len() as u64
            };
            let wavefronts = (0..32).map(|bank| distinct(&|word| (word % 32 == bank).then_some(word))).max().unwrap();
            let cost = if variable == "data" { [distinct(&|word| Some(word / 8)), 0] } else { [0, wavefronts] };
            let sums = expected.entry(line).or_default();
            *sums = [sums[0] + 1, sums[1] + words.len() as u64, sums[2] + cost[0], sums[3] + cost[1]];
            divergent_requests += u32::from(words.len() % 16 != 0);
        }

        let wgsl = writer.lines.join("\n");
        let data = gpu.upload(&data).unwrap();
        let mut plain = gpu.alloc::<u32>(outputs.len()).unwrap();
        let kernel = gpu.kernel(&wgsl).unwrap();
        let launch = || kernel.launch().bind("data", &data).groups(GROUPS);
        let options = Options { arch: "sm_90".parse().ok(), exact: true, ..Options::default() };
        let profile = launch().bind("out", &mut plain).profile_with(&options).unwrap();
        let sites = profile.sites.iter().filter(|site| site.position.line < generated_lines);
        let found = sites.map(|Site { position, counts: c, .. }| {
            (position.line, [c.requests, c.active_lanes, c.sectors, c.wavefronts])
        });
        assert_eq!(found.collect::<BTreeMap<_, _>>(), expected, "seed {seed}:\n{wgsl}");
        assert!(profile.passed(), "seed {seed}: {:?}", profile.findings);
        assert_eq!(plain.to_vec().unwrap(), outputs, "seed {seed}");
    }
    assert!(divergent_requests > 200, "{divergent_requests}");
}
