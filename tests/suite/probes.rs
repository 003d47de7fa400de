//! Whole runs of the probes. Their figures depend on the machine, so only their soundness is asserted.

use std::sync::atomic::Ordering;

use gpumem::probe::{self, Effort, Group, Observer, Plan};
use gpumem::report::{Report, Saved};
use gpumem::{Clock, Error, Gpu, Options};

use crate::support::{assert_says, gpu};

fn quick(groups: &[Group]) -> Plan {
    Plan { groups: groups.to_vec(), effort: Effort::Quick, ..Plan::default() }
}

#[test]
fn a_default_run_checks_every_kernel_and_fills_the_map() {
    let probe::Outcome { map, error } = probe::run(&gpu(), &Plan::default(), &mut ());
    assert!(error.is_none() && !map.partial, "{error:?}");
    let routes = ["pageable", "pinned", "wgpu"]
        .into_iter()
        .flat_map(|route| ["h2d", "d2h"].map(|way| format!("transfer.{route}.{way}")));
    for id in
        ["read", "write", "copy", "triad", "copy.plain"].map(|name| format!("global.{name}")).into_iter().chain(routes)
    {
        assert_eq!(map.measurement(&id).expect(&id).unit, "GB/s");
    }
    for m in &map.measurements {
        assert!(
            0.0 < m.estimate.low && m.estimate.low <= m.estimate.value && m.estimate.value <= m.estimate.high,
            "{m:?}"
        );
    }
    for group in ["register", "local", "shared", "constant", "texture", "atomic", "launch", "mapped", "managed"] {
        assert!(map.measurements.iter().any(|m| m.id.starts_with(group)), "{group}");
    }
    assert!(
        map.adapter.kind != gpumem::AdapterKind::Software || map.conclusion("shared.banks").unwrap().value.is_none()
    );
    // A busy machine may hide every cache, but not the curves.
    assert!(map.curve("cache.bandwidth").unwrap().points.len() >= 8);
    let largest_set = map.curve("cache.latency").unwrap().points.last().unwrap().x;
    // A GPU as slow as a CPU is given less.
    let least_mib = if map.tuning == Some(gpumem::Tuning::Software) { 256 } else { 128 };
    assert!(largest_set >= least_mib << 20, "{largest_set}");
    let saved = Saved::from(Report::Probe(map.clone()));
    assert_eq!(Saved::from_json(&saved.json()).unwrap(), saved);
    assert_says(
        &Saved::from(Report::Probe(map)).text(),
        &["Shared memory", "var<workgroup>", "Global memory", "Host to device", "Fastest shape"],
    );
}

#[test]
fn without_timestamps_or_imports_the_probes_still_run() {
    let gpu = Gpu::open_with(&Options { timestamps: false, import_host_memory: false, ..Options::default() }).unwrap();
    let probe::Outcome { map, error } = probe::run(&gpu, &quick(&[]), &mut ());
    assert!(error.is_none(), "{error:?}");
    assert!(map.value("global.copy").is_some() && map.measurements.iter().all(|m| m.estimate.clock == Clock::Wall));
    assert!(map.skipped.iter().any(|skipped| skipped.id == "launch.timestamps"));
}

struct At<F>(&'static str, F);

impl<F: FnMut()> Observer for At<F> {
    fn probe(&mut self, id: &str, _: f64) {
        if id.starts_with(self.0) {
            self.1();
        }
    }
}

#[test]
fn an_interrupt_or_a_lost_device_leaves_a_marked_partial_map() {
    for lose_device in [false, true] {
        let gpu = gpu();
        let plan = quick(&[Group::Shared, Group::Constant, Group::Transfer]);
        let stop = || if lose_device { gpu.device().destroy() } else { plan.interrupt.store(true, Ordering::Relaxed) };
        let probe::Outcome { map, error } = probe::run(&gpu, &plan, &mut At("constant", stop));
        assert!(
            matches!((lose_device, &error), (true, Some(Error::DeviceLost)) | (false, Some(Error::Interrupted))),
            "{error:?}"
        );
        assert!(
            map.partial && !map.measurements.is_empty() && map.measurements.iter().all(|m| m.id.starts_with("shared."))
        );
        assert!(map.skipped.iter().any(|skipped| skipped.id == "transfer"));
        assert_says(&Saved::from(Report::Probe(map)).text(), &["Partial result"]);
    }
}
