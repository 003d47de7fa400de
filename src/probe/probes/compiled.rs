//! What the driver's compiler made of a probe's kernels. A time can show that a kernel slowed, but only this shows why.

use crate::gpu::{Gpu, KernelResources, Result, resources_of_each};
use crate::probe::Effort;
use crate::shader::Entry;

/// A probe's parameter, and the driver's account of its kernel.
pub(crate) type Compiled = Vec<(u64, KernelResources)>;

/// Asks the driver called `device` about the kernel for each of `xs`.
pub(crate) fn compile_each(
    device: Option<&str>,
    xs: &[u64],
    entry_of: impl Fn(u64) -> Result<Entry>,
) -> Result<Compiled> {
    let entries = xs.iter().map(|x| entry_of(*x)).collect::<Result<Vec<_>>>()?;
    let resources = resources_of_each(&Vec::from_iter(&entries), device)?;
    Ok(xs.iter().copied().zip(resources).collect())
}

/// The same for the adapter's own driver. Empty where that does not tell, and in a quick run: it opens another device.
pub(crate) fn ask_driver(gpu: &Gpu, effort: Effort, xs: &[u64], entry_of: impl Fn(u64) -> Result<Entry>) -> Compiled {
    let is_asked = effort != Effort::Quick && gpu.tells_kernel_resources();
    let compiled = is_asked.then(|| compile_each(Some(&gpu.info().name), xs, entry_of));
    compiled.and_then(Result::ok).unwrap_or_default()
}

/// Where kernels start to keep values in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InMemory {
    /// From this parameter on, for good.
    From(u64),
    Never,
    /// The driver does not say.
    Unknown,
}

pub(crate) fn in_memory(compiled: &Compiled) -> InMemory {
    let uses_memory = |resources: &KernelResources| Some(resources.scratch_bytes? > 0 || resources.spills > Some(0));
    let Some(uses) =
        compiled.iter().map(|(x, resources)| Some((*x, uses_memory(resources)?))).collect::<Option<Vec<_>>>()
    else {
        return InMemory::Unknown;
    };
    match uses.iter().rev().take_while(|(_, uses_memory)| *uses_memory).last() {
        Some((x, _)) => InMemory::From(*x),
        None if uses.is_empty() => InMemory::Unknown,
        None => InMemory::Never,
    }
}

/// Each conclusion about registers, against Mesa's compiler for AMD cards, which works without one.
#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::gpu::Tuning;
    use crate::probe::harness::settings::{Settings, Speed};
    use crate::probe::probes::{local, register};

    /// Runs the test `name` again in a process whose only driver is that compiler. True within that process.
    fn is_on_radv(name: &str) -> bool {
        if std::env::var_os("RADV_FORCE_FAMILY").is_some() {
            return true;
        }
        let manifests = std::fs::read_dir("/usr/share/vulkan/icd.d").unwrap().map(|entry| entry.unwrap().path());
        let radv =
            std::env::join_paths(manifests.filter(|path| path.to_string_lossy().contains("radeon_icd"))).unwrap();
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        command.args(["--include-ignored", name]).env("RADV_FORCE_FAMILY", "navi21");
        let output = command.env("VK_DRIVER_FILES", &radv).env("VK_ICD_FILENAMES", &radv).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && said.contains("1 passed"), "{said}");
        false
    }

    #[test]
    #[ignore = "needs a Mesa whose RADV has RADV_FORCE_FAMILY, such as Debian 12's"]
    fn the_register_budget_is_the_last_count_that_does_not_spill() {
        if !is_on_radv("the_register_budget_is_the_last") {
            return;
        }
        let speed = Speed { steps_a_second: 1e12, bytes_a_second: 1e12 };
        let counts = Settings::for_gpu(Tuning::Discrete, Effort::Default, speed).live_values;
        let compiled = compile_each(None, counts, register::entry).unwrap();
        // Rates that would mislead: occupancy falls long before anything spills.
        let rates = Vec::from_iter(counts.iter().map(|live| (*live as f64, if *live < 100 { 1.0 } else { 0.5 })));
        let budget = register::budget(in_memory(&compiled), &rates).unwrap();
        assert_eq!(budget, 240.0);
        for (live, resources) in compiled {
            assert_eq!(resources.spills > Some(0), live as f64 > budget, "{live}: {resources:?}");
            assert!(resources.registers >= Some(live.min(256) as u32), "{live}: {resources:?}");
        }
    }

    #[test]
    #[ignore = "needs a Mesa whose RADV has RADV_FORCE_FAMILY, such as Debian 12's"]
    fn an_array_leaves_registers_only_where_it_gets_scratch_memory() {
        if !is_on_radv("an_array_leaves_registers_only") {
            return;
        }
        let found = local::Indices::ALL.map(|indices| {
            let compiled = compile_each(None, &local::ASKED_WORDS, |words| local::entry(words, indices)).unwrap();
            let found = in_memory(&compiled);
            for (words, resources) in compiled {
                assert_eq!(resources.scratch_bytes > Some(0), matches!(found, InMemory::From(first) if words >= first));
            }
            found
        });
        assert_eq!(found, [InMemory::Never, InMemory::From(128), InMemory::From(128)]);
    }
}
