//! A device that is lost, or memory that runs out, at any step.

use gpumem::probe::{self, Effort, Group, Observer, Plan, Quantity, Workload};
use gpumem::{Error, Gpu, Location, Result, Tuning, copy};

use crate::support::{SAXPY, gpu, open};

/// All that the commands do with a GPU. The device is lost before step `lost_at`.
fn everything(gpu: &Gpu, lost_at: u32) -> Result<()> {
    let mut steps = 0..;
    let mut step = || (steps.next() == Some(lost_at)).then(|| gpu.device().destroy());
    step();
    let saxpy = gpu.kernel(SAXPY)?;
    let x = gpu.upload(&vec![1.0_f32; 1 << 19])?;
    let mut y = gpu.alloc::<f32>(x.len())?;
    let mut pinned = gpu.pinned::<f32>(x.len())?;
    let mut managed = gpu.managed::<f32>(x.len())?;
    let launch = || saxpy.launch().value("a", 2.0_f32).bind("x", &x).threads(x.len());
    gpu.set_managed_budget(1 << 20)?;
    gpu.start_timeline();
    step();
    launch().bind("y", &mut y).time(2)?;
    step();
    launch().bind("y", &mut y).threads(512).profile()?;
    step();
    copy(&y, &mut pinned)?;
    step();
    launch().bind("y", &mut managed).run()?;
    step();
    managed.prefetch(..100, Location::Gpu(gpu))?;
    step();
    assert!(managed.host(..)?.iter().all(|y| *y == 2.0));
    step();
    assert_eq!([y.to_vec()?[0], pinned.host()?[0], pinned.host()?[512]], [6.0, 6.0, 4.0]);
    Ok(())
}

#[test]
fn a_device_lost_at_any_step_gives_that_error() {
    for imports in [true, false] {
        for lost_at in 0..8 {
            let outcome = everything(&open(Tuning::Discrete, imports), lost_at);
            assert!(matches!(outcome, Err(Error::DeviceLost)), "{imports} {lost_at}: {outcome:?}");
        }
        everything(&open(Tuning::Discrete, imports), 8).unwrap();
    }
}

/// Loses the device just after the figure with this number.
struct LoseAfter<'a>(&'a Gpu, u32);

impl Observer for LoseAfter<'_> {
    fn workload(&mut self, _: &str, _: Quantity, _: &mut dyn Workload) -> Result<()> {
        self.1 = self.1.checked_sub(1).unwrap_or_else(|| {
            self.0.device().destroy();
            0
        });
        Ok(())
    }
}

#[test]
fn a_device_lost_within_a_probe_leaves_a_partial_map() {
    for group in [Group::Global, Group::Launch, Group::Constant, Group::Mapped, Group::Managed] {
        let gpu = gpu();
        let outcome = probe::run(
            &gpu,
            &Plan { groups: vec![group], effort: Effort::Quick, ..Plan::default() },
            &mut LoseAfter(&gpu, 0),
        );
        assert!(
            outcome.map.partial
                && matches!(outcome.error, Some(Error::DeviceLost))
                && !outcome.map.measurements.is_empty(),
            "{group:?}: {:?}",
            outcome.error
        );
    }
}

#[test]
fn memory_that_cannot_be_had_leaves_the_gpu_usable() {
    let gpu = gpu();
    assert!(matches!(gpu.managed::<u64>(1 << 45), Err(Error::OutOfMemory { .. })));
    assert!(matches!(gpu.alloc::<u64>(1 << 45), Err(Error::TooLarge { .. })));
    everything(&gpu, u32::MAX).unwrap();
}
