//! Random sequences of copies and fills between all kinds of memory, against plain `Vec`s.

use std::ops::Range;

use gpumem::{ConstantBuffer, DeviceBuffer, Gpu, MappedBuffer, PinnedBuffer, Tuning, copy};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::open;

enum Memory {
    Pageable(Vec<u8>),
    Device(DeviceBuffer<u8>),
    Constant(ConstantBuffer<u8>),
    Pinned(PinnedBuffer<u8>),
    Mapped(MappedBuffer<u8>),
    /// Pinned memory, handed to `copy` as a plain slice.
    PinnedSlice(PinnedBuffer<u8>),
}

impl Memory {
    fn source(&self, range: Range<usize>) -> gpumem::CopySource<'_, u8> {
        match self {
            Self::Pageable(vec) => (&vec[range]).into(),
            Self::PinnedSlice(buffer) => (&buffer.host().unwrap()[range]).into(),
            Self::Device(buffer) => buffer.slice(range).unwrap().into(),
            Self::Constant(buffer) => buffer.slice(range).unwrap().into(),
            Self::Pinned(buffer) => buffer.slice(range).unwrap().into(),
            Self::Mapped(buffer) => buffer.slice(range).unwrap().into(),
        }
    }

    fn slice_mut(&mut self, range: Range<usize>) -> Result<gpumem::SliceMut<'_, u8>, &mut [u8]> {
        match self {
            Self::Pageable(vec) => Err(&mut vec[range]),
            Self::PinnedSlice(buffer) => Err(&mut buffer.host_mut().unwrap()[range]),
            Self::Device(buffer) => Ok(buffer.slice_mut(range).unwrap()),
            Self::Constant(buffer) => Ok(buffer.slice_mut(range).unwrap()),
            Self::Pinned(buffer) => Ok(buffer.slice_mut(range).unwrap()),
            Self::Mapped(buffer) => Ok(buffer.slice_mut(range).unwrap()),
        }
    }
}

#[derive(Clone, Debug)]
enum Action {
    Copy,
    Fill([u8; 3]),
    /// A kernel adds 1 to every word, on this GPU if the memory is the host's.
    Increment(usize),
}

#[derive(Clone, Debug)]
struct Step {
    action: Action,
    ends: [usize; 2],
    offsets: [usize; 2],
    len: usize,
    on_words: bool,
}

const LEN: usize = 1_300_004;
const KINDS: usize = 9;

fn step() -> impl Strategy<Value = Step> {
    let action = prop_oneof![6 => Just(Action::Copy), 1 => any::<[u8; 3]>().prop_map(Action::Fill), 1 => Just(Action::Fill([0; 3])), 2 => (0..2_usize).prop_map(Action::Increment)];
    let len = prop_oneof![0..40_usize, 0..40_000_usize, 0..=LEN];
    (action, [0..KINDS, 1..KINDS], [0..LEN, 0..LEN], len, any::<bool>()).prop_map(
        |(action, [from, shift], offsets, len, on_words)| Step {
            action,
            ends: [from, (from + shift) % KINDS],
            offsets,
            len,
            on_words,
        },
    )
}

const INCREMENT: &str = "@group(0) @binding(0) var<storage, read_write> a: array<u32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) { if id.x < arrayLength(&a) { a[id.x] += 1u; } }";

fn check(gpus: [Gpu; 2]) {
    let kernels = gpus.each_ref().map(|gpu| gpu.kernel(INCREMENT).unwrap());
    let [first, second] = &gpus;
    let config = Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&proptest::collection::vec(step(), 1..60), |steps| {
        let mut memories = [
            Memory::Pageable(vec![0; LEN]),
            Memory::Device(first.alloc(LEN).unwrap()),
            Memory::Device(first.alloc(LEN).unwrap()),
            Memory::Device(second.alloc(LEN).unwrap()),
            Memory::Constant(first.constant(&[0; 16_384]).unwrap()),
            Memory::Pinned(first.pinned(LEN).unwrap()),
            Memory::Pinned(second.pinned(LEN).unwrap()),
            Memory::Mapped(first.mapped(LEN).unwrap()),
            Memory::PinnedSlice(first.pinned(LEN).unwrap()),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut models: Vec<Vec<u8>> = (0..KINDS).map(|kind| vec![0; if kind == 4 { 16_384 } else { LEN }]).collect();
        for (memory, model) in memories.iter_mut().zip(&mut models) {
            random.fill(model);
            match memory.slice_mut(0..model.len()) {
                Ok(mut slice) => drop(slice.copy_from(&*model).unwrap()),
                Err(slice) => slice.copy_from_slice(model),
            }
        }
        for Step { action, ends: [from, to], offsets, len, on_words } in steps {
            let mask = if on_words || matches!(action, Action::Increment(_)) { !3 } else { !0 };
            let len = len.min(models[from].len()).min(models[to].len()) & mask;
            let [source, target] = [(from, offsets[0]), (to, offsets[1])]
                .map(|(end, offset)| (offset % (models[end].len() - len + 1)) & mask);
            let [source_memory, target_memory] = memories.get_disjoint_mut([from, to]).unwrap();
            match action {
                Action::Copy => {
                    let bytes = models[from][source..source + len].to_vec();
                    models[to][target..target + len].copy_from_slice(&bytes);
                    let source = source_memory.source(source..source + len);
                    match target_memory.slice_mut(target..target + len) {
                        Ok(slice) => copy(source, slice).unwrap(),
                        Err(slice) => copy(source, slice).unwrap(),
                    };
                }
                Action::Fill(value) => {
                    if let Ok(slice) = target_memory.slice_mut(target..target + len / 3 * 3) {
                        slice.cast::<[u8; 3]>().unwrap().fill(value).unwrap();
                        models[to][target..target + len].as_chunks_mut().0.fill(value);
                    }
                }
                Action::Increment(gpu) => {
                    if let (Ok(slice), true) = (target_memory.slice_mut(target..target + len), len > 0 && to != 4) {
                        let gpu = if to <= 3 { to / 3 } else { gpu };
                        kernels[gpu].launch().bind("a", slice.cast::<u32>().unwrap()).threads(len / 4).run().unwrap();
                        for word in models[to][target..target + len].as_chunks_mut().0 {
                            *word = u32::from_le_bytes(*word).wrapping_add(1).to_le_bytes();
                        }
                    }
                }
            }
        }
        for (kind, (memory, model)) in memories.iter().zip(&models).enumerate() {
            let mut found = vec![0; model.len()];
            copy(memory.source(0..model.len()), &mut found).unwrap();
            prop_assert!(
                found == *model,
                "memory {kind} differs from byte {:?}",
                found.iter().zip(model).position(|(a, b)| a != b)
            );
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn with_imported_host_memory() {
    Tuning::ALL.into_iter().for_each(|tuning| check([open(tuning, true), open(tuning, true)]));
}

#[test]
fn without_imported_host_memory() {
    Tuning::ALL.into_iter().for_each(|tuning| check([open(tuning, false), open(tuning, false)]));
}

#[test]
fn between_a_gpu_that_imports_and_one_that_does_not() {
    Tuning::ALL.into_iter().for_each(|tuning| check([open(tuning, true), open(Tuning::Discrete, false)]));
}
