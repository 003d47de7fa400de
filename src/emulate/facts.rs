//! What can be told of a program without running it, from a graph of how its values depend on each other.

use super::program::{Hazard, Program};
use super::sites::{AtomicRole, MemorySpace, Op, Storage};

/// A value, a variable's contents, or the condition for reaching a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Node(u32);

/// Constants depend on nothing.
pub(super) const CONSTANT: Node = Node(0);
/// What differs between invocations, as far as WGSL's uniformity analysis can tell.
pub(super) const NON_UNIFORM: Node = Node(1);
/// The results of atomics.
pub(super) const ATOMIC: Node = Node(2);

/// Each kind of dependence implies those that it lists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dependence {
    /// Through sums, products and copies: also `Data`.
    Arithmetic,
    /// Through any other operation: also `Contents` and `Control`.
    Data,
    /// Through memory that invocations share, which says nothing of uniformity.
    Contents,
    /// On a condition.
    Control,
}

use Dependence::{Arithmetic, Contents, Control, Data};

const VALUES: &[Dependence] = &[Arithmetic, Data, Contents];
const UNIFORMITY: &[Dependence] = &[Arithmetic, Data, Control];
const ANY: &[Dependence] = &[Arithmetic, Data, Contents, Control];

/// The nodes of one access. A site has one for each call that reaches it.
pub(super) struct AccessNodes {
    pub(super) site: usize,
    pub(super) indices: Vec<Node>,
    pub(super) stored: Vec<Node>,
    pub(super) loaded: Option<Node>,
    pub(super) control: Node,
}

pub(super) struct Graph {
    nodes: u32,
    edges: Vec<(Node, Node, Dependence)>,
    pub(super) accesses: Vec<AccessNodes>,
    pub(super) conditions: Vec<Node>,
    /// By variable.
    pub(super) contents: Vec<Node>,
    /// By origin.
    pub(super) results: Vec<Node>,
    pub(super) barriers: Vec<(naga::Span, Node)>,
}

/// The neighbours of each node, in one direction.
struct Adjacency {
    starts: Vec<usize>,
    edges: Vec<(Node, Node, Dependence)>,
}

struct Reached(Vec<bool>);

impl Reached {
    fn has(&self, node: Node) -> bool {
        self.0[node.0 as usize]
    }

    fn has_any(&self, nodes: &[Node]) -> bool {
        nodes.iter().any(|node| self.has(*node))
    }
}

impl Adjacency {
    fn new(nodes: u32, mut edges: Vec<(Node, Node, Dependence)>) -> Self {
        edges.sort_by_key(|(from, ..)| from.0);
        let starts = (0..=nodes).map(|node| edges.partition_point(|(from, ..)| from.0 < node)).collect();
        Self { starts, edges }
    }

    fn reach(&self, sources: impl IntoIterator<Item = Node>, through: &[Dependence]) -> Reached {
        let mut reached = vec![false; self.starts.len()];
        let mut unvisited = Vec::from_iter(sources);
        while let Some(Node(node)) = unvisited.pop() {
            let node = node as usize;
            if std::mem::replace(&mut reached[node], true) {
                continue;
            }
            let edges = &self.edges[self.starts[node]..self.starts[node + 1]];
            unvisited.extend(edges.iter().filter(|(.., kind)| through.contains(kind)).map(|(_, to, _)| *to));
        }
        Reached(reached)
    }
}

impl Graph {
    pub(super) fn new() -> Self {
        Self {
            nodes: ATOMIC.0 + 1,
            edges: Vec::new(),
            accesses: Vec::new(),
            conditions: Vec::new(),
            contents: Vec::new(),
            results: Vec::new(),
            barriers: Vec::new(),
        }
    }

    pub(super) fn node(&mut self, sources: impl IntoIterator<Item = Node>, kind: Dependence) -> Node {
        let node = Node(self.nodes);
        self.nodes += 1;
        for source in sources {
            self.connect(source, node, kind);
        }
        node
    }

    pub(super) fn connect(&mut self, from: Node, to: Node, kind: Dependence) {
        if from != CONSTANT {
            self.edges.push((from, to, kind));
        }
    }

    /// Fills in what `program` says of its sites, origins and barriers.
    pub(super) fn conclude(self, program: &mut Program) {
        let reversed = self.edges.iter().map(|(from, to, kind)| (*to, *from, *kind)).collect();
        let backward = Adjacency::new(self.nodes, reversed);
        let forward = Adjacency::new(self.nodes, self.edges.clone());
        self.describe_indices(program, &forward);
        self.find_value_sources(program, &forward);
        self.refine_atomic_roles(program, &forward, &backward);
        self.find_steering(program, &backward);

        let indices = self.accesses.iter().flat_map(|access| access.indices.iter().copied());
        let leads_to_index = backward.reach(indices, &[Arithmetic]);
        for (origin, result) in program.origins.iter_mut().zip(&self.results) {
            origin.is_watched = origin.hazard != Hazard::Overflow || leads_to_index.has(*result);
        }
        let non_uniform = forward.reach([NON_UNIFORM], UNIFORMITY);
        let barriers = self.barriers.iter().filter(|(_, control)| non_uniform.has(*control));
        program.non_uniform_barriers = barriers.map(|(span, _)| *span).collect();
    }

    fn find_steering(&self, program: &mut Program, backward: &Adjacency) {
        let indices = self.accesses.iter().flat_map(|access| access.indices.iter());
        let steering = backward.reach(indices.chain(&self.conditions).copied(), ANY);
        let written = program.written_memories();
        for (variable, contents) in program.variables.iter_mut().zip(&self.contents) {
            variable.steers = steering.has(*contents);
            let Storage::Bound { memory, .. } = variable.storage else { continue };
            program.is_steered_by_outputs |= variable.steers && written.contains(&memory);
        }
    }

    fn describe_indices(&self, program: &mut Program, forward: &Adjacency) {
        let variables = program.variables.iter().zip(&self.contents);
        let in_memory = variables
            .filter(|(variable, _)| variable.space != MemorySpace::Local && variable.storage != Storage::Registers);
        let from_data = forward.reach(in_memory.map(|(_, node)| *node), VALUES);
        let is_element = |access: &&AccessNodes| {
            !access.indices.is_empty() && program.variable_of(access.site).space != MemorySpace::Local
        };
        let elements = self.accesses.iter().filter(is_element).filter_map(|access| access.loaded);
        let from_elements = forward.reach(Vec::from_iter(elements.chain([ATOMIC])), VALUES);
        for access in &self.accesses {
            let site = &mut program.sites[access.site];
            site.index_is_from_data |= from_data.has_any(&access.indices);
            site.is_scatter |= from_elements.has_any(&access.indices);
        }
    }

    fn find_value_sources(&self, program: &mut Program, forward: &Adjacency) {
        for (index, variable) in program.variables.iter().enumerate() {
            if !matches!(variable.storage, Storage::Bound { .. }) {
                continue;
            }
            let from_variable = forward.reach([self.contents[index]], VALUES);
            for access in self.accesses.iter().filter(|access| from_variable.has_any(&access.stored)) {
                let sources = &mut program.sites[access.site].value_sources;
                if !sources.contains(&index) {
                    sources.push(index);
                }
            }
        }
    }

    fn refine_atomic_roles(&self, program: &mut Program, forward: &Adjacency, backward: &Adjacency) {
        let after_atomic = forward.reach([ATOMIC], ANY);
        let tested = backward.reach(self.conditions.iter().copied(), VALUES);
        let is_output = |access: &&AccessNodes| {
            let site = &program.sites[access.site];
            site.op == Op::Store && matches!(program.variables[site.variable].storage, Storage::Bound { .. })
        };
        let outputs = self.accesses.iter().filter(is_output).flat_map(|access| access.stored.iter().copied());
        let stored = backward.reach(Vec::from_iter(outputs), VALUES);
        for access in &self.accesses {
            let role = &mut program.sites[access.site].atomic_role;
            let synchronises = match (*role, access.loaded) {
                (Some(AtomicRole::Peek), Some(loaded)) => tested.has(loaded) || !stored.has(loaded),
                (Some(AtomicRole::Reset), _) => after_atomic.has(access.control),
                _ => false,
            };
            if synchronises {
                *role = Some(AtomicRole::Synchronise);
            }
        }
    }
}
