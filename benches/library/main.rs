//! The library beside its rivals, on one device: plain wgpu, and for managed memory copies placed by hand.
//! Each iteration also times its rival, so that the ratios printed at the end hold on a noisy machine.

mod managed;
mod transfers;

use std::io::Write;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, Throughput};
use gpumem::hardware::Seconds;
use gpumem::{Gpu, Options, Result, Tuning};

struct Duels {
    criterion: Criterion,
    table: String,
}

/// A software adapter has shortcuts that no GPU has, so it is made to take a card's routes.
fn as_a_gpu() -> Options {
    let is_software = Gpu::open().is_ok_and(|gpu| gpu.is_software());
    Options { tuning: is_software.then_some(Tuning::Discrete), ..Options::default() }
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}

impl Duels {
    fn duel(
        &mut self,
        group: &str,
        name: &str,
        throughput: Throughput,
        mut ours: impl FnMut() -> Result<()>,
        mut rival: impl FnMut(),
    ) {
        let rival = || {
            timed(|| {
                rival();
                Ok(())
            })
        };
        self.timed_duel(group, name, throughput, || timed(&mut ours), rival);
    }

    /// criterion reports `ours`; the table gives the medians of both.
    fn timed_duel(
        &mut self,
        group: &str,
        name: &str,
        throughput: Throughput,
        mut ours: impl FnMut() -> Result<Duration>,
        mut rival: impl FnMut() -> Result<Duration>,
    ) {
        let mut our_times = Vec::new();
        let mut rival_times = Vec::new();
        let mut round = || {
            our_times.push(ours().expect("gpumem succeeds"));
            rival_times.push(rival().expect("its rival succeeds"));
            our_times[our_times.len() - 1]
        };
        let mut benches = self.criterion.benchmark_group(group);
        benches.sampling_mode(SamplingMode::Flat).throughput(throughput);
        benches.bench_function(name, |bencher| bencher.iter_custom(|rounds| (0..rounds).map(|_| round()).sum()));
        let median = |times: &mut Vec<Duration>| {
            times.sort();
            times.get(times.len() / 2).map(Duration::as_secs_f64)
        };
        if let Some((ours, rival)) = median(&mut our_times).zip(median(&mut rival_times)) {
            self.table +=
                &format!("{group:32} {name:>14} {:>10} {:>10} {:>7.2}×\n", Seconds(ours), Seconds(rival), rival / ours);
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1));
    let mut duels = Duels { criterion: criterion.configure_from_args(), table: String::new() };
    transfers::all(&mut duels)?;
    managed::all(&mut duels)?;
    duels.criterion.final_summary();
    let adapter = gpumem::adapters().remove(0);
    let table = duels.table;
    Ok(write!(std::io::stdout(), "\n{adapter}\n{:47} {:>10} {:>10} {:>8}\n{table}", "", "gpumem", "rival", "speed")?)
}
