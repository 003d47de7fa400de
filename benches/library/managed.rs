//! Managed memory beside the best explicit version, with pinned buffers.

use criterion::Throughput;
use gpumem::hardware::MIB;
use gpumem::{Argument, DeviceBuffer, Gpu, Location, ManagedOptions, Options, Result, Tuning, copy};

use crate::{Duels, as_a_gpu, timed};

/// One binding on every adapter.
const BYTES: u64 = 128 * MIB;
const WORDS: usize = BYTES as usize / 4;
const GATHERS: usize = 1 << 20;

const GATHER: &str = "
override NEIGHBOURS: u32 = 1;
@group(0) @binding(0) var<storage, read> places: array<u32>;
@group(0) @binding(1) var<storage, read> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> ends: array<u32>;
@compute @workgroup_size(256)
fn gather(@builtin(global_invocation_id) id: vec3<u32>) {
    let first = places[id.x];
    var sum = 0u;
    for (var k = 0u; k < NEIGHBOURS; k++) {
        sum += source[first + k];
    }
    ends[id.x] = sum;
}";

fn word(index: usize) -> u32 {
    (index as u32).wrapping_mul(0x9e37_79b1).rotate_left(13)
}

fn fill(words: &mut [u32]) {
    words.iter_mut().enumerate().for_each(|(index, place)| *place = word(index));
}

fn streams(duels: &mut Duels, gpu: &Gpu) -> Result<()> {
    let kernel = gpu.kernel(include_str!("../../shaders/managed.wgsl"))?;
    let sum = |source: Argument<'_>, start: usize, len: usize, ends: &mut DeviceBuffer<u32>| {
        let launch = kernel.launch().entry("sum").value("given", [start as u32 >> 14, 0]).groups(len >> 14);
        launch.bind("source", source).bind("ends", ends).run().map(drop)
    };
    let mut home = gpu.pinned(WORDS)?;
    let budget_bytes = gpu.managed_budget_bytes();
    fill(home.host_mut()?);
    for case in ["resident", "demand", "prefetch", "oversubscribed"] {
        let mut managed = gpu.managed(WORDS)?;
        let mut ours = gpu.alloc(WORDS / 64)?;
        let mut theirs = gpu.alloc(WORDS / 64)?;
        fill(managed.host_mut(..)?);
        let (count, len) = if case == "oversubscribed" { (2, WORDS / 8) } else { (1, WORDS) };
        gpu.set_managed_budget(count * len as u64 * 4)?;
        let mut buffers = (0..count).map(|_| gpu.upload(&home.host()?[..len])).collect::<Result<Vec<_>>>()?;
        let mut with_managed = || {
            // As if the host had written new data, so that every page is cold.
            if case != "resident" {
                managed.host_mut(..)?;
            }
            timed(|| {
                if case == "prefetch" {
                    managed.prefetch(.., Location::Gpu(gpu))?;
                }
                sum((&managed).into(), 0, WORDS, &mut ours).and_then(|()| ours.wait())
            })
        };
        let mut by_hand = || {
            timed(|| {
                for (start, turn) in (0..WORDS).step_by(len).zip((0..count as usize).cycle()) {
                    if case != "resident" {
                        copy(home.slice(start..start + len)?, &mut buffers[turn])?;
                    }
                    sum((&buffers[turn]).into(), start, len, &mut theirs)?;
                }
                theirs.wait()
            })
        };
        with_managed().and(by_hand())?;
        duels.timed_duel("managed", case, Throughput::BytesDecimal(BYTES), with_managed, by_hand);
        assert!(ours.to_vec()? == theirs.to_vec()?);
    }
    gpu.set_managed_budget(budget_bytes)
}

/// Random elements of an array over three bindings, beside as many of a plain buffer, which is one.
fn gathers(duels: &mut Duels, gpu: &Gpu) -> Result<()> {
    let mut managed =
        gpu.managed_with(3 * WORDS, ManagedOptions { binding_bytes: BYTES, ..ManagedOptions::default() })?;
    fill(managed.host_mut(..)?);
    managed.prefetch(.., Location::Gpu(gpu))?;
    let kernel = gpu.kernel(GATHER)?;
    let plain = gpu.upload(managed.host(..WORDS)?)?;
    for neighbours in [1, 16] {
        let side = |source, len: usize| {
            let places: Vec<u32> = (0..GATHERS).map(|_| fastrand::u32(..len as u32 - 16)).collect();
            let on_gpu = gpu.upload(&places)?;
            let ends = gpu.alloc::<u32>(GATHERS)?;
            let launch = kernel.launch().set("NEIGHBOURS", neighbours as u32).bind("source", source).threads(GATHERS);
            Ok::<_, gpumem::Error>((launch, on_gpu, ends, places))
        };
        let (ours, our_places, mut our_ends, places) = side(Argument::from(&managed), 3 * WORDS)?;
        let (theirs, their_places, mut their_ends, _) = side(Argument::from(&plain), WORDS)?;
        let ours = ours.bind("places", &our_places).bind("ends", &mut our_ends);
        let theirs = theirs.bind("places", &their_places).bind("ends", &mut their_ends);
        ours.run().and(theirs.run())?;
        let rate = Throughput::Elements((GATHERS * neighbours) as u64);
        duels.timed_duel(
            "managed",
            &format!("gather_{neighbours}"),
            rate,
            || timed(|| ours.run()?.wait()),
            || timed(|| theirs.run()?.wait()),
        );
        drop(ours);
        let expected =
            places.iter().map(|first| (0..neighbours).map(|k| word(*first as usize + k)).fold(0, u32::wrapping_add));
        assert!(our_ends.to_vec()?.into_iter().eq(expected));
    }
    Ok(())
}

/// How long `run` keeps its caller, beside the whole of a launch that is four times the budget.
fn time_to_return(duels: &mut Duels, gpu: &Gpu) -> Result<()> {
    let kernel = gpu.kernel(include_str!("../../examples/saxpy.wgsl"))?;
    let budget_bytes = gpu.managed_budget_bytes();
    gpu.set_managed_budget(BYTES / 2)?;
    let mut x = gpu.managed::<f32>(WORDS)?;
    let mut y = gpu.managed::<f32>(WORDS)?;
    x.fill(1.0)?;
    let launch = kernel.launch().value("a", 2.0_f32).bind("x", &x).bind("y", &mut y).threads(WORDS);
    let returning = || timed(|| launch.run().map(drop)).and_then(|time| gpu.synchronize().map(|()| time));
    duels.timed_duel("managed", "run_returns", Throughput::Elements(1), returning, || timed(|| launch.run()?.wait()));
    gpu.set_managed_budget(budget_bytes)
}

/// A kernel on mapped memory that cannot be imported, and a look at one element: shared, beside mirrored.
fn unified(duels: &mut Duels) -> Result<()> {
    let side = |tuning| {
        let gpu = Gpu::open_with(&Options { tuning: Some(tuning), import_host_memory: false, ..Options::default() })?;
        let kernel = gpu.kernel(include_str!("../../examples/saxpy.wgsl"))?;
        let x = gpu.alloc::<f32>(WORDS)?;
        let mut y = gpu.mapped::<f32>(WORDS)?;
        Ok::<_, gpumem::Error>(move || {
            timed(|| {
                y.host_mut()?[0] = 1.0;
                kernel.launch().value("a", 2.0_f32).bind("x", &x).bind("y", &mut y).threads(WORDS).run()?;
                y.host().map(|elements| assert_eq!(elements[0], 1.0))
            })
        })
    };
    let (shared, mirrored) = (side(Tuning::Integrated)?, side(Tuning::Discrete)?);
    duels.timed_duel("mapped_no_import", "shared", Throughput::BytesDecimal(BYTES), shared, mirrored);
    Ok(())
}

pub fn all(duels: &mut Duels) -> Result<()> {
    let gpu = Gpu::open_with(&Options { pin_driver_threads: true, ..as_a_gpu() })?;
    streams(duels, &gpu)?;
    gathers(duels, &gpu)?;
    time_to_return(duels, &gpu)?;
    unified(duels)
}
