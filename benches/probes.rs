//! The probes' own tuned workloads under criterion, on the GPU's clock.

use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput};
use gpumem::probe::{self, Observer, Plan, Quantity, Workload};
use gpumem::{Error, Gpu, Options, Result};

struct Bench(Criterion);

impl Observer for Bench {
    fn wants_workloads(&self) -> bool {
        true
    }

    fn workload(&mut self, id: &str, quantity: Quantity, work: &mut dyn Workload) -> Result<()> {
        let (group, name) = id.split_once('.').unwrap_or((id, id));
        let mut group = self.0.benchmark_group(group);
        group.sampling_mode(SamplingMode::Flat).throughput(match quantity {
            Quantity::Bytes(bytes) => Throughput::BytesDecimal(bytes),
            Quantity::Operations(count) | Quantity::Steps(count) => Throughput::Elements(count),
        });
        group
            .bench_function(name, |bencher| bencher.iter_custom(|units| time(work, units).expect("the workload runs")));
        work.is_correct()?.then_some(()).ok_or_else(|| Error::WrongResult { what: id.into() })
    }
}

/// In runs short enough for any watchdog.
fn time(work: &mut dyn Workload, units: u64) -> Result<Duration> {
    let mut done = 0;
    let mut seconds = 0.0;
    while done < units {
        let affordable = if done == 0 { 1 } else { (0.05 * done as f64 / seconds) as u64 };
        let batch = affordable.clamp(1, work.max_units().into()).min(units - done);
        seconds += work.run(batch as u32)?.seconds;
        done += batch;
    }
    Ok(Duration::from_secs_f64(seconds))
}

fn main() -> Result<()> {
    let criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1));
    let mut bench = Bench(criterion.configure_from_args());
    let outcome = probe::run(
        &Gpu::open_with(&Options { pin_driver_threads: true, ..Options::default() })?,
        &Plan::default(),
        &mut bench,
    );
    bench.0.final_summary();
    outcome.error.map_or(Ok(()), Err)
}
