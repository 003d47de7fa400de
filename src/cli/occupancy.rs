//! `gpumem occupancy`.

use std::path::PathBuf;

use crate::hardware::{Architecture, Block};
use crate::report::{KernelOccupancy, Report};
use crate::shader::{Entry, Preprocessor, Shader};
use crate::{KernelResources, kernel_resources};
use anyhow::{Context, Result, ensure};

use super::kernel::KernelChoice;
use super::outputs::{Forms, Outputs};
use super::{AdapterChoice, size, tell};

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:
  gpumem occupancy --arch sm_86 --threads 256 --registers 37 --shared 8KiB
  gpumem occupancy sgemm.wgsl --arch gfx1100 --set TILE=32")]
pub struct Arguments {
    /// Take the block size and shared memory from this kernel, and its registers from the driver
    #[arg(value_name = "KERNEL.wgsl", required_unless_present = "threads")]
    file: Option<PathBuf>,
    /// Such as sm_86, 9.0, gfx1100, gfx1030-wave64 or cdna3; by default the adapter's
    #[arg(long)]
    arch: Option<Architecture>,
    /// Threads a block
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    threads: Option<u32>,
    /// 32-bit registers a thread
    #[arg(long, value_name = "N")]
    registers: Option<u32>,
    /// Shared memory a block, in bytes or as 8KiB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    shared: Option<u64>,
    /// How much of L1 serves as shared memory: a percentage, as in CUDA, or a size such as 64KiB
    #[arg(long, value_name = "PERCENT|SIZE")]
    carveout: Option<String>,
    #[command(flatten)]
    kernel: KernelChoice,
    #[command(flatten)]
    adapter: AdapterChoice,
    #[command(flatten)]
    outputs: Outputs,
}

fn saturated(value: u64) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}

impl Arguments {
    fn entry(&self) -> Result<Option<Entry>> {
        let Some(file) = &self.file else { return Ok(None) };
        let source = self.kernel.preprocessing().source(file, Preprocessor::default())?;
        self.outputs.check(Forms::Common, &Vec::from_iter(source.files()))?;
        let shader = Shader::parse(source, naga::valid::Capabilities::all())?;
        Ok(Some(shader.entry(self.kernel.entry.as_deref(), &Vec::from_iter(self.kernel.overrides()?))?))
    }

    fn adapter_name(&self) -> Result<String> {
        Ok(crate::query::query(self.adapter.adapter.as_deref())?.adapters.swap_remove(0).adapter.name)
    }

    /// One vendor's register count says nothing about another's.
    fn compile(&self, entry: &Entry) -> Result<Option<KernelResources>> {
        let device = self.adapter.adapter.is_some().then(|| self.adapter_name()).transpose()?;
        let compiled = kernel_resources(entry, device.as_deref()).inspect_err(|error| tell("note", &error.to_string()));
        Ok(compiled.ok().filter(|compiled| self.arch.as_ref().is_none_or(|arch| arch.vendor == compiled.vendor)))
    }

    fn architecture(&self, compiled: Option<&KernelResources>) -> Result<Architecture> {
        let of_adapter = || {
            let name = compiled.map_or_else(|| self.adapter_name(), |compiled| Ok(compiled.device.clone()))?;
            Architecture::of_adapter(&name)
                .with_context(|| format!("the architecture of {name} is not known; give one, as in --arch sm_90"))
        };
        Ok(self.arch.clone().map_or_else(of_adapter, Ok)?.with_lanes(compiled.map_or(0, |compiled| compiled.lanes)))
    }
}

fn carveout_bytes(text: &str, most_bytes: u32) -> Result<u32> {
    let bytes = match text.trim().trim_end_matches('%').parse::<u32>() {
        Ok(percent @ ..=100) => u64::from(most_bytes * percent / 100),
        _ => size(text).context("--carveout is a percentage up to 100, or a size")?,
    };
    ensure!(bytes <= most_bytes.into(), "--carveout {text} is more than this SM's {most_bytes} bytes of shared memory");
    Ok(saturated(bytes))
}

pub fn run(arguments: &Arguments) -> Result<()> {
    arguments.outputs.check(Forms::Common, &[])?;
    let entry = arguments.entry()?;
    let compiled = entry
        .as_ref()
        .filter(|_| arguments.registers.is_none())
        .map(|entry| arguments.compile(entry))
        .transpose()?
        .flatten();
    let arch = arguments.architecture(compiled.as_ref())?;
    let unpublished = || format!("too little is published about {} to tell its occupancy", arch.name);
    let most_bytes = arch.shared_per_sm_bytes().with_context(unpublished)?;
    let block = Block {
        threads: arguments.threads.or(entry.as_ref().map(Entry::invocations)).unwrap_or(0),
        registers: arguments.registers.or(compiled.as_ref().and_then(|compiled| compiled.registers)),
        shared_bytes: saturated(arguments.shared.or(entry.map(|entry| entry.workgroup_bytes)).unwrap_or(0)),
        carveout_bytes: arguments.carveout.as_ref().map(|text| carveout_bytes(text, most_bytes)).transpose()?,
    };
    let occupancy = arch.occupancy(block).with_context(unpublished)?;
    arguments.outputs.deliver(Report::Occupancy(KernelOccupancy { occupancy, compiled }))
}
